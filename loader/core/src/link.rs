//! Reads the dynamic segment: exports, imports and relocations.

use alloc::vec::Vec;

use goblin::elf::{ProgramHeader, RelocSection, Sym, Symtab};
use goblin::elf::{dynamic as dt, program_header::PT_DYNAMIC, reloc, sym};

use crate::elf::{ELF64, Segment, read};
use crate::{LoadError, calls};

const SYMBOL_BYTES: u64 = 24;
const MAX_SYMBOLS: u64 = 1024;
const MAX_SHOWN_NAME_BYTES: usize = 128;
/// Packed relative relocations, which the builder never asks for.
const DT_RELR: u64 = 36;
const BAD_TABLE: LoadError = LoadError::Malformed("a dynamic table is missing or out of bounds");

/// Eight bytes to write once the image's address is known.
pub(crate) struct Fixup {
    pub address: usize,
    pub value: u64,
    /// Whether `value` counts from the start of the image.
    pub relative: bool,
}

pub(crate) struct Linkage<'a> {
    symbols: Vec<(&'a [u8], Sym)>,
    relocations: [&'a [u8]; 2],
}

impl<'a> Linkage<'a> {
    pub fn parse(headers: &[ProgramHeader], segments: &[Segment<'a>]) -> Result<Self, LoadError> {
        let tags = tags(headers, segments)?;
        let tag = |wanted| tags.iter().find(|(tag, _)| *tag == wanted).map(|&(_, value)| value);
        let table = |address, len| match tag(address) {
            Some(address) => read(segments, address, tag(len).ok_or(BAD_TABLE)?).ok_or(BAD_TABLE),
            None => Ok(&[][..]),
        };
        let names = table(dt::DT_STRTAB, dt::DT_STRSZ)?;
        let count = symbol_count(segments, tag(dt::DT_HASH), tag(dt::DT_GNU_HASH))
            .filter(|count| *count <= MAX_SYMBOLS)
            .ok_or(BAD_TABLE)?;
        let symbols = tag(dt::DT_SYMTAB)
            .and_then(|address| read(segments, address, count * SYMBOL_BYTES))
            .and_then(|bytes| Symtab::parse(bytes, 0, count as usize, ELF64).ok())
            .ok_or(BAD_TABLE)?;
        let named = |symbol: Sym| {
            let name = names.get(symbol.st_name..).ok_or(BAD_TABLE)?;
            let name = &name[..name.len().min(MAX_SHOWN_NAME_BYTES)];
            Ok((name.split(|byte| *byte == 0).next().unwrap_or(name), symbol))
        };
        Ok(Self {
            symbols: symbols.iter().map(named).collect::<Result<_, _>>()?,
            relocations: [
                table(dt::DT_RELA, dt::DT_RELASZ)?,
                table(dt::DT_JMPREL, dt::DT_PLTRELSZ)?,
            ],
        })
    }

    /// The address of an exported symbol.
    pub fn export(&self, wanted: &'static str) -> Result<u64, LoadError> {
        self.symbols
            .iter()
            .find(|(name, symbol)| symbol.st_shndx != 0 && *name == wanted.as_bytes())
            .map(|(_, symbol)| symbol.st_value)
            .ok_or(LoadError::MissingExport(wanted))
    }

    pub fn fixups(&self, segments: &[Segment]) -> Result<Vec<Fixup>, LoadError> {
        let image_end = segments.last().map_or(0, |segment| segment.addresses.end as u64);
        let mut fixups = Vec::new();
        for table in self.relocations {
            let table = RelocSection::parse(table, 0, table.len(), true, ELF64);
            for relocation in table.map_err(|_| BAD_TABLE)?.iter() {
                let addend = relocation.r_addend.unwrap_or(0) as u64;
                let (value, relative) = match relocation.r_type {
                    reloc::R_X86_64_RELATIVE => (0, true),
                    reloc::R_X86_64_GLOB_DAT | reloc::R_X86_64_JUMP_SLOT | reloc::R_X86_64_64 => {
                        self.symbol(relocation.r_sym)?
                    }
                    other => return Err(LoadError::Relocation(other)),
                };
                let value = value.wrapping_add(addend);
                if if relative { value > image_end } else { addend != 0 } {
                    return Err(LoadError::Malformed("a relocation points out of bounds"));
                }
                let address = relocation.r_offset as usize;
                let holds = |segment: &Segment| {
                    segment.addresses.contains(&address) && address + 8 <= segment.addresses.end
                };
                if !segments.iter().any(|segment| segment.relocatable && holds(segment)) {
                    return Err(LoadError::Malformed("a relocation is outside its data"));
                }
                fixups.push(Fixup { address, value, relative });
            }
        }
        Ok(fixups)
    }

    /// A symbol's address, and whether that counts from the start of the image.
    fn symbol(&self, index: usize) -> Result<(u64, bool), LoadError> {
        let (name, symbol) = self.symbols.get(index).ok_or(BAD_TABLE)?;
        if symbol.st_type() == sym::STT_GNU_IFUNC {
            return Err(LoadError::Constructor);
        }
        if symbol.st_shndx != 0 {
            return Ok((symbol.st_value, true));
        }
        let name = alloc::string::String::from_utf8_lossy(name);
        match calls::resolve(&name) {
            Some(address) => Ok((address as u64, false)),
            None => Err(LoadError::Import(name.into())),
        }
    }
}

/// The dynamic segment's tags and values, if none asks for more than relocation.
fn tags(headers: &[ProgramHeader], segments: &[Segment]) -> Result<Vec<(u64, u64)>, LoadError> {
    let header = headers.iter().find(|header| header.p_type == PT_DYNAMIC).ok_or(BAD_TABLE)?;
    let (words, _) = read(segments, header.p_vaddr, header.p_filesz).ok_or(BAD_TABLE)?.as_chunks();
    words
        .chunks_exact(2)
        .map(|pair| (u64::from_le_bytes(pair[0]), u64::from_le_bytes(pair[1])))
        .take_while(|(tag, _)| *tag != dt::DT_NULL)
        .map(|(tag, value)| match tag {
            dt::DT_NEEDED => Err(LoadError::Library),
            dt::DT_INIT | dt::DT_INIT_ARRAY | dt::DT_PREINIT_ARRAY => Err(LoadError::Constructor),
            dt::DT_FINI | dt::DT_FINI_ARRAY => Err(LoadError::Constructor),
            dt::DT_TEXTREL => Err(LoadError::WritableCode),
            dt::DT_REL | DT_RELR => Err(LoadError::Malformed("its relocations are not RELA")),
            _ => Ok((tag, value)),
        })
        .collect()
}

/// ELF gives the number of dynamic symbols only through one of its two hash tables.
fn symbol_count(segments: &[Segment], hash: Option<u64>, gnu_hash: Option<u64>) -> Option<u64> {
    let word = |table: u64, index: u64| {
        let bytes = read(segments, table.checked_add(4 * index)?, 4)?;
        Some(u64::from(u32::from_le_bytes(bytes.try_into().ok()?)))
    };
    if let Some(table) = hash {
        return word(table, 1);
    }
    let table = gnu_hash?;
    let (bucket_count, first_hashed) = (word(table, 0)?, word(table, 1)?);
    let buckets = 4 + 2 * word(table, 2)?;
    let last_chain = (0..bucket_count.min(MAX_SYMBOLS))
        .try_fold(0, |last, bucket| Some(word(table, buckets + bucket)?.max(last)))?;
    if last_chain < first_hashed {
        return Some(first_hashed);
    }
    // The low bit marks the last symbol of a chain.
    let ends = |index: &u64| {
        word(table, buckets + bucket_count + index - first_hashed).is_some_and(|hash| hash & 1 == 1)
    };
    (last_chain..MAX_SYMBOLS).find(ends).map(|last| last + 1)
}
