//! Pairs an elastic job with its current slice, and asks for a replacement while the job needs more pods than that has.
//!
//! `workloads::slices` decides which slice is current, and `workloads::shrink` lowers its counts.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::{PodSet, WorkloadSpec};
use roadstead_engine::Runs;
use roadstead_model::cluster::{Key, Kind, Lane, ObjectRef, Write, Writer};
use serde_json::json;

use super::elastic::{Scaling, min_pods};
use super::owners::WorkloadOwner;
use super::reconciler::{adopt, reclaimable_pods};
use super::warnings::Warnings;
use super::workload::{ownership, update, workload_name};
use super::{Job, Jobs};
use crate::workloads::slices::{SliceRole, chain_name, is_superseded, unneeded_slice};
use crate::workloads::{ElasticSize, JobProgress, JobReport, PodSetSize, Scheduler, Workload};

/// A number of pods for some pod sets.
type Counts = BTreeMap<String, i32>;

/// What is known of each elastic job beyond the job itself.
#[derive(Default)]
pub struct ElasticJobs {
    /// The pods that the job wants, where its own spec does not say.
    wanted: HashMap<ObjectRef, Counts>,
    /// The key of each job's replacement, which may not exist yet.
    replacements: HashMap<ObjectRef, Key>,
    by_replacement: HashMap<Key, ObjectRef>,
}

impl ElasticJobs {
    pub fn forget(&mut self, job: &ObjectRef) {
        self.wanted.remove(job);
        self.set_replacement(job, None);
    }

    fn set_replacement(&mut self, job: &ObjectRef, key: Option<Key>) {
        self.replacements.remove(job).and_then(|old| self.by_replacement.remove(&old));
        self.by_replacement.extend(key.clone().map(|key| (key, job.clone())));
        self.replacements.extend(key.map(|key| (job.clone(), key)));
    }
}

impl Job {
    /// Describes the size that a running elastic job asks for. `counts` replace those in the job's spec.
    pub fn elastic_size(&self, counts: Option<&Counts>) -> Option<Box<ElasticSize>> {
        let is_running = !self.is_suspended() && self.ended.is_none() && !self.meta.deleting;
        let scaling = self.kind.scaling().filter(|_| self.is_elastic && is_running)?;
        // The pods of a job that another controller has started are never deleted for lack of quota, and a manager
        // cannot take pods from a job that its worker scales.
        let may_shrink = !self.is_inherited() && (self.runs == Runs::Here || !self.scales_itself());
        let size = |pod_set @ PodSet { name, count, .. }: &PodSet| {
            let wanted = *counts.and_then(|counts| counts.get(name)).unwrap_or(count);
            let still_needed = self.still_needed.iter().find(|(other, _)| other == name);
            let needed = still_needed.map_or(wanted, |(_, needed)| wanted.min(*needed));

            let min = min_pods(pod_set).filter(|_| may_shrink);
            PodSetSize { name: name.clone(), wanted, needed, min }
        };
        let pod_sets = self.pod_sets.iter().map(size).collect();
        let children =
            self.kind.upgrades_in_place().then(|| self.kind.children(&self.document(), &self.meta.key));
        let new_child = children.into_iter().flatten().nth(1).map(|child| child.key);
        Some(ElasticSize { pod_sets, limits_own_pods: scaling == Scaling::Parallelism, new_child }.into())
    }

    /// See [`JobKind::scales_itself`](super::kind::JobKind::scales_itself).
    pub fn scales_itself(&self) -> bool {
        self.kind.scales_itself(&self.document())
    }
}

impl Jobs {
    /// Returns the elastic job that an object is, or to which a Workload or a child belongs.
    pub fn elastic_job_of(&self, object: &ObjectRef, scheduler: &Scheduler) -> Option<ObjectRef> {
        let is_workload = object.kind == Kind::WORKLOAD;
        let of_workload = || match scheduler.workload(&object.key) {
            Some(workload) => self.controller_of(&workload.meta),
            None => self.referring_to(&object.key).next().or_else(|| self.growing_into(&object.key)),
        };
        let parent = || self.controller_of(&self.store.get(object)?.meta);
        let job = if is_workload { of_workload() } else { self.get(object).or_else(parent) };
        job.filter(|job| job.is_elastic).map(Job::object)
    }

    pub fn has_elastic_jobs(&self) -> bool {
        self.store.has_elastic()
    }

    /// Makes an elastic job refer to its current slice, and plans its replacement. Returns the Workloads concerned.
    /// `observed` gives the pods that a slice's job wants: those of its RayClusters, or those that its worker reports.
    pub fn pair_with_slices(
        &mut self,
        object: &ObjectRef,
        scheduler: &Scheduler,
        observed: impl Fn(&Workload) -> Counts,
    ) -> Vec<Key> {
        let Some(job) = self.get(object) else { return Vec::new() };
        let mut concerned =
            Vec::from_iter(scheduler.slices_of_job(&job.meta.uid).chain([&job.workload]).cloned());
        concerned.extend(self.elastic.replacements.get(object).cloned());
        let current = current_slice(job, scheduler);
        let wanted = current.map(|current| self.wanted_counts(job, current, observed(current)));
        if let Some(key) = current.map(|it| &it.meta.key).filter(|key| **key != job.workload) {
            concerned.push(key.clone());
            self.store.reassign(object, key.clone());
        }
        self.elastic.wanted.insert(object.clone(), wanted.unwrap_or_default());
        let replacement =
            self.get(object).zip(current).and_then(|(job, it)| self.replacement_key(job, it, scheduler));
        concerned.extend(replacement.clone());
        self.elastic.set_replacement(object, replacement);
        concerned
    }

    /// Returns the pods that a job wants, or nothing if its spec says. While that is unknown, the job keeps its size.
    fn wanted_counts(&self, job: &Job, current: &Workload, mut observed: Counts) -> Counts {
        let unchanged = current.spec.pod_sets.iter().map(|pod_set| (pod_set.name.clone(), pod_set.count));
        let is_observed = match job.runs {
            Runs::OnWorkers => job.scales_itself(),
            _ => job.kind.scaling() == Some(Scaling::ChildReplicas),
        };
        if !is_observed {
            // A manager scales its copy up, and names the new slice in it, only after the slice is admitted.
            let named = job.meta.annotation_or_label(keys::PREBUILT_WORKLOAD);
            let is_behind = named.is_some_and(|name| name != current.meta.key.name()) && !job.scales_itself();
            return unchanged.filter(|_| is_behind).collect();
        }
        // A RayCluster that was created under Kueue has the queue label, and is not watched as a child.
        let children = job.kind.children(&job.document(), &job.meta.key);
        for pod_set in children.iter().filter_map(|child| self.store.get(child)).flat_map(|it| &it.pod_sets) {
            let total = observed.entry(pod_set.name.clone()).or_default();
            *total = total.saturating_add(pod_set.count);
        }
        unchanged.chain(observed).collect()
    }

    pub fn elastic_size(&self, job: &Job) -> Option<Box<ElasticSize>> {
        job.is_elastic.then(|| job.elastic_size(self.elastic.wanted.get(&job.object())))?
    }

    /// Tells a manager, on its offer, how many pods a copy that scales itself wants.
    pub(super) fn report_wanted_pods(&self, job: &Job, offer: &Workload) -> Option<Write> {
        let is_due = job.is_elastic && job.owns(offer) && !offer.status.is_finished() && job.scales_itself();
        let larger = is_due.then(|| self.larger_pod_sets(job, offer))?;
        let entry = |pod_set: &PodSet| format!("{}={}", pod_set.name, pod_set.count);
        let text = larger.map(|pod_sets| Vec::from_iter(pod_sets.iter().map(entry)).join(","));
        let patch = || json!({"metadata": {"annotations": {keys::WANTED_PODS: text}}});
        (offer.meta.annotation(keys::WANTED_PODS) != text.as_deref())
            .then(|| Write::merge(Lane::Lifecycle, &offer.meta, patch()))
    }

    /// Returns the pod sets for a replacement, if the job needs more pods than a slice is charged for. No pod set gets
    /// fewer, since the pods beyond a lower count may still be running when the replacement takes over.
    pub(super) fn larger_pod_sets(&self, job: &Job, slice: &Workload) -> Option<Vec<PodSet>> {
        let (sizes, pod_sets) = (self.elastic_size(job)?.pod_sets, &slice.spec.pod_sets);
        let size_of = |pod_set: &PodSet| sizes.iter().find(|size| size.name == pod_set.name);
        let larger = |pod_set: &PodSet| PodSet {
            count: size_of(pod_set).map_or(0, |size| size.wanted).max(charged_pods(slice, pod_set)),
            ..pod_set.clone()
        };
        let needs_more = |it: &PodSet| size_of(it).is_some_and(|size| size.needed > charged_pods(slice, it));
        pod_sets.iter().any(needs_more).then(|| pod_sets.iter().map(larger).collect())
    }

    /// Returns the key of the replacement that exists or is needed. A planned key is kept, since the write that
    /// creates it may be in flight.
    fn replacement_key(&self, job: &Job, current: &Workload, scheduler: &Scheduler) -> Option<Key> {
        let (key, chain) = (&current.meta.key, scheduler.chain(&current.meta.key));
        if let Some(existing) = chain.replacement() {
            return Some(existing.meta.key.clone());
        }
        let is_settled = !matches!(chain.role_of(current), SliceRole::TakingOver { .. })
            && scheduler.shrink(key).is_none();
        (is_settled
            && !job.is_prebuilt()
            && self.admitted_workload(job, scheduler).is_some()
            && current.spec.active)
            .then_some(())?;
        self.larger_pod_sets(job, current)?;
        let generation = job.meta.generation;
        let versions = (0..u32::MAX).map(|n| format!("{generation}_{}_{n}", current.meta.uid));
        let names = [generation.to_string()].into_iter().chain(versions);
        let keys =
            names.map(|version| key.sibling(&workload_name(job.kind.kind(), &job.meta, Some(&version))));
        let planned = self.elastic.replacements.get(&job.object()).cloned();
        planned.into_iter().chain(keys).find(|key| scheduler.workload(key).is_none())
    }

    fn growing_into(&self, replacement: &Key) -> Option<&Job> {
        self.get(self.elastic.by_replacement.get(replacement)?)
    }

    pub(super) fn replacement<'a>(
        &'a self,
        key: &'a Key,
        scheduler: &'a Scheduler,
    ) -> Option<Replacement<'a>> {
        let job = self.growing_into(key)?;
        let current = scheduler.workload(&job.workload).filter(|current| current.meta.key != *key)?;
        Some(Replacement {
            jobs: self,
            job,
            current,
            key,
            workload: scheduler.workload(key),
            is_shrinking: scheduler.shrink(&job.workload).is_some(),
        })
    }
}

pub(super) fn charged_pods(slice: &Workload, pod_set: &PodSet) -> i32 {
    pod_set.count.saturating_sub(slice.status.reclaimable(&pod_set.name))
}

/// Returns the current slice of the job's most advanced chain. A Workload that is not marked as a slice counts too.
fn current_slice<'a>(job: &Job, scheduler: &'a Scheduler) -> Option<&'a Workload> {
    if job.is_prebuilt() {
        return scheduler.covering(&job.workload);
    }
    let unmarked = job.meta.key.sibling(&workload_name(job.kind.kind(), &job.meta, None));
    let keys = scheduler.slices_of_job(&job.meta.uid).chain([&unmarked]);
    let slices = keys.filter_map(|key| scheduler.covering(key)).filter(|slice| job.owns(slice));
    slices.filter(|slice| !is_superseded(slice)).max_by_key(|Workload { meta, status, .. }| {
        (!status.is_finished(), status.reservation().is_some(), meta.key == job.workload, meta.created)
    })
}

/// The owner of a job's replacement slice, which may not exist yet. No pod runs under it.
pub struct Replacement<'a> {
    jobs: &'a Jobs,
    job: &'a Job,
    current: &'a Workload,
    key: &'a Key,
    workload: Option<&'a Workload>,
    /// A preemptor is taking pods from the current slice, and would not get the quota that this one has.
    is_shrinking: bool,
}

impl WorkloadOwner for Replacement<'_> {
    fn report(&self, _: &Writer, _: Timestamp) -> Option<JobReport> {
        let reclaimable = reclaimable_pods(self.job, self.workload?);
        // A manager withdraws its own slices, and would at once replace one that was finished here.
        let must_yield =
            self.is_shrinking && (!self.job.is_prebuilt() || self.workload?.status.reservation().is_some());
        let is_needed =
            || self.job.is_prebuilt() || self.jobs.larger_pod_sets(self.job, self.current).is_some();
        Some(JobReport::Present {
            runs: self.job.runs,
            constraints: self.job.constraints.clone(),
            stopped: true,
            ended: (must_yield || !is_needed()).then(unneeded_slice),
            progress: JobProgress { reclaimable, ..JobProgress::default() },
        })
    }

    fn workload_write(&self, _: &Writer) -> Option<Write> {
        if self.job.is_prebuilt() {
            return adopt(self.job, self.workload?);
        }
        let pod_sets = self.jobs.larger_pod_sets(self.job, self.current)?;
        let Some(workload @ Workload { spec, status, .. }) = self.workload else {
            let mut metadata = ownership(self.job);
            let annotations = json!({
                keys::ELASTIC_JOB: "true",
                keys::SLICE_NAME: chain_name(self.current).name(),
                keys::REPLACEMENT_FOR: self.current.meta.key.to_string(),
                keys::PRIORITY_BOOST: self.current.meta.annotation(keys::PRIORITY_BOOST),
            });
            json_patch::merge(&mut metadata, &json!({"annotations": annotations}));
            let spec = WorkloadSpec { pod_sets, preemption_gates: Vec::new(), ..self.current.spec.clone() };
            return self.jobs.create_workload(self.key, self.job, &[], &spec, &metadata);
        };
        if status.reservation().is_none() && !status.is_finished() && spec.pod_sets != pod_sets {
            return Some(update(self.job, workload, json!({"spec": {"podSets": pod_sets}})));
        }
        self.jobs.update_priority_class(self.job, workload)
    }

    fn reconcile(&self, _: &mut Warnings, _: &mut Writer, _: Timestamp) -> Option<Timestamp> {
        None
    }
}
