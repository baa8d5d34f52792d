//! The totals of ClusterQueues, LocalQueues and cohorts, for statuses and metrics.

use std::collections::BTreeMap;

use super::Engine;
use crate::config::{Queue, counterpart_of};
use crate::quota::{FlavorResource, Usage, VertexId};
use crate::workloads::Totals;
use crate::{Amount, LocalQueueId, Name, Quota};

/// The totals of a ClusterQueue, of a LocalQueue, or of all the queues under a cohort.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub pending: usize,
    pub reserving: usize,
    pub admitted: usize,
    /// Every flavor and resource, in the ClusterQueue's order.
    pub resources: Vec<ResourceReport>,
}

/// The totals for one resource in one flavor. Only `reserved` and `admitted` are a LocalQueue's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceReport {
    pub flavor: Name,
    pub resource: Name,
    /// A cohort's nominal quota includes the nominal quota of everything under the cohort.
    pub quota: Quota,
    /// The object's own nominal quota, plus as much of its children's quota as their lending limits let them pool.
    pub subtree_quota: Amount,
    /// This is 0 with nobody to borrow from, even if the quota has been lowered below what is reserved.
    pub borrowed: Amount,
    /// The object's part of the idle quota that others are borrowing.
    pub lent: Amount,
    pub reserved: Amount,
    pub admitted: Amount,
}

/// The report of a cohort, whether or not the cohort has an object of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CohortReport {
    /// Ordered from the parent up. A cycle is cut.
    pub ancestors: Vec<Name>,
    pub totals: Report,
}

/// The rows of a report: each account with the quota to show for it.
type Quotas = Vec<(VertexId, FlavorResource, Quota)>;

/// The sums over everything under one cohort.
#[derive(Default)]
struct Subtree {
    pending: usize,
    totals: Totals,
    nominal: Usage,
}

impl Engine {
    pub fn queue_report(&self, queue: &str) -> Report {
        let (pending, totals) = self.totals_of(queue);
        self.report(pending, Some(&totals), self.quotas_of(self.config.queue(queue)))
    }

    /// Returns the number of pending workloads and the totals, of a ClusterQueue and its counterpart together.
    fn totals_of(&self, queue: &str) -> (usize, Totals) {
        let (counterpart, mut sum) =
            (self.config.specs.has_counterparts.then(|| counterpart_of(queue)), Totals::default());
        let both = || [queue].into_iter().chain(counterpart.as_deref());
        both()
            .filter_map(|name| self.workloads.reserved.queue_totals(name))
            .for_each(|totals| sum.add(totals));
        (both().map(|name| self.workloads.pending.count_in(name)).sum(), sum)
    }

    pub fn local_queue_report(&self, id: &LocalQueueId) -> Report {
        let queue =
            self.config.specs.local_queues.get(id).and_then(|spec| self.config.queue(&spec.cluster_queue));
        let totals = self.workloads.reserved.local_queue_totals(id);
        self.report(self.workloads.pending.count_in_local_queue(id), totals, self.quotas_of(queue))
    }

    pub fn cohort_reports(&self) -> BTreeMap<Name, CohortReport> {
        let (hierarchy, forest) = (&self.config.hierarchy, &self.accounts.quota);
        let report = |(vertex, Subtree { pending, totals, nominal })| {
            let quota = |fr, nominal| Quota { nominal, ..forest.account(vertex, fr).quota };
            let quotas = nominal.iter().map(|(fr, nominal)| (vertex, fr, quota(fr, nominal))).collect();
            let ancestors = hierarchy.ancestors(vertex, forest).collect();
            let totals = self.report(pending, Some(&totals), quotas);
            Some((hierarchy.cohort_at(vertex)?.clone(), CohortReport { ancestors, totals }))
        };
        self.subtrees().into_iter().filter_map(report).collect()
    }

    fn subtrees(&self) -> BTreeMap<VertexId, Subtree> {
        let (forest, mut subtrees) = (&self.accounts.quota, BTreeMap::<_, Subtree>::new());
        let queues = self.config.hierarchy.queues().filter(|queue| !queue.is_counterpart());
        let queues = queues.map(|queue| (queue.vertex, Some(&queue.name)));
        for (vertex, queue) in queues.chain(self.config.hierarchy.cohorts().map(|vertex| (vertex, None))) {
            let (own_pending, own) = queue.map(|queue| self.totals_of(queue)).unwrap_or_default();
            for cohort in forest.path(vertex).skip(queue.is_some().into()) {
                let Subtree { pending, totals, nominal } = subtrees.entry(cohort).or_default();
                *pending += own_pending;
                totals.add(&own);
                let listed = forest.flavor_resources(vertex);
                listed.for_each(|fr| nominal.add(fr, forest.account(vertex, fr).quota.nominal));
            }
        }
        subtrees
    }

    fn quotas_of(&self, queue: Option<&Queue>) -> Quotas {
        let Some(queue @ Queue { vertex, .. }) = queue else { return Vec::new() };
        let row = |fr| (*vertex, fr, self.accounts.quota.account(*vertex, fr).quota);
        queue.flavor_resources().map(row).collect()
    }

    fn report(&self, pending: usize, totals: Option<&Totals>, quotas: Quotas) -> Report {
        let (forest, empty) = (&self.accounts.quota, Totals::default());
        let Totals { reserving, admitted, reserved_usage, admitted_usage, .. } = totals.unwrap_or(&empty);
        let resources = quotas.into_iter().map(|(vertex, fr, quota)| ResourceReport {
            flavor: self.config.interner.flavor(fr).clone(),
            resource: self.config.interner.resource(fr).clone(),
            quota,
            subtree_quota: forest.account(vertex, fr).subtree_quota,
            borrowed: forest.parent(vertex).map_or(0, |_| forest.account(vertex, fr).borrowed()),
            lent: forest.lent(vertex, fr),
            reserved: reserved_usage.get(fr),
            admitted: admitted_usage.get(fr),
        });
        Report { pending, reserving: *reserving, admitted: *admitted, resources: resources.collect() }
    }
}
