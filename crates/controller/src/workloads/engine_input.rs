//! Translates a Workload's record for the engine: as a pending workload with a shape, or as one with reserved quota.
//! A *blocker*, such as an admission gate, keeps a Workload out of the queue whatever quota is free.

use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::kueue::condition::{ADMITTED, QUOTA_RESERVED};
use roadstead_api::meta::Condition;
use roadstead_api::{admission_gates, keys};
use roadstead_engine as engine;
use roadstead_engine::{
    ClusterConstraints, Instant, PendingWorkload, Placement, ReservationState, Runs, Shape, WorkloadSlice,
};
use roadstead_model::messages::{Reason, excerpt, list};
use roadstead_model::workload::{WorkloadRequest, instant, priority, time_limit};

use super::record::{AdmissionValidity, Assumed, VictimState};
use super::slices::{SliceRole, time_under_earlier_slices};
use super::stored::closed_preemption_gates;
use super::terms::{admission_terms, lost_since, submission};
use super::{JobReport, Reports, TopologyReport, Workload, WorkloadRecord, job_kind};
use crate::config_cache::ConfigCache;

const ADMISSION_GATED: &str = "AdmissionGated";

impl WorkloadRecord {
    /// Returns the Workload as the engine should count it, or `None` if it neither has quota nor is queued. Quota is
    /// counted from the stored status, so other workloads can use the quota only once its release is stored.
    pub fn for_engine(
        &self,
        reports: &Reports,
        cache: &ConfigCache,
        now: Timestamp,
    ) -> Option<engine::Workload> {
        use engine::Workload::{Pending, Reserved, Slice};
        let slice = match (&reports.slice, self.at_whole_size(reports, cache, now)?) {
            (SliceRole::Replaced { .. }, _) | (SliceRole::Spare { .. }, Pending(_)) => return None,
            (SliceRole::Spare { beside: Some(current) }, Reserved(mut whole)) => {
                whole.state.evicted = true;
                WorkloadSlice::Reserved { whole, replaces: current.0.clone() }
            }
            (SliceRole::Replacement { of, grows_back, .. }, Pending(mut whole)) => {
                // Otherwise shrinking one job would evict another, and two jobs could take pods from each other for ever.
                whole.shape.may_preempt &= !grows_back;
                WorkloadSlice::Pending { whole, replaces: of.0.clone() }
            }
            (SliceRole::Replacement { of, .. }, Reserved(whole)) => {
                WorkloadSlice::Reserved { whole, replaces: of.0.clone() }
            }
            (SliceRole::None, whole) if reports.job.sizes().is_empty() => return Some(whole),
            (_, Reserved(whole)) => {
                WorkloadSlice::Current { whole, shrinkable: self.shrinkable(&reports.job, cache, now) }
            }
            (_, whole) => return Some(whole),
        };
        Some(Slice(slice.into()))
    }

    /// Returns the Workload as it would count if it were no slice.
    pub(super) fn at_whole_size(
        &self,
        reports: &Reports,
        cache: &ConfigCache,
        now: Timestamp,
    ) -> Option<engine::Workload> {
        let job = &reports.job;
        let state = self.reservation_state(job, cache, now);
        let placement = self.placement(reports, cache);
        if let Some(reserved) = self.request(job).reserved(
            &self.charged().status,
            placement,
            state,
            admission_terms(&self.stored),
        ) {
            return Some(engine::Workload::Reserved(reserved));
        }
        let is_ready = self.wants_quota() && self.backoff_end(now).is_none();
        if !is_ready || job.ending().is_some() || self.blocker(reports, cache).is_some() {
            return None;
        }
        let shape = self.shape(job, cache, now).ok()?;
        let ReservationState { queued_at, time_limit, .. } = state;
        Some(engine::Workload::Pending(PendingWorkload {
            shape,
            queued_at,
            time_limit,
            submission: submission(&self.stored, job),
        }))
    }

    /// Returns the version of the Workload that is charged: the stored one, or one that is about to be stored.
    fn charged(&self) -> &Workload {
        match &self.assumed {
            Assumed::Expansion(workload) | Assumed::Adoption(workload, _) => workload,
            _ => &self.stored,
        }
    }

    /// Returns what the Workload requests. While it is pending, its job knows best how many pods are still needed.
    pub(super) fn request<'a>(&'a self, job: &'a JobReport) -> WorkloadRequest<'a> {
        let mut request = WorkloadRequest::of(self.charged());
        if let Some(progress) = job.progress().filter(|_| self.stored.status.reservation().is_none()) {
            request.reclaimable = &progress.reclaimable;
        }
        request
    }

    pub fn shape(&self, job: &JobReport, cache: &ConfigCache, now: Timestamp) -> Result<Shape, String> {
        let Workload { meta, .. } = &self.stored;
        let mut shape = self.request(job).shape(job.runs(), &cache.effective_requests)?;
        shape.pod_sets.iter_mut().zip(job.stages()).for_each(|(pod_set, follows)| pod_set.follows = *follows);
        shape.kind = (job.runs() != Runs::Here).then(|| job_kind(&self.stored)).flatten();
        shape.constraints = self.cluster_constraints(job, cache, now);
        shape.terms.reservation = job.progress().and_then(|progress| progress.reservation.clone());
        shape.unique_name = self.has_specific_refusal.then(|| meta.key.0.clone());
        shape.may_preempt = self.no_preemption_until().is_none_or(|end| end <= now)
            && !meta.annotation_is_true(keys::AWAITS_VICTIMS);
        shape.preemption_gated = closed_preemption_gates(&self.stored).next().is_some();
        Ok(shape)
    }

    fn cluster_constraints(
        &self,
        job: &JobReport,
        cache: &ConfigCache,
        now: Timestamp,
    ) -> Option<Arc<ClusterConstraints>> {
        let mut constraints = job.constraints().filter(|_| job.runs() != Runs::Here).cloned();
        for avoided in self.avoided_clusters().filter(|avoided| now < avoided.until.into()) {
            Arc::make_mut(constraints.get_or_insert_default()).avoided.push(avoided.name.as_str().into());
        }
        // The lack of a class or of devices says more than what then fails on the worker.
        for rejection in self.device_rejections(cache) {
            Arc::make_mut(constraints.get_or_insert_default()).rejections.insert(0, rejection);
        }
        constraints
    }

    /// Returns the capacity that the Workload uses. On a worker, the engine's prediction stands until the worker
    /// reports what it has reserved.
    fn placement(&self, reports: &Reports, cache: &ConfigCache) -> Placement {
        let [cluster] = self.charged().status.destinations().collect::<Vec<_>>()[..] else {
            return self.topology_placement(reports, cache);
        };
        let mut placement = match self.remote.as_ref().map(|remote| &remote.predicted) {
            Some(predicted) if predicted.cluster.as_deref() == Some(cluster) => predicted.clone(),
            _ => Placement { cluster: Some(cluster.into()), ..Placement::default() },
        };
        if let Some(usage) = &reports.remote_usage {
            placement.amounts.clone_from(usage);
        }
        let spread = reports.job.constraints().and_then(|constraints| constraints.spread.as_ref());
        placement.spread_group = spread.map(|spread| spread.group.clone());
        placement
    }

    /// Returns the Workload's topology assignments. A new assignment counts as soon as it is reported.
    fn topology_placement(&self, reports: &Reports, cache: &ConfigCache) -> Placement {
        if let Some(TopologyReport::Assigned(placement, _)) = &reports.topology {
            return Placement::clone(placement);
        }
        let has_topology = |flavor: &str| cache.topology_of(flavor).is_some();
        let request = self.request(&reports.job);
        request.topology_placement(&self.stored.status, &cache.effective_requests, has_topology)
    }

    fn reservation_state(&self, job: &JobReport, cache: &ConfigCache, now: Timestamp) -> ReservationState {
        let Workload { spec, status, .. } = &self.stored;
        // Growth does not begin a new run, or a job could keep its minimum runtime by growing again and again.
        let earlier = 1000 * time_under_earlier_slices(&self.stored).as_secs();
        let true_since = |type_| {
            Some(Instant(instant(status.conditions.get_if_true(type_)?.last_transition_time).0 - earlier))
        };
        ReservationState {
            priority: priority(&self.stored),
            queued_at: instant(cache.deadlines.queued_since(&self.stored)),
            time_limit: time_limit(spec, status).map(|left| left + earlier),
            reserved_at: true_since(QUOTA_RESERVED).unwrap_or_default(),
            admitted_at: true_since(ADMITTED),
            starting: cache.deadlines.awaits_pods(status, job),
            evicted: status.is_evicted()
                || !matches!(self.preemption, VictimState::None)
                || self.validity == AdmissionValidity::OverQuota
                || self.is_withdrawn(),
            overdue: self.overdue_at().is_some_and(|at| at <= now),
            grace_millis: self.grace_millis,
            lost_since: lost_since(status),
        }
    }

    pub(super) fn blocker(&self, reports: &Reports, cache: &ConfigCache) -> Option<Reason> {
        let of_job = || reports.job.progress().and_then(|progress| progress.blocker.clone());
        let gates = || admission_gate_reason(self.stored.meta.annotation(keys::ADMISSION_GATED_BY));
        reports.blocker.clone().or_else(of_job).or_else(gates).or_else(|| self.device_blocker(cache))
    }
}

/// Returns the reason to report if this value of the annotation `admission-gated-by` names any gate.
pub fn admission_gate_reason(annotation: Option<&str>) -> Option<Reason> {
    let gates = Vec::from_iter(admission_gates::names(annotation).map(|name| format!("{:?}", excerpt(name))));
    (!gates.is_empty()).then(|| {
        let (key, gates) = (keys::ADMISSION_GATED_BY, list(gates.iter(), ", "));
        Reason::new(
            ADMISSION_GATED,
            format!("The job is not queued until the annotation {key} no longer names {gates}."),
        )
    })
}

/// True if a stored condition came from `admission_gate_reason`. A closed preemption gate gives the same reason, and
/// `BlockedOnPreemptionGates` outlasts that cause, so the two differ only in whether the message names the annotation.
pub(super) fn is_about_admission_gates(condition: &Condition) -> bool {
    condition.reason == ADMISSION_GATED && condition.message.contains(keys::ADMISSION_GATED_BY)
}
