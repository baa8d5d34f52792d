//! Decides which jobs need a dry run on which workers, and reports the results for the engine.
//!
//! A job needs a dry run before others are evicted for it, and if it has a field that the worker might silently drop.

use std::collections::HashSet;

use roadstead_engine::{FilterRejection, Name, PreemptionPolicy};
use roadstead_model::cluster::{Key, Kind, ObjectRef};
use roadstead_model::queues::local_queue_id;

use super::MultiKueue;
use super::copies::is_offered_to;
use super::strays::has_job;
use super::worker::Worker;
use crate::reconcilers::{Context, ManagerView};
use crate::workloads::Workload;

/// True if the manager or the worker may evict others on this worker for a Workload.
fn may_evict_on(cluster: &str, worker: &Worker, workload: &Workload, home: ManagerView) -> bool {
    let (Workload { meta, spec, .. }, cache) = (workload, home.scheduler.cache());
    let is_in_fleet =
        || cache.fleet_of_workload(workload).is_some_and(|fleet| cache.fleets.has_worker(fleet, cluster));
    // The capacity that the worker shows may be out of date, so only its preemption policy rules evictions out.
    let may_preempt = || {
        let local_queue = local_queue_id(&cache.remote_queue(&meta.key.sibling(&spec.queue_name), cluster));
        let queue = worker.cache.cluster_queues_behind(&[local_queue]).next();
        queue.is_none_or(|queue| queue.preemption != PreemptionPolicy::default())
    };
    match home.scheduler.engine().deferred_admission(&meta.key.0) {
        Some(deferred) => {
            deferred.placement.cluster.as_deref().map_or_else(is_in_fleet, |name| name == cluster)
        }
        None => is_offered_to(cluster, workload) && may_preempt(),
    }
}

impl MultiKueue {
    pub(super) fn reconcile_dry_runs(&mut self, key: &Key, context: &mut Context) {
        let Context { home, now, ref mut work_queue } = *context;
        let workload = home.scheduler.workload(key).filter(|_| home.scheduler.is_current(key));
        let unfinished = workload.filter(|workload| workload.spec.active && !workload.status.is_finished());
        // The other workers need not be asked again about a job that runs.
        let running = unfinished.filter(|workload| {
            !workload.status.is_evicted() && self.placed_offer(workload, home).is_some_and(has_job)
        });
        let runs_on = running.and_then(|workload| workload.status.placed_on());
        let exists_at_home = |object: &ObjectRef| {
            workload.is_some() && (object.kind == Kind::WORKLOAD || home.jobs.get(object).is_some())
        };
        let jobs_of = |workload| home.jobs.owners(workload).filter(|job| job.ended.is_none());
        let first_job = unfinished.and_then(|workload| jobs_of(workload).next());
        for (cluster, worker) in &mut self.registry.workers {
            let candidate = unfinished.filter(|_| runs_on.is_none_or(|name| name == cluster.name()));
            if worker.prune_rejections(key, candidate, exists_at_home) {
                work_queue.enqueue(cluster.of(Kind::MULTIKUEUE_CLUSTER));
            }
            let Some(workload) = candidate else { continue };
            if is_offered_to(cluster.name(), workload) {
                let built_in = jobs_of(workload).filter(|job| job.kind.kind().is_built_in());
                // A group may have thousands of pods, so one pod of each role represents the others.
                let mut roles = HashSet::new();
                let samples =
                    built_in.filter(|job| roles.insert(job.pod_sets.first().map(|role| &role.name)));
                let fields = samples.map(|job| (job.object(), job.spec_fields()));
                worker.rejections.require_dry_run_for_new_fields(workload, fields, now.steady);
            }
            if let Some(job) = first_job.filter(|_| may_evict_on(cluster.name(), worker, workload, home)) {
                worker.rejections.require_dry_run(workload, job.object(), now.steady);
            }
        }
    }

    /// Returns the workers that refuse a Workload's job, each with its reason.
    pub(super) fn refusals(&self, workload: &Key) -> impl Iterator<Item = (Name, FilterRejection)> {
        self.registry.workers.iter().filter_map(move |(cluster, worker)| {
            let reason = worker.rejections.refusal(workload)?.clone();
            Some((cluster.0.clone(), FilterRejection { reason, is_transient: false }))
        })
    }

    /// True if a dry run has passed on the worker that a preemptor is nominated for, or on any if none is chosen.
    pub(super) fn has_passed_dry_run(&self, workload: &Key, home: ManagerView) -> bool {
        let deferred = home.scheduler.engine().deferred_admission(&workload.0);
        let chosen = deferred.and_then(|deferred| deferred.placement.cluster.as_ref());
        self.registry.workers.iter().any(|(cluster, worker)| {
            chosen.is_none_or(|name| *name == cluster.0) && worker.rejections.has_passed(workload)
        })
    }
}
