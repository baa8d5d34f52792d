//! Quota follows pods: every pod that an operator makes for a queued job is covered by that job's admission.
//!
//! A job's status says what its operator believes, and the job's owner can often change that. So the pods
//! themselves are counted. A start puts the names of the Workload and the pod set in each template, and the pods
//! are found by those marks, whoever owns them by now.
//!
//! - As a pod is created, the webhook asks whether the admission covers it. If so, the pod is left as it is, and
//!   costs no write. If not, it gets a scheduling gate, which is lifted when the admission does cover it.
//! - A Workload keeps its quota while such pods run, or a child may make more, even if its job has ended or gone.
//! - Pods that outlast an eviction are deleted. So are pods beyond the admission that the webhook did not see.
//!
//! A queued plain pod is a job itself, and is left to `jobs`.

mod child;
mod pod;
mod pod_set;
#[cfg(test)]
mod tests;
mod workload_pods;

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_model::cluster::{
    Change, Connection, Key, Kind, KubeEvent, Lane, Meta, ObjectRef, Source, WorkQueue, Write, Writer,
};
use roadstead_model::resources::raise;

use self::child::Child;
use self::pod::{Gated, Pod};
pub use self::pod::{Observed, PodRequest, only_gates};
use self::pod_set::Terms;
pub use self::pod_set::Uncovered;
use self::workload_pods::{Context, WorkloadPods};
use crate::jobs::{Catalog, outside_exempt_namespaces};
use crate::workloads::{JobReport, PodReport, STATUS_MANAGER, Scheduler, Workload, after};

/// How long a pod that the webhook has let through keeps its place without being seen.
const TIME_TO_APPEAR: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub struct Coverage {
    pods: HashMap<Key, Pod>,
    /// The Workload and the `resourceVersion` of each child that may make pods.
    children: HashMap<ObjectRef, (Key, u64)>,
    watched_children: BTreeSet<Kind>,
    /// Boxed, since a table that grows is held twice over meanwhile.
    workloads: HashMap<Key, Box<WorkloadPods>>,
}

/// A pod that is being created, of which the webhook asks whether it may start.
#[derive(Clone, Debug)]
pub struct NewPod {
    pub request: PodRequest,
    /// The ID under which it takes a place in its pod set. Without one, only its size is judged.
    pub counted_as: Option<String>,
    /// The ID that it gives up. The webhook is called again for a pod that another webhook has changed.
    pub earlier_id: Option<String>,
}

impl Coverage {
    pub fn source(config: &Configuration) -> Source {
        let fields =
            format!("status.phase!=Succeeded,status.phase!=Failed,{}", outside_exempt_namespaces(config));
        Source { labels: keys::POD_SET.into(), fields, ..Source::all(Kind::JOB_POD) }
    }

    /// Watches the kinds of children that the cluster has now.
    pub fn follow_children(
        &mut self,
        link: &mut Connection,
        catalog: &Catalog,
        config: &Configuration,
        work_queue: &mut WorkQueue,
    ) {
        for (_, kind) in child::KINDS {
            if catalog.is_defined(kind) {
                if self.watched_children.insert(kind) {
                    link.watch(child::source(kind, config));
                }
            } else if self.watched_children.remove(&kind) {
                link.stop_watching(kind);
                for gone in Vec::from_iter(self.children.keys().filter(|it| it.kind == kind).cloned()) {
                    self.put_child(gone, None, work_queue);
                }
            }
        }
    }

    pub fn watches(kind: Kind) -> bool {
        kind == Kind::JOB_POD || child::kind_of(kind).is_some()
    }

    pub fn observe(&mut self, kind: Kind, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        let Some(job_kind) = child::kind_of(kind) else { return self.observe_pod(change, work_queue) };
        let object = change.key().of(kind);
        let new = change.into_object().and_then(|it| Some((Child::read(job_kind, &it)?, it.meta.version)));
        self.put_child(object, new, work_queue);
        Ok(())
    }

    fn put_child(&mut self, object: ObjectRef, new: Option<(Child, u64)>, work_queue: &mut WorkQueue) {
        let before = self.children.remove(&object).map(|(workload, _)| workload);
        let old = before.and_then(|workload| self.workloads.get_mut(&workload)?.children.remove(&object));
        let has_changed = old.as_ref() != new.as_ref().map(|(child, _)| child);
        let concerned = old.iter().chain(new.iter().map(|(child, _)| child)).filter(|_| has_changed);
        work_queue.extend(concerned.map(|child| child.workload.of(Kind::WORKLOAD)));
        if let Some((child, version)) = new {
            self.children.insert(object.clone(), (child.workload.clone(), version));
            self.workloads.entry(child.workload.clone()).or_default().children.insert(object, child);
        }
    }

    fn observe_pod(&mut self, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        let (key, object) = (change.key().clone(), change.into_object());
        let new = object.as_ref().map(Observed::read).transpose()?.flatten();
        let new = object.map(|it| it.meta).zip(new);
        if let Some((meta, observed)) = &new
            && self.refresh(meta, observed)
        {
            return Ok(());
        }
        if let Some(old) = self.pods.remove(&key) {
            self.remove(&key, &old.workload);
            work_queue.enqueue(old.workload.of(Kind::WORKLOAD));
        }
        if let Some((meta, observed)) = new {
            work_queue.enqueue(observed.request.workload.of(Kind::WORKLOAD));
            self.insert(meta, observed);
        }
        Ok(())
    }

    /// Takes in a change that does not bear on quota, as most do not. Returns false for any other.
    fn refresh(&mut self, meta: &Meta, observed @ Observed { request, .. }: &Observed) -> bool {
        let known =
            self.pods.get_mut(&meta.key).filter(|it| *it.uid == meta.uid && it.workload == request.workload);
        let pods = self.workloads.get_mut(&request.workload);
        let pod_set = pods.and_then(|it| it.pod_sets.iter_mut().find(|it| it.name == request.pod_set));
        let Some((pod, pod_set)) = known.zip(pod_set) else { return false };
        pod.version = meta.version;
        match pod_set.gated.get_mut(&meta.key) {
            Some(gated) if observed.is_gated() => {
                gated.other_gates = observed.other_gates();
                true
            }
            _ => pod_set.running.contains(&meta.key),
        }
    }

    fn insert(&mut self, meta: Meta, observed: Observed) {
        let PodRequest { workload, pod_set, is_enforced, .. } = &observed.request;
        // The pods of one Workload share one copy of its name.
        let workload = self.workloads.get_key_value(workload).map_or(workload, |(shared, _)| shared).clone();
        let pod_set = self.workloads.entry(workload.clone()).or_default().pod_set(pod_set);
        let (uid, is_enforced) = (meta.uid.as_str().into(), *is_enforced);
        self.pods.insert(
            meta.key.clone(),
            Pod { workload, uid, version: meta.version, created: meta.created, is_enforced },
        );
        pod_set.expected.remove(meta.annotation(keys::COUNTED_AS).unwrap_or_default());
        if pod_set.expected.is_empty() {
            pod_set.expected.shrink_to_fit();
        }
        if observed.is_gated() {
            pod_set.gated.insert(meta.key, Gated::new(observed));
        } else {
            raise(&mut pod_set.largest, &observed.request.resources);
            pod_set.running.insert(meta.key);
        }
    }

    fn remove(&mut self, pod: &Key, workload: &Key) {
        let Some(pods) = self.workloads.get_mut(workload) else { return };
        pods.to_delete.remove(pod);
        for pod_set in &mut pods.pod_sets {
            pod_set.gated.remove(pod);
            pod_set.released.remove(pod);
            if pod_set.running.remove(pod) && pod_set.running.is_empty() {
                pod_set.largest.clear();
            }
        }
    }

    /// Answers the webhook. A pod that may start counts as running from now on.
    pub fn admit(
        &mut self,
        NewPod { request, counted_as, earlier_id }: NewPod,
        (scheduler, job): (&Scheduler, &JobReport),
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) -> Result<(), Uncovered> {
        let terms = Terms { workload: scheduler.workload(&request.workload), job, cache: scheduler.cache() };
        if scheduler.is_over_quota(&request.workload) {
            return Err(Uncovered::NotAdmitted);
        }
        let Some(id) = counted_as else { return terms.judge(&request, 0) };
        let pod_set = self.workloads.entry(request.workload.clone()).or_default().pod_set(&request.pod_set);
        pod_set.expected.remove(&earlier_id.unwrap_or_default());
        let verdict = terms.judge(&request, pod_set.used());
        let expiry = after(now, TIME_TO_APPEAR);
        pod_set.expected.extend(verdict.is_ok().then_some((id, expiry)));
        work_queue.requeue_at(request.workload.of(Kind::WORKLOAD), expiry);
        verdict
    }

    /// Looks at the pods of a touched Workload, and touches those that are to be released or deleted.
    pub fn review(
        &mut self,
        key: &Key,
        (scheduler, job): (&Scheduler, &JobReport),
        writer: &mut Writer,
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) {
        self.expire(key, now);
        let Some(pods) = self.workloads.get_mut(key) else { return };
        let terms = Terms { workload: scheduler.workload(key), job, cache: scheduler.cache() };
        if let Some(at) = pods.review(&Context { terms, pods: &self.pods, now }, writer) {
            work_queue.requeue_at(key.of(Kind::WORKLOAD), at);
        }
        let released = pods.pod_sets.iter().flat_map(|it| &it.released);
        work_queue.extend(released.chain(&pods.to_delete).map(|pod| pod.of(Kind::JOB_POD)));
        work_queue.extend(pods.to_suspend.iter().cloned());
    }

    /// Forgets the pods that were expected and never came, and a Workload with nothing left. A standby does only this
    /// much of a review.
    pub fn expire(&mut self, workload: &Key, now: Timestamp) {
        if let Some(pods) = self.workloads.get_mut(workload) {
            pods.expire(now);
            if pods.pod_sets.is_empty() && pods.children.is_empty() {
                self.workloads.remove(workload);
            }
        }
    }

    pub fn report(&self, workload: &Workload, job: &JobReport, scheduler: &Scheduler) -> PodReport {
        let pods = self.workloads.get(&workload.meta.key);
        pods.map(|it| it.report(workload, job, scheduler.cache())).unwrap_or_default()
    }

    pub fn has_pods_of(&self, workload: &Key) -> bool {
        self.workloads.contains_key(workload)
    }

    pub fn next_write(&self, object: &ObjectRef) -> Option<Write> {
        let Some((workload, version)) = self.children.get(object) else {
            return self.pod_write(&object.key).filter(|_| object.kind == Kind::JOB_POD);
        };
        let is_due = self.workloads.get(workload)?.to_suspend.contains(object);
        is_due.then(|| child::suspension(&Meta::identifying(&object.key, "", *version)))
    }

    fn pod_write(&self, key: &Key) -> Option<Write> {
        let pod = self.pods.get(key)?;
        let pods = self.workloads.get(&pod.workload)?;
        if pods.to_delete.contains(key) {
            let (meta, workload) = (pod.meta(key), pod.workload.name());
            let message = format!("Workload {workload:?} has been evicted, or holds no quota for this pod.");
            let note = KubeEvent::new(Kind::POD, &meta, STATUS_MANAGER, "Stopped", &message);
            return Some(Write::delete(Lane::Lifecycle, &meta).with_events([note]));
        }
        let gated = pods.pod_sets.iter().find_map(|it| it.gated.get(it.released.get(key)?))?;
        Some(gated.release(&pod.meta(key)))
    }
}
