//! What the jobs of one ClusterQueue are using now, and what they have used that is not in a UsageRecord yet.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use roadstead_engine::{Amount, Name};

const DAY: i64 = 24 * 60 * 60;

/// Amounts, by worker cluster and resource.
pub type Rates = BTreeMap<(Option<Name>, Name), Amount>;
/// Amounts times seconds, by day.
pub type Totals = BTreeMap<Date, Rates>;

#[derive(Clone, Default)]
pub struct Account {
    rates: Rates,
    /// The second up to which `rates` has been added to `unsaved`.
    counted_until: i64,
    pub unsaved: Totals,
}

pub fn date_of(second: i64) -> Date {
    Offset::UTC.to_datetime(Timestamp::from_second(second).unwrap_or_default()).date()
}

pub fn next_midnight(now: Timestamp) -> Timestamp {
    Timestamp::from_second((now.as_second().div_euclid(DAY) + 1) * DAY).unwrap_or(Timestamp::MAX)
}

/// Adds `factor` times `amounts` to `total`, and drops the sums that come to 0.
pub fn add(total: &mut Rates, amounts: &Rates, factor: Amount) {
    for (key, amount) in amounts {
        let sum = total.entry(key.clone()).or_default();
        *sum = sum.saturating_add(amount.saturating_mul(factor));
    }
    total.retain(|_, sum| *sum != 0);
}

impl Account {
    pub fn is_idle(&self) -> bool {
        self.rates.is_empty()
    }

    /// Counts the usage up to `now`. If the clock is set back, nothing is counted until the clock has caught up.
    pub fn advance(&mut self, now: i64) {
        let rates = std::mem::take(&mut self.rates);
        self.charge(&rates, self.counted_until, now, |_| i64::MIN);
        (self.rates, self.counted_until) = (rates, self.counted_until.max(now));
    }

    /// Adds to the rates from `now` on, or subtracts from them if `sign` is -1.
    pub fn change(&mut self, rates: &Rates, sign: Amount, now: i64) {
        self.advance(now);
        add(&mut self.rates, rates, sign);
    }

    /// Counts usage at these rates over a period. For each day, the time before `counted_until(day)` is left out.
    pub fn charge(&mut self, rates: &Rates, from: i64, until: i64, counted_until: impl Fn(Date) -> i64) {
        for day in (from.div_euclid(DAY)..=until.div_euclid(DAY)).take_while(|_| !rates.is_empty()) {
            let date = date_of(day * DAY);
            let seconds = until.min((day + 1) * DAY) - from.max(day * DAY).max(counted_until(date));
            if seconds > 0 {
                add(self.unsaved.entry(date).or_default(), rates, seconds.into());
            }
        }
    }
}
