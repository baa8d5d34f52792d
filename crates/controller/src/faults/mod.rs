//! Whole fleets in virtual time, under seeded faults: crashes, changes of leader, partitions, lost replies, gateways
//! and webhooks that fail, refusals, and restores from a backup.
//!
//! The controllers are the real ones, on the manager and on each worker. All around them is played: the API
//! servers, the network, the Job controller with its kubelets, and each cluster's clocks. `audit` has the oracles.
//!
//! `FAULT_SEEDS=0..10000` chooses the schedules. With a single seed, every change to an object is printed.

mod audit;
mod budget;
mod manifests;
mod network;
mod operator;
mod processes;
mod scenario;
mod server;
mod trouble;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;

use self::world::World;

const QUICK_SHARE: Range<u64> = 0..150;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("FAULT_SEEDS") else { return QUICK_SHARE };
    let number =
        |text: &str| text.parse::<u64>().expect("FAULT_SEEDS is a seed, or a range such as 0..10000");
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

/// In each, a preemptor that no worker takes ends the decision that chose its victims without a hold.
#[test]
fn nobody_is_evicted_for_a_refused_job_in_two_rare_schedules() {
    for seed in [7_005_449, 1_919_610_094_919] {
        World::play(seed, false);
    }
}

#[test]
fn every_job_finishes_and_leaves_nothing_behind_whatever_fails() {
    let (seeds, threads) = (seeds(), std::thread::available_parallelism().map_or(1, usize::from));
    let verbose = seeds.clone().count() == 1;
    // A failed seed is printed at once, so that a long run which is cut short still names it.
    let play =
        |seed| catch_unwind(|| World::play(seed, verbose)).inspect_err(|_| println!("Seed {seed} failed."));
    let share =
        |first| seeds.clone().skip(first).step_by(threads).map(|seed| (seed, play(seed))).collect::<Vec<_>>();
    let results: Vec<_> = std::thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|first| scope.spawn(move || share(first))).collect();
        running.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let failed: Vec<_> = results.iter().filter(|(_, result)| result.is_err()).map(|(seed, _)| seed).collect();
    assert!(failed.is_empty(), "these seeds failed, and FAULT_SEEDS=SEED shows why: {failed:?}");

    let mut seen = audit::Tally::new();
    for (what, count) in results.into_iter().flat_map(|(_, result)| result.unwrap()) {
        *seen.entry(what).or_default() += count;
    }
    println!("{seen:#?}");
    if seeds.start == QUICK_SHARE.start && seeds.end >= QUICK_SHARE.end {
        let missed: Vec<_> = audit::HARD_CASES.iter().filter(|what| !seen.contains_key(**what)).collect();
        assert!(missed.is_empty(), "no schedule led to {missed:?}");
    }
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    for seed in 0..3 {
        assert_eq!(World::play(seed, false), World::play(seed, false));
    }
}
