//! Pod groups: many pods that share one Workload.
//!
//! Each pod goes through the same life cycle as any job. What a group adds is the `Roll`, which says which of
//! its pods its Workload covers. A pod is *enrolled* once it is among the Workload's owners, and only then
//! may start. A Workload that no longer describes its group is finished, and replaced.

mod compose;
mod ending;
mod eviction;
mod member;
mod role_pods;
mod state;
mod workload;

use std::collections::BTreeSet;

use jiff::Timestamp;
use roadstead_api::{admission_gates, keys};
use roadstead_engine::Runs;
use roadstead_model::cluster::Kind;

pub use self::member::{MOST_PODS, Member, size};
pub use self::state::{Membership, PodGroupState};
use super::stateful_sets::StatefulSet;
use super::{Job, Jobs, STATEFUL_SETS};
use crate::config_cache::ConfigCache;
use crate::workloads::Workload;

pub struct PodGroup<'a> {
    /// In the order in which they get a seat.
    members: Vec<&'a Job>,
    /// The Workload that has the group's name. It may be someone else's, or an earlier group's.
    named: Option<&'a Workload>,
    serving: bool,
    jobs: &'a Jobs,
    cache: &'a ConfigCache,
}

fn is_live(pod: &Job) -> bool {
    !pod.meta.deleting && pod.ended.is_none()
}

/// Whether it has been let run, here or on a worker, and has not ended.
fn is_under_way(pod: &Job) -> bool {
    pod.ended.is_none() && (!pod.is_suspended() || pod.active || pod.in_doubt)
}

fn occupies_quota(pod: &Job, now: Timestamp) -> bool {
    is_under_way(pod) && pod.member.as_ref().and_then(|member| member.overdue_at).is_none_or(|at| now < at)
}

/// Without the finalizer it is left over from an earlier group of this name, or has been counted already.
fn has_succeeded(pod: &Job) -> bool {
    pod.ended.as_ref().is_some_and(|end| end.reason == "Succeeded") && pod.meta.has_finalizer(keys::MANAGED)
}

fn role(pod: &Job) -> &str {
    pod.pod_sets.first().map_or("", |pod_set| &pod_set.name)
}

/// How a pod that has succeeded is recorded in `keys::DEPARTED`: briefly, since there may be thousands.
fn token(pod: &Job, workload: &Workload) -> Option<String> {
    let pod_set = workload.spec.pod_sets.iter().position(|pod_set| pod_set.name == role(pod))?;
    Some(format!("{pod_set}={}", &pod.meta.uid[..pod.meta.uid.floor_char_boundary(13)]))
}

/// If not, it is an offer, or one made by hand, whose pods are yet to come. Its owners alone would not tell,
/// since deleting a pod with `--cascade=orphan` takes the reference away.
fn has_had_pods(Workload { meta, .. }: &Workload) -> bool {
    meta.annotation_is_true(keys::ADOPTED) || !meta.co_owners.is_empty()
}

fn departed(Workload { meta, .. }: &Workload) -> BTreeSet<&str> {
    meta.annotation(keys::DEPARTED).unwrap_or_default().split(',').filter(|token| !token.is_empty()).collect()
}

impl<'a> PodGroup<'a> {
    /// `None` if no pod and no Workload says that there is a group of this name.
    pub fn of(
        claimants: impl Iterator<Item = &'a Job>,
        named: Option<&'a Workload>,
        jobs: &'a Jobs,
        cache: &'a ConfigCache,
    ) -> Option<Self> {
        let mut members: Vec<_> = claimants
            .filter(|job| job.member.is_some() && named.is_none_or(|it| job.is_meant_for(it)))
            .collect();
        let enrolled = |pod: &Job| named.is_some_and(|workload| pod.owns(workload));
        members
            .sort_by_cached_key(|pod| (!enrolled(pod), !is_under_way(pod), pod.meta.created, &pod.meta.key));
        let says = |key| named.is_some_and(|workload| workload.meta.annotation_is_true(key));
        // That is all that marks the Workload of a StatefulSet that Kueue made.
        let has_parent =
            |it: &Workload| it.meta.co_owners.values().any(|owner| owner.is_a(Kind::STATEFUL_SET));
        let serving = says(keys::GROUP_SERVING)
            || members.iter().any(|pod| pod.meta.annotation_is_true(keys::GROUP_SERVING))
            || named.is_some_and(has_parent);
        (!members.is_empty() || says(keys::IS_GROUP)).then_some(Self { members, named, serving, jobs, cache })
    }

    /// The Workload of its name, if that is one for pods.
    pub fn workload(&self) -> Option<&'a Workload> {
        self.named.filter(|Workload { meta, .. }| {
            let adoptable = self.is_prebuilt() && meta.label(keys::JOB_UID).is_none();
            meta.controller.is_none() && (meta.annotation_is_true(keys::IS_GROUP) || adoptable)
        })
    }

    /// Whether its Workload has pods to answer for, or has had.
    pub fn is_peopled(&self) -> bool {
        self.workload().is_some_and(|workload| !self.members.is_empty() || has_had_pods(workload))
    }

    fn live(&self) -> impl Iterator<Item = &'a Job> {
        self.members.iter().copied().filter(|pod| is_live(pod))
    }

    fn waiting(&self) -> impl Iterator<Item = &'a Job> {
        self.live().filter(|pod| !is_under_way(pod))
    }

    /// The StatefulSet whose pods these are, if it is in this cluster.
    fn stateful_set(&self) -> Option<&'a StatefulSet> {
        self.jobs.stateful_sets.of(&self.members.first()?.workload)
    }

    /// How many pods a StatefulSet wants now. Its manager tells a worker, which has only the pods.
    fn replicas(&self) -> Option<usize> {
        let told = || self.named?.meta.annotation(keys::REPLICAS)?.parse().ok();
        let orphans = || self.is_orphaned().then(|| self.live().count());
        self.stateful_set().map(|set| set.replicas).or_else(told).or_else(orphans).filter(|_| self.serving)
    }

    /// Whether its StatefulSet was deleted with `--cascade=orphan`, so that no pod of it will be replaced.
    fn is_orphaned(&self) -> bool {
        let is_of_a_set = |pod: &Job| {
            !pod.is_prebuilt() && pod.meta.annotation(keys::SUSPENDING_PARENT) == Some(STATEFUL_SETS)
        };
        let is_unowned = |Workload { meta, .. }: &Workload| {
            meta.label(keys::ORIGIN).is_none()
                && !meta.co_owners.values().any(|it| it.is_a(Kind::STATEFUL_SET))
        };
        self.named.is_some_and(is_unowned) && self.live().any(is_of_a_set)
    }

    /// The admission gates of all its pods that wait, as one value of the annotation.
    fn gated_by(&self) -> Option<String> {
        let mut gates =
            BTreeSet::from_iter(self.waiting().flat_map(|pod| admission_gates::names(pod.gated_by())));
        if let Some(set) = self.stateful_set() {
            gates.retain(|gate| admission_gates::names(set.gated_by.as_deref()).any(|it| it == *gate));
        }
        (!gates.is_empty()).then(|| Vec::from_iter(gates).join(","))
    }

    fn is_prebuilt(&self) -> bool {
        self.live().any(|pod| pod.is_prebuilt())
    }

    fn runs(&self) -> Runs {
        let is_offer = self.named.is_some_and(|workload| workload.meta.label(keys::ORIGIN).is_some());
        let has_copies = self.live().any(|pod| pod.runs == Runs::Here);
        if is_offer || has_copies { Runs::Here } else { Runs::Anywhere }
    }
}
