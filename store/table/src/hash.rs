//! The keyed hash.
//!
//! Sixteen bytes at a time go through a folded 128-bit multiply whose factors are both masked by
//! secrets, so no collision works for every key. It is not a cryptographic hash, and need not be:
//! each tenant has its own secrets and its own index, a lookup reads at most one page, and
//! index pages count against the quota. A tenant that finds collisions only fills its own quota.

const ODD: [u64; 2] = [0x9e37_79b9_7f4a_7c15, 0xd1b5_4a32_d192_ed03];

#[derive(Clone, Copy)]
pub(crate) struct Hasher(pub [u64; 2]);

#[inline(always)]
fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
fn ends<const N: usize>(bytes: &[u8]) -> Option<([u8; N], [u8; N])> {
    Some((*bytes.first_chunk()?, *bytes.last_chunk()?))
}

/// Two words that, with the length, determine up to 16 bytes.
#[inline(always)]
fn words(bytes: &[u8]) -> (u64, u64) {
    if let Some((a, b)) = ends(bytes) {
        (u64::from_le_bytes(a), u64::from_le_bytes(b))
    } else if let Some((a, b)) = ends(bytes) {
        (u32::from_le_bytes(a).into(), u32::from_le_bytes(b).into())
    } else {
        (bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)), 0)
    }
}

impl Hasher {
    pub fn new(seed: [u64; 2]) -> Self {
        Self([fold(seed[0] ^ ODD[0], ODD[1]), fold(seed[1] ^ !ODD[1], ODD[0])])
    }

    #[inline]
    pub fn hash(self, table: u64, key: &[u8]) -> u64 {
        let [first, second] = self.0;
        let mut state = fold(table ^ second, key.len() as u64 ^ first);
        let mut rest = key;
        while rest.len() > 16 {
            let (a, b) = words(&rest[..16]);
            state = fold(a ^ first, b ^ state);
            rest = &rest[16..];
        }
        let (a, b) = words(&key[key.len().saturating_sub(16)..]);
        skew(fold(fold(a ^ first, b ^ state) ^ second, ODD[0]))
    }
}

/// Makes low hashes twice as dense as high ones. Evenly filled segments would all split at once,
/// and the index's bytes per record would swing twofold; this way they split in turn.
#[inline(always)]
fn skew(hash: u64) -> u64 {
    let x = hash >> 32;
    ((2 * x + ((x * x) >> 32)) / 3) << 32 | hash & 0xffff_ffff
}
