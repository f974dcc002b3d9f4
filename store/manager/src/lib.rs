//! The management server. Core 0, or the Linux server's management thread, runs it:
//!
//! ```text
//! for datagram in management_port { manager.receive(peer, datagram, &mut send) }
//! if !manager.poll(&mut send) { sleep_until_a_datagram_or(IDLE_POLL_NS) }
//! if manager.is_stopped() { exit }
//! ```
//!
//! A change is checked, written to the host's [`Storage`], applied to the engine and then answered.

#![no_std]

extern crate alloc;

mod access;
mod catalog;
mod code;
mod disk;
mod host;
mod http;
mod metrics;
mod record;
mod requests;
mod saving;
mod server;

pub use host::{Host, Listeners, Storage};
pub use http::Http;
#[doc(hidden)]
pub use http::fuzz;
pub use record::{CodeId, ExtensionRecord, KeyRecord, TenantRecord, VersionRecord};
pub use server::{IDLE_POLL_NS, Manager};
