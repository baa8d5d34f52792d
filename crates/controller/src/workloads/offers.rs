//! Tells the engine how workers have answered offers, and asks the engine about offers.

use std::sync::Arc;

use jiff::Timestamp;
use roadstead_engine::{Event, Offer, Refusal};
use roadstead_model::cluster::Key;
use roadstead_model::workload::instant;

use super::{JobReport, Scheduler};

/// Identifies the offer of one Workload to one worker.
#[derive(Clone, Copy)]
pub struct OfferRef<'a> {
    pub workload: &'a Key,
    pub job: &'a JobReport,
    pub cluster: &'a Key,
    pub now: Timestamp,
}

pub enum OfferOutcome {
    Accepted,
    Refused {
        refusal: Refusal,
        /// The refusal does not apply to other workloads of the same shape.
        is_specific: bool,
    },
}

impl Scheduler {
    /// Tells the engine how a worker has answered, so that it can back off from a worker that refuses such jobs.
    pub fn record_offer(&mut self, target: OfferRef, outcome: OfferOutcome) {
        if let Some(record) = self.workloads.get_mut(target.workload) {
            record.has_specific_refusal |= matches!(outcome, OfferOutcome::Refused { is_specific: true, .. });
        }
        let Some(offer) = self.offer(target) else { return };
        let at = instant(target.now);
        self.engine.apply(match outcome {
            OfferOutcome::Accepted => Event::Accepted(offer),
            OfferOutcome::Refused { refusal, .. } => Event::Refused { offer, refusal, at },
        });
    }

    /// True if the Workload's worker is only being tried, and is not known to have capacity for it.
    pub fn is_trial_offer(&self, workload: &Key) -> bool {
        self.workloads.get(workload).is_some_and(|record| record.is_trial_offer())
    }

    /// True if the fleet's rules and the Workload's constraints allow the offer's worker to run the job.
    pub fn is_eligible_worker(&self, target: OfferRef) -> bool {
        let queue = self.workload(target.workload).and_then(|workload| workload.status.reservation());
        let ends_by = self.workload(target.workload).and_then(|it| super::terms::ends_by(it, target.now));
        queue.zip(self.offer(target)).is_some_and(|(admission, Offer { cluster, shape, .. })| {
            self.engine.eligible_workers(&admission.cluster_queue, &shape, ends_by).contains(&cluster)
        })
    }

    pub fn has_capacity_elsewhere(&self, target: OfferRef) -> bool {
        let queue = self.workload(target.workload).and_then(|workload| workload.status.reservation());
        queue.zip(self.offer(target)).is_some_and(|(admission, Offer { cluster, mut shape, .. })| {
            Arc::make_mut(shape.constraints.get_or_insert_default()).avoided.push(cluster);
            self.engine.has_capacity(&admission.cluster_queue, &shape)
        })
    }

    fn offer(&self, OfferRef { workload, job, cluster, now }: OfferRef) -> Option<Offer> {
        let record = self.workloads.get(workload)?;
        let shape = record.shape(job, &self.cache, now).ok()?;
        let trial = record.is_trial_offer();
        Some(Offer { workload: workload.0.clone(), cluster: cluster.0.clone(), shape, trial })
    }
}
