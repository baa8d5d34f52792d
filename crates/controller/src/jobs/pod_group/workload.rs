//! Composes a group's Workload, with a pod set for each role, and keeps its owners and succeeded pods up to date.
//!
//! An eviction deletes the pods, and the garbage collector would then delete the Workload that they own. The group
//! would lose its place in the queue, its backoff and its count of attempts. So the Workload's LocalQueue becomes one
//! of its owners, until the group is whole again.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::kueue::condition::{EVICTED, FINISHED};
use roadstead_api::kueue::{PodSet, WorkloadSpec};
use roadstead_model::cluster::{Kind, Lane, Owner, Write};
use roadstead_model::messages::Reason;
use serde_json::{Value, json};

use super::member::{RolePods, departure_entry, has_succeeded};
use super::{MAX_PODS, Membership, PodGroup, PodGroupState, has_parent};
use crate::jobs::leader_worker_set::Replica;
use crate::jobs::pod_sets::MAX_POD_SETS;
use crate::jobs::warnings::invalid_job;
use crate::jobs::workload::{admission_gates_patch, update_admission_gates};
use crate::jobs::{Job, is_from_manager};
use crate::workloads::{OUT_OF_SYNC, OWNER_NOT_FOUND, Workload, after};

/// How long after an eviction a Workload is kept for a group that has no pods.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);

impl<'a> PodGroup<'a> {
    pub(super) fn sync_workload(&self, state: &PodGroupState) -> Option<Write> {
        if self.stored.is_none() {
            return self.create();
        }
        let workload = self.workload().filter(|workload| !workload.meta.deleting)?;
        if workload.status.is_finished() {
            return self.delete_finished(workload).or_else(|| remove_queue_owner(workload));
        } else if state.has_expired {
            return Some(Write::delete(Lane::Cleanup, &workload.meta));
        } else if state.ending.is_some() {
            return None;
        }
        let pods = self.update_owners(workload, state).or_else(|| self.record_departures(workload, state));
        pods.or_else(|| {
            let first = self.live().find(|pod| pod.owns(workload) && !self.awaits_prebuilt(pod))?;
            let gates = update_admission_gates(workload, self.gated_by().as_deref());
            gates.or_else(|| {
                self.jobs.update_priority_class(self.replica.map_or(first, Replica::set), workload)
            })
        })
    }

    /// Returns the first waiting pod, and the spec of a Workload for the waiting pods.
    pub(super) fn workload_spec(&self) -> Result<(&'a Job, WorkloadSpec), Reason> {
        let (first, pod_sets) = self.compose()?;
        let spec = self.jobs.workload_spec(self.replica.map_or(first, Replica::set))?;
        Ok((first, WorkloadSpec { pod_sets, queue_name: first.queue_name().into(), ..spec }))
    }

    fn create(&self) -> Option<Write> {
        let (first, spec) = self.workload_spec().ok().filter(|_| !self.is_prebuilt())?;
        // With only pods as its owners, the Workload would be garbage-collected the moment that the last pod restarts.
        let stateful_set = || first.meta.controller.clone().filter(|parent| parent.is_a(Kind::STATEFUL_SET));
        let parent = self.replica.map(Replica::owner).or_else(stateful_set);
        let (_, pods) = self.initial_pods().ok()?;
        let mut metadata = self.ownership(parent.map(Owner::non_controller), pods.iter().copied());
        json_patch::merge(&mut metadata, &admission_gates_patch(self.gated_by().as_deref()));
        json_patch::merge(&mut metadata, &self.replica.map_or(json!({}), Replica::workload_metadata));
        let described_by = Vec::from_iter(self.replica.map(Replica::set).into_iter().chain(pods));
        self.jobs.create_workload(&first.workload, first, &described_by, &spec, &metadata)
    }

    /// Returns the metadata that makes a Workload this group's, with `others` and `pods` as its owners.
    fn ownership(
        &self,
        others: impl IntoIterator<Item = Owner>,
        pods: impl Iterator<Item = &'a Job>,
    ) -> Value {
        let owners =
            others.into_iter().chain(pods.map(|pod| Owner::new(Kind::POD, &pod.meta).non_controller()));
        let serving = self.is_serving.then_some(keys::GROUP_SERVING);
        let annotations = serving.into_iter().chain([keys::IS_GROUP, keys::ADOPTED]).map(|key| (key, "true"));
        json!({"annotations": Value::from_iter(annotations), "ownerReferences": Vec::from_iter(owners)})
    }

    /// Deletes a finished Workload if waiting pods need its name for a new Workload, or if its replica has gone.
    fn delete_finished(&self, workload @ Workload { meta, status, .. }: &Workload) -> Option<Write> {
        let is_obsolete =
            [OUT_OF_SYNC, OWNER_NOT_FOUND].contains(&&*status.conditions.get_if_true(FINISHED)?.reason);
        if self.replica.is_some() && self.members.is_empty() {
            return Some(Write::delete(Lane::Cleanup, meta));
        }
        let pod =
            self.waiting().find(|pod| !self.awaits_prebuilt(pod) && (is_obsolete || !pod.owns(workload)))?;
        let message = format!("Deleted Workload {}, which is finished.", meta.key.name());
        Some(Write::delete(Lane::Intake, meta).with_events([pod.event("DeletedWorkload", &message)]))
    }

    /// Adds new pods to the Workload's owners, and adds or removes the LocalQueue. Deleted pods are dropped in passing.
    fn update_owners(&self, workload: &Workload, state: &PodGroupState) -> Option<Write> {
        let is_covered =
            |pod| matches!(state.membership(pod), Some(Membership::Assigned | Membership::Runnable));
        let has_new_pods = self.members.iter().any(|pod| is_covered(pod) && !pod.owns(workload));
        (has_new_pods || self.is_in_use() && self.queue_owner_is_outdated(workload)).then_some(())?;
        let is_other = |owner: &&Owner| !owner.is_a(Kind::POD) && !owner.is_a(Kind::LOCAL_QUEUE);
        let others = workload.meta.co_owners.values().filter(is_other).cloned();
        let others = others.chain(self.queue_owner(workload));
        let pods = self.members.iter().copied().filter(|pod| is_covered(pod) || pod.owns(workload));
        Some(Write::merge(Lane::Lifecycle, &workload.meta, json!({"metadata": self.ownership(others, pods)})))
    }

    /// Records the succeeded pods that are being deleted, so that they still count towards the group's completion.
    fn record_departures(&self, workload: &Workload, state: &PodGroupState) -> Option<Write> {
        let is_departing =
            |pod: &Job| pod.meta.deleting && has_succeeded(pod) && state.membership(pod).is_some();
        let departing = self.members.iter().filter(|pod| is_departing(pod));
        let new = BTreeSet::from_iter(departing.filter_map(|pod| departure_entry(pod, workload)));
        let all = Vec::from_iter(departures(workload).into_iter().chain(new.iter().map(String::as_str)));
        let patch = json!({"metadata": {"annotations": {keys::SUCCEEDED_PODS: all.join(",")}}});
        (!new.is_empty()).then(|| Write::merge(Lane::Lifecycle, &workload.meta, patch))
    }

    /// Returns the first waiting pod and the pod sets, or why the waiting pods do not form a group yet.
    pub(super) fn compose(&self) -> Result<(&'a Job, Vec<PodSet>), Reason> {
        let (first, pods) = self.initial_pods()?;
        if let Some(replica) = self.replica {
            return Ok((
                first,
                replica.pod_sets(&Vec::from_iter(self.waiting()), &self.cache.effective_requests),
            ));
        }
        let mut roles = BTreeMap::new();
        for pod in &pods {
            let invalid = || pod.pod_set_error.as_ref().map_or_else(|| invalid_job(""), invalid_job);
            let pod_set = pod.pod_sets.first().ok_or_else(invalid)?;
            let role = roles.entry(&pod_set.name).or_insert_with(|| RolePods::new(pod_set));
            if !role.covers(pod, self.cache) {
                let (name, key) = (pod.meta.key.name(), keys::ROLE);
                return error(format!(
                    "Pod {name:?} asks for more than others with its {key}: remove that annotation."
                ));
            }
            role.assigned.push(pod);
        }
        if roles.len() > MAX_POD_SETS {
            let count = roles.len();
            return error(format!("The group has {count} kinds of pod, but the most is {MAX_POD_SETS}."));
        }
        // With fast admission, the first pod stands for the whole group.
        let multiplier = self.size_for(first).unwrap_or(1) / pods.len();
        let pod_set = |role: RolePods| PodSet {
            count: (role.assigned.len() * multiplier).try_into().unwrap_or(i32::MAX),
            ..role.pod_set.clone()
        };
        Ok((first, roles.into_values().map(pod_set).collect()))
    }

    /// Returns the first waiting pod, and all the pods that a new Workload would be created for.
    pub(super) fn initial_pods(&self) -> Result<(&'a Job, Vec<&'a Job>), Reason> {
        let Some(first) = self.waiting().next() else {
            return error("No pod of the group is waiting.".into());
        };
        let invalid = || invalid_job(format!("{}: must be from 1 to {MAX_PODS}", keys::GROUP_SIZE));
        let total = self.size_for(first).ok_or_else(invalid)?;
        let needed = if self.has_fast_admission(first) { 1 } else { total };
        let pods = Vec::from_iter(self.waiting().take(needed));
        let differs =
            |pod: &&&Job| self.size_for(pod) != Some(total) || pod.queue_name() != first.queue_name();
        if let Some(other) = pods.iter().find(differs) {
            let [first, other] = [first, other].map(|pod| {
                let (name, size) = (pod.meta.key.name(), pod.group_size().unwrap_or(0));
                format!("Pod {name:?} says {size} pods in queue {:?}", pod.queue_name())
            });
            return error(format!(
                "The pods of a group have to agree on its size and queue. {first}. {other}."
            ));
        } else if pods.len() < needed {
            let (name, present) = (first.workload.name(), pods.len());
            return error(format!("Group {name:?} has {present} of its {total} pods. Waiting for the rest."));
        }
        Ok((first, pods))
    }

    /// True if an eviction is deleting the group's pods, or has deleted them and they are not all back.
    pub(super) fn awaits_new_pods(&self, workload @ Workload { status, .. }: &Workload) -> bool {
        let is_in_fleet = status.placed_on().is_some() || self.cache.fleet_of_workload(workload).is_some();
        let is_stopping_here = status.reservation().is_some() && !is_in_fleet;
        needs_keeping(workload) && is_stopping_here || is_kept_by_queue(workload) && self.compose().is_err()
    }

    /// Returns the LocalQueue's owner reference, if the Workload needs it. The offer of a serving group always does, to
    /// last between two pods, since the StatefulSet is at home.
    pub(super) fn queue_owner(&self, workload @ Workload { meta, spec, .. }: &Workload) -> Option<Owner> {
        let is_needed = self.is_serving && is_from_manager(meta) || self.awaits_new_pods(workload);
        let queue = self.cache.local_queues.get(&meta.key.sibling(&spec.queue_name)).filter(|_| is_needed)?;
        Some(Owner::new(Kind::LOCAL_QUEUE, &queue.meta).non_controller())
    }

    /// True if the LocalQueue has to be added to the Workload's owners, or removed from them.
    pub(super) fn queue_owner_is_outdated(&self, workload: &Workload) -> bool {
        let is_wanted = self.queue_owner(workload).is_some();
        is_wanted != has_queue_owner(workload) && (is_wanted || self.live().next().is_some())
    }

    /// Returns when the Workload of an evicted group that has no pods is deleted.
    pub(super) fn expires_at(&self) -> Option<Timestamp> {
        let workload = self.workload().filter(|_| self.live().next().is_none())?;
        let evicted =
            workload.status.conditions.get_if_true(EVICTED).filter(|_| self.awaits_new_pods(workload))?;
        Some(after(evicted.last_transition_time, KEPT_FOR))
    }
}

/// Returns the entries for the pods that have succeeded and were then deleted.
pub fn departures(Workload { meta, .. }: &Workload) -> BTreeSet<&str> {
    let entries = meta.annotation(keys::SUCCEEDED_PODS).unwrap_or_default();
    entries.split(',').filter(|entry| !entry.is_empty()).collect()
}

fn error<T>(message: String) -> Result<T, Reason> {
    Err(Reason::new("ErrWorkloadCompose", message))
}

fn needs_keeping(workload: &Workload) -> bool {
    workload.status.is_evicted() && !has_parent(workload)
}

fn has_queue_owner(workload: &Workload) -> bool {
    workload.meta.co_owners.values().any(|owner| owner.is_a(Kind::LOCAL_QUEUE))
}

pub(super) fn is_kept_by_queue(workload: &Workload) -> bool {
    needs_keeping(workload) && has_queue_owner(workload)
}

/// Lets a finished Workload be garbage-collected with its pods, or deletes it if the pods are deleted already.
pub(super) fn remove_queue_owner(workload @ Workload { meta, .. }: &Workload) -> Option<Write> {
    let others = Vec::from_iter(meta.co_owners.values().filter(|owner| !owner.is_a(Kind::LOCAL_QUEUE)));
    is_kept_by_queue(workload).then(|| match others.is_empty() {
        true => Write::delete(Lane::Cleanup, meta),
        false => Write::merge(Lane::Cleanup, meta, json!({"metadata": {"ownerReferences": others}})),
    })
}
