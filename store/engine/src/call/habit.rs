//! Tells a function whose calls often run long from one whose call was merely interrupted.

use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// What a long call adds to the score. A short one takes away 1, so two long calls that are fewer than
/// this many apart make a habit.
const WEIGHT: u8 = 32;

/// Whether calls often run for `NS` or more. Workers may race for it, since it is only advice.
pub(crate) struct Habit<const NS: u64>(AtomicU8);

impl<const NS: u64> Habit<NS> {
    /// A new function is taken to have it.
    pub fn new() -> Self {
        Self(AtomicU8::new(2 * WEIGHT))
    }

    #[inline]
    pub fn holds(&self) -> bool {
        self.0.load(Relaxed) > WEIGHT
    }

    /// Records a slice that took a call's CPU time from `before_ns` to `after_ns`. While calls are
    /// all alike, this writes nothing.
    #[inline]
    pub fn note(&self, before_ns: u64, after_ns: u64, ended: bool) {
        let score = self.0.load(Relaxed);
        let next = match (before_ns < NS, after_ns < NS) {
            (true, false) => (score + WEIGHT).min(3 * WEIGHT),
            (_, true) if ended => score.saturating_sub(1),
            _ => score,
        };
        if next != score {
            self.0.store(next, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_long_call_in_ten_is_a_habit_and_one_in_a_hundred_is_not() {
        for (period, holds) in [(1, true), (10, true), (100, false)] {
            let habit = Habit::<1000>::new();
            for call in 0..1000 {
                let used_ns = if call % period == 0 { 5000 } else { 500 };
                habit.note(0, used_ns, false);
                habit.note(used_ns, used_ns + 100, true);
                assert!(call < 500 || habit.holds() == holds, "{period}: call {call}");
            }
        }
    }
}
