//! Daily totals of what each ClusterQueue's admitted jobs have had, kept in a UsageRecord for each month.
//!
//! A record says up to when it has counted. After a restart, the time since then is made up from the
//! Workloads that are admitted or finished. So while jobs only run on, nothing is saved until the day is over or
//! the controller stops, and a crash loses that day's unsaved time of those that are gone or evicted by then.

mod account;
mod month;

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use ring::digest::{SHA256, digest};
use roadstead_api::keys;
use roadstead_api::kueue::condition::{ADMITTED, FINISHED};
use roadstead_api::policy::UsageRecordSpec;
use roadstead_engine::Name;
use roadstead_model::cluster::{Change, Key, Kind, Lane, ObjectRef, Store, Write};
use roadstead_model::resources::CPU;
use roadstead_model::workload::WorkloadRequest;
use serde_json::json;

use self::account::{Account, Rates, Totals, add, date_of, next_midnight};
pub use self::month::UsageSnapshot;
use self::month::{Month, with_more};
use crate::workloads::Workload;
use crate::workloads::deadlines::after;

/// How soon a job's end is saved, since its Workload may be deleted next.
const AFTER_AN_END: SignedDuration = SignedDuration::from_secs(5);
/// With many busy queues it is later, so that saves cost about ten writes a second at most.
const FOR_EACH_QUEUE: SignedDuration = SignedDuration::from_millis(100);
/// An end is saved at once if its queue has gone unsaved for longer than this.
const MOST_AT_RISK: SignedDuration = SignedDuration::from_mins(5);
/// How long a record is kept after its last day.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(400 * 24);

#[derive(Default)]
pub struct Meter {
    has_started: bool,
    stored: Store<Month>,
    /// The records that we have changed, until they are stored so.
    edited: BTreeMap<Key, Month>,
    accounts: BTreeMap<Name, OpenAccount>,
    /// The earliest of the times at which those are to be saved.
    next_save: Option<Timestamp>,
    /// When to look for records that have expired.
    next_purge: Timestamp,
}

struct OpenAccount {
    account: Account,
    /// When it was opened or last saved.
    since: Timestamp,
    save_at: Timestamp,
}

/// Its ClusterQueue, and what it has or last had there.
fn rates_of(workload @ Workload { meta, status, .. }: &Workload) -> Option<(Name, Rates)> {
    // On a manager that is its own worker, it is the home Workload that counts.
    let counts = status.conditions.holds(ADMITTED) && !meta.annotation_is_true(keys::AT_HOME);
    let admission = status.admission.as_ref().filter(|_| counts)?;
    let request = WorkloadRequest::of(workload);
    let (cluster, mut rates) = (status.placed_on().map(Name::from), Rates::new());
    let grants = admission.pod_set_assignments.iter().flat_map(|given| request.assignment(given).grants);
    for grant in grants.filter(|it| it.amount > 0 && (&*it.resource == CPU || it.resource.contains('/'))) {
        add(&mut rates, &[((cluster.clone(), grant.resource), grant.amount)].into(), 1);
    }
    Some((admission.cluster_queue.as_str().into(), rates))
}

fn record_name(queue: &str, date: Date) -> Key {
    const LONGEST: usize = 230;
    let month = date.strftime("%Y-%m");
    if queue.len() <= LONGEST {
        return Key::global(&format!("{queue}.{month}"));
    }
    let hash: String =
        digest(&SHA256, queue.as_bytes()).as_ref().iter().take(6).map(|it| format!("{it:02x}")).collect();
    Key::global(&format!("{}{hash}.{month}", &queue[..queue.floor_char_boundary(LONGEST)]))
}

impl Meter {
    pub fn observe(&mut self, change: Change) -> Result<(), String> {
        let key = change.key().clone();
        let Some(object) = change.into_object() else {
            self.stored.remove(&key);
            return Ok(());
        };
        let record = object.into_stored()?;
        if self.edited.get(&key) == Some(&record.spec) {
            self.edited.remove(&key);
        }
        self.stored.insert(key, record);
        Ok(())
    }

    pub fn start<'a>(&mut self, workloads: impl Iterator<Item = &'a Workload>, now: Timestamp) {
        self.has_started = true;
        for workload in workloads {
            self.catch_up(workload, now);
        }
    }

    /// Counts what a Workload has had before it was first seen, as far as no record does.
    fn catch_up(&mut self, workload: &Workload, now: Timestamp) {
        let since = |type_| {
            workload.status.conditions.holding(type_).map(|it| Timestamp::from(it.last_transition_time))
        };
        let Some(((queue, rates), admitted)) = rates_of(workload).zip(since(ADMITTED)) else { return };
        let (from, until) = (admitted.max(after(now, -KEPT_FOR)), since(FINISHED).unwrap_or(now).min(now));
        let mut past = Account::default();
        past.charge(&rates, from.as_second(), until.as_second(), |date| {
            let record = self.record(&record_name(&queue, date));
            record.map_or(i64::MIN, |record| record.counted_until.as_second())
        });
        let account = self.account(queue, now, now);
        past.unsaved.iter().for_each(|(date, used)| add(account.unsaved.entry(*date).or_default(), used, 1));
        if workload.status.is_admitted() {
            account.change(&rates, 1, now.as_second());
        }
    }

    /// Hears of a change to a stored Workload.
    pub fn follow(&mut self, old: Option<&Workload>, new: Option<&Workload>, now: Timestamp) {
        let current =
            |it: Option<&Workload>| rates_of(it.filter(|it| self.has_started && it.status.is_admitted())?);
        let (before, after_it) = (current(old), current(new));
        if before == after_it {
            return;
        }
        if let Some((queue, rates)) = before {
            let pause = self.pause_after_an_end(&queue, now);
            self.account(queue, now, after(now, pause)).change(&rates, -1, now.as_second());
        }
        if let Some((queue, rates)) = after_it {
            self.account(queue, now, next_midnight(now)).change(&rates, 1, now.as_second());
        }
    }

    fn pause_after_an_end(&self, queue: &str, now: Timestamp) -> SignedDuration {
        if self.accounts.get(queue).is_some_and(|open| after(open.since, MOST_AT_RISK) < now) {
            return SignedDuration::ZERO;
        }
        let shared = FOR_EACH_QUEUE.saturating_mul(self.accounts.len().try_into().unwrap_or(i32::MAX));
        shared.clamp(AFTER_AN_END, MOST_AT_RISK)
    }

    /// A queue's account, which will be saved by this time.
    fn account(&mut self, queue: Name, now: Timestamp, save_by: Timestamp) -> &mut Account {
        let new = || OpenAccount { account: Account::default(), since: now, save_at: save_by };
        let OpenAccount { account, save_at, .. } = self.accounts.entry(queue).or_insert_with(new);
        *save_at = save_by.min(*save_at);
        self.next_save = Some(self.next_save.map_or(save_by, |next| next.min(save_by)));
        account
    }

    fn record(&self, key: &Key) -> Option<&Month> {
        self.edited.get(key).or_else(|| Some(&self.stored.get(key)?.spec))
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.next_save.into_iter().chain((!self.stored.is_empty()).then_some(self.next_purge)).min()
    }

    /// Enters the accounts that are due in their records, and returns the records that may have to be
    /// written.
    pub fn save_due(&mut self, now: Timestamp) -> Vec<ObjectRef> {
        let mut touched = self.purge_due(now);
        if self.next_save.is_none_or(|next| now < next) {
            return touched;
        }
        let due: Vec<_> = self.accounts.extract_if(.., |_, open| open.save_at <= now).collect();
        for (queue, OpenAccount { mut account, .. }) in due {
            account.advance(now.as_second());
            touched.extend(self.enter(&queue, &std::mem::take(&mut account.unsaved), now));
            if !account.is_idle() {
                self.accounts.insert(queue, OpenAccount { account, since: now, save_at: next_midnight(now) });
            }
        }
        self.next_save = self.accounts.values().map(|open| open.save_at).min();
        touched
    }

    /// Makes every account due.
    pub fn save_all(&mut self, now: Timestamp) {
        self.accounts.values_mut().for_each(|open| open.save_at = now);
        self.next_save = Some(now);
    }

    /// Whether all that it has entered in records is stored.
    pub fn is_saved(&self) -> bool {
        self.edited.is_empty()
    }

    fn purge_due(&mut self, now: Timestamp) -> Vec<ObjectRef> {
        if now < self.next_purge {
            return Vec::new();
        }
        self.next_purge = after(now, SignedDuration::from_hours(24));
        let expired = self.stored.iter().filter(|(_, record)| has_expired(&record.spec, now));
        expired.map(|(key, _)| key.of(Kind::USAGE_RECORD)).collect()
    }

    fn enter(&mut self, queue: &str, used: &Totals, now: Timestamp) -> Vec<ObjectRef> {
        let enter = |month: Date| {
            let key = record_name(queue, month);
            let before = self.record(&key);
            let days = with_more(
                &before.map(Month::days).unwrap_or_default(),
                used.range(month..=month.last_of_month()),
            );
            // After a clock has been set back, a restart must not count the same time again.
            let counted_until = before.map_or(now, |it| it.counted_until.max(now)).into();
            let spec = UsageRecordSpec { cluster_queue: queue.into(), counted_until, days };
            self.edited.insert(key.clone(), spec.into());
            key.of(Kind::USAGE_RECORD)
        };
        BTreeSet::from_iter(used.keys().map(|date| date.first_of_month())).into_iter().map(enter).collect()
    }

    pub fn next_write(&self, key: &Key, now: Timestamp) -> Option<Write> {
        match (self.edited.get(key).map(Month::spec), self.stored.get(key)) {
            (Some(spec), Some(stored)) => {
                Some(Write::merge(Lane::Status, &stored.meta, json!({"spec": spec})))
            }
            (Some(spec), None) => Some(Write::create(Lane::Status, json!({"spec": spec}))),
            (None, stored) => {
                stored.filter(|it| has_expired(&it.spec, now)).map(|it| Write::delete(Lane::Status, &it.meta))
            }
        }
    }

    /// What each of the `wanted` queues has used from this day on, up to this very moment.
    pub fn read(&self, wanted: impl Fn(&str) -> bool, since: Date, now: Timestamp) -> UsageSnapshot {
        let keys: BTreeSet<_> = self.stored.keys().chain(self.edited.keys()).collect();
        let months = keys.into_iter().filter_map(|key| self.record(key));
        let months = months.filter(|it| Some(since) <= it.last_day && wanted(&it.queue)).cloned().collect();
        let unsaved = self.accounts.iter().filter(|(queue, _)| wanted(queue)).map(|(queue, open)| {
            let mut account = open.account.clone();
            account.advance(now.as_second());
            (queue.clone(), account.unsaved)
        });
        UsageSnapshot { since, months, unsaved: unsaved.collect() }
    }
}

fn has_expired(record: &Month, now: Timestamp) -> bool {
    record.last_day.is_none_or(|last| last < date_of(after(now, -KEPT_FOR).as_second()))
}

#[cfg(test)]
mod tests;
