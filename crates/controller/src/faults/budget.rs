//! The oracles that count requests.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use roadstead_model::cluster::{Action, Kind, ObjectRef};

use super::manifests::HOPELESS;
use super::world::CLUSTERS;

const MINUTE: Duration = Duration::from_secs(60);
const TO_SETTLE: Duration = Duration::from_secs(5);
/// A backoff allows 8 in its first minute, and an object may have writes for several purposes that fail.
const FAILURES_A_MINUTE: usize = 40;
const HOPELESS_WRITES_A_MINUTE: usize = 4;
/// For how many minutes the writes for a job that every worker refuses are counted, once all is calm.
pub const MINUTES_WATCHED: u32 = 3;

pub struct Budget {
    calm_at: Duration,
    /// When the latest failed requests were sent, by connection and object.
    failures: HashMap<(usize, ObjectRef), VecDeque<Duration>>,
    /// When each connection first saw the job refused that every worker refuses, since the faults ended.
    refusals: HashMap<usize, Duration>,
    pub hopeless_writes: usize,
}

impl Budget {
    pub fn new(calm_at: Duration) -> Self {
        Self { calm_at, failures: HashMap::new(), refusals: HashMap::new(), hopeless_writes: 0 }
    }

    pub fn count(
        &mut self,
        now: Duration,
        (connection, object): (usize, &ObjectRef),
        action: &Action,
        fails: bool,
    ) {
        if fails && object.kind != Kind::EVENT {
            let times = self.failures.entry((connection, object.clone())).or_default();
            times.retain(|at| now < *at + MINUTE);
            times.push_back(now);
            assert!(times.len() <= FAILURES_A_MINUTE, "{object} is retried too often");
        }
        if !object.key.name().contains(HOPELESS) {
            return;
        }
        if fails
            && object.kind == Kind::JOB
            && matches!(action, Action::Create(_))
            && now + MINUTE > self.calm_at
        {
            self.refusals.entry(connection).or_insert(now);
        }
        // It takes an offer to each worker to find out.
        let known = self.refusals.values().filter(|first| **first + TO_SETTLE < now).count();
        if known >= CLUSTERS.len() - 1
            && (self.calm_at..self.calm_at + MINUTES_WATCHED * MINUTE).contains(&now)
        {
            self.hopeless_writes += 1;
            let most = HOPELESS_WRITES_A_MINUTE * MINUTES_WATCHED as usize;
            assert!(
                self.hopeless_writes <= most,
                "a job that is refused everywhere costs too much: {action:?}"
            );
        }
    }
}
