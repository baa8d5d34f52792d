//! Keeps every pod that an operator creates for a queued job covered by that job's admission.
//!
//! A job's status says what its operator believes, and the user can often change that. So the pods themselves are
//! counted. A start puts the names of the Workload and the pod set in each template. The pods are found by those names,
//! whoever owns them by now.
//!
//! - As a pod is created, the webhook asks whether the admission covers it. If so, the pod is left as it is, and
//!   costs no write. If not, it gets a scheduling gate, which is removed when the admission does cover it.
//! - A Workload keeps its quota while such pods run, or a child may create more, even after its job ends or is deleted.
//! - Pods that outlast an eviction are deleted. So are pods beyond the admission that the webhook did not see.
//!
//! A queued plain pod is a job itself, and is left to `jobs`.

mod child;
mod claims;
mod pod;
#[cfg(test)]
mod tests;
mod workload_pods;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_model::cluster::{
    Change, Connection, Key, Kind, KubeEvent, Lane, Meta, ObjectRef, Source, WorkQueue, Write, Writer,
};
use roadstead_model::resources::raise_to;

use self::child::Child;
pub(crate) use self::claims::covers_claims;
pub(crate) use self::pod::Gate;
use self::pod::{AdmissionView, Gated, Pod};
pub use self::pod::{ObservedPod, PodRequest, QUOTA_GATES, Uncovered, scheduling_gates_patch};
use self::workload_pods::{CoveredPods, Inputs};
use crate::jobs::{Catalog, outside_exempt_namespaces};
use crate::reconcilers::Context;
use crate::workloads::{JobReport, PodReport, STATUS_MANAGER, Scheduler, Workload, after};

/// How long a pod that the webhook has allowed counts as running before the watch shows it.
const TIME_TO_APPEAR: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub struct Coverage {
    pods: HashMap<Key, Pod>,
    /// The Workload and the `resourceVersion` of each child that may create pods.
    children: HashMap<ObjectRef, (Key, u64)>,
    watched_children: BTreeSet<Kind>,
    /// Boxed, because a hash table needs memory for its old and its new size while it grows.
    workloads: HashMap<Key, Box<CoveredPods>>,
}

/// A pod that is being created. The webhook asks whether it may start.
#[derive(Clone, Debug)]
pub struct NewPod {
    pub request: PodRequest,
    /// The ID under which the pod is counted in its pod set. Without an ID, only the pod's size is checked.
    pub counted_as: Option<String>,
    /// The ID that no longer counts. The webhook is called again for a pod that another webhook has changed.
    pub earlier_id: Option<String>,
}

impl Coverage {
    pub fn source(config: &Configuration) -> Source {
        let fields =
            format!("status.phase!=Succeeded,status.phase!=Failed,{}", outside_exempt_namespaces(config));
        Source { labels: keys::POD_SET.into(), fields, ..Source::all(Kind::JOB_POD) }
    }

    /// Watches the kinds of children that the cluster has now.
    pub fn watch_children(
        &mut self,
        connection: &mut Connection,
        catalog: &Catalog,
        config: &Configuration,
        work_queue: &mut WorkQueue,
    ) {
        for (_, kind) in child::KINDS {
            if catalog.is_defined(kind) {
                if self.watched_children.insert(kind) {
                    connection.watch(child::source(kind, config));
                }
            } else if self.watched_children.remove(&kind) {
                connection.stop_watching(kind);
                for child in Vec::from_iter(self.children.keys().filter(|it| it.kind == kind).cloned()) {
                    self.put_child(child, None, work_queue);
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
        let new =
            change.into_object().and_then(|child| Some((Child::read(job_kind, &child)?, child.meta.version)));
        self.put_child(object, new, work_queue);
        Ok(())
    }

    fn put_child(&mut self, object: ObjectRef, new: Option<(Child, u64)>, work_queue: &mut WorkQueue) {
        let before = self.children.remove(&object).map(|(workload, _)| workload);
        let old = before.and_then(|workload| self.workloads.get_mut(&workload)?.children.remove(&object));
        let has_changed = old.as_ref() != new.as_ref().map(|(child, _)| child);
        let changed = old.iter().chain(new.iter().map(|(child, _)| child)).filter(|_| has_changed);
        work_queue.extend(changed.map(|child| child.workload.of(Kind::WORKLOAD)));
        if let Some((child, version)) = new {
            self.children.insert(object.clone(), (child.workload.clone(), version));
            self.workloads.entry(child.workload.clone()).or_default().children.insert(object, child);
        }
    }

    fn observe_pod(&mut self, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        let (key, object) = (change.key().clone(), change.into_object());
        let new = object.as_ref().map(ObservedPod::read).transpose()?.flatten();
        let new = object.map(|pod| pod.meta).zip(new);
        if let Some((meta, observed)) = &new
            && self.update_in_place(meta, observed)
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

    /// Applies a change that does not affect quota, as most changes do not. Returns false for any other change.
    fn update_in_place(&mut self, meta: &Meta, observed @ ObservedPod { request, .. }: &ObservedPod) -> bool {
        let Some(pod) = self.pods.get_mut(&meta.key) else { return false };
        let is_same_pod = *pod.uid == meta.uid && pod.workload == request.workload;
        let pods = self.workloads.get_mut(&request.workload).filter(|_| is_same_pod);
        let pod_set = pods.and_then(|pods| pods.pod_sets.iter_mut().find(|it| it.name == request.pod_set));
        let Some(pod_set) = pod_set else { return false };
        pod.version = meta.version;
        match pod_set.gated.get_mut(&meta.key) {
            Some(gated) if observed.is_gated() => {
                gated.other_gates = observed.other_gates();
                true
            }
            _ => pod_set.running.contains(&meta.key),
        }
    }

    fn insert(&mut self, meta: Meta, observed: ObservedPod) {
        let PodRequest { workload, pod_set, is_enforced, .. } = &observed.request;
        // The pods of one Workload share one copy of its name.
        let workload = self.workloads.get_key_value(workload).map_or(workload, |(shared, _)| shared).clone();
        let pod_set = self.workloads.entry(workload.clone()).or_default().pod_set(pod_set);
        let (uid, is_enforced) = (meta.uid.as_str().into(), *is_enforced);
        let pod = Pod { workload, uid, version: meta.version, created: meta.created, is_enforced };
        self.pods.insert(meta.key.clone(), pod);
        pod_set.expected.remove(meta.annotation(keys::COUNTED_AS).unwrap_or_default());
        if pod_set.expected.is_empty() {
            pod_set.expected.shrink_to_fit();
        }
        if observed.is_gated() {
            let gated =
                Gated { other_gates: observed.other_gates(), request: observed.request, last_reason: None };
            pod_set.gated.insert(meta.key, gated);
        } else {
            raise_to(&mut pod_set.largest, &observed.request.resources);
            pod_set.unverified.extend((!observed.request.claims.is_empty()).then(|| meta.key.clone()));
            pod_set.running.insert(meta.key);
        }
    }

    fn remove(&mut self, pod: &Key, workload: &Key) {
        let Some(pods) = self.workloads.get_mut(workload) else { return };
        pods.to_delete.remove(pod);
        for pod_set in &mut pods.pod_sets {
            pod_set.gated.remove(pod);
            pod_set.ungating.remove(pod);
            pod_set.unverified.remove(pod);
            if pod_set.running.remove(pod) && pod_set.running.is_empty() {
                pod_set.largest.clear();
            }
        }
    }

    /// Answers the webhook. A pod that may start counts as running from now on.
    pub fn admit(
        &mut self,
        pod: NewPod,
        job: &JobReport,
        writer: &Writer,
        context: &mut Context,
    ) -> Result<(), Uncovered> {
        let (NewPod { request, counted_as, earlier_id }, scheduler) = (pod, context.home.scheduler);
        let admission = AdmissionView::of(&request.workload, job, scheduler);
        if admission.workload.is_some_and(|workload| scheduler.is_over_quota(&workload.meta.key)) {
            return Err(Uncovered::NotAdmitted);
        }
        let Some(id) = counted_as else { return admission.check(&request, 0) };
        let admission = admission.with_writes(writer);
        let pods = self.workloads.entry(request.workload.clone()).or_default();
        let admission = pods.for_pod_set(&request.pod_set, admission);
        let pod_set = pods.pod_set(&request.pod_set);
        pod_set.expected.remove(&earlier_id.unwrap_or_default());
        let result = admission.check(&request, pod_set.used());
        let expiry = after(context.now.time, TIME_TO_APPEAR);
        pod_set.expected.extend(result.is_ok().then_some((id, expiry)));
        context.work_queue.requeue_at(request.workload.of(Kind::WORKLOAD), expiry);
        result
    }

    /// Reconciles the pods of a Workload, and enqueues the pods and children that need a write.
    pub fn reconcile(&mut self, key: &Key, job: &JobReport, writer: &mut Writer, context: &mut Context) {
        let (scheduler, now, work_queue) =
            (context.home.scheduler, context.now.time, &mut context.work_queue);
        self.expire(key, now);
        let Some(pods) = self.workloads.get_mut(key) else { return };
        let admission = AdmissionView::of(key, job, scheduler).with_writes(writer);
        if let Some(time) = pods.reconcile(&Inputs { admission, pods: &self.pods, now }, writer) {
            work_queue.requeue_at(key.of(Kind::WORKLOAD), time);
        }
        let ungating = pods.pod_sets.iter().flat_map(|pod_set| &pod_set.ungating);
        work_queue.extend(ungating.chain(&pods.to_delete).map(|pod| pod.of(Kind::JOB_POD)));
        work_queue.extend(pods.to_suspend.iter().cloned());
    }

    /// Forgets the pods that were expected and never came, and a Workload with nothing left. A standby replica does
    /// only this part of a reconcile.
    pub fn expire(&mut self, workload: &Key, now: Timestamp) {
        if let Some(pods) = self.workloads.get_mut(workload) {
            pods.expire(now);
            if pods.pod_sets.is_empty() && pods.children.is_empty() {
                self.workloads.remove(workload);
            }
        }
    }

    pub fn report(&self, workload: &Workload, job: &JobReport, scheduler: &Scheduler) -> PodReport {
        let report = |key: Key| {
            Some(self.workloads.get(&key)?.report(workload, AdmissionView::of(&key, job, scheduler)))
        };
        scheduler.pods_key(&workload.meta.key).and_then(report).unwrap_or_default()
    }

    /// Returns how many pods the RayCluster of a job wants, by pod set.
    pub fn ray_cluster_counts(&self, key: &Key) -> BTreeMap<String, i32> {
        let wanted = self.workloads.get(key).into_iter().flat_map(|pods| pods.wanted_by_children());
        let of_cluster = wanted.filter(|((kind, _), _)| *kind == child::RAY_CLUSTER);
        of_cluster.map(|((_, pod_set), count)| (pod_set.into(), count)).collect()
    }

    pub fn has_pods_of(&self, workload: &Key) -> bool {
        self.workloads.contains_key(workload)
    }

    pub fn next_write(&self, object: &ObjectRef) -> Option<Write> {
        let Some((workload, version)) = self.children.get(object) else {
            return self.pod_write(&object.key).filter(|_| object.kind == Kind::JOB_POD);
        };
        let is_due = self.workloads.get(workload)?.to_suspend.contains(object);
        is_due.then(|| child::suspend(&Meta::identifying(&object.key, "", *version)))
    }

    fn pod_write(&self, key: &Key) -> Option<Write> {
        let pod = self.pods.get(key)?;
        let pods = self.workloads.get(&pod.workload)?;
        if pods.to_delete.contains(key) {
            let meta = pod.meta(key);
            let message = "The pod's job has been evicted or shrunk, or has no quota for the pod.";
            let event = KubeEvent::new(Kind::POD, &meta, STATUS_MANAGER, "Stopped", message);
            return Some(Write::delete(Lane::Lifecycle, &meta).with_events([event]));
        }
        let gated = pods.pod_sets.iter().find_map(|pod_set| pod_set.gated.get(pod_set.ungating.get(key)?))?;
        Some(Write::merge(Lane::Lifecycle, &pod.meta(key), scheduling_gates_patch(&gated.other_gates)))
    }
}
