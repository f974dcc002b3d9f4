//! `skelf export` and `import`.

use std::io::{BufWriter, Write, stdout};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context as _, Result};
use skelf_client::{Client, Options};
use skelf_wire::{Change, Key, Put, Request, Scan, Ttl};

use crate::context::Context;
use crate::home::replace_file;
use crate::lines;
use crate::pipeline::{self, Pipeline};
use crate::records::{self, Dialect, Reader, Record};
use crate::terminal::Progress;

#[derive(clap::Args)]
pub struct Export {
    /// Only this table [default: all]
    #[arg(long, value_name = "N")]
    table: Option<u64>,
    /// Only keys that start with this
    #[arg(long, value_name = "P", default_value = "", hide_default_value = true)]
    prefix: String,
    /// Write to a file, which is replaced only once the export is whole
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Export {
    pub fn run(self, context: &Context) -> Result<()> {
        let mut client = context.client()?;
        match self.output.as_deref().filter(|path| *path != Path::new("-")) {
            Some(path) => replace_file(path, |file| self.write(&mut client, file)),
            None => self.write(&mut client, stdout().lock()),
        }
    }

    fn write(&self, client: &mut Client, out: impl Write) -> Result<()> {
        let (mut out, mut progress) =
            (BufWriter::with_capacity(64 << 10, out), Progress::new("records"));
        let scan = Scan { table: self.table, prefix: self.prefix.as_bytes(), cursor: 0, values: 1 };
        pipeline::scan(client, scan, |key, record| {
            progress.step();
            records::write(&mut out, &Record::stored(key, record))
                .context("cannot write the export")
        })?;
        out.flush().context("cannot write the export")?;
        eprintln!("exported {}", progress.summary());
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Import {
    /// JSON Lines or CSV; - is standard input
    #[arg(value_name = "F")]
    file: PathBuf,
    /// The table of records that name none
    #[arg(long, default_value_t = 0, value_name = "N")]
    table: u64,
    /// Skip fields with other names, which are otherwise taken for mistakes
    #[arg(long)]
    ignore_unknown: bool,
    /// Check the file, and store nothing
    #[arg(long)]
    dry_run: bool,
}

impl Import {
    pub fn run(self, context: &Context) -> Result<()> {
        let name = self.file.display();
        if self.dry_run {
            eprintln!("checked {}", self.check().with_context(|| name.to_string())?.summary());
            return Ok(());
        }
        // A pipe can be read only once.
        if self.file.is_file() {
            self.check().with_context(|| format!("nothing was imported from {name}"))?;
        }
        let mut reader = self.open()?;
        let mut client = context.client()?;
        let mut loader = Loader::new(&mut client);
        let now_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
        let mut expired = 0;
        let mut load = || {
            while let Some((number, record)) = reader.read()? {
                expired += u64::from((1..now_ms).contains(&record.expires_at_ms));
                loader.put(number, &record)?;
            }
            Ok(())
        };
        let loaded = load().and(loader.finish());
        let stored = loader.progress.done();
        loaded.with_context(|| format!("the import stopped, with {stored} records stored"))?;
        loader.progress.clear();
        eprintln!("imported {}", loader.progress.summary());
        if expired > 0 {
            eprintln!("{expired} of them had already expired");
        }
        Ok(())
    }

    fn open(&self) -> Result<Reader> {
        Reader::new(
            lines::open(&self.file)?,
            Dialect { table: self.table, ignore_unknown: self.ignore_unknown },
        )
    }

    fn check(&self) -> Result<Progress> {
        let (mut reader, mut progress) = (self.open()?, Progress::new("records"));
        while reader.read()?.is_some() {
            progress.step();
        }
        Ok(progress)
    }
}

/// Stores records in order, many at a time.
pub struct Loader<'a> {
    pipeline: Pipeline<'a>,
    /// Counts those that were acknowledged.
    pub progress: Progress,
}

impl<'a> Loader<'a> {
    pub fn new(client: &'a mut Client) -> Self {
        Self {
            pipeline: Pipeline::new(client, Options::default()),
            progress: Progress::new("records"),
        }
    }

    /// Starts to store a record from line `number`, or from no line if that is 0. The error may be
    /// an earlier record's.
    pub fn put(&mut self, number: u64, record: &Record) -> Result<()> {
        let ttl =
            if record.expires_at_ms == 0 { Ttl::Never } else { Ttl::AtMs(record.expires_at_ms) };
        let key = Key { table: record.table, key: &record.key };
        let change = Change { flags: record.flags, ttl, value: &record.value };
        let put = Request::Put(Put { key, condition: None, change });
        self.pipeline.submit(number, &put, record.key.len() + record.value.len());
        while self.pipeline.is_full() {
            self.settle_one().transpose()?;
        }
        Ok(())
    }

    /// Waits for every record in flight, and gives the first error.
    pub fn finish(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        while let Some(result) = self.settle_one() {
            outcome = outcome.and(result);
        }
        outcome
    }

    fn settle_one(&mut self) -> Option<Result<()>> {
        let (number, result) = self.pipeline.take()?;
        let result = result.map(|_| self.progress.step()).map_err(anyhow::Error::from);
        Some(if number == 0 { result } else { result.with_context(|| format!("line {number}")) })
    }
}
