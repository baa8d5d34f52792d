//! A worker's Job controller, kubelets and garbage collector.

use std::time::Duration;

use roadstead_api::time::Time;
use serde_json::{Value, json};

use super::audit::{has_ended, text};
use super::scenario::{ENDING, STUCK_ON, WORK_SECONDS};
use super::server::{FOREGROUND, finalizers, is_deleting};
use super::world::{CLUSTERS, Event, World};
use crate::cluster::{Action, Key, Kind};
use crate::fleet::UNBOUND_POD;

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
            job.as_ref().filter(|it| it["spec"]["suspend"] != true && !is_deleting(it) && !has_ended(it));
        let is_stuck = |job: &&Value| job["metadata"]["annotations"][STUCK_ON] == CLUSTERS[cluster];
        self.show_stuck_pod(cluster, key, wanted.filter(is_stuck));
        let (slot, wanted) = ((cluster, key.clone()), wanted.filter(|job| !is_stuck(job)));
        match (self.pods.get(&slot).map(|pods| (pods.stopping, pods.until <= self.now)), wanted) {
            (None, Some(job)) => self.start_pods(slot, job),
            (Some(_), Some(job)) if job["metadata"]["uid"] != self.pods[&slot].job["metadata"]["uid"] => {
                self.start_pods(slot, job)
            }
            (Some((false, true)), Some(job)) => {
                self.audit.work_is_done(&self.pods.remove(&slot).unwrap());
                let end = json!([{"type": job["metadata"]["annotations"][ENDING], "status": "True"}]);
                self.report_pods(&slot, json!({"active": null, "ready": null, "conditions": end}));
            }
            (Some((false, _)), None) => {
                let allowed =
                    &self.pods[&slot].job["spec"]["template"]["spec"]["terminationGracePeriodSeconds"];
                let grace = Duration::from_secs(allowed.as_u64().unwrap()).mul_f64(self.dice.f64().sqrt());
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

    fn show_stuck_pod(&mut self, cluster: usize, key: &Key, job: Option<&Value>) {
        let pod = |job: &Value| {
            let status = json!({"conditions": [{"reason": "Unschedulable"}]});
            Action::Create(json!({"metadata": job["spec"]["template"]["metadata"], "status": status}))
        };
        drop(self.write(cluster, &key.of(UNBOUND_POD), job.map_or(Action::Delete(json!({})), pod), None));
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
