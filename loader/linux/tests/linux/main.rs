//! The loader on its Linux platform, with hand-assembled extensions and compiled ones.

mod artifacts;
mod elf;
mod machine_code;
mod refusals;
mod store;
