//! Moves between the worker's stack and the extension's.
//!
//! ```text
//! multiple of STACK_BYTES -> | guard | ...extension frames, growing down | Top |
//! ```
//!
//! An import finds its runner by rounding the stack pointer up, so it needs no thread-local and the
//! extension needs no writable data. It then runs on the worker's stack, below `enter`'s frame.
#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::ffi::c_void;
use core::mem::offset_of;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use skelf_abi::Call;

/// The size and alignment of an extension stack, guard included.
pub(crate) const STACK_BYTES: usize = 512 << 10;
/// Rust probes every page of a large frame, so no frame can step over this.
pub(crate) const GUARD_BYTES: usize = 16 << 10;
/// What `enter` returns for a slice that was abandoned.
const ABANDONED: u32 = u32::MAX;
/// In `Top::stop`: the running store call has been interrupted, but the slice may go on.
pub(crate) const INTERRUPTED: u32 = 1 << 30;

/// Serves one import: its five argument registers, then the context.
pub(crate) type Handler = unsafe extern "C" fn(u64, u64, u64, u64, u64, *mut c_void) -> u64;

/// The last bytes of an extension stack: what a gate needs, each one load away. Only the worker
/// touches it, from its own code or from an interrupt handler.
#[repr(C, align(16))]
pub(crate) struct Top {
    /// Where the worker's own stack was when it entered the extension.
    pub host_rsp: AtomicUsize,
    context: AtomicUsize,
    handlers: AtomicUsize,
    /// Zero, [`INTERRUPTED`], or why the slice must end. Checked on the way back from every import.
    pub stop: AtomicU32,
}

/// Calls `entry(call)` on the stack below `top`.
///
/// # Safety
///
/// 1. `entry` is the entry point of a mapped program, and `call` belongs to that program.
/// 2. The stack is laid out as above, and is not in use.
/// 3. `handlers` has one for each gate, and `context` is what they expect.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn enter(
    call: *mut Call,
    entry: usize,
    top: &Top,
    context: *mut c_void,
    handlers: *const Handler,
) -> u32 {
    naked_asm!(
        "push rbp; push rbx; push r12; push r13; push r14; push r15; push rax",
        "mov [rdx + {host_rsp}], rsp",
        "mov [rdx + {context}], rcx",
        "mov [rdx + {handlers}], r8",
        "mov rbx, rsp",
        "mov rsp, rdx",
        "call rsi",
        "mov rsp, rbx",
        "pop rcx; pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "ret",
        host_rsp = const offset_of!(Top, host_rsp),
        context = const offset_of!(Top, context),
        handlers = const offset_of!(Top, handlers),
    )
}

/// Returns from `enter` without the extension's help.
///
/// # Safety
///
/// Jumped to, never called, with the stack pointer that `enter` saved.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn abandon() {
    naked_asm!(
        // A backward `memmove` may have been cut off.
        "cld",
        "mov eax, {abandoned}",
        "pop rcx; pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "ret",
        abandoned = const ABANDONED,
    )
}

/// What an import is linked to. It runs handler `INDEX` on the worker's stack, then returns to the
/// extension unless the slice must end.
///
/// # Safety
///
/// Called only by an extension, during `enter`.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn gate<const INDEX: usize>() {
    naked_asm!(
        "push rbx",
        "mov rbx, rsp",
        "mov rax, rsp",
        "or rax, {last_byte}",
        "mov r9, [rax + {context}]",
        "mov rsp, [rax + {host_rsp}]",
        "mov rax, [rax + {handlers}]",
        "call [rax + 8 * {index}]",
        // Switch first: an interrupt then either sees the extension's stack or is seen here.
        "mov rsp, rbx",
        "or rbx, {last_byte}",
        "cmp dword ptr [rbx + {stop}], 0",
        "jne 2f",
        "pop rbx",
        "ret",
        "2: cmp dword ptr [rbx + {stop}], {interrupted}",
        "jne 3f",
        "mov dword ptr [rbx + {stop}], 0",
        "pop rbx",
        "ret",
        "3: mov rsp, [rbx + {host_rsp}]",
        "jmp {abandon}",
        index = const INDEX,
        interrupted = const INTERRUPTED,
        last_byte = const STACK_BYTES - 1,
        host_rsp = const from_last_byte(offset_of!(Top, host_rsp)),
        context = const from_last_byte(offset_of!(Top, context)),
        handlers = const from_last_byte(offset_of!(Top, handlers)),
        stop = const from_last_byte(offset_of!(Top, stop)),
        abandon = sym abandon,
    )
}

const fn from_last_byte(offset: usize) -> isize {
    offset as isize + 1 - size_of::<Top>() as isize
}
