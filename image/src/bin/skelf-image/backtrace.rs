//! Turns the offsets on a console's `backtrace:` line into function names.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

pub fn name(image: &Path) -> Result<()> {
    let mut console = Vec::new();
    io::stdin().read_to_end(&mut console)?;
    let console = String::from_utf8_lossy(&console);
    let offsets = offsets(&console);
    ensure!(!offsets.is_empty(), "the input has no `backtrace:` line");
    let mut kernel = tempfile::NamedTempFile::new()?;
    kernel.write_all(&skelf_image::read_kernel(image)?)?;
    let style = ["--functions", "--demangle", "--pretty-print", "--addresses", "--exe"];
    crate::run(Command::new("addr2line").args(style).arg(kernel.path()).args(offsets))
}

fn offsets(console: &str) -> Vec<&str> {
    let traces = console.lines().filter_map(|line| Some(line.split_once("backtrace:")?.1));
    traces.flat_map(str::split_whitespace).filter(|word| word.starts_with("0x")).collect()
}

#[test]
fn only_backtrace_lines_give_offsets() {
    let console = "panic: at 0x99\r\n[12:00] backtrace: 0x10 --help 0x2f\r\n";
    assert_eq!(offsets(console), ["0x10", "0x2f"]);
}
