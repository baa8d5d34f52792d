//! Checks that a join is safe for running jobs before it is applied, and that it works afterwards.

use std::time::Duration;

use anyhow::{Error, Result, bail};
use roadstead_api::kueue::{ActiveStatus, LocalQueueSpec, MultiKueueClusterSpec};
use roadstead_api::meta::ACTIVE;
use roadstead_model::cluster::{Key, Kind, Meta, Object, ObjectRef, Stored};
use tokio::time::{Instant, sleep};

use super::leave::workloads_on;
use super::{Join, Settings, fleet};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

impl Join {
    async fn stored_cluster(&self) -> Result<Option<Stored<MultiKueueClusterSpec, ActiveStatus>>> {
        let found = self.manager.get(&Key::global(&self.settings.name).of(Kind::MULTIKUEUE_CLUSTER)).await?;
        found.map(Object::into_stored).transpose().map_err(Error::msg)
    }

    /// Fails if the manager could lose track of running jobs. That happens if its Role or LocalQueue in their
    /// namespace is deleted, or if the connection is replaced by one that turns out not to work.
    pub(super) async fn check_jobs_are_safe(&self, obsolete: &[ObjectRef]) -> Result<()> {
        let name = &self.settings.name;
        let cluster = self.stored_cluster().await?;
        let workloads = workloads_on(&self.manager, name).await?;
        let active = cluster.filter(|cluster| cluster.status.conditions.is_true(ACTIVE));
        let kubeconfig = active.and_then(|cluster| cluster.spec.cluster_source.kube_config);
        let prefix = self.system_key(&self.connection_suffix());
        let is_same_connection = kubeconfig.is_none_or(|source| source.location.starts_with(prefix.name()));
        let is_in_use = |object: &&ObjectRef| {
            [Kind::ROLE, Kind::LOCAL_QUEUE].contains(&object.kind)
                && workloads.iter().any(|workload| workload.namespace() == object.key.namespace())
        };
        let danger = match obsolete.iter().find(is_in_use) {
            Some(object) => format!("delete {object}"),
            None if is_same_connection || workloads.is_empty() => return Ok(()),
            None => "change how the worker is reached".into(),
        };
        bail!(
            "this would {danger} under running jobs: keep to the flags of the earlier join, leave out --prune, or first run \
             `roadstead cordon {name} --drain`"
        )
    }

    /// Waits until the manager's controller reports that it has connected to the worker.
    pub async fn wait_until_connected(&self, timeout: Duration) -> Result<()> {
        let started = Instant::now();
        loop {
            let cluster = self.stored_cluster().await?;
            let active = cluster.as_ref().and_then(|Stored { meta, status, .. }| {
                status.conditions.get(ACTIVE).filter(|it| it.observed_generation == Some(meta.generation))
            });
            match active {
                Some(active) if active.is_true() => return Ok(()),
                _ if started.elapsed() < timeout => sleep(POLL_INTERVAL).await,
                Some(active) => bail!("the worker cannot be used yet. {}", active.message),
                None => {
                    bail!("the controller of {} has not said yet whether the connection works.", self.manager)
                }
            }
        }
    }

    /// Returns the manager's LocalQueues in the joined namespaces that send their jobs to the fleet.
    /// Each comes with the reason why the worker cannot take its jobs, if there is one.
    pub async fn fleet_queues(&self) -> Result<Vec<(Key, Option<String>)>> {
        let Self { manager, worker, settings: Settings { name, fleet, namespaces, .. }, .. } = self;
        let (cluster_queues, _) = fleet::queues_and_checks(manager, fleet).await?;
        let policy = fleet::worker_policy(manager, fleet, name).await?;
        let key_if_in_fleet = |object: Object| {
            let Stored::<LocalQueueSpec> { meta, spec, .. } = object.into_stored().ok()?;
            let is_in_fleet = cluster_queues.iter().any(|queue| queue.key.name() == spec.cluster_queue);
            (is_in_fleet && namespaces.contains(meta.key.namespace()?)).then_some(meta.key)
        };
        let local_queues = manager.list(Kind::LOCAL_QUEUE, "", key_if_in_fleet).await?;
        let forwarding = self.forwarding_queues().await?;
        let mut checked = Vec::new();
        for queue in local_queues {
            let mapped =
                [queue.name(), "*"].into_iter().find_map(|name| policy["localQueues"][name].as_str());
            let remote = queue.sibling(mapped.unwrap_or(queue.name())).of(Kind::LOCAL_QUEUE);
            let problem = match worker.get_json(&remote).await? {
                None => Some(format!("{worker} has no {remote}. Create it")),
                Some(found) if forwarding.iter().any(|it| found["spec"]["clusterQueue"] == it.key.name()) => {
                    Some(format!("{remote} of {worker} sends its jobs on. Name one that runs them"))
                }
                Some(_) => None,
            };
            checked.push((queue, problem));
        }
        Ok(checked)
    }

    /// Returns the worker's ClusterQueues that send jobs to fleets of its own. A copy is never forwarded again.
    async fn forwarding_queues(&self) -> Result<Vec<Meta>> {
        let mut queues = Vec::new();
        for fleet in self.worker.list(Kind::MULTIKUEUE_CONFIG, "", |object| Some(object.meta.key)).await? {
            queues.extend(fleet::queues_and_checks(&self.worker, fleet.name()).await?.0);
        }
        Ok(queues)
    }
}
