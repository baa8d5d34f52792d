//! WorkloadPriorityClasses and PriorityClasses: which one applies to a job, and what happens when its value changes.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use roadstead_api::keys;
use roadstead_api::kueue::{PriorityClassRef, WorkloadSpec};
use roadstead_engine::Name;
use roadstead_model::cluster::{Change, Invalidation, Key, Kind, Lane, WorkQueue, Write};
use roadstead_model::messages::Reason;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Job, is_from_manager};
use crate::jobs::json;
use crate::workloads::{Scheduler, Workload};

#[derive(Default)]
pub struct Priorities {
    workload_classes: BTreeMap<Key, Class>,
    pod_classes: BTreeMap<Key, Class>,
    /// The Workloads whose class has a new value that they do not have yet. A priority that was edited on the Workload
    /// stays until the class changes. After a restart every class looks changed, and only the annotation of
    /// `class_value_patch` tells the two cases apart.
    outdated: HashSet<Key>,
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
            if kind == Kind::WORKLOAD_PRIORITY { &mut self.workload_classes } else { &mut self.pod_classes };
        let key = change.key().clone();
        let old = match change {
            Change::Applied(object) => classes.insert(key.clone(), object.read()?),
            Change::Deleted(_) => classes.remove(&key),
        };
        work_queue.invalidate(Invalidation::QueueRoutes);
        if kind == Kind::WORKLOAD_PRIORITY
            && classes.get(&key).map(|new| new.value) != old.map(|old| old.value)
        {
            work_queue.invalidate(Invalidation::PriorityClass(key));
        }
        Ok(())
    }

    /// Enqueues the Workloads whose class has a new value.
    pub fn enqueue_outdated(
        &mut self,
        changed_classes: &BTreeSet<Key>,
        scheduler: &Scheduler,
        work_queue: &mut WorkQueue,
    ) {
        for workload in scheduler.workloads() {
            let class = workload_priority_class(&workload.spec);
            if class.is_some_and(|name| changed_classes.contains(name))
                && self.pending_class_value(workload).is_some()
            {
                self.outdated.insert(workload.meta.key.clone());
                work_queue.enqueue(workload.meta.key.of(Kind::WORKLOAD));
            }
        }
    }

    /// Forgets a Workload that has its class's value by now, or that is deleted.
    pub fn reconcile(&mut self, key: &Key, scheduler: &Scheduler) {
        if self.outdated.contains(key)
            && scheduler.workload(key).and_then(|workload| self.pending_class_value(workload)).is_none()
        {
            self.outdated.remove(key);
        }
    }

    pub fn workload_write(&self, workload: &Workload) -> Option<Write> {
        let value =
            self.outdated.contains(&workload.meta.key).then(|| self.pending_class_value(workload))??;
        let patch = json!({"metadata": class_value_patch(value), "spec": {"priority": value}});
        Some(Write::merge(Lane::Intake, &workload.meta, patch))
    }

    /// Returns the value of a Workload's class, if the Workload has yet to get it. An offer keeps its manager's value.
    pub fn pending_class_value(&self, Workload { meta, spec, status }: &Workload) -> Option<i32> {
        let value = self.workload_classes.get(workload_priority_class(spec)?)?.value;
        let follows_class = !status.is_finished() && !meta.deleting && !is_from_manager(meta);
        let is_new = meta.annotation(keys::CLASS_VALUE) != Some(&value.to_string());
        (follows_class && is_new && spec.priority != Some(value)).then_some(value)
    }

    pub fn has_class(&self, name: &str) -> bool {
        self.workload_classes.contains_key(name) || self.pod_classes.contains_key(name)
    }

    /// Returns the classes that a job gets if it names none.
    pub fn default_classes(&self) -> Vec<Name> {
        let of_pods =
            self.pod_classes.iter().filter(|(_, class)| class.global_default).map(|(key, _)| key.0.clone());
        of_pods.chain(self.has_default().then(|| keys::DEFAULT_PRIORITY_CLASS.into())).collect()
    }

    pub fn has_default(&self) -> bool {
        self.workload_classes.contains_key(keys::DEFAULT_PRIORITY_CLASS)
    }

    /// Returns a job's priority from the first of these that exists: the job's label, the WorkloadPriorityClass
    /// `default`, the PriorityClass of the job's pods, and the global default PriorityClass.
    pub fn of(&self, job: &Job) -> Result<Priority, Reason> {
        let by_default = self.has_default().then_some(keys::DEFAULT_PRIORITY_CLASS);
        if let Some(name) = job.meta.label(keys::PRIORITY_CLASS).or(by_default) {
            let class = PriorityClassRef::workload_class(name);
            return look_up(&self.workload_classes, class, "WorkloadPriorityClassNotFound");
        }
        let named = pod_priority_class(job);
        let defaults = self.pod_classes.iter().filter(|(_, class)| class.global_default);
        let global_default = defaults.min_by_key(|(_, class)| class.value).map(|(key, _)| key.name());
        match named.as_deref().or(global_default) {
            Some(name) => {
                look_up(&self.pod_classes, PriorityClassRef::pod_class(name), "PriorityClassNotFound")
            }
            None => Ok((None, 0)),
        }
    }
}

/// Returns the metadata that records which value of its class a Workload was last given.
pub fn class_value_patch(value: i32) -> Value {
    json!({"annotations": {keys::CLASS_VALUE: value.to_string()}})
}

/// Returns the name of a Workload's class, if that is a WorkloadPriorityClass.
pub fn workload_priority_class(spec: &WorkloadSpec) -> Option<&str> {
    Some(&spec.priority_class_ref.as_ref().filter(|class| class.kind == Kind::WORKLOAD_PRIORITY.name)?.name)
}

/// Returns the PriorityClass that a job names for its pods.
pub fn pod_priority_class(job: &Job) -> Option<String> {
    let path = job.kind.description().spec.priority_class.as_ref().map(json::pointer);
    let own = path.and_then(|path| job.document().pointer(&path)?.as_str().map(String::from));
    let of_pods =
        || job.pod_sets.iter().find_map(|pod_set| pod_set.template.spec().ok()?.priority_class_name);
    own.filter(|name| !name.is_empty()).or_else(of_pods)
}

fn look_up(
    classes: &BTreeMap<Key, Class>,
    class: PriorityClassRef,
    reason: &'static str,
) -> Result<Priority, Reason> {
    let Some(found) = classes.get(class.name.as_str()) else {
        let message =
            format!("{} {:?} does not exist. Waiting for it to be created.", class.kind, class.name);
        return Err(Reason::new(reason, message));
    };
    Ok((Some(class), found.value))
}
