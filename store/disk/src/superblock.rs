//! Blocks 0 and 1: two copies of where everything else begins.

use alloc::vec;
use alloc::vec::Vec;

use crate::blob::{Blob, PIECE_BYTES, Volume, blocks_for};
use crate::codec::{Put, seal, unseal};
use crate::log::Position;
use crate::{BLOCK_BYTES, Device, Error};

const FORMAT: u8 = 1;
const MAGIC: &[u8] = b"skelf data disk";
/// A disk is blank if this much of its start is zero. It is also the smallest disk.
const BLANK_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Superblock {
    /// Of two good copies, the higher counts.
    pub generation: u64,
    /// Random and secret, so that no tenant's bytes can pass for a frame of the log.
    pub disk_id: u64,
    pub log_start: Position,
    /// The log had reached this frame when this was written.
    pub log_reached: u64,
    pub root: Blob,
}

impl Superblock {
    /// The newest good copy and whether both agree, or `None` if the disk is blank.
    pub fn read(device: &mut dyn Device) -> Result<Option<(Self, bool)>, Error> {
        if device.blocks() < blocks_for(BLANK_BYTES) {
            return Err(Error::TooSmall);
        }
        let mut bytes = vec![0; 2 * BLOCK_BYTES];
        device.read(0, &mut bytes)?;
        let ours = || bytes.chunks(BLOCK_BYTES).filter(|copy| copy[1..].starts_with(MAGIC));
        match ours().map(|copy| copy[0]).max() {
            None => return if is_blank(device)? { Ok(None) } else { Err(Error::Foreign) },
            Some(format) if format > FORMAT => return Err(Error::Newer(format)),
            Some(_) => {}
        }
        let copies: Vec<_> = ours().filter_map(Self::decode).collect();
        let newest = copies
            .iter()
            .max_by_key(|copy| copy.generation)
            .ok_or(Error::Damaged("the superblock"))?;
        Ok(Some((newest.clone(), copies.len() == 2 && copies[0] == copies[1])))
    }

    /// Writes one copy and then the other, so that a power cut leaves one whole. It starts with
    /// whichever is not the newest good copy.
    pub fn write(&self, volume: &mut Volume) -> Result<(), Error> {
        let bytes = self.encode().ok_or(Error::Full)?;
        let mut old = vec![0; 2 * BLOCK_BYTES];
        volume.device.read(0, &mut old)?;
        let generation = |copy| Self::decode(copy).map(|copy| copy.generation);
        let first = u64::from(generation(&old[..BLOCK_BYTES]) > generation(&old[BLOCK_BYTES..]));
        for block in [first, 1 - first] {
            volume.device.write(block, &bytes)?;
            volume.flush()?;
        }
        Ok(())
    }

    fn encode(&self) -> Option<Vec<u8>> {
        let mut body = Vec::new();
        body.put(self.generation);
        body.put(self.disk_id);
        self.log_start.encode(&mut body);
        body.put(self.log_reached);
        self.root.encode(&mut body);
        let mut block = [&[FORMAT], MAGIC].concat();
        seal(0, &body, &mut block);
        block.extend(core::iter::repeat_n(0, BLOCK_BYTES.checked_sub(block.len())?));
        Some(block)
    }

    pub fn decode(block: &[u8]) -> Option<Self> {
        let (mut body, _) = unseal(0, block.strip_prefix(&[FORMAT])?.strip_prefix(MAGIC)?)?;
        Some(Self {
            generation: body.number()?,
            disk_id: body.number()?,
            log_start: Position::decode(&mut body)?,
            log_reached: body.number()?,
            root: Blob::decode(&mut body)?,
        })
    }
}

fn is_blank(device: &mut dyn Device) -> Result<bool, Error> {
    let (mut bytes, zeros) = (vec![0; PIECE_BYTES], vec![0; PIECE_BYTES]);
    for offset in (0..BLANK_BYTES).step_by(PIECE_BYTES) {
        device.read(blocks_for(offset), &mut bytes)?;
        if bytes != zeros {
            return Ok(false);
        }
    }
    Ok(true)
}
