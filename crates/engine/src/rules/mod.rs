//! The rules that decide whether a workload may compete for quota at all: limits, budgets and dependencies, the
//! allowed priority classes and time limits, and the right to use an advance reservation.
//!
//! `check` judges one workload. A workload that fails is *ineligible*, and leaves the order of its queue, so it blocks
//! nobody and preempts nobody. It is judged again when the *account* that it waits for is freed.
//!
//! Accounts count every workload that has quota, and every tentative or deferred admission. Unlike quota, they go on
//! counting a victim until it has stopped. So no workload relies on a preemption to come within a limit.

mod balance;
mod budgets;
mod check;
mod dependencies;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

pub use self::budgets::{BudgetBalance, BudgetReport, Budgets};
pub use self::check::{Check, Eligibility};
use self::dependencies::DependencyGraph;
use crate::config::Config;
use crate::quota::Usage;
use crate::workloads::ReservedInfo;
use crate::{AdmissionTerms, Amount, Ineligibility, Instant, LocalQueueId, Name, ReservationWait, Tenant};

/// Something that workloads are counted in, and that ineligible workloads wait for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Account {
    Tenant(Tenant),
    Reservation(Name),
    Budget(BudgetAccount),
}

/// A budget, with the user if each user has the whole budget.
pub type BudgetAccount = (Name, Option<Name>);

/// The facts about a workload that decide which accounts count it.
#[derive(Clone, Copy)]
pub struct Payer<'a> {
    /// The ClusterQueue.
    pub queue: &'a Name,
    pub local_queue: &'a LocalQueueId,
    pub user: Option<&'a Name>,
    pub reservation: Option<&'a Name>,
}

/// What a tenant, or the workloads of an advance reservation, have at once.
#[derive(Default)]
struct InUse {
    /// The workloads, and the parts of elastic workloads.
    entries: Amount,
    jobs: Amount,
    usage: Usage,
}

#[derive(Default)]
pub struct Rules {
    pub budgets: Budgets,
    pub dependencies: DependencyGraph,
    in_use: HashMap<Account, InUse>,
    /// The tentative and the deferred admissions.
    provisional: HashMap<Name, Arc<ReservedInfo>>,
    /// The accounts that a workload has left since the last decision.
    freed: BTreeSet<Account>,
    /// Some limit, budget or advance reservation exists. Otherwise nothing is counted.
    is_counting: bool,
}

impl Ineligibility {
    /// Returns the account whose other workloads are in the way, if they are.
    pub(crate) fn account(&self) -> Option<Account> {
        match self {
            Self::Limit(tenant, _) => Some(Account::Tenant(tenant.clone())),
            Self::Reservation(name, ReservationWait::Full(_)) => Some(Account::Reservation(name.clone())),
            Self::Budget(short) => Some(Account::Budget((short.budget.clone(), short.user.clone()))),
            _ => None,
        }
    }
}

impl<'a> Payer<'a> {
    /// Returns `None` if the workload's ClusterQueue is gone.
    pub fn of(workload: &'a ReservedInfo, config: &'a Config) -> Option<Self> {
        let AdmissionTerms { user, reservation, .. } = &workload.terms;
        let (queue, local_queue) = (&config.queue(&workload.queue)?.cluster_queue, &workload.local_queue);
        Some(Self { queue, local_queue, user: user.as_ref(), reservation: reservation.as_ref() })
    }

    /// Returns the accounts that count what is in use at once.
    fn limited_in(self, config: &'a Config) -> impl Iterator<Item = Account> {
        let rules = config.queue(self.queue).map(|queue| &queue.spec.rules);
        let limits = rules.into_iter().flat_map(move |it| it.limits(self.queue, self.local_queue, self.user));
        let reservation = self.reservation.cloned().map(Account::Reservation);
        limits.map(|(tenant, _)| Account::Tenant(tenant)).chain(reservation)
    }
}

impl Rules {
    /// Counts a workload in its accounts, or takes it out if `sign` is -1.
    pub fn count(&mut self, workload: &ReservedInfo, sign: Amount, config: &Config) {
        let Some(payer) = self.is_counting.then(|| Payer::of(workload, config)).flatten() else { return };
        for account in payer.limited_in(config) {
            let in_use = self.in_use.entry(account.clone()).or_default();
            in_use.entries += sign;
            in_use.jobs += sign * Amount::from(workload.is_whole());
            in_use.usage.count(&workload.footprint.usage, sign);
            if in_use.entries == 0 {
                self.in_use.remove(&account);
            }
        }
        self.budgets.count(payer, workload, sign, config);
    }

    /// Counts everything afresh, after a change to the rules or to the hierarchy.
    pub fn recount<'w>(
        &mut self,
        reserved: impl Iterator<Item = &'w Arc<ReservedInfo>>,
        config: &Config,
        now: Instant,
    ) {
        let has_limits = config.hierarchy.queues().any(|queue| queue.spec.rules.has_limits());
        self.is_counting = has_limits || !self.budgets.is_empty() || !config.advance.is_empty();
        self.in_use.clear();
        self.budgets.begin_recount(config, now);
        let provisional = std::mem::take(&mut self.provisional);
        if self.is_counting {
            reserved.for_each(|workload| self.count(workload, 1, config));
            provisional.values().for_each(|workload| self.add_provisional(workload, config));
        }
    }

    pub fn add_provisional(&mut self, workload: &Arc<ReservedInfo>, config: &Config) {
        if self.is_counting {
            self.take_provisional(&workload.name, config);
            self.count(workload, 1, config);
            self.provisional.insert(workload.name.clone(), workload.clone());
        }
    }

    /// Stops counting a tentative or deferred admission that is about to be counted again, and so frees nothing.
    pub fn take_provisional(&mut self, name: &str, config: &Config) -> Option<Arc<ReservedInfo>> {
        self.provisional.remove(name).inspect(|workload| self.count(workload, -1, config))
    }

    /// Stops counting a tentative or deferred admission that has been given up.
    pub fn drop_provisional(&mut self, name: &str, config: &Config) {
        if let Some(workload) = self.take_provisional(name, config) {
            self.note_left(&workload, config);
        }
    }

    pub fn is_provisional(&self, name: &str) -> bool {
        self.provisional.contains_key(name)
    }

    /// Notes that a workload has left its accounts.
    pub fn note_left(&mut self, workload: &ReservedInfo, config: &Config) {
        if let Some(payer) = self.is_counting.then(|| Payer::of(workload, config)).flatten() {
            self.note_freed(payer, config);
        }
    }

    pub fn note_freed(&mut self, payer: Payer, config: &Config) {
        let budgets = self.budgets.accounts_of(payer).map(Account::Budget);
        self.freed.extend(payer.limited_in(config).chain(budgets));
    }

    pub fn freed(&self) -> impl Iterator<Item = &Account> {
        self.freed.iter()
    }

    pub fn take_freed(&mut self) -> BTreeSet<Account> {
        std::mem::take(&mut self.freed)
    }

    /// Returns how much of a resource an account has in use, in all flavors together.
    pub fn in_use(&self, account: &Account, resource: &str, config: &Config) -> Amount {
        self.in_use.get(account).map_or(0, |in_use| config.interner.total(&in_use.usage, resource))
    }

    /// Returns whether a workload could have this usage in place of `own`, and pass no limit by doing so.
    pub fn allows_growth(&self, workload: &ReservedInfo, own: &Usage, new: &Usage, config: &Config) -> bool {
        let Some((payer, queue)) = Payer::of(workload, config).zip(config.queue(&workload.queue)) else {
            return true;
        };
        queue.spec.rules.limits(payer.queue, payer.local_queue, payer.user).all(|(tenant, rule)| {
            let account = Account::Tenant(tenant);
            rule.resources.iter().all(|(resource, max)| {
                let added = config.interner.total(new, resource) - config.interner.total(own, resource);
                added <= 0 || self.in_use(&account, resource, config) + added <= *max
            })
        })
    }
}
