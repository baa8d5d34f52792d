//! Sends a job's dependencies, such as ConfigMaps and Secrets, to the worker that has admitted its offer.
//!
//! The placement is stored only once the dependencies are there, so a restart need not remember whether they were sent.

use roadstead_model::cluster::{Key, Kind, Owner};
use roadstead_model::dependencies::{self, ObjectReference};

use super::MultiKueue;
use super::attempt::{Attempt, DependencyState};
use super::copies::is_leaving;
use super::tasks::DependencySync;
use crate::io::Task;
use crate::jobs::Job;
use crate::reconcilers::{Context, ManagerView};
use crate::workloads::Workload;

/// Returns the objects that a Workload's pods refer to, as far as its FleetPolicy covers them. Pods of one role in a
/// group may each have their own.
pub fn dependencies_of(workload: &Workload, home: ManagerView) -> Vec<ObjectReference> {
    let cache = home.scheduler.cache();
    let of_pods = home.jobs.owners(workload).flat_map(Job::own_dependencies);
    let all = dependencies::of_pod_sets(&workload.spec.pod_sets).into_iter().chain(of_pods.cloned());
    let policy = cache.fleet_of_workload(workload).and_then(|fleet| cache.fleets.policy(fleet));
    dependencies::in_policy(all, workload.meta.key.namespace().unwrap_or_default(), policy)
}

impl MultiKueue {
    /// Starts to send the dependencies, if the attempt's offer has just been admitted.
    pub(super) fn start_dependency_sync(&mut self, attempt: &mut Attempt, key: &Key, home: ManagerView) {
        let Some(sync) = self.due_sync(attempt, key, home) else { return };
        let is_empty = sync.dependencies.is_empty();
        let state = if is_empty { DependencyState::Synced } else { DependencyState::Syncing };
        attempt.dependencies = Some((sync.offer.uid.clone(), state));
        self.tasks.extend((!is_empty).then_some(Task::SyncDependencies(sync)));
    }

    fn due_sync(&self, attempt: &Attempt, key: &Key, home: ManagerView) -> Option<DependencySync> {
        let (workload, worker) = home.scheduler.workload(key).zip(self.registry.live(&attempt.cluster))?;
        let offer = self.copies(&attempt.cluster, worker, home).current_offer(workload)?;
        let has_started = attempt.dependencies.as_ref().is_some_and(|(uid, _)| *uid == offer.meta.uid);
        let awaits_placement = workload.status.placed_on().is_none() && !is_leaving(workload);
        if has_started || !awaits_placement || !offer.status.is_admitted() {
            return None;
        }
        let mut owner = Owner::new(Kind::WORKLOAD, &offer.meta).non_controller();
        owner.name = worker.remote_name(key.of(Kind::WORKLOAD)).name().into();
        Some(DependencySync {
            identity: self.registry.identity.clone(),
            cluster: attempt.cluster.clone(),
            workload: key.clone(),
            offer: owner,
            dependencies: dependencies_of(workload, home),
        })
    }

    /// Records the result of a sync. A failure also has the job prefiltered again.
    pub fn dependencies_synced(
        &mut self,
        sync: DependencySync,
        result: Result<(), String>,
        context: &mut Context,
    ) {
        let DependencySync { workload, offer, .. } = sync;
        if result.is_err() {
            self.prefilter.cache.refresh_now(&workload, context.now.steady);
        }
        let attempts = self.attempts.get_mut(&workload).into_iter().flatten();
        let mut syncs = attempts.flat_map(|attempt| &mut attempt.dependencies);
        if let Some((_, state)) = syncs.find(|(uid, _)| *uid == offer.uid) {
            *state = result.map_or_else(DependencyState::Refused, |()| DependencyState::Synced);
            context.work_queue.enqueue(workload.of(Kind::WORKLOAD));
        }
    }
}
