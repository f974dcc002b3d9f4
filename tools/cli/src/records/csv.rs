//! CSV under a header, as spreadsheets save it.

use anyhow::{Context, Result, bail, ensure};
use csv_core::{ReadFieldResult, ReaderBuilder};

use super::fields::{Field, Fields};
use crate::lines::{Line, Lines, MAX_LINE_BYTES};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// Titles, comments and Excel's `sep=;` may come before the header.
const MAX_LINES_ABOVE_HEADER: usize = 10;

/// What the header said.
pub struct Layout {
    parser: csv_core::Reader,
    /// `None` for a column without a name, which must stay empty.
    columns: Vec<Option<Field>>,
}

impl Layout {
    /// Finds the header: the first line that, under some separator, has a key column and another.
    pub fn find(mut line: Line, lines: &mut Lines) -> Result<Self> {
        let first = line.number;
        for _ in 0..=MAX_LINES_ABOVE_HEADER {
            for separator in SEPARATORS {
                let mut parser = ReaderBuilder::new().delimiter(separator).build();
                let mut row = Row::default();
                if !row.feed(&mut parser, &line) {
                    continue;
                }
                let names: Vec<_> = row.cells.iter().map(|c| String::from_utf8_lossy(c)).collect();
                if names.len() > 1 && names.iter().any(|n| Field::named(n).is_ok_and(Field::is_key))
                {
                    let columns = names
                        .iter()
                        .map(|name| {
                            (!name.trim().is_empty()).then(|| Field::named(name)).transpose()
                        })
                        .collect::<Result<_>>()
                        .with_context(|| format!("line {}", line.number))?;
                    return Ok(Self { parser, columns });
                }
            }
            let Some(next) = lines.read_filled()? else { break };
            line = next;
        }
        bail!("line {first}: expected a JSON object, or a CSV header such as `key,value`")
    }

    /// The next row that holds anything, and its first line.
    pub fn read(&mut self, lines: &mut Lines) -> Result<Option<(u64, Result<Fields>)>> {
        while let Some(mut line) = lines.read_filled()? {
            let number = line.number;
            let mut row = Row::default();
            while !row.feed(&mut self.parser, &line) {
                let next = lines.read()?.filter(|_| row.input_bytes <= MAX_LINE_BYTES);
                line = next.with_context(|| format!("line {number}: a quote is never closed"))?;
            }
            if row.cells.iter().any(|cell| !cell.trim_ascii().is_empty()) {
                return Ok(Some((number, self.fields(row.cells))));
            }
        }
        Ok(None)
    }

    fn fields(&self, cells: Vec<Vec<u8>>) -> Result<Fields> {
        let mut fields = Fields::default();
        for (index, cell) in cells.into_iter().enumerate() {
            let text = String::from_utf8(cell)
                .ok()
                .context("the text is not UTF-8: save the file as \"CSV UTF-8\"")?;
            match self.columns.get(index).copied().flatten() {
                Some(field) => fields.set(field, text)?,
                None => ensure!(
                    text.trim().is_empty(),
                    "column {} has no name in the header (quote a value that holds the separator)",
                    index + 1
                ),
            }
        }
        Ok(fields)
    }
}

/// A row in the making. A quoted cell can span lines.
#[derive(Default)]
struct Row {
    cells: Vec<Vec<u8>>,
    unfinished: Vec<u8>,
    input_bytes: usize,
}

impl Row {
    /// Adds a line, and tells whether that completed the row.
    fn feed(&mut self, parser: &mut csv_core::Reader, line: &Line) -> bool {
        let ending = if line.ending.is_empty() { b"\n" } else { line.ending };
        let mut output = [0; 1024];
        for mut input in [&line.text[..], ending] {
            self.input_bytes += input.len();
            // The parser takes empty input for the end of the file.
            while !input.is_empty() {
                let (result, read, written) = parser.read_field(input, &mut output);
                input = &input[read..];
                self.unfinished.extend_from_slice(&output[..written]);
                if let ReadFieldResult::Field { record_end } = result {
                    self.cells.push(std::mem::take(&mut self.unfinished));
                    if record_end {
                        return true;
                    }
                }
            }
        }
        false
    }
}
