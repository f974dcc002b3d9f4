//! What the server asks of Linux: memory, cores and descriptors.
#![allow(unsafe_code)]

use std::{io, mem, ptr};

use skelf_table::Region;

const HUGE_PAGE: usize = 2 << 20;

struct Mapping {
    address: usize,
    len: usize,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the region that owned this mapping is gone.
        unsafe { libc::munmap(self.address as *mut libc::c_void, self.len) };
    }
}

/// Anonymous memory for tenants, in transparent huge pages where the system allows them. It costs
/// nothing until it is used.
pub fn tenant_memory(bytes: usize) -> io::Result<Region> {
    let len = bytes.saturating_add(HUGE_PAGE);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new mapping touches no existing memory.
    let base = unsafe {
        libc::mmap(ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
    };
    if base == libc::MAP_FAILED {
        return Err(io::Error::other(format!(
            "cannot map {} MiB: {}",
            bytes >> 20,
            io::Error::last_os_error()
        )));
    }
    let start = base.cast::<u8>().map_addr(|address| address.next_multiple_of(HUGE_PAGE));
    // SAFETY: the advice changes no contents, and the aligned range lies in a mapping that the region owns.
    unsafe {
        libc::madvise(base, len, libc::MADV_HUGEPAGE);
        libc::madvise(base, len, libc::MADV_DONTDUMP);
        Ok(Region::new(start, bytes, Mapping { address: base.expose_provenance(), len }))
    }
}

/// The CPUs that this thread may run on.
pub(crate) fn allowed_cpus() -> Vec<usize> {
    // SAFETY: all zeros is an empty set, and the size and indexes are the set's own.
    unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

/// Keeps this thread on one of [`allowed_cpus`]. If that fails, it only runs less steadily.
pub(crate) fn pin(cpu: usize) {
    // SAFETY: as in `allowed_cpus`.
    unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set);
    }
}

/// Lifts the limit on open files, which is often 1,024, as far as this process may.
pub(crate) fn allow_many_connections() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls are given a live struct.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

/// The CPU's time-stamp counter.
#[inline]
pub(crate) fn cycles() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}
