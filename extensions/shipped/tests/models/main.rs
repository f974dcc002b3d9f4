//! Runs seeded operations on each shipped extension and on a model that shares no code with it.

mod inference;
mod json;
mod records;
mod scripts;
mod sdk;
mod sorted_set;
mod tao;

/// The little-endian bytes of these numbers.
fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
