//! Printing. Tenants choose keys, values, names and log lines, so none reaches a terminal raw.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

/// One line of text: control characters, backslashes and bytes that are not UTF-8 are escaped.
pub fn escape(bytes: impl AsRef<[u8]>) -> String {
    escape_except(bytes.as_ref(), &[])
}

/// Text for a person to read: as [`escape`], but newlines, tabs and backslashes stay.
pub fn readable(bytes: impl AsRef<[u8]>) -> String {
    escape_except(bytes.as_ref(), &['\n', '\t', '\\'])
}

fn escape_except(bytes: &[u8], kept: &[char]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if kept.contains(&c) || !(c.is_control() || c == '\\' || reorders) {
                text.push(c);
            } else if c.is_ascii() {
                let _ = write!(text, "{}", (c as u8).escape_ascii());
            } else {
                text.extend(c.escape_unicode());
            }
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// Writes a value or a reply: its exact bytes to a pipe, readable text to a terminal.
pub fn print_bytes(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if !out.is_terminal() {
        out.write_all(bytes)?;
    } else if !bytes.is_empty() {
        writeln!(out, "{}", readable(bytes.strip_suffix(b"\n").unwrap_or(bytes)))?;
    }
    out.flush()
}

/// Writes text to standard output. Unlike `print!`, a closed pipe is an error and no panic.
pub fn print(text: impl AsRef<str>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_ref().as_bytes())?;
    out.flush()
}

/// As [`print`], with a newline.
pub fn print_line(text: impl AsRef<str>) -> io::Result<()> {
    print(format!("{}\n", text.as_ref()))
}

/// Lines up `rows` under `header`, escaping every cell.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut lines = vec![header.map(String::from)];
    lines.extend(rows.into_iter().map(|row| row.map(escape)));
    let widths: [usize; N] = std::array::from_fn(|column| {
        lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0)
    });
    let mut text = String::new();
    for line in &lines {
        for (cell, width) in line.iter().zip(widths) {
            text.push_str(cell);
            text.extend(std::iter::repeat_n(' ', width + 2 - cell.chars().count()));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

/// A size for people, such as `1.5 MiB`.
pub fn size(bytes: u64) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    // 1,023.96 MiB reads better as 1.0 GiB.
    match bytes.saturating_add(bytes / 20_000).checked_ilog(1024).unwrap_or(0) {
        0 => format!("{bytes} B"),
        n => format!("{:.1} {}", bytes as f64 / 1024f64.powi(n as i32), units[n as usize]),
    }
}

/// A count of work done, on standard error. Quick work prints nothing.
pub struct Progress {
    what: &'static str,
    done: u64,
    started: Instant,
    shown: Option<Instant>,
    in_place: bool,
}

impl Progress {
    /// Starts counting `what`, a plural noun.
    pub fn new(what: &'static str) -> Self {
        let in_place = io::stderr().is_terminal();
        Self { what, done: 0, started: Instant::now(), shown: None, in_place }
    }

    /// Counts one more.
    pub fn step(&mut self) {
        self.done += 1;
        let pause = Duration::from_millis(if self.in_place { 200 } else { 5000 });
        if self.shown.unwrap_or(self.started).elapsed() >= pause {
            self.shown = Some(Instant::now());
            // The cursor returns to the margin, so whatever is printed next replaces the count.
            eprint!("{}{}", self.summary(), if self.in_place { "\x1b[K\r" } else { "\n" });
        }
    }

    /// Makes room for a line of other output.
    pub fn clear(&self) {
        if self.in_place && self.shown.is_some() {
            eprint!("\x1b[K");
        }
    }

    /// How many have been counted.
    pub fn done(&self) -> u64 {
        self.done
    }

    /// The count, the time and the rate.
    pub fn summary(&self) -> String {
        let seconds = self.started.elapsed().as_secs_f64().max(1e-9);
        let rate = self.done as f64 / seconds;
        format!("{} {} in {seconds:.1} s ({rate:.0}/s)", self.done, self.what)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenants_text_cannot_drive_the_terminal() {
        let text = b"\x1b]0;x\x07 \xff\r\n\\ \xc2\x9b \xe2\x80\xae caf\xc3\xa9";
        assert_eq!(escape(text), r"\x1b]0;x\x07 \xff\r\n\\ \u{9b} \u{202e} café");
        assert_eq!(readable("a\n\tb\\\r"), "a\n\tb\\\\r");
    }

    #[test]
    fn a_cell_cannot_forge_a_row() {
        let text = table(["NAME", "N"], [["a\nroot".into(), "1".into()]]);
        assert_eq!(text, "NAME     N\na\\nroot  1\n");
    }

    #[test]
    fn sizes_take_the_largest_unit_that_fits() {
        assert_eq!([0, 1023, 1536, u64::MAX].map(size), ["0 B", "1023 B", "1.5 KiB", "16.0 EiB"]);
    }
}
