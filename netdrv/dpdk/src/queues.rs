//! A port's queues. Frames are read from mbufs and written into mbufs, in bursts.
#![allow(unsafe_code)]

use std::{ptr, slice};

use skelf_packet::{BATCH, Frame, Frames, MAX_FRAME, RxQueue, TxQueue};

use crate::ffi::{self, Buffer, Mbuf};

/// One queue, and the mbufs in hand.
struct Burst {
    port: u16,
    queue: u16,
    mbufs: [Mbuf; BATCH],
    buffers: [Buffer; BATCH],
}

// SAFETY: any thread may use a queue and its mbufs, so long as only one does at a time.
unsafe impl Send for Burst {}

impl Burst {
    fn new(port: u16, queue: u16) -> Self {
        let buffer = Buffer { data: ptr::null_mut(), len: 0, checksum: false };
        Self { port, queue, mbufs: [ptr::null_mut(); BATCH], buffers: [buffer; BATCH] }
    }
}

pub(crate) struct Rx {
    burst: Burst,
    held: u16,
    /// The mbufs in hand have not been shown to the caller.
    unread: bool,
}

impl Rx {
    /// # Safety
    /// The port must have started with this queue, and nothing else may receive from it.
    pub unsafe fn new(port: u16, queue: u16) -> Self {
        Self { burst: Burst::new(port, queue), held: 0, unread: false }
    }

    fn fetch(&mut self) {
        if !self.unread {
            let Burst { port, queue, mbufs, buffers } = &mut self.burst;
            // SAFETY: the arrays have BATCH places, and `&mut self` shows that no frame is still borrowed.
            self.held = unsafe {
                ffi::skelf_receive(
                    *port,
                    *queue,
                    mbufs.as_mut_ptr(),
                    buffers.as_mut_ptr(),
                    self.held,
                    BATCH as u16,
                )
            };
            self.unread = self.held > 0;
        }
    }
}

impl RxQueue for Rx {
    fn receive<'a>(&'a mut self, frames: &mut Frames<'a>) {
        self.fetch();
        self.unread = false;
        frames.extend(self.burst.buffers[..self.held.into()].iter().map(|buffer| Frame {
            // SAFETY: the mbuf holds this many bytes until the next fetch.
            bytes: unsafe { slice::from_raw_parts(buffer.data, buffer.len.into()) },
            verified: buffer.checksum,
        }));
    }

    /// No interrupt will come, so the caller must keep its sleep short.
    fn arm(&mut self) -> bool {
        self.fetch();
        !self.unread
    }

    fn disarm(&mut self) {}
}

/// Mbufs before `sent` are the NIC's, those up to `filled` are queued, and the rest are blank.
pub(crate) struct Tx {
    burst: Burst,
    pool: ffi::Pool,
    sent: usize,
    filled: usize,
    offloads: bool,
}

// SAFETY: a pool may be used from any thread.
unsafe impl Send for Tx {}

impl Tx {
    /// # Safety
    /// The port must have started with this queue and pool, and nothing else may send on the queue.
    pub unsafe fn new(port: u16, queue: u16, pool: ffi::Pool, offloads: bool) -> Self {
        Self { burst: Burst::new(port, queue), pool, sent: BATCH, filled: BATCH, offloads }
    }
}

impl TxQueue for Tx {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        if self.filled == BATCH {
            self.flush();
            let Burst { mbufs, buffers, .. } = &mut self.burst;
            let (mbufs, buffers) = (mbufs.as_mut_ptr(), buffers.as_mut_ptr());
            // SAFETY: the arrays have BATCH places, and hold no mbuf that is still ours.
            let allocate =
                || unsafe { ffi::skelf_allocate(self.pool, mbufs, buffers, BATCH as u16) };
            if self.sent < BATCH || allocate() != 0 {
                return None;
            }
            (self.sent, self.filled) = (0, 0);
        }
        // SAFETY: a blank mbuf is ours, and has room for a frame in memory that the EAL has initialised.
        Some(unsafe { slice::from_raw_parts_mut(self.burst.buffers[self.filled].data, MAX_FRAME) })
    }

    fn commit(&mut self, len: usize, offload: bool) {
        let buffer = &mut self.burst.buffers[self.filled];
        (buffer.len, buffer.checksum) = (len.min(MAX_FRAME) as u16, offload);
        self.filled += 1;
    }

    fn flush(&mut self) {
        let Burst { port, queue, mbufs, buffers } = &mut self.burst;
        let (mbufs, buffers) =
            (&mut mbufs[self.sent..self.filled], &buffers[self.sent..self.filled]);
        if !mbufs.is_empty() {
            // SAFETY: these mbufs are ours, and each has its buffer's entry.
            self.sent += usize::from(unsafe {
                ffi::skelf_send(
                    *port,
                    *queue,
                    mbufs.as_mut_ptr(),
                    buffers.as_ptr(),
                    mbufs.len() as u16,
                )
            });
        }
    }

    fn offloads_checksum(&self) -> bool {
        self.offloads
    }

    fn has_backlog(&self) -> bool {
        self.sent < self.filled
    }
}
