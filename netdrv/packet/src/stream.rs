//! One core's TCP connections, over smoltcp or over kernel sockets.

use alloc::{string::String, vec::Vec};

/// Names a connection from its [`Event::Opened`] until it is closed. Small, and then reused.
pub type StreamId = usize;

/// Something that a connection's owner should act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A connection was accepted on this port.
    Opened(StreamId, u16),
    /// After a short write: there is room again, or the connection broke. Otherwise: there is
    /// something to read, or the end. Repeats at each poll while that is so.
    Ready(StreamId),
}

/// Listeners and connections. No call blocks.
pub trait Tcp {
    /// Accepts connections on a port. Every worker listens on the same ports, and they share the load.
    fn listen(&mut self, port: u16) -> Result<(), String>;

    /// Stops accepting on a port. Its connections stay open.
    fn unlisten(&mut self, port: u16);

    /// Appends a bounded number of events.
    fn poll(&mut self, now_ns: u64, events: &mut Vec<Event>);

    /// Reads what has arrived, which may be nothing. `None` once nothing more can.
    fn read(&mut self, id: StreamId, buffer: &mut [u8]) -> Option<usize>;

    /// Writes as much as fits. `None` if the connection is broken.
    fn write(&mut self, id: StreamId, bytes: &[u8]) -> Option<usize>;

    /// Gives up a connection. What was written is still delivered.
    fn close(&mut self, id: StreamId);

    /// Sends what the calls since the last poll have queued.
    fn flush(&mut self) {}

    /// When to poll again, even if no packet arrives.
    fn deadline_ns(&self) -> Option<u64> {
        None
    }
}
