//! What the clusters have reported of each job, in words, and whether that is what should have happened.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use roadstead_api::keys;
use roadstead_api::kueue::condition::{FINISHED, PREEMPTED, QUOTA_RESERVED};
use roadstead_controller::workloads::Workload;
use roadstead_model::cluster::{Key, Kind, Meta, Object};
use roadstead_sandbox::ray_job_of;
use serde_json::Value;

/// A job's name, and news of it.
type Line = (String, String);

#[derive(Default)]
pub struct Story {
    /// Each with its job, and with what tells it from an earlier time that the same happened.
    told: HashSet<(String, &'static str, String)>,
    /// The reason for each preemption, in order.
    preemptions: Vec<String>,
    /// The clusters in which each job has had pods.
    ran_in: BTreeMap<String, BTreeSet<String>>,
    pods_at_home: bool,
    /// The manager's Workloads on each worker. A finished job's copy stays for its logs, but these go.
    offers: HashSet<(String, Key)>,
}

impl Story {
    pub fn observe(&mut self, cluster: &str, home: bool, kind: Kind, object: Object) -> Option<Line> {
        let job = larger_job(&object.meta).or(object.meta.controller.as_ref().map(|owner| &*owner.name));
        let job = job.unwrap_or(object.meta.key.name()).to_owned();
        if !home && kind == Kind::WORKLOAD && object.meta.label(keys::ORIGIN).is_some() {
            self.offers.insert((cluster.into(), object.meta.key.clone()));
        }
        let status = || object.read::<Value>().map(|whole| whole["status"].clone()).unwrap_or_default();
        let mut occasion = String::new();
        let (chapter, news) = match kind {
            Kind::POD if home => {
                let whole: Value = object.read().ok()?;
                self.pods_at_home |= whole["spec"]["schedulingGates"].is_null();
                ("gated", "is held by a scheduling gate on each pod".into())
            }
            Kind::POD => {
                if larger_job(&object.meta).is_none() {
                    occasion = object.meta.controller.as_ref()?.uid.clone();
                }
                self.ran_in.entry(job.clone()).or_default().insert(cluster.into());
                (status()["phase"] == "Running").then(|| ("ran", "is running".into()))?
            }
            Kind::JOB if home => {
                let status = status();
                let ended = |type_| {
                    status["conditions"]
                        .as_array()
                        .into_iter()
                        .flatten()
                        .any(|each| each["type"] == type_ && each["status"] == "True")
                };
                let success = ended("Complete")
                    .then(|| ("completed", format!("is complete: {} pods succeeded", status["succeeded"])));
                success.or(ended("Failed").then(|| ("failed", "has failed".into())))?
            }
            Kind::WORKLOAD if home => {
                let workload: Workload = object.into_stored().ok()?;
                occasion = workload.status.attempt().to_string();
                let news = end_news(&workload).or_else(|| self.preemption_news(&job, &workload));
                news.or_else(|| admission_news(&workload))?
            }
            _ => return None,
        };
        if ["waited", "completed", "failed"].contains(&chapter) {
            occasion.clear();
        }
        self.told.insert((job.clone(), chapter, occasion)).then_some((job, news))
    }

    fn preemption_news(
        &mut self,
        job: &str,
        Workload { status, .. }: &Workload,
    ) -> Option<(&'static str, String)> {
        let preempted = status.conditions.holding(PREEMPTED)?;
        if !self.told.contains(&(job.into(), "preempted", status.attempt().to_string())) {
            self.preemptions.push(preempted.reason.clone());
        }
        Some(("preempted", format!("is told: {}", preempted.message)))
    }

    pub fn forget(&mut self, cluster: &str, kind: Kind, key: &Key) -> Option<Line> {
        if kind == Kind::WORKLOAD {
            self.offers.remove(&(cluster.into(), key.clone()));
        }
        (kind == Kind::JOB).then(|| (key.name().into(), "is cleaned up".into()))
    }

    pub fn count(&self, chapter: &str) -> usize {
        self.told.iter().filter(|(_, told, _)| *told == chapter).count()
    }

    pub fn is_over(&self, submitted: usize) -> bool {
        self.count("completed") + self.count("failed") == submitted && self.offers.is_empty()
    }

    pub fn verdict(&self, submitted: usize) -> Result<String, &'static str> {
        let workers: BTreeSet<_> = self.ran_in.values().flatten().collect();
        let faults = [
            (self.count("completed") < submitted, "a job failed"),
            (self.pods_at_home, "a pod was let run on the manager"),
            (self.ran_in.len() < submitted, "a job finished without running"),
            (self.ran_in.values().any(|clusters| clusters.len() > 1), "a job ran on two workers"),
            (workers.len() < 2, "only one worker was used"),
            (self.count("waited") == 0, "no job had to wait for quota"),
        ];
        match faults.into_iter().find(|(happened, _)| *happened) {
            Some((_, fault)) => Err(fault),
            None => Ok(format!(
                "All {} jobs finished, and {} of them had to wait for quota. Each ran once, on one of {} \
                 workers.",
                submitted,
                self.count("waited"),
                workers.len()
            )),
        }
    }

    pub fn preemption_verdict(&self) -> Result<&'static str, String> {
        if self.preemptions != ["InCohortReclamation", "InClusterQueue"] {
            return Err(format!(
                "expected one reclaim and one preemption by priority, but saw {:?}",
                self.preemptions
            ));
        }
        if self.pods_at_home {
            return Err("a pod was let run on the manager".into());
        }
        Ok("One job gave back what it had borrowed, and one made way for a higher priority. Both run again.")
    }
}

/// The RayJob or group that a pod is part of.
fn larger_job(meta: &Meta) -> Option<&str> {
    ray_job_of(meta).or(meta.label(keys::GROUP_NAME))
}

/// A Job tells of its own end.
fn end_news(Workload { meta, status, .. }: &Workload) -> Option<(&'static str, String)> {
    let is_of_a_job = meta.controller.as_ref().is_some_and(|owner| owner.is_a(Kind::JOB));
    let finished = status.conditions.holding(FINISHED).filter(|_| !is_of_a_job)?;
    Some((
        if finished.reason == "Succeeded" { "completed" } else { "failed" },
        format!("has ended: {}", finished.message),
    ))
}

fn admission_news(Workload { status, .. }: &Workload) -> Option<(&'static str, String)> {
    if let Some((admission, cluster)) = status.reservation().zip(status.placed_on()) {
        return Some((
            "placed",
            format!("is admitted by {}, and placed on {cluster}", admission.cluster_queue),
        ));
    }
    let waiting =
        status.conditions.get(QUOTA_RESERVED).filter(|condition| condition.reason == "WaitingForQuota")?;
    Some((
        "waited",
        format!(
            "waits: {}",
            waiting.message.split_once(": ").map_or(&*waiting.message, |(_, detail)| detail)
        ),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn story(ran_in: [&[&str]; 2], chapters: &[(&str, &'static str)]) -> Story {
        let clusters = |names: &[&str]| names.iter().map(ToString::to_string).collect();
        Story {
            ran_in: [("a".into(), clusters(ran_in[0])), ("b".into(), clusters(ran_in[1]))].into(),
            told: chapters.iter().map(|(job, chapter)| (job.to_string(), *chapter, String::new())).collect(),
            ..Story::default()
        }
    }

    #[test]
    fn the_verdict_is_good_only_if_the_jobs_did_as_promised() {
        let good = [("a", "completed"), ("b", "waited"), ("b", "completed")];
        assert!(story([&["east"], &["west"]], &good).verdict(2).is_ok());
        assert_eq!(story([&["east"], &["east"]], &good).verdict(2), Err("only one worker was used"));
        assert_eq!(story([&["east", "west"], &["west"]], &good).verdict(2), Err("a job ran on two workers"));
        assert_eq!(
            story([&["east"], &["west"]], &[("a", "completed"), ("b", "failed")]).verdict(2),
            Err("a job failed")
        );
    }

    #[test]
    fn a_preemption_too_many_spoils_the_verdict() {
        let mut story = Story {
            preemptions: vec!["InCohortReclamation".into(), "InClusterQueue".into()],
            ..Story::default()
        };
        assert!(story.preemption_verdict().is_ok());
        story.preemptions.push("InClusterQueue".into());
        assert!(story.preemption_verdict().is_err());
    }
}
