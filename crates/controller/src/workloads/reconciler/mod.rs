//! The life of a Workload: given everything that is known, the next write to it.
//!
//! ```text
//! waiting ─▶ reserved ─▶ admitted ─▶ finished
//!    ▲          │ │          │
//!    ├─ refused ┘ └▶ evicted ◀┘
//!    └─ job stopped ────┘
//! ```

mod nomination;
mod pending;
mod reserved;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::condition::{DEACTIVATION_TARGET, EVICTED, FINISHED};
use roadstead_api::kueue::{CheckState, CheckStatus, LocalQueueSpec, StopPolicy, WorkloadStatus};
use roadstead_engine::Engine;
use roadstead_model::cluster::{Lane, Write};
use roadstead_model::messages::excerpt;
use serde_json::json;

pub use self::nomination::next_round;
use super::record::Record;
use super::status_builder::{DEACTIVATED, Eviction, StatusBuilder};
use super::{AttemptState, CopyReport, JobReport, Reports, Workload};
use crate::config_cache::{ConfigCache, LEASE_LAPSED};

pub struct WorkloadReconciler<'a> {
    pub record: &'a Record,
    pub reports: &'a Reports,
    pub cache: &'a ConfigCache,
    pub engine: &'a Engine,
    pub now: Timestamp,
}

impl WorkloadReconciler<'_> {
    pub fn next_write(&self) -> Option<Write> {
        let Workload { meta, spec, status } = &self.record.stored;
        if status.is_finished() || meta.deleting {
            // Nobody would ever tell us that a job of a kind that we do not watch has stopped.
            let job_is_over = self.reports.job.progress().is_none() || self.reports.job.ending().is_some();
            let has_no_pods = self.reports.pods.running.is_empty();
            // Its copy would be taken for a stray if it went first.
            let has_left_worker = self.reports.copy == CopyReport::None;
            let over =
                (status.is_finished() || job_is_over && has_no_pods) && has_left_worker || self.is_vacant();
            return Write::finalizer(meta, keys::IN_USE, false)
                .filter(|_| over)
                .or_else(|| self.clear_away());
        }
        // One that has a job goes with that job, or it would only be made again.
        if let Some(deletion) = self.clear_away().filter(|_| self.reports.job == JobReport::None) {
            return Some(deletion);
        }
        if spec.active && status.conditions.holds(DEACTIVATION_TARGET) {
            return Some(Write::merge(Lane::Decision, meta, json!({"spec": {"active": false}})));
        }
        // If `requeueState` is still set after the deactivation, another field manager owns it.
        if !spec.active && self.is_deactivated() && status.requeue_state.is_some() {
            return Some(Write::remove_from_status(Lane::Explanation, meta, "requeueState"));
        }
        let mut builder = StatusBuilder::new(&self.record.stored, self.now);
        builder.has_outside_dispatcher =
            !status.nominated_cluster_names.is_empty() && self.terms().dispatch.is_external();
        let lane = self.advance(&mut builder);
        builder.follow_reach(&self.reports.copy);
        let write = builder.into_write(lane)?;
        Some(if self.record.assumed.reservation().is_some() { write.committing_quota() } else { write })
    }

    fn clear_away(&self) -> Option<Write> {
        let expiry = self.cache.deadlines.expiry(&self.record.stored)?;
        // A job that has not ended would be given a new Workload, to the same end.
        let finished = self.record.stored.status.conditions.holding(FINISHED);
        let ran_its_course =
            finished.is_some_and(|end| ["Succeeded", "Failed"].contains(&end.reason.as_str()));
        let comes_back = self.reports.job.progress().is_some() && !ran_its_course;
        (expiry <= self.now && !comes_back).then(|| Write::delete(Lane::Cleanup, &self.record.stored.meta))
    }

    fn advance(&self, builder: &mut StatusBuilder) -> Lane {
        let Workload { spec, status, .. } = &self.record.stored;
        let adopted_with = self.record.assumed.adoption().and_then(|it| it.status.reservation());
        if let Some(ending) = self.reports.ending() {
            builder.finish(&ending);
        } else if !spec.active && status.conditions.holds(DEACTIVATION_TARGET) {
            builder.deactivate(self.deactivation());
        } else if spec.active
            && self.cache.manager_leases.fenced_at(&self.record.stored).is_some_and(|at| at <= self.now)
        {
            builder.target_for_deactivation(LEASE_LAPSED, "Its manager has not renewed its lease in time.");
        } else if let Some(check) = check_in(status, CheckState::Rejected).filter(|_| spec.active) {
            let message =
                format!("AdmissionCheck {:?} rejected it: {}.", check.name, excerpt(&check.message));
            builder.target_for_deactivation("AdmissionCheck", &message);
        } else if let (CopyReport::Adoptable(adoption), Some(admission)) = (&self.reports.copy, adopted_with)
        {
            builder.adopt(adoption, &self.cache.checks_for(admission), admission.clone());
        } else if let Some(admission) = status.reservation() {
            return self.advance_reserved(builder, admission);
        } else if !spec.active && !self.is_deactivated() {
            builder.deactivate(self.deactivation());
            // The count of evictions is also how it is known that a job has run before.
            builder.status.scheduling_stats.clone_from(&status.scheduling_stats);
            return self.advance_pending(builder);
        } else {
            return self.advance_pending(builder);
        }
        Lane::Decision
    }

    fn is_deactivated(&self) -> bool {
        self.record
            .stored
            .status
            .conditions
            .holding(EVICTED)
            .is_some_and(|it| it.reason.starts_with(DEACTIVATED))
    }

    /// Whether nothing is left, here or on a worker, that could use the quota.
    fn is_vacant(&self) -> bool {
        let Workload { meta, status, .. } = &self.record.stored;
        let nowhere = status.placed_on().is_none() || self.reports.attempt == Some(AttemptState::Vacated);
        // Whoever made a Workload that has no job may run pods under it, and has to clear its reservation.
        let is_unused = self.reports.job == JobReport::None
            && (!status.is_admitted() || meta.label(keys::ORIGIN).is_some());
        nowhere && self.reports.pods.running.is_empty() && (is_unused || self.reports.job.is_stopped())
    }

    fn fleet_check<'c>(&self, checks: &[&'c str]) -> Option<&'c str> {
        checks.iter().copied().find(|name| self.cache.is_fleet_check(name))
    }

    fn deactivation(&self) -> Eviction {
        let (cause, message) = match self.record.stored.status.conditions.holding(DEACTIVATION_TARGET) {
            Some(target) => (target.reason.clone(), target.message.clone()),
            None => (String::new(), "The Workload's spec.active is false.".into()),
        };
        Eviction::deactivation(cause, message)
    }

    fn local_queue(&self) -> Option<&LocalQueueSpec> {
        let Workload { meta, spec, .. } = &self.record.stored;
        self.cache.local_queues.get(&meta.key.sibling(&spec.queue_name)).map(|queue| &queue.spec)
    }

    fn cluster_queue(&self) -> &str {
        self.local_queue().map_or("", |queue| &queue.cluster_queue)
    }

    fn local_queue_policy(&self) -> StopPolicy {
        self.local_queue().map(|queue| queue.stop_policy).unwrap_or_default()
    }

    fn cluster_queue_policy(&self, name: &str) -> StopPolicy {
        self.cache.cluster_queues.get(name).map(|queue| queue.spec.stop_policy).unwrap_or_default()
    }
}

fn check_in(status: &WorkloadStatus, state: CheckState) -> Option<&CheckStatus> {
    status.admission_checks.iter().find(|check| check.state == state)
}
