//! A period: the queues and workers from one change until the next.

use std::collections::BTreeMap;

use roadstead_api::policy::OnWorkerLost;
use roadstead_controller::config_cache::ConfigCache;
use roadstead_engine::{CheckSpec, Event, FleetSpec, Name, ResourceGroup, Weight};
use roadstead_model::settings::millis;

use super::{State, WorkerState};
use crate::manifests::Problems;
use crate::plan::Inventory;

pub struct Period {
    pub at: i64,
    /// The engine's events for all objects, whether they have changed or not.
    pub events: Vec<Event>,
    pub workers: Vec<WorkerState>,
    /// For each ClusterQueue that uses workers: how long a worker is down before its jobs are requeued, if ever.
    pub requeue_after: BTreeMap<Name, Option<i64>>,
}

/// A ClusterQueue or a cohort, with what decides its entitlement.
struct Member<'a> {
    parent: Option<&'a Name>,
    nominal: f64,
    weight: f64,
}

impl State<'_> {
    /// Returns the period that starts `at`, with its configuration. Returns `None` if the manifests have errors.
    pub(super) fn period(&self, at: i64, problems: &mut Problems) -> Option<(Period, ConfigCache)> {
        let Self { manifests, workers, origin, start } = self;
        let mut events = Vec::new();
        let emit = |event| events.push(event);
        let (inventory, found) = Inventory::load(manifests.clone(), Default::default(), *start, emit);
        let is_valid = found.errors.is_empty();
        problems.errors.extend(found.errors);
        problems.warnings.extend(found.warnings);
        let Inventory { cache, workloads, unqueued } = inventory;
        if !(workloads.is_empty() && unqueued.is_empty()) {
            let problem =
                "only these are simulated: the Jobs and Workloads among the manifests have no duration";
            problems.warnings.push(origin.message("spec.jobs", problem));
        }
        let states = workers.states();
        let simulated = |event| match event {
            Event::Cluster(name, Some(listed)) => {
                let worker = states.iter().find(|worker| worker.name == name);
                Event::Cluster(name, worker.map(|worker| workers.describe(worker, listed, &cache)))
            }
            Event::Check(name, Some(CheckSpec { fleet, .. })) => {
                let fleet = fleet.map(|fleet| FleetSpec { first_to_admit: false, ..fleet });
                Event::Check(name, Some(CheckSpec { active: true, fleet, provisions: false }))
            }
            other => other,
        };
        // A Budget's status gives what had been spent at time 0.
        events.retain(|event| at == 0 || !matches!(event, Event::BudgetSpent(..)));
        let events = events.into_iter().map(simulated).collect();
        is_valid
            .then(|| (Period { at, events, workers: states, requeue_after: requeue_after(&cache) }, cache))
    }
}

impl Period {
    /// Returns the most that can be in use: the total quota, limited by the capacity of the workers that are up.
    pub fn capacity(&self, resource: &str) -> f64 {
        let (queues, cohorts) = self.members(resource);
        let quota = queues.values().chain(cohorts.values()).map(|member| member.nominal).sum();
        let of_workers: Option<f64> =
            self.workers.iter().map(|it| self.worker_capacity(&it.name, resource)).sum();
        let all_use_workers = queues.keys().all(|queue| self.requeue_after.contains_key(*queue));
        of_workers.filter(|_| all_use_workers).map_or(quota, |of_workers| of_workers.min(quota))
    }

    /// Returns a worker's capacity, which is 0 while it is down. Returns `None` if no worker lists the resource.
    pub fn worker_capacity(&self, worker: &str, resource: &str) -> Option<f64> {
        let WorkerState { is_up, capacity, .. } = self.workers.iter().find(|it| *it.name == *worker)?;
        let (_, amount) = capacity.iter().find(|(name, _)| **name == *resource)?;
        Some(if *is_up { *amount as f64 } else { 0.0 })
    }

    /// Returns each ClusterQueue's nominal quota, plus its weighted share of what the cohorts above it own.
    pub fn entitlements(&self, resource: &str) -> BTreeMap<Name, f64> {
        let (queues, cohorts) = self.members(resource);
        let mut weights = BTreeMap::<_, f64>::new();
        for member in queues.values().chain(cohorts.values()) {
            *weights.entry(member.parent).or_default() += member.weight;
        }
        let entitlement = |queue: &Member| {
            let path = std::iter::successors(Some(queue), |member| cohorts.get(member.parent?));
            let (mut total, mut part) = (0.0, 1.0);
            for member in path.take(cohorts.len() + 1) {
                total += part * member.nominal;
                part *=
                    member.weight / weights.get(&member.parent).map_or(1.0, |all| all.max(f64::MIN_POSITIVE));
            }
            total
        };
        queues.iter().map(|(name, queue)| ((*name).clone(), entitlement(queue))).collect()
    }

    /// Returns the ClusterQueues and the cohorts. The last event about each one counts.
    fn members(&self, resource: &str) -> (BTreeMap<&Name, Member<'_>>, BTreeMap<&Name, Member<'_>>) {
        let member = |parent, groups: &[ResourceGroup], Weight(weight)| Member {
            parent,
            nominal: nominal(groups, resource),
            weight,
        };
        let (mut queues, mut cohorts) = (BTreeMap::new(), BTreeMap::new());
        for event in &self.events {
            match event {
                Event::Queue(name, Some(queue)) => {
                    queues.insert(name, member(queue.cohort.as_ref(), &queue.groups, queue.weight))
                }
                Event::Cohort(name, Some(cohort)) => {
                    cohorts.insert(name, member(cohort.parent.as_ref(), &cohort.groups, cohort.weight))
                }
                _ => None,
            };
        }
        (queues, cohorts)
    }
}

fn nominal(groups: &[ResourceGroup], resource: &str) -> f64 {
    let column = |group: &ResourceGroup| group.resources.iter().position(|name| **name == *resource);
    let columns = groups.iter().filter_map(|group| Some((group, column(group)?)));
    let quotas =
        columns.flat_map(|(group, column)| group.flavors.iter().filter_map(move |it| it.quotas.get(column)));
    quotas.map(|quota| quota.nominal as f64).sum()
}

fn requeue_after(cache: &ConfigCache) -> BTreeMap<Name, Option<i64>> {
    let of_queue = |spec| {
        let settings = cache.fleets.settings(cache.fleet_of_cluster_queue(spec)?);
        Some(match settings.on_lost {
            OnWorkerLost::Rerun => Some(millis(settings.lost_timeout)),
            OnWorkerLost::Fence => Some(millis(settings.lost_timeout.saturating_add(settings.fence_margin))),
            OnWorkerLost::Wait => None,
        })
    };
    let queues = cache.cluster_queues.iter();
    queues.filter_map(|(key, queue)| Some((key.0.clone(), of_queue(&queue.spec)?))).collect()
}
