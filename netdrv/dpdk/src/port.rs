//! Starting the EAL and a port, and choosing how it steers.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int};
use std::io;
use std::ptr;

use skelf_packet::{Control, Nic, Ports, Rss};

use crate::ffi;
use crate::queues::{Rx, Tx};

fn check(result: c_int, step: &str) -> io::Result<()> {
    if result >= 0 {
        return Ok(());
    }
    Err(io::Error::other(format!("DPDK cannot {step}: {}", io::Error::from_raw_os_error(-result))))
}

/// Splits the arguments into the EAL's and the number of queues asked for.
fn parse(arguments: &str) -> io::Result<(Vec<CString>, Option<u16>)> {
    let mut words = arguments.split_whitespace();
    let eal = ["skelf"].into_iter().chain(words.by_ref().take_while(|&word| word != "--"));
    let eal = eal.map(CString::new).collect::<Result<_, _>>()?;
    let mut queues = None;
    for word in words {
        let count = word
            .strip_prefix("queues=")
            .and_then(|count| count.parse().ok())
            .filter(|&count| count > 0);
        queues = Some(count.ok_or_else(|| {
            io::Error::other(format!("expected queues=N after --, found {word:?}"))
        })?);
    }
    Ok((eal, queues))
}

fn init(arguments: Vec<CString>) -> io::Result<()> {
    // The EAL pins the thread that starts it, so that thread is not the caller's.
    let starter = std::thread::spawn(move || {
        let argv = arguments
            .into_iter()
            .map(CString::into_raw)
            .chain([ptr::null_mut()])
            .collect::<Vec<_>>()
            .leak();
        // SAFETY: `argv` is a null-terminated list of C strings, which the EAL may keep and reorder.
        unsafe { ffi::skelf_init(argv.len() as c_int - 1, argv.as_mut_ptr()) }
    });
    check(starter.join().expect("the EAL does not unwind"), "start with these arguments")
}

/// Starts DPDK's first port, with a queue pair for each worker if it has that many.
///
/// Data ports are steered by `rte_flow` rules, or else by RSS, or else left to software.
pub fn open(arguments: &str, ports: Ports) -> io::Result<Nic> {
    let (eal, asked) = parse(arguments)?;
    init(eal)?;
    let mut port = ffi::Port {
        id: 0,
        max_queues: 0,
        table_len: 0,
        mac: [0; 6],
        offloads_checksum: false,
        driver: ptr::null(),
    };
    check(ffi::skelf_find(&mut port), "find a port (bind a NIC to vfio-pci, or pass --vdev)")?;
    // SAFETY: the name is a C string in a driver, and drivers are never unloaded.
    let driver = unsafe { CStr::from_ptr(port.driver) }.to_str().unwrap_or("dpdk");
    // The two ends of a memif link must have the same number of queues, and neither can ask the other.
    let wanted = asked.unwrap_or(if driver == "net_memif" { 1 } else { u16::MAX });
    let count = usize::from(wanted.min(port.max_queues)).min(ports.workers).max(1);
    let mut pools = vec![ptr::null_mut(); count];
    // SAFETY: there is room for a pool for each queue.
    let started = unsafe { ffi::skelf_start(&port, count as u16, pools.as_mut_ptr()) };
    check(started, &format!("start {driver} with {count} queues"))?;

    let by_rule =
        |worker| ffi::skelf_steer_port(port.id, ports.data(worker), (worker % count) as u16) == 0;
    let steers =
        count > 1 && ((0..ports.workers).all(by_rule) || steer_by_hash(&port, ports, count));
    let pair = |(queue, pool)| {
        // SAFETY: the port has started with this queue and pool, and each is handed out once.
        let (rx, tx) = unsafe {
            (Rx::new(port.id, queue), Tx::new(port.id, queue, pool, port.offloads_checksum))
        };
        (Box::new(rx) as _, Box::new(tx) as _)
    };
    let queues = (0..).zip(pools).map(pair).collect();
    Ok(Nic { driver, mac: port.mac, queues, steers, control: Box::new(LinkStatus(port.id)) })
}

fn steer_by_hash(port: &ffi::Port, ports: Ports, queues: usize) -> bool {
    Rss::new(ports, queues, port.table_len.into()).is_some_and(|rss| {
        let table: Vec<_> =
            (0..port.table_len).map(|entry| rss.queue(entry.into()) as u16).collect();
        // SAFETY: the table has `table_len` entries.
        unsafe { ffi::skelf_steer_hash(port, &rss.key(), table.as_ptr()) == 0 }
    })
}

struct LinkStatus(u16);

impl Control for LinkStatus {
    fn link_up(&mut self) -> bool {
        ffi::skelf_link_up(self.0)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn words_after_two_dashes_are_ours_and_a_wrong_one_is_named() {
        let (eal, queues) = super::parse("--no-huge  --no-pci -- queues=3").unwrap();
        assert_eq!((eal.len(), queues), (3, Some(3)));
        assert!(super::parse("-- queues=0").unwrap_err().to_string().contains("\"queues=0\""));
    }
}
