//! Rates how well one flavor suits one pod set. Flavor fungibility is defined on these ratings.

use crate::ledger::Ledger;
use crate::preemption::{Preemptor, VictimSearch, remove_all};
use crate::quota::{FlavorResource, Usage};
use crate::{Amount, FlavorFungibility, Name, NoFitReason};

/// Ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    NoFit,
    /// The queue is entitled to the quota, but no preemption can free it.
    NoVictims,
    /// The quota takes a victim in the same queue.
    Preempt,
    /// The quota takes victims in other queues only.
    Reclaim,
    Fit,
}

#[derive(Clone, Copy)]
pub struct Rating {
    pub grade: Grade,
    borrowing_level: u32,
}

impl Rating {
    pub const NO_FIT: Self = Self { grade: Grade::NoFit, borrowing_level: 0 };

    /// Returns whether this rating is better. A usable flavor beats an unusable one, whatever the borrowing level.
    pub fn beats(self, other: Self, fungibility: FlavorFungibility) -> bool {
        let key = |Self { grade, borrowing_level }| {
            let (tier, grade, depth) = (grade.min(Grade::Preempt), grade as i64, -i64::from(borrowing_level));
            if fungibility.prefers_preempting { (tier, depth, grade) } else { (tier, grade, depth) }
        };
        key(self) > key(other)
    }

    /// Returns whether a queue takes a flavor with this rating without trying the later flavors.
    pub fn ends_scan(self, fungibility: FlavorFungibility) -> bool {
        let is_enough = match self.grade {
            Grade::NoFit | Grade::NoVictims => false,
            Grade::Preempt | Grade::Reclaim => !fungibility.next_if_preempting,
            Grade::Fit => true,
        };
        is_enough && (self.borrowing_level == 0 || !fungibility.next_if_borrowing)
    }
}

/// What a pod set and the earlier pod sets together need of one flavor-resource.
pub struct Need<'a> {
    pub resource: &'a Name,
    pub fr: FlavorResource,
    pub amount: Amount,
}

pub struct FlavorFit {
    /// The rating of the worst resource.
    pub rating: Rating,
    pub highest_level: u32,
    pub contested: Vec<FlavorResource>,
    pub reason: Option<NoFitReason>,
}

/// Rates one flavor. `mismatch` is what rules the flavor out whatever its quota, if anything does.
pub fn rate(
    preemptor: &Preemptor,
    mismatch: Option<NoFitReason>,
    needs: &[Need],
    ledger: &mut Ledger,
) -> FlavorFit {
    let (queue, fungibility) = (preemptor.queue.vertex, preemptor.queue.spec.fungibility);
    let max = |fr| ledger.quota().potential_available(queue, fr);
    let too_large = |need: &Need| NoFitReason::too_large(need.resource, need.amount, max(need.fr));
    let reason = mismatch.or_else(|| needs.iter().find_map(too_large));
    let mut fit = FlavorFit { rating: Rating::NO_FIT, highest_level: 0, contested: Vec::new(), reason };
    if fit.reason.is_some() {
        return fit;
    }
    fit.rating.grade = Grade::Fit;
    for &Need { resource, fr, amount } in needs {
        let free = preemptor.available(fr, ledger.quota());
        let rating = if amount <= free {
            Rating { grade: Grade::Fit, borrowing_level: ledger.quota().source(queue, fr, amount).height }
        } else {
            fit.contested.push(fr);
            fit.reason = fit.reason.or_else(|| NoFitReason::insufficient(resource, amount, free));
            rate_contested(preemptor, fr, amount, ledger)
        };
        fit.highest_level = fit.highest_level.max(rating.borrowing_level);
        if fit.rating.beats(rating, fungibility) {
            fit.rating = rating;
        }
        if rating.grade == Grade::NoFit {
            break;
        }
    }
    fit
}

/// Rates an amount that is in use, by the victims that it would take to free this amount alone.
fn rate_contested(preemptor: &Preemptor, fr: FlavorResource, amount: Amount, ledger: &mut Ledger) -> Rating {
    let queue = preemptor.queue.vertex;
    if !preemptor.may_preempt_for(fr, amount, ledger.quota()) {
        return Rating::NO_FIT;
    }
    let victims = VictimSearch::new(preemptor, &Usage::only(fr, amount), &[fr]).victims(ledger);
    let grade = match &victims[..] {
        [] => Grade::NoVictims,
        victims if victims.iter().any(|victim| victim.queue == queue) => Grade::Preempt,
        _ => Grade::Reclaim,
    };
    ledger.trying(|ledger| {
        remove_all(&victims, ledger);
        Rating { grade, borrowing_level: ledger.quota().source(queue, fr, amount).height }
    })
}
