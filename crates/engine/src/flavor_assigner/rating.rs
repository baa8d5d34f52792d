//! Rates how well one flavor suits one pod set. Flavor fungibility is defined on these ratings.

use crate::ledger::Ledger;
use crate::preemption::{Preemptor, VictimSearch, remove_all};
use crate::quota::{FlavorResource, Usage};
use crate::{Amount, FlavorFungibility, Name, NoFitReason};

/// Ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FitMode {
    NoFit,
    /// The queue is entitled to the quota, but no preemption can free it.
    NoVictims,
    /// Freeing the quota needs a victim in the same queue.
    Preempt,
    /// Freeing the quota needs victims in other queues only.
    Reclaim,
    Fit,
}

/// Corresponds to Kueue's `granularMode`.
#[derive(Clone, Copy)]
pub struct Rating {
    pub mode: FitMode,
    borrowing_level: u32,
}

impl Rating {
    pub const NO_FIT: Self = Self { mode: FitMode::NoFit, borrowing_level: 0 };

    /// Returns whether this rating is better, by `flavorFungibility.preference`. A usable flavor always beats an
    /// unusable one.
    pub fn beats(self, other: Self, fungibility: FlavorFungibility) -> bool {
        let key = |Self { mode, borrowing_level }| {
            let (usability, less_borrowing) = (mode.min(FitMode::Preempt), -i64::from(borrowing_level));
            match fungibility.prefers_preempting {
                true => (usability, less_borrowing, mode as i64),
                false => (usability, mode as i64, less_borrowing),
            }
        };
        key(self) > key(other)
    }

    /// Applies `whenCanBorrow` and `whenCanPreempt`: returns whether the queue stops at a flavor with this rating.
    pub fn ends_scan(self, fungibility: FlavorFungibility) -> bool {
        let is_enough = match self.mode {
            FitMode::NoFit | FitMode::NoVictims => false,
            FitMode::Preempt | FitMode::Reclaim => !fungibility.next_if_preempting,
            FitMode::Fit => true,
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
    /// The flavor-resources that need preemption.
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
    let too_large = |need: &Need| {
        NoFitReason::too_large(need.resource, preemptor.whole(need.fr, need.amount), max(need.fr))
    };
    let reason = mismatch.or_else(|| needs.iter().find_map(too_large));
    let mut fit = FlavorFit { rating: Rating::NO_FIT, highest_level: 0, contested: Vec::new(), reason };
    if fit.reason.is_some() {
        return fit;
    }
    fit.rating.mode = FitMode::Fit;
    for &Need { resource, fr, amount } in needs {
        let free = preemptor.available(fr, ledger.quota());
        let rating = if amount <= free {
            Rating { mode: FitMode::Fit, borrowing_level: ledger.quota().source(queue, fr, amount).height }
        } else {
            fit.contested.push(fr);
            fit.reason = fit.reason.or_else(|| NoFitReason::insufficient(resource, amount, free));
            rate_contested(preemptor, fr, amount, ledger)
        };
        fit.highest_level = fit.highest_level.max(rating.borrowing_level);
        if fit.rating.beats(rating, fungibility) {
            fit.rating = rating;
        }
        if rating.mode == FitMode::NoFit {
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
    let mode = match &victims[..] {
        [] => FitMode::NoVictims,
        victims if victims.iter().any(|victim| victim.queue == queue) => FitMode::Preempt,
        _ => FitMode::Reclaim,
    };
    ledger.with_rollback(|ledger| {
        remove_all(&victims, ledger);
        Rating { mode, borrowing_level: ledger.quota().source(queue, fr, amount).height }
    })
}
