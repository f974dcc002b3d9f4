//! A string of bytes stored in checksummed pieces, wherever there was room.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use crate::codec::{Put, Reader, checksum};
use crate::space::Space;
use crate::{BLOCK_BYTES, Device, DeviceError, Error};

/// The longest transfer.
pub(crate) const PIECE_BYTES: usize = 256 << 10;

pub(crate) fn blocks_for(bytes: usize) -> u64 {
    bytes.div_ceil(BLOCK_BYTES) as u64
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Piece {
    block: u64,
    len: usize,
    checksum: u64,
}

impl Piece {
    fn blocks(&self) -> Range<u64> {
        self.block..self.block.saturating_add(blocks_for(self.len))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Blob(pub Vec<Piece>);

impl Blob {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put(self.0.len() as u64);
        for piece in &self.0 {
            [piece.block, piece.len as u64, piece.checksum].into_iter().for_each(|n| out.put(n));
        }
    }

    pub fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let piece = |reader: &mut Reader<'_>| {
            let (block, len, checksum) =
                (reader.number()?, reader.number()? as usize, reader.number()?);
            (1..=PIECE_BYTES).contains(&len).then_some(Piece { block, len, checksum })
        };
        reader.list(piece).map(Self)
    }

    pub fn blocks(&self) -> u64 {
        self.0.iter().map(|piece| blocks_for(piece.len)).sum()
    }
}

/// Takes up to so many free blocks: [`Space::take`] or [`Space::take_together`].
pub(crate) type Take = fn(&mut Space, u64, u64) -> Result<Range<u64>, Error>;

/// The device and its free blocks.
pub(crate) struct Volume {
    pub device: Box<dyn Device>,
    pub space: Space,
    /// Blocks of blobs written since the last flush.
    pub unflushed: u64,
    /// Counts failed flushes, after each of which any unflushed blob may be lost.
    pub failed_flushes: u64,
}

impl Volume {
    pub fn flush(&mut self) -> Result<(), Error> {
        self.unflushed = 0;
        Ok(self.device.flush().inspect_err(|_| self.failed_flushes += 1)?)
    }

    /// Flushes blobs begun when `failed_flushes` was `since`, or fails if they may have been lost.
    pub fn flush_blobs(&mut self, since: u64) -> Result<(), Error> {
        if self.failed_flushes != since {
            return Err(DeviceError("a flush failed while a snapshot was written".into()).into());
        }
        if self.unflushed > 0 { self.flush() } else { Ok(()) }
    }

    /// Adds `bytes` to the end of `blob`.
    pub fn extend(
        &mut self,
        blob: &mut Blob,
        mut bytes: &[u8],
        take: Take,
        keep_free: u64,
    ) -> Result<(), Error> {
        while !bytes.is_empty() {
            let blocks =
                take(&mut self.space, blocks_for(bytes.len().min(PIECE_BYTES)), keep_free)?;
            let room = (blocks.end - blocks.start) as usize * BLOCK_BYTES;
            let (piece, rest) = bytes.split_at(bytes.len().min(room));
            blob.0.push(Piece {
                block: blocks.start,
                len: piece.len(),
                checksum: checksum(0, piece),
            });
            self.unflushed += blocks.end - blocks.start;
            if piece.len() == room {
                self.device.write(blocks.start, piece)?;
            } else {
                let mut padded = piece.to_vec();
                padded.resize(room, 0);
                self.device.write(blocks.start, &padded)?;
            }
            bytes = rest;
        }
        Ok(())
    }

    pub fn write(&mut self, bytes: &[u8], take: Take, keep_free: u64) -> Result<Blob, Error> {
        let mut blob = Blob::default();
        self.extend(&mut blob, bytes, take, keep_free).inspect_err(|_| self.free(&blob))?;
        Ok(blob)
    }

    /// Appends the piece's bytes to `out`. `what` names the blob for an error.
    pub fn read_piece(
        &mut self,
        piece: &Piece,
        out: &mut Vec<u8>,
        what: &'static str,
    ) -> Result<(), Error> {
        if piece.blocks().end > self.device.blocks() {
            return Err(Error::Damaged(what));
        }
        let start = out.len();
        out.resize(start + piece.len.next_multiple_of(BLOCK_BYTES), 0);
        self.device.read(piece.block, &mut out[start..])?;
        out.truncate(start + piece.len);
        if checksum(0, &out[start..]) == piece.checksum {
            Ok(())
        } else {
            Err(Error::Damaged(what))
        }
    }

    pub fn read(&mut self, blob: &Blob, what: &'static str) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        blob.0.iter().try_for_each(|piece| self.read_piece(piece, &mut bytes, what))?;
        Ok(bytes)
    }

    pub fn claim(&mut self, blob: &Blob) -> Option<()> {
        blob.0.iter().try_for_each(|piece| self.space.claim(piece.blocks()))
    }

    pub fn free(&mut self, blob: &Blob) {
        blob.0.iter().for_each(|piece| self.space.give(piece.blocks()));
    }
}
