//! Numbered lines of a file as editors save it: any byte-order mark, any line ending.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Room for the largest value with every byte written as a six-byte JSON escape.
pub const MAX_LINE_BYTES: usize = 8 << 20;

/// Opens a file, or standard input for `-`.
pub fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    ensure!(!path.is_dir(), "{} is a folder, not a file", path.display());
    Ok(Box::new(File::open(path).with_context(|| format!("cannot open {}", path.display()))?))
}

/// One line.
pub struct Line {
    /// Counted from 1.
    pub number: u64,
    /// The line without its ending.
    pub text: Vec<u8>,
    /// The ending as written; empty on a last line that has none.
    pub ending: &'static [u8],
}

/// Reads [`Line`]s. UTF-16 with a byte-order mark becomes UTF-8; other bytes pass unchanged.
pub struct Lines {
    input: BufReader<Box<dyn Read + Send>>,
    number: u64,
}

impl Lines {
    /// Reads from `input`.
    pub fn new(input: impl Read + Send + 'static) -> Self {
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Self { input: BufReader::with_capacity(64 << 10, Box::new(decoded)), number: 0 }
    }

    /// Whether the next line has begun to arrive, so that reading it is unlikely to wait.
    pub fn has_buffered(&self) -> bool {
        !self.input.buffer().trim_ascii().is_empty()
    }

    /// The next line, or `None` at the end.
    pub fn read(&mut self) -> Result<Option<Line>> {
        self.number += 1;
        let mut line = Line { number: self.number, text: Vec::new(), ending: b"" };
        while line.ending.is_empty() {
            let buffer = self.input.fill_buf()?;
            if buffer.is_empty() {
                return Ok(Some(line).filter(|line| !line.text.is_empty()));
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\r' | b'\n'));
            let length = end.unwrap_or(buffer.len());
            line.text.extend_from_slice(&buffer[..length]);
            line.ending = match buffer.get(length) {
                Some(b'\r') => b"\r",
                Some(_) => b"\n",
                None => b"",
            };
            self.input.consume(length + line.ending.len());
            ensure!(line.text.len() <= MAX_LINE_BYTES, "line {}: longer than 8 MiB", line.number);
        }
        if line.ending == b"\r" && self.input.fill_buf()?.first() == Some(&b'\n') {
            self.input.consume(1);
            line.ending = b"\r\n";
        }
        Ok(Some(line))
    }

    /// The next line that holds more than white space.
    pub fn read_filled(&mut self) -> Result<Option<Line>> {
        loop {
            match self.read()? {
                Some(line) if line.text.trim_ascii().is_empty() => {}
                line => return Ok(line),
            }
        }
    }
}
