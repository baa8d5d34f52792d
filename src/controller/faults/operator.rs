//! A worker's Job controller, kubelets and garbage collector.

use std::time::Duration;

use roadstead_api::time::Time;
use serde_json::{Value, json};

use super::audit::{is_complete, text};
use super::scenario::{GRACE_SECONDS, WORK_SECONDS};
use super::server::{FOREGROUND, finalizers, is_deleting};
use super::world::{Event, World};
use crate::cluster::{Action, Key, Kind};

/// Those of one Job, from their start until the last has gone.
pub struct Pods {
    pub cluster: usize,
    pub job: Value,
    /// When they will have done their work, or else have obeyed a signal to stop.
    until: Duration,
    stopping: bool,
}

impl World<'_> {
    /// Looks after the Job of this name, and what it leaves behind.
    pub fn operate(&mut self, cluster: usize, key: &Key) {
        let job = self.servers[cluster].get(&key.of(Kind::JOB)).cloned();
        let wanted =
            job.as_ref().filter(|it| it["spec"]["suspend"] != true && !is_deleting(it) && !is_complete(it));
        let slot = (cluster, key.clone());
        match (self.pods.get(&slot).map(|pods| (pods.stopping, pods.until <= self.now)), wanted) {
            (None, Some(job)) => self.start_pods(slot, job),
            (Some((false, true)), Some(_)) => {
                self.pods.remove(&slot);
                let complete = json!([{"type": "Complete", "status": "True"}]);
                self.report_pods(
                    &slot,
                    json!({"active": null, "ready": null, "succeeded": 1, "conditions": complete}),
                );
            }
            (Some((false, _)), None) => {
                let grace = self.up_to(GRACE_SECONDS * 1000);
                self.pods
                    .entry(slot.clone())
                    .and_modify(|it| (it.stopping, it.until) = (true, self.now + grace));
                self.schedule(grace, Event::Operate(cluster, key.clone()));
                self.report_pods(&slot, json!({"active": null, "ready": null}));
            }
            (Some((true, true)), _) => {
                self.pods.remove(&slot);
                return self.operate(cluster, key);
            }
            _ => {}
        }
        self.collect_garbage(cluster, key, job.as_ref());
    }

    fn start_pods(&mut self, slot: (usize, Key), job: &Value) {
        let work = Duration::from_secs(text(&job["metadata"]["annotations"][WORK_SECONDS]).parse().unwrap());
        let pods = Pods { cluster: slot.0, job: job.clone(), until: self.now + work, stopping: false };
        self.audit.pods_start(&pods, self.pods.values());
        self.pods.insert(slot.clone(), pods);
        self.schedule(work, Event::Operate(slot.0, slot.1.clone()));
        self.report_pods(
            &slot,
            json!({"active": 1, "ready": 1, "startTime": Time::from(self.clock(slot.0).time)}),
        );
    }

    fn report_pods(&mut self, (cluster, key): &(usize, Key), status: Value) {
        drop(self.write(*cluster, &key.of(Kind::JOB), Action::Merge(json!({"status": status})), None));
    }

    pub fn collect_garbage(&mut self, cluster: usize, key: &Key, job: Option<&Value>) {
        let lives = |uid: &Value| job.is_some_and(|job| job["metadata"]["uid"] == *uid && !is_deleting(job));
        let is_orphaned = |owner: &Value| owner["name"] == key.name() && !lives(&owner["uid"]);
        let workloads = self.servers[cluster].all(Kind::WORKLOAD);
        let orphans =
            workloads.filter(|(_, workload)| is_orphaned(&workload["metadata"]["ownerReferences"][0]));
        for workload in orphans.map(|(key, _)| key.of(Kind::WORKLOAD)).collect::<Vec<_>>() {
            drop(self.write(cluster, &workload, Action::Delete(json!({})), None));
        }
        let waits = job.is_some_and(|job| finalizers(job).contains(&json!(FOREGROUND)));
        if waits && !self.pods.contains_key(&(cluster, key.clone())) {
            let done = Action::Merge(json!({"metadata": {"finalizers": null}}));
            drop(self.write(cluster, &key.of(Kind::JOB), done, None));
        }
    }
}
