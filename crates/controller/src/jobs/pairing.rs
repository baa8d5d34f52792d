//! Which job belongs to which Workload. A job refers to the Workload whose name follows from the job, unless a Workload
//! of another name has the job as its owner. The controller and `roadstead plan` both pair them here.

use std::collections::HashSet;

use roadstead_model::cluster::{Key, Kind, Meta, ObjectRef};

use super::{Job, Jobs};
use crate::workloads::{Scheduler, Workload};

impl Jobs {
    /// Returns the job that has the kind and name of a Workload's controller.
    fn controller_of(&self, Workload { meta, .. }: &Workload) -> Option<&Job> {
        let owner = meta.controller.as_ref()?;
        let mut kinds = self.catalog.kinds().chain(self.catalog.external()).map(|kind| kind.kind());
        self.store.get(&meta.key.sibling(&owner.name).of(kinds.find(|kind| owner.is_a(*kind))?))
    }

    /// Pairs a job with the Workload that it owns, whatever that is named, if Kueue has admitted the job under it or
    /// another controller has created it. Returns the Workload that the job referred to before.
    pub(super) fn find_by_owner(&mut self, key: &Key, scheduler: &Scheduler) -> Option<ObjectRef> {
        let Some(workload @ Workload { meta, status, .. }) = scheduler.workload(key) else {
            self.ahead_of_job.retain(|_, workload| workload != key);
            return None;
        };
        let owner = meta.controller.as_ref()?;
        self.ahead_of_job.remove(&owner.uid);
        let is_external = self.is_external(owner) && !status.is_finished();
        let Some(job) = self.controller_of(workload).filter(|_| self.is_listed(owner)) else {
            let is_expected = is_external && scheduler.cache().fleet_for(workload).is_some();
            self.ahead_of_job.extend(is_expected.then(|| (owner.uid.clone(), key.clone())));
            return None;
        };
        let has_none = || scheduler.workload(&job.workload).is_none_or(|it| it.status.is_finished());
        // A job that cannot be suspended again does not show who has started it.
        let may_be_inherited = job.is_inherited()
            || !job.kind.can_be_suspended_again() && !job.is_suspended() && !job.shares_workload();
        let keeps_it = is_external || may_be_inherited && status.reservation().is_some();
        (keeps_it && job.meta.uid == owner.uid && !job.is_prebuilt() && has_none()).then_some(())?;
        let (object, named) = (job.object(), job.workload.of(Kind::WORKLOAD));
        self.store.reassign(&object, key.clone());
        Some(named)
    }

    /// Stores jobs that were read from files, and pairs each with the Workload that it owns, if that is listed. A
    /// manifest may leave its UID out.
    pub fn load(&mut self, jobs: impl Iterator<Item = Job>, workloads: &[&Workload]) {
        self.catalog.assume_all_listed();
        // A parent's Workload counts its children's pods, whether or not the parent itself is listed.
        let parents =
            HashSet::<_>::from_iter(workloads.iter().filter_map(|workload| controller(&workload.meta)));
        for job in jobs.filter(|job| controller(&job.meta).is_none_or(|parent| !parents.contains(&parent))) {
            self.store.put(job.object(), Some(job));
        }
        for workload @ Workload { meta, .. } in workloads {
            let Some((job, owner)) = self.controller_of(workload).zip(meta.controller.as_ref()) else {
                continue;
            };
            if !job.is_prebuilt()
                && (job.meta.uid == owner.uid || job.meta.uid.is_empty() || owner.uid.is_empty())
            {
                self.store.reassign(&job.object(), meta.key.clone());
            }
        }
    }
}

/// Returns the kind and key of an object's controller.
fn controller(meta: &Meta) -> Option<(String, Key)> {
    meta.controller.as_ref().map(|owner| (owner.kind.clone(), meta.key.sibling(&owner.name)))
}
