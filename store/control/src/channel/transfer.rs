//! Cutting a message into chunks, and putting it together again.

use alloc::vec;
use alloc::vec::Vec;

use super::packet::{CHUNK, Frame};

/// The most chunks that a client has in flight.
const WINDOW: usize = 32;
const DONE: u64 = u64::MAX;

/// An empty message still takes one chunk.
pub fn chunks(len: usize) -> usize {
    len.div_ceil(CHUNK).max(1)
}

fn span(len: usize, index: u32) -> Option<core::ops::Range<usize>> {
    let start = index as usize * CHUNK;
    ((index as usize) < chunks(len)).then(|| start..len.min(start + CHUNK))
}

pub fn part(seq: u32, message: &[u8], index: u32) -> Option<Frame<'_>> {
    let bytes = &message[span(message.len(), index)?];
    Some(Frame::Part { seq, total: message.len().try_into().ok()?, index, bytes })
}

/// A message whose chunks arrive in any order.
pub struct Assembly {
    pub bytes: Vec<u8>,
    have: Vec<bool>,
    missing: usize,
}

impl Assembly {
    /// `None` if there is no memory for it.
    pub fn new(len: usize) -> Option<Self> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len).ok()?;
        bytes.resize(len, 0);
        Some(Self { bytes, have: vec![false; chunks(len)], missing: chunks(len) })
    }

    /// `None` if the chunk is no part of a message of this length.
    pub fn insert(&mut self, index: u32, chunk: &[u8]) -> Option<()> {
        let span = span(self.bytes.len(), index).filter(|span| span.len() == chunk.len())?;
        if !core::mem::replace(&mut self.have[index as usize], true) {
            self.bytes[span].copy_from_slice(chunk);
            self.missing -= 1;
        }
        Some(())
    }

    pub fn is_whole(&self) -> bool {
        self.missing == 0
    }
}

/// When each of a run of datagrams is next due to be sent.
pub struct Schedule {
    due_ns: Vec<u64>,
    first_open: usize,
}

impl Schedule {
    pub fn new(count: usize, due_ns: u64) -> Self {
        Self { due_ns: vec![due_ns; count], first_open: 0 }
    }

    /// The earliest in the window: its time and its index.
    pub fn next(&self) -> Option<(u64, u32)> {
        let window = self.due_ns.iter().copied().zip(0..).skip(self.first_open).take(WINDOW);
        window.min().filter(|&(due_ns, _)| due_ns != DONE)
    }

    pub fn postpone(&mut self, index: u32, due_ns: u64) {
        self.due_ns[index as usize] = due_ns;
    }

    pub fn finish(&mut self, index: u32) {
        if let Some(due_ns) = self.due_ns.get_mut(index as usize) {
            *due_ns = DONE;
        }
        while self.due_ns.get(self.first_open) == Some(&DONE) {
            self.first_open += 1;
        }
    }
}
