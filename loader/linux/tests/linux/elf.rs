//! Writes small shared objects, including ones that no compiler would.
//!
//! Page 0 holds the headers and tables, page 1 the code, and page 2 the dynamic tags and one slot for
//! each import. File offsets equal addresses.

use skelf_loader::{Artifact, LoadError, Program, abi};
use skelf_loader_linux::Linux;

pub const CODE: u64 = 0x1000;
pub const DATA: u64 = 0x2000;
pub const SLOTS: u64 = 0x2200;
const HASH: u64 = 0x300;
const VERSION: u64 = 0x310;
const SYMBOLS: u64 = 0x400;
const NAMES: u64 = 0x800;
const RELOCATIONS: u64 = 0xc00;

pub const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_GNU_RELRO: u32 = 0x6474_e552;
const GLOB_DAT: u64 = 6;

/// `xor eax, eax; ret`
pub const DONE: &[u8] = &[0x31, 0xc0, 0xc3];

#[derive(Clone, Copy)]
pub struct Header {
    pub kind: u32,
    /// Read 4, write 2, execute 1.
    pub flags: u32,
    pub address: u64,
    pub file_len: u64,
    pub len: u64,
}

#[derive(Clone)]
pub struct Elf {
    pub code: Vec<u8>,
    pub entry: u64,
    pub abi_version: u32,
    pub imports: Vec<&'static str>,
    /// Read-only data, code, relocated data, the dynamic segment, and the range to seal.
    pub headers: Vec<Header>,
    pub tags: Vec<[u64; 2]>,
    /// Address, type and addend.
    pub relocations: Vec<[u64; 3]>,
}

impl Elf {
    pub fn new() -> Self {
        let header =
            |kind, flags, address, len| Header { kind, flags, address, file_len: len, len };
        let headers = vec![
            header(PT_LOAD, 4, 0, 0x1000),
            header(PT_LOAD, 5, CODE, 0x200),
            header(PT_LOAD, 6, DATA, 0x300),
            header(PT_DYNAMIC, 6, DATA, 0x200),
            header(PT_GNU_RELRO, 4, DATA, 0x300),
        ];
        let (code, imports, tags, relocations) = Default::default();
        Self { code, entry: CODE, abi_version: abi::VERSION, imports, headers, tags, relocations }
    }

    pub fn code(mut self, code: &[u8]) -> Self {
        self.code.extend(code);
        self
    }

    /// Appends `call [rip + slot]`.
    pub fn call(mut self, import: &'static str) -> Self {
        if !self.imports.contains(&import) {
            self.imports.push(import);
        }
        let slot =
            SLOTS + 8 * self.imports.iter().position(|known| *known == import).unwrap() as u64;
        let distance = (slot - (CODE + self.code.len() as u64 + 6)) as u32;
        self.code(&[0xff, 0x15]).code(&distance.to_le_bytes())
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut file = vec![0; 0x2300];
        let mut put =
            |at: u64, bytes: &[u8]| file[at as usize..][..bytes.len()].copy_from_slice(bytes);
        let words = |words: &[u64]| words.iter().flat_map(|w| w.to_le_bytes()).collect::<Vec<_>>();

        put(0, b"\x7fELF\x02\x01\x01");
        put(16, &[3, 0, 62, 0, 1, 0, 0, 0]);
        put(32, &[64]);
        put(52, &[64, 0, 56, 0, self.headers.len() as u8]);
        for (h, at) in self.headers.iter().zip((64..).step_by(56)) {
            let kind = u64::from(h.kind) | u64::from(h.flags) << 32;
            put(at, &words(&[kind, h.address, h.address, h.address, h.file_len, h.len, 8]));
        }
        put(VERSION, &self.abi_version.to_le_bytes());
        put(CODE, &[0xcc; 0x200]);
        put(CODE, &self.code);

        let exports = [("", 0), (abi::ENTRY_SYMBOL, self.entry), (abi::VERSION_SYMBOL, VERSION)];
        let symbols = exports.into_iter().chain(self.imports.iter().map(|name| (*name, 0)));
        let mut names = String::new();
        for ((name, address), at) in symbols.zip((SYMBOLS..).step_by(24)) {
            let (global, section) = (0x10 << 32, u64::from(address != 0) << 48);
            put(at, &words(&[names.len() as u64 | global | section, address]));
            names.extend([name, "\0"]);
        }
        put(NAMES, names.as_bytes());
        put(HASH + 4, &[3 + self.imports.len() as u8]);

        let slots =
            (0..self.imports.len() as u64).map(|i| [SLOTS + 8 * i, (3 + i) << 32 | GLOB_DAT, 0]);
        let relocations: Vec<_> = slots.chain(self.relocations.iter().copied()).flatten().collect();
        put(RELOCATIONS, &words(&relocations));
        let (names_len, relocations_len) = (names.len() as u64, 8 * relocations.len() as u64);
        let tags =
            [4, HASH, 5, NAMES, 10, names_len, 6, SYMBOLS, 7, RELOCATIONS, 8, relocations_len];
        put(DATA, &words(&[&tags, self.tags.as_flattened()].concat()));
        file
    }

    pub fn load(&self) -> Result<Program, LoadError> {
        Program::load(&Artifact::sign("handmade", &["f"], &self.bytes(), &[1; 32]).unwrap(), &Linux)
    }
}
