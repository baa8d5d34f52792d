//! A UsageRecord as it is kept in memory, and sums over many records.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::Date;
use roadstead_api::policy::{DailyUsage, UsageRecordSpec};
use roadstead_engine::Name;
use roadstead_model::resources::{amount, quantity};
use serde::Deserialize;

use super::account::{Rates, Totals, add};

/// The days are kept as JSON text: few are ever read again, and a year of them takes far less memory that way.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(from = "UsageRecordSpec")]
pub struct Month {
    pub queue: Name,
    pub counted_until: Timestamp,
    pub last_day: Option<Date>,
    days: Arc<str>,
}

impl From<UsageRecordSpec> for Month {
    fn from(UsageRecordSpec { cluster_queue, counted_until, days }: UsageRecordSpec) -> Self {
        Self {
            queue: cluster_queue.into(),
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

    pub fn spec(&self) -> UsageRecordSpec {
        let (cluster_queue, counted_until) = (self.queue.to_string(), self.counted_until.into());
        UsageRecordSpec { cluster_queue, counted_until, days: self.days() }
    }
}

/// The usage at one moment. A snapshot is cheap to take, and can be summed outside the event loop.
pub struct UsageSnapshot {
    pub(super) since: Date,
    pub(super) months: Vec<Month>,
    pub(super) unsaved: Vec<(Name, Totals)>,
}

impl UsageSnapshot {
    /// Returns the daily usage of each ClusterQueue.
    pub fn days(self) -> BTreeMap<Name, Vec<DailyUsage>> {
        let mut usage = BTreeMap::<Name, Vec<DailyUsage>>::new();
        for month in self.months {
            let days = month.days().into_iter().filter(|day| self.since <= day.date);
            usage.entry(month.queue).or_default().extend(days);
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
