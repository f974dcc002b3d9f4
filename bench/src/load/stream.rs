//! RESP and memcached's text protocol, over TCP.
//!
//! The right reply to each request is known beforehand, so replies are compared and never parsed.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, bail, ensure};

use super::Port;
use crate::workload::{Data, Op, Verb, key, list_key, value};

/// What Valkey runs for an aggregate.
const LUA: &str = "#!lua name=bench
redis.register_function{function_name='sum', flags={'no-writes'}, callback=function(keys)
  local list = redis.call('GET', keys[1])
  local found = redis.call('MGET', list:sub(1, 30), list:sub(31, 60), list:sub(61, 90), list:sub(91, 120))
  return found[1]:byte() + found[2]:byte() + found[3]:byte() + found[4]:byte()
end}";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Resp,
    Memcached,
}

/// How requests are spread and packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub connections: usize,
    /// Whether consecutive memcached gets go as one command with many keys.
    pub merge_gets: bool,
}

struct Stream {
    socket: TcpStream,
    unsent: Vec<u8>,
    /// Whether `unsent` ends in a get that more keys can join.
    in_get: bool,
    expected: VecDeque<u8>,
    /// The ticket of each request, and how many bytes of its reply have not come.
    replies: VecDeque<(u32, usize)>,
}

pub struct Streams {
    protocol: Protocol,
    shape: Shape,
    data: Data,
    streams: Vec<Stream>,
    received: Vec<u8>,
}

impl Streams {
    pub fn connect(
        address: SocketAddr,
        protocol: Protocol,
        shape: Shape,
        data: Data,
    ) -> Result<Self> {
        let stream = |_| -> io::Result<Stream> {
            let socket = TcpStream::connect(address)?;
            socket.set_nodelay(true)?;
            socket.set_nonblocking(true)?;
            let (unsent, expected, replies) = Default::default();
            Ok(Stream { socket, unsent, in_get: false, expected, replies })
        };
        let streams = (0..shape.connections).map(stream).collect::<io::Result<_>>();
        let streams = streams.with_context(|| format!("cannot connect to {address}"))?;
        Ok(Self { protocol, shape, data, streams, received: vec![0; 1 << 16] })
    }

    /// Queues the function that aggregates. It ends like an operation with ticket 0.
    pub fn load_lua(&mut self) -> Result<()> {
        let head =
            format!("*4\r\n$8\r\nFUNCTION\r\n$4\r\nLOAD\r\n$7\r\nREPLACE\r\n${}\r\n", LUA.len());
        self.streams[0].queue(
            0,
            &[head.as_bytes(), LUA.as_bytes(), b"\r\n"],
            &[b"$5\r\nbench\r\n"],
        );
        while !self.streams[0].replies.is_empty() {
            self.flush()?;
            self.poll(&mut Vec::new())?;
        }
        Ok(())
    }
}

impl Stream {
    #[inline]
    fn queue(&mut self, ticket: u32, request: &[&[u8]], reply: &[&[u8]]) {
        request.iter().for_each(|piece| self.unsent.extend_from_slice(piece));
        reply.iter().for_each(|piece| self.expected.extend(*piece));
        self.replies.push_back((ticket, reply.iter().map(|piece| piece.len()).sum()));
    }

    #[inline]
    fn end_get(&mut self) {
        if std::mem::take(&mut self.in_get)
            && let Some((_, length)) = self.replies.back_mut()
        {
            self.unsent.extend_from_slice(b"\r\n");
            self.expected.extend(b"END\r\n");
            *length += 5;
        }
    }

    fn compare(&mut self, received: &[u8], ended: &mut Vec<u32>) -> Result<()> {
        let (front, back) = self.expected.as_slices();
        let (first, second) = received.split_at(received.len().min(front.len()));
        let shown = || String::from_utf8_lossy(&received[..received.len().min(200)]);
        ensure!(
            front.starts_with(first) && back.starts_with(second),
            "a wrong reply in {:?}",
            shown()
        );
        self.expected.drain(..received.len());
        let mut left = received.len();
        while let Some((ticket, length)) = self.replies.pop_front_if(|(_, length)| *length <= left)
        {
            left -= length;
            ended.push(ticket);
        }
        if let Some((_, length)) = self.replies.front_mut() {
            *length -= left;
        }
        Ok(())
    }
}

impl Port for Streams {
    #[inline]
    fn send(&mut self, Op { verb, item, .. }: Op, ticket: u32) -> Result<()> {
        let stream = &mut self.streams[ticket as usize % self.shape.connections];
        if verb != Verb::Get || !self.shape.merge_gets {
            stream.end_get();
        }
        let (key, value) = (&key(item), &value(item));
        match (self.protocol, verb) {
            (Protocol::Resp, Verb::Get) => {
                stream.queue(
                    ticket,
                    &[b"*2\r\n$3\r\nGET\r\n$30\r\n", key, b"\r\n"],
                    &[b"$100\r\n", value, b"\r\n"],
                );
            }
            (Protocol::Resp, Verb::Put) => {
                stream.queue(
                    ticket,
                    &[b"*3\r\n$3\r\nSET\r\n$30\r\n", key, b"\r\n$100\r\n", value, b"\r\n"],
                    &[b"+OK\r\n"],
                );
            }
            (Protocol::Resp, Verb::PutList) => {
                let (key, list) = (&list_key(item), self.data.list_value(item));
                let request = [
                    &b"*3\r\n$3\r\nSET\r\n$30\r\n"[..],
                    key,
                    b"\r\n$120\r\n",
                    list.as_flattened(),
                    b"\r\n",
                ];
                stream.queue(ticket, &request, &[b"+OK\r\n"]);
            }
            (Protocol::Resp, Verb::Aggregate) => {
                let request = [
                    &b"*4\r\n$8\r\nFCALL_RO\r\n$3\r\nsum\r\n$1\r\n1\r\n$30\r\n"[..],
                    &list_key(item),
                    b"\r\n",
                ];
                stream.queue(
                    ticket,
                    &request,
                    &[format!(":{}\r\n", self.data.sum(item)).as_bytes()],
                );
            }
            (Protocol::Memcached, Verb::Get) => {
                let command: &[u8] =
                    if std::mem::replace(&mut stream.in_get, true) { b" " } else { b"get " };
                stream.queue(
                    ticket,
                    &[command, key],
                    &[b"VALUE ", key, b" 0 100\r\n", value, b"\r\n"],
                );
            }
            (Protocol::Memcached, Verb::Put) => {
                stream.queue(
                    ticket,
                    &[b"set ", key, b" 0 0 100\r\n", value, b"\r\n"],
                    &[b"STORED\r\n"],
                );
            }
            (protocol, verb) => bail!("{protocol:?} has no {verb:?}"),
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        for stream in self.streams.iter_mut().filter(|stream| !stream.unsent.is_empty()) {
            stream.end_get();
            let sent = moved(stream.socket.write(&stream.unsent))?;
            stream.unsent.drain(..sent);
        }
        Ok(())
    }

    fn poll(&mut self, ended: &mut Vec<u32>) -> Result<()> {
        for stream in self.streams.iter_mut().filter(|stream| !stream.replies.is_empty()) {
            let length = moved(stream.socket.read(&mut self.received))?;
            stream.compare(&self.received[..length], ended)?;
        }
        Ok(())
    }
}

/// How many bytes a nonblocking read or write moved.
fn moved(result: io::Result<usize>) -> Result<usize> {
    match result {
        Ok(0) => bail!("the server closed the connection"),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        other => Ok(other?),
    }
}
