//! Recorded histories of transactions, and the check that one is strictly serializable.
//!
//! The checker knows nothing of versions or of how the store commits. It searches for one order of
//! whole transactions that respects real time and in which a plain array gives every answer that
//! the clients saw (Wing and Gong's search, with Lowe's memory of states already tried).

use std::collections::{HashMap, HashSet};
use std::fmt;

/// How many keys a history ranges over.
pub const KEYS: usize = 6;

/// The most states that one check visits before it gives up.
const MAX_STATES: usize = 1_000_000;

/// The value of every key; 0 stands for absent.
pub type State = [u64; KEYS];

/// One step of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Reports the key's value.
    Read(usize),
    /// Writes a value below 2^32, which is not 0 and which no other transaction writes.
    Write(usize, u64),
    /// Writes such a value mixed with everything read so far, so that a stale read spreads.
    Derive(usize, u64),
    /// Deletes the key and reports 1 if it was there, otherwise 0.
    Delete(usize),
    /// Removes the key if it still holds this value: what the passing of time does to a lease.
    Expire(usize, u64),
}

/// One transaction, as its client saw it.
#[derive(Clone, Debug)]
pub struct Event {
    /// When it was submitted.
    pub start_ns: u64,
    /// What it was asked to do.
    pub steps: Vec<Step>,
    /// When it was answered, or the last moment at which it could still have taken effect.
    pub end_ns: u64,
    /// What it reported. `None` if the outcome is unknown: it may then have taken effect or not.
    /// Transactions that failed are left out of a history.
    pub seen: Option<Vec<u64>>,
}

impl Event {
    fn is_read_only(&self) -> bool {
        self.steps.iter().all(|step| matches!(step, Step::Read(_)))
    }

    /// The values that it saw in keys that it had not written, and so that others had.
    fn outside_reads(&self) -> Vec<(usize, u64)> {
        let (mut seen, mut written) = (self.seen.iter().flatten(), [false; KEYS]);
        let read = |step: &Step| {
            let (Step::Read(key)
            | Step::Delete(key)
            | Step::Write(key, _)
            | Step::Derive(key, _)
            | Step::Expire(key, _)) = *step;
            let reported =
                matches!(step, Step::Read(_) | Step::Delete(_)).then(|| seen.next()).flatten();
            written[key] |= !matches!(step, Step::Read(_));
            reported.filter(|&&value| value != 0 && !written[key]).map(|&value| (key, value))
        };
        self.steps.iter().filter_map(read).collect()
    }

    /// The state after this transaction, if from `state` it reports what the client saw.
    fn apply(&self, mut state: State) -> Option<State> {
        let mut seen = self.seen.as_ref().map(|seen| seen.iter());
        let mut agrees = |value| seen.as_mut().is_none_or(|seen| seen.next() == Some(&value));
        let mut digest = 0u64;
        for &step in &self.steps {
            match step {
                Step::Read(key) => {
                    agrees(state[key]).then_some(())?;
                    digest = digest.wrapping_mul(31).wrapping_add(state[key]);
                }
                Step::Write(key, value) => state[key] = value,
                Step::Derive(key, salt) => state[key] = digest << 32 | salt,
                Step::Delete(key) => {
                    agrees(u64::from(state[key] != 0)).then_some(())?;
                    state[key] = 0;
                }
                Step::Expire(key, value) if state[key] == value => state[key] = 0,
                Step::Expire(..) => {}
            }
        }
        Some(state)
    }
}

/// Why a history was not accepted.
#[derive(Debug)]
pub enum Rejection {
    /// No serial order explains the answers.
    NotSerializable {
        /// The length of the longest order found.
        placed: usize,
        /// The transaction that had to come next in that order, and could not.
        stuck: Event,
        /// The state that it would have met.
        state: State,
    },
    /// The history is too concurrent to decide within the bound on states.
    Undecided,
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSerializable { placed, stuck, state } => write!(
                f,
                "not strictly serializable: after {placed} transactions the keys hold {state:?}, \
                 which does not explain {stuck:?}"
            ),
            Self::Undecided => write!(f, "undecided after {MAX_STATES} states"),
        }
    }
}

/// A partial order: the transactions before `next` have been placed, except those in `open`.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Prefix {
    state: State,
    next: usize,
    open: Vec<usize>,
}

impl Prefix {
    /// Opens every transaction that began before the earliest unplaced one ended. Those are the
    /// ones that real time allows to go next. Returns that earliest one, if any is left.
    fn widen(&mut self, events: &[Event]) -> Option<usize> {
        loop {
            let first = self.open.iter().copied().min_by_key(|&i| events[i].end_ns);
            let bound_ns = first.map_or(u64::MAX, |i| events[i].end_ns);
            if events.get(self.next).is_none_or(|event| event.start_ns > bound_ns) {
                return first;
            }
            self.open.push(self.next);
            self.next += 1;
        }
    }

    fn lacks(&self, event: usize) -> bool {
        event >= self.next || self.open.contains(&event)
    }

    fn place(&self, event: usize, state: State) -> Self {
        let open = self.open.iter().copied().filter(|&i| i != event).collect();
        Self { state, next: self.next, open }
    }
}

/// Accepts a history, begun on an empty store, if and only if it is strictly serializable.
pub fn check(history: &[Event]) -> Result<(), Rejection> {
    let mut events = history.to_vec();
    events.sort_by_key(|event| event.start_ns);
    let mut readers: HashMap<(usize, u64), Vec<usize>> = HashMap::new();
    for (index, event) in events.iter().enumerate() {
        event
            .outside_reads()
            .into_iter()
            .for_each(|read| readers.entry(read).or_default().push(index));
    }
    let mut tried = HashSet::new();
    let mut stack = vec![Prefix { state: [0; KEYS], next: 0, open: Vec::new() }];
    let mut furthest = (0, 0, [0; KEYS]);
    while let Some(mut prefix) = stack.pop() {
        let Some(due) = prefix.widen(&events) else { return Ok(()) };
        if !tried.insert(prefix.clone()) {
            continue;
        }
        if tried.len() > MAX_STATES {
            return Err(Rejection::Undecided);
        }
        furthest = furthest.max((prefix.next - prefix.open.len(), due, prefix.state));
        let mut moves: Vec<(usize, State)> =
            prefix.open.iter().filter_map(|&i| Some((i, events[i].apply(prefix.state)?))).collect();
        // A value never comes back, so it must stay until all that saw it have been placed.
        moves.retain(|&(mover, state)| {
            let lost = (0..KEYS).filter(|&key| state[key] != prefix.state[key]);
            let mut seen_by =
                lost.filter_map(|key| readers.get(&(key, prefix.state[key]))).flatten();
            seen_by.all(|&reader| reader == mover || !prefix.lacks(reader))
        });
        if events[due].seen.is_none() {
            moves.push((due, prefix.state));
        }
        // A read that fits now loses nothing by going now, so there is no need to branch on it.
        if let Some(&read) = moves.iter().find(|(i, _)| events[*i].is_read_only()) {
            moves = vec![read];
        }
        // The order of the answers is the likeliest, so it goes on the stack last.
        moves.sort_by_key(|&(i, _)| std::cmp::Reverse(events[i].end_ns));
        stack.extend(moves.into_iter().map(|(i, state)| prefix.place(i, state)));
    }
    let (placed, due, state) = furthest;
    Err(Rejection::NotSerializable { placed, stuck: events[due].clone(), state })
}

#[cfg(test)]
mod tests {
    use super::Step::{Delete, Expire, Read, Write};
    use super::*;

    fn done(start_ns: u64, end_ns: u64, steps: &[Step], seen: &[u64]) -> Event {
        Event { start_ns, steps: steps.to_vec(), end_ns, seen: Some(seen.to_vec()) }
    }

    fn refused(history: &[Event]) -> bool {
        matches!(check(history), Err(Rejection::NotSerializable { .. }))
    }

    #[test]
    fn overlapping_transactions_may_go_in_either_order() {
        for seen in [0, 7] {
            check(&[done(0, 9, &[Write(0, 7)], &[]), done(1, 2, &[Read(0)], &[seen])]).unwrap();
        }
    }

    #[test]
    fn a_stale_read_is_refused_though_it_is_serializable() {
        assert!(refused(&[done(0, 1, &[Write(0, 7)], &[]), done(2, 3, &[Read(0)], &[0])]));
    }

    #[test]
    fn write_skew_over_absent_keys_is_refused() {
        let first = done(0, 9, &[Read(0), Write(1, 1)], &[0]);
        assert!(refused(&[first, done(0, 9, &[Read(1), Write(0, 2)], &[0])]));
    }

    #[test]
    fn half_a_transaction_is_refused() {
        let write = done(0, 9, &[Write(0, 1), Write(1, 1)], &[]);
        assert!(refused(&[write, done(0, 9, &[Read(0), Read(1)], &[1, 0])]));
    }

    #[test]
    fn one_record_cannot_be_deleted_twice() {
        let delete = done(2, 9, &[Delete(0)], &[1]);
        assert!(refused(&[done(0, 1, &[Write(0, 1)], &[]), delete.clone(), delete]));
    }

    #[test]
    fn an_unknown_outcome_takes_effect_once_or_never() {
        let unknown = Event { start_ns: 0, steps: vec![Write(0, 7)], end_ns: 30, seen: None };
        let read = |at, seen| done(at, at + 1, &[Read(0)], &[seen]);
        check(&[unknown.clone(), read(10, 0), read(20, 0)]).unwrap();
        check(&[unknown.clone(), read(10, 0), read(20, 7)]).unwrap();
        assert!(refused(&[unknown.clone(), read(40, 0), read(50, 7)]));
        assert!(refused(&[unknown, read(10, 7), done(12, 13, &[Write(0, 8)], &[]), read(20, 7)]));
    }

    #[test]
    fn a_lease_cannot_outlive_its_expiry() {
        let lease = [done(0, 1, &[Write(0, 7)], &[]), done(5, 6, &[Expire(0, 7)], &[])];
        check(&[&lease[..], &[done(8, 9, &[Read(0)], &[0])]].concat()).unwrap();
        assert!(refused(&[&lease[..], &[done(8, 9, &[Read(0)], &[7])]].concat()));
    }
}
