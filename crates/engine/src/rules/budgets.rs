//! Budgets: which of them a workload is charged to, what each has spent, and when one has to be drained.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::balance::{Balance, FULL_WEIGHT, charge};
use super::{BudgetAccount, Payer};
use crate::config::Config;
use crate::workloads::ReservedInfo;
use crate::{
    Amount, BudgetPeriod, BudgetShortfall, BudgetSpec, BudgetSubject, Instant, LocalQueueId, Name, Renewal,
    Spending, WhenSpent, lookup,
};

/// The state of one budget at one time.
#[derive(Clone, Debug, PartialEq)]
pub struct BudgetReport {
    pub period: Range<Instant>,
    /// Sorted by user. If each user has the whole budget, only those who have used it are listed.
    pub balances: Vec<BudgetBalance>,
}

/// The amounts are in the unit of `BudgetSpec::totals`.
#[derive(Clone, Debug, PartialEq)]
pub struct BudgetBalance {
    pub user: Option<Name>,
    pub resource: Name,
    pub total: Amount,
    pub spent: Amount,
    /// What running workloads would go on to spend, if each ran until its time limit.
    pub committed: Amount,
    /// Some workload is being charged.
    pub is_spending: bool,
    /// When nothing will be left at the present rate, if that is within the period.
    pub runs_out_at: Option<Instant>,
}

#[derive(Default)]
pub struct Budgets {
    all: HashMap<Name, Budget>,
    /// The budgets that apply now. Those of a cohort are listed under each of its queues.
    by_subject: BySubject,
    /// The accounts whose rates have changed since the last decision.
    unsettled: BTreeSet<BudgetAccount>,
    corrections: Vec<Correction>,
    /// When each account that is to be drained runs out.
    drain_times: BTreeMap<BudgetAccount, Instant>,
    next_boundary: Option<Instant>,
}

/// The names of budgets, with a map for each kind of subject. Most maps are empty, and cost nothing to look in.
#[derive(Default)]
struct BySubject {
    queues: HashMap<Name, Vec<Name>>,
    local_queues: HashMap<LocalQueueId, Vec<Name>>,
    users: HashMap<Name, Vec<Name>>,
    each_user: Vec<Name>,
}

pub struct Budget {
    pub spec: BudgetSpec,
    period: Range<Instant>,
    /// The time up to which an earlier engine had counted.
    restored_until: Option<Instant>,
    /// The balance of each resource, for each user if each has the whole budget.
    accounts: HashMap<Option<Name>, SmallVec<[(Name, Balance); 1]>>,
}

enum Correction {
    /// The workload's attempt has just been lost, and is not to be charged.
    Refund(Arc<ReservedInfo>),
    /// The workload ran until this time, perhaps while no engine was counting.
    PastUsage(Arc<ReservedInfo>, Instant),
}

impl Budget {
    pub fn weight(&self, flavor: &str) -> Amount {
        lookup(&self.spec.flavor_weights, flavor).copied().unwrap_or(FULL_WEIGHT)
    }

    fn rate_of(&self, workload: &ReservedInfo, resource: &str, config: &Config) -> Amount {
        let usage =
            workload.footprint.usage.iter().filter(|(fr, _)| **config.interner.resource(*fr) == *resource);
        let rates = usage.map(|(fr, amount)| amount.saturating_mul(self.weight(config.interner.flavor(fr))));
        rates.fold(0, Amount::saturating_add)
    }

    /// Returns the rate of each resource that a workload uses and the budget limits.
    fn rates(&self, workload: &ReservedInfo, config: &Config) -> SmallVec<[(Name, Amount); 2]> {
        let rates = self.spec.totals.iter().map(|(it, _)| (it.clone(), self.rate_of(workload, it, config)));
        rates.filter(|(_, rate)| *rate > 0).collect()
    }

    fn balance(&self, user: &Option<Name>, resource: &str) -> Balance {
        self.accounts.get(user).and_then(|balances| lookup(balances, resource)).copied().unwrap_or_default()
    }

    fn balance_mut(&mut self, user: &Option<Name>, resource: &Name) -> &mut Balance {
        let balances = self.accounts.entry(user.clone()).or_default();
        let index = balances.iter().position(|(name, _)| name == resource).unwrap_or_else(|| {
            balances.push((resource.clone(), Balance::default()));
            balances.len() - 1
        });
        &mut balances[index].1
    }

    fn renewal(&self, now: Instant) -> Renewal {
        match self.spec.period {
            BudgetPeriod::Every(_) => Renewal::At(self.period.end),
            BudgetPeriod::Grant(_) if now < self.period.end => Renewal::Never,
            BudgetPeriod::Grant(_) => Renewal::EndedAt(self.period.end),
        }
    }

    /// Returns how an account falls short of a workload that would spend `cost`, after `ahead` more has been committed.
    /// Both are weighted in thousandths.
    pub fn shortfall(
        &self,
        (budget, user): &BudgetAccount,
        (resource, total): &(Name, Amount),
        (ahead, cost): (Amount, Amount),
        now: Instant,
    ) -> Option<BudgetShortfall> {
        let balance = self.balance(user, resource);
        let (spent, committed) =
            (balance.spent(now, &self.period), balance.committed(now).saturating_add(ahead));
        let left = total.saturating_mul(FULL_WEIGHT).saturating_sub(spent);
        let is_covered =
            now < self.period.end && left > 0 && (cost == 0 || cost <= left.saturating_sub(committed));
        (!is_covered).then(|| BudgetShortfall {
            budget: budget.clone(),
            user: user.clone(),
            resource: resource.clone(),
            total: *total,
            spent: spent / FULL_WEIGHT,
            committed: committed / FULL_WEIGHT,
            needed: cost / FULL_WEIGHT,
            renewal: self.renewal(now),
        })
    }

    /// Returns each resource that an account is spending, with the time at which none of it will be left.
    fn running_out(&self, user: &Option<Name>, now: Instant) -> impl Iterator<Item = (&Name, Instant)> {
        self.spec.totals.iter().filter_map(move |(resource, total)| {
            let at = self.balance(user, resource).runs_out_at(
                total.saturating_mul(FULL_WEIGHT),
                now,
                &self.period,
            )?;
            Some((resource, at.min(self.period.end)))
        })
    }

    /// Returns what a correction adds for a workload with this rate.
    fn change(&self, correction: &Correction, rate: Amount, now: Instant) -> Amount {
        let period = self.period.start.max(self.spec.created_at)..self.period.end;
        let refund =
            |since: Option<Instant>, until| since.map_or(0, |since| -charge(rate, since..until, &period));
        match (correction, self.restored_until) {
            (Correction::Refund(workload), _) => refund(workload.state.lost_since, now),
            (Correction::PastUsage(workload, end), Some(counted)) if counted < *end => match workload.state {
                state if state.lost_since.is_some() => refund(state.lost_since, counted),
                state => charge(rate, state.started_at().max(counted)..now.min(*end), &period),
            },
            (Correction::PastUsage(..), _) => 0,
        }
    }
}

impl Budgets {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&Budget> {
        self.all.get(name)
    }

    /// Stores or removes a budget, and returns whether that changed anything. An edit keeps what has been spent.
    pub fn put(&mut self, name: Name, spec: Option<BudgetSpec>) -> bool {
        match (self.all.get_mut(&name), spec) {
            (Some(old), Some(spec)) => std::mem::replace(&mut old.spec, spec) != old.spec,
            (None, Some(spec)) => {
                let (period, restored_until, accounts) = Default::default();
                self.all.insert(name, Budget { spec, period, restored_until, accounts });
                true
            }
            (_, None) => self.all.remove(&name).is_some(),
        }
    }

    /// Replaces what a budget has spent. Everything has to be counted again afterwards.
    pub fn restore(&mut self, name: &str, Spending { until, charges }: Spending) {
        let Some(budget) = self.all.get_mut(name) else { return };
        (budget.restored_until, budget.accounts) = (Some(until), HashMap::default());
        for (user, resource, spent) in charges {
            *budget.balance_mut(&user, &resource) =
                Balance::restored(spent.saturating_mul(FULL_WEIGHT), until);
        }
    }

    pub fn refund(&mut self, workload: ReservedInfo) {
        self.corrections.push(Correction::Refund(workload.into()));
    }

    pub fn add_past_usage(&mut self, workload: ReservedInfo, until: Instant) {
        self.corrections.push(Correction::PastUsage(workload.into(), until));
    }

    /// Moves every budget to its present period, and takes all workloads out.
    pub(super) fn begin_recount(&mut self, config: &Config, now: Instant) {
        for (name, Budget { spec, period, accounts, .. }) in &mut self.all {
            *period = match &spec.period {
                BudgetPeriod::Every(recurrence) => {
                    recurrence.period_at(now).unwrap_or(now..Instant(i64::MAX))
                }
                BudgetPeriod::Grant(range) => range.clone(),
            };
            accounts.retain(|_, all| {
                all.iter().any(|(_, it)| it.settled_rate() > 0 || it.spent(now, period) > 0)
            });
            accounts.values_mut().flatten().for_each(|(_, balance)| *balance = balance.without_workloads());
            self.unsettled.extend(accounts.keys().map(|user| (name.clone(), user.clone())));
        }
        let boundaries = self.all.values().flat_map(|budget| [budget.period.start, budget.period.end]);
        self.next_boundary = boundaries.filter(|at| now < *at).min();
        self.drain_times.clear();
        self.index(config, now);
    }

    fn index(&mut self, config: &Config, now: Instant) {
        let mut index = HashMap::<_, Vec<_>>::default();
        for (name, budget) in self.all.iter().filter(|(_, budget)| budget.period.start <= now) {
            index.entry(budget.spec.subject.clone()).or_default().push(name.clone());
        }
        let for_each_user = index.get(&BudgetSubject::EachUser).cloned().unwrap_or_default();
        for (subject, names) in &mut index {
            let fallbacks = for_each_user.iter().filter(|_| matches!(subject, BudgetSubject::User(_)));
            let running =
                Vec::from_iter(names.iter().chain(fallbacks).filter(|it| self.is_running(it, now)).cloned());
            names.retain(|name| running.contains(name) || !self.is_replaced(name, &running));
            names.sort();
        }
        for queue in config.specs.queues.keys().filter(|_| !self.all.is_empty()) {
            let of_cohorts =
                config.specs.cohorts_of(queue).map(|it| index.get(&BudgetSubject::Cohort(it.clone())));
            let inherited = Vec::from_iter(of_cohorts.flatten().flatten().cloned());
            if !inherited.is_empty() {
                index.entry(BudgetSubject::Queue(queue.clone())).or_default().extend(inherited);
            }
        }
        self.by_subject = BySubject::default();
        for (subject, names) in index {
            match subject {
                BudgetSubject::Queue(queue) => _ = self.by_subject.queues.insert(queue, names),
                BudgetSubject::LocalQueue(id) => _ = self.by_subject.local_queues.insert(id, names),
                BudgetSubject::User(user) => _ = self.by_subject.users.insert(user, names),
                BudgetSubject::EachUser => self.by_subject.each_user = names,
                BudgetSubject::Cohort(_) => {}
            }
        }
    }

    fn is_running(&self, name: &str, now: Instant) -> bool {
        self.get(name).is_some_and(|budget| now < budget.period.end)
    }

    /// Returns whether one of the `others` limits a resource that this budget does.
    fn is_replaced(&self, name: &str, others: &[Name]) -> bool {
        let resources =
            |name: &str| self.get(name).into_iter().flat_map(|it| &it.spec.totals).map(|it| &it.0);
        others.iter().flat_map(|other| resources(other)).any(|other| resources(name).any(|own| own == other))
    }

    /// Returns the accounts that a workload is charged to, unless it is opportunistic.
    pub fn accounts_of(&self, payer: Payer) -> smallvec::IntoIter<[BudgetAccount; 4]> {
        let mut accounts = SmallVec::new();
        let BySubject { queues, local_queues, users, each_user } = &self.by_subject;
        let of_user = payer.user.and_then(|user| users.get(user)).map_or(&[][..], Vec::as_slice);
        let whole =
            [queues.get(payer.queue), local_queues.get(payer.local_queue)].into_iter().flatten().flatten();
        accounts.extend(whole.chain(of_user).map(|name| (name.clone(), None)));
        let for_each = each_user.iter().filter(|name| !self.is_replaced(name, of_user));
        accounts.extend(for_each.filter_map(|name| Some((name.clone(), Some(payer.user?.clone())))));
        accounts.into_iter()
    }

    pub(super) fn count(&mut self, payer: Payer, workload: &ReservedInfo, sign: Amount, config: &Config) {
        let is_charged = !is_opportunistic(workload, config) && workload.state.lost_since.is_none();
        for account in self.accounts_of(payer).filter(|_| is_charged) {
            let Some(budget) = self.all.get_mut(&account.0) else { continue };
            for (resource, rate) in budget.rates(workload, config) {
                budget.balance_mut(&account.1, &resource).count(sign * rate, &workload.state);
            }
            if workload.is_admitted() {
                self.unsettled.insert(account);
            }
        }
    }

    /// Charges the time up to `now` at the old rates, and makes the corrections that are due.
    pub fn settle(&mut self, config: &Config, now: Instant) {
        for correction in std::mem::take(&mut self.corrections) {
            self.correct(&correction, config, now);
        }
        for account in std::mem::take(&mut self.unsettled) {
            let Some(budget) = self.all.get_mut(&account.0) else { continue };
            let balances = budget.accounts.get_mut(&account.1).into_iter().flatten();
            balances.for_each(|(_, balance)| balance.settle(now, &budget.period));
            if budget.spec.when_spent == WhenSpent::Drain {
                match budget.running_out(&account.1, now).map(|(_, at)| at).min() {
                    Some(at) => self.drain_times.insert(account, at),
                    None => self.drain_times.remove(&account),
                };
            }
        }
    }

    fn correct(&mut self, correction: &Correction, config: &Config, now: Instant) {
        let (Correction::Refund(workload) | Correction::PastUsage(workload, _)) = correction;
        let payer = Payer::of(workload, config).filter(|_| !is_opportunistic(workload, config));
        for account in payer.map(|payer| self.accounts_of(payer)).into_iter().flatten() {
            let Some(budget) = self.all.get_mut(&account.0) else { continue };
            for (resource, rate) in budget.rates(workload, config) {
                let (change, period) = (budget.change(correction, rate, now), budget.period.clone());
                let balance = budget.balance_mut(&account.1, &resource);
                balance.settle(now, &period);
                balance.correct(change);
            }
            self.unsettled.insert(account);
        }
    }

    /// Returns the workloads that use a resource of which a draining budget has none left, each with that budget.
    pub fn take_drained<'w>(
        &mut self,
        reserved: impl Iterator<Item = &'w Arc<ReservedInfo>>,
        config: &Config,
        now: Instant,
    ) -> BTreeMap<Name, Name> {
        let due = BTreeMap::from_iter(self.drain_times.extract_if(.., |_, at| *at <= now));
        let drained_by = |workload: &ReservedInfo| {
            let mut accounts =
                self.accounts_of(Payer::of(workload, config)?).filter(|it| due.contains_key(it));
            accounts.find(|(name, user)| {
                self.get(name).is_some_and(|budget| {
                    let mut spent = budget.running_out(user, now).filter(|(_, at)| *at <= now);
                    spent.any(|(resource, _)| budget.rate_of(workload, resource, config) > 0)
                })
            })
        };
        let reserved = reserved.take_while(|_| !due.is_empty());
        let running = reserved.filter(|it| !it.state.evicted && !is_opportunistic(it, config));
        running.filter_map(|workload| Some((workload.name.clone(), drained_by(workload)?.0))).collect()
    }

    /// Returns when a period next begins or ends.
    pub fn next_boundary(&self) -> Option<Instant> {
        self.next_boundary
    }

    pub fn next_drain(&self) -> Option<Instant> {
        self.drain_times.values().min().copied()
    }

    pub fn report(&self, name: &str, now: Instant) -> Option<BudgetReport> {
        let budget @ Budget { spec, period, accounts, .. } = self.get(name)?;
        let mut users = vec![&None];
        if spec.subject == BudgetSubject::EachUser {
            users = accounts.keys().filter(|user| user.is_some()).collect();
            users.sort();
        }
        let balance = |user: &Option<Name>, (resource, total): &(Name, Amount)| {
            let balance = budget.balance(user, resource);
            let runs_out_at = balance.runs_out_at(total.saturating_mul(FULL_WEIGHT), now, period);
            BudgetBalance {
                user: user.clone(),
                resource: resource.clone(),
                total: *total,
                spent: balance.spent(now, period) / FULL_WEIGHT,
                committed: balance.committed(now) / FULL_WEIGHT,
                is_spending: balance.settled_rate() > 0,
                runs_out_at: runs_out_at.filter(|at| now < *at && *at < period.end),
            }
        };
        let balances =
            users.into_iter().flat_map(|user| spec.totals.iter().map(|total| balance(user, total)));
        Some(BudgetReport { period: period.clone(), balances: balances.collect() })
    }

    /// Returns each budget with what it has spent, from which another engine can go on.
    pub fn spending(&self, now: Instant) -> impl Iterator<Item = (&Name, &BudgetSpec, Spending)> {
        self.all.iter().map(move |(name, budget)| {
            let balances = self.report(name, now).into_iter().flat_map(|report| report.balances);
            let charges = balances.map(|it| (it.user, it.resource, it.spent)).collect();
            (name, &budget.spec, Spending { until: now, charges })
        })
    }
}

fn is_opportunistic(workload: &ReservedInfo, config: &Config) -> bool {
    config.queue(&workload.queue).is_some_and(|queue| queue.spec.opportunistic)
}
