//! The pods of one Workload, and what is to be done about those that its admission does not cover.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::condition::EVICTED;
use roadstead_model::cluster::{Key, Kind, KubeEvent, MAX_OWNERS_NOTIFIED, Meta, ObjectRef, Writer};
use roadstead_model::messages::{Reason, counted};
use roadstead_model::resources::raise;

use super::child::{Child, Readiness};
use super::pod::Pod;
use super::pod_set::{PodSetPods, Terms, Uncovered};
use crate::config_cache::ConfigCache;
use crate::workloads::{
    Allowance, JobReport, PodReport, STATUS_MANAGER, TIME_TO_STOP, Workload, after, forced_stop_at,
};

/// How long pods may outlive their job before anything is said or done. The garbage collector or the job's operator
/// usually removes them sooner.
const CLEAN_UP_TIME: SignedDuration = SignedDuration::from_secs(10);
/// Most gated pods are released sooner than this, and are spared an event.
const TIME_TO_RELEASE: SignedDuration = SignedDuration::from_secs(3);
/// Nothing tells a Workload when a list of pods is over.
const LIST_POLL: SignedDuration = SignedDuration::from_secs(1);

#[derive(Default)]
pub struct WorkloadPods {
    pub pod_sets: Vec<PodSetPods>,
    pub children: BTreeMap<ObjectRef, Child>,
    /// The children that are to be suspended, since their job has had its time to stop.
    pub to_suspend: BTreeSet<ObjectRef>,
    /// The running pods that are to be deleted.
    pub to_delete: HashSet<Key>,
    /// Since when pods have run although their job says that it has ended, stopped or gone.
    left_behind_since: Option<Timestamp>,
    /// Since when pods have run under a Workload that is being deleted, or that holds no quota.
    unadmitted_since: Option<Timestamp>,
    has_told_of_leftovers: bool,
}

/// What a review goes by.
pub struct Context<'a> {
    pub terms: Terms<'a>,
    pub pods: &'a HashMap<Key, Pod>,
    pub now: Timestamp,
}

impl WorkloadPods {
    pub fn pod_set(&mut self, name: &str) -> &mut PodSetPods {
        let index = self.pod_sets.iter().position(|it| it.name == name).unwrap_or_else(|| {
            self.pod_sets.reserve_exact(1);
            self.pod_sets.push(PodSetPods { name: name.into(), ..PodSetPods::default() });
            self.pod_sets.len() - 1
        });
        &mut self.pod_sets[index]
    }

    pub fn running(&self) -> impl Iterator<Item = &Key> {
        self.pod_sets.iter().flat_map(|it| &it.running)
    }

    pub fn expire(&mut self, now: Timestamp) {
        self.pod_sets.iter_mut().for_each(|it| it.expected.retain(|_, expiry| now < *expiry));
        self.pod_sets.retain(|it| !it.is_empty());
    }

    /// Decides which gated pods may start, and which running ones have to go. Returns when to look again.
    pub fn review(&mut self, context: &Context, writer: &mut Writer) -> Option<Timestamp> {
        let now = context.now;
        self.follow_job(context);
        self.pod_sets.iter_mut().for_each(|pod_set| release_gated(pod_set, context.terms, writer));
        let explain_at = self.pod_sets.iter_mut().filter_map(|it| explain_gated(it, context, writer)).min();
        let stop_at = self.stop_at(context.terms);
        self.choose_what_to_stop(context, stop_at.is_some_and(|at| at <= now));
        // In the middle of a list, pods that have ended still seem to run beside those that replace them.
        let recount_at = (!self.to_delete.is_empty() && writer.is_listing(Kind::JOB_POD)).then(|| {
            self.to_delete.clear();
            after(now, LIST_POLL)
        });
        let tell_at = self.left_behind_since.map(|since| after(since, CLEAN_UP_TIME));
        if tell_at.is_some_and(|at| at <= now) && stop_at.is_none() {
            self.tell_of_leftovers(context.terms.workload, writer);
        }
        let expiries = self.pod_sets.iter().flat_map(|it| it.expected.values().copied());
        expiries
            .chain(stop_at)
            .chain(tell_at)
            .chain(explain_at)
            .chain(recount_at)
            .filter(|at| now < *at)
            .min()
    }

    fn follow_job(&mut self, Context { terms: Terms { workload, job, .. }, now, .. }: &Context) {
        let has_pods = self.running().next().is_some() || !self.children.is_empty();
        let since =
            |earlier: Option<Timestamp>, holds: bool| (has_pods && holds).then(|| earlier.unwrap_or(*now));
        let is_admitted = workload.is_some_and(|it| it.status.reservation().is_some() && !it.meta.deleting);
        self.left_behind_since = since(self.left_behind_since, job.is_stopped() || job.ending().is_some());
        self.unadmitted_since = since(self.unadmitted_since, !is_admitted);
    }

    /// When the running pods are deleted, if their job does not remove them first.
    fn stop_at(&self, Terms { workload, job, .. }: Terms) -> Option<Timestamp> {
        let Some(workload) = workload.filter(|it| it.status.reservation().is_some()) else {
            return self.unadmitted_since;
        };
        let by_operator =
            forced_stop_at(workload).or(self.unadmitted_since.map(|since| after(since, TIME_TO_STOP)))?;
        let evicted = workload.status.conditions.holding(EVICTED);
        Some(match evicted.filter(|_| job.ending().is_some()) {
            // No operator will stop a job that has ended or gone.
            Some(evicted) => evicted.last_transition_time.into(),
            None => self
                .left_behind_since
                .map_or(by_operator, |since| by_operator.min(after(since, CLEAN_UP_TIME))),
        })
    }

    /// An eviction or a deletion is a reason to stop anything. A missing admission is one only for what is enforced.
    fn choose_what_to_stop(&mut self, context @ Context { terms, pods, .. }: &Context, is_overdue: bool) {
        let has_reservation = terms.workload.is_some_and(|it| it.status.reservation().is_some());
        let is_ours = *terms.job != JobReport::Foreign;
        let has_to_stop = |is_enforced| is_ours && is_overdue && (has_reservation || is_enforced);
        let children = self.children.iter().filter(|(_, child)| has_to_stop(child.is_enforced));
        self.to_suspend = children.map(|(object, _)| object.clone()).collect();
        let is_stopped = |key: &&Key| pods.get(*key).is_some_and(|pod| has_to_stop(pod.is_enforced));
        self.to_delete = match is_overdue {
            true => self.running().filter(is_stopped).cloned().collect(),
            false => self.pod_sets.iter().filter(|_| is_ours).flat_map(|it| excess(it, context)).collect(),
        };
    }

    fn tell_of_leftovers(&mut self, workload: Option<&Workload>, writer: &mut Writer) {
        let Some(Workload { meta, .. }) = workload.filter(|_| !self.has_told_of_leftovers) else { return };
        let left = match (self.running().map(Key::name).min(), self.children.keys().next()) {
            (Some(pod), _) => format!("{} running, such as {pod:?}", counted(self.running().count(), "pod")),
            (None, Some(ObjectRef { kind, key })) => format!("{}/{} to make pods", kind.plural, key.name()),
            (None, None) => return,
        };
        let message = format!(
            "Its job has ended or gone, and has left {left}. The quota is held until what is left ends or is deleted."
        );
        let note = KubeEvent::new(Kind::WORKLOAD, meta, STATUS_MANAGER, "QuotaHeld", &message).warning();
        note.for_owners_of(meta).into_iter().chain([note]).for_each(|note| writer.record_event(note));
        self.has_told_of_leftovers = true;
    }

    /// Only what bears on the Workload's present reservation.
    pub fn report(&self, workload: &Workload, job: &JobReport, cache: &ConfigCache) -> PodReport {
        let worst = self.children.values().filter_map(|it| it.readiness).max();
        let mut report = PodReport {
            are_ready: worst == Some(Readiness::ReadyButForFailedIndexes),
            ..PodReport::default()
        };
        for pod_set in &self.pod_sets {
            let Some(allowance) = Allowance::of(workload, &pod_set.name, cache) else { continue };
            let used = pod_set.used();
            report
                .running
                .extend((used > 0).then(|| (pod_set.name.clone(), used.try_into().unwrap_or(i32::MAX))));
            if *job == JobReport::Foreign {
                continue;
            }
            report.has_gated |= !pod_set.gated.is_empty();
            report.oversized_are_running |= !allowance.covers(&pod_set.largest);
            let mut largest = pod_set.largest.clone();
            let startable = pod_set.gated.values().filter(|it| !it.request.has_device_claims);
            // A pod that would find no place anyway is no reason to charge the others more.
            startable
                .take(allowance.pods.saturating_sub(used))
                .for_each(|it| raise(&mut largest, &it.request.resources));
            if !allowance.covers(&largest) {
                report.oversized.insert(pod_set.name.clone(), allowance.chargeable(&largest));
            }
        }
        for ((_, pod_set), wanted) in self.wanted_by_children() {
            if wanted > 0 && Allowance::of(workload, pod_set, cache).is_some() {
                let running = report.running.entry(pod_set.into()).or_default();
                *running = wanted.max(*running);
            }
        }
        report
    }

    /// By kind and pod set. A child of one kind may make its pods through children of another.
    fn wanted_by_children(&self) -> BTreeMap<(Kind, &str), i32> {
        let mut wanted = BTreeMap::<_, i32>::new();
        for (object, Child { pods, .. }) in &self.children {
            for (pod_set, count) in pods {
                let total = wanted.entry((object.kind, pod_set.as_str())).or_default();
                *total = total.saturating_add(*count);
            }
        }
        wanted
    }
}

/// Releases as many gated pods as the admission covers.
fn release_gated(pod_set: &mut PodSetPods, terms: Terms, writer: &Writer) {
    // A write that is on its way may land whatever is decided now.
    pod_set.released.retain(|key| writer.is_busy(&key.of(Kind::JOB_POD)));
    for (key, pod) in &pod_set.gated {
        match terms.judge(&pod.request, pod_set.used()) {
            Ok(()) => drop(pod_set.released.insert(key.clone())),
            Err(Uncovered::Full) => break,
            Err(_) => {}
        }
    }
}

/// Tells the first few gated pods why they wait, and their job too. Returns when the next is to be told.
fn explain_gated(pod_set: &mut PodSetPods, context: &Context, writer: &mut Writer) -> Option<Timestamp> {
    let (used, mut job_to_tell) = (pod_set.used(), context.terms.workload);
    for (key, pod) in
        pod_set.gated.iter_mut().filter(|(key, _)| !pod_set.released.contains(*key)).take(MAX_OWNERS_NOTIFIED)
    {
        let record = context.pods.get(key)?;
        let due = after(record.created, TIME_TO_RELEASE);
        if context.now < due {
            return Some(due);
        }
        let uncovered = context.terms.judge(&pod.request, used).err()?;
        let (Reason { reason, message }, job) = (uncovered.words(key, &pod.request), job_to_tell.take());
        if pod.told.replace(reason) != Some(reason) {
            let note =
                |kind, about: &Meta| KubeEvent::new(kind, about, STATUS_MANAGER, reason, &message).warning();
            let for_job =
                job.into_iter().flat_map(|it| note(Kind::WORKLOAD, &it.meta).for_owners_of(&it.meta));
            for_job.chain([note(Kind::POD, &record.meta(key))]).for_each(|note| writer.record_event(note));
        }
    }
    None
}

/// The newest running pods beyond the admission. Only pods that the webhook did not see can be so many.
fn excess(
    pod_set: &PodSetPods,
    Context { terms: Terms { workload, cache, .. }, pods, .. }: &Context,
) -> Vec<Key> {
    let Some(workload) = workload.filter(|it| it.status.reservation().is_some()) else { return Vec::new() };
    let allowed = Allowance::of(workload, &pod_set.name, cache).map_or(0, |it| it.pods);
    if pod_set.running.len() <= allowed {
        return Vec::new();
    }
    let mut by_age = Vec::from_iter(pod_set.running.iter().filter_map(|key| Some((pods.get(key)?, key))));
    by_age.sort_by_key(|(pod, key)| (pod.created, *key));
    by_age.into_iter().skip(allowed).filter(|(pod, _)| pod.is_enforced).map(|(_, key)| key.clone()).collect()
}
