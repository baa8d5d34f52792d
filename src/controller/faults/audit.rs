//! What must never happen, what must hold in the end, and a count of what did happen.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::keys;
use roadstead_api::policy::OnWorkerLost;
use serde_json::Value;

use super::operator::Pods;
use super::scenario::ENDING;
use super::server::{Entry, Server};
use super::world::{CLUSTERS, MANAGER};
use crate::cluster::Kind;

pub type Tally = BTreeMap<String, usize>;

/// If the schedules led to none of one of these, they would prove little.
pub const HARD_CASES: [&str; 8] = [
    "Fence: WorkerLost",
    "Fence: fenced",
    "Fence: EvictedOnWorker",
    "Fence: Preempted",
    "Fence: Unschedulable",
    "Rerun: WorkerLost",
    "Rerun: two copies",
    "Wait: WorkerDrained",
];

#[derive(Default)]
pub struct Audit {
    on_lost: OnWorkerLost,
    /// Each job, attempt and cluster that has been stored at home as a placement.
    placements: BTreeSet<(String, String, String)>,
    /// The home jobs that have ended, each with the placements that there were by then.
    finished: BTreeMap<String, BTreeSet<(String, String, String)>>,
    /// The jobs of which some copy has done the work.
    done: BTreeSet<String>,
    /// Each thing that was counted, with what it happened to.
    happenings: BTreeSet<(String, String)>,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn condition<'a>(object: &'a Value, type_: &str) -> Option<&'a Value> {
    let conditions = object["status"]["conditions"].as_array()?;
    conditions.iter().find(|each| each["type"] == type_ && each["status"] == "True")
}

pub fn has_ended(job: &Value) -> bool {
    condition(job, "Complete").or(condition(job, "Failed")).is_some()
}

fn is_copy(object: &Value) -> bool {
    object["metadata"]["labels"][keys::ORIGIN].is_string()
}

impl Audit {
    pub fn new(on_lost: OnWorkerLost) -> Self {
        Self { on_lost, ..Self::default() }
    }

    fn count(&mut self, what: &str, subject: String) {
        self.happenings.insert((format!("{:?}: {what}", self.on_lost), subject));
    }

    pub fn change(&mut self, cluster: usize, Entry { object, value, .. }: &Entry) {
        let (placement, name) = (&value["status"]["placement"], object.key.name().to_owned());
        let evicted = condition(value, "Evicted").map(|evicted| text(&evicted["reason"]));
        if cluster != MANAGER {
            if evicted == Some("DeactivatedDueToManagerLeaseLapsed") {
                self.count("fenced", value["metadata"]["uid"].to_string());
            }
        } else if object.kind == Kind::JOB && has_ended(value) {
            let ending = text(&value["metadata"]["annotations"][ENDING]);
            assert!(
                self.done.contains(&name) && condition(value, ending).is_some(),
                "{name} has a false result"
            );
            self.count("finished", name.clone());
            self.finished.entry(name).or_insert_with(|| self.placements.clone());
        } else if let Some(worker) = placement["cluster"].as_str() {
            let (job, attempt) =
                (text(&value["metadata"]["ownerReferences"][0]["name"]), &placement["attempt"]);
            self.placements.insert((job.into(), attempt.to_string(), worker.into()));
            if let Some(cause) = placement["setback"].as_str().or(evicted) {
                assert!(cause != "WorkerLost" || self.on_lost != OnWorkerLost::Wait, "{job} was given up");
                self.count(cause, format!("{job} {attempt}"));
            }
        }
    }

    pub fn pods_start<'a>(&mut self, new: &Pods, mut running: impl Iterator<Item = &'a Pods>) {
        let metadata = &new.job["metadata"];
        let (job, attempt) = (text(&metadata["name"]), text(&metadata["annotations"][keys::ATTEMPT]));
        if !is_copy(&new.job) {
            return;
        }
        let placement = (job.to_owned(), attempt.to_owned(), CLUSTERS[new.cluster].to_owned());
        assert!(self.placements.contains(&placement), "{placement:?} starts, and was never stored");
        // A copy that was given up may do anything, unless it is fenced.
        let may_be_stale = self.on_lost == OnWorkerLost::Rerun;
        let is_late = |earlier: &BTreeSet<_>| !(may_be_stale && earlier.contains(&placement));
        assert!(!self.finished.get(job).is_some_and(is_late), "{placement:?} starts, and had finished");
        if running.any(|other| other.job["metadata"]["name"] == job) {
            assert!(may_be_stale, "{placement:?} starts beside another copy");
            self.count("two copies", format!("{job} {attempt}"));
        }
    }

    pub fn work_is_done(&mut self, pods: &Pods) {
        self.done.insert(text(&pods.job["metadata"]["name"]).into());
    }

    /// Whatever keeps the run from being over.
    pub fn loose_ends(servers: &[Server]) -> Vec<String> {
        let is_loose = |cluster, kind, object: &Value| match (cluster, kind) {
            (MANAGER, Kind::JOB) => !has_ended(object),
            (MANAGER, _) => condition(object, "Finished").is_none(),
            _ => is_copy(object),
        };
        let each = servers.iter().enumerate().flat_map(|(cluster, server)| {
            let objects = [Kind::JOB, Kind::WORKLOAD]
                .into_iter()
                .flat_map(|kind| server.all(kind).map(move |it| (kind, it.1)));
            objects.filter(move |(kind, object)| is_loose(cluster, *kind, object)).map(|(kind, object)| {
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
