//! Deleted pods, which hold no quota but keep their nodes until they have stopped.

use roadstead_engine::Preempts::{LowerPriority, Never};
use roadstead_engine::*;

use crate::backfill::booking;
use crate::racks::*;
use crate::world::*;

const OVERDUE_AT: Instant = Instant(60_000);

impl World {
    /// With 0, they have all stopped.
    fn terminating(&mut self, node: &str, cpu: Amount) -> &mut Self {
        let pods = TerminatingPods { used: vec![("cpu".into(), cpu)], overdue_at: OVERDUE_AT };
        self.apply(Event::Terminating(node.into(), Some(pods).filter(|_| cpu > 0)))
    }
}

fn two_nodes(spec: QueueSpec) -> World {
    site(spec, [("a1-1", 4), ("a1-2", 4)])
}

/// The job `high` has evicted `victim`, whose quota is back and whose pod is terminating.
fn preemptor_behind_a_terminating_pod() -> World {
    let mut world = two_nodes(preempting(8, LowerPriority, Never));
    world.submit("victim", on("a1-1", 4, 0)).submit("bystander", on("a1-2", 4, 1)).decide();
    assert_eq!(world.submit("high", ranked("q", 4, 5)).admitted(), "high>victim");
    assert_eq!(world.terminating("a1-1", 4).admitted(), "");
    assert_eq!(world.stop("victim").admitted(), "");
    assert_eq!(world.engine.why("high"), Some(&Why::Held));
    world
}

#[test]
fn a_job_takes_the_empty_node_and_the_next_waits_until_the_pod_has_stopped() {
    for spec in [queue(99), preempting(99, LowerPriority, Never)] {
        let mut world = two_nodes(spec);
        assert_eq!(world.terminating("a1-1", 4).submit_many("job", 2, shape("q", 4)).admitted(), "job0");
        assert_eq!(world.hosts("job0"), "a1-2");
        assert_eq!(world.terminating("a1-1", 0).admitted(), "job1");
    }
}

#[test]
fn a_preemptor_keeps_its_hold_and_evicts_nobody_else() {
    let mut world = preemptor_behind_a_terminating_pod();
    assert_eq!(world.terminating("a1-1", 2).submit("small", shape("q", 2)).admitted(), "");
    assert_eq!(world.terminating("a1-1", 0).admitted(), "high");
    assert_eq!(world.hosts("high"), "a1-1");
}

#[test]
fn a_preemptor_moves_to_a_node_that_is_free_sooner() {
    let mut world = preemptor_behind_a_terminating_pod();
    assert_eq!(world.finish("victim").finish("bystander").admitted(), "high");
    assert_eq!(world.hosts("high"), "a1-2");
}

#[test]
fn a_preemptor_gives_up_on_a_pod_that_is_stuck() {
    let mut world = preemptor_behind_a_terminating_pod();
    assert_eq!(world.at(10_000).decide().wake_at, Some(OVERDUE_AT));
    assert_eq!(world.at(OVERDUE_AT.0).admitted(), "high>bystander");
}

#[test]
fn a_preemptor_gets_its_hold_back_after_a_restart() {
    let mut world = two_nodes(preempting(8, LowerPriority, Never));
    world.submit("bystander", on("a1-2", 4, 1)).decide();
    assert_eq!(world.terminating("a1-1", 4).submit("high", ranked("q", 4, 5)).admitted(), "");
    assert_eq!(world.engine.why("high"), Some(&Why::Held));
    assert_eq!(world.terminating("a1-1", 0).admitted(), "high");
}

#[test]
fn an_owner_stops_no_more_guests_while_their_pods_terminate() {
    let mut world = two_nodes(member("all", 8));
    world.apply(Event::Queue("other".into(), Some(QueueSpec { opportunistic: true, ..member("all", 0) })));
    assert_eq!(world.submit_many("guest", 2, shape("other", 4)).admitted(), "guest0 guest1");
    assert_eq!(world.submit("owner", shape("q", 4)).admitted(), "owner>guest0");
    assert_eq!(world.terminating("a1-1", 4).stop("guest0").admitted(), "");
    assert_eq!(world.engine.why("owner"), Some(&Why::Held));
    assert_eq!(world.terminating("a1-1", 0).admitted(), "owner");
}

#[test]
fn a_booking_keeps_its_nodes_while_a_pod_terminates() {
    let mut world = two_nodes(booking(queue(99)));
    world.terminating("a1-1", 4).submit("wide", pods(2, 4, within("rack")));
    assert_eq!(world.at(200).submit("small", shape("q", 1)).admitted(), "");
    assert_eq!(world.terminating("a1-1", 0).admitted(), "wide");
}

#[test]
fn a_replacement_keeps_the_seat_of_its_terminating_predecessor() {
    let mut world = two_nodes(queue(99));
    world.submit("job", shape("q", 4)).decide();
    for now in [0, OVERDUE_AT.0] {
        world.terminating("a1-1", 4).at(now).decide();
        assert_eq!(world.engine.repair("job", &world.submitted["job"].shape, ALL_LOST), None);
    }
}

#[test]
fn a_pod_of_a_failed_node_waits_for_a_terminating_pod_only_to_avoid_an_eviction() {
    let mut world = site(queue(99), [("a1-1", 4), ("a1-2", 4), ("a1-3", 4)]);
    world.submit("job", shape("q", 4)).decide();
    assert_eq!(world.terminating("a1-2", 4).node("a1-1", None).repaired("job"), "a1-3");
    assert_eq!(world.node("a1-3", None).repaired("job"), "a1-2");
}
