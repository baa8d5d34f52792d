//! Choosing a worker cluster: filter, score and select, and the offer backoff that follows from a worker's answers.

use std::sync::Arc;

use roadstead_engine::*;

use crate::fleet_helpers::*;
use crate::world::*;

pub fn is(key: &str, value: &str) -> Vec<Requirement> {
    vec![Requirement { key: key.into(), operator: Operator::In(vec![value.into()]) }]
}

fn labels(key: &str, value: &str) -> Labels {
    [(key.into(), value.into())].into()
}

fn taint(key: &str) -> Taint {
    Taint { key: key.into(), value: "".into(), effect: "NoSchedule".into() }
}

fn tolerating(key: &str) -> Vec<Toleration> {
    vec![Toleration { key: Some(key.into()), value: None, effect: None }]
}

fn short(needed: Amount, free: Amount) -> Unavailable {
    Unavailable::NoFlavor("any".into(), NoFitReason::Insufficient { resource: "cpu".into(), needed, free })
}

#[test]
fn a_job_goes_where_most_is_free_and_waits_with_no_quota_when_none_has_capacity() {
    let mut world = fleet(&[("east", visible(4)), ("west", visible(8))]);
    world.apply(Event::ExternalUsage("west".into(), cpu_there(2)));
    assert_eq!(world.submit_many("j", 4, job(3)).admitted(), "j0@west j1@east j2@west");
    assert_eq!(world.unavailable("j3"), [short(3, 1), short(3, 0)]);
    assert_eq!(world.engine.queue_report("q").reserving, 3);
    assert_eq!(world.finish("j1").admitted(), "j3@east");
    assert_eq!(world.submit("small", job(2)).admitted(), "");
    world.apply(Event::ExternalUsage("west".into(), CapacityAmounts::new()));
    assert_eq!(world.admitted(), "small@west");
}

#[test]
fn a_job_that_only_the_sum_of_the_workers_could_fit_blocks_nobody() {
    let mut world = fleet(&[("east", visible(4)), ("west", visible(4))]);
    assert_eq!(world.submit("big", job(6)).submit_many("s", 2, job(3)).admitted(), "s0@east s1@west");
    let too_large = NoFitReason::TooLarge { resource: "cpu".into(), needed: 6, max: 4 };
    assert_eq!(world.unavailable("big")[0], Unavailable::NoFlavor("any".into(), too_large));
    assert_eq!(world.decide().wake_at, None, "no offer is worth making");
}

#[test]
fn each_score_picks_its_worker() {
    let none = ScoreWeights { most_free: 0, pack_tightly: 0, preferred_order: 0, affinity: 0 };
    for (weights, placed) in [
        (ScoreWeights { most_free: 1, ..none }, "a@roomy b@roomy"),
        (ScoreWeights { pack_tightly: 1, ..none }, "a@snug b@first"),
        (ScoreWeights { preferred_order: 1, ..none }, "a@first b@first"),
        (ScoreWeights::default(), "a@liked b@liked"),
    ] {
        let liked = ClusterSpec { labels: labels("tier", "own"), ..visible(5) };
        let mut world =
            fleet(&[("first", visible(4)), ("snug", visible(2)), ("liked", liked), ("roomy", visible(16))]);
        let preferences = vec![Preference { weight: 1, selector: is("tier", "own") }];
        world.edit_fleet(|fleet| (fleet.weights, fleet.preferences) = (weights, preferences));
        assert_eq!(world.submit("a", job(2)).submit("b", job(2)).admitted(), placed);
    }
}

#[test]
fn every_filter_gives_its_reason() {
    let in_eu = |spec| ClusterSpec { labels: labels("region", "eu"), fences: true, ..spec };
    let rerouted = |route: Option<Option<Name>>| {
        in_eu(edited(visible(4), |queues| {
            queues.routes = route.map(|it| (local_queue("q"), it)).into_iter().collect()
        }))
    };
    for (worker, why) in [
        (visible(4), Unavailable::NotInFleet("region".into())),
        (ClusterSpec { cordoned: true, ..in_eu(visible(4)) }, Unavailable::Cordoned),
        (ClusterSpec { connected: false, ..in_eu(visible(4)) }, Unavailable::Disconnected),
        (ClusterSpec { fences: false, ..in_eu(visible(4)) }, Unavailable::CannotFence),
        (
            ClusterSpec { unsupported_kinds: vec!["Job".into()], ..in_eu(visible(4)) },
            Unavailable::UnsupportedKind("Job".into()),
        ),
        (rerouted(None), Unavailable::NoQueue("q".into())),
        (rerouted(Some(None)), Unavailable::QueueInactive("q".into())),
        (
            ClusterSpec { namespaces: Some(vec!["other".into()]), ..in_eu(visible(4)) },
            Unavailable::NoNamespace,
        ),
    ] {
        let mut world = fleet(&[("east", worker)]);
        world.edit_fleet(|fleet| (fleet.selector, fleet.fenced) = (is("region", "eu"), true));
        assert_eq!(world.submit("a", Shape { kind: Some("Job".into()), ..job(1) }).admitted(), "");
        assert_eq!(world.unavailable("a"), [why]);
        assert_eq!(world.worker("east", in_eu(visible(4))).admitted(), "a@east");
    }
}

#[test]
fn a_job_names_the_labels_that_it_needs_or_prefers_and_the_taints_that_it_tolerates() {
    let with_label = |name, cpu| (name, ClusterSpec { labels: labels("site", name), ..visible(cpu) });
    let mut world = fleet(&[with_label("own", 9), with_label("spare", 99), with_label("cloud", 999)]);
    world.edit_fleet(|fleet| {
        fleet.members[1].soft_taints = vec![taint("slow")];
        fleet.members[2].taints = vec![taint("costly")];
    });
    let (to_cloud, anywhere) = (is("site", "cloud"), ClusterConstraints::default);
    let at_any_cost = ClusterConstraints { tolerations: tolerating("costly"), ..anywhere() };
    for (constraints, placed) in [
        (anywhere(), "a@own"),
        (ClusterConstraints { tolerations: tolerating("slow"), ..anywhere() }, "a@spare"),
        (at_any_cost.clone(), "a@cloud"),
        (ClusterConstraints { preference: is("site", "own"), ..at_any_cost.clone() }, "a@own"),
        (ClusterConstraints { avoided: vec!["own".into()], ..anywhere() }, "a@spare"),
        (ClusterConstraints { selector: to_cloud, ..anywhere() }, ""),
    ] {
        assert_eq!(world.finish("a").submit("a", constrained(constraints)).admitted(), placed);
    }
    assert_eq!(
        world.unavailable("a")[1..],
        [Unavailable::NotSelected("site".into()), Unavailable::Tainted(taint("costly"))]
    );
}

#[test]
fn a_pod_needs_a_node_that_it_selects_tolerates_and_fits() {
    let node = |arch, taints, cpu| NodeSpec {
        labels: labels("arch", arch),
        taints,
        allocatable: [("cpu".into(), cpu)].into(),
    };
    let with_node = |node| ClusterSpec { nodes: vec![Arc::new(node)], ..visible(99) };
    let mut world = fleet(&[
        ("x86", with_node(node("amd64", vec![], 8))),
        ("tainted", with_node(node("arm64", vec![taint("mine")], 8))),
        ("small", with_node(node("arm64", vec![], 2))),
    ]);
    let mut arm = job(4);
    arm.pod_sets[0].node_affinity = vec![is("arch", "riscv"), is("arch", "arm64")];
    assert_eq!(world.submit("a", arm.clone()).admitted(), "");
    let too_small = NoFitReason::TooLarge { resource: "cpu".into(), needed: 4, max: 2 };
    let reasons = [NoFitReason::NodeLabel("arch".into()), NoFitReason::Taint(taint("mine")), too_small];
    assert_eq!(world.unavailable("a"), reasons.map(Unavailable::NoNode));

    arm.pod_sets[0].tolerations = tolerating("mine");
    assert_eq!(world.submit("b", arm).admitted(), "b@tainted");
    assert_eq!(world.edit_fleet(|fleet| fleet.members[2].ignores_nodes = true).admitted(), "a@small");
}

#[test]
fn capacity_is_counted_by_flavor() {
    let worker = edited(visible(0), |queues| {
        let groups = groups(&[("old", owning(4)), ("new", owning(4))]);
        queues.queues.insert("shared".into(), QueueSpec { groups, ..queue(0) });
        queues.flavors = ["old", "new"]
            .map(|it| (it.into(), FlavorSpec { labels: labels("gpu", it), ..FlavorSpec::default() }))
            .into();
    });
    let mut world = fleet(&[("east", worker)]);
    let mut picky = job(3);
    picky.pod_sets[0].node_selector = is("gpu", "new");
    world.submit("wide", job(5)).submit_many("p", 2, picky).submit("any", job(3));
    assert_eq!(world.admitted(), "p0@east any@east");
}

#[test]
fn a_charge_that_only_the_manager_makes_rules_out_no_worker() {
    let node = NodeSpec { allocatable: [("cpu".into(), 1)].into(), ..NodeSpec::default() };
    let mut world = fleet(&[("east", ClusterSpec { nodes: vec![node.into()], ..visible(2) })]);
    let mut priced = job(50);
    priced.pod_sets[0].node_request = Some(vec![("cpu".into(), 1)]);
    assert_eq!(world.submit_many("j", 2, priced).admitted(), "j0@east j1@east");
}

#[test]
fn a_worker_that_only_may_have_capacity_comes_last_and_gets_one_trial() {
    let may_borrow =
        edited(visible(0), |queues| drop(queues.queues.insert("shared".into(), member("all", 0))));
    let mut elastic = job(1);
    (elastic.pod_sets[0].count, elastic.pod_sets[0].min_count) = (2, Some(1));
    for maybe in [hidden(), may_borrow, visible(1), ClusterSpec { unresponsive: true, ..visible(99) }] {
        let mut world = fleet(&[("maybe", maybe), ("sure", visible(2))]);
        assert_eq!(world.submit_many("j", 3, elastic.clone()).admitted(), "j0@sure j1@maybe");
        assert_eq!(world.unavailable("j2").len(), 2);
    }
}

#[test]
fn a_refused_shape_gets_one_trial_after_a_growing_pause_and_more_on_success() {
    let mut world = fleet(&[("east", hidden())]);
    assert_eq!(world.submit_many("j", 4, job(1)).admitted(), "j0@east");
    assert_eq!(world.unavailable("j1"), [Unavailable::TrialPending]);
    assert_eq!(world.refuse("j0", true).await_pause(5_000).admitted(), "j0@east");
    assert!(world.is_paused_for(10_000));
    assert_eq!(world.accept("j0").admitted(), "j1@east j2@east");
}

#[test]
fn a_worker_that_refuses_what_its_free_quota_allows_is_backed_off_all_the_same() {
    let mut world = fleet(&[("east", visible(9)), ("west", visible(1))]);
    assert_eq!(world.submit("a", job(1)).admitted(), "a@east");
    assert_eq!(world.refuse("a", true).submit("b", job(1)).admitted(), "a@west");
}

#[test]
fn a_refusal_of_one_workload_alone_does_not_block_others_like_it() {
    let mut world = fleet(&[("east", visible(9))]);
    world.submit("clash", Shape { unique_name: Some("clash".into()), ..job(1) }).admitted();
    assert_eq!(world.refuse("clash", false).submit("other", job(1)).admitted(), "other@east");
    assert_eq!(world.accept("other").finish("other").admitted(), "", "capacity was not what it lacked");
}

#[test]
fn a_refusal_binds_a_workload_that_has_lost_its_right_to_preempt_since() {
    let mut world = fleet(&[("east", visible(9))]);
    world.submit("a", job(1)).admitted();
    world.refuse("a", false).finish("a");
    assert_eq!(world.submit("a", Shape { may_preempt: false, ..job(1) }).admitted(), "");
    assert_eq!(world.await_pause(5_000).admitted(), "a@east");
}

#[test]
fn a_refusal_is_forgotten_once_nothing_waits_for_it() {
    let mut world = fleet(&[("east", visible(9))]);
    world.submit("a", job(1)).admitted();
    world.refuse("a", true).finish("a");
    while let Some(Instant(next)) = world.decide().wake_at {
        assert!(next < 600_000, "the engine never comes to rest");
        world.now = next;
    }
    assert_eq!(world.submit_many("j", 2, job(1)).admitted(), "j0@east j1@east");
}

#[test]
fn a_worker_that_accepts_and_then_fails_is_not_tried_again_at_once() {
    let mut world = fleet(&[("east", hidden())]);
    world.submit("a", job(1));
    for pause in [5_000, 10_000, 20_000, 40_000] {
        assert_eq!(world.admitted(), "a@east");
        assert_eq!(world.accept("a").refuse("a", true).admitted(), "");
        world.await_pause(pause);
    }
}

#[test]
fn a_job_that_ends_earns_its_worker_a_trial() {
    let mut world = fleet(&[("east", hidden())]);
    world.submit("running", job(1)).admitted();
    assert_eq!(world.accept("running").submit("a", job(1)).admitted(), "a@east");
    assert_eq!(world.refuse("a", true).submit("b", job(1)).admitted(), "");
    assert_eq!(world.finish("running").admitted(), "a@east");
}

#[test]
fn eligible_workers_are_those_that_could_fit_the_job_however_full_they_are() {
    let mut world = fleet(&[("full", visible(2)), ("tiny", visible(1)), ("hidden", hidden())]);
    world
        .edit_fleet(|fleet| fleet.first_to_admit = true)
        .apply(Event::ExternalUsage("full".into(), cpu_there(2)));
    let eligible = ["full".into(), "hidden".into()];
    assert_eq!(world.engine.eligible_workers("q", &job(2), None), eligible, "before the first decision");
    assert_eq!(world.submit_many("j", 2, job(2)).admitted(), "j0 j1");
    assert_eq!(world.engine.eligible_workers("q", &job(2), None), eligible);
}

#[test]
fn capacity_goes_to_the_best_rank_whatever_its_tree() {
    let mut world = fleet(&[("east", visible(1))]);
    world.declare("z", to_fleet(queue(9))).submit("first", job(1)).admitted();
    assert_eq!(world.submit("older", shape_in("z", 1, 0)).submit("younger", job(1)).admitted(), "");
    assert_eq!(world.finish("first").admitted(), "older@east");
}

#[test]
fn a_workload_that_cannot_run_where_its_queue_runs_is_not_admitted() {
    let mut world = fleet(&[("east", visible(9))]);
    world.declare("here", queue(1)).submit("local", shape("q", 1));
    assert_eq!(world.submit("remote", shape_in("here", 1, 0)).admitted(), "");
    assert_eq!(world.reason("local"), Some(&PendingReason::WrongQueue { queue_runs: Runs::OnWorkers }));
    assert_eq!(world.reason("remote"), Some(&PendingReason::WrongQueue { queue_runs: Runs::Here }));
}

#[test]
fn a_workload_that_can_run_anywhere_goes_where_its_queue_sends_it() {
    let mut world = fleet(&[("east", visible(9))]);
    world.declare("local", queue(1));
    let anywhere = |queue| Shape { runs: Runs::Anywhere, ..shape(queue, 1) };
    assert_eq!(world.submit("a", anywhere("local")).admitted(), "a");
    assert_eq!(world.submit("b", anywhere("q")).admitted(), "b@east");
}

#[test]
fn a_job_that_no_worker_can_ever_fit_is_told_so_even_while_its_quota_is_in_use() {
    let mut world = World::default();
    let borrower = to_fleet(member("all", 1));
    world.cohort("all", None, 9).declare("q", borrower).join(&[("east", visible(6))]);
    assert_eq!(world.submit("first", job(6)).admitted(), "first@east");
    world.submit("huge", job(7)).submit("large", job(5)).decide();
    let too_large = NoFitReason::TooLarge { resource: "cpu".into(), needed: 7, max: 6 };
    assert_eq!(world.unavailable("huge"), [Unavailable::NoFlavor("any".into(), too_large)]);
    assert!(matches!(world.reason("large"), Some(PendingReason::NoFlavor { .. })));

    world.worker("east", visible(20)).decide();
    assert!(matches!(world.reason("huge"), Some(PendingReason::NoFlavor { .. })));
}

#[test]
fn a_job_whose_prefilter_is_pending_takes_no_quota_and_blocks_no_other_job() {
    let mut world = fleet(&[("east", visible(2))]);
    let asking = constrained(ClusterConstraints { prefilter_pending: true, ..ClusterConstraints::default() });
    assert_eq!(world.submit("asks", asking).submit("plain", job(1)).admitted(), "plain@east");
    assert_eq!(world.unavailable("asks"), [Unavailable::PrefilterPending]);
    assert_eq!(world.engine.queue_report("q").reserving, 1);
    assert_eq!(world.submit("asks", job(1)).admitted(), "asks@east");
}

#[test]
fn a_rejection_rules_a_worker_out_and_a_bias_counts_as_any_score() {
    let bar = FilterRejection { reason: "says no".into(), is_transient: false };
    let biased = |thousandths| ClusterConstraints {
        biases: vec![("small".into(), thousandths)],
        ..ClusterConstraints::default()
    };
    for (constraints, placed) in [
        (biased(300), "a@large"),
        (biased(500), "a@small"),
        (ClusterConstraints { rejections: vec![("small".into(), bar)], ..biased(9000) }, "a@large"),
    ] {
        let mut world = fleet(&[("small", visible(2)), ("large", visible(10))]);
        assert_eq!(world.submit("a", constrained(constraints)).admitted(), placed);
    }
}

#[test]
fn a_job_is_checked_against_the_queue_that_its_own_is_mapped_to() {
    let mapped =
        |name| edited(visible(4), |queues| queues.aliases = [(local_queue("q"), local_queue(name))].into());
    let mut world = fleet(&[("east", mapped("missing"))]);
    assert_eq!(world.submit("a", job(1)).admitted(), "");
    assert_eq!(world.unavailable("a"), [Unavailable::NoQueue("missing".into())]);
    assert_eq!(world.worker("east", mapped("b")).admitted(), "a@east");
}
