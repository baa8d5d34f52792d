//! A million waiting workloads: loading and settling them, and then the cost of one more event.
//!
//! There are 20 cohort trees of 100 queues, four levels deep, with 3 resources in 2 flavors. Each queue has
//! 500 waiting workloads of 8 shapes, and 25 running ones that fill its quota.

use divan::Bencher;
use roadstead_engine::*;

const TREES: usize = 20;
const QUEUES: usize = TREES * 100;
const SHAPES: usize = 8;
const WAITING: usize = 1_000_000;
const RUNNING: usize = 50_000;
const FLAVORS: [&str; 2] = ["on-demand", "spot"];
/// What one pod asks for.
const POD: [(&str, Amount); 3] = [("cpu", 4_000), ("memory", 16 << 30), ("nvidia.com/gpu", 1)];
/// A running workload has this many pods, and a waiting one from 1 to `SHAPES`.
const RUNNING_PODS: u32 = 4;
const NOW: Instant = Instant(1_000_000_000);

/// In each, no waiting workload is entitled to a victim, so a queue that may preempt has to search in vain.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Policy {
    Plain,
    Preempting,
    FairSharing,
}

const POLICIES: [Policy; 3] = [Policy::Plain, Policy::Preempting, Policy::FairSharing];

fn main() {
    divan::main();
}

fn name(stem: &str, index: usize) -> Name {
    format!("{stem}-{index}").into()
}

fn local_queue(queue: usize) -> LocalQueueId {
    LocalQueueId { namespace: name("team", queue), name: "main".into() }
}

/// Under each root are 5 divisions, each of 4 groups, each of 5 queues.
fn declarations(policy: Policy) -> impl Iterator<Item = Event> {
    let cohort = |name, parent| {
        Event::Cohort(name, Some(CohortSpec { parent: Some(parent), ..CohortSpec::default() }))
    };
    let divisions =
        (0..QUEUES / 20).map(move |index| cohort(name("division", index), name("root", index / 5)));
    let groups = (0..QUEUES / 5).map(move |index| cohort(name("group", index), name("division", index / 4)));
    let queues = (0..QUEUES).flat_map(move |index| {
        let feed =
            LocalQueueSpec { cluster_queue: name("queue", index), stopped: false, weight: Weight::default() };
        [
            Event::Queue(name("queue", index), Some(queue(index, policy))),
            Event::LocalQueue(local_queue(index), Some(feed)),
        ]
    });
    let flavors = FLAVORS.map(|flavor| Event::Flavor(flavor.into(), Some(FlavorSpec::default())));
    flavors.into_iter().chain(divisions).chain(groups).chain(queues)
}

fn queue(index: usize, policy: Policy) -> QueueSpec {
    let flavor = |(flavor, workloads): (&str, Amount)| {
        let quota = |(_, each): (_, Amount)| Quota {
            nominal: each * workloads * Amount::from(RUNNING_PODS),
            ..Quota::default()
        };
        FlavorQuota { flavor: flavor.into(), quotas: POD.map(quota).into() }
    };
    let flavors = FLAVORS.into_iter().zip([13, 12]).map(flavor).collect();
    let preempting = PreemptionPolicy {
        within_queue: Preempts::LowerPriority,
        reclaim: Preempts::Any,
        ..Default::default()
    };
    QueueSpec {
        cohort: Some(name("group", index / 5)),
        groups: vec![ResourceGroup { resources: POD.map(|(resource, _)| resource.into()).into(), flavors }],
        namespaces: Some(Vec::new()),
        preemption: if policy == Policy::Plain { PreemptionPolicy::default() } else { preempting },
        ..QueueSpec::default()
    }
}

fn running(index: usize) -> Event {
    let (queue, flavor) = (index % QUEUES, FLAVORS[index / QUEUES % 2]);
    let grant = |(resource, each): (&str, Amount)| Grant {
        resource: resource.into(),
        flavor: flavor.into(),
        amount: each * Amount::from(RUNNING_PODS),
    };
    let holding = Holding {
        queue: name("queue", queue),
        local_queue: local_queue(queue),
        pod_sets: vec![Assignment {
            name: "main".into(),
            count: RUNNING_PODS,
            grants: POD.map(grant).into(),
        }],
        place: Place::default(),
        tenure: Tenure { admitted_at: Some(Instant(0)), ..Tenure::default() },
    };
    Event::Workload(name("running", index), Some(Workload::Holding(holding)))
}

fn waiting(index: usize, priority: i32) -> Event {
    let pod_set = PodSet {
        name: "main".into(),
        count: (1 + index / QUEUES % SHAPES) as u32,
        min_count: None,
        uncharged: None,
        request: POD.map(|(resource, each)| (resource.into(), each)).into(),
        node_selector: Vec::new(),
        node_affinity: Vec::new(),
        tolerations: Vec::new(),
        closeness: None,
    };
    let shape = Shape {
        local_queue: local_queue(index % QUEUES),
        priority,
        pod_sets: vec![pod_set],
        runs: Runs::Here,
        kind: None,
        wishes: None,
        apart: None,
        flaw: None,
        may_preempt: true,
    };
    Event::Workload(
        name("waiting", index),
        Some(Workload::Waiting(Waiting { shape, since: Instant(index as i64), time_limit: None })),
    )
}

/// The time includes making the events, since a million of them made beforehand would fill the caches.
fn settled(policy: Policy, backlog: usize) -> Engine {
    let strategies = vec![Strategy::AtMostFinalShare, Strategy::BelowInitialShare];
    let fair_sharing = (policy == Policy::FairSharing).then_some(strategies);
    let mut engine = Engine::new(Settings { fair_sharing, ..Settings::default() });
    let workloads = (0..RUNNING).map(running).chain((0..backlog).map(|index| waiting(index, 0)));
    declarations(policy).chain(workloads).for_each(|event| engine.apply(event));
    let outcome = engine.decide(NOW);
    assert_eq!(
        (outcome.reservations.len(), outcome.preemptions.len(), outcome.reexplained.len()),
        (0, 0, backlog)
    );
    engine
}

#[divan::bench(args = POLICIES, sample_count = 3)]
fn load_and_settle(policy: Policy) -> Engine {
    settled(policy, WAITING)
}

/// Each end is in another tree than the last, and lets something in.
#[divan::bench(args = POLICIES, consts = [WAITING / 50, WAITING], sample_count = 100, sample_size = 1)]
fn one_finish<const BACKLOG: usize>(bencher: Bencher, policy: Policy) {
    let (mut engine, mut ended) = (settled(policy, BACKLOG), (0..).map(|turn| turn * 101 % RUNNING));
    bencher.with_inputs(|| name("running", ended.next().unwrap_or_default())).bench_local_values(
        |workload| {
            engine.apply(Event::Workload(workload, None));
            assert!(!engine.decide(NOW).reservations.is_empty());
        },
    );
}

#[divan::bench(args = POLICIES, consts = [WAITING / 50, WAITING], sample_count = 100, sample_size = 1)]
fn one_arrival<const BACKLOG: usize>(bencher: Bencher, policy: Policy) {
    let (mut engine, mut arrivals) = (settled(policy, BACKLOG), (0..).map(|turn| WAITING + turn * 101));
    bencher.with_inputs(|| waiting(arrivals.next().unwrap_or_default(), 0)).bench_local_values(|event| {
        engine.apply(event);
        engine.decide(NOW)
    });
}

/// Each arrival outranks what runs in its queue.
#[divan::bench(args = [Policy::Preempting, Policy::FairSharing], sample_count = 100, sample_size = 1)]
fn one_preempting_arrival(bencher: Bencher, policy: Policy) {
    let (mut engine, mut arrivals) = (settled(policy, WAITING), (0..).map(|turn| WAITING + turn * 101));
    bencher.with_inputs(|| waiting(arrivals.next().unwrap_or_default(), 1)).bench_local_values(|event| {
        engine.apply(event);
        assert!(!engine.decide(NOW).preemptions.is_empty());
    });
}
