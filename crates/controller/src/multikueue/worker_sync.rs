//! Tells the engine how each worker has changed, and enqueues the objects at home that the change affects.

use std::collections::BTreeMap;
use std::sync::Arc;

use roadstead_api::keys;
use roadstead_engine::{ClusterSpec, Event, LocalQueueId};
use roadstead_model::cluster::{Invalidation, Key, Kind, Now};
use roadstead_model::devices::Inventory;
use roadstead_model::fleet::{self, Cordon};
use roadstead_model::messages::Reason;

use super::MultiKueue;
use super::identity::AttemptId;
use super::strays::is_marked_for_deletion;
use super::worker::{ManagerState, Worker};
use crate::conditions::ConditionState;
use crate::config_cache::ConfigCache;
use crate::reconcilers::{Context, Invalidations};
use crate::workloads::Workload;

/// The state of a worker that is compared between syncs. Its queues, nodes and usage track their own changes.
#[derive(PartialEq)]
pub struct WorkerSummary {
    spec: ClusterSpec,
    aliases: BTreeMap<LocalQueueId, LocalQueueId>,
    reachability: Option<ConditionState>,
    fencing: Option<ConditionState>,
    cordon: Option<Cordon>,
    strays_to_delete: Option<String>,
    other_managers: Vec<(ManagerState, usize)>,
    /// For each kind that the worker has answered about, whether the kind can be listed, or else the HTTP status.
    access: Vec<(Kind, Result<(), Option<u16>>)>,
}

impl MultiKueue {
    /// Connects to a worker or disconnects from it, and enqueues what depends on it. Returns the events that tell the
    /// engine how the worker has changed. `changes` says whether its queues or nodes have changed.
    pub fn sync_worker(
        &mut self,
        cluster: &Key,
        changes: &Invalidations,
        context: &mut Context,
    ) -> Vec<Event> {
        let has_new_capacity = changes.contains(&Invalidation::WorkerCapacity(cluster.clone()));
        let (cache, now) = (context.home.scheduler.cache(), context.now);
        self.registry.sync_connection(cluster, now);
        if let Some(worker) = self.registry.workers.get_mut(cluster) {
            worker.sync_lease(cache.fleets.lease_seconds(cluster.name()), now);
        }
        let (old, new) = (self.summaries.remove(cluster), self.summarize(cluster, cache, now));
        let has_changed = new != old;
        let is_spec_stale =
            has_changed || has_new_capacity && new.as_ref().is_some_and(|new| new.spec.connected);
        let events = match new.zip(self.registry.workers.get_mut(cluster)) {
            Some((new, worker)) => {
                new.log_change(cluster, old.as_ref());
                let spec = is_spec_stale.then(|| new.spec_event(cluster, worker));
                let usage = new.usage_event(cluster, old.as_ref(), worker, now);
                worker.schedule_sync(now);
                self.summaries.insert(cluster.clone(), new);
                spec.into_iter().chain(usage).collect()
            }
            None => {
                context.work_queue.invalidate(Invalidation::MetricSeries);
                vec![Event::Cluster(cluster.0.clone(), None)]
            }
        };
        if has_changed {
            self.prefilter.cache.refresh_transient(now.steady);
            self.resync_objects(cluster, context);
        }
        if is_spec_stale {
            self.enqueue_dependents(cluster, has_changed, context);
        }
        events
    }

    /// Returns a worker's devices, if the manager may list them.
    pub fn devices_of(&self, cluster: &Key) -> Option<Arc<Inventory>> {
        let Worker { cache, connection, .. } = self.registry.workers.get(cluster)?;
        cache.devices(|kind| connection.has_synced(kind))
    }

    /// Enqueues the Workloads that wait for a worker's state, and the home object of each of its offers and copies.
    fn resync_objects(&mut self, cluster: &Key, context: &mut Context) {
        let Context { home, now, ref mut work_queue } = *context;
        work_queue.extend(self.searches.keys().map(|workload| workload.of(Kind::WORKLOAD)));
        for Workload { meta, status, .. } in home.scheduler.workloads() {
            let has_ended_there = status.is_finished() && status.placed_on() == Some(cluster.name());
            if has_ended_there && meta.has_finalizer(keys::IN_USE) {
                work_queue.enqueue(meta.key.of(Kind::WORKLOAD));
            }
        }
        let Some(stored) = self.registry.clusters.get(cluster) else { return };
        let Some(worker) = self.registry.workers.get_mut(cluster) else { return };
        // Another manager's strays are deleted by making them ours.
        let abandoned = worker.other_managers.abandoned_offers(now).map(|(_, offer)| &offer.meta);
        let to_delete = abandoned.filter(|offer| is_marked_for_deletion(offer, &stored.meta));
        for uid in Vec::from_iter(to_delete.filter_map(AttemptId::on).map(|id| id.uid.to_owned())) {
            worker.take_over(&uid, now);
        }
        work_queue.extend(worker.home_objects());
        // An offer from a later attempt than home knows shows that home has been restored.
        let is_ahead_of_home = worker.last_view().offers().any(|offer| {
            let pair = AttemptId::on(&offer.meta).zip(home.scheduler.workload(&offer.meta.key));
            pair.is_some_and(|(id, ours)| id.uid == ours.meta.uid && id.number > ours.status.attempt())
        });
        self.restored_at = self.restored_at.or(is_ahead_of_home.then_some(now.time));
    }

    fn summarize(&self, cluster: &Key, cache: &ConfigCache, now: Now) -> Option<WorkerSummary> {
        let (stored, worker) = self.registry.clusters.get(cluster).zip(self.registry.workers.get(cluster))?;
        let fencing = self.registry.fencing(cluster, now);
        let access = worker.connection.access();
        let access = access.map(|(kind, result)| (kind, result.clone().map_err(|error| error.code())));
        Some(WorkerSummary {
            spec: ClusterSpec {
                connected: worker.is_synced(),
                fences: matches!(fencing, Some(Ok(_))),
                unresponsive: worker.liveness.last_resort_until(now).is_some(),
                outages: worker.rejections.outages().collect(),
                unsupported_kinds: worker.unlisted_kinds(None).map(|(kind, _)| kind).collect(),
                namespaces: worker.namespaces(),
                ..fleet::cluster(&stored.meta)
            },
            aliases: cache.remote_queues_on(cluster.name()),
            reachability: self.registry.reachability(cluster),
            fencing,
            cordon: self.registry.cordon(cluster),
            strays_to_delete: stored.meta.annotation(keys::DELETE_STRAYS).map(String::from),
            other_managers: worker.other_managers.summary(now),
            access: access.collect(),
        })
    }

    /// Enqueues what depends on a worker's spec. A change to its queues or nodes alone affects only competing offers.
    fn enqueue_dependents(&self, cluster: &Key, has_changed: bool, context: &mut Context) {
        let (cache, work_queue) = (context.home.scheduler.cache(), &mut context.work_queue);
        work_queue.extend(cache.checks.keys().map(|check| check.of(Kind::ADMISSION_CHECK)));
        work_queue.extend(cache.fleets.policies.keys().map(|policy| policy.of(Kind::FLEET_POLICY)));
        work_queue.extend(cache.fleet_queues());
        let affected = self.attempts.iter().filter(|(_, attempts)| {
            attempts.iter().any(|attempt| attempt.is_competing || has_changed && attempt.cluster == *cluster)
        });
        work_queue.extend(affected.map(|(workload, _)| workload.of(Kind::WORKLOAD)));
    }
}

impl WorkerSummary {
    fn log_change(&self, cluster: &Key, old: Option<&Self>) {
        match &self.reachability {
            _ if old.is_some_and(|old| old.reachability == self.reachability) => {}
            Some(Ok(_)) => tracing::info!(%cluster, "connected to a worker"),
            Some(Err(Reason { reason, message })) => {
                tracing::warn!(%cluster, reason, problem = message, "cannot use a worker")
            }
            None => {}
        }
    }

    fn spec_event(&self, cluster: &Key, Worker { cache, connection, .. }: &Worker) -> Event {
        let knows = |kind| connection.has_synced(kind);
        let spec = ClusterSpec {
            quota_view: cache.quota_view(knows),
            nodes: cache.nodes(knows),
            ..self.spec.clone()
        };
        Event::Cluster(cluster.0.clone(), Some(fleet::with_aliases(spec, self.aliases.clone())))
    }

    /// Returns the event for a change in how much of the worker's quota its other users have.
    fn usage_event(&self, cluster: &Key, old: Option<&Self>, worker: &mut Worker, now: Now) -> Option<Event> {
        let usage = self.spec.connected.then_some(&mut worker.cache.external_usage)?;
        if old.is_none_or(|old| !old.spec.connected) {
            usage.reset();
        }
        Some(Event::ExternalUsage(cluster.0.clone(), usage.take_update(now)?))
    }
}
