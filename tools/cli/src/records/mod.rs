//! The files of `export` and `import`: JSON Lines, and CSV with the same field names.

mod csv;
mod fields;
mod json;
#[cfg(test)]
mod tests;

use std::io::Read;

use anyhow::Result;

use crate::lines::{Line, Lines};
pub use json::write;

/// A record outside any server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// The table's number.
    pub table: u64,
    /// The key.
    pub key: Vec<u8>,
    /// The value.
    pub value: Vec<u8>,
    /// memcached's flags.
    pub flags: u32,
    /// Unix time of expiry; 0 for never.
    pub expires_at_ms: u64,
}

impl Record {
    /// A record as a server gave it.
    pub fn stored(key: skelf_client::Key, record: skelf_client::Record) -> Self {
        let skelf_client::Record { value, flags, expires_at_ms, .. } = record;
        Self { table: key.table, key: key.key, value, flags, expires_at_ms }
    }
}

/// How to fill in and pass over fields.
#[derive(Clone, Copy, Default)]
pub struct Dialect {
    /// The table of records that name none.
    pub table: u64,
    /// Skip a field with an unknown name, which is otherwise taken for a mistake.
    pub ignore_unknown: bool,
}

/// Reads records from either format. The first line that is not blank decides which.
pub struct Reader {
    lines: Lines,
    format: Format,
    dialect: Dialect,
}

enum Format {
    Json { first: Option<Line> },
    Csv(Box<csv::Layout>),
}

impl Reader {
    /// Reads as far as the header, if there is one.
    pub fn new(input: impl Read + Send + 'static, dialect: Dialect) -> Result<Self> {
        let mut lines = Lines::new(input);
        let format = match lines.read_filled()? {
            Some(line) if !matches!(line.text.trim_ascii().first(), Some(b'{' | b'[')) => {
                Format::Csv(Box::new(csv::Layout::find(line, &mut lines, dialect)?))
            }
            first => Format::Json { first },
        };
        Ok(Self { lines, format, dialect })
    }

    /// The next record and the line on which it starts. An error names the line.
    pub fn read(&mut self) -> Result<Option<(u64, Record)>> {
        let row = match &mut self.format {
            Format::Csv(layout) => layout.read(&mut self.lines)?,
            Format::Json { first } => {
                let line = if first.is_some() { first.take() } else { self.lines.read_filled()? };
                line.map(|line| (line.number, json::parse(&line.text, self.dialect)))
            }
        };
        let Some((number, fields)) = row else { return Ok(None) };
        match fields.and_then(|fields| fields.into_record(self.dialect.table)) {
            Ok(record) => Ok(Some((number, record))),
            Err(error) => Err(error.context(format!("line {number}"))),
        }
    }
}

/// Reads `bytes` as an import file. Whatever is accepted must survive an export unchanged.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    let reader = |bytes: Vec<u8>| Reader::new(std::io::Cursor::new(bytes), Dialect::default());
    let Ok(mut input) = reader(bytes.to_vec()) else { return };
    while let Ok(Some((_, record))) = input.read() {
        let mut line = Vec::new();
        write(&mut line, &record).expect("a vector takes any write");
        let again = reader(line).and_then(|mut reader| reader.read()).expect("an export parses");
        assert_eq!(again, Some((1, record)));
    }
}
