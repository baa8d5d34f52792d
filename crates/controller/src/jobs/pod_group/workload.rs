//! Creates a group's Workload, and keeps the Workload's lists of owners and of succeeded pods up to date.

use std::collections::BTreeSet;

use roadstead_api::keys;
use roadstead_api::kueue::WorkloadSpec;
use roadstead_api::kueue::condition::FINISHED;
use roadstead_model::cluster::{Kind, Lane, Owner, Write};
use roadstead_model::messages::Reason;
use serde_json::{Value, json};

use super::eviction::remove_queue_owner;
use super::member::{departure_entry, has_succeeded};
use super::{Membership, PodGroup, PodGroupState};
use crate::jobs::Job;
use crate::jobs::workload::{admission_gates_patch, update_admission_gates};
use crate::workloads::{OUT_OF_SYNC, OWNER_NOT_FOUND, Workload};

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
            let first = self.live().find(|pod| pod.owns(workload) && !pod.is_prebuilt())?;
            let gates = update_admission_gates(workload, self.gated_by().as_deref());
            gates.or_else(|| self.jobs.update_priority_class(first, workload))
        })
    }

    /// Returns the first waiting pod, and the spec of a Workload for the waiting pods.
    pub(super) fn workload_spec(&self) -> Result<(&'a Job, WorkloadSpec), Reason> {
        let (first, pod_sets) = self.compose()?;
        Ok((first, WorkloadSpec { pod_sets, ..self.jobs.workload_spec(first)? }))
    }

    fn create(&self) -> Option<Write> {
        let (first, spec) = self.workload_spec().ok().filter(|_| !self.is_prebuilt())?;
        // With only pods as its owners, the Workload would be garbage-collected the moment that the last pod restarts.
        let parent = first.meta.controller.clone().filter(|parent| parent.is_a(Kind::STATEFUL_SET));
        let (_, pods) = self.initial_pods().ok()?;
        let mut metadata = self.ownership(parent.map(Owner::non_controller), pods.iter().copied());
        json_patch::merge(&mut metadata, &admission_gates_patch(self.gated_by().as_deref()));
        self.jobs.create_workload(first, &pods, &spec, &metadata)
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

    /// Deletes a finished Workload if waiting pods need its name for a new Workload.
    fn delete_finished(&self, workload @ Workload { meta, status, .. }: &Workload) -> Option<Write> {
        let is_obsolete =
            [OUT_OF_SYNC, OWNER_NOT_FOUND].contains(&&*status.conditions.get_if_true(FINISHED)?.reason);
        let pod = self.waiting().find(|pod| !pod.is_prebuilt() && (is_obsolete || !pod.owns(workload)))?;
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
}

/// Returns the entries for the pods that have succeeded and were then deleted.
pub fn departures(Workload { meta, .. }: &Workload) -> BTreeSet<&str> {
    meta.annotation(keys::SUCCEEDED_PODS)
        .unwrap_or_default()
        .split(',')
        .filter(|entry| !entry.is_empty())
        .collect()
}
