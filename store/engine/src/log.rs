//! A tenant's bounded log.

use alloc::{collections::VecDeque, format, string::String, vec::Vec};

use skelf_wire::stats::{LogKind, LogLine};

use crate::Tenant;
use crate::extension::Function;
use crate::queue::Caller;

/// The longest text of one line; more is cut.
pub const MAX_LINE_BYTES: usize = 512;
/// How many `db.log` lines of one call are kept.
pub const MAX_CALL_LINES: usize = 32;
/// What one tenant's lines may take. The oldest go first.
const MAX_LOG_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct Log {
    lines: VecDeque<LogLine>,
    bytes: usize,
    last_sequence: u64,
}

impl Log {
    /// Numbers `line` and keeps it.
    fn push(&mut self, mut line: LogLine) {
        self.last_sequence += 1;
        line.sequence = self.last_sequence;
        self.bytes += weight(&line);
        self.lines.push_back(line);
        while self.bytes > MAX_LOG_BYTES
            && let Some(oldest) = self.lines.pop_front()
        {
            self.bytes -= weight(&oldest);
        }
    }

    pub fn after(&self, sequence: u64) -> Vec<LogLine> {
        self.lines.iter().filter(|line| line.sequence > sequence).cloned().collect()
    }
}

fn weight(line: &LogLine) -> usize {
    size_of::<LogLine>() + line.function.len() + line.caller.len() + line.text.len()
}

/// The start of a tenant's bytes, as text.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_LINE_BYTES)]).into_owned()
}

impl Tenant {
    /// Logs the `lines` of one call.
    pub(crate) fn write_log<'t>(
        &self,
        caller: Caller<'_>,
        function: &Function,
        time_ms: u64,
        attempts: u32,
        lines: impl Iterator<Item = (LogKind, &'t [u8])>,
    ) {
        // One more, for the line that says how the call ended.
        for (kind, text) in lines.take(MAX_CALL_LINES + 1) {
            let caller = match caller {
                Caller::Wire { connection, .. } => {
                    format!("{} key {}", connection.addr, connection.key)
                }
                Caller::Door { name, .. } => name.into(),
            };
            let (function, version, text) =
                (function.name.as_str().into(), function.version, excerpt(text));
            let line =
                LogLine { sequence: 0, time_ms, kind, function, version, caller, attempts, text };
            self.log.lock().push(line);
        }
    }
}
