//! The operator's build service, for tenants who do not hold the signing key.
//!
//! It speaks the management port's encrypted channel. It keeps no list of tenants: it asks the server
//! whose key a caller has proved, at the handshake and again before each build.

pub(crate) mod message;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use ed25519_dalek::{SigningKey, VerifyingKey};
pub use message::{decode_reply, encode_request};
use skelf_control::channel::{Call, Grant, MAX_DATAGRAM, Peer, Server, Ticket};
use skelf_control::{BuilderKey, Claim, Fingerprint, PublicKey, SecretKey};

use crate::{Builder, MAX_SOURCE_BYTES};

/// The source, with room for its paths.
const MAX_REQUEST_BYTES: usize = MAX_SOURCE_BYTES + (64 << 10);
const TICK: Duration = Duration::from_millis(20);
/// How long it takes for half of a tenant's past use to be forgotten.
const USE_HALF_LIFE: Duration = Duration::from_secs(60);

/// What the server says of a caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The key may deploy. The name is for the log.
    Deployer(String),
    /// The key is for data only.
    DataOnly,
    /// The key is wrong or revoked, or the server could not be asked.
    Unknown,
}

/// The service's settings.
pub struct Service {
    /// Does the work.
    pub builder: Builder,
    /// The Ed25519 key that signs artifacts. It never enters the sandbox.
    pub secret: [u8; 32],
    /// How many builds run at once.
    pub jobs: usize,
}

type Caller = (Claim, PublicKey);

struct Job<'scope> {
    ticket: Ticket,
    account: u64,
    tenant: String,
    started: Instant,
    thread: ScopedJoinHandle<'scope, Result<(String, Vec<u8>), String>>,
}

/// The fingerprint of the service that signs with `key`.
///
/// The channel's X25519 key is the signing key on the curve's other form. So a tenant who has learned
/// the builder's key from the server knows what to pin, and the operator has nothing to hand out.
pub fn fingerprint(key: &BuilderKey) -> Option<Fingerprint> {
    Some(PublicKey(VerifyingKey::from_bytes(&key.0).ok()?.to_montgomery().to_bytes()).fingerprint())
}

impl Service {
    /// Serves on `socket` until `stop` says so. `seed` must be fresh entropy, `vouch` asks the server
    /// about a caller, and `log` gets one line for each build.
    pub fn serve(
        &self,
        socket: &UdpSocket,
        seed: [u8; 32],
        stop: impl Fn() -> bool,
        mut vouch: impl FnMut(&Claim, &PublicKey) -> Standing,
        mut log: impl FnMut(&str),
    ) -> io::Result<()> {
        socket.set_read_timeout(Some(TICK))?;
        let key = SecretKey::from_bytes(SigningKey::from_bytes(&self.secret).to_scalar_bytes());
        let mut channel = Server::<Caller>::new(key, seed);
        // A datagram that cannot be sent is one more lost datagram: the client asks again.
        let send = &mut |peer: Peer, bytes: &[u8]| drop(socket.send_to(bytes, peer.addr));
        let (started, mut halved) = (Instant::now(), Instant::now());
        let mut used_ms = HashMap::<u64, u64>::new();
        std::thread::scope(|scope| {
            let mut jobs: Vec<Job> = Vec::new();
            while !stop() {
                let now_ns = started.elapsed().as_nanos() as u64;
                let mut buffer = [0; MAX_DATAGRAM];
                match socket.recv_from(&mut buffer) {
                    Ok((length, SocketAddr::V4(addr))) => {
                        channel.receive(now_ns, Peer { addr, route: 0 }, &buffer[..length], send)
                    }
                    Err(error)
                        if !matches!(
                            error.kind(),
                            ErrorKind::WouldBlock | ErrorKind::Interrupted
                        ) =>
                    {
                        return Err(error);
                    }
                    _ => {}
                }
                channel.handshake(
                    now_ns,
                    |claim, public| grant((*claim, *public), &mut vouch),
                    send,
                );
                channel.expire(now_ns);
                if halved.elapsed() > USE_HALF_LIFE {
                    halved = Instant::now();
                    used_ms.values_mut().for_each(|used| *used /= 2);
                    used_ms.retain(|_, used| *used > 0);
                }
                for job in jobs.extract_if(.., |job| job.thread.is_finished()) {
                    let took = job.started.elapsed();
                    *used_ms.entry(job.account).or_default() += took.as_millis() as u64;
                    let built = job
                        .thread
                        .join()
                        .unwrap_or_else(|_| Err("the builder failed on this source".into()));
                    let outcome = built
                        .as_ref()
                        .map_or("refused a build".into(), |(name, _)| format!("signed {name}"));
                    log(&format!("{outcome} for {} in {took:.1?}", job.tenant.escape_debug()));
                    channel.answer(
                        job.ticket,
                        message::encode_reply(&built.map(|(_, artifact)| artifact)),
                        send,
                    );
                }
                // A tenant with a build under way goes last, and the others by their recent use.
                let busy = |account| jobs.iter().any(|job| job.account == account);
                let rank = |account| {
                    if busy(account) {
                        u64::MAX
                    } else {
                        used_ms.get(&account).copied().unwrap_or(0)
                    }
                };
                if let Some(call) =
                    (jobs.len() < self.jobs).then(|| channel.next_call(rank)).flatten()
                {
                    let ticket = call.ticket;
                    match self.start(scope, call, &mut vouch) {
                        Ok(job) => jobs.push(job),
                        Err(why) => {
                            channel.answer(ticket, message::encode_reply(&Err(why.into())), send)
                        }
                    }
                }
            }
            Ok(())
        })
    }

    fn start<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        Call { ticket, grant, request }: Call<Caller>,
        vouch: &mut impl FnMut(&Claim, &PublicKey) -> Standing,
    ) -> Result<Job<'scope>, &'static str> {
        let tenant = match vouch(&grant.who.0, &grant.who.1) {
            Standing::Deployer(tenant) => tenant,
            Standing::DataOnly => {
                return Err("this key is for data only: building needs a deploy key");
            }
            Standing::Unknown => return Err("the server does not vouch for this key"),
        };
        let thread = scope.spawn(move || {
            let source = message::decode_request(&request).map_err(|error| error.to_string())?;
            let artifact =
                self.builder.build(&source, &self.secret).map_err(|error| error.to_string())?;
            Ok((source.name().to_owned(), artifact))
        });
        Ok(Job { ticket, account: grant.account, tenant, started: Instant::now(), thread })
    }
}

fn grant(
    who: Caller,
    vouch: &mut impl FnMut(&Claim, &PublicKey) -> Standing,
) -> Option<Grant<Caller>> {
    let account = match who.0 {
        Claim::Tenant { tenant, .. } => tenant,
        Claim::Operator => u64::MAX,
    };
    (vouch(&who.0, &who.1) != Standing::Unknown).then_some(Grant {
        who,
        account,
        max_request: MAX_REQUEST_BYTES,
    })
}
