//! The fault simulator. It runs a manager and two workers in virtual time, under seeded faults: crashes, changes of
//! leader, partitions, lost replies, failing gateways and webhooks, refusals, and restores from a backup.
//!
//! The controllers are the real ones. The API servers, the network, the Job controller, the kubelets and the clocks
//! are simulated. `scenario` draws a schedule from the seed, `world` runs it, and `audit` checks the run.
//!
//! `FAULT_SEEDS=0..10000` chooses the seeds. With a single seed, every change to an object is printed. A seed's
//! schedule depends on the order of all random draws, so a change to that order invalidates the seeds named below.

mod audit;
mod disruption;
mod manifests;
mod network;
mod operator;
mod processes;
mod scenario;
mod server;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;

use self::world::World;

const DEFAULT_SEEDS: Range<u64> = 0..150;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("FAULT_SEEDS") else { return DEFAULT_SEEDS };
    let parse = |text: &str| text.parse::<u64>().expect("FAULT_SEEDS is a seed, or a range such as 0..10000");
    text.split_once("..").map_or_else(|| parse(&text)..parse(&text) + 1, |(from, to)| parse(from)..parse(to))
}

/// In both schedules, a preemptor that no worker takes ends a decision with victims, but no deferred admission.
#[test]
fn nobody_is_evicted_for_a_refused_job_in_two_rare_schedules() {
    for seed in [7_005_449, 1_919_610_094_919] {
        World::run(seed, false);
    }
}

#[test]
fn every_job_finishes_and_leaves_nothing_behind_whatever_fails() {
    let (seeds, threads) = (seeds(), std::thread::available_parallelism().map_or(1, usize::from));
    let verbose = seeds.clone().count() == 1;
    // A failed seed is printed at once, so that a long run which is cut short still names it.
    let run =
        |seed| catch_unwind(|| World::run(seed, verbose)).inspect_err(|_| println!("Seed {seed} failed."));
    let run_share =
        |first| Vec::from_iter(seeds.clone().skip(first).step_by(threads).map(|seed| (seed, run(seed))));
    let results: Vec<_> = std::thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|first| scope.spawn(move || run_share(first))).collect();
        running.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let failed: Vec<_> = results.iter().filter(|(_, result)| result.is_err()).map(|(seed, _)| seed).collect();
    assert!(failed.is_empty(), "these seeds failed, and FAULT_SEEDS=SEED shows why: {failed:?}");

    let mut totals = audit::Counts::new();
    for (case, count) in results.into_iter().flat_map(|(_, result)| result.unwrap()) {
        *totals.entry(case).or_default() += count;
    }
    println!("{totals:#?}");
    if seeds.start == DEFAULT_SEEDS.start && seeds.end >= DEFAULT_SEEDS.end {
        let missed: Vec<_> = audit::HARD_CASES.iter().filter(|case| !totals.contains_key(**case)).collect();
        assert!(missed.is_empty(), "no schedule led to {missed:?}");
    }
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    for seed in 0..3 {
        assert_eq!(World::run(seed, false), World::run(seed, false));
    }
}
