//! Randomness from the processor. There is no weaker fallback.
#![allow(unsafe_code)]

use core::arch::x86_64::{__cpuid, __cpuid_count, _rdrand64_step, _rdseed64_step};

const TRIES_MAX: usize = 10_000;

/// 32 fresh bytes from RDSEED, or from RDRAND where that is missing or drained.
pub fn seed() -> Result<[u8; 32], &'static str> {
    let has_rdseed = __cpuid(0).eax >= 7 && __cpuid_count(7, 0).ebx & 1 << 18 != 0;
    let has_rdrand = __cpuid(1).ecx & 1 << 30 != 0;
    if !has_rdseed && !has_rdrand {
        return Err("the processor has neither RDSEED nor RDRAND to make keys from; \
                    in a virtual machine, choose the host's CPU model");
    }
    let mut seed = [0; 32];
    for part in seed.as_chunks_mut::<8>().0 {
        // SAFETY: CPUID reports the instruction.
        let from_rdseed = || draw(|word| unsafe { _rdseed64_step(word) });
        // SAFETY: as above.
        let from_rdrand = || draw(|word| unsafe { _rdrand64_step(word) });
        let word = has_rdseed.then(from_rdseed).flatten();
        let word = word.or_else(|| has_rdrand.then(from_rdrand).flatten());
        *part = word.ok_or("the processor's random number generator is broken")?.to_le_bytes();
    }
    Ok(seed)
}

/// Some faulty processors report success with all zeros or all ones.
fn draw(step: impl Fn(&mut u64) -> i32) -> Option<u64> {
    (0..TRIES_MAX).find_map(|_| {
        let mut word = 0;
        (step(&mut word) == 1 && word != 0 && word != u64::MAX).then_some(word)
    })
}
