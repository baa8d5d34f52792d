//! Adding up what waits in queues and cohorts, and what holds their quota.

use std::collections::BTreeMap;

use super::Engine;
use crate::Name;
use crate::holders::Tally;
use crate::layout::Queue;
use crate::quota::NodeId;
use crate::slots::{Slot, Usage};
use crate::spec::Quota;
use crate::totals::{CohortReport, Report, SlotReport};
use crate::workload::LocalQueueId;

/// All that is under one cohort.
#[derive(Default)]
struct Subtree {
    pending: usize,
    tally: Tally,
    nominal: Usage,
}

impl Engine {
    /// The totals of a ClusterQueue.
    pub fn queue_report(&self, queue: &str) -> Report {
        let slots = self.slots_of(self.layout.queues.get(queue));
        self.report(self.lines.waiting_in(queue), self.holders.by_queue.get(queue), slots)
    }

    /// The totals of a LocalQueue.
    pub fn local_queue_report(&self, id: &LocalQueueId) -> Report {
        let queue =
            self.catalog.local_queues.get(id).and_then(|it| self.layout.queues.get(&it.cluster_queue));
        self.report(self.lines.waiting_through(id), self.holders.by_local_queue.get(id), self.slots_of(queue))
    }

    /// The totals of every cohort.
    pub fn cohort_reports(&self) -> BTreeMap<Name, CohortReport> {
        let subtrees = self.subtrees();
        let report = |(node, lineage): (NodeId, Vec<&Name>)| {
            let (Subtree { pending, tally, nominal }, (name, ancestors)) =
                (subtrees.get(&node)?, lineage.split_first()?);
            let quota = |slot, nominal| Quota { nominal, ..self.layout.quota.account(node, slot).quota };
            let slots = nominal.iter().map(|(slot, nominal)| (node, slot, quota(slot, nominal)));
            let ancestors = ancestors.iter().copied().cloned().collect();
            Some((
                (*name).clone(),
                CohortReport { ancestors, totals: self.report(*pending, Some(tally), slots) },
            ))
        };
        self.layout.lineages().filter_map(report).collect()
    }

    fn subtrees(&self) -> BTreeMap<NodeId, Subtree> {
        let (forest, mut subtrees) = (&self.layout.quota, BTreeMap::<_, Subtree>::new());
        let queues = self.layout.queues.values().map(|queue| (queue.node, Some(&queue.name)));
        for (node, queue) in queues.chain(self.layout.lineages().map(|(node, _)| (node, None))) {
            let tally = queue.and_then(|queue| self.holders.by_queue.get(queue));
            for cohort in forest.path(node).skip(queue.is_some().into()) {
                let subtree = subtrees.entry(cohort).or_default();
                subtree.pending += queue.map_or(0, |queue| self.lines.waiting_in(queue));
                if let Some(tally) = tally {
                    subtree.tally.add(tally);
                }
                for slot in forest.slots(node) {
                    subtree.nominal.add(slot, forest.account(node, slot).quota.nominal);
                }
            }
        }
        subtrees
    }

    fn slots_of<'a>(&'a self, queue: Option<&'a Queue>) -> impl Iterator<Item = (NodeId, Slot, Quota)> {
        let with_quota = |node, slot| (node, slot, self.layout.quota.account(node, slot).quota);
        queue.into_iter().flat_map(move |it| it.slots().map(move |(.., slot)| with_quota(it.node, slot)))
    }

    fn report(
        &self,
        pending: usize,
        tally: Option<&Tally>,
        slots: impl Iterator<Item = (NodeId, Slot, Quota)>,
    ) -> Report {
        let (forest, nothing) = (&self.layout.quota, Tally::default());
        let tally = tally.unwrap_or(&nothing);
        let slots = slots.map(|(node, slot, quota)| SlotReport {
            flavor: self.slots.flavor(slot).clone(),
            resource: self.slots.resource(slot).clone(),
            quota,
            pooled: forest.account(node, slot).total,
            borrowed: if forest.root(node) == node { 0 } else { forest.account(node, slot).borrowed() },
            lent: forest.lent(node, slot),
            reserved: tally.reserved_usage.get(slot),
            admitted: tally.admitted_usage.get(slot),
        });
        Report { pending, reserving: tally.reserving, admitted: tally.admitted, slots: slots.collect() }
    }
}
