//! The hit rate of a cache on a Zipfian load, beside memcached's in the same memory.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, ensure};
use skelf_control::{Limit, Setting};

use super::Group;
use crate::measure::median;
use crate::plan::Plan;
use crate::report::{Report, Row, Target};
use crate::servers::{Peer, Skelf};
use crate::workload::{Data, KEY_BYTES, Script, VALUE_BYTES, key};

pub const GROUP: Group =
    Group { rows: &["cache_hit_rate", "cache_hit_rate_mixed_sizes"], full: false, run };

const MEMORY_MIB: u64 = 32;
const KEYS: u32 = 1_000_000;
const MAX_VALUE_BYTES: usize = 1024;
const BATCH: usize = 100;
/// Enough misses to fill the memory twice over with the smaller values.
const WARM_READS: usize = 2_000_000;
const ROUND_READS: usize = 300_000;

/// Seven sizes from 16 to 1,024 bytes, which have nothing to do with how popular a key is.
fn mixed_size(item: u32) -> usize {
    MAX_VALUE_BYTES >> ((item.wrapping_mul(0x85eb_ca6b) >> 16) % 7)
}

/// A client that stores whatever it misses.
struct Client {
    stream: BufReader<TcpStream>,
    script: Script,
    size: fn(u32) -> usize,
}

impl Client {
    fn hit_rate(&mut self, reads: usize) -> Result<f64> {
        let (mut hits, mut request, mut line) = (0, Vec::new(), Vec::new());
        for _ in 0..reads / BATCH {
            let asked: Vec<u32> = self.script.by_ref().take(BATCH).map(|op| op.item).collect();
            request.extend(b"get");
            asked.iter().for_each(|&item| request.extend(b" ".iter().chain(&key(item))));
            request.extend(b"\r\n");
            self.stream.get_mut().write_all(&request)?;
            request.clear();
            let (mut asked, mut missed) = (asked.into_iter(), Vec::new());
            loop {
                line.clear();
                self.stream.read_until(b'\n', &mut line)?;
                let Some(found) = line.strip_prefix(b"VALUE ") else { break };
                // Hits come in the order asked for. This takes the hit too, and leaves it out.
                missed.extend(asked.by_ref().take_while(|&item| key(item) != found[..KEY_BYTES]));
                self.stream.skip_until(b'\n')?;
                hits += 1;
            }
            ensure!(line == b"END\r\n", "a get was answered with {}", line.escape_ascii());
            for item in missed.into_iter().chain(asked) {
                let value = &[b'v'; MAX_VALUE_BYTES][..(self.size)(item)];
                write!(
                    request,
                    "set {} 0 0 {} noreply\r\n",
                    key(item).escape_ascii(),
                    value.len()
                )?;
                request.extend(value.iter().chain(b"\r\n"));
            }
        }
        self.stream.get_mut().write_all(&request)?;
        Ok(f64::from(hits) / reads as f64)
    }
}

fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let (skelf, script) = (Skelf::serve(plan, 0)?, Data::new(KEYS, 1).ycsb(0));
    let sizes: [fn(u32) -> usize; 2] = [|_| VALUE_BYTES, mixed_size];
    for (name, size) in GROUP.rows.iter().zip(sizes).filter(|(name, _)| plan.wants(name)) {
        let (port, memcached) = (skelf_qemu::free_ports(1)?, Peer::cache(plan, MEMORY_MIB)?);
        let memory = Setting::Limit(Limit::Memory, MEMORY_MIB << 20);
        skelf
            .add_tenants(1, &[memory, Setting::Evict(true), Setting::MemcachedPort(Some(port))])?;
        let rounds = |address: SocketAddr| -> Result<Vec<f64>> {
            let stream = TcpStream::connect(address)?;
            stream.set_nodelay(true)?;
            let mut client = Client {
                stream: BufReader::with_capacity(1 << 16, stream),
                script: script.clone(),
                size,
            };
            client.hit_rate(WARM_READS)?;
            (0..plan.rounds).map(|_| client.hit_rate(ROUND_READS)).collect()
        };
        let (ours, theirs) =
            (rounds((*skelf.address.ip(), port).into())?, rounds(memcached.address)?);
        let [ours_percent, theirs_percent] =
            [&ours, &theirs].map(|rates| 100.0 * median(rates.iter().copied()));
        let note = format!(
            "Skelf {ours_percent:.1}%; memcached {theirs_percent:.1}%. {MEMORY_MIB} MiB each"
        );
        report.add(Row::new(
            name,
            Target::AtLeast(1.0),
            ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs),
            note,
        ));
    }
    Ok(())
}
