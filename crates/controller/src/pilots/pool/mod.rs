//! One PilotPool: looks over its Jobs, and settles which are to be made and which are to go.

mod health;
mod probing;
mod scaling;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::kueue::condition::QUOTA_RESERVED;
use roadstead_api::pilots::{PilotPoolSpec, PilotPoolStatus};
use roadstead_engine::Runs;
use roadstead_model::cluster::{Key, Kind, Stored};
use roadstead_model::messages::Reason;

use self::health::Health;
use super::demand::Lookout;
use super::inspection::{Inspection, InspectionKind};
use super::manifests::{Maker, PROBE};
use super::phase::{Fate, Phase};
use super::record::Record;
use super::size::Size;
use crate::jobs::Job;
use crate::multikueue::{ManagerView, MultiKueue};

/// A pilot exits with 0 even if it never joined its pool, so one that lasts less than this has failed.
const PROOF_OF_HEALTH: SignedDuration = SignedDuration::from_mins(1);

pub type PilotPool = Stored<PilotPoolSpec, PilotPoolStatus>;

pub struct Pool {
    pub stored: PilotPool,
    /// Its Jobs that exist, each with its size.
    pub members: BTreeMap<Key, Size>,
    /// Those that are being created. A probe has no size.
    pub planned: BTreeMap<Key, Option<Size>>,
    pub unwanted: BTreeSet<Key>,
    /// Those that are over, and whose fate has been recorded.
    noted: BTreeSet<Key>,
    pub record: Record,
    pub lookout: Lookout,
    pub health: Health,
    /// Where its queue runs jobs, or why it can have none.
    pub footing: Result<Runs, Reason>,
    pub waiting: u32,
    pub running: u32,
    /// Why its oldest pilot waits, while none runs.
    pub hindrance: Option<Hindrance>,
    edition: String,
    known_since: Timestamp,
    serial: i64,
}

pub struct Hindrance {
    pub message: String,
    /// Whether it stays until someone changes the pool or the queues, however much capacity is idle.
    pub is_lasting: bool,
}

/// One look at a pool.
pub struct Review<'a> {
    pub home: ManagerView<'a>,
    pub fleet: &'a MultiKueue,
    pub now: Timestamp,
    /// When to look again, though nothing may happen.
    pub alarms: Vec<Timestamp>,
    pub readings: Vec<Inspection>,
}

struct Member<'a> {
    job: &'a Job,
    size: Size,
    phase: Phase,
}

fn after(time: Timestamp, pause: SignedDuration) -> Timestamp {
    time.checked_add(pause).unwrap_or(Timestamp::MAX)
}

impl Pool {
    pub fn new(stored: PilotPool, now: Timestamp) -> Self {
        let (members, planned, unwanted, noted, edition) = Default::default();
        Self {
            record: Record::resume(&stored.status),
            lookout: Lookout::resume(stored.status.demand.clone()),
            health: Health::default(),
            footing: Err(Reason::new("Starting", "It has not been looked at yet.")),
            known_since: now,
            waiting: 0,
            running: 0,
            hindrance: None,
            serial: 0,
            stored,
            members,
            planned,
            unwanted,
            noted,
            edition,
        }
    }

    pub fn maker(&self) -> Option<Maker<'_>> {
        Some(Maker { meta: &self.stored.meta, spec: &self.stored.spec, runs: *self.footing.as_ref().ok()? })
    }

    pub fn review(&mut self, review: &mut Review) {
        self.footing = self.find_footing(review.home);
        let edition = self.maker().map(Maker::edition).unwrap_or_default();
        let earlier = std::mem::replace(&mut self.edition, edition);
        if earlier != self.edition {
            self.planned.clear();
            self.lookout.start_over();
            self.health = Health::default();
            // The edit may be the cure, and deserves a try at once. After a restart there has been none.
            self.record.failures.take_if(|_| !earlier.is_empty());
        }
        let (probes, pilots): (Vec<_>, Vec<_>) =
            self.roll(review).into_iter().partition(|it| it.job.meta.label(keys::PILOT_ROLE) == Some(PROBE));
        self.unwanted.clear();
        self.noted.retain(|pilot| self.members.contains_key(pilot));
        self.account_for(&pilots, review);
        self.hindrance = hindrance(&pilots, review.home).filter(|_| self.running == 0);
        self.keep_watch(&probes, &pilots, review);
        self.check_starts(&pilots, review);
        self.restock(&pilots, review);
    }

    fn find_footing(&self, ManagerView { scheduler, jobs }: ManagerView) -> Result<Runs, Reason> {
        let Stored { meta, spec, .. } = &self.stored;
        if meta.deleting {
            return Err(Reason::new("Terminating", "It is being deleted."));
        } else if jobs.catalog.listed().all(|kind| kind != Kind::JOB) {
            return Err(Reason::new(
                "JobsNotQueued",
                "Pilots are Jobs: add batch/job to the controller's integrations.frameworks.",
            ));
        }
        let missing = || {
            Reason::new(
                "QueueNotFound",
                format!(
                    "LocalQueue {:?}, its ClusterQueue or a check of that does not exist.",
                    spec.queue_name
                ),
            )
        };
        let runs = scheduler.cache().runs(&meta.key.sibling(&spec.queue_name)).ok_or_else(missing)?;
        let maker = Maker { meta, spec, runs };
        if maker.edition() != self.edition {
            maker.check().map_err(|problem| Reason::new("InvalidSpec", format!("{problem}.")))?;
        }
        Ok(runs)
    }

    /// From the oldest.
    fn roll<'a>(&self, review: &Review<'a>) -> Vec<Member<'a>> {
        let ManagerView { scheduler, jobs } = review.home;
        let member = |(key, size): (&Key, &Size)| {
            let job = jobs.get(&key.of(Kind::JOB)).filter(|job| !job.meta.deleting)?;
            let workload = scheduler.workload(&job.workload).filter(|workload| job.owns(workload));
            Some(Member { job, size: *size, phase: Phase::of(job, workload, review.now) })
        };
        self.members.iter().filter_map(member).collect()
    }

    /// Counts failures, and lets go of the pilots that are over. The latest that failed stays for
    /// its logs.
    fn account_for(&mut self, pilots: &[Member], review: &mut Review) {
        let proof = PROOF_OF_HEALTH.min(self.stored.spec.idle_timeout() / 2);
        let (mut running, mut last_failed) = (0, None);
        for Member { job, phase, .. } in pilots {
            let key = &job.meta.key;
            match phase {
                Phase::Running(since) => {
                    running += 1;
                    match after(*since, proof) {
                        due if due <= review.now => self.record.proved_healthy(*since),
                        due => review.alarms.extend(self.record.failures.as_ref().map(|_| due)),
                    }
                }
                Phase::Over(at, fate) => {
                    let failure = failure(fate, proof).map(|what| format!("Pilot {}: {what}", key.name()));
                    last_failed = job.ended.as_ref().and(failure.as_ref()).map(|_| key).or(last_failed);
                    self.unwanted.insert(key.clone());
                    let is_news = self.noted.insert(key.clone())
                        && after(*at, SignedDuration::from_secs(1)) >= self.known_since;
                    if let Some(message) = failure.filter(|_| is_news) {
                        self.record.failed(job.meta.created.into(), message, review.now);
                        self.ask_about(job, InspectionKind::FailedPilot, review);
                    }
                }
                _ => {}
            }
        }
        last_failed.filter(|_| self.record.failures.is_some()).map(|pilot| self.unwanted.remove(pilot));
        self.running = running;
        self.waiting =
            pilots.iter().filter(|it| matches!(it.phase, Phase::Waiting | Phase::Starting(_))).count() as u32;
    }

    fn ask_about(&self, job: &Job, subject: InspectionKind, review: &mut Review) {
        let workload = review.home.scheduler.workload(&job.workload);
        let (pool, key) = (self.stored.meta.key.clone(), job.meta.key.clone());
        let cluster = workload.and_then(|it| it.status.placed_on()).map(Key::global);
        let name =
            cluster.as_ref().map_or(key.clone(), |cluster| review.fleet.name_on(cluster, job.object()));
        review.readings.push(Inspection { pool, job: key, place: (cluster, name), subject });
    }

    fn is_current(&self, job: &Job) -> bool {
        job.meta.annotation(keys::PILOT_EDITION) == Some(&self.edition)
    }

    /// Its name is chosen once, so that a creation that got no answer can be tried again. Names sort by age.
    fn plan(&mut self, size: Option<Size>, now: Timestamp) {
        self.serial = now.as_millisecond().max(self.serial + 1);
        let (pool, role) = (&self.stored.meta.key, if size.is_some() { "" } else { "probe-" });
        self.planned.insert(pool.sibling(&format!("{}-{role}{:x}", pool.name(), self.serial)), size);
    }
}

fn hindrance(pilots: &[Member], home: ManagerView) -> Option<Hindrance> {
    let oldest = pilots.iter().find(|pilot| pilot.phase == Phase::Waiting)?;
    if let Some(complaint) = home.jobs.warning(oldest.job) {
        return Some(Hindrance { message: complaint.message.clone(), is_lasting: true });
    }
    let told = home.scheduler.workload(&oldest.job.workload)?.status.conditions.get(QUOTA_RESERVED)?;
    let is_lasting = ["ExceedsMaxQuota", "NoMatchingFlavor", "Misconfigured"].contains(&told.reason.as_str());
    Some(Hindrance { message: told.message.clone(), is_lasting })
}

fn failure(fate: &Fate, proof: SignedDuration) -> Option<String> {
    match fate {
        Fate::Failed(message) => Some(format!("{}.", message.trim_end_matches('.'))),
        Fate::Exited(after) if *after < proof => {
            Some(format!("It exited after only {after:#}, too soon to have been idle."))
        }
        Fate::Exited(_) | Fate::Preempted => None,
    }
}
