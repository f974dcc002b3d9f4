//! One admitted client: moves bytes between its rings and its memcached connection.

use std::sync::Arc;

use skelf_engine::Tenant;
use skelf_local_link::handshake::{CACHE, DURABLE};
use skelf_local_link::{Broken, Link};
use skelf_wire::stream::{MAX_INPUT_BYTES, Next};

/// What an idle client's buffers keep.
const IDLE_BUFFER_BYTES: usize = 8 << 10;

/// What a turn came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// Bytes moved. `wake` says that the client is asleep.
    Moved { wake: bool },
    /// Nothing can happen until the client acts.
    Idle,
    /// Its replies wait for the disk.
    Waiting,
}

pub struct Client {
    pub tenant: Arc<Tenant>,
    pub link: Link,
    /// What the client was told about its tenant. It has to connect again if that changes.
    pub flags: u8,
    key: u32,
    checked_generation: Option<u64>,
    connection: skelf_memcached::Connection,
    input: Vec<u8>,
    output: Vec<u8>,
    sent: usize,
    next: Next,
}

fn flags_of(tenant: &Tenant) -> u8 {
    let policy = tenant.policy();
    u8::from(policy.durable) * DURABLE + u8::from(policy.evict) * CACHE
}

impl Client {
    pub fn new(
        tenant: Arc<Tenant>,
        key: u32,
        link: Link,
        server: &skelf_memcached::Server,
    ) -> Client {
        Client {
            connection: server.open(Some(tenant.clone())),
            flags: flags_of(&tenant),
            tenant,
            link,
            key,
            checked_generation: None,
            input: Vec::new(),
            output: Vec::new(),
            sent: 0,
            next: Next::Input,
        }
    }

    #[inline]
    pub fn is_welcome(&mut self) -> bool {
        let generation = Some(self.tenant.generation());
        if generation != self.checked_generation
            && self.tenant.key(self.key).is_some()
            && flags_of(&self.tenant) == self.flags
        {
            self.checked_generation = generation;
        }
        generation == self.checked_generation
    }

    /// Moves at most one ring's worth each way. No more is read until the replies so far have gone.
    #[inline]
    pub fn turn(&mut self, server: &mut skelf_memcached::Server) -> Result<Turn, Broken> {
        let mut moved = 0;
        if self.output.is_empty() {
            if self.next == Next::Input {
                moved = self.link.read(&mut self.input)?;
                if moved == 0 {
                    return Ok(Turn::Idle);
                }
            }
            if self.next == Next::Close || !self.is_welcome() {
                return Err(Broken);
            }
            let progress =
                server.advance(&mut self.connection, None, &self.input, &mut self.output);
            self.input.drain(..progress.consumed);
            self.next = progress.next;
            if self.next == Next::Input && self.input.len() > MAX_INPUT_BYTES {
                return Err(Broken);
            }
        }
        let written = self.link.write(&self.output[self.sent..])?;
        self.sent += written;
        let drained = self.sent == self.output.len();
        if drained {
            self.output.clear();
            self.sent = 0;
        }
        Ok(match self.next {
            _ if moved + written > 0 => Turn::Moved { wake: self.link.publish() },
            Next::Waiting if drained => Turn::Waiting,
            Next::More | Next::Close if drained => Turn::Moved { wake: false },
            _ => Turn::Idle,
        })
    }

    pub fn shrink(&mut self) {
        self.input.shrink_to(IDLE_BUFFER_BYTES);
        self.output.shrink_to(IDLE_BUFFER_BYTES);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.link.close();
    }
}
