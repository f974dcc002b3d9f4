//! What the operator decides about a tenant.

use alloc::format;
use alloc::string::String;
use core::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use skelf_wire::Limits;

use crate::units::Unit;

macro_rules! limits {
    ($($variant:ident, $name:literal, $field:ident, $unit:ident, $range:expr, $about:literal;)+) => {
        /// One of a tenant's [`Limits`]. Append only.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Limit {
            $(#[doc = $about] $variant,)+
        }

        impl Limit {
            /// Every limit.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// Its name in `skelf.toml`. With `-` for `_`, it is a flag of `skelf tenant set`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            /// A line of help.
            pub fn about(self) -> &'static str {
                match self { $(Self::$variant => $about,)+ }
            }

            /// What it is counted in.
            pub fn unit(self) -> Unit {
                match self { $(Self::$variant => Unit::$unit,)+ }
            }

            /// The values that it may take.
            pub fn range(self) -> RangeInclusive<u64> {
                match self { $(Self::$variant => $range,)+ }
            }

            /// Its value in `limits`.
            pub fn get(self, limits: &Limits) -> u64 {
                match self { $(Self::$variant => u64::from(limits.$field),)+ }
            }

            /// Changes it in `limits`, if `value` is in range.
            pub fn set(self, limits: &mut Limits, value: u64) -> Result<(), String> {
                self.check(value)?;
                match self { $(Self::$variant => limits.$field = value as _,)+ }
                Ok(())
            }
        }
    };
}

limits! {
    Memory, "memory", memory_bytes, Bytes, 256 << 10..=1 << 40, "Records, index, fragmentation, half-received values and kept replies";
    Extensions, "extensions", extensions, Count, 0..=1024, "Extensions installed";
    Connections, "connections", connections, Count, 1..=1 << 20, "Connections to the data port";
    Queued, "queued", queued, Count, 1..=1 << 20, "Requests waiting or part-run";
    Arena, "arena", arena_bytes, Bytes, 4 << 10..=1 << 30, "What one invocation may allocate";
    Watchdog, "watchdog", watchdog_us, Micros, 100..=60_000_000, "How long an extension may run without yielding";
    CallCpu, "call_cpu", call_cpu_ms, Millis, 1..=3_600_000, "CPU time of one call, across its retries";
    CallElapsed, "call_elapsed", call_elapsed_ms, Millis, 1..=3_600_000, "Elapsed time of one call, across its retries";
}

impl Limit {
    /// Reads a value such as `64M` or `2ms`, and checks its range.
    pub fn parse(self, text: &str) -> Result<u64, String> {
        let value = self.unit().parse(text)?;
        self.check(value).map(|()| value)
    }

    fn check(self, value: u64) -> Result<(), String> {
        if self.range().contains(&value) {
            return Ok(());
        }
        let [low, high, value] =
            [*self.range().start(), *self.range().end(), value].map(|n| self.unit().format(n));
        Err(format!("the {} limit must be from {low} to {high}, not {value}", self.name()))
    }
}

/// All of a tenant's settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// What it may use.
    pub limits: Limits,
    /// It is a cache: when full, it drops cold records.
    pub evict: bool,
    /// Its writes are on disk before they are acknowledged.
    pub durable: bool,
    /// Its records are saved in snapshots even though it is a cache.
    pub keep: bool,
    /// Processes on the server's machine may map its heap.
    pub local: bool,
    /// Its writes are refused, as they are during a move.
    pub frozen: bool,
    /// A memcached listener bound to it, with no login.
    pub memcached_port: Option<u16>,
}

/// A change to one of a tenant's [`Settings`]. Append only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each sets the field of the same name")]
pub enum Setting {
    Limit(Limit, u64),
    Evict(bool),
    Durable(bool),
    Keep(bool),
    Local(bool),
    Frozen(bool),
    MemcachedPort(Option<u16>),
}

impl Settings {
    /// These settings after `changes`, if they still make sense together.
    pub fn with(mut self, changes: &[Setting]) -> Result<Self, String> {
        for &change in changes {
            match change {
                Setting::Limit(limit, value) => limit.set(&mut self.limits, value)?,
                Setting::Evict(on) => self.evict = on,
                Setting::Durable(on) => self.durable = on,
                Setting::Keep(on) => self.keep = on,
                Setting::Local(on) => self.local = on,
                Setting::Frozen(on) => self.frozen = on,
                Setting::MemcachedPort(port) => {
                    self.memcached_port = port.filter(|&port| port != 0)
                }
            }
        }
        if self.evict && self.durable {
            return Err("a tenant cannot both evict its records and be durable".into());
        }
        Ok(self)
    }

    /// The changes that turn any settings into these.
    pub fn as_changes(&self) -> impl Iterator<Item = Setting> {
        let limits = Limit::ALL.iter().map(|&limit| Setting::Limit(limit, limit.get(&self.limits)));
        limits.chain([
            Setting::Evict(self.evict),
            Setting::Durable(self.durable),
            Setting::Keep(self.keep),
            Setting::Local(self.local),
            Setting::Frozen(self.frozen),
            Setting::MemcachedPort(self.memcached_port),
        ])
    }
}

/// A tenant's name has 1 to 128 bytes, no control characters and no space at either end.
pub fn check_name(name: &str) -> Result<(), String> {
    if name.is_empty() || name.len() > 128 {
        Err(format!("a tenant's name has 1 to 128 bytes, not {}", name.len()))
    } else if name.contains(char::is_control) || name.trim() != name {
        Err(format!("{name:?} holds a control character, or a space at one end"))
    } else {
        Ok(())
    }
}
