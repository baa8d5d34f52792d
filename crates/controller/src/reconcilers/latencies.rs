//! Kueue's metrics of how long a job waits for its Workload, and an admitted pod for its gate to be removed.

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_model::cluster::{Key, Kind, ObjectRef};

use super::Reconcilers;
use crate::jobs::Job;

pub(super) enum Step {
    WorkloadCreation,
    GateRemoval,
}

impl Reconcilers<'_> {
    /// The timed step that an object has yet to take.
    pub(super) fn awaited_step(&self, object: &ObjectRef) -> Option<Step> {
        match object.kind {
            Kind::WORKLOAD => {
                self.scheduler.workload(&object.key).is_none().then_some(Step::WorkloadCreation)
            }
            _ => self.gate(object).filter(|(.., is_gated)| *is_gated).map(|_| Step::GateRemoval),
        }
    }

    /// Records the time of that step, if the latest change to the object has taken it.
    pub(super) fn time_step(&self, step: Step, object: &ObjectRef, now: Timestamp) -> Option<()> {
        let (scheduler, latencies) = (&self.scheduler, &self.metrics.latencies);
        match step {
            Step::WorkloadCreation => {
                // A job that has been edited is given a Workload long after its own creation.
                let is_new = |job: &&Job| job.meta.generation <= 1 && !job.is_prebuilt();
                latencies.time_creation(
                    scheduler.workload(&object.key)?,
                    self.jobs.referring_to(&object.key).next().filter(is_new)?,
                );
            }
            Step::GateRemoval => {
                let (gate, workload, _) = self.gate(object).filter(|(.., is_gated)| !is_gated)?;
                latencies.time_gate_removal(scheduler.workload(workload)?, gate, scheduler.cache(), now);
            }
        }
        Some(())
    }

    /// Returns the gate that is ours to remove from a pod, the pod's Workload, and whether the pod has that gate.
    fn gate(&self, pod: &ObjectRef) -> Option<(&'static str, &Key, bool)> {
        match pod.kind {
            Kind::POD => {
                self.jobs.get(pod).map(|pod| (keys::ADMISSION_GATE, &pod.workload, pod.is_suspended()))
            }
            Kind::POD_ON_NODE => self
                .topology
                .gate(&pod.key)
                .map(|(workload, is_gated)| (keys::TOPOLOGY_GATE, workload, is_gated)),
            _ => None,
        }
    }
}
