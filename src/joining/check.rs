//! Whether a joining works, and whether it is safe to change.

use std::time::Duration;

use roadstead_api::kueue::{ActiveStatus, LocalQueueSpec};
use roadstead_api::meta::ACTIVE;
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep};

use super::parting::jobs_on;
use super::{Joining, Outcome, fleet};
use crate::cluster::{Key, Kind, Object, ObjectRef, Stored};
use crate::model::words::counted;

const POLL: Duration = Duration::from_millis(250);

impl Joining {
    /// Without its rights in a namespace the manager would lose sight of its jobs there.
    pub(super) async fn check_nothing_runs_in(&self, unwanted: &[ObjectRef]) -> Outcome {
        let vital = unwanted.iter().filter(|it| [Kind::ROLE, Kind::LOCAL_QUEUE].contains(&it.kind));
        for object in vital {
            let jobs = jobs_on(&self.manager, &self.terms.name).await?;
            let count = jobs.iter().filter(|job| job.namespace() == object.key.namespace()).count();
            if count > 0 {
                return Err(format!(
                    "this would delete {object}, on which {} rely: give the flags of the earlier join, or first \
                     run `roadstead cordon {} --drain`",
                    counted(count, "running job"),
                    self.terms.name
                ));
            }
        }
        Ok(())
    }

    /// Waits until the manager's controller says that it has reached the worker.
    pub async fn until_connected(&self, patience: Duration) -> Outcome {
        let (object, started) = (Key::global(&self.terms.name).of(Kind::WORKER), Instant::now());
        loop {
            let stored =
                self.manager.get(&object).await?.map(Object::into_stored::<IgnoredAny, ActiveStatus>);
            let conditions = stored.transpose()?.map(|it| it.status.conditions).unwrap_or_default();
            match conditions.get(ACTIVE) {
                Some(active) if active.holds() => return Ok(()),
                _ if started.elapsed() < patience => sleep(POLL).await,
                Some(active) => return Err(format!("the worker cannot be used yet. {}", active.message)),
                None => {
                    return Err(format!(
                        "the controller of {} has not answered: see that it runs",
                        self.manager
                    ));
                }
            }
        }
    }

    /// The manager's LocalQueues in these namespaces that lead to the fleet, each with what it lacks there.
    pub async fn fleet_queues(&self) -> Outcome<Vec<(Key, Option<String>)>> {
        let (users, _) = fleet::users(&self.manager, &self.terms.fleet).await?;
        let policy = self.manager.read(&Key::global(&self.terms.fleet).of(Kind::FLEET_POLICY)).await?;
        let clusters = fleet::items(&policy.unwrap_or_default()["spec"]["clusters"]);
        let settings = clusters.into_iter().find(|each| each["name"] == self.terms.name).unwrap_or_default();
        let leads_there = |it: &Stored<LocalQueueSpec>| {
            it.meta.key.namespace().is_some_and(|namespace| self.terms.namespaces.contains(namespace))
                && users.iter().any(|queue| queue.key.name() == it.spec.cluster_queue)
        };
        let (mut queues, mut found) = (Vec::new(), Vec::new());
        let take =
            |it: Object| queues.extend(it.into_stored().ok().filter(leads_there).map(|it| it.meta.key));
        self.manager.list(Kind::LOCAL_QUEUE, "", take).await?;
        for queue in queues {
            let mapped =
                [queue.name(), "*"].into_iter().find_map(|name| settings["localQueues"][name].as_str());
            let entrance = queue.sibling(mapped.unwrap_or(queue.name())).of(Kind::LOCAL_QUEUE);
            let lack = self
                .worker
                .get(&entrance)
                .await?
                .is_none()
                .then(|| format!("{} has no {entrance}", self.worker));
            found.push((queue, lack));
        }
        Ok(found)
    }
}
