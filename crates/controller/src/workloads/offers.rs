//! What the engine is told of the offers to worker clusters, and what it is asked about them.

use std::sync::Arc;

use jiff::Timestamp;
use roadstead_engine::{Event, Offer, Refusal};
use roadstead_model::cluster::Key;
use roadstead_model::workload::instant;

use super::{JobReport, Scheduler};

/// A worker's answer concerns this Workload.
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
        /// The refusal says nothing about other workloads of the same shape.
        alone: bool,
    },
}

impl Scheduler {
    /// Tells the engine how a worker has answered, so that it can back off from a worker that refuses such jobs.
    pub fn record_offer(&mut self, subject: OfferRef, outcome: OfferOutcome) {
        if let Some(record) = self.workloads.get_mut(subject.workload) {
            record.is_refused_alone |= matches!(outcome, OfferOutcome::Refused { alone: true, .. });
        }
        let Some(offer) = self.offer(subject) else { return };
        self.engine.apply(match outcome {
            OfferOutcome::Accepted => Event::Accepted(offer),
            OfferOutcome::Refused { refusal, .. } => {
                Event::Refused { offer, refusal, at: instant(subject.now) }
            }
        });
    }

    /// Whether its worker is only being tried, and is not known to have room for it.
    pub fn is_on_trial(&self, workload: &Key) -> bool {
        self.workloads.get(workload).is_some_and(|record| record.is_on_trial())
    }

    /// Whether its worker is one that could hold it, by its fleet's rules and its own.
    pub fn may_bid(&self, subject: OfferRef) -> bool {
        let queue = self.workload(subject.workload).and_then(|workload| workload.status.reservation());
        queue.zip(self.offer(subject)).is_some_and(|(admission, Offer { cluster, shape, .. })| {
            self.engine.bidders(&admission.cluster_queue, &shape).contains(&cluster)
        })
    }

    pub fn has_room_elsewhere(&self, subject: OfferRef) -> bool {
        let queue = self.workload(subject.workload).and_then(|workload| workload.status.reservation());
        queue.zip(self.offer(subject)).is_some_and(|(admission, Offer { cluster, mut shape, .. })| {
            Arc::make_mut(shape.wishes.get_or_insert_default()).avoided.push(cluster);
            self.engine.has_room(&admission.cluster_queue, &shape)
        })
    }

    fn offer(&self, OfferRef { workload, job, cluster, now }: OfferRef) -> Option<Offer> {
        let record = self.workloads.get(workload)?;
        let shape = record.shape(job, &self.cache, now).ok()?;
        Some(Offer {
            workload: workload.0.clone(),
            cluster: cluster.0.clone(),
            shape,
            trial: record.is_on_trial(),
        })
    }
}
