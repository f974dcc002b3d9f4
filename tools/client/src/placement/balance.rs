//! Where [`At::Auto`](crate::At::Auto) starts each call.
//!
//! A function's calls go to the server until it hands one back. The function is then *pressed*: a
//! share of its calls in flight is kept at the client, and the rest tell the server not to hand them
//! back. A share of calls in flight, unlike a share of calls, balances itself: whichever side
//! finishes sooner gets more. Now and then a call probes whether the server would still hand it back.
//!
//! The server cannot know how busy the client is, so the share is tuned here, by trying a
//! neighbouring one for an epoch and keeping it if the mean latency of all such calls falls.

/// The shares that are tried, in sixteenths.
const SHARES: [u64; 8] = [0, 1, 2, 4, 8, 12, 14, 16];
const FIRST_LEVEL: usize = 4;
/// Functions beyond this many always run at the server.
const MAX_FUNCTIONS: usize = 256;
/// Probes are at least this far apart in time, and in calls.
const PROBE_GAP_NS: u64 = 1_000_000;
const PROBE_GAP_CALLS: u32 = 16;
/// After this many probes in a row have stayed at the server, a function is no longer pressed.
const CALM_PROBES: u8 = 8;
/// With this many calls in flight, the server may be calm only because they are kept from it.
const CALM_IN_FLIGHT: u64 = 16;
/// It then takes this many.
const CALM_PROBES_UNDER_LOAD: u8 = 128;
/// An epoch lasts at least this long, and for this many calls.
const EPOCH_NS: u64 = 4_000_000;
const EPOCH_CALLS: u64 = 64;
/// A trial must beat the epochs on both sides of it by this factor.
const MARGIN: f64 = 0.985;
/// One that beats the epoch before it by this factor needs no second look.
const CLEAR_MARGIN: f64 = 0.75;
/// The wait before a failed trial is repeated doubles up to this many epochs.
const MAX_REST: u32 = 32;
/// One that did harm waits until that is a hundredth of the time, up to this many epochs.
const MAX_COSTLY_REST: f64 = 500.0;

/// A call that is sent this much may be moving more than its compute is worth.
const BULKY_BYTES: usize = 32 << 10;
/// This many in a row show that it is not just filling the cache.
const BULKY_CALLS: u8 = 3;

/// Where a call starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Client,
    Server { pushable: bool },
}

struct Function {
    name: Box<[u8]>,
    pressed: bool,
    /// Indexes `SHARES`.
    level: usize,
    in_flight: u64,
    at_client: u64,
    /// Probes sent, and probes that stayed at the server, since a call was last handed back.
    probes: u8,
    calm: u8,
    /// How many of its latest calls at the client were bulky.
    bulky: u8,
    probe_ns: u64,
    since_probe: u32,
    upwards: bool,
    /// Epochs to wait after the next failed trial.
    rest: u32,
    /// Epochs still to wait before trying a smaller share, and a larger one.
    resting: [u32; 2],
    /// Whether it was called in this epoch.
    active: bool,
}

/// A trial is measured against the epoch before it and the epoch after it, so that drift cancels.
#[derive(Clone, Copy)]
enum Trial {
    None,
    Running { function: usize, from: usize, before: f64 },
    Checking { function: usize, to: usize, before: f64, during: f64 },
}

pub struct Balance {
    functions: Vec<Function>,
    last_found: usize,
    in_flight: u64,
    /// Calls in flight, summed over time. Divided by `ended`, it is their mean latency.
    waited_ns: u64,
    changed_ns: u64,
    began_ns: u64,
    ended: u64,
    /// Calls still to end before the epoch counts, since they were placed under the last one.
    warming: u64,
    trial: Trial,
    turn: usize,
    dither: fastrand::Rng,
}

impl Balance {
    pub fn new() -> Self {
        Self {
            functions: Vec::new(),
            last_found: 0,
            in_flight: 0,
            waited_ns: 0,
            changed_ns: 0,
            began_ns: 0,
            ended: 0,
            warming: 0,
            trial: Trial::None,
            turn: 0,
            dither: fastrand::Rng::with_seed(0),
        }
    }

    /// The index of a function. Tenants that use one name share its record.
    #[inline]
    pub fn find(&mut self, name: &[u8]) -> Option<u16> {
        if self.functions.get(self.last_found).is_none_or(|last| *last.name != *name) {
            let known = self.functions.iter().position(|function| *function.name == *name);
            self.last_found = known.or_else(|| self.add(name))?;
        }
        Some(self.last_found as u16)
    }

    fn add(&mut self, name: &[u8]) -> Option<usize> {
        (self.functions.len() < MAX_FUNCTIONS).then(|| {
            self.functions.push(Function {
                name: name.into(),
                pressed: false,
                level: FIRST_LEVEL,
                in_flight: 0,
                at_client: 0,
                probes: 0,
                calm: 0,
                bulky: 0,
                probe_ns: 0,
                since_probe: 0,
                upwards: false,
                rest: 1,
                resting: [0; 2],
                active: false,
            });
            self.functions.len() - 1
        })
    }

    /// Places a new call.
    #[inline]
    pub fn start(&mut self, now_ns: u64, index: u16) -> Start {
        self.pass_time(now_ns);
        self.in_flight += 1;
        let function = &mut self.functions[usize::from(index)];
        function.in_flight += 1;
        if !function.pressed {
            return Start::Server { pushable: true };
        }
        function.active = true;
        function.since_probe = function.since_probe.saturating_add(1);
        if function.since_probe >= PROBE_GAP_CALLS && now_ns >= function.probe_ns {
            (function.since_probe, function.probe_ns) = (0, now_ns + PROBE_GAP_NS);
            function.probes = function.probes.saturating_add(1);
            return Start::Server { pushable: true };
        }
        if self.take_place(index) { Start::Client } else { Start::Server { pushable: false } }
    }

    /// Notes that the server handed a call back, and says whether to run it.
    pub fn handed_back(&mut self, index: u16) -> bool {
        let function = &mut self.functions[usize::from(index)];
        (function.pressed, function.probes, function.calm) = (true, 0, 0);
        if function.at_client == 0 && function.level > 0 {
            function.at_client = 1;
            return true;
        }
        self.take_place(index)
    }

    #[inline]
    fn take_place(&mut self, index: u16) -> bool {
        let function = &mut self.functions[usize::from(index)];
        let allowed = SHARES[function.level] * function.in_flight;
        let fits = 16 * function.at_client + self.dither.u64(..16) < allowed;
        function.at_client += u64::from(fits);
        fits
    }

    /// Notes that a call is no longer at the client, where it was sent `bytes` and ran for `cpu_ns`.
    pub fn left_client(&mut self, index: u16, bytes: usize, cpu_ns: u64) {
        let function = &mut self.functions[usize::from(index)];
        function.at_client -= 1;
        // Moving a byte costs the server about a nanosecond, so this call cost it more than running
        // it would have. Trials would find that too, but slowly, and each at a high price.
        let bulky = bytes >= BULKY_BYTES && bytes as u64 > cpu_ns;
        function.bulky = if bulky { function.bulky.saturating_add(1) } else { 0 };
        if function.bulky >= BULKY_CALLS {
            (function.level, function.resting[1]) = (0, MAX_COSTLY_REST as u32);
            self.trial = Trial::None;
        }
    }

    /// Notes the end of a call. `kept` means that the server could have handed it back, and did not.
    #[inline]
    pub fn end(&mut self, now_ns: u64, index: u16, kept: bool) {
        self.pass_time(now_ns);
        self.in_flight -= 1;
        let function = &mut self.functions[usize::from(index)];
        function.in_flight -= 1;
        if kept && function.pressed {
            function.calm += u8::from(function.calm < function.probes);
            let loaded = self.in_flight >= CALM_IN_FLIGHT;
            function.pressed =
                function.calm < if loaded { CALM_PROBES_UNDER_LOAD } else { CALM_PROBES };
        }
        self.ended += 1;
        if self.warming > 0 {
            self.warming -= 1;
            (self.waited_ns, self.ended, self.began_ns) = (0, 0, now_ns);
        } else if self.ended >= EPOCH_CALLS.max(4 * self.in_flight)
            && now_ns >= self.began_ns + EPOCH_NS
        {
            self.end_epoch(self.waited_ns as f64 / self.ended as f64);
            self.warming = 2 * self.in_flight + 1;
        }
    }

    #[inline]
    fn pass_time(&mut self, now_ns: u64) {
        let passed_ns = now_ns.saturating_sub(self.changed_ns);
        self.waited_ns = self.waited_ns.saturating_add(passed_ns.saturating_mul(self.in_flight));
        self.changed_ns += passed_ns;
    }

    fn end_epoch(&mut self, latency: f64) {
        self.trial = match self.trial {
            Trial::None => self.begin_trial(latency),
            Trial::Running { function, before, .. } if latency < CLEAR_MARGIN * before => {
                self.functions[function].rest = 1;
                self.begin_trial(latency)
            }
            Trial::Running { function, from, before } => {
                let to = std::mem::replace(&mut self.functions[function].level, from);
                Trial::Checking { function, to, before, during: latency }
            }
            Trial::Checking { function, to, before, during } => {
                let function = &mut self.functions[function];
                if during < MARGIN * before.min(latency) {
                    (function.level, function.rest) = (to, 1);
                } else {
                    let harm = during / before.max(latency) - 1.0;
                    let costly_rest = (100.0 * harm).min(MAX_COSTLY_REST) as u32;
                    function.resting[usize::from(function.upwards)] =
                        function.rest.max(costly_rest);
                    function.upwards = !function.upwards;
                    function.rest = (2 * function.rest).min(MAX_REST);
                }
                Trial::None
            }
        };
    }

    /// Moves the next function that is due to a neighbouring share.
    fn begin_trial(&mut self, before: f64) -> Trial {
        let (count, mut chosen) = (self.functions.len(), None);
        for index in (1..=count).map(|step| (self.turn + step) % count) {
            let function = &mut self.functions[index];
            let open = [function.level > 0, function.level < SHARES.len() - 1];
            let due = |upwards: &bool| {
                open[usize::from(*upwards)] && function.resting[usize::from(*upwards)] == 0
            };
            let direction = [function.upwards, !function.upwards].into_iter().find(due);
            if let (true, Some(upwards)) = (std::mem::take(&mut function.active), direction) {
                chosen.get_or_insert((index, upwards));
            }
            function.resting = function.resting.map(|epochs| epochs.saturating_sub(1));
        }
        let Some((index, upwards)) = chosen else { return Trial::None };
        self.turn = index;
        let function = &mut self.functions[index];
        let from = function.level;
        function.upwards = upwards;
        function.level = if function.upwards { from + 1 } else { from - 1 };
        Trial::Running { function: index, from, before }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_that_moves_more_than_it_computes_returns_to_the_server() {
        for (cpu_ns, stays_here) in [(20_000, false), (20_000_000, true)] {
            let mut balance = Balance::new();
            let function = balance.find(b"a.b").unwrap();
            for _ in 0..BULKY_CALLS {
                balance.start(0, function);
                if balance.functions[0].at_client == 0 {
                    assert!(balance.handed_back(function));
                }
                balance.left_client(function, 1 << 20, cpu_ns);
            }
            assert_eq!((0..64).any(|_| balance.start(0, function) == Start::Client), stays_here);
        }
    }
}
