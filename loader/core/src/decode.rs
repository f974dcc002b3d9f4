//! Decodes all of an extension's code, and refuses what plain computation has no need of.
//!
//! The rule is a list of what is allowed: the baseline x86-64 instruction sets, less their system
//! instructions. Timers, protection keys, random numbers and every later set are refused by being
//! absent from it. Direct jumps must land on decoded instructions. Indirect ones are not followed,
//! so this backs up the builder and does not replace it.

use alloc::{format, vec};

use iced_x86::{CpuidFeature as Set, Decoder, DecoderOptions, FlowControl};
use iced_x86::{Instruction, Mnemonic as M, OpKind, Register};

use crate::LoadError;

const ALLOWED_SETS: &[Set] = &[
    Set::INTEL8086,
    Set::INTEL186,
    Set::INTEL286,
    Set::INTEL386,
    Set::INTEL486,
    Set::X64,
    Set::CMOV,
    Set::CX8,
    Set::MULTIBYTENOP,
    Set::PAUSE,
    Set::SSE,
    Set::SSE2,
    // `tzcnt`, which compilers emit for every x86-64 because older ones run it as `bsf`.
    Set::BMI1,
    // `endbr64`, a no-op that some linkers put in their stubs.
    Set::CET_IBT,
];

/// Members of the allowed sets that read system state, or change state that the worker relies on.
#[rustfmt::skip]
const REFUSED: &[M] = &[
    M::Int, M::Int1, M::Iret, M::Iretd, M::Iretq, M::Retf, M::Popf, M::Popfq, M::Std, M::Ldmxcsr,
    M::Sgdt, M::Sidt, M::Sldt, M::Smsw, M::Str, M::Lar, M::Lsl, M::Verr, M::Verw, M::Lfs, M::Lgs,
    M::Lss, M::Swapgs, M::Wait,
];

/// Checks `code`, which is mapped at `base` and entered at `entry`.
pub(crate) fn check(code: &[u8], base: u64, entry: u64) -> Result<(), LoadError> {
    let mut starts = vec![false; code.len()];
    let mut targets = vec![entry];
    for instruction in Decoder::with_ip(64, code, base, DecoderOptions::NONE) {
        if !allowed(&instruction) {
            let name = format!("{:?}", instruction.mnemonic()).to_ascii_lowercase();
            return Err(LoadError::Instruction { address: instruction.ip(), name });
        }
        starts[(instruction.ip() - base) as usize] = true;
        if instruction.op0_kind() == OpKind::NearBranch64 {
            targets.push(instruction.near_branch64());
        }
    }
    // A switch's impossible cases may jump just past the last function, onto the `int3` padding.
    let lands = |target: &u64| match target.checked_sub(base).map(|offset| offset as usize) {
        Some(offset) => starts.get(offset).copied().unwrap_or(offset == code.len()),
        None => false,
    };
    targets.into_iter().find(|target| !lands(target)).map_or(Ok(()), |at| Err(LoadError::Jump(at)))
}

fn allowed(instruction: &Instruction) -> bool {
    let special_register = (0..instruction.op_count()).any(|operand| {
        let register = instruction.op_register(operand);
        instruction.op_kind(operand) == OpKind::Register && !register.is_gpr() && !register.is_xmm()
    });
    !instruction.is_invalid()
        && !instruction.is_privileged()
        && instruction.cpuid_features().iter().all(|set| ALLOWED_SETS.contains(set))
        && !REFUSED.contains(&instruction.mnemonic())
        && !special_register
        && !matches!(instruction.segment_prefix(), Register::FS | Register::GS)
        && !instruction.is_call_far_indirect()
        && !instruction.is_jmp_far_indirect()
        && instruction.flow_control() != FlowControl::XbeginXabortXend
}
