//! When a job whose pods find no node is moved to another worker.
//!
//! Nothing holds room for it while it leaves. So a LocalQueue's jobs move one at a time, or a single free
//! place would draw them all away.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use roadstead_model::cluster::Key;
use roadstead_model::fleet::FleetSettings;

use super::worker::Worker;
use crate::jobs::Job;
use crate::workloads::{OfferRef, Scheduler, Workload};

/// How often a job that is due to move looks for another worker with room.
const LOOK_AROUND: Duration = Duration::from_secs(5);
/// How long one that has not been placed again holds up the next.
const LONGEST_MOVE: Duration = Duration::from_secs(120);

/// The latest move from each LocalQueue.
#[derive(Default)]
pub struct Migrations(HashMap<Key, Move>);

struct Move {
    workload: Key,
    attempt: i64,
    since: Instant,
}

#[derive(Default)]
pub struct MigrationDue<'a> {
    /// What the worker's scheduler says, if the job is to move now.
    pub complaint: Option<&'a str>,
    pub look_again_at: Option<Instant>,
}

fn local_queue(Workload { meta, spec, .. }: &Workload) -> Key {
    meta.key.sibling(&spec.queue_name)
}

impl Migrations {
    /// A job stays, whatever its pods, if to move would lose the work of those that have succeeded.
    pub fn due<'a>(
        &self,
        subject: OfferRef,
        worker: &'a Worker,
        scheduler: &Scheduler,
        terms: &FleetSettings,
        now: Instant,
    ) -> Option<MigrationDue<'a>> {
        let (workload, stuck) =
            scheduler.workload(subject.workload).zip(worker.longest_stuck(subject.workload))?;
        let due = stuck.since.checked_add(terms.migrate_after?.unsigned_abs())?;
        if worker.view()?.copies_under(subject.workload).any(Job::has_made_progress) {
            return None;
        }
        let may_move = || !self.is_held_up(workload, scheduler, now) && scheduler.has_room_elsewhere(subject);
        let complaint = (due <= now && may_move()).then_some(stuck.message.as_str());
        Some(MigrationDue { complaint, look_again_at: Some(if now < due { due } else { now + LOOK_AROUND }) })
    }

    fn is_held_up(&self, workload: &Workload, scheduler: &Scheduler, now: Instant) -> bool {
        self.0.get(&local_queue(workload)).is_some_and(|Move { workload, attempt, since }| {
            let has_arrived = |Workload { status, .. }: &Workload| {
                status.is_finished() || status.attempt() > *attempt && status.placed_on().is_some()
            };
            now < *since + LONGEST_MOVE && !scheduler.workload(workload).is_none_or(has_arrived)
        })
    }

    pub fn begin(&mut self, workload: &Workload, now: Instant) {
        self.0.retain(|_, earlier| now < earlier.since + LONGEST_MOVE);
        let (key, attempt) = (workload.meta.key.clone(), workload.status.attempt());
        self.0.insert(local_queue(workload), Move { workload: key, attempt, since: now });
    }
}
