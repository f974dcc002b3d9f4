//! The engine: tenants, connections, workers and invocations.
//!
//! It does no I/O and reads no clock of its own, so the appliance, the Linux server and the
//! simulator run the same code. One [`Store`] is shared by a [`Worker`] on each core, whose loop is:
//!
//! ```text
//! worker.receive(&datagrams, &mut outbox);
//! if worker.run(&mut outbox) == Activity::Idle && quiet_for_a_while && worker.rest() {
//!     sleep_until_a_packet_or_a_wake();
//! }
//! ```
//!
//! Management changes the store from another core, and calls [`Store::maintain`] now and then.

#![no_std]

extern crate alloc;

mod buffers;
mod call;
mod connection;
mod costs;
mod directory;
mod error;
mod extension;
mod fair;
mod handshake;
mod host;
mod log;
mod packer;
mod plain;
mod queue;
mod replies;
mod reservation;
mod routes;
mod store;
mod tenant;
mod throttle;
mod window;
mod worker;

pub use error::Error;
pub use extension::{Code, Extension};
pub use host::{Activity, Config, Datagram, MAX_WORKERS, Outbox, Peer, Platform};
pub use store::Store;
pub use tenant::{AccessKey, Policy, Tenant};
pub use worker::{PendingCall, Worker};
