//! One pass of the leader over everything in the work queue.
//!
//! Data moves one way. Each reconciler reads what is stored and the reports of the reconcilers before it, and returns
//! values. Only this file and `invalidation` hand those values to the scheduler.
//!
//! ```text
//! jobs ─▶ coverage ─▶ multikueue ─▶ provisioning ─▶ topology ─▶ Reports ─▶ scheduler ─▶ decision ─▶ writes
//! ```

use indexmap::IndexSet;
use roadstead_model::cluster::{Connection, Incomplete, Key, Kind, Lane, Now, ObjectRef, Writer};

use super::Reconcilers;
use crate::io::{Command, Task};
use crate::jobs::Job;
use crate::multikueue::ManagerView;
use crate::workloads::OfferRef;

/// The objects that one pass reconciles.
type Batch = IndexSet<ObjectRef>;

impl Reconcilers<'_> {
    pub fn pass(&mut self, connection: &mut Connection, now: Now) {
        let mut batch = self.take_batch(&mut connection.writer, now);
        self.sync_workers(&mut batch, now);
        let workloads = self.sync_workloads(&mut batch, &mut connection.writer, now);
        self.assign_topologies(&workloads, &mut connection.writer, now);
        self.scale_pilots(&mut batch, now);
        self.decide(&mut connection.writer, now);
        self.write(batch, connection, now);
    }

    /// Step 1: collects the objects that have changed, whose timers are due, or whose last write has been seen.
    fn take_batch(&mut self, writer: &mut Writer, now: Now) -> Batch {
        self.work_queue.extend(writer.take_released(now));
        self.multikueue.enqueue_due(&self.jobs, now, &mut self.work_queue);
        self.invalidate_as_leader(now);
        self.work_queue.take(now.time)
    }

    /// Step 2: tells the engine how the worker clusters have changed. A change to a worker enqueues its Workloads.
    fn sync_workers(&mut self, batch: &mut Batch, now: Now) {
        for cluster in keys_of(batch, Kind::MULTIKUEUE_CLUSTER) {
            let events =
                self.multikueue.sync_worker(&cluster, false, &self.scheduler, now, &mut self.work_queue);
            self.scheduler.apply(events);
        }
        batch.extend(self.work_queue.take_ready());
    }

    /// Step 3: tells the engine what each Workload holds or asks for, and returns those Workloads. A job and its Workload
    /// are always reconciled in the same pass.
    fn sync_workloads(&mut self, batch: &mut Batch, writer: &mut Writer, now: Now) -> Vec<Key> {
        let jobs = batch.iter().filter_map(|object| self.jobs.get(object));
        batch.extend(Vec::from_iter(jobs.map(|job| job.workload.of(Kind::WORKLOAD))));
        let workloads = keys_of(batch, Kind::WORKLOAD);
        for key in &workloads {
            self.jobs.reconcile(key, &self.scheduler, writer, now.time, &mut self.work_queue);
            batch.extend(self.jobs.referring_to(key).map(Job::object));
            self.sync_workload(key, writer, now);
        }
        workloads
    }

    fn sync_workload(&mut self, key: &Key, writer: &mut Writer, now: Now) {
        let job = self.job_report(key, writer, now.time);
        let (scheduler, work_queue) = (&self.scheduler, &mut self.work_queue);
        let home = ManagerView { scheduler, jobs: &self.jobs };

        self.coverage.reconcile(key, (scheduler, &job), writer, now.time, work_queue);
        self.multikueue.prefilter(key, &job, home, now, work_queue);
        let job = self.multikueue.with_prefilter_results(key, job, home);
        let outcomes = self.multikueue.reconcile_attempts((key, &job), home, writer, now, work_queue);
        self.provisioning.reconcile(key, scheduler, work_queue);

        let Some(reports) =
            scheduler.workload(key).map(|workload| self.reports_with(workload, job, now.time))
        else {
            return;
        };
        for (cluster, outcome) in outcomes {
            let offer = OfferRef { workload: key, job: &reports.job, cluster: &cluster, now: now.time };
            self.scheduler.record_offer(offer, outcome);
        }
        self.scheduler.sync(key, &reports, now.time, &mut self.work_queue);
    }

    /// Step 4: finds delayed topology assignments, and repairs those that have lost a node. This comes after the engine
    /// knows of every stored assignment, and each new assignment is counted before the next is looked for.
    fn assign_topologies(&mut self, workloads: &[Key], writer: &mut Writer, now: Now) {
        for key in workloads {
            self.topology.count_unassigned_pods(key, self.scheduler.workload(key), &mut self.work_queue);
            self.invalidate_as_leader(now);
            if self.topology.reconcile(
                key,
                &mut self.scheduler.assignment_solver(),
                now.time,
                &mut self.work_queue,
            ) {
                self.sync_workload(key, writer, now);
            }
        }
    }

    /// Step 5: plans which pilots to create or delete. Once created, a pilot is a Job like any other.
    fn scale_pilots(&mut self, batch: &mut Batch, now: Now) {
        let home = ManagerView { scheduler: &self.scheduler, jobs: &self.jobs };
        self.pilots.reconcile(batch, (home, &self.multikueue), now.time, &mut self.work_queue);
    }

    /// Step 6: runs the engine, which reserves quota, chooses workers and nodes, and preempts.
    fn decide(&mut self, writer: &mut Writer, Now { time: now, .. }: Now) {
        let mut outcome =
            self.metrics.record_decision(|| self.scheduler.decide(now, &mut self.work_queue)).outcome;
        // Very many Workloads may wait for a new reason, so nothing is worked out for them until the writer has room.
        for workload in std::mem::take(&mut outcome.reason_changed) {
            writer.schedule(Key(workload).of(Kind::WORKLOAD), Lane::Explanation);
        }
        self.queues.schedule_writes(outcome, &self.scheduler, writer, now, &mut self.work_queue);
        self.work_queue.extend(self.usage.save_due(now));
        let snapshot = self.queues.begin_forecast(self.scheduler.engine(), now);
        self.commands.extend(snapshot.map(|snapshot| Command::Run(Task::Forecast(snapshot.into()))));
    }

    /// Step 7: gives the writers, at home and for each worker, the objects that differ from what they should be.
    fn write(&mut self, mut batch: Batch, connection: &mut Connection, now: Now) {
        batch.extend(self.work_queue.take_ready());
        let next_write = |object: &ObjectRef, writer: &Writer| self.next_write(object, writer, now);
        for object in batch {
            connection.writer.schedule_if_needed(object, next_write);
        }
        connection.writer.flush(next_write);
        self.topology.mark_synced(&mut self.work_queue);

        // After a broken connection, one watch may show a restored store before another watch has detected the restore.
        // So until all required watches are back, only leases are written to workers.
        let is_settled = connection.incomplete() < Some(Incomplete::RequiredKinds);
        let home = ManagerView { scheduler: &self.scheduler, jobs: &self.jobs };
        self.multikueue.flush(is_settled.then_some(home), now);
    }
}

fn keys_of(batch: &Batch, kind: Kind) -> Vec<Key> {
    batch.iter().filter(|object| object.kind == kind).map(|object| object.key.clone()).collect()
}
