//! What one account of a budget has spent of one resource, and what its workloads go on spending.
//!
//! A *rate* is an amount times a flavor's weight in thousandths, and a charge is a rate times milliseconds. The sums
//! wrap rather than saturate, so that taking a workload out always undoes counting it.

use std::ops::Range;

use crate::{Amount, Instant, ReservationState};

/// The weight of a flavor that has none of its own.
pub const FULL_WEIGHT: Amount = 1_000;

#[derive(Clone, Copy, Default)]
pub struct Balance {
    spent: Amount,
    /// The time up to which `spent` has counted.
    as_of: Instant,
    /// The rate since `as_of`. Events have no time, so a new `rate` takes effect at the next decision.
    settled_rate: Amount,
    rate: Amount,
    /// The sum of the rates of the admitted workloads that have a time limit.
    limited_rate: Amount,
    /// The sum of each such rate times its workload's end.
    limited_ends: Amount,
    /// What the workloads that are not admitted yet would spend until their time limits.
    upfront: Amount,
}

/// Returns what a rate costs over the part of `time` that lies within `period`.
pub fn charge(rate: Amount, time: Range<Instant>, period: &Range<Instant>) -> Amount {
    let millis = time.end.min(period.end).0.saturating_sub(time.start.max(period.start).0);
    rate.saturating_mul(millis.max(0).into())
}

impl Balance {
    pub fn restored(spent: Amount, as_of: Instant) -> Self {
        Self { spent, as_of, ..Self::default() }
    }

    /// Returns the same spending, with no workloads counted from the next `settle` on.
    pub fn without_workloads(self) -> Self {
        Self { settled_rate: self.settled_rate, ..Self::restored(self.spent, self.as_of) }
    }

    /// Counts a workload that has this rate, which is negative to take the workload out.
    pub fn count(&mut self, rate: Amount, state: &ReservationState) {
        let add = |sum: &mut Amount, factor: i64| *sum = sum.wrapping_add(rate.wrapping_mul(factor.into()));
        if state.admitted_at.is_none() {
            return add(&mut self.upfront, state.time_limit.unwrap_or(0));
        }
        add(&mut self.rate, 1);
        if let Some(end) = state.ends_by() {
            add(&mut self.limited_rate, 1);
            add(&mut self.limited_ends, end.0);
        }
    }

    pub fn settle(&mut self, now: Instant, period: &Range<Instant>) {
        (self.spent, self.as_of) = (self.spent(now, period), self.as_of.max(now));
        self.settled_rate = self.rate;
    }

    /// Adds to what a settled balance has spent, or takes from it.
    pub fn correct(&mut self, change: Amount) {
        self.spent = self.spent.saturating_add(change).max(0);
    }

    pub fn settled_rate(&self) -> Amount {
        self.settled_rate
    }

    pub fn spent(&self, now: Instant, period: &Range<Instant>) -> Amount {
        let in_period = if self.as_of < period.start { 0 } else { self.spent };
        in_period.saturating_add(charge(self.settled_rate, self.as_of..now, period))
    }

    /// Returns what the workloads would go on to spend, if each ran until its time limit.
    pub fn committed(&self, now: Instant) -> Amount {
        let running = self.limited_ends.wrapping_sub(self.limited_rate.wrapping_mul(now.0.into()));
        running.max(0).saturating_add(self.upfront)
    }

    /// Returns when `total` will be spent at the present rate, which may be after the period.
    pub fn runs_out_at(&self, total: Amount, now: Instant, period: &Range<Instant>) -> Option<Instant> {
        let left = total.saturating_sub(self.spent(now, period)).max(0);
        let millis = (self.settled_rate > 0)
            .then(|| left.unsigned_abs().div_ceil(self.settled_rate.unsigned_abs()))?;
        Some(now.after(millis.try_into().unwrap_or(i64::MAX)))
    }
}
