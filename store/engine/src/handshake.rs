//! The server's side of proving a key.

use core::net::SocketAddrV4;
use core::sync::atomic::Ordering::Relaxed;

use skelf_wire::{Challenge, Cookie, ErrorCode, Prove, Status, Welcome, keyed_hash};

use crate::Store;
use crate::connection::Connection;

/// A cookie is good for the rest of the period that it was made in, and the next.
const COOKIE_PERIOD_NS: u64 = 10_000_000_000;
/// A tenant may have this many connections even when the global allocator is running short.
const MODEST_CONNECTIONS: u32 = 8;

impl Store {
    fn cookie(&self, addr: SocketAddrV4, nonce: u64, period: u64) -> Cookie {
        let (port, nonce, period) =
            (addr.port().to_le_bytes(), nonce.to_le_bytes(), period.to_le_bytes());
        keyed_hash(&self.config.seed, &[b"cookie", &addr.ip().octets(), &port, &nonce, &period])
    }

    pub(crate) fn challenge(&self, addr: SocketAddrV4, nonce: u64, now_ns: u64) -> Challenge {
        Challenge { cookie: self.cookie(addr, nonce, now_ns / COOKIE_PERIOD_NS) }
    }

    /// Opens a connection, or finds the one that the same proof opened before.
    pub(crate) fn welcome(
        &self,
        addr: SocketAddrV4,
        nonce: u64,
        prove: &Prove,
        now_ns: u64,
    ) -> Result<Welcome, Status> {
        let period = now_ns / COOKIE_PERIOD_NS;
        let fresh = |period| {
            u128::from_le_bytes(self.cookie(addr, nonce, period))
                == u128::from_le_bytes(prove.cookie)
        };
        if !fresh(period) && !fresh(period.wrapping_sub(1)) {
            return Err(Status::Again);
        }
        let denied = Status::Error(ErrorCode::Denied);
        let tenant = self.tenant(prove.tenant).ok_or(denied)?;
        tenant.key(prove.key).filter(|key| prove.made_with(&key.secret)).ok_or(denied)?;
        let (limits, random) = (tenant.policy().limits, self.random() as u64);

        let affordable =
            tenant.connections.load(Relaxed) < MODEST_CONNECTIONS || self.platform.can_spare(0);
        let mut directory = self.directory.lock();
        // A revocation removes the key and then closes its connections under this lock.
        tenant.key(prove.key).ok_or(denied)?;
        let connection = match directory.opened_by(addr, nonce) {
            Some(old) if (old.tenant.id(), old.key) == (prove.tenant, prove.key) => old.id,
            Some(_) => return Err(denied),
            None if tenant.connections.load(Relaxed) >= limits.connections
                || directory.len() >= self.config.connections
                || !affordable =>
            {
                return Err(Status::Error(ErrorCode::Quota));
            }
            None => directory.insert(random, |id| {
                tenant.connections.fetch_add(1, Relaxed);
                let connection = Connection::new(id, addr, nonce, prove.key, tenant.clone());
                connection.heard_at_ns.store(now_ns, Relaxed);
                connection
            }),
        };
        let spread = if self.config.locality { prove.tenant } else { connection >> 20 };
        Ok(Welcome {
            connection,
            now_ms: self.platform.unix_ms(),
            home: (spread % self.config.workers as u64) as u16,
            workers: self.config.workers as u16,
            arena_bytes: limits.arena_bytes,
            watchdog_us: limits.watchdog_us,
            call_cpu_ms: limits.call_cpu_ms,
        })
    }
}
