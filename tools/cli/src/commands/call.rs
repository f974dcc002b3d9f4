//! `skelf call`.

use std::ffi::OsString;
use std::io::{BufWriter, IsTerminal, StdoutLock, Write, stdout};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use skelf_client::{At, Client, Options, Reply, Trace, Written, request};
use skelf_wire::{ErrorCode, Ttl};

use super::data::{from_hex, read_value};
use super::logs::time;
use crate::context::Context;
use crate::lines::{self, Lines};
use crate::pipeline::Pipeline;
use crate::terminal::{Progress, escape, print_bytes, readable};

/// How many failed lines are reported one by one.
const MAX_REPORTS: u64 = 20;
/// How much of a value a trace shows.
const TRACED_BYTES: usize = 120;

#[derive(clap::Args)]
pub struct Call {
    /// The function
    #[arg(value_name = "NAME.FUNCTION")]
    name: String,
    /// The arguments, as one word
    #[arg(group = "input", allow_negative_numbers = true)]
    arg: Option<OsString>,
    /// The arguments, in hexadecimal
    #[arg(long, group = "input", value_name = "H")]
    hex: Option<String>,
    /// Take the arguments from a file, or from standard input for -
    #[arg(long, group = "input", value_name = "F")]
    file: Option<PathBuf>,
    /// Make one call for each line of a file (- is standard input), and print the replies in order
    #[arg(long, group = "input", value_name = "F", conflicts_with_all = ["dry_run", "trace"])]
    each_line: Option<PathBuf>,
    /// Where the call runs
    #[arg(long, default_value = "auto")]
    #[arg(value_parser = PossibleValuesParser::new(["auto", "server", "client"]).try_map(|s| s.parse::<At>()))]
    at: At,
    /// Run the call at the server, and commit nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the dry run's reads and writes on standard error
    #[arg(long, requires = "dry_run")]
    trace: bool,
}

impl Call {
    pub fn run(self, context: &Context) -> Result<()> {
        ensure!(
            self.name.contains('.'),
            "a function is named NAME.FUNCTION; `skelf list` shows them"
        );
        ensure!(!(self.dry_run && self.at == At::Client), "a dry run is always at the server");
        let options = Options { at: self.at, dry_run: self.dry_run, ..Options::default() };
        let args = match (self.each_line, self.hex, self.file) {
            (Some(path), ..) => {
                return each_line(&mut context.client()?, &self.name, &path, options);
            }
            (_, Some(digits), _) => from_hex(&digits)?,
            (_, _, Some(path)) => read_value(&path)?,
            _ => self.arg.unwrap_or_default().into_vec(),
        };
        let reply = match context.client()?.execute(&request::call(&self.name, &args), options)? {
            Reply::Bytes(reply) => reply,
            Reply::Trace(trace) => {
                if self.trace {
                    eprint!("{}", describe(&trace));
                }
                trace.result?
            }
            _ => bail!("the server's answer is not a call's"),
        };
        Ok(print_bytes(&reply)?)
    }
}

fn each_line(client: &mut Client, name: &str, path: &Path, options: Options) -> Result<()> {
    let mut lines = Lines::new(lines::open(path)?);
    // The writer of a pipe may be waiting for our replies before it sends more.
    let may_block = !path.is_file();
    let mut pipeline = Pipeline::new(client, options);
    let mut replies = Replies::new();
    let mut last_sent = 0;
    let input = loop {
        let line = match lines.read_filled() {
            Ok(Some(line)) => line,
            end => break end,
        };
        pipeline.submit(line.number, &request::call(name, &line.text), line.text.len());
        last_sent = line.number;
        let drain = may_block && !lines.has_buffered();
        while let Some((number, result)) =
            (drain || pipeline.is_full()).then(|| pipeline.take()).flatten()
        {
            replies.print(number, result)?;
        }
        if drain {
            replies.out.flush()?;
        }
        if replies.fatal.is_some() {
            break Ok(None);
        }
    };
    while let Some((number, result)) = pipeline.take() {
        replies.print(number, result)?;
    }
    replies.finish(last_sent)?;
    input.map(drop)
}

/// Prints one line for each call, so that a failure leaves the rest in step.
struct Replies {
    out: BufWriter<StdoutLock<'static>>,
    terminal: bool,
    progress: Progress,
    failures: u64,
    /// The first failure that was not the line's own fault, and so ends the run.
    fatal: Option<(u64, skelf_client::Error)>,
}

impl Replies {
    fn new() -> Self {
        let (out, terminal) = (BufWriter::new(stdout().lock()), stdout().is_terminal());
        Self { out, terminal, progress: Progress::new("calls"), failures: 0, fatal: None }
    }

    fn print(&mut self, number: u64, result: skelf_client::Result<Reply>) -> Result<()> {
        self.progress.step();
        match result {
            Ok(Reply::Bytes(reply)) => {
                let reply = reply.strip_suffix(b"\n").unwrap_or(&reply);
                if self.terminal {
                    self.out.write_all(readable(reply).as_bytes())?;
                    self.progress.clear();
                } else {
                    self.out.write_all(reply)?;
                }
            }
            Ok(_) => bail!("the server's answer is not a call's"),
            Err(error) => self.fail(number, error),
        }
        self.out.write_all(b"\n")?;
        if self.terminal {
            self.out.flush()?;
        }
        Ok(())
    }

    fn fail(&mut self, number: u64, error: skelf_client::Error) {
        use ErrorCode::{Application, Fault, TooLarge};
        self.failures += 1;
        let own_fault = matches!(error.code(), Application | Fault | TooLarge);
        if !own_fault && self.fatal.is_none() {
            self.fatal = Some((number, error));
        } else if self.failures <= MAX_REPORTS && self.fatal.as_ref().is_none_or(|f| f.1 != error) {
            self.progress.clear();
            eprintln!("line {number}: {error}");
        }
    }

    fn finish(mut self, last_sent: u64) -> Result<()> {
        self.out.flush()?;
        self.progress.clear();
        let (failures, calls) = (self.failures, self.progress.done());
        if let Some((number, error)) = self.fatal.take() {
            bail!(
                "line {number}: {error}\nstopped after line {last_sent}; {failures} of {calls} calls failed"
            );
        }
        ensure!(failures == 0, "{failures} of {calls} calls failed");
        eprintln!("{}", self.progress.summary());
        Ok(())
    }
}

fn describe(trace: &Trace) -> String {
    let place = |key: &skelf_client::Key| format!("table {} \"{}\"", key.table, escape(&key.key));
    let reads = trace.reads.iter().map(|(key, version)| match version {
        0 => format!("read    {}: absent\n", place(key)),
        _ => format!("read    {}: version {version}\n", place(key)),
    });
    let writes = trace.writes.iter().map(|(key, change)| {
        let Some(Written { value, expiry }) = change else {
            return format!("delete  {}\n", place(key));
        };
        let shown = escape(&value[..value.len().min(TRACED_BYTES)]);
        let more = if value.len() > TRACED_BYTES {
            format!("... ({} bytes)", value.len())
        } else {
            String::new()
        };
        let expiry = match *expiry {
            Ttl::Never => String::new(),
            Ttl::AfterMs(ms) => format!(", expires after {ms} ms"),
            Ttl::AtMs(ms) => format!(", expires at {}", time(ms)),
        };
        format!("write   {} = \"{shown}\"{more}{expiry}\n", place(key))
    });
    reads.chain(writes).collect()
}
