//! The manager over a real store, reached through the real channel, in virtual time.

mod access;
mod changes;
#[allow(dead_code, reason = "the loader's tests use the rest")]
#[path = "../../../../loader/linux/tests/linux/elf.rs"]
mod elf;
mod http;
mod rig;
mod saving;
