//! A record's bytes.
//!
//! ```text
//!  -4        0         8      9       10
//!   | lengths | version | back | shape | table? expiry? flags? | key | padding | value |
//! ```
//!
//! A record's offset is that of its version, which is 8-byte aligned, as the value is. `lengths`
//! holds the value's length above ten bits of the key's length less one. `back` counts the pages
//! back to the slab's header, below three bits of marks.
//! `shape` holds a small table number and says which optional fields
//! follow. The version is 0 in a draft; it is the only field that changes, when the record has
//! left the index and the word becomes a link with [`RETIRED`] set.

#![allow(unsafe_code)]

use core::marker::PhantomData;

use crate::memory::Memory;
use crate::{Error, MAX_KEY_BYTES, MAX_VALUE_BYTES};

pub(crate) const RETIRED: u64 = 1 << 63;
/// How far a block starts before its record's offset.
pub(crate) const LEAD: u64 = 4;
pub(crate) const BACK: u64 = 8;
const MARKS_SHIFT: u32 = 5;
const SHAPE: u64 = 9;
pub(crate) const OPTIONAL: u64 = 10;

const WIDE_TABLE: u8 = 0x3f;
const HAS_EXPIRY: u8 = 0x40;
const HAS_FLAGS: u8 = 0x80;

/// What a record carries beside its key and value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    /// The client's own bits.
    pub flags: u32,
    /// The Unix time from which the record is absent, or 0 for never.
    pub expires_at_ms: u64,
}

/// Where a record's fields lie.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    lengths: u32,
    shape: u8,
}

impl Layout {
    pub fn new(table: u64, key_len: usize, value_len: usize, meta: Meta) -> Result<Self, Error> {
        if !(1..=MAX_KEY_BYTES).contains(&key_len) {
            return Err(Error::KeyLength);
        }
        if value_len > MAX_VALUE_BYTES {
            return Err(Error::ValueLength);
        }
        let shape = table.min(WIDE_TABLE.into()) as u8
            | if meta.expires_at_ms != 0 { HAS_EXPIRY } else { 0 }
            | if meta.flags != 0 { HAS_FLAGS } else { 0 };
        Ok(Self { lengths: (value_len << 10 | (key_len - 1)) as u32, shape })
    }

    #[inline(always)]
    pub fn read(memory: Memory, offset: u64) -> Self {
        let [shape] = memory.read(offset + SHAPE);
        Self { lengths: u32::from_le_bytes(memory.read(offset - LEAD)), shape }
    }

    /// Writes every field but the version, `back` and the value.
    pub fn write(self, memory: Memory, offset: u64, table: u64, key: &[u8], meta: Meta) {
        memory.write(offset - LEAD, &self.lengths.to_le_bytes());
        memory.write(offset + SHAPE, &[self.shape]);
        if self.has_wide_table() {
            memory.write(offset + OPTIONAL, &table.to_le_bytes());
        }
        if self.shape & HAS_EXPIRY != 0 {
            memory.write(offset + self.expiry_at(), &meta.expires_at_ms.to_le_bytes());
        }
        if self.shape & HAS_FLAGS != 0 {
            memory.write(offset + self.flags_at(), &meta.flags.to_le_bytes());
        }
        memory.write(offset + self.key_at(), key);
    }

    #[inline(always)]
    fn has_wide_table(self) -> bool {
        self.shape & WIDE_TABLE == WIDE_TABLE
    }

    #[inline(always)]
    fn expiry_at(self) -> u64 {
        OPTIONAL + 8 * u64::from(self.has_wide_table())
    }

    #[inline(always)]
    fn flags_at(self) -> u64 {
        self.expiry_at() + 8 * u64::from(self.shape & HAS_EXPIRY != 0)
    }

    #[inline(always)]
    pub fn key_at(self) -> u64 {
        self.flags_at() + 4 * u64::from(self.shape & HAS_FLAGS != 0)
    }

    #[inline(always)]
    pub fn key_len(self) -> usize {
        (self.lengths & 0x3ff) as usize + 1
    }

    #[inline(always)]
    pub fn value_at(self) -> u64 {
        (self.key_at() + self.key_len() as u64 + 7) & !7
    }

    #[inline(always)]
    pub fn value_len(self) -> usize {
        (self.lengths >> 10) as usize
    }

    /// The size of the smallest block that holds the record.
    pub fn block_bytes(self) -> u64 {
        (LEAD + self.value_at() + self.value_len() as u64).next_multiple_of(8)
    }
}

pub(crate) fn pages_back(memory: Memory, offset: u64) -> u8 {
    memory.read::<1>(offset + BACK)[0] % (1 << MARKS_SHIFT)
}

pub(crate) fn set_marks(memory: Memory, offset: u64, marks: u8) {
    memory.write(offset + BACK, &[marks << MARKS_SHIFT | pages_back(memory, offset)]);
}

/// A view of a stored record, whose bytes never change.
#[derive(Clone, Copy)]
pub struct Record<'pin> {
    /// Based at the record itself.
    memory: Memory,
    version: u64,
    pub(crate) layout: Layout,
    pin: PhantomData<&'pin [u8]>,
}

impl<'pin> Record<'pin> {
    #[inline(always)]
    pub(crate) fn at(memory: Memory, offset: u64, version: u64) -> Self {
        Self::with_layout(memory, offset, version, Layout::read(memory, offset))
    }

    #[inline(always)]
    pub(crate) fn with_layout(memory: Memory, offset: u64, version: u64, layout: Layout) -> Self {
        Self { memory: Memory(memory.0 + offset as usize), version, layout, pin: PhantomData }
    }

    /// The table's number.
    #[inline]
    pub fn table(&self) -> u64 {
        if self.layout.has_wide_table() {
            u64::from_le_bytes(self.memory.read(OPTIONAL))
        } else {
            u64::from(self.layout.shape & WIDE_TABLE)
        }
    }

    /// The key.
    #[inline]
    pub fn key(&self) -> &'pin [u8] {
        self.memory.bytes(self.layout.key_at(), self.layout.key_len())
    }

    /// The value, which is 8-byte aligned.
    #[inline]
    pub fn value(&self) -> &'pin [u8] {
        self.memory.bytes(self.layout.value_at(), self.layout.value_len())
    }

    /// The version of the commit that wrote it; 0 only in a draft.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The client's own bits.
    #[inline]
    pub fn flags(&self) -> u32 {
        match self.layout.shape & HAS_FLAGS {
            0 => 0,
            _ => u32::from_le_bytes(self.memory.read(self.layout.flags_at())),
        }
    }

    /// The Unix time from which the record is absent, or 0 for never.
    #[inline]
    pub fn expires_at_ms(&self) -> u64 {
        match self.layout.shape & HAS_EXPIRY {
            0 => 0,
            _ => u64::from_le_bytes(self.memory.read(self.layout.expiry_at())),
        }
    }

    /// What [`crate::Draft::set_marks`] stored.
    #[inline]
    pub fn marks(&self) -> u8 {
        self.memory.read::<1>(BACK)[0] >> MARKS_SHIFT
    }

    /// The flags and the expiry.
    #[inline]
    pub fn meta(&self) -> Meta {
        Meta { flags: self.flags(), expires_at_ms: self.expires_at_ms() }
    }

    /// Cuts the view loose from its borrow, to be stored beside the pin that it came from.
    /// [`crate::Pin::hold`] is the safe form, at the cost of one more pin.
    ///
    /// # Safety
    ///
    /// Neither the result nor a slice from it is used after that pin (or draft) is gone.
    #[inline]
    pub unsafe fn detach(self) -> Record<'static> {
        Record { memory: self.memory, version: self.version, layout: self.layout, pin: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn is(&self, table: u64, key: &[u8]) -> bool {
        self.table() == table && same_bytes(self.key(), key)
    }

    /// Whether it has neither expired nor been cleared. `cleared` is the last clear's version.
    #[inline(always)]
    pub(crate) fn is_live(&self, cleared: u64, now_ms: u64) -> bool {
        self.expires_at_ms().wrapping_sub(1) >= now_ms
            && (self.version > cleared || self.table() != 0)
    }
}

/// Compares keys of the usual lengths without a call to `memcmp`.
#[inline(always)]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            8..16 => same_ends::<8>(a, b),
            16..=32 => same_ends::<16>(a, b),
            _ => a == b,
        }
}

impl core::fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        let key = self.key().escape_ascii();
        write!(f, "Record(table {}, key \"{key}\", version {})", self.table(), self.version)
    }
}
