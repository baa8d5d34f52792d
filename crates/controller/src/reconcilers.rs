//! One pass over everything that was touched: review it, decide, and write.

use indexmap::IndexSet;
use jiff::Timestamp;
use roadstead_api::config::Configuration;
use roadstead_model::cluster::{
    Access, Change, Failure, Key, Kind, Now, ObjectRef, WorkQueue, Write, Writer,
};

use crate::coverage::{Coverage, NewPod, Uncovered};
use crate::jobs::{Job, Jobs};
use crate::multikueue::{ManagerView, MultiKueue};
use crate::pilots::Pilots;
use crate::provisioning::Provisioning;
use crate::topology::Topology;
use crate::views::StateView;
use crate::workloads::{JobReport, Scheduler};

pub struct Reconcilers<'a> {
    pub config: &'a Configuration,
    pub scheduler: Scheduler,
    pub jobs: Jobs,
    pub coverage: Coverage,
    pub fleet: MultiKueue,
    pub pilots: Pilots,
    pub nodes: Topology,
    pub provisioning: Provisioning,
}

impl<'a> Reconcilers<'a> {
    pub fn new(config: &'a Configuration, scheduler: Scheduler, fleet: MultiKueue) -> Self {
        let (coverage, pilots, nodes, provisioning) = Default::default();
        Self { config, scheduler, jobs: Jobs::new(config), coverage, fleet, pilots, nodes, provisioning }
    }

    pub fn observe(&mut self, kind: Kind, change: Change, now: Timestamp, work_queue: &mut WorkQueue) {
        let object = change.key().of(kind);
        if let (Kind::WORKLOAD, Change::Gone(key)) = (kind, &change) {
            self.scheduler.workload(key).into_iter().for_each(|it| self.fleet.workload_deleted(it));
        }
        let awaited = self.awaited_step(&object);
        let result = match kind {
            Kind::MULTIKUEUE_CLUSTER | Kind::SECRET => self.fleet.observe(kind, change, work_queue),
            Kind::PILOT_POOL => self.pilots.observe(change, now, work_queue),
            _ if Coverage::watches(kind) => self.coverage.observe(kind, change, work_queue),
            _ if Topology::KINDS.contains(&kind) => self.nodes.observe(kind, change, work_queue),
            _ if Provisioning::KINDS.contains(&kind) => self.provisioning.observe(kind, change, work_queue),
            _ if self.jobs.watches(kind) => self.jobs.observe(kind, change, work_queue),
            _ => self.scheduler.observe(kind, change, now, work_queue),
        };
        if let Some(step) = awaited {
            self.time_step(step, &object, now);
        }
        if kind == Kind::WORKLOAD_PRIORITY {
            self.scheduler.routes().publish_default_priority(self.jobs.priorities.has_default());
        }
        if kind == Kind::JOB {
            self.pilots.job_changed(&object.key, &self.jobs, work_queue);
        }
        if let Err(error) = result {
            tracing::warn!(
                %object,
                error,
                "cannot read an object; going on with its last readable version, if any"
            );
        }
    }

    /// If not, it has gone and left nothing behind.
    pub fn has_work_for(&self, object @ ObjectRef { kind, key }: &ObjectRef) -> bool {
        if *kind != Kind::WORKLOAD {
            return self.jobs.catalog.watched(*kind).is_none() || self.jobs.get(object).is_some();
        }
        self.scheduler.workload(key).is_some()
            || self.jobs.referring_to(key).next().is_some()
            || self.coverage.has_pods_of(key)
            || self.nodes.has_pods_of(key)
            || self.provisioning.has_objects_of(key)
    }

    /// Whether a pod that is being created may start.
    pub fn admit_pod(
        &mut self,
        pod: NewPod,
        writer: &Writer,
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) -> Result<(), Uncovered> {
        let job = self.job_state(&pod.request.workload, writer, now);
        self.coverage.admit(pod, (&self.scheduler, &job), now, work_queue)
    }

    fn job_state(&self, workload: &Key, writer: &Writer, now: Timestamp) -> JobReport {
        let stored = self.scheduler.workload(workload);
        stored.map_or(JobReport::None, |it| self.jobs.report(it, &self.scheduler, writer, now))
    }

    /// Workers are asked for the kinds of job that the home cluster has.
    pub fn set_access(&mut self, kind: Kind, access: &Access, work_queue: &mut WorkQueue) {
        self.jobs.set_access(kind, access, &self.scheduler, work_queue);
        let is_queued = !access.as_ref().is_err_and(|error| error.is_denial());
        if let Some(kind) = self.jobs.catalog.watched(kind).filter(|_| is_queued) {
            self.fleet.follow(kind, work_queue);
        }
    }

    pub fn write_failed(
        &mut self,
        failure: &Failure,
        writer: &mut Writer,
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) {
        let Failure { object, error, failures, .. } = failure;
        tracing::warn!(%object, %error, failures, "a write failed");
        self.pilots.write_failed(failure, now, work_queue);
        self.provisioning.write_failed(failure, work_queue);
        if object.kind == Kind::WORKLOAD {
            self.scheduler.write_failed(failure, now);
        } else {
            self.jobs.write_failed(failure, &self.scheduler);
        }
        // The job's owner is the one who can act on it. A refused dry run is explained on the job's Workload.
        if failure.is_persistent() && !failure.in_doubt && !failure.is_dry_run {
            let claimants = self.jobs.referring_to(&object.key).filter(|_| object.kind == Kind::WORKLOAD);
            for job in claimants.take(1).chain(self.jobs.get(object)) {
                writer.record_event(
                    job.event("WriteRefused", &format!("Cannot write {object}: {error}")).warning(),
                );
            }
            self.nodes.refusal(failure).into_iter().for_each(|note| writer.record_event(note));
        }
    }

    pub fn pass(&mut self, work_queue: &mut WorkQueue, writer: &mut Writer, now: Now) {
        work_queue.extend(writer.take_released(now));
        self.fleet.release(&self.jobs, now, work_queue);
        if self.scheduler.refresh(work_queue) {
            self.fleet.refresh(&self.scheduler, work_queue);
            self.pilots.refresh(work_queue);
        }
        self.jobs.priorities.refresh(&self.scheduler, work_queue);

        let mut touched = self.review(work_queue, writer, now);
        self.scheduler.decide(now.time, work_queue, writer);
        touched.extend(work_queue.take_ready());

        let wanted = |object: &ObjectRef, writer: &Writer| self.next_write(object, writer, now);
        for object in touched {
            writer.consider(object, wanted);
        }
        writer.flush(wanted);
        self.nodes.settle(work_queue);
    }

    /// Unless what is known of home `is_settled`, only leases are written.
    pub fn write_to_workers(&mut self, is_settled: bool, now: Now) {
        self.fleet
            .flush(is_settled.then_some(ManagerView { scheduler: &self.scheduler, jobs: &self.jobs }), now);
    }

    /// Workers come first, since a change in one touches Workloads. A job and its Workload go together.
    fn review(&mut self, work_queue: &mut WorkQueue, writer: &mut Writer, now: Now) -> IndexSet<ObjectRef> {
        let mut touched = work_queue.take(now.time);
        for worker in keys_of(&touched, Kind::MULTIKUEUE_CLUSTER) {
            self.fleet.review_worker(&worker, &mut self.scheduler, now, work_queue);
        }
        touched.extend(work_queue.take_ready());

        let of_jobs: Vec<_> = touched
            .iter()
            .filter_map(|object| self.jobs.get(object))
            .map(|job| job.workload.of(Kind::WORKLOAD))
            .collect();
        touched.extend(of_jobs);
        let workloads = keys_of(&touched, Kind::WORKLOAD);
        for workload in &workloads {
            self.jobs.review(workload, &self.scheduler, writer, now.time, work_queue);
            touched.extend(self.jobs.referring_to(workload).map(Job::object));
            self.review_workload(workload, work_queue, writer, now);
        }
        // Seats are looked for once the engine knows of all that are taken, and count before the next are.
        for workload in &workloads {
            if self.nodes.review(workload, &mut self.scheduler, now.time, work_queue) {
                self.review_workload(workload, work_queue, writer, now);
            }
        }
        let home = ManagerView { scheduler: &self.scheduler, jobs: &self.jobs };
        self.pilots.review(&mut touched, (home, &self.fleet), now.time, work_queue);
        touched
    }

    fn review_workload(&mut self, key: &Key, work_queue: &mut WorkQueue, writer: &mut Writer, now: Now) {
        let job = self.job_state(key, writer, now.time);
        self.coverage.review(key, (&self.scheduler, &job), writer, now.time, work_queue);
        let job = self.fleet.vet(
            key,
            job,
            ManagerView { scheduler: &self.scheduler, jobs: &self.jobs },
            now,
            work_queue,
        );
        let note = self.fleet.review_workload((key, &job), &mut self.scheduler, &self.jobs, now, work_queue);
        if let Some(note) = note {
            writer.record_event(note);
        }
        self.provisioning.review(key, &self.scheduler, work_queue);
        if let Some(reports) = self.scheduler.workload(key).map(|it| self.view(writer, now).reports(it, job))
        {
            self.scheduler.review(key, &reports, now.time, work_queue);
        }
    }

    pub fn view<'s>(&'s self, writer: &'s Writer, now: Now) -> StateView<'s> {
        let Self { config, scheduler, jobs, coverage, fleet, pilots, nodes, provisioning } = self;
        StateView { config, scheduler, jobs, coverage, fleet, pilots, nodes, provisioning, writer, now }
    }

    /// What to write to an object now, if anything.
    fn next_write(&self, object: &ObjectRef, writer: &Writer, now: Now) -> Option<Write> {
        let view @ StateView { scheduler, jobs, fleet, .. } = self.view(writer, now);
        let is_due = |write: &Write| writer.is_due(object, write);
        if object.kind == Kind::WORKLOAD {
            let status = || {
                let stored = scheduler.workload(&object.key)?;
                let reports = view.reports(stored, view.job_state(stored));
                scheduler.reconciler(&object.key, &reports, now.time)?.next_write()
            };
            return jobs.workload_write(&object.key, scheduler, writer).filter(is_due).or_else(status);
        }
        if object.kind == Kind::JOB_KIND {
            return jobs.declaration_write(&object.key, now.time);
        }
        if Coverage::watches(object.kind) {
            return self.coverage.next_write(object);
        }
        if object.kind == Kind::POD_ON_NODE {
            return self.nodes.pod_write(&object.key, now.time);
        }
        let for_nodes = || self.provisioning.next_write(object, scheduler.cache(), now.time);
        if let Some(write) = self.pilots.next_write(object, view.home(), now.time).or_else(for_nodes) {
            return Some(write);
        }
        if let Some(job) = jobs.get(object) {
            let write =
                jobs.job_writes(job, scheduler, fleet.remote(job, view.home()), now.time).find(is_due);
            return write.or_else(|| fleet.job_write(job, view.home()));
        }
        fleet
            .declaration_write(object, view.home(), now)
            .filter(is_due)
            .or_else(|| scheduler.declaration_write(object, &|workload| view.why(workload), now.time))
    }
}

fn keys_of(objects: &IndexSet<ObjectRef>, kind: Kind) -> Vec<Key> {
    objects.iter().filter(|object| object.kind == kind).map(|object| object.key.clone()).collect()
}
