//! What is known of the offer and the copies of a Workload that has been placed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::condition::PODS_READY;
use roadstead_api::policy::OnWorkerLost;
use roadstead_engine::Berths;
use roadstead_model::cluster::Key;
use roadstead_model::fleet::Cordon;
use roadstead_model::workload::WorkloadRequest;

use super::adoption::Search;
use super::attempt::{Attempt, Limits};
use super::{ManagerView, MultiKueue};
use crate::config_cache::ConfigCache;
use crate::jobs::{Job, Remote};
use crate::workloads::{
    Allowance, AttemptState, CopyReport, Ending, JobReport, PodReport, Workload, has_just_started,
};

impl MultiKueue {
    pub fn copy_report(
        &self,
        workload @ Workload { meta, status, .. }: &Workload,
        job: &JobReport,
        home: ManagerView,
    ) -> CopyReport {
        let Some(cluster) = status.placed_on().map(Key::global) else {
            return match self.searches.get(&meta.key) {
                Some(Search::Found(adoption)) => CopyReport::Adoptable(adoption.clone().into()),
                _ => CopyReport::None,
            };
        };
        // To delete a job and its worker's MultiKueueCluster is to give its copy up.
        let is_unwanted = meta.deleting || status.is_finished() || *job == JobReport::Gone;
        if is_unwanted && !self.registry.clusters.contains_key(&cluster) {
            return CopyReport::None;
        }
        match (self.only_attempt(&meta.key), self.registry.live(&cluster)) {
            (Some(attempt), _) if attempt.state == Some(AttemptState::Vacated) => CopyReport::None,
            (Some(attempt), _) if attempt.is_unseen() => CopyReport::OutOfReach(
                attempt.has_lost_touch().then(|| out_of_reach(attempt, workload, home)),
            ),
            (Some(_), _) => CopyReport::Present,
            (None, Some(worker)) => {
                let offer = worker
                    .offer(&meta.key)
                    .filter(|it| !it.meta.deleting && meta.has_finalizer(keys::IN_USE));
                let is_there =
                    offer.is_some_and(|it| self.copies(&cluster, worker, home).ran(&it.meta, workload));
                if is_there { CopyReport::Present } else { CopyReport::None }
            }
            (None, None) if self.registry.cordon(&cluster) == Some(Cordon::Lost) => CopyReport::None,
            (None, None) => CopyReport::OutOfReach(None),
        }
    }

    /// Describes the pods of a Workload that is placed on a worker. Returns `None` for any other Workload.
    pub fn pod_report(&self, workload: &Workload, home: ManagerView, now: Timestamp) -> Option<PodReport> {
        let pods = pods_on_worker(workload, self.placed_offer(workload, home)?, home.scheduler.cache(), now);
        Some(PodReport { are_ready: pods.are_ready || self.is_copy_ready(workload, home), ..pods })
    }

    /// True if the job's only copy is ready, which the job at home may not show yet.
    fn is_copy_ready(&self, workload: &Workload, home: ManagerView) -> bool {
        let is_ready = |job| matches!(self.remote(job, home), Remote::Copy(it) if it.ended.is_some() || it.ready && !it.is_suspended());
        workload.meta.controller.is_some() && home.jobs.owners(workload).next().is_some_and(is_ready)
    }

    fn only_attempt(&self, workload: &Key) -> Option<&Attempt> {
        self.attempts.get(workload).filter(|attempts| attempts.len() == 1)?.first()
    }

    /// The offer of a Workload that has been placed, as it was last seen.
    pub fn placed_offer<'a>(&'a self, workload: &Workload, home: ManagerView<'a>) -> Option<&'a Workload> {
        workload.status.placed_on()?;
        let cluster = &self.only_attempt(&workload.meta.key)?.cluster;
        self.copies(cluster, self.registry.workers.get(cluster)?.last_view(), home).current_offer(workload)
    }

    /// What its worker has reserved for it.
    pub fn remote_usage(&self, workload: &Workload, home: ManagerView) -> Option<Berths> {
        let cluster = &self.only_attempt(&workload.meta.key)?.cluster;
        let worker = self.registry.workers.get(cluster)?.last_view();
        self.copies(cluster, worker, home).current_offer(workload)?;
        worker.berths(&workload.meta.key).cloned()
    }

    /// What is known of a home job's copy.
    pub fn remote<'a>(&'a self, job: &Job, home: ManagerView<'a>) -> Remote<'a> {
        let workload = home.scheduler.workload(&job.workload).filter(|workload| job.owns(workload));
        let placed = workload.filter(|workload| workload.status.reservation().is_some());
        let Some((workload, attempt)) =
            placed.zip(self.attempts.get(&job.workload).and_then(|all| all.first()))
        else {
            return workload
                .and_then(|it| self.late_result(job, it, home))
                .map_or(Remote::Nothing, Remote::Copy);
        };
        let worker = self.registry.live(&attempt.cluster);
        match worker
            .and_then(|worker| self.copies(&attempt.cluster, worker, home).current_copy(job, workload))
        {
            _ if attempt.state == Some(AttemptState::Vacated) => Remote::Nothing,
            // Deleting its pods may make it fail, which is our doing and not its result.
            Some(copy) if !copy.meta.deleting => Remote::Copy(copy),
            _ => Remote::Unknown,
        }
    }

    /// How a job has ended whose kind another controller queues. Its status at home does not tell us.
    pub(super) fn external_result(&self, workload: &Workload, home: ManagerView) -> Option<Ending> {
        let job = home.jobs.owners(workload).next().filter(|job| job.kind.is_external())?;
        if let Remote::Copy(copy) = self.remote(job, home) { copy.ended.clone() } else { None }
    }

    /// A restore may leave a Workload finished, and its job not.
    fn late_result<'a>(&'a self, job: &Job, workload: &Workload, home: ManagerView<'a>) -> Option<&'a Job> {
        let cluster = Key::global(workload.status.placed_on().filter(|_| job.ended.is_none())?);
        let copies = self.copies(&cluster, self.registry.live(&cluster)?, home);
        copies.worker.copy(&job.object()).filter(|it| {
            it.ended.is_some()
                && copies.ran(&it.meta, workload)
                && it.meta.annotation(keys::HOME_JOB) == Some(&job.meta.uid)
        })
    }
}

fn out_of_reach(attempt: &Attempt, workload: &Workload, home: ManagerView) -> String {
    let (terms, cluster) = (home.scheduler.cache().settings_for(workload), attempt.cluster.name());
    let Limits { lost_after, fenced, .. } = Limits::new(workload, &terms, home.jobs.may_run_twice(workload));
    let give_up = format!(
        "If the worker is gone for good, an administrator can run `roadstead cordon {cluster} --lost`"
    );
    let outlook = match (lost_after, terms.on_lost) {
        (Some(after), _) if fenced => {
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

/// What a Workload's offer tells of its pods on the worker. Resources on which the ClusterQueue here sets no
/// limit are the worker's affair.
fn pods_on_worker(workload: &Workload, offer: &Workload, cache: &ConfigCache, now: Timestamp) -> PodReport {
    let observed = WorkloadRequest::of(offer).observed.into_iter().flat_map(|it| &it.pod_sets);
    let oversized = BTreeMap::from_iter(observed.filter_map(|(pod_set, request)| {
        let allowance = Allowance::of(workload, pod_set, cache)?;
        Some((pod_set.clone(), allowance.limited(request))).filter(|(_, it)| !allowance.covers(it))
    }));
    PodReport {
        oversized_are_running: !oversized.is_empty() && !has_just_started(&workload.status, now),
        oversized,
        are_ready: offer.status.conditions.holding(PODS_READY).is_some(),
        ..PodReport::default()
    }
}
