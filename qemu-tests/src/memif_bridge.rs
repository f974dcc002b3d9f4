//! `memif-bridge TAP DPDK-ARGUMENTS IP PORT WORKERS`: plays the NIC for a server on memif. Frames
//! from the tap go to the queue of the worker whose port they name.

use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use skelf_packet::frame::{self, Parsed};
use skelf_packet::{Frame, Frames, MAX_FRAME, Ports};

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [tap, dpdk, ip, port, workers] = &arguments[..] else { panic!("wrong arguments") };
    let (ip, ports) = (
        ip.parse().unwrap(),
        Ports { management: port.parse().unwrap(), workers: workers.parse().unwrap() },
    );
    let mut tap = skelf_qemu_tests::open_tap(tap);
    let mut nic = skelf_dpdk::open(dpdk, ports).unwrap();
    skelf_qemu_tests::wait_until("the link is up", || nic.control.link_up());
    println!("connected");

    let (mut buffer, mut active) = ([0; MAX_FRAME], Instant::now());
    loop {
        for (rx, _) in &mut nic.queues {
            while !rx.arm() {
                let mut frames = Frames::new();
                rx.receive(&mut frames);
                // A tap that is down refuses frames, as a cable would lose them.
                frames.iter().for_each(|frame| _ = tap.write(frame.bytes));
                active = Instant::now();
            }
        }
        for _ in 0..256 {
            let bytes = match tap.read(&mut buffer) {
                Ok(len) => &buffer[..len],
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => panic!("the tap failed: {error}"),
            };
            let worker = match frame::parse(Frame { bytes, verified: true }, ip) {
                Parsed::Udp(datagram) => ports.worker(datagram.peer.local_port()),
                _ => None,
            };
            let tx = &mut nic.queues[worker.unwrap_or(0)].1;
            if let Some(room) = tx.buffer() {
                room[..bytes.len()].copy_from_slice(bytes);
                tx.commit(bytes.len(), false);
            }
            active = Instant::now();
        }
        nic.queues.iter_mut().for_each(|(_, tx)| tx.flush());
        let nap = (active.elapsed() / 8).clamp(Duration::from_micros(50), Duration::from_millis(5));
        skelf_sockets::wait_readable([tap.as_fd()], Some(nap)).unwrap();
    }
}
