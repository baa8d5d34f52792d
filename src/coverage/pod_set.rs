//! The pods of one pod set of one Workload.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use jiff::Timestamp;
use roadstead_api::quantity::ResourceList;

use super::pod::{Demand, Gated};
use crate::admission::{Declared, Workload};
use crate::cluster::Key;
use crate::model::words::Words;

#[derive(Default)]
pub struct PodSetPods {
    pub name: String,
    /// The pods that the scheduler may bind, or has bound.
    pub running: HashSet<Key>,
    /// In the order in which they were seen.
    pub gated: IndexMap<Key, Gated>,
    /// The pods that the webhook has let through and the watch has not shown yet, by the ID of their request. Each
    /// expires, since the API server may refuse a pod after the webhook has answered.
    pub expected: HashMap<String, Timestamp>,
    /// The most that one of the running pods has requested.
    pub largest: ResourceList,
}

/// Why an admission does not cover a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uncovered {
    NotAdmitted,
    DeviceClaims,
    Oversized,
    Full,
}

impl PodSetPods {
    /// How many pods use the admission, or are about to.
    pub fn used(&self) -> usize {
        self.running.len() + self.expected.len() + self.gated.values().filter(|it| it.is_released).count()
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.gated.is_empty() && self.expected.is_empty()
    }
}

/// Whether a Workload's admission covers one more pod, beside `used` others of the pod set.
pub fn judge(
    pod: &Demand,
    used: usize,
    workload: Option<&Workload>,
    declared: &Declared,
) -> Result<(), Uncovered> {
    let workload = workload.filter(|it| lets_pods_start(it)).ok_or(Uncovered::NotAdmitted)?;
    let allowance = declared.allowance(workload, &pod.pod_set).ok_or(Uncovered::NotAdmitted)?;
    // A job that had its claims when it was admitted is one that Kueue or an earlier release started.
    let was_admitted_with_claims = || {
        workload.spec.pod_sets.iter().any(|it| it.name == pod.pod_set && it.template.has_resource_claims())
    };
    if pod.has_device_claims && !was_admitted_with_claims() {
        Err(Uncovered::DeviceClaims)
    } else if used >= allowance.pods {
        Err(Uncovered::Full)
    } else if !allowance.covers(&pod.request) {
        Err(Uncovered::Oversized)
    } else {
        Ok(())
    }
}

fn lets_pods_start(Workload { meta, status, .. }: &Workload) -> bool {
    status.is_admitted() && !status.is_evicted() && !meta.deleting
}

impl Uncovered {
    pub fn words(self, pod: &Key, Demand { workload, pod_set, .. }: &Demand) -> Words {
        let workload = workload.name();
        let (reason, cause) = match self {
            Self::NotAdmitted => (
                "NotAdmitted",
                format!("Workload {workload:?} holds no quota for pod set {pod_set:?}. If its job has ended or is gone, delete what made this pod."),
            ),
            Self::DeviceClaims => (
                "UnchargedDevices",
                "A webhook or an operator has given it spec.resourceClaims, and devices that are claimed cannot be charged to a queue. Ask for them in resources.limits instead.".into(),
            ),
            Self::Oversized => (
                "OversizedPod",
                format!("It requests more than Workload {workload:?} was admitted with for each pod of {pod_set:?}. It starts once the queue has quota for the difference."),
            ),
            Self::Full => (
                "PodSetFull",
                format!("As many pods of {pod_set:?} run already as Workload {workload:?} has quota for. It starts when one of them ends."),
            ),
        };
        Words::new(reason, format!("Pod {:?} is gated. {cause}", pod.name()))
    }
}
