//! The memcached listeners. Core 0 opens and closes them, and workers follow.

use alloc::{boxed::Box, string::String, sync::Arc, vec::Vec};
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Acquire, Ordering::Release};

use skelf_engine::Tenant;
use skelf_packet::stream::Tcp;
use spin::Mutex;

use crate::cores::Cores;

pub(crate) struct Listener {
    pub port: u16,
    /// With none, clients log in.
    pub tenant: Option<Arc<Tenant>>,
    open: AtomicBool,
}

impl Listener {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.open.load(Acquire)
    }
}

/// The open listeners, and a count that tells workers when they have changed.
#[derive(Default)]
pub(crate) struct Listeners {
    pub changes: AtomicU64,
    pub open: Mutex<Vec<Arc<Listener>>>,
}

/// Core 0's side.
pub(crate) struct Opener {
    pub cores: Arc<Cores>,
    /// Binds each port before any worker does, so that a port in use fails the request for it.
    pub first: Option<Box<dyn Tcp + Send>>,
}

impl Opener {
    pub fn add(&mut self, port: u16, tenant: Option<Arc<Tenant>>) -> Result<(), String> {
        self.first.as_mut().map_or(Ok(()), |tcp| tcp.listen(port))?;
        self.change(|open| {
            open.push(Arc::new(Listener { port, tenant, open: AtomicBool::new(true) }))
        });
        Ok(())
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Arc<Listener>>)) {
        change(&mut self.cores.listeners.open.lock());
        self.cores.listeners.changes.fetch_add(1, Release);
        self.cores.ring_workers();
    }
}

impl skelf_manager::Listeners for Opener {
    fn open(&mut self, port: u16, tenant: &Arc<Tenant>) -> Result<(), String> {
        self.add(port, Some(tenant.clone()))
    }

    fn close(&mut self, port: u16) {
        self.first.iter_mut().for_each(|tcp| tcp.unlisten(port));
        self.change(|open| {
            for listener in open.extract_if(.., |listener| listener.port == port) {
                listener.open.store(false, Release);
            }
        });
    }
}
