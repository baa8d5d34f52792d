//! What is found out about a job outside the engine, and queues that have other names on a worker.

use roadstead_engine::*;

use crate::fleets::*;
use crate::world::*;

fn wishing(wishes: Wishes) -> Shape {
    Shape { wishes: Some(wishes.into()), ..job(1) }
}

#[test]
fn a_job_that_awaits_a_verdict_holds_no_quota_and_no_other_job_up() {
    let mut world = fleet(&[("east", seen(2))]);
    let asking = wishing(Wishes { awaits_verdicts: true, ..Wishes::default() });
    assert_eq!(world.submit("asks", asking).submit("plain", job(1)).admitted(), "plain@east");
    assert_eq!(world.passed_over("asks"), [Unavailable::AwaitsVerdicts]);
    assert_eq!(world.engine.queue_report("q").reserving, 1);
    assert_eq!(world.submit("asks", job(1)).admitted(), "asks@east");
}

#[test]
fn a_bar_rules_a_worker_out_and_a_bias_counts_as_any_score() {
    let bar = Bar { reason: "says no".into(), is_passing: false };
    let biased = |thousandths| Wishes { biases: vec![("small".into(), thousandths)], ..Wishes::default() };
    for (wishes, placed) in [
        (biased(300), "a@large"),
        (biased(500), "a@small"),
        (Wishes { bars: vec![("small".into(), bar)], ..biased(9000) }, "a@large"),
    ] {
        let mut world = fleet(&[("small", seen(2)), ("large", seen(10))]);
        assert_eq!(world.submit("a", wishing(wishes)).admitted(), placed);
    }
}

#[test]
fn a_job_is_judged_by_the_queue_that_its_own_is_mapped_to() {
    let mapped = |name| edited(seen(4), |seen| seen.aliases = [(local_queue("q"), local_queue(name))].into());
    let mut world = fleet(&[("east", mapped("missing"))]);
    assert_eq!(world.submit("a", job(1)).admitted(), "");
    assert_eq!(world.passed_over("a"), [Unavailable::NoQueue("missing".into())]);
    assert_eq!(world.worker("east", mapped("b")).admitted(), "a@east");
}
