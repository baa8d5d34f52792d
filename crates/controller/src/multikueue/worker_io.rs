//! Handles the events that come from the connections to workers, and gives those connections their writes.

use roadstead_model::cluster::{Key, Kind, Notification, Now, ObjectRef, WorkQueue, WriteFailure, Writer};
use roadstead_model::messages::excerpt;

use super::MultiKueue;
use super::attempt::{Attempt, WritePolicy};
use super::copies::Copies;
use super::registry::WorkerRegistry;
use super::worker::{Rejections, View};
use crate::io::{WorkerConnection, WorkerEvent};
use crate::jobs::Jobs;
use crate::reconcilers::{Context, ManagerView};
use crate::workloads::slices::is_slice;

impl MultiKueue {
    /// Handles an event from a worker's connection, unless that connection has been replaced.
    pub fn handle_worker_event(&mut self, from: WorkerConnection, event: WorkerEvent, context: &mut Context) {
        let WorkerConnection { cluster, id } = from;
        let Context { home, now, ref mut work_queue } = *context;
        let worker = self.registry.workers.get_mut(&cluster);
        let Some(worker) = worker.filter(|worker| worker.endpoint.connection_id == id) else { return };
        match event {
            WorkerEvent::CredentialsOutdated => worker.endpoint.route = None,
            WorkerEvent::Unusable(reason) => worker.endpoint.unusable = Some(reason),
            WorkerEvent::Io(event) => match worker.receive(event, now) {
                Some(Notification::Health(_) | Notification::Access) => {}
                Some(Notification::Rewound) => worker.endpoint.route = None,
                Some(Notification::DryRunPassed(object)) => {
                    worker.rejections.record_pass(&object, home_workload_of(&object, home.jobs));
                }
                Some(Notification::Failed(failure)) => {
                    self.write_failed(&cluster, &failure, home, now);
                    work_queue.enqueue(home_workload_of(&failure.object, home.jobs).of(Kind::WORKLOAD));
                }
                Some(Notification::Changed(kind, change)) => {
                    let object = change.key().of(kind);
                    let needs_sync = worker.observe(kind, change, now, work_queue);
                    if let Err(error) = needs_sync {
                        tracing::warn!(%cluster, %object, error, "cannot read an object on a worker");
                    } else if needs_sync == Ok(false) {
                        return;
                    }
                }
                None => return,
            },
        }
        work_queue.enqueue(cluster.of(Kind::MULTIKUEUE_CLUSTER));
    }

    fn write_failed(&mut self, cluster: &Key, failure: &WriteFailure, home: ManagerView, now: Now) {
        let WriteFailure { object, error, .. } = failure;
        tracing::warn!(%cluster, %object, %error, "a write to a worker failed");
        let worker_count = self.registry.workers.len();
        let Some(worker) = self.registry.workers.get_mut(cluster) else { return };
        if object.kind == Kind::MANAGER_LEASE {
            let is_refused = error.code().is_some_and(|code| code != 409);
            worker.lease.refusal = is_refused.then(|| excerpt(&error.to_string()));
        } else if let Some(workload) = home.scheduler.workload(home_workload_of(object, home.jobs)) {
            let attempts = self.attempts.get_mut(&workload.meta.key).into_iter().flatten();
            for attempt in attempts.filter(|attempt| attempt.cluster == *cluster) {
                attempt.is_copy_in_doubt |= failure.in_doubt && object.kind != Kind::WORKLOAD;
                if failure.is_persistent() && is_slice(workload) && worker.last_view().has(object) {
                    attempt.resize_refusal = Some(excerpt(&error.to_string()));
                }
            }
            if !worker.last_view().has(object) && worker.is_live() && !worker.may_be_ours(failure, now) {
                worker.rejections.record_failure(failure, workload, worker_count, now.steady);
            }
        } else if error.is_denial() || failure.is_final() {
            worker.other_managers.probe_refused(object);
        }
    }

    /// Enqueues the workers that are due for a sync, and the Workloads whose writes to workers have been seen or may be
    /// retried.
    pub fn enqueue_due(&mut self, jobs: &Jobs, now: Now, work_queue: &mut WorkQueue) {
        for (cluster, worker) in &mut self.registry.workers {
            if worker.sync_at.take_if(|at| *at <= now.steady).is_some() {
                work_queue.enqueue(cluster.of(Kind::MULTIKUEUE_CLUSTER));
            }
            for object in worker.enqueue_due(now).iter().filter(|object| object.kind != Kind::MANAGER_LEASE) {
                work_queue.enqueue(home_workload_of(object, jobs).of(Kind::WORKLOAD));
            }
        }
    }

    /// Gives each live worker's writer the writes that are due. Without `home`, only leases are written.
    pub fn flush(&mut self, home: Option<ManagerView>, home_writer: &Writer, now: Now) {
        let WorkerRegistry { identity, clusters, workers, .. } = &mut self.registry;
        let (identity, attempts, deleted) = (&*identity, &self.attempts, &self.deleted);
        for (cluster, worker) in workers {
            let cluster_meta = clusters.get(cluster).map(|stored| &stored.meta);
            let next_write = home.map(|home| {
                move |worker: View, rejections: &Rejections, object: &ObjectRef| {
                    let copies = Copies { identity, cluster, cluster_meta, deleted, worker, home };
                    let named_by_copy = worker.copy(object).map(|copy| &copy.workload);
                    let workload = named_by_copy.unwrap_or(home_workload_of(object, home.jobs));
                    let mut attempts = attempts.get(workload).into_iter().flatten();
                    let attempt = attempts.find(|attempt| attempt.cluster == *cluster);
                    let policy = attempt.map_or(WritePolicy::Any, Attempt::write_policy);
                    copies.next_write(object, policy, home_writer, now.time).or_else(|| {
                        let is_due = rejections.is_dry_run_due(object, workload, now.steady);
                        is_due.then(|| copies.dry_run(object))?
                    })
                }
            });
            worker.flush(now, next_write);
        }
    }
}

/// Returns the home Workload that an offer or a copy is created for.
fn home_workload_of<'a>(remote: &'a ObjectRef, jobs: &'a Jobs) -> &'a Key {
    jobs.get(remote).map_or(&remote.key, |job| &job.workload)
}
