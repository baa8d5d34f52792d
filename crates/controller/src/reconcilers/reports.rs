//! Gathers what every reconciler knows about one Workload. This changes nothing, so writes and views can both use it.

use jiff::Timestamp;
use roadstead_model::cluster::{Key, Writer};
use roadstead_model::messages::Reason;

use super::Reconcilers;
use crate::workloads::{CopyReport, JobReport, Reports, Workload};

impl Reconcilers<'_> {
    /// Describes a Workload's job as it is in this cluster.
    pub(super) fn job_report(&self, key: &Key, writer: &Writer, now: Timestamp) -> JobReport {
        let workload = self.scheduler.workload(key);
        workload.map_or(JobReport::None, |workload| self.jobs.report(workload, &self.scheduler, writer, now))
    }

    pub fn reports(&self, workload: &Workload, writer: &Writer, now: Timestamp) -> Reports {
        let job = self.jobs.report(workload, &self.scheduler, writer, now);
        self.reports_with(
            workload,
            self.multikueue.with_prefilter_results(&workload.meta.key, job, self.home()),
            now,
        )
    }

    pub(super) fn reports_with(&self, workload: &Workload, job: JobReport, now: Timestamp) -> Reports {
        let (key, multikueue, home) = (&workload.meta.key, &self.multikueue, self.home());
        let (unseen, copy) =
            (self.jobs.unlisted_reason(workload), multikueue.copy_report(workload, &job, home));
        let on_worker = multikueue.pod_report(workload, home, now);
        Reports {
            pods: on_worker.unwrap_or_else(|| self.coverage.report(workload, &job, &self.scheduler)),
            job,
            is_stale: unseen.is_some() || matches!(copy, CopyReport::Unreachable(_)),
            blocker: unseen.or_else(|| multikueue.blocker(workload)),
            copy,
            attempt: multikueue.attempt_state(workload),
            remote_usage: multikueue.remote_usage(workload, home),
            topology: self.topology.report(key),
            checks: self.provisioning.answers(key),
        }
    }

    /// Returns why a Workload waits for quota, if it does.
    pub fn pending_reason(&self, workload: &Workload, writer: &Writer, now: Timestamp) -> Option<Reason> {
        self.scheduler
            .reconciler(&workload.meta.key, &self.reports(workload, writer, now), now)?
            .pending_reason()
    }
}
