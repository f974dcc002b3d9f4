//! QEMU's control socket.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

pub(crate) const SOCKET_NAME: &str = "qmp.sock";

/// A connection to a running QEMU. It serves one at a time, so drop this when done.
#[derive(Debug)]
pub struct Qmp(BufReader<UnixStream>);

impl Qmp {
    /// Connects to the machine whose `run_dir` this is.
    pub fn connect(run_dir: &Path) -> Result<Self> {
        // A socket's path may hold only 107 bytes; going through the open folder keeps it short.
        let dir = File::open(run_dir).with_context(|| run_dir.display().to_string())?;
        let socket =
            UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET_NAME}", dir.as_raw_fd()))
                .with_context(|| format!("no QEMU is listening in {}", run_dir.display()))?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        let mut qmp = Self(BufReader::new(socket));
        qmp.execute("qmp_capabilities", json!({}))?;
        Ok(qmp)
    }

    /// Runs one command and returns its result.
    pub fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let request = json!({ "execute": command, "arguments": arguments });
        self.0.get_mut().write_all(format!("{request}\n").as_bytes())?;
        // The greeting and events share the stream with replies.
        for line in (&mut self.0).lines() {
            let mut message: Value = serde_json::from_str(&line?)?;
            if let Some(error) = message.get("error") {
                bail!("QEMU refused {command}: {}", error["desc"]);
            }
            if let Some(result) = message.get_mut("return") {
                return Ok(result.take());
            }
        }
        bail!("QEMU ended before it answered {command}")
    }

    /// Plugs or pulls the network cable.
    pub fn set_link(&mut self, up: bool) -> Result<()> {
        self.execute("set_link", json!({ "name": crate::NIC_ID, "up": up })).map(drop)
    }

    /// Presses the ACPI power button.
    pub fn press_power_button(&mut self) -> Result<()> {
        self.execute("system_powerdown", json!({})).map(drop)
    }
}
