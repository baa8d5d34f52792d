//! Judges one pending workload by every rule.

use super::{Account, InUse, Payer, Rules};
use crate::config::{Config, FlavorGroup, Queue};
use crate::flavor_assigner::stages::StageQuota;
use crate::workloads::Head;
use crate::{
    Amount, BudgetShortfall, Excess, Ineligibility, Instant, Name, ReservationWait, ShapeTerms, WhenSpent,
};

#[derive(Debug, PartialEq)]
pub enum Eligibility {
    Eligible,
    /// A budget does not cover the workload, which may still use idle capacity.
    Opportunistic,
    Ineligible(Ineligibility),
}

#[derive(Clone, Copy)]
pub struct Check<'a> {
    rules: &'a Rules,
    config: &'a Config,
    /// The workload's ClusterQueue, and never that queue's opportunistic counterpart.
    queue: &'a Queue,
    head: &'a Head,
    now: Instant,
    /// The most pods that partial admission drops from a pod set.
    reduction: u32,
    /// So many workloads like this one count as having quota, on top of those that do.
    ahead: Amount,
}

impl<'a> Check<'a> {
    /// Returns a check of a workload at its smallest size.
    pub fn new(rules: &'a Rules, config: &'a Config, queue: &'a Queue, head: &'a Head, now: Instant) -> Self {
        let own = queue.is_counterpart().then(|| config.queue(&queue.cluster_queue)).flatten();
        Self {
            rules,
            config,
            queue: own.unwrap_or(queue),
            head,
            now,
            reduction: queue.max_reduction(),
            ahead: 0,
        }
    }

    pub fn reduced_by(self, reduction: u32) -> Self {
        Self { reduction, ..self }
    }

    pub fn behind(self, ahead: u32) -> Self {
        Self { ahead: ahead.into(), ..self }
    }

    /// Returns whether the workload may get quota in this queue, which may be an opportunistic counterpart.
    pub fn passes_in(self, queue: &Queue) -> bool {
        let expected =
            if queue.is_counterpart() { Eligibility::Opportunistic } else { Eligibility::Eligible };
        self.run() == expected
    }

    /// Returns the fewest pods that have to be dropped for the workload to pass.
    pub fn least_reduction(self, queue: &Queue) -> u32 {
        let (mut low, mut high) = (0, self.head.shape.max_reduction().min(self.reduction));
        while low < high {
            let middle = low.midpoint(high);
            if self.reduced_by(middle).passes_in(queue) { high = middle } else { low = middle + 1 }
        }
        low
    }

    pub fn run(self) -> Eligibility {
        let dependency =
            self.head.dependencies().and_then(|_| self.rules.dependencies.wait_of(self.head.name()));
        let reason = (dependency.map(Ineligibility::Dependency))
            .or_else(|| self.refusal())
            .or_else(|| self.reservation_wait())
            .or_else(|| self.limit());
        reason.map_or_else(|| self.by_budgets(), Eligibility::Ineligible)
    }

    fn payer(self) -> Payer<'a> {
        self.head.payer(self.queue)
    }

    fn is_growth(self) -> bool {
        self.head.shape.grows().is_some()
    }

    /// Checks the priority classes and the time limit. A job that runs already may grow whatever they are.
    fn refusal(self) -> Option<Ineligibility> {
        let (rules, ShapeTerms { priority_classes, .. }) = (&self.queue.spec.rules, &self.head.shape.terms);
        (!self.is_growth()).then_some(())?;
        if let Some(class) = rules.refused_class(priority_classes, &self.config.specs.default_classes) {
            return Some(Ineligibility::PriorityClass {
                class: class.clone(),
                allowed: rules.allowed_classes.clone()?,
            });
        }
        let (requested, max) = self.head.own_time_limit().zip(rules.max_time_limit)?;
        (requested > max).then_some(Ineligibility::TimeLimit { requested, max })
    }

    fn reservation_wait(self) -> Option<Ineligibility> {
        let name = self.head.shape.terms.reservation.as_ref()?;
        let resources = self
            .config
            .advance
            .get(name)
            .and_then(|it| it.reserved.resources())
            .map_or(&[][..], |it| &it.resources);
        let excess = self.excess(self.rules.in_use.get(&Account::Reservation(name.clone())), resources);
        let wait = match self.config.advance.open_to(name, self.payer(), self.now) {
            // A workload that could never use the reservation is told so before the window.
            Ok(()) | Err(ReservationWait::StartsAt(_)) if !self.is_growth() && !self.needs_any(resources) => {
                ReservationWait::OtherResources
            }
            Err(ReservationWait::StartsAt(_))
                if !self.is_growth() && excess.as_ref().is_some_and(|it| it.needed > it.max) =>
            {
                ReservationWait::Full(excess?)
            }
            Ok(()) => ReservationWait::Full(excess?),
            // A job that has outlasted its reservation grows as any other job does.
            Err(_) if self.is_growth() => return None,
            Err(wait) => wait,
        };
        Some(Ineligibility::Reservation(name.clone(), wait))
    }

    fn needs_any(self, resources: &[(Name, Amount)]) -> bool {
        resources.iter().any(|(resource, _)| self.demand(resource).is_some_and(|(_, amount)| amount > 0))
    }

    fn limit(self) -> Option<Ineligibility> {
        let Payer { queue, local_queue, user, .. } = self.payer();
        self.queue.spec.rules.limits(queue, local_queue, user).find_map(|(tenant, rule)| {
            let in_use = self.rules.in_use.get(&Account::Tenant(tenant.clone()));
            let of_jobs = || {
                let max = rule.running_jobs.filter(|_| !self.is_growth())?.into();
                let used = in_use.map_or(0, |in_use| in_use.jobs) + self.ahead;
                (used >= max).then_some(Excess { resource: None, needed: 1, used, max })
            };
            Some(Ineligibility::Limit(tenant, self.excess(in_use, &rule.resources).or_else(of_jobs)?))
        })
    }

    /// Returns the first of these limits that the workload would pass. One that it passes by itself comes first.
    fn excess(self, in_use: Option<&InUse>, limits: &[(Name, Amount)]) -> Option<Excess> {
        let excess = |(resource, max): &(Name, Amount)| {
            let needed = Some(self.demand(resource)?.1).filter(|needed| *needed > 0)?;
            let used =
                in_use.map_or(0, |it| self.config.interner.total(&it.usage, resource)) + self.ahead * needed;
            (used + needed > *max).then(|| Excess {
                resource: Some(resource.clone()),
                needed,
                used,
                max: *max,
            })
        };
        limits.iter().filter_map(excess).min_by_key(|excess| excess.needed <= excess.max)
    }

    /// Returns the most that the workload could be charged of a resource, and the resource group that covers it.
    fn demand(self, resource: &Name) -> Option<(&'a FlavorGroup, Amount)> {
        let column_in =
            |group: &'a FlavorGroup| Some((group, group.resources.iter().position(|it| it == resource)?));
        let (group, column) = self.queue.flavor_groups.iter().find_map(column_in)?;
        // Stages reuse quota only within a flavor.
        let reused_in = match &group.flavors[..] {
            [only] if self.queue.spec.reuses_quota => only.columns.get(column).copied(),
            _ => None,
        };
        let mut stages = StageQuota::default();
        let amounts = self.head.shape.pod_sets.iter().enumerate().map(|(index, pod_set)| {
            let amount = pod_set.total(resource, pod_set.reduced_count(self.reduction)).unwrap_or(0);
            let own = amount - pod_set.shared(resource);
            amount - reused_in.map_or(0, |fr| stages.pass_on(index, pod_set, fr, own))
        });
        Some((group, amounts.sum()))
    }

    /// A budget that holds workloads counts before one that makes them opportunistic. Added pods cannot be
    /// opportunistic unless their job is, nor regular if it is.
    fn by_budgets(self) -> Eligibility {
        let growth = self.head.shape.pod_sets.first().and_then(|pod_set| pod_set.growth.as_ref());
        let mut is_opportunistic = growth.is_some_and(|growth| growth.is_opportunistic);
        if !self.queue.spec.opportunistic && !is_opportunistic {
            for (when_spent, shortfall) in self.shortfalls() {
                if when_spent != WhenSpent::Opportunistic || growth.is_some() {
                    return Eligibility::Ineligible(Ineligibility::Budget(shortfall));
                }
                is_opportunistic = true;
            }
        }
        if is_opportunistic { Eligibility::Opportunistic } else { Eligibility::Eligible }
    }

    /// Returns each budget that does not cover the workload. The flavor is not chosen yet, so the cost is that of the
    /// dearest flavor that the workload could get.
    pub fn shortfalls(self) -> impl Iterator<Item = (WhenSpent, BudgetShortfall)> {
        self.rules.budgets.accounts_of(self.payer()).filter_map(move |account| {
            let budget = self.rules.budgets.get(&account.0)?;
            let shortfall = budget.spec.totals.iter().find_map(|total| {
                let (group, amount) = self.demand(&total.0)?;
                let is_weighted = !budget.spec.flavor_weights.is_empty();
                let flavors = group.flavors.iter().filter(|flavor| {
                    let mut pod_sets = self.head.shape.pod_sets.iter();
                    !is_weighted || pod_sets.any(|it| self.queue.mismatch(group, flavor, it).is_none())
                });
                let rate = amount.saturating_mul(flavors.map(|flavor| budget.weight(&flavor.name)).max()?);
                let cost =
                    (rate > 0).then(|| rate.saturating_mul(self.head.time_limit.unwrap_or(0).into()))?;
                budget.shortfall(&account, total, (cost.saturating_mul(self.ahead), cost), self.now)
            });
            Some((budget.spec.when_spent, shortfall?))
        })
    }
}
