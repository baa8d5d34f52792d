//! Choosing a worker cluster, and what is learnt from its answers.

use roadstead_engine::*;

use crate::world::*;

fn job() -> Shape {
    Shape { runs: Runs::OnWorkers, ..shape("q", 1) }
}

fn fleet(clusters: &[&str]) -> World {
    let mut world = World::default();
    let check = CheckSpec { active: true, fleet: Some(clusters.iter().copied().map(Name::from).collect()) };
    world.declare(
        "q",
        QueueSpec { checks: vec![CheckRule { check: "fleet".into(), partial: false }], ..queue(100) },
    );
    world.apply(Event::Check("fleet".into(), Some(check)));
    for name in clusters {
        world.apply(Event::Cluster { name: (*name).into(), connected: true });
    }
    world
}

/// The worker says no, and the workload goes back in line.
fn refuse<'a>(world: &'a mut World, workload: &str, cluster: &str, shape: Shape) -> &'a mut World {
    let at = Instant(world.now);
    world.apply(Event::Refused {
        cluster: cluster.into(),
        shape: shape.clone(),
        refusal: Refusal { reason: "says no".into(), full: shape.apart.is_none() },
        at,
    });
    world.submit(workload, shape)
}

#[test]
fn the_least_loaded_connected_worker_is_chosen() {
    let mut world = fleet(&["east", "west"]);
    assert_eq!(
        world.submit("a", job()).submit("b", job()).submit("c", job()).admitted(),
        "a@east b@west c@east"
    );
    assert_eq!(
        world.apply(Event::Cluster { name: "west".into(), connected: false }).submit("d", job()).admitted(),
        "d@east"
    );
}

#[test]
fn with_no_worker_a_workload_holds_no_quota_until_one_connects() {
    let mut world = fleet(&["east"]);
    assert_eq!(
        world.apply(Event::Cluster { name: "east".into(), connected: false }).submit("a", job()).admitted(),
        ""
    );
    assert_eq!(world.engine.why("a"), Some(&Why::NoWorker(vec![("east".into(), Unavailable::Disconnected)])));
    assert_eq!(world.engine.queue_report("q").reserving, 0);
    assert_eq!(world.apply(Event::Cluster { name: "east".into(), connected: true }).admitted(), "a@east");
}

#[test]
fn a_workload_that_cannot_run_where_its_queue_runs_is_not_admitted() {
    let mut world = fleet(&["east"]);
    world.declare("here", queue(1)).submit("local", shape("q", 1));
    assert_eq!(world.submit("remote", Shape { local_queue: local_queue("here"), ..job() }).admitted(), "");
    assert_eq!(world.engine.why("local"), Some(&Why::WrongQueue { queue_runs: Runs::OnWorkers }));
    assert_eq!(world.engine.why("remote"), Some(&Why::WrongQueue { queue_runs: Runs::Here }));
}

#[test]
fn a_refused_shape_gets_one_trial_after_a_growing_pause_and_more_on_success() {
    let mut world = fleet(&["east", "west"]);
    assert_eq!(world.submit("a", job()).admitted(), "a@east");
    assert_eq!(refuse(&mut world, "a", "east", job()).admitted(), "a@west");
    refuse(&mut world, "a", "west", job()).apply(Event::Cluster { name: "west".into(), connected: false });
    ["b", "c", "d"].into_iter().for_each(|name| _ = world.submit(name, job()));
    assert_eq!(world.decide().wake_at, Some(Instant(5_000)));

    world.now = 5_000;
    assert_eq!(world.admitted(), "a@east");
    assert_eq!(world.decide().wake_at, Some(Instant(15_000)));
    assert_eq!(
        world.apply(Event::Accepted { cluster: "east".into(), shape: job() }).admitted(),
        "b@east c@east"
    );
}

#[test]
fn a_refusal_of_one_workload_alone_does_not_hold_back_its_look_alikes() {
    let mut world = fleet(&["east"]);
    world.submit("clash", job()).admitted();
    refuse(&mut world, "clash", "east", Shape { apart: Some("clash".into()), ..job() });
    assert_eq!(world.submit("other", job()).admitted(), "other@east");
    assert_eq!(
        run(&mut world, "other", "east").finish("other").admitted(),
        "",
        "room was not what it lacked"
    );
}

#[test]
fn a_refusal_is_forgotten_once_nothing_waits_for_it() {
    let mut world = fleet(&["east"]);
    world.submit("a", job()).admitted();
    refuse(&mut world, "a", "east", job()).finish("a");
    while let Some(Instant(next)) = world.decide().wake_at {
        assert!(next < 600_000, "the engine never comes to rest");
        world.now = next;
    }
    assert_eq!(world.submit("b", job()).submit("c", job()).admitted(), "b@east c@east");
}

/// The worker admits the workload, and the manager stores that.
fn run<'a>(world: &'a mut World, workload: &str, cluster: &str) -> &'a mut World {
    let place = Place { cluster: Some(cluster.into()) };
    let holding = Holding {
        queue: "q".into(),
        local_queue: local_queue("q"),
        pod_sets: Vec::new(),
        place,
        tenure: Tenure { admitted_at: Some(Instant(0)), ..Tenure::default() },
    };
    world.apply(Event::Accepted { cluster: cluster.into(), shape: job() });
    world.apply(Event::Workload(workload.into(), Some(Workload::Holding(holding))))
}

#[test]
fn a_worker_that_accepts_and_then_fails_is_not_tried_again_at_once() {
    let mut world = fleet(&["east"]);
    for retry_at in [0, 5_000, 15_000, 35_000] {
        world.now = retry_at;
        assert_eq!(world.submit("a", job()).admitted(), "a@east");
        assert_eq!(refuse(run(&mut world, "a", "east"), "a", "east", job()).admitted(), "");
    }
}

#[test]
fn a_job_that_ends_earns_its_worker_a_trial() {
    let mut world = fleet(&["east"]);
    world.submit("running", job()).submit("a", job()).admitted();
    refuse(run(&mut world, "running", "east"), "a", "east", job()).submit("b", job());
    assert_eq!(world.admitted(), "");
    assert_eq!(world.finish("running").admitted(), "a@east");
}

#[test]
fn nobody_is_preempted_for_a_workload_that_no_worker_would_take() {
    let mut world = fleet(&["east"]);
    let checks = vec![CheckRule { check: "fleet".into(), partial: false }];
    world.declare("q", QueueSpec { checks, ..preempting(1, Preempts::LowerPriority, Preempts::Never) });
    assert_eq!(world.submit("low", job()).admitted(), "low@east");
    assert_eq!(refuse(&mut world, "high", "east", Shape { priority: 1, ..job() }).admitted(), "");
    world.now = 5_000;
    assert_eq!(world.admitted(), "high>low");
    assert_eq!(world.stop("low").admitted(), "high@east");
}

#[test]
fn a_worker_is_offered_only_the_kinds_that_it_serves() {
    let mut world = fleet(&["east"]);
    let lacking = |kinds: &[&str]| Event::Unserved {
        cluster: "east".into(),
        kinds: kinds.iter().copied().map(Name::from).collect(),
    };
    let of_kind = |kind: &str| Shape { kind: Some(kind.into()), ..job() };
    world.apply(lacking(&["JobSet"])).submit("set", of_kind("JobSet")).submit("job", of_kind("Job"));
    assert_eq!(world.admitted(), "job@east");
    let why = Why::NoWorker(vec![("east".into(), Unavailable::Unserved("JobSet".into()))]);
    assert_eq!(world.engine.why("set"), Some(&why));
    assert_eq!(world.apply(lacking(&[])).admitted(), "set@east");
}

#[test]
fn what_can_run_anywhere_goes_where_its_queue_sends_it() {
    let mut world = fleet(&["east"]);
    world.declare("local", queue(1));
    let anywhere = |queue| Shape { runs: Runs::Anywhere, ..shape(queue, 1) };
    assert_eq!(world.submit("a", anywhere("local")).admitted(), "a");
    assert_eq!(world.submit("b", anywhere("q")).admitted(), "b@east");
}
