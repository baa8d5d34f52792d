//! Pod groups: many pods that share one Workload.
//!
//! Each pod goes through the same state machine as any job. A group adds the [`PodGroupState`], which says which pods
//! the Workload covers. A pod may start only once it is among the Workload's owners. A Workload that no longer
//! describes its group is finished, and replaced. A *serving* group, such as a StatefulSet's, never completes.

mod growth;
mod member;
mod state;
mod workload;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::{admission_gates, keys};
use roadstead_engine::Runs;
use roadstead_model::cluster::{Key, Kind, MAX_OWNERS_NOTIFIED, Write, Writer};
use roadstead_model::messages::Reason;

pub use self::growth::Growth;
pub use self::member::{MAX_PODS, Member, is_not_retriable, size};
use self::member::{is_live, is_started, uses_quota};
pub use self::state::{Membership, PodGroupState};
use super::leader_worker_set::Replica;
use super::stateful_sets::StatefulSet;
use super::{Job, Jobs, STATEFUL_SETS, is_from_manager};
use crate::config_cache::ConfigCache;
use crate::jobs::owners::WorkloadOwner;
use crate::jobs::warnings::Warnings;
use crate::jobs::{podset_info, warnings};
use crate::workloads::stored::owning_set;
use crate::workloads::{JobReport, Scheduler, Workload, after, is_for_pod_group};

/// The pods of a group are created one by one, so a new pod is not warned at once that others are missing.
const WARNING_DELAY: SignedDuration = SignedDuration::from_secs(2);

pub struct PodGroup<'a> {
    /// In the order in which they get quota: the Workload's owners first, then started pods, then the oldest.
    members: Vec<&'a Job>,
    /// The Workload that has the group's name. It may belong to another job, or to an earlier group.
    stored: Option<&'a Workload>,
    is_serving: bool,
    /// Set if the group is a replica of a LeaderWorkerSet in this cluster.
    replica: Option<Replica<'a>>,
    jobs: &'a Jobs,
    cache: &'a ConfigCache,
}

impl<'a> PodGroup<'a> {
    /// Returns the group of this name, if a pod or a Workload says that there is one, and all pods are listed.
    pub fn of(key: &Key, jobs: &'a Jobs, scheduler: &'a Scheduler) -> Option<Self> {
        let stored = scheduler.workload(key);
        let is_member = |pod: &&Job| {
            pod.shares_workload() && stored.is_none_or(|workload| pod.is_of_same_attempt(workload))
        };
        let mut members = Vec::from_iter(jobs.store.referring_to(key).filter(is_member));
        let is_owner = |pod: &Job| stored.is_some_and(|workload| pod.owns(workload));
        members.sort_by_cached_key(|pod| (!is_owner(pod), !is_started(pod), pod.meta.created, &pod.meta.key));
        let is_annotated = |key| stored.is_some_and(|workload| workload.meta.annotation_is_true(key));
        // Kueue does not annotate the Workload of a StatefulSet or a LeaderWorkerSet as serving.
        let is_serving = is_annotated(keys::GROUP_SERVING)
            || members.iter().any(|pod| pod.meta.annotation_is_true(keys::GROUP_SERVING))
            || stored.is_some_and(|workload| owning_set(workload).is_some());
        let exists =
            (!members.is_empty() || is_annotated(keys::IS_GROUP)) && jobs.catalog.has_listed(Kind::POD);
        exists.then(|| {
            let (pod, workload) = (members.first().map(|pod| &pod.meta), stored.map(|it| &it.meta));
            let replica = jobs.leader_worker_sets.replica(key, pod, workload);
            Self { members, stored, is_serving, replica, jobs, cache: scheduler.cache() }
        })
    }

    /// Returns the Workload that has the group's name, if it is a pod group's or the group may adopt it.
    fn workload(&self) -> Option<&'a Workload> {
        self.stored.filter(|Workload { meta, .. }| {
            let is_adoptable = self.is_prebuilt() && meta.label(keys::JOB_UID).is_none();
            meta.controller.is_none() && (is_for_pod_group(meta) || is_adoptable)
        })
    }

    /// True if the group has a Workload, and has pods now or has had some.
    fn is_in_use(&self) -> bool {
        self.workload().is_some_and(|workload| !self.members.is_empty() || has_had_pods(workload))
    }

    fn owners(&self, workload: &Workload) -> impl Iterator<Item = &'a Job> {
        self.members.iter().copied().filter(|pod| pod.owns(workload))
    }

    fn live(&self) -> impl Iterator<Item = &'a Job> {
        self.members.iter().copied().filter(|pod| is_live(pod))
    }

    fn waiting(&self) -> impl Iterator<Item = &'a Job> {
        self.live().filter(|pod| !is_started(pod))
    }

    fn is_prebuilt(&self) -> bool {
        self.live().any(|pod| self.awaits_prebuilt(pod))
    }

    /// True if someone else creates the Workload that a pod names.
    fn awaits_prebuilt(&self, pod: &Job) -> bool {
        pod.is_prebuilt() && self.replica.is_none()
    }

    /// True if the group is queued and started with this pod alone.
    fn has_fast_admission(&self, pod: &Job) -> bool {
        pod.meta.annotation_is_true(keys::GROUP_FAST)
            || self.replica.is_some_and(Replica::starts_leader_first)
    }

    /// Returns the StatefulSet whose pods these are, if it is in this cluster.
    fn stateful_set(&self) -> Option<&'a StatefulSet> {
        self.jobs.stateful_sets.of(&self.members.first()?.workload)
    }

    /// Returns how many pods a StatefulSet wants now. A worker has only the pods, so its manager annotates the offer.
    fn replicas(&self) -> Option<usize> {
        let annotated = || self.stored?.meta.annotation(keys::REPLICAS)?.parse().ok();
        let orphans = || self.is_orphaned().then(|| self.live().count());
        let wanted = self.stateful_set().map(|set| set.replicas.min(MAX_PODS));
        wanted.or_else(annotated).or_else(orphans).filter(|_| self.is_serving)
    }

    /// Returns how many pods the group has in all. A StatefulSet's pod says how many there were when it was created.
    fn size_for(&self, pod: &Job) -> Option<usize> {
        self.stateful_set().map(|set| set.replicas.clamp(1, MAX_PODS)).or_else(|| pod.group_size())
    }

    /// True if the group's StatefulSet was deleted with `--cascade=orphan`, so that no pod will be replaced.
    fn is_orphaned(&self) -> bool {
        let is_of_stateful_set = |pod: &Job| {
            !pod.is_prebuilt() && pod.meta.annotation(keys::SUSPENDING_PARENT) == Some(STATEFUL_SETS)
        };
        self.stored.is_some_and(|workload| !has_parent(workload)) && self.live().any(is_of_stateful_set)
    }

    /// Returns the admission gates of all waiting pods, as one value of the annotation.
    fn gated_by(&self) -> Option<String> {
        if let Some(replica) = self.replica {
            return replica.set().gated_by().map(String::from);
        }
        let mut gates =
            BTreeSet::from_iter(self.waiting().flat_map(|pod| admission_gates::names(pod.gated_by())));
        if let Some(set) = self.stateful_set() {
            gates.retain(|gate| admission_gates::names(set.gated_by.as_deref()).any(|name| name == *gate));
        }
        (!gates.is_empty()).then(|| Vec::from_iter(gates).join(","))
    }
}

/// False for an offer or a prebuilt Workload whose pods are yet to come. The owner references alone would not tell,
/// since deleting a pod with `--cascade=orphan` removes its reference.
fn has_had_pods(Workload { meta, .. }: &Workload) -> bool {
    meta.annotation_is_true(keys::ADOPTED) || !meta.co_owners.is_empty()
}

/// True if a StatefulSet, a LeaderWorkerSet or a manager is in charge of the Workload.
fn has_parent(workload: &Workload) -> bool {
    owning_set(workload).is_some() || is_from_manager(&workload.meta)
}

/// A group with its state. It reports to the scheduler, and warns the pods that cannot be queued or started.
pub struct EvaluatedGroup<'a> {
    pub group: PodGroup<'a>,
    pub state: &'a PodGroupState,
}

impl WorkloadOwner for EvaluatedGroup<'_> {
    fn report(&self, writer: &Writer, now: Timestamp) -> Option<JobReport> {
        let Self { group, state } = self;
        let workload = group.workload().filter(|_| group.is_in_use())?;
        if workload.status.is_finished() {
            return Some(JobReport::Deleted);
        }
        let needs_quota = |pod: &Job| {
            let awaits_deletion = is_live(pod) && state.membership(pod) == Some(Membership::WorkloadDeleted);
            uses_quota(pod, now) || awaits_deletion || writer.is_busy(&pod.object())
        };
        let is_copy = is_from_manager(&workload.meta) || group.live().any(|pod| pod.runs == Runs::Here);
        Some(JobReport::Present {
            runs: if is_copy { Runs::Here } else { Runs::Anywhere },
            constraints: group.live().find_map(|pod| pod.constraints.clone()),
            stopped: !group.owners(workload).any(needs_quota),
            ended: state.ending.clone(),
            progress: state.progress.clone(),
        })
    }

    fn workload_write(&self, _writer: &Writer) -> Option<Write> {
        self.group.sync_workload(self.state)
    }

    /// Warns only the first few waiting pods, and the first few that are unmatched.
    fn reconcile(&self, warnings: &mut Warnings, writer: &mut Writer, now: Timestamp) -> Option<Timestamp> {
        let Self { group, state } = self;
        let mut timers = Vec::from_iter(group.members.iter().filter_map(|pod| pod.member.as_ref()?.stuck_at));
        timers.extend(state.abandoned_at().into_iter().chain(group.expires_at()));
        let group_warning = self.group_warning();
        let unmatched = group.waiting().filter(|pod| state.membership(pod) == Some(Membership::Unmatched));
        for pod in group.waiting().take(MAX_OWNERS_NOTIFIED).chain(unmatched.take(MAX_OWNERS_NOTIFIED)) {
            let warning = match state.membership(pod) {
                Some(Membership::Unmatched) => Some(warnings::not_in_workload()),
                Some(Membership::Runnable) => self.start_warning(pod),
                _ => group_warning.clone(),
            };
            match after(pod.meta.created, WARNING_DELAY) {
                due if warning.is_some() && now < due => timers.push(due),
                _ => warnings.set(pod, warning, writer),
            }
        }
        timers.into_iter().filter(|time| now < *time).min()
    }
}

impl EvaluatedGroup<'_> {
    /// Returns why the group cannot have a Workload, if it cannot.
    fn group_warning(&self) -> Option<Reason> {
        let first = self.group.waiting().next()?;
        match self.group.stored {
            None if self.group.awaits_prebuilt(first) => warnings::prebuilt_workload_not_found(first),
            None => self.group.workload_spec().err(),
            Some(_) => self.group.workload().is_none().then(|| warnings::workload_name_conflict(first)),
        }
    }

    /// Returns why a pod of an admitted group cannot start, if it cannot.
    fn start_warning(&self, pod: &Job) -> Option<Reason> {
        let workload = self.group.workload().filter(|workload| workload.status.is_admitted())?;
        match podset_info::conflict(pod, workload, self.group.cache) {
            Some(conflict) => Some(Reason::new(conflict.reason, conflict.message)),
            None => warnings::scheduling_gated(pod, workload),
        }
    }
}
