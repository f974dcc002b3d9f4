//! Skelf's own protocol, through the client library.

use anyhow::{Result, anyhow, ensure};
use skelf_client::{
    At, ConnectionId, Driver, Options, ReplyView, Request, TenantKey, Transport, request,
};
use skelf_wire::{Codec, Found, Record};

use super::{Port, TICKETS};
use crate::workload::{Data, Op, Verb, key, list_key, value};

/// Requests leave as soon as this many wait, so that the server works on them while more are made.
/// A TCP server gets the same from its second connection.
const BURST: usize = 64;

/// Turns operations into requests, and checks their replies.
pub trait Dialect {
    fn request(&mut self, op: Op) -> (Request<'_>, Options);

    /// Checks the outcome of `op`, and returns its next step if it has one.
    fn check(&mut self, op: Op, reply: skelf_client::Result<ReplyView<'_>>) -> Result<Option<Op>>;
}

/// One connection for each tenant, all on one transport.
pub struct Native<T, D> {
    pub driver: Driver<T>,
    pub dialect: D,
    /// By [`Op::tenant`].
    pub connections: Vec<ConnectionId>,
    ops: Vec<Op>,
    next_steps: Vec<(Op, u32)>,
    now_ns: u64,
    unsent: usize,
}

impl<T: Transport, D: Dialect> Native<T, D> {
    pub fn new(mut driver: Driver<T>, keys: &[TenantKey], dialect: D) -> Self {
        let connections = keys.iter().map(|key| driver.endpoint.connect(key)).collect();
        let ops = vec![Op::default(); TICKETS];
        Self { driver, dialect, connections, ops, next_steps: Vec::new(), now_ns: 0, unsent: 0 }
    }
}

impl<T: Transport, D: Dialect> Port for Native<T, D> {
    #[inline]
    fn send(&mut self, op: Op, ticket: u32) -> Result<()> {
        if self.now_ns == 0 {
            self.now_ns = self.driver.now_ns();
        }
        self.ops[ticket as usize] = op;
        let (request, options) = self.dialect.request(op);
        let connection = self.connections[usize::from(op.tenant)];
        self.driver.endpoint.submit(self.now_ns, connection, &request, options, ticket.into())?;
        self.unsent += 1;
        if self.unsent >= BURST {
            self.driver.flush();
            self.unsent = 0;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        while let Some((op, ticket)) = self.next_steps.pop() {
            self.send(op, ticket)?;
        }
        self.driver.flush();
        (self.now_ns, self.unsent) = (0, 0);
        Ok(())
    }

    fn poll(&mut self, ended: &mut Vec<u32>) -> Result<()> {
        let mut result = Ok(());
        self.driver.poll(&mut |tag: u64, reply: skelf_client::Result<ReplyView<'_>>| {
            let op = self.ops[tag as usize];
            match self.dialect.check(op, reply) {
                Ok(None) => ended.push(tag as u32),
                Ok(Some(step)) => self.next_steps.push((step, tag as u32)),
                Err(error) => result = Err(error.context(format!("{op:?}"))),
            }
        });
        result
    }
}

/// Gets, puts and aggregates.
pub struct Ycsb {
    pub data: Data,
    /// Whether gets and puts go through the `basic` extension, and aggregates through `aggregate`.
    /// If not, an aggregate is a get and then a multiget.
    pub extensions: bool,
    bytes: Vec<u8>,
}

impl Ycsb {
    pub fn new(data: Data, extensions: bool) -> Self {
        Self { data, extensions, bytes: Vec::new() }
    }

    /// Joins two fields, and returns them again.
    #[inline]
    fn join(&mut self, first: &[u8], second: &[u8]) -> (&[u8], &[u8]) {
        self.bytes.extend_from_slice(first);
        self.bytes.extend_from_slice(second);
        self.bytes.split_at(self.bytes.len() - second.len())
    }
}

impl Dialect for Ycsb {
    #[inline]
    fn request(&mut self, Op { verb, item, .. }: Op) -> (Request<'_>, Options) {
        const KEY_LENGTH: [u8; 2] = (crate::workload::KEY_BYTES as u16).to_le_bytes();
        self.bytes.clear();
        let request = match (verb, self.extensions) {
            (Verb::Get | Verb::Custom(_), false) => request::get(0, self.join(&[], &key(item)).1),
            (Verb::Get | Verb::Custom(_), true) => {
                request::call("basic.get", self.join(&[], &key(item)).1)
            }
            (Verb::Put, false) => {
                let (key, value) = self.join(&key(item), &value(item));
                request::put(0, key, value)
            }
            (Verb::Put, true) => {
                self.bytes.extend_from_slice(&KEY_LENGTH);
                self.join(&key(item), &value(item));
                request::call("basic.put", &self.bytes)
            }
            (Verb::PutList, _) => {
                let (key, value) =
                    self.join(&list_key(item), self.data.list_value(item).as_flattened());
                request::put(0, key, value)
            }
            (Verb::Aggregate, false) => request::get(0, self.join(&[], &list_key(item)).1),
            (Verb::Aggregate, true) => {
                self.join(&KEY_LENGTH[..1], &list_key(item));
                request::call("aggregate.multisum", &self.bytes)
            }
            (Verb::Members, _) => {
                let keys = self.data.list_value(item);
                keys.iter()
                    .for_each(|key| skelf_wire::Key { table: 0, key }.encode(&mut self.bytes));
                Request::MultiGet(skelf_wire::List::encoded(keys.len() as u32, &self.bytes))
            }
        };
        (request, At::Server.into())
    }

    #[inline]
    fn check(&mut self, op: Op, reply: skelf_client::Result<ReplyView<'_>>) -> Result<Option<Op>> {
        let body = reply?.body;
        let stored = || {
            Option::<Record<'_>>::parse(body)?
                .map(|record| record.value)
                .ok_or_else(|| anyhow!("no record"))
        };
        let right = match (op.verb, self.extensions) {
            (Verb::Get | Verb::Custom(_), false) => stored()? == value(op.item),
            (Verb::Get | Verb::Custom(_), true) => body == value(op.item),
            (Verb::Put | Verb::PutList, _) => true,
            (Verb::Aggregate, true) => body == self.data.sum(op.item).to_le_bytes(),
            (Verb::Aggregate, false) => {
                ensure!(stored()? == self.data.list_value(op.item).as_flattened(), "a wrong list");
                return Ok(Some(Op { verb: Verb::Members, ..op }));
            }
            (Verb::Members, _) => {
                let records = Found::parse(body)?.records.iter().flatten();
                records
                    .flat_map(|record| record.value.first())
                    .map(|&byte| u64::from(byte))
                    .sum::<u64>()
                    == self.data.sum(op.item)
            }
        };
        ensure!(right, "a wrong reply");
        Ok(None)
    }
}
