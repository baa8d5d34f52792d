//! Records what happens to each job in the demo, describes each step, and checks that the steps were the expected ones.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, ensure};
use roadstead_api::keys;
use roadstead_api::kueue::condition::{FINISHED, PREEMPTED, QUOTA_RESERVED};
use roadstead_controller::workloads::Workload;
use roadstead_model::cluster::{Key, Kind, Meta, Object};
use roadstead_sandbox::ray_job_of;
use serde_json::Value;

/// A job's name, and a message about the job.
type Line = (String, String);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Step {
    Gated,
    Waited,
    Placed,
    Ran,
    Preempted,
    Completed,
    Failed,
}

#[derive(Default)]
pub struct History {
    /// The steps already printed: the job, the step, and a value that tells repeats of the step apart.
    reported: HashSet<(String, Step, String)>,
    /// The reason for each preemption, in order.
    preemptions: Vec<String>,
    /// The clusters in which each job has had pods.
    ran_in: BTreeMap<String, BTreeSet<String>>,
    pod_ran_on_manager: bool,
    /// The manager's Workloads on each worker. They are deleted when a job finishes, while the job's copy stays.
    offers: HashSet<(String, Key)>,
}

impl History {
    pub fn observe(&mut self, cluster: &str, on_manager: bool, kind: Kind, object: Object) -> Option<Line> {
        let job = pod_parent(&object.meta).or(object.meta.controller.as_ref().map(|owner| &*owner.name));
        let job = job.unwrap_or(object.meta.key.name()).to_owned();
        if !on_manager && kind == Kind::WORKLOAD && object.meta.label(keys::ORIGIN).is_some() {
            self.offers.insert((cluster.into(), object.meta.key.clone()));
        }
        let status = || object.read::<Value>().map(|manifest| manifest["status"].clone()).unwrap_or_default();
        let mut occurrence = String::new();
        let (step, message) = match kind {
            Kind::POD if on_manager => {
                let manifest: Value = object.read().ok()?;
                self.pod_ran_on_manager |= manifest["spec"]["schedulingGates"].is_null();
                (Step::Gated, "is held by a scheduling gate on each pod".into())
            }
            Kind::POD => {
                if pod_parent(&object.meta).is_none() {
                    occurrence = object.meta.controller.as_ref()?.uid.clone();
                }
                self.ran_in.entry(job.clone()).or_default().insert(cluster.into());
                (status()["phase"] == "Running").then(|| (Step::Ran, "is running".into()))?
            }
            Kind::JOB if on_manager => {
                let status = status();
                let conditions = || status["conditions"].as_array().into_iter().flatten();
                let ended = |type_| conditions().any(|it| it["type"] == type_ && it["status"] == "True");
                let success = ended("Complete").then(|| {
                    (Step::Completed, format!("is complete: {} pods succeeded", status["succeeded"]))
                });
                success.or(ended("Failed").then(|| (Step::Failed, "has failed".into())))?
            }
            Kind::WORKLOAD if on_manager => {
                let workload: Workload = object.into_stored().ok()?;
                occurrence = workload.status.attempt().to_string();
                let message = finish_step(&workload).or_else(|| self.preemption_step(&job, &workload));
                message.or_else(|| admission_step(&workload))?
            }
            _ => return None,
        };
        if [Step::Waited, Step::Completed, Step::Failed].contains(&step) {
            occurrence.clear();
        }
        self.reported.insert((job.clone(), step, occurrence)).then_some((job, message))
    }

    fn preemption_step(&mut self, job: &str, Workload { status, .. }: &Workload) -> Option<(Step, String)> {
        let preempted = status.conditions.get_if_true(PREEMPTED)?;
        if !self.reported.contains(&(job.into(), Step::Preempted, status.attempt().to_string())) {
            self.preemptions.push(preempted.reason.clone());
        }
        Some((Step::Preempted, format!("is told: {}", preempted.message)))
    }

    pub fn observe_deletion(&mut self, cluster: &str, kind: Kind, key: &Key) -> Option<Line> {
        if kind == Kind::WORKLOAD {
            self.offers.remove(&(cluster.into(), key.clone()));
        }
        (kind == Kind::JOB).then(|| (key.name().into(), "is cleaned up".into()))
    }

    pub fn count(&self, step: Step) -> usize {
        self.reported.iter().filter(|(_, reported, _)| *reported == step).count()
    }

    pub fn all_finished(&self, submitted: usize) -> bool {
        self.count(Step::Completed) + self.count(Step::Failed) == submitted && self.offers.is_empty()
    }

    pub fn check_queueing(&self, submitted: usize) -> Result<String> {
        let workers = BTreeSet::from_iter(self.ran_in.values().flatten()).len();
        let waited = self.count(Step::Waited);
        ensure!(self.count(Step::Completed) >= submitted, "a job failed");
        ensure!(!self.pod_ran_on_manager, "a pod was allowed to run on the manager");
        ensure!(self.ran_in.len() >= submitted, "a job finished without running");
        ensure!(self.ran_in.values().all(|clusters| clusters.len() <= 1), "a job ran on two workers");
        ensure!(workers >= 2, "only one worker was used");
        ensure!(waited > 0, "no job had to wait for quota");
        Ok(format!(
            "All {submitted} jobs finished, and {waited} of them had to wait for quota. Each ran once, on one of \
             {workers} workers."
        ))
    }

    pub fn check_preemptions(&self) -> Result<&'static str> {
        let (seen, expected) = (&self.preemptions, ["InCohortReclamation", "InClusterQueue"]);
        ensure!(*seen == expected, "expected one reclaim and one preemption by priority, but saw {seen:?}");
        ensure!(!self.pod_ran_on_manager, "a pod was allowed to run on the manager");
        Ok("One job gave back what it had borrowed, and one made way for a higher priority. Both run again.")
    }
}

/// Returns the name of the RayJob or pod group that a pod belongs to.
fn pod_parent(meta: &Meta) -> Option<&str> {
    ray_job_of(meta).or(meta.label(keys::GROUP_NAME))
}

/// Describes the end of a Workload, unless it is a Job's, whose own status is reported instead.
fn finish_step(Workload { meta, status, .. }: &Workload) -> Option<(Step, String)> {
    let is_of_a_job = meta.controller.as_ref().is_some_and(|owner| owner.is_a(Kind::JOB));
    let finished = status.conditions.get_if_true(FINISHED).filter(|_| !is_of_a_job)?;
    let step = if finished.reason == "Succeeded" { Step::Completed } else { Step::Failed };
    Some((step, format!("has ended: {}", finished.message)))
}

fn admission_step(Workload { status, .. }: &Workload) -> Option<(Step, String)> {
    if let Some((admission, cluster)) = status.reservation().zip(status.placed_on()) {
        let queue = &admission.cluster_queue;
        return Some((Step::Placed, format!("is admitted by {queue}, and placed on {cluster}")));
    }
    let waiting =
        status.conditions.get(QUOTA_RESERVED).filter(|condition| condition.reason == "WaitingForQuota")?;
    let detail = waiting.message.split_once(": ").map_or(&*waiting.message, |(_, detail)| detail);
    Some((Step::Waited, format!("waits: {detail}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(ran_in: [&[&str]; 2], steps: &[(&str, Step)]) -> History {
        let clusters = |names: &[&str]| names.iter().map(ToString::to_string).collect();
        History {
            ran_in: [("a".into(), clusters(ran_in[0])), ("b".into(), clusters(ran_in[1]))].into(),
            reported: steps.iter().map(|(job, step)| (job.to_string(), *step, String::new())).collect(),
            ..History::default()
        }
    }

    #[test]
    fn the_check_passes_only_if_each_job_completed_on_one_worker() {
        let good = [("a", Step::Completed), ("b", Step::Waited), ("b", Step::Completed)];
        assert!(history([&["east"], &["west"]], &good).check_queueing(2).is_ok());
        let failed = [("a", Step::Completed), ("b", Step::Failed)];
        let problem = |history: History| history.check_queueing(2).unwrap_err().to_string();
        assert_eq!(problem(history([&["east"], &["east"]], &good)), "only one worker was used");
        assert_eq!(problem(history([&["east", "west"], &["west"]], &good)), "a job ran on two workers");
        assert_eq!(problem(history([&["east"], &["west"]], &failed)), "a job failed");
    }

    #[test]
    fn an_extra_preemption_fails_the_check() {
        let mut history = History {
            preemptions: vec!["InCohortReclamation".into(), "InClusterQueue".into()],
            ..History::default()
        };
        assert!(history.check_preemptions().is_ok());
        history.preemptions.push("InClusterQueue".into());
        assert!(history.check_preemptions().is_err());
    }
}
