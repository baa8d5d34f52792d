//! Every obstacle between one workload and its start, as things are now. A `PendingReason` gives only the first
//! obstacle, as things were when the workload was last evaluated.

use crate::{
    Amount, Ineligibility, Instant, Name, NoFitReason, PendingReason, ResourceAssignment, Unavailable, lookup,
};

/// Why a pending workload cannot start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnosis {
    /// The rule that the workload fails, if any.
    pub ineligibility: Option<Ineligibility>,
    /// Each flavor that each pod set could be given, in the queue's order.
    pub flavors: Vec<FlavorAttempt>,
    /// Each worker of the fleet, with the reason why it is unavailable, if it is.
    pub clusters: Vec<(Name, Option<Unavailable>)>,
    /// The workload would not fit even if nothing else were running.
    pub never_fits: bool,
    /// The workloads in the same cohort tree that use what this workload lacks.
    pub competitors: Vec<Competitor>,
    /// The other workloads whose deferred admissions include what this workload lacks.
    pub set_aside_for: Vec<Name>,
    /// The workload needs more than its subtree owns, and its queue does not preempt in order to borrow.
    pub must_borrow: bool,
    /// The queue's policy lets the workload preempt even if the workload then borrows.
    pub preempts_while_borrowing: bool,
}

/// The result of trying one flavor for one pod set at its smallest size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlavorAttempt {
    pub pod_set: Name,
    pub flavor: Name,
    /// Empty if the pod set fits.
    pub reasons: Vec<NoFitReason>,
    /// The part of the shortfall that only workloads of the same queue can free, by resource.
    pub own_shortfall: Vec<(Name, Amount)>,
    /// Attempts with the same number are alternatives, of which the pod set needs only one.
    pub choice: usize,
}

/// A workload that has quota which the pending workload needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Competitor {
    pub workload: Name,
    pub queue: Name,
    pub priority: i32,
    /// How much of that quota the competitor has.
    pub resources: Vec<ResourceAssignment>,
    pub preemptibility: Preemptibility,
}

/// Whether a competitor could be preempted, and what protects it if not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Preemptibility {
    /// The competitor is stopping already.
    Evicted,
    /// The pending workload is opportunistic, and the competitor is not.
    Regular,
    /// The two share a queue that never preempts its own workloads.
    SameQueue,
    /// The competitor's queue borrows none of the contested quota.
    WithinQuota,
    /// The pending workload's queue never reclaims quota.
    NotReclaimed,
    PriorityTooHigh,
    /// The competitor's minimum runtime ends at this time.
    MinRuntimeUntil(Instant),
    /// The competitor's worker is disconnected, or its queue is inactive.
    Unreachable,
    Preemptible,
}

impl Diagnosis {
    /// Returns the attempts for each set of alternative flavors of which none fits now.
    fn unmet_choices(&self) -> impl Iterator<Item = &[FlavorAttempt]> {
        let choices = self.flavors.chunk_by(|a, b| a.choice == b.choice);
        choices.filter(|attempts| attempts.iter().all(|attempt| !attempt.reasons.is_empty()))
    }

    /// Returns the unmet choices that no later choice repeats. A later pod set's figures include the earlier pod sets.
    pub fn last_unmet_choices(&self) -> impl Iterator<Item = &[FlavorAttempt]> {
        let is_repeated = move |index: usize, earlier: &[FlavorAttempt]| {
            self.unmet_choices().skip(index + 1).any(|later| {
                later.len() == earlier.len() && later.iter().zip(earlier).all(|(a, b)| a.repeats(b))
            })
        };
        let choices = self.unmet_choices().enumerate();
        choices.filter_map(move |(index, attempts)| (!is_repeated(index, attempts)).then_some(attempts))
    }

    /// Returns the same reason with its current figures.
    pub fn refresh(&self, reason: &PendingReason) -> PendingReason {
        let mut refreshed = reason.clone();
        match &mut refreshed {
            PendingReason::NoFlavor { pod_set, flavors, .. } => {
                for (flavor, old) in flavors {
                    let attempt =
                        self.flavors.iter().find(|it| (&it.pod_set, &it.flavor) == (pod_set, flavor));
                    let new = attempt.and_then(|it| it.reasons.iter().find(|new| new.same_kind(old)));
                    *old = new.unwrap_or(old).clone();
                }
            }
            PendingReason::Ineligible(old) => self.ineligibility.iter().for_each(|new| **old = new.clone()),
            PendingReason::NoWorker(workers) => {
                for (worker, old) in workers {
                    *old = lookup(&self.clusters, worker).and_then(Option::as_ref).unwrap_or(old).clone();
                }
            }
            _ => {}
        }
        refreshed
    }
}

impl FlavorAttempt {
    /// Returns whether this attempt fails in the same flavor and in all the ways that an earlier attempt does.
    fn repeats(&self, earlier: &Self) -> bool {
        let is_repeated = |old: &NoFitReason| {
            self.reasons
                .iter()
                .any(|new| new == old || new.resource().is_some() && new.resource() == old.resource())
        };
        self.flavor == earlier.flavor && earlier.reasons.iter().all(is_repeated)
    }
}
