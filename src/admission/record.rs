//! One Workload: what is stored, and what has been decided but is not stored yet.

use jiff::Timestamp;
use roadstead_api::kueue::{CheckState, WorkloadSpec, WorkloadStatus, condition};
use roadstead_engine::{self as engine, Reservation, Runs, Shape, Waiting};

use super::JobState;
use crate::cluster::Stored;
use crate::model;

pub type Workload = Stored<WorkloadSpec, WorkloadStatus>;

pub struct Record {
    pub stored: Workload,
    /// A reservation that the engine already counts.
    pub assumed: Option<Box<Reservation>>,
    /// A write based on the stored version got no answer, and so may still land.
    pub in_doubt: bool,
    /// Workers have refused it for reasons of its own.
    pub apart: bool,
    refused_until: Option<Timestamp>,
}

impl Record {
    pub fn new(stored: Workload) -> Self {
        Self { stored, assumed: None, in_doubt: false, apart: false, refused_until: None }
    }

    /// Once a newer version is seen, no write based on an older one can land, so an assumption may be
    /// dropped.
    pub fn update(&mut self, new: Workload) {
        if new.meta.version == self.stored.meta.version {
            return;
        }
        let same_request = new.meta.generation == self.stored.meta.generation;
        self.stored = new;
        self.in_doubt = false;
        if !(same_request && self.wants_quota()) {
            self.assumed = None;
        }
    }

    pub fn undo(&mut self, pause_until: Timestamp) {
        if !self.in_doubt && self.assumed.take().is_some() {
            self.refused_until = Some(pause_until);
        }
    }

    fn wants_quota(&self) -> bool {
        let Workload { meta, spec, status } = &self.stored;
        let being_deactivated = status.conditions.holds(condition::DEACTIVATION_TARGET)
            || status.admission_checks.iter().any(|check| check.state == CheckState::Rejected);
        spec.active
            && !meta.deleting
            && !being_deactivated
            && !status.is_finished()
            && status.reservation().is_none()
    }

    pub fn paused_until(&self) -> Option<Timestamp> {
        let requeue_at = self.stored.status.requeue_state.as_ref().and_then(|state| state.requeue_at);
        requeue_at.map(Timestamp::from).max(self.refused_until)
    }

    /// Whether its status may have to change when a queue is edited, for a reason that the engine does not
    /// see.
    pub fn follows_queue_edits(&self) -> bool {
        let status = &self.stored.status;
        !status.is_finished() && (status.reservation().is_some() || status.is_evicted())
    }

    pub fn shape(&self, runs: Runs) -> Result<Shape, String> {
        let key = &self.stored.meta.key;
        let apart = self.apart.then(|| key.0.clone());
        Ok(Shape { apart, ..model::workload::shape(key, &self.stored.spec, runs)? })
    }

    /// Quota is counted from what is stored, so it is free for others only once that says so.
    pub fn for_engine(&self, job: &JobState, now: Timestamp) -> Option<engine::Workload> {
        let Workload { meta, spec, status } = &self.stored;
        if let Some(holding) = model::workload::holding(&meta.key, spec, status) {
            return Some(engine::Workload::Holding(holding));
        }
        if !self.wants_quota() || job.ending().is_some() || self.paused_until().is_some_and(|end| now < end) {
            return None;
        }
        let shape = self.shape(job.runs()).ok()?;
        Some(engine::Workload::Waiting(Waiting { shape, created: model::workload::instant(meta.created) }))
    }
}
