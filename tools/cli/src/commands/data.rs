//! `skelf put`, `get`, `delete` and `scan`.

use std::ffi::OsString;
use std::io::{BufWriter, Read, Write, stdout};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use skelf_client::Meta;
use skelf_wire::{MAX_VALUE_BYTES, Ttl};

use crate::context::{Context, duration};
use crate::terminal::{escape, print_bytes};
use crate::{lines, pipeline};

#[derive(clap::Args)]
pub struct Key {
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    /// The table's number
    #[arg(long, default_value_t = 0, value_name = "N")]
    table: u64,
    /// KEY is written in hexadecimal
    #[arg(long)]
    hex_key: bool,
}

impl Key {
    fn bytes(&self) -> Result<Vec<u8>> {
        if self.hex_key {
            from_hex(&self.key.to_string_lossy())
        } else {
            Ok(self.key.as_bytes().into())
        }
    }

    fn missing(&self) -> anyhow::Error {
        anyhow!("no such key in table {}: {}", self.table, escape(self.key.as_bytes()))
    }

    pub fn get(self, context: &Context) -> Result<()> {
        let record = context.client()?.get(self.table, &self.bytes()?)?;
        Ok(print_bytes(&record.ok_or_else(|| self.missing())?.value)?)
    }

    pub fn delete(self, context: &Context) -> Result<()> {
        let existed = context.client()?.delete(self.table, &self.bytes()?)?;
        if existed { Ok(()) } else { Err(self.missing()) }
    }
}

#[derive(clap::Args)]
pub struct Put {
    #[command(flatten)]
    key: Key,
    #[arg(required_unless_present = "file", allow_negative_numbers = true)]
    value: Option<OsString>,
    /// Take the value from a file, or from standard input for -
    #[arg(long, value_name = "F", conflicts_with = "value")]
    file: Option<PathBuf>,
    /// Let the record expire after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = duration)]
    ttl: Option<Duration>,
}

impl Put {
    pub fn run(self, context: &Context) -> Result<()> {
        let value = match &self.file {
            Some(path) => read_value(path)?,
            None => self.value.unwrap_or_default().into_vec(),
        };
        let expiry = self.ttl.map_or(Ttl::Never, |ttl| Ttl::AfterMs(ttl.as_millis() as u64));
        context.client()?.put_with(
            self.key.table,
            &self.key.bytes()?,
            &value,
            Meta { flags: 0, expiry },
        )?;
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Scan {
    /// Only keys that start with this
    #[arg(long, value_name = "P")]
    prefix: Option<OsString>,
    /// The table's number
    #[arg(long, default_value_t = 0, value_name = "N")]
    table: u64,
    /// Print each value too, after a tab
    #[arg(long)]
    values: bool,
}

impl Scan {
    pub fn run(self, context: &Context) -> Result<()> {
        let prefix = self.prefix.as_deref().unwrap_or_default().as_bytes();
        let scan = skelf_wire::Scan {
            table: Some(self.table),
            prefix,
            cursor: 0,
            values: self.values.into(),
        };
        let mut out = BufWriter::new(stdout().lock());
        pipeline::scan(&mut context.client()?, scan, |key, record| {
            let value =
                if self.values { format!("\t{}", escape(record.value)) } else { String::new() };
            Ok(writeln!(out, "{}{value}", escape(key.key))?)
        })?;
        Ok(out.flush()?)
    }
}

/// A whole file, if it fits in a value.
pub fn read_value(path: &Path) -> Result<Vec<u8>> {
    let mut value = Vec::new();
    let read = lines::open(path)?.take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut value);
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(value.len() <= MAX_VALUE_BYTES, "{} is too large: the most is 1 MiB", path.display());
    Ok(value)
}

/// Hexadecimal digits, perhaps after `0x` or with spaces between them.
pub fn from_hex(text: &str) -> Result<Vec<u8>> {
    let digits: String = text.trim().trim_start_matches("0x").split_whitespace().collect();
    hex::decode(digits).context("expected pairs of hexadecimal digits")
}
