//! Charges a Workload for a copy that was found on a worker. The copy runs already, so the Workload is charged whether
//! or not the quota is free.

use roadstead_api::kueue::{Admission, PodSetAssignment, ResourceGroup};
use roadstead_engine::{Amount, PODS, PodSet, ResourceReport};
use roadstead_model::resources::quantity;

use super::status_builder::StatusBuilder;
use super::{Adoption, CopyReport, Workload, WorkloadReconciler};

impl WorkloadReconciler<'_> {
    /// Returns the Workload as it will be once its adoption is stored, if an adoption is due.
    pub(super) fn adopted_workload(&self) -> Option<Box<Workload>> {
        let Self { record, reports, cache, engine, now } = *self;
        let CopyReport::Adoptable(adoption) = &reports.copy else { return None };
        let stored = &record.stored;
        let admission = match stored.status.reservation() {
            Some(reserved) => reserved.clone(),
            None => {
                let queue = cache.cluster_queue_of(stored)?;
                let shape = record.shape(&reports.job, cache, now).ok()?;
                let groups = &cache.cluster_queues.get(queue)?.spec.resource_groups;
                let usage = engine.queue_report(queue).resources;
                let assignments =
                    shape.pod_sets.iter().map(|pod_set| assign_flavors(pod_set, groups, &usage, adoption));
                Admission { cluster_queue: queue.into(), pod_set_assignments: assignments.collect() }
            }
        };
        let mut builder = StatusBuilder::new(stored, now);
        builder.adopt(adoption, &cache.checks_for(&admission), admission.clone());
        Some(Workload { status: builder.status, ..stored.clone() }.into())
    }
}

/// Assigns flavors to a pod set. The flavor with the same name as on the worker comes first, then one with free quota.
fn assign_flavors(
    pod_set: &PodSet,
    groups: &[ResourceGroup],
    usage: &[ResourceReport],
    adoption: &Adoption,
) -> PodSetAssignment {
    let on_worker = adoption.assignments.iter().find(|remote| *remote.name == *pod_set.name);
    let resources = pod_set.request.iter().map(|(name, _)| &**name).chain([PODS]);
    let totals =
        Vec::from_iter(resources.filter_map(|name| Some((name, pod_set.total(name, pod_set.count)?))));
    let (name, count) = (pod_set.name.to_string(), pod_set.count.try_into().ok());
    let mut assignment = PodSetAssignment { name, count, ..Default::default() };
    for group in groups {
        let is_covered =
            |(resource, _): &&(&str, Amount)| group.covered_resources.iter().any(|name| name == resource);
        let covered = Vec::from_iter(totals.iter().filter(is_covered));
        let rank = |flavor: &&String| {
            let is_as_on_worker = on_worker.is_some_and(|it| it.flavors.values().any(|name| name == *flavor));
            (!is_as_on_worker, !covered.iter().all(|(resource, total)| fits(usage, flavor, resource, *total)))
        };
        let Some(flavor) = group.flavors.iter().map(|flavor| &flavor.name).min_by_key(rank) else { continue };
        for (resource, total) in covered {
            assignment.flavors.insert(resource.to_string(), flavor.clone());
            assignment.resource_usage.insert(resource.to_string(), quantity(resource, *total));
            if let shared @ 1.. = pod_set.shared(resource) {
                assignment.shared_usage.insert(resource.to_string(), quantity(resource, shared));
            }
        }
    }
    assignment
}

fn fits(usage: &[ResourceReport], flavor: &str, resource: &str, amount: Amount) -> bool {
    let report = usage.iter().find(|entry| *entry.flavor == *flavor && *entry.resource == *resource);
    report.is_some_and(|entry| entry.reserved.saturating_add(amount) <= entry.quota.nominal)
}
