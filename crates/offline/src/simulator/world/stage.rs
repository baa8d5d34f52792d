//! The queues and workers from one moment until the next at which they change.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::policy::OnWorkerLost;
use roadstead_controller::config_cache::ConfigCache;
use roadstead_engine::{CheckSpec, Event, FleetSpec, Name, ResourceGroup, Weight};
use roadstead_model::documents::Origin;
use roadstead_model::settings::millis;

use super::workers::{Standing, Workers};
use crate::manifests::{Manifests, Problems};
use crate::plan::Inventory;

pub struct Stage {
    pub at: i64,
    /// They describe everything, changed or not.
    pub events: Vec<Event>,
    pub workers: Vec<Standing>,
    /// For each ClusterQueue that sends jobs to workers, how long a worker is lost before they run elsewhere.
    pub lost_after: BTreeMap<Name, Option<i64>>,
}

/// A ClusterQueue or a cohort, as far as entitlement goes.
struct Member<'a> {
    parent: Option<&'a Name>,
    nominal: f64,
    weight: f64,
}

impl Stage {
    pub(super) fn new(
        at: i64,
        manifests: Manifests,
        workers: &Workers,
        origin: &Origin,
    ) -> (Self, ConfigCache, Problems) {
        let mut events = Vec::new();
        let (inventory, mut problems) =
            Inventory::take(manifests, Default::default(), Timestamp::UNIX_EPOCH, |event| events.push(event));
        let Inventory { cache, workloads, unqueued } = inventory;
        if !(workloads.is_empty() && unqueued.is_empty()) {
            let problem =
                "only these are simulated: the Jobs and Workloads among the manifests say no duration";
            problems.warnings.push(origin.about("spec.jobs", problem));
        }
        let standings = workers.standings();
        let simulated = |event| match event {
            Event::Cluster(name, Some(listed)) => {
                let worker = standings.iter().find(|it| it.name == name);
                Event::Cluster(name, worker.map(|it| workers.describe(it, listed, &cache)))
            }
            Event::Check(name, Some(CheckSpec { fleet, .. })) => {
                let fleet = fleet.map(|fleet| FleetSpec { by_bidding: false, ..fleet });
                Event::Check(name, Some(CheckSpec { active: true, fleet, provisions: false }))
            }
            other => other,
        };
        let events = events.into_iter().map(simulated).collect();
        (Self { at, events, workers: standings, lost_after: lost_after(&cache) }, cache, problems)
    }

    /// What could be used at most: the quota, as far as workers that are up can hold it.
    pub fn capacity(&self, resource: &str) -> f64 {
        let (queues, cohorts) = self.members(resource);
        let quota = queues.values().chain(cohorts.values()).map(|member| member.nominal).sum();
        let room: Option<f64> = self.workers.iter().map(|it| self.room(&it.name, resource)).sum();
        let is_all_abroad = queues.keys().all(|queue| self.lost_after.contains_key(*queue));
        room.filter(|_| is_all_abroad).map_or(quota, |room| room.min(quota))
    }

    /// `None` if no worker lists the resource.
    pub fn room(&self, worker: &str, resource: &str) -> Option<f64> {
        let Standing { is_up, capacity, .. } = self.workers.iter().find(|it| *it.name == *worker)?;
        capacity
            .iter()
            .find(|(name, _)| **name == *resource)
            .map(|(_, amount)| if *is_up { *amount as f64 } else { 0.0 })
    }

    /// Each ClusterQueue's nominal quota, and by its weight a part of what the cohorts above it own.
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

    /// The ClusterQueues, and the cohorts. The last event about each is the one that counts.
    fn members(&self, resource: &str) -> (BTreeMap<&Name, Member<'_>>, BTreeMap<&Name, Member<'_>>) {
        let member = |parent, groups: &[ResourceGroup], Weight(weight)| Member {
            parent,
            nominal: nominal(groups, resource),
            weight,
        };
        let (mut queues, mut cohorts) = (BTreeMap::new(), BTreeMap::new());
        for event in &self.events {
            match event {
                Event::Queue(name, Some(it)) => {
                    queues.insert(name, member(it.cohort.as_ref(), &it.groups, it.weight))
                }
                Event::Cohort(name, Some(it)) => {
                    cohorts.insert(name, member(it.parent.as_ref(), &it.groups, it.weight))
                }
                _ => None,
            };
        }
        (queues, cohorts)
    }
}

fn nominal(groups: &[ResourceGroup], resource: &str) -> f64 {
    let columns = groups
        .iter()
        .filter_map(|group| Some((group, group.resources.iter().position(|it| **it == *resource)?)));
    let quotas =
        columns.flat_map(|(group, column)| group.flavors.iter().filter_map(move |it| it.quotas.get(column)));
    quotas.map(|quota| quota.nominal as f64).sum()
}

fn lost_after(cache: &ConfigCache) -> BTreeMap<Name, Option<i64>> {
    let of_queue = |spec| {
        let terms = cache.fleets.settings(cache.fleet_name(spec)?);
        Some(match terms.on_lost {
            OnWorkerLost::Rerun => Some(millis(terms.lost_timeout)),
            OnWorkerLost::Fence => Some(millis(terms.lost_timeout.saturating_add(terms.fence_margin))),
            OnWorkerLost::Wait => None,
        })
    };
    cache
        .cluster_queues
        .iter()
        .filter_map(|(key, queue)| Some((key.0.clone(), of_queue(&queue.spec)?)))
        .collect()
}
