//! One life cycle for every kind of job: make its Workload, start it, stop it, and report how it ends.

mod batch;
mod job;
mod json;
mod kind;
mod lifecycle;
mod priority;
mod review;
mod templates;
mod workload;

use std::collections::HashMap;

use jiff::Timestamp;
use roadstead_api::config::Configuration;
use roadstead_api::keys;

pub use self::job::Job;
pub use self::kind::JobKind;
use self::lifecycle::Pair;
pub use self::lifecycle::Remote;
use self::priority::Priorities;
pub use self::review::{check_job, default_job, default_update};
use crate::admission::{Admission, JobState, Workload};
use crate::cluster::{Agenda, ApiError, Change, Failure, Key, Kind, Note, ObjectRef, Source, Write, Writer};

/// The kinds of job that the configuration turns on.
pub fn enabled_kinds(config: &Configuration) -> Vec<&'static dyn JobKind> {
    [&batch::BatchJob as &dyn JobKind].into_iter().filter(|kind| config.enables(kind.framework())).collect()
}

/// Jobs there are never queued, so that a cluster can always repair itself.
pub fn exempt_namespaces(config: &Configuration) -> [&str; 2] {
    ["kube-system", config.namespace()]
}

pub struct Jobs {
    kinds: Vec<&'static dyn JobKind>,
    jobs: HashMap<ObjectRef, Job>,
    /// The jobs that name each Workload. There is more than one only by a user's mistake.
    claims: HashMap<Key, Vec<ObjectRef>>,
    pub priorities: Priorities,
    labels_to_copy: Vec<String>,
    /// What each job that cannot be queued was last told, so that it is told once.
    complaints: HashMap<ObjectRef, String>,
}

impl Jobs {
    pub fn new(config: &Configuration) -> Self {
        Self {
            kinds: enabled_kinds(config),
            jobs: HashMap::new(),
            claims: HashMap::new(),
            priorities: Priorities::default(),
            labels_to_copy: config.integrations.label_keys_to_copy.clone(),
            complaints: HashMap::new(),
        }
    }

    pub fn sources(config: &Configuration) -> impl Iterator<Item = Source> {
        let fields =
            exempt_namespaces(config).map(|namespace| format!("metadata.namespace!={namespace}")).join(",");
        let queued = move |kind: &dyn JobKind| Source {
            labels: keys::QUEUE_NAME.into(),
            fields: fields.clone(),
            ..Source::all(kind.kind())
        };
        enabled_kinds(config).into_iter().map(queued).chain(Priorities::KINDS.map(Source::all))
    }

    pub fn job_kind(&self, kind: Kind) -> Option<&'static dyn JobKind> {
        self.kinds.iter().copied().find(|each| each.kind() == kind)
    }

    pub fn watches(&self, kind: Kind) -> bool {
        self.job_kind(kind).is_some() || Priorities::KINDS.contains(&kind)
    }

    pub fn observe(&mut self, kind: Kind, change: Change, agenda: &mut Agenda) -> Result<(), String> {
        let Some(job_kind) = self.job_kind(kind) else {
            agenda.extend(self.complaints.keys().cloned());
            return self.priorities.observe(kind, change);
        };
        let object = change.key().of(kind);
        let mut new = change.into_object().map(|object| Job::read(job_kind, object)).transpose()?;
        if let Some(old) = self.jobs.remove(&object) {
            if let Some(same) = new.as_mut().filter(|new| new.meta.version == old.meta.version) {
                same.in_doubt = old.in_doubt;
            }
            self.drop_claim(&old.workload, &object);
            agenda.touch(old.workload.of(Kind::WORKLOAD));
        }
        match new {
            Some(job) => {
                self.claims.entry(job.workload.clone()).or_default().push(object.clone());
                self.jobs.insert(object.clone(), job);
                agenda.touch(object);
            }
            None => drop(self.complaints.remove(&object)),
        }
        Ok(())
    }

    fn drop_claim(&mut self, workload: &Key, job: &ObjectRef) {
        if let Some(claims) = self.claims.get_mut(workload) {
            claims.retain(|each| each != job);
            if claims.is_empty() {
                self.claims.remove(workload);
            }
        }
    }

    /// A job whose write went unanswered is not taken to be held until a newer version of it is seen.
    pub fn write_failed(&mut self, failure: &Failure) {
        if let (Some(job), ApiError::NoAnswer(_)) = (self.jobs.get_mut(&failure.object), &failure.error) {
            job.in_doubt = true;
        }
    }

    pub fn get(&self, job: &ObjectRef) -> Option<&Job> {
        self.jobs.get(job)
    }

    /// The jobs that name a Workload, whether or not they own it.
    pub fn claimants(&self, workload: &Key) -> impl Iterator<Item = &Job> {
        self.claims.get(workload).into_iter().flatten().filter_map(|job| self.jobs.get(job))
    }

    /// The job that owns a Workload.
    pub fn owner(&self, workload: &Workload) -> Option<&Job> {
        self.claimants(&workload.meta.key).find(|job| job.owns(workload) && !job.meta.deleting)
    }

    fn pair<'a>(&'a self, job: &'a Job, admission: &'a Admission) -> Pair<'a> {
        Pair { job, named: admission.workload(&job.workload), jobs: self, declared: admission.declared() }
    }

    /// How a Workload's job is doing.
    pub fn state(&self, workload: &Workload, admission: &Admission, writer: &Writer) -> JobState {
        let ours = |owner: &str, group: &str| {
            self.kinds.iter().any(|kind| kind.kind().name == owner && kind.kind().api_version == group)
        };
        match (self.owner(workload), &workload.meta.controller) {
            (Some(job), _) => self.pair(job, admission).state(writer.is_busy(&job.object())),
            (None, Some(owner)) if !ours(&owner.kind, &owner.api_version) => JobState::Foreign,
            // Deleting a job with --cascade=orphan takes the owner reference away, and leaves the label.
            (None, None) if workload.meta.label(keys::JOB_UID).is_none() => JobState::None,
            (None, _) => JobState::Gone,
        }
    }

    /// Tells a touched job if it cannot be queued.
    pub fn review(&mut self, object: &ObjectRef, admission: &Admission, writer: &mut Writer) {
        match self.jobs.get(object).and_then(|job| self.pair(job, admission).complaint()) {
            Some(note) => self.complain(object, note, writer),
            None => drop(self.complaints.remove(object)),
        }
    }

    fn complain(&mut self, job: &ObjectRef, note: Note, writer: &mut Writer) {
        if self.complaints.insert(job.clone(), note.reason.clone()).as_ref() != Some(&note.reason) {
            writer.note(note);
        }
    }

    /// The next write to a job.
    pub fn job_write(
        &self,
        job: &Job,
        admission: &Admission,
        remote: Remote,
        now: Timestamp,
    ) -> Option<Write> {
        self.pair(job, admission).job_write(remote, now)
    }

    /// The next write that makes a Workload, or keeps it in step with its job.
    pub fn workload_write(&self, key: &Key, admission: &Admission, writer: &Writer) -> Option<Write> {
        let mut settled = self.claimants(key).filter(|job| !writer.is_busy(&job.object()));
        let for_job = settled.find_map(|job| self.pair(job, admission).workload_write());
        for_job.or_else(|| self.priorities.catch_up(admission.workload(key)?))
    }
}
