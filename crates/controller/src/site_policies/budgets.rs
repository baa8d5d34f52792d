//! Stores what the engine has charged to each Budget, and gives that back to the engine after a restart.
//!
//! A status is the spending up to its `countedUntil`, and is written every few seconds while that changes. A new leader
//! charges the time since then from the Workloads, whose finalizers keep them while no controller runs.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::meta::ACTIVE;
use roadstead_api::policy::{BudgetSpec, BudgetStatus, EACH_USER, SPENT};
use roadstead_api::quantity::{Quantity, ResourceList};
use roadstead_api::validation::Validate;
use roadstead_engine::{Amount, BudgetBalance, BudgetReport};
use roadstead_model::cluster::{Key, Kind, KubeEvent, Lane, ObjectRef, Stored, Write};
use roadstead_model::messages::{Reason, counted, excerpt, list, no_such_queue};
use roadstead_model::resources::format_amount;
use roadstead_model::site_policy::hours_quantity;
use roadstead_model::workload::{instant, timestamp};

use crate::conditions::{ConditionState, from_state};
use crate::workloads::{STATUS_MANAGER, Scheduler, after};

type Budget = Stored<BudgetSpec, BudgetStatus>;

/// A changed figure is saved at the first check after this delay, and so within 10 seconds.
const SAVE_DELAY: SignedDuration = SignedDuration::from_secs(7);
const CHECK_INTERVAL: SignedDuration = SignedDuration::from_secs(2);
/// The fraction of a budget at which the first warning is given.
const WARN_AT: f64 = 0.8;
/// How much of a status the users may fill. An object holds about 1.5 MB, and the smallest figures are left out first.
const MAX_USER_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Budgets {
    next_check: Option<Timestamp>,
    /// The controller is stopping, so every figure from before this time is saved at once.
    save_until: Timestamp,
}

impl Budgets {
    /// Returns the Budgets whose statuses are to be checked now.
    pub fn take_due(&mut self, scheduler: &Scheduler, now: Timestamp) -> Vec<ObjectRef> {
        let budgets = &scheduler.cache().budgets;
        if self.next_check.is_some_and(|next| now < next) {
            return Vec::new();
        }
        self.next_check = (!budgets.is_empty()).then(|| after(now, CHECK_INTERVAL));
        budgets.keys().map(|key| key.of(Kind::BUDGET)).collect()
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.next_check
    }

    pub fn save_all(&mut self, now: Timestamp) {
        (self.next_check, self.save_until) = (None, now);
    }

    /// True if no figure from before `save_all` has yet to be stored.
    pub fn is_saved(&self, scheduler: &Scheduler, now: Timestamp) -> bool {
        let is_due = |budget: &Budget| budget.status.counted_until < Some(self.save_until);
        let mut due =
            scheduler.cache().budgets.values().filter(|budget| scheduler.has_started() && is_due(budget));
        due.all(|budget| self.next_write(&budget.meta.key, scheduler, now).is_none())
    }

    pub fn next_write(&self, key: &Key, scheduler: &Scheduler, now: Timestamp) -> Option<Write> {
        let budget @ Stored { meta, status: stored, .. } = scheduler.cache().budgets.get(key)?;
        let status = budget_status(budget, scheduler, now);
        let is_refunded = status.spent.iter().any(|(resource, new)| stored.spent.get(resource) > Some(new));
        let is_old =
            stored.counted_until.is_none_or(|last| last < self.save_until || after(last, SAVE_DELAY) <= now);
        let has_new_figures = (&status.spent, &status.spent_by_user)
            != (&stored.spent, &stored.spent_by_user)
            || status.runs_out_at.is_some() != stored.runs_out_at.is_some();
        let has_new_state =
            (&status.conditions, status.period_start) != (&stored.conditions, stored.period_start);
        let events = || warnings(budget, &status);
        (has_new_state || has_new_figures && (is_old || is_refunded))
            .then(|| Write::replace_status(Lane::Lifecycle, meta, &status).with_events(events()))
    }
}

pub fn budget_status(
    budget @ Stored { meta, spec, status: stored }: &Budget,
    scheduler: &Scheduler,
    now: Timestamp,
) -> BudgetStatus {
    let report = scheduler.engine().budget_report(meta.key.name(), instant(now));
    let mut status = report.as_ref().map_or_else(|| stored.clone(), |report| figures(spec, report, now));
    status.conditions = stored.conditions.clone();
    status.conditions.set(from_state(ACTIVE, &active_state(budget, scheduler, now), meta, now));
    report.inspect(|report| status.conditions.set(from_state(SPENT, &spent_state(spec, report), meta, now)));
    status
}

fn is_for_each_user(spec: &BudgetSpec) -> bool {
    spec.subject.user.as_deref() == Some(EACH_USER)
}

fn figures(
    spec: &BudgetSpec,
    BudgetReport { period, balances }: &BudgetReport,
    now: Timestamp,
) -> BudgetStatus {
    let sum = |part: fn(&BudgetBalance) -> Amount| {
        let of = |resource: &str| balances.iter().filter(|it| *it.resource == *resource).map(part).sum();
        ResourceList::from_iter(
            spec.hours.keys().map(|resource| (resource.clone(), hours_quantity(resource, of(resource)))),
        )
    };
    let mut status = BudgetStatus {
        period_start: Some(timestamp(period.start).into()),
        period_end: Some(timestamp(period.end).into()),
        counted_until: Some(now),
        spent: sum(|balance| balance.spent),
        ..BudgetStatus::default()
    };
    if is_for_each_user(spec) {
        status.spent_by_user = by_user(balances);
    } else {
        status.left = sum(|balance| (balance.total - balance.spent).max(0));
        status.runs_out_at =
            balances.iter().filter_map(|it| it.runs_out_at).min().map(|at| timestamp(at).into());
    }
    status
}

fn by_user(balances: &[BudgetBalance]) -> BTreeMap<String, BTreeMap<String, Quantity>> {
    let mut largest_first = Vec::from_iter(balances.iter().filter(|balance| balance.spent > 0));
    largest_first.sort_by(|a, b| fraction(b).total_cmp(&fraction(a)));
    let (mut all, mut bytes) = (BTreeMap::<_, BTreeMap<_, _>>::new(), 0);
    for BudgetBalance { user, resource, spent, .. } in largest_first {
        let Some(user) = user else { continue };
        bytes += user.len() + 20;
        if bytes <= MAX_USER_BYTES {
            all.entry(resource.to_string())
                .or_default()
                .insert(user.to_string(), hours_quantity(resource, *spent));
        }
    }
    all
}

fn fraction(balance: &BudgetBalance) -> f64 {
    if balance.spent >= balance.total { 1.0 } else { balance.spent as f64 / balance.total as f64 }
}

fn active_state(Stored { spec, .. }: &Budget, scheduler: &Scheduler, now: Timestamp) -> ConditionState {
    let (cache, subject) = (scheduler.cache(), &spec.subject);
    spec.validate()
        .map_err(|errors| Reason::new("InvalidSpec", format!("Its spec is invalid: {errors}.")))?;
    let missing =
        |kind: &str, name: &str| Reason::new("NotFound", format!("{kind} {name:?} does not exist."));
    if let Some(name) =
        subject.cluster_queue.as_deref().filter(|name| !cache.cluster_queues.contains_key(*name))
    {
        return Err(no_such_queue(name));
    } else if let Some(name) = subject.cohort.as_deref().filter(|name| !cache.has_cohort(name)) {
        return Err(missing("Cohort", name));
    } else if let Some(key) =
        subject.local_queue.as_deref().filter(|key| !cache.local_queues.contains_key(*key))
    {
        return Err(missing("LocalQueue", key));
    } else if let Some(from) = spec.from.filter(|from| now < (*from).into()) {
        return Err(Reason::new("NotStarted", format!("The grant begins at {from}.")));
    } else if let Some(until) = spec.until.filter(|until| Timestamp::from(*until) <= now) {
        return Err(Reason::new("Ended", format!("The grant ended at {until}.")));
    }
    let groups = || cache.cluster_queues.values().flat_map(|queue| &queue.spec.resource_groups);
    let uncovered =
        spec.hours.keys().filter(|it| !groups().any(|group| group.covered_resources.contains(it)));
    let flavors = spec.flavor_weights.keys().filter(|flavor| !cache.flavors.contains_key(flavor.as_str()));
    let unknown = uncovered.map(|it| format!("no ClusterQueue has quota for {it}"));
    let unknown =
        Vec::from_iter(unknown.chain(flavors.map(|it| format!("ResourceFlavor {it:?} does not exist"))));
    let charged = format!("The jobs of {} are charged", excerpt(&subject.to_string()));
    Ok(match unknown.is_empty() {
        true => Reason::new("Ready", format!("{charged}.")),
        false => Reason::new("NamesNotFound", format!("{charged}, but {}.", list(unknown.iter(), ", and "))),
    })
}

fn spent_state(spec: &BudgetSpec, BudgetReport { balances, .. }: &BudgetReport) -> ConditionState {
    let from = |least: f64| Vec::from_iter(balances.iter().filter(|balance| fraction(balance) >= least));
    let name = |all: &[&BudgetBalance]| list(all.iter().map(|balance| &balance.resource), ", ");
    match (from(1.0), from(WARN_AT)) {
        (mut spent, _) if is_for_each_user(spec) => {
            spent.dedup_by_key(|balance| balance.user.clone());
            Err(Reason::new("PerUser", format!("{} ran out.", counted(spent.len(), "user"))))
        }
        (spent, _) if !spent.is_empty() => {
            Ok(Reason::new("Spent", format!("No hours are left of {}.", name(&spent))))
        }
        (_, low) if !low.is_empty() => {
            Err(Reason::new("Low", format!("Less than a fifth is left of {}.", name(&low))))
        }
        _ => Err(Reason::new("Available", "Hours are left of every resource.")),
    }
}

/// Returns an event for each figure that has reached 80% or 100% since the stored status.
fn warnings(Stored { meta, spec, status: stored }: &Budget, status: &BudgetStatus) -> Vec<KubeEvent> {
    let figures = |status: &BudgetStatus| {
        let whole = status
            .spent
            .iter()
            .filter(|_| !is_for_each_user(spec))
            .map(|(it, hours)| ((it.clone(), None), *hours));
        let by_user = status.spent_by_user.iter().flat_map(|(resource, all)| {
            all.iter().map(|(user, hours)| ((resource.clone(), Some(user.clone())), *hours))
        });
        BTreeMap::from_iter(whole.chain(by_user))
    };
    let before = if stored.period_start == status.period_start { figures(stored) } else { BTreeMap::new() };
    let warning = |(key, spent): ((String, Option<String>), Quantity)| {
        let (total, earlier) =
            (spec.hours.get(&key.0)?.to_f64(), before.get(&key).map_or(0.0, |it| it.to_f64()));
        let has_crossed =
            |(fraction, _): &(f64, &str)| earlier < total * fraction && total * fraction <= spent.to_f64();
        let (fraction, reason) =
            [(1.0, "BudgetSpent"), (WARN_AT, "BudgetLow")].into_iter().find(has_crossed)?;
        let (resource, who) =
            (&key.0, key.1.map_or("The budget".into(), |user| format!("User {:?}", excerpt(&user))));
        let message = format!(
            "{who} has used {:.0}% of {} {resource} hours.",
            fraction * 100.0,
            format_amount(resource, total)
        );
        Some(KubeEvent::new(Kind::BUDGET, meta, STATUS_MANAGER, reason, &message).warning())
    };
    figures(status).into_iter().filter_map(warning).collect()
}
