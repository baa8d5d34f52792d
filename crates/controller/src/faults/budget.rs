//! Checks that failing requests back off, and that a job which every worker refuses costs few writes.

use std::collections::HashMap;
use std::time::Duration;

use roadstead_model::cluster::{Action, Kind, ObjectRef};

use super::manifests::ALWAYS_REFUSED;
use super::world::CLUSTERS;

pub const MINUTE: Duration = Duration::from_secs(60);
/// How long the manager may take to act on a refusal.
const REACTION_TIME: Duration = Duration::from_secs(5);
/// A backoff allows 8 in its first minute, and an object may have writes for several purposes that fail.
const MAX_FAILURES_PER_MINUTE: usize = 40;
/// For how many minutes the writes for the always-refused job are counted, once the faults have settled.
pub const MINUTES_WATCHED: u32 = 3;
const MAX_REFUSED_JOB_WRITES: usize = 4 * MINUTES_WATCHED as usize;

#[derive(Default)]
pub struct Budget {
    settled_at: Duration,
    /// When the failed requests of the last minute were sent, by connection and object.
    failures: HashMap<(usize, ObjectRef), Vec<Duration>>,
    /// When each connection first had the always-refused job refused, since the faults ended.
    refusals: HashMap<usize, Duration>,
    pub refused_job_writes: usize,
}

impl Budget {
    pub fn new(settled_at: Duration) -> Self {
        Self { settled_at, ..Self::default() }
    }

    pub fn count(
        &mut self,
        now: Duration,
        connection: usize,
        object: &ObjectRef,
        action: &Action,
        fails: bool,
    ) {
        if fails && object.kind != Kind::EVENT {
            let times = self.failures.entry((connection, object.clone())).or_default();
            times.retain(|at| now < *at + MINUTE);
            times.push(now);
            assert!(times.len() <= MAX_FAILURES_PER_MINUTE, "{object} is retried too often");
        }
        if !object.key.name().contains(ALWAYS_REFUSED) {
            return;
        }
        let creates_copy = object.kind == Kind::JOB && matches!(action, Action::Create(_));
        if fails && creates_copy && now + MINUTE > self.settled_at {
            self.refusals.entry(connection).or_insert(now);
        }
        // The manager needs an offer to each worker to find out that all refuse the job.
        let known = self.refusals.values().filter(|first| **first + REACTION_TIME < now).count();
        let watched = self.settled_at..self.settled_at + MINUTES_WATCHED * MINUTE;
        if known >= CLUSTERS.len() - 1 && watched.contains(&now) {
            self.refused_job_writes += 1;
            assert!(
                self.refused_job_writes <= MAX_REFUSED_JOB_WRITES,
                "a refused job costs too much: {action:?}"
            );
        }
    }
}
