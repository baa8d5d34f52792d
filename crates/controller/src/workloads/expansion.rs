//! Expansion: a running Workload gets more quota without stopping its job.
//!
//! Pods may turn out larger than their template, as when a webhook adds a sidecar. A job may also need pods again whose
//! quota was reclaimed, as when a StatefulSet is scaled down and then up. Those pods stay gated until the larger
//! admission is stored. An expansion uses only free quota, and never preempts.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::condition::ADMITTED;
use roadstead_api::kueue::{ObservedRequests, WorkloadStatus};
use roadstead_engine::Event;
use roadstead_engine::Workload::Reserved;
use roadstead_model::cluster::{Key, Kind, WorkQueue};
use roadstead_model::resources::{quantity, raise_to};
use roadstead_model::workload::WorkloadRequest;

use super::deadlines::after;
use super::record::Assumed;
use super::slices::time_under_earlier_slices;
use super::{PodSetQuota, Reports, Scheduler, Workload};
use crate::config_cache::ConfigCache;

/// A denied expansion is polled, since the engine does not report freed quota to a Workload that has quota.
const RETRY_INTERVAL: SignedDuration = SignedDuration::from_secs(5);

const JUST_STARTED: SignedDuration = SignedDuration::from_mins(1);

impl Scheduler {
    /// Grants or denies an expansion, if the Workload needs one. A granted expansion stands until the Workload changes.
    pub(super) fn expand(
        &mut self,
        key: &Key,
        reports: &Reports,
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) {
        let Some(record) = self.workloads.get_mut(key) else { return };
        if matches!(record.assumed, Assumed::ExpansionDenied) {
            record.assumed = Assumed::Nothing;
        }
        if !matches!(record.assumed, Assumed::Nothing) || !needs_expansion(&record.stored, reports) {
            return;
        }
        // During a leader's first pass the engine has counted only some Workloads, so it cannot tell what is free.
        if !self.has_decided {
            return work_queue.requeue_at(key.of(Kind::WORKLOAD), now);
        }
        let is_granted = expanded(&record.stored, reports, &self.cache).is_some_and(|larger| {
            record.assumed = Assumed::Expansion(larger.into());
            let Some(Reserved(larger)) = record.at_whole_size(reports, &self.cache, now) else {
                return false;
            };
            reports.pods.oversized_are_running || self.engine.could_resize(&key.0, larger)
        });
        if !is_granted {
            record.assumed = Assumed::ExpansionDenied;
            work_queue.requeue_at(key.of(Kind::WORKLOAD), after(now, RETRY_INTERVAL));
        }
        self.engine.apply(Event::Workload(key.0.clone(), record.for_engine(reports, &self.cache, now)));
    }
}

pub fn has_just_started(workload: &Workload, now: Timestamp) -> bool {
    let admitted = workload.status.conditions.get_if_true(ADMITTED);
    let left = JUST_STARTED.saturating_sub(time_under_earlier_slices(workload));
    admitted.is_some_and(|admitted| now < after(admitted.last_transition_time, left))
}

fn needs_expansion(workload @ Workload { status, .. }: &Workload, reports: &Reports) -> bool {
    let is_running = status.is_admitted() && !status.is_evicted();
    is_running && (!reports.pods.oversized.is_empty() || needed_again(workload, reports).next().is_some())
}

/// Returns the pod sets that need some reclaimed pods again, each with the number of pods that stay reclaimable.
fn needed_again<'a>(workload: &'a Workload, reports: &'a Reports) -> impl Iterator<Item = (&'a str, i32)> {
    // An elastic job gets pods back through a replacement slice.
    let has_gated = reports.pods.has_gated && reports.job.sizes().is_empty();
    let is_requested = has_gated || reports.job.progress().is_some_and(|job| job.needs_reclaimed_pods);
    workload.spec.pod_sets.iter().filter(move |_| is_requested).filter_map(|pod_set| {
        let unneeded = reports.unneeded_pods(pod_set)?;
        (unneeded < workload.status.reclaimable(&pod_set.name)).then_some((&*pod_set.name, unneeded))
    })
}

/// Returns the Workload with the admission that it needs. Returns `None` if a new resource has no quota or a choice of
/// flavors, unless the oversized pods already run: those are charged for their other resources.
fn expanded(workload: &Workload, reports: &Reports, cache: &ConfigCache) -> Option<Workload> {
    let mut larger = workload.clone();
    record_oversized_requests(&mut larger.status, workload, reports);
    for (pod_set, unneeded) in needed_again(workload, reports) {
        larger.status.reclaimable_pods.iter_mut().find(|pods| pods.name == pod_set)?.count = unneeded;
    }
    for assignment in &mut larger.status.admission.as_mut()?.pod_set_assignments {
        let Some(request) = reports.pods.oversized.get(&assignment.name) else { continue };
        let quota = PodSetQuota::of(workload, &assignment.name, cache)?;
        for (resource, needed) in quota.shortfall(request) {
            let flavor = match quota.flavor_for(&resource) {
                None if reports.pods.oversized_are_running => continue,
                flavor => flavor?,
            };
            assignment.flavors.insert(resource.clone(), flavor.clone());
            assignment.resource_usage.insert(resource.clone(), quantity(&resource, needed));
        }
    }
    (larger.status != workload.status).then_some(larger)
}

/// Records the size of oversized pods in `status`, so that the Workload's next admission is large enough too.
pub(super) fn record_oversized_requests(status: &mut WorkloadStatus, workload: &Workload, reports: &Reports) {
    if reports.pods.oversized.is_empty() {
        return;
    }
    let mut pod_sets =
        WorkloadRequest::of(workload).observed.map(|observed| observed.pod_sets.clone()).unwrap_or_default();
    for (pod_set, request) in &reports.pods.oversized {
        raise_to(pod_sets.entry(pod_set.clone()).or_default(), request);
    }
    let observed_generation = workload.meta.generation;
    status.observed_requests = Some(ObservedRequests { observed_generation, pod_sets }.into());
}
