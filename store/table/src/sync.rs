//! The only atomics and lock that the crate uses, so that tests can switch threads at each one.

use core::sync::atomic::{AtomicU64, Ordering};

/// A point at which the model checker may switch threads.
#[inline(always)]
pub(crate) fn step() {
    #[cfg(test)]
    crate::tests::interleavings::step();
}

/// Waits a moment for another thread.
#[inline]
pub(crate) fn relax() {
    #[cfg(test)]
    crate::tests::interleavings::relax();
    core::hint::spin_loop();
}

pub(crate) struct Relax;

impl spin::RelaxStrategy for Relax {
    fn relax() {
        relax();
    }
}

pub(crate) type Lock<T> = spin::mutex::SpinMutex<T, Relax>;
pub(crate) type Guard<'a, T> = spin::mutex::SpinMutexGuard<'a, T>;

/// Eight shared bytes. Stores release; everything else is sequentially consistent.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Word(AtomicU64);

impl Word {
    pub fn new(value: u64) -> Self {
        Self(AtomicU64::new(value))
    }

    #[inline(always)]
    pub fn load(&self) -> u64 {
        step();
        self.0.load(Ordering::SeqCst)
    }

    #[inline(always)]
    pub fn store(&self, value: u64) {
        step();
        self.0.store(value, Ordering::Release);
    }

    #[inline(always)]
    pub fn add(&self, value: u64) {
        step();
        self.0.fetch_add(value, Ordering::SeqCst);
    }

    #[inline(always)]
    pub fn subtract(&self, value: u64) {
        step();
        self.0.fetch_sub(value, Ordering::SeqCst);
    }

    pub fn set_bits(&self, bits: u64) {
        step();
        self.0.fetch_or(bits, Ordering::SeqCst);
    }

    /// Stores `new` if the word still holds `old`.
    #[inline]
    pub fn replace(&self, old: u64, new: u64) -> bool {
        step();
        self.0.compare_exchange(old, new, Ordering::SeqCst, Ordering::SeqCst).is_ok()
    }
}
