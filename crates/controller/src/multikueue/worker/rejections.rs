//! What a worker's API server will not let us create, and the dry runs that find out when it would.
//!
//! A refusal is held against the one job. A request that fails without being judged, as when a webhook is down, is
//! held against the worker, or against one of its namespaces. Either way no more offers are made until a dry run of
//! the failed request has passed. A job has to pass a dry run first if others would be evicted for it, or if it has a
//! field that the worker has not yet been seen to keep.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use roadstead_engine::{Backoff, Name, Outage};
use roadstead_model::cluster::{ApiError, ErrorClass, Failure, Fields, Key, Kind, ObjectRef, qualified};
use roadstead_model::messages::excerpt;

use crate::workloads::Workload;

pub const RENAME: &str = "rename the job, or set renameCopies for that worker in the FleetPolicy";

const OUTAGE_PROBES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(8));
/// After so many failures, the outage of one namespace is put down to the job that it was probed with.
const PROBES_BY_ONE_JOB: u32 = 6;
/// Once the backoff is at its limit, one job has a dry run this often, on all the workers together.
const JOB_PROBE_INTERVAL: Duration = Duration::from_secs(20);
const JOB_PROBES: Backoff = Backoff::new(Duration::from_secs(5), JOB_PROBE_INTERVAL).growing_by(4);
/// The same for a job that passes dry runs and is refused all the same, which costs a dozen writes each time.
const REOFFER_INTERVAL: Duration = Duration::from_secs(240);
const REOFFERS: Backoff = Backoff::new(Duration::from_secs(60), REOFFER_INTERVAL).growing_by(4);

#[derive(Default)]
pub struct Rejections {
    /// By Workload.
    checks: HashMap<Key, Check>,
    outages: BTreeMap<Scope, FailedCreation>,
    /// When each object is next tried.
    probes: BTreeSet<(Instant, ObjectRef)>,
    /// The fields that this worker has kept in a dry run.
    kept_fields: Fields,
}

/// A namespace and a kind of job. `None` is all of them.
type Scope = (Option<Name>, Option<Name>);

/// What is known of whether one job can be created.
struct Check {
    /// It holds for this UID and generation of the Workload.
    uid_and_generation: (String, i64),
    state: State,
    /// The job's fields that no dry run on this worker has tried yet. It is `None` once its own dry run could not tell.
    new_fields: Option<Fields>,
    /// How often it has been refused after a dry run had passed.
    refusals_after_dry_run: u32,
}

enum State {
    Due(ObjectRef),
    Passed,
    Refused(FailedCreation),
}

#[derive(Clone)]
struct FailedCreation {
    /// The offer or the copy, by its name at home.
    object: ObjectRef,
    workload: Key,
    /// To follow the worker's name.
    reason: Name,
    failures: u32,
    probe_at: Instant,
}

impl FailedCreation {
    fn is_due(&self, object: &ObjectRef, now: Instant) -> bool {
        self.object == *object && self.probe_at <= now
    }
}

/// `None` if the fault is the job's own.
fn scope_of(Failure { object, error, .. }: &Failure) -> Option<Scope> {
    let kind =
        (object.kind != Kind::WORKLOAD).then(|| qualified(object.kind.api_version, object.kind.name).into());
    // The webhooks of a worker's own controller are called for every namespace. Kueue's have the same suffix as many
    // an operator's, but only Kueue's are called for a Workload.
    let is_queues_own =
        |name: &str| name.ends_with(".roadstead.dev") || name.ends_with(".kb.io") && kind.is_none();
    match error.class() {
        _ if error.is_overload() || error.code() == Some(401) => Some((None, None)),
        _ if error.failed_webhook().is_some_and(is_queues_own) => Some((None, None)),
        ErrorClass::Refused if error.code() != Some(404) => None,
        _ => Some((object.key.namespace().map(Name::from), kind)),
    }
}

fn reason_of(Failure { object, error, .. }: &Failure) -> Name {
    let said = excerpt(&error.to_string());
    let reason = match error {
        ApiError::Refused { code: 409, .. } => format!("already has another {object}: {RENAME}"),
        ApiError::Refused { code: 404, .. } | ApiError::NotServed => format!("cannot take it: {said}"),
        _ if error.class() == ErrorClass::Refused => format!("refused its {}: {said}", object.kind),
        _ => format!("fails to create {}: {said}", object.kind.plural),
    };
    reason.into()
}

impl Rejections {
    /// Has a dry run made of a Workload's job, unless there has been one.
    pub fn require(&mut self, workload: &Workload, job: ObjectRef, now: Instant) {
        if !self.checks.contains_key(&workload.meta.key) {
            self.probes.insert((now, job.clone()));
            self.checks.insert(workload.meta.key.clone(), Check::new(workload, State::Due(job)));
        }
    }

    /// Has a dry run made of the first of a Workload's jobs that has a field which the worker may drop.
    pub fn require_for_new_fields(
        &mut self,
        workload: &Workload,
        jobs: impl Iterator<Item = (ObjectRef, Fields)>,
        now: Instant,
    ) {
        let key = &workload.meta.key;
        if self.checks.get(key).is_some_and(|check| check.object().is_some() || check.new_fields.is_none()) {
            return;
        }
        let mut new = jobs.map(|(job, fields)| (job, &fields - &self.kept_fields));
        if let Some((job, new_fields)) = new.find(|(_, fields)| !fields.is_empty()) {
            self.probes.insert((now, job.clone()));
            let check = self.checks.entry(key.clone()).or_insert_with(|| Check::new(workload, State::Passed));
            (check.state, check.new_fields) = (State::Due(job), Some(new_fields));
        }
    }

    /// Forgets what no longer holds of a Workload, which is `None` if it needs no worker any more. `is_open` says
    /// whether an object is still at home, and not on the worker. Returns whether an outage has ended.
    pub fn review(
        &mut self,
        key: &Key,
        workload: Option<&Workload>,
        is_open: impl Fn(&ObjectRef) -> bool,
    ) -> bool {
        let holds = |check: &Check| {
            workload.is_some_and(|it| check.is_for(it)) && check.object().is_none_or(&is_open)
        };
        if self.checks.get(key).is_some_and(|check| !holds(check)) {
            self.checks.remove(key);
        }
        self.outages.extract_if(.., |_, it| it.workload == *key && !is_open(&it.object)).count() > 0
    }

    /// Hears that a creation or its dry run has failed. `workers` is how many there are in all.
    pub fn failed(&mut self, failure: &Failure, workload: &Workload, workers: usize, now: Instant) {
        let (object, key, scope) = (&failure.object, &workload.meta.key, scope_of(failure));
        let of_job = self.checks.get(key).and_then(Check::rejection).filter(|it| it.object == *object);
        let earlier =
            of_job.or_else(|| self.outages.values().find(|it| it.object == *object)).map(|it| it.failures);
        if earlier.is_none() && !failure.is_persistent() {
            return;
        }
        // The pods that it would evict still count against the namespace's ResourceQuota.
        if earlier.is_none() && failure.is_dry_run && failure.error.exceeds_compute_quota() {
            self.checks.get_mut(key).into_iter().for_each(|check| check.new_fields = None);
            return self.passed(object, key);
        }
        let failures = earlier.unwrap_or(0).saturating_add(1);
        // One job may be all that fails in its namespace, so others are tried in turn.
        let is_its_own = of_job.is_some() || failures > PROBES_BY_ONE_JOB;
        let scope = scope.filter(|(namespace, _)| namespace.is_none() || !is_its_own);
        self.outages.retain(|_, it| it.object != *object);
        let check = self
            .checks
            .entry(key.clone())
            .or_insert_with(|| Check::new(workload, State::Due(object.clone())));
        let passed_dry_run = scope.is_none() && matches!(check.state, State::Passed);
        check.refusals_after_dry_run = check.refusals_after_dry_run.saturating_add(passed_dry_run.into());
        let pause = match scope {
            Some(_) => OUTAGE_PROBES.pause(failures, object),
            None if passed_dry_run => {
                REOFFERS.shared_by(workers, REOFFER_INTERVAL).pause(check.refusals_after_dry_run, object)
            }
            None => JOB_PROBES.shared_by(workers, JOB_PROBE_INTERVAL).pause(failures, object),
        };
        let probe_at = now + pause.max(failure.error.retry_after().unwrap_or_default());
        let rejection = FailedCreation {
            object: object.clone(),
            workload: key.clone(),
            reason: reason_of(failure),
            failures,
            probe_at,
        };
        self.probes.insert((probe_at, object.clone()));
        match scope {
            Some(scope) => {
                self.checks.remove(key);
                self.outages.entry(scope).or_insert(rejection);
            }
            None => check.state = State::Refused(rejection),
        }
    }

    pub fn passed(&mut self, object: &ObjectRef, workload: &Key) {
        self.outages.retain(|_, it| it.object != *object);
        if let Some(check) = self.checks.get_mut(workload).filter(|it| it.object() == Some(object)) {
            check.state = State::Passed;
            check.new_fields.iter_mut().for_each(|fields| self.kept_fields.append(fields));
        }
    }

    pub fn has_passed(&self, workload: &Key) -> bool {
        self.checks.get(workload).is_some_and(|it| matches!(it.state, State::Passed))
    }

    pub fn is_awaited(&self, workload: &Key) -> bool {
        self.checks.get(workload).is_some_and(|it| matches!(it.state, State::Due(_)))
    }

    /// Why the worker refuses a Workload's job, if it does.
    pub fn refusal(&self, workload: &Key) -> Option<&Name> {
        Some(&self.checks.get(workload)?.rejection()?.reason)
    }

    pub fn outages(&self) -> impl Iterator<Item = Outage> {
        let each = self.outages.iter().map(|(scope, it)| (scope.clone(), it.reason.clone()));
        each.map(|((namespace, kind), reason)| Outage { namespace, kind, reason })
    }

    /// Whether a dry run of an object of this Workload is due.
    pub fn is_due(&self, object: &ObjectRef, workload: &Key, now: Instant) -> bool {
        let of_job = self.checks.get(workload).is_some_and(|check| match &check.state {
            State::Due(due) => due == object,
            State::Refused(rejection) => rejection.is_due(object, now),
            State::Passed => false,
        });
        of_job || self.outages.values().any(|it| it.is_due(object, now))
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<ObjectRef> {
        self.wake_at().filter(|at| *at <= now)?;
        self.probes.pop_first().map(|(_, object)| object)
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.probes.first().map(|(at, _)| *at)
    }
}

impl Check {
    fn new(Workload { meta, .. }: &Workload, state: State) -> Self {
        Self {
            uid_and_generation: (meta.uid.clone(), meta.generation),
            state,
            new_fields: Some(Fields::new()),
            refusals_after_dry_run: 0,
        }
    }

    fn is_for(&self, Workload { meta, .. }: &Workload) -> bool {
        self.uid_and_generation.0 == meta.uid && self.uid_and_generation.1 == meta.generation
    }

    fn rejection(&self) -> Option<&FailedCreation> {
        if let State::Refused(rejection) = &self.state { Some(rejection) } else { None }
    }

    /// What is to be tried, if anything is.
    fn object(&self) -> Option<&ObjectRef> {
        match &self.state {
            State::Due(object) | State::Refused(FailedCreation { object, .. }) => Some(object),
            State::Passed => None,
        }
    }
}
