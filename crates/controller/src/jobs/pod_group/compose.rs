//! From pods that wait to the pod sets of a Workload.

use std::collections::BTreeMap;

use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use roadstead_model::messages::Reason;

use super::role_pods::RolePods;
use super::{MOST_PODS, PodGroup};
use crate::jobs::warnings::cannot_be_queued;
use crate::jobs::{Job, pod_sets};

fn problem(message: String) -> Reason {
    Reason::new("ErrWorkloadCompose", message)
}

fn size(pod: &Job) -> Option<usize> {
    pod.member.as_ref()?.size
}

impl<'a> PodGroup<'a> {
    /// The pod sets of the pods that wait, with the first of them; or why they make no group yet.
    pub(super) fn compose(&self) -> Result<(&'a Job, Vec<PodSet>), Reason> {
        let (first, pods) = self.founders()?;
        let mut benches = BTreeMap::new();
        for pod in &pods {
            let flaw = || cannot_be_queued(pod.flaw.as_ref().map(ToString::to_string).unwrap_or_default());
            let own = pod.pod_sets.first().ok_or_else(flaw)?;
            let bench = benches.entry(&own.name).or_insert_with(|| RolePods::new(own));
            if !bench.covers(pod, self.cache) {
                let (name, role) = (pod.meta.key.name(), keys::ROLE);
                return Err(problem(format!(
                    "Pod {name:?} asks for more than others with its {role}: leave that out."
                )));
            }
            bench.seated.push(pod);
        }
        let (roles, most) = (benches.len(), pod_sets::LIMIT);
        if roles > most {
            return Err(problem(format!("Its group has {roles} kinds of pod, but the most is {most}.")));
        }
        let each_stands_for = size(first).unwrap_or(1) / pods.len();
        let pod_set = |bench: RolePods| PodSet {
            count: (bench.seated.len() * each_stands_for).try_into().unwrap_or(i32::MAX),
            ..bench.pod_set.clone()
        };
        Ok((first, benches.into_values().map(pod_set).collect()))
    }

    /// The pods that a new Workload would be made for, and the first of them.
    pub(super) fn founders(&self) -> Result<(&'a Job, Vec<&'a Job>), Reason> {
        let first = self.waiting().next().ok_or_else(|| problem("No pod of its group waits.".into()))?;
        let invalid = || cannot_be_queued(format!("{}: must be from 1 to {MOST_PODS}", keys::GROUP_SIZE));
        let total = size(first).ok_or_else(invalid)?;
        let needed = if first.meta.annotation_is_true(keys::GROUP_FAST) { 1 } else { total };
        let pods: Vec<_> = self.waiting().take(needed).collect();
        let terms = |pod: &Job| format!("{} pods in queue {:?}", size(pod).unwrap_or(0), pod.queue_name());
        if let Some(other) =
            pods.iter().find(|pod| (size(pod), pod.queue_name()) != (Some(total), first.queue_name()))
        {
            let [one, other] =
                [first, other].map(|pod| format!("Pod {:?} has it as {}", pod.meta.key.name(), terms(pod)));
            return Err(problem(format!("The pods of its group have to agree. {one}. {other}.")));
        } else if pods.len() < needed {
            let (name, present) = (first.workload.name(), pods.len());
            return Err(problem(format!(
                "Group {name:?} has {present} of its {total} pods. Waiting for the rest."
            )));
        }
        Ok((first, pods))
    }
}
