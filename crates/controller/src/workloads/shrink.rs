//! Shrinks the current slice of an elastic job in place, at its owner's wish or for a preemptor.
//!
//! Quota follows pods, so a count falls only as far as the pods have gone.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use roadstead_engine::{Name, ShrinkablePodSet};
use roadstead_model::cluster::{Kind, KubeEvent, Lane, Write};
use serde_json::json;

use super::deadlines::after;
use super::record::PendingEviction;
use super::{JobReport, PodSetSize, STATUS_MANAGER, Workload, WorkloadReconciler, WorkloadRecord};
use crate::config_cache::ConfigCache;

/// How long a worker has to shrink a job. After that the job is evicted whole, so that its preemptor can start.
const WORKER_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);

/// A number of pods for some pod sets.
type Counts = BTreeMap<Name, u32>;

/// How many pods preemptors leave to a Workload. This is not stored, so after a restart they choose again.
#[derive(Default)]
pub struct Shrink {
    /// The counts for preemptors that are not known to be able to start. No pod is stopped for these.
    postponed: Counts,
    due: Counts,
    /// When the latest of the due counts was set, and for whom.
    latest: Option<(Timestamp, PendingEviction)>,
}

impl Shrink {
    pub(super) fn postpone(&mut self, counts: &Counts) {
        lower(&mut self.postponed, counts);
    }

    pub(super) fn drop_postponed(&mut self) {
        self.postponed.clear();
    }

    pub(super) fn begin(&mut self, counts: &Counts, cause: PendingEviction, now: Timestamp) {
        lower(&mut self.due, counts);
        self.latest = Some((now, cause));
    }

    /// Returns how many pods of a pod set may go on running, if some have to stop.
    pub fn limit(&self, pod_set: &str) -> Option<i32> {
        self.due.get(pod_set).map(|count| i32::try_from(*count).unwrap_or(i32::MAX))
    }

    /// Returns since when pods have had to stop, if any have to.
    pub fn due_since(&self) -> Option<Timestamp> {
        self.latest.as_ref().filter(|_| !self.due.is_empty()).map(|(since, _)| *since)
    }

    /// Forgets the counts that a new version of the Workload has reached, and returns whether any are left.
    pub(super) fn retain_unreached(&mut self, Workload { spec, status, .. }: &Workload) -> bool {
        let is_above = |name: &Name, count: u32| {
            let pod_set = spec.pod_sets.iter().find(|pod_set| *pod_set.name == **name);
            pod_set.is_some_and(|it| i64::from(it.count) - i64::from(status.reclaimable(name)) > count.into())
        };
        self.due.retain(|name, count| is_above(name, *count));
        status.is_admitted() && !status.is_evicted() && !(self.due.is_empty() && self.postponed.is_empty())
    }
}

fn lower(counts: &mut Counts, to: &Counts) {
    for (pod_set, count) in to {
        counts.entry(pod_set.clone()).and_modify(|old| *old = (*old).min(*count)).or_insert(*count);
    }
}

impl WorkloadRecord {
    /// Returns when a job that its worker has yet to shrink is evicted, and for whom.
    pub(super) fn shrink_deadline(&self) -> Option<(Timestamp, &PendingEviction)> {
        let shrink = self.shrink.as_ref().filter(|_| self.stored.status.placed_on().is_some())?;
        Some((after(shrink.due_since()?, WORKER_TIMEOUT), &shrink.latest.as_ref()?.1))
    }

    /// Returns the pod sets of a running job from which preemptors may take pods.
    pub(super) fn shrinkable(
        &self,
        job: &JobReport,
        cache: &ConfigCache,
        now: Timestamp,
    ) -> Vec<ShrinkablePodSet> {
        let has_minimum =
            job.sizes().iter().any(|size| size.min.is_some()) && self.stored.status.is_admitted();
        let Some(shape) = has_minimum.then(|| self.shape(job, cache, now).ok()).flatten() else {
            return Vec::new();
        };
        let shrinkable = shape.pod_sets.into_iter().filter_map(|pod_set| {
            let min = job.sizes().iter().find(|size| *size.name == *pod_set.name)?.min?;
            let counts = self.shrink.iter().flat_map(|shrink| [&shrink.postponed, &shrink.due]);
            let shrinks_to = counts.filter_map(|counts| counts.get(&pod_set.name).copied()).min();
            Some(ShrinkablePodSet { pod_set, min, shrinks_to })
        });
        shrinkable.collect()
    }
}

impl WorkloadReconciler<'_> {
    /// Returns the write that lowers the Workload's counts, if its job has fewer pods now.
    pub(super) fn shrink_in_place(&self) -> Option<Write> {
        let Workload { meta, spec, status } = &self.record.stored;
        let is_known =
            !self.reports.is_stale && (status.placed_on().is_none() || !self.reports.pods.offered.is_empty());
        let is_running = status.is_admitted() && !status.is_evicted() && is_known;
        let sizes = Some(self.reports.job.sizes()).filter(|sizes| is_running && !sizes.is_empty())?;
        let lower_count = |pod_set: &PodSet| {
            let size = sizes.iter().find(|size| size.name == pod_set.name)?;
            Some(self.count_needed(size)).filter(|count| *count < pod_set.count)
        };
        let changes = Vec::from_iter(spec.pod_sets.iter().filter_map(|it| Some((it, lower_count(it)?))));
        let (first, count) = changes.first()?;
        let pod_sets = spec
            .pod_sets
            .iter()
            .map(|it| PodSet { count: lower_count(it).unwrap_or(it.count), ..it.clone() });
        let event =
            |reason, message: &str| KubeEvent::new(Kind::WORKLOAD, meta, STATUS_MANAGER, reason, message);
        let shrink = self.record.shrink.as_ref().filter(|shrink| shrink.limit(&first.name).is_some());
        // Kueue's webhook allows the edit only with the annotation, which a job's first Workload may lack.
        let patch = json!({
            "metadata": {"annotations": {keys::ELASTIC_JOB: "true", keys::SHRUNK: shrink.map(|_| "true")}},
            "spec": {"podSets": Vec::from_iter(pod_sets)},
        });
        let (event, for_preemptor) = match shrink.and_then(|shrink| shrink.latest.as_ref()) {
            Some((_, cause)) => {
                (event("Shrunk", &cause.reason.message).warning(), cause.preemptor_event.clone())
            }
            None => {
                let message = format!(
                    "The count of pod set {:?} has fallen from {} to {count}.",
                    first.name, first.count
                );
                (event("ScaledDown", &message), None)
            }
        };
        let events = event.for_owners_of(meta).into_iter().chain(for_preemptor);
        Some(Write::merge(Lane::Decision, meta, patch).with_events(events))
    }

    /// Returns the lowest count that still charges every pod that runs, or that the job may start.
    fn count_needed(&self, PodSetSize { name, wanted, needed, .. }: &PodSetSize) -> i32 {
        let limit = self.record.shrink.as_ref().and_then(|shrink| shrink.limit(name)).unwrap_or(i32::MAX);
        let running = self.reports.pods.running.get(name).copied().unwrap_or(0);
        let charged = limit.min(*needed).max(running);
        let offered = self.reports.pods.offered.get(name).copied().unwrap_or(0);
        limit
            .min(*wanted)
            .max(charged.saturating_add(self.record.stored.status.reclaimable(name)))
            .max(offered)
    }
}
