//! Sleeping and waking without losing a wake-up, and without a system call or an IPI for a core
//! that is awake.

use core::sync::atomic::{AtomicU8, Ordering::SeqCst, fence};

const AWAKE: u8 = 0;
const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

/// One core's bell. A busy core leaves it rung, so that ringing it again only reads.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Bell(AtomicU8);

impl Bell {
    /// Rings, after work has been left for the core. Returns whether the core must be woken.
    #[inline]
    pub fn ring(&self) -> bool {
        fence(SeqCst);
        self.0.load(SeqCst) != RUNG && self.0.swap(RUNG, SeqCst) == ASLEEP
    }

    /// Calls `sleep`, unless the bell has rung since the last call. The caller then looks for work.
    pub fn rest(&self, sleep: impl FnOnce()) {
        if self.0.compare_exchange(AWAKE, ASLEEP, SeqCst, SeqCst).is_ok() {
            sleep();
        }
        self.0.swap(AWAKE, SeqCst);
        fence(SeqCst);
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn two_cores_that_wake_each_other_never_both_sleep() {
        let (bells, ball) = ([Bell::default(), Bell::default()], AtomicU32::new(0));
        let ((wake_0, woken_0), (wake_1, woken_1)) = (mpsc::channel(), mpsc::channel());
        let play = |me: usize, woken: mpsc::Receiver<()>, wake: &mpsc::Sender<()>| {
            for turn in (me as u32..2000).step_by(2) {
                while ball.load(Relaxed) != turn {
                    bells[me].rest(|| {
                        woken.recv_timeout(Duration::from_secs(120)).expect("a wake-up was lost")
                    });
                }
                ball.store(turn + 1, Relaxed);
                if bells[1 - me].ring() {
                    let _ = wake.send(());
                }
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| play(0, woken_0, &wake_1));
            play(1, woken_1, &wake_0);
        });
        assert_eq!(ball.load(Relaxed), 2000);
    }
}
