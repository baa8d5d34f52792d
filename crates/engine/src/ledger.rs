//! Quota and physical capacity together, with the undo log through which anything is tried without copying them.

use std::sync::Arc;

use crate::capacity::{Capacity, PlacementRequest, Provider};
use crate::config::Queue;
use crate::quota::{Forest, Usage, VertexId};
use crate::set_aside::{AccountAmount, Charge, SetAside, Withheld};
use crate::workloads::Footprint;
use crate::{Amount, Placement, Shape};

/// What is used of all quota and all physical capacity.
#[derive(Clone, Default)]
pub struct Accounts {
    pub quota: Forest,
    pub capacity: Capacity,
}

impl Accounts {
    /// Adds a footprint, or removes it if `sign` is -1. A workload whose queue is gone uses only capacity.
    pub fn count(&mut self, queue: Option<VertexId>, footprint: &Footprint, sign: Amount) {
        queue.into_iter().for_each(|queue| self.quota.count(queue, &footprint.usage, sign));
        self.capacity.count(footprint, sign);
    }

    pub fn ledger(&mut self) -> Ledger<'_> {
        Ledger { accounts: self, log: Vec::new(), withheld: Vec::new(), is_withheld_stale: false }
    }
}

pub struct Ledger<'a> {
    accounts: &'a mut Accounts,
    log: Vec<Change>,
    /// The withheld amounts that are in force.
    withheld: Vec<Arc<Withheld>>,
    /// A withheld amount was removed, which may have cleared part of another.
    is_withheld_stale: bool,
}

enum Change {
    /// A charge was added (1) or removed (-1).
    Counted(Charge, Amount),
    /// The assumption about terminating pods was changed from this value.
    AssumedTerminated(bool),
}

/// A point in the log to rewind to.
#[derive(Clone, Copy)]
pub struct Mark(usize);

impl Ledger<'_> {
    pub fn quota(&self) -> &Forest {
        &self.accounts.quota
    }

    pub fn capacity(&self) -> &Capacity {
        &self.accounts.capacity
    }

    pub fn provider(&self, queue: &Queue) -> &dyn Provider {
        self.capacity().provider(queue)
    }

    /// Returns where a workload fits now, in both quota and capacity. An `earlier` placement is kept if still valid.
    pub fn fit(&self, request: PlacementRequest, usage: &Usage, earlier: &Placement) -> Option<Placement> {
        self.quota().fits(request.queue.vertex, usage).then_some(())?;
        let provider = self.provider(request.queue);
        if provider.can_keep(request, earlier) { Some(earlier.clone()) } else { provider.find(request).ok() }
    }

    /// Returns whether a footprint fits now, exactly as it is.
    pub fn is_free(&self, queue: VertexId, footprint: &Footprint) -> bool {
        self.quota().fits(queue, &footprint.usage) && self.capacity().is_free(&footprint.placement)
    }

    /// Returns what a vertex and each of its ancestors use, of the flavor-resources in a usage.
    pub fn used_on_path(&self, vertex: VertexId, usage: &Usage) -> Vec<AccountAmount> {
        let accounts = self.quota().path(vertex).flat_map(|vertex| usage.keys().map(move |fr| (vertex, fr)));
        accounts.map(|(vertex, fr)| (vertex, fr, self.quota().account(vertex, fr).used)).collect()
    }

    pub fn add(&mut self, queue: VertexId, footprint: &Arc<Footprint>) {
        self.record(Charge::Usage(queue, footprint.clone()), 1);
    }

    pub fn remove(&mut self, queue: VertexId, footprint: &Arc<Footprint>) {
        self.record(Charge::Usage(queue, footprint.clone()), -1);
    }

    pub fn set_aside<'s>(&mut self, set_asides: impl IntoIterator<Item = &'s SetAside>) {
        set_asides.into_iter().for_each(|set_aside| self.record(set_aside.charge.clone(), 1));
    }

    /// Stops counting set-asides that are in force.
    pub fn waive<'s>(&mut self, set_asides: impl IntoIterator<Item = &'s SetAside>) {
        set_asides.into_iter().for_each(|set_aside| self.record(set_aside.charge.clone(), -1));
        self.restore_withheld();
    }

    /// Sets whether the terminating pods that are not overdue count as stopped.
    pub fn assume_terminated(&mut self, assumed: bool) {
        self.log.push(Change::AssumedTerminated(self.accounts.capacity.assume_terminated(assumed)));
    }

    pub fn mark(&self) -> Mark {
        Mark(self.log.len())
    }

    pub fn rewind(&mut self, Mark(length): Mark) {
        while self.log.len() > length
            && let Some(change) = self.log.pop()
        {
            match change {
                Change::Counted(charge, sign) => self.count(&charge, -sign),
                Change::AssumedTerminated(before) => _ = self.accounts.capacity.assume_terminated(before),
            }
        }
        self.restore_withheld();
    }

    /// Runs a closure, and then undoes what the closure logged.
    pub fn with_rollback<T>(&mut self, attempt: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.mark();
        let result = attempt(self);
        self.rewind(start);
        result
    }

    pub fn with_set_asides<'s, T>(
        &mut self,
        set_asides: impl IntoIterator<Item = &'s SetAside>,
        attempt: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.with_rollback(|ledger| {
            ledger.set_aside(set_asides);
            attempt(ledger)
        })
    }

    /// Adds the footprint of a real quota reservation. No rewind undoes this.
    pub fn commit(&mut self, queue: VertexId, footprint: &Footprint) {
        self.accounts.count(Some(queue), footprint, 1);
    }

    /// Counts an offer against the worker's offer limit, or takes it back if `sign` is -1. No rewind undoes this.
    pub fn count_offer(&mut self, shape: &Shape, placement: &Placement, sign: i64) {
        self.accounts.capacity.count_offer(shape, placement, sign);
    }

    fn record(&mut self, charge: Charge, sign: Amount) {
        self.count(&charge, sign);
        self.log.push(Change::Counted(charge, sign));
    }

    fn count(&mut self, charge: &Charge, sign: Amount) {
        match charge {
            Charge::Usage(queue, footprint) => self.accounts.count(Some(*queue), footprint, sign),
            Charge::Withheld(withheld) => self.set_withheld(withheld, sign > 0),
        }
    }

    fn set_withheld(&mut self, withheld: &Arc<Withheld>, is_in_force: bool) {
        for &(vertex, fr, amount) in &withheld.quota {
            self.accounts.quota.set_withheld(vertex, fr, is_in_force.then_some(amount));
        }
        self.accounts.capacity.set_withheld(&withheld.capacity, withheld.closes_cluster, is_in_force);
        if is_in_force {
            self.withheld.push(withheld.clone());
        } else if let Some(index) = self.withheld.iter().rposition(|other| Arc::ptr_eq(other, withheld)) {
            self.withheld.remove(index);
            self.is_withheld_stale = true;
        }
    }

    fn restore_withheld(&mut self) {
        if std::mem::take(&mut self.is_withheld_stale) {
            std::mem::take(&mut self.withheld).iter().for_each(|withheld| self.set_withheld(withheld, true));
        }
    }
}
