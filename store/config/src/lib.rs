//! `skelf.toml`: the configuration of the appliance and of `skelf serve`. It holds no secret.
//!
//! `docs/configuration.md` lists the settings.

#![no_std]

extern crate alloc;

mod read;
#[cfg(test)]
mod tests;
mod write;

use alloc::string::String;
use alloc::vec::Vec;
use core::net::Ipv4Addr;

use skelf_control::{BuilderKey, PublicKey};
use skelf_wire::Limits;

/// The management port unless another is configured.
pub const DEFAULT_PORT: u16 = 7400;
/// The most workers that a server runs.
pub const MAX_WORKERS: u16 = 64;
const VERSION: u16 = 1;

/// How the appliance, or a server on DPDK, gets its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    /// From a lease.
    Dhcp,
    /// As written: `192.0.2.10/24`.
    Static {
        /// The address.
        ip: Ipv4Addr,
        /// How many of its bits name the network.
        prefix: u8,
    },
}

/// Every setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The address of the appliance, or of a server on DPDK.
    pub address: Address,
    /// The router, with a static address.
    pub gateway: Option<Ipv4Addr>,
    /// The MAC address of the NIC that the appliance uses, if not the first that it supports.
    pub nic: Option<[u8; 6]>,
    /// Where a server on sockets listens.
    pub bind: Ipv4Addr,
    /// The management port. Data ports follow it.
    pub port: u16,
    /// The memcached listener that asks for a login.
    pub memcached_port: Option<u16>,
    /// The HTTP listener for metrics and readiness.
    pub metrics_port: Option<u16>,
    /// The Linux server's workers. The appliance uses every core.
    pub workers: Option<u16>,
    /// The Linux server's memory for tenants. The appliance uses all it has.
    pub memory_bytes: Option<u64>,
    /// The time between automatic snapshots, or 0 for none.
    pub snapshot_interval_s: u64,
    /// Who may manage the server.
    pub operators: Vec<PublicKey>,
    /// Whose signatures make an extension loadable.
    pub builders: Vec<BuilderKey>,
    /// The limits that a new tenant starts with.
    pub limits: Limits,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            address: Address::Dhcp,
            gateway: None,
            nic: None,
            bind: Ipv4Addr::LOCALHOST,
            port: DEFAULT_PORT,
            memcached_port: None,
            metrics_port: None,
            workers: None,
            memory_bytes: None,
            snapshot_interval_s: 300,
            operators: Vec::new(),
            builders: Vec::new(),
            limits: Limits::default(),
        }
    }
}

/// A mistake, and where it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}, line {line}: {message}")]
pub struct ConfigError {
    /// The name that the file was given.
    pub file: String,
    /// Counts from 1.
    pub line: usize,
    /// What is wrong.
    pub message: String,
}

impl Config {
    /// Reads one `skelf.toml` over the defaults.
    pub fn parse(bytes: &[u8]) -> Result<Self, ConfigError> {
        Self::default().overlay("skelf.toml", bytes)
    }

    /// Reads each named file over the ones before it.
    pub fn layered(files: &[(&str, &[u8])]) -> Result<Self, ConfigError> {
        files.iter().try_fold(Self::default(), |config, (name, bytes)| config.overlay(name, bytes))
    }
}

#[doc(hidden)]
pub mod fuzz {
    use crate::Config;

    /// Whatever is accepted must be written back to the same settings.
    pub fn fuzz(bytes: &[u8]) {
        if let Ok(config) = Config::parse(bytes) {
            assert_eq!(Config::parse(config.to_toml().as_bytes()), Ok(config));
        }
    }
}
