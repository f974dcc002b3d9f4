//! Guesses the first key that a call will touch, so that it can be prefetched with its batch.

use skelf_table::Transaction;

/// A key is looked for no further than this into the arguments, unless it ends them.
const MAX_BEFORE: usize = 64;

/// Where in its arguments an earlier call of the function found the first key that it touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Guess {
    table: u32,
    before: u16,
    /// Zero for a key that ends the arguments.
    length: u16,
    /// Whether that call wrote.
    pub writes: bool,
}

impl Guess {
    /// Looks in `args` for the first key that `transaction` read, or else wrote.
    pub fn learn(args: &[u8], transaction: &Transaction) -> Option<Self> {
        let read = transaction.reads().next().map(|(table, key, _)| (table, key));
        let (table, key) = read.or_else(|| transaction.writes().find_map(super::written_key))?;
        let (before, length) = match args.strip_suffix(key) {
            Some(before) => (before.len(), 0),
            None => (args.windows(key.len()).take(MAX_BEFORE).position(|at| at == key)?, key.len()),
        };
        Some(Self {
            table: table.try_into().ok()?,
            before: before.try_into().ok()?,
            length: length.try_into().ok()?,
            writes: transaction.writes().len() > 0,
        })
    }

    /// The table and key that a call with `args` will probably touch.
    #[inline]
    pub fn key(self, args: &[u8]) -> Option<(u64, &[u8])> {
        let rest = args.get(self.before.into()..)?;
        let key = if self.length == 0 { rest } else { rest.get(..self.length.into())? };
        Some((self.table.into(), key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_at_either_end_and_in_the_middle() {
        let guessed = |args: &[u8], next: &'static [u8]| {
            let mut transaction = Transaction::default();
            transaction.read(0, 7, b"key", 1);
            Guess::learn(args, &transaction).and_then(|guess| guess.key(next))
        };
        assert_eq!(guessed(b"1 key", b"2 longer"), Some((7, &b"longer"[..])));
        assert_eq!(guessed(b"key 1", b"yek 22"), Some((7, &b"yek"[..])));
        assert_eq!(guessed(b"3key value", b"3yek other"), Some((7, &b"yek"[..])));
        assert_eq!(guessed(b"3key value", b"3"), None);
        assert_eq!(guessed(b"other", b"other"), None);
    }
}
