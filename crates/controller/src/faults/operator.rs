//! A cluster's Job controller, kubelets and garbage collector.

use std::time::Duration;

use roadstead_api::time::Time;
use roadstead_model::cluster::{Action, Kind, ObjectRef};
use serde_json::{Value, json};

use super::audit::{condition, has_ended, text};
use super::manifests::{ENDING, STUCK_ON, WORK_SECONDS};
use super::server::{FOREGROUND, KUBELET, finalizers, is_deleting};
use super::world::{CLUSTERS, Event, World};
use crate::multikueue::UNBOUND_POD;

/// A Job or a pod in one cluster.
pub type Slot = (usize, ObjectRef);

/// A pod that runs, from its start until it has gone.
pub struct Run {
    pub cluster: usize,
    /// The Job that it is for, or itself.
    pub job: Value,
    pub index: u64,
    /// When it will have done its work, or else have obeyed a signal to stop.
    until: Duration,
    stopping: bool,
}

fn is_free_to_run(job: &&Value) -> bool {
    let spec = &job["spec"];
    let is_held =
        spec["suspend"] == true || spec["managedBy"].is_string() || spec["schedulingGates"][0].is_object();
    !is_held && !is_deleting(job) && !has_ended(job) && condition(job, "TerminationTarget").is_none()
}

/// The Job controller goes by the status alone to know what is left to do.
fn finished_indexes(job: &Value) -> u64 {
    text(&job["status"]["completedIndexes"]).split_terminator(',').count() as u64
}

impl World<'_> {
    /// Looks after the Job or the pod of this name, and what it leaves behind.
    pub fn operate(&mut self, slot: &Slot) {
        let (cluster, object) = slot;
        let job = self.servers[*cluster].get(object).cloned();
        let is_stuck = |job: &&Value| job["metadata"]["annotations"][STUCK_ON] == CLUSTERS[*cluster];
        let wanted = job.as_ref().filter(is_free_to_run);
        self.show_stuck_pod(slot, wanted.filter(is_stuck));
        let wanted = wanted.filter(|job| !is_stuck(job));
        let is_its = |job: &&Value| {
            self.runs.get(slot).is_some_and(|it| it.job["metadata"]["uid"] == job["metadata"]["uid"])
        };
        match (self.runs.get(slot).map(|run| (run.stopping, run.until <= self.now)), wanted.filter(is_its)) {
            (None, _) => wanted.into_iter().for_each(|job| self.start_run(slot, job)),
            (Some((false, true)), Some(job)) => self.finish_run(slot, job),
            (Some((false, _)), None) => self.stop_run(slot),
            (Some((true, true)), _) => {
                self.runs.remove(slot);
                return self.operate(slot);
            }
            _ => {}
        }
        self.collect_garbage(slot);
    }

    fn show_stuck_pod(&mut self, (cluster, object): &Slot, job: Option<&Value>) {
        let pod = |job: &Value| {
            let status = json!({"conditions": [{"reason": "Unschedulable"}]});
            Action::Create(json!({"metadata": job["spec"]["template"]["metadata"], "status": status}))
        };
        drop(self.write(
            *cluster,
            &object.key.of(UNBOUND_POD),
            job.map_or(Action::Delete(json!({})), pod),
            None,
        ));
    }

    fn start_run(&mut self, slot @ (cluster, object): &Slot, job: &Value) {
        let work = Duration::from_secs(text(&job["metadata"]["annotations"][WORK_SECONDS]).parse().unwrap());
        let (index, until) = (finished_indexes(job), self.now + work);
        let run = Run { cluster: *cluster, job: job.clone(), index, until, stopping: false };
        self.audit.run_starts(&run, self.runs.values(), self.now);
        self.runs.insert(slot.clone(), run);
        self.schedule(work, Event::Operate(slot.clone()));
        let status = match object.kind {
            Kind::POD => json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}),
            _ => json!({"active": 1, "ready": 1, "startTime": Time::from(self.clock(*cluster).time)}),
        };
        self.report_status(slot, status);
    }

    fn finish_run(&mut self, slot: &Slot, job: &Value) {
        let run = self.runs.remove(slot).unwrap();
        self.audit.work_is_done(&run);
        if slot.1.kind == Kind::POD {
            return self.report_status(slot, json!({"phase": "Succeeded", "conditions": []}));
        }
        let (mut status, done) = (json!({"active": null, "ready": null}), run.index + 1);
        if job["spec"]["completionMode"] == "Indexed" {
            status["completedIndexes"] = Vec::from_iter((0..done).map(|it| it.to_string())).join(",").into();
            status["succeeded"] = done.into();
        }
        if done >= job["spec"]["completions"].as_u64().unwrap_or(1) {
            status["conditions"] =
                json!([{"type": job["metadata"]["annotations"][ENDING], "status": "True"}]);
        }
        self.report_status(slot, status);
    }

    fn stop_run(&mut self, slot: &Slot) {
        let (luck, run) = (self.dice.f64().sqrt(), self.runs.get_mut(slot).unwrap());
        let spec = run.job["spec"].pointer("/template/spec").unwrap_or(&run.job["spec"]);
        let grace =
            Duration::from_secs(spec["terminationGracePeriodSeconds"].as_u64().unwrap()).mul_f64(luck);
        (run.stopping, run.until) = (true, self.now + grace);
        self.audit.run_is_stopped(run);
        self.schedule(grace, Event::Operate(slot.clone()));
        if slot.1.kind == Kind::JOB {
            self.report_status(slot, json!({"active": null, "ready": null}));
        }
    }

    fn report_status(&mut self, (cluster, object): &Slot, status: Value) {
        drop(self.write(*cluster, object, Action::Merge(json!({"status": status})), None));
    }

    fn collect_garbage(&mut self, slot @ (cluster, object): &Slot) {
        let server = &self.servers[*cluster];
        let lives = |owner: &Value| {
            let kind = [Kind::JOB, Kind::POD].into_iter().find(|it| owner["kind"] == it.name);
            let found = kind.map(|kind| server.get(&object.key.sibling(text(&owner["name"])).of(kind)));
            let waits_for_dependents = |it: &Value| finalizers(it).contains(&json!(FOREGROUND));
            found.is_none_or(|it| {
                it.is_some_and(|it| it["metadata"]["uid"] == owner["uid"] && !waits_for_dependents(it))
            })
        };
        let is_orphaned = |workload: &Value| {
            let owners = workload["metadata"]["ownerReferences"].as_array().map_or(&[][..], Vec::as_slice);
            owners.iter().any(|it| it["name"] == object.key.name()) && !owners.iter().any(lives)
        };
        let orphans = server.all(Kind::WORKLOAD).filter(|(_, it)| is_orphaned(it));
        let orphans = Vec::from_iter(orphans.map(|(key, _)| key.of(Kind::WORKLOAD)));
        let stopped = server.get(object).filter(|it| is_deleting(it) && !self.runs.contains_key(slot));
        let left = stopped.map(|it| {
            Value::from_iter(finalizers(it).into_iter().filter(|it| it != FOREGROUND && it != KUBELET))
        });
        for workload in orphans {
            drop(self.write(*cluster, &workload, Action::Delete(json!({})), None));
        }
        if let Some(left) = left {
            drop(self.write(
                *cluster,
                object,
                Action::Merge(json!({"metadata": {"finalizers": left}})),
                None,
            ));
        }
    }
}
