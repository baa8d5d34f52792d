//! Limits how often a workload may choose victims.
//!
//! Policies can be written that trade the same quota back and forth for ever, and this limit is what stops them.

use foldhash::HashMap;

use crate::Name;

/// How often one workload may choose victims while nothing in its scheduling group arrives, ends or is edited. The
/// second round is for a preemptor whose deferred admission is itself preempted.
const MAX_ROUNDS: u8 = 2;

/// How often each workload has chosen victims, by queue.
#[derive(Default)]
pub struct Rounds(HashMap<Name, HashMap<Name, u8>>);

impl Rounds {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_exhausted(&self, queue: &str, workload: &str) -> bool {
        self.0.get(queue).and_then(|counts| counts.get(workload)).is_some_and(|count| *count >= MAX_ROUNDS)
    }

    pub fn spend(&mut self, queue: &Name, workload: &Name) {
        *self.0.entry(queue.clone()).or_default().entry(workload.clone()).or_default() += 1;
    }

    /// Resets a queue's counts, and returns whether any of its workloads had run out.
    pub fn reset(&mut self, queue: &str) -> bool {
        self.0.remove(queue).is_some_and(|counts| counts.values().any(|count| *count >= MAX_ROUNDS))
    }
}
