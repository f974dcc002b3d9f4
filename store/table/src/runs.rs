//! Finds the lowest run of free pages: a bitmap under a tree of run lengths.

use alloc::vec;
use alloc::vec::Vec;

/// The free runs below one node of the tree, in pages.
#[derive(Clone, Copy, Default)]
struct Summary {
    leading: u32,
    trailing: u32,
    longest: u32,
}

impl Summary {
    fn of_word(word: u64) -> Self {
        let (mut rest, mut longest) = (word, 0);
        while rest != 0 {
            rest >>= rest.trailing_zeros();
            longest = longest.max(rest.trailing_ones());
            rest &= rest.wrapping_add(1);
        }
        Self { leading: word.trailing_ones(), trailing: word.leading_ones(), longest }
    }

    fn join(left: Self, right: Self, half: u32) -> Self {
        Self {
            leading: left.leading + if left.leading == half { right.leading } else { 0 },
            trailing: right.trailing + if right.trailing == half { left.trailing } else { 0 },
            longest: left.longest.max(right.longest).max(left.trailing + right.leading),
        }
    }
}

pub(crate) struct Runs {
    /// A set bit is a free page.
    words: Vec<u64>,
    /// Node 1 is the root, and node `words.len() + i` describes word `i`.
    tree: Vec<Summary>,
}

impl Runs {
    /// Room for `pages` pages, none of them free.
    pub fn new(pages: u32) -> Self {
        let words = (pages as usize).div_ceil(64).next_power_of_two();
        Self { words: vec![0; words], tree: vec![Summary::default(); 2 * words] }
    }

    pub fn take(&mut self, len: u32) -> Option<u32> {
        let first = self.find(len)?;
        self.mark(first, len, false);
        Some(first)
    }

    pub fn give(&mut self, first: u32, len: u32) {
        self.mark(first, len, true);
    }

    fn find(&self, len: u32) -> Option<u32> {
        if self.tree[1].longest < len {
            return None;
        }
        let (mut node, mut first, mut half) = (1, 0, self.words.len() as u32 * 32);
        while node < self.words.len() {
            let (left, right) = (self.tree[2 * node], self.tree[2 * node + 1]);
            if left.longest >= len {
                node *= 2;
            } else if left.trailing + right.leading >= len {
                return Some(first + half - left.trailing);
            } else {
                node = 2 * node + 1;
                first += half;
            }
            half /= 2;
        }
        let word = self.words[node - self.words.len()];
        let starts = (1..len).fold(word, |starts, shift| starts & (word >> shift));
        Some(first + starts.trailing_zeros())
    }

    fn mark(&mut self, first: u32, len: u32, free: bool) {
        let (first, end, leaves) = (first as usize, (first + len) as usize, self.words.len());
        let (mut low, mut high) = (first / 64, (end - 1) / 64);
        for index in low..=high {
            let (from, to) = (first.max(index * 64), end.min(index * 64 + 64));
            let mask = (u64::MAX >> (64 - (to - from))) << (from % 64);
            let word = &mut self.words[index];
            assert_eq!(*word & mask, if free { 0 } else { mask }, "a page has one owner");
            *word ^= mask;
            self.tree[leaves + index] = Summary::of_word(*word);
        }
        (low, high) = (low + leaves, high + leaves);
        let mut half = 64;
        while low > 1 {
            (low, high) = (low / 2, high / 2);
            for node in low..=high {
                self.tree[node] = Summary::join(self.tree[2 * node], self.tree[2 * node + 1], half);
            }
            half *= 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_run_that_fits_is_taken() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut runs = Runs::new(700);
        runs.give(0, 700);
        let (mut free, mut held) = ([true; 700], Vec::new());
        for _ in 0..3000 {
            if rng.bool() && !held.is_empty() {
                let (first, len): (usize, usize) = held.swap_remove(rng.usize(..held.len()));
                runs.give(first as u32, len as u32);
                free[first..first + len].fill(true);
                continue;
            }
            let len = if rng.bool() { rng.usize(1..8) } else { rng.usize(1..200) };
            let expected = free.windows(len).position(|run| run.iter().all(|&page| page));
            assert_eq!(runs.take(len as u32), expected.map(|first| first as u32));
            if let Some(first) = expected {
                free[first..first + len].fill(false);
                held.push((first, len));
            }
        }
    }
}
