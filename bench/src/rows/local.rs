//! The local library beside memcached on a Unix socket: Figures 5 to 9 of the protected-library paper.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use skelf_control::Setting;
use skelf_local::{Credential, Local};
use skelf_qemu::TiedChild;

use super::Group;
use crate::measure::{interleave, median};
use crate::plan::{Plan, pin};
use crate::plot::Figure;
use crate::report::{Report, Row, Target};
use crate::servers::{Skelf, pinned};

pub const GROUP: Group = Group {
    rows: &[
        "local_get_128",
        "local_get_5k",
        "local_set_128",
        "local_set_5k",
        "local_delete",
        "local_increment",
        "local_write_heavy_128",
        "local_write_heavy_5k",
        "local_read_heavy_128",
        "local_read_heavy_5k",
    ],
    full: false,
    run,
};

const KEYS: usize = 10_000;
/// Operations between two readings of the clock.
const BATCH: usize = 250;
const THREADS: [usize; 3] = [1, 2, 4];

#[derive(Clone, Copy, PartialEq)]
enum Op {
    Get,
    Set,
    Delete,
    Increment,
}

/// One blocking client. Every operation must succeed, and a get must bring a value of the right length.
trait Cache: Send {
    fn run(&mut self, op: Op, key: &[u8], value: &mut [u8]) -> Result<()>;
}

impl Cache for Local {
    fn run(&mut self, op: Op, key: &[u8], value: &mut [u8]) -> Result<()> {
        match op {
            Op::Get => ensure!(
                self.get_into(key, value)?.map(|item| item.len) == Some(value.len()),
                "a get missed"
            ),
            Op::Set => _ = self.set(key, value)?,
            Op::Delete => ensure!(self.delete(key)?, "a delete missed"),
            Op::Increment => _ = self.increment(key, 1, None)?,
        }
        Ok(())
    }
}

/// memcached's text protocol, with one write and as a rule one read for each operation.
struct Socket(BufReader<UnixStream>, Vec<u8>);

impl Cache for Socket {
    fn run(&mut self, op: Op, key: &[u8], value: &mut [u8]) -> Result<()> {
        let Socket(socket, line) = self;
        let (verb, reply): (&[u8], &[u8]) = match op {
            Op::Get => (b"get ", b"VALUE"),
            Op::Set => (b"set ", b"STORED"),
            Op::Delete => (b"delete ", b"DELETED"),
            Op::Increment => (b"incr ", b"1"),
        };
        line.clear();
        line.extend_from_slice(verb);
        line.extend_from_slice(key);
        match op {
            Op::Set => {
                write!(line, " 0 0 {}\r\n", value.len()).map(|()| line.extend_from_slice(value))?
            }
            Op::Increment => line.extend_from_slice(b" 1"),
            _ => {}
        }
        line.extend_from_slice(b"\r\n");
        socket.get_mut().write_all(line)?;
        line.clear();
        socket.read_until(b'\n', line)?;
        ensure!(line.starts_with(reply), "memcached said {}", line.escape_ascii());
        if op == Op::Get {
            socket.read_exact(value)?;
            socket.read_exact(&mut [0; b"\r\nEND\r\n".len()])?;
        }
        Ok(())
    }
}

fn start_memcached(plan: &Plan, socket: &Path) -> Result<TiedChild> {
    let mut command = pinned(plan.server_core, "memcached");
    command
        .args("-u root -t 1 -m 256 -o no_lru_crawler,no_lru_maintainer -s".split(' '))
        .arg(socket);
    let mut process = TiedChild::spawn(command)?;
    while UnixStream::connect(socket).is_err() {
        ensure!(process.try_wait()?.is_none(), "memcached did not start");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(process)
}

type Key = [u8; 30];

fn key(number: usize) -> Key {
    format!("{number:030}").as_bytes().try_into().expect("30 digits")
}

/// A number that begins with 1, so that it can be incremented too.
fn value(bytes: usize) -> Vec<u8> {
    format!("1{:0<1$}", "", bytes - 1).into_bytes()
}

fn fill(cache: &mut dyn Cache, keys: &[Key], bytes: usize) -> Result<()> {
    let mut value = value(bytes);
    keys.iter().try_for_each(|key| cache.run(Op::Set, key, &mut value))
}

/// The mean time of one operation, in microseconds. Deleted records are put back off the clock.
fn latency(
    cache: &mut dyn Cache,
    op: Op,
    keys: &[Key],
    bytes: usize,
    duration: Duration,
) -> Result<f64> {
    let (started, mut value, mut spent, mut count) =
        (Instant::now(), value(bytes), Duration::ZERO, 0);
    for batch in keys.chunks(BATCH).cycle().take_while(|_| started.elapsed() < duration) {
        let before = Instant::now();
        batch.iter().try_for_each(|key| cache.run(op, key, &mut value))?;
        (spent, count) = (spent + before.elapsed(), count + batch.len());
        if op == Op::Delete {
            fill(cache, batch, bytes)?;
        }
    }
    Ok(spent.as_secs_f64() * 1e6 / count as f64)
}

/// Millions of operations a second from all `caches`, each on a thread of its own, with Zipfian keys.
fn throughput(
    plan: &Plan,
    caches: &mut [Box<dyn Cache>],
    keys: &[Key],
    bytes: usize,
    writes: f64,
) -> Result<f64> {
    let zipf = rand_distr::Zipf::new(keys.len() as f64, 0.99).map_err(anyhow::Error::msg)?;
    let scripts = (0..caches.len()).map(|thread| {
        let mut rng = SmallRng::seed_from_u64(thread as u64);
        let draw = |_| {
            (
                if rng.random_bool(writes) { Op::Set } else { Op::Get },
                &keys[rng.sample(zipf) as usize - 1],
            )
        };
        (0..400 * BATCH).map(draw).collect::<Vec<_>>()
    });
    let (scripts, started) = (scripts.collect::<Vec<_>>(), Instant::now());
    let work = |thread: usize, cache: &mut dyn Cache| {
        // Threads for which the machine has no core stay on the first client's.
        if plan.client_core + thread != plan.server_core {
            let _ = pin(plan.client_core + thread);
        }
        let (mut value, mut count) = (value(bytes), 0);
        for batch in
            scripts[thread].chunks(BATCH).cycle().take_while(|_| started.elapsed() < plan.round())
        {
            batch.iter().try_for_each(|(op, key)| cache.run(*op, *key, &mut value))?;
            count += batch.len();
        }
        anyhow::Ok(count)
    };
    let count = std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for (thread, cache) in caches.iter_mut().enumerate() {
            threads.push(scope.spawn(move || work(thread, &mut **cache)));
        }
        threads
            .into_iter()
            .map(|thread| thread.join().ok().context("a client panicked")?)
            .sum::<Result<usize>>()
    })?;
    Ok(count as f64 / started.elapsed().as_secs_f64() / 1e6)
}

fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let skelf = Skelf::start(plan, plan.server_core, &Skelf::serve_arguments(0))?;
    let tenant = skelf.add_tenants(1, &[Setting::Local(true)])?.keys[0];
    let credential = Credential {
        address: skelf.address.to_string(),
        server_key: None,
        tenant: String::new(),
        tenant_id: tenant.tenant,
        key_id: tenant.id,
        secret: tenant.secret.0,
        builder: None,
    };
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("memcached");
    let _memcached = start_memcached(plan, &socket)?;
    let mut sides: [Vec<Box<dyn Cache>>; 2] = Default::default();
    for _ in 0..THREADS[THREADS.len() - 1] {
        sides[0].push(Box::new(Local::connect(&credential)?));
        sides[1].push(Box::new(Socket(BufReader::new(UnixStream::connect(&socket)?), Vec::new())));
    }
    let keys: Vec<_> = (0..KEYS).map(key).collect();
    let fenced = if skelf_local::has_protection_keys() { "with" } else { "no" };

    let latencies = [
        (Op::Get, 128),
        (Op::Get, 5000),
        (Op::Set, 128),
        (Op::Set, 5000),
        (Op::Delete, 128),
        (Op::Increment, 10),
    ];
    for (name, (op, bytes)) in GROUP.rows.iter().zip(latencies).filter(|(name, _)| plan.wants(name))
    {
        sides.iter_mut().try_for_each(|side| fill(&mut *side[0], &keys, bytes))?;
        let [ours, theirs] = interleave(plan, |side| {
            latency(&mut *sides[side][0], op, &keys, bytes, plan.round() / 2)
        })?;
        let (mine, peer) = (median(ours.iter().copied()), median(theirs.iter().copied()));
        let note = format!(
            "libskelf {mine:.3} µs ({fenced} protection keys); memcached on a Unix socket {peer:.1} µs"
        );
        let target = Target::AtLeast(if op == Op::Get { 50.0 } else { 20.0 });
        report.add(Row::new(
            name,
            target,
            theirs.iter().zip(&ours).map(|(theirs, ours)| theirs / ours),
            note,
        ));
    }

    let mixes = [(0.5, 128), (0.5, 5000), (0.05, 128), (0.05, 5000)];
    for (name, (writes, bytes)) in
        GROUP.rows[latencies.len()..].iter().zip(mixes).filter(|(name, _)| plan.wants(name))
    {
        sides.iter_mut().try_for_each(|side| fill(&mut *side[0], &keys, bytes))?;
        let title = format!("Local clients, {bytes}-byte values, {:.0}% writes", writes * 100.0);
        let mut figure = Figure::new(name, &title, "client threads", "M operations/s");
        for threads in THREADS {
            for (series, side) in ["libskelf", "memcached"].into_iter().zip(&mut sides) {
                figure.point(
                    series,
                    threads as f64,
                    throughput(plan, &mut side[..threads], &keys, bytes, writes)?,
                );
            }
        }
        report.add_figure(figure);
    }
    Ok(())
}
