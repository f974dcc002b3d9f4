//! Many operations in flight at once, taking effect and answered in the order given.

use std::collections::VecDeque;

use anyhow::{Result, bail};
use skelf_client::{Client, Key, Options, Record, Reply, Ticket};
use skelf_wire::{Request, Scan};

/// Enough to hide a round trip, and little enough that the last one does not wait out its deadline.
const MAX_OPERATIONS: usize = 128;
/// Half-received values count against the tenant's memory.
const MAX_BYTES: usize = 256 << 10;

/// Each operation carries a tag, such as its line number.
pub struct Pipeline<'a> {
    client: &'a mut Client,
    options: Options,
    in_flight: VecDeque<(u64, usize, skelf_client::Result<Ticket>)>,
    bytes: usize,
}

impl<'a> Pipeline<'a> {
    pub fn new(client: &'a mut Client, options: Options) -> Self {
        let options = Options { ordered: true, ..options };
        Self { client, options, in_flight: VecDeque::new(), bytes: 0 }
    }

    /// Starts an operation whose request holds about `bytes`.
    pub fn submit(&mut self, tag: u64, request: &Request, bytes: usize) {
        self.in_flight.push_back((tag, bytes, self.client.submit(request, self.options)));
        self.bytes += bytes;
    }

    /// Whether to take a result before submitting more.
    pub fn is_full(&self) -> bool {
        self.in_flight.len() >= MAX_OPERATIONS || self.bytes >= MAX_BYTES
    }

    /// Waits for the oldest operation.
    pub fn take(&mut self) -> Option<(u64, skelf_client::Result<Reply>)> {
        let (tag, bytes, ticket) = self.in_flight.pop_front()?;
        self.bytes -= bytes;
        Some((tag, ticket.and_then(|ticket| self.client.wait(ticket))))
    }
}

/// Walks a whole scan, page by page.
pub fn scan(
    client: &mut Client,
    mut scan: Scan,
    mut each: impl FnMut(Key, Record) -> Result<()>,
) -> Result<()> {
    loop {
        let Reply::Page(page) = client.execute(&Request::Scan(scan), Options::default())? else {
            bail!("the server's answer is not a page")
        };
        page.entries.into_iter().try_for_each(|(key, record)| each(key, record))?;
        let Some(next) = page.next else { return Ok(()) };
        scan.cursor = next;
    }
}
