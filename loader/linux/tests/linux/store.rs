//! A host over a map, and a way to run a call to its end.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};

use skelf_loader::{Bounds, Host, Keys, Lookup, Program, Runner, Step, Stop};
use skelf_loader_linux::Linux;

/// No test that should finish comes near this budget.
pub const ROOMY: Bounds = Bounds { arena_bytes: 4 << 20, budget_us: 60_000_000 };
pub const TIGHT: Bounds = Bounds { budget_us: 2000, ..ROOMY };

/// Table 0 only. Every byte that it lends is leaked, and so stays in place.
#[derive(Default)]
pub struct Store {
    pub args: &'static [u8],
    pub records: BTreeMap<Vec<u8>, &'static [u8]>,
    /// Keys that a read must wait for, once.
    pub remote: BTreeSet<Vec<u8>>,
    pub drafts: BTreeMap<u64, (Vec<u8>, &'static mut [u8])>,
    pub reply: Vec<u8>,
    pub logs: Vec<String>,
    pub always_yield: bool,
    /// Runs inside every `now_ms` call.
    pub during_call: Option<Box<dyn FnMut() + Send>>,
    pub pauses: Vec<Step>,
    handles: u64,
}

impl Store {
    pub fn new(args: impl Into<Vec<u8>>) -> Self {
        Self { args: args.into().leak(), ..Self::default() }
    }

    /// Polls `function` until it ends, and returns how with the message.
    pub fn run_on(
        &mut self,
        runner: &mut Runner,
        program: &Program,
        function: &str,
        bounds: Bounds,
    ) -> (Step, String) {
        let mut invocation = runner.start(program, program.function(function).unwrap(), bounds);
        loop {
            match runner.poll(program, &mut invocation, self) {
                pause @ (Step::Yielded | Step::Waiting) => self.pauses.push(pause),
                end => {
                    let message = invocation.message().to_owned();
                    runner.recycle(invocation);
                    return (end, message);
                }
            }
        }
    }

    pub fn run(&mut self, program: &Program, function: &str, bounds: Bounds) -> (Step, String) {
        self.run_on(&mut Runner::new(&Linux).unwrap(), program, function, bounds)
    }
}

// SAFETY: arguments, values and drafts are leaked, and a value is never changed.
unsafe impl Host for Store {
    fn args(&self) -> &[u8] {
        self.args
    }

    fn now_ms(&mut self) -> u64 {
        if let Some(work) = &mut self.during_call {
            work();
        }
        1000
    }

    fn get(&mut self, _table: u64, key: &[u8]) -> Result<Lookup<'_>, Stop> {
        Ok(match self.records.get(key) {
            _ if self.remote.remove(key) => Lookup::Wait,
            Some(value) => Lookup::Found { value, version: 7, expires_at_ms: 9000 },
            None => Lookup::Absent,
        })
    }

    fn announce(&mut self, _table: u64, keys: Keys<'_>) -> Result<bool, Stop> {
        Ok(keys.filter(|key| self.remote.remove(*key)).count() == 0)
    }

    fn alloc(&mut self, _table: u64, key: &[u8], len: usize) -> Result<(u64, &mut [u8]), Stop> {
        self.handles += 1;
        let draft = self.drafts.entry(self.handles).or_insert((key.to_vec(), vec![0; len].leak()));
        Ok((self.handles, draft.1))
    }

    fn put(&mut self, handle: u64) -> Result<(), Stop> {
        let (key, value) = self.drafts.remove(&handle).ok_or(Stop::BadHandle)?;
        self.records.insert(key, value);
        Ok(())
    }

    fn discard(&mut self, handle: u64) -> Result<(), Stop> {
        self.drafts.remove(&handle).map(drop).ok_or(Stop::BadHandle)
    }

    fn set(&mut self, _table: u64, key: &[u8], value: &[u8], _expiry: u64) -> Result<(), Stop> {
        self.records.insert(key.to_vec(), value.to_vec().leak());
        Ok(())
    }

    fn delete(&mut self, _table: u64, key: &[u8]) -> Result<(), Stop> {
        self.records.remove(key);
        Ok(())
    }

    fn resp(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        if self.reply.len() + bytes.len() > 1 << 20 {
            return Err(Stop::ReplyTooLarge);
        }
        self.reply.extend(bytes);
        Ok(())
    }

    fn log(&mut self, text: &str) {
        self.logs.push(text.into());
    }

    fn slice_spent(&mut self) -> bool {
        self.always_yield
    }
}
