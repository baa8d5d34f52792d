//! Sends ahead of a job what its pods refer to. Its placement is stored only once that has landed, so a
//! restart need not remember whether it has.

use roadstead_model::cluster::{Key, Kind, Now, Owner, WorkQueue};

use super::attempt::{Attempt, DependencyState};
use super::copies::is_leaving;
use super::prefilter::needs;
use super::tasks::DependencySync;
use super::{ManagerView, MultiKueue};
use crate::io::Task;
use crate::workloads::Workload;

impl MultiKueue {
    /// Does nothing unless the attempt's offer has just been admitted.
    pub(super) fn consign(&mut self, attempt: &mut Attempt, key: &Key, home: ManagerView) {
        let Some(consignment) =
            home.scheduler.workload(key).and_then(|it| self.consignment(attempt, it, home))
        else {
            return;
        };
        let is_empty = consignment.dependencies.is_empty();
        attempt.dependencies = Some((
            consignment.offer.uid.clone(),
            if is_empty { DependencyState::Synced } else { DependencyState::Syncing },
        ));
        self.tasks.extend((!is_empty).then_some(Task::SyncDependencies(consignment)));
    }

    fn consignment(
        &self,
        attempt: &Attempt,
        workload: &Workload,
        home: ManagerView,
    ) -> Option<DependencySync> {
        let (key, cluster) = (&workload.meta.key, &attempt.cluster);
        let is_open = workload.status.placed_on().is_none() && !is_leaving(workload);
        let worker = self.registry.live(cluster).filter(|_| is_open)?;
        let stored = self.copies(cluster, worker, home).current_offer(workload)?;
        if !stored.status.is_admitted()
            || attempt.dependencies.as_ref().is_some_and(|(uid, _)| *uid == stored.meta.uid)
        {
            return None;
        }
        let mut offer = Owner::new(Kind::WORKLOAD, &stored.meta).shared();
        offer.name = worker.stored_as(key.of(Kind::WORKLOAD)).name().into();
        let (identity, needs) = (self.registry.identity.clone(), needs(workload, home));
        Some(DependencySync {
            identity,
            cluster: cluster.clone(),
            workload: key.clone(),
            offer,
            dependencies: needs,
        })
    }

    pub fn dependencies_synced(
        &mut self,
        DependencySync { workload, offer, .. }: DependencySync,
        outcome: Result<(), String>,
        now: Now,
        work_queue: &mut WorkQueue,
    ) {
        if outcome.is_err() {
            self.prefilter.cache.doubt(&workload, now.steady);
        }
        let mut cargoes =
            self.attempts.get_mut(&workload).into_iter().flatten().flat_map(|it| &mut it.dependencies);
        if let Some((_, cargo)) = cargoes.find(|(uid, _)| *uid == offer.uid) {
            *cargo = outcome.map_or_else(DependencyState::Refused, |()| DependencyState::Synced);
            work_queue.enqueue(workload.of(Kind::WORKLOAD));
        }
    }
}
