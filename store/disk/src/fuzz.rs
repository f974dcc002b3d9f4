//! The entry for fuzzers and property tests.

use alloc::vec::Vec;

use crate::codec::Reader;
use crate::entry::Entry;
use crate::log::Position;
use crate::superblock::Superblock;

/// No bytes may panic a decoder, and an entry that is accepted must survive being written again.
pub fn fuzz(bytes: &[u8]) {
    Superblock::decode(bytes);
    Position::decode(&mut Reader(bytes));
    let mut reader = Reader(bytes);
    while let Some(entry) = Entry::decode(&mut reader) {
        let mut again = Vec::new();
        entry.encode(&mut again);
        assert_eq!(Entry::decode(&mut Reader(&again)), Some(entry));
    }
}
