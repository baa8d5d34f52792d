//! One pass of the leader over everything in the work queue.
//!
//! Data moves one way. Each reconciler reads what is stored and the reports of the reconcilers before it, and returns
//! values. Only this file and `invalidation` hand those values to the scheduler. In step 4, `topology` asks the engine
//! for nodes through an `AssignmentSolver`. An assignment counts only once step 3 has been repeated with it.
//!
//! ```text
//! 1 batch ─▶ 2 workers ─▶ 3 Workloads ─▶ 4 topology ─▶ 5 pilots ─▶ 6 scheduling pass ─▶ 7 writes
//!                              ▲              │
//!                              └─ new report ─┘
//!
//! Step 3, for each Workload: jobs ─▶ coverage ─▶ multikueue ─▶ provisioning ─▶ Reports ─▶ scheduler
//! ```

use indexmap::IndexSet;
use roadstead_model::cluster::{Connection, Incomplete, Key, Kind, Lane, Now, ObjectRef, Write, Writer};

use super::{Context, Invalidations, ManagerView, Reconcilers};
use crate::coverage::Coverage;
use crate::io::{Command, Task};
use crate::jobs::Job;
use crate::site_policies::reservation_write;
use crate::workloads::OfferRef;
use crate::workloads::slices::chain_name;

/// The objects that one pass reconciles.
type Batch = IndexSet<ObjectRef>;

impl Reconcilers<'_> {
    pub fn pass(&mut self, connection: &mut Connection, now: Now) {
        let (mut batch, changes) = self.take_batch(&mut connection.writer, now);
        self.sync_workers(&mut batch, &changes, now);
        let workloads = self.sync_workloads(&mut batch, &mut connection.writer, now);
        self.assign_topologies(&workloads, &mut connection.writer, now);
        self.scale_pilots(&mut batch, now);
        self.decide(&mut connection.writer, now);
        self.write(batch, connection, now);
    }

    /// Step 1: collects the objects that have changed, whose timers are due, or whose last write has been seen.
    fn take_batch(&mut self, writer: &mut Writer, now: Now) -> (Batch, Invalidations) {
        self.work_queue.extend(writer.take_released(now));
        self.multikueue.enqueue_due(&self.jobs, now, &mut self.work_queue);
        let changes = self.apply_invalidations();
        (self.work_queue.take_due(now.time), changes)
    }

    /// Step 2: tells the engine how the worker clusters have changed. A change to a worker enqueues its Workloads.
    fn sync_workers(&mut self, batch: &mut Batch, changes: &Invalidations, now: Now) {
        for cluster in keys_of(batch, Kind::MULTIKUEUE_CLUSTER) {
            let home = ManagerView { scheduler: &self.scheduler, jobs: &self.jobs };
            let context = &mut Context { home, now, work_queue: &mut self.work_queue };
            let events = self.multikueue.sync_worker(&cluster, changes, context);
            self.scheduler.apply(events);
            self.scheduler.set_worker_devices(
                &cluster,
                self.multikueue.devices_of(&cluster),
                &mut self.work_queue,
            );
        }
        self.apply_device_invalidations();
        batch.extend(self.work_queue.take_enqueued());
    }

    /// Step 3: tells the engine what each Workload has or requests, and returns those Workloads. A job and its Workload
    /// are always reconciled in the same pass.
    fn sync_workloads(&mut self, batch: &mut Batch, writer: &mut Writer, now: Now) -> Vec<Key> {
        self.add_slices(batch);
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

    /// Pairs the batch's elastic jobs with their slices. All the slices of a chain are reconciled in the same pass.
    fn add_slices(&mut self, batch: &mut Batch) {
        let Self { jobs, scheduler, coverage, multikueue, .. } = self;
        let workloads = batch.iter().filter(|object| object.kind == Kind::WORKLOAD);
        let slices = workloads.flat_map(|object| scheduler.chain(&object.key).0);
        batch.extend(Vec::from_iter(slices.map(|slice| slice.meta.key.of(Kind::WORKLOAD))));
        let objects = batch.iter().take_while(|_| jobs.has_elastic_jobs());
        for job in Batch::from_iter(objects.filter_map(|object| jobs.elastic_job_of(object, scheduler))) {
            let observed = |slice: &_| {
                multikueue
                    .wanted_pods(slice)
                    .unwrap_or_else(|| coverage.ray_cluster_counts(&chain_name(slice)))
            };
            let slices = jobs.pair_with_slices(&job, scheduler, observed);
            batch.extend(slices.iter().map(|key| key.of(Kind::WORKLOAD)));
        }
    }

    fn sync_workload(&mut self, key: &Key, writer: &mut Writer, now: Now) {
        let job = self.job_report(key, writer, now.time);
        let home = ManagerView { scheduler: &self.scheduler, jobs: &self.jobs };
        let context = &mut Context { home, now, work_queue: &mut self.work_queue };
        if let Some(pods) = self.scheduler.pods_key(key) {
            self.coverage.reconcile(&pods, &job, writer, context);
        }
        self.multikueue.prefilter(key, &job, context);
        let job = self.multikueue.with_prefilter_results(key, job, home);
        let outcomes = self.multikueue.reconcile_attempts(key, &job, writer, context);
        self.provisioning.reconcile(key, &self.scheduler, &mut self.work_queue);

        let Some(workload) = self.scheduler.workload(key) else { return };
        let reports = self.reports_with(workload, job, now.time);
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
            let Some(pods) = self.scheduler.pods_key(key) else { continue };
            self.topology.count_unassigned_pods(&pods, &self.scheduler, &mut self.work_queue);
            self.apply_invalidations();
            let solver = &mut self.scheduler.assignment_solver(key, now.time);
            let has_new_report = self.topology.reconcile(&pods, solver, &mut self.work_queue);
            if has_new_report {
                self.sync_workload(key, writer, now);
            }
        }
    }

    /// Step 5: plans which pilots to create or delete. Once created, a pilot is a Job like any other.
    fn scale_pilots(&mut self, batch: &mut Batch, now: Now) {
        let home = ManagerView { scheduler: &self.scheduler, jobs: &self.jobs };
        let context = &mut Context { home, now, work_queue: &mut self.work_queue };
        self.pilots.reconcile(batch, &self.multikueue, context);
    }

    /// Step 6: runs the engine, which reserves quota, chooses workers and nodes, and preempts.
    fn decide(&mut self, writer: &mut Writer, now: Now) {
        let decision = self.scheduler.decide(now.time, &mut self.work_queue);
        self.metrics.record_decision(&decision);
        let mut outcome = decision.outcome;
        self.work_queue
            .extend(outcome.unmet_dependencies.iter().map(|name| Key(name.clone()).of(Kind::WORKLOAD)));
        // The pending reason may change for thousands of Workloads. Each message is built only when its write is sent.
        for workload in std::mem::take(&mut outcome.reason_changed) {
            writer.schedule(Key(workload).of(Kind::WORKLOAD), Lane::Explanation);
        }
        let home = ManagerView { scheduler: &self.scheduler, jobs: &self.jobs };
        let context = &mut Context { home, now, work_queue: &mut self.work_queue };
        self.queues.schedule_writes(outcome, writer, context);
        self.work_queue.extend(self.usage.save_due(now.time));
        self.work_queue.extend(self.budgets.take_due(&self.scheduler, now.time));
        let snapshot = self.queues.estimates.begin_forecast(self.scheduler.engine(), now.time);
        self.commands.extend(snapshot.map(|snapshot| Command::Run(Task::Forecast(snapshot.into()))));
    }

    /// Step 7: gives the writers, at home and for each worker, the objects that differ from what they should be.
    fn write(&mut self, mut batch: Batch, connection: &mut Connection, now: Now) {
        batch.extend(self.work_queue.take_enqueued());
        let next_write = |object: &ObjectRef, writer: &Writer| self.next_write(object, writer, now);
        for object in batch {
            connection.writer.schedule_if_needed(object, next_write);
        }
        connection.writer.flush(next_write);
        self.topology.mark_synced(&mut self.work_queue);

        // After a broken connection, one watch may show a restored store before another watch has detected the restore.
        // So until all required watches are back, only leases are written to workers.
        let has_required_kinds = connection.incomplete() < Some(Incomplete::RequiredKinds);
        let home = ManagerView { scheduler: &self.scheduler, jobs: &self.jobs };
        self.multikueue.flush(has_required_kinds.then_some(home), &connection.writer, now);
    }

    /// Returns the next write to an object in this cluster, if it needs one. The writer asks when the object's turn
    /// has come, so a write always follows from the latest state. If two reconcilers write one object, a write that
    /// is backing off does not delay the other reconciler's.
    fn next_write(&self, object: &ObjectRef, writer: &Writer, now: Now) -> Option<Write> {
        let ObjectRef { kind, key } = object;
        let Self { jobs, multikueue, scheduler, .. } = self;
        let (home, is_due) = (self.home(), |write: &Write| writer.is_due(object, write));
        match *kind {
            Kind::WORKLOAD => jobs.workload_write(key, scheduler, writer).filter(is_due).or_else(|| {
                let reports = self.reports(scheduler.workload(key)?, writer, now.time);
                scheduler.reconciler(key, &reports, now.time)?.next_write()
            }),
            Kind::JOB_KIND => jobs.job_kind_write(key, now.time),
            Kind::POD_ON_NODE => self.topology.pod_write(key, now.time),
            Kind::MANAGER_LEASE => scheduler.cache().manager_leases.next_write(key, now.time),
            Kind::USAGE_RECORD | Kind::USER_USAGE_RECORD => self.usage.next_write(key, now.time),
            Kind::BUDGET => self.budgets.next_write(key, scheduler, now.time),
            Kind::RESERVATION => reservation_write(key, scheduler, now.time),
            _ if Coverage::watches(*kind) => self.coverage.next_write(object),
            _ if let Some(write) = self.pilots.next_write(object, home, now.time) => Some(write),
            _ if let Some(write) = self.provisioning.next_write(object, scheduler.cache(), now.time) => {
                Some(write)
            }
            _ if let Some(job) = jobs.get(object) => {
                let mut writes = jobs.job_writes(job, scheduler, multikueue.remote_copy(job, home), now.time);
                writes.find(is_due).or_else(|| multikueue.deletion_costs.next_write(job, home))
            }
            _ => multikueue.config_write(object, home, now).filter(is_due).or_else(|| {
                let pending_reason = |workload: &_| self.pending_reason(workload, writer, now.time);
                self.queues.next_write(object, home, &pending_reason, now.time)
            }),
        }
    }
}

fn keys_of(batch: &Batch, kind: Kind) -> Vec<Key> {
    batch.iter().filter(|object| object.kind == kind).map(|object| object.key.clone()).collect()
}
