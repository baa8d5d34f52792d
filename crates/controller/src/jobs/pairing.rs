//! Pairs jobs with Workloads, for the controller and for `roadstead plan`. A job refers to the Workload whose name
//! follows from the job, unless a Workload of another name has the job as its owner.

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

    /// Pairs a Workload of any name with the job that owns it, if Kueue has admitted the job under that Workload or
    /// another controller has created the Workload. Returns the Workload that the job referred to before.
    pub(super) fn pair_by_owner_reference(&mut self, key: &Key, scheduler: &Scheduler) -> Option<ObjectRef> {
        let Some(workload @ Workload { meta, status, .. }) = scheduler.workload(key) else {
            self.awaiting_job.retain(|_, workload| workload != key);
            return None;
        };
        let owner = meta.controller.as_ref()?;
        self.awaiting_job.remove(&owner.uid);
        let is_external = self.catalog.is_external(owner) && !status.is_finished();
        let Some(job) = self.controller_of(workload).filter(|_| self.catalog.is_listed(owner)) else {
            if is_external && scheduler.cache().fleet_of_workload(workload).is_some() {
                self.awaiting_job.insert(owner.uid.clone(), key.clone());
            }
            return None;
        };
        let has_workload = || scheduler.workload(&job.workload).is_some_and(|own| !own.status.is_finished());
        // A job that cannot be suspended again does not show which controller has started it.
        let may_be_inherited = job.is_inherited()
            || !job.kind.can_be_suspended_again() && !job.is_suspended() && !job.shares_workload();
        let is_usable = is_external || may_be_inherited && status.reservation().is_some();
        if !is_usable || job.meta.uid != owner.uid || job.is_prebuilt() || has_workload() {
            return None;
        }
        let previous = job.workload.of(Kind::WORKLOAD);
        self.store.reassign(&job.object(), key.clone());
        Some(previous)
    }

    /// Stores jobs that were read from files, and pairs each with the Workload among `workloads` that it owns.
    pub fn load(&mut self, jobs: impl Iterator<Item = Job>, workloads: &[&Workload]) {
        self.catalog.assume_all_listed();
        // A parent's Workload counts its children's pods, whether or not the files have the parent itself.
        let parents: HashSet<_> =
            workloads.iter().filter_map(|workload| controller(&workload.meta)).collect();
        for job in jobs.filter(|job| controller(&job.meta).is_none_or(|parent| !parents.contains(&parent))) {
            self.store.put(job.object(), Some(job));
        }
        for workload @ Workload { meta, .. } in workloads {
            // A manifest may leave its UID out.
            if let Some((job, owner)) = self.controller_of(workload).zip(meta.controller.as_ref())
                && !job.is_prebuilt()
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
