//! The writes of which starting and stopping are made.

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::condition::EVICTED;
use roadstead_api::time::Time;
use roadstead_engine::Runs;
use roadstead_model::cluster::{Kind, Lane, Write};
use serde_json::{Value, json};

use super::{JobReconciler, Remote, status_annotation};
use crate::jobs::kinds::pod;
use crate::jobs::{Job, json, templates, topology};
use crate::workloads::{Workload, job_state};

impl JobReconciler<'_> {
    pub(super) fn start(&self, workload: &Workload) -> Option<Write> {
        workload.status.reservation().filter(|_| workload.spec.active)?;
        // Only a manager may say how far a job has come, and its owner cannot label the Workload.
        if let Some(status) = workload.meta.label(keys::ORIGIN).and_then(|_| self.job.resumed_status()) {
            return Some(Write::replace_status(Lane::Lifecycle, &self.job.meta, status).committing_quota());
        }
        let (kind, before) = (&*self.job.kind, self.job.document());
        let mut after = before.clone();
        // One that is still dressed was suspended behind the webhook, and its templates are frozen as they
        // should be.
        let is_frozen =
            self.job.has_podset_info() && templates::have_podset_info(&before, &kind.pod_sets(&before).ok()?);
        if !is_frozen {
            if let Some(thaw) = self.thaw(&before) {
                return Some(thaw);
            }
            templates::apply_podset_info(kind, &mut after, workload, self.cache).ok()?;
        }
        kind.set_suspended(&mut after, false);
        topology::gate(kind, &mut after, workload);
        if !is_frozen {
            templates::record_additions(kind, &mut after, workload);
        }
        json::remove(&mut after, &stopping_mark());
        status_annotation::set(&mut after, status_annotation::of_admitted(workload));
        let part = workload.spec.pod_sets.iter().find_map(|each| {
            Some(format!(", with {} of its {} pods", templates::shrunk_to(each, workload)?, each.count))
        });
        let admitted = job_state::admission(&workload.status).message;
        let message = format!("{}{}.", admitted.trim_end_matches('.'), part.unwrap_or_default());
        let write = self.edit(&before, &after).with_events([self.job.event("Started", &message)]);
        Some(if workload.status.placed_on().is_none() { write.committing_quota() } else { write })
    }

    /// A dry run of its start, if that has been refused or if others are about to be evicted for it.
    pub(super) fn check_start(&self, preempts_here: bool) -> Option<Write> {
        let (job, refusal) = (self.job, self.jobs.start_checks.refusal(self.job));
        let is_due = refusal.is_some() || preempts_here && self.start_is_unchecked();
        (is_due && job.ended.is_none() && !job.meta.deleting).then_some(())?;
        let as_refused = refusal.and_then(|it| self.start(it.admitted.as_ref()?));
        let write = as_refused.unwrap_or_else(|| {
            let (before, mut after) = (job.document(), job.document());
            job.kind.set_suspended(&mut after, false);
            self.edit(&before, &after)
        });
        Some(write.dry_run())
    }

    /// A manager changes the priority class of its offer, and has no right to edit the copy.
    pub(super) fn follow_priority(&self) -> Option<Write> {
        let Workload { meta, spec, .. } = self.owned().filter(|it| it.meta.label(keys::ORIGIN).is_some())?;
        let class = spec.priority_class_ref.as_ref().filter(|it| it.kind == Kind::WORKLOAD_PRIORITY.name)?;
        let is_outdated = self.job.meta.label(keys::PRIORITY_CLASS).is_some_and(|it| it != class.name);
        let patch = || json!({"metadata": {"labels": {keys::PRIORITY_CLASS: class.name}}});
        (is_outdated && meta.annotation(keys::HOME_CLUSTER).is_some() && !self.job.meta.deleting)
            .then(|| Write::merge(Lane::Explanation, &self.job.meta, patch()))
    }

    /// The first step of a stop. The templates cannot be edited in the same write.
    pub(super) fn suspend(&self) -> Write {
        let before = self.job.document();
        let mut after = before.clone();
        self.job.kind.set_suspended(&mut after, true);
        json::set(&mut after, &stopping_mark(), "true");
        let (_, cause) = self.cause_of_stop();
        if self.takes_remarks() {
            status_annotation::set(&mut after, Some(status_annotation::of_stopped(cause)));
        }
        self.edit(&before, &after).with_events([self.job.event("Stopped", cause)])
    }

    pub(super) fn force_stopping_status(&self) -> Option<Write> {
        let status = self.job.kind.stopping_status(&self.job.document())?;
        Some(Write::replace_status(Lane::Lifecycle, &self.job.meta, status))
    }

    /// A new version of the job is what keeps an unanswered write from ever landing.
    pub(super) fn outdate(&self) -> Write {
        let patch = json!({"metadata": {"annotations": {keys::STOPPING: self.job.meta.version.to_string()}}});
        Write::merge(Lane::Lifecycle, &self.job.meta, patch).committing_quota()
    }

    /// A pod cannot be gated again. It is told why, and then deleted.
    pub(super) fn terminate(&self, now: Timestamp) -> Write {
        let (reason, message) = self.cause_of_stop();
        let condition = json!({
            "type": pod::TERMINATION_TARGET, "status": "True", "reason": reason, "message": message,
            "lastTransitionTime": Time::from(now),
        });
        match pod::doomed_status(&self.job.document(), condition) {
            Some(status) => Write::replace_status(Lane::Lifecycle, &self.job.meta, status),
            None => Write::delete(Lane::Lifecycle, &self.job.meta)
                .with_events([self.job.event("Stopped", message)]),
        }
    }

    /// Has the operator remove the pods of a job that has ended, once their quota is wanted back.
    pub(super) fn cut_short(&self, now: Timestamp) -> Option<Write> {
        self.job
            .lingers_until
            .filter(|end| now < *end && !self.job.meta.deleting && self.is_told_to_stop())?;
        let before = self.job.document();
        let mut after = before.clone();
        self.job.kind.end_lingering(&mut after);
        Some(self.edit(&before, &after).with_events([self.job.event("Stopped", self.cause_of_stop().1)]))
    }

    pub(super) fn cause_of_stop(&self) -> (String, &str) {
        match self
            .owned()
            .map(|workload| (workload.meta.deleting, workload.status.conditions.holding(EVICTED)))
        {
            Some((_, Some(evicted))) => (format!("WorkloadEvictedDueTo{}", evicted.reason), &evicted.message),
            Some((true, _)) => ("WorkloadDeleted".into(), "Its Workload was deleted."),
            _ => ("NoMatchingWorkload".into(), "It has no admitted Workload that matches it."),
        }
    }

    pub(super) fn restore(&self) -> Write {
        let before = self.job.document();
        self.thaw(&before).unwrap_or_else(|| {
            let mut after = before.clone();
            let originals = self.owned().map_or(&*self.job.pod_sets, |workload| &workload.spec.pod_sets);
            templates::restore_podset_info(&*self.job.kind, &mut after, originals);
            json::remove(&mut after, &stopping_mark());
            self.edit(&before, &after)
        })
    }

    fn thaw(&self, document: &Value) -> Option<Write> {
        let status = self.job.kind.reset_status(document)?;
        Some(Write::replace_status(Lane::Lifecycle, &self.job.meta, status))
    }

    fn edit(&self, before: &Value, after: &Value) -> Write {
        Write::edit(Lane::Lifecycle, &self.job.meta, before, after)
    }

    /// Records how far a copy has come that is being stopped.
    pub(super) fn save_progress(&self, remote: Remote) -> Option<Write> {
        let Remote::Copy(copy) = remote else { return None };
        Some(Write::replace_status(Lane::Lifecycle, &self.job.meta, self.job.status_after(copy)?))
    }

    /// Only the status of a job that nothing here runs is ours to write.
    pub(super) fn mirror(&self, remote: Remote, lane: Lane) -> Option<Write> {
        let job = self.job;
        let copy = match (remote, job.runs) {
            (Remote::Copy(copy), Runs::OnWorkers) => Some(copy.document()),
            (Remote::Copy(copy), Runs::Anywhere) if job.is_suspended() && has_news_for(copy, job) => {
                Some(copy.document())
            }
            (Remote::Nothing, Runs::OnWorkers) => None,
            (Remote::Nothing, Runs::Anywhere) if job.is_suspended() && job.active => None,
            _ => return None,
        };
        let home = job.document();
        let status = job.kind.mirrored_status(&home, copy.as_ref());
        (status != home["status"]).then(|| Write::replace_status(lane, &job.meta, status))
    }
}

fn has_news_for(copy: &Job, pod: &Job) -> bool {
    let is_shown =
        copy.member.as_ref().zip(pod.member.as_ref()).is_some_and(|(copy, pod)| copy.shown == pod.shown);
    (copy.active || copy.ended.is_some()) && !is_shown
}

fn stopping_mark() -> String {
    json::entry("/metadata/annotations", keys::STOPPING)
}
