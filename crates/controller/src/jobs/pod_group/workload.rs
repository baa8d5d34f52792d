//! Making a group's Workload, and keeping its list of pods.

use std::collections::BTreeSet;

use roadstead_api::keys;
use roadstead_api::kueue::WorkloadSpec;
use roadstead_api::kueue::condition::FINISHED;
use roadstead_model::cluster::{Kind, Lane, MAX_OWNERS_NOTIFIED, Owner, Write};
use roadstead_model::messages::Reason;
use serde_json::{Value, json};

use super::eviction::stop_keeping;
use super::{Membership, PodGroup, PodGroupState, departed, has_succeeded, token};
use crate::jobs::Job;
use crate::jobs::reconciler::clash;
use crate::jobs::warnings::{gated_by_others, no_such_workload, not_in_workload, workload_taken};
use crate::jobs::workload::{follow_gates, with_gates};
use crate::workloads::{OUT_OF_SYNC, OWNER_GONE, Workload};

impl<'a> PodGroup<'a> {
    pub fn workload_write(&self, roll: &PodGroupState) -> Option<Write> {
        if self.named.is_none() {
            return self.create();
        }
        match self.workload().filter(|workload| !workload.meta.deleting)? {
            workload if workload.status.is_finished() => {
                self.make_way(workload).or_else(|| stop_keeping(workload))
            }
            workload if roll.has_expired => Some(Write::delete(Lane::Cleanup, &workload.meta)),
            _ if roll.ending.is_some() => None,
            workload => {
                let first = || self.live().find(|pod| pod.owns(workload) && !pod.is_prebuilt());
                let gates = || first().and_then(|_| follow_gates(workload, self.gated_by().as_deref()));
                (self.enrol(workload, roll).or_else(|| self.record_departures(workload, roll)))
                    .or_else(gates)
                    .or_else(|| self.jobs.relabelling(first()?, workload))
            }
        }
    }

    fn spec(&self) -> Result<(&'a Job, WorkloadSpec), Reason> {
        let (first, pod_sets) = self.compose()?;
        Ok((first, WorkloadSpec { pod_sets, ..self.jobs.workload_spec(first)? }))
    }

    fn create(&self) -> Option<Write> {
        let (first, spec) = self.spec().ok().filter(|_| !self.is_prebuilt())?;
        // With only its pods for owners, it would be collected the moment that the last is restarted.
        let parent = first.meta.controller.clone().filter(|parent| parent.is_a(Kind::STATEFUL_SET));
        let pods = self.founders().ok()?.1;
        let mut metadata = self.ownership(parent.map(Owner::shared), pods.iter().copied());
        json_patch::merge(&mut metadata, &with_gates(self.gated_by().as_deref()));
        self.jobs.creation(first, &pods, &spec, &metadata)
    }

    fn ownership(
        &self,
        others: impl IntoIterator<Item = Owner>,
        pods: impl Iterator<Item = &'a Job>,
    ) -> Value {
        let owners = others.into_iter().chain(pods.map(|pod| Owner::new(Kind::POD, &pod.meta).shared()));
        let serving = self.serving.then_some(keys::GROUP_SERVING);
        let marks = serving.into_iter().chain([keys::IS_GROUP, keys::ADOPTED]).map(|key| (key, "true"));
        json!({"annotations": Value::from_iter(marks), "ownerReferences": owners.collect::<Vec<_>>()})
    }

    /// Deletes a finished Workload whose name is needed for pods that it has no more to say about.
    fn make_way(&self, workload: &Workload) -> Option<Write> {
        let reason = &workload.status.conditions.holding(FINISHED)?.reason;
        let superseded = [OUT_OF_SYNC, OWNER_GONE].contains(&reason.as_str());
        let next = self.waiting().find(|pod| !pod.is_prebuilt() && (superseded || !pod.owns(workload)))?;
        let message = format!("Deleted Workload {}, which is finished.", workload.meta.key.name());
        Some(
            Write::delete(Lane::Intake, &workload.meta)
                .with_events([next.event("DeletedWorkload", &message)]),
        )
    }

    /// Pods that have gone are struck off in passing.
    fn enrol(&self, workload: &Workload, roll: &PodGroupState) -> Option<Write> {
        let is_seated =
            |pod: &Job| matches!(roll.membership(pod), Some(Membership::Seated | Membership::Cleared));
        let has_newcomers = self.members.iter().any(|pod| is_seated(pod) && !pod.owns(workload));
        (has_newcomers || self.is_peopled() && self.queue_owner_is_due(workload)).then_some(())?;
        let is_other = |owner: &&Owner| !owner.is_a(Kind::POD) && !owner.is_a(Kind::LOCAL_QUEUE);
        let others = workload.meta.co_owners.values().filter(is_other).cloned();
        let others = others.chain(self.queue_owner(workload));
        let pods = self.members.iter().copied().filter(|pod| is_seated(pod) || pod.owns(workload));
        Some(Write::merge(Lane::Lifecycle, &workload.meta, json!({"metadata": self.ownership(others, pods)})))
    }

    /// Lets a pod that has succeeded be deleted, and still count towards the end of its group.
    fn record_departures(&self, workload: &Workload, roll: &PodGroupState) -> Option<Write> {
        let is_leaving =
            |pod: &&&Job| pod.meta.deleting && has_succeeded(pod) && roll.membership(pod).is_some();
        let leaving: BTreeSet<_> =
            self.members.iter().filter(is_leaving).filter_map(|pod| token(pod, workload)).collect();
        let all = departed(workload).into_iter().chain(leaving.iter().map(String::as_str));
        let patch = json!({"metadata": {"annotations": {keys::DEPARTED: all.collect::<Vec<_>>().join(",")}}});
        (!leaving.is_empty()).then(|| Write::merge(Lane::Lifecycle, &workload.meta, patch))
    }

    /// The first few pods that wait, each with what keeps it from starting, if that is more than quota.
    pub fn complaints(&self, roll: &PodGroupState) -> Vec<(&'a Job, Option<Reason>)> {
        let of_all = match (self.waiting().next(), self.named, self.workload()) {
            (Some(first), None, _) if first.is_prebuilt() => no_such_workload(first),
            (Some(_), None, _) => self.spec().err(),
            (Some(first), Some(_), None) => Some(workload_taken(first)),
            _ => None,
        };
        let admitted = self.workload().filter(|workload| workload.status.is_admitted());
        let complaint = |pod: &Job| match roll.membership(pod) {
            Some(Membership::Stranger) => Some(not_in_workload()),
            Some(Membership::Cleared) => {
                let clash = clash(pod, admitted?, self.cache).map(|it| Reason::new(it.reason, it.message));
                clash.or_else(|| gated_by_others(pod, admitted?))
            }
            _ => of_all.clone(),
        };
        let strangers = self.waiting().filter(|pod| roll.membership(pod) == Some(&Membership::Stranger));
        let told = self.waiting().take(MAX_OWNERS_NOTIFIED).chain(strangers.take(MAX_OWNERS_NOTIFIED));
        told.map(|pod| (pod, complaint(pod))).collect()
    }
}
