//! Elastic workloads: growth through a replacement slice, and shrinking by a preemptor.

use roadstead_engine::Preempts::{Any, LowerOrNewer, LowerPriority, Never};
use roadstead_engine::*;

use crate::tas::{pods, site, within};
use crate::world::*;

pub fn sized(queue: &str, count: u32, priority: i32) -> Shape {
    let mut shape = ranked(queue, 1, priority);
    shape.pod_sets[0].count = count;
    shape
}

impl World {
    fn slice(&mut self, name: &str, slice: WorkloadSlice) -> &mut Self {
        self.apply(Event::Workload(name.into(), Some(Workload::Slice(slice.into()))))
    }

    /// Reports a workload with quota as the current slice. With `min`, preemptors may shrink it.
    pub fn current(&mut self, name: &str, min: Option<u32>, shrinks_to: Option<u32>) -> &mut Self {
        let pod_set = self.submitted[name].shape.pod_sets[0].clone();
        let shrinkable = Vec::from_iter(min.map(|min| ShrinkablePodSet { pod_set, min, shrinks_to }));
        self.slice(name, WorkloadSlice::Current { whole: self.given[name].clone(), shrinkable })
    }

    /// Submits a replacement for a slice, of `count` pods in all.
    pub fn grow(&mut self, old: &str, new: &str, count: u32) -> &mut Self {
        let mut shape = self.submitted[old].shape.clone();
        shape.pod_sets[0].count = count;
        let whole = self.submit(new, shape).submitted[new].clone();
        self.slice(new, WorkloadSlice::Pending { whole, replaces: old.into() })
    }

    /// Lowers the count of a slice whose pods each ask for one cpu.
    pub fn shrink(&mut self, name: &str, count: u32) -> &mut Self {
        let assigned = &mut self.given.get_mut(name).unwrap().pod_sets[0];
        (assigned.count, assigned.resources[0].amount) = (count, count.into());
        self
    }

    pub fn reserved_in(&self, queue: &str) -> Amount {
        self.engine.queue_report(queue).resources.iter().map(|resource| resource.reserved).sum()
    }

    fn start(&mut self, name: &str, shape: Shape, min: Option<u32>) -> &mut Self {
        assert_eq!(self.submit(name, shape).admitted(), name);
        self.current(name, min, None)
    }

    /// Decides, and lists each victim, as `name` if it is evicted and as `name=pods` if it shrinks.
    fn victims(&mut self) -> String {
        let describe = |each: &Preemption| match each.shrinks_to.get("main") {
            Some(count) => format!("{}={count}", each.victim),
            None => each.victim.to_string(),
        };
        Vec::from_iter(self.decide().preemptions.iter().map(describe)).join(" ")
    }

    fn domains_of(&self, name: &str) -> Vec<(&str, u32)> {
        let domains = &self.given[name].placement.topology_assignments[0].domains;
        domains.iter().map(|domain| (&*domain.values[0], domain.count)).collect()
    }
}

#[test]
fn only_the_added_pods_have_to_fit_and_the_job_is_never_charged_twice() {
    let mut world = World::default();
    world.declare("q", queue(5)).start("a", sized("q", 2, 0), None).start("other", sized("q", 2, 0), None);
    assert_eq!(world.grow("a", "b", 5).admitted(), "");
    assert_eq!(
        *world.first_no_fit("b"),
        NoFitReason::Insufficient { resource: "cpu".into(), needed: 3, free: 1 }
    );

    assert_eq!(world.finish("other").admitted(), "b");
    let given = &world.given["b"].pod_sets[0];
    assert_eq!((given.count, given.resources[0].amount, world.reserved_in("q")), (5, 5, 5));
    let whole = world.given["b"].clone();
    assert_eq!(world.slice("b", WorkloadSlice::Reserved { whole, replaces: "a".into() }).reserved_in("q"), 5);
    assert_eq!(world.finish("a").reserved_in("q"), 5);
    assert_eq!(world.current("b", None, None).reserved_in("q"), 5);
}

#[test]
fn quota_that_the_old_slice_frees_stays_with_its_replacement() {
    let mut world = World::default();
    world.declare("q", queue(5)).start("a", sized("q", 3, 0), None);
    assert_eq!(world.grow("a", "b", 5).admitted(), "b");
    world.shrink("a", 1).current("a", None, None);
    assert_eq!(world.submit("other", sized("q", 1, 0)).admitted(), "");
    assert_eq!(world.finish("b").admitted(), "other");
}

#[test]
fn a_job_grows_only_in_the_flavor_and_the_queue_in_which_it_runs() {
    let two_flavors =
        |first| QueueSpec { groups: groups(&[(first, owning(2)), ("spare", owning(9))]), ..queue(0) };
    let mut world = World::default();
    world.declare("q", two_flavors("any")).start("a", sized("q", 2, 0), None);
    assert_eq!(world.grow("a", "b", 3).admitted(), "");
    assert_eq!(world.declare("q", two_flavors("new")).admitted(), "");
    assert_eq!(
        world.reason("b"),
        Some(&PendingReason::CannotGrow(GrowthObstacle::FlavorRemoved("any".into())))
    );

    world.declare("q", two_flavors("any")).declare("large", queue(9));
    assert_eq!(world.apply(Event::LocalQueue(local_queue("q"), Some(pointing_to("large")))).admitted(), "");
    assert_eq!(world.reason("b"), Some(&PendingReason::CannotGrow(GrowthObstacle::OtherQueue("q".into()))));
}

#[test]
fn growth_preempts_others_and_never_the_job_itself() {
    let mut world = World::default();
    world.declare("q", preempting(4, LowerOrNewer, Never)).start("low", sized("q", 1, -1), None);
    world.start("a", sized("q", 3, 0), Some(1)).submitted.get_mut("a").unwrap().shape.priority = 9;
    assert_eq!(world.grow("a", "b", 5).victims(), "");
    assert_eq!(world.grow("a", "b", 4).victims(), "low");
    assert_eq!(world.finish("low").admitted(), "b");
}

#[test]
fn a_slice_that_is_evicted_does_not_grow() {
    let mut world = World::default();
    world.declare("q", queue(9)).start("a", sized("q", 2, 0), None).grow("a", "b", 3);
    world.given.get_mut("a").unwrap().state.evicted = true;
    assert_eq!(world.current("a", None, None).admitted(), "");
    assert_eq!(world.engine.queue_report("q").pending, 0);
}

#[test]
fn a_preemptor_shrinks_a_job_to_its_minimum_before_it_evicts_anything_whole() {
    for (needed, victims) in [(1, "elastic=5"), (4, "elastic=2"), (5, "low elastic=3"), (7, "low elastic")] {
        let mut world = World::default();
        world.declare("q", preempting(8, LowerPriority, Never)).start("low", sized("q", 2, 0), None);
        world.start("elastic", sized("q", 6, 1), Some(2));
        assert_eq!(world.engine.queue_report("q").reserving, 2);
        assert_eq!(world.submit("high", sized("q", needed, 9)).victims(), victims);
    }
}

#[test]
fn a_preemptor_waits_for_the_pods_that_it_takes_and_the_job_cannot_take_them_back() {
    let mut world = World::default();
    world.declare("q", preempting(0, Never, Never)).declare("owner", preempting(6, Never, Any));
    world.start("a", sized("q", 6, 0), Some(1));
    assert_eq!(world.submit("high", sized("owner", 2, 0)).victims(), "a=4");
    assert_eq!(world.current("a", Some(1), Some(4)).admitted(), "");
    assert_eq!(Vec::from_iter(world.engine.awaited("high")), [&Name::from("a")]);
    let competitors = world.engine.diagnose("high", Instant(0)).unwrap().competitors;
    assert!(matches!(&competitors[..], [only] if only.resources[0].amount == 6));

    assert_eq!(world.shrink("a", 4).current("a", Some(1), None).grow("a", "b", 6).admitted(), "high");
    assert_eq!(world.finish("high").admitted(), "b");
}

#[test]
fn growth_keeps_to_the_required_domain_and_the_running_pods_keep_their_ranks() {
    let mut world = site(queue(99), [("a1-1", 2), ("a1-2", 1), ("a2-1", 9)]);
    world.start("a", pods(2, 1, within("rack")), None);
    assert_eq!(world.grow("a", "b", 4).admitted(), "");
    assert_eq!(world.grow("a", "b", 3).admitted(), "b");
    assert_eq!(world.domains_of("b"), [("a1-1", 2), ("a1-2", 1)]);

    world.finish("b").node("a1-1", None);
    assert_eq!(world.grow("a", "b", 4).admitted(), "");
}

#[test]
fn growth_leaves_a_preferred_domain_only_once_that_is_full() {
    let preferred = TopologyRequest { mode: TopologyMode::Preferred("rack".into()), ..Default::default() };
    for (count, added) in [(4, ("a1-1", 1)), (6, ("a2-1", 3))] {
        let mut world = site(queue(99), [("a1-1", 5), ("a2-1", 9), ("a3-1", 1)]);
        world.start("a", pods(3, 1, preferred.clone()), None);
        assert_eq!(world.grow("a", "b", count).admitted(), "b");
        assert_eq!(world.domains_of("b"), [("a1-1", 3), added]);
    }
}

#[test]
fn a_preemptor_that_lacks_only_nodes_shrinks_a_job_too() {
    let mut world = site(preempting(99, LowerPriority, Never), [("a1-1", 2), ("a1-2", 2)]);
    world.start("a", pods(4, 1, within("rack")), Some(1));
    assert_eq!(world.submit("high", Shape { priority: 9, ..pods(1, 2, within("rack")) }).victims(), "a=2");
}

#[test]
fn a_size_that_can_never_fit_is_too_large_although_the_difference_is_not() {
    let mut world = World::default();
    world.declare("q", queue(6)).start("a", sized("q", 4, 0), None);
    assert_eq!(world.grow("a", "b", 7).admitted(), "");
    assert!(matches!(world.first_no_fit("b"), NoFitReason::TooLarge { needed: 7, .. }));
    assert!(world.engine.diagnose("b", Instant(0)).unwrap().never_fits);
}

#[test]
fn a_job_whose_nodes_are_provisioned_does_not_grow() {
    let mut world = World::default();
    let checks = vec![CheckRule { check: "nodes".into(), on_flavors: None }];
    world
        .apply(Event::Check("nodes".into(), Some(CheckSpec { active: true, fleet: None, provisions: true })));
    world.declare("q", QueueSpec { checks, ..queue(6) }).start("a", sized("q", 2, 0), None);
    assert_eq!(world.grow("a", "b", 3).admitted(), "");
    assert_eq!(
        world.reason("b"),
        Some(&PendingReason::CannotGrow(GrowthObstacle::Provisioned("any".into())))
    );
}

#[test]
fn a_preemptor_takes_growth_that_has_not_started_before_pods_that_run() {
    let mut world = World::default();
    world.declare("q", preempting(8, LowerPriority, Never)).start("a", sized("q", 4, 0), Some(1));
    assert_eq!(world.at(1).grow("a", "b", 8).admitted(), "b");
    assert_eq!(world.submit("high", sized("q", 2, 9)).victims(), "b");
}
