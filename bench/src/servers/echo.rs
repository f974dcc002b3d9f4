//! The ceiling of a memif link: one process sends frames, and another copies them back.

use std::path::Path;
use std::process::{Output, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use skelf_packet::{Frames, Ports};
use skelf_qemu::TiedChild;

use super::myself;
use crate::measure::{IN_FLIGHT, Throughput};
use crate::plan::Plan;

/// The length of the frame that calls `basic.get`.
const FRAME_BYTES: usize = 42 + 24 + 4 + 9 + 30;
/// Where the server writes its busy time so far, behind the Ethernet header.
const BUSY_AT: std::ops::Range<usize> = 14..22;
const PORTS: Ports = Ports { management: 7400, workers: 1 };

/// The EAL arguments of one end of a memif link.
pub fn memif(role: &str, socket: &Path) -> String {
    eal(&format!("net_memif0,role={role},socket={},socket-abstract=no", socket.display()))
}

/// The EAL arguments for one virtual device, with no huge pages.
pub fn eal(device: &str) -> String {
    format!(
        "--no-huge --no-pci --no-shconf --no-telemetry --log-level=error -m 128 --vdev {device}"
    )
}

/// Runs one round, in two new processes: DPDK starts only once in each.
pub fn round(plan: &Plan) -> Result<Throughput> {
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("memif");
    let mut command = myself(plan.server_core, "echo-server")?;
    command.arg(&socket).stdout(Stdio::null());
    let mut server = TiedChild::spawn(command)?;
    while !socket.exists() {
        ensure!(server.try_wait()?.is_none(), "the echo server did not start");
        std::thread::sleep(Duration::from_millis(10));
    }
    let output = myself(plan.client_core, "echo-client")?
        .arg(&socket)
        .arg(plan.round_ms.to_string())
        .output()?;
    last_line(&output)
}

/// The JSON that a process printed last, after whatever DPDK had to say.
pub fn last_line<T: serde::de::DeserializeOwned>(output: &Output) -> Result<T> {
    let line =
        output.stdout.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    serde_json::from_slice(line)
        .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

fn argument(index: usize) -> Result<String> {
    std::env::args().nth(index).context("an argument is missing")
}

pub fn serve() -> Result<()> {
    let mut nic = skelf_dpdk::open(&memif("server", argument(1)?.as_ref()), PORTS)?;
    let ((rx, tx), mut busy, mut then) = (&mut nic.queues[0], Duration::ZERO, Instant::now());
    loop {
        let mut frames = Frames::new();
        rx.receive(&mut frames);
        for frame in frames.iter().filter(|frame| frame.bytes.len() == FRAME_BYTES) {
            let buffer = tx.buffer().context("the ring is full")?;
            buffer[..FRAME_BYTES].copy_from_slice(frame.bytes);
            buffer[BUSY_AT].copy_from_slice(&(busy.as_nanos() as u64).to_le_bytes());
            tx.commit(FRAME_BYTES, false);
        }
        tx.flush();
        let spent = then.elapsed();
        then += spent;
        busy += spent * u32::from(!frames.is_empty());
    }
}

pub fn drive() -> Result<()> {
    let mut nic = skelf_dpdk::open(&memif("client", argument(1)?.as_ref()), PORTS)?;
    let duration = Duration::from_millis(argument(2)?.parse()?);
    while !nic.control.link_up() {
        std::thread::sleep(Duration::from_millis(10));
    }
    std::thread::sleep(Duration::from_millis(100));
    let ((rx, tx), start) = (&mut nic.queues[0], Instant::now());
    // The first poll gives the other end buffers to answer in.
    rx.receive(&mut Frames::new());
    let (mut sent, mut echoed, mut server_ns) = (0, 0, 0);
    let (mut elapsed, mut working) = (Duration::ZERO, Duration::ZERO);
    while elapsed < duration {
        let before = sent + echoed;
        while sent - echoed < IN_FLIGHT
            && let Some(buffer) = tx.buffer()
        {
            buffer[..FRAME_BYTES].fill(sent as u8);
            tx.commit(FRAME_BYTES, false);
            sent += 1;
        }
        tx.flush();
        let mut frames = Frames::new();
        rx.receive(&mut frames);
        for frame in frames {
            ensure!(
                frame.bytes.len() == FRAME_BYTES && frame.bytes[0] == echoed as u8,
                "a wrong echo"
            );
            server_ns = u64::from_le_bytes(frame.bytes[BUSY_AT].try_into()?);
            echoed += 1;
        }
        let spent = start.elapsed() - elapsed;
        elapsed += spent;
        working += spent * u32::from(sent + echoed > before);
    }
    let round = Throughput {
        per_second: echoed as f64 / elapsed.as_secs_f64(),
        server_load: Duration::from_nanos(server_ns).div_duration_f64(elapsed).min(1.0),
        generator_load: working.div_duration_f64(elapsed),
    };
    println!("{}", serde_json::to_string(&round)?);
    Ok(())
}
