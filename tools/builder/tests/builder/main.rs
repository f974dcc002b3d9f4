//! The builder, driven as `skelf push` drives it, with the real compiler and sandbox.

mod folders;
#[path = "../../../../qemu-tests/rogues/refused.rs"]
mod refused;
mod sandbox;
mod subset;

use std::sync::LazyLock;

use skelf_builder::{BuildError, Builder, Compiled, Source};

static BUILDER: LazyLock<Builder> = LazyLock::new(|| Builder::new().unwrap());

fn compile(text: &str) -> Result<Compiled, BuildError> {
    BUILDER.compile(&Source::single("case", text).unwrap())
}
