//! The manager's loop: sessions in, fair turns, answers out.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use skelf_config::Config;
use skelf_control::channel::{self, Call, MAX_MESSAGE, Ticket};
use skelf_control::{Claim, Entropy, Fingerprint, Request, Response};
use skelf_engine::{Error, Peer, Store, Tenant};
use skelf_wire::ErrorCode;

use crate::access::{Caller, authenticate};
use crate::catalog::Catalog;
use crate::code::{CodeSet, Library};
use crate::saving::Saving;
use crate::{Host, TenantRecord};

/// An idle manager wants to be polled at least this often.
pub const IDLE_POLL_NS: u64 = 500_000_000;
/// After a shutdown it answers for this long, or until its callers hang up, in case a reply is lost.
const LINGER_NS: u64 = 500_000_000;

/// Serves the management port, and does the store's upkeep.
pub struct Manager {
    pub(crate) config: Config,
    pub(crate) catalog: Catalog,
    pub(crate) library: Library,
    pub(crate) entropy: Entropy,
    channel: channel::Server<Claim>,
    fingerprint: Fingerprint,
    shares: Shares,
    saving: Saving,
    upkeep_due_ns: u64,
    expiry_due_ns: u64,
    /// When the last snapshot ended, and who was told.
    stopped: Option<(u64, Vec<Ticket>)>,
    failure: Option<Error>,
}

/// The CPU time of each account, counted from that of the last one served. So an idle account
/// saves up no credit, and takes no room here.
#[derive(Default)]
struct Shares(BTreeMap<u64, u64>);

impl Shares {
    fn used_ns(&self, account: u64) -> u64 {
        self.0.get(&account).copied().unwrap_or(0)
    }

    fn charge(&mut self, account: u64, spent_ns: u64) {
        let base_ns = self.used_ns(account);
        self.0.retain(|_, used_ns| {
            *used_ns = used_ns.saturating_sub(base_ns);
            *used_ns > 0
        });
        self.0.insert(account, spent_ns.max(1));
    }
}

fn adapt(send: &mut impl FnMut(Peer, &[u8])) -> impl FnMut(channel::Peer, &[u8]) {
    |channel::Peer { addr, route }, bytes| send(Peer { addr, route }, bytes)
}

impl Manager {
    /// `config.port` is the management port as clients reach it.
    pub fn new(store: Arc<Store>, config: &Config, host: Host) -> Self {
        let mut entropy = Entropy::new(host.seed);
        Self {
            config: config.clone(),
            library: Library::new(host.loader, &config.builders, store.pool().total_bytes()),
            fingerprint: host.key.public().fingerprint(),
            channel: channel::Server::new(host.key, entropy.bytes()),
            entropy,
            shares: Shares::default(),
            saving: Saving::new(config.snapshot_interval_s, store.platform().now_ns()),
            upkeep_due_ns: 0,
            expiry_due_ns: 0,
            stopped: None,
            failure: None,
            catalog: Catalog {
                store,
                storage: host.storage,
                listeners: host.listeners,
                tenants: BTreeMap::new(),
                last_id: 0,
            },
        }
    }

    /// What clients pin.
    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    /// The store that it manages.
    pub fn store(&self) -> &Arc<Store> {
        &self.catalog.store
    }

    /// Makes new tenants' ids start above `last_id`, the highest that the disk has ever held.
    pub fn reserve_ids(&mut self, last_id: u64) {
        self.catalog.last_id = self.catalog.last_id.max(last_id);
    }

    /// Sets a saved tenant up again, given the artifacts that it names. They are checked afresh.
    pub fn restore(
        &mut self,
        record: TenantRecord,
        artifacts: impl IntoIterator<Item = Vec<u8>>,
    ) -> Result<Arc<Tenant>, Error> {
        let code: CodeSet = artifacts
            .into_iter()
            .map(|bytes| self.library.load(bytes))
            .collect::<Result<_, _>>()?;
        if let Some(id) = record.code().find(|id| !code.contains_key(id)) {
            return Err(Error::new(
                ErrorCode::Storage,
                format!("the artifact {} is missing", id.digest),
            ));
        }
        Ok(self.catalog.commit(record, code, true)?.tenant.clone())
    }

    /// Carries out an operator's request from inside the process. It cannot be `Snapshot` or `Shutdown`.
    pub fn request(&mut self, request: Request) -> Result<Response, Error> {
        self.execute(&Caller::Operator, request)
    }

    /// Begins a shutdown, as for a signal or the power button.
    pub fn shut_down(&mut self) {
        self.saving.request(None, true);
    }

    /// Why the latest snapshot or shutdown failed, once, for the host's console.
    pub fn take_failure(&mut self) -> Option<Error> {
        self.failure.take()
    }

    /// Whether it takes writes and changes, as it does until a shutdown.
    pub fn is_ready(&self) -> bool {
        self.stopped.is_none() && !self.saving.is_stopping()
    }

    /// Whether a shutdown has finished, so that the host should exit.
    pub fn is_stopped(&self) -> bool {
        self.stopped.as_ref().is_some_and(|(at_ns, told)| {
            self.now_ns() - at_ns >= LINGER_NS
                || !told.iter().any(|&ticket| self.channel.is_open(ticket))
        })
    }

    /// When it wants a poll, if that may be sooner than [`IDLE_POLL_NS`].
    pub fn due_ns(&self) -> Option<u64> {
        self.catalog.storage.as_ref()?.resting_until_ns()
    }

    /// How many datagrams on the management port were malformed, forged or replayed.
    pub fn dropped(&self) -> u64 {
        self.channel.dropped()
    }

    fn now_ns(&self) -> u64 {
        self.catalog.store.platform().now_ns()
    }

    /// Takes a datagram from the management port. This is cheap: the work waits for [`poll`](Self::poll).
    pub fn receive(&mut self, peer: Peer, datagram: &[u8], send: &mut impl FnMut(Peer, &[u8])) {
        let peer = channel::Peer { addr: peer.addr, route: peer.route };
        self.channel.receive(self.now_ns(), peer, datagram, &mut adapt(send));
    }

    /// Does one step each of handshakes, requests, saving and upkeep. If it returns true, call it
    /// again without sleeping.
    pub fn poll(&mut self, send: &mut impl FnMut(Peer, &[u8])) -> bool {
        let (send, now_ns) = (&mut adapt(send), self.now_ns());
        let check = |claim: &_, public: &_| {
            authenticate(&self.catalog.store, &self.config.operators, claim, public)
        };
        let mut busy = self.channel.handshake(now_ns, check, send);
        if let Some(call) = self.channel.next_call(|account| self.shares.used_ns(account)) {
            self.serve(call, send);
            busy = true;
        }
        if let Some(storage) = &mut self.catalog.storage {
            busy |= storage.poll().map_err(|error| self.failure = Some(error)).unwrap_or(true);
        }
        if self.stopped.is_none() {
            self.save(now_ns, send);
            busy |= self.saving.is_busy() && self.due_ns().is_none();
        }
        if now_ns >= self.upkeep_due_ns {
            let more = self.catalog.store.maintain();
            self.upkeep_due_ns = if more { now_ns } else { now_ns + IDLE_POLL_NS };
            busy |= more;
        }
        if now_ns >= self.expiry_due_ns {
            self.channel.expire(now_ns);
            self.expiry_due_ns = now_ns + IDLE_POLL_NS;
        }
        busy
    }

    fn serve(
        &mut self,
        Call { ticket, grant, request }: Call<Claim>,
        send: &mut impl FnMut(channel::Peer, &[u8]),
    ) {
        let began_ns = self.now_ns();
        let decoded = Request::decode(&request);
        drop(request);
        // Only a request that changes nothing has a long answer, so that answer can be withheld.
        let may_withhold =
            grant.who != Claim::Operator && decoded.as_ref().is_ok_and(Request::is_repeatable);
        let result = decoded
            .map_err(|why| Error::new(ErrorCode::Invalid, format!("{why}")))
            .and_then(|request| self.decide(ticket, &grant.who, request));
        if let Some(mut reply) = result.transpose().map(encode) {
            if may_withhold && !self.channel.has_room(grant.account, reply.len()) {
                let why = "the server has no room for the answer; try again later";
                reply = encode(Err(Error::new(ErrorCode::Overloaded, why)));
            }
            self.channel.answer(ticket, reply, send);
        }
        self.shares.charge(grant.account, self.now_ns() - began_ns);
    }

    /// `None` if the answer comes later.
    fn decide(
        &mut self,
        ticket: Ticket,
        claim: &Claim,
        request: Request,
    ) -> Result<Option<Response>, Error> {
        let caller = Caller::find(&self.catalog.store, claim)?;
        caller.authorize(&request)?;
        match request {
            Request::Shutdown if self.stopped.is_some() => Ok(Some(Response::Done)),
            Request::Snapshot | Request::Shutdown if self.stopped.is_none() => {
                self.saving.request(Some(ticket), request == Request::Shutdown);
                Ok(None)
            }
            _ if !self.is_ready() && !request.is_repeatable() => {
                Err(Error::new(ErrorCode::ReadOnly, "the server is shutting down"))
            }
            Request::RevokeKey { .. } | Request::RemoveTenant { .. } => {
                let response = self.execute(&caller, request)?;
                self.channel.revoke(|claim| Caller::find(&self.catalog.store, claim).is_err());
                Ok(Some(response))
            }
            _ => self.execute(&caller, request).map(Some),
        }
    }

    fn save(&mut self, now_ns: u64, send: &mut impl FnMut(channel::Peer, &[u8])) {
        let Some((round, result)) = self.saving.poll(&mut self.catalog, now_ns) else { return };
        for &ticket in &round.tickets {
            self.channel.answer(ticket, encode(result.clone().map(|()| Response::Done)), send);
        }
        match result {
            Ok(()) if round.is_last => self.stopped = Some((self.now_ns(), round.tickets)),
            Ok(()) => {}
            Err(error) => self.failure = Some(error),
        }
    }
}

fn encode(result: Result<Response, Error>) -> Vec<u8> {
    let bytes = result
        .unwrap_or_else(|error| Response::Error { code: error.code, message: error.detail.into() })
        .encode();
    if bytes.len() > MAX_MESSAGE {
        return encode(Err(Error::new(
            ErrorCode::TooLarge,
            "the answer is too large; ask about one tenant",
        )));
    }
    bytes
}
