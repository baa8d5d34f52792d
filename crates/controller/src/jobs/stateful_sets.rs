//! The present replicas and admission gates of queued StatefulSets. A pod has only the values from its creation.

use std::collections::HashMap;

use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_model::cluster::{Change, Key, Kind, Meta, Object, Source, Stored, WorkQueue};
use serde::Deserialize;

use super::outside_exempt_namespaces;
use super::workload::workload_name;

#[derive(Default)]
pub struct StatefulSets {
    /// By the key of the StatefulSet's Workload.
    sets: HashMap<Key, StatefulSet>,
    workload_of: HashMap<Key, Key>,
}

#[derive(PartialEq)]
pub struct StatefulSet {
    pub replicas: usize,
    /// The value of the annotation `admission-gated-by`.
    pub gated_by: Option<String>,
}

#[derive(Deserialize)]
struct Spec {
    replicas: Option<usize>,
}

/// Returns the name of a StatefulSet's pod group, which is also the name of its Workload.
pub fn stateful_set_group_name(set: &Meta) -> String {
    let prebuilt = set.annotation_or_label(keys::PREBUILT_WORKLOAD);
    prebuilt.map_or_else(|| workload_name(Kind::STATEFUL_SET, set, None), String::from)
}

impl StatefulSets {
    pub fn source(config: &Configuration) -> Source {
        let (labels, fields) = (keys::QUEUE_NAME.into(), outside_exempt_namespaces(config));
        Source { labels, fields, optional: true, ..Source::all(Kind::STATEFUL_SET) }
    }

    pub fn observe(&mut self, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        let key = change.key().clone();
        let new: Option<Stored<Spec>> = change.into_object().map(Object::into_stored).transpose()?;
        let old = self.workload_of.remove(&key).and_then(|workload| self.sets.remove(&workload));
        if let Some(Stored { meta, spec, .. }) = new {
            let workload = key.sibling(&stateful_set_group_name(&meta));
            let gated_by = meta.annotation(keys::ADMISSION_GATED_BY).map(String::from);
            let set = StatefulSet { replicas: spec.replicas.unwrap_or(1), gated_by };
            work_queue.extend((old.as_ref() != Some(&set)).then(|| workload.of(Kind::WORKLOAD)));
            self.sets.insert(workload.clone(), set);
            self.workload_of.insert(key, workload);
        }
        Ok(())
    }

    pub fn of(&self, workload: &Key) -> Option<&StatefulSet> {
        self.sets.get(workload)
    }
}
