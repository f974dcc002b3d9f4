//! One proved key at one address, and the requests that it has in progress.

use alloc::{sync::Arc, vec::Vec};
use core::net::SocketAddrV4;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use skelf_wire::{Assembly, ErrorCode, Header, Kind, Missing, Part};
use spin::mutex::SpinMutex;

use crate::buffers::{Charge, Quota};
use crate::queue::Job;
use crate::window::Window;
use crate::{Error, Tenant};

/// Kept replies up to this size are not charged, so that a full tenant can still delete.
/// Beyond it they are charged in steps of the same size.
const FREE_KEPT_BYTES: usize = 4 << 10;
/// A charge up to this size is given back by upkeep and not at once, so that a deep pipeline of
/// small replies touches neither the budgets nor the allocator.
const LINGERING_BYTES: usize = 16 << 10;
/// How many long requests one connection may be sending at once.
const MAX_TRANSFERS: usize = 64;
/// A half-received request is dropped after this much silence.
const TRANSFER_TIMEOUT_NS: u64 = 10_000_000_000;

pub(crate) struct Connection {
    pub state: SpinMutex<State>,
    pub id: u64,
    pub addr: SocketAddrV4,
    pub nonce: u64,
    pub key: u32,
    pub tenant: Arc<Tenant>,
    pub heard_at_ns: AtomicU64,
}

// What every request reads comes first.
#[repr(C)]
pub(crate) struct State {
    /// Once set, nothing more commits on this connection.
    pub closed: bool,
    kept_charge: Charge,
    /// Ordered requests that wait for their predecessors.
    pub parked: Vec<Job>,
    pub window: Window,
    transfers: Vec<Transfer>,
}

struct Transfer {
    header: Header,
    assembly: Assembly,
    heard_at_ns: u64,
    _charge: Charge,
}

/// How far a long request has come.
pub(crate) enum Progress {
    Partial(Missing),
    Whole(Vec<u8>),
}

impl Connection {
    pub fn new(id: u64, addr: SocketAddrV4, nonce: u64, key: u32, tenant: Arc<Tenant>) -> Self {
        let state = SpinMutex::new(State {
            closed: false,
            window: Window::new(),
            kept_charge: Charge::none(&tenant),
            transfers: Vec::new(),
            parked: Vec::new(),
        });
        Self { state, id, addr, nonce, key, tenant, heard_at_ns: AtomicU64::new(0) }
    }

    /// Starts to load the lock, and what admitting request `id` reads under it.
    #[inline]
    pub fn prefetch(&self, id: u64) {
        let (state, window) =
            (self.state.as_mut_ptr().cast_const(), core::mem::offset_of!(State, window));
        for offset in [usize::MAX, window, window + 63, window + Window::offset_of(id)] {
            skelf_table::prefetch(state.wrapping_byte_add(offset));
        }
    }

    /// Frees all that it holds, and makes workers look it up again.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        state.window = Window::new();
        state.kept_charge.shrink_to(0);
        state.transfers = Vec::new();
        state.parked = Vec::new();
        drop(state);
        self.tenant.connections.fetch_sub(1, Relaxed);
        self.tenant.changed();
    }

    /// Drops abandoned transfers and spare capacity.
    pub fn tidy(&self, now_ns: u64) {
        let state = &mut *self.state.lock();
        let State { transfers, window, .. } = state;
        transfers.retain(|transfer| {
            now_ns < transfer.heard_at_ns + TRANSFER_TIMEOUT_NS
                && !window.settled(transfer.header.id)
        });
        transfers.shrink_to_fit();
        let silent = now_ns > self.heard_at_ns.load(Relaxed) + TRANSFER_TIMEOUT_NS;
        if silent || state.kept_charge.bytes() > 0 {
            state.release_kept();
        }
    }
}

#[inline]
fn charge_for(kept_bytes: usize) -> usize {
    kept_bytes.saturating_sub(FREE_KEPT_BYTES).next_multiple_of(FREE_KEPT_BYTES)
}

impl State {
    /// Forgets what `header` says that the client has settled.
    #[inline]
    pub fn advance(&mut self, header: &Header) {
        self.window.advance(header);
        if self.kept_charge.bytes() > LINGERING_BYTES {
            self.release_kept();
        }
    }

    fn release_kept(&mut self) {
        self.kept_charge.shrink_to(charge_for(self.window.kept_bytes()));
        self.window.shrink();
    }

    /// Makes room to keep a reply of `length` bytes.
    #[inline]
    pub fn reserve(&mut self, length: usize) -> Result<(), Error> {
        let charge = |Self { kept_charge, window, .. }: &mut Self| {
            kept_charge.grow_to(charge_for(window.kept_bytes() + length), Quota::IfRoom)
        };
        if charge(self).is_err() {
            self.window.drop_settled();
            charge(self)?;
        }
        let no_room = Error::new(ErrorCode::Overloaded, "there is no memory to keep the reply");
        if self.window.reserve(length) { Ok(()) } else { Err(no_room) }
    }

    /// Takes a parked request whose turn has come.
    #[inline]
    pub fn unpark(&mut self) -> Option<Job> {
        let Self { parked, window, .. } = self;
        let ready = |job: &Job| job.origin.header().is_some_and(|header| window.has_turn(header));
        let position = parked.iter().position(ready)?;
        // Only the jobs are charged, and not the room for them.
        if parked.capacity() > 4 * parked.len() + 4 {
            parked.shrink_to(2 * parked.len());
        }
        Some(parked.remove(position))
    }

    /// Adds one part of the request that `header` names, whose kind is the whole message's.
    pub fn assemble(
        &mut self,
        tenant: &Arc<Tenant>,
        header: &Header,
        part: &Part<'_>,
        now_ns: u64,
    ) -> Result<Progress, Error> {
        let Self { transfers, window, .. } = self;
        transfers.retain(|Transfer { header: old, .. }| {
            !window.settled(old.id) && (old.id != header.id || old.attempt >= header.attempt)
        });
        let same =
            |old: &Transfer| (old.header.id, old.header.attempt) == (header.id, header.attempt);
        let position = transfers.iter().position(same).unwrap_or(transfers.len());
        if position == MAX_TRANSFERS {
            return Err(Error::new(ErrorCode::Overloaded, "too many long requests at once"));
        } else if position == transfers.len() {
            if part.total as usize > skelf_wire::MAX_MESSAGE_BYTES {
                return Err(Error::new(ErrorCode::TooLarge, "a request holds at most 2,112 KiB"));
            }
            let quota = if header.kind == Kind::Put { Quota::Required } else { Quota::IfRoom };
            let _charge = Charge::new(tenant, part.total as usize, quota)?;
            let assembly = Assembly::new(part.total)?;
            transfers.push(Transfer { header: *header, assembly, heard_at_ns: now_ns, _charge });
        }
        let transfer = &mut transfers[position];
        transfer.heard_at_ns = now_ns;
        Ok(if transfer.assembly.add(part)? {
            Progress::Whole(transfers.swap_remove(position).assembly.into_bytes())
        } else {
            Progress::Partial(transfer.assembly.missing())
        })
    }
}
