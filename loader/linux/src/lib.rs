//! Runs extensions in a Linux process: the server, or an application that uses the client.
//!
//! Pass [`&Linux`](Linux) to `Program::load` and `Runner::new`. Nothing else needs setting up, and a
//! runner may move between threads. The first slice in a process installs handlers for `SIGSEGV`,
//! `SIGBUS`, `SIGILL`, `SIGFPE`, `SIGTRAP` and `SIGURG`, and starts one watchdog thread, which
//! sleeps while no extension runs. Signals that are not an extension's go on to the handlers that
//! were there before. A handler that the application installs later must chain in the same way.

mod pages;
mod signals;
mod thread;
mod watchdog;

pub use pages::Linux;
