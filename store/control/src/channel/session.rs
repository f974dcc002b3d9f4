//! One authenticated session, as the server sees it.

use alloc::vec::Vec;
use core::mem;

use super::Peer;
use super::cipher::Link;
use super::packet::{Buffer, Frame};
use super::server::Grant;
use super::transfer::{self, Assembly};

/// How far request `seq` has come. It only moves forward, so a request runs once.
pub enum Stage {
    Receiving(Assembly),
    Waiting {
        request: Vec<u8>,
        since_ns: u64,
    },
    Running,
    Answered(Vec<u8>),
    /// Turned away unread, for good: a late copy of it must not run.
    Busy,
}

pub struct Session<P> {
    pub link: Link,
    pub grant: Grant<P>,
    pub peer: Peer,
    pub heard_ns: u64,
    pub seq: u32,
    pub stage: Stage,
    /// A revoked session may still fetch the reply to a request that has run.
    pub revoked: bool,
}

impl<P> Session<P> {
    /// The bytes of request or reply that it keeps.
    pub fn held(&self) -> usize {
        match &self.stage {
            Stage::Receiving(assembly) => assembly.bytes.len(),
            Stage::Waiting { request: bytes, .. } | Stage::Answered(bytes) => bytes.len(),
            Stage::Running | Stage::Busy => 0,
        }
    }

    /// Whether ending it would cut a request short.
    pub fn is_working(&self) -> bool {
        matches!(self.stage, Stage::Waiting { .. } | Stage::Running)
    }

    /// Makes room for request `seq`, if `admitted`.
    pub fn begin(&mut self, seq: u32, total: usize, admitted: bool) {
        self.seq = seq;
        self.stage = Stage::Busy;
        if let Some(assembly) = admitted.then(|| Assembly::new(total)).flatten() {
            self.stage = Stage::Receiving(assembly);
        }
    }

    /// The datagram that answers `frame`.
    pub fn on_frame<'b>(
        &mut self,
        now_ns: u64,
        frame: &Frame,
        out: &'b mut Buffer,
    ) -> Option<&'b [u8]> {
        match *frame {
            Frame::Ping { seq } => Some(self.link.seal(&Frame::Pong { seq }, out)),
            Frame::Pull { seq, index } if seq == self.seq => self.report(index, out),
            Frame::Part { seq, index, bytes, .. } if seq == self.seq => {
                if let Stage::Receiving(assembly) = &mut self.stage {
                    assembly.insert(index, bytes)?;
                    if !assembly.is_whole() {
                        return Some(self.link.seal(&Frame::Ack { seq, index }, out));
                    }
                    let request = mem::take(&mut assembly.bytes);
                    self.stage = Stage::Waiting { request, since_ns: now_ns };
                }
                self.report(0, out)
            }
            _ => None,
        }
    }

    /// Chunk `index` of the reply, or why there is none.
    pub fn report<'b>(&mut self, index: u32, out: &'b mut Buffer) -> Option<&'b [u8]> {
        let seq = self.seq;
        let frame = match &self.stage {
            Stage::Receiving(_) => return None,
            Stage::Waiting { .. } | Stage::Running => Frame::Working { seq },
            Stage::Answered(reply) => transfer::part(seq, reply, index)?,
            Stage::Busy => Frame::Busy { seq },
        };
        Some(self.link.seal(&frame, out))
    }
}
