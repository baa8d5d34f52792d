//! Starting and stopping: given a job and its Workload, the next write to the job.

mod status_annotation;
mod steps;

use std::iter::once_with;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::condition::QUOTA_RESERVED;
use roadstead_engine::Runs;
use roadstead_model::cluster::{Lane, Write};
use roadstead_model::messages::Reason;

use super::job::Phase;
use super::pod_group::Membership;
use super::{Job, Jobs, templates};
use crate::config_cache::ConfigCache;
use crate::workloads::{Ending, JobReport, OUT_OF_SYNC, Workload, forced_stop_at, gated_by};

/// What is known of a job's copy on a worker.
#[derive(Clone, Copy)]
pub enum Remote<'a> {
    Unknown,
    Copy(&'a Job),
    /// There is none, so the job has no pods anywhere.
    Nothing,
}

#[derive(Clone, Copy)]
pub struct JobReconciler<'a> {
    pub job: &'a Job,
    /// The Workload that has the name which the job expects. It may be someone else's.
    pub named: Option<&'a Workload>,
    /// Set for a pod of a group.
    pub membership: Option<&'a Membership>,
    /// That Workload's admission is about to be taken back.
    pub is_void: bool,
    pub jobs: &'a Jobs,
    pub cache: &'a ConfigCache,
}

impl<'a> JobReconciler<'a> {
    pub fn owned(&self) -> Option<&'a Workload> {
        self.named.filter(|workload| self.job.owns(workload))
    }

    /// Whether the job is suspended, as its owner wrote it, and without pods.
    pub fn is_at_rest(&self) -> bool {
        self.job.phase == Phase::Suspended && !self.job.in_doubt && !self.job.active
    }

    /// The gate rule: a job that runs on workers waits for its placement, and one that runs here has none.
    pub fn admitted_workload(&self) -> Option<&'a Workload> {
        self.owned().filter(|workload| {
            let Workload { meta, status, .. } = workload;
            let place = if status.placed_on().is_some() { Runs::OnWorkers } else { Runs::Here };
            let is_covered = || match self.job.member {
                Some(_) => self.membership == Some(&Membership::Cleared),
                None => self.job.is_inherited() || self.job.matches(workload, &self.cache.effective_requests),
            };
            status.is_admitted()
                && !status.is_evicted()
                && !meta.deleting
                && !self.is_void
                && [place, Runs::Anywhere].contains(&self.job.runs)
                && is_covered()
        })
    }

    /// While the job is `busy` with a write of ours, it may already be running.
    pub fn state(&self, busy: bool, now: Timestamp) -> JobReport {
        let lingers = self.job.lingers_until.is_some_and(|end| now < end);
        let ended = self.job.ended.clone().filter(|_| !lingers).or_else(|| self.dead_end());
        let mut progress = self.owned().map(|workload| self.job.progress(workload)).unwrap_or_default();
        progress.ready |= self.job.ended.is_some() || !self.job.kind.starts_when_placed() && self.job.ready;
        progress.blocker = self.obstacle();
        progress.start_is_unchecked = self.start_is_unchecked();
        JobReport::Present {
            runs: self.job.runs,
            constraints: self.job.constraints.clone(),
            stopped: (self.is_at_rest() || self.is_past_stopping(now)) && !busy,
            ended,
            progress,
        }
    }

    /// Whether it has had its time to stop. From then on only its pods count, whatever its status says.
    fn is_past_stopping(&self, now: Timestamp) -> bool {
        let is_due = || self.owned().and_then(forced_stop_at).is_some_and(|at| at <= now);
        self.job.is_suspended() && !self.job.in_doubt && is_due() && self.job.has_only_marked_pods()
    }

    /// Why it cannot be given quota now.
    fn obstacle(&self) -> Option<Reason> {
        let (job, status) = (self.job, &self.owned()?.status);
        if job.is_imported() && !status.is_admitted() {
            let message = "Its pod runs already. Waiting for Kueue's importer to record the admission.";
            return Some(Reason::new("PendingEvaluation", message));
        } else if status.is_evicted() && job.phase == Phase::Stopping {
            let message =
                "Its operator has not finished stopping it. It queues again once its status shows no pods.";
            return Some(Reason::new("PendingEvaluation", message));
        }
        // The gates of a pod in a group are judged with those of the whole group.
        gated_by(job.gated_by().filter(|_| !job.shares_workload()))
            .or_else(|| self.jobs.unknown_fields.of(job))
            .or_else(|| Some(self.jobs.start_checks.refusal(job)?.words()))
    }

    fn start_is_unchecked(&self) -> bool {
        let job = self.job;
        job.is_suspended()
            && job.runs != Runs::OnWorkers
            && !job.shares_workload()
            && !self.jobs.start_checks.has_passed(job)
    }

    /// Why a job that is not running can never start under this Workload.
    fn dead_end(&self) -> Option<Ending> {
        let workload = self.owned().filter(|_| self.is_at_rest())?;
        if self.job.is_prebuilt() && !self.job.matches(workload, &self.cache.effective_requests) {
            return Some(Ending {
                reason: OUT_OF_SYNC,
                message: "Its job asks for other pods than it does.".into(),
            });
        }
        clash(self.job, self.admitted_workload()?, self.cache)
    }

    /// Each is worked out only if those before it are passed over.
    pub fn job_writes(
        self,
        remote: Remote<'a>,
        preempts_here: bool,
        now: Timestamp,
    ) -> impl Iterator<Item = Write> + 'a {
        let step = once_with(move || self.next_step(remote, now).or_else(|| self.check_start(preempts_here)));
        step.chain(once_with(move || self.remark(now).or_else(|| self.follow_priority()))).flatten()
    }

    fn next_step(&self, remote: Remote, now: Timestamp) -> Option<Write> {
        let job = self.job;
        if job.kind.is_external() {
            return self.mirror(remote, Lane::Lifecycle).filter(|_| matches!(remote, Remote::Copy(_)));
        } else if job.meta.deleting || job.ended.is_some() {
            let release = Write::finalizer(&job.meta, keys::MANAGED, false).filter(|_| !self.has_news());
            return release.or_else(|| self.cut_short(now));
        }
        if let Some(deletion) = self.removal(now) {
            return Some(deletion);
        }
        if matches!(remote, Remote::Copy(copy) if copy.ended.is_some()) {
            return self.mirror(remote, Lane::Lifecycle);
        }
        let elsewhere = |workload: &Workload| workload.status.placed_on().is_some();
        match (self.admitted_workload(), job.is_suspended()) {
            (Some(workload), true) if elsewhere(workload) && !job.kind.starts_when_placed() => {
                self.mirror(remote, Lane::Cleanup)
            }
            // It would say that it had started when a worker might yet refuse its copy.
            (Some(workload), true) if elsewhere(workload) && !matches!(remote, Remote::Copy(_)) => None,
            (Some(_), true)
                if self.obstacle().is_some() && self.is_at_rest() && job.runs != Runs::OnWorkers =>
            {
                None
            }
            (Some(workload), true) => self.start(workload),
            (Some(_), false) => self.mirror(remote, Lane::Cleanup),
            (None, false) if job.is_imported() && !self.is_told_to_stop() => None,
            (None, false) if !job.kind.can_be_suspended_again() => Some(self.terminate(now)),
            (None, false) => Some(self.suspend()),
            (None, true) if job.in_doubt => Some(self.outdate()),
            (None, true) if let Some(write) = self.save_progress(remote) => Some(write),
            // Some operators let no template be edited while it has pods.
            (None, true) if job.has_podset_info() && !job.active => Some(self.restore()),
            (None, true) if job.has_podset_info() && job.runs == Runs::Here => self.force_stopping_status(),
            (None, true) if !matches!(remote, Remote::Nothing) => None,
            (None, true) if job.active => {
                // No suspension at home has told the owner of a job that was never started there.
                let note =
                    (!job.kind.starts_when_placed()).then(|| job.event("Stopped", self.cause_of_stop().1));
                Some(self.mirror(remote, Lane::Lifecycle)?.with_events(note))
            }
            (None, true) => self.mirror(remote, Lane::Explanation).filter(|_| self.is_told_to_wait()),
        }
    }

    /// Whether it has ended, and its Workload has yet to record that. A pod's finalizer keeps it so long.
    fn has_news(&self) -> bool {
        match self.job.member {
            Some(_) => self.membership == Some(&Membership::Counted),
            None => {
                !self.job.meta.deleting && self.owned().is_some_and(|workload| !workload.status.is_finished())
            }
        }
    }

    fn removal(&self, now: Timestamp) -> Option<Write> {
        let unfinished = self.owned().filter(|workload| !workload.status.is_finished());
        let expiry = unfinished.and_then(|workload| self.cache.deadlines.expiry(workload));
        let (reason, message) = match self.membership {
            Some(Membership::Dismissed) => return Some(self.terminate(now)),
            Some(Membership::Excess) => {
                ("ExcessPodDeleted", "Its group has all its pods of this role already.")
            }
            _ if expiry? <= now => {
                ("Deleted", "It was deactivated, and objectRetentionPolicies keeps it no longer.")
            }
            _ => return None,
        };
        Some(Write::delete(Lane::Cleanup, &self.job.meta).with_events([self.job.event(reason, message)]))
    }

    fn is_told_to_stop(&self) -> bool {
        self.owned().is_some_and(|workload| workload.status.is_evicted() || workload.meta.deleting)
    }

    /// A job that is admitted straight away is spared the write that shows it as waiting.
    fn is_told_to_wait(&self) -> bool {
        self.owned().is_some_and(|workload| {
            workload.status.conditions.get(QUOTA_RESERVED).is_some_and(|each| !each.holds())
        })
    }
}

/// Why a held job cannot be given what the flavors and checks of its admitted Workload ask for.
pub fn clash(job: &Job, workload: &Workload, cache: &ConfigCache) -> Option<Ending> {
    let is_started = job.kind.starts_when_placed() || workload.status.placed_on().is_none();
    let dress = || templates::apply_podset_info(&*job.kind, &mut job.document(), workload, cache).err();
    let clash = (is_started && templates::may_clash(workload, cache)).then(dress)??;
    Some(Ending { reason: "FailedToStart", message: format!("Its job cannot be started: {clash}.") })
}
