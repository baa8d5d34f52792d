//! The worker clusters, with their health and their quota.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::visibility::{Cause, ClusterSummary, Snapshot, WorkerQuota};
use roadstead_engine::{Amount, CapacityKey, LocalQueueId, Requirement, WorkerQuotaView};
use roadstead_model::cluster::Key;
use roadstead_model::queues::{local_queue_id, matches_labels};
use roadstead_model::resources::quantity;

use super::{StateView, ViewScope, cause, name_of};
use crate::multikueue::{REQUESTS_FAIL, WorkerReport};

const MAX_STRAYS: usize = 1000;

impl StateView<'_> {
    /// Summarizes the workers. A namespace sees only those that its jobs may go to, and no details of their faults.
    pub fn cluster_summaries(&self, scope: &ViewScope, labels: &[Requirement]) -> Vec<ClusterSummary> {
        let (by_fleet, is_admin) = (self.local_queues_by_fleet(scope), matches!(scope, ViewScope::Cluster));
        let summary = |worker: WorkerReport| {
            let WorkerReport { meta, connected, placed, offered, unreachable, .. } = &worker;
            let all = self.cache.fleets.configs.keys().map(Key::name);
            let visible = all.filter(|fleet| is_admin || by_fleet.contains_key(fleet));
            let fleets =
                Vec::from_iter(visible.filter(|it| self.cache.fleets.has_worker(it, meta.key.name())));
            let local_queues = fleets.iter().filter_map(|fleet| by_fleet.get(fleet)).flatten();
            let strays = self.state.multikueue.strays(&meta.key, self.now);
            ClusterSummary {
                metadata: name_of(meta),
                connected: *connected,
                room: self.worker_quota(meta.key.name(), local_queues),
                fleets: fleets.into_iter().map(String::from).collect(),
                placed: *placed,
                offered: *offered,
                unreachable: *unreachable,
                strays: strays.take(if is_admin { MAX_STRAYS } else { 0 }).collect(),
                health: if is_admin { cause(worker.health) } else { redacted_health(worker) },
            }
        };
        let workers = self.state.multikueue.worker_reports(self.state.home(), self.now);
        let summaries = workers.filter(|worker| matches_labels(&worker.meta, labels)).map(summary);
        summaries.filter(|summary| is_admin || !summary.fleets.is_empty()).collect()
    }

    fn local_queues_by_fleet(&self, scope: &ViewScope) -> BTreeMap<&str, Vec<LocalQueueId>> {
        let mut by_fleet = BTreeMap::<_, Vec<_>>::new();
        for key in self.cache.local_queues.keys().filter(|key| scope.covers(key)) {
            if let Some(fleet) = self.cache.fleet_of_local_queue(key) {
                by_fleet.entry(fleet).or_default().push(local_queue_id(key));
            }
        }
        by_fleet
    }

    /// Sums the quota and usage of the worker's ClusterQueues that these LocalQueues lead to, if they are visible.
    fn worker_quota<'q>(
        &self,
        worker: &str,
        local_queues: impl Iterator<Item = &'q LocalQueueId>,
    ) -> Option<Vec<WorkerQuota>> {
        let spec = self.engine.worker(worker).filter(|spec| spec.connected)?;
        let (ours, others) = self.engine.worker_usage(worker);
        let WorkerQuotaView::Visible(visible) = &spec.quota_view else { return None };
        let reached: BTreeSet<_> =
            local_queues.filter_map(|id| visible.routes.get(visible.remote_queue(id))?.as_ref()).collect();
        let mut sums = BTreeMap::<_, [Amount; 3]>::new();
        for (queue, spec) in visible.queues.iter().filter(|(name, _)| reached.contains(name)) {
            for (flavor, resource, quota) in spec.quotas() {
                let key =
                    CapacityKey { pool: queue.clone(), flavor: flavor.clone(), resource: resource.clone() };
                let [by_us, by_others] = [&ours, &others].map(|used| used.get(&key).copied().unwrap_or(0));
                let sum = sums.entry((flavor, resource)).or_default();
                sum.iter_mut().zip([quota.nominal, by_us, by_others]).for_each(|(sum, more)| *sum += more);
            }
        }
        let totals = sums.into_iter().map(|((flavor, resource), sums)| {
            let [quota, ours, others] = sums.map(|sum| quantity(resource, sum));
            WorkerQuota { flavor: flavor.to_string(), resource: resource.to_string(), quota, ours, others }
        });
        Some(totals.collect())
    }

    /// Returns the job kinds and workers for `roadstead plan`. The caller adds the Configuration, which is not kept
    /// here as it was written.
    pub fn snapshot(&self) -> Snapshot {
        let job_kinds = self.state.jobs.catalog.listed().map(super::queued_kind).collect();
        let workers = self.state.multikueue.snapshots(self.state.home(), self.now);
        Snapshot { job_kinds, workers, ..Snapshot::default() }
    }
}

fn redacted_health(WorkerReport { connected, health, .. }: WorkerReport) -> Cause {
    let message = match connected {
        false => "The worker is not connected.",
        true if health.reason == REQUESTS_FAIL => "The worker fails to take some jobs.",
        true => return cause(health),
    };
    Cause { message: message.into(), ..cause(health) }
}
