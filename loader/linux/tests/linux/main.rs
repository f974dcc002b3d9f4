//! The loader on its Linux platform, with hand-assembled extensions and compiled ones.

mod artifacts;
mod compiled;
mod elf;
mod machine_code;
mod refusals;
mod store;
