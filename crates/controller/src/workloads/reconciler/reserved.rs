//! The next step for a Workload that holds quota.

use jiff::Unit;
use roadstead_api::keys;
use roadstead_api::kueue::{Admission, CheckState, StopPolicy, WorkloadStatus};
use roadstead_model::cluster::Lane;
use roadstead_model::messages::{Reason, excerpt};

use super::{WorkloadReconciler, check_in};
use crate::workloads::deadlines::{Limit, OUT_OF_TIME, PODS_READY_TIMEOUT, WAIT_FOR_START, after};
use crate::workloads::expansion::{has_just_started, record_requests};
use crate::workloads::record::{AdmissionValidity, Assumed, VictimState};
use crate::workloads::status_builder::{Eviction, NODE_FAILURES, OVERSIZED_PODS, StatusBuilder, oversized};
use crate::workloads::{AttemptState, JobReport, TopologyReport, Workload};

impl WorkloadReconciler<'_> {
    pub(super) fn advance_reserved(&self, builder: &mut StatusBuilder, admission: &Admission) -> Lane {
        let status = &self.record.stored.status;
        if status.is_evicted() {
            self.requeue_if_due(builder);
            if self.reports.job.progress().is_some_and(|it| it.awaits_replacements) {
                builder.follow_replacements(true);
            }
            if self.is_vacant() {
                builder.release("It was evicted, and its job has stopped.");
            }
            return Lane::Decision;
        }
        record_requests(&mut builder.status, &self.record.stored, self.reports);
        let checks = self.cache.checks_for(admission);
        let is_active = self.record.stored.spec.active;
        if let Some(AttemptState::Lost(setback, message)) =
            self.reports.attempt.as_ref().filter(|_| is_active)
        {
            if let Some(it) = self.fleet_check(&checks) {
                builder.answer_check(it, CheckState::Retry, message);
            }
            builder.recall(*setback, message);
        } else if let Some(eviction) = self.eviction(status, admission) {
            builder.evict(eviction);
        } else if let VictimState::Evicting(eviction) = &self.record.preemption {
            builder.preempt(eviction);
        } else if let Some(obstacle) = self.obstacle_to_start() {
            builder.release(&obstacle.message);
        } else if let Assumed::Expansion(larger) = &self.record.assumed {
            builder.expand(&larger.status, &self.reports.pods);
        } else {
            builder.follow_answers(&self.reports.checks);
            builder.follow_seats(self.reports.topology.as_ref());
            if !status.is_admitted() {
                self.advance_checks(builder, &checks, &admission.cluster_queue);
            } else if builder.status == *status {
                return self.advance_admitted(builder);
            }
        }
        Lane::Decision
    }

    fn obstacle_to_start(&self) -> Option<&Reason> {
        let is_here = self.record.stored.status.destinations().next().is_none();
        self.reports.job.progress()?.blocker.as_ref().filter(|_| is_here && self.is_vacant())
    }

    /// A job that has only just started loses nothing by queueing again at its true size, and may then preempt. A
    /// manager would offer its job again at the same size, so an offer waits for free quota instead.
    fn has_to_requeue_larger(&self) -> bool {
        let Workload { meta, status, .. } = &self.record.stored;
        let pods = &self.reports.pods;
        matches!(self.record.assumed, Assumed::ExpansionDenied)
            && !pods.oversized.is_empty()
            && !pods.oversized_are_running
            && meta.label(keys::ORIGIN).is_none()
            && (pods.running.is_empty() || has_just_started(status, self.now))
    }

    /// News of its pods comes first, so that a job that is ready is never timed out.
    fn advance_admitted(&self, builder: &mut StatusBuilder) -> Lane {
        let (deadlines, job) = (&self.cache.deadlines, &self.reports.job);
        for pod_set in &self.record.stored.spec.pod_sets {
            builder.reclaim(&pod_set.name, self.reports.unneeded(pod_set).unwrap_or(0));
        }
        if let Some(progress) = job.progress() {
            builder.follow_replacements(progress.awaits_replacements);
        }
        // Pods that have outlived their job have nothing left to be ready for.
        let ready = job
            .progress()
            .map(|it| it.ready || self.reports.pods.are_ready)
            .or((*job == JobReport::Gone).then_some(true));
        if let Some(ready) = ready.filter(|_| deadlines.tracks_pods() && !self.reports.is_stale) {
            builder.follow_readiness(ready);
        }
        match deadlines.limit(&self.record.stored.spec, &builder.status, job) {
            Some((_, Limit::Pods { .. })) if self.reports.is_stale => return Lane::Cleanup,
            Some((at, limit)) if at <= self.now => self.enforce(limit, builder),
            _ => return Lane::Cleanup,
        }
        Lane::Decision
    }

    fn enforce(&self, limit: Limit, builder: &mut StatusBuilder) {
        let (cause, allowed, requeuing) = match limit {
            Limit::Pods { cause, allowed, requeuing } => (cause, allowed, requeuing),
            Limit::Execution(allowed) => {
                return builder.target_for_deactivation(
                    OUT_OF_TIME,
                    &format!("It has run for its limit of {allowed:#}."),
                );
            }
        };
        let again = if cause == WAIT_FOR_START { "" } else { " again" };
        let (message, count) =
            (format!("Its pods were not all ready{again} within {allowed:#}"), builder.pauses() + 1);
        if let Some(most) = requeuing.backoff_limit_count.filter(|most| count > *most) {
            let message = format!("{message}, and it may queue again only {most} times (backoffLimitCount).");
            return builder.target_for_deactivation("RequeuingLimitExceeded", &message);
        }
        builder.evict(Eviction {
            reason: PODS_READY_TIMEOUT,
            cause: cause.into(),
            message: format!("{message}."),
        });
        // The timeout falls just before a whole second, and a stored time loses its fraction.
        let end = after(self.now, requeuing.backoff(count));
        builder.pause_until(end.round(Unit::Second).unwrap_or(end));
    }

    /// Until it is placed nothing can have started, so the quota can go back without an eviction.
    fn advance_checks(&self, builder: &mut StatusBuilder, checks: &[&str], queue: &str) {
        builder.follow_checks(checks);
        if self.record.stored.status.placed_on().is_none()
            && let Err(message) = self.advance_offers(builder, self.fleet_check(checks), queue)
        {
            return builder.release(&message);
        }
        builder.admit_if_checked(self.reports.topology.as_ref());
    }

    fn eviction(&self, status: &WorkloadStatus, admission: &Admission) -> Option<Eviction> {
        let evict = |reason, message| Some(Eviction::new(reason, message));
        let stops = |policy| {
            policy == StopPolicy::HoldAndDrain || policy == StopPolicy::Hold && !status.is_admitted()
        };
        if !self.record.stored.spec.active {
            Some(self.deactivation())
        } else if self.record.validity == AdmissionValidity::OverQuota {
            evict(
                "QuotaExceeded",
                "It was given quota that was in use, as by a leader that had lost its lease.".into(),
            )
        } else if let Some(check) = check_in(status, CheckState::Retry) {
            evict(
                "AdmissionCheck",
                format!("AdmissionCheck {:?} asks for another try: {}.", check.name, excerpt(&check.message)),
            )
        } else if let Some(TopologyReport::Lost(message)) = &self.reports.topology {
            evict(NODE_FAILURES, message.clone())
        } else if self.has_to_requeue_larger() {
            evict(OVERSIZED_PODS, format!("{} It queues again at that size.", oversized(&self.reports.pods)))
        } else if stops(self.local_queue_policy()) {
            evict(
                "LocalQueueStopped",
                format!("LocalQueue {:?} is stopped.", self.record.stored.spec.queue_name),
            )
        } else if stops(self.cluster_queue_policy(&admission.cluster_queue)) {
            evict("ClusterQueueStopped", format!("ClusterQueue {:?} is stopped.", admission.cluster_queue))
        } else {
            None
        }
    }
}
