//! Describes one job: its state for the scheduler, and its warning for the user.

use jiff::Timestamp;
use roadstead_api::kueue::ReclaimablePods;
use roadstead_engine::Runs;
use roadstead_model::cluster::{Write, Writer};
use roadstead_model::messages::Reason;

use super::{JobReconciler, is_unowned};
use crate::jobs::job::Phase;
use crate::jobs::owners::WorkloadOwner;
use crate::jobs::slices::charged_pods;
use crate::jobs::warnings::Warnings;
use crate::jobs::{Job, kinds, podset_info, templates, warnings};
use crate::workloads::{
    Ending, JobProgress, JobReport, OUT_OF_SYNC, Workload, admission_gate_reason, forced_stop_at,
};

impl WorkloadOwner for JobReconciler<'_> {
    fn report(&self, writer: &Writer, now: Timestamp) -> Option<JobReport> {
        let job = self.job;
        let workload = self.owned_workload().filter(|_| !job.meta.deleting)?;
        let keeps_pods = job.keeps_pods_until.is_some_and(|end| now < end);
        Some(JobReport::Present {
            runs: job.runs,
            constraints: job.constraints.clone(),
            // A write in flight may have started the job already.
            stopped: (job.is_stopped() || is_overdue(job, workload, now)) && !writer.is_busy(&job.object()),
            ended: job.ended.clone().filter(|_| !keeps_pods).or_else(|| self.permanent_failure()),
            progress: JobProgress {
                ready: job.ready && !(job.is_suspended() && job.kind.starts_when_placed())
                    || job.ended.is_some()
                    || job.kind.is_external()
                    || self.is_ready_within(workload),
                reclaimable: reclaimable_pods(job, workload),
                awaits_replacements: false,
                // A manager sees no pods, so the job needs whatever its copy on the worker needs.
                needs_reclaimed_pods: job.runs == Runs::OnWorkers,
                needs_dry_run: self.start_is_unchecked(),
                blocker: self.blocker(),
                stages: job.stages.to_vec(),
                size: self.jobs.elastic_size(job),
                ..JobProgress::default()
            },
        })
    }

    fn workload_write(&self, writer: &Writer) -> Option<Write> {
        if writer.is_busy(&self.job.object()) { None } else { self.sync_workload() }
    }

    fn reconcile(&self, warnings: &mut Warnings, writer: &mut Writer, _now: Timestamp) -> Option<Timestamp> {
        warnings.set(self.job, self.warning(), writer);
        self.job.keeps_pods_until
    }
}

impl JobReconciler<'_> {
    /// Returns why the job cannot be given quota now, however much is free.
    pub(super) fn blocker(&self) -> Option<Reason> {
        let (job, Workload { spec, status, .. }) = (self.job, self.owned_workload()?);
        let message = if job.is_imported() && !status.is_admitted() {
            "The pod is running already. Waiting for Kueue's importer to record the admission."
        } else if status.is_evicted() && job.phase == Phase::Stopping {
            "The job's operator has not finished stopping it. The job queues again once its status shows no pods."
        } else if job.is_elastic
            && job.is_stopped()
            && job.pod_sets.iter().zip(&spec.pod_sets).any(|(own, queued)| own.count != queued.count)
        {
            "The job's size has changed. The job queues again once its Workload has the new size."
        } else {
            // A group reports the admission gates of all its pods together.
            let gates = job.gated_by().filter(|_| !job.shares_workload());
            return admission_gate_reason(gates).or_else(|| self.jobs.start_checks.blocker(job));
        };
        Some(Reason::new("PendingEvaluation", message))
    }

    /// True if the only pods of an elastic job that are not ready are those that wait for quota.
    fn is_ready_within(&self, slice: &Workload) -> bool {
        let charged = slice.spec.pod_sets.iter().map(|it| (it.name.as_str(), charged_pods(slice, it)));
        self.jobs.larger_pod_sets(self.job, slice).is_some()
            && self.job.kind.has_ready(&self.job.document(), &Vec::from_iter(charged))
    }

    pub(super) fn start_is_unchecked(&self) -> bool {
        self.job.is_suspended()
            && self.job.runs != Runs::OnWorkers
            && !self.job.shares_workload()
            && !self.jobs.start_checks.has_passed(self.job)
    }

    /// Returns why a stopped job can never start under its Workload.
    fn permanent_failure(&self) -> Option<Ending> {
        let workload = self.owned_workload().filter(|_| self.job.is_stopped())?;
        if self.job.is_prebuilt() && !self.job.matches(workload, &self.cache.effective_requests) {
            let message = "The job asks for other pods than its prebuilt Workload does.".into();
            return Some(Ending { reason: OUT_OF_SYNC, message });
        }
        podset_info::conflict(self.job, self.admitted_workload()?, self.cache)
    }

    fn warning(&self) -> Option<Reason> {
        let job = self.job;
        let is_unfinished = |workload: &&Workload| !workload.status.is_finished();
        match self.workload {
            _ if job.meta.deleting || job.is_imported() || job.kind.is_external() => None,
            _ if job.ended.is_some() => self.workload.filter(is_unfinished).and(warnings::keeps_pods(job)),
            _ if let Some(error) = &job.pod_set_error => Some(warnings::invalid_job(error)),
            None if job.is_prebuilt() => warnings::prebuilt_workload_not_found(job),
            None => self.jobs.workload_spec(job).err(),
            Some(workload) if job.is_prebuilt() && !job.owns(workload) && is_unowned(workload) => None,
            Some(workload) if !job.owns(workload) => Some(warnings::workload_name_conflict(job)),
            Some(workload) if !job.is_prebuilt() && job.has_new_priority_class(workload) => {
                self.jobs.priorities.of(job).err()
            }
            Some(workload) => warnings::scheduling_gated(job, workload),
        }
    }
}

pub fn reclaimable_pods(job: &Job, Workload { spec, status, .. }: &Workload) -> Vec<ReclaimablePods> {
    // A second copy starts from nothing if its worker runs Kueue.
    if job.runs == Runs::OnWorkers && status.scheduling_stats.is_some() {
        return Vec::new();
    }
    let reclaimable = |(name, needed): &(String, i32)| {
        let requested = spec.pod_sets.iter().find(|pod_set| pod_set.name == *name)?.count;
        // The last pod's quota is released when the Workload finishes, which saves a write.
        let kept = i32::from(spec.pod_sets.len() == 1).max(*needed);
        Some(ReclaimablePods { name: name.clone(), count: requested.saturating_sub(kept) })
    };
    job.still_needed.iter().filter_map(reclaimable).filter(|pods| pods.count > 0).collect()
}

/// True if a suspended job has had its time to stop. From then on `coverage` counts the pods, whatever the status says.
fn is_overdue(job: &Job, workload: &Workload, now: Timestamp) -> bool {
    let is_due = || forced_stop_at(workload).is_some_and(|time| time <= now);
    job.is_suspended() && !job.in_doubt && is_due() && coverage_sees_all_pods(job)
}

/// True if all of a job's pods are sure to be in this cluster, with the admission metadata of their templates.
fn coverage_sees_all_pods(job: &Job) -> bool {
    let (kind, description, document) = (&job.kind, job.kind.description(), job.document());
    let managed_by = description.managed_by.as_ref().and_then(|path| document.pointer(path)?.as_str());
    let operator = description.spec.managed_by.as_ref().and_then(|field| field.operator.as_deref());
    kinds::built_in().iter().any(|built_in| built_in.kind() == kind.kind())
        && kind.creates_pods()
        && kind.pod_sets(&document).is_ok_and(|locations| templates::have_podset_info(&document, &locations))
        && (managed_by.is_none() || managed_by == operator)
}
