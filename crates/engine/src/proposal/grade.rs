//! How well one flavor suits one pod set.

use crate::ledger::Ledger;
use crate::policy::Fungibility;
use crate::slots::{Slot, Usage};
use crate::victims::{Contender, Search, lift_all};
use crate::why::Misfit;
use crate::{Amount, Name};

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    NoFit,
    /// The queue is entitled to it, but nobody can be made to give it up.
    NoVictims,
    /// It takes a victim in the same queue.
    Preempt,
    /// It takes victims in other queues only.
    Reclaim,
    Fit,
}

#[derive(Clone, Copy)]
pub struct Rating {
    pub grade: Grade,
    level: u32,
}

impl Rating {
    pub const NO_FIT: Self = Self { grade: Grade::NoFit, level: 0 };

    /// Greater is better. Whatever the level, what can be had beats what cannot.
    pub fn merit(self, fungibility: Fungibility) -> impl Ord + use<> {
        let (grade, depth) = (self.grade as i64, -i64::from(self.level));
        let tier = self.grade.min(Grade::Preempt);
        if fungibility.prefers_preempting { (tier, depth, grade) } else { (tier, grade, depth) }
    }

    /// Whether the queue takes such a flavor without looking at the later ones.
    pub fn settles(self, fungibility: Fungibility) -> bool {
        let will_do = match self.grade {
            Grade::NoFit | Grade::NoVictims => false,
            Grade::Preempt | Grade::Reclaim => !fungibility.looks_past_preempting,
            Grade::Fit => true,
        };
        will_do && (self.level == 0 || !fungibility.looks_past_borrowing)
    }
}

/// What a workload would need of one slot, with what its earlier pod sets have taken there.
pub struct Ask<'a> {
    pub resource: &'a Name,
    pub slot: Slot,
    pub needed: Amount,
}

pub struct Fitness {
    /// That of its worst resource.
    pub rating: Rating,
    pub highest_level: u32,
    pub contested: Vec<Slot>,
    pub misfit: Option<Misfit>,
}

impl Fitness {
    fn of(rating: Rating, misfit: Option<Misfit>) -> Self {
        Self { rating, highest_level: 0, contested: Vec::new(), misfit }
    }
}

/// `bar` is what rules the flavor out whatever its quota, if anything does.
pub fn judge(contender: &Contender, bar: Option<Misfit>, asks: &[Ask], ledger: &mut Ledger) -> Fitness {
    let (node, fungibility) = (contender.queue.node, contender.queue.spec.fungibility);
    let too_large = |&Ask { resource, slot, needed }: &Ask| {
        let most = ledger.quota().reach(node, slot);
        (needed > most).then(|| Misfit::TooLarge { resource: resource.clone(), needed, most })
    };
    if let Some(misfit) = bar.or_else(|| asks.iter().find_map(too_large)) {
        return Fitness::of(Rating::NO_FIT, Some(misfit));
    }
    let mut fitness = Fitness::of(Rating { grade: Grade::Fit, level: 0 }, None);
    for &Ask { resource, slot, needed } in asks {
        let free = contender.free(slot, ledger.quota());
        let rating = if needed <= free {
            Rating { grade: Grade::Fit, level: ledger.quota().source(node, slot, needed).level }
        } else {
            fitness.contested.push(slot);
            fitness.misfit.get_or_insert_with(|| Misfit::Short { resource: resource.clone(), needed, free });
            contest(contender, slot, needed, ledger)
        };
        fitness.highest_level = fitness.highest_level.max(rating.level);
        if rating.merit(fungibility) < fitness.rating.merit(fungibility) {
            fitness.rating = rating;
        }
        if rating.grade == Grade::NoFit {
            break;
        }
    }
    fitness
}

/// Grades an amount that is in use, by whom it would take to free that amount alone.
fn contest(contender: &Contender, slot: Slot, needed: Amount, ledger: &mut Ledger) -> Rating {
    let node = contender.queue.node;
    if !contender.may_contest(slot, needed, ledger.quota()) {
        return Rating::NO_FIT;
    }
    let victims = Search::new(contender, &Usage::only(slot, needed), &[slot], None).victims(ledger);
    if victims.is_empty() {
        return Rating { grade: Grade::NoVictims, level: ledger.quota().source(node, slot, needed).level };
    }
    let grade =
        if victims.iter().any(|victim| victim.node == node) { Grade::Preempt } else { Grade::Reclaim };
    ledger.trying(|ledger| {
        lift_all(&victims, ledger);
        Rating { grade, level: ledger.quota().source(node, slot, needed).level }
    })
}
