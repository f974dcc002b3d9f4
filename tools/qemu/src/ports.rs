//! Runs of neighbouring ports, as a server needs: management first, then one for each worker.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};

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
/// They lie below Linux's ephemeral range, so no client's socket takes one in the meantime.
pub fn free_ports(count: u16) -> Result<u16> {
    let random = RandomState::new();
    let tcp_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    (0..1000)
        .map(|attempt| 12_000 + (random.hash_one(attempt) % 20_000) as u16)
        .find(|&first| {
            check_ports(Ipv4Addr::LOCALHOST, first, count).is_ok()
                && (first..first + count).all(tcp_free)
        })
        .with_context(|| format!("found no {count} free ports in a row"))
}
