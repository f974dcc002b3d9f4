//! CSV under a header, as spreadsheets save it.

use anyhow::{Context, Result, bail, ensure};
use csv_core::{ReadFieldResult, ReaderBuilder};

use super::Dialect;
use super::fields::{Field, Fields};
use crate::lines::{Line, Lines, MAX_LINE_BYTES};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// Titles, comments and Excel's `sep=;` may come before the header.
const MAX_LINES_ABOVE_HEADER: usize = 10;

/// What the header said.
pub struct Layout {
    parser: Parser,
    columns: Vec<Column>,
}

#[derive(Clone, Copy)]
enum Column {
    Named(Field),
    Ignored,
    /// It must stay empty.
    Unnamed,
}

struct Parser {
    reader: csv_core::Reader,
    /// The header has a space after a separator, so such spaces belong to no cell.
    spaced: bool,
}

impl Layout {
    /// Finds the header: the first line that, under some separator, has a key column and another.
    pub fn find(mut line: Line, lines: &mut Lines, dialect: Dialect) -> Result<Self> {
        let first = line.number;
        for _ in 0..=MAX_LINES_ABOVE_HEADER {
            if let Some((parser, names)) = SEPARATORS.iter().find_map(|&s| header(&line, s)) {
                let column = |name: &String| match name.trim() {
                    "" => Ok(Column::Unnamed),
                    name => {
                        Ok(Field::wanted(name, dialect)?.map_or(Column::Ignored, Column::Named))
                    }
                };
                let columns = names.iter().map(column).collect::<Result<_>>();
                return Ok(Self {
                    parser,
                    columns: columns.with_context(|| format!("line {}", line.number))?,
                });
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
            match self.columns.get(index).copied().unwrap_or(Column::Unnamed) {
                Column::Named(field) => {
                    let text = String::from_utf8(cell).ok();
                    fields.set(
                        field,
                        text.context("the text is not UTF-8: save the file as \"CSV UTF-8\"")?,
                    )?;
                }
                Column::Ignored => {}
                Column::Unnamed => ensure!(
                    cell.trim_ascii().is_empty(),
                    "column {} has no name in the header (quote a value that holds the separator)",
                    index + 1
                ),
            }
        }
        Ok(fields)
    }
}

/// The column names, if `line` is a header under this separator.
fn header(line: &Line, separator: u8) -> Option<(Parser, Vec<String>)> {
    let spaced = line.text.windows(2).any(|pair| pair == [separator, b' ']);
    let mut parser = Parser { reader: ReaderBuilder::new().delimiter(separator).build(), spaced };
    let mut row = Row::default();
    let whole = row.feed(&mut parser, line);
    let names: Vec<String> =
        row.cells.iter().map(|cell| String::from_utf8_lossy(cell).into()).collect();
    let has_key = names.iter().any(|name| Field::named(name).is_ok_and(Field::is_key));
    (whole && has_key && names.len() > 1).then_some((parser, names))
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
    fn feed(&mut self, parser: &mut Parser, line: &Line) -> bool {
        let ending = if line.ending.is_empty() { b"\n" } else { line.ending };
        let mut output = [0; 1024];
        for mut input in [&line.text[..], ending] {
            self.input_bytes += input.len();
            // The parser takes empty input for the end of the file.
            while !input.is_empty() {
                let (result, read, written) = parser.reader.read_field(input, &mut output);
                input = &input[read..];
                self.unfinished.extend_from_slice(&output[..written]);
                if let ReadFieldResult::Field { record_end } = result {
                    self.cells.push(std::mem::take(&mut self.unfinished));
                    if record_end {
                        return true;
                    }
                    while parser.spaced
                        && let [b' ', rest @ ..] = input
                    {
                        input = rest;
                    }
                }
            }
        }
        false
    }
}
