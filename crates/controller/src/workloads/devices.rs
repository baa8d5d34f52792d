//! What the claims of a Workload's pods mean for the Workload: whether it can be queued, and on which workers it can run.

use roadstead_engine::{FilterRejection, Name};
use roadstead_model::messages::Reason;
use roadstead_model::workload::WorkloadRequest;

use super::{Workload, WorkloadRecord};
use crate::config_cache::ConfigCache;

pub(super) fn has_claims(workload: &Workload) -> bool {
    workload.spec.pod_sets.iter().any(|pod_set| !pod_set.template.resource_claims().is_empty())
}

impl WorkloadRecord {
    /// Returns why the Workload stays out of the queue because of its claims, if it does.
    pub(super) fn device_blocker(&self, cache: &ConfigCache) -> Option<Reason> {
        let workload = self.has_claims.then_some(&self.stored)?;
        let runs_here = cache.fleet_of_workload(workload).is_none();
        let problem = WorkloadRequest::of(workload).device_problem(runs_here, &cache.effective_requests)?;
        Some(Reason::new("Misconfigured", problem))
    }

    /// Returns the workers that lack the devices which the pods claim. A worker that hides its devices is not listed.
    pub(super) fn device_rejections(&self, cache: &ConfigCache) -> Vec<(Name, FilterRejection)> {
        let fleet = self.has_claims.then(|| cache.fleet_of_workload(&self.stored)).flatten();
        let Some((fleet, namespace)) = fleet.zip(self.stored.meta.key.namespace()) else { return Vec::new() };
        let request = WorkloadRequest::of(&self.stored);
        let pod_sets = Vec::from_iter(request.claims().map(|(_, claims, pods)| (claims, pods)));
        let rejections = cache.devices().workers().filter_map(|(worker, inventory)| {
            let ignores_nodes =
                cache.fleets.cluster_settings(fleet, worker.name()).is_some_and(|it| it.ignore_nodes);
            let reason = cache.devices().shortage_on(inventory, namespace, &pod_sets, ignores_nodes)?;
            Some((worker.0.clone(), FilterRejection { reason: reason.into(), is_transient: false }))
        });
        rejections.collect()
    }
}
