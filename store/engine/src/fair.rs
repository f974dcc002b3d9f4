//! Shares a worker's time between tenants.
//!
//! Most requests are served as they arrive. A tenant gets a *lane* when one has to wait. Each lane
//! has a virtual time, the CPU that it has used, and the lane that is furthest behind runs next. The
//! tenants being served on arrival count as one more clock, `level`, which rises by what each of
//! them used on average. While packets keep coming, no lane runs ahead of it.

use alloc::collections::{BinaryHeap, VecDeque};
use core::cmp::Reverse;

use hashbrown::HashMap;

struct Lane<T> {
    virtual_ns: u64,
    started: VecDeque<T>,
}

pub(crate) struct Lanes<T> {
    lanes: HashMap<u64, Lane<T>>,
    /// One entry for each lane, but for the one being run. An entry may lag its lane's time.
    order: BinaryHeap<Reverse<(u64, u64)>>,
    level_ns: u64,
    /// Queues of closed lanes, kept for their capacity.
    spare: alloc::vec::Vec<VecDeque<T>>,
    started: usize,
}

impl<T> Lanes<T> {
    pub fn new() -> Self {
        let (lanes, order, spare) = Default::default();
        Self { lanes, order, level_ns: 0, spare, started: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    #[inline]
    pub fn has(&self, tenant: u64) -> bool {
        !self.is_empty() && self.lanes.contains_key(&tenant)
    }

    /// How much more time the tenant has had than its share.
    pub fn lead_ns(&self, tenant: u64) -> u64 {
        self.lanes.get(&tenant).map_or(0, |lane| lane.virtual_ns.saturating_sub(self.level_ns))
    }

    /// How many tasks are part-run, in all lanes.
    #[inline]
    pub fn started(&self) -> usize {
        self.started
    }

    /// Opens the tenant's lane if need be, and charges it.
    pub fn charge(&mut self, tenant: u64, used_ns: u64) {
        let lane = self.lanes.entry(tenant).or_insert_with(|| {
            self.order.push(Reverse((self.level_ns, tenant)));
            Lane { virtual_ns: self.level_ns, started: self.spare.pop().unwrap_or_default() }
        });
        lane.virtual_ns += used_ns;
    }

    /// Records that tenants served on arrival used `each_ns` on average.
    pub fn raise(&mut self, each_ns: u64) {
        self.level_ns += each_ns;
    }

    /// Starts the turn of the lane that is furthest behind; [`end_turn`](Self::end_turn) must
    /// follow. With `contended`, only a lane that is not ahead of the level has a turn.
    pub fn begin_turn(&mut self, contended: bool) -> Option<u64> {
        loop {
            let mut first = self.order.peek_mut()?;
            let Reverse((listed_ns, tenant)) = *first;
            let virtual_ns = self.lanes[&tenant].virtual_ns;
            if listed_ns < virtual_ns {
                *first = Reverse((virtual_ns, tenant));
            } else if contended && virtual_ns > self.level_ns {
                return None;
            } else {
                alloc::collections::binary_heap::PeekMut::pop(first);
                self.level_ns = self.level_ns.max(virtual_ns);
                return Some(tenant);
            }
        }
    }

    /// Ends a turn that took `used_ns`, or closes the lane if it found nothing to do.
    pub fn end_turn(&mut self, tenant: u64, used_ns: Option<u64>) {
        match (used_ns, self.lanes.get_mut(&tenant)) {
            (Some(used_ns), Some(lane)) => {
                lane.virtual_ns += used_ns.max(1);
                self.order.push(Reverse((lane.virtual_ns, tenant)));
            }
            _ => self.spare.extend(self.lanes.remove(&tenant).map(|lane| lane.started)),
        }
    }

    /// How many of the tenant's tasks are part-run.
    pub fn started_by(&self, tenant: u64) -> usize {
        self.lanes.get(&tenant).map_or(0, |lane| lane.started.len())
    }

    /// Puts a part-run task at the back of its lane.
    pub fn suspend(&mut self, tenant: u64, task: T) {
        self.charge(tenant, 0);
        if let Some(lane) = self.lanes.get_mut(&tenant) {
            lane.started.push_back(task);
            self.started += 1;
        }
    }

    /// Takes the task at the front of a lane.
    pub fn resume(&mut self, tenant: u64) -> Option<T> {
        let task = self.lanes.get_mut(&tenant)?.started.pop_front()?;
        self.started -= 1;
        Some(task)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tenants_get_equal_time_whatever_their_requests_cost() {
        let (mut lanes, mut used) = (Lanes::<()>::new(), [0u64; 3]);
        (0..3).for_each(|tenant| lanes.charge(tenant, 0));
        for _ in 0..10_000 {
            let tenant = lanes.begin_turn(false).unwrap();
            let cost = [10, 100, 1000][tenant as usize];
            used[tenant as usize] += cost;
            lanes.end_turn(tenant, Some(cost));
        }
        assert!(used.iter().max().unwrap() - used.iter().min().unwrap() <= 1000, "{used:?}");
    }

    #[test]
    fn a_lane_gets_what_each_tenant_served_on_arrival_gets() {
        let (mut lanes, mut used) = (Lanes::<()>::new(), 0);
        lanes.charge(7, 0);
        for _ in 0..1000 {
            lanes.raise(100);
            while let Some(tenant) = lanes.begin_turn(true) {
                used += 1000;
                lanes.end_turn(tenant, Some(1000));
            }
        }
        assert_eq!(used, 101_000);
    }
}
