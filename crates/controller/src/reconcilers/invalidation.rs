//! Rebuilds derived state after a change. Reconcilers record an [`Invalidation`] in the work queue, and this file acts
//! on it.

use std::collections::BTreeSet;

use roadstead_model::cluster::{Connection, Invalidation, Kind, NodeChange};

use roadstead_engine::Event;

use super::{Invalidations, ManagerView, Reconcilers};
use crate::io::Command;
use crate::jobs::Scope;

impl Reconcilers<'_> {
    /// Starts and stops the watches that depend on what the cluster has. This runs from the first step on.
    pub fn sync_watches(&mut self, connection: &mut Connection) {
        if !self.work_queue.take_invalidations(|change| *change == Invalidation::JobKinds).is_empty() {
            let (diff, scope) = (self.jobs.refresh_kinds(&mut self.work_queue), self.scope());
            diff.dropped.into_iter().for_each(|kind| connection.stop_watching(kind));
            diff.added.iter().for_each(|kind| connection.watch(scope.source(kind.kind())));
            self.coverage.watch_children(connection, &self.jobs.catalog, self.config, &mut self.work_queue);
            self.jobs.leader_worker_sets.sync_watch(connection, &self.jobs.catalog, self.config);
            self.work_queue.invalidate(Invalidation::WebhookScope);
        }
        let node_events =
            self.topology.sync_watches(connection, self.scheduler.cache(), &mut self.work_queue);
        self.scheduler.apply(node_events);
        self.provisioning.sync_watches(connection, &self.scheduler, &mut self.work_queue);
    }

    /// A standby serves the webhooks, and keeps the engine's nodes up to date. The rest waits for its first pass.
    pub fn apply_standby_invalidations(&mut self) {
        let changes = self.work_queue.take_invalidations(|change| {
            use Invalidation::{Node, NodeDevices, PodClaims, QueueRoutes, WebhookScope};
            matches!(change, QueueRoutes | WebhookScope | NodeDevices | Node(..) | PodClaims(_))
        });
        self.invalidate(&changes);
    }

    /// Acts on all that the leader's reconcilers have invalidated, and returns those invalidations.
    pub(super) fn apply_invalidations(&mut self) -> Invalidations {
        let changes = self.work_queue.take_invalidations(|change| *change != Invalidation::JobKinds);
        self.invalidate(&changes);
        changes
    }

    /// Enqueues the Workloads that a change to a worker's devices affects.
    pub(super) fn apply_device_invalidations(&mut self) {
        let changes = self.work_queue.take_invalidations(|change| *change == Invalidation::Devices);
        self.invalidate(&changes);
    }

    /// Rebuilds what is derived from these changes, or enqueues the objects that are. Each scan of all Workloads is made
    /// once for the whole set.
    fn invalidate(&mut self, changes: &Invalidations) {
        let (mut affects_workloads, mut has_edited_nodes, mut revalued) = (false, false, BTreeSet::new());
        for change in changes {
            let (scheduler, work_queue) = (&self.scheduler, &mut self.work_queue);
            match change {
                Invalidation::JobKinds => {}
                Invalidation::QueueRoutes => self.publish_rules(),
                Invalidation::WebhookScope => self.commands.push(Command::PublishScope(self.scope())),
                Invalidation::NodeDevices => {
                    has_edited_nodes = true;
                    self.scheduler.apply(self.topology.device_events(scheduler.cache().devices()));
                }
                Invalidation::Node(change, node) => {
                    has_edited_nodes |= *change == NodeChange::Spec;
                    self.scheduler.apply(self.topology.node_events(
                        *change,
                        node,
                        scheduler.cache().devices(),
                    ));
                }
                Invalidation::Queues => {
                    affects_workloads = true;
                    work_queue.extend(scheduler.cache().objects_with_status());
                    self.queues.estimates.forget_deleted_queues(scheduler.cache());
                    self.multikueue.fleets_changed(scheduler, work_queue);
                    self.pilots.enqueue_all(work_queue);
                }
                Invalidation::LimitRanges(_)
                | Invalidation::RuntimeClasses
                | Invalidation::DeviceClasses
                | Invalidation::Devices
                | Invalidation::Claims(_) => affects_workloads = true,
                Invalidation::PodClaims(pod) => {
                    let queued = self.jobs.get(&pod.of(Kind::POD)).map(|job| &job.workload);
                    let workload = queued.or(self.coverage.claim_changed(pod));
                    work_queue.extend(workload.map(|workload| workload.of(Kind::WORKLOAD)));
                }
                Invalidation::PriorityClass(class) => _ = revalued.insert(class.clone()),
                Invalidation::WorkerCapacity(key) => work_queue.enqueue(key.of(Kind::MULTIKUEUE_CLUSTER)),
                Invalidation::MetricSeries => self.metrics.prune(scheduler.cache(), scheduler.engine()),
            }
        }
        if affects_workloads {
            self.work_queue.extend(self.scheduler.affected_by(changes));
        }
        if has_edited_nodes {
            self.topology.enqueue_node_dependents(&mut self.work_queue);
        }
        if !revalued.is_empty() {
            self.jobs.priorities.enqueue_outdated(&revalued, &self.scheduler, &mut self.work_queue);
        }
    }

    /// Tells the webhooks and the engine what follows from the queues, their policies and the priority classes.
    fn publish_rules(&mut self) {
        let (priorities, cache) = (&self.jobs.priorities, self.scheduler.cache());
        let routes = cache.routes(priorities.has_default(), priorities.default_classes());
        self.work_queue.extend(cache.queue_policies.keys().map(|key| key.of(Kind::QUEUE_POLICY)));
        let protected =
            BTreeSet::from_iter(routes.protected.iter().filter_map(|key| key.namespace()).map(String::from));
        if std::mem::replace(&mut self.protected_namespaces, protected) != self.protected_namespaces {
            self.commands.push(Command::PublishScope(self.scope()));
        }
        self.scheduler.apply([Event::DefaultClasses(routes.default_classes.clone())]);
        self.commands.push(Command::PublishRoutes(routes));
        self.queued_jobs.recount(ManagerView { scheduler: &self.scheduler, jobs: &self.jobs });
    }

    fn scope(&self) -> Scope {
        Scope::new(self.config, &self.jobs.catalog, self.scheduler.cache())
    }
}
