//! The manager's objects that all workers of a fleet share: the MultiKueueConfig, FleetPolicy, AdmissionCheck and first
//! queue. Administrators edit these too, so `join` changes only what concerns its own worker.

use anyhow::{Result, ensure};
use roadstead_api::keys;
use roadstead_api::kueue::{self, AdmissionCheckSpec, ClusterQueueSpec};
use roadstead_model::cluster::{Key, Kind, Meta, Object, Stored};
use roadstead_model::text::fingerprint;
use serde_json::{Value, json};

use super::desired::{DesiredObject, items, spec_of, union};
use super::queues::Queues;
use super::worker::BASIC_RESOURCES;
use super::{Cluster, Join};

/// The first queue always covers this resource, so that a later worker's GPUs are counted without an edit.
const DEFAULT_GPU: &str = "nvidia.com/gpu";

/// Returns the value of `keys::JOINED` on the shared objects that `join` created.
pub fn fleet_label(fleet: &str) -> String {
    format!("fleet-{}", fingerprint(&[fleet], 8))
}

pub fn is_created_by_join(meta: &Meta, fleet: &str) -> bool {
    meta.label(keys::JOINED) == Some(&fleet_label(fleet))
}

/// Returns the ClusterQueues that send their jobs to a fleet, and the names of the fleet's AdmissionChecks.
pub async fn queues_and_checks(manager: &Cluster, fleet: &str) -> Result<(Vec<Meta>, Vec<String>)> {
    let fleet_check = |object: Object| {
        let Stored::<AdmissionCheckSpec> { meta, spec, .. } = object.into_stored().ok()?;
        (spec.is_multikueue() && spec.multikueue_config() == Some(fleet)).then(|| meta.key.to_string())
    };
    let checks = manager.list(Kind::ADMISSION_CHECK, "", fleet_check).await?;
    let fleet_queue = |object: Object| {
        let Stored::<ClusterQueueSpec> { meta, spec, .. } = object.into_stored().ok()?;
        spec.checks().iter().any(|rule| rule.name == fleet || checks.contains(&rule.name)).then_some(meta)
    };
    Ok((manager.list(Kind::CLUSTER_QUEUE, "", fleet_queue).await?, checks))
}

/// Returns one worker's entry in a fleet's FleetPolicy, or null.
pub async fn worker_policy(manager: &Cluster, fleet: &str, worker: &str) -> Result<Value> {
    let policy = manager.get_json(&Key::global(fleet).of(Kind::FLEET_POLICY)).await?.unwrap_or_default();
    let entry = items(&policy["spec"]["clusters"]).iter().find(|entry| entry["name"] == worker);
    Ok(entry.cloned().unwrap_or_default())
}

impl Join {
    pub(super) async fn fleet_objects(&self) -> Result<Vec<DesiredObject>> {
        let name = &self.settings.fleet;
        let (queues, checks) = queues_and_checks(&self.manager, name).await?;
        let first_queue = self.first_queue(&queues).await?;
        let mut desired = Vec::from_iter(self.fleet_policy().await?);
        desired.push(self.multikueue_config().await?);
        if checks.is_empty() {
            self.check_name_is_free(Kind::ADMISSION_CHECK).await?;
        }
        if checks.is_empty() || checks.contains(name) {
            let parameters =
                json!({"apiGroup": kueue::GROUP, "kind": Kind::MULTIKUEUE_CONFIG.name, "name": name});
            let spec = json!({"controllerName": keys::MULTIKUEUE, "parameters": parameters});
            let check = json!({"metadata": {"name": name}, "spec": spec});
            desired
                .push(DesiredObject::if_missing(Kind::ADMISSION_CHECK, check).labelled(&fleet_label(name)));
        }
        desired.extend(first_queue);
        Ok(desired)
    }

    /// Fails if an object that `join` did not create has the fleet's name.
    async fn check_name_is_free(&self, kind: Kind) -> Result<()> {
        let object = Key::global(&self.settings.fleet).of(kind);
        let found = self.manager.get(&object).await?;
        let is_free = found.is_none_or(|found| is_created_by_join(&found.meta, &self.settings.fleet));
        ensure!(is_free, "{} has a {object} for something else: choose another --fleet", self.manager);
        Ok(())
    }

    /// Returns a queue to start with, whose quota is the sum of the workers'. Once the fleet has other `queues`,
    /// no more namespaces are given this one, since they could use it to bypass their own quota.
    async fn first_queue(&self, queues: &[Meta]) -> Result<Vec<DesiredObject>> {
        let fleet = &self.settings.fleet;
        let config = self.manager.get(&Key::global(fleet).of(Kind::MULTIKUEUE_CONFIG)).await?;
        let is_ours = |meta: &Meta| is_created_by_join(meta, fleet);
        let is_needed = queues.iter().all(is_ours) && config.is_none_or(|config| is_ours(&config.meta));
        let Some(mut quota) = self.new_queue_quota().await?.filter(|_| is_needed) else {
            return Ok(Vec::new());
        };
        self.check_name_is_free(Kind::CLUSTER_QUEUE).await?;
        for resource in BASIC_RESOURCES.into_iter().chain([DEFAULT_GPU]) {
            quota.entry(resource.into()).or_default();
        }
        let extra_fields = json!({
            "metadata": {"annotations": {keys::QUOTA_FROM_WORKERS: "true"}},
            "spec": {"admissionChecksStrategy": {"admissionChecks": [{"name": fleet}]}},
        });
        let (label, namespaces) = (&fleet_label(fleet), &self.settings.namespaces);
        let queues =
            Queues { name: fleet, label, namespaces, quota, changes: Default::default(), extra_fields };
        queues.objects(&self.manager).await
    }

    async fn multikueue_config(&self) -> Result<DesiredObject> {
        let object = Key::global(&self.settings.fleet).of(Kind::MULTIKUEUE_CONFIG);
        let found = self.manager.get(&object).await?;
        let mut spec = found.as_ref().map_or(json!({}), spec_of);
        spec["clusters"] = union(&spec["clusters"], [&self.settings.name]);
        Ok(DesiredObject::shared(&object, found.as_ref(), spec, &fleet_label(&self.settings.fleet)))
    }

    /// Returns the FleetPolicy, or `None` if the defaults are enough.
    async fn fleet_policy(&self) -> Result<Option<DesiredObject>> {
        let settings = &self.settings;
        let object = Key::global(&settings.fleet).of(Kind::FLEET_POLICY);
        let found = self.manager.get(&object).await?;
        let mut spec = found.as_ref().map_or(json!({}), spec_of);
        let mut entries = items(&spec["clusters"]).to_vec();
        if let Some(entry) = entries.iter_mut().find(|entry| entry["name"] == settings.name) {
            *entry = self.updated_entry(entry.take());
        } else {
            let blank = json!({"name": settings.name});
            entries.extend(Some(self.updated_entry(blank.clone())).filter(|entry| *entry != blank));
        }
        if !entries.is_empty() {
            spec["clusters"] = entries.into();
        }
        if !settings.secret_namespaces.is_empty() {
            let namespaces = union(&spec["followers"]["secretNamespaces"], &settings.secret_namespaces);
            json_patch::merge(&mut spec, &json!({"followers": {"secretNamespaces": namespaces}}));
        }
        let label = fleet_label(&settings.fleet);
        Ok((spec != json!({})).then(|| DesiredObject::shared(&object, found.as_ref(), spec, &label)))
    }

    /// Applies the settings to this worker's entry in the FleetPolicy.
    fn updated_entry(&self, mut entry: Value) -> Value {
        if self.settings.prune {
            json_patch::merge(&mut entry, &json!({"localQueues": {"*": null}, "renameCopies": null}));
        }
        if let Some(queue) = self.remote_queue() {
            json_patch::merge(&mut entry, &json!({"localQueues": {"*": queue}}));
        }
        if self.settings.rename_copies {
            entry["renameCopies"] = true.into();
        }
        if entry["localQueues"] == json!({}) {
            json_patch::merge(&mut entry, &json!({"localQueues": null}));
        }
        entry
    }
}
