//! Guesses a call's first read, so that it can be prefetched with the rest of its batch.

use skelf_table::Transaction;

/// Where in its arguments the function's last call found the first key that it read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Guess {
    table: u64,
    before: u16,
    after: u16,
}

impl Guess {
    /// Looks for the first key of `transaction` at either end of `args`.
    pub fn learn(args: &[u8], transaction: &Transaction) -> Option<Self> {
        let (table, key, _) = transaction.reads().next()?;
        let rest = u16::try_from(args.len().checked_sub(key.len())?).ok()?;
        if args.ends_with(key) {
            Some(Self { table, before: rest, after: 0 })
        } else {
            args.starts_with(key).then_some(Self { table, before: 0, after: rest })
        }
    }

    /// The table and key that a call with `args` will probably read.
    #[inline]
    pub fn key(self, args: &[u8]) -> Option<(u64, &[u8])> {
        let end = args.len().checked_sub(self.after.into())?;
        Some((self.table, args.get(self.before.into()..end)?))
    }
}
