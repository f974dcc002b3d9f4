//! The log: a chain of frames, each of which says where the next will be.
//!
//! A group of frames is written and flushed as one, and counts only if it is whole. A frame names
//! a fresh random token for its successor, so what an earlier use left in a block never joins the chain.

use alloc::collections::VecDeque;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use crate::blob::{PIECE_BYTES, Volume, blocks_for};
use crate::codec::{Put, Reader, checksum, seal, unseal};
use crate::{BLOCK_BYTES, Device, Error};

/// A frame's payload starts this far in.
const HEADER_BYTES: usize = 128;
/// The log takes free blocks this many at a time, at most.
const CHUNK_BLOCKS: u64 = 256;
const DAMAGED: Error = Error::Damaged("the log");

/// Where a frame is, or will be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Position {
    /// Counts frames from the disk's first.
    pub sequence: u64,
    pub token: u64,
    pub block: u64,
    /// How many blocks from `block` on belong to the log.
    pub room: u64,
}

impl Position {
    pub fn encode(&self, out: &mut Vec<u8>) {
        [self.sequence, self.token, self.block, self.room]
            .into_iter()
            .for_each(|number| out.put(number));
    }

    pub fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let [sequence, token, block, room] = [(); 4].map(|()| reader.number());
        let position = Self { sequence: sequence?, token: token?, block: block?, room: room? };
        ((1..=CHUNK_BLOCKS).contains(&position.room)
            && position.block.max(position.sequence) < 1 << 60)
            .then_some(position)
    }

    pub fn blocks(&self) -> Range<u64> {
        self.block..self.block + self.room
    }

    fn payload_room(&self) -> usize {
        (self.room as usize * BLOCK_BYTES).min(PIECE_BYTES) - HEADER_BYTES
    }
}

struct Header {
    token: u64,
    /// The sequence number of its group's first frame.
    group: u64,
    is_last: bool,
    len: usize,
    checksum: u64,
    next: Position,
}

impl Header {
    fn encode(&self, disk_id: u64, out: &mut Vec<u8>) {
        let mut body = Vec::with_capacity(HEADER_BYTES);
        let numbers = [self.token, self.group, self.is_last.into(), self.len as u64, self.checksum];
        numbers.into_iter().for_each(|number| body.put(number));
        self.next.encode(&mut body);
        seal(disk_id, &body, out);
        out.resize(HEADER_BYTES, 0);
    }

    fn read(
        device: &mut dyn Device,
        disk_id: u64,
        block: u64,
        first: &mut [u8],
    ) -> Result<Option<Self>, Error> {
        if block >= device.blocks() {
            return Err(DAMAGED);
        }
        device.read(block, first)?;
        Ok(unseal(disk_id, &first[..HEADER_BYTES]).and_then(|(mut body, _)| {
            Some(Self {
                token: body.number()?,
                group: body.number()?,
                is_last: body.number()? != 0,
                len: body.number()? as usize,
                checksum: body.number()?,
                next: Position::decode(&mut body)?,
            })
        }))
    }
}

/// A point up to which the log can be trimmed.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub position: Position,
    blocks: u64,
}

pub(crate) struct Log {
    disk_id: u64,
    /// This boot's entropy, and how many tokens have been drawn from it.
    nonce: u64,
    draws: u64,
    end: Position,
    /// The blocks of the frames, oldest first.
    frames: VecDeque<Range<u64>>,
    blocks: u64,
    /// The sequence number at which it last moved on to another run of blocks.
    pub moved_at: u64,
}

impl Log {
    /// A log that ends at `start`, until [`Log::read_group`] finds more.
    pub fn at(start: Position, disk_id: u64, nonce: u64) -> Self {
        Self {
            disk_id,
            nonce,
            draws: 0,
            end: start,
            frames: VecDeque::new(),
            blocks: 0,
            moved_at: 0,
        }
    }

    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    pub fn mark(&self) -> Mark {
        Mark { position: self.end, blocks: self.blocks }
    }

    pub fn claim(&self, volume: &mut Volume) -> Option<()> {
        self.frames
            .iter()
            .cloned()
            .chain([self.end.blocks()])
            .try_for_each(|blocks| volume.space.claim(blocks))
    }

    /// Frees the frames before `mark`, the only one taken since the last trim.
    pub fn trim(&mut self, volume: &mut Volume, mark: Mark) {
        let mut left = mark.blocks;
        self.blocks -= left;
        while left > 0
            && let Some(oldest) = self.frames.front_mut()
        {
            let len = left.min(oldest.end - oldest.start);
            volume.space.give(oldest.start..oldest.start + len);
            (oldest.start, left) = (oldest.start + len, left - len);
            self.frames.pop_front_if(|oldest| oldest.is_empty());
        }
    }

    fn extend(&mut self, frames: Vec<Range<u64>>, end: Position) {
        for frame in frames {
            self.blocks += frame.end - frame.start;
            match self.frames.back_mut().filter(|newest| newest.end == frame.start) {
                Some(newest) => newest.end = frame.end,
                None => self.frames.push_back(frame),
            }
        }
        if end.blocks().end != self.end.blocks().end {
            self.moved_at = end.sequence;
        }
        self.end = end;
    }

    /// Writes and flushes one group. After a failure the next group takes its place; until then, a
    /// restart may or may not find it.
    pub fn append(&mut self, volume: &mut Volume, payload: &[u8]) -> Result<(), Error> {
        let mut chunks = Vec::new();
        self.write_group(volume, payload, &mut chunks).inspect_err(|_| {
            chunks.drain(..).for_each(|chunk| volume.space.give(chunk));
        })
    }

    fn write_group(
        &mut self,
        volume: &mut Volume,
        mut payload: &[u8],
        chunks: &mut Vec<Range<u64>>,
    ) -> Result<(), Error> {
        let (mut at, mut frames, mut frame) = (self.end, Vec::new(), Vec::new());
        while !payload.is_empty() {
            let (part, rest) = payload.split_at(payload.len().min(at.payload_room()));
            let used = at.block..at.block + blocks_for(HEADER_BYTES + part.len());
            let mut room = used.end..at.blocks().end;
            if room.is_empty() {
                room = volume.space.take(CHUNK_BLOCKS.min(volume.space.reserve / 2), 0)?;
                chunks.push(room.clone());
            }
            self.draws += 1;
            let token = checksum(self.nonce, &self.draws.to_le_bytes());
            let next = Position {
                sequence: at.sequence + 1,
                token,
                block: room.start,
                room: room.end - room.start,
            };
            let (group, is_last, checksum) =
                (self.end.sequence, rest.is_empty(), checksum(0, part));
            frame.clear();
            Header { token: at.token, group, is_last, len: part.len(), checksum, next }
                .encode(self.disk_id, &mut frame);
            frame.extend_from_slice(part);
            frame.resize(frame.len().next_multiple_of(BLOCK_BYTES), 0);
            volume.device.write(at.block, &frame)?;
            frames.push(used);
            (at, payload) = (next, rest);
        }
        volume.flush()?;
        self.extend(frames, at);
        Ok(())
    }

    /// Reads the next whole group into `payload` and moves the end past it, if there is one.
    pub fn read_group(
        &mut self,
        device: &mut dyn Device,
        payload: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        let (mut at, mut frames, mut frame) = (self.end, Vec::new(), Vec::new());
        payload.clear();
        loop {
            frame.resize(BLOCK_BYTES, 0);
            let header = Header::read(device, self.disk_id, at.block, &mut frame)?;
            let Some(header) = header.filter(|header| header.token == at.token) else {
                return self.check_end(device, &[at]);
            };
            if header.len > at.payload_room()
                || header.next.sequence != at.sequence + 1
                || at.blocks().end > device.blocks()
            {
                return Err(DAMAGED);
            }
            frame.resize((HEADER_BYTES + header.len).next_multiple_of(BLOCK_BYTES), 0);
            if frame.len() > BLOCK_BYTES {
                device.read(at.block + 1, &mut frame[BLOCK_BYTES..])?;
            }
            let part = &frame[HEADER_BYTES..][..header.len];
            if checksum(0, part) != header.checksum {
                return self.check_end(device, &[at, header.next]);
            }
            payload.extend_from_slice(part);
            frames.push(at.block..at.block + blocks_for(frame.len()));
            at = header.next;
            if header.is_last {
                self.extend(frames, at);
                return Ok(true);
            }
        }
    }

    /// A power cut tears only the last group. If a later one was begun, this one had been flushed.
    fn check_end(&self, device: &mut dyn Device, places: &[Position]) -> Result<bool, Error> {
        let mut first = vec![0; BLOCK_BYTES];
        for block in places.iter().flat_map(Position::blocks) {
            let header = Header::read(device, self.disk_id, block, &mut first)?;
            if header.is_some_and(|header| header.group > self.end.sequence) {
                return Err(DAMAGED);
            }
        }
        Ok(false)
    }
}
