//! A worker's own copy of what it needs to serve a connection.
//!
//! A route saves the directory's lock, and gathers counters so that a get writes no shared line. It
//! is good while its tenant's generation is unchanged.

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::net::SocketAddrV4;
use core::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;
use skelf_wire::Limits;
use skelf_wire::stats::CallStats;

use crate::call::Guess;
use crate::connection::Connection;
use crate::directory::slot_of;
use crate::extension::Function;
use crate::{Store, Tenant};

/// How many functions a route remembers.
const CALLEES: usize = 4;

/// The fields that a get needs come first, and share a cache line.
#[repr(C, align(64))]
pub(crate) struct Route {
    id: u64,
    generation: u64,
    pub tenant: Arc<Tenant>,
    pub connection: Arc<Connection>,
    pub reads: u64,
    addr: SocketAddrV4,
    /// Whether it is on the list of routes to flush.
    used: bool,
    pub limits: Limits,
    pub callees: ArrayVec<Callee, CALLEES>,
}

/// A function that a connection has called lately.
pub(crate) struct Callee {
    pub function: Arc<Function>,
    pub guess: Option<Guess>,
    pub stats: Box<CallStats>,
    /// Tells names apart, as a rule, without a look at `function`.
    fingerprint: u32,
}

#[inline]
fn fingerprint(name: &[u8]) -> u32 {
    name.last_chunk().map_or(0, |&end| u32::from_le_bytes(end)) ^ name.len() as u32
}

impl Route {
    /// The callee that is probably called `name`.
    #[inline]
    pub fn likely_callee(&self, name: &[u8]) -> Option<&Callee> {
        self.callees.iter().find(|callee| callee.fingerprint == fingerprint(name))
    }

    /// Where `name` is in `callees`, if it is there.
    #[inline]
    pub fn known_callee(&self, name: &[u8]) -> Option<usize> {
        let named =
            |callee: &Callee| callee.fingerprint == fingerprint(name) && callee.function.is(name);
        self.callees.iter().position(named)
    }

    /// Where `name` is in `callees`, after adding it if need be. None if there is no such function.
    #[inline]
    pub fn callee(&mut self, name: &[u8]) -> Option<usize> {
        self.known_callee(name).or_else(|| self.add_callee(name))
    }

    /// Once there is no room, the function takes the place of the one called least.
    #[cold]
    fn add_callee(&mut self, name: &[u8]) -> Option<usize> {
        let function = self.tenant.function(name)?;
        let stats = if self.callees.is_full() {
            let least = (0..CALLEES).min_by_key(|&at| self.callees[at].stats.calls)?;
            let mut old = self.callees.remove(least);
            old.flush(&self.tenant);
            old.stats
        } else {
            Box::default()
        };
        self.callees.push(Callee { function, guess: None, stats, fingerprint: fingerprint(name) });
        Some(self.callees.len() - 1)
    }

    fn flush(&mut self) {
        self.callees.iter_mut().for_each(|callee| callee.flush(&self.tenant));
        self.tenant.reads.fetch_add(core::mem::take(&mut self.reads), Relaxed);
    }
}

impl Callee {
    fn flush(&mut self, tenant: &Tenant) {
        tenant.count_calls(&self.function, &core::mem::take(&mut *self.stats));
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        self.flush();
    }
}

#[derive(Default)]
pub(crate) struct Routes {
    /// By the connection's slot, so no longer than the directory.
    routes: Vec<Option<Route>>,
    used: Vec<usize>,
}

impl Routes {
    /// The route of connection `id`, which may be out of date but names the right tenant.
    #[inline]
    pub fn peek(&self, id: u64) -> Option<&Route> {
        self.routes.get(slot_of(id))?.as_ref().filter(|route| route.id == id)
    }

    /// Starts to load the route of `id`: for a call, as far as its second callee.
    #[inline]
    pub fn prefetch(&self, id: u64, call: bool) {
        let route = self.routes.as_ptr().wrapping_add(slot_of(id));
        for line in 0..if call { 3 } else { 1 } {
            skelf_table::prefetch(route.wrapping_byte_add(64 * line));
        }
    }

    /// The route of an open connection that belongs to `addr`.
    #[inline]
    pub fn find(&mut self, store: &Store, id: u64, addr: SocketAddrV4) -> Option<&mut Route> {
        let good = |route: &Route| route.generation == route.tenant.generation();
        if !self.peek(id).is_some_and(good) {
            self.refresh(store, id)?;
        }
        let route = self.routes[slot_of(id)].as_mut().filter(|route| route.addr == addr)?;
        if !core::mem::replace(&mut route.used, true) {
            self.used.push(slot_of(id));
        }
        Some(route)
    }

    #[cold]
    fn refresh(&mut self, store: &Store, id: u64) -> Option<()> {
        // A connection leaves the directory before its tenant's generation rises, so a generation
        // read under the directory's lock cannot already cover its closing.
        if id == 0 {
            return None;
        }
        let (connection, generation) = {
            let directory = store.directory.lock();
            let connection = directory.get(id)?;
            (connection.clone(), connection.tenant.generation())
        };
        if self.routes.len() <= slot_of(id) {
            self.routes.resize_with(slot_of(id) + 1, || None);
        }
        let (tenant, addr) = (connection.tenant.clone(), connection.addr);
        let (limits, callees) = (tenant.policy().limits, ArrayVec::new());
        let route = Route {
            id,
            generation,
            tenant,
            connection,
            reads: 0,
            addr,
            used: false,
            limits,
            callees,
        };
        self.routes[slot_of(id)] = Some(route);
        Some(())
    }

    /// Publishes the counters of the routes used since the last flush, and marks them as alive.
    pub fn flush(&mut self, now_ns: u64) {
        for slot in self.used.drain(..) {
            if let Some(route) = &mut self.routes[slot] {
                route.used = false;
                route.flush();
                route.connection.heard_at_ns.store(now_ns, Relaxed);
            }
        }
    }

    /// Lets go of closed connections, removed tenants and replaced code.
    pub fn sweep(&mut self) {
        for route in &mut self.routes {
            route.take_if(|route| route.generation != route.tenant.generation());
        }
    }
}
