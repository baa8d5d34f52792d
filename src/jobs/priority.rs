//! The two kinds of priority class, and which of them applies to a job.

use std::collections::BTreeMap;

use roadstead_api::keys;
use roadstead_api::kueue::PriorityClassRef;
use serde::Deserialize;

use super::Job;
use crate::cluster::{Change, Key, Kind};
use crate::model::words::Words;

#[derive(Default)]
pub struct Priorities {
    of_workloads: BTreeMap<Key, Class>,
    of_pods: BTreeMap<Key, Class>,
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

    pub fn observe(&mut self, kind: Kind, change: Change) -> Result<(), String> {
        let classes =
            if kind == Kind::WORKLOAD_PRIORITY { &mut self.of_workloads } else { &mut self.of_pods };
        match change {
            Change::Put(object) => classes.insert(object.meta.key.clone(), object.read()?),
            Change::Gone(key) => classes.remove(&key),
        };
        Ok(())
    }

    /// The first that applies: the job's label, the class called `default`, its pods' class, the global
    /// default.
    pub fn of(&self, job: &Job) -> Result<Priority, Words> {
        let by_default = self
            .of_workloads
            .contains_key(keys::DEFAULT_PRIORITY_CLASS)
            .then_some(keys::DEFAULT_PRIORITY_CLASS);
        if let Some(name) = job.meta.label(keys::PRIORITY_CLASS).or(by_default) {
            return look_up(
                &self.of_workloads,
                PriorityClassRef::workload_class(name),
                "WorkloadPriorityClassNotFound",
            );
        }
        let of_pods =
            job.pod_sets.iter().find_map(|pod_set| pod_set.template.spec().ok()?.priority_class_name);
        let defaults = self.of_pods.iter().filter(|(_, class)| class.global_default);
        match of_pods.as_deref().or(defaults.min_by_key(|(_, class)| class.value).map(|(key, _)| key.name()))
        {
            Some(name) => look_up(&self.of_pods, PriorityClassRef::pod_class(name), "PriorityClassNotFound"),
            None => Ok((None, 0)),
        }
    }
}

fn look_up(
    classes: &BTreeMap<Key, Class>,
    class: PriorityClassRef,
    reason: &'static str,
) -> Result<Priority, Words> {
    match classes.get(class.name.as_str()) {
        Some(found) => Ok((Some(class), found.value)),
        None => Err(Words::new(
            reason,
            format!("{} {:?} does not exist. Waiting for it to be created.", class.kind, class.name),
        )),
    }
}
