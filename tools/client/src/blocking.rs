//! The blocking client.

use std::time::Duration;

use skelf_wire::Request;

use crate::operations::operations;
use crate::tickets::Tickets;
use crate::{Config, ConnectionId, Counters, Credential, Driver, Meta, Options, Page, Record};
use crate::{Reply, ReplyView, Result, Trace, request};

/// Submitted operations wait to share datagrams until there are this many, or the caller waits.
const FLUSH_EVERY: usize = 64;

/// Names a submitted operation of one [`Client`]. Its result is kept until it is waited for.
#[derive(Debug)]
#[must_use = "wait for it, to learn whether it succeeded"]
pub struct Ticket(u64);

/// One tenant's connection. It has no thread: it works only while one of its methods runs.
///
/// ```no_run
/// use skelf_client::{Client, Credential, Options, request};
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let mut client = Client::connect(&Credential::load("tenant.toml")?)?;
/// client.put(0, b"greeting", b"hello")?;
///
/// let first = client.submit(&request::get(0, b"greeting"), Options::default())?;
/// let second = client.submit(&request::call("friends.count", b"107"), Options::default())?;
/// let (record, count) = (client.wait(first)?.into_record()?, client.wait(second)?.into_bytes()?);
/// # Ok(()) }
/// ```
pub struct Client {
    driver: Driver,
    connection: ConnectionId,
    tickets: Tickets<()>,
    unsent: usize,
}

impl Client {
    /// Connects, and proves the key.
    pub fn connect(credential: &Credential) -> Result<Self> {
        Self::connect_with(credential, Config::default())
    }

    /// The same, with settings.
    pub fn connect_with(credential: &Credential, config: Config) -> Result<Self> {
        let (driver, connection) = Driver::of_tenant(credential, &config)?;
        let mut client = Self { driver, connection, tickets: Tickets::default(), unsent: 0 };
        let options = Options { timeout: Some(config.connect_timeout), ..Options::default() };
        client.execute(&request::ping(), options)?;
        Ok(client)
    }

    /// Starts an operation. It blocks only while 4,096 operations or 16 MiB are under way.
    pub fn submit(&mut self, request: &Request<'_>, options: Options) -> Result<Ticket> {
        while self.tickets.is_full() {
            self.turn(Duration::MAX);
        }
        let (now_ns, endpoint) = (self.driver.now_ns(), &mut self.driver.endpoint);
        let submit = |tag| endpoint.submit(now_ns, self.connection, request, options, tag);
        let ticket = self.tickets.issue(request, submit)?;
        self.unsent += 1;
        if self.unsent == FLUSH_EVERY {
            self.flush();
        }
        Ok(Ticket(ticket))
    }

    /// Sends what has been submitted and takes what has arrived, without waiting.
    pub fn flush(&mut self) {
        self.turn(Duration::ZERO);
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self, ticket: &Ticket) -> bool {
        self.tickets.is_ready(ticket.0)
    }

    /// Waits for an operation to end, which it does by its deadline.
    ///
    /// # Panics
    ///
    /// It may, if the ticket is another client's.
    pub fn wait(&mut self, ticket: Ticket) -> Result<Reply> {
        loop {
            if let Some(result) = self.tickets.take(ticket.0, || ()) {
                return result;
            }
            self.turn(Duration::MAX);
        }
    }

    /// Submits an operation and waits for it.
    pub fn execute(&mut self, request: &Request<'_>, options: Options) -> Result<Reply> {
        let ticket = self.submit(request, options)?;
        self.wait(ticket)
    }

    /// What has happened so far.
    pub fn counters(&self) -> Counters {
        self.driver.endpoint.counters()
    }

    operations!(&mut Self, [], []);

    fn turn(&mut self, limit: Duration) {
        self.unsent = 0;
        self.driver.turn(limit, &mut |tag, result: Result<ReplyView<'_>>| {
            self.tickets.complete(tag, result);
        });
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let now_ns = self.driver.now_ns();
        self.driver.endpoint.close(now_ns, self.connection, &mut |_, _: Result<ReplyView<'_>>| ());
        self.driver.flush();
    }
}
