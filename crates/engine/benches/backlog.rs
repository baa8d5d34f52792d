//! A million waiting workloads: loading and settling them, and then the cost of one more event.
//!
//! There are 2,000 queues in 20 cohort trees or in one, four levels deep, with 3 resources in 2 flavors. Each
//! queue has 500 waiting workloads of 8 shapes, and 25 running ones that fill the quota.

mod common;

use std::cell::RefCell;

use divan::Bencher;
use roadstead_engine::*;

use self::common::*;

const QUEUES: usize = 2_000;
const SHAPES: usize = 8;
const USERS: usize = 10_000;
const WAITING: usize = 1_000_000;
const RUNNING: usize = 50_000;
const FLAVORS: [&str; 2] = ["on-demand", "spot"];
/// What one pod asks for.
const POD: [(&str, Amount); 3] = [("cpu", 4_000), ("memory", 16 << 30), ("nvidia.com/gpu", 1)];
/// A running workload has this many pods, and a waiting one from 1 to `SHAPES`.
const RUNNING_PODS: u32 = 4;
const NOW: Instant = Instant(1_000_000_000);

/// Under each policy no pending workload is entitled to a victim, so a queue that may preempt searches in vain.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Policy {
    Plain,
    Preempting,
    FairSharing,
    /// Fair sharing, in which every fifth division borrows half of what it uses from its root.
    Borrowing,
    /// `Plain`, with 10,000 users. Each has a limit and a budget, and so does each queue.
    Rules,
}

#[derive(Clone, Copy)]
struct World {
    policy: Policy,
    trees: usize,
}

impl std::fmt::Display for World {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} in {}", self.policy, self.trees)
    }
}

const POLICIES: [Policy; 5] =
    [Policy::Plain, Policy::Rules, Policy::Preempting, Policy::FairSharing, Policy::Borrowing];

fn worlds(policies: &[Policy]) -> impl Iterator<Item = World> {
    [20, 1].into_iter().flat_map(|trees| policies.iter().map(move |&policy| World { policy, trees }))
}

fn main() {
    divan::main();
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    if let Some(kibibytes) = peak.and_then(|it| it.parse::<u64>().ok()) {
        println!("Peak memory: {} MiB", kibibytes >> 10);
    }
}

fn name(stem: &str, index: usize) -> Name {
    format!("{stem}-{index}").into()
}

fn local_queue(queue: usize) -> LocalQueueId {
    LocalQueueId { namespace: name("team", queue), name: "main".into() }
}

/// Returns the cohorts and queues. A division has 4 groups, each of 5 queues.
fn declarations(World { policy, trees }: World) -> impl Iterator<Item = Event> {
    let cohort = |name, parent| {
        Event::Cohort(name, Some(CohortSpec { parent: Some(parent), ..CohortSpec::default() }))
    };
    let borrowers = if policy == Policy::Borrowing { QUEUES / 5 / trees } else { 0 };
    let lent = CohortSpec { groups: quota([6 * borrowers as Amount; 2]), ..CohortSpec::default() };
    let roots = (0..trees).map(move |index| Event::Cohort(name("root", index), Some(lent.clone())));
    let divisions = (0..QUEUES / 20)
        .map(move |index| cohort(name("division", index), name("root", index * 20 * trees / QUEUES)));
    let groups = (0..QUEUES / 5).map(move |index| cohort(name("group", index), name("division", index / 4)));
    let queues = (0..QUEUES).flat_map(move |index| {
        [
            Event::Queue(name("queue", index), Some(queue(index, policy))),
            Event::LocalQueue(local_queue(index), pointing_to(name("queue", index))),
        ]
    });
    let flavors = FLAVORS.map(|flavor| Event::Flavor(flavor.into(), Some(FlavorSpec::default())));
    flavors.into_iter().chain(roots).chain(divisions).chain(groups).chain(queues)
}

/// Returns the quota for this many running workloads in each flavor.
fn quota(workloads: [Amount; 2]) -> Vec<ResourceGroup> {
    let flavor = |(flavor, workloads): (&str, Amount)| {
        let quota = |(_, each): (_, Amount)| Quota {
            nominal: each * workloads * Amount::from(RUNNING_PODS),
            ..Quota::default()
        };
        FlavorQuota { flavor: flavor.into(), quotas: POD.map(quota).into() }
    };
    let flavors = FLAVORS.into_iter().zip(workloads).map(flavor).collect();
    vec![ResourceGroup { resources: POD.map(|(resource, _)| resource.into()).into(), flavors }]
}

fn borrows(queue: usize) -> bool {
    queue % 100 < 20
}

fn queue(index: usize, policy: Policy) -> QueueSpec {
    let (within_queue, reclaim) = match policy {
        Policy::Plain | Policy::Rules => (Preempts::Never, Preempts::Never),
        Policy::Preempting | Policy::FairSharing => (Preempts::LowerPriority, Preempts::Any),
        Policy::Borrowing => (Preempts::Never, Preempts::LowerPriority),
    };
    let groups = quota(if policy == Policy::Borrowing && borrows(index) { [7, 6] } else { [13, 12] });
    let preemption = PreemptionPolicy { within_queue, reclaim, ..Default::default() };
    // Each user runs 20 pods at first, so the limit holds back their larger workloads.
    let limit =
        LimitRule { resources: vec![(POD[2].0.into(), 24)], running_jobs: Some(10), ..LimitRule::default() };
    let rules = QueueRules {
        user_limits: Vec::from_iter((policy == Policy::Rules).then_some(limit)),
        ..QueueRules::default()
    };
    QueueSpec { cohort: Some(name("group", index / 5)), preemption, rules, ..open_queue(groups) }
}

fn budgets() -> impl Iterator<Item = Event> {
    let subjects =
        (0..QUEUES).map(|index| BudgetSubject::Queue(name("queue", index))).chain([BudgetSubject::EachUser]);
    subjects.enumerate().map(|(index, subject)| {
        let (period, totals) =
            (BudgetPeriod::Grant(Instant(0)..Instant(2 * NOW.0)), vec![(POD[2].0.into(), 1 << 50)]);
        let spec = BudgetSpec {
            subject,
            period,
            totals,
            flavor_weights: Vec::new(),
            when_spent: WhenSpent::Hold,
            created_at: Instant(0),
        };
        Event::Budget(name("budget", index), Some(spec))
    })
}

fn with_user(mut event: Event, index: usize) -> Event {
    let user = Some(name("user", index % USERS));
    match &mut event {
        Event::Workload(_, Some(Workload::Pending(pending))) => pending.submission.user = user,
        Event::Workload(_, Some(Workload::Reserved(reserved))) => reserved.terms.user = user,
        _ => {}
    }
    event
}

fn running(index: usize) -> Event {
    let (queue, flavor) = (index % QUEUES, FLAVORS[index / QUEUES % 2]);
    let grant = |(resource, each): (&str, Amount)| ResourceAssignment {
        shared: 0,
        reused: 0,
        resource: resource.into(),
        flavor: flavor.into(),
        amount: each * Amount::from(RUNNING_PODS),
    };
    let resources = POD.map(grant).into();
    let reserved = ReservedWorkload {
        queue: name("queue", queue),
        local_queue: local_queue(queue),
        pod_sets: vec![PodSetAssignment { name: "main".into(), count: RUNNING_PODS, resources }],
        placement: Placement::default(),
        terms: AdmissionTerms::default(),
        state: ReservationState { admitted_at: Some(Instant(0)), ..ReservationState::default() },
    };
    Event::Workload(name("running", index), Some(Workload::Reserved(reserved)))
}

fn waiting(index: usize, priority: i32) -> Event {
    let (count, request) =
        ((1 + index / QUEUES % SHAPES) as u32, POD.map(|(name, amount)| (name.into(), amount)));
    let pod_set = PodSet { name: "main".into(), count, request: request.into(), ..PodSet::default() };
    let shape = Shape { priority, ..plain_shape(local_queue(index % QUEUES), pod_set, Runs::Here) };
    pending(name("waiting", index), shape, Instant(index as i64))
}

/// The time includes making the events, since a million of them made beforehand would fill the caches.
fn settled(world: World, backlog: usize) -> Engine {
    let strategies =
        vec![FairSharingStrategy::LessThanOrEqualToFinalShare, FairSharingStrategy::LessThanInitialShare];
    let fair_sharing = matches!(world.policy, Policy::FairSharing | Policy::Borrowing).then_some(strategies);
    let mut engine = Engine::new(Settings { fair_sharing, ..Settings::default() });
    let workloads = (0..RUNNING).map(running).chain((0..backlog).map(|index| waiting(index, 0)));
    let has_rules = world.policy == Policy::Rules;
    let workloads =
        workloads.enumerate().map(|(index, event)| if has_rules { with_user(event, index) } else { event });
    declarations(world)
        .chain(budgets().filter(|_| has_rules))
        .chain(workloads)
        .for_each(|event| engine.apply(event));
    let outcome = engine.decide(NOW);
    assert!(outcome.reservations.is_empty() && outcome.preemptions.is_empty());
    assert!(outcome.reason_changed.len() >= backlog);
    engine
}

#[divan::bench(args = worlds(&POLICIES), sample_count = 3, sample_size = 1)]
fn load_and_settle(world: World) -> Engine {
    settled(world, WAITING)
}

/// Each finished workload is 101 queues on from the last, and lets a pending workload in.
#[divan::bench(args = worlds(&POLICIES), consts = [WAITING / 50, WAITING], sample_count = 100, sample_size = 1)]
fn one_finish<const BACKLOG: usize>(bencher: Bencher, world: World) {
    let (mut engine, mut ended) = (settled(world, BACKLOG), (0..).map(|turn| turn * 101 % RUNNING));
    bencher.with_inputs(|| name("running", ended.next().unwrap_or_default())).bench_local_values(
        |workload| {
            engine.apply(Event::Workload(workload, None));
            assert!(!engine.decide(NOW).reservations.is_empty());
        },
    );
}

#[divan::bench(args = worlds(&[Policy::FairSharing]), sample_count = 100, sample_size = 1)]
fn one_arrival(bencher: Bencher, world: World) {
    let (mut engine, mut arrivals) = (settled(world, WAITING), (0..).map(|turn| WAITING + turn * 101));
    bencher.with_inputs(|| waiting(arrivals.next().unwrap_or_default(), 0)).bench_local_values(|event| {
        engine.apply(event);
        engine.decide(NOW)
    });
}

/// The arrival outranks all that runs. Its victims are in its own queue, or else are borrowers with a larger share.
#[divan::bench(args = worlds(&POLICIES[2..]), sample_count = 100, sample_size = 1)]
fn one_preempting_arrival(bencher: Bencher, world: World) {
    let mut arrivals = (0..).map(|turn| WAITING + turn * 101).filter(|index| !borrows(index % QUEUES));
    let expected_reason = if world.policy == Policy::Borrowing {
        PreemptionReason::FairShare
    } else {
        PreemptionReason::InClusterQueue
    };
    let (engine, victims) = (RefCell::new(settled(world, WAITING)), RefCell::new(Vec::new()));
    let next = || {
        for Preemption { victim, .. } in victims.take() {
            engine.borrow_mut().apply(Event::Workload(victim, None));
        }
        engine.borrow_mut().decide(NOW);
        waiting(arrivals.next().unwrap_or_default(), 1)
    };
    bencher.with_inputs(next).bench_local_values(|event| {
        engine.borrow_mut().apply(event);
        victims.replace(engine.borrow_mut().decide(NOW).preemptions);
        assert_eq!(victims.borrow().first().map(|first| first.reason), Some(expected_reason));
    });
}

/// Each workload of a chain waits for the one before it. The time is from their arrival until the last has ended.
#[divan::bench(args = [1_000, 10_000, 100_000], sample_count = 5, sample_size = 1)]
fn dependency_chain(bencher: Bencher, length: usize) {
    let world = World { policy: Policy::Plain, trees: 20 };
    let engine = || {
        let mut engine = Engine::new(Settings::default());
        declarations(world).for_each(|event| engine.apply(event));
        engine.decide(NOW);
        engine
    };
    bencher.counter(length).with_inputs(engine).bench_local_refs(|engine| {
        (0..length).rev().for_each(|index| engine.apply(dependent(index)));
        for index in 0..length {
            assert_eq!(engine.decide(NOW).reservations.len(), 1);
            engine.apply(Event::Ended(name("waiting", index), JobOutcome::Succeeded));
            engine.apply(Event::Workload(name("waiting", index), None));
        }
    });
}

fn dependent(index: usize) -> Event {
    let mut event = waiting(index, 0);
    if let (Event::Workload(_, Some(Workload::Pending(pending))), Some(before)) =
        (&mut event, index.checked_sub(1))
    {
        let job = name("waiting", before);
        let on = vec![Dependency { workload: job.clone(), job, condition: After::Success, outcome: None }];
        pending.submission.dependencies = Some(Dependencies { on, unresolved: None }.into());
    }
    event
}
