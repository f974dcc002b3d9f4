//! From settings to text.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use skelf_control::Limit;
use skelf_control::units::Unit;

use crate::{Address, Config, VERSION};

impl Config {
    /// A file that reads back as these settings.
    pub fn to_toml(&self) -> String {
        let address = match self.address {
            Address::Dhcp => quoted("dhcp"),
            Address::Static { ip, prefix } => quoted(format!("{ip}/{prefix}")),
        };
        let settings = [
            ("version", Some(VERSION.to_string())),
            ("address", Some(address)),
            ("gateway", self.gateway.map(quoted)),
            ("nic", self.nic.map(|mac| quoted(mac.map(|byte| format!("{byte:02x}")).join(":")))),
            ("bind", Some(quoted(self.bind))),
            ("port", Some(self.port.to_string())),
            ("memcached_port", self.memcached_port.map(|port| port.to_string())),
            ("metrics_port", self.metrics_port.map(|port| port.to_string())),
            ("workers", self.workers.map(|workers| workers.to_string())),
            ("memory", self.memory_bytes.map(|bytes| amount(Unit::Bytes, bytes))),
            ("snapshot_interval", Some(amount(Unit::Seconds, self.snapshot_interval_s))),
            ("operators", Some(list(&self.operators))),
            ("builders", Some(list(&self.builders))),
        ];
        let lines =
            settings.into_iter().filter_map(|(name, value)| Some(format!("{name} = {}\n", value?)));
        let limits = Limit::ALL
            .iter()
            .map(|l| format!("{} = {}\n", l.name(), amount(l.unit(), l.get(&self.limits))));
        lines.chain(["\n[limits]\n".into()]).chain(limits).collect()
    }
}

fn quoted(value: impl core::fmt::Display) -> String {
    format!("\"{value}\"")
}

fn amount(unit: Unit, amount: u64) -> String {
    if unit == Unit::Count { amount.to_string() } else { quoted(unit.format(amount)) }
}

fn list(keys: &[impl core::fmt::Display]) -> String {
    format!("[{}]", keys.iter().map(quoted).collect::<Vec<_>>().join(", "))
}
