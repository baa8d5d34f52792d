//! The two kinds of priority class, and which of them applies to a job.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use roadstead_api::keys;
use roadstead_api::kueue::PriorityClassRef;
use roadstead_model::cluster::{Change, Invalidation, Key, Kind, Lane, WorkQueue, Write};
use roadstead_model::messages::Reason;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Job;
use crate::workloads::{Scheduler, Workload};

#[derive(Default)]
pub struct Priorities {
    of_workloads: BTreeMap<Key, Class>,
    of_pods: BTreeMap<Key, Class>,

    /// The Workloads that have yet to take up such a value. A priority that is edited on a Workload alone
    /// differs from its class too, and is left be until then. After a restart every value is news, and only
    /// the annotation on the Workloads that we make tells the two apart.
    behind: HashSet<Key>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Class {
    value: i32,
    #[serde(default)]
    global_default: bool,
}

pub type Priority = (Option<PriorityClassRef>, i32);

impl Priorities {
    pub const KINDS: [Kind; 2] = [Kind::WORKLOAD_PRIORITY, Kind::POD_PRIORITY];

    pub fn observe(&mut self, kind: Kind, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        let classes =
            if kind == Kind::WORKLOAD_PRIORITY { &mut self.of_workloads } else { &mut self.of_pods };
        let key = change.key().clone();
        let old = match change {
            Change::Put(object) => classes.insert(key.clone(), object.read()?),
            Change::Gone(_) => classes.remove(&key),
        };
        if kind == Kind::WORKLOAD_PRIORITY
            && classes.get(&key).map(|new| new.value) != old.map(|old| old.value)
        {
            if key.name() == keys::DEFAULT_PRIORITY_CLASS {
                work_queue.invalidate(Invalidation::QueueRoutes);
            }
            work_queue.invalidate(Invalidation::PriorityClass(key));
        }
        Ok(())
    }

    /// Touches the Workloads whose class has a new value.
    pub fn refresh(&mut self, revalued: &BTreeSet<Key>, scheduler: &Scheduler, work_queue: &mut WorkQueue) {
        for workload in scheduler.workloads() {
            let class = workload.spec.priority_class_ref.as_ref();
            if class.is_some_and(|class| revalued.contains(class.name.as_str()))
                && self.other_value(workload).is_some()
            {
                self.behind.insert(workload.meta.key.clone());
                work_queue.enqueue(workload.meta.key.of(Kind::WORKLOAD));
            }
        }
    }

    /// Notes when a touched Workload has caught up with its class, or has gone.
    pub fn review(&mut self, key: &Key, scheduler: &Scheduler) {
        if self.behind.contains(key)
            && scheduler.workload(key).and_then(|each| self.other_value(each)).is_none()
        {
            self.behind.remove(key);
        }
    }

    pub fn catch_up(&self, workload: &Workload) -> Option<Write> {
        let value = self.behind.contains(&workload.meta.key).then(|| self.other_value(workload))??;
        Some(Write::merge(
            Lane::Intake,
            &workload.meta,
            json!({"metadata": taken_up(value), "spec": {"priority": value}}),
        ))
    }

    /// The value of its class, if it has yet to take that up. A manager's offer keeps the number it came
    /// with.
    pub fn other_value(&self, Workload { meta, spec, status }: &Workload) -> Option<i32> {
        let class =
            spec.priority_class_ref.as_ref().filter(|class| class.kind == Kind::WORKLOAD_PRIORITY.name)?;
        let value = self.of_workloads.get(class.name.as_str())?.value;
        let follows = !status.is_finished() && !meta.deleting && meta.label(keys::ORIGIN).is_none();
        let is_news = meta.annotation(keys::CLASS_VALUE) != Some(&value.to_string());
        (follows && is_news && spec.priority != Some(value)).then_some(value)
    }

    pub fn has_default(&self) -> bool {
        self.of_workloads.contains_key(keys::DEFAULT_PRIORITY_CLASS)
    }

    /// The first that applies: the job's label, the class called `default`, its pods' class, the global
    /// default.
    pub fn of(&self, job: &Job) -> Result<Priority, Reason> {
        let by_default = self.has_default().then_some(keys::DEFAULT_PRIORITY_CLASS);
        if let Some(name) = job.meta.label(keys::PRIORITY_CLASS).or(by_default) {
            return look_up(
                &self.of_workloads,
                PriorityClassRef::workload_class(name),
                "WorkloadPriorityClassNotFound",
            );
        }
        let of_pods = job.pod_priority_class();
        let defaults = self.of_pods.iter().filter(|(_, class)| class.global_default);
        match of_pods.as_deref().or(defaults.min_by_key(|(_, class)| class.value).map(|(key, _)| key.name()))
        {
            Some(name) => look_up(&self.of_pods, PriorityClassRef::pod_class(name), "PriorityClassNotFound"),
            None => Ok((None, 0)),
        }
    }
}

/// The metadata that records which value of its class a Workload has taken up.
pub fn taken_up(value: i32) -> Value {
    json!({"annotations": {keys::CLASS_VALUE: value.to_string()}})
}

fn look_up(
    classes: &BTreeMap<Key, Class>,
    class: PriorityClassRef,
    reason: &'static str,
) -> Result<Priority, Reason> {
    match classes.get(class.name.as_str()) {
        Some(found) => Ok((Some(class), found.value)),
        None => Err(Reason::new(
            reason,
            format!("{} {:?} does not exist. Waiting for it to be created.", class.kind, class.name),
        )),
    }
}
