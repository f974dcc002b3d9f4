//! Takes frames off the network in stages, so that the cache misses of a batch overlap.

use alloc::vec::Vec;
use core::{cell::Cell, num::NonZero};

use arrayvec::ArrayVec;
use skelf_table::Reach;
use skelf_wire::{
    Codec, ErrorCode, Frame, Frames, Header, Hello, Key, Kind, MAX_BODY_BYTES, MAX_KEY_BYTES,
    Malformed, Prove, Rest, Status, flags,
};

use super::arrival::Paused;
use super::stage::{Staged, prefetch};
use super::{Core, Worker};
use crate::plain::{STAGE, on_wire};
use crate::routes::Route;
use crate::{Datagram, Outbox, Peer};

/// A record moves to the first-level cache this many requests before its own.
const WARM_AHEAD: usize = 2;

/// How much time each tenant has had on arrival in this turn. Tenants may share an entry.
pub(super) struct Shares {
    /// The turn in which an entry was last used, and the time charged to it then.
    entries: [(u32, u32); 256],
    turn: u32,
    served: u64,
}

impl Shares {
    pub fn new() -> Self {
        Self { entries: [(0, 0); 256], turn: 1, served: 0 }
    }

    /// The tenant's time in this turn. Asking counts it as served.
    #[inline]
    pub fn of(&mut self, tenant: u64) -> &mut u32 {
        let entry = &mut self.entries[usize::from(tenant as u8)];
        if entry.0 != self.turn {
            *entry = (self.turn, 0);
            self.served += 1;
        }
        &mut entry.1
    }

    pub fn any_served(&self) -> bool {
        self.served > 0
    }

    /// Returns how many tenants were served on arrival.
    pub fn end_turn(&mut self) -> u64 {
        self.turn = self.turn.wrapping_add(1);
        core::mem::take(&mut self.served)
    }
}

impl Worker {
    /// Serves or queues the requests in `datagrams`. Call [`run`](Self::run) next.
    pub fn receive(&mut self, datagrams: &[Datagram<'_>], out: &mut dyn Outbox) {
        if datagrams.is_empty() {
            return;
        }
        self.core.read_clocks();
        self.turn_began_ns.get_or_insert(self.core.now_ns);
        self.core.stats.datagrams += datagrams.len() as u64;
        self.core.turn.arrived_ns = self.core.now_ns;
        let mut stage = ArrayVec::<Staged<'_>, STAGE>::new();
        for (index, &Datagram { peer, payload }) in datagrams.iter().enumerate() {
            self.core.stats.malformed += u64::from(payload.first().is_none_or(|&byte| byte == 0));
            for frame in Frames::new(payload) {
                let Ok(frame) = frame else {
                    self.core.stats.malformed += 1;
                    break;
                };
                self.routes.prefetch(frame.header.connection, frame.header.kind == Kind::Call);
                stage.push(Staged { frame, peer, hash: Cell::new(None), hint: Cell::default() });
                if stage.is_full() {
                    self.serve_stage(&mut stage, datagrams.len() - 1 - index, out);
                }
            }
        }
        self.serve_stage(&mut stage, 0, out);
    }

    fn serve_stage(
        &mut self,
        stage: &mut ArrayVec<Staged<'_>, STAGE>,
        datagrams_left: usize,
        out: &mut dyn Outbox,
    ) {
        prefetch(&self.routes, self.core.index, stage);
        self.core.now_is_fresh = false;
        self.core.turn.requests += stage.len() as u64;
        self.core.turn.unread = stage.len() + datagrams_left;
        for (position, Staged { frame, peer, hash, .. }) in stage.iter().enumerate() {
            stage.get(position + WARM_AHEAD).inspect(|later| later.hint.get().warm_lookup());
            let core = &mut self.core;
            core.turn.unread -= 1;
            core.turn.position = position;
            let header = &frame.header;
            let served = match self.routes.find(&core.store, header.connection, peer.addr) {
                Some(route) => {
                    if core.quick_get(route, frame, *peer, hash.get(), out) {
                        continue;
                    }
                    core.serve(route, frame, *peer, out)
                }
                None => core.greet(frame, *peer, out),
            };
            core.stats.malformed += u64::from(served.is_err());
        }
        if !self.core.paused.is_empty() {
            self.unpause(stage, out);
        }
        stage.clear();
        self.core.queue_unparked();
    }

    /// Loads the records that the stage's paused calls asked for, and lets each go on.
    fn unpause(&mut self, stage: &[Staged<'_>], out: &mut dyn Outbox) {
        let (core, mut paused) = (&mut self.core, Vec::new());
        core::mem::swap(&mut paused, &mut core.paused);
        let lookups = paused.iter().filter_map(|Paused { call, position, .. }| {
            let route = self.routes.peek(stage[*position].frame.header.connection)?;
            Some(call.announced(route.tenant.heap()))
        });
        skelf_table::find_hints(lookups.flatten(), Reach::Head);
        let mut rest = paused.drain(..);
        while let Some(next) = rest.next() {
            rest.as_slice().first().inspect(|after| after.call.warm());
            let Staged { frame, peer, .. } = &stage[next.position];
            let route = self.routes.find(&core.store, frame.header.connection, peer.addr);
            core.unpause(next, route, frame, *peer, out);
        }
        drop(rest);
        core.paused = paused;
    }
}

impl Core {
    /// Answers a get that needs no place in the window: unordered, valid, and one frame long.
    #[inline]
    fn quick_get(
        &mut self,
        route: &mut Route,
        frame: &Frame<'_>,
        peer: Peer,
        hash: Option<NonZero<u64>>,
        out: &mut dyn Outbox,
    ) -> bool {
        let header = &frame.header;
        if header.kind != Kind::Get || header.has(flags::ORDERED) {
            return false;
        }
        let Ok(Key { table, key }) = Key::parse(frame.body) else { return false };
        let heap = route.tenant.heap();
        let hash = hash.map_or_else(|| heap.hash(table, key), NonZero::get);
        let pin = heap.pin(self.index);
        let record = heap.get(&pin, hash, table, key, self.now_ms).map(on_wire);
        let valid = (1..=MAX_KEY_BYTES).contains(&key.len());
        if !valid || record.encoded_len() > MAX_BODY_BYTES || route.tenant.unflushed().is_some() {
            return false;
        }
        self.replies.packer.frame(out, peer, header.answer(Kind::Reply, Status::Ok), &record);
        route.reads += 1;
        self.shares.of(route.tenant.id());
        self.now_is_fresh = false;
        true
    }

    /// Answers a frame that belongs to no connection.
    #[cold]
    fn greet(
        &mut self,
        frame: &Frame<'_>,
        peer: Peer,
        out: &mut dyn Outbox,
    ) -> Result<(), Malformed> {
        let (header, packer) = (&frame.header, &mut self.replies.packer);
        self.now_is_fresh = false;
        let refusal = match header.kind {
            Kind::Hello => {
                Hello::parse(frame.body)?;
                let challenge = self.store.challenge(peer.addr, header.id, self.now_ns);
                packer.stranger(out, peer, header.answer(Kind::Challenge, Status::Ok), &challenge);
                return Ok(());
            }
            Kind::Prove => match self.store.welcome(
                peer.addr,
                header.id,
                &Prove::parse(frame.body)?,
                self.now_ns,
            ) {
                Ok(welcome) => {
                    packer.stranger(out, peer, header.answer(Kind::Welcome, Status::Ok), &welcome);
                    return Ok(());
                }
                Err(refusal) => refusal,
            },
            Kind::Close => return Ok(()),
            // Answering an answer could set two servers talking for ever.
            kind if kind as u8 >= Kind::Challenge as u8 => {
                return Err(Malformed("it is not a request"));
            }
            _ => Status::Error(ErrorCode::ConnectionLost),
        };
        let answer: Header = header.answer(Kind::Reply, refusal);
        packer.stranger(out, peer, answer, &Rest(&[]));
        Ok(())
    }
}
