//! Starting and stopping: given a job and its Workload, the next write to the job.

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::condition::{EVICTED, QUOTA_RESERVED};
use roadstead_engine::Runs;
use serde_json::Value;

use super::{Job, Jobs, json, templates};
use crate::admission::{Declared, Ending, JobState, Workload};
use crate::cluster::{Lane, Write};

/// What is known of a job's copy on a worker.
#[derive(Clone, Copy)]
pub enum Remote<'a> {
    Unknown,
    Copy(&'a Job),
    /// There is none, so the job has no pods anywhere.
    Nothing,
}

pub struct Pair<'a> {
    pub job: &'a Job,
    /// The Workload that has the name which the job expects. It may be someone else's.
    pub named: Option<&'a Workload>,
    pub jobs: &'a Jobs,
    pub declared: &'a Declared,
}

impl Pair<'_> {
    pub fn owned(&self) -> Option<&Workload> {
        self.named.filter(|workload| self.job.owns(workload))
    }

    /// Whether the job is suspended and as its owner wrote it.
    pub fn is_held(&self) -> bool {
        self.job.suspended && !self.job.dressed && !self.job.in_doubt
    }

    /// The gate rule: a job that runs on workers waits for its placement, and any other must have none.
    fn permit(&self) -> Option<&Workload> {
        self.owned().filter(|workload| {
            let Workload { meta, status, .. } = workload;
            let rightly_placed = status.placed_on().is_some() == (self.job.runs == Runs::OnWorkers);
            status.is_admitted()
                && !status.is_evicted()
                && !meta.deleting
                && rightly_placed
                && self.job.matches(workload)
        })
    }

    /// While the job is `busy` with a write of ours, it may already be running.
    pub fn state(&self, busy: bool) -> JobState {
        let ended = self.job.ended.clone().or_else(|| self.dead_end());
        let stopped = self.is_held() && !self.job.active && !busy;
        let progress = self.owned().map(|workload| self.job.progress(workload)).unwrap_or_default();
        JobState::Present { runs: self.job.runs, stopped, ended, progress }
    }

    /// Why a job that is not running can never start under this Workload.
    fn dead_end(&self) -> Option<Ending> {
        let workload = self.owned().filter(|_| self.is_held() && !self.job.active)?;
        if self.job.prebuilt && !self.job.matches(workload) {
            return Some(Ending {
                reason: "OutOfSync",
                message: "Its job asks for other pods than it does.".into(),
            });
        }
        let workload = self.permit().filter(|workload| templates::may_clash(workload, self.declared))?;
        let clash =
            templates::dress(self.job.kind, &mut self.job.document(), workload, self.declared).err()?;
        Some(Ending { reason: "FailedToStart", message: format!("Its job cannot be started: {clash}.") })
    }

    pub fn job_write(&self, remote: Remote, now: Timestamp) -> Option<Write> {
        let job = self.job;
        if job.meta.deleting || job.ended.is_some() {
            return None;
        }
        let deactivated = self.owned().filter(|workload| !workload.status.is_finished());
        if deactivated
            .and_then(|workload| self.declared.deadlines.expiry(workload))
            .is_some_and(|at| at <= now)
        {
            let note =
                job.note("Deleted", "It was deactivated, and objectRetentionPolicies keeps it no longer.");
            return Some(Write::delete(Lane::Cleanup, &job.meta).noting([note]));
        }
        if matches!(remote, Remote::Copy(copy) if copy.ended.is_some()) {
            return self.mirror(remote, Lane::Lifecycle);
        }
        match (self.permit(), job.suspended) {
            // It would say that it had started when a worker might yet refuse its copy.
            (Some(_), true) if job.runs == Runs::OnWorkers && !matches!(remote, Remote::Copy(_)) => None,
            (Some(workload), true) => self.start(workload),
            (Some(_), false) => self.mirror(remote, Lane::Cleanup),
            (None, false) => Some(self.suspend()),
            (None, true) if job.dressed => Some(self.restore()),
            // A new version of the job is what keeps the unanswered write from ever landing.
            (None, true) if job.in_doubt => Some(self.suspend()),
            (None, true) if !matches!(remote, Remote::Nothing) => None,
            (None, true) if job.active => self.mirror(remote, Lane::Lifecycle),
            (None, true) => self.mirror(remote, Lane::Explanation).filter(|_| self.is_told_to_wait()),
        }
    }

    /// A job that is admitted straight away is spared the write that shows it as waiting.
    fn is_told_to_wait(&self) -> bool {
        self.owned().is_some_and(|workload| {
            workload.status.conditions.get(QUOTA_RESERVED).is_some_and(|each| !each.holds())
        })
    }

    fn start(&self, workload: &Workload) -> Option<Write> {
        let admission = workload.status.reservation().filter(|_| workload.spec.active)?;
        let before = self.job.document();
        let mut after = before.clone();
        // One that is still dressed was suspended behind the webhook, and its templates are frozen as they
        // should be.
        if !templates::are_dressed(self.job.kind, &before) {
            if let Some(thaw) = self.thaw(&before) {
                return Some(thaw);
            }
            templates::dress(self.job.kind, &mut after, workload, self.declared).ok()?;
        }
        json::set(&mut after, self.job.kind.suspend_path(), false);
        json::remove(&mut after, &stopping_mark());
        let place = workload
            .status
            .placed_on()
            .map(|cluster| format!(", on worker cluster {cluster:?}"))
            .unwrap_or_default();
        let part = workload
            .spec
            .pod_sets
            .iter()
            .find_map(|each| Some((templates::shrunk_to(each, workload)?, each.count)));
        let part =
            part.map(|(given, asked)| format!(", with {given} of its {asked} pods")).unwrap_or_default();
        let message = format!("Admitted by ClusterQueue {:?}{place}{part}.", admission.cluster_queue);
        Some(self.edit(&before, &after).noting([self.job.note("Started", &message)]))
    }

    /// The first step of a stop. The templates cannot be edited in the same write.
    fn suspend(&self) -> Write {
        let mut patch = serde_json::json!({});
        json::set(&mut patch, self.job.kind.suspend_path(), true);
        json::set(&mut patch, &stopping_mark(), "true");
        let evicted = self.owned().and_then(|workload| workload.status.conditions.holding(EVICTED));
        let message =
            evicted.map_or("It has no admitted Workload that matches it.", |evicted| &evicted.message);
        Write::merge(Lane::Lifecycle, &self.job.meta, patch).noting([self.job.note("Stopped", message)])
    }

    fn restore(&self) -> Write {
        let before = self.job.document();
        self.thaw(&before).unwrap_or_else(|| {
            let mut after = before.clone();
            let originals = self.owned().map_or(&self.job.pod_sets, |workload| &workload.spec.pod_sets);
            templates::undress(self.job.kind, &mut after, originals);
            json::remove(&mut after, &stopping_mark());
            self.edit(&before, &after)
        })
    }

    fn thaw(&self, document: &Value) -> Option<Write> {
        self.job
            .kind
            .thawed_status(document)
            .map(|status| Write::replace_status(Lane::Lifecycle, &self.job.meta, status))
    }

    fn edit(&self, before: &Value, after: &Value) -> Write {
        Write::edit(Lane::Lifecycle, &self.job.meta, before, after)
    }

    fn mirror(&self, remote: Remote, lane: Lane) -> Option<Write> {
        let copy = match remote {
            Remote::Copy(copy) if self.job.runs == Runs::OnWorkers => Some(copy.document()),
            Remote::Nothing if self.job.runs == Runs::OnWorkers => None,
            _ => return None,
        };
        let home = self.job.document();
        let status = self.job.kind.mirrored_status(&home, copy.as_ref());
        (status != home["status"]).then(|| Write::replace_status(lane, &self.job.meta, status))
    }
}

fn stopping_mark() -> String {
    json::entry("/metadata/annotations", keys::STOPPING)
}
