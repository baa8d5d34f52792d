//! Budgets and Reservations. A namespace sees those that bear on its queues, and nothing about other users.

use std::collections::BTreeSet;

use roadstead_api::meta::ACTIVE;
use roadstead_api::policy::{BudgetSpec, BudgetStatus, BudgetSubject, EACH_USER, ReservationSpec};
use roadstead_api::visibility::{BudgetHours, BudgetSummary, Cause, ReservationSummary};
use roadstead_engine::{BudgetBalance, Requirement};
use roadstead_model::cluster::{Key, Stored};
use roadstead_model::queues::matches_labels;
use roadstead_model::site_policy::hours_quantity;
use roadstead_model::workload::{instant, timestamp};

use super::{StateView, ViewScope, name_of};
use crate::site_policies::{budget_status, reservation_status};

/// The ClusterQueues that the LocalQueues in scope point to, and the cohorts above them.
struct Reach<'a> {
    queues: BTreeSet<&'a str>,
    cohorts: BTreeSet<&'a str>,
}

impl Reach<'_> {
    fn includes(&self, queue: Option<&str>, cohort: Option<&str>) -> bool {
        queue.is_some_and(|it| self.queues.contains(it)) || cohort.is_some_and(|it| self.cohorts.contains(it))
    }
}

impl<'a> StateView<'a> {
    fn reach(&self, scope: &ViewScope) -> Reach<'a> {
        let queues = self.cluster_queues_in(scope);
        Reach {
            cohorts: queues.iter().flat_map(|queue| self.cache.cohort_ancestors(queue)).collect(),
            queues,
        }
    }

    pub fn budget_summaries(
        &self,
        scope: &ViewScope,
        labels: &[Requirement],
        caller: &str,
    ) -> Vec<BudgetSummary> {
        let (reach, only) = (self.reach(scope), matches!(scope, ViewScope::Namespace(_)).then_some(caller));
        let is_visible = |BudgetSubject { cluster_queue, cohort, local_queue, user }: &BudgetSubject| {
            only.is_none()
                || reach.includes(cluster_queue.as_deref(), cohort.as_deref())
                || local_queue.as_deref().is_some_and(|key| scope.covers(&Key::global(key)))
                || user.as_deref().is_some_and(|user| user == caller || user == EACH_USER)
        };
        let visible = self
            .cache
            .budgets
            .values()
            .filter(|it| is_visible(&it.spec.subject) && matches_labels(&it.meta, labels));
        visible.map(|budget| self.budget_summary(budget, only)).collect()
    }

    /// Summarises a budget. Of one that each user has in full, it may list `only` one user's hours.
    fn budget_summary(&self, budget: &Stored<BudgetSpec, BudgetStatus>, only: Option<&str>) -> BudgetSummary {
        let (Stored { meta, spec, .. }, status) =
            (budget, budget_status(budget, self.scheduler, self.now.time));
        let report = self.engine.budget_report(meta.key.name(), instant(self.now.time));
        let is_shown =
            |it: &&BudgetBalance| it.user.as_deref().zip(only).is_none_or(|(user, only)| user == only);
        let mut balances =
            Vec::from_iter(report.iter().flat_map(|it| &it.balances).filter(is_shown).map(hours));
        if balances.is_empty() {
            balances.extend(spec.hours.iter().map(|(resource, hours)| {
                let (resource, total) = (resource.clone(), hours.to_f64());
                BudgetHours { resource, total, left: total, ..BudgetHours::default() }
            }));
        }
        let inactive = status.conditions.get(ACTIVE).filter(|active| !active.is_true());
        BudgetSummary {
            metadata: name_of(meta),
            subject: spec.subject.clone(),
            when_spent: spec.when_spent,
            period_start: status.period_start,
            period_end: status.period_end,
            inactive: inactive.map(|it| Cause { reason: it.reason.clone(), message: it.message.clone() }),
            balances,
        }
    }

    pub fn reservation_summaries(
        &self,
        scope: &ViewScope,
        labels: &[Requirement],
        caller: &str,
    ) -> Vec<ReservationSummary> {
        let (reach, workers) = (self.reach(scope), self.cluster_summaries(scope, &[]));
        let is_visible = |spec: &ReservationSpec| {
            matches!(scope, ViewScope::Cluster)
                || reach.includes(spec.cluster_queue.as_deref(), spec.cohort.as_deref())
                || spec.maintenance
                    && workers.iter().any(|it| Some(&it.metadata.name) == spec.cluster.as_ref())
        };
        let visible = self
            .cache
            .reservations
            .values()
            .filter(|it| is_visible(&it.spec) && matches_labels(&it.meta, labels));
        let summaries = visible.map(|reservation| {
            let mut spec = reservation.spec.clone();
            let restricted = !spec.namespaces.is_empty() || !spec.users.is_empty();
            if let ViewScope::Namespace(own) = scope {
                spec.namespaces.retain(|namespace| namespace == own);
                spec.users.retain(|user| user == caller);
            }
            let status = reservation_status(reservation, self.scheduler, self.now.time);
            ReservationSummary { metadata: name_of(&reservation.meta), spec, restricted, status }
        });
        summaries.collect()
    }
}

fn hours(
    BudgetBalance { user, resource, total, spent, committed, runs_out_at, .. }: &BudgetBalance,
) -> BudgetHours {
    let [total, spent, left, committed] =
        [*total, *spent, (total - spent).max(0), *committed].map(|it| hours_quantity(resource, it).to_f64());
    let (user, runs_out_at) = (user.as_deref().map(String::from), runs_out_at.map(|at| timestamp(at).into()));
    BudgetHours { user, resource: resource.to_string(), total, spent, left, committed, runs_out_at }
}
