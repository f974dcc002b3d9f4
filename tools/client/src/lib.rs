//! Skelf's client library. `docs/client.md` is its manual.
//!
//! | Type | For |
//! |---|---|
//! | [`Client`] | Blocking programs, with pipelining |
//! | [`AsyncClient`] | Async programs, under any executor |
//! | [`Endpoint`], [`Driver`] | Many tenants on one socket, other transports, simulation |
//! | [`Admin`] | The management port |

mod admin;
mod asynchronous;
mod blocking;
mod credential;
mod driver;
mod endpoint;
mod error;
mod exchange;
#[doc(hidden)]
pub mod fuzz;
mod operations;
mod options;
mod placement;
mod reply;
pub mod request;
mod tickets;

pub use admin::Admin;
pub use asynchronous::{AsyncClient, Pending};
pub use blocking::{Client, Ticket};
pub use credential::{Credential, TenantKey, resolve};
pub use driver::{Driver, Transport};
pub use endpoint::{Completions, Endpoint, MAX_PENDING};
pub use error::{Error, Result};
pub use exchange::{ConnectionId, Counters};
pub use options::{At, Config, Meta, Options};
pub use reply::{Key, Page, Record, Reply, ReplyView, Trace, Written};
pub use skelf_wire::{self as wire, ErrorCode, Request, Ttl};
