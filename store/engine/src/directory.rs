//! The open connections. An id is 44 random bits above the 20 bits of its slot here.

use alloc::{sync::Arc, vec::Vec};
use core::net::SocketAddrV4;

use hashbrown::HashMap;

use crate::connection::Connection;

const SLOT_BITS: u32 = 20;

#[inline]
pub(crate) fn slot_of(id: u64) -> usize {
    id as usize & ((1 << SLOT_BITS) - 1)
}

#[derive(Default)]
pub(crate) struct Directory {
    slots: Vec<Option<Arc<Connection>>>,
    free: Vec<usize>,
    /// Finds the connection again when a `Prove` is repeated.
    by_handshake: HashMap<(SocketAddrV4, u64), u64>,
}

impl Directory {
    pub fn len(&self) -> usize {
        self.by_handshake.len()
    }

    pub fn get(&self, id: u64) -> Option<&Arc<Connection>> {
        self.slots.get(slot_of(id))?.as_ref().filter(|connection| connection.id == id)
    }

    pub fn opened_by(&self, addr: SocketAddrV4, nonce: u64) -> Option<&Arc<Connection>> {
        self.get(*self.by_handshake.get(&(addr, nonce))?)
    }

    /// The connections in `count` slots from `first`, and whether there are slots beyond.
    pub fn range(&self, first: usize, count: usize) -> (Vec<Arc<Connection>>, bool) {
        let found = self.slots.iter().skip(first).take(count).flatten().cloned().collect();
        (found, first.saturating_add(count) < self.slots.len())
    }

    /// Adds the connection that `make` builds from its id. The caller bounds the count by 2^20.
    pub fn insert(&mut self, random: u64, make: impl FnOnce(u64) -> Connection) -> u64 {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        let id = (random << SLOT_BITS).max(1 << SLOT_BITS) | slot as u64;
        let connection = make(id);
        self.by_handshake.insert((connection.addr, connection.nonce), id);
        self.slots[slot] = Some(Arc::new(connection));
        id
    }

    pub fn remove(&mut self, id: u64) -> Option<Arc<Connection>> {
        self.get(id)?;
        let connection = self.slots[slot_of(id)].take()?;
        self.free.push(slot_of(id));
        self.by_handshake.remove(&(connection.addr, connection.nonce));
        Some(connection)
    }
}
