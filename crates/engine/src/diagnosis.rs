//! All that stands between one workload and its start. A [`Why`] is the first obstacle as it was
//! when the workload was last judged; this is every obstacle, as it is now.

use crate::why::{Misfit, Unavailable, Why};
use crate::workload::Grant;
use crate::{Amount, Instant, Name};

/// How a waiting workload stands.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnosis {
    /// Each flavor that each pod set could be given, in the queue's order.
    pub flavors: Vec<FlavorTrial>,
    /// Each worker of its fleet, with why it is passed over, if it is.
    pub clusters: Vec<(Name, Option<Unavailable>)>,
    /// It would not fit even if nothing else were running.
    pub hopeless: bool,
    /// Those in its tree that use what it is short of.
    pub occupants: Vec<Occupant>,
    /// The other workloads for which some of that is held.
    pub held_for: Vec<Name>,
    /// It needs more than its side of the tree owns, and its queue does not preempt in order to borrow.
    pub must_borrow: bool,
    /// Its queue's policy lets it preempt even if it then borrows.
    pub preempts_while_borrowing: bool,
}

/// One flavor, for one pod set at its smallest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlavorTrial {
    pub pod_set: Name,
    pub flavor: Name,
    /// Empty if it fits.
    pub misfits: Vec<Misfit>,
    /// By resource, what only the workloads of its own queue can free.
    pub own_shortfall: Vec<(Name, Amount)>,
    /// It is the same for flavors of which the pod set needs only one.
    pub choice: usize,
}

/// A workload that holds quota which another wants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occupant {
    pub workload: Name,
    pub queue: Name,
    pub priority: i32,
    /// What it has of that quota.
    pub grants: Vec<Grant>,
    pub stance: Stance,
}

/// Whether an occupant could be preempted, and if not, what protects it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stance {
    /// It is stopping already.
    Leaving,
    /// The waiting workload is opportunistic, and this one is not.
    Owner,
    /// The two share a queue, which never preempts its own.
    SameQueue,
    /// Its queue borrows none of that quota.
    WithinQuota,
    /// The waiting workload's queue never takes quota back.
    NotReclaimed,
    /// Its priority is too high.
    Senior,
    /// Its minimum runtime ends then.
    ShieldedUntil(Instant),
    /// Its worker cannot be reached, or its queue is inactive.
    OutOfReach,
    /// The policy reaches it.
    Exposed,
}

impl Diagnosis {
    /// The choices in which no flavor fits now.
    pub fn impasses(&self) -> impl Iterator<Item = &[FlavorTrial]> {
        let choices = self.flavors.chunk_by(|one, other| one.choice == other.choice);
        choices.filter(|trials| trials.iter().all(|trial| !trial.misfits.is_empty()))
    }

    /// The last of those among each set of flavors, whose figures include the pod sets before it.
    pub fn last_impasses(&self) -> impl Iterator<Item = &[FlavorTrial]> {
        let covers = |later: &FlavorTrial, earlier: &FlavorTrial| {
            let has = |misfit: &Misfit| {
                let is_alike = |it: &Misfit| {
                    it == misfit || it.resource().is_some() && it.resource() == misfit.resource()
                };
                later.misfits.iter().any(is_alike)
            };
            later.flavor == earlier.flavor && earlier.misfits.iter().all(has)
        };
        let is_covered = move |index: usize, trials: &[FlavorTrial]| {
            self.impasses().skip(index + 1).any(|later| {
                later.len() == trials.len() && later.iter().zip(trials).all(|(later, it)| covers(later, it))
            })
        };
        self.impasses().enumerate().filter(move |(index, it)| !is_covered(*index, it)).map(|(_, it)| it)
    }

    /// The same obstacle, with its figures as they are now.
    pub fn refresh(&self, why: &Why) -> Why {
        let mut why = why.clone();
        match &mut why {
            Why::NoFlavor { pod_set, flavors, .. } => {
                for (flavor, misfit) in flavors {
                    let trial = self.flavors.iter().find(|it| it.pod_set == *pod_set && it.flavor == *flavor);
                    let now = trial.and_then(|trial| trial.misfits.iter().find(|now| now.same_kind(misfit)));
                    *misfit = now.unwrap_or(misfit).clone();
                }
            }
            Why::NoWorker(clusters) => {
                for (cluster, fault) in clusters {
                    let now =
                        self.clusters.iter().find(|(name, _)| name == cluster).and_then(|it| it.1.as_ref());
                    *fault = now.unwrap_or(fault).clone();
                }
            }
            _ => {}
        }
        why
    }
}
