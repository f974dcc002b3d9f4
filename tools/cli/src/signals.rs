//! Ctrl-C and SIGTERM, for commands that must end in good order.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

/// Notes a request to stop. A second Ctrl-C ends the process at once.
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn install() -> io::Result<Self> {
        let (requested, interrupted) = (Arc::default(), Arc::default());
        flag::register_conditional_default(SIGINT, Arc::clone(&interrupted))?;
        flag::register(SIGINT, interrupted)?;
        for signal in [SIGINT, SIGTERM].into_iter().chain((!hangup_ignored()).then_some(SIGHUP)) {
            flag::register(signal, Arc::clone(&requested))?;
        }
        Ok(Self(requested))
    }

    /// Whether a request has come since the last call.
    pub fn requested(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

/// Whether this process was started by `nohup`.
fn hangup_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) != 0)
}
