//! Decides when a job whose pods are unschedulable migrates to another worker.
//!
//! No capacity is reserved for the job while it leaves. So the jobs of a LocalQueue migrate one at a time, or capacity
//! for a single job would draw them all away.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use roadstead_model::cluster::Key;
use roadstead_model::fleet::FleetSettings;

use super::worker::Worker;
use crate::jobs::Job;
use crate::workloads::stored::local_queue_key;
use crate::workloads::{OfferRef, Scheduler, Workload};

/// How often a job that is due to migrate checks for another worker with capacity.
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How long a job that has not been placed again delays the next migration.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(120);

/// The latest migration from each LocalQueue.
#[derive(Default)]
pub struct Migrations(HashMap<Key, Migration>);

struct Migration {
    workload: Key,
    attempt: i64,
    deadline: Instant,
}

#[derive(Default)]
pub struct MigrationCheck<'a> {
    /// kube-scheduler's message about the pod, if the job is to migrate now.
    pub scheduler_message: Option<&'a str>,
    pub recheck_at: Option<Instant>,
}

impl Migrations {
    /// Checks whether a job is to migrate. A job stays if migration would lose the work of pods that have succeeded.
    pub fn check<'a>(
        &self,
        offer: OfferRef,
        worker: &'a Worker,
        scheduler: &Scheduler,
        settings: &FleetSettings,
        now: Instant,
    ) -> Option<MigrationCheck<'a>> {
        let workload = scheduler.workload(offer.workload)?;
        let pod = worker.oldest_unschedulable_pod(offer.workload)?;
        let due = pod.since.checked_add(settings.migrate_after?.unsigned_abs())?;
        if worker.view()?.copies_under(offer.workload).any(Job::has_made_progress) {
            return None;
        }
        let may_go =
            || !self.is_underway(workload, scheduler, now) && scheduler.has_capacity_elsewhere(offer);
        Some(MigrationCheck {
            scheduler_message: (due <= now && may_go()).then_some(pod.message.as_str()),
            recheck_at: Some(if now < due { due } else { now + RECHECK_INTERVAL }),
        })
    }

    /// True if a migration from this Workload's LocalQueue is still underway.
    fn is_underway(&self, workload: &Workload, scheduler: &Scheduler, now: Instant) -> bool {
        let Some(latest) = self.0.get(&local_queue_key(workload)) else { return false };
        let has_arrived = |Workload { status, .. }: &Workload| {
            status.is_finished() || status.attempt() > latest.attempt && status.placed_on().is_some()
        };
        now < latest.deadline && !scheduler.workload(&latest.workload).is_none_or(has_arrived)
    }

    pub fn begin(&mut self, workload: &Workload, now: Instant) {
        self.0.retain(|_, earlier| now < earlier.deadline);
        let (attempt, deadline) = (workload.status.attempt(), now + MIGRATION_TIMEOUT);
        let migration = Migration { workload: workload.meta.key.clone(), attempt, deadline };
        self.0.insert(local_queue_key(workload), migration);
    }
}
