//! Verifies, maps, enters and leaves extensions, on every host.
//!
//! ```text
//! bytes --Artifact::verify--> Artifact --Program::load--> Program
//!
//! let mut invocation = runner.start(&program, program.function("sum")?, bounds);
//! loop { match runner.poll(&program, &mut invocation, &mut host) { Step::Yielded => .. } }
//! runner.recycle(invocation);
//! ```
//!
//! A host supplies pages through [`Platform`] and the store through [`Host`]. It stops runaways and
//! catches CPU faults through each runner's [`Watch`].
#![no_std]

extern crate alloc;

mod arena;
mod artifact;
mod calls;
mod decode;
mod elf;
mod fault;
#[doc(hidden)]
pub mod fuzz;
mod host;
mod link;
mod platform;
mod program;
mod runner;
mod switch;
mod watch;

pub use artifact::{Artifact, ArtifactError, Digest, Label, PublicKey, public_key};
pub use elf::LoadError;
pub use fault::{CpuFault, Fault, Step, Stop};
pub use host::{Host, Keys, Lookup};
pub use platform::{Access, PAGE_BYTES, Platform};
pub use program::{Function, Program};
pub use runner::{Bounds, COPIED_ARGS_BYTES, Invocation, Runner};
pub use skelf_abi as abi;
pub use watch::{Registers, Sampler, Watch};
