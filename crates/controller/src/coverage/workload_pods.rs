//! The pods of one Workload. Decides which lose the quota gate and which are deleted, and reports them to the
//! scheduler. For the topology gate, see `topology/ungater.rs`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::condition::EVICTED;
use roadstead_model::cluster::{Key, Kind, KubeEvent, MAX_OWNERS_NOTIFIED, Meta, ObjectRef, Writer};
use roadstead_model::messages::{Reason, counted};
use roadstead_model::resources::raise_to;

use super::child::{Child, Readiness};
use super::pod::{AdmissionView, Pod, PodSetPods, Uncovered};
use crate::workloads::{
    JobReport, PodReport, PodSetQuota, STATUS_MANAGER, STOP_TIMEOUT, Workload, after, forced_stop_at,
};

/// How long pods may outlive their job before they are reported or deleted. The garbage collector or the job's operator
/// usually removes them sooner.
const CLEANUP_GRACE: SignedDuration = SignedDuration::from_secs(10);
/// How long an elastic job has to get quota for pods that run beyond its slice. Kueue can leave such pods.
const GROWTH_GRACE: SignedDuration = SignedDuration::from_secs(10);
/// Most gated pods are ungated sooner than this, and get no event.
const EVENT_DELAY: SignedDuration = SignedDuration::from_secs(3);
/// How often to check whether the initial list of pods is complete. No event reports that.
const LIST_POLL: SignedDuration = SignedDuration::from_secs(1);

#[derive(Default)]
pub struct CoveredPods {
    pub pod_sets: Vec<PodSetPods>,
    pub children: BTreeMap<ObjectRef, Child>,
    /// The children that are to be suspended, since their job has had its time to stop.
    pub to_suspend: BTreeSet<ObjectRef>,
    /// The running pods that are to be deleted.
    pub to_delete: HashSet<Key>,
    /// Since when pods have run although their job has ended, has stopped or is deleted.
    orphaned_since: Option<Timestamp>,
    /// Since when pods have run under a Workload that is being deleted, or that has no quota.
    unadmitted_since: Option<Timestamp>,
    /// Since when pods have run beyond the slice of an elastic job.
    excess_since: Option<Timestamp>,
    has_reported_orphans: bool,
}

/// The inputs of one reconcile.
pub struct Inputs<'a> {
    pub admission: AdmissionView<'a>,
    pub pods: &'a HashMap<Key, Pod>,
    pub now: Timestamp,
}

impl CoveredPods {
    pub fn pod_set(&mut self, name: &str) -> &mut PodSetPods {
        let index = self.pod_sets.iter().position(|it| it.name == name).unwrap_or_else(|| {
            self.pod_sets.reserve_exact(1);
            self.pod_sets.push(PodSetPods { name: name.into(), ..PodSetPods::default() });
            self.pod_sets.len() - 1
        });
        &mut self.pod_sets[index]
    }

    /// Pauses a pod set while another stage of its job uses the same quota.
    pub fn for_pod_set<'a>(&self, name: &str, admission: AdmissionView<'a>) -> AdmissionView<'a> {
        let shares_quota = |other: &str| admission.follows(name, other) || admission.follows(other, name);
        let is_in_use = self.pod_sets.iter().any(|other| other.used() > 0 && shares_quota(&other.name));
        AdmissionView { pause: admission.pause.or(is_in_use.then_some(Uncovered::OtherStage)), ..admission }
    }

    pub fn running(&self) -> impl Iterator<Item = &Key> {
        self.pod_sets.iter().flat_map(|pod_set| &pod_set.running)
    }

    pub fn expire(&mut self, now: Timestamp) {
        self.pod_sets.iter_mut().for_each(|pod_set| pod_set.expected.retain(|_, expiry| now < *expiry));
        self.pod_sets.retain(|pod_set| !pod_set.is_empty());
    }

    /// Decides which gated pods may start, and which running pods are deleted. Returns when to reconcile again.
    pub fn reconcile(&mut self, inputs: &Inputs, writer: &mut Writer) -> Option<Timestamp> {
        let now = inputs.now;
        self.update_timers(inputs);
        self.pod_sets.iter_mut().for_each(|pod_set| pod_set.verify_claims(inputs));
        let indexes = 0..self.pod_sets.len();
        let ungate_or_explain = |index: usize| {
            let admission = self.for_pod_set(&self.pod_sets[index].name, inputs.admission);
            ungate_covered(&mut self.pod_sets[index], admission, writer);
            explain_gated(&mut self.pod_sets[index], &Inputs { admission, ..*inputs }, writer)
        };
        let explain_at = indexes.filter_map(ungate_or_explain).min();
        let stop_at = self.stop_at(inputs.admission);
        self.choose_what_to_stop(inputs, stop_at.is_some_and(|time| time <= now));
        let grown_by = self.wait_for_growth(inputs, stop_at.is_some());
        // In the middle of a list, pods that have ended still seem to run beside those that replace them.
        let recount_at = (!self.to_delete.is_empty() && writer.is_listing(Kind::JOB_POD)).then(|| {
            self.to_delete.clear();
            after(now, LIST_POLL)
        });
        let report_at = self.orphaned_since.map(|since| after(since, CLEANUP_GRACE));
        if report_at.is_some_and(|time| time <= now) && stop_at.is_none() {
            self.report_orphans(inputs.admission.workload, writer);
        }
        let expiries = self.pod_sets.iter().flat_map(|pod_set| pod_set.expected.values().copied());
        let timers = [stop_at, report_at, explain_at, recount_at, grown_by, shrink_at(inputs.admission)]
            .into_iter()
            .flatten();
        expiries.chain(timers).filter(|time| now < *time).min()
    }

    fn update_timers(&mut self, Inputs { admission, now, .. }: &Inputs) {
        let has_pods = self.running().next().is_some() || !self.children.is_empty();
        let since = |earlier: Option<Timestamp>, applies: bool| {
            (has_pods && applies).then(|| earlier.unwrap_or(*now))
        };
        let has_quota = admission.reserved().is_some_and(|workload| !workload.meta.deleting);
        let has_stopped = admission.job.is_stopped() || admission.job.ending().is_some();
        self.orphaned_since = since(self.orphaned_since, has_stopped);
        self.unadmitted_since = since(self.unadmitted_since, !has_quota);
    }

    /// Returns when the running pods are deleted, if their job does not remove them first.
    fn stop_at(&self, admission: AdmissionView) -> Option<Timestamp> {
        let Some(workload) = admission.reserved() else { return self.unadmitted_since };
        let deadline =
            forced_stop_at(workload).or(self.unadmitted_since.map(|since| after(since, STOP_TIMEOUT)))?;
        let evicted = workload.status.conditions.get_if_true(EVICTED);
        if let Some(evicted) = evicted.filter(|_| admission.job.ending().is_some()) {
            // No operator will stop a job that has ended or is deleted.
            return Some(evicted.last_transition_time.into());
        }
        Some(self.orphaned_since.map_or(deadline, |since| deadline.min(after(since, CLEANUP_GRACE))))
    }

    /// Chooses the pods to delete and the children to suspend. An evicted or deleted Workload stops all of them. A
    /// Workload without quota stops only those that this controller has started (`is_enforced`).
    fn choose_what_to_stop(&mut self, inputs @ Inputs { admission, pods, .. }: &Inputs, is_overdue: bool) {
        let has_reservation = admission.reserved().is_some();
        let is_managed = *admission.job != JobReport::Unmanaged;
        let has_to_stop = |is_enforced| is_managed && is_overdue && (has_reservation || is_enforced);
        let children = self.children.iter().filter(|(_, child)| has_to_stop(child.is_enforced));
        self.to_suspend = children.map(|(object, _)| object.clone()).collect();
        let is_stopped = |key: &&Key| pods.get(*key).is_some_and(|pod| has_to_stop(pod.is_enforced));
        self.to_delete = match is_overdue {
            true => self.running().filter(is_stopped).cloned().collect(),
            false => self
                .pod_sets
                .iter()
                .filter(|_| is_managed)
                .flat_map(|it| excess(it, &self.pod_sets, inputs))
                .collect(),
        };
    }

    /// Postpones the deletion of an elastic job's excess pods, and returns until when.
    fn wait_for_growth(
        &mut self,
        Inputs { admission, now, .. }: &Inputs,
        is_stopping: bool,
    ) -> Option<Timestamp> {
        let is_elastic = admission.job.progress().is_some_and(|progress| progress.size.is_some());
        let may_grow = is_elastic && !is_stopping && admission.shrink.is_none();
        self.excess_since =
            (may_grow && !self.to_delete.is_empty()).then(|| self.excess_since.unwrap_or(*now));
        let deadline = Some(after(self.excess_since?, GROWTH_GRACE)).filter(|deadline| now < deadline)?;
        self.to_delete.clear();
        Some(deadline)
    }

    fn report_orphans(&mut self, workload: Option<&Workload>, writer: &mut Writer) {
        let Some(Workload { meta, .. }) = workload.filter(|_| !self.has_reported_orphans) else { return };
        let left = match (self.running().map(Key::name).min(), self.children.keys().next()) {
            (Some(pod), _) => format!("{} running, such as {pod:?}", counted(self.running().count(), "pod")),
            (None, Some(ObjectRef { kind, key })) => format!("{}/{} to create pods", kind.plural, key.name()),
            (None, None) => return,
        };
        let message = format!(
            "The job has ended or is deleted, and has left {left}. The quota stays reserved until nothing is left."
        );
        let event = KubeEvent::new(Kind::WORKLOAD, meta, STATUS_MANAGER, "QuotaHeld", &message).warning();
        event.for_owners_of(meta).into_iter().chain([event]).for_each(|event| writer.record_event(event));
        self.has_reported_orphans = true;
    }

    /// Reports the pods that count against the Workload's present reservation.
    pub fn report(
        &self,
        workload: &Workload,
        admission @ AdmissionView { job, cache, .. }: AdmissionView,
    ) -> PodReport {
        let worst = self.children.values().filter_map(|child| child.readiness).max();
        // The job itself reports plain readiness.
        let are_ready = worst == Some(Readiness::ReadyButForFailedIndexes);
        let mut report = PodReport { are_ready, ..PodReport::default() };
        for pod_set in &self.pod_sets {
            let Some(quota) = PodSetQuota::of(workload, &pod_set.name, cache) else { continue };
            let used = pod_set.used();
            if used > 0 {
                report.running.insert(pod_set.name.clone(), used.try_into().unwrap_or(i32::MAX));
            }
            if *job == JobReport::Unmanaged {
                continue;
            }
            report.has_gated |= !pod_set.gated.is_empty();
            report.oversized_are_running |= !quota.covers(&pod_set.largest);
            let mut largest = pod_set.largest.clone();
            let startable = pod_set.gated.values().filter_map(|pod| pod.request.with_claims(workload, cache));
            // A pod beyond the pod set's count is no reason to charge the other pods more.
            for request in startable.take(quota.pods.saturating_sub(used)) {
                raise_to(&mut largest, &request);
            }
            if !quota.covers(&largest) {
                report.oversized.insert(pod_set.name.clone(), quota.chargeable(&largest));
            }
        }
        for ((_, pod_set), wanted) in self.wanted_by_children() {
            let wanted = wanted.min(admission.limit(pod_set).try_into().unwrap_or(i32::MAX));
            if wanted > 0 && PodSetQuota::of(workload, pod_set, cache).is_some() {
                let running = report.running.entry(pod_set.into()).or_default();
                *running = wanted.max(*running);
            }
        }
        report
    }

    /// Sums the children's pods by kind and pod set. Kinds stay apart, since a child may create pods through another.
    pub fn wanted_by_children(&self) -> BTreeMap<(Kind, &str), i32> {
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

/// Ungates as many pods as the admission covers.
fn ungate_covered(pod_set: &mut PodSetPods, admission: AdmissionView, writer: &Writer) {
    // A write in flight may take effect whatever is decided now.
    pod_set.ungating.retain(|key| writer.is_busy(&key.of(Kind::JOB_POD)));
    for (key, pod) in &pod_set.gated {
        // An operator that scales down deletes its pods one by one, and those that are left must not take turns to start.
        if pod_set.used() >= admission.wanted(&pod_set.name) {
            break;
        }
        match admission.check(&pod.request, pod_set.used()) {
            Ok(()) => drop(pod_set.ungating.insert(key.clone())),
            Err(Uncovered::PodSetFull | Uncovered::OtherStage) => break,
            Err(_) => {}
        }
    }
}

/// Records events on the first few gated pods, and on their job, that say why they wait. Returns when the next is due.
fn explain_gated(pod_set: &mut PodSetPods, inputs: &Inputs, writer: &mut Writer) -> Option<Timestamp> {
    let (used, mut workload_to_notify) = (pod_set.used(), inputs.admission.workload);
    let waiting = pod_set.gated.iter_mut().filter(|(key, _)| !pod_set.ungating.contains(*key));
    for (key, pod) in waiting.take(MAX_OWNERS_NOTIFIED) {
        let record = inputs.pods.get(key)?;
        let due = after(record.created, EVENT_DELAY);
        if inputs.now < due {
            return Some(due);
        }
        let uncovered = inputs.admission.check(&pod.request, used).err()?;
        let Reason { reason, message } = uncovered.reason_for(key, &pod.request);
        let workload = workload_to_notify.take().map(|workload| &workload.meta);
        if pod.last_reason.replace(reason) != Some(reason) {
            let event =
                |kind, about: &Meta| KubeEvent::new(kind, about, STATUS_MANAGER, reason, &message).warning();
            let for_job =
                workload.into_iter().flat_map(|meta| event(Kind::WORKLOAD, meta).for_owners_of(meta));
            for_job.chain([event(Kind::POD, &record.meta(key))]).for_each(|event| writer.record_event(event));
        }
    }
    None
}

/// Returns when the pods that a preemptor takes from an elastic job are deleted, unless its operator is quicker.
fn shrink_at(AdmissionView { job, shrink, .. }: AdmissionView) -> Option<Timestamp> {
    let since = shrink?.due_since()?;
    let limits_own_pods = job.progress().and_then(|it| it.size.as_ref()).is_some_and(|it| it.limits_own_pods);
    Some(if limits_own_pods { after(since, STOP_TIMEOUT) } else { since })
}

/// Returns the newest running pods beyond the admission. Such pods exist only if the webhook did not see them, or if a
/// preemptor shrinks their job.
fn excess(pod_set: &PodSetPods, all: &[PodSetPods], Inputs { admission, pods, now }: &Inputs) -> Vec<Key> {
    let Some(workload) = admission.reserved() else { return Vec::new() };
    let allowed = PodSetQuota::of(workload, &pod_set.name, admission.cache).map_or(0, |quota| quota.pods);
    let is_shrinking = shrink_at(*admission).is_some_and(|time| time <= *now);
    let allowed = if is_shrinking { allowed.min(admission.limit(&pod_set.name)) } else { allowed };
    let is_past =
        all.iter().any(|later| !later.running.is_empty() && admission.follows(&later.name, &pod_set.name));
    let allowed = if is_past { 0 } else { allowed };
    if pod_set.running.len() <= allowed {
        return Vec::new();
    }
    let mut by_age = Vec::from_iter(pod_set.running.iter().filter_map(|key| Some((pods.get(key)?, key))));
    by_age.sort_by_key(|(pod, key)| (pod.created, *key));
    by_age.into_iter().skip(allowed).filter(|(pod, _)| pod.is_enforced).map(|(_, key)| key.clone()).collect()
}
