//! `skelf logs`.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use skelf_control::Request;
use skelf_wire::stats::LogLine;

use crate::context::Context;
use crate::remote::{Remote, ask};
use crate::terminal::{escape, print_line};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Logs {
    /// Keep printing new lines
    #[arg(short, long)]
    follow: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

impl Logs {
    pub fn run(self, context: &Context) -> Result<()> {
        let (mut remote, tenant) = context.target()?;
        let mut last = self.print(fetch(&mut remote, &tenant, None)?, None)?;
        let mut reachable = true;
        loop {
            if !self.follow {
                return Ok(());
            }
            std::thread::sleep(POLL);
            match fetch(&mut remote, &tenant, last.as_ref()) {
                Ok(lines) => (last, reachable) = (self.print(lines, last)?, true),
                Err(error) if crate::remote::is_silence(&error) => {
                    if std::mem::take(&mut reachable) {
                        eprintln!("waiting for the server to return");
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Prints `lines`, and returns the last line printed so far.
    fn print(&self, lines: Vec<LogLine>, mut last: Option<LogLine>) -> Result<Option<LogLine>> {
        for line in lines {
            let skipped = last.map_or(0, |last| line.sequence.saturating_sub(last.sequence + 1));
            if skipped > 0 {
                eprintln!("({skipped} lines were dropped)");
            }
            print_line(if self.json { serde_json::to_string(&line)? } else { format(&line) })?;
            last = Some(line);
        }
        Ok(last)
    }
}

/// The lines after `last`.
fn fetch(remote: &mut Remote, tenant: &str, last: Option<&LogLine>) -> Result<Vec<LogLine>> {
    let mut after = |after| ask!(remote, Request::Logs { tenant: tenant.into(), after } => Logs);
    let Some(last) = last else { return after(0) };
    // A restarted server counts from 1 again. Asking for the last line once more shows that.
    let mut lines = after(last.sequence.saturating_sub(1))?;
    match lines.first() {
        Some(first) if first == last => Ok(lines.split_off(1)),
        Some(first) if first.sequence > last.sequence => Ok(lines),
        _ => after(0),
    }
}

fn format(line: &LogLine) -> String {
    let LogLine { kind, function, version, caller, attempts, text, .. } = line;
    let kind = format!("{kind:?}").to_lowercase();
    let facts = format!("{function} v{version} caller={caller} attempts={attempts}: {text}");
    format!("{} {kind:5} {}", time(line.time_ms), escape(facts))
}

/// A Unix time in RFC 3339, whose years end at 9999.
pub fn time(unix_ms: u64) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(unix_ms.min(253_402_300_799_999));
    humantime::format_rfc3339_millis(time).to_string()
}
