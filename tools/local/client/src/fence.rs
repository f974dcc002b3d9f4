//! Closes the shared mappings outside library calls, with one protection key for the whole process.
#![allow(unsafe_code)]

use std::arch::asm;
use std::io;
use std::sync::LazyLock;

use skelf_local_link::Mapping;

const DISABLE_ACCESS: libc::c_long = 1;

/// Threads that exist already, and signal handlers, start with every key but 0 closed.
static KEY: LazyLock<Option<u32>> = LazyLock::new(|| {
    // SAFETY: the call touches no memory.
    u32::try_from(unsafe { libc::syscall(libc::SYS_pkey_alloc, 0 as libc::c_long, DISABLE_ACCESS) })
        .ok()
});

/// Whether this process has a protection key for the library.
pub fn has_protection_keys() -> bool {
    KEY.is_some()
}

/// Puts `mapping` behind the key, if there is one.
pub(crate) fn enclose(mapping: Mapping) -> io::Result<Mapping> {
    let Some(key) = *KEY else { return Ok(mapping) };
    let access = libc::PROT_READ | if mapping.is_writable() { libc::PROT_WRITE } else { 0 };
    let (access, key) = (libc::c_long::from(access), libc::c_long::from(key));
    // SAFETY: the range is the mapping's own, and the library touches it only with a `Gate` open.
    let status = unsafe {
        libc::syscall(libc::SYS_pkey_mprotect, mapping.start(), mapping.bytes(), access, key)
    };
    if status == 0 { Ok(mapping) } else { Err(io::Error::last_os_error()) }
}

/// While it lives, this thread can reach the mappings. It holds the rights to go back to.
pub(crate) struct Gate(Option<u32>);

impl Gate {
    #[inline]
    pub fn open() -> Gate {
        Gate(KEY.map(|key| {
            let rights: u32;
            // SAFETY: the kernel gave out a key, so the instruction exists.
            unsafe { asm!("rdpkru", in("ecx") 0, out("eax") rights, out("edx") _, options(nomem, nostack)) };
            set_rights(rights & !(0b11 << (2 * key)));
            rights
        }))
    }
}

impl Drop for Gate {
    #[inline]
    fn drop(&mut self) {
        if let Some(rights) = self.0 {
            set_rights(rights);
        }
    }
}

#[inline]
fn set_rights(rights: u32) {
    // SAFETY: only the library's own key changes. Without `nomem`, no access moves across this.
    unsafe { asm!("wrpkru", in("eax") rights, in("ecx") 0, in("edx") 0, options(nostack)) };
}
