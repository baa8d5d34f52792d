//! Pod groups: many pods that share one Workload.
//!
//! Each pod goes through the same life cycle as any job. What a group adds is the `Roll`, which says which of
//! its pods its Workload covers. A pod is *enrolled* once it is among the Workload's owners, and only then may
//! start. A Workload that no longer describes its group is finished, and replaced.

mod member;
mod roll;
mod workload;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use roadstead_api::quantity::ResourceList;
use roadstead_engine::Runs;

pub use self::member::{MOST_PODS, Member, size};
pub use self::roll::{Roll, Standing};
use super::workload::cannot_be_queued;
use super::{Job, Jobs, pod_sets};
use crate::admission::{Declared, Workload};
use crate::cluster::Kind;
use crate::model::words::Words;

pub struct Group<'a> {
    /// In the order in which they get a seat.
    members: Vec<&'a Job>,
    /// The Workload that has the group's name. It may be someone else's, or an earlier group's.
    named: Option<&'a Workload>,
    jobs: &'a Jobs,
    declared: &'a Declared,
}

fn is_live(pod: &Job) -> bool {
    !pod.meta.deleting && pod.ended.is_none()
}

/// Whether it has been let run, here or on a worker, and has not ended.
fn is_under_way(pod: &Job) -> bool {
    pod.ended.is_none() && (!pod.suspended || pod.active || pod.in_doubt)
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

/// How a pod that has succeeded is recorded in `keys::DEPARTED`.
fn token(pod: &Job) -> String {
    format!("{}={}", role(pod), &pod.meta.uid[..pod.meta.uid.floor_char_boundary(13)])
}

fn departed(Workload { meta, .. }: &Workload) -> BTreeSet<&str> {
    meta.annotation(keys::DEPARTED).unwrap_or_default().split(',').filter(|token| !token.is_empty()).collect()
}

/// A pod set, ready to be compared with many pods.
struct Role<'a> {
    pod_set: &'a PodSet,
    request: Option<ResourceList>,
}

impl<'a> Role<'a> {
    fn new(pod_set: &'a PodSet) -> Self {
        Self { pod_set, request: member::request(pod_set) }
    }

    /// A pod's role is only an annotation, so its request has to bear it out.
    fn covers(&self, pod: &Job, declared: &Declared) -> bool {
        let same_request =
            self.request.is_some() && pod.member.as_ref().is_some_and(|it| it.request == self.request);
        role(pod) == self.pod_set.name && (same_request || pod.fits(self.pod_set, &declared.pricing))
    }
}

impl<'a> Group<'a> {
    /// `None` if no pod and no Workload says that there is a group of this name.
    pub fn of(
        claimants: impl Iterator<Item = &'a Job>,
        named: Option<&'a Workload>,
        jobs: &'a Jobs,
        declared: &'a Declared,
    ) -> Option<Self> {
        let mut members: Vec<_> = claimants.filter(|job| job.member.is_some()).collect();
        let enrolled = |pod: &Job| named.is_some_and(|workload| pod.owns(workload));
        members
            .sort_by_cached_key(|pod| (!enrolled(pod), !is_under_way(pod), pod.meta.created, &pod.meta.key));
        let exists = !members.is_empty() || named.is_some_and(|workload| workload.meta.says(keys::IS_GROUP));
        exists.then_some(Self { members, named, jobs, declared })
    }

    /// The Workload of its name, if that is one for pods.
    pub fn workload(&self) -> Option<&'a Workload> {
        self.named.filter(|Workload { meta, .. }| {
            let adoptable = self.is_prebuilt() && meta.label(keys::JOB_UID).is_none();
            meta.controller.is_none() && (meta.says(keys::IS_GROUP) || adoptable)
        })
    }

    /// Whether its Workload is more than an offer, or one made by hand, whose pods are yet to come.
    pub fn has_had_pods(&self) -> bool {
        self.workload()
            .is_some_and(|workload| !self.members.is_empty() || !workload.meta.co_owners.is_empty())
    }

    fn live(&self) -> impl Iterator<Item = &'a Job> {
        self.members.iter().copied().filter(|pod| is_live(pod))
    }

    fn waiting(&self) -> impl Iterator<Item = &'a Job> {
        self.live().filter(|pod| !is_under_way(pod))
    }

    fn is_prebuilt(&self) -> bool {
        self.live().any(|pod| pod.prebuilt)
    }

    fn says(&self, key: &str) -> bool {
        self.members.iter().any(|pod| pod.meta.says(key))
    }

    fn is_serving(&self) -> bool {
        let said = |Workload { meta, .. }: &Workload| {
            meta.says(keys::GROUP_SERVING)
                || meta.co_owners.values().any(|owner| owner.is_a(Kind::STATEFUL_SET))
        };
        self.says(keys::GROUP_SERVING) || self.named.is_some_and(said)
    }

    fn runs(&self) -> Runs {
        let is_offer = self.named.is_some_and(|workload| workload.meta.label(keys::ORIGIN).is_some());
        let has_copies = self.live().any(|pod| pod.runs == Runs::Here);
        if is_offer || has_copies { Runs::Here } else { Runs::Anywhere }
    }

    /// The pod sets of the pods that wait, with the first of them; or why they make no group yet.
    fn compose(&self) -> Result<(&'a Job, Vec<PodSet>), Words> {
        let problem = |message| Words::new("ErrWorkloadCompose", message);
        let first = self.waiting().next().ok_or_else(|| problem("No pod of its group waits.".into()))?;
        let terms = |pod: &'a Job| (pod.member.as_ref().and_then(|member| member.size), pod.queue_name());
        let sizeless = || cannot_be_queued(format!("{}: must be from 1 to {MOST_PODS}", keys::GROUP_SIZE));
        let size = terms(first).0.ok_or_else(sizeless)?;
        let (needed, each) = if first.meta.says(keys::GROUP_FAST) { (1, size) } else { (size, 1) };
        let pods: Vec<_> = self.waiting().take(needed).collect();
        let pair = |other: &Job| format!("Pods {:?} and {:?}", first.meta.key.name(), other.meta.key.name());
        if let Some(other) = pods.iter().find(|pod| terms(pod) != terms(first)) {
            let keys = format!("{} or {}", keys::QUEUE_NAME, keys::GROUP_SIZE);
            return Err(problem(format!("{} of its group differ in {keys}: make them agree.", pair(other))));
        } else if pods.len() < needed {
            let name = first.workload.name();
            return Err(problem(format!(
                "Group {name:?} has {} of its {size} pods. Waiting for the rest.",
                pods.len()
            )));
        }
        let mut roles = BTreeMap::new();
        for pod in pods {
            let own = pod.pod_sets.first().ok_or_else(|| {
                cannot_be_queued(pod.flaw.as_ref().map(ToString::to_string).unwrap_or_default())
            })?;
            let (role, count) = roles.entry(&own.name).or_insert_with(|| (Role::new(own), 0));
            if !role.covers(pod, self.declared) {
                let name = pod.meta.key.name();
                return Err(problem(format!(
                    "Pod {name:?} asks for more than others with its {}: leave that out.",
                    keys::ROLE
                )));
            }
            *count += each;
        }
        if roles.len() > pod_sets::LIMIT {
            return Err(problem(format!(
                "Its group has {} kinds of pod, but the most is {}.",
                roles.len(),
                pod_sets::LIMIT
            )));
        }
        let pod_set = |(role, count): (Role, usize)| PodSet {
            count: count.try_into().unwrap_or(i32::MAX),
            ..role.pod_set.clone()
        };
        Ok((first, roles.into_values().map(pod_set).collect()))
    }
}
