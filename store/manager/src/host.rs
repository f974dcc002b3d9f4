//! What the manager needs from the machine that it runs on.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use core::task::Poll;

use skelf_control::SecretKey;
use skelf_engine::{Error, Tenant};

use crate::{CodeId, TenantRecord};

/// The host's part of a [`Manager`](crate::Manager).
pub struct Host {
    /// The server's identity.
    pub key: SecretKey,
    /// Fresh entropy, for sessions and tenants' secrets.
    pub seed: [u8; 32],
    /// Maps extensions' code.
    pub loader: &'static dyn skelf_loader::Platform,
    /// Opens tenants' own memcached ports. With none, a tenant cannot have one.
    pub listeners: Option<Box<dyn Listeners>>,
    /// With none, nothing outlives the process.
    pub storage: Option<Box<dyn Storage>>,
}

/// The memcached listeners that are bound to one tenant each.
pub trait Listeners: Send {
    /// Starts to listen, or says why it cannot.
    fn open(&mut self, port: u16, tenant: &Arc<Tenant>) -> Result<(), String>;

    /// Stops listening, and closes the connections that came through `port`.
    fn close(&mut self, port: u16);
}

/// The disk. A method that fails has changed nothing.
pub trait Storage: Send {
    /// Puts `record` on disk before it returns. `artifact` gives the bytes of any code it names.
    fn save_tenant<'a>(
        &mut self,
        tenant: &Arc<Tenant>,
        record: &TenantRecord,
        artifact: &dyn Fn(&CodeId) -> Option<&'a [u8]>,
    ) -> Result<(), Error>;

    /// Forgets a tenant before it returns. Its id stays used.
    fn remove_tenant(&mut self, id: u64) -> Result<(), Error>;

    /// Begins to save every tenant's records. No other snapshot is under way.
    fn start_snapshot(&mut self);

    /// The snapshot's result, once it has ended.
    fn poll_snapshot(&mut self) -> Poll<Result<(), Error>>;

    /// Does a step of its own work, such as flushing durable commits, and says whether more waits.
    fn poll(&mut self) -> Result<bool, Error> {
        Ok(false)
    }

    /// When a snapshot that is leaving the CPU to a worker wants its next poll.
    fn resting_until_ns(&self) -> Option<u64> {
        None
    }
}
