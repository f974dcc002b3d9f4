//! Runs of neighbouring ports, as a server needs: management first, then one for each worker.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};

/// Fails, naming the port, unless `count` UDP ports from `first` can be bound on `address`.
pub fn check_ports(address: Ipv4Addr, first: u16, count: u16) -> Result<()> {
    let end = first.checked_add(count).context("the data ports would run past 65535")?;
    for port in first..end {
        UdpSocket::bind((address, port))
            .with_context(|| format!("cannot use UDP port {port} on {address}"))?;
    }
    Ok(())
}

/// The first of `count` ports that are free for both UDP and TCP on the loopback address.
///
/// They lie below Linux's ephemeral range, so no client's socket takes one in the meantime, and
/// one process gets none twice until it has been through them all.
pub fn free_ports(count: u16) -> Result<u16> {
    static NEXT: LazyLock<AtomicU32> =
        LazyLock::new(|| AtomicU32::new(RandomState::new().hash_one(0) as u32 % 20_000));
    // The gap lets a server restart with a few more workers.
    let stride = u32::from(count) + 8;
    let tcp_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    (0..1000)
        .map(|_| 12_000 + (NEXT.fetch_add(stride, Ordering::Relaxed) % 20_000) as u16)
        .find(|&first| {
            check_ports(Ipv4Addr::LOCALHOST, first, count).is_ok()
                && (first..first + count).all(tcp_free)
        })
        .with_context(|| format!("found no {count} free ports in a row"))
}
