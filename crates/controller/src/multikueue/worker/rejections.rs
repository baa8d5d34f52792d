//! Tracks what a worker's API server does not let the manager create, and schedules dry runs to learn when it would.
//!
//! A *refusal*, as by an admission policy, counts against the one job. An *outage* is a request that fails for another
//! cause, as when a webhook is down, and counts against the worker or one of its namespaces. Either way, no more offers
//! are made until a dry run of the failed request has passed. `dry_runs` also asks for some dry runs in advance.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use roadstead_engine::{Backoff, Name, Outage};
use roadstead_model::cluster::{ApiError, ErrorClass, Fields, Key, Kind, ObjectRef, WriteFailure, qualified};
use roadstead_model::messages::excerpt;

use crate::workloads::Workload;

pub const RENAME_ADVICE: &str = "rename the job, or set renameCopies for that worker in the FleetPolicy";

const OUTAGE_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(8));
/// After this many failures, the outage of one namespace is blamed on the job that its dry runs use.
const MAX_FAILURES_PER_JOB: u32 = 6;
/// Once the backoff is at its limit, a refused job has a dry run this often, on all the workers together.
const REFUSAL_INTERVAL: Duration = Duration::from_secs(20);
const REFUSAL_BACKOFF: Backoff = Backoff::new(Duration::from_secs(5), REFUSAL_INTERVAL).growing_by(4);
/// The same for a job that passes dry runs and is still refused, which costs a dozen writes each time.
const REOFFER_INTERVAL: Duration = Duration::from_secs(240);
const REOFFER_BACKOFF: Backoff = Backoff::new(Duration::from_secs(60), REOFFER_INTERVAL).growing_by(4);

#[derive(Default)]
pub struct Rejections {
    /// The checks, by Workload.
    checks: HashMap<Key, JobCheck>,
    outages: BTreeMap<OutageScope, FailedCreation>,
    /// When each object is due for its next dry run.
    schedule: BTreeSet<(Instant, ObjectRef)>,
    /// The fields that this worker has kept in a dry run.
    kept_fields: Fields,
}

/// A namespace and a kind of job. `None` stands for all.
type OutageScope = (Option<Name>, Option<Name>);

/// What is known about whether one job can be created. It is valid for one UID and generation of the Workload.
struct JobCheck {
    uid: String,
    generation: i64,
    state: CheckState,
    /// The job's fields that no dry run on this worker has tried yet, or `None` if the job's dry run could not tell.
    new_fields: Option<Fields>,
    refusals_after_dry_run: u32,
}

enum CheckState {
    Due(ObjectRef),
    Passed,
    Refused(FailedCreation),
}

struct FailedCreation {
    /// The offer or the copy, by its name at home.
    object: ObjectRef,
    workload: Key,
    /// Continues the sentence "Worker cluster X ...".
    reason: Name,
    failures: u32,
    retry_at: Instant,
}

impl FailedCreation {
    fn is_due(&self, object: &ObjectRef, now: Instant) -> bool {
        self.object == *object && self.retry_at <= now
    }
}

/// Returns the scope of the outage that a failure shows, or `None` if the failure is a refusal of the job.
fn outage_scope(WriteFailure { object, error, .. }: &WriteFailure) -> Option<OutageScope> {
    let is_offer = object.kind == Kind::WORKLOAD;
    let kind = (!is_offer).then(|| qualified(object.kind.api_version, object.kind.name).into());
    // The webhooks of a worker's own controller are called for every namespace. Many operators' webhooks have the same
    // suffix as Kueue's, but only Kueue's are called for a Workload.
    let is_controllers =
        |name: &str| name.ends_with(".roadstead.dev") || name.ends_with(".kb.io") && is_offer;
    match error.class() {
        _ if error.is_overload() || error.code() == Some(401) => Some((None, None)),
        _ if error.failed_webhook().is_some_and(is_controllers) => Some((None, None)),
        ErrorClass::Refused if error.code() != Some(404) => None,
        _ => Some((object.key.namespace().map(Name::from), kind)),
    }
}

fn reason_of(WriteFailure { object, error, .. }: &WriteFailure) -> String {
    let message = excerpt(&error.to_string());
    match error {
        ApiError::Refused { code: 409, .. } => format!("already has another {object}: {RENAME_ADVICE}"),
        ApiError::Refused { code: 404, .. } | ApiError::NotServed => {
            format!("cannot take the job: {message}")
        }
        _ if error.class() == ErrorClass::Refused => format!("refused its {}: {message}", object.kind),
        _ => format!("fails to create {}: {message}", object.kind.plural),
    }
}

impl Rejections {
    /// Schedules a dry run of a Workload's job, unless the Workload has had one.
    pub fn require_dry_run(&mut self, workload: &Workload, job: ObjectRef, now: Instant) {
        if !self.checks.contains_key(&workload.meta.key) {
            self.schedule.insert((now, job.clone()));
            self.checks.insert(workload.meta.key.clone(), JobCheck::new(workload, CheckState::Due(job)));
        }
    }

    /// Schedules a dry run of the first of a Workload's jobs that has a field which the worker might drop.
    pub fn require_dry_run_for_new_fields(
        &mut self,
        workload: &Workload,
        jobs: impl Iterator<Item = (ObjectRef, Fields)>,
        now: Instant,
    ) {
        let key = &workload.meta.key;
        if self.checks.get(key).is_some_and(|check| check.object().is_some() || check.new_fields.is_none()) {
            return;
        }
        let mut untried = jobs.map(|(job, fields)| (job, &fields - &self.kept_fields));
        if let Some((job, new_fields)) = untried.find(|(_, fields)| !fields.is_empty()) {
            self.schedule.insert((now, job.clone()));
            let check = self.checks.entry(key.clone()).or_insert(JobCheck::new(workload, CheckState::Passed));
            check.state = CheckState::Due(job);
            check.new_fields = Some(new_fields);
        }
    }

    /// Forgets a Workload's check and outages if they are out of date. `workload` is `None` if it has no use for this
    /// worker, and `is_pending` says whether an object is still to be created. Returns true if an outage has ended.
    pub fn prune(
        &mut self,
        key: &Key,
        workload: Option<&Workload>,
        is_pending: impl Fn(&ObjectRef) -> bool,
    ) -> bool {
        let is_valid = |check: &JobCheck| {
            workload.is_some_and(|Workload { meta, .. }| {
                check.uid == meta.uid && check.generation == meta.generation
            }) && check.object().is_none_or(&is_pending)
        };
        if self.checks.get(key).is_some_and(|check| !is_valid(check)) {
            self.checks.remove(key);
        }
        let ended =
            self.outages.extract_if(.., |_, outage| outage.workload == *key && !is_pending(&outage.object));
        ended.count() > 0
    }

    /// Records that a creation or its dry run has failed, and schedules the next dry run. `workers` counts all workers.
    pub fn record_failure(
        &mut self,
        failure: &WriteFailure,
        workload: &Workload,
        workers: usize,
        now: Instant,
    ) {
        let (object, key) = (&failure.object, &workload.meta.key);
        let refusal = self.checks.get(key).and_then(JobCheck::refusal).filter(|old| old.object == *object);
        let previous = refusal.or_else(|| self.outages.values().find(|outage| outage.object == *object));
        if previous.is_none() && !failure.is_persistent() {
            return;
        }
        // The pods that the job would evict still count against the namespace's ResourceQuota.
        if previous.is_none() && failure.is_dry_run && failure.error.exceeds_compute_quota() {
            self.checks.get_mut(key).into_iter().for_each(|check| check.new_fields = None);
            return self.record_pass(object, key);
        }
        let failures = previous.map_or(0, |previous| previous.failures).saturating_add(1);
        // One job may be all that fails in its namespace, so after a while other jobs are tried.
        let is_job_at_fault = refusal.is_some() || failures > MAX_FAILURES_PER_JOB;
        let scope = outage_scope(failure).filter(|(namespace, _)| namespace.is_none() || !is_job_at_fault);
        self.outages.retain(|_, outage| outage.object != *object);
        let new_check = || JobCheck::new(workload, CheckState::Due(object.clone()));
        let check = self.checks.entry(key.clone()).or_insert_with(new_check);
        let pause = match scope {
            Some(_) => OUTAGE_BACKOFF.pause(failures, object),
            None if matches!(check.state, CheckState::Passed) => {
                check.refusals_after_dry_run = check.refusals_after_dry_run.saturating_add(1);
                REOFFER_BACKOFF
                    .shared_by(workers, REOFFER_INTERVAL)
                    .pause(check.refusals_after_dry_run, object)
            }
            None => REFUSAL_BACKOFF.shared_by(workers, REFUSAL_INTERVAL).pause(failures, object),
        };
        let retry_at = now + pause.max(failure.error.retry_after().unwrap_or_default());
        let reason = reason_of(failure).into();
        let failed =
            FailedCreation { object: object.clone(), workload: key.clone(), reason, failures, retry_at };
        self.schedule.insert((retry_at, object.clone()));
        match scope {
            Some(scope) => {
                self.checks.remove(key);
                self.outages.entry(scope).or_insert(failed);
            }
            None => check.state = CheckState::Refused(failed),
        }
    }

    pub fn record_pass(&mut self, object: &ObjectRef, workload: &Key) {
        self.outages.retain(|_, outage| outage.object != *object);
        if let Some(check) = self.checks.get_mut(workload).filter(|check| check.object() == Some(object)) {
            check.state = CheckState::Passed;
            check.new_fields.iter_mut().for_each(|fields| self.kept_fields.append(fields));
        }
    }

    pub fn has_passed(&self, workload: &Key) -> bool {
        self.checks.get(workload).is_some_and(|check| matches!(check.state, CheckState::Passed))
    }

    pub fn awaits_dry_run(&self, workload: &Key) -> bool {
        self.checks.get(workload).is_some_and(|check| matches!(check.state, CheckState::Due(_)))
    }

    /// Returns why the worker refuses a Workload's job, if it does.
    pub fn refusal(&self, workload: &Key) -> Option<&Name> {
        Some(&self.checks.get(workload)?.refusal()?.reason)
    }

    pub fn outages(&self) -> impl Iterator<Item = Outage> {
        let outages = self.outages.iter().map(|(scope, failed)| (scope.clone(), failed.reason.clone()));
        outages.map(|((namespace, kind), reason)| Outage { namespace, kind, reason })
    }

    pub fn is_dry_run_due(&self, object: &ObjectRef, workload: &Key, now: Instant) -> bool {
        let for_job = self.checks.get(workload).is_some_and(|check| match &check.state {
            CheckState::Due(due) => due == object,
            CheckState::Refused(refusal) => refusal.is_due(object, now),
            CheckState::Passed => false,
        });
        for_job || self.outages.values().any(|outage| outage.is_due(object, now))
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<ObjectRef> {
        self.wake_at().filter(|at| *at <= now)?;
        self.schedule.pop_first().map(|(_, object)| object)
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.schedule.first().map(|(at, _)| *at)
    }
}

impl JobCheck {
    fn new(Workload { meta, .. }: &Workload, state: CheckState) -> Self {
        let (uid, generation) = (meta.uid.clone(), meta.generation);
        Self { uid, generation, state, new_fields: Some(Fields::new()), refusals_after_dry_run: 0 }
    }

    fn refusal(&self) -> Option<&FailedCreation> {
        if let CheckState::Refused(refusal) = &self.state { Some(refusal) } else { None }
    }

    /// Returns the object that still has to pass a dry run, if any.
    fn object(&self) -> Option<&ObjectRef> {
        match &self.state {
            CheckState::Due(object) | CheckState::Refused(FailedCreation { object, .. }) => Some(object),
            CheckState::Passed => None,
        }
    }
}
