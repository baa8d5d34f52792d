//! What one workload would be given: flavors, a number of pods, and the victims that this would take.

mod clearing;
mod cursor;
mod grade;
mod scan;

pub use self::cursor::Cursor;
use self::scan::Scan;
pub use self::scan::amounts;
use crate::layout::Queue;
use crate::ledger::Ledger;
use crate::room::{Demand, Place, Site};
use crate::slots::{Slot, Usage};
use crate::victims::{Contender, Victim};
use crate::why::Why;
use crate::workload::{Assignment, Shape, pod_count};

#[derive(Default)]
pub struct Proposal {
    pub mode: Mode,
    pub pod_sets: Vec<Assignment>,
    pub usage: Usage,
    /// How far up the tree its quota has to come from. 0 is the queue's own.
    pub level: u32,
    pub cursor: Cursor,
    /// The slots in which it does not fit as things stand.
    contested: Vec<Slot>,
    /// It is short in one slot alone, and nobody can be made to give that up.
    lacks_victims: bool,
    pub victims: Vec<Victim>,
    /// The worker on which they make room for it.
    pub site: Option<Site>,
    /// Its nodes, if it needs any: with its victims gone, or with all our workloads gone if it has to wait.
    pub seats: Place,
    /// Whether its seats and victims were chosen as if the terminating pods had stopped.
    pub assumes_terminated: bool,
}

#[derive(Default)]
pub enum Mode {
    #[default]
    Fit,
    /// Its queue is entitled to the quota, but others are using it. There may or may not be victims.
    Preempt(Why),
    NoFit(Why),
}

impl Proposal {
    /// The same, with nobody to evict and this obstacle.
    pub fn turned_down(self, why: Why) -> Self {
        Self { mode: Mode::NoFit(why), victims: Vec::new(), site: None, ..self }
    }

    pub fn demand<'a>(&'a self, queue: &'a Queue, shape: &'a Shape) -> Demand<'a> {
        Demand::new(queue, shape, &self.pod_sets).at(self.site.as_ref())
    }

    /// Whether it counts on victims or terminating pods to leave, and so may not start at once.
    pub fn awaits_others(&self) -> bool {
        !self.victims.is_empty() || self.assumes_terminated
    }

    /// What keeps it from being accepted, if anything does.
    pub fn obstacle(&self) -> Option<&Why> {
        match &self.mode {
            Mode::Preempt(why) | Mode::NoFit(why) if self.victims.is_empty() => Some(why),
            _ => None,
        }
    }
}

/// Which flavors a proposal may look at.
#[derive(Clone, Copy, Default)]
pub enum Scope<'a> {
    #[default]
    All,
    After(&'a Cursor),
    /// Those of an earlier proposal.
    Only(&'a [Assignment]),
}

/// A workload preempts at full size before it shrinks.
pub fn propose(contender: &Contender, scope: Scope, ledger: &mut Ledger) -> Proposal {
    let whole = propose_cut(contender, scope, 0, ledger);
    // A worker may start fewer pods than it is offered, but the fleet's quota cannot count on that.
    if whole.obstacle().is_none() || contender.queue.fleet.is_some() {
        return whole;
    }
    // A cut of 0 has just failed, but where the bisection starts decides which cuts it tries.
    let (mut low, mut high, mut best) = (0, contender.shape.spare_pods().saturating_add(1), whole);
    let mut smallest_refused = None;
    while low < high {
        let cut = low.midpoint(high);
        match (cut > 0).then(|| propose_cut(contender, scope, cut, ledger)) {
            Some(smaller) if smaller.obstacle().is_none() => (high, best) = (cut, smaller),
            smaller => (low, smallest_refused) = (cut + 1, smaller),
        }
    }
    // What keeps it back is what keeps back its smallest size.
    if let Some(smallest) = smallest_refused.as_ref().and_then(Proposal::obstacle)
        && best.obstacle().is_some()
        && let Mode::Preempt(why) | Mode::NoFit(why) = &mut best.mode
    {
        why.clone_from(smallest);
    }
    best
}

/// The same flavors and number of pods as before. If those are not known, any flavors for all its pods.
/// It does not look at room.
pub fn propose_again(contender: &Contender, earlier: Option<&[Assignment]>, ledger: &mut Ledger) -> Proposal {
    let cut = earlier.map_or(0, |earlier| contender.shape.pod_count().saturating_sub(pod_count(earlier)));
    let scope = earlier.map_or(Scope::All, Scope::Only);
    Scan { contender, scope, ledger, so_far: Proposal::default() }.run(cut.try_into().unwrap_or(u32::MAX))
}

/// As few pods as it could start with, in these flavors. It does not look at room.
pub fn propose_least(contender: &Contender, scope: Scope, ledger: &mut Ledger) -> Proposal {
    let cut = if contender.queue.fleet.is_some() { 0 } else { u32::MAX };
    Scan { contender, scope, ledger, so_far: Proposal::default() }.run(cut)
}

fn propose_cut(contender: &Contender, scope: Scope, cut: u32, ledger: &mut Ledger) -> Proposal {
    let mut proposal = Scan { contender, scope, ledger, so_far: Proposal::default() }.run(cut);
    match &mut proposal.mode {
        Mode::NoFit(why) => clearing::prefer_lasting(contender, why, ledger),
        _ => clearing::clear_the_way(contender, &mut proposal, ledger),
    }
    proposal
}
