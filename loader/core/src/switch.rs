//! Moves between the worker's stack and the extension's.
//!
//! ```text
//! multiple of STACK_BYTES -> | guard | ...extension frames, growing down | address of the Watch |
//! ```
//!
//! An import finds its runner by rounding the stack pointer up, so it needs no thread-local and the
//! extension needs no writable data. It then runs on the worker's stack, below `enter`'s frame.
#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::mem::offset_of;

use skelf_abi::Call;

use crate::Watch;

/// The size and alignment of an extension stack, guard included.
pub(crate) const STACK_BYTES: usize = 512 << 10;
/// Rust probes every page of a large frame, so no frame can step over this.
pub(crate) const GUARD_BYTES: usize = 16 << 10;
/// Kept at the top for the address of the `Watch`, and for alignment.
pub(crate) const TOP_BYTES: usize = 16;
/// What `enter` returns for a slice that was abandoned.
const ABANDONED: u32 = u32::MAX;

/// Calls `entry(call)` on the stack whose frames start at `top`.
///
/// # Safety
///
/// 1. `entry` is the entry point of a mapped program, and `call` belongs to that program.
/// 2. The stack is laid out as above, for `watch`, and is not in use.
/// 3. `watch.context` points to a `Context` that outlives the call.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn enter(
    call: *mut Call,
    entry: usize,
    top: usize,
    watch: *const Watch,
) -> u32 {
    naked_asm!(
        "push rbp; push rbx; push r12; push r13; push r14; push r15; push rax",
        "mov [rcx + {host_rsp}], rsp",
        "mov rbx, rsp",
        "mov rsp, rdx",
        "call rsi",
        "mov rsp, rbx",
        "pop rcx; pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "ret",
        host_rsp = const offset_of!(Watch, host_rsp),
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

/// The address of an import that runs `$handler(context, [five argument registers])` on the
/// worker's stack, then returns to the extension unless the slice must end.
macro_rules! gate {
    ($handler:path) => {{
        extern "C" fn serve(a: u64, b: u64, c: u64, d: u64, e: u64, watch: &$crate::Watch) -> u64 {
            let context = watch.context.load(core::sync::atomic::Ordering::Relaxed);
            // SAFETY: `enter` requires a live context, and nothing else uses it during a slice.
            let context = unsafe { &mut *(context as *mut $crate::calls::Context<'_>) };
            // SAFETY: the builder vouches that the extension passes what the ABI declares.
            unsafe { $handler(context, [a, b, c, d, e]) }.unwrap_or_else(|ending| {
                context.ending = Some(ending);
                watch.stop_after_call();
                0
            })
        }

        #[unsafe(naked)]
        unsafe extern "C" fn gate() {
            core::arch::naked_asm!(
                "mov rax, rsp",
                "mov r9, rsp",
                "or r9, {last_byte}",
                "mov r9, [r9 - 7]",
                "mov rsp, [r9 + {host_rsp}]",
                "push rax; push r9",
                "call {serve}",
                "pop r9; pop rcx",
                // Switch first: an interrupt then either sees the extension's stack or is seen here.
                "mov rsp, rcx",
                "cmp dword ptr [r9 + {stop}], 0",
                "jne 2f",
                "ret",
                "2: mov rsp, [r9 + {host_rsp}]",
                "jmp {abandon}",
                last_byte = const $crate::switch::STACK_BYTES - 1,
                host_rsp = const core::mem::offset_of!($crate::Watch, host_rsp),
                stop = const core::mem::offset_of!($crate::Watch, stop),
                serve = sym serve,
                abandon = sym $crate::switch::abandon,
            )
        }
        gate as *const () as usize
    }};
}
pub(crate) use gate;
