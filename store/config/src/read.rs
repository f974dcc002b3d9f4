//! From a file's bytes to settings.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::Ipv4Addr;
use core::ops::RangeInclusive;
use core::str::FromStr;

use skelf_control::Limit;
use skelf_control::units::Unit;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::{Address, Config, ConfigError, MAX_WORKERS, VERSION};

const MAX_FILE_BYTES: usize = 256 << 10;
const NAMES: &str = "version, address, gateway, nic, bind, port, memcached_port, metrics_port, workers, \
                     memory, snapshot_interval, operators, builders and the table [limits]";

/// The offset of a mistake in the text, and what it is.
type Mistake = (usize, String);
type Value<'a> = Spanned<DeValue<'a>>;

impl Config {
    /// These settings, with those that the file gives replaced. `file` names it in errors.
    ///
    /// The file is UTF-8, or UTF-16 with a byte-order mark.
    pub fn overlay(mut self, file: &str, bytes: &[u8]) -> Result<Self, ConfigError> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(ConfigError {
                file: file.into(),
                line: 1,
                message: "the file is larger than 256 KiB".into(),
            });
        }
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        self.read(&text).map_err(|(offset, message)| ConfigError {
            file: file.into(),
            line: 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count(),
            message,
        })?;
        Ok(self)
    }

    fn read(&mut self, text: &str) -> Result<(), Mistake> {
        let table = DeTable::parse(text)
            .map_err(|e| (e.span().map_or(0, |span| span.start), e.message().into()))?;
        let entries = in_file_order(table.get_ref());
        // A newer file is named as such, ahead of the settings that this release does not know.
        if let Some((_, _, version)) = entries.iter().find(|(_, name, _)| *name == "version") {
            let newer = |_| format!("this release of Skelf reads only version {VERSION}");
            scalar("version", version, |text| number(text, VERSION..=VERSION).map_err(newer))?;
        }
        for &(offset, name, value) in &entries {
            self.read_setting(offset, name, value)?;
        }
        let last = |names: [&str; 2]| {
            entries.iter().rfind(|entry| names.contains(&entry.1)).map_or(0, |entry| entry.0)
        };
        if self.memcached_port.is_some() && self.memcached_port == self.metrics_port {
            return Err((
                last(["memcached_port", "metrics_port"]),
                "memcached_port and metrics_port must differ".into(),
            ));
        }
        match (self.address, self.gateway) {
            (Address::Dhcp, Some(_)) if entries.iter().any(|entry| entry.1 == "gateway") => Err((
                last(["gateway"; 2]),
                "gateway needs a static address, such as address = \"192.0.2.10/24\"".into(),
            )),
            (Address::Dhcp, _) => {
                self.gateway = None;
                Ok(())
            }
            (Address::Static { ip, prefix }, Some(gateway))
                if (ip.to_bits() ^ gateway.to_bits()).leading_zeros() < prefix.into() =>
            {
                Err((
                    last(["address", "gateway"]),
                    format!("the gateway {gateway} is not on the network of {ip}/{prefix}"),
                ))
            }
            _ => Ok(()),
        }
    }

    fn read_setting(&mut self, offset: usize, name: &str, value: &Value) -> Result<(), Mistake> {
        let optional_port =
            |text: &str| Ok(Some(number(text, 0..=u16::MAX)?).filter(|&port| port != 0));
        match name {
            "version" => {}
            "address" => self.address = scalar(name, value, address)?,
            "gateway" => self.gateway = Some(scalar(name, value, ip)?),
            "nic" => self.nic = Some(scalar(name, value, mac)?),
            "bind" => self.bind = scalar(name, value, ip)?,
            "port" => self.port = scalar(name, value, |text| number(text, 1..=u16::MAX - 1))?,
            "memcached_port" => self.memcached_port = scalar(name, value, optional_port)?,
            "metrics_port" => self.metrics_port = scalar(name, value, optional_port)?,
            "workers" => {
                self.workers = Some(scalar(name, value, |text| number(text, 1..=MAX_WORKERS))?)
            }
            "memory" => self.memory_bytes = Some(scalar(name, value, memory)?),
            "snapshot_interval" => {
                self.snapshot_interval_s = scalar(name, value, |text| Unit::Seconds.parse(text))?
            }
            "operators" => self.operators = keys(name, value)?,
            "builders" => self.builders = keys(name, value)?,
            "limits" => {
                let table = value
                    .get_ref()
                    .as_table()
                    .ok_or((offset, "limits is a table: write [limits]".into()))?;
                for (offset, name, value) in in_file_order(table) {
                    let limit = Limit::ALL.iter().find(|limit| limit.name() == name);
                    let limit = limit.ok_or_else(|| (offset, unknown_limit(name)))?;
                    scalar(name, value, |text| limit.set(&mut self.limits, limit.parse(text)?))?;
                }
            }
            _ => return Err((offset, format!("there is no setting {name:?}; there are {NAMES}"))),
        }
        Ok(())
    }
}

fn in_file_order<'a, 'i>(table: &'a DeTable<'i>) -> Vec<(usize, &'a str, &'a Value<'i>)> {
    let mut entries: Vec<_> =
        table.iter().map(|(key, value)| (key.span().start, &**key.get_ref(), value)).collect();
    entries.sort_by_key(|entry| entry.0);
    entries
}

fn unknown_limit(name: &str) -> String {
    let names: Vec<_> = Limit::ALL.iter().map(|limit| limit.name()).collect();
    format!(
        "there is no limit {name:?}; there are {}. Other settings go above [limits]",
        names.join(", ")
    )
}

/// Numbers may be written with or without quotes.
fn scalar<T>(
    name: &str,
    value: &Value,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, Mistake> {
    let parsed = match value.get_ref() {
        DeValue::String(text) => parse(text.trim()),
        DeValue::Integer(integer) => parse(&integer.to_string()),
        other => Err(format!("expected a string or a whole number, found {}", other.type_str())),
    };
    parsed.map_err(|why| (value.span().start, format!("{name}: {why}")))
}

/// One key, or a list of them. The text is not echoed, in case a secret was pasted by mistake.
fn keys<K: FromStr<Err: ToString>>(name: &str, value: &Value) -> Result<Vec<K>, Mistake> {
    let items = value.get_ref().as_array().map_or(core::slice::from_ref(value), |array| array);
    items
        .iter()
        .map(|item| scalar(name, item, |text| text.parse().map_err(|e: K::Err| e.to_string())))
        .collect()
}

fn number(text: &str, range: RangeInclusive<u16>) -> Result<u16, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| {
        format!("{text:?} is not a number from {} to {}", range.start(), range.end())
    })
}

fn memory(text: &str) -> Result<u64, String> {
    let bytes = Some(Unit::Bytes.parse(text)?).filter(|&bytes| bytes >= 4 << 20);
    bytes.ok_or_else(|| format!("{text:?} is less than 4M; a number without a suffix counts bytes"))
}

fn ip(text: &str) -> Result<Ipv4Addr, String> {
    text.parse().map_err(|_| format!("{text:?} is not an IPv4 address"))
}

fn address(text: &str) -> Result<Address, String> {
    if text.eq_ignore_ascii_case("dhcp") {
        return Ok(Address::Dhcp);
    }
    let wrong = || {
        format!(
            "{text:?} is neither \"dhcp\" nor a host's address with its prefix, such as \"192.0.2.10/24\""
        )
    };
    let (host, prefix) = text.split_once('/').ok_or_else(wrong)?;
    let (ip, prefix) = (ip(host)?, number(prefix, 1..=32)? as u8);
    let unicast = !(ip.is_unspecified() || ip.is_multicast() || ip.is_broadcast());
    unicast.then_some(Address::Static { ip, prefix }).ok_or_else(wrong)
}

fn mac(text: &str) -> Result<[u8; 6], String> {
    let bytes: Option<Vec<u8>> =
        text.split([':', '-']).map(|byte| u8::from_str_radix(byte, 16).ok()).collect();
    let mac = bytes.and_then(|bytes| bytes.try_into().ok());
    mac.ok_or_else(|| format!("{text:?} is not a MAC address, such as \"52:54:00:12:34:56\""))
}
