//! Undoes a join. Namespaces stay, since others may have put objects in them.

use anyhow::{Result, bail};
use roadstead_api::keys;
use roadstead_api::kueue::WorkloadStatus;
use roadstead_controller::multikueue::lease_name;
use roadstead_model::cluster::{Key, Kind, Object, ObjectRef, Stored};
use roadstead_model::fleet::{Cordon, cordon};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::desired::{items, replace_spec, spec_of};
use super::fleet::{fleet_label, is_created_by_join, queues_and_checks};
use super::worker::dispatchable_kinds;
use super::{Cluster, join_id, manager_label, worker_label};

pub struct Leave {
    pub manager: Cluster,
    /// `None` if the worker is to be left as it is.
    pub worker: Option<Cluster>,
    /// The manager's name for the worker.
    pub name: String,
}

/// Returns the manager's Workloads that are offered to a worker, or run there.
pub async fn workloads_on(manager: &Cluster, worker: &str) -> Result<Vec<Key>> {
    let key_if_there = |object: Object| {
        let Stored::<IgnoredAny, WorkloadStatus> { meta, status, .. } = object.into_stored().ok()?;
        (status.reservation().is_some() && status.destinations().any(|name| name == worker))
            .then_some(meta.key)
    };
    manager.list(Kind::WORKLOAD, "", key_if_there).await
}

impl Leave {
    /// Returns whether the manager has the worker. Fails if a join of these two clusters did not add it.
    pub async fn is_joined(&self) -> Result<bool> {
        let cluster = self.multikueue_cluster();
        let Some(found) = self.manager.get(&cluster).await? else { return Ok(false) };
        match (found.meta.label(keys::JOINED), self.id()) {
            (None, _) => bail!("{cluster} was not made by join: drain it, and delete it with kubectl"),
            (Some(label), Some(id)) if label != manager_label(&id) => {
                bail!("{cluster} leads to another cluster: give the --name that join was given")
            }
            _ => Ok(true),
        }
    }

    pub async fn is_lost(&self) -> Result<bool> {
        let found = self.manager.get(&self.multikueue_cluster()).await?;
        Ok(found.is_some_and(|cluster| cordon(&cluster.meta) == Some(Cordon::Lost)))
    }

    pub async fn job_count(&self) -> Result<usize> {
        Ok(workloads_on(&self.manager, &self.name).await?.len())
    }

    fn multikueue_cluster(&self) -> ObjectRef {
        Key::global(&self.name).of(Kind::MULTIKUEUE_CLUSTER)
    }

    fn id(&self) -> Option<String> {
        Some(join_id(&self.manager, self.worker.as_ref()?, &self.name))
    }

    /// Removes the worker from its fleets, and deletes the join's objects. It is safe to run again after a failure.
    pub async fn apply(&self) -> Result<()> {
        let found = self.manager.get(&self.multikueue_cluster()).await?;
        if found.is_some() {
            for config in self.manager.list(Kind::MULTIKUEUE_CONFIG, "", Some).await? {
                self.leave_fleet(&config).await?;
            }
        }
        let label = found.and_then(|cluster| cluster.meta.label(keys::JOINED).map(String::from));
        if let Some(label) = label.or(self.id().as_deref().map(manager_label)) {
            self.manager.delete(&self.manager.labelled(&label, &[]).await?).await?;
        }
        let Some((worker, id)) = self.worker.as_ref().zip(self.id()) else { return Ok(()) };
        worker.delete(&worker.labelled(&worker_label(&id), &[]).await?).await?;
        worker.delete(&self.created_by_manager(worker).await?).await
    }

    async fn leave_fleet(&self, config: &Object) -> Result<()> {
        let Self { manager, name, .. } = self;
        let fleet = config.meta.key.name();
        let Some(others) = clusters_without(config, |entry| entry == name) else { return Ok(()) };
        let (queues, _) = queues_and_checks(manager, fleet).await?;
        if others.is_empty() {
            (manager.progress)(format!(
                "warning: {name} is the last worker of fleet {fleet:?}. The fleet's jobs wait until you join a worker \
                 again, or give them another queue."
            ));
            if queues.iter().chain([&config.meta]).all(|meta| is_created_by_join(meta, fleet)) {
                return manager.delete(&manager.labelled(&fleet_label(fleet), &[]).await?).await;
            }
        }
        if let Some(policy) = manager.get(&config.meta.key.of(Kind::FLEET_POLICY)).await?
            && let Some(kept) = clusters_without(&policy, |entry| entry["name"] == *name)
        {
            self.set_clusters(Kind::FLEET_POLICY, &policy, kept).await?;
        }
        if others.is_empty() {
            let context = &manager.name;
            (manager.progress)(format!(
                "{context}: MultiKueueConfig {fleet} still names it, since it cannot be empty"
            ));
            return Ok(());
        }
        self.set_clusters(Kind::MULTIKUEUE_CONFIG, config, others).await
    }

    async fn set_clusters(&self, kind: Kind, found: &Object, clusters: Vec<Value>) -> Result<()> {
        let (object, mut spec) = (found.meta.key.of(kind), spec_of(found));
        spec["clusters"] = clusters.into();
        let written = self.manager.client.patch(&object, replace_spec(&spec_of(found), &spec)).await;
        written.map_err(self.manager.cannot(format_args!("write {object}")))?;
        (self.manager.progress)(format!("{}: {object} configured", self.manager.name));
        Ok(())
    }

    /// Returns the manager's ManagerLease on the worker, and the copies that were kept there for their logs.
    /// The garbage collector then deletes the ConfigMaps and Secrets that were copied with the jobs.
    async fn created_by_manager(&self, worker: &Cluster) -> Result<Vec<ObjectRef>> {
        let annotations = [(keys::HOME_CLUSTER, &self.manager.id), (keys::WORKER, &self.name)];
        let mut found = vec![lease_name(&self.manager.id, &Key::global(&self.name)).of(Kind::MANAGER_LEASE)];
        for kind in dispatchable_kinds(worker).await?.iter().map(|job| job.kind()).chain([Kind::WORKLOAD]) {
            let our_copy = |Object { meta, .. }| {
                let is_ours = annotations.iter().all(|(key, value)| meta.annotation(key) == Some(value));
                is_ours.then(|| meta.key.of(kind))
            };
            found.extend(worker.list(kind, keys::ORIGIN, our_copy).await?);
        }
        Ok(found)
    }
}

/// Returns an object's `spec.clusters` without the entries that match, or `None` if no entry matches.
fn clusters_without(object: &Object, matches: impl Fn(&Value) -> bool) -> Option<Vec<Value>> {
    let (removed, kept): (Vec<_>, _) = items(&spec_of(object)["clusters"]).iter().cloned().partition(matches);
    (!removed.is_empty()).then_some(kept)
}
