//! The cache of queued LeaderWorkerSets, and what a set says about the Workload of one replica.

use std::collections::HashMap;

use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use roadstead_api::pod::PodTemplate;
use roadstead_model::cluster::{Change, Connection, Key, Kind, Meta, Owner, Source};
use roadstead_model::effective_requests::EffectiveRequests;
use roadstead_model::resources::pod_request;
use serde_json::{Value, json};

use super::{FRAMEWORK, REPLICA_INDEX, job_kind, replica_workload_name, set_of, starts_leader_first};
use crate::jobs::{Catalog, Job, is_from_manager, json, outside_exempt_namespaces, templates};

#[derive(Default)]
pub struct LeaderWorkerSets {
    sets: HashMap<Key, LeaderWorkerSet>,
    is_watched: bool,
}

struct LeaderWorkerSet {
    one_replica: Job,
    replicas: u64,
    starts_leader_first: bool,
}

/// One replica of a set whose Workloads this controller creates.
#[derive(Clone, Copy)]
pub struct Replica<'a> {
    set: &'a LeaderWorkerSet,
    index: &'a str,
}

impl LeaderWorkerSets {
    /// Watches the sets while the cluster has their CRD.
    pub fn sync_watch(&mut self, connection: &mut Connection, catalog: &Catalog, config: &Configuration) {
        let kind = Kind::LEADER_WORKER_SET;
        let is_wanted = config.enables(FRAMEWORK) && catalog.is_defined(kind);
        match (std::mem::replace(&mut self.is_watched, is_wanted), is_wanted) {
            (false, true) => {
                let (labels, fields) = (keys::QUEUE_NAME.into(), outside_exempt_namespaces(config));
                connection.watch(Source { labels, fields, optional: true, ..Source::all(kind) });
            }
            (true, false) => {
                connection.stop_watching(kind);
                self.sets.clear();
            }
            _ => {}
        }
    }

    /// Stores a change. Returns the prefix of the keys of the set's Workloads, unless only its status has changed.
    pub fn observe(&mut self, change: Change) -> Result<Option<Key>, String> {
        let key = change.key().clone();
        let new = change.into_object().map(|object| Job::read(job_kind(), object)).transpose()?.flatten();
        let old = self.sets.remove(&key);
        let is_same = old.zip(new.as_ref()).is_some_and(|(old, Job { meta, .. })| {
            let old = old.one_replica.meta;
            (&old.uid, old.generation) == (&meta.uid, meta.generation)
                && (&old.labels, &old.annotations) == (&meta.labels, &meta.annotations)
        });
        if let Some(one_replica) = new.filter(|set| !is_from_manager(&set.meta)) {
            let document = one_replica.document();
            let replicas = document["spec"]["replicas"].as_u64().unwrap_or(1);
            let starts_leader_first = starts_leader_first(&document);
            self.sets.insert(key.clone(), LeaderWorkerSet { one_replica, replicas, starts_leader_first });
        }
        Ok((!is_same).then(|| key.sibling(&format!("leaderworkerset-{}-", key.name()))))
    }

    /// Returns the replica that a Workload is for, as one of the replica's pods or the Workload itself names it.
    pub fn replica<'a>(
        &'a self,
        workload: &Key,
        pod: Option<&'a Meta>,
        stored: Option<&'a Meta>,
    ) -> Option<Replica<'a>> {
        let (name, index) = match pod {
            Some(pod) => set_of(pod).zip(pod.label(REPLICA_INDEX))?,
            None => {
                stored?.annotation(keys::JOB_OWNER_NAME).zip(stored?.annotation(keys::COMPONENT_INDEX))?
            }
        };
        let set = self.sets.get(&workload.sibling(name))?;
        (replica_workload_name(&set.one_replica.meta, index) == workload.name())
            .then_some(Replica { set, index })
    }
}

impl<'a> Replica<'a> {
    /// Returns the set, as a job with the pods of one replica.
    pub fn set(self) -> &'a Job {
        &self.set.one_replica
    }

    pub fn starts_leader_first(self) -> bool {
        self.set.starts_leader_first
    }

    /// True if the set wants this replica only during a surge, if at all.
    pub fn is_scaled_down(self) -> bool {
        self.index.parse().is_ok_and(|index: u64| index >= self.set.replicas)
    }

    /// Returns the pod sets. A pod that a webhook has made larger than its template gives its size to its pod set.
    pub fn pod_sets(self, pods: &[&Job], requests: &EffectiveRequests) -> Vec<PodSet> {
        let enlarged = |pod_set: &PodSet| {
            let mut of_role = pods.iter().filter(|pod| pod.pod_sets.iter().any(|it| it.name == pod_set.name));
            let larger = of_role.find(|pod| !pod.fits(pod_set, requests))?.pod_sets.first()?;
            let mut template = templates::to_json(pod_set);
            json::set(&mut template, "/spec", templates::to_json(larger)["spec"].clone());
            Some(PodSet { template: PodTemplate::new(template).ok()?, ..pod_set.clone() })
        };
        let expected = |pod_set: &PodSet| {
            let [leader, workers] = &self.set().pod_sets[..] else { return None };
            let pod = pods.iter().flat_map(|pod| &pod.pod_sets).find(|pod| pod.name == leader.name)?;
            (self.starts_leader_first() && pod_set == workers).then(|| with_injected(workers, leader, pod))?
        };
        let pod_sets = self.set().pod_sets.iter();
        pod_sets.map(|it| enlarged(it).or_else(|| expected(it)).unwrap_or_else(|| it.clone())).collect()
    }

    /// True if the set has been edited to need more than a Workload of this replica asks for.
    pub fn has_outgrown(self, queued: &[PodSet]) -> bool {
        let request = |pod_set: &PodSet| pod_request(&pod_set.template.spec().unwrap_or_default());
        let fits = |(own, queued): (&PodSet, &PodSet)| {
            let most = request(queued);
            (&own.name, own.count) == (&queued.name, queued.count)
                && request(own).iter().all(|(resource, amount)| Some(amount) <= most.get(resource))
        };
        !self.set().pod_sets.iter().zip(queued).all(fits)
    }

    pub fn owner(self) -> Owner {
        Owner::new(Kind::LEADER_WORKER_SET, &self.set().meta)
    }

    /// Returns the metadata by which Kueue knows the replica's Workload.
    pub fn workload_metadata(self) -> Value {
        let (Meta { key, uid, .. }, kind) = (&self.set().meta, Kind::LEADER_WORKER_SET);
        let annotations = json!({
            keys::JOB_OWNER_KIND: format!("{}, Kind={}", kind.api_version, kind.name),
            keys::JOB_OWNER_NAME: key.name(),
            keys::COMPONENT_INDEX: self.index,
        });
        json!({"labels": {keys::JOB_UID: uid}, "annotations": annotations})
    }
}

/// Adds to the workers the containers that webhooks have added to the leader's pod. The workers do not exist yet, and
/// their quota could not grow once the leader runs.
fn with_injected(workers: &PodSet, leader: &PodSet, pod: &PodSet) -> Option<PodSet> {
    let [mut template, leader, pod] = [workers, leader, pod].map(templates::to_json);
    for list in ["containers", "initContainers"] {
        let is_in = |template: &Value, it: &Value| {
            json::items(&template["spec"][list]).any(|own| own["name"] == it["name"])
        };
        let injected =
            json::items(&pod["spec"][list]).filter(|it| !is_in(&leader, it) && !is_in(&template, it));
        let all = Vec::from_iter(json::items(&template["spec"][list]).chain(injected).cloned());
        (!all.is_empty()).then(|| json::set(&mut template, &format!("/spec/{list}"), all));
    }
    Some(PodSet { template: PodTemplate::new(template).ok()?, ..workers.clone() })
}
