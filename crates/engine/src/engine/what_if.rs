//! Questions that try a change to quota or capacity, and then undo the change.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::Engine;
use crate::capacity::PlacementRequest;
use crate::config::Queue;
use crate::ledger::{Accounts, Ledger};
use crate::workloads::Footprint;
use crate::{
    Name, NodeReplacement, PendingReason, Placement, QuotaReservation, ReplacementRequest, ReservedWorkload,
    Shape,
};

impl Engine {
    /// Returns whether a workload has more quota or capacity than all the other workloads leave for it. A flavor or a
    /// resource that the queue does not list has no quota to exceed.
    pub fn is_overcommitted(&mut self, workload: &str) -> bool {
        let Some(workload) = self.workloads.reserved.get(workload) else { return false };
        let Some(queue) = self.config.queue(&workload.queue) else { return false };
        let is_listed = |fr| queue.flavor_resources().any(|listed| listed == fr);
        let usage = workload.footprint.usage.iter().filter(|(fr, _)| is_listed(*fr));
        let listed = Footprint { usage: usage.collect(), ..Footprint::clone(&workload.footprint) };
        self.accounts.ledger().with_rollback(|ledger| {
            ledger.assume_terminated(true);
            ledger.remove(queue.vertex, &workload.footprint);
            !ledger.is_free(queue.vertex, &listed)
        })
    }

    /// Returns whether a workload could have this reservation in place of its own, both now and once every deferred
    /// admission has replaced its victims. Returns false before the first decision, when usage may be partly loaded.
    pub fn could_resize(&mut self, workload: &str, resized: ReservedWorkload) -> bool {
        let ReservedWorkload { pod_sets, placement, .. } = resized;
        let Self { config, accounts, workloads, slices, deferred, .. } = self;
        let vertex = |queue: &str| Some(config.hierarchy.queue(queue)?.vertex);
        let in_use = |name: &str| {
            workloads.reserved.get(name).and_then(|other| Some((vertex(&other.queue)?, &other.footprint)))
        };
        let Some((queue, own)) = in_use(workload) else { return false };
        let resized = Footprint { usage: config.interner.intern_usage(&pod_sets), placement, pod_sets };
        let mut whole = own.usage.clone();
        slices
            .surplus_of(workload)
            .filter_map(|pod| in_use(pod))
            .for_each(|(_, pod)| whole.count(&pod.usage, 1));
        if !workloads
            .reserved
            .get(workload)
            .is_some_and(|it| workloads.rules.allows_growth(it, &whole, &resized.usage, config))
        {
            return false;
        }
        let is_own =
            |name: &Name| workloads.reserved.get(name).is_some_and(|it| **it.workload() == *workload);
        let victims = BTreeSet::from_iter(deferred.awaited().filter(|name| !is_own(name)));
        accounts.ledger().with_rollback(|ledger| {
            ledger.assume_terminated(true);
            ledger.remove(queue, own);
            slices
                .surplus_of(workload)
                .filter_map(|pod| in_use(pod))
                .for_each(|(_, pod)| ledger.remove(queue, pod));
            let fits_now = ledger.is_free(queue, &resized);
            victims.iter().filter_map(|name| in_use(name)).for_each(|(queue, it)| ledger.remove(queue, it));
            for QuotaReservation { queue, pod_sets, placement, .. } in deferred.reservations().cloned() {
                let footprint =
                    Arc::new(Footprint { usage: config.interner.usage(&pod_sets), placement, pod_sets });
                vertex(&queue).into_iter().for_each(|queue| ledger.add(queue, &footprint));
            }
            fits_now && ledger.is_free(queue, &resized)
        })
    }

    /// Returns whether a workload of this shape would get a placement now that is worth moving to.
    pub fn has_capacity(&self, queue: &str, shape: &Shape) -> bool {
        let Some(queue) = self.config.queue(queue) else { return false };
        let capacity = &self.accounts_seen_by(queue).capacity;
        let found = capacity.provider(queue).find(PlacementRequest::new(queue, shape, &[]));
        found.is_ok_and(|placement| !capacity.is_likely_refused(shape, &placement))
    }

    /// Returns the whole placement of a workload that has quota, and whose topology assignment was delayed for some pod
    /// sets. The new nodes count as used once an event describes the workload as having them.
    pub fn assign_topology(&mut self, workload: &str, shape: &Shape) -> Result<Placement, PendingReason> {
        self.rebuild_hierarchy();
        let workload = self.workloads.reserved.get(workload).ok_or(PendingReason::NoClusterQueue)?;
        let queue = self.config.queue(&workload.queue).ok_or(PendingReason::NoClusterQueue)?;
        let (assigned, mut delayed) =
            (&workload.footprint.placement.topology_assignments, workload.footprint.pod_sets.clone());
        delayed.retain(|pod_set| assigned.iter().all(|assignment| assignment.pod_set != pod_set.name));
        let set_asides = self.deferred.capacity_set_asides(&self.workloads.reserved, &self.config);
        let request = PlacementRequest::new(queue, shape, &delayed);
        let find = |ledger: &mut Ledger| ledger.capacity().find_delayed(request);
        let found = self.accounts.ledger().with_set_asides(&set_asides, find)?;
        let all = assigned.iter().chain(&found.topology_assignments);
        Ok(Placement::on_nodes(all.filter_map(|assignment| assignment.with_pod_set(&shape.pod_sets))))
    }

    /// Replaces the nodes that can no longer run a workload's pods. Returns `None` if there are no such nodes.
    pub fn replace_nodes(
        &mut self,
        workload: &str,
        shape: &Shape,
        request: ReplacementRequest,
    ) -> Option<NodeReplacement> {
        self.rebuild_hierarchy();
        let placement = &self.workloads.reserved.get(workload)?.footprint.placement;
        // Nearly always there is nothing to replace, and the deferred admissions need not be counted.
        self.accounts.capacity.replace_nodes(placement, shape, request)?;
        let set_asides = self.deferred.capacity_set_asides(&self.workloads.reserved, &self.config);
        let replace = |ledger: &mut Ledger| ledger.capacity().replace_nodes(placement, shape, request);
        self.accounts.ledger().with_set_asides(&set_asides, replace)
    }

    /// Returns the accounts without the opportunistic usage that a queue's workloads may displace.
    pub(super) fn accounts_seen_by(&self, queue: &Queue) -> Cow<'_, Accounts> {
        let (mut accounts, sums) = (Cow::Borrowed(&self.accounts), self.workloads.reserved.opportunistic());
        let (config, capacity) = (&self.config, &self.accounts.capacity);
        for usage in sums.displaceable(queue.group, queue.spec.opportunistic, config, capacity) {
            accounts.to_mut().ledger().waive([&usage.as_set_aside()]);
        }
        accounts
    }
}
