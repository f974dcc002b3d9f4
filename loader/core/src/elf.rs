//! Checks an extension's shared object and lays it out in memory.
//!
//! Only program headers and the dynamic segment count; section headers are never read.

use alloc::{string::String, vec::Vec};
use core::ops::Range;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::{Elf, ProgramHeader, header, program_header as ph};
use skelf_abi as abi;

use crate::link::{Fixup, Linkage};
use crate::{Access, PAGE_BYTES, decode};

/// The most address space that one program may span.
const MAX_IMAGE_BYTES: usize = 16 << 20;
const MAX_PROGRAM_HEADERS: u16 = 16;
const INT3: u8 = 0xcc;
pub(crate) const ELF64: Ctx = Ctx { container: Container::Big, le: Endian::Little };

/// Why an extension's code was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum LoadError {
    #[error("the extension's ELF is malformed: {0}")]
    Malformed(&'static str),
    #[error("the extension was built for ABI version {0}, and this host has {v}", v = abi::VERSION)]
    AbiVersion(u32),
    #[error("the extension spans more than {MAX_IMAGE_BYTES} bytes")]
    TooLarge,
    #[error("the extension has writable data, such as a static that can change")]
    WritableData,
    #[error("the extension has memory that is both writable and executable")]
    WritableCode,
    #[error("the extension has thread-local storage")]
    ThreadLocal,
    #[error("the extension has constructors or destructors")]
    Constructor,
    #[error("the extension needs another shared library")]
    Library,
    #[error("the extension imports {0:?}, which is not on the list of imports")]
    Import(String),
    #[error("the extension does not export `{0}`")]
    MissingExport(&'static str),
    #[error("the extension has a relocation of unsupported type {0}")]
    Relocation(u32),
    #[error("the extension has a forbidden instruction at {address:#x}: {name}")]
    Instruction { address: u64, name: String },
    #[error("the extension jumps to {0:#x}, which is not the start of an instruction")]
    Jump(u64),
    #[error("there is no memory to map the extension or its stack")]
    OutOfMemory,
}

/// A loadable segment. `addresses` is relative to the start of the image.
pub(crate) struct Segment<'a> {
    pub addresses: Range<usize>,
    /// Its first bytes. The rest are zeros.
    pub bytes: &'a [u8],
    pub executable: bool,
    /// Whether relocations may change it.
    pub relocatable: bool,
}

impl Segment<'_> {
    fn pages(&self) -> Range<usize> {
        self.addresses.start / PAGE_BYTES * PAGE_BYTES
            ..self.addresses.end.next_multiple_of(PAGE_BYTES)
    }
}

/// The `len` bytes that the file puts at `address`.
pub(crate) fn read<'a>(segments: &[Segment<'a>], address: u64, len: u64) -> Option<&'a [u8]> {
    segments.iter().find_map(|segment| {
        let offset = (address as usize).checked_sub(segment.addresses.start)?;
        segment.bytes.get(offset..)?.get(..len as usize)
    })
}

/// A shared object that has passed every check.
pub(crate) struct Image<'a> {
    /// In rising order, with no page in two of them.
    segments: Vec<Segment<'a>>,
    fixups: Vec<Fixup>,
    pub entry: usize,
}

impl<'a> Image<'a> {
    pub fn parse(elf: &'a [u8]) -> Result<Self, LoadError> {
        let headers = program_headers(elf)?;
        let segments = segments(elf, &headers)?;
        let linkage = Linkage::parse(&headers, &segments)?;

        let version = read(&segments, linkage.export(abi::VERSION_SYMBOL)?, 4)
            .and_then(|bytes| bytes.try_into().ok())
            .map(u32::from_le_bytes)
            .ok_or(LoadError::Malformed("its ABI version is out of bounds"))?;
        if version != abi::VERSION {
            return Err(LoadError::AbiVersion(version));
        }
        let fixups = linkage.fixups(&segments)?;
        let entry = linkage.export(abi::ENTRY_SYMBOL)?;
        let mut executable = segments.iter().filter(|segment| segment.executable);
        let (Some(code), None) = (executable.next(), executable.next()) else {
            return Err(LoadError::Malformed("it must have exactly one code segment"));
        };
        decode::check(code.bytes, code.addresses.start as u64, entry)?;
        Ok(Self { segments, fixups, entry: entry as usize })
    }

    pub fn len(&self) -> usize {
        self.segments.last().map_or(0, |segment| segment.pages().end)
    }

    /// Fills `len()` zeroed bytes, relocated for where they are.
    pub fn write(&self, pages: &mut [u8]) {
        for segment in &self.segments {
            if segment.executable {
                pages[segment.pages()].fill(INT3);
            }
            pages[segment.addresses.start..][..segment.bytes.len()].copy_from_slice(segment.bytes);
        }
        let base = pages.as_ptr() as u64;
        for fixup in &self.fixups {
            let value = fixup.value.wrapping_add(if fixup.relative { base } else { 0 });
            pages[fixup.address..][..8].copy_from_slice(&value.to_le_bytes());
        }
    }

    /// The steps that seal the image: all of it read-only, then the code executable.
    pub fn protections(&self) -> impl Iterator<Item = (Range<usize>, Access)> {
        let code = self.segments.iter().filter(|segment| segment.executable);
        [(0..self.len(), Access::Read)]
            .into_iter()
            .chain(code.map(|segment| (segment.pages(), Access::Execute)))
    }
}

fn program_headers(elf: &[u8]) -> Result<Vec<ProgramHeader>, LoadError> {
    let header = Elf::parse_header(elf).map_err(|_| LoadError::Malformed("it has no header"))?;
    if header.e_ident[header::EI_CLASS] != header::ELFCLASS64
        || header.e_ident[header::EI_DATA] != header::ELFDATA2LSB
        || header.e_machine != header::EM_X86_64
        || header.e_type != header::ET_DYN
    {
        return Err(LoadError::Malformed("it is not an x86-64 shared object"));
    }
    let bad_table = LoadError::Malformed("its program headers are out of bounds");
    if header.e_phnum > MAX_PROGRAM_HEADERS
        || usize::from(header.e_phentsize) != ProgramHeader::size(ELF64)
    {
        return Err(bad_table);
    }
    ProgramHeader::parse(elf, header.e_phoff as usize, header.e_phnum.into(), ELF64)
        .map_err(|_| bad_table)
}

fn addresses(header: &ProgramHeader) -> Result<Range<usize>, LoadError> {
    let end = header.p_vaddr.checked_add(header.p_memsz).ok_or(LoadError::TooLarge)? as usize;
    if end > MAX_IMAGE_BYTES { Err(LoadError::TooLarge) } else { Ok(header.p_vaddr as usize..end) }
}

fn segments<'a>(elf: &'a [u8], headers: &[ProgramHeader]) -> Result<Vec<Segment<'a>>, LoadError> {
    let mut read_only_later = 0..0;
    for header in headers {
        match header.p_type {
            ph::PT_TLS => return Err(LoadError::ThreadLocal),
            ph::PT_INTERP => return Err(LoadError::Library),
            ph::PT_GNU_RELRO => read_only_later = addresses(header)?,
            _ if header.is_write() && header.is_executable() => {
                return Err(LoadError::WritableCode);
            }
            _ => {}
        }
    }
    let mut segments = Vec::<Segment>::new();
    for header in headers.iter().filter(|h| h.p_type == ph::PT_LOAD && h.p_memsz != 0) {
        let addresses = addresses(header)?;
        let bytes = elf
            .get(header.p_offset as usize..)
            .and_then(|rest| rest.get(..header.p_filesz as usize))
            .filter(|bytes| bytes.len() <= addresses.len())
            .ok_or(LoadError::Malformed("a segment is out of bounds"))?;
        let sealed =
            read_only_later.start <= addresses.start && addresses.end <= read_only_later.end;
        if header.is_write() && !sealed {
            return Err(LoadError::WritableData);
        }
        // The image is only ever page-aligned.
        if header.p_align > PAGE_BYTES as u64 {
            return Err(LoadError::Malformed("a segment is aligned to more than a page"));
        }
        let (executable, relocatable) = (header.is_executable(), header.is_write());
        let segment = Segment { addresses, bytes, executable, relocatable };
        if segments.last().is_some_and(|last| last.pages().end > segment.pages().start) {
            return Err(LoadError::Malformed("its segments share a page or are out of order"));
        }
        segments.push(segment);
    }
    Ok(segments)
}
