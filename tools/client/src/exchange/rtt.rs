//! The retransmission timeout, estimated as in RFC 6298.

use super::MS;

const FIRST_NS: u64 = 100 * MS;
/// Above the usual pause of a descheduled thread, so that one causes no storm of duplicates.
const MIN_NS: u64 = 10 * MS;
const MAX_NS: u64 = 1000 * MS;

#[derive(Default)]
pub struct Rtt {
    smoothed_ns: u64,
    variation_ns: u64,
    /// Doublings since the last sample. Without them, a path that slowed would never be sampled.
    backoff: u8,
    backed_off_until_ns: u64,
}

impl Rtt {
    /// Takes the round trip of a request that was sent only once.
    #[inline]
    pub fn sample(&mut self, rtt_ns: u64) {
        let rtt_ns = rtt_ns.clamp(1, MAX_NS);
        if self.smoothed_ns == 0 {
            (self.smoothed_ns, self.variation_ns) = (rtt_ns, rtt_ns / 2);
        }
        self.variation_ns = (3 * self.variation_ns + self.smoothed_ns.abs_diff(rtt_ns)) / 4;
        self.smoothed_ns = (7 * self.smoothed_ns + rtt_ns) / 8;
        self.backoff = 0;
    }

    /// Notes that a request timed out. Those of one timeout count once.
    pub fn timed_out(&mut self, now_ns: u64) {
        if now_ns >= self.backed_off_until_ns {
            self.backoff = self.backoff.saturating_add(1);
            self.backed_off_until_ns = now_ns + self.timeout_ns(0);
        }
    }

    /// The usual round trip.
    pub fn smoothed_ns(&self) -> u64 {
        self.smoothed_ns
    }

    /// How long to wait for a request that has timed out `timeouts` times.
    #[inline]
    pub fn timeout_ns(&self, timeouts: u8) -> u64 {
        let base_ns = match self.smoothed_ns {
            0 => FIRST_NS,
            smoothed_ns => smoothed_ns + MIN_NS.max(4 * self.variation_ns),
        };
        (base_ns << timeouts.max(self.backoff).min(8)).min(MAX_NS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_timeout_follows_the_path_within_its_bounds() {
        let mut rtt = Rtt::default();
        (0..100).for_each(|_| rtt.sample(50_000));
        assert_eq!(rtt.timeout_ns(0) / MS, 10);
        (0..100).for_each(|_| rtt.sample(200 * MS));
        assert!((200..220).contains(&(rtt.timeout_ns(0) / MS)));
        assert_eq!(rtt.timeout_ns(u8::MAX), MAX_NS);
    }

    #[test]
    fn a_burst_of_timeouts_doubles_the_timeout_once() {
        let mut rtt = Rtt::default();
        (0..50).for_each(|i| rtt.timed_out(i));
        assert_eq!(rtt.timeout_ns(0), 2 * FIRST_NS);
    }
}
