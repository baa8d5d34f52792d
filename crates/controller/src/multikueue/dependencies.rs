//! Sends ahead of a job what its pods refer to. Its placement is stored only once that has landed, so a
//! restart need not remember whether it has.

use roadstead_model::cluster::{Agenda, Key, Kind, Now, Owner};

use super::attempt::{Attempt, Cargo};
use super::copies::is_leaving;
use super::prefilter::needs;
use super::tasks::{Consignment, Errand};
use super::{Fleet, Home};
use crate::workloads::Workload;

impl Fleet {
    /// Does nothing unless the attempt's offer has just been admitted.
    pub(super) fn consign(&mut self, attempt: &mut Attempt, key: &Key, home: Home) {
        let Some(consignment) =
            home.admission.workload(key).and_then(|it| self.consignment(attempt, it, home))
        else {
            return;
        };
        let is_empty = consignment.needs.is_empty();
        attempt.cargo =
            Some((consignment.offer.uid.clone(), if is_empty { Cargo::Landed } else { Cargo::Underway }));
        self.errands.extend((!is_empty).then_some(Errand::Deliver(consignment)));
    }

    fn consignment(&self, attempt: &Attempt, workload: &Workload, home: Home) -> Option<Consignment> {
        let (key, cluster) = (&workload.meta.key, &attempt.cluster);
        let is_open = workload.status.placed_on().is_none() && !is_leaving(workload);
        let worker = self.roster.live(cluster).filter(|_| is_open)?;
        let stored = self.copies(cluster, worker, home).current_offer(workload)?;
        if !stored.status.is_admitted()
            || attempt.cargo.as_ref().is_some_and(|(uid, _)| *uid == stored.meta.uid)
        {
            return None;
        }
        let mut offer = Owner::new(Kind::WORKLOAD, &stored.meta).shared();
        offer.name = worker.stored_as(key.of(Kind::WORKLOAD)).name().into();
        let (identity, needs) = (self.roster.identity.clone(), needs(workload, home));
        Some(Consignment { identity, cluster: cluster.clone(), workload: key.clone(), offer, needs })
    }

    pub(super) fn delivered(
        &mut self,
        Consignment { workload, offer, .. }: Consignment,
        outcome: Result<(), String>,
        now: Now,
        agenda: &mut Agenda,
    ) {
        if outcome.is_err() {
            self.vetting.cases.doubt(&workload, now.steady);
        }
        let mut cargoes = self.attempts.get_mut(&workload).into_iter().flatten().flat_map(|it| &mut it.cargo);
        if let Some((_, cargo)) = cargoes.find(|(uid, _)| *uid == offer.uid) {
            *cargo = outcome.map_or_else(Cargo::Refused, |()| Cargo::Landed);
            agenda.touch(workload.of(Kind::WORKLOAD));
        }
    }
}
