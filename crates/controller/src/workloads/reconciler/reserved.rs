//! The next step for a Workload that has quota: admit it, track its pods, evict it, or release the quota.

use jiff::{SignedDuration, Unit};
use roadstead_api::kueue::{Admission, CheckState, StopPolicy, WorkloadStatus};
use roadstead_api::policy::WhenExceeded;
use roadstead_model::cluster::Lane;
use roadstead_model::messages::{Reason, excerpt};

use super::{WorkloadReconciler, first_check_in};
use crate::workloads::deadlines::{
    DEADLINE_EXCEEDED, EXECUTION_TIME_EXCEEDED, Limit, PODS_READY_TIMEOUT, RUN_TIME_EXCEEDED, WAIT_FOR_START,
    after, time_limit_warning,
};
use crate::workloads::expansion::{has_just_started, record_oversized_requests};
use crate::workloads::record::{AdmissionValidity, Assumed, VictimState};
use crate::workloads::slices::SliceRole;
use crate::workloads::status_builder::{
    Eviction, NODE_FAILURES, OVERSIZED_PODS, StatusBuilder, describe_oversized,
};
use crate::workloads::stored::is_offer;
use crate::workloads::{AttemptState, JobReport, TopologyReport, Workload};

use crate::workloads::slices::descends_from_kueue;
use crate::workloads::status_builder::RUNS_ON_WORKER;

impl WorkloadReconciler<'_> {
    pub(super) fn advance_reserved(&self, builder: &mut StatusBuilder, admission: &Admission) -> Lane {
        let status = &self.record.stored.status;
        if status.is_evicted() {
            self.requeue_if_due(builder);
            if self.reports.job.progress().is_some_and(|progress| progress.awaits_replacements) {
                builder.set_awaits_replacements(true);
            }
            if self.is_quota_unused() {
                builder.release_quota("The Workload was evicted, and its job has stopped.");
            }
            return Lane::Decision;
        }
        record_oversized_requests(&mut builder.status, &self.record.stored, self.reports);
        let checks = self.cache.checks_for(admission);
        let attempt = self.reports.attempt.as_ref().filter(|_| self.record.stored.spec.active);
        if let Some(AttemptState::Lost(setback, message)) = attempt {
            if let Some(check) = self.multikueue_check(&checks) {
                builder.set_check(check, CheckState::Retry, message);
            }
            builder.evict_from_worker(*setback, message);
        } else if let Some(eviction) = self.eviction(status, admission) {
            builder.evict(eviction);
        } else if let VictimState::Evicting(eviction) = &self.record.preemption {
            builder.preempt(eviction);
        } else if let Some((_, eviction)) = self.record.shrink_deadline().filter(|(at, _)| *at <= self.now) {
            builder.preempt(eviction);
        } else if let Some(blocker) = self.start_blocker() {
            builder.release_quota(&blocker.message);
        } else if let SliceRole::Growing(growth) = &self.reports.slice {
            builder.grow(&growth.status);
        } else if let Assumed::Expansion(larger) = &self.record.assumed {
            builder.expand(&larger.status, &self.reports.pods);
        } else {
            builder.update_checks(&self.reports.checks);
            builder.update_topology(self.reports.topology.as_ref());
            if !status.is_admitted() {
                self.advance_checks(builder, &checks, &admission.cluster_queue);
            } else if builder.status == *status {
                return self.advance_admitted(builder);
            }
        }
        Lane::Decision
    }

    /// Returns why the job cannot start in this cluster, if the quota can be released without stopping anything.
    fn start_blocker(&self) -> Option<&Reason> {
        let is_local = self.record.stored.status.destinations().next().is_none();
        self.reports.job.progress()?.blocker.as_ref().filter(|_| is_local && self.is_quota_unused())
    }

    /// True if a Workload that cannot expand should be evicted, to queue again at its true size. A job that has only
    /// just started loses nothing by that, and may then preempt. An offer waits for free quota instead, since its
    /// manager would offer it again at the old size.
    fn must_evict_to_grow(&self) -> bool {
        let (workload, pods) = (&self.record.stored, &self.reports.pods);
        matches!(self.record.assumed, Assumed::ExpansionDenied)
            && !pods.oversized.is_empty()
            && !pods.oversized_are_running
            && !is_offer(workload)
            && (pods.running.is_empty() || has_just_started(workload, self.now))
    }

    /// Records the state of the pods, and only then enforces the time limits, so that a ready job is never timed out.
    fn advance_admitted(&self, builder: &mut StatusBuilder) -> Lane {
        let (deadlines, job) = (&self.cache.deadlines, &self.reports.job);
        let Workload { spec, status, .. } = &self.record.stored;
        for pod_set in spec.pod_sets.iter().filter(|_| !status.reuses_quota()) {
            builder.add_reclaimable_pods(&pod_set.name, self.reports.unneeded_pods(pod_set).unwrap_or(0));
        }
        if let Some(progress) = job.progress() {
            builder.set_awaits_replacements(progress.awaits_replacements);
        }
        // A deleted job counts as ready, so its remaining pods cause no `waitForPodsReady` timeout.
        let ready = match job.progress() {
            Some(progress) => Some(progress.ready || self.reports.pods.are_ready),
            None => (*job == JobReport::Deleted).then_some(true),
        };
        if let Some(ready) = ready.filter(|_| deadlines.tracks_pods() && !self.reports.is_stale) {
            builder.set_pods_ready(ready);
        }
        match deadlines.limit(&self.record.stored.spec, &builder.status, job) {
            Some((_, Limit::PodsReady { .. })) if self.reports.is_stale => return Lane::Cleanup,
            Some((at, limit)) if at <= self.now => self.enforce_time_limit(limit, builder),
            _ => match time_limit_warning(spec, status).filter(|(at, _)| *at <= self.now) {
                Some((_, end)) => builder.warn_of_time_limit(end),
                None => return Lane::Cleanup,
            },
        }
        Lane::Decision
    }

    /// Applies `runTime.whenExceeded`. Without `runTime`, the Workload is deactivated as in Kueue.
    fn stop_out_of_time(&self, allowed: SignedDuration, builder: &mut StatusBuilder) {
        let policy =
            self.cache.cluster_queue_of(&self.record.stored).and_then(|it| self.cache.queue_policies.get(it));
        let message = format!("The job has run for its limit of {allowed:#}.");
        match policy.and_then(|policy| policy.spec.run_time.as_ref()).map(|run_time| run_time.when_exceeded) {
            Some(WhenExceeded::Fail) => builder.evict_out_of_time(DEADLINE_EXCEEDED, &message),
            Some(WhenExceeded::Requeue) => builder.evict_out_of_time(RUN_TIME_EXCEEDED, &message),
            Some(WhenExceeded::Deactivate) | None => {
                builder.target_for_deactivation(EXECUTION_TIME_EXCEEDED, &message)
            }
        }
    }

    /// Applies `waitForPodsReady` (evict and back off) or the time limit.
    fn enforce_time_limit(&self, limit: Limit, builder: &mut StatusBuilder) {
        let (cause, allowed, requeuing) = match limit {
            Limit::PodsReady { cause, allowed, requeuing } => (cause, allowed, requeuing),
            Limit::Execution(allowed) => return self.stop_out_of_time(allowed, builder),
        };
        let again = if cause == WAIT_FOR_START { "" } else { " again" };
        let message = format!("The job's pods were not all ready{again} within {allowed:#}");
        let count = builder.requeue_count() + 1;
        if let Some(max) = requeuing.backoff_limit_count.filter(|max| count > *max) {
            let message = format!("{message}, and it may queue again only {max} times (backoffLimitCount).");
            return builder.target_for_deactivation("RequeuingLimitExceeded", &message);
        }
        builder.evict(Eviction::new(PODS_READY_TIMEOUT, format!("{message}.")).due_to(cause));
        // The timeout expires just before a whole second, and storing a time drops its fraction, so round it first.
        let end = after(self.now, requeuing.backoff(count));
        builder.back_off_until(end.round(Unit::Second).unwrap_or(end));
    }

    /// Syncs the admission checks, and admits the Workload once all are Ready. No job starts before it is placed, so
    /// quota can be released here without an eviction.
    fn advance_checks(&self, builder: &mut StatusBuilder, checks: &[&str], queue: &str) {
        builder.sync_checks(checks);
        let (workload, check) = (&self.record.stored, self.multikueue_check(checks));
        if workload.status.placed_on().is_none() {
            if let Err(message) = self.advance_offers(builder, check, queue) {
                return builder.release_quota(&message);
            }
        } else if let Some(check) = check.filter(|_| descends_from_kueue(workload)) {
            // Kueue would pass the check only once the worker had admitted the added pods.
            builder.set_check(check, CheckState::Ready, RUNS_ON_WORKER);
        }
        builder.admit_if_ready(self.reports.topology.as_ref());
    }

    /// Returns the eviction that is due for any cause but a preemption, a time limit or the loss of a worker.
    fn eviction(&self, status: &WorkloadStatus, admission: &Admission) -> Option<Eviction> {
        let (spec, queue) = (&self.record.stored.spec, &admission.cluster_queue);
        let evicts = |policy| {
            policy == StopPolicy::HoldAndDrain || policy == StopPolicy::Hold && !status.is_admitted()
        };
        let (reason, message) = if !spec.active {
            return Some(self.deactivation());
        } else if self.record.validity == AdmissionValidity::OverQuota {
            let message = "The job was given quota that was in use, as by a leader that had lost its lease.";
            ("QuotaExceeded", message.into())
        } else if let Some(check) = first_check_in(status, CheckState::Retry) {
            let cause = excerpt(&check.message);
            ("AdmissionCheck", format!("AdmissionCheck {:?} asks for another try: {cause}.", check.name))
        } else if let Some(TopologyReport::NodeLost(message)) = &self.reports.topology {
            (NODE_FAILURES, message.clone())
        } else if let Some(message) = &self.reports.oversized_claim {
            (OVERSIZED_PODS, message.clone())
        } else if self.must_evict_to_grow() {
            let cause = describe_oversized(&self.reports.pods);
            (OVERSIZED_PODS, format!("{cause} The job queues again at that size."))
        } else if evicts(self.local_stop_policy()) {
            ("LocalQueueStopped", format!("LocalQueue {:?} is stopped.", spec.queue_name))
        } else if evicts(self.stop_policy_of(queue)) {
            ("ClusterQueueStopped", format!("ClusterQueue {queue:?} is stopped."))
        } else {
            return None;
        };
        Some(Eviction::new(reason, message))
    }
}
