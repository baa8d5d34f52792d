//! The life of a Workload: given everything that is known, the next write to it.
//!
//! ```text
//! waiting ─▶ reserved ─▶ admitted ─▶ finished
//!    ▲          │ │          │
//!    ├─ refused ┘ └▶ evicted ◀┘
//!    └─ job stopped ────┘
//! ```

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::condition::{DEACTIVATION_TARGET, FINISHED, REQUEUED};
use roadstead_api::kueue::{Admission, CheckState, CheckStatus, LocalQueueSpec, StopPolicy, WorkloadStatus};
use roadstead_engine::{Engine, Reservation};
use serde_json::json;

use super::deadlines::{Limit, OUT_OF_TIME, PODS_READY_TIMEOUT, WAIT_FOR_START, after, deactivated_by_us};
use super::draft::{Draft, Eviction};
use super::record::Record;
use super::{Declared, JobState, Reports, Verdict, Workload};
use crate::cluster::{Lane, Write};
use crate::model;
use crate::model::words::{self, Waiter, Words, excerpt};

pub struct Situation<'a> {
    pub record: &'a Record,
    pub reports: &'a Reports,
    pub declared: &'a Declared,
    pub engine: &'a Engine,
    pub now: Timestamp,
}

impl Situation<'_> {
    pub fn next_write(&self) -> Option<Write> {
        let Workload { meta, spec, status } = &self.record.stored;
        if status.is_finished() || meta.deleting {
            // Nobody would ever tell us that a job of a kind that we do not watch has stopped.
            let job_is_over = self.reports.job.ending().is_some() || self.reports.job == JobState::Foreign;
            let over = status.is_finished() || job_is_over || self.is_vacant();
            return Write::finalizer(meta, keys::IN_USE, false)
                .filter(|_| over)
                .or_else(|| self.clear_away());
        }
        // One that has a job goes with that job, or it would only be made again.
        if let Some(deletion) = self.clear_away().filter(|_| self.reports.job == JobState::None) {
            return Some(deletion);
        }
        if spec.active && status.conditions.holds(DEACTIVATION_TARGET) {
            return Some(Write::merge(Lane::Decision, meta, json!({"spec": {"active": false}})));
        }
        let mut draft = Draft::new(&self.record.stored, self.now);
        let lane = self.advance(&mut draft);
        draft.into_write(lane)
    }

    fn clear_away(&self) -> Option<Write> {
        let expiry = self.declared.deadlines.expiry(&self.record.stored)?;
        // A job that has not ended would be given a new Workload, to the same end.
        let finished = self.record.stored.status.conditions.holding(FINISHED);
        let ran_its_course =
            finished.is_some_and(|end| ["Succeeded", "Failed"].contains(&end.reason.as_str()));
        let comes_back = self.reports.job.progress().is_some() && !ran_its_course;
        (expiry <= self.now && !comes_back).then(|| Write::delete(Lane::Cleanup, &self.record.stored.meta))
    }

    fn advance(&self, draft: &mut Draft) -> Lane {
        let Workload { spec, status, .. } = &self.record.stored;
        if let Some(ending) = self.reports.job.ending() {
            draft.finish(&ending);
        } else if !spec.active && status.conditions.holds(DEACTIVATION_TARGET) {
            draft.deactivate(self.deactivation());
        } else if let Some(check) = check_in(status, CheckState::Rejected).filter(|_| spec.active) {
            let message = format!("AdmissionCheck {:?} rejected it: {}", check.name, excerpt(&check.message));
            draft.target_for_deactivation("AdmissionCheck", &message);
        } else if let Some(admission) = status.reservation() {
            return self.advance_holder(draft, admission);
        } else {
            return self.advance_waiter(draft);
        }
        Lane::Decision
    }

    fn advance_waiter(&self, draft: &mut Draft) -> Lane {
        if let Some(reason) = self.requeue_reason() {
            draft.requeue(reason);
        }
        if let Some(progress) = self.reports.job.progress() {
            draft.follow_reclaimable(&progress.reclaimable);
        }
        if let Some(reservation) = &self.record.assumed {
            self.reserve(draft, reservation);
            return Lane::Decision;
        }
        if let Some(words) = self.explanation() {
            draft.explain(&words, self.record.request(&self.reports.job).totals(&self.declared.pricing));
        }
        Lane::Explanation
    }

    fn reserve(&self, draft: &mut Draft, reservation: &Reservation) {
        let admission = model::workload::admission(reservation);
        let (checks, cluster) = (self.declared.checks_for(&admission), reservation.place.cluster.as_deref());
        draft.reserve(admission, cluster);
        draft.await_start(self.declared.deadlines.tracks_pods() && self.reports.job.progress().is_some());
        draft.follow_checks(&checks);
        match (self.fleet_check(&checks), cluster) {
            (Some(check), Some(cluster)) => {
                let message = format!("On offer to worker cluster {cluster:?}.");
                draft.answer_check(check, CheckState::Pending, &message);
            }
            (None, None) => {}
            // The queue has changed since the decision. The next step gives the quota back.
            _ => return,
        }
        draft.admit_if_checked();
    }

    fn advance_holder(&self, draft: &mut Draft, admission: &Admission) -> Lane {
        let status = &self.record.stored.status;
        if status.is_evicted() {
            if self.is_vacant() {
                draft.release("It was evicted, and its job has stopped.");
            }
            return Lane::Decision;
        }
        let checks = self.declared.checks_for(admission);
        if let (Some(Verdict::Lost(message)), Some(check)) = (&self.reports.fleet, self.fleet_check(&checks))
        {
            draft.answer_check(check, CheckState::Retry, message);
        }
        if let Some(eviction) = self.eviction(status, admission) {
            draft.evict(eviction);
        } else if let Some(notice) = &self.record.notice {
            draft.preempt(notice);
        } else if status.is_admitted() {
            return self.advance_runner(draft);
        } else {
            self.advance_checks(draft, &checks);
        }
        Lane::Decision
    }

    /// News of its pods comes first, so that a job that is ready is never timed out.
    fn advance_runner(&self, draft: &mut Draft) -> Lane {
        let (deadlines, job) = (&self.declared.deadlines, &self.reports.job);
        if let Some(progress) = job.progress() {
            draft.follow_reclaimable(&progress.reclaimable);
            if deadlines.tracks_pods() {
                draft.follow_readiness(progress.ready);
            }
        }
        match deadlines.limit(&self.record.stored.spec, &draft.status, job) {
            Some((at, limit)) if at <= self.now => self.enforce(limit, draft),
            _ => return Lane::Cleanup,
        }
        Lane::Decision
    }

    fn enforce(&self, limit: Limit, draft: &mut Draft) {
        let (cause, allowed, requeuing) = match limit {
            Limit::Pods { cause, allowed, requeuing } => (cause, allowed, requeuing),
            Limit::Execution(allowed) => {
                return draft.target_for_deactivation(
                    OUT_OF_TIME,
                    &format!("It has run for its limit of {allowed:#}."),
                );
            }
        };
        let again = if cause == WAIT_FOR_START { "" } else { " again" };
        let (message, count) =
            (format!("Its pods were not all ready{again} within {allowed:#}"), draft.pauses() + 1);
        if let Some(most) = requeuing.backoff_limit_count.filter(|most| count > *most) {
            let message = format!("{message}, and it may queue again only {most} times (backoffLimitCount).");
            return draft.target_for_deactivation("RequeuingLimitExceeded", &message);
        }
        draft.evict(Eviction {
            reason: PODS_READY_TIMEOUT,
            cause: cause.into(),
            message: format!("{message}."),
        });
        draft.pause_until(after(self.now, requeuing.backoff(count)));
    }

    /// Until it is placed nothing can have started, so the quota can go back without an eviction.
    fn advance_checks(&self, draft: &mut Draft, checks: &[&str]) {
        let status = &self.record.stored.status;
        draft.follow_checks(checks);
        match (self.fleet_check(checks), &self.reports.fleet) {
            _ if status.placed_on().is_some() => {}
            (check, _) if check.is_some() != status.destination().is_some() => {
                return draft.release("Its queue has changed where it runs its jobs.");
            }
            (Some(check), Some(Verdict::Refused(message))) => {
                draft.answer_check(check, CheckState::Pending, message);
                return draft.release(message);
            }
            (Some(check), Some(Verdict::Accepted)) => draft.place(check),
            _ => {}
        }
        draft.admit_if_checked();
    }

    /// Whether nothing is left, here or on a worker, that could use the quota.
    fn is_vacant(&self) -> bool {
        let nowhere =
            self.record.stored.status.placed_on().is_none() || self.reports.fleet == Some(Verdict::Vacated);
        nowhere && self.reports.job.is_stopped()
    }

    fn fleet_check<'c>(&self, checks: &[&'c str]) -> Option<&'c str> {
        checks.iter().copied().find(|name| self.declared.is_fleet_check(name))
    }

    fn eviction(&self, status: &WorkloadStatus, admission: &Admission) -> Option<Eviction> {
        let evict = |reason, message| Some(Eviction::new(reason, message));
        let stops = |policy| {
            policy == StopPolicy::HoldAndDrain || policy == StopPolicy::Hold && !status.is_admitted()
        };
        if !self.record.stored.spec.active {
            Some(self.deactivation())
        } else if let Some(Verdict::Lost(message)) = &self.reports.fleet {
            evict("AdmissionCheck", message.clone())
        } else if let Some(check) = check_in(status, CheckState::Retry) {
            evict(
                "AdmissionCheck",
                format!("AdmissionCheck {:?} asks for another try: {}.", check.name, excerpt(&check.message)),
            )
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

    fn deactivation(&self) -> Eviction {
        let (cause, message) = match self.record.stored.status.conditions.holding(DEACTIVATION_TARGET) {
            Some(target) => (target.reason.clone(), target.message.clone()),
            None => (String::new(), "The Workload's spec.active is false.".into()),
        };
        Eviction::deactivation(cause, message)
    }

    /// Why an evicted workload is back in the queue, if it has just become so.
    fn requeue_reason(&self) -> Option<&'static str> {
        let out = self.record.stored.status.conditions.get(REQUEUED).filter(|requeued| !requeued.holds())?;
        let (reason, held) = match out.reason.as_str() {
            "LocalQueueStopped" => ("LocalQueueRestarted", self.local_queue_policy() != StopPolicy::None),
            "ClusterQueueStopped" => {
                ("ClusterQueueRestarted", self.cluster_queue_policy(self.cluster_queue()) != StopPolicy::None)
            }
            other if other.starts_with("Deactivated") => ("Reactivated", false),
            _ => ("BackoffFinished", self.pause().is_some()),
        };
        (!held && self.record.stored.spec.active).then_some(reason)
    }

    fn pause(&self) -> Option<Timestamp> {
        self.record.paused_until().filter(|end| self.now < *end)
    }

    /// Why it waits, if it does.
    pub fn explanation(&self) -> Option<Words> {
        let Workload { meta, spec, status } = &self.record.stored;
        if !spec.active {
            let cause =
                deactivated_by_us(status).map(|evicted| format!("{} ", evicted.message)).unwrap_or_default();
            let message = format!("{cause}It is out of the queue until the Workload's spec.active is true.");
            return Some(Words::new("Deactivated", message));
        }
        if let Some(end) = self.pause() {
            return Some(Words::new("PendingEvaluation", format!("It queues again at {end:.0}.")));
        }
        let Some(why) = self.engine.why(&meta.key.0) else {
            let problem = self.record.shape(&self.reports.job, self.declared, self.now).err()?;
            return Some(Words::new("Misconfigured", format!("It cannot be queued: {}.", excerpt(&problem))));
        };
        let waiter = Waiter {
            namespace: meta.key.namespace().unwrap_or_default(),
            local_queue: &spec.queue_name,
            cluster_queue: self.cluster_queue(),
            awaited: &self.engine.awaited(&meta.key.0).collect::<Vec<_>>(),
            has_job: matches!(self.reports.job, JobState::Present { .. }),
        };
        Some(words::waiting(why, &waiter))
    }

    fn local_queue(&self) -> Option<&LocalQueueSpec> {
        let Workload { meta, spec, .. } = &self.record.stored;
        self.declared.local_queues.get(&meta.key.sibling(&spec.queue_name)).map(|queue| &queue.spec)
    }

    fn cluster_queue(&self) -> &str {
        self.local_queue().map_or("", |queue| &queue.cluster_queue)
    }

    fn local_queue_policy(&self) -> StopPolicy {
        self.local_queue().map(|queue| queue.stop_policy).unwrap_or_default()
    }

    fn cluster_queue_policy(&self, name: &str) -> StopPolicy {
        self.declared.queues.get(name).map(|queue| queue.spec.stop_policy).unwrap_or_default()
    }
}

fn check_in(status: &WorkloadStatus, state: CheckState) -> Option<&CheckStatus> {
    status.admission_checks.iter().find(|check| check.state == state)
}
