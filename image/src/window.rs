//! One partition of an image file, as a file of its own.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use skelf_partition::SECTOR_BYTES;

pub struct Window<'a> {
    file: &'a File,
    start: u64,
    length: u64,
    position: u64,
}

impl<'a> Window<'a> {
    pub fn new(file: &'a File, sectors: Range<u64>) -> Self {
        let [start, end] =
            [sectors.start, sectors.end].map(|sector| sector.saturating_mul(SECTOR_BYTES as u64));
        Self { file, start, length: end - start, position: 0 }
    }

    fn room(&self, wanted: usize) -> usize {
        wanted.min((self.length - self.position) as usize)
    }
}

impl Read for Window<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.room(buffer.len());
        let done = self.file.read_at(&mut buffer[..room], self.start + self.position)?;
        self.position += done as u64;
        Ok(done)
    }
}

impl Write for Window<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..self.room(bytes.len())];
        let done = self.file.write_at(bytes, self.start + self.position)?;
        self.position += done as u64;
        Ok(done)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Window<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.length.checked_add_signed(step),
        };
        let position = position.filter(|&position| position <= self.length);
        self.position = position.ok_or_else(|| crate::invalid("seek outside the partition"))?;
        Ok(self.position)
    }
}
