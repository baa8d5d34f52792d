//! What the jobs of one ClusterQueue use: an `Account` of what is not in a UsageRecord yet, and the `Month`s that are.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use roadstead_api::policy::{DailyUsage, UsageRecordSpec, UserUsageRecordSpec};
use roadstead_engine::{Amount, Name};
use roadstead_model::resources::{amount, quantity};
use serde::Deserialize;

const DAY: i64 = 24 * 60 * 60;

/// A ClusterQueue, or one user of it.
pub type Subject = (Name, Option<Name>);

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

/// The days are kept as JSON text: few are ever read again, and a year of them takes far less memory that way.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(from = "UserUsageRecordSpec")]
pub struct Month {
    pub subject: Subject,
    pub counted_until: Timestamp,
    pub last_day: Option<Date>,
    days: Arc<str>,
}

/// A UsageRecord reads as a UserUsageRecord with no user.
impl From<UserUsageRecordSpec> for Month {
    fn from(UserUsageRecordSpec { user, usage }: UserUsageRecordSpec) -> Self {
        let UsageRecordSpec { cluster_queue, counted_until, days } = usage;
        Self {
            subject: (cluster_queue.into(), (!user.is_empty()).then(|| user.into())),
            counted_until: counted_until.into(),
            last_day: days.iter().map(|day| day.date).max(),
            days: serde_json::json!(days).to_string().into(),
        }
    }
}

impl Month {
    pub fn days(&self) -> Vec<DailyUsage> {
        serde_json::from_str(&self.days).unwrap_or_default()
    }

    pub fn spec(&self) -> UserUsageRecordSpec {
        record_spec(&self.subject, self.counted_until, self.days())
    }
}

pub fn record_spec(
    (queue, user): &Subject,
    counted_until: Timestamp,
    days: Vec<DailyUsage>,
) -> UserUsageRecordSpec {
    let usage =
        UsageRecordSpec { cluster_queue: queue.to_string(), counted_until: counted_until.into(), days };
    UserUsageRecordSpec { user: user.as_deref().unwrap_or_default().into(), usage }
}

/// The usage at one moment. A snapshot is cheap to take, and can be summed outside the event loop.
pub struct UsageSnapshot {
    pub(super) since: Date,
    pub(super) months: Vec<Month>,
    pub(super) unsaved: Vec<(Subject, Totals)>,
}

impl UsageSnapshot {
    /// Returns the daily usage of each subject.
    pub fn days(self) -> BTreeMap<Subject, Vec<DailyUsage>> {
        let mut usage = BTreeMap::<Subject, Vec<DailyUsage>>::new();
        for month in self.months {
            let days = month.days().into_iter().filter(|day| self.since <= day.date);
            usage.entry(month.subject).or_default().extend(days);
        }
        for (queue, unsaved) in self.unsaved {
            let days = usage.entry(queue).or_default();
            *days = add_usage(days, unsaved.range(self.since..));
        }
        usage.retain(|_, days| !days.is_empty());
        usage
    }
}

fn totals(days: &[DailyUsage]) -> Totals {
    let mut totals = Totals::new();
    for DailyUsage { date, cluster, resource_seconds } in days {
        let cluster = cluster.as_deref().map(Name::from);
        for (resource, seconds) in resource_seconds {
            let used = ((cluster.clone(), resource.as_str().into()), amount(resource, *seconds));
            add(totals.entry(*date).or_default(), &[used].into(), 1);
        }
    }
    totals
}

/// Returns the sum of `days` and `more`, with one entry for each day and cluster.
pub fn add_usage<'a>(
    days: &[DailyUsage],
    more: impl IntoIterator<Item = (&'a Date, &'a Rates)>,
) -> Vec<DailyUsage> {
    let (mut totals, mut entries) = (totals(days), BTreeMap::<_, DailyUsage>::new());
    more.into_iter().for_each(|(date, used)| add(totals.entry(*date).or_default(), used, 1));
    for (date, used) in totals {
        for ((cluster, resource), seconds) in used {
            let new =
                DailyUsage { date, cluster: cluster.as_deref().map(String::from), ..DailyUsage::default() };
            let entry = entries.entry((date, cluster)).or_insert(new);
            entry.resource_seconds.insert(resource.to_string(), quantity(&resource, seconds));
        }
    }
    entries.into_values().collect()
}
