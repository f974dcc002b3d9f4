//! Messages longer than a frame, in either direction.

use alloc::vec::Vec;

use crate::codec::fields;
use crate::{Kind, MAX_MESSAGE_BYTES, Malformed, PART_BYTES, Rest};

/// How many parts carry a message of `length` bytes.
pub fn part_count(length: usize) -> usize {
    length.div_ceil(PART_BYTES)
}

/// One piece of a long message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part<'a> {
    /// The whole message's length.
    pub total: u32,
    /// Which piece this is.
    pub index: u16,
    /// The whole message's kind.
    pub kind: Kind,
    /// Zero.
    pub reserved: u8,
    /// The piece.
    pub data: Rest<'a>,
}
fields!(Part<'a>: total, index, kind, reserved, data);

impl<'a> Part<'a> {
    /// Piece `index` of `message`, if it has one.
    pub fn of(kind: Kind, message: &'a [u8], index: usize) -> Option<Self> {
        let data = Rest(message.chunks(PART_BYTES).nth(index)?);
        Some(Self { total: message.len() as u32, index: index as u16, kind, reserved: 0, data })
    }
}

/// Up to 64 wanted parts: bit `i` of `mask` stands for part `first + i`. All before `first` arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Missing {
    /// The lowest missing part.
    pub first: u16,
    /// Which parts from there on are wanted.
    pub mask: u64,
}
fields!(Missing: first, mask);

impl Missing {
    /// The wanted parts, in order.
    pub fn indices(self) -> impl Iterator<Item = usize> {
        (0..64).filter(move |i| self.mask >> i & 1 == 1).map(move |i| usize::from(self.first) + i)
    }
}

/// A long message being put together. It is filled only as far as parts have come, so that one
/// small part cannot cost the time to clear a whole message.
pub struct Assembly {
    bytes: Vec<u8>,
    total: usize,
    arrived: Vec<bool>,
    first_missing: usize,
}

impl Assembly {
    /// Makes room for a message of `total` bytes.
    pub fn new(total: u32) -> Result<Self, Malformed> {
        let total = total as usize;
        if total == 0 || total > MAX_MESSAGE_BYTES {
            return Err(Malformed("its length is out of range"));
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(total).map_err(|_| Malformed("there is no memory for it"))?;
        Ok(Self { bytes, total, arrived: alloc::vec![false; part_count(total)], first_missing: 0 })
    }

    /// Adds a part, which may be a duplicate, and says whether the message is now whole.
    /// One beyond what [`missing`](Self::missing) could have asked for is ignored.
    pub fn add(&mut self, part: &Part<'_>) -> Result<bool, Malformed> {
        let index = usize::from(part.index);
        let place = index * PART_BYTES..self.total.min((index + 1) * PART_BYTES);
        if part.total as usize != self.total || place.is_empty() || place.len() != part.data.0.len()
        {
            return Err(Malformed("a part does not fit its message"));
        }
        if index >= self.first_missing + u64::BITS as usize {
            return Ok(false);
        }
        self.bytes.resize(self.bytes.len().max(place.end), 0);
        self.bytes[place].copy_from_slice(part.data.0);
        self.arrived[index] = true;
        while self.arrived.get(self.first_missing) == Some(&true) {
            self.first_missing += 1;
        }
        Ok(self.first_missing == self.arrived.len())
    }

    /// The missing parts among the 64 that start at the first missing one.
    pub fn missing(&self) -> Missing {
        let ahead = self.arrived[self.first_missing..].iter().take(64).enumerate();
        let mask = ahead.fold(0, |mask, (i, &arrived)| mask | u64::from(!arrived) << i);
        Missing { first: self.first_missing as u16, mask }
    }

    /// The message.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}
