//! Choosing among 100 workers, all of which have capacity and so have to be scored.
//!
//! Each worker has a partly used queue of 3 resources in 2 flavors, which the jobs of 10 teams enter. No two names
//! share their memory, as is the case for names that are read from different clusters.

mod common;

use divan::Bencher;
use roadstead_engine::*;

use self::common::*;

const WORKERS: usize = 100;
const TEAMS: usize = 10;
const FLAVORS: [&str; 2] = ["on-demand", "spot"];
/// What one pod asks for.
const POD: [(&str, Amount); 3] = [("cpu", 4_000), ("memory", 16 << 30), ("nvidia.com/gpu", 1)];
const NOW: Instant = Instant(1_000_000_000);

fn main() {
    divan::main();
}

fn local_queue(team: usize) -> LocalQueueId {
    LocalQueueId { namespace: format!("team-{team}").into(), name: "main".into() }
}

fn queue(pods: Amount) -> QueueSpec {
    let quotas = POD.map(|(_, each)| Quota { nominal: each * pods, ..Quota::default() });
    let flavors = FLAVORS.map(|flavor| FlavorQuota { flavor: flavor.into(), quotas: quotas.into() }).into();
    let group = ResourceGroup { resources: POD.map(|(resource, _)| resource.into()).into(), flavors };
    open_queue(vec![group])
}

fn worker(name: &Name, in_use: Amount) -> [Event; 2] {
    let queues = WorkerQueues {
        routes: (0..TEAMS).map(|team| (local_queue(team), Some("shared".into()))).collect(),
        queues: [("shared".into(), queue(1_000))].into(),
        flavors: FLAVORS.map(|flavor| (flavor.into(), FlavorSpec::default())).into(),
        ..WorkerQueues::default()
    };
    let used = |(resource, each): (&str, Amount)| {
        let key = CapacityKey { pool: "shared".into(), flavor: FLAVORS[0].into(), resource: resource.into() };
        (key, each * in_use)
    };
    let quota_view = WorkerQuotaView::Visible(queues);
    let spec = ClusterSpec { connected: true, quota_view, ..ClusterSpec::default() };
    [Event::Cluster(name.clone(), Some(spec)), Event::ExternalUsage(name.clone(), POD.map(used).into())]
}

fn manager() -> Engine {
    let names: Vec<Name> = (0..WORKERS).map(|index| format!("worker-{index}").into()).collect();
    let members = names.iter().map(|name| FleetMember { name: name.clone(), ..FleetMember::default() });
    let fleet = Some(FleetSpec { members: members.collect(), ..FleetSpec::default() });
    let checks = vec![CheckRule { check: "fleet".into(), on_flavors: None }];
    let events = [
        Event::Check("fleet".into(), Some(CheckSpec { active: true, fleet, provisions: false })),
        Event::Queue("all".into(), Some(QueueSpec { checks, ..queue(1_000_000) })),
    ];
    let mut engine = Engine::default();
    (events.into_iter())
        .chain(FLAVORS.map(|flavor| Event::Flavor(flavor.into(), Some(FlavorSpec::default()))))
        .chain((0..TEAMS).map(|team| Event::LocalQueue(local_queue(team), pointing_to("all".into()))))
        .chain(names.iter().zip(1..).flat_map(|(name, index)| worker(name, 100 + index * 37 % 100)))
        .for_each(|event| engine.apply(event));
    engine.decide(NOW);
    engine
}

/// Returns a shape that differs from the shape of the previous index.
fn shape(index: usize) -> Shape {
    let request = POD.map(|(resource, each)| (resource.into(), each)).into();
    let pod_set = PodSet { name: "main".into(), count: 1 + index as u32 % 7, request, ..PodSet::default() };
    plain_shape(local_queue(index % TEAMS), pod_set, Runs::OnWorkers)
}

#[divan::bench(sample_count = 1000, sample_size = 1)]
fn choose(bencher: Bencher) {
    let (engine, mut turns) = (manager(), 0..);
    bencher
        .with_inputs(|| shape(turns.next().unwrap_or_default()))
        .bench_local_refs(|shape| assert!(engine.has_capacity("all", shape)));
}

/// Measures a job from its arrival until it has quota and a worker.
#[divan::bench(sample_count = 1000, sample_size = 1)]
fn admit(bencher: Bencher) {
    let (mut engine, mut turns) = (manager(), 0..);
    let arrival = |turn: usize| pending(format!("job-{turn}").into(), shape(turn), NOW);
    bencher.with_inputs(|| arrival(turns.next().unwrap_or_default())).bench_local_values(|event| {
        engine.apply(event);
        assert!(engine.decide(NOW).reservations.iter().any(|it| it.placement.cluster.is_some()));
    });
}
