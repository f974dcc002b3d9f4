//! The cost model of adaptive placement, calibrated as the worker runs.
//!
//! A call that has touched `n` records spared the server `n` requests of cost `D`, and cost it one
//! request and one invocation, `D + I`, beside its compute `c`. It pays its way while
//! `c <= nD - (D + I)`.

/// Each sample moves an average by one part in this many.
const SMOOTHING: u64 = 16;

pub(crate) struct Costs {
    /// `D`: taking one request off the network, a lookup, and sending the reply.
    pub dispatch_ns: u64,
    /// `I`: starting and ending an invocation.
    pub invoke_ns: u64,
}

impl Costs {
    /// Starts from figures typical of sockets, which the first few dozen samples replace.
    pub fn new() -> Self {
        Self { dispatch_ns: 500, invoke_ns: 100 }
    }

    /// Records that a batch of `requests` took `ns`, apart from the time in extensions.
    pub fn sample_dispatch(&mut self, ns: u64, requests: u64) {
        blend(&mut self.dispatch_ns, ns / requests.max(1));
    }

    /// Records the whole time of a call that made at most one store call. Compute only ever adds to
    /// that, so the estimate follows the low end of the samples.
    #[inline]
    pub fn sample_invoke(&mut self, ns: u64) {
        if ns < self.invoke_ns {
            blend(&mut self.invoke_ns, ns);
        } else if ns < 8 * self.invoke_ns.max(16) {
            self.invoke_ns += 1;
        }
    }

    /// Whether a call that has used `compute_ns` on `records` would be cheaper at the client.
    pub fn costs_more_than_it_saves(&self, compute_ns: u64, records: usize) -> bool {
        compute_ns + self.dispatch_ns + self.invoke_ns > records as u64 * self.dispatch_ns
    }
}

/// One descheduled batch must not swamp the average, so a sample counts as at most four times it.
fn blend(average: &mut u64, sample: u64) {
    let sample = sample.min(4 * (*average).max(SMOOTHING));
    *average = (*average * (SMOOTHING - 1) + sample + SMOOTHING / 2) / SMOOTHING;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threshold_follows_the_measured_costs() {
        let mut costs = Costs::new();
        for _ in 0..500 {
            costs.sample_dispatch(64_000, 32);
            costs.sample_invoke(200);
            costs.sample_invoke(50_000);
        }
        assert!(
            (1990..=2000).contains(&costs.dispatch_ns) && (190..=201).contains(&costs.invoke_ns)
        );
        assert!(!costs.costs_more_than_it_saves(5700, 4));
        assert!(costs.costs_more_than_it_saves(5900, 4));
    }
}
