//! The simulator: the real engine, clients and extensions, in virtual time on one thread.
//!
//! One seed decides the faults, so a run can be repeated. A test that fails prints its seed, and
//! `SKELF_SEED=N` runs only that one. `SKELF_SEEDS=N` runs more seeds than usual.

mod clock;
pub mod extensions;
pub mod history;
mod machines;
mod network;
mod sim;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;

pub use network::{Faults, MAX_DELAY_NS, Traffic};
pub use sim::{Completion, Connection, Setup, Sim, policy};

/// The simulated server's management address. No real packet is ever sent.
const SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), 7400);

/// A millisecond.
pub const MS: u64 = 1_000_000;

/// The seeds for a test that usually runs `count` of them.
pub fn seeds(count: u64) -> Range<u64> {
    let number =
        |name| std::env::var(name).ok().map(|text| text.parse().expect("it is not a number"));
    number("SKELF_SEED").map_or(0..number("SKELF_SEEDS").unwrap_or(count), |seed| seed..seed + 1)
}
