//! Placing 1,000 pods among many nodes, and applying a change to one node.
//!
//! There are 20 nodes to a rack and 100 racks to a block. Each node has 8 GPUs, of which other pods take some.

mod common;

use divan::Bencher;
use roadstead_engine::*;

use self::common::*;

const GPU: &str = "nvidia.com/gpu";
const LEVELS: [&str; 3] = ["block", "rack", HOSTNAME];
const NODES: [usize; 2] = [2_000, 20_000];
const NOW: Instant = Instant(0);

#[derive(Clone, Copy, Debug)]
enum Request {
    RequiredBlock,
    PreferredRack,
    Unconstrained,
    SlicesInRacks,
}

const REQUESTS: [Request; 4] =
    [Request::RequiredBlock, Request::PreferredRack, Request::Unconstrained, Request::SlicesInRacks];

fn main() {
    divan::main();
}

fn host(index: usize) -> Name {
    format!("node-{index}").into()
}

fn local_queue() -> LocalQueueId {
    LocalQueueId { namespace: "team".into(), name: "main".into() }
}

fn node(index: usize, gpus: Amount) -> Event {
    let values = [(index / 2000).to_string().into(), (index / 20).to_string().into(), host(index)];
    let allocatable = [("cpu", 96_000), ("memory", 1 << 40), (GPU, gpus), (PODS, 110)];
    let spec = NodeSpec {
        labels: LEVELS.map(Name::from).into_iter().zip(values).collect(),
        taints: Vec::new(),
        allocatable: allocatable.map(|(resource, amount)| (resource.into(), amount)).into(),
    };
    Event::Node(host(index), Some(spec.into()))
}

fn loaded(nodes: usize) -> Engine {
    let resources = ["cpu", "memory", GPU].map(Name::from).to_vec();
    let quotas = vec![Quota { nominal: 1 << 60, ..Quota::default() }; 3];
    let flavor = FlavorQuota { flavor: "racked".into(), quotas };
    let racked = FlavorSpec { topology: Some("site".into()), ..FlavorSpec::default() };
    let groups = vec![ResourceGroup { resources, flavors: vec![flavor] }];
    let declarations = [
        Event::Topology("site".into(), Some(LEVELS.map(Name::from).into())),
        Event::Flavor("racked".into(), Some(racked)),
        Event::Queue("main".into(), Some(open_queue(groups))),
        Event::LocalQueue(local_queue(), pointing_to("main".into())),
    ];
    let used = |index| Event::NonTasUsage(host(index), vec![(GPU.into(), (index * 7 % 11 % 9) as Amount)]);
    let mut engine = Engine::default();
    let each = (0..nodes).flat_map(|index| [node(index, 8), used(index)]);
    declarations.into_iter().chain(each).for_each(|event| engine.apply(event));
    engine.decide(NOW);
    engine
}

fn job(pods: u32, cpu: Amount, request_kind: Request) -> Event {
    let (mode, slice) = match request_kind {
        Request::RequiredBlock => (TopologyMode::Required("block".into()), None),
        Request::PreferredRack => (TopologyMode::Preferred("rack".into()), None),
        Request::Unconstrained => (TopologyMode::Unconstrained, None),
        Request::SlicesInRacks => {
            (TopologyMode::Required("block".into()), Some(Slice { level: "rack".into(), size: 8 }))
        }
    };
    let topology = TopologyRequest { mode, slices: Vec::from_iter(slice), ..TopologyRequest::default() };
    let pod_set = PodSet {
        name: "main".into(),
        count: pods,
        request: vec![("cpu".into(), cpu), ("memory".into(), 64 << 30), (GPU.into(), 4)],
        topology_request: Some(topology.into()),
        ..PodSet::default()
    };
    let shape = plain_shape(local_queue(), pod_set, Runs::Here);
    pending("job".into(), shape, NOW)
}

/// Each time the pods are of a size that has not been seen, so every node is counted. The job ends too.
#[divan::bench(args = REQUESTS, sample_size = 1)]
fn place_1000_pods_among_20000_nodes(bencher: Bencher, request_kind: Request) {
    let (mut engine, mut cpu) = (loaded(20_000), 8_000);
    bencher.bench_local(|| {
        cpu += 1;
        engine.apply(job(1000, cpu, request_kind));
        assert_eq!(engine.decide(NOW).reservations.len(), 1);
        engine.apply(Event::Workload("job".into(), None));
    });
}

/// A job waits for a larger block than there is, and is evaluated again after each change.
#[divan::bench(args = NODES)]
fn change_one_node(bencher: Bencher, nodes: usize) {
    let (mut engine, mut gpus) = (loaded(nodes), 8);
    engine.apply(job(4000, 8_000, Request::RequiredBlock));
    engine.decide(NOW);
    bencher.bench_local(|| {
        gpus = 12 - gpus;
        engine.apply(node(7, gpus));
        assert!(engine.decide(NOW).reservations.is_empty());
    });
}
