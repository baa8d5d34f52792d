//! Builds the pod sets of a Workload from a group's waiting pods, with one pod set for each role.

use std::collections::BTreeMap;

use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use roadstead_model::messages::Reason;

use super::role_pods::RolePods;
use super::{MAX_PODS, PodGroup};
use crate::jobs::Job;
use crate::jobs::pod_sets::MAX_POD_SETS;
use crate::jobs::warnings::invalid_job;

impl<'a> PodGroup<'a> {
    /// Returns the first waiting pod and the pod sets, or why the waiting pods do not form a group yet.
    pub(super) fn compose(&self) -> Result<(&'a Job, Vec<PodSet>), Reason> {
        let (first, pods) = self.initial_pods()?;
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
        let multiplier = first.group_size().unwrap_or(1) / pods.len();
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
        let total = first.group_size().ok_or_else(invalid)?;
        let needed = if first.meta.annotation_is_true(keys::GROUP_FAST) { 1 } else { total };
        let pods = Vec::from_iter(self.waiting().take(needed));
        let differs = |pod: &&&Job| pod.group_size() != Some(total) || pod.queue_name() != first.queue_name();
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
}

fn error<T>(message: String) -> Result<T, Reason> {
    Err(Reason::new("ErrWorkloadCompose", message))
}
