//! The workers, their health and their room.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::visibility::{Cause, ClusterSummary, QueuedKind, Room, Snapshot};
use roadstead_engine::{Amount, Berth, Insight, LocalQueueId, Requirement};
use roadstead_model::cluster::Kind;
use roadstead_model::queues::{local_queue_id, passes};
use roadstead_model::resources::quantity;

use super::{Reach, StateView, cause, name_of};
use crate::multikueue::{REQUESTS_FAIL, WorkerReport};

const MOST_STRAYS: usize = 1000;

impl StateView<'_> {
    /// One namespace is told of the workers that its jobs may go to, and not why one of them is at fault.
    pub fn cluster_summaries(&self, reach: &Reach, labels: &[Requirement]) -> Vec<ClusterSummary> {
        let (routes, is_admin) = (self.routes(reach), matches!(reach, Reach::Cluster));
        let summary =
            |WorkerReport { meta, connected, health, placed, offered, unreachable, .. }: WorkerReport| {
                let name = meta.key.name();
                let with_it = self
                    .scheduler
                    .cache()
                    .fleets
                    .configs
                    .iter()
                    .filter(|(_, it)| it.spec.clusters.iter().any(|each| each == name));
                let fleets =
                    with_it.map(|(fleet, _)| fleet.name()).filter(|it| is_admin || routes.contains_key(it));
                let fleets: Vec<_> = fleets.collect();
                let health = match (is_admin, connected) {
                    (false, false) => Cause { message: "It is not connected.".into(), ..cause(health) },
                    (false, true) if health.reason == REQUESTS_FAIL => {
                        Cause { message: "It fails to take some jobs.".into(), ..cause(health) }
                    }
                    _ => cause(health),
                };
                let strays = self
                    .state
                    .multikueue
                    .strays(&meta.key, self.now)
                    .take(if is_admin { MOST_STRAYS } else { 0 })
                    .collect();
                let room = self.room(name, fleets.iter().filter_map(|fleet| routes.get(fleet)).flatten());
                let fleets = fleets.into_iter().map(String::from).collect();
                ClusterSummary {
                    metadata: name_of(&meta),
                    health,
                    connected,
                    fleets,
                    placed,
                    offered,
                    unreachable,
                    strays,
                    room,
                }
            };
        let labelled =
            self.state.multikueue.reports(self.state.home(), self.now).filter(|it| passes(&it.meta, labels));
        labelled.map(summary).filter(|it| is_admin || !it.fleets.is_empty()).collect()
    }

    /// The LocalQueues within reach, by the fleet that they lead to.
    fn routes(&self, reach: &Reach) -> BTreeMap<&str, Vec<LocalQueueId>> {
        let (cache, mut routes) = (self.scheduler.cache(), BTreeMap::<_, Vec<_>>::new());
        for (key, queue) in cache.local_queues.iter().filter(|(key, _)| reach.covers(key)) {
            let fed = cache.cluster_queues.get(&*queue.spec.cluster_queue);
            if let Some(fleet) = fed.and_then(|fed| cache.fleet_name(&fed.spec)) {
                routes.entry(fleet).or_default().push(local_queue_id(key));
            }
        }
        routes
    }

    fn room<'q>(
        &self,
        worker: &str,
        local_queues: impl Iterator<Item = &'q LocalQueueId>,
    ) -> Option<Vec<Room>> {
        let spec = self.scheduler.engine().worker(worker).filter(|spec| spec.connected)?;
        let (ours, others) = self.scheduler.engine().use_of_worker(worker);
        let Insight::Seen(seen) = &spec.insight else { return None };
        let entered: BTreeSet<_> =
            local_queues.filter_map(|id| seen.routes.get(seen.entrance(id))?.as_ref()).collect();
        let mut sums = BTreeMap::<_, [Amount; 3]>::new();
        for (queue, spec) in seen.queues.iter().filter(|(name, _)| entered.contains(name)) {
            for (flavor, resource, quota) in spec.quotas() {
                let berth = Berth { pool: queue.clone(), flavor: flavor.clone(), resource: resource.clone() };
                let [by_us, by_others] = [&ours, &others].map(|used| used.get(&berth).copied().unwrap_or(0));
                let sum = sums.entry((flavor, resource)).or_default();
                sum.iter_mut().zip([quota.nominal, by_us, by_others]).for_each(|(sum, more)| *sum += more);
            }
        }
        let each = sums.into_iter().map(|((flavor, resource), sums)| {
            let [quota, ours, others] = sums.map(|sum| quantity(resource, sum));
            Room { flavor: flavor.to_string(), resource: resource.to_string(), quota, ours, others }
        });
        Some(each.collect())
    }

    /// It lacks the Configuration, which is not kept here as it was written.
    pub fn snapshot(&self) -> Snapshot {
        let kind = |Kind { name, api_version, plural }| QueuedKind {
            api_version: api_version.into(),
            kind: name.into(),
            plural: plural.into(),
        };
        let job_kinds = self.state.jobs.catalog.listed().map(kind).collect();
        Snapshot {
            job_kinds,
            workers: self.state.multikueue.snapshots(self.state.home(), self.now),
            ..Snapshot::default()
        }
    }
}
