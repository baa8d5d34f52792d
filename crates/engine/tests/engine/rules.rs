//! A site's rules, case by case: limits, run times, priorities, budgets, advance reservations and dependencies.

use std::sync::Arc;

use roadstead_engine::*;

use crate::fleet_helpers::{fleet, job, visible};
use crate::world::*;

const HOUR: i64 = 3_600_000;

pub fn cpu_limit(names: &[&str], cpu: Amount) -> LimitRule {
    let names = names.iter().map(|name| Name::from(*name)).collect();
    LimitRule { names, resources: vec![("cpu".into(), cpu)], ..LimitRule::default() }
}

pub fn budget(subject: BudgetSubject, total: Amount, when_spent: WhenSpent) -> BudgetSpec {
    let period = BudgetPeriod::Every(Recurrence { unit: CalendarUnit::Day, zone: jiff::tz::TimeZone::UTC });
    BudgetSpec {
        subject,
        period,
        totals: vec![("cpu".into(), total)],
        flavor_weights: Vec::new(),
        when_spent,
        created_at: Instant(0),
    }
}

pub fn reserving(scope: QueueOrCohort, cpu: Amount, start: i64, millis: i64) -> AdvanceReservationSpec {
    let (flavor, cluster, namespaces, users) = Default::default();
    let reserved = Reserved::Resources(ReservedResources {
        scope,
        resources: vec![("cpu".into(), cpu)],
        flavor,
        cluster,
        namespaces,
        users,
    });
    let schedule = Schedule { start: Instant(start), millis, repeat: None, until: None };
    AdvanceReservationSpec { schedule, reserved, created_at: Instant(0) }
}

pub fn asking_for(reservation: &str, shape: Shape) -> Shape {
    Shape { terms: ShapeTerms { reservation: Some(reservation.into()), ..shape.terms.clone() }, ..shape }
}

fn ruled(cpu: Amount, rules: QueueRules) -> World {
    let mut world = World::default();
    world.declare(
        "q",
        QueueSpec { rules, strict_fifo: true, ..preempting(cpu, Preempts::LowerPriority, Preempts::Any) },
    );
    world
}

fn with_budget(total: Amount, when_spent: WhenSpent) -> World {
    let mut world = ruled(10, QueueRules::default());
    world.apply(Event::Budget(
        "grant".into(),
        Some(budget(BudgetSubject::Queue("q".into()), total, when_spent)),
    ));
    world
}

fn with_class() -> World {
    let mut world = World::default();
    let class = reserving(QueueOrCohort::Queue("q".into()), 6, 10 * HOUR, 2 * HOUR);
    world.declare("q", queue(8)).apply(Event::AdvanceReservation("class".into(), Some(class)));
    world
}

impl World {
    fn edit_submission(&mut self, name: &str, edit: impl FnOnce(&mut Submission)) -> &mut Self {
        edit(&mut self.submitted.get_mut(name).unwrap().submission);
        self.stop(name)
    }

    /// Submits a workload whose user is its name without the digits.
    fn submit_own(&mut self, name: &str, shape: Shape) -> &mut Self {
        let user = name.trim_end_matches(char::is_numeric).into();
        self.submit(name, shape).edit_submission(name, |submission| submission.user = Some(user))
    }

    fn submit_after(&mut self, name: &str, condition: After, others: &[&str]) -> &mut Self {
        let on = others.iter().map(|other| Dependency {
            workload: (*other).into(),
            job: (*other).into(),
            condition,
            outcome: None,
        });
        let dependencies = Arc::new(Dependencies { on: on.collect(), unresolved: None });
        self.submit(name, shape("q", 1))
            .edit_submission(name, |submission| submission.dependencies = Some(dependencies))
    }

    /// Decides, and reports what has been given quota as admitted, from when it is charged.
    fn started(&mut self) -> String {
        let names = self.admitted();
        names.split_whitespace().for_each(|name| _ = self.report(name, |_| ()));
        self.decide();
        names
    }

    fn ineligibility(&self, name: &str) -> &Ineligibility {
        match self.reason(name) {
            Some(PendingReason::Ineligible(why)) => why,
            other => panic!("{name}: {other:?}"),
        }
    }

    fn spent(&self) -> Amount {
        self.engine.budget_report("grant", Instant(self.now)).unwrap().balances[0].spent
    }
}

#[test]
fn a_user_at_their_limit_blocks_nobody_even_under_strict_fifo() {
    let mut world = ruled(
        20,
        QueueRules { user_limits: vec![cpu_limit(&[], 2), cpu_limit(&["cy"], 4)], ..QueueRules::default() },
    );
    for name in ["ann1", "ann2", "bo1", "cy1", "cy2", "cy3"] {
        world.submit_own(name, shape("q", 2));
    }
    assert_eq!(world.submit("nobodys", shape("q", 3)).admitted(), "ann1 bo1 cy1 cy2 nobodys");
    assert!(matches!(
        world.ineligibility("ann2"),
        Ineligibility::Limit(Tenant::User(_), Excess { needed: 2, used: 2, max: 2, .. })
    ));
    assert_eq!(world.finish("ann1").admitted(), "ann2");
}

#[test]
fn a_workload_over_its_limit_preempts_nothing_and_a_lower_limit_stops_nothing() {
    let limited = |cpu| QueueRules { user_limits: vec![cpu_limit(&[], cpu)], ..QueueRules::default() };
    let mut world = ruled(4, limited(2));
    assert_eq!(
        world.submit_own("ann1", ranked("q", 2, 9)).submit_own("bo1", shape("q", 2)).admitted(),
        "ann1 bo1"
    );
    assert_eq!(world.submit_own("ann2", ranked("q", 2, 9)).admitted(), "");
    assert_eq!(world.declare("q", QueueSpec { rules: limited(1), ..queue(4) }).admitted(), "");
}

#[test]
fn a_local_queue_runs_no_more_jobs_than_its_limit() {
    let limit = LimitRule { running_jobs: Some(2), ..LimitRule::default() };
    let mut world = ruled(10, QueueRules { local_queue_limits: vec![limit], ..QueueRules::default() });
    assert_eq!(world.submit_many("w", 3, shape("q", 1)).admitted(), "w0 w1");
    assert_eq!(world.finish("w1").admitted(), "w2");
}

#[test]
fn a_queue_gives_its_default_run_time_and_holds_back_what_it_does_not_allow() {
    let rules = QueueRules {
        default_time_limit: Some(HOUR),
        max_time_limit: Some(4 * HOUR),
        allowed_classes: Some(vec!["low".into()]),
        ..QueueRules::default()
    };
    let in_class = |class: &str| Shape {
        terms: ShapeTerms { priority_classes: vec![class.into()], ..ShapeTerms::default() },
        ..shape("q", 1)
    };
    let mut world = ruled(10, rules);
    world.submit_for("long", shape("q", 1), 5 * HOUR).submit("critical", in_class("system"));
    assert_eq!(
        world.submit("plain", in_class("low")).submit_for("own", shape("q", 1), 4 * HOUR).admitted(),
        "plain own"
    );
    assert_eq!(["plain", "own"].map(|name| world.given[name].state.time_limit), [Some(HOUR), Some(4 * HOUR)]);
    assert!(matches!(world.ineligibility("long"), Ineligibility::TimeLimit { .. }));
    assert!(matches!(world.ineligibility("critical"), Ineligibility::PriorityClass { .. }));
}

#[test]
fn aging_changes_the_order_and_never_who_is_preempted() {
    let rules =
        QueueRules { aging: Some(Aging { every_millis: HOUR, add: 10, max: 100 }), ..QueueRules::default() };
    let mut world = ruled(1, rules.clone());
    assert_eq!(world.submit("runs", ranked("q", 1, 15)).submit("old", shape("q", 1)).admitted(), "runs");
    world.at(3 * HOUR).submit("new", ranked("q", 1, 15)).submitted.get_mut("new").unwrap().queued_at =
        Instant(3 * HOUR);
    assert_eq!(world.stop("new").admitted(), "");
    assert_eq!(world.declare("q", QueueSpec { rules, ..queue(1) }).finish("runs").admitted(), "old");
}

#[test]
fn under_fair_share_among_users_the_lighter_user_goes_first() {
    let mut world = ruled(2, QueueRules { user_half_life: Some(24 * HOUR), ..QueueRules::default() });
    assert_eq!(world.submit_own("ann1", shape("q", 2)).submit_own("ann2", shape("q", 2)).started(), "ann1");
    assert_eq!(world.at(HOUR).submit_own("bo1", shape("q", 2)).admitted(), "");
    assert_eq!(world.at(2 * HOUR).finish("ann1").admitted(), "bo1");
}

#[test]
fn a_time_limit_has_to_fit_in_the_budget_beside_what_is_committed() {
    let mut world = with_budget(10 * Amount::from(HOUR), WhenSpent::Hold);
    world.submit_for("first", shape("q", 2), 3 * HOUR).submit_for("large", shape("q", 2), 3 * HOUR);
    assert_eq!(world.submit_for("small", shape("q", 1), HOUR).started(), "first small");
    assert!(matches!(world.ineligibility("large"), Ineligibility::Budget(short) if !short.is_spent()));
    assert_eq!(world.at(HOUR).finish("first").finish("small").admitted(), "large");
    assert_eq!(world.spent(), (3 * HOUR).into());
}

#[test]
fn a_spent_budget_holds_or_drains_or_lends_until_it_is_renewed() {
    for (when_spent, expected) in
        [(WhenSpent::Hold, ""), (WhenSpent::Drain, "grant>runs"), (WhenSpent::Opportunistic, "next")]
    {
        let mut world = with_budget(2 * Amount::from(HOUR), when_spent);
        assert_eq!(world.submit("runs", shape("q", 2)).started(), "runs");
        assert_eq!(world.at(HOUR).submit("next", shape("q", 1)).admitted(), expected, "{when_spent:?}");
        world.finish("runs").decide();
        world.at(2 * HOUR).decide();
        assert_eq!(world.spent(), (2 * HOUR).into(), "opportunistic time is free");
        assert_eq!(world.at(24 * HOUR).admitted(), if expected == "next" { "" } else { "next" });
    }
}

#[test]
fn a_user_whose_grant_has_ended_falls_back_on_the_budget_of_each_user() {
    let grant = BudgetSpec {
        period: BudgetPeriod::Grant(Instant(0)..Instant(HOUR)),
        ..budget(BudgetSubject::User("ann".into()), 1, WhenSpent::Hold)
    };
    let mut world = ruled(10, QueueRules::default());
    assert_eq!(
        world
            .apply(Event::Budget("grant".into(), Some(grant)))
            .at(HOUR)
            .submit_own("ann1", shape("q", 1))
            .admitted(),
        ""
    );
    let each = budget(BudgetSubject::EachUser, HOUR.into(), WhenSpent::Hold);
    assert_eq!(world.apply(Event::Budget("each".into(), Some(each))).admitted(), "ann1");
}

#[test]
fn a_workload_that_is_too_large_or_needs_nothing_reserved_cannot_use_a_reservation() {
    let mut world = with_class();
    assert_eq!(world.submit("large", asking_for("class", shape("q", 7))).admitted(), "");
    assert!(!world.ineligibility("large").is_transient(), "it is told before the window");
    assert_eq!(world.at(10 * HOUR).submit("idle", asking_for("class", shape("q", 0))).admitted(), "");
    assert!(matches!(
        world.ineligibility("idle"),
        Ineligibility::Reservation(_, ReservationWait::OtherResources)
    ));
}

#[test]
fn an_attempt_that_was_lost_is_refunded() {
    let mut world = with_budget(10 * Amount::from(HOUR), WhenSpent::Hold);
    world.submit("lost", shape("q", 2)).submit("kept", shape("q", 1)).started();
    world
        .at(HOUR)
        .report("lost", |state| (state.evicted, state.lost_since) = (true, Some(Instant(0))))
        .decide();
    assert_eq!(world.spent(), HOUR.into());
}

#[test]
fn before_a_reservation_only_what_ends_in_time_may_use_its_quota() {
    let mut world = with_class();
    world.submit("member", asking_for("class", shape("q", 6))).submit("endless", shape("q", 3));
    world.submit_for("late", shape("q", 3), 11 * HOUR).submit_for("short", shape("q", 5), 9 * HOUR);
    assert_eq!(world.submit("beside", shape("q", 2)).admitted(), "short beside");
    assert!(matches!(world.reason("endless"), Some(PendingReason::Reserved(_))));
    assert_eq!(world.at(9 * HOUR).finish("short").admitted(), "");
    assert_eq!(world.at(10 * HOUR).admitted(), "member");
    assert_eq!(world.at(12 * HOUR).finish("member").admitted(), "endless late");
}

#[test]
fn what_is_in_the_way_of_a_reservation_is_evicted_in_time_to_be_gone() {
    let mut world = World::default();
    let slow = Shape { terms: ShapeTerms { grace_millis: 60_000, ..ShapeTerms::default() }, ..shape("q", 4) };
    world.declare("q", queue(8)).submit("slow", slow).submit("small", ranked("q", 2, 1)).started();
    let class = reserving(QueueOrCohort::Queue("q".into()), 6, HOUR, HOUR);
    let first_look =
        world.apply(Event::AdvanceReservation("class".into(), Some(class))).decide().wake_at.unwrap().0;
    assert_eq!(world.at(first_look).admitted(), "");
    let wake_at = world.decide().wake_at.unwrap().0;
    assert!((HOUR - 70_000..=HOUR - 60_000).contains(&wake_at), "{wake_at}");
    assert_eq!(world.at(wake_at).admitted(), "class>slow");
}

#[test]
fn a_preemptor_does_not_use_reserved_quota_while_its_victim_stops() {
    let mut world = World::default();
    let class = reserving(QueueOrCohort::Cohort("all".into()), 4, 0, HOUR);
    world
        .declare("q", preempting(6, Preempts::LowerPriority, Preempts::Never))
        .declare("other", member("all", 6));
    world.apply(Event::AdvanceReservation("class".into(), Some(class)));
    world.submit("victim", shape("q", 2)).submit("stays", shape("other", 3)).started();
    world.submit("urgent", ranked("q", 4, 1)).submit("member", asking_for("class", shape("other", 4)));
    assert_eq!(world.admitted(), "member urgent>victim");
}

#[test]
fn a_reservation_reports_that_it_overlaps_or_never_fits() {
    let mut world = with_class();
    for (name, cpu) in [("second", 4), ("huge", 9)] {
        let spec = reserving(QueueOrCohort::Queue("q".into()), cpu, 11 * HOUR, 2 * HOUR);
        world.apply(Event::AdvanceReservation(
            name.into(),
            Some(AdvanceReservationSpec { created_at: Instant(1), ..spec }),
        ));
    }
    world.decide();
    let [class, second, huge] = ["class", "second", "huge"]
        .map(|name| world.engine.advance_reservation_report(&name.into()).unwrap());
    assert!(class.window.is_some() && second.window.is_none() && second.overlaps[0].loses_window);
    assert!(matches!(huge.problem, Some(ReservationProblem::TooLarge { needed: 9, max: 8, .. })));
}

#[test]
fn a_maintenance_window_empties_its_worker() {
    let mut world = fleet(&[("east", visible(4)), ("west", visible(1))]);
    assert_eq!(world.submit("runs", job(2)).admitted(), "runs@east");
    let window = AdvanceReservationSpec {
        reserved: Reserved::Maintenance("east".into()),
        ..reserving(QueueOrCohort::Queue("q".into()), 0, HOUR, HOUR)
    };
    world.accept("runs").apply(Event::AdvanceReservation("repair".into(), Some(window)));
    world.submit("endless", job(2)).submit("small", job(1)).submit_for("short", job(2), HOUR / 2);
    assert_eq!(world.admitted(), "small@west short@east");
    assert_eq!(world.accept("small").finish("short").at(HOUR - 1000).admitted(), "repair>runs");
    assert_eq!(world.stop("runs").at(HOUR).admitted(), "");
    assert_eq!(world.at(2 * HOUR).admitted(), "runs@east endless@east");
}

#[test]
fn a_dependent_starts_or_fails_by_its_condition() {
    use JobOutcome::{Failed, Succeeded};
    for (outcomes, starts, fails) in
        [([Succeeded, Succeeded], "success any", "failure"), ([Succeeded, Failed], "failure any", "success")]
    {
        let mut world = ruled(10, QueueRules::default());
        for (name, condition) in
            [("success", After::Success), ("failure", After::Failure), ("any", After::Any)]
        {
            world.submit_after(name, condition, &["a", "b"]);
        }
        assert_eq!(world.submit("a", shape("q", 1)).submit("b", shape("q", 1)).admitted(), "a b");
        assert_eq!(world.apply(Event::Ended("a".into(), outcomes[0])).finish("a").admitted(), "");
        let outcome = world.apply(Event::Ended("b".into(), outcomes[1])).finish("b").decide();
        assert_eq!(Vec::from_iter(outcome.reservations.iter().map(|it| &*it.workload)).join(" "), starts);
        assert_eq!(Vec::from_iter(outcome.unmet_dependencies), [fails.into()]);
    }
}

#[test]
fn a_cycle_of_dependencies_is_named() {
    let mut world = ruled(10, QueueRules::default());
    assert_eq!(
        world.submit_after("a", After::Success, &["b"]).submit_after("b", After::Any, &["a"]).admitted(),
        ""
    );
    assert!(
        matches!(world.ineligibility("a"), Ineligibility::Dependency(DependencyWait::Cycle(jobs)) if jobs.len() == 2)
    );
}
