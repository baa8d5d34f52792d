//! Kueue's metrics of how long a job waits for its Workload, and an admitted pod for its gate to be removed.

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_model::cluster::{Key, Kind, ObjectRef};

use super::Reconcilers;
use crate::jobs::Job;

/// A step whose latency is measured.
pub enum MeasuredStep {
    WorkloadCreation,
    GateRemoval,
}

impl Reconcilers<'_> {
    /// Returns the measured step that an object has yet to take, if any.
    pub(super) fn unfinished_latency_step(&self, object: &ObjectRef) -> Option<MeasuredStep> {
        match object.kind {
            Kind::WORKLOAD => {
                self.scheduler.workload(&object.key).is_none().then_some(MeasuredStep::WorkloadCreation)
            }
            _ => self.gate(object).filter(|(.., is_gated)| *is_gated).map(|_| MeasuredStep::GateRemoval),
        }
    }

    /// Records the latency of a step, if the latest change to the object has completed that step.
    pub fn record_latency(&self, step: MeasuredStep, object: &ObjectRef, now: Timestamp) -> Option<()> {
        let (scheduler, latencies) = (&self.scheduler, &self.metrics.latencies);
        match step {
            MeasuredStep::WorkloadCreation => {
                // An edited job may get a new Workload long after the job's own creation.
                let is_new = |job: &&Job| job.meta.generation <= 1 && !job.is_prebuilt();
                let job = self.jobs.referring_to(&object.key).next().filter(is_new)?;
                latencies.record_creation(scheduler.workload(&object.key)?, job);
            }
            MeasuredStep::GateRemoval => {
                let (gate, workload, _) = self.gate(object).filter(|(.., is_gated)| !is_gated)?;
                latencies.record_gate_removal(scheduler.covering(workload)?, gate, scheduler.cache(), now);
            }
        }
        Some(())
    }

    /// Returns the gate that this controller removes from a pod, the pod's Workload, and whether the pod has that gate.
    fn gate(&self, pod: &ObjectRef) -> Option<(&'static str, &Key, bool)> {
        match pod.kind {
            Kind::POD => {
                self.jobs.get(pod).map(|pod| (keys::ADMISSION_GATE, &pod.workload, pod.is_suspended()))
            }
            Kind::POD_ON_NODE => {
                let (workload, is_gated) = self.topology.gate(&pod.key)?;
                Some((keys::TOPOLOGY_GATE, workload, is_gated))
            }
            _ => None,
        }
    }
}
