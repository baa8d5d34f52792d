//! Reconciles one PilotPool: reads the phases of its Jobs, and decides which Jobs to create and which to delete.

pub mod health;
mod probing;
pub mod scaling;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::kueue::condition::QUOTA_RESERVED;
use roadstead_api::pilots::{PilotPoolSpec, PilotPoolStatus};
use roadstead_engine::Runs;
use roadstead_model::cluster::{Key, Kind, Stored};
use roadstead_model::messages::Reason;

use self::health::Health;
use self::probing::ProbeState;
use super::history::History;
use super::manifests::{PROBE, PilotJobBuilder};
use super::phase::{Outcome, Phase};
use super::size::Size;
use super::{Inspection, InspectionKind};
use crate::jobs::Job;
use crate::multikueue::MultiKueue;
use crate::reconcilers::ManagerView;
use crate::workloads::after;

/// A pilot exits with 0 even if it never joined its pool, so a shorter run than this counts as a failure.
const MIN_HEALTHY_RUN: SignedDuration = SignedDuration::from_mins(1);

pub type PilotPool = Stored<PilotPoolSpec, PilotPoolStatus>;

pub struct Pool {
    pub stored: PilotPool,
    /// The pilots and probes that exist, each with its size.
    pub members: BTreeMap<Key, Size>,
    /// The Jobs to create. A probe has no size.
    pub planned: BTreeMap<Key, Option<Size>>,
    pub to_delete: BTreeSet<Key>,
    /// The ended pilots whose outcome is in `history`.
    recorded: BTreeSet<Key>,
    pub history: History,
    pub probes: ProbeState,
    pub health: Health,
    /// Where the queue runs jobs, or why the PilotPool can have no Jobs.
    pub runs: Result<Runs, Reason>,
    pub waiting: u32,
    pub running: u32,
    /// Why the oldest waiting pilot is pending, while no pilot runs.
    pub pending_reason: Option<PendingReason>,
    spec_hash: String,
    /// When this process first saw the PilotPool. Pilots that ended earlier are already counted in the status.
    known_since: Timestamp,
    /// The suffix of the latest Job's name.
    serial: i64,
}

pub struct PendingReason {
    pub message: String,
    /// Whether the pilot stays pending until someone edits the PilotPool or the queues, however much capacity is idle.
    pub is_permanent: bool,
}

/// The inputs and outputs of one reconcile of a PilotPool.
pub struct Context<'a> {
    pub home: ManagerView<'a>,
    pub fleet: &'a MultiKueue,
    pub now: Timestamp,
    /// When to reconcile again, even if nothing changes.
    pub requeue_times: Vec<Timestamp>,
    pub inspections: Vec<Inspection>,
}

struct Member<'a> {
    job: &'a Job,
    size: Size,
    phase: Phase,
}

impl Pool {
    pub fn new(stored: PilotPool, now: Timestamp) -> Self {
        let (members, planned, to_delete, recorded, spec_hash) = Default::default();
        Self {
            history: History::resume(&stored.status),
            probes: ProbeState::resume(stored.status.demand.clone()),
            health: Health::default(),
            runs: Err(Reason::new("Starting", "The PilotPool has not been reconciled yet.")),
            known_since: now,
            waiting: 0,
            running: 0,
            pending_reason: None,
            serial: 0,
            stored,
            members,
            planned,
            to_delete,
            recorded,
            spec_hash,
        }
    }

    pub fn builder(&self) -> Option<PilotJobBuilder<'_>> {
        let Stored { meta, spec, .. } = &self.stored;
        Some(PilotJobBuilder { meta, spec, runs: *self.runs.as_ref().ok()? })
    }

    pub fn reconcile(&mut self, context: &mut Context) {
        self.runs = self.validate(context.home);
        let spec_hash = self.builder().map(PilotJobBuilder::spec_hash).unwrap_or_default();
        let old_hash = std::mem::replace(&mut self.spec_hash, spec_hash);
        if old_hash != self.spec_hash {
            self.planned.clear();
            self.probes.reset();
            self.health = Health::default();
            // An edit may have fixed the failures, so it ends the backoff. An empty hash means that there was no edit.
            self.history.failures.take_if(|_| !old_hash.is_empty());
        }
        let is_probe = |member: &Member| member.job.meta.label(keys::PILOT_ROLE) == Some(PROBE);
        let (probes, pilots): (Vec<_>, Vec<_>) = self.list_members(context).into_iter().partition(is_probe);
        self.to_delete.clear();
        self.recorded.retain(|pilot| self.members.contains_key(pilot));
        self.count_pilots(&pilots, context);
        self.pending_reason = pending_reason(&pilots, context.home).filter(|_| self.running == 0);
        self.reconcile_probes(&probes, &pilots, context);
        self.check_starts(&pilots, context);
        self.scale(&pilots, context);
    }

    fn validate(&self, ManagerView { scheduler, jobs }: ManagerView) -> Result<Runs, Reason> {
        let Stored { meta, spec, .. } = &self.stored;
        if meta.deleting {
            return Err(Reason::new("Terminating", "The PilotPool is being deleted."));
        }
        if jobs.catalog.listed().all(|kind| kind != Kind::JOB) {
            let message = "Pilots are Jobs: add batch/job to the controller's integrations.frameworks.";
            return Err(Reason::new("JobsNotQueued", message));
        }
        let queue = &spec.queue_name;
        let Some(runs) = scheduler.cache().runs(&meta.key.sibling(queue)) else {
            let message = format!(
                "LocalQueue {queue:?}, its ClusterQueue or one of its AdmissionChecks does not exist."
            );
            return Err(Reason::new("QueueNotFound", message));
        };
        let builder = PilotJobBuilder { meta, spec, runs };
        if builder.spec_hash() != self.spec_hash {
            builder.check().map_err(|problem| Reason::new("InvalidSpec", format!("{problem}.")))?;
        }
        Ok(runs)
    }

    /// Returns the pilots and probes that are not being deleted, oldest first.
    fn list_members<'a>(&self, context: &Context<'a>) -> Vec<Member<'a>> {
        let ManagerView { scheduler, jobs } = context.home;
        let member = |(key, size): (&Key, &Size)| {
            let job = jobs.get(&key.of(Kind::JOB)).filter(|job| !job.meta.deleting)?;
            let workload = scheduler.workload(&job.workload).filter(|workload| job.owns(workload));
            Some(Member { job, size: *size, phase: Phase::of(job, workload, context.now) })
        };
        self.members.iter().filter_map(member).collect()
    }

    /// Counts the pilots and their failures, and marks ended pilots for deletion. Keeps the latest failure for its log.
    fn count_pilots(&mut self, pilots: &[Member], context: &mut Context) {
        let min_run = MIN_HEALTHY_RUN.min(self.stored.spec.idle_timeout() / 2);
        let (mut running, mut last_failed) = (0, None);
        for Member { job, phase, .. } in pilots {
            let key = &job.meta.key;
            match phase {
                Phase::Running(since) => {
                    running += 1;
                    match after(*since, min_run) {
                        due if due <= context.now => self.history.record_healthy(*since),
                        due => context.requeue_times.extend(self.history.failures.as_ref().map(|_| due)),
                    }
                }
                Phase::Ended(at, outcome) => {
                    let failure =
                        failure(outcome, min_run).map(|what| format!("Pilot {}: {what}", key.name()));
                    last_failed = job.ended.as_ref().and(failure.as_ref()).map(|_| key).or(last_failed);
                    self.to_delete.insert(key.clone());
                    let is_new = self.recorded.insert(key.clone())
                        && after(*at, SignedDuration::from_secs(1)) >= self.known_since;
                    if let Some(message) = failure.filter(|_| is_new) {
                        self.history.record_failure(job.meta.created.into(), message, context.now);
                        self.inspect(job, InspectionKind::FailedPilot, context);
                    }
                }
                _ => {}
            }
        }
        if let Some(pilot) = last_failed.filter(|_| self.history.failures.is_some()) {
            self.to_delete.remove(pilot);
        }
        self.running = running;
        self.waiting =
            pilots.iter().filter(|it| matches!(it.phase, Phase::Waiting | Phase::Starting(_))).count() as u32;
    }

    fn inspect(&self, job: &Job, subject: InspectionKind, context: &mut Context) {
        let workload = context.home.scheduler.workload(&job.workload);
        let (pool, key) = (self.stored.meta.key.clone(), job.meta.key.clone());
        let cluster = workload.and_then(|it| it.status.placed_on()).map(Key::global);
        let name =
            cluster.as_ref().map_or(key.clone(), |cluster| context.fleet.name_on(cluster, job.object()));
        context.inspections.push(Inspection { pool, job: key, location: (cluster, name), subject });
    }

    /// Whether a Job was built from the PilotPool as it is now.
    fn is_current(&self, job: &Job) -> bool {
        job.meta.annotation(keys::PILOT_EDITION) == Some(&self.spec_hash)
    }

    /// Plans a Job. Its name is chosen once, so that an unanswered creation can be retried safely. Names sort by age.
    fn plan(&mut self, size: Option<Size>, now: Timestamp) {
        self.serial = now.as_millisecond().max(self.serial + 1);
        let (pool, role) = (&self.stored.meta.key, if size.is_some() { "" } else { "probe-" });
        self.planned.insert(pool.sibling(&format!("{}-{role}{:x}", pool.name(), self.serial)), size);
    }
}

fn pending_reason(pilots: &[Member], home: ManagerView) -> Option<PendingReason> {
    let oldest = pilots.iter().find(|pilot| pilot.phase == Phase::Waiting)?;
    if let Some(warning) = home.jobs.warning(oldest.job) {
        return Some(PendingReason { message: warning.message.clone(), is_permanent: true });
    }
    let condition = home.scheduler.workload(&oldest.job.workload)?.status.conditions.get(QUOTA_RESERVED)?;
    let is_permanent =
        ["ExceedsMaxQuota", "NoMatchingFlavor", "Misconfigured"].contains(&condition.reason.as_str());
    Some(PendingReason { message: condition.message.clone(), is_permanent })
}

fn failure(outcome: &Outcome, min_run: SignedDuration) -> Option<String> {
    match outcome {
        Outcome::Failed(message) => Some(format!("{}.", message.trim_end_matches('.'))),
        Outcome::Exited(after) if *after < min_run => {
            Some(format!("It exited after only {after:#}, too soon to have been idle."))
        }
        Outcome::Exited(_) | Outcome::Preempted => None,
    }
}
