//! Which jobs are tried on which workers by a dry run, and what the engine is told of the results.

use std::collections::HashSet;

use roadstead_engine::{Bar, Name, PreemptionPolicy};
use roadstead_model::cluster::{Key, Kind, Now, ObjectRef, WorkQueue};
use roadstead_model::queues::local_queue_id;

use super::strays::has_job;
use super::worker::Worker;
use super::{ManagerView, MultiKueue};
use crate::workloads::Workload;

fn is_offered_to(cluster: &str, Workload { status, .. }: &Workload) -> bool {
    status.placed_on().is_none() && status.destinations().any(|it| it == cluster)
}

/// Whether others may be evicted for a Workload on this worker, by us or by the worker.
fn may_evict_on((cluster, worker): (&str, &Worker), workload: &Workload, home: ManagerView) -> bool {
    let (Workload { meta, spec, .. }, cache) = (workload, home.scheduler.cache());
    let is_in_fleet =
        || cache.fleet_for(workload).is_some_and(|fleet| cache.fleets.has_worker(fleet, cluster));
    // What it shows of its room may be out of date, so only its policy rules that out.
    let may_preempt = || {
        let entrance = local_queue_id(&cache.remote_queue(&meta.key.sibling(&spec.queue_name), cluster));
        worker.cache.fed_by(&[entrance]).next().is_none_or(|it| it.preemption != PreemptionPolicy::default())
    };
    match home.scheduler.engine().hold(&meta.key.0) {
        Some(held) => held.place.cluster.as_deref().map_or_else(is_in_fleet, |it| it == cluster),
        None => is_offered_to(cluster, workload) && may_preempt(),
    }
}

impl MultiKueue {
    pub(super) fn review_dry_runs(
        &mut self,
        key: &Key,
        home: ManagerView,
        now: Now,
        work_queue: &mut WorkQueue,
    ) {
        let workload = home.scheduler.workload(key);
        let unfinished = workload.filter(|it| it.spec.active && !it.status.is_finished());
        // The other workers need not be asked again about a job that runs.
        let runs_on = unfinished
            .filter(|it| !it.status.is_evicted() && self.placed_offer(it, home).is_some_and(has_job));
        let runs_on = runs_on.and_then(|it| it.status.placed_on());
        let job = unfinished.and_then(|it| home.jobs.owners(it).find(|job| job.ended.is_none()));
        for (cluster, worker) in &mut self.registry.workers {
            let is_at_home = |object: &ObjectRef| {
                workload.is_some() && (object.kind == Kind::WORKLOAD || home.jobs.get(object).is_some())
            };
            let unfinished = unfinished.filter(|_| runs_on.is_none_or(|it| it == cluster.name()));
            if worker.review_rejections(key, unfinished, is_at_home) {
                work_queue.enqueue(cluster.of(Kind::MULTIKUEUE_CLUSTER));
            }
            if let Some(workload) = unfinished.filter(|it| is_offered_to(cluster.name(), it)) {
                let jobs = home.jobs.owners(workload).filter(|job| job.ended.is_none());
                let built_in = jobs.filter(|job| job.kind.kind().is_built_in());
                // A group may have thousands of pods, and one of each role stands for the others.
                let mut roles = HashSet::new();
                let samples = built_in.filter(|job| roles.insert(job.pod_sets.first().map(|it| &it.name)));
                let each = samples.map(|job| (job.object(), job.fields()));
                worker.rejections.require_for_new_fields(workload, each, now.steady);
            }
            if let Some((workload, job)) =
                unfinished.zip(job).filter(|(it, _)| may_evict_on((cluster.name(), worker), it, home))
            {
                worker.rejections.require(workload, job.object(), now.steady);
            }
        }
    }

    /// The workers that refuse a Workload's job.
    pub(super) fn refusals(&self, workload: &Key) -> impl Iterator<Item = (Name, Bar)> {
        self.registry.workers.iter().filter_map(move |(cluster, worker)| {
            Some((
                cluster.0.clone(),
                Bar { reason: worker.rejections.refusal(workload)?.clone(), is_passing: false },
            ))
        })
    }

    /// Whether a dry run has passed on the worker where room is held for it, or on any if none is chosen.
    pub(super) fn has_passed_dry_run(&self, workload: &Key, home: ManagerView) -> bool {
        let held_on = home.scheduler.engine().hold(&workload.0).and_then(|held| held.place.cluster.as_ref());
        let mut workers =
            self.registry.workers.iter().filter(|(cluster, _)| held_on.is_none_or(|it| *it == cluster.0));
        workers.any(|(_, worker)| worker.rejections.has_passed(workload))
    }
}
