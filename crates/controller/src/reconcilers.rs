//! One pass over everything that was touched: review it, decide, and write.

use indexmap::IndexSet;
use jiff::Timestamp;
use roadstead_api::config::Configuration;
use roadstead_model::cluster::{Access, Agenda, Change, Failure, Key, Kind, Now, ObjectRef, Write, Writer};

use crate::coverage::{Coverage, NewPod, Uncovered};
use crate::jobs::{Job, Jobs};
use crate::multikueue::{Fleet, Home};
use crate::pilots::Pilots;
use crate::provisioning::Provisioning;
use crate::topology::Nodes;
use crate::views::Scene;
use crate::workloads::{Admission, JobReport};

pub struct Parts<'a> {
    pub config: &'a Configuration,
    pub admission: Admission,
    pub jobs: Jobs,
    pub coverage: Coverage,
    pub fleet: Fleet,
    pub pilots: Pilots,
    pub nodes: Nodes,
    pub provisioning: Provisioning,
}

impl<'a> Parts<'a> {
    pub fn new(config: &'a Configuration, admission: Admission, fleet: Fleet) -> Self {
        let (coverage, pilots, nodes, provisioning) = Default::default();
        Self { config, admission, jobs: Jobs::new(config), coverage, fleet, pilots, nodes, provisioning }
    }

    pub fn observe(&mut self, kind: Kind, change: Change, now: Timestamp, agenda: &mut Agenda) {
        let object = change.key().of(kind);
        if let (Kind::WORKLOAD, Change::Gone(key)) = (kind, &change) {
            self.admission.workload(key).into_iter().for_each(|it| self.fleet.workload_deleted(it));
        }
        let awaited = self.awaited_step(&object);
        let result = match kind {
            Kind::WORKER | Kind::SECRET => self.fleet.observe(kind, change, agenda),
            Kind::PILOT_POOL => self.pilots.observe(change, now, agenda),
            _ if Coverage::watches(kind) => self.coverage.observe(kind, change, agenda),
            _ if Nodes::KINDS.contains(&kind) => self.nodes.observe(kind, change, agenda),
            _ if Provisioning::KINDS.contains(&kind) => self.provisioning.observe(kind, change, agenda),
            _ if self.jobs.watches(kind) => self.jobs.observe(kind, change, agenda),
            _ => self.admission.observe(kind, change, now, agenda),
        };
        if let Some(step) = awaited {
            self.time_step(step, &object, now);
        }
        if kind == Kind::WORKLOAD_PRIORITY {
            self.admission.routes().publish_default_priority(self.jobs.priorities.has_default());
        }
        if kind == Kind::JOB {
            self.pilots.job_changed(&object.key, &self.jobs, agenda);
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
            return self.jobs.catalog.followed(*kind).is_none() || self.jobs.get(object).is_some();
        }
        self.admission.workload(key).is_some()
            || self.jobs.claimants(key).next().is_some()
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
        agenda: &mut Agenda,
    ) -> Result<(), Uncovered> {
        let job = self.job_state(&pod.request.workload, writer, now);
        self.coverage.admit(pod, (&self.admission, &job), now, agenda)
    }

    fn job_state(&self, workload: &Key, writer: &Writer, now: Timestamp) -> JobReport {
        let stored = self.admission.workload(workload);
        stored.map_or(JobReport::None, |it| self.jobs.state(it, &self.admission, writer, now))
    }

    /// Workers are asked for the kinds of job that the home cluster has.
    pub fn set_access(&mut self, kind: Kind, access: &Access, agenda: &mut Agenda) {
        self.jobs.set_access(kind, access, &self.admission, agenda);
        let is_queued = !access.as_ref().is_err_and(|error| error.is_denial());
        if let Some(kind) = self.jobs.catalog.followed(kind).filter(|_| is_queued) {
            self.fleet.follow(kind, agenda);
        }
    }

    pub fn write_failed(
        &mut self,
        failure: &Failure,
        writer: &mut Writer,
        now: Timestamp,
        agenda: &mut Agenda,
    ) {
        let Failure { object, error, failures, .. } = failure;
        tracing::warn!(%object, %error, failures, "a write failed");
        self.pilots.write_failed(failure, now, agenda);
        self.provisioning.write_failed(failure, agenda);
        if object.kind == Kind::WORKLOAD {
            self.admission.write_failed(failure, now);
        } else {
            self.jobs.write_failed(failure, &self.admission);
        }
        // The job's owner is the one who can act on it. A refused dry run is explained on the job's Workload.
        if failure.is_persistent() && !failure.in_doubt && !failure.is_dry_run {
            let claimants = self.jobs.claimants(&object.key).filter(|_| object.kind == Kind::WORKLOAD);
            for job in claimants.take(1).chain(self.jobs.get(object)) {
                writer.note(job.note("WriteRefused", &format!("Cannot write {object}: {error}")).warning());
            }
            self.nodes.refusal(failure).into_iter().for_each(|note| writer.note(note));
        }
    }

    pub fn pass(&mut self, agenda: &mut Agenda, writer: &mut Writer, now: Now) {
        agenda.extend(writer.take_released(now));
        self.fleet.release(&self.jobs, now, agenda);
        if self.admission.refresh(agenda) {
            self.fleet.refresh(&self.admission, agenda);
            self.pilots.refresh(agenda);
        }
        self.jobs.priorities.refresh(&self.admission, agenda);

        let mut touched = self.review(agenda, writer, now);
        self.admission.decide(now.time, agenda, writer);
        touched.extend(agenda.take_touched());

        let wanted = |object: &ObjectRef, writer: &Writer| self.next_write(object, writer, now);
        for object in touched {
            writer.consider(object, wanted);
        }
        writer.flush(wanted);
        self.nodes.settle(agenda);
    }

    /// Unless what is known of home `is_settled`, only leases are written.
    pub fn write_to_workers(&mut self, is_settled: bool, now: Now) {
        self.fleet.flush(is_settled.then_some(Home { admission: &self.admission, jobs: &self.jobs }), now);
    }

    /// Workers come first, since a change in one touches Workloads. A job and its Workload go together.
    fn review(&mut self, agenda: &mut Agenda, writer: &mut Writer, now: Now) -> IndexSet<ObjectRef> {
        let mut touched = agenda.take(now.time);
        for worker in keys_of(&touched, Kind::WORKER) {
            self.fleet.review_worker(&worker, &mut self.admission, now, agenda);
        }
        touched.extend(agenda.take_touched());

        let of_jobs: Vec<_> = touched
            .iter()
            .filter_map(|object| self.jobs.get(object))
            .map(|job| job.workload.of(Kind::WORKLOAD))
            .collect();
        touched.extend(of_jobs);
        let workloads = keys_of(&touched, Kind::WORKLOAD);
        for workload in &workloads {
            self.jobs.review(workload, &self.admission, writer, now.time, agenda);
            touched.extend(self.jobs.claimants(workload).map(Job::object));
            self.review_workload(workload, agenda, writer, now);
        }
        // Seats are looked for once the engine knows of all that are taken, and count before the next are.
        for workload in &workloads {
            if self.nodes.review(workload, &mut self.admission, now.time, agenda) {
                self.review_workload(workload, agenda, writer, now);
            }
        }
        let home = Home { admission: &self.admission, jobs: &self.jobs };
        self.pilots.review(&mut touched, (home, &self.fleet), now.time, agenda);
        touched
    }

    fn review_workload(&mut self, key: &Key, agenda: &mut Agenda, writer: &mut Writer, now: Now) {
        let job = self.job_state(key, writer, now.time);
        self.coverage.review(key, (&self.admission, &job), writer, now.time, agenda);
        let job =
            self.fleet.vet(key, job, Home { admission: &self.admission, jobs: &self.jobs }, now, agenda);
        let note = self.fleet.review_workload((key, &job), &mut self.admission, &self.jobs, now, agenda);
        if let Some(note) = note {
            writer.note(note);
        }
        self.provisioning.review(key, &self.admission, agenda);
        if let Some(reports) = self.admission.workload(key).map(|it| self.scene(writer, now).reports(it, job))
        {
            self.admission.review(key, &reports, now.time, agenda);
        }
    }

    pub fn scene<'s>(&'s self, writer: &'s Writer, now: Now) -> Scene<'s> {
        let Self { config, admission, jobs, coverage, fleet, pilots, nodes, provisioning } = self;
        Scene { config, admission, jobs, coverage, fleet, pilots, nodes, provisioning, writer, now }
    }

    /// What to write to an object now, if anything.
    fn next_write(&self, object: &ObjectRef, writer: &Writer, now: Now) -> Option<Write> {
        let scene @ Scene { admission, jobs, fleet, .. } = self.scene(writer, now);
        let is_due = |write: &Write| writer.is_due(object, write);
        if object.kind == Kind::WORKLOAD {
            let status = || {
                let stored = admission.workload(&object.key)?;
                let reports = scene.reports(stored, scene.job_state(stored));
                admission.situation(&object.key, &reports, now.time)?.next_write()
            };
            return jobs.workload_write(&object.key, admission, writer).filter(is_due).or_else(status);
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
        let for_nodes = || self.provisioning.next_write(object, admission.declared(), now.time);
        if let Some(write) = self.pilots.next_write(object, scene.home(), now.time).or_else(for_nodes) {
            return Some(write);
        }
        if let Some(job) = jobs.get(object) {
            let write =
                jobs.job_writes(job, admission, fleet.remote(job, scene.home()), now.time).find(is_due);
            return write.or_else(|| fleet.job_write(job, scene.home()));
        }
        fleet
            .declaration_write(object, scene.home(), now)
            .filter(is_due)
            .or_else(|| admission.declaration_write(object, &|workload| scene.why(workload), now.time))
    }
}

fn keys_of(objects: &IndexSet<ObjectRef>, kind: Kind) -> Vec<Key> {
    objects.iter().filter(|object| object.kind == kind).map(|object| object.key.clone()).collect()
}
