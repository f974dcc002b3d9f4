//! Loads what a stage of frames will need, so that their cache misses overlap.

use alloc::sync::Arc;
use core::{cell::Cell, num::NonZero};

use arrayvec::ArrayVec;
use skelf_table::{Heap, Hint, Reach};
use skelf_wire::{Call, Codec, Frame, Key, Kind, Reader};

use crate::Peer;
use crate::plain::STAGE;
use crate::routes::{Route, Routes};

/// What the body of a put with no condition or expiry holds beside its key and value.
const PUT_FIELDS_BYTES: usize = 22;

/// A frame on its way through the passes.
pub(super) struct Staged<'a> {
    pub frame: Frame<'a>,
    pub peer: Peer,
    /// The hash of the key that it will touch first, if that is known and not 0.
    pub hash: Cell<Option<NonZero<u64>>>,
    /// Found under no pin, and so good only for warming.
    pub hint: Cell<Hint>,
}

/// What a frame will probably do.
struct Intent<'a> {
    position: usize,
    heap: &'a Heap,
    table: u64,
    key: &'a [u8],
    /// About how long the key and value are that it writes, or 0.
    written_bytes: usize,
}

/// Each pass starts the loads that the next one needs. The routes are already on their way.
#[inline]
pub(super) fn prefetch(routes: &Routes, worker: usize, stage: &[Staged<'_>]) {
    let mut intents = ArrayVec::<Intent<'_>, STAGE>::new();
    for (position, Staged { frame, .. }) in stage.iter().enumerate() {
        let Some(route) = routes.peek(frame.header.connection) else { continue };
        skelf_table::prefetch(Arc::as_ptr(&route.tenant));
        if frame.header.kind != Kind::Get {
            route.connection.prefetch(frame.header.id);
        }
        if let Some((table, key, written_bytes)) = first_key(route, frame) {
            let heap = route.tenant.heap();
            intents.push(Intent { position, heap, table, key, written_bytes });
        }
    }
    for Intent { heap, written_bytes, .. } in &intents {
        heap.prefetch_heap(worker);
        if *written_bytes > 0 {
            heap.prefetch_for_put(*written_bytes);
        }
    }
    let lookups = intents.iter().map(|&Intent { position, heap, table, key, .. }| {
        let hash = heap.hash(table, key);
        stage[position].hash.set(NonZero::new(hash));
        (heap, hash, &stage[position].hint)
    });
    skelf_table::find_hints(lookups, Reach::Whole);
}

/// The table and key that a frame touches first, and [`Intent::written_bytes`]. For a call, this
/// also starts to load its function and counters.
#[inline]
fn first_key<'a>(route: &Route, frame: &Frame<'a>) -> Option<(u64, &'a [u8], usize)> {
    match frame.header.kind {
        kind @ (Kind::Get | Kind::Put | Kind::Delete) => {
            let Key { table, key } = Reader(frame.body).field().ok()?;
            let written_bytes = frame.body.len().saturating_sub(PUT_FIELDS_BYTES);
            Some((table, key, if kind == Kind::Put { written_bytes } else { 0 }))
        }
        Kind::Call => {
            let call = Call::parse(frame.body).ok()?;
            let callee = route.likely_callee(call.name)?;
            skelf_table::prefetch(Arc::as_ptr(&callee.function));
            skelf_table::prefetch(&raw const callee.stats.calls);
            skelf_table::prefetch(&raw const callee.stats.latency[3]);
            let guess = callee.guess?;
            let (table, key) = guess.key(call.args.0)?;
            Some((table, key, if guess.writes { call.args.0.len() } else { 0 }))
        }
        _ => None,
    }
}
