//! When snapshots start, who waits for them, and the steps of a shutdown.

use alloc::vec::Vec;
use core::mem;
use core::task::Poll;

use skelf_control::channel::Ticket;
use skelf_engine::Error;
use skelf_wire::ErrorCode;

use crate::catalog::Catalog;

/// Those who wait for one snapshot.
#[derive(Default)]
pub struct Round {
    pub tickets: Vec<Ticket>,
    /// Writes are refused, and the server stops if it succeeds.
    pub is_last: bool,
}

/// A request never joins a snapshot that has begun, which could lack writes made before it.
pub struct Saving {
    running: Option<Round>,
    next: Option<Round>,
    interval_ns: Option<u64>,
    ended_ns: u64,
}

impl Saving {
    pub fn new(interval_s: u64, now_ns: u64) -> Self {
        let interval_ns = interval_s.checked_mul(1_000_000_000).filter(|&ns| ns > 0);
        Self { running: None, next: None, interval_ns, ended_ns: now_ns }
    }

    pub fn request(&mut self, ticket: Option<Ticket>, is_last: bool) {
        let round = self.next.get_or_insert_default();
        round.tickets.extend(ticket);
        round.is_last |= is_last;
    }

    pub fn is_busy(&self) -> bool {
        self.running.is_some() || self.next.is_some()
    }

    pub fn is_stopping(&self) -> bool {
        self.running.iter().chain(&self.next).any(|round| round.is_last)
    }

    /// Does a step, and gives the round if it has ended.
    pub fn poll(
        &mut self,
        catalog: &mut Catalog,
        now_ns: u64,
    ) -> Option<(Round, Result<(), Error>)> {
        let Some(storage) = &mut catalog.storage else {
            let round = self.next.take()?;
            let no_disk = Error::new(ErrorCode::Storage, "this server has no disk to save to");
            if !round.is_last {
                return Some((round, Err(no_disk)));
            }
            catalog.store.set_read_only(true);
            return Some((round, Ok(())));
        };
        if self.running.is_none() {
            let due =
                self.interval_ns.is_some_and(|interval_ns| now_ns - self.ended_ns >= interval_ns);
            let round = self.next.take().or(due.then(Round::default))?;
            if round.is_last {
                catalog.store.set_read_only(true);
            }
            storage.start_snapshot();
            self.running = Some(round);
        }
        let Poll::Ready(result) = storage.poll_snapshot() else { return None };
        let round = mem::take(&mut self.running)?;
        if round.is_last && result.is_err() {
            catalog.store.set_read_only(false);
        }
        self.ended_ns = now_ns;
        Some((round, result))
    }
}
