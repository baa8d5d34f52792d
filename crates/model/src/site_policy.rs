//! Converts the rules of QueuePolicies, Budgets and Reservations to engine values, and hours back from them.

use roadstead_api::policy::{self as api, EACH_USER, Per, Period, QueuePolicySpec, Repeat, time_zone};
use roadstead_api::quantity::Quantity;
use roadstead_api::validation::Validate;
use roadstead_engine::{
    AdvanceReservationSpec, Aging, Amount, BudgetPeriod, BudgetSpec, BudgetSubject, CalendarUnit, LimitRule,
    Name, QueueOrCohort, QueueRules, Recurrence, Reserved, ReservedResources, Schedule, Spending, WhenSpent,
};

use crate::cluster::{Key, Meta};
use crate::queues::{local_queue_id, names};
use crate::resources::{amounts, units_per_whole};
use crate::settings::millis;
use crate::workload::instant;

const MILLIS_PER_HOUR: f64 = 3_600_000.0;
const DEFAULT_HALF_LIFE_MILLIS: i64 = 24 * 3_600_000;

pub fn queue_rules(policy: &QueuePolicySpec) -> QueueRules {
    let rule = |limit: &api::Limit| LimitRule {
        names: names(&limit.names).into_iter().collect(),
        resources: amounts(&limit.resources),
        running_jobs: limit.running_jobs,
        queued_jobs: limit.queued_jobs,
    };
    let limits = |per| policy.limits.iter().filter(|limit| limit.per == per).map(rule).collect();
    let (run_time, priority) = (policy.run_time.as_ref(), policy.priority.as_ref());
    let aging = |&api::Aging { every, add, max }| Aging { every_millis: millis(every.0), add, max };
    let half_life =
        policy.fair_share_half_life.map_or(DEFAULT_HALF_LIFE_MILLIS, |it| millis(it.0).max(1_000));
    QueueRules {
        user_limits: limits(Per::User),
        local_queue_limits: limits(Per::LocalQueue),
        default_time_limit: run_time.and_then(|it| Some(millis(it.default?.0))),
        max_time_limit: run_time.and_then(|it| Some(millis(it.max?.0))),
        allowed_classes: priority.and_then(|it| it.allowed_classes.as_deref()).map(names),
        aging: priority.and_then(|it| it.aging.as_ref()).map(aging),
        user_half_life: policy.fair_share_among.map(|_| half_life),
    }
}

/// Converts hours of a resource to the unit of the engine's budgets.
fn charge(resource: &str, hours: Quantity) -> Amount {
    (hours.to_f64() * units_per_whole(resource) * MILLIS_PER_HOUR).round() as Amount
}

pub fn hours(resource: &str, charge: Amount) -> f64 {
    charge as f64 / units_per_whole(resource) / MILLIS_PER_HOUR
}

/// Returns hours as a quantity that reads as a plain decimal number, to a millionth.
pub fn hours_quantity(resource: &str, charge: Amount) -> Quantity {
    Quantity::from_f64((hours(resource, charge) * 1e6).round() / 1e6)
}

/// Returns `None` for an invalid Budget, which can be stored before the webhook is registered.
pub fn budget(meta: &Meta, spec: &api::BudgetSpec) -> Option<BudgetSpec> {
    spec.validate().ok()?;
    let api::BudgetSubject { cluster_queue, cohort, local_queue, user } = &spec.subject;
    let subject = (cluster_queue.as_deref().map(|name| BudgetSubject::Queue(name.into())))
        .or(cohort.as_deref().map(|name| BudgetSubject::Cohort(name.into())))
        .or(local_queue.as_deref().map(|key| BudgetSubject::LocalQueue(local_queue_id(&Key::global(key)))))
        .or((user.as_deref() == Some(EACH_USER)).then_some(BudgetSubject::EachUser))
        .or(user.as_deref().map(|name| BudgetSubject::User(name.into())))?;
    let unit = spec.period.map(|period| match period {
        Period::Day => CalendarUnit::Day,
        Period::Week => CalendarUnit::Week,
        Period::Month => CalendarUnit::Month,
        Period::Quarter => CalendarUnit::Quarter,
        Period::Year => CalendarUnit::Year,
    });
    let period = match unit {
        Some(unit) => BudgetPeriod::Every(Recurrence { unit, zone: time_zone(spec.time_zone.as_deref())? }),
        None => BudgetPeriod::Grant(instant(spec.from?)..instant(spec.until?)),
    };
    Some(BudgetSpec {
        subject,
        period,
        totals: spec.hours.iter().map(|(name, hours)| (name.as_str().into(), charge(name, *hours))).collect(),
        flavor_weights: spec
            .flavor_weights
            .iter()
            .map(|(name, it)| (name.as_str().into(), it.ceil_millis()))
            .collect(),
        when_spent: match spec.when_spent {
            api::WhenSpent::Hold => WhenSpent::Hold,
            api::WhenSpent::Opportunistic => WhenSpent::Opportunistic,
            api::WhenSpent::Drain => WhenSpent::Drain,
        },
        created_at: instant(meta.created),
    })
}

/// Returns what a Budget's status says has been spent. With no status, that is nothing since its creation.
pub fn spending(meta: &Meta, status: &api::BudgetStatus) -> Spending {
    let entry = |user: Option<&String>, resource: &String, hours: &Quantity| {
        (user.map(|user| Name::from(user.as_str())), resource.as_str().into(), charge(resource, *hours))
    };
    let by_user = status.spent_by_user.iter();
    let by_user =
        by_user.flat_map(|(resource, all)| all.iter().map(|(user, it)| entry(Some(user), resource, it)));
    let whole = status.spent.iter().filter(|_| status.spent_by_user.is_empty());
    let charges = whole.map(|(resource, hours)| entry(None, resource, hours)).chain(by_user).collect();
    Spending { until: instant(status.counted_until.unwrap_or(meta.created.into())), charges }
}

/// Returns `None` for an invalid Reservation.
pub fn reservation(meta: &Meta, spec: &api::ReservationSpec) -> Option<AdvanceReservationSpec> {
    spec.validate().ok()?;
    let name = |name: &Option<String>| name.as_deref().map(Name::from);
    let scope =
        name(&spec.cluster_queue).map(QueueOrCohort::Queue).or(name(&spec.cohort).map(QueueOrCohort::Cohort));
    let reserved = match scope {
        Some(scope) => Reserved::Resources(ReservedResources {
            scope,
            resources: amounts(&spec.resources),
            flavor: name(&spec.flavor),
            cluster: name(&spec.cluster),
            namespaces: names(&spec.namespaces),
            users: names(&spec.users),
        }),
        None => Reserved::Maintenance(name(&spec.cluster)?),
    };
    let unit = spec.repeat.map(|repeat| match repeat {
        Repeat::Daily => CalendarUnit::Day,
        Repeat::Weekly => CalendarUnit::Week,
        Repeat::Monthly => CalendarUnit::Month,
    });
    let zone = time_zone(spec.time_zone.as_deref())?;
    let (start, until, repeat) =
        (instant(spec.start), spec.until.map(instant), unit.map(|unit| Recurrence { unit, zone }));
    let schedule = Schedule { start, millis: millis(spec.duration.0), repeat, until };
    Some(AdvanceReservationSpec { schedule, reserved, created_at: instant(meta.created) })
}
