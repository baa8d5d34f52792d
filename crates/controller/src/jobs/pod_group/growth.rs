//! Asks for more quota for a StatefulSet that is scaled up while it runs.
//!
//! The request is a second Workload, the *growth*, which is scheduled as an elastic job's replacement slice is. It is
//! deleted once the group's own Workload has taken its admission (see `workloads::slices`).

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::{PodSet, ReclaimablePods, WorkloadSpec};
use roadstead_engine::Runs;
use roadstead_model::cluster::{Key, Kind, Lane, Owner, Write, Writer};
use serde_json::json;

use super::PodGroup;
use crate::jobs::Jobs;
use crate::jobs::owners::WorkloadOwner;
use crate::jobs::warnings::Warnings;
use crate::workloads::slices::{admitted_pods, is_granted, is_growth, unneeded_slice};
use crate::workloads::{JobProgress, JobReport, Scheduler, Workload, owning_set};

const SUFFIX: &str = "-growth";

/// The owner of a growth, which may not exist yet.
pub struct Growth<'a> {
    stored: Option<&'a Workload>,
    group: Option<PodGroup<'a>>,
}

impl<'a> PodGroup<'a> {
    /// Returns the group's Workload, and how many pods the group wants, if it runs and was admitted with fewer.
    fn shortfall(&self) -> Option<(&'a Workload, i32)> {
        let workload @ Workload { spec, status, .. } = self.workload()?;
        let [admitted] = status.assignments() else { return None };
        let replicas =
            self.replicas()?.try_into().ok().filter(|replicas| Some(*replicas) > admitted.count)?;
        (status.is_admitted() && !status.is_evicted() && spec.active).then_some((workload, replicas))
    }

    /// Returns the key of the growth, if the group needs one.
    pub fn growth_key(&self) -> Option<Key> {
        let key = &self.shortfall()?.0.meta.key;
        Some(key.sibling(&format!("{}{SUFFIX}", key.name())))
    }
}

impl<'a> Growth<'a> {
    pub fn of(key: &Key, jobs: &'a Jobs, scheduler: &'a Scheduler) -> Option<Self> {
        let (group, stored) = (key.sibling(key.name().strip_suffix(SUFFIX)?), scheduler.workload(key));
        stored.is_none_or(is_growth).then(|| Self { stored, group: PodGroup::of(&group, jobs, scheduler) })
    }

    fn shortfall(&self) -> Option<(&'a Workload, i32)> {
        self.group.as_ref()?.shortfall()
    }
}

/// Returns the spec of a growth. The count never falls, so that the group's reclaimable pods keep their meaning.
fn larger_spec(current: &Workload, replicas: i32) -> WorkloadSpec {
    let larger = |pod_set: &PodSet| PodSet { count: pod_set.count.max(replicas), ..pod_set.clone() };
    let pod_sets = current.spec.pod_sets.iter().map(larger).collect();
    WorkloadSpec { pod_sets, preemption_gates: Vec::new(), ..current.spec.clone() }
}

impl WorkloadOwner for Growth<'_> {
    fn report(&self, _: &Writer, _: Timestamp) -> Option<JobReport> {
        let (Workload { spec, status, .. }, shortfall) = (self.stored?, self.shortfall());
        let replicas = shortfall.map_or(i32::MAX, |(_, replicas)| replicas);
        let unneeded = |it: &PodSet| ReclaimablePods {
            name: it.name.clone(),
            count: it.count.saturating_sub(replicas).max(0),
        };
        let is_unneeded = shortfall.is_none() && status.reservation().is_none();
        let is_placed = shortfall.is_some_and(|(current, _)| current.status.placed_on().is_some());
        Some(JobReport::Present {
            runs: if is_placed { Runs::OnWorkers } else { Runs::Here },
            constraints: self.group.iter().flat_map(PodGroup::live).find_map(|pod| pod.constraints.clone()),
            stopped: true,
            ended: is_unneeded.then(unneeded_slice),
            progress: JobProgress {
                reclaimable: spec.pod_sets.iter().map(unneeded).collect(),
                ..JobProgress::default()
            },
        })
    }

    fn workload_write(&self, _: &Writer) -> Option<Write> {
        let wanted = self.shortfall().map(|(current, replicas)| (current, larger_spec(current, replicas)));
        let Some(growth @ Workload { meta, spec, status }) = self.stored else {
            let (current, spec) = wanted?;
            let boost = current.meta.annotation(keys::PRIORITY_BOOST);
            let annotations = json!({keys::GROWTH_OF: current.meta.key.to_string(), keys::PRIORITY_BOOST: boost, keys::USER: current.meta.annotation(keys::USER)});
            let parent = owning_set(current).cloned();
            let owner = parent.unwrap_or_else(|| Owner::new(Kind::WORKLOAD, &current.meta).non_controller());
            let mut metadata = json!({"ownerReferences": [owner]});
            json_patch::merge(&mut metadata, &json!({"annotations": annotations}));
            return Some(Write::create(Lane::Intake, json!({"metadata": metadata, "spec": spec})));
        };
        // A write that gives the group this quota may be in flight.
        let current = self.group.as_ref().and_then(PodGroup::workload).filter(|it| it.status.is_admitted());
        let is_being_taken = !status.is_finished() && current.is_some_and(|it| is_granted(growth, it));
        let adds_pods =
            |current| admitted_pods(growth).is_none_or(|pods| Some(pods) > admitted_pods(current));
        // A growth that has been deactivated stays, or it would be created and rejected again without end.
        let is_same = |wanted| WorkloadSpec { active: spec.active, ..wanted } == *spec;
        let is_wanted = wanted.is_some_and(|(current, wanted)| is_same(wanted) && adds_pods(current))
            && !status.is_finished();
        (!is_wanted && !is_being_taken && !meta.deleting).then(|| Write::delete(Lane::Lifecycle, meta))
    }

    fn reconcile(&self, _: &mut Warnings, _: &mut Writer, _: Timestamp) -> Option<Timestamp> {
        None
    }
}
