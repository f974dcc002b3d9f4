//! memcached's text, meta and binary protocols, on a tenant's table 0.
//!
//! One [`Door`] is shared by a [`Server`] on each worker, which gives [`Connection`]s their turns as
//! [`skelf_wire::stream`] describes. A turn parses a batch of commands, prefetches their records
//! together, and then executes and answers each in order.

#![no_std]

extern crate alloc;

mod calls;
mod command;
mod connection;
mod door;
mod encode;
#[doc(hidden)]
pub mod fuzz;
mod parse;
mod records;
mod server;
mod stats;
#[cfg(test)]
mod tests;
mod turn;

pub use connection::Connection;
pub use door::Door;
pub use server::Server;
