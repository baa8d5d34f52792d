//! Displacement: chooses the opportunistic workloads to evict for a regular workload that has already won its quota.

use std::sync::Arc;

use foldhash::HashSet;

use super::candidates::{Candidates, first_to_evict};
use super::{Role, Victim, fill_back, remove_all};
use crate::PreemptionReason;
use crate::ledger::Ledger;
use crate::quota::VertexId;
use crate::workloads::{Footprint, OpportunisticUsage, ReservedInfo, ReservedWorkloads};

pub struct Displacer<'a> {
    pub displaceable: &'a [OpportunisticUsage<'a>],
    pub reserved: &'a ReservedWorkloads,
}

impl<'a> Displacer<'a> {
    /// Returns the victims that let a footprint fit, or none if that is impossible. Leaves the victims removed.
    pub fn victims(&self, queue: VertexId, wanted: &Footprint, ledger: &mut Ledger) -> Vec<Victim> {
        let fits = |ledger: &Ledger| ledger.is_free(queue, wanted);
        let (start, mut victims, mut seen) = (ledger.mark(), Vec::new(), HashSet::default());
        // Evicted workloads come first, or last if they are overdue. In between, the wanted cluster comes first.
        let running =
            [true, false].into_iter().flat_map(|is_same_cluster| self.running(wanted, is_same_cluster));
        let mut candidates = self.evicted(false).chain(running).chain(self.evicted(true));
        while !fits(ledger) {
            let Some(candidate) = candidates.next() else {
                ledger.rewind(start);
                return Vec::new();
            };
            let name = &candidate.workload.name;
            if frees_what_lacks(&candidate, queue, wanted, ledger) && seen.insert(name.clone()) {
                remove_all([&candidate], ledger);
                victims.push(candidate);
            }
        }
        fill_back(victims, ledger, fits)
    }

    /// Returns a workload as a victim, if the workload is displaceable.
    pub fn victim(&self, workload: &Arc<ReservedInfo>, role: Role) -> Option<Victim> {
        let usage = self.displaceable.iter().find(|usage| usage.includes(workload))?;
        Some(Victim::new(workload, usage.queue.vertex, role))
    }

    fn evicted(&self, overdue: bool) -> impl Iterator<Item = Victim> {
        let evicted = self.reserved.evicted().filter(move |workload| workload.state.overdue == overdue);
        evicted.filter_map(|workload| self.victim(workload, Role::Substitute))
    }

    fn running(&self, wanted: &Footprint, is_same_cluster: bool) -> impl Iterator<Item = Victim> {
        let list = |usage: &'a OpportunisticUsage| {
            let all = self.reserved.in_queue(&usage.queue.name);
            Candidates::new(usage.queue.vertex, all.filter(|it| usage.includes(it) && !it.state.evicted))
        };
        let cluster = &wanted.placement.cluster;
        let usages = self.displaceable.iter().filter(|usage| (usage.cluster() == cluster) == is_same_cluster);
        let mut lists: Vec<_> = usages.map(list).collect();
        std::iter::from_fn(move || {
            let index = first_to_evict(&lists)?;
            lists[index].next().map(|next| lists[index].victim(next, PreemptionReason::Opportunistic))
        })
    }
}

/// Returns whether a candidate uses any of the quota or capacity that is still lacking.
pub fn frees_what_lacks(candidate: &Victim, queue: VertexId, wanted: &Footprint, ledger: &Ledger) -> bool {
    let (quota, Footprint { usage, placement, .. }) = (ledger.quota(), &*candidate.workload.footprint);
    let has_quota = quota.root(candidate.queue) == quota.root(queue)
        && wanted.usage.iter().any(|(fr, amount)| usage.get(fr) > 0 && amount > quota.available(queue, fr));
    let has_capacity = placement.cluster == wanted.placement.cluster
        && placement.amounts.keys().any(|key| wanted.placement.amounts.contains_key(key))
        && !ledger.capacity().is_free(&wanted.placement);
    has_quota || has_capacity
}
