//! Encodes what an attempt did, for a pushback or a dry run.

use alloc::vec::Vec;

use skelf_table::{Change as Stored, Heap};
use skelf_wire::{
    BURST_PARTS, Change, Codec, Key, List, PART_BYTES, Pushback, Read, Rest, Shipped, Status,
    Trace, Ttl, Write,
};

use super::view::Attempt;
use crate::plain::on_wire;

/// The records of a pushback, with its fixed fields, fit one burst, so the server keeps none of it.
const MAX_SHIPPED_BYTES: usize = BURST_PARTS * PART_BYTES - 32;

/// Buffers that a worker reuses.
#[derive(Default)]
pub(crate) struct Report {
    first: Vec<u8>,
    second: Vec<u8>,
    body: Vec<u8>,
}

impl Report {
    /// Ships the current state of the keys read so far. The client's commit validates them.
    pub fn pushback(&mut self, heap: &Heap, attempt: &Attempt, version: u64) -> &[u8] {
        let mut room = MAX_SHIPPED_BYTES;
        let shipped = attempt.transaction.reads().map_while(|(table, key, _)| {
            let (pin, _) = attempt.pinned.as_ref()?;
            let record =
                heap.get(pin, heap.hash(table, key), table, key, attempt.now_ms).map(on_wire);
            let shipped = Shipped { key: Key { table, key }, record };
            room = room.checked_sub(shipped.encoded_len())?;
            Some(shipped)
        });
        let records = List::build(&mut self.first, shipped);
        self.body.clear();
        Pushback { version, now_ms: attempt.now_ms, records }.encode(&mut self.body);
        &self.body
    }

    pub fn trace(&mut self, attempt: &Attempt, status: Status, reply: &[u8]) -> &[u8] {
        let reads = attempt
            .transaction
            .reads()
            .map(|(table, key, version)| Read { key: Key { table, key }, version });
        let writes = attempt.transaction.writes().filter_map(|change| match change {
            Stored::Put(record) => {
                let ttl = Some(record.expires_at_ms())
                    .filter(|&at| at != 0)
                    .map_or(Ttl::Never, Ttl::AtMs);
                let change = Change { flags: record.flags(), ttl, value: record.value() };
                Some(Write {
                    key: Key { table: record.table(), key: record.key() },
                    change: Some(change),
                })
            }
            Stored::Delete { table, key } => Some(Write { key: Key { table, key }, change: None }),
            Stored::Clear => None,
        });
        let (reads, writes) =
            (List::build(&mut self.first, reads), List::build(&mut self.second, writes));
        self.body.clear();
        Trace { reads, writes, status: status.into(), reply: Rest(reply) }.encode(&mut self.body);
        &self.body
    }
}
