//! Reports to the other reconcilers on the offer and the copies of a Workload that has been placed on a worker.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::condition::PODS_READY;
use roadstead_api::policy::OnWorkerLost;
use roadstead_engine::CapacityAmounts;
use roadstead_model::cluster::Key;
use roadstead_model::fleet::Cordon;
use roadstead_model::workload::WorkloadRequest;

use super::adoption::Search;
use super::attempt::{Attempt, Limits};
use super::identity::was_created_for;
use super::{ManagerView, MultiKueue};
use crate::jobs::{Job, RemoteJob};
use crate::workloads::{
    AttemptState, CopyReport, Ending, JobReport, PodReport, PodSetQuota, Workload, has_just_started,
};

impl MultiKueue {
    /// Says whether a Workload has a copy that could still have pods, or a result to deliver.
    pub fn copy_report(&self, workload: &Workload, job: &JobReport, home: ManagerView) -> CopyReport {
        let Workload { meta, status, .. } = workload;
        let Some(cluster) = status.placed_on().map(Key::global) else {
            return match self.searches.get(&meta.key) {
                Some(Search::Found(adoption)) => CopyReport::Adoptable(adoption.clone().into()),
                _ => CopyReport::None,
            };
        };
        // Deleting both a job and its worker's MultiKueueCluster gives the copy up.
        let is_unwanted = meta.deleting || status.is_finished() || *job == JobReport::Deleted;
        if is_unwanted && !self.registry.clusters.contains_key(&cluster) {
            return CopyReport::None;
        }
        match (self.only_attempt(&meta.key), self.registry.live(&cluster)) {
            (Some(attempt), _) if attempt.state == Some(AttemptState::CopyRemoved) => CopyReport::None,
            (Some(attempt), _) if attempt.is_unreachable => CopyReport::Unreachable(
                attempt.is_reported_unreachable.then(|| unreachable_message(attempt, workload, home)),
            ),
            (Some(_), _) => CopyReport::Present,
            (None, Some(worker)) => {
                let copies = self.copies(&cluster, worker, home);
                let offer = worker.offer(&meta.key).filter(|offer| !offer.meta.deleting);
                let is_there = offer.is_some_and(|offer| copies.is_of_placement(&offer.meta, workload));
                if is_there && meta.has_finalizer(keys::IN_USE) {
                    CopyReport::Present
                } else {
                    CopyReport::None
                }
            }
            (None, None) if self.registry.cordon(&cluster) == Some(Cordon::Lost) => CopyReport::None,
            (None, None) => CopyReport::Unreachable(None),
        }
    }

    /// Describes the pods of a placed Workload, as its offer reports them. Returns `None` for any other Workload.
    /// A pod set is oversized only in resources on which the ClusterQueue at home sets a limit.
    pub fn pod_report(&self, workload: &Workload, home: ManagerView, now: Timestamp) -> Option<PodReport> {
        let offer = self.placed_offer(workload, home)?;
        let observed = WorkloadRequest::of(offer).observed.into_iter().flat_map(|pods| &pods.pod_sets);
        let oversized = BTreeMap::from_iter(observed.filter_map(|(pod_set, request)| {
            let allowance = PodSetQuota::of(workload, pod_set, home.scheduler.cache())?;
            let limited = allowance.with_quota(request);
            (!allowance.covers(&limited)).then(|| (pod_set.clone(), limited))
        }));
        Some(PodReport {
            oversized_are_running: !oversized.is_empty() && !has_just_started(&workload.status, now),
            oversized,
            are_ready: offer.status.conditions.is_true(PODS_READY) || self.is_copy_ready(workload, home),
            ..PodReport::default()
        })
    }

    /// True if the job's only copy is ready, which the job at home may not show yet.
    fn is_copy_ready(&self, workload: &Workload, home: ManagerView) -> bool {
        let job = home.jobs.owners(workload).next().filter(|_| workload.meta.controller.is_some());
        let Some(RemoteJob::Copy(copy)) = job.map(|job| self.remote_copy(job, home)) else { return false };
        copy.ended.is_some() || copy.ready && !copy.is_suspended()
    }

    fn only_attempt(&self, workload: &Key) -> Option<&Attempt> {
        self.attempts.get(workload).filter(|attempts| attempts.len() == 1)?.first()
    }

    /// Returns the offer of a placed Workload, as it was last seen.
    pub fn placed_offer<'a>(&'a self, workload: &Workload, home: ManagerView<'a>) -> Option<&'a Workload> {
        workload.status.placed_on()?;
        let cluster = &self.only_attempt(&workload.meta.key)?.cluster;
        self.copies(cluster, self.registry.workers.get(cluster)?.last_view(), home).current_offer(workload)
    }

    /// Returns the quota that a Workload's worker has reserved for its offer.
    pub fn remote_usage(&self, workload: &Workload, home: ManagerView) -> Option<CapacityAmounts> {
        let cluster = &self.only_attempt(&workload.meta.key)?.cluster;
        let worker = self.registry.workers.get(cluster)?.last_view();
        self.copies(cluster, worker, home).current_offer(workload)?;
        worker.usage_of(&workload.meta.key).cloned()
    }

    /// Returns what is known about the copy of a home job.
    pub fn remote_copy<'a>(&'a self, job: &Job, home: ManagerView<'a>) -> RemoteJob<'a> {
        let Some(workload) = home.scheduler.workload(&job.workload).filter(|workload| job.owns(workload))
        else {
            return RemoteJob::NoCopy;
        };
        let attempt = self.attempts.get(&job.workload).and_then(|attempts| attempts.first());
        let Some(Attempt { cluster, state, .. }) = workload.status.reservation().and(attempt) else {
            return self.late_result(job, workload, home).map_or(RemoteJob::NoCopy, RemoteJob::Copy);
        };
        let copies = self.registry.live(cluster).map(|worker| self.copies(cluster, worker, home));
        match copies.and_then(|copies| copies.current_copy(job, workload)) {
            _ if *state == Some(AttemptState::CopyRemoved) => RemoteJob::NoCopy,
            // Deleting a copy's pods may make the copy fail, which is not the job's result.
            Some(copy) if !copy.meta.deleting => RemoteJob::Copy(copy),
            _ => RemoteJob::Unknown,
        }
    }

    /// Returns the result of a job whose kind another controller queues. The job's status at home does not show it.
    pub(super) fn external_result(&self, workload: &Workload, home: ManagerView) -> Option<Ending> {
        let job = home.jobs.owners(workload).next().filter(|job| job.kind.is_external())?;
        if let RemoteJob::Copy(copy) = self.remote_copy(job, home) { copy.ended.clone() } else { None }
    }

    /// Returns the ended copy of a job that has not ended. A restore may leave a Workload finished, and its job not.
    fn late_result<'a>(&'a self, job: &Job, workload: &Workload, home: ManagerView<'a>) -> Option<&'a Job> {
        let cluster = Key::global(workload.status.placed_on().filter(|_| job.ended.is_none())?);
        let copies = self.copies(&cluster, self.registry.live(&cluster)?, home);
        let copy = copies.worker.copy(&job.object()).filter(|copy| copy.ended.is_some())?;
        (copies.is_of_placement(&copy.meta, workload) && was_created_for(&copy.meta, job)).then_some(copy)
    }
}

fn unreachable_message(attempt: &Attempt, workload: &Workload, home: ManagerView) -> String {
    let (settings, cluster) = (home.scheduler.cache().fleet_settings_for(workload), attempt.cluster.name());
    let limits = Limits::new(workload, &settings, home.jobs.may_run_twice(workload));
    let give_up = format!(
        "If the worker is gone for good, an administrator can run `roadstead cordon {cluster} --lost`"
    );
    let outlook = match (limits.lost_after, settings.on_lost) {
        (Some(after), _) if limits.fenced => {
            format!("If that lasts, the worker stops the job, which is run elsewhere after {after:#}")
        }
        (Some(after), _) => format!("If that lasts for {after:#}, the job is run elsewhere"),
        (None, OnWorkerLost::Fence) => {
            format!("The job keeps its place, since it was placed before its fleet was fenced. {give_up}")
        }
        (None, _) => format!("The job may be running still, so it keeps its place. {give_up}"),
    };
    format!("Worker cluster {cluster:?} is out of reach, so the status here is stale. {outlook}.")
}
