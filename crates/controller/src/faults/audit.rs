//! What must never happen, what must hold in the end, and a count of what did happen.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use roadstead_api::keys;
use roadstead_api::policy::OnWorkerLost;
use roadstead_model::cluster::Kind;
use serde_json::Value;

use super::manifests::{ENDING, HEALTHY, HOPELESS};
use super::operator::Run;
use super::server::{Entry, Server, is_deleting};
use super::world::{CLUSTERS, MANAGER};

pub type Tally = BTreeMap<String, usize>;

/// If the schedules led to none of one of these, they would prove little.
pub const HARD_CASES: [&str; 15] = [
    "Fence: WorkerLost",
    "Fence: fenced",
    "Rerun: WorkerLost",
    "Rerun: two copies",
    "Wait: WorkerUnreachable",
    "EvictedOnWorker",
    "Preempted",
    "Unschedulable",
    "WorkerDrained",
    "adopted",
    "a group runs",
    "a Job resumes",
    "a Job has a rack",
    "a stray",
    "a new leader",
];
/// How soon a job with nothing wrong starts, whatever is wrong with others.
const PROMPTLY: Duration = Duration::from_secs(5);

/// The name of a Job or a group, and the number of an attempt.
type Attempt = (String, String);

#[derive(Default)]
pub struct Audit {
    on_lost: OnWorkerLost,
    calm_at: Duration,
    /// Each attempt and cluster that has been stored at home as a placement.
    placements: BTreeSet<(Attempt, String)>,
    started: BTreeSet<Attempt>,
    /// The attempts that may be stopped, for a cause that the manual lists.
    doomed: BTreeSet<Attempt>,
    /// The jobs that their owners or an administrator have had deleted.
    deleted: BTreeSet<String>,
    /// The jobs that have been given up on a worker that was out of reach.
    given_up: BTreeSet<String>,
    /// The name and index of each piece of work that has been done.
    done: BTreeSet<(String, u64)>,
    /// The UIDs of the Workloads of the job that every worker refuses.
    hopeless: BTreeSet<String>,
    was_restored: bool,
    /// The jobs whose progress may have been lost in the restore.
    forgotten: BTreeSet<String>,
    /// A manager that knew nothing of a restore could not see a worker, where any job may have been.
    pub is_blind: bool,
    /// Each thing that was counted, with what it happened to.
    happenings: BTreeSet<(String, String)>,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn condition<'a>(object: &'a Value, type_: &str) -> Option<&'a Value> {
    let conditions = object["status"]["conditions"].as_array()?;
    conditions.iter().find(|each| each["type"] == type_ && each["status"] == "True")
}

pub fn has_ended(job: &Value) -> bool {
    let has_phase = job["status"]["phase"] == "Succeeded" || job["status"]["phase"] == "Failed";
    has_phase || condition(job, "Complete").or(condition(job, "Failed")).is_some()
}

fn is_copy(object: &Value) -> bool {
    object["metadata"]["labels"][keys::ORIGIN].is_string()
}

/// The name of the Job or the group that a job, a pod or a Workload belongs to.
fn job_of(object: &Value) -> String {
    let name = text(&object["metadata"]["name"]);
    let of_workload = name
        .strip_prefix("job-")
        .filter(|_| object["spec"]["podSets"].is_array())
        .and_then(|it| it.rsplit_once('-'));
    of_workload.map_or(name, |(job, _)| job).split('.').next().unwrap().into()
}

fn attempt_of(copy: &Value) -> Attempt {
    (job_of(copy), text(&copy["metadata"]["annotations"][keys::ATTEMPT]).into())
}

impl Audit {
    pub fn new(on_lost: OnWorkerLost, calm_at: Duration) -> Self {
        Self { on_lost, calm_at, ..Self::default() }
    }

    pub fn count(&mut self, what: &str, subject: impl ToString) {
        self.happenings
            .extend([what.into(), format!("{:?}: {what}", self.on_lost)].map(|it| (it, subject.to_string())));
    }

    pub fn change(&mut self, cluster: usize, Entry { object, value, .. }: &Entry) {
        match object.kind {
            Kind::WORKLOAD if object.key.name().contains(HOPELESS) => {
                self.hopeless.insert(text(&value["metadata"]["uid"]).into());
            }
            Kind::WORKLOAD => {
                let preemptor = text(&value["status"]["preemptedBy"]);
                assert!(!self.hopeless.contains(preemptor), "{object} is evicted for a job that cannot run");
                if cluster == MANAGER { self.home_workload(value) } else { self.offer(value) }
            }
            Kind::JOB | Kind::POD if cluster == MANAGER => self.home_job(value),
            _ => {}
        }
    }

    fn home_job(&mut self, job: &Value) {
        let name = text(&job["metadata"]["name"]);
        self.deleted.extend(is_deleting(job).then(|| job_of(job)));
        if has_ended(job) {
            let last = job["spec"]["completions"].as_u64().unwrap_or(1) - 1;
            let ending = text(&job["metadata"]["annotations"][ENDING]);
            let is_true = condition(job, ending).is_some() || job["status"]["phase"] == "Succeeded";
            assert!(self.done.contains(&(name.into(), last)) && is_true, "{name} has a false result");
            self.count("finished", name);
        }
    }

    fn home_workload(&mut self, workload: &Value) {
        let (job, placement) = (job_of(workload), &workload["status"]["placement"]);
        let Some(worker) = placement["cluster"].as_str() else { return };
        let attempt = (job.clone(), placement.get("adopted").unwrap_or(placement)["attempt"].to_string());
        self.placements.insert((attempt.clone(), worker.into()));
        for (what, holds) in [
            ("adopted", placement["adopted"].is_object()),
            ("WorkerUnreachable", condition(workload, "WorkerUnreachable").is_some()),
        ] {
            holds.then(|| self.count(what, &job));
        }
        let evicted = condition(workload, "Evicted").map(|evicted| text(&evicted["reason"]));
        let Some(cause) = placement["setback"].as_str().or(evicted) else { return };
        assert!(cause != "WorkerLost" || self.on_lost != OnWorkerLost::Wait, "{job} was given up");
        self.count(cause, format!("{attempt:?}"));
        self.given_up.extend((cause == "WorkerLost").then_some(job));
        let is_listed = ["Preempted", "WorkerDrained", "Unschedulable", "WorkerLost"].contains(&cause);
        self.doomed.extend((is_listed || !self.started.contains(&attempt)).then_some(attempt));
    }

    fn offer(&mut self, offer: &Value) {
        let evicted = condition(offer, "Evicted").map_or("", |evicted| text(&evicted["reason"]));
        let is_fenced =
            evicted == "DeactivatedDueToManagerLeaseLapsed" && self.on_lost == OnWorkerLost::Fence;
        if is_fenced {
            self.count("fenced", &offer["metadata"]["uid"]);
        }
        self.doomed.extend(
            (is_fenced || ["Preempted", "NodeFailures"].contains(&evicted)).then(|| attempt_of(offer)),
        );
        if offer["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"].is_object() {
            self.count("a Job has a rack", job_of(offer));
        }
    }

    /// A job that is leaving a worker already keeps its first cause when that worker's timeout passes.
    pub fn is_out_of_reach(&mut self, worker: &str) {
        let is_leaving =
            |attempt @ (job, _): &Attempt| self.doomed.contains(attempt) || self.deleted.contains(job);
        let there = self.placements.iter().filter(|(attempt, at)| at == worker && is_leaving(attempt));
        let jobs = Vec::from_iter(there.map(|((job, _), _)| job.clone()));
        self.given_up.extend(jobs.into_iter().filter(|_| self.on_lost != OnWorkerLost::Wait));
    }

    /// How far a job had come when it was stopped is recorded only at home.
    pub fn restore(&mut self) {
        self.was_restored = true;
        self.forgotten.extend(self.doomed.intersection(&self.started).map(|(job, _)| job.clone()));
    }

    pub fn run_starts<'a>(&mut self, new: &Run, mut running: impl Iterator<Item = &'a Run>, now: Duration) {
        if !is_copy(&new.job) {
            return;
        }
        let (name, job) = (text(&new.job["metadata"]["name"]), job_of(&new.job));
        let placement = (attempt_of(&new.job), CLUSTERS[new.cluster].to_owned());
        assert!(self.placements.contains(&placement), "{placement:?} starts, and was never stored");
        self.started.insert(placement.0.clone());
        assert!(
            name != HEALTHY || now < self.calm_at + PROMPTLY,
            "a healthy namespace's job starts only at {now:?}"
        );
        // What a job did while its worker was out of reach is not known at home, and a restore undoes deletions.
        let is_excused = self.is_blind || self.was_restored && self.deleted.contains(&job);
        let is_repeated = self.done.contains(&(name.into(), new.index));
        assert!(
            !is_repeated || is_excused || self.given_up.contains(&job) || self.forgotten.contains(&job),
            "{placement:?} repeats finished work"
        );
        if running.any(|other| other.job["metadata"]["name"] == name) {
            let may_run_twice = self.on_lost == OnWorkerLost::Rerun && self.given_up.contains(&job);
            assert!(may_run_twice || is_excused, "{placement:?} starts beside another copy");
            self.count("two copies", format!("{placement:?}"));
        }
        if name != job {
            self.count("a group runs", &job);
        }
        if new.index > 0 && new.job["metadata"]["annotations"][keys::RESUME_FROM].is_string() {
            self.count("a Job resumes", &job);
        }
    }

    pub fn run_is_stopped(&mut self, Run { job, .. }: &Run) {
        let attempt @ (name, _) = &attempt_of(job);
        let has_cause = self.doomed.contains(attempt) || self.deleted.contains(name) || self.is_blind;
        assert!(has_cause || !is_copy(job), "{attempt:?} is stopped for no cause that the manual lists");
    }

    pub fn work_is_done(&mut self, run: &Run) {
        self.done.insert((text(&run.job["metadata"]["name"]).into(), run.index));
    }

    /// An administrator has a stray deleted.
    pub fn stray(&mut self, job: &str) {
        assert!(
            self.was_restored || self.given_up.contains(job),
            "{job} is a stray, though nothing was lost"
        );
        self.count("a stray", job);
        self.deleted.insert(job.into());
    }

    /// Whatever keeps the run from being over.
    pub fn loose_ends(servers: &[Server]) -> Vec<String> {
        let each = servers.iter().enumerate().flat_map(|(cluster, server)| {
            let kinds = [Kind::JOB, Kind::POD, Kind::WORKLOAD].into_iter();
            let objects = kinds.flat_map(|kind| server.all(kind).map(move |it| (kind, it.1)));
            objects.filter(move |(_, object)| cluster == MANAGER || is_copy(object)).map(|(kind, object)| {
                format!("{}: {kind} {} {}", server.name, object["metadata"]["name"], object["status"])
            })
        });
        each.collect()
    }

    pub fn tally(&self) -> Tally {
        let mut tally = Tally::new();
        self.happenings.iter().for_each(|(what, _)| *tally.entry(what.clone()).or_default() += 1);
        tally
    }
}
