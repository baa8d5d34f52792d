//! Sends a job's dependencies, such as ConfigMaps and Secrets, to the worker that has admitted its offer. The
//! claims for devices are sent as soon as the offer exists, since the worker needs them to admit it.
//!
//! The placement is stored only once the dependencies are there, so a restart need not remember whether they were sent.

use roadstead_model::cluster::{Key, Kind, Owner};
use roadstead_model::dependencies::{self, CLAIM_KINDS, ObjectReference};

use super::MultiKueue;
use super::attempt::{Attempt, DependencyStage, DependencyState, SentDependencies};
use super::copies::is_leaving;
use super::tasks::{ClaimSpecs, DependencySync};
use crate::coverage::covers_claims;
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

/// Returns the specs by which a Workload is charged now.
fn claim_specs(workload: &Workload, home: ManagerView) -> ClaimSpecs {
    let key = &workload.meta.key;
    if !home.scheduler.has_claims(key) {
        return ClaimSpecs::default();
    }
    let all = dependencies_of(workload, home);
    let objects = all.iter().map(|reference| key.sibling(&reference.name).of(reference.kind));
    let devices = home.scheduler.cache().devices();
    objects.filter_map(|object| devices.spec_of(&object).map(|spec| (object, spec.clone()))).collect()
}

/// True unless the job's owner has replaced a claim, so that the worker's copy may be larger than the charge at home.
fn are_claims_charged(sent: &SentDependencies, workload: &Workload, home: ManagerView) -> bool {
    let is_covered =
        || workload.status.reservation().is_none() || covers_claims(workload, home.scheduler.cache());
    !home.scheduler.has_claims(&workload.meta.key)
        || sent.claims == claim_specs(workload, home) && is_covered()
}

impl MultiKueue {
    /// Starts to send the dependencies that the attempt's offer needs by now.
    pub(super) fn start_dependency_sync(&mut self, attempt: &mut Attempt, key: &Key, home: ManagerView) {
        let workload =
            home.scheduler.workload(key).filter(|it| it.status.placed_on().is_none() && !is_leaving(it));
        let Some(workload) = workload else { return };
        if let Some(sent) =
            attempt.dependencies.as_mut().filter(|sent| !are_claims_charged(sent, workload, home))
        {
            sent.state =
                DependencyState::Refused("was sent claims for devices that have changed since".into());
        }
        let Some(sync) = self.due_sync(attempt, workload, home) else { return };
        let is_empty = sync.dependencies.is_empty();
        let state = if is_empty { DependencyState::Synced } else { DependencyState::Syncing };
        let (offer, stage, claims) = (sync.offer.uid.clone(), sync.stage, sync.claims.clone());
        attempt.dependencies = Some(SentDependencies { offer, stage, claims, state });
        self.tasks.extend((!is_empty).then_some(Task::SyncDependencies(sync)));
    }

    fn due_sync(&self, attempt: &Attempt, workload: &Workload, home: ManagerView) -> Option<DependencySync> {
        let (key, worker) = (&workload.meta.key, self.registry.live(&attempt.cluster)?);
        let offer = self.copies(&attempt.cluster, worker, home).current_offer(workload)?;
        let stage = if offer.status.is_admitted() { DependencyStage::All } else { DependencyStage::Claims };
        let has_started = attempt.dependencies.as_ref().is_some_and(|sent| {
            sent.offer == offer.meta.uid && (sent.stage >= stage || sent.state != DependencyState::Synced)
        });
        if has_started || stage == DependencyStage::Claims && !home.scheduler.has_claims(key) {
            return None;
        }
        let mut dependencies = dependencies_of(workload, home);
        dependencies.retain(|it| stage == DependencyStage::All || CLAIM_KINDS.contains(&it.kind));
        let mut owner = Owner::new(Kind::WORKLOAD, &offer.meta).non_controller();
        owner.name = worker.remote_name(key.of(Kind::WORKLOAD)).name().into();
        Some(DependencySync {
            identity: self.registry.identity.clone(),
            cluster: attempt.cluster.clone(),
            workload: key.clone(),
            offer: owner,
            stage,
            claims: claim_specs(workload, home),
            dependencies,
        })
    }

    /// Records the result of a sync. A failure also has the job prefiltered again.
    pub fn dependencies_synced(
        &mut self,
        sync: DependencySync,
        result: Result<(), String>,
        context: &mut Context,
    ) {
        let DependencySync { workload, offer, stage, .. } = sync;
        if result.is_err() {
            self.prefilter.cache.refresh_now(&workload, context.now.steady);
        }
        let attempts = self.attempts.get_mut(&workload).into_iter().flatten();
        let mut syncs = attempts.flat_map(|attempt| &mut attempt.dependencies);
        if let Some(sent) = syncs.find(|sent| sent.offer == offer.uid && sent.stage == stage) {
            sent.state = result.map_or_else(DependencyState::Refused, |()| DependencyState::Synced);
            context.work_queue.enqueue(workload.of(Kind::WORKLOAD));
        }
    }
}
