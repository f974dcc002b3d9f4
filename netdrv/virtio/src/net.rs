//! The virtio-net driver: set-up and the control queue. Section numbers are those of virtio 1.2.

mod rings;

use alloc::{boxed::Box, vec::Vec};

use skelf_packet::{Control, Nic, Ports, Rss, RxQueue, TxQueue};
use skelf_pci::{Dma, Error, Function, Interrupt, Mmio, Platform, wait_for};

use crate::{Buffer, Transport, Virtqueue};

// Features (5.1.3).
const CSUM: u64 = 1 << 0;
const GUEST_CSUM: u64 = 1 << 1;
const MAC: u64 = 1 << 5;
const STATUS: u64 = 1 << 16;
const CTRL_VQ: u64 = 1 << 17;
const MQ: u64 = 1 << 22;
const RSS: u64 = 1 << 60;

// Device configuration (5.1.4).
const LINK_STATUS: usize = 6;
const MAX_QUEUE_PAIRS: usize = 8;
const RSS_MAX_KEY_LEN: usize = 17;
const RSS_MAX_TABLE_LEN: usize = 18;
const RSS_HASH_TYPES: usize = 20;
const HASH_UDP_V4: u32 = 1 << 2;

// Control commands (5.1.6.5): class, then command.
const SET_QUEUE_PAIRS: [u8; 2] = [4, 0];
const SET_RSS: [u8; 2] = [4, 1];

const MAX_RING: u16 = 1024;

/// Whether this driver suits a PCI vendor and device id.
pub fn supports(id: (u16, u16)) -> bool {
    crate::device_type(id) == Some(1)
}

/// Starts the NIC with up to one queue pair for each worker. `interrupts[i]` wakes worker `i`.
pub fn open(function: Function<'_>, ports: Ports, interrupts: &[Interrupt]) -> Result<Nic, Error> {
    let platform = function.platform;
    let transport =
        Transport::open(function, CSUM | GUEST_CSUM | MAC | STATUS | CTRL_VQ | MQ | RSS)?;
    if !transport.has(MAC) {
        return Err(Error::Lacks("a MAC address"));
    }
    let config_ends =
        [(RSS, RSS_HASH_TYPES + 4), (MQ, MAX_QUEUE_PAIRS + 2), (STATUS, LINK_STATUS + 2)];
    let config_len =
        config_ends.iter().find(|(feature, _)| transport.has(*feature)).map_or(6, |end| end.1);
    let config = transport.device_config(config_len)?;
    let several = transport.has(CTRL_VQ | MQ) || transport.has(CTRL_VQ | RSS);
    let max_pairs = if several { config.read::<u16>(MAX_QUEUE_PAIRS).clamp(1, 0x7fff) } else { 1 };
    let msix = function.msix()?;
    let pairs = usize::from(max_pairs).min(interrupts.len()).min(msix.entries()) as u16;

    let mut rings = Vec::new();
    for (pair, &interrupt) in (0..pairs).zip(interrupts) {
        msix.route(pair.into(), interrupt);
        rings.push((
            transport.queue(2 * pair, MAX_RING, Some(pair))?,
            transport.queue(2 * pair + 1, MAX_RING, None)?,
        ));
    }
    let control = (pairs > 1).then(|| transport.queue(2 * max_pairs, 16, None)).transpose()?;
    transport.start();

    let mut steers = false;
    if let Some(queue) = control {
        let mut commands =
            Commands { queue, memory: platform.dma(4096).ok_or(Error::NoMemory)?, platform };
        if let Some(command) =
            transport.has(RSS).then(|| rss_command(config, ports, pairs)).flatten()
        {
            steers = commands.run(SET_RSS, &command)?;
        }
        if !steers && !commands.run(SET_QUEUE_PAIRS, &pairs.to_le_bytes())? {
            return Err(Error::Failed("the switch to several queues"));
        }
    }
    let mut queues: Vec<(Box<dyn RxQueue>, Box<dyn TxQueue>)> = Vec::new();
    for (rx, tx) in rings {
        let rx = rings::Rx::new(rx, platform)?;
        queues.push((Box::new(rx), Box::new(rings::Tx::new(tx, platform, transport.has(CSUM))?)));
    }
    let control = Box::new(LinkStatus(transport.has(STATUS).then_some(config)));
    Ok(Nic {
        driver: "virtio-net",
        mac: core::array::from_fn(|at| config.read(at)),
        queues,
        steers,
        control,
    })
}

/// The body of the command that steers by port, if the device's hash can do that.
fn rss_command(config: Mmio, ports: Ports, pairs: u16) -> Option<Vec<u8>> {
    let table_len = config.read::<u16>(RSS_MAX_TABLE_LEN).min(128);
    let rss = Rss::new(ports, pairs.into(), table_len.into())?;
    let key = rss.key();
    if config.read::<u32>(RSS_HASH_TYPES) & HASH_UDP_V4 == 0
        || usize::from(config.read::<u8>(RSS_MAX_KEY_LEN)) < key.len()
    {
        return None;
    }
    let mut command = Vec::from(HASH_UDP_V4.to_le_bytes());
    let unhashed_queue = 0;
    let table = (0..table_len).map(|entry| rss.queue(entry.into()) as u16);
    command.extend(
        [table_len - 1, unhashed_queue]
            .into_iter()
            .chain(table)
            .chain([pairs])
            .flat_map(u16::to_le_bytes),
    );
    command.push(key.len() as u8);
    command.extend(key);
    Some(command)
}

struct Commands<'a> {
    queue: Virtqueue,
    /// The device's answer in byte 0, then the command.
    memory: Dma,
    platform: &'a dyn Platform,
}

impl Commands<'_> {
    /// Returns whether the device accepted the command.
    fn run(&mut self, code: [u8; 2], body: &[u8]) -> Result<bool, Error> {
        if self.queue.size() < 3 {
            return Err(Error::Lacks("room in its control queue"));
        }
        self.memory.bytes_mut(0, 3).copy_from_slice(&[0xff, code[0], code[1]]);
        self.memory.bytes_mut(3, body.len()).copy_from_slice(body);
        let piece = |at, len: usize| Buffer {
            physical: self.memory.physical(at),
            len: len as u32,
            device_writes: at == 0,
        };
        self.queue.push(0, &[piece(1, 2), piece(3, body.len()), piece(0, 1)]);
        self.queue.notify();
        wait_for(self.platform, "a control command", 30_000, || self.queue.pop().is_some())?;
        Ok(self.memory.read::<u8>(0) == 0)
    }
}

/// The device's configuration, if it reports the link's state.
struct LinkStatus(Option<Mmio>);

impl Control for LinkStatus {
    fn link_up(&mut self) -> bool {
        self.0.is_none_or(|config| config.read::<u16>(LINK_STATUS) & 1 != 0)
    }
}
