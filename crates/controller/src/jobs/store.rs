//! The cache of jobs, with an index by Workload.

use std::collections::HashMap;

use indexmap::IndexMap;
use roadstead_model::cluster::{Key, Kind, ObjectRef};

use super::Job;
use super::job::WorkloadSource;

#[derive(Default)]
pub struct JobStore {
    /// Jobs are boxed because a hash table needs memory for its old and its new size while it grows.
    /// Its order follows from the events alone, so that a simulated run can be repeated.
    jobs: IndexMap<ObjectRef, Box<Job>>,
    /// Several jobs refer to one Workload if they are the pods of a group, or by a user's mistake.
    by_workload: HashMap<Key, Vec<ObjectRef>>,
    elastic_jobs: usize,
}

impl JobStore {
    /// Stores or removes a job, and returns the previous version.
    pub fn put(&mut self, object: ObjectRef, mut new: Option<Job>) -> Option<Job> {
        let old = self.jobs.swap_remove(&object).map(|old| *old);
        if let (Some(old), Some(new)) = (&old, &mut new) {
            carry_over(old, new);
        }
        let elastic = |job: &Option<Job>| usize::from(job.as_ref().is_some_and(|job| job.is_elastic));
        self.elastic_jobs = self.elastic_jobs + elastic(&new) - elastic(&old);
        let (before, after) = (old.as_ref().map(|job| &job.workload), new.as_ref().map(|job| &job.workload));
        if before != after {
            if let Some(workload) = before {
                self.remove_from_index(workload, &object);
            }
            if let Some(workload) = after {
                let jobs = self.by_workload.entry(workload.clone()).or_insert_with(|| Vec::with_capacity(1));
                jobs.push(object.clone());
            }
        }
        self.jobs.extend(new.map(|job| (object, job.into())));
        old
    }

    fn remove_from_index(&mut self, workload: &Key, job: &ObjectRef) {
        if let Some(jobs) = self.by_workload.get_mut(workload) {
            jobs.retain(|other| other != job);
            if jobs.is_empty() {
                self.by_workload.remove(workload);
            }
        }
    }

    /// Makes a job refer to a Workload that was found by its owner reference, or to a later slice.
    pub fn reassign(&mut self, object: &ObjectRef, workload: Key) {
        if let Some(mut job) = self.put(object.clone(), None) {
            job.workload = workload;
            if !job.is_prebuilt() {
                job.workload_source = WorkloadSource::OwnerReference;
            }
            self.put(object.clone(), Some(job));
        }
    }

    pub fn has_elastic(&self) -> bool {
        self.elastic_jobs > 0
    }

    pub fn set_in_doubt(&mut self, job: &ObjectRef, in_doubt: bool) {
        if let Some(job) = self.jobs.get_mut(job) {
            job.in_doubt = in_doubt;
        }
    }

    pub fn get(&self, job: &ObjectRef) -> Option<&Job> {
        self.jobs.get(job).map(Box::as_ref)
    }

    pub fn referring_to(&self, workload: &Key) -> impl Iterator<Item = &Job> + use<'_> {
        self.by_workload.get(workload).into_iter().flatten().filter_map(|job| self.get(job))
    }

    pub fn all(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().map(Box::as_ref)
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Job> {
        self.all().filter(move |job| job.kind.kind() == kind)
    }
}

/// Copies to a job's new record what cannot be read from the object itself.
fn carry_over(old: &Job, new: &mut Job) {
    if old.meta.version == new.meta.version {
        new.in_doubt = old.in_doubt;
    }
    // The name of an elastic job's Workload follows from the generation at which the Workload was created.
    let keeps_name =
        old.workload_source == WorkloadSource::OwnerReference || old.is_elastic && new.is_elastic;
    if old.meta.uid == new.meta.uid && keeps_name && !new.is_prebuilt() {
        (new.workload, new.workload_source) = (old.workload.clone(), old.workload_source);
    }
}
