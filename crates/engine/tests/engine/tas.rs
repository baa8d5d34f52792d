//! Topology-aware scheduling. A node is named by its block, its rack in that block, and its number, as in `a1-2`.

use std::sync::Arc;

use roadstead_engine::Preempts::{LowerPriority, Never};
use roadstead_engine::*;

use crate::backfill::backfilling;
use crate::fleet_helpers::*;
use crate::workers::is;
use crate::world::*;

pub const LEVELS: [&str; 3] = ["block", "rack", HOSTNAME];

pub const ALL_LOST: ReplacementRequest =
    ReplacementRequest { running: &|_, _| 0, wanted: &|_| None, includes_overcommitted: true };

const ALL_RUNNING: ReplacementRequest = ReplacementRequest { running: &|_, _| 1, ..ALL_LOST };

pub fn node(name: &str, cpu: Amount) -> NodeSpec {
    let labels = LEVELS.into_iter().zip([&name[..1], &name[1..2], name]);
    NodeSpec {
        labels: labels.map(|(level, value)| (level.into(), value.into())).collect(),
        taints: Vec::new(),
        allocatable: [("cpu".into(), cpu), (PODS.into(), 110)].into(),
    }
}

fn tas_flavor() -> FlavorSpec {
    FlavorSpec { topology: Some("site".into()), ..FlavorSpec::default() }
}

/// Returns a world with these nodes, and the queues `q` and `other`.
pub fn site<'a>(spec: QueueSpec, nodes: impl IntoIterator<Item = (&'a str, Amount)>) -> World {
    site_with(Settings::default(), spec, nodes)
}

pub fn site_with<'a>(
    settings: Settings,
    spec: QueueSpec,
    nodes: impl IntoIterator<Item = (&'a str, Amount)>,
) -> World {
    let mut world = World::with(settings);
    world.declare("other", spec.clone()).declare("q", spec);
    world.apply(Event::Flavor("any".into(), Some(tas_flavor())));
    world.apply(Event::Topology("site".into(), Some(LEVELS.map(Name::from).into())));
    nodes.into_iter().for_each(|(name, cpu)| _ = world.node(name, Some(node(name, cpu))));
    world
}

pub fn pods(count: u32, cpu: Amount, topology: TopologyRequest) -> Shape {
    let mut shape = shape("q", cpu);
    (shape.pod_sets[0].count, shape.pod_sets[0].topology_request) = (count, Some(topology.into()));
    shape
}

pub fn within(level: &str) -> TopologyRequest {
    TopologyRequest { mode: TopologyMode::Required(level.into()), ..TopologyRequest::default() }
}

pub fn on(host: &str, cpu: Amount, priority: i32) -> Shape {
    let mut shape = ranked("q", cpu, priority);
    shape.pod_sets[0].node_selector = is(HOSTNAME, host);
    shape
}

/// Returns the host of each pod, by pod set and rank.
pub fn hosts(placement: &Placement) -> Vec<&str> {
    let all = placement.topology_assignments.iter().flat_map(|it| &it.domains);
    all.flat_map(|it| std::iter::repeat_n(&*it.values[0], it.count as usize)).collect()
}

impl World {
    pub fn node(&mut self, name: &str, spec: Option<NodeSpec>) -> &mut Self {
        self.apply(Event::Node(name.into(), spec.map(Arc::new)))
    }

    pub fn hosts(&self, workload: &str) -> String {
        hosts(&self.given[workload].placement).join(" ")
    }

    fn no_fit(&self, workload: &str) -> TopologyNoFit {
        let NoFitReason::Topology(no_fit) = self.first_no_fit(workload) else { panic!("it lacks no nodes") };
        (**no_fit).clone()
    }

    /// Replaces failed nodes on which nothing runs, and returns the hosts. Returns no hosts if replacement fails.
    pub fn replace_failed(&mut self, workload: &str) -> String {
        let repair = self.engine.replace_nodes(workload, &self.submitted[workload].shape, ALL_LOST).unwrap();
        repair.placement.map(|placement| hosts(&placement).join(" ")).unwrap_or_default()
    }
}

#[test]
fn victims_that_would_free_enough_quota_but_no_node_are_spared() {
    let mut world = site(preempting(8, LowerPriority, Never), [("a1-1", 4), ("a1-2", 4)]);
    for host in ["a1-1", "a1-2"] {
        world.submit(&format!("low-{host}"), on(host, 2, 0)).submit(&format!("high-{host}"), on(host, 2, 9));
    }
    assert_eq!(world.decide().reservations.len(), 4);
    assert_eq!(world.submit("medium", ranked("q", 4, 5)).admitted(), "");
    assert_eq!(world.finish("high-a1-2").admitted(), "medium>low-a1-2");
}

#[test]
fn victims_free_one_rack_which_is_kept_for_their_preemptor() {
    let mut world =
        site(preempting(99, LowerPriority, Never), ["a1-1", "a1-2", "a2-1", "a2-2"].map(|it| (it, 2)));
    world.submit("one", on("a1-1", 2, 0)).submit("other", on("a2-1", 2, 0));
    world.submit("kept", on("a2-2", 2, 9)).decide();
    world.submit("wide", Shape { priority: 5, ..pods(2, 2, within("rack")) });
    assert_eq!(world.admitted(), "wide>one");
    assert_eq!(world.submit("late", shape("q", 2)).admitted(), "");
    assert_eq!((world.stop("one").admitted(), world.hosts("wide")), ("wide".into(), "a1-1 a1-2".into()));
}

#[test]
fn other_pods_take_capacity_and_a_job_starts_when_they_or_a_new_node_give_it() {
    let mut world = site(queue(99), [("a1-1", 4), ("a1-2", 4), ("a2-1", 4)]);
    world.apply(Event::NonTasUsage("a1-1".into(), vec![("cpu".into(), 2)]));
    assert_eq!(world.submit_many("job", 2, pods(8, 1, within("rack"))).admitted(), "");
    assert_eq!((world.no_fit("job0").fitting, world.no_fit("job0").is_permanent), (6, false));
    assert_eq!(world.apply(Event::NonTasUsage("a1-1".into(), vec![])).admitted(), "job0");
    assert_eq!(world.node("a2-2", Some(node("a2-2", 4))).admitted(), "job1");
}

#[test]
fn a_missing_level_or_label_is_named() {
    let mut world = site(queue(99), []);
    let mut bare = node("a1-1", 4);
    bare.labels.remove("rack");
    world.node("a1-1", Some(bare)).submit("any", shape("q", 1)).submit("row", pods(1, 1, within("row")));
    world.decide();
    assert_eq!(world.no_fit("any").unlabelled, Some(("a1-1".into(), "rack".into(), 1)));
    assert_eq!(*world.first_no_fit("row"), NoFitReason::Mismatch(TopologyMismatch::NoLevel("row".into())));
}

#[test]
fn queues_of_different_cohorts_share_the_nodes() {
    let mut world = site(queue(99), [("a1-1", 4)]);
    assert_eq!(world.submit("first", shape("q", 3)).submit("second", shape("other", 3)).admitted(), "first");
    assert_eq!(world.finish("first").admitted(), "second");
}

#[test]
fn a_leader_goes_with_its_workers() {
    let mut world = site(queue(99), [("a1-1", 4), ("a2-1", 4), ("a2-2", 1)]);
    let mut shape = pods(2, 2, TopologyRequest { group: Some("team".into()), ..within("rack") });
    let leader = PodSet {
        name: "leader".into(),
        count: 1,
        request: vec![("cpu".into(), 1)],
        ..shape.pod_sets[0].clone()
    };
    shape.pod_sets.insert(0, leader);
    assert_eq!(world.submit("job", shape).admitted(), "job");
    assert_eq!(world.hosts("job"), "a2-2 a2-1 a2-1");
}

#[test]
fn a_backfill_reservation_keeps_one_rack_and_leaves_the_other_to_later_jobs() {
    let mut world = site(backfilling(queue(99)), ["a1-1", "a1-2", "a2-1", "a2-2"].map(|it| (it, 1)));
    world.submit_for("soon", on("a2-1", 1, 0), 500).submit_for("late", on("a1-1", 1, 0), 9000);
    assert_eq!(world.submit("wide", pods(2, 1, within("rack"))).admitted(), "soon late");
    assert_eq!(world.at(200).submit_many("small", 2, shape("q", 1)).admitted(), "small0");
    assert_eq!(world.hosts("small0"), "a1-2");
    assert_eq!(world.submit_for("brief", shape("q", 1), 100).admitted(), "brief");
    assert_eq!(world.at(500).finish("brief").finish("soon").admitted(), "wide");
}

#[test]
fn the_search_for_a_backfill_reservation_ends_when_two_pod_sets_keep_swapping_flavors() {
    let spec = QueueSpec { groups: groups(&[("any", owning(1)), ("spare", owning(1))]), ..queue(0) };
    let (mut world, mut job) = (site(backfilling(spec), []), shape("q", 1));
    job.pod_sets.push(PodSet { name: "more".into(), ..job.pod_sets[0].clone() });
    world.apply(Event::Flavor("spare".into(), Some(tas_flavor())));
    assert_eq!(world.submit("job", job).at(200).admitted(), "");
}

#[test]
fn a_failed_node_is_replaced_within_the_required_domain_or_not_at_all() {
    let mut world = site(queue(99), [("a1-1", 1), ("a1-2", 1), ("a1-3", 1), ("a2-1", 1)]);
    world.submit("job", pods(2, 1, within("rack"))).decide();
    assert_eq!(world.node("a1-1", None).replace_failed("job"), "a1-3 a1-2");
    let repair = world.engine.replace_nodes("job", &world.submitted["job"].shape, ALL_RUNNING);
    assert_eq!(repair, None, "its pod runs on");
    assert_eq!(world.node("a1-3", None).replace_failed("job"), "");
}

#[test]
fn a_workload_with_provisioning_gets_its_quota_first_and_its_topology_assignment_later() {
    let checks = vec![CheckRule { check: "grow".into(), on_flavors: None }];
    let mut world = site(QueueSpec { checks, ..queue(99) }, []);
    world.apply(Event::Check("grow".into(), Some(CheckSpec { active: true, fleet: None, provisions: true })));
    let shape = pods(2, 1, within("rack"));
    assert_eq!(world.submit("job", shape.clone()).admitted(), "job");
    assert_eq!(world.hosts("job"), "");
    assert!(world.engine.assign_topology("job", &shape).is_err());
    assert_eq!(
        hosts(&world.node("a1-1", Some(node("a1-1", 2))).engine.assign_topology("job", &shape).unwrap()),
        ["a1-1"; 2]
    );
}

#[test]
fn a_worker_with_no_rack_large_enough_is_passed_over() {
    let worker = |names: [&str; 2]| {
        let nodes = names.map(|name| Arc::new(node(name, 1))).into();
        edited(ClusterSpec { nodes, ..visible(9) }, |queues| {
            queues.flavors.insert("any".into(), tas_flavor());
            queues.topologies.insert("site".into(), LEVELS.map(Name::from).into());
        })
    };
    let mut world = fleet(&[("split", worker(["a1-1", "a2-1"]))]);
    world.submit("job", Shape { runs: Runs::OnWorkers, ..pods(2, 1, within("rack")) }).decide();
    assert!(
        matches!(&world.unavailable("job")[..], [Unavailable::NoFlavor(_, NoFitReason::Topology(it))] if it.fitting == 1)
    );
    world.join(&[("split", worker(["a1-1", "a2-1"])), ("whole", worker(["a1-1", "a1-2"]))]);
    assert_eq!((world.admitted(), world.hosts("job")), ("job@whole".into(), String::new()));
}

#[test]
fn only_the_pods_that_are_wanted_have_to_move() {
    let mut world = site(queue(99), [("a1-1", 3), ("a1-2", 2)]);
    world.submit("job", pods(4, 1, within("rack"))).decide();
    assert_eq!(world.node("a1-1", None).replace_failed("job"), "");
    let one_wanted = ReplacementRequest { wanted: &|_| Some(1), ..ALL_LOST };
    let repair = world.engine.replace_nodes("job", &world.submitted["job"].shape, one_wanted);
    assert_eq!(hosts(&repair.unwrap().placement.unwrap()), ["a1-1", "a1-1", "a1-2", "a1-2"]);
}

#[test]
fn a_pod_on_a_node_that_was_unschedulable_from_the_start_still_ties_its_job_to_its_rack() {
    let mut earlier = site(queue(99), [("a2-1", 2)]);
    earlier.submit("job", pods(2, 1, within("rack"))).decide();
    let mut world = site(queue(99), [("a1-1", 1), ("a2-2", 1)]);
    world.node("a2-1", Some(NodeSpec { allocatable: [].into(), ..node("a2-1", 0) })).given = earlier.given;
    world.report("job", |_| ()).decide();
    let repair = world.engine.replace_nodes("job", &earlier.submitted["job"].shape, ALL_RUNNING);
    assert_eq!(hosts(&repair.unwrap().placement.unwrap()), ["a2-1", "a2-2"]);
}

#[test]
fn pod_sets_that_have_nodes_keep_them_when_the_rest_get_theirs() {
    let mut world = site(queue(99), [("a1-1", 1)]);
    let mut shape = shape("q", 1);
    world.submit("job", shape.clone()).decide();
    shape.pod_sets.push(PodSet { name: "more".into(), ..shape.pod_sets[0].clone() });
    let given = &mut world.given.get_mut("job").unwrap().pod_sets;
    given.push(PodSetAssignment { name: "more".into(), ..given[0].clone() });
    world.report("job", |_| ()).node("b1-1", Some(node("b1-1", 1)));
    assert_eq!(hosts(&world.engine.assign_topology("job", &shape).unwrap()), ["a1-1", "b1-1"]);
}

#[test]
fn full_nodes_are_not_taken_for_a_lack_of_quota() {
    let mut world = site(queue(16), [("a1-1", 8)]);
    world.submit("one", shape("other", 8)).submit("two", shape("q", 8)).submit("three", shape("other", 8));
    assert_eq!(world.admitted(), "one");
    assert_eq!([world.no_fit("two").fitting, world.no_fit("three").fitting], [0, 0]);
}

#[test]
fn a_node_that_another_pod_has_taken_is_replaced() {
    let mut world = site(queue(99), [("a1-1", 2), ("a1-2", 2)]);
    world.submit("job", pods(2, 1, within("rack"))).decide();
    world.apply(Event::NonTasUsage("a1-1".into(), vec![("cpu".into(), 1)]));
    assert_eq!(world.replace_failed("job"), "a1-1 a1-2");
}

fn balanced() -> TopologyRequest {
    TopologyRequest { mode: TopologyMode::Preferred("rack".into()), is_balanced: true, ..Default::default() }
}

fn in_pairs(topology: TopologyRequest) -> TopologyRequest {
    TopologyRequest { slices: vec![Slice { level: HOSTNAME.into(), size: 2 }], ..topology }
}

#[test]
fn a_leader_takes_no_capacity_that_a_slice_of_its_workers_needs() {
    let mut world = site(queue(99), [("a1-1", 2), ("a1-2", 3)]);
    let group = TopologyRequest { group: Some("team".into()), ..within("rack") };
    let mut shape = pods(4, 1, in_pairs(group.clone()));
    shape.pod_sets.insert(0, PodSet { name: "leader".into(), ..pods(1, 1, group).pod_sets.remove(0) });
    assert_eq!(world.submit("job", shape).admitted(), "job");
    assert_eq!(world.hosts("job"), "a1-2 a1-1 a1-1 a1-2 a1-2");
}

#[test]
fn balanced_pods_take_the_same_nodes_in_equal_numbers_as_far_as_they_fit() {
    for (capacity, topology, expected) in [
        ([7, 6], TopologyRequest { is_balanced: false, ..balanced() }, [7, 1]),
        ([7, 6], balanced(), [4, 4]),
        ([7, 3], balanced(), [5, 3]),
        ([7, 3], in_pairs(balanced()), [6, 2]),
    ] {
        let mut world = site(queue(99), ["a1-1", "a1-2"].into_iter().zip(capacity));
        assert_eq!(world.submit("job", pods(8, 1, topology)).admitted(), "job");
        assert_eq!(["a1-1", "a1-2"].map(|host| world.hosts("job").matches(host).count()), expected);
    }
}

#[test]
fn a_preference_for_nodes_counts_only_if_all_the_pods_fit_there() {
    for (count, preferred, expected) in [
        (1, vec![], "a1-1"),
        (1, vec![is("block", "b"), is("block", "a"), is("rack", "2")], "b2-1"),
        (3, vec![is("rack", "2"), is("block", "b")], "b1-1 b1-1 b1-1"),
    ] {
        let mut world = site(queue(99), [("a1-1", 1), ("a3-1", 3), ("b1-1", 4), ("b2-1", 2)]);
        let mut shape = pods(count, 1, within("rack"));
        shape.pod_sets[0].preferred_nodes = preferred;
        assert_eq!(world.submit("job", shape).admitted(), "job");
        assert_eq!(world.hosts("job"), expected);
    }
}

#[test]
fn balanced_pods_take_the_rack_in_which_they_are_most_even() {
    let mut world = site(queue(99), [("a1-1", 3), ("a1-2", 1), ("a2-1", 3), ("a2-2", 3)]);

    assert_eq!(world.submit("job", pods(4, 1, balanced())).admitted(), "job");
    assert_eq!(world.hosts("job"), "a2-1 a2-1 a2-2 a2-2");
}

#[test]
fn a_workload_whose_nodes_a_rejected_head_had_set_aside_starts_in_one_follow_up_decision() {
    let mut world = site(backfilling(member("all", 99)), [("a1-1", 4)]);
    world.submit_for("runs", shape("q", 2), 1000).submit("large", shape("q", 4)).decide();
    assert_eq!(world.at(200).submit("blocked", shape("q", 2)).admitted(), "");
    assert_eq!(world.submit_for("first", shape("other", 1), 100).admitted(), "first");
    // Any change to a node has the reservation planned again, which requeues `blocked`.
    world.apply(Event::NonTasUsage("a1-1".into(), vec![])).submit_for("second", shape("other", 1), 100);
    assert_eq!([world.admitted(), world.admitted()], ["", "second"]);
    assert_eq!(world.decide().wake_at, None);
}

#[test]
fn nodes_are_assigned_and_replaced_before_the_first_decision() {
    let (mut old, job) = (site(queue(99), [("a1-1", 1)]), pods(1, 1, within("rack")));
    assert_eq!(old.submit("job", job.clone()).admitted(), "job");
    let restarted = || {
        let mut world = site(queue(99), [("a1-2", 1)]);
        world.given = old.given.clone();
        world
    };
    assert_eq!(restarted().submit("job", job.clone()).report("job", |_| ()).replace_failed("job"), "a1-2");
    let mut world = restarted();
    world.given.get_mut("job").unwrap().placement = Placement::default();
    assert!(world.report("job", |_| ()).engine.assign_topology("job", &job).is_ok());
}
