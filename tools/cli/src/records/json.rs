//! JSON Lines: one object a line.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::{Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;

use super::fields::{Field, Fields};
use super::{Dialect, Record};

/// Writes one record as a line. Flags and expiry are left out when they are zero.
pub fn write(out: &mut impl Write, record: &Record) -> io::Result<()> {
    write!(out, "{{\"table\":{}", record.table)?;
    for (name, bytes) in [("key", &record.key), ("value", &record.value)] {
        match std::str::from_utf8(bytes) {
            Ok(text) if !text.contains(|c: char| c.is_control() && !"\t\n\r".contains(c)) => {
                write!(out, ",\"{name}\":")?;
                serde_json::to_writer(&mut *out, text)?;
            }
            _ => write!(out, ",\"{name}_base64\":\"{}\"", BASE64_STANDARD.encode(bytes))?,
        }
    }
    for (name, number) in [("flags", record.flags.into()), ("expires_at_ms", record.expires_at_ms)]
    {
        if number != 0 {
            write!(out, ",\"{name}\":{number}")?;
        }
    }
    out.write_all(b"}\n")
}

pub(super) fn parse(line: &[u8], dialect: Dialect) -> Result<Fields> {
    ensure!(
        line.trim_ascii().starts_with(b"{"),
        "expected one JSON object a line (`jq -c '.[]'` makes that of an array)"
    );
    let object: BTreeMap<String, &RawValue> = serde_json::from_slice(line).map_err(explain)?;
    let mut fields = Fields::default();
    for (name, value) in object {
        let Some(field) = Field::wanted(&name, dialect)? else { continue };
        match value.get() {
            "null" => {}
            text if text.starts_with('"') => {
                fields.set(field, serde_json::from_str(text).map_err(explain)?)?;
            }
            // A number, list or object stands for its own text, exactly as written.
            text => fields.set(field, text.into())?,
        }
    }
    Ok(fields)
}

/// serde_json saw only this line, so its own line number would mislead.
fn explain(error: serde_json::Error) -> anyhow::Error {
    if error.is_eof() {
        return anyhow!("the object does not end on this line (`jq -c .` puts each on one line)");
    }
    anyhow!("bad JSON: {}", error.to_string().replace("at line 1 column", "at column"))
}
