//! Random cohort trees, and random events in them.

use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::{Just, Strategy, any, prop_oneof};
use proptest::sample::{Index, select};
use roadstead_engine::Preempts::{Any, LowerOrNewer, LowerPriority, Never};
use roadstead_engine::{AdmissionFairSharing, FlavorFungibility, PreemptionPolicy, Quota, Settings, Weight};

use crate::reference::{COHORTS, VERTICES, Vertex};
use crate::world::fair_sharing;

#[derive(Clone, Debug)]
pub enum Step {
    Edit(usize, Option<Vertex>),
    Submit(Job),
    End(Index),
    Reprioritise(Index, i32),
    /// Changes the pod count of a pending workload.
    Resize(Index, u32),
    /// A running workload is told to stop, for a cause outside the engine.
    Evict(Index),
    /// An evicted workload has stopped.
    Stop(Index),
    Restart,
}

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub queue: usize,
    pub pods: u32,
    pub min_count: Option<u32>,
    pub priority: i32,
}

#[derive(Clone, Debug)]
pub struct History {
    pub settings: Settings,
    pub vertices: Vec<Vertex>,
    /// The engine decides after each batch.
    pub batches: Vec<Vec<Step>>,
}

fn vertex(id: usize) -> impl Strategy<Value = Vertex> {
    let limit = || option::weighted(0.25, 0..6_i128);
    let quota = (0..7_i128, limit(), limit()).prop_map(|(nominal, borrowing_limit, lending_limit)| Quota {
        nominal,
        borrowing_limit,
        lending_limit,
    });
    let policies = (select(&[Never, LowerPriority, LowerOrNewer]), select(&[Never, LowerPriority, Any, Any]));
    let preemption = (policies, option::weighted(0.3, 0..3), select(&[0, 0, 0, 5])).prop_map(
        |((within_queue, reclaim), while_borrowing, min_runtime_millis)| {
            let while_borrowing = while_borrowing.filter(|_| reclaim != Never);
            PreemptionPolicy { within_queue, reclaim, while_borrowing, min_runtime_millis }
        },
    );
    let fungibility = any::<[bool; 3]>().prop_map(|[next_if_borrowing, next_if_preempting, prefers]| {
        let prefers_preempting = prefers && next_if_borrowing && next_if_preempting;
        FlavorFungibility { next_if_borrowing, next_if_preempting, prefers_preempting }
    });
    let parent =
        option::weighted(0.9, 0..COHORTS).prop_map(move |parent| parent.filter(|parent| *parent < id));
    let quotas = prop_oneof![3 => vec(quota.clone(), 1), 1 => vec(quota, 2)];
    let weight = select(&[0.0, 0.5, 1.0, 1.0, 3.0]).prop_map(Weight);
    let vertex = |(parent, quotas, strict, preemption, fungibility, weight)| Vertex {
        parent,
        quotas,
        strict,
        preemption,
        fungibility,
        weight,
    };
    (parent, quotas, weighted(0.1), preemption, fungibility, weight).prop_map(vertex)
}

pub fn job() -> impl Strategy<Value = Job> {
    (COHORTS..VERTICES, 1..7_u32, option::weighted(0.15, 1..4_u32), 0..4)
        .prop_map(|(queue, pods, min_count, priority)| Job { queue, pods, min_count, priority })
}

pub fn history() -> impl Strategy<Value = History> {
    let step = prop_oneof![
        2 => (0..VERTICES).prop_flat_map(|id| (Just(id), option::weighted(0.8, vertex(id))))
            .prop_map(|(id, vertex)| Step::Edit(id, vertex)),
        16 => job().prop_map(Step::Submit),
        3 => any::<Index>().prop_map(Step::End),
        1 => (any::<Index>(), 0..4).prop_map(|(index, priority)| Step::Reprioritise(index, priority)),
        2 => (any::<Index>(), 1..7_u32).prop_map(|(index, pods)| Step::Resize(index, pods)),
        1 => any::<Index>().prop_map(Step::Evict),
        5 => any::<Index>().prop_map(Step::Stop),
        1 => Just(Step::Restart),
    ];
    let settings =
        (any::<bool>(), weighted(0.2), weighted(0.3)).prop_map(|(fair, block_admission, by_usage)| {
            Settings {
                fair_sharing: fair_sharing().fair_sharing.filter(|_| fair),
                admission_fair_sharing: by_usage.then(|| AdmissionFairSharing {
                    half_life_millis: 20,
                    interval_millis: 5,
                    weights: Default::default(),
                }),
                block_admission,
            }
        });
    (settings, (0..VERTICES).map(vertex).collect::<Vec<_>>(), vec(vec(step, 1..4), 5..30))
        .prop_map(|(settings, vertices, batches)| History { settings, vertices, batches })
}
