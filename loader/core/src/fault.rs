//! The ways a slice can end.

/// How one slice ended. After `Failed` or `Stopped`, [`Invocation::message`] has the caller's text.
///
/// [`Invocation::message`]: crate::Invocation::message
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Step {
    /// The function returned `Ok`: commit.
    Done,
    /// The function returned an application error: discard its writes.
    Failed,
    /// Its time slice was spent: poll it again when its turn comes.
    Yielded,
    /// The host answered a read with "wait": poll it again once the records are here.
    Waiting,
    /// It was ended by force: discard its writes.
    Stopped(Fault),
}

/// Why an invocation was ended by force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Fault {
    /// The invocation's message goes on with the file, the line and the panic's own text.
    #[error("the extension panicked")]
    Panic,
    #[error("the extension overran the watchdog budget without yielding")]
    Overrun,
    #[error("stack overflow in the extension")]
    StackOverflow,
    #[error("CPU fault in the extension: {0}")]
    Cpu(CpuFault),
    #[error("the extension exhausted its arena")]
    ArenaExhausted,
    #[error("the host has no memory left for the extension's arena")]
    OutOfMemory,
    #[error("the extension awaited a future that never wakes")]
    NeverWakes,
    #[error("the extension broke the rules of the ABI")]
    BadCall,
    #[error("{0}")]
    Host(Stop),
}

/// Why a [`Host`](crate::Host) ended an invocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Stop {
    #[error("the extension used a handle that it does not hold")]
    BadHandle,
    #[error("the extension's reply is too large")]
    ReplyTooLarge,
    #[error("the extension's write set is too large")]
    WriteSetTooLarge,
    #[error("the extension's read set is too large")]
    ReadSetTooLarge,
    #[error("the invocation conflicted with another write")]
    Conflict,
    #[error("the tenant's memory quota is full")]
    Quota,
    /// For a reason that the host keeps to itself.
    #[error("the host ended the invocation")]
    Other,
}

/// The kinds of CPU exception.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum CpuFault {
    #[error("bad memory access")]
    Memory,
    #[error("illegal instruction")]
    Instruction,
    #[error("arithmetic exception")]
    Arithmetic,
    #[error("breakpoint")]
    Breakpoint,
}
