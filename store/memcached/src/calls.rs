//! Calls through `set` and `get` on `call:{ROUTE}:ID`.
//!
//! The key's record lives in a table of its own. Storing it is what claims the ID, so a call runs
//! once even if two workers are asked at once. Its flags hold the status and its value the reply.

use alloc::sync::Arc;
use alloc::vec::Vec;

use skelf_engine::{PendingCall, Tenant, Worker};
use skelf_table::{Error, Expect, Meta};
use skelf_wire::ErrorCode;

use crate::command::{Item, Outcome};
use crate::records::Records;

const TABLE: u64 = u64::MAX;
const KEPT_MS: u64 = 60_000;
/// How long a result is retried for while the heap is busy.
const RETRY_MS: u64 = 2000;

/// Statuses. Any other is an [`ErrorCode`].
const PENDING: u32 = 0;
const OK: u32 = 1;
const DROPPED: u32 = 2;

#[inline]
pub fn is_call(key: &[u8]) -> bool {
    key.strip_prefix(b"call:{").is_some_and(|rest| memchr::memmem::find(rest, b"}:").is_some())
}

/// `None` if the ID is unknown.
pub fn is_pending(records: &mut Records, key: &[u8]) -> Option<bool> {
    records.get(TABLE, key, records.heap.hash(TABLE, key)).map(|item| item.flags == PENDING)
}

/// A line of status, then the reply or the error's text.
pub fn report<'a>(records: &'a mut Records, key: &[u8]) -> Outcome<'a> {
    let Some(item) = records.copy(TABLE, key, records.heap.hash(TABLE, key)) else {
        return Outcome::NotFound;
    };
    let status = match item.flags {
        PENDING => ["pending", "", "\n"],
        OK => ["ok", "", "\n"],
        DROPPED => ["dropped", "", "\n"],
        code => ["error ", ErrorCode::from(code as u8).label(), "\n"],
    };
    records.scratch.splice(..0, status.into_iter().flat_map(str::bytes));
    Outcome::Hit(Item { value: records.scratch, flags: 0, ..item })
}

/// A call outlives its connection, so that a client that reconnects finds the result.
struct Running {
    tenant: Arc<Tenant>,
    key: Vec<u8>,
    call: Option<PendingCall>,
    /// The status, the reply and when they came.
    result: Option<(u32, Vec<u8>, u64)>,
}

/// One worker's calls. The engine bounds each tenant's.
#[derive(Default)]
pub struct Calls(Vec<Running>);

impl Calls {
    /// Claims the ID and queues the call. `body` is `NAME.FUNCTION`, then a newline and any arguments.
    pub fn begin(
        &mut self,
        records: &mut Records,
        worker: &mut Worker,
        tenant: &Arc<Tenant>,
        key: &[u8],
        body: &[u8],
    ) -> Result<(), Error> {
        let expires_at_ms =
            records.now_ms + u64::from(tenant.policy().limits.call_elapsed_ms) + KEPT_MS;
        records.put(
            TABLE,
            key,
            &Item { flags: PENDING, expires_at_ms, ..Item::default() },
            Expect::ABSENT,
        )?;
        let (name, args) = memchr::memchr(b'\n', body)
            .map_or((body, &[][..]), |at| (&body[..at], &body[at + 1..]));
        let mut running =
            Running { tenant: tenant.clone(), key: key.into(), call: None, result: None };
        match worker.submit(tenant, "memcached", name.trim_ascii_end(), args) {
            Ok(call) => running.call = Some(call),
            Err(error) => running.end(Err(error), records.now_ms),
        }
        self.0.push(running);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Stores the results of the calls that have ended.
    pub fn poll(&mut self, now_ms: u64) {
        self.0.retain_mut(|running| {
            if let Some(result) = running.call.as_ref().and_then(PendingCall::take) {
                running.end(result, now_ms);
            }
            !running.tenant.is_removed() && !running.save(now_ms)
        });
    }
}

impl Running {
    fn end(&mut self, result: Result<Vec<u8>, skelf_engine::Error>, now_ms: u64) {
        self.result = Some(match result {
            Ok(reply) => (OK, reply, now_ms),
            Err(error) => (u8::from(error.code).into(), error.detail.as_bytes().into(), now_ms),
        });
    }

    /// Whether nothing is left to do. A reply that does not fit is dropped, and the status says so.
    fn save(&mut self, now_ms: u64) -> bool {
        let Some((status, reply, ended_ms)) = &mut self.result else { return false };
        let (heap, meta) =
            (self.tenant.heap(), Meta { flags: *status, expires_at_ms: now_ms + KEPT_MS });
        match heap
            .draft_from(TABLE, &self.key, reply, meta)
            .and_then(|draft| heap.put(draft, Expect::Any, now_ms))
        {
            Err(Error::Busy | Error::JournalFull) if now_ms < *ended_ms + RETRY_MS => false,
            Err(_) if !reply.is_empty() => {
                (*status, *reply) = (if *status == OK { DROPPED } else { *status }, Vec::new());
                false
            }
            _ => true,
        }
    }
}
