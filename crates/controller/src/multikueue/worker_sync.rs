//! Keeps the engine's picture of each worker in step with what is known of it.

use std::collections::BTreeMap;
use std::time::Instant;

use roadstead_api::keys;
use roadstead_engine::{ClusterSpec, Event, LocalQueueId};
use roadstead_model::cluster::{Invalidation, Key, Kind, Now, WorkQueue};
use roadstead_model::fleet;
use roadstead_model::fleet::Cordon;
use roadstead_model::messages::Reason;

use super::MultiKueue;
use super::identity::AttemptId;
use super::registry::State;
use super::strays::is_marked_for_deletion;
use super::worker::{ManagerState, Worker};
use crate::config_cache::ConfigCache;
use crate::workloads::{Scheduler, Workload};

/// All but a worker's queues, nodes and usage, which keep track of their own changes.
#[derive(PartialEq)]
pub struct WorkerSummary {
    spec: ClusterSpec,
    aliases: BTreeMap<LocalQueueId, LocalQueueId>,
    state: State,
    fencing: State,
    cordon: Option<Cordon>,
    /// The strays that are to be deleted.
    marked_for_deletion: Option<String>,
    other_managers: Vec<(ManagerState, usize)>,
    /// Each kind that it has answered for, and whether it lists it.
    access: Vec<(Kind, Result<(), Option<u16>>)>,
}

impl MultiKueue {
    /// Connects to a worker or disconnects from it, and enqueues what depends on it. Returns the events that tell the
    /// engine how the worker has changed. `has_new_capacity` is set if its queues or nodes have changed.
    pub fn sync_worker(
        &mut self,
        cluster: &Key,
        has_new_capacity: bool,
        scheduler: &Scheduler,
        now: Now,
        work_queue: &mut WorkQueue,
    ) -> Vec<Event> {
        let cache = scheduler.cache();
        self.registry.connect(cluster, now);
        if let Some(worker) = self.registry.workers.get_mut(cluster) {
            worker.review_lease(cache.fleets.lease_seconds(cluster.name()), now);
        }
        let (before, summary) = (self.summaries.remove(cluster), self.summarize(cluster, cache, now));
        let has_changed = summary != before;
        let is_outdated =
            has_changed || has_new_capacity && summary.as_ref().is_some_and(|it| it.spec.connected);
        let events = match summary.zip(self.registry.workers.get_mut(cluster)) {
            Some((summary, worker)) => {
                summary.log(cluster, before.as_ref());
                let description = is_outdated.then(|| summary.description(cluster, worker));
                let usage = summary.usage_by_others(cluster, before.as_ref(), worker, now);
                worker.liveness.review_at = next_review(worker, now);
                self.summaries.insert(cluster.clone(), summary);
                description.into_iter().chain(usage).collect()
            }
            None => {
                work_queue.invalidate(Invalidation::MetricSeries);
                vec![Event::Cluster(cluster.0.clone(), None)]
            }
        };
        if has_changed {
            self.prefilter.cache.hasten(now.steady);
            self.review_contents(cluster, scheduler, now, work_queue);
        }
        if is_outdated {
            self.touch_dependents(cluster, has_changed, cache, work_queue);
        }
        events
    }

    /// Has all that a worker holds matched with what home knows, and the Workloads that waited for that looked at.
    fn review_contents(
        &mut self,
        cluster: &Key,
        scheduler: &Scheduler,
        now: Now,
        work_queue: &mut WorkQueue,
    ) {
        work_queue.extend(self.searches.keys().map(|workload| workload.of(Kind::WORKLOAD)));
        let has_ended_there = |it: &&Workload| {
            it.status.is_finished()
                && it.status.placed_on() == Some(cluster.name())
                && it.meta.has_finalizer(keys::IN_USE)
        };
        work_queue
            .extend(scheduler.workloads().filter(has_ended_there).map(|it| it.meta.key.of(Kind::WORKLOAD)));
        let Some((stored, worker)) =
            self.registry.clusters.get(cluster).zip(self.registry.workers.get_mut(cluster))
        else {
            return;
        };
        let abandoned = worker.others.abandoned(now).map(|(_, offer)| &offer.meta);
        let marked_for_deletion =
            abandoned.filter(|it| is_marked_for_deletion(it, &stored.meta)).filter_map(AttemptId::on);
        for uid in Vec::from_iter(marked_for_deletion.map(|id| id.uid.to_owned())) {
            worker.take_over(&uid, now);
        }
        work_queue.extend(worker.home_names());
        let is_ahead_of_home = worker.last_view().offers().any(|offer| {
            let (id, home) = (AttemptId::on(&offer.meta), scheduler.workload(&offer.meta.key));
            id.zip(home)
                .is_some_and(|(id, home)| id.uid == home.meta.uid && id.number > home.status.attempt())
        });
        self.restored_at = self.restored_at.or(is_ahead_of_home.then_some(now.time));
    }

    fn summarize(&self, cluster: &Key, cache: &ConfigCache, now: Now) -> Option<WorkerSummary> {
        let (stored, worker) = self.registry.clusters.get(cluster).zip(self.registry.workers.get(cluster))?;
        let fencing = self.registry.fencing(cluster, now);
        let spec = ClusterSpec {
            connected: worker.is_synced(),
            fences: matches!(fencing, Some(Ok(_))),
            silent: worker.liveness.distrusted_until(now).is_some(),
            outages: worker.rejections.outages().collect(),
            unserved: worker.unserved(None).map(|(kind, _)| kind).collect(),
            namespaces: worker.namespaces(),
            ..fleet::cluster(&stored.meta)
        };
        let access =
            worker.connection.access().map(|(kind, it)| (kind, it.clone().map_err(|error| error.code())));
        let (state, cordon) = (self.registry.state(cluster), self.registry.cordon(cluster));
        let aliases = cache.aliases_on(cluster.name());
        let marked_for_deletion = stored.meta.annotation(keys::DELETE_STRAYS).map(String::from);
        let other_managers = worker.others.summary(now);
        Some(WorkerSummary {
            spec,
            aliases,
            state,
            fencing,
            cordon,
            marked_for_deletion,
            other_managers,
            access: access.collect(),
        })
    }

    /// A change to its queues or nodes alone does not concern the jobs that are placed there.
    fn touch_dependents(
        &self,
        cluster: &Key,
        has_changed: bool,
        cache: &ConfigCache,
        work_queue: &mut WorkQueue,
    ) {
        work_queue.extend(cache.checks.keys().map(|check| check.of(Kind::ADMISSION_CHECK)));
        work_queue.extend(cache.fleets.policies.keys().map(|policy| policy.of(Kind::FLEET_POLICY)));
        work_queue.extend(cache.fleet_queues());
        let concerned = self.attempts.iter().filter(|(_, attempts)| {
            attempts.iter().any(|attempt| attempt.is_bid() || has_changed && attempt.cluster == *cluster)
        });
        work_queue.extend(concerned.map(|(workload, _)| workload.of(Kind::WORKLOAD)));
    }
}

fn next_review(worker: &Worker, now: Now) -> Option<Instant> {
    let settles_at = worker.cache.usage.settles_at().filter(|_| worker.is_synced());
    let ends = [worker.liveness.distrusted_until(now), worker.others.wake_at(now)];
    [worker.lease.wake_at(now), settles_at].into_iter().chain(ends).flatten().min()
}

impl WorkerSummary {
    fn log(&self, cluster: &Key, before: Option<&Self>) {
        match self.state.as_ref().filter(|_| before.is_none_or(|before| before.state != self.state)) {
            Some(Ok(_)) => tracing::info!(%cluster, "connected to a worker"),
            Some(Err(Reason { reason, message })) => {
                tracing::warn!(%cluster, reason, problem = message, "cannot use a worker")
            }
            None => {}
        }
    }

    fn description(&self, cluster: &Key, Worker { cache, connection, .. }: &Worker) -> Event {
        let knows = |kind| connection.knows(kind);
        let spec =
            ClusterSpec { insight: cache.insight(knows), nodes: cache.nodes(knows), ..self.spec.clone() };
        Event::Cluster(cluster.0.clone(), Some(fleet::with_aliases(spec, self.aliases.clone())))
    }

    /// Returns the event for a change in what the worker's other users hold of its quota.
    fn usage_by_others(
        &self,
        cluster: &Key,
        before: Option<&Self>,
        worker: &mut Worker,
        now: Now,
    ) -> Option<Event> {
        let usage = self.spec.connected.then_some(&mut worker.cache.usage)?;
        if before.is_none_or(|before| !before.spec.connected) {
            usage.start_afresh();
        }
        Some(Event::Others(cluster.0.clone(), usage.take_others(now)?))
    }
}
