//! The async client. A thread of its own does the I/O, so it works under any executor.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use skelf_wire::Request;

use crate::driver::system;
use crate::operations::operations;
use crate::tickets::Tickets;
use crate::{Config, ConnectionId, Counters, Credential, Driver, Meta, Options, Page, Record};
use crate::{Reply, ReplyView, Result, Trace, request};

/// One tenant's connection, shared by its clones. Concurrent operations share datagrams.
///
/// Calls that run at the client run on its thread, which ends with the last clone and the last
/// [`Pending`].
#[derive(Clone)]
pub struct AsyncClient(Arc<Handle>);

/// Stops the thread when it is dropped.
struct Handle {
    shared: Arc<Mutex<Shared>>,
    doorbell: UnixStream,
    thread: Option<std::thread::JoinHandle<()>>,
}

struct Shared {
    driver: Driver,
    connection: ConnectionId,
    tickets: Tickets<Waker>,
    /// Tasks that wait for room to submit.
    blocked: Vec<Waker>,
    /// Whether the thread needs the doorbell to notice new work.
    asleep: bool,
    stopping: bool,
}

/// The result of a submitted operation. Dropping it does not cancel the operation.
#[must_use = "await it, to learn whether it succeeded"]
pub struct Pending {
    client: AsyncClient,
    tag: Option<u64>,
}

impl AsyncClient {
    /// Connects, and proves the key. Resolving a host name blocks.
    pub async fn connect(credential: &Credential) -> Result<Self> {
        Self::connect_with(credential, Config::default()).await
    }

    /// The same, with settings.
    pub async fn connect_with(credential: &Credential, config: Config) -> Result<Self> {
        let (driver, connection) = Driver::of_tenant(credential, &config)?;
        let socket = driver.transport.as_fd().try_clone_to_owned().map_err(system)?;
        let (doorbell, bell) = UnixStream::pair().map_err(system)?;
        let (tickets, blocked) = (Tickets::default(), Vec::new());
        let shared =
            Shared { driver, connection, tickets, blocked, asleep: false, stopping: false };
        let shared = Arc::new(Mutex::new(shared));
        let theirs = shared.clone();
        let thread = std::thread::Builder::new().name("skelf-client".into());
        let thread = Some(thread.spawn(move || serve(&theirs, &socket, &bell)).map_err(system)?);
        let client = Self(Arc::new(Handle { shared, doorbell, thread }));
        let options = Options { timeout: Some(config.connect_timeout), ..Options::default() };
        client.execute(&request::ping(), options).await?;
        Ok(client)
    }

    /// Starts an operation, and returns its future result. It waits only while 4,096 operations or
    /// 16 MiB are under way. Ordered operations take effect in the order that this returns.
    pub async fn submit(&self, request: &Request<'_>, options: Options) -> Result<Pending> {
        std::future::poll_fn(|context| {
            let shared = &mut *lock(&self.0.shared);
            if shared.tickets.is_full() {
                shared.blocked.push(context.waker().clone());
                return Poll::Pending;
            }
            let (now_ns, endpoint) = (shared.driver.now_ns(), &mut shared.driver.endpoint);
            let submit = |tag| endpoint.submit(now_ns, shared.connection, request, options, tag);
            let tag = shared.tickets.issue(request, submit);
            self.0.ring(shared);
            Poll::Ready(tag.map(|tag| Pending { client: self.clone(), tag: Some(tag) }))
        })
        .await
    }

    /// Submits an operation and waits for it.
    pub async fn execute(&self, request: &Request<'_>, options: Options) -> Result<Reply> {
        self.submit(request, options).await?.await
    }

    /// What has happened so far.
    pub fn counters(&self) -> Counters {
        lock(&self.0.shared).driver.endpoint.counters()
    }

    operations!(&Self, [async], [.await]);
}

impl Handle {
    fn ring(&self, shared: &mut Shared) {
        if std::mem::take(&mut shared.asleep) {
            // It fails only if the thread has gone, and then there is nobody to wake.
            let _ = (&self.doorbell).write(&[0]);
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut shared = lock(&self.shared);
        shared.stopping = true;
        self.ring(&mut shared);
        drop(shared);
        // A task that the thread wakes may drop the last clone there.
        let current = std::thread::current().id();
        if let Some(thread) = self.thread.take_if(|thread| thread.thread().id() != current) {
            let _ = thread.join();
        }
    }
}

impl Future for Pending {
    type Output = Result<Reply>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let tag = self.tag.expect("a future is not polled after it is ready");
        let result = lock(&self.client.0.shared).tickets.take(tag, || context.waker().clone());
        self.tag = self.tag.filter(|_| result.is_none());
        result.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some(tag) = self.tag {
            lock(&self.client.0.shared).tickets.abandon(tag);
        }
    }
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

fn serve(shared: &Mutex<Shared>, socket: &impl AsFd, mut bell: &UnixStream) {
    let mut woken = Vec::new();
    loop {
        let mut guard = lock(shared);
        let Shared { driver, connection, tickets, blocked, asleep, stopping } = &mut *guard;
        let mut done =
            |tag, result: Result<ReplyView<'_>>| woken.extend(tickets.complete(tag, result));
        if *stopping {
            driver.endpoint.close(driver.now_ns(), *connection, &mut done);
            return driver.flush();
        }
        driver.poll(&mut done);
        driver.flush();
        if !tickets.is_full() {
            woken.append(blocked);
        }
        let idle =
            if driver.transport.has_buffered() { Some(Duration::ZERO) } else { driver.idle_time() };
        *asleep = idle != Some(Duration::ZERO);
        drop(guard);
        // A waker may run its task at once, and the task takes the lock.
        woken.drain(..).for_each(Waker::wake);
        if let Ok([_, true]) = skelf_sockets::wait_readable([socket.as_fd(), bell.as_fd()], idle) {
            let _ = bell.read(&mut [0; 64]);
        }
    }
}
