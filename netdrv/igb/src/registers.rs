//! The 82576's registers in BAR 0, under Intel's names, and the bits that the driver sets.

pub const REGISTERS_LEN: usize = 128 << 10;

pub const CTRL: usize = 0x0000;
pub const CTRL_SET_LINK_UP: u32 = 1 << 6;
/// Forced speed and forced duplex.
pub const CTRL_FORCED: u32 = 1 << 11 | 1 << 12;
pub const CTRL_RESET: u32 = 1 << 26;
pub const STATUS: usize = 0x0008;
pub const STATUS_LINK_UP: u32 = 1 << 1;
pub const STATUS_PORT_SHIFT: u32 = 2;
pub const CTRL_EXT: usize = 0x0018;
pub const CTRL_EXT_DRIVER_LOADED: u32 = 1 << 28;

pub const MDIC: usize = 0x0020;
pub const MDIC_PHY_SHIFT: u32 = 21;
pub const MDIC_WRITE: u32 = 1 << 26;
pub const MDIC_READY: u32 = 1 << 28;
pub const MDIC_ERROR: u32 = 1 << 30;
pub const SWSM: usize = 0x5b50;
/// Set by every read, for drivers to exclude each other.
pub const SWSM_SEEN: u32 = 1 << 0;
pub const SWSM_HELD: u32 = 1 << 1;
/// A bit for each resource that software owns, and further up, the same for firmware.
pub const SW_FW_SYNC: usize = 0x5b5c;
pub const SYNC_PHY_0: u32 = 1 << 1;
pub const SYNC_FIRMWARE_SHIFT: u32 = 16;

pub const RCTL: usize = 0x0100;
pub const RCTL_ENABLE: u32 = 1 << 1;
pub const RCTL_BROADCAST: u32 = 1 << 15;
pub const RCTL_STRIP_CRC: u32 = 1 << 26;
pub const TCTL: usize = 0x0400;
pub const TCTL_ENABLE: u32 = 1 << 1;
pub const TCTL_PAD_SHORT: u32 = 1 << 3;

pub const IMC: usize = 0x150c;
pub const GPIE: usize = 0x1514;
/// Several MSI-X vectors, with the pending-bit array that they need.
pub const GPIE_MSIX: u32 = 1 << 4 | 1 << 31;
// One bit for each vector: unmask, mask, clear the cause when it is sent, and the causes.
pub const EIMS: usize = 0x1524;
pub const EIMC: usize = 0x1528;
pub const EIAC: usize = 0x152c;
pub const EICR: usize = 0x1580;
/// The low byte of word `i` is the vector of receive queue `i`.
pub const IVAR: usize = 0x1700;
pub const IVAR_VALID: u32 = 0x80;

pub const RXCSUM: usize = 0x5000;
/// Check UDP and TCP checksums, and leave room in descriptors for the hash, as RSS requires.
pub const RXCSUM_SETTINGS: u32 = 1 << 9 | 1 << 13;
pub const MTA: usize = 0x5200;
pub const MTA_WORDS: usize = 128;
pub const RAL: usize = 0x5400;
pub const RAH: usize = 0x5404;
pub const RAH_VALID: u32 = 1 << 31;
pub const MRQC: usize = 0x5818;
pub const MRQC_RSS: u32 = 0b010;
pub const MRQC_HASH_UDP_V4: u32 = 1 << 22;
pub const RETA: usize = 0x5c00;
pub const RETA_LEN: usize = 128;
pub const RSSRK: usize = 0x5c80;

// Each queue has a block of registers, laid out alike in both directions.
pub const RX_QUEUES: usize = 0xc000;
pub const TX_QUEUES: usize = 0xe000;
pub const QUEUE_STRIDE: usize = 0x40;
pub const BASE_LOW: usize = 0x00;
pub const BASE_HIGH: usize = 0x04;
pub const LENGTH: usize = 0x08;
pub const SRRCTL: usize = 0x0c;
/// Buffers of 2 KiB, advanced descriptors, and a full ring drops frames instead of stalling the others.
pub const SRRCTL_SETTINGS: u32 = 2 | 1 << 25 | 1 << 31;
pub const HEAD: usize = 0x10;
pub const TAIL: usize = 0x18;
pub const QUEUE_CONTROL: usize = 0x28;
pub const QUEUE_ENABLE: u32 = 1 << 25;
/// Prefetch when fewer than 8 descriptors are cached and one is ready. Write each back at once.
pub const QUEUE_THRESHOLDS: u32 = 8 | 1 << 8 | 1 << 16;
