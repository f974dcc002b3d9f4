use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use skelf_config::Config;
use skelf_control::channel::{ChannelError, Client, MAX_DATAGRAM};
use skelf_control::{BuilderKey, Identity, Request, Response, SecretKey, Setting};
use skelf_engine::{Error, Peer, Platform, Store, Tenant};
use skelf_loader::Artifact;
use skelf_manager::{CodeId, Host, Listeners, Manager, Storage, TenantRecord};
use skelf_table::{Expect, Meta, Pool};
use skelf_wire::{ErrorCode, Role, Secret};

use crate::elf::{DONE, Elf};

const BUILDER: [u8; 32] = [7; 32];
/// A port that the host cannot open.
pub const TAKEN_PORT: u16 = 80;

pub struct Clock(pub AtomicU64);

impl Platform for Clock {
    fn now_ns(&self) -> u64 {
        self.0.load(Relaxed)
    }
    fn unix_ms(&self) -> u64 {
        1_800_000_000_000 + self.now_ns() / 1_000_000
    }
    fn wake(&self, _: usize) {}
}

/// What the manager has asked of its host.
#[derive(Default)]
pub struct Outside {
    pub tenants: BTreeMap<u64, (TenantRecord, Vec<Vec<u8>>)>,
    pub ports: BTreeMap<u16, u64>,
    pub disk_is_full: bool,
    pub disk_is_slow: bool,
    pub snapshots_begun: usize,
    /// The clock, and how far each saved change moves it.
    pub save_cost: Option<(Arc<Clock>, u64)>,
}

#[derive(Clone, Default)]
pub struct Shared(pub Arc<Mutex<Outside>>);

impl Outside {
    fn write(&self) -> Result<(), Error> {
        if let Some((clock, ns)) = &self.save_cost {
            clock.0.fetch_add(*ns, Relaxed);
        }
        if self.disk_is_full {
            Err(Error::new(ErrorCode::Storage, "the disk is full"))
        } else {
            Ok(())
        }
    }
}

impl Storage for Shared {
    fn save_tenant<'a>(
        &mut self,
        _: &Arc<Tenant>,
        record: &TenantRecord,
        artifact: &dyn Fn(&CodeId) -> Option<&'a [u8]>,
    ) -> Result<(), Error> {
        let mut outside = self.0.lock().unwrap();
        outside.write()?;
        let artifacts = record.code().map(|id| artifact(&id).unwrap().to_vec()).collect();
        outside.tenants.insert(record.id, (record.clone(), artifacts));
        Ok(())
    }

    fn remove_tenant(&mut self, id: u64) -> Result<(), Error> {
        let mut outside = self.0.lock().unwrap();
        outside.write().map(|()| drop(outside.tenants.remove(&id)))
    }

    fn start_snapshot(&mut self) {
        self.0.lock().unwrap().snapshots_begun += 1;
    }

    fn poll_snapshot(&mut self) -> Poll<Result<(), Error>> {
        let outside = self.0.lock().unwrap();
        if outside.disk_is_slow { Poll::Pending } else { Poll::Ready(outside.write()) }
    }
}

impl Listeners for Shared {
    fn open(&mut self, port: u16, tenant: &Arc<Tenant>) -> Result<(), String> {
        if port == TAKEN_PORT {
            return Err("in use".into());
        }
        self.0.lock().unwrap().ports.insert(port, tenant.id());
        Ok(())
    }

    fn close(&mut self, port: u16) {
        self.0.lock().unwrap().ports.remove(&port).unwrap();
    }
}

pub struct Rig {
    pub manager: Manager,
    pub clock: Arc<Clock>,
    outside: Shared,
    /// A client's number is its port. The first is an operator.
    clients: Vec<Client>,
}

pub const OPERATOR: usize = 0;

/// Artifacts with different `variant`s have different digests.
pub fn artifact(variant: u8) -> Vec<u8> {
    padded_artifact(variant, 0)
}

pub fn padded_artifact(variant: u8, padding_bytes: usize) -> Vec<u8> {
    let mut elf = Elf::new().code(&vec![0x90; variant.into()]).code(DONE).bytes();
    elf.resize(elf.len() + padding_bytes, 0);
    Artifact::sign("ext", &["f", "g"], &elf, &BUILDER).unwrap().as_bytes().into()
}

pub fn push(tenant: &str, variant: u8) -> Request {
    Request::Push { tenant: tenant.into(), name: "ext".into(), artifact: artifact(variant) }
}

pub fn code(response: &Response) -> Option<ErrorCode> {
    match response {
        Response::Error { code, .. } => Some(*code),
        _ => None,
    }
}

impl Rig {
    pub fn new() -> Self {
        let (clock, outside) = (Arc::new(Clock(AtomicU64::new(0))), Shared::default());
        let settings = skelf_engine::Config::new(2, 8 << 20, Secret([1; 32]));
        let store = Store::new(settings, clock.clone(), Pool::allocate(8 << 20));
        let operator = SecretKey::from_bytes([2; 32]);
        let builders = vec![BuilderKey(skelf_loader::public_key(&BUILDER))];
        let config = Config {
            operators: vec![operator.public()],
            builders,
            metrics_port: Some(9100),
            ..Config::default()
        };
        let host = Host {
            key: SecretKey::from_bytes([3; 32]),
            seed: [4; 32],
            loader: &skelf_loader_linux::Linux,
            listeners: Some(Box::new(outside.clone())),
            storage: Some(Box::new(outside.clone())),
        };
        let mut rig = Self {
            manager: Manager::new(store, &config, host),
            clock,
            outside,
            clients: Vec::new(),
        };
        rig.connect(Identity::Operator(operator));
        rig
    }

    pub fn outside(&self) -> std::sync::MutexGuard<'_, Outside> {
        self.outside.0.lock().unwrap()
    }

    pub fn connect(&mut self, identity: Identity) -> usize {
        let seed = [self.clients.len() as u8; 32];
        self.clients.push(Client::new(
            identity,
            Some(self.manager.fingerprint()),
            seed,
            60_000_000_000,
        ));
        self.clients.len() - 1
    }

    pub fn start(&mut self, client: usize, request: &Request) {
        self.clients[client].start(self.clock.now_ns(), request.encode(), request.is_repeatable());
    }

    /// Carries every client's datagrams, polls the manager once, and carries its answers.
    pub fn step(&mut self) {
        let (now_ns, mut replies) = (self.clock.0.fetch_add(100_000, Relaxed), Vec::new());
        let mut send = |peer: Peer, bytes: &[u8]| {
            replies.push((usize::from(peer.addr.port()), bytes.to_vec()))
        };
        for (client, port) in self.clients.iter_mut().zip(0..) {
            let peer = Peer { addr: SocketAddrV4::new(Ipv4Addr::LOCALHOST, port), route: 0 };
            while let Some(datagram) = client.poll_transmit(now_ns, &mut [0; MAX_DATAGRAM]) {
                self.manager.receive(peer, datagram, &mut send);
            }
        }
        self.manager.poll(&mut send);
        replies.iter().for_each(|(client, bytes)| self.clients[*client].receive(now_ns, bytes));
    }

    pub fn reply(&mut self, client: usize) -> Option<Result<Response, ChannelError>> {
        Some(self.clients[client].poll_reply()?.map(|bytes| Response::decode(&bytes).unwrap()))
    }

    pub fn finish(&mut self, client: usize) -> Result<Response, ChannelError> {
        loop {
            match self.reply(client) {
                Some(result) => return result,
                None => self.step(),
            }
        }
    }

    pub fn ask(&mut self, client: usize, request: Request) -> Result<Response, ChannelError> {
        self.start(client, &request);
        self.finish(client)
    }

    /// As the operator, expecting success.
    #[track_caller]
    pub fn ok(&mut self, request: Request) -> Response {
        let response = self.ask(OPERATOR, request).unwrap();
        assert_eq!(code(&response), None, "{response:?}");
        response
    }

    /// As the operator, expecting an error whose message holds `words`.
    #[track_caller]
    pub fn refused(&mut self, request: Request, expected: ErrorCode, words: &str) {
        let response = self.ask(OPERATOR, request).unwrap();
        assert!(
            matches!(&response, Response::Error { code, message } if *code == expected && message.contains(words)),
            "{response:?}"
        );
    }

    pub fn add(&mut self, name: &str, settings: &[Setting]) -> Arc<Tenant> {
        let Response::Tenant(info) =
            self.ok(Request::AddTenant { name: name.into(), settings: settings.into() })
        else {
            panic!()
        };
        self.manager.store().tenant(info.id).unwrap()
    }

    pub fn key(&mut self, tenant: &str, role: Role) -> Identity {
        let Response::Key { tenant_id, key, secret } =
            self.ok(Request::AddKey { tenant: tenant.into(), role })
        else {
            panic!()
        };
        Identity::Tenant { tenant: tenant_id, key: key.id, secret: secret.0 }
    }
}

pub fn put(tenant: &Tenant, key: u32, len: usize) -> Result<u64, skelf_table::Error> {
    let draft = tenant.heap().draft(0, &key.to_le_bytes(), len, Meta::default())?;
    tenant.heap().put(draft, Expect::Any, 1)
}
