//! Turns the offsets on a console's `backtrace:` line into function names.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::{at, invalid, read_kernel};

/// Names each frame in `console`, a line each, from the kernel in the raw `image`.
pub fn name_backtrace(image: &Path, console: &str) -> io::Result<String> {
    let offsets = offsets(console);
    if offsets.is_empty() {
        return Err(invalid("the input has no `backtrace:` line"));
    }
    let mut kernel = tempfile::NamedTempFile::new()?;
    kernel.write_all(&read_kernel(image)?)?;
    let mut command = Command::new("addr2line");
    command.args(["--functions", "--demangle", "--exe"]).arg(kernel.path()).args(&offsets);
    let output = command.stderr(Stdio::inherit()).output().map_err(at(Path::new("addr2line")))?;
    if !output.status.success() {
        return Err(io::Error::other(format!("addr2line failed ({})", output.status)));
    }
    // Every second line is a place in the source, which a kernel without debug information lacks.
    let text = String::from_utf8_lossy(&output.stdout);
    let frames = offsets.iter().zip(text.lines().step_by(2));
    Ok(frames.map(|(offset, name)| format!("{offset:>10} {name}\n")).collect())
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
