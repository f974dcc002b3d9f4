//! An invocation's handle on the store.

use alloc::{format, vec::Vec};
use core::fmt::{self, Display, Write};
use core::pin::Pin;
use core::task::{Context, Poll};

use skelf_abi::{Bytes, MAX_KEY_BYTES, MAX_MULTIGET_KEYS, MAX_VALUE_BYTES, status};

use crate::{ReadBuf, Result, WriteBuf, backend::Backend};

/// A multiget lists up to this many keys on the stack.
const FEW_KEYS: usize = 8;

/// One invocation's arguments, reply and transaction.
///
/// Reads see the invocation's own writes. Writes take effect together when the function returns
/// `Ok`. Any call that is awaited lets others run, once the time slice is spent.
#[repr(transparent)]
pub struct Db(pub(crate) Backend);

impl Db {
    /// The arguments.
    #[inline]
    pub fn args(&self) -> &[u8] {
        self.0.args()
    }

    /// The arguments as exactly `N` words of text.
    pub fn words<const N: usize>(&self) -> Result<[&str; N]> {
        match self.words_and_rest()? {
            (words, rest) if rest.trim_ascii().is_empty() => Ok(words),
            _ => Err(format!("too many arguments: expected {N}").into()),
        }
    }

    /// The first `N` words of the arguments, and all that follows the one space after them.
    pub fn words_and_rest<const N: usize>(&self) -> Result<([&str; N], &[u8])> {
        let mut rest = self.args();
        let mut words = [""; N];
        for word in &mut words {
            let mut halves = rest.trim_ascii_start().splitn(2, u8::is_ascii_whitespace);
            *word = str::from_utf8(halves.next().unwrap_or_default())?;
            rest = halves.next().unwrap_or_default();
            if word.is_empty() {
                return Err(format!("too few arguments: expected {N}").into());
            }
        }
        Ok((words, rest))
    }

    /// The server's Unix time. It is fixed for one attempt, so it is no stopwatch.
    #[inline]
    pub fn now_ms(&self) -> u64 {
        self.0.now_ms()
    }

    /// A view of the value under `key`, with no copy.
    #[inline]
    pub fn get(&self, table: u64, key: &[u8]) -> impl Future<Output = Result<Option<ReadBuf>>> {
        Get { db: self, table, key, held: None }
    }

    /// The values under `keys`, in the same order. The server prefetches them together, and a client
    /// fetches them in one round trip.
    pub async fn multiget<K: AsRef<[u8]>>(
        &self,
        table: u64,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<Vec<Option<ReadBuf>>> {
        let owners: Vec<K> = keys.into_iter().collect();
        if owners.len() > MAX_MULTIGET_KEYS {
            return Err("a multiget takes at most 16,384 keys".into());
        }
        Pause::after(self.announce(table, &owners)?).await;
        let mut values = Vec::with_capacity(owners.len());
        for key in &owners {
            values.push(self.get(table, key.as_ref()).await?);
        }
        Ok(values)
    }

    /// Starts a record of `len` zeroed bytes, to fill in place and [`put`](Self::put).
    #[inline]
    pub fn alloc(&self, table: u64, key: &[u8], len: usize) -> Result<WriteBuf> {
        check_key(key)?;
        check_value_len(len)?;
        Ok(WriteBuf(self.0.draft(table, key, len)))
    }

    /// Stores a record from [`alloc`](Self::alloc), with no expiry.
    #[inline]
    pub async fn put(&self, buf: WriteBuf) -> Result<()> {
        Pause::after(self.0.put(buf.0)).await;
        Ok(())
    }

    /// Stores a copy of `value`, with no expiry.
    #[inline]
    pub async fn set(&self, table: u64, key: &[u8], value: &[u8]) -> Result<()> {
        self.write(table, key, value, 0)?.await;
        Ok(())
    }

    /// Stores a copy of `value` that expires `ttl_ms` after [`now_ms`](Self::now_ms).
    #[inline]
    pub async fn set_with_ttl(
        &self,
        table: u64,
        key: &[u8],
        value: &[u8],
        ttl_ms: u64,
    ) -> Result<()> {
        self.write(table, key, value, self.now_ms().saturating_add(ttl_ms).max(1))?.await;
        Ok(())
    }

    /// Deletes the record under `key`, and says whether there was one.
    pub async fn delete(&self, table: u64, key: &[u8]) -> Result<bool> {
        let found = self.get(table, key).await?.is_some();
        if found {
            Pause::after(self.0.delete(table, key)).await;
        }
        Ok(found)
    }

    /// Appends to the reply.
    #[inline]
    pub fn resp(&self, bytes: &[u8]) -> Result<()> {
        self.0.resp(bytes);
        Ok(())
    }

    /// Appends a number, or anything else that can be displayed, to the reply as text.
    pub fn resp_text(&self, text: impl Display) -> Result<()> {
        Ok(write!(Reply(self), "{text}")?)
    }

    /// Lets others run if the time slice is spent, and otherwise costs a few nanoseconds.
    #[inline]
    pub fn yield_now(&self) -> impl Future<Output = ()> {
        let mut yielded = false;
        core::future::poll_fn(move |_| {
            yielded = !yielded && self.0.yield_now() != status::READY;
            if yielded { Poll::Pending } else { Poll::Ready(()) }
        })
    }

    /// Writes a line for `skelf logs`, cut to 1,024 bytes.
    pub fn log(&self, text: impl AsRef<str>) {
        self.0.log(text.as_ref());
    }

    /// Tells the host which keys are about to be read. It may want a pause to get them ready.
    #[inline]
    fn announce(&self, table: u64, owners: &[impl AsRef<[u8]>]) -> Result<u32> {
        let (mut few, mut many) = ([Bytes::NULL; FEW_KEYS], Vec::new());
        let keys = few.get_mut(..owners.len()).unwrap_or_else(|| {
            many.resize(owners.len(), Bytes::NULL);
            &mut many
        });
        for (key, owner) in keys.iter_mut().zip(owners) {
            check_key(owner.as_ref())?;
            *key = Bytes::new(owner.as_ref());
        }
        Ok(self.0.announce(table, keys))
    }

    #[inline]
    fn write(&self, table: u64, key: &[u8], value: &[u8], expires_at_ms: u64) -> Result<Pause> {
        check_key(key)?;
        check_value_len(value.len())?;
        Ok(Pause::after(self.0.set(table, key, value, expires_at_ms)))
    }
}

struct Reply<'a>(&'a Db);

impl Write for Reply<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.resp(text.as_bytes()).map_err(|_| fmt::Error)
    }
}

/// Written by hand because the compiler does not inline an `async fn`, and passing its result
/// through memory costs more than the call to the host.
struct Get<'db, 'key> {
    db: &'db Db,
    table: u64,
    key: &'key [u8],
    /// The answer, while the invocation yields.
    held: Option<Option<ReadBuf>>,
}

impl Future for Get<'_, '_> {
    type Output = Result<Option<ReadBuf>>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(found) = self.held.take() {
            return Poll::Ready(Ok(found));
        }
        check_key(self.key)?;
        match self.db.0.get(self.table, self.key) {
            (status::READY, found) => return Poll::Ready(Ok(found)),
            (status::YIELD, found) => self.held = Some(found),
            _ => {}
        }
        Poll::Pending
    }
}

/// Suspends once, or not at all. The host knows when to poll again, so there is no waker.
struct Pause(bool);

impl Pause {
    #[inline]
    fn after(status: u32) -> Self {
        Self(status != status::READY)
    }
}

impl Future for Pause {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        if core::mem::take(&mut self.0) { Poll::Pending } else { Poll::Ready(()) }
    }
}

#[inline]
fn check_key(key: &[u8]) -> Result<()> {
    let fits = (1..=MAX_KEY_BYTES).contains(&key.len());
    if fits { Ok(()) } else { Err("a key must be 1 to 1,024 bytes long".into()) }
}

#[inline]
fn check_value_len(len: usize) -> Result<()> {
    if len <= MAX_VALUE_BYTES { Ok(()) } else { Err("a value must be at most 1 MiB long".into()) }
}
