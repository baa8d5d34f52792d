//! Jobs, by their own name and by that of their Workload.

use std::collections::HashMap;

use roadstead_model::cluster::{Key, Kind, ObjectRef};

use super::Job;
use super::job::WorkloadSource;

#[derive(Default)]
pub struct JobStore {
    /// Boxed, since a table that grows is held twice over meanwhile.
    jobs: HashMap<ObjectRef, Box<Job>>,
    /// More than one names a Workload if they are the pods of a group, or by a user's mistake.
    claims: HashMap<Key, Vec<ObjectRef>>,
}

impl JobStore {
    /// Returns the version that it replaces.
    pub fn put(&mut self, object: ObjectRef, mut new: Option<Job>) -> Option<Job> {
        let old = self.jobs.remove(&object).map(|old| *old);
        if let Some((old, same)) =
            old.as_ref().zip(new.as_mut()).filter(|(old, new)| old.meta.version == new.meta.version)
        {
            same.in_doubt = old.in_doubt;
        }
        if let Some((old, new)) =
            old.as_ref().zip(new.as_mut()).filter(|(old, new)| old.meta.uid == new.meta.uid)
        {
            new.keep_other_workload(old);
        }
        let (before, after) = (old.as_ref().map(|job| &job.workload), new.as_ref().map(|job| &job.workload));
        if before != after {
            if let Some(workload) = before {
                self.drop_claim(workload, &object);
            }
            if let Some(workload) = after {
                self.claims
                    .entry(workload.clone())
                    .or_insert_with(|| Vec::with_capacity(1))
                    .push(object.clone());
            }
        }
        self.jobs.extend(new.map(|job| (object, job.into())));
        old
    }

    fn drop_claim(&mut self, workload: &Key, job: &ObjectRef) {
        if let Some(claims) = self.claims.get_mut(workload) {
            claims.retain(|each| each != job);
            if claims.is_empty() {
                self.claims.remove(workload);
            }
        }
    }

    /// Has a job go by another Workload than the one that its name gives.
    pub fn reassign(&mut self, object: &ObjectRef, workload: Key) {
        if let Some(mut job) = self.put(object.clone(), None) {
            (job.workload, job.workload_source) = (workload, WorkloadSource::OwnerReference);
            self.put(object.clone(), Some(job));
        }
    }

    pub fn set_doubt(&mut self, job: &ObjectRef, in_doubt: bool) {
        if let Some(job) = self.jobs.get_mut(job) {
            job.in_doubt = in_doubt;
        }
    }

    pub fn get(&self, job: &ObjectRef) -> Option<&Job> {
        self.jobs.get(job).map(Box::as_ref)
    }

    pub fn referring_to(&self, workload: &Key) -> impl Iterator<Item = &Job> + use<'_> {
        self.claims.get(workload).into_iter().flatten().filter_map(|job| self.get(job))
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Job> {
        self.jobs.values().map(Box::as_ref).filter(move |job| job.kind.kind() == kind)
    }
}
