//! Runs invocations, one slice at a time.
#![allow(unsafe_code)]

use alloc::{boxed::Box, string::String, sync::Arc, vec::Vec};
use core::fmt::Write;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;

use skelf_abi::{Bytes, Call, ROOM_BYTES, exit};

use crate::arena::{Arena, Spares};
use crate::calls::Context;
use crate::platform::Mapping;
use crate::switch::{self, GUARD_BYTES, STACK_BYTES};
use crate::{Access, Fault, Function, Host, LoadError, Platform, Program, Step, Watch, watch};

/// Arguments up to this long are copied to the arena in the first poll, so a host may lend them
/// straight from a packet buffer.
pub const COPIED_ARGS_BYTES: usize = 1472;
/// How many finished invocations a runner keeps for reuse.
const MAX_IDLE_INVOCATIONS: usize = 256;

/// What one invocation may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// The most memory that its arena may hold. It grows in steps of at least 8 KiB.
    pub arena_bytes: usize,
    /// How long one slice may run before the watchdog stops it.
    pub budget_us: u32,
}

/// One attempt at one call. Dropping it runs no extension code; [`Runner::recycle`] is faster.
pub struct Invocation(Box<State>);

struct State {
    call: Call,
    /// The id of the program whose code the suspended task points into.
    program: u64,
    budget_us: u32,
    ended: Option<Step>,
    arena: Arena,
    message: String,
}

// SAFETY: the pointers in `call` lead to the arena, which moves with it, or to what the `Host`
// keeps in place. An extension has no thread-local state.
unsafe impl Send for State {}

impl Invocation {
    /// The text for the caller after [`Step::Failed`] or [`Step::Stopped`]: the application's
    /// error, or the fault, a panic with its file, line and message. It is not escaped.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The memory that its arena holds now.
    pub fn arena_bytes(&self) -> usize {
        self.0.arena.held_bytes()
    }
}

/// A guarded stack and a pool of arenas. Each worker has one.
pub struct Runner {
    platform: &'static dyn Platform,
    stack: Mapping,
    watch: Arc<Watch>,
    idle: Vec<Invocation>,
    spares: Spares,
}

impl Runner {
    /// Maps a stack.
    pub fn new(platform: &'static dyn Platform) -> Result<Self, LoadError> {
        let guard = [(0..GUARD_BYTES, Access::None)];
        let stack = Mapping::new(platform, STACK_BYTES, STACK_BYTES, |_| (), guard)?;
        let watch = Arc::new(Watch::new(stack.addresses()));
        let idle = Vec::with_capacity(MAX_IDLE_INVOCATIONS);
        Ok(Self { platform, stack, watch, idle, spares: Spares::new(platform) })
    }

    /// The state that this runner shares with its watchdog and its handlers.
    pub fn watch(&self) -> &Arc<Watch> {
        &self.watch
    }

    /// Prepares a call of `function`. No extension code runs until the first poll.
    #[inline]
    pub fn start(&mut self, program: &Program, function: Function, bounds: Bounds) -> Invocation {
        let call =
            || Call { args: Bytes::NULL, task: null_mut(), function: function.0, room: null_mut() };
        let mut invocation = self.idle.pop().unwrap_or_else(|| {
            Invocation(Box::new(State {
                call: call(),
                program: 0,
                budget_us: 0,
                ended: None,
                arena: Arena::new(),
                message: String::new(),
            }))
        });
        let state = &mut *invocation.0;
        state.call = call();
        state.program = program.id();
        state.budget_us = bounds.budget_us;
        state.ended = None;
        state.arena.limit = bounds.arena_bytes;
        invocation
    }

    /// Runs one slice. Once the invocation has ended, this only repeats how.
    ///
    /// The caller keeps the program alive, so that no call touches a shared reference count.
    ///
    /// # Panics
    ///
    /// If `program` is not the one that the invocation was started with.
    #[inline]
    pub fn poll<H: Host + ?Sized>(
        &mut self,
        program: &Program,
        invocation: &mut Invocation,
        host: &mut H,
    ) -> Step {
        let state = &mut *invocation.0;
        assert_eq!(state.program, program.id(), "an invocation stays with its program");
        if let Some(step) = state.ended {
            return step;
        }
        let step = self.slice(program, state, host).unwrap_or_else(Step::Stopped);
        match step {
            Step::Yielded | Step::Waiting => return step,
            Step::Stopped(fault) if state.message.is_empty() => {
                let _ = write!(state.message, "{fault}");
            }
            _ => {}
        }
        state.ended = Some(step);
        step
    }

    /// Ends an invocation in any state, zeroes its arena and keeps it for the next `start`.
    #[inline]
    pub fn recycle(&mut self, mut invocation: Invocation) {
        invocation.0.arena.reset(&mut self.spares);
        invocation.0.message.clear();
        if self.idle.len() < MAX_IDLE_INVOCATIONS {
            self.idle.push(invocation);
        }
    }

    #[inline]
    fn slice<H: Host + ?Sized>(
        &mut self,
        program: &Program,
        state: &mut State,
        host: &mut H,
    ) -> Result<Step, Fault> {
        let State { call, arena, message, budget_us, .. } = state;
        let spares = &mut self.spares;
        if call.room.is_null() {
            call.room = arena.cut(ROOM_BYTES, spares)?;
            call.args = match host.args() {
                args if args.len() <= COPIED_ARGS_BYTES => arena.copy(args, spares)?,
                args => arena.aligned(args, spares)?,
            };
        }
        let pause = Step::Stopped(Fault::NeverWakes);
        // SAFETY: the runner owns the stack.
        let top = unsafe { watch::top(&self.stack.addresses()) };
        let mut context = Context { host, arena, spares, message, top, pause, ending: None };
        let (erased, handlers) = ((&raw mut context).cast(), Context::<H>::HANDLERS.as_ptr());

        self.platform.entering(&self.watch);
        top.stop.store(0, Relaxed);
        self.watch.begin(*budget_us);
        // SAFETY: `poll` checked that the call belongs to this program, which is borrowed and so
        // still mapped. `new` laid out the stack, and `&mut self` means that it is free.
        let code = unsafe { switch::enter(call, program.entry(), top, erased, handlers) };
        self.watch.end();

        match code {
            exit::DONE => Ok(Step::Done),
            exit::PENDING => Ok(context.pause),
            _ => context.ending.ok_or_else(|| watch::raised(top).unwrap_or(Fault::BadCall)),
        }
    }
}
