//! Undoes a joining. Namespaces stay, since others may have put things in them.

use roadstead_api::keys;
use roadstead_api::kueue::WorkloadStatus;
use roadstead_controller::multikueue::lease_name;
use roadstead_model::cluster::{Key, Kind, Object, ObjectRef, Stored};
use roadstead_model::fleet::{Cordon, cordon};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::fleet::{is_made_by_joining, items, label, users};
use super::side::{new_spec, spec_of};
use super::worker::kinds_of_job;
use super::{Outcome, Progress, Side, abroad, at_home, id};

pub struct Parting {
    pub manager: Side,
    /// `None` if it is to be left as it is.
    pub worker: Option<Side>,
    /// The manager's name for the worker.
    pub name: String,
}

/// The Workloads that are on offer to a worker, or run there.
pub async fn jobs_on(manager: &Side, cluster: &str) -> Outcome<Vec<Key>> {
    let is_there = |Stored { status, .. }: &Stored<IgnoredAny, WorkloadStatus>| {
        status.reservation().is_some() && status.destinations().any(|each| each == cluster)
    };
    let mut jobs = Vec::new();
    let take = |it: Object| jobs.extend(it.into_stored().ok().filter(is_there).map(|it| it.meta.key));
    manager.list(Kind::WORKLOAD, "", take).await?;
    Ok(jobs)
}

impl Parting {
    /// Says whether the manager has the worker. It fails if that was not by a joining of these two.
    pub async fn is_joined(&self) -> Outcome<bool> {
        let Some(found) = self.manager.get(&self.cluster()).await? else { return Ok(false) };
        let expected = self.worker.as_ref().map(|worker| at_home(&id(&self.manager, worker, &self.name)));
        match (found.meta.label(keys::JOINED), expected) {
            (None, _) => {
                Err(format!("{} was not made by join: drain it, and delete it with kubectl", self.cluster()))
            }
            (Some(label), Some(expected)) if label != expected => Err(format!(
                "{} leads to another cluster: give the --name that join was given",
                self.cluster()
            )),
            _ => Ok(true),
        }
    }

    pub async fn is_lost(&self) -> Outcome<bool> {
        Ok(self.manager.get(&self.cluster()).await?.is_some_and(|it| cordon(&it.meta) == Some(Cordon::Lost)))
    }

    pub async fn jobs(&self) -> Outcome<usize> {
        Ok(jobs_on(&self.manager, &self.name).await?.len())
    }

    fn cluster(&self) -> ObjectRef {
        Key::global(&self.name).of(Kind::MULTIKUEUE_CLUSTER)
    }

    /// It may be run again after a failure.
    pub async fn carry_out(&self, progress: Progress<'_>) -> Outcome {
        let found = self.manager.get(&self.cluster()).await?;
        let id = self.worker.as_ref().map(|worker| id(&self.manager, worker, &self.name));
        let label = found.as_ref().and_then(|it| it.meta.label(keys::JOINED)).map(String::from);
        if found.is_some() {
            let mut fleets = Vec::new();
            self.manager.list(Kind::MULTIKUEUE_CONFIG, "", |it| fleets.push(it)).await?;
            for fleet in fleets {
                self.leave_fleet(&fleet, progress).await?;
            }
        }
        if let Some(label) = label.or(id.as_deref().map(at_home)) {
            self.manager.delete(&self.manager.labelled(&label, &[]).await?, progress).await?;
        }
        let Some((worker, id)) = self.worker.as_ref().zip(id) else { return Ok(()) };
        worker.delete(&worker.labelled(&abroad(&id), &[]).await?, progress).await?;
        worker.delete(&self.left_behind(worker).await?, progress).await
    }

    async fn leave_fleet(&self, config: &Object, progress: Progress<'_>) -> Outcome {
        let (fleet, listed) = (config.meta.key.name(), items(&spec_of(config)["clusters"]));
        let others: Vec<_> = listed.iter().filter(|name| **name != self.name).collect();
        if others.len() == listed.len() {
            return Ok(());
        }
        let (queues, _) = users(&self.manager, fleet).await?;
        let is_disposable = queues.iter().chain([&config.meta]).all(|meta| is_made_by_joining(meta, fleet));
        if others.is_empty() {
            progress(format!("warning: fleet {fleet} has no other worker, so its jobs wait until one joins"));
        }
        if others.is_empty() && is_disposable {
            return self.manager.delete(&self.manager.labelled(&label(fleet), &[]).await?, progress).await;
        }
        if let Some(policy) = self.manager.get(&config.meta.key.of(Kind::FLEET_POLICY)).await? {
            let settings = items(&spec_of(&policy)["clusters"]);
            let kept: Vec<_> = settings.iter().filter(|each| each["name"] != self.name).collect();
            if kept.len() < settings.len() {
                self.set_clusters(Kind::FLEET_POLICY, &policy, json!(kept), progress).await?;
            }
        }
        if others.is_empty() {
            progress(format!(
                "{}: MultiKueueConfig {fleet} still names it, since it cannot be empty",
                self.manager.name
            ));
            return Ok(());
        }
        self.set_clusters(Kind::MULTIKUEUE_CONFIG, config, json!(others), progress).await
    }

    async fn set_clusters(
        &self,
        kind: Kind,
        found: &Object,
        clusters: Value,
        progress: Progress<'_>,
    ) -> Outcome {
        let (object, mut spec) = (found.meta.key.of(kind), spec_of(found));
        spec["clusters"] = clusters;
        let written = self.manager.client.patch(&object, new_spec(&spec_of(found), &spec)).await;
        written.map_err(self.manager.cannot(format_args!("write {object}")))?;
        progress(format!("{}: {object} configured", self.manager.name));
        Ok(())
    }

    /// The manager's lease, and the copies that were kept for their logs. Their followers go with them.
    async fn left_behind(&self, worker: &Side) -> Outcome<Vec<ObjectRef>> {
        let marks = [(keys::HOME_CLUSTER, &self.manager.id), (keys::WORKER, &self.name)];
        let mut found = vec![lease_name(&self.manager.id, &self.cluster().key).of(Kind::MANAGER_LEASE)];
        for kind in kinds_of_job(worker).await?.iter().map(|it| it.kind()).chain([Kind::WORKLOAD]) {
            let is_ours =
                |it: &Object| marks.iter().all(|(key, value)| it.meta.annotation(key) == Some(value));
            worker
                .list(kind, keys::ORIGIN, |it| found.extend(is_ours(&it).then(|| it.meta.key.of(kind))))
                .await?;
        }
        Ok(found)
    }
}
