//! Whether a joining works, and whether it is safe to change.

use std::time::Duration;

use roadstead_api::kueue::LocalQueueSpec;
use roadstead_api::meta::ACTIVE;
use roadstead_model::cluster::{Key, Kind, Meta, Object, ObjectRef, Stored};
use tokio::time::{Instant, sleep};

use super::leave::jobs_on;
use super::{Joining, Outcome, fleet};

const POLL: Duration = Duration::from_millis(250);

impl Joining {
    /// Without its rights in a namespace, or on a way that turns out not to work, the manager would lose them.
    pub(super) async fn check_jobs_are_safe(&self, unwanted: &[ObjectRef]) -> Outcome {
        let working = self.cluster().await?.filter(|it| it.status.conditions.holds(ACTIVE));
        let jobs = jobs_on(&self.manager, &self.terms.name).await?;
        let [way, _] = self.route();
        let earlier = working.and_then(|it| it.spec.cluster_source.kube_config);
        let is_same_way = earlier.is_none_or(|it| it.location.starts_with(self.system_key(&way).name()));
        let is_vital = |object: &&ObjectRef| {
            [Kind::ROLE, Kind::LOCAL_QUEUE].contains(&object.kind)
                && jobs.iter().any(|job| job.namespace() == object.key.namespace())
        };
        let danger = match unwanted.iter().find(is_vital) {
            Some(object) => format!("delete {object}"),
            None if is_same_way || jobs.is_empty() => return Ok(()),
            None => "change how the worker is reached".into(),
        };
        Err(format!(
            "this would {danger} under running jobs: keep to the flags of the earlier join, leave out --prune, or first run \
             `roadstead cordon {} --drain`",
            self.terms.name
        ))
    }

    /// Waits until the manager's controller says that it has reached the worker.
    pub async fn until_connected(&self, patience: Duration) -> Outcome {
        let started = Instant::now();
        loop {
            let cluster = self.cluster().await?;
            let active = cluster.as_ref().and_then(|Stored { meta, status, .. }| {
                status.conditions.get(ACTIVE).filter(|it| it.observed_generation == Some(meta.generation))
            });
            match active {
                Some(active) if active.holds() => return Ok(()),
                _ if started.elapsed() < patience => sleep(POLL).await,
                Some(active) => return Err(format!("the worker cannot be used yet. {}", active.message)),
                None => {
                    return Err(format!(
                        "the controller of {} has not said yet whether it works.",
                        self.manager
                    ));
                }
            }
        }
    }

    /// The manager's LocalQueues in these namespaces that lead to the fleet, each with what it lacks there.
    pub async fn fleet_queues(&self) -> Outcome<Vec<(Key, Option<String>)>> {
        let (users, _) = fleet::users(&self.manager, &self.terms.fleet).await?;
        let settings = fleet::settings_of(&self.manager, &self.terms.fleet, &self.terms.name).await?;
        let leads_there = |it: &Stored<LocalQueueSpec>| {
            it.meta.key.namespace().is_some_and(|namespace| self.terms.namespaces.contains(namespace))
                && users.iter().any(|queue| queue.key.name() == it.spec.cluster_queue)
        };
        let (mut queues, mut found) = (Vec::new(), Vec::new());
        let take =
            |it: Object| queues.extend(it.into_stored().ok().filter(leads_there).map(|it| it.meta.key));
        self.manager.list(Kind::LOCAL_QUEUE, "", take).await?;
        let forwarding = self.forwarding_queues().await?;
        for queue in queues {
            let mapped =
                [queue.name(), "*"].into_iter().find_map(|name| settings["localQueues"][name].as_str());
            let entrance = queue.sibling(mapped.unwrap_or(queue.name())).of(Kind::LOCAL_QUEUE);
            let fed = self.worker.read(&entrance).await?.map(|mut it| it["spec"]["clusterQueue"].take());
            let lack = match fed {
                None => Some(format!("{} has no {entrance}. Make it", self.worker)),
                Some(fed) => forwarding.iter().any(|it| fed == it.key.name()).then(|| {
                    format!("{entrance} of {} sends its jobs on. Name one that runs them", self.worker)
                }),
            };
            found.push((queue, lack));
        }
        Ok(found)
    }

    /// The worker's ClusterQueues that lead to fleets of its own. A copy is never forwarded.
    async fn forwarding_queues(&self) -> Outcome<Vec<Meta>> {
        let (mut fleets, mut queues) = (Vec::new(), Vec::new());
        self.worker.list(Kind::MULTIKUEUE_CONFIG, "", |it| fleets.push(it.meta.key)).await?;
        for fleet in fleets {
            queues.extend(fleet::users(&self.worker, fleet.name()).await?.0);
        }
        Ok(queues)
    }
}
