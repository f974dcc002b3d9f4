//! The named fields of one row, whichever format they came from.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use skelf_wire::{MAX_KEY_BYTES, MAX_VALUE_BYTES};

use super::{Dialect, Record};

const NAMES: [&str; 7] =
    ["table", "key", "key_base64", "value", "value_base64", "flags", "expires_at_ms"];

/// Expiry times below this (March 1973) are seconds or durations written by mistake.
const EARLIEST_EXPIRY_MS: u64 = 100_000_000_000;

/// One of the known field names.
#[derive(Clone, Copy, PartialEq)]
pub struct Field(usize);

impl Field {
    /// Looks a name up, in any letter case, with spaces or hyphens for underscores.
    pub fn named(name: &str) -> Result<Self> {
        let plain = name.trim().to_ascii_lowercase().replace([' ', '-'], "_");
        let index = NAMES.iter().position(|known| *known == plain);
        index
            .map(Self)
            .with_context(|| format!("unknown field {name:?}; the fields are {}", NAMES.join(", ")))
    }

    /// As [`Field::named`], but an unknown name gives `None` if the dialect ignores those.
    pub fn wanted(name: &str, dialect: Dialect) -> Result<Option<Self>> {
        match Self::named(name) {
            Err(_) if dialect.ignore_unknown => Ok(None),
            Err(error) => bail!("{error} (--ignore-unknown skips others)"),
            Ok(field) => Ok(Some(field)),
        }
    }

    pub fn is_key(self) -> bool {
        NAMES[self.0].starts_with("key")
    }
}

#[derive(Default)]
pub struct Fields([Option<String>; NAMES.len()]);

impl Fields {
    pub fn set(&mut self, field: Field, text: String) -> Result<()> {
        ensure!(self.0[field.0].replace(text).is_none(), "{} appears twice", NAMES[field.0]);
        Ok(())
    }

    pub fn into_record(self, default_table: u64) -> Result<Record> {
        let [table, key, key_base64, value, value_base64, flags, expires_at_ms] = self.0;
        let record = Record {
            table: number("table", table)?.unwrap_or(default_table),
            key: bytes("key", key, key_base64)?,
            value: bytes("value", value, value_base64)?,
            flags: number("flags", flags)?.unwrap_or(0),
            expires_at_ms: number("expires_at_ms", expires_at_ms)?.unwrap_or(0),
        };
        let (key, value, expiry) = (record.key.len(), record.value.len(), record.expires_at_ms);
        ensure!(
            (1..=MAX_KEY_BYTES).contains(&key),
            "the key has {key} bytes; it must have 1 to {MAX_KEY_BYTES}"
        );
        ensure!(
            value <= MAX_VALUE_BYTES,
            "the value has {value} bytes; the most is {MAX_VALUE_BYTES}"
        );
        ensure!(
            expiry == 0 || expiry >= EARLIEST_EXPIRY_MS,
            "expires_at_ms is {expiry}, which is before 1974; it is Unix time in milliseconds"
        );
        Ok(record)
    }
}

fn number<T: FromStr>(name: &str, text: Option<String>) -> Result<Option<T>> {
    let Some(text) = text.as_deref().map(str::trim).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let bits = size_of::<T>() * 8;
    // pandas writes whole numbers so in a column that has gaps.
    text.strip_suffix(".0").unwrap_or(text).parse().ok().map(Some).with_context(|| {
        format!("{name} is {text:?}; it must be plain digits, and fit in {bits} bits")
    })
}

fn bytes(name: &str, text: Option<String>, base64: Option<String>) -> Result<Vec<u8>> {
    match (text, base64) {
        (None, None) => bail!("there is no {name} field"),
        (Some(text), base64) if base64.as_ref().is_none_or(String::is_empty) => Ok(text.into()),
        (Some(text), _) if !text.is_empty() => bail!("give {name} or {name}_base64, not both"),
        (_, base64) => BASE64_STANDARD
            .decode(base64.unwrap_or_default().trim())
            .with_context(|| format!("{name}_base64 is not base64")),
    }
}
