//! Numbers and byte strings. A number is unsigned LEB128; a string is its length, then its bytes.

use alloc::vec::Vec;

/// The longest encoding of a number.
pub(crate) const MAX_NUMBER_BYTES: usize = 10;

pub(crate) fn checksum(seed: u64, bytes: &[u8]) -> u64 {
    xxhash_rust::xxh64::xxh64(bytes, seed)
}

pub(crate) trait Put {
    fn put(&mut self, number: u64);
    fn put_bytes(&mut self, bytes: &[u8]);
}

impl Put for Vec<u8> {
    #[inline]
    fn put(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.push(number as u8);
    }

    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }
}

/// What is left to read. Every method gives `None` if the bytes run out or make no sense.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    #[inline]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?;
        self.0.split_off(..len as usize)
    }

    /// A count, then that many items, each of at least one byte.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }
}

/// `body` as a string, after its checksum.
pub(crate) fn seal(seed: u64, body: &[u8], into: &mut Vec<u8>) {
    into.extend_from_slice(&checksum(seed, body).to_le_bytes());
    into.put_bytes(body);
}

/// The body of what [`seal`] wrote, and the bytes after it.
pub(crate) fn unseal(seed: u64, bytes: &[u8]) -> Option<(Reader<'_>, &[u8])> {
    let (sum, rest) = bytes.split_first_chunk()?;
    let mut rest = Reader(rest);
    let body = rest.bytes()?;
    (checksum(seed, body) == u64::from_le_bytes(*sum)).then_some((Reader(body), rest.0))
}
