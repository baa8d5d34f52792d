//! What preemptions leave behind between decisions: quota held for workloads, and a count of their rounds.

use foldhash::HashMap;
use indexmap::IndexMap;

use crate::Name;
use crate::event::Reservation;
use crate::victims::Role;

/// How often one workload may choose victims while nothing in its tree arrives, ends or is edited. Policies
/// can be written that trade the same quota back and forth for ever, and this is what stops them. The second
/// round is for a preemptor whose hold is taken by a stronger one.
const MOST_ROUNDS: u8 = 2;

/// Quota that a workload is to have, once the workloads that are leaving have left.
#[derive(Default)]
pub struct Hold {
    /// `None` for one that was rebuilt from its victims, and has not been worked out again yet.
    pub reservation: Option<Reservation>,
    /// Those that were still there at the latest run.
    pub victims: Vec<Name>,
    /// Workloads that are leaving anyway, and that it waits for instead of further victims.
    pub stand_ins: Vec<Name>,
    /// Whether it has ever had victims or counted on terminating pods, rather than relying on what another's leave over.
    pub has_preempted: bool,
}

impl Hold {
    /// The worker on which room is held.
    pub fn cluster(&self) -> Option<&Name> {
        self.reservation.as_ref()?.place.cluster.as_ref()
    }

    pub fn roles(&self) -> impl Iterator<Item = (&Name, Role)> {
        let told = self.victims.iter().map(|name| (name, Role::Told));
        told.chain(self.stand_ins.iter().map(|name| (name, Role::StandIn)))
    }

    pub fn awaited(&self) -> impl Iterator<Item = &Name> {
        self.victims.iter().chain(&self.stand_ins)
    }
}

/// By workload, and within a tree in the order in which they were made.
pub type Holds = IndexMap<Name, Hold>;

/// How often workloads have chosen victims, by queue.
#[derive(Default)]
pub struct Rounds(HashMap<Name, HashMap<Name, u8>>);

impl Rounds {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn any_left(&self, queue: &str, workload: &str) -> bool {
        self.0.get(queue).and_then(|counts| counts.get(workload)).is_none_or(|count| *count < MOST_ROUNDS)
    }

    pub fn spend(&mut self, queue: &Name, workload: &Name) {
        *self.0.entry(queue.clone()).or_default().entry(workload.clone()).or_default() += 1;
    }

    /// Starts a queue's counts afresh, and says whether any of its workloads had run out.
    pub fn reset(&mut self, queue: &str) -> bool {
        self.0.remove(queue).is_some_and(|counts| counts.values().any(|count| *count >= MOST_ROUNDS))
    }
}
