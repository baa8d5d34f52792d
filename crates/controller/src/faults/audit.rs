//! Checks the manual's promises during a run, and counts the cases that the run has reached.
//!
//! A copy starts only where its placement was stored. A job never runs twice at once, never repeats finished work, and
//! is stopped only for a cause that the manual lists. An elastic job is never larger than its quota in either cluster.
//! The audit's state records the exceptions that the manual allows.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use roadstead_api::keys;
use roadstead_api::policy::OnWorkerLost;
use roadstead_model::cluster::{Action, Kind, ObjectRef, Request};
use serde_json::Value;

use super::manifests::{ALWAYS_REFUSED, HEALTHY, RESULT};
use super::operator::{JobRef, RunningPod};
use super::server::{LogEntry, Server, is_deleting};
use super::world::{CLUSTERS, MANAGER};

pub type Counts = BTreeMap<String, usize>;

/// The default seeds have to reach each of these cases, or they would prove little.
pub const HARD_CASES: [&str; 17] = [
    "a copy grows",
    "a copy shrinks",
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
/// How soon a job with nothing wrong has to start, whatever is wrong with others.
const HEALTHY_START_LIMIT: Duration = Duration::from_secs(5);
pub const MINUTE: Duration = Duration::from_secs(60);
/// How long the manager may take to act on a refusal.
const REACTION_TIME: Duration = Duration::from_secs(5);
/// A backoff allows 8 in its first minute, and an object may have writes for several purposes that fail.
const MAX_FAILURES_PER_MINUTE: usize = 40;
/// For how many minutes the writes for the always-refused job are counted, once the faults have settled.
pub const MINUTES_WATCHED: u32 = 3;
const MAX_REFUSED_JOB_WRITES: usize = 4 * MINUTES_WATCHED as usize;

/// The name of a Job or a group, and the number of an attempt.
type Attempt = (String, String);

#[derive(Default)]
pub struct Audit {
    on_lost: OnWorkerLost,
    settled_at: Duration,
    /// Each attempt and cluster that has been stored at home as a placement.
    placements: BTreeSet<(Attempt, String)>,
    started: BTreeSet<Attempt>,
    /// The attempts that may be stopped, for a cause that the manual lists.
    stoppable: BTreeSet<Attempt>,
    /// The parallelism of each job at home.
    sizes: BTreeMap<String, Option<u64>>,
    /// The most pods that a worker has admitted for each attempt.
    most_admitted: BTreeMap<Attempt, u64>,
    /// The jobs that their owners or an administrator have had deleted.
    deleted: BTreeSet<String>,
    /// The jobs that have been given up on an unreachable worker.
    given_up: BTreeSet<String>,
    /// The job's name and the index of each pod that has finished its work.
    finished: BTreeSet<(String, u64)>,
    /// The UIDs of the Workloads of the job that every worker refuses.
    always_refused: BTreeSet<String>,
    was_restored: bool,
    /// The jobs whose progress may have been lost in the restore.
    progress_lost: BTreeSet<String>,
    /// A worker was unreachable just after a restore, so the manager could not know which jobs ran there.
    pub was_restored_blind: bool,
    /// Each case that was reached, with the job or the object that reached it.
    cases: BTreeSet<(String, String)>,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn true_condition<'a>(object: &'a Value, type_: &str) -> Option<&'a Value> {
    let conditions = object["status"]["conditions"].as_array()?;
    conditions.iter().find(|condition| condition["type"] == type_ && condition["status"] == "True")
}

pub fn has_ended(job: &Value) -> bool {
    let has_phase = job["status"]["phase"] == "Succeeded" || job["status"]["phase"] == "Failed";
    has_phase || true_condition(job, "Complete").or(true_condition(job, "Failed")).is_some()
}

fn is_copy(object: &Value) -> bool {
    object["metadata"]["labels"][keys::ORIGIN].is_string()
}

/// Returns the name of the Job or the group that a job, a pod or a Workload belongs to.
fn job_of(object: &Value) -> String {
    let name = object["metadata"]["annotations"][keys::SLICE_NAME]
        .as_str()
        .unwrap_or(text(&object["metadata"]["name"]));
    let of_workload = name.strip_prefix("job-").filter(|_| object["spec"]["podSets"].is_array());
    let job = of_workload.and_then(|rest| rest.rsplit_once('-')).map_or(name, |(job, _hash)| job);
    job.split('.').next().unwrap().into()
}

fn attempt_of(copy: &Value) -> Attempt {
    (job_of(copy), text(&copy["metadata"]["annotations"][keys::ATTEMPT]).into())
}

/// Returns the count of a job's largest slice that is admitted.
fn admitted_pods(server: &Server, job: &str) -> Option<u64> {
    let is_admitted = |slice: &&Value| {
        true_condition(slice, "Admitted").is_some() && true_condition(slice, "Finished").is_none()
    };
    let slices = server.all(Kind::WORKLOAD).map(|(_, slice)| slice).filter(|slice| job_of(slice) == job);
    slices.filter(is_admitted).filter_map(|slice| slice["spec"]["podSets"][0]["count"].as_u64()).max()
}

/// Describes the jobs and Workloads at home, and the offers and copies on workers. A run is over when there are none.
pub fn leftovers(servers: &[Server]) -> Vec<String> {
    let mut lines = Vec::new();
    for (cluster, server) in servers.iter().enumerate() {
        for kind in [Kind::JOB, Kind::POD, Kind::WORKLOAD] {
            let left = server.all(kind).filter(|(_, object)| cluster == MANAGER || is_copy(object));
            lines.extend(
                left.map(|(key, object)| format!("{}: {kind} {key} {}", server.name, object["status"])),
            );
        }
    }
    lines
}

impl Audit {
    pub fn new(on_lost: OnWorkerLost, settled_at: Duration) -> Self {
        Self { on_lost, settled_at, ..Self::default() }
    }

    /// Counts a case once for each subject, both in all and under this run's `onWorkerLost`.
    pub fn count(&mut self, case: &str, subject: impl ToString) {
        self.cases.insert((case.into(), subject.to_string()));
        self.cases.insert((format!("{:?}: {case}", self.on_lost), subject.to_string()));
    }

    pub fn object_changed(&mut self, cluster: usize, LogEntry { object, value, .. }: &LogEntry) {
        match object.kind {
            Kind::WORKLOAD if object.key.name().contains(ALWAYS_REFUSED) => {
                self.always_refused.insert(text(&value["metadata"]["uid"]).into());
            }
            Kind::WORKLOAD => {
                let is_needless = self.always_refused.contains(text(&value["status"]["preemptedBy"]));
                assert!(!is_needless, "{object} is evicted for a job that cannot run");
                if cluster == MANAGER { self.home_workload_changed(value) } else { self.offer_changed(value) }
            }
            Kind::JOB | Kind::POD if cluster == MANAGER => self.home_job_changed(value),
            _ => {}
        }
    }

    fn home_job_changed(&mut self, job: &Value) {
        let name = text(&job["metadata"]["name"]);
        self.deleted.extend(is_deleting(job).then(|| job_of(job)));
        // An edit of a job that is still suspended queues it again, even if its copy has just started.
        let size = job["spec"]["parallelism"].as_u64();
        if self.sizes.insert(name.into(), size) != Some(size) && job["spec"]["suspend"] == true {
            let attempts = self.placements.iter().map(|(attempt, _)| attempt);
            self.stoppable.extend(attempts.filter(|(job, _)| job == name).cloned());
        }
        if has_ended(job) {
            let last = job["spec"]["completions"].as_u64().unwrap_or(1) - 1;
            let result = text(&job["metadata"]["annotations"][RESULT]);
            let is_right = true_condition(job, result).is_some() || job["status"]["phase"] == "Succeeded";
            assert!(self.finished.contains(&(name.into(), last)) && is_right, "{name} has a false result");
            self.count("finished", name);
        }
    }

    fn home_workload_changed(&mut self, workload: &Value) {
        let (job, placement) = (job_of(workload), &workload["status"]["placement"]);
        let Some(worker) = placement["cluster"].as_str() else { return };
        let attempt = (job.clone(), placement.get("adopted").unwrap_or(placement)["attempt"].to_string());
        self.placements.insert((attempt.clone(), worker.into()));
        if placement["adopted"].is_object()
            && workload["metadata"]["annotations"][keys::REPLACEMENT_FOR].is_null()
        {
            self.count("adopted", &job);
        }
        if true_condition(workload, "WorkerUnreachable").is_some() {
            self.count("WorkerUnreachable", &job);
        }
        let evicted = true_condition(workload, "Evicted").map(|evicted| text(&evicted["reason"]));
        let Some(cause) = placement["setback"].as_str().or(evicted) else { return };
        assert!(cause != "WorkerLost" || self.on_lost != OnWorkerLost::Wait, "{job} was given up");
        self.count(cause, format!("{attempt:?}"));
        self.given_up.extend((cause == "WorkerLost").then_some(job));
        let is_listed = ["Preempted", "WorkerDrained", "Unschedulable", "WorkerLost"].contains(&cause);
        self.stoppable.extend((is_listed || !self.started.contains(&attempt)).then_some(attempt));
    }

    fn offer_changed(&mut self, offer: &Value) {
        let evicted = true_condition(offer, "Evicted").map_or("", |evicted| text(&evicted["reason"]));
        if evicted == "DeactivatedDueToManagerLeaseLapsed" && self.on_lost == OnWorkerLost::Fence {
            self.count("fenced", &offer["metadata"]["uid"]);
            self.stoppable.insert(attempt_of(offer));
        } else if ["Preempted", "NodeFailures"].contains(&evicted) {
            self.stoppable.insert(attempt_of(offer));
        }
        if true_condition(offer, "Admitted").is_some() {
            let most = self.most_admitted.entry(attempt_of(offer)).or_default();
            *most = offer["spec"]["podSets"][0]["count"].as_u64().unwrap_or(0).max(*most);
        }
        if offer["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"].is_object() {
            self.count("a Job has a rack", job_of(offer));
        }
    }

    /// Counts the jobs that are leaving an unreachable worker as given up. Their status keeps its first cause, and
    /// would not show that the worker's timeout has passed.
    pub fn worker_unreachable(&mut self, worker: &str) {
        for (attempt @ (job, _), cluster) in &self.placements {
            let is_leaving = self.stoppable.contains(attempt) || self.deleted.contains(job);
            if cluster == worker && is_leaving && self.on_lost != OnWorkerLost::Wait {
                self.given_up.insert(job.clone());
            }
        }
    }

    /// Records a restore. The progress of a stopped job is stored only at home, so the restore may lose it.
    pub fn home_restored(&mut self) {
        self.was_restored = true;
        self.progress_lost.extend(self.stoppable.intersection(&self.started).map(|(job, _)| job.clone()));
    }

    pub fn pod_started(&mut self, pod: &RunningPod, running: &BTreeMap<JobRef, RunningPod>, now: Duration) {
        if !is_copy(&pod.job) {
            return;
        }
        let (name, job) = (text(&pod.job["metadata"]["name"]), job_of(&pod.job));
        let placement = (attempt_of(&pod.job), CLUSTERS[pod.cluster].to_owned());
        assert!(self.placements.contains(&placement), "{placement:?} starts, and was never stored");
        self.started.insert(placement.0.clone());
        let is_prompt = now < self.settled_at + HEALTHY_START_LIMIT;
        assert!(name != HEALTHY || is_prompt, "a healthy namespace's job starts only at {now:?}");
        // What a job did while its worker was unreachable is not known at home, and a restore undoes deletions.
        let is_excused = self.was_restored_blind || self.was_restored && self.deleted.contains(&job);
        let may_repeat = is_excused || self.given_up.contains(&job) || self.progress_lost.contains(&job);
        let is_repeated = self.finished.contains(&(name.into(), pod.index));
        assert!(!is_repeated || may_repeat, "{placement:?} repeats finished work");
        if running.values().any(|other| other.job["metadata"]["name"] == name) {
            let may_run_twice = self.on_lost == OnWorkerLost::Rerun && self.given_up.contains(&job);
            assert!(may_run_twice || is_excused, "{placement:?} starts beside another copy");
            self.count("two copies", format!("{placement:?}"));
        }
        if name != job {
            self.count("a group runs", &job);
        }
        if pod.index > 0 && pod.job["metadata"]["annotations"][keys::RESUME_FROM].is_string() {
            self.count("a Job resumes", &job);
        }
    }

    /// Checks that each running copy of an elastic Job is charged at home at its present size, and that its worker has
    /// admitted that size. The worker may have lowered its slice since, and then it keeps the other pods gated.
    pub fn check_sizes(&mut self, servers: &[Server], running: &BTreeMap<JobRef, RunningPod>) {
        for ((cluster, object), pod) in
            running.iter().filter(|((_, job), _)| job.key.name().starts_with("elastic"))
        {
            let is_same = |copy: &&Value| {
                copy["metadata"]["uid"] == pod.job["metadata"]["uid"]
                    && !is_deleting(copy)
                    && copy["spec"]["suspend"] != true
            };
            let Some(copy) = servers[*cluster].get(object).filter(is_same) else { continue };
            let (attempt @ (job, _), size) = (&attempt_of(copy), copy["spec"]["parallelism"].as_u64());
            let is_excused =
                self.was_restored || self.deleted.contains(job) || self.stoppable.contains(attempt);
            let quotas = [admitted_pods(&servers[MANAGER], job), self.most_admitted.get(attempt).copied()];
            assert!(
                is_excused || quotas.iter().all(|quota| size <= *quota),
                "{job} has {size:?} pods in {quotas:?}"
            );
            match size.cmp(&pod.job["spec"]["parallelism"].as_u64()) {
                Ordering::Greater => self.count("a copy grows", job),
                Ordering::Less => self.count("a copy shrinks", job),
                Ordering::Equal => {}
            }
        }
    }

    pub fn pod_stopped(&mut self, RunningPod { job, .. }: &RunningPod) {
        let attempt @ (name, _) = &attempt_of(job);
        let has_cause =
            self.stoppable.contains(attempt) || self.deleted.contains(name) || self.was_restored_blind;
        assert!(has_cause || !is_copy(job), "{attempt:?} is stopped for no cause that the manual lists");
    }

    pub fn pod_finished(&mut self, pod: &RunningPod) {
        self.finished.insert((text(&pod.job["metadata"]["name"]).into(), pod.index));
    }

    pub fn stray_deleted(&mut self, job: &str) {
        assert!(self.was_restored || self.given_up.contains(job), "{job} is a stray, and nothing was lost");
        self.count("a stray", job);
        self.deleted.insert(job.into());
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::new();
        self.cases.iter().for_each(|(case, _)| *counts.entry(case.clone()).or_default() += 1);
        counts
    }
}

/// Checks that failing requests back off, and that a job which every worker refuses costs few writes.
#[derive(Default)]
pub struct Budget {
    settled_at: Duration,
    /// When the failed requests of the last minute were sent, by connection and object.
    failures: HashMap<(usize, ObjectRef), Vec<Duration>>,
    /// When each connection first had the always-refused job refused, since the faults ended.
    refusals: HashMap<usize, Duration>,
    pub refused_job_writes: usize,
}

impl Budget {
    pub fn new(settled_at: Duration) -> Self {
        Self { settled_at, ..Self::default() }
    }

    pub fn count(&mut self, now: Duration, connection: usize, request: &Request, fails: bool) {
        let Request { target: object, action, .. } = request;
        if fails && object.kind != Kind::EVENT {
            let times = self.failures.entry((connection, object.clone())).or_default();
            times.retain(|at| now < *at + MINUTE);
            times.push(now);
            assert!(times.len() <= MAX_FAILURES_PER_MINUTE, "{object} is retried too often");
        }
        if !object.key.name().contains(ALWAYS_REFUSED) {
            return;
        }
        let creates_copy = object.kind == Kind::JOB && matches!(action, Action::Create(_));
        if fails && creates_copy && now + MINUTE > self.settled_at {
            self.refusals.entry(connection).or_insert(now);
        }
        // The manager needs an offer to each worker to find out that all refuse the job.
        let known = self.refusals.values().filter(|first| **first + REACTION_TIME < now).count();
        let watched = self.settled_at..self.settled_at + MINUTES_WATCHED * MINUTE;
        if known >= CLUSTERS.len() - 1 && watched.contains(&now) {
            self.refused_job_writes += 1;
            assert!(
                self.refused_job_writes <= MAX_REFUSED_JOB_WRITES,
                "a refused job costs too much: {action:?}"
            );
        }
    }
}
