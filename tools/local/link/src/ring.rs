//! Two byte rings in one memory file, one each way. Neither side believes what the other has written.
//!
//! ```text
//! 0      client: written | read | asleep | closed      each word 128 bytes from the next
//! 512    server: written | read | asleep | closed
//! 4096   the client's bytes, 64 KiB
//! 69632  the server's bytes, 64 KiB
//! ```
//!
//! Each side keeps its own counts in private memory, and only publishes them here. Bytes are copied
//! out before anything parses them.
//!
//! A short message is also copied into the cache line of `written`, so that only one line has to cross
//! between the cores. That *tail* holds the ring's last 56 bytes, after the count at which they end.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::*, fence};

use crate::{Mapping, MemoryFile};

const RING_BYTES: usize = 64 << 10;
const HEADER_BYTES: usize = 4096;
const FILE_BYTES: usize = HEADER_BYTES + 2 * RING_BYTES;

const WRITTEN: usize = 0;
const TAIL_END: usize = 4;
const TAIL: usize = 8;
const TAIL_BYTES: usize = 56;
const READ: usize = 128;
const ASLEEP: usize = 256;
const CLOSED: usize = 384;
const SIDE_BYTES: usize = 512;

/// One end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The library.
    Client = 0,
    /// The server.
    Server = 1,
}

/// The other side has published a count that cannot be true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Broken;

/// One side's end of the two rings.
pub struct Link {
    mapping: Mapping,
    side: usize,
    written: u32,
    published: u32,
    read: u32,
    /// How much the other side had read when last asked. It is asked only when the ring seems full.
    taken: u32,
}

impl Link {
    /// Makes the server's end, and the file for the client.
    pub fn create() -> io::Result<(MemoryFile, Link)> {
        let (file, mapping) = MemoryFile::shared("skelf-link", FILE_BYTES)?;
        Ok((file, Link::new(mapping, Side::Server)?))
    }

    /// Takes one end of a new link.
    pub fn new(mapping: Mapping, side: Side) -> io::Result<Link> {
        if mapping.bytes() != FILE_BYTES {
            return Err(io::Error::other("the link's memory has the wrong size"));
        }
        Ok(Link { mapping, side: side as usize, written: 0, published: 0, read: 0, taken: 0 })
    }

    #[inline]
    fn own(&self, word: usize) -> &AtomicU32 {
        self.mapping.word(self.side * SIDE_BYTES + word)
    }

    #[inline]
    fn other(&self, word: usize) -> &AtomicU32 {
        self.mapping.word((1 - self.side) * SIDE_BYTES + word)
    }

    #[inline]
    fn room(&self) -> Result<usize, Broken> {
        RING_BYTES.checked_sub(self.written.wrapping_sub(self.taken) as usize).ok_or(Broken)
    }

    /// Copies in as much as fits, and says how much that was. [`Link::publish`] reveals it.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> Result<usize, Broken> {
        if self.room()? < bytes.len() {
            self.taken = self.other(READ).load(Acquire);
        }
        let len = bytes.len().min(self.room()?);
        let (ring, at) =
            (HEADER_BYTES + self.side * RING_BYTES, self.written as usize % RING_BYTES);
        let (first, wrapped) = bytes[..len].split_at(len.min(RING_BYTES - at));
        self.mapping.write(ring + at, first);
        if !wrapped.is_empty() {
            self.mapping.write(ring, wrapped);
        }
        self.written = self.written.wrapping_add(len as u32);
        Ok(len)
    }

    /// Appends what has arrived to `out`, and says how much that was.
    #[inline]
    pub fn read(&mut self, out: &mut Vec<u8>) -> Result<usize, Broken> {
        let (ring, at) =
            (HEADER_BYTES + (1 - self.side) * RING_BYTES, self.read as usize % RING_BYTES);
        let len = self.other(WRITTEN).load(Acquire).wrapping_sub(self.read) as usize;
        if len == 0 || len > RING_BYTES {
            return if len == 0 { Ok(0) } else { Err(Broken) };
        }
        if len > TAIL_BYTES || !self.read_tail(len, out) {
            let first = len.min(RING_BYTES - at);
            self.mapping.append_to(ring + at, first, out);
            self.mapping.append_to(ring, len - first, out);
        }
        self.read = self.read.wrapping_add(len as u32);
        self.own(READ).store(self.read, Release);
        Ok(len)
    }

    /// Appends the next `len` bytes, if the other side's tail ends with them throughout.
    #[inline]
    fn read_tail(&self, len: usize, out: &mut Vec<u8>) -> bool {
        self.mapping.append_to((1 - self.side) * SIDE_BYTES + TAIL + TAIL_BYTES - len, len, out);
        // Pairs with the fence in `write_tail`: whoever copied a newer byte sees the newer count.
        fence(Acquire);
        let is_current = self.other(TAIL_END).load(Relaxed) == self.read.wrapping_add(len as u32);
        if !is_current {
            out.truncate(out.len() - len);
        }
        is_current
    }

    /// Copies the ring's last bytes to the tail, unless they wrap.
    #[inline]
    fn write_tail(&self) {
        let end = self.written.wrapping_sub(1) as usize % RING_BYTES + 1;
        if let Some(start) = end.checked_sub(TAIL_BYTES) {
            self.own(TAIL_END).store(self.written, Relaxed);
            fence(Release);
            let from = HEADER_BYTES + self.side * RING_BYTES + start;
            self.mapping.copy(from, self.side * SIDE_BYTES + TAIL, TAIL_BYTES);
        }
    }

    /// Reveals what was written. Returns true if the other side is asleep: the caller must wake it.
    #[inline]
    #[must_use]
    pub fn publish(&mut self) -> bool {
        let new = self.written.wrapping_sub(std::mem::replace(&mut self.published, self.written));
        if (1..=TAIL_BYTES).contains(&(new as usize)) {
            self.write_tail();
        }
        self.own(WRITTEN).store(self.written, Release);
        // Pairs with the fence in `set_asleep`: either they see the bytes, or we see them asleep.
        fence(SeqCst);
        self.other_is_asleep() && self.other(ASLEEP).swap(0, Relaxed) != 0
    }

    /// Whether the other side has stopped polling.
    #[inline]
    pub fn other_is_asleep(&self) -> bool {
        self.other(ASLEEP).load(Relaxed) != 0
    }

    /// Says whether this side needs waking. After `true`, look at the rings once more before sleeping.
    pub fn set_asleep(&self, asleep: bool) {
        self.own(ASLEEP).store(asleep.into(), Relaxed);
        fence(SeqCst);
    }

    /// Tells the other side that this one has gone.
    pub fn close(&self) {
        self.own(CLOSED).store(1, Release);
    }

    /// Whether the other side has called [`Link::close`].
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.other(CLOSED).load(Relaxed) != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (Link, Link) {
        let (file, server) = Link::create().unwrap();
        (Link::new(Mapping::new(file, true).unwrap(), Side::Client).unwrap(), server)
    }

    /// A pair whose counts wrap after ten bytes.
    fn old_pair() -> (Link, Link) {
        let (mut client, mut server) = pair();
        [client.written, client.published, client.taken, server.read] = [u32::MAX - 9; 4];
        client.own(WRITTEN).store(client.written, Relaxed);
        server.own(READ).store(server.read, Relaxed);
        (client, server)
    }

    #[test]
    fn bytes_arrive_whole_and_in_order_across_every_wrap() {
        let mut rng = fastrand::Rng::with_seed(1);
        for longest in [10, 2 * TAIL_BYTES, 50_000] {
            let (mut client, mut server) = old_pair();
            let sent: Vec<u8> = (0..1 << 20).map(|_| rng.u8(..)).collect();
            let (mut at, mut received) = (0, Vec::new());
            while received.len() < sent.len() {
                at += client.write(&sent[at..(at + rng.usize(..longest)).min(sent.len())]).unwrap();
                assert!(!client.publish());
                if rng.bool() {
                    server.read(&mut received).unwrap();
                }
            }
            assert!(received == sent);
        }
    }

    #[test]
    fn a_blank_tail_is_not_taken_for_one_that_ends_at_zero() {
        let ((mut client, mut server), mut received) = (old_pair(), Vec::new());
        assert_eq!((client.write(b"0123456789"), client.publish()), (Ok(10), false));
        server.read(&mut received).unwrap();
        assert_eq!(received, b"0123456789");
    }

    #[test]
    fn a_tail_that_is_being_replaced_is_not_believed() {
        let ((mut client, mut server), mut received) = (pair(), Vec::new());
        for piece in [&[0; 100][..], b"first"] {
            received.clear();
            server.read(&mut received).unwrap();
            assert_eq!((client.write(piece), client.publish()), (Ok(piece.len()), false));
        }
        client.write(b"second").unwrap();
        client.write_tail();
        server.read(&mut received).unwrap();
        assert_eq!(&received[100..], b"first");
    }

    #[test]
    fn a_sleeper_is_woken_once() {
        let (mut client, server) = pair();
        server.set_asleep(true);
        assert!(client.publish() && !client.publish());
    }

    #[test]
    fn scribbled_counts_break_the_link_and_nothing_else() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut broken = 0;
        for _ in 0..200 {
            let (client, mut server) = pair();
            for word in (0..2 * SIDE_BYTES).step_by(128) {
                client.mapping.word(word).store(rng.u32(..) >> rng.u32(..32), Relaxed);
            }
            let (read, written) =
                (server.read(&mut Vec::new()), server.write(&[0; 2 * RING_BYTES]));
            assert!(read.unwrap_or(0) <= RING_BYTES && written.unwrap_or(0) <= RING_BYTES);
            broken += usize::from(read.is_err());
        }
        assert!(broken > 0);
    }
}
