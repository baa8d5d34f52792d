//! Daily totals of the resources that each ClusterQueue's admitted jobs have used, in one UsageRecord for each month.
//! Each user's part is kept in the same way, in a UserUsageRecord.
//!
//! A record stores the time up to which it has counted. After a restart, the time since then is reconstructed from the
//! Workloads that are admitted or finished. So while jobs keep running, nothing is saved until the day is over or the
//! controller stops. A crash loses the day's unsaved usage only of Workloads that are deleted or evicted before the
//! restart.

mod account;

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::kueue::condition::{ADMITTED, FINISHED};
use roadstead_api::policy::DailyUsage;
use roadstead_engine::{Event, Name, UsageSample, UserId};
use roadstead_model::cluster::{Change, Key, Kind, Lane, ObjectRef, Store, Write};
use roadstead_model::resources::{CPU, amount};
use roadstead_model::site_policy::queue_rules;
use roadstead_model::text::fingerprint;
use roadstead_model::workload::{WorkloadRequest, instant};
use serde_json::json;

pub use self::account::Subject;
pub use self::account::UsageSnapshot;
use self::account::{Account, Month, Rates, Totals, add, add_usage, date_of, next_midnight, record_spec};
use crate::config_cache::ConfigCache;
use crate::workloads::Workload;
use crate::workloads::deadlines::after;
use crate::workloads::terms::user_of;

/// How soon a job's end is saved. The delay is short, since the Workload may be deleted next.
const MIN_SAVE_DELAY: SignedDuration = SignedDuration::from_secs(5);
/// With many busy queues the delay is this long for each, so that saves cost about ten writes a second at most.
const DELAY_PER_QUEUE: SignedDuration = SignedDuration::from_millis(100);
/// A job's end is saved at once if its queue has gone unsaved for longer than this.
const MAX_SAVE_DELAY: SignedDuration = SignedDuration::from_mins(5);
/// How long a record is kept after its last day.
const RETENTION: SignedDuration = SignedDuration::from_hours(400 * 24);

#[derive(Default)]
pub struct UsageMeter {
    has_started: bool,
    stored: Store<Month>,
    /// The records that have changed in memory, until the change is seen to be stored.
    edited: BTreeMap<Key, Month>,
    accounts: BTreeMap<Subject, OpenAccount>,
    /// The earliest `save_at` of the accounts.
    next_save: Option<Timestamp>,
    /// When to look for records that have expired.
    next_purge: Timestamp,
}

struct OpenAccount {
    account: Account,
    /// When the account was opened or last saved.
    since: Timestamp,
    save_at: Timestamp,
}

/// Returns an admitted or finished Workload's subjects, and the CPUs and extended resources that it was given.
fn rates_of(workload @ Workload { meta, status, .. }: &Workload) -> Option<(Vec<Subject>, Rates)> {
    // On a manager that is its own worker, only the original Workload counts, and not its offer.
    let is_counted = status.conditions.is_true(ADMITTED) && !meta.annotation_is_true(keys::AT_HOME);
    let admission = status.admission.as_ref().filter(|_| is_counted)?;
    let request = WorkloadRequest::of(workload);
    let (cluster, mut rates) = (status.placed_on().map(Name::from), Rates::new());
    for pod_set in &admission.pod_set_assignments {
        let assigned = request.assignment(pod_set).resources.into_iter().filter(|entry| entry.amount > 0);
        for entry in assigned.filter(|entry| &*entry.resource == CPU || entry.resource.contains('/')) {
            add(&mut rates, &[((cluster.clone(), entry.resource), entry.amount)].into(), 1);
        }
    }
    let users = [None].into_iter().chain(user_of(workload).map(Some));
    Some((users.map(|user| (admission.cluster_queue.as_str().into(), user)).collect(), rates))
}

fn kind_of((_, user): &Subject) -> Kind {
    if user.is_some() { Kind::USER_USAGE_RECORD } else { Kind::USAGE_RECORD }
}

fn record_name((queue, user): &Subject, date: Date) -> Key {
    const MAX_QUEUE_NAME: usize = 230;
    let month = date.strftime("%Y-%m");
    if let Some(user) = user {
        let start = queue[..queue.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        return Key::global(&format!("{start}.{month}.{}", fingerprint(&[queue, " ", user], 20)));
    }
    if queue.len() <= MAX_QUEUE_NAME {
        return Key::global(&format!("{queue}.{month}"));
    }
    let hash = fingerprint(&[queue], 12);
    Key::global(&format!("{}{hash}.{month}", &queue[..queue.floor_char_boundary(MAX_QUEUE_NAME)]))
}

impl UsageMeter {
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

    /// Takes each Workload with the time at which its job ended, or with `now`.
    pub fn start<'a>(&mut self, workloads: impl Iterator<Item = (&'a Workload, Timestamp)>, now: Timestamp) {
        self.has_started = true;
        workloads.for_each(|(workload, end)| self.catch_up(workload, end, now));
    }

    /// Counts what a Workload used before this process started, except for the time that a record already covers.
    fn catch_up(&mut self, workload: &Workload, end: Timestamp, now: Timestamp) {
        let since = |type_| {
            Some(Timestamp::from(workload.status.conditions.get_if_true(type_)?.last_transition_time))
        };
        let Some(((subjects, rates), admitted)) = rates_of(workload).zip(since(ADMITTED)) else { return };
        let (from, until) = (admitted.max(after(now, -RETENTION)), since(FINISHED).unwrap_or(end).min(now));
        for subject in subjects {
            let mut past = Account::default();
            past.charge(&rates, from.as_second(), until.as_second(), |date| {
                let record = self.record(&record_name(&subject, date));
                record.map_or(i64::MIN, |record| record.counted_until.as_second())
            });
            let account = self.account(subject, now, now);
            past.unsaved
                .iter()
                .for_each(|(date, used)| add(account.unsaved.entry(*date).or_default(), used, 1));
            if workload.status.is_admitted() {
                account.change(&rates, 1, now.as_second());
            }
        }
    }

    /// Updates the accounts for a change to a stored Workload.
    pub fn observe_workload(&mut self, old: Option<&Workload>, new: Option<&Workload>, now: Timestamp) {
        let is_counted = |workload: &&Workload| self.has_started && workload.status.is_admitted();
        let [old, new] = [old, new].map(|workload| workload.filter(is_counted).and_then(rates_of));
        if old == new {
            return;
        }
        let (subjects, rates) = old.unwrap_or_default();
        for subject in subjects {
            let delay = self.save_delay(&subject, now);
            self.account(subject, now, after(now, delay)).change(&rates, -1, now.as_second());
        }
        let (subjects, rates) = new.unwrap_or_default();
        for subject in subjects {
            self.account(subject, now, next_midnight(now)).change(&rates, 1, now.as_second());
        }
    }

    /// Returns the events that give the engine each user's recent usage, in the queues that share fairly among users.
    /// A day's usage counts as if it had all been at noon, or halfway through today.
    pub fn recent_user_usage(&self, cache: &ConfigCache, now: Timestamp) -> Vec<Event> {
        let half_life = |queue: &str| {
            Some(queue_rules(&cache.queue_policies.get(queue)?.spec).user_half_life? as f64 / 1000.0)
        };
        let half_lives = BTreeMap::from_iter(
            cache.queue_policies.keys().filter_map(|key| Some((&key.0, half_life(key.name())?))),
        );
        let wanted = |(queue, user): &Subject| user.is_some() && half_lives.contains_key(queue);
        let sample = |((queue, user), days): (Subject, Vec<DailyUsage>)| {
            let (half_life, mut consumed) = (*half_lives.get(&queue)?, BTreeMap::<Name, f64>::new());
            for DailyUsage { date, resource_seconds, .. } in days {
                let elapsed = now
                    .duration_since(date.to_zoned(jiff::tz::TimeZone::UTC).ok()?.timestamp())
                    .as_secs_f64();
                let age = elapsed - elapsed.min(86_400.0) / 2.0;
                let weight = std::f64::consts::LN_2 / half_life * 0.5_f64.powf(age.max(0.0) / half_life);
                for (resource, seconds) in resource_seconds {
                    *consumed.entry(resource.as_str().into()).or_default() +=
                        weight * amount(&resource, seconds) as f64;
                }
            }
            Some(Event::RecentUserUsage(
                UserId { queue, name: user? },
                UsageSample { consumed, at: instant(now) },
            ))
        };
        self.snapshot(wanted, Date::MIN, now).days().into_iter().filter_map(sample).collect()
    }

    fn save_delay(&self, subject: &Subject, now: Timestamp) -> SignedDuration {
        if self.accounts.get(subject).is_some_and(|open| after(open.since, MAX_SAVE_DELAY) < now) {
            return SignedDuration::ZERO;
        }
        let for_all_queues =
            DELAY_PER_QUEUE.saturating_mul(self.accounts.len().try_into().unwrap_or(i32::MAX));
        for_all_queues.clamp(MIN_SAVE_DELAY, MAX_SAVE_DELAY)
    }

    /// Returns a subject's account, and makes sure that the account is saved by `save_by`.
    fn account(&mut self, subject: Subject, now: Timestamp, save_by: Timestamp) -> &mut Account {
        let new = || OpenAccount { account: Account::default(), since: now, save_at: save_by };
        let OpenAccount { account, save_at, .. } = self.accounts.entry(subject).or_insert_with(new);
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

    /// Adds the accounts that are due to their records, and returns the records that may have to be written.
    pub fn save_due(&mut self, now: Timestamp) -> Vec<ObjectRef> {
        let mut changed = self.purge_due(now);
        if self.next_save.is_none_or(|next| now < next) {
            return changed;
        }
        let due: Vec<_> = self.accounts.extract_if(.., |_, open| open.save_at <= now).collect();
        for (subject, OpenAccount { mut account, .. }) in due {
            account.advance(now.as_second());
            changed.extend(self.add_to_records(&subject, &std::mem::take(&mut account.unsaved), now));
            if !account.is_idle() {
                self.accounts
                    .insert(subject, OpenAccount { account, since: now, save_at: next_midnight(now) });
            }
        }
        self.next_save = self.accounts.values().map(|open| open.save_at).min();
        changed
    }

    /// Makes every account due.
    pub fn save_all(&mut self, now: Timestamp) {
        self.accounts.values_mut().for_each(|open| open.save_at = now);
        self.next_save = Some(now);
    }

    /// True if every change to a record has been stored.
    pub fn is_saved(&self) -> bool {
        self.edited.is_empty()
    }

    fn purge_due(&mut self, now: Timestamp) -> Vec<ObjectRef> {
        if now < self.next_purge {
            return Vec::new();
        }
        self.next_purge = after(now, SignedDuration::from_hours(24));
        let expired = self.stored.iter().filter(|(_, record)| has_expired(&record.spec, now));
        expired.map(|(key, record)| key.of(kind_of(&record.spec.subject))).collect()
    }

    /// Adds usage to a subject's records in memory, and returns those records.
    fn add_to_records(&mut self, subject: &Subject, used: &Totals, now: Timestamp) -> Vec<ObjectRef> {
        let add_month = |month: Date| {
            let key = record_name(subject, month);
            let before = self.record(&key);
            let days = before.map(Month::days).unwrap_or_default();
            let days = add_usage(&days, used.range(month..=month.last_of_month()));
            // After a clock has been set back, a restart must not count the same time again.
            let counted_until = before.map_or(now, |month| month.counted_until.max(now));
            self.edited.insert(key.clone(), record_spec(subject, counted_until, days).into());
            key.of(kind_of(subject))
        };
        let months = BTreeSet::from_iter(used.keys().map(|date| date.first_of_month()));
        months.into_iter().map(add_month).collect()
    }

    pub fn next_write(&self, key: &Key, now: Timestamp) -> Option<Write> {
        let stored = self.stored.get(key);
        let Some(edited) = self.edited.get(key) else {
            let expired = stored.filter(|record| has_expired(&record.spec, now))?;
            return Some(Write::delete(Lane::Status, &expired.meta));
        };
        let body = json!({"spec": edited.spec()});
        Some(match stored {
            Some(stored) => Write::merge(Lane::Status, &stored.meta, body),
            None => Write::create(Lane::Status, body),
        })
    }

    /// Returns what each of the `wanted` subjects has used, from the day `since` until now.
    pub fn snapshot(&self, wanted: impl Fn(&Subject) -> bool, since: Date, now: Timestamp) -> UsageSnapshot {
        let keys: BTreeSet<_> = self.stored.keys().chain(self.edited.keys()).collect();
        let months = keys.into_iter().filter_map(|key| self.record(key));
        let months = months.filter(|it| Some(since) <= it.last_day && wanted(&it.subject)).cloned().collect();
        let unsaved = self.accounts.iter().filter(|(subject, _)| wanted(subject)).map(|(subject, open)| {
            let mut account = open.account.clone();
            account.advance(now.as_second());
            (subject.clone(), account.unsaved)
        });
        UsageSnapshot { since, months, unsaved: unsaved.collect() }
    }
}

fn has_expired(record: &Month, now: Timestamp) -> bool {
    record.last_day.is_none_or(|last| last < date_of(after(now, -RETENTION).as_second()))
}

#[cfg(test)]
mod tests;
