//! Every obstacle between one workload and its start, as things are now. A `PendingReason` gives only the first
//! obstacle, as things were when the workload was last evaluated.

use crate::{Amount, Grant, Instant, Misfit, Name, Unavailable, Why, lookup};

/// Why a pending workload cannot start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnosis {
    /// Each flavor that each pod set could be given, in the queue's order.
    pub flavors: Vec<FlavorTrial>,
    /// Each worker of the fleet, with the reason why it is unavailable, if it is.
    pub clusters: Vec<(Name, Option<Unavailable>)>,
    /// The workload would not fit even if nothing else were running.
    pub hopeless: bool,
    /// The workloads in the same cohort tree that use what this workload lacks.
    pub occupants: Vec<Occupant>,
    /// The other workloads whose deferred admissions include what this workload lacks.
    pub held_for: Vec<Name>,
    /// The workload needs more than its subtree owns, and its queue does not preempt in order to borrow.
    pub must_borrow: bool,
    /// The queue's policy lets the workload preempt even if the workload then borrows.
    pub preempts_while_borrowing: bool,
}

/// The result of trying one flavor for one pod set at its smallest size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlavorTrial {
    pub pod_set: Name,
    pub flavor: Name,
    /// Empty if the pod set fits.
    pub misfits: Vec<Misfit>,
    /// The part of the shortfall that only workloads of the same queue can free, by resource.
    pub own_shortfall: Vec<(Name, Amount)>,
    /// Attempts with the same number are alternatives, of which the pod set needs only one.
    pub choice: usize,
}

/// A workload that has quota which the pending workload needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occupant {
    pub workload: Name,
    pub queue: Name,
    pub priority: i32,
    /// How much of that quota the competitor has.
    pub grants: Vec<Grant>,
    pub stance: Stance,
}

/// Whether a competitor could be preempted, and what protects it if not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stance {
    /// The competitor is stopping already.
    Leaving,
    /// The pending workload is opportunistic, and the competitor is not.
    Owner,
    /// The two share a queue that never preempts its own workloads.
    SameQueue,
    /// The competitor's queue borrows none of the contested quota.
    WithinQuota,
    /// The pending workload's queue never reclaims quota.
    NotReclaimed,
    Senior,
    /// The competitor's minimum runtime ends at this time.
    ShieldedUntil(Instant),
    /// The competitor's worker is disconnected, or its queue is inactive.
    OutOfReach,
    Exposed,
}

impl Diagnosis {
    /// Returns the attempts of each choice in which no flavor fits now.
    pub fn impasses(&self) -> impl Iterator<Item = &[FlavorTrial]> {
        let choices = self.flavors.chunk_by(|a, b| a.choice == b.choice);
        choices.filter(|attempts| attempts.iter().all(|attempt| !attempt.misfits.is_empty()))
    }

    /// Returns the unmet choices that no later choice repeats. A later pod set's figures include the earlier pod sets.
    pub fn last_impasses(&self) -> impl Iterator<Item = &[FlavorTrial]> {
        let is_repeated = move |index: usize, earlier: &[FlavorTrial]| {
            self.impasses().skip(index + 1).any(|later| {
                later.len() == earlier.len() && later.iter().zip(earlier).all(|(a, b)| a.repeats(b))
            })
        };
        let choices = self.impasses().enumerate();
        choices.filter_map(move |(index, attempts)| (!is_repeated(index, attempts)).then_some(attempts))
    }

    /// Returns the same reason with its current figures.
    pub fn refresh(&self, reason: &Why) -> Why {
        let mut refreshed = reason.clone();
        match &mut refreshed {
            Why::NoFlavor { pod_set, flavors, .. } => {
                for (flavor, old) in flavors {
                    let attempt =
                        self.flavors.iter().find(|it| (&it.pod_set, &it.flavor) == (pod_set, flavor));
                    let new = attempt.and_then(|it| it.misfits.iter().find(|new| new.same_kind(old)));
                    *old = new.unwrap_or(old).clone();
                }
            }
            Why::NoWorker(workers) => {
                for (worker, old) in workers {
                    *old = lookup(&self.clusters, worker).and_then(Option::as_ref).unwrap_or(old).clone();
                }
            }
            _ => {}
        }
        refreshed
    }
}

impl FlavorTrial {
    /// Returns whether this attempt fails in the same flavor and in all the ways that an earlier attempt does.
    fn repeats(&self, earlier: &Self) -> bool {
        let is_repeated = |old: &Misfit| {
            self.misfits
                .iter()
                .any(|new| new == old || new.resource().is_some() && new.resource() == old.resource())
        };
        self.flavor == earlier.flavor && earlier.misfits.iter().all(is_repeated)
    }
}
