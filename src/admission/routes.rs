//! Which LocalQueues lead to a fleet, and whether there is a default priority class. The webhook has to know as a
//! job is created, and cannot ask the loop.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use roadstead_api::kueue::{AdmissionCheckSpec, ClusterQueueSpec, LocalQueueSpec};
use roadstead_engine::Runs;
use serde::de::DeserializeOwned;

use super::Declared;
use crate::cluster::{ApiError, Client, Key, Kind, Stored};

#[derive(Clone, Default)]
pub struct Routes {
    local_queues: Arc<RwLock<HashMap<Key, Runs>>>,
    has_default_priority: Arc<AtomicBool>,
}

impl Routes {
    pub(super) fn publish(&self, declared: &Declared) {
        let known = declared.local_queues.keys().filter_map(|key| Some((key.clone(), declared.runs(key)?)));
        *self.local_queues.write().unwrap_or_else(PoisonError::into_inner) = known.collect();
    }

    pub fn publish_default_priority(&self, exists: bool) {
        self.has_default_priority.store(exists, Ordering::Relaxed);
    }

    /// A job that comes before this is known gets the class all the same, without the label.
    pub fn has_default_priority(&self) -> bool {
        self.has_default_priority.load(Ordering::Relaxed)
    }

    /// Where the queue's jobs run, or `None` if it does not exist. A queue that is not known yet is read live,
    /// since one `kubectl apply` may create it and then a job sooner than a watch reports it.
    pub async fn runs(&self, local_queue: &Key, client: &Client) -> Result<Option<Runs>, ApiError> {
        if let Some(runs) = self.local_queues.read().unwrap_or_else(PoisonError::into_inner).get(local_queue)
        {
            return Ok(Some(*runs));
        }
        let Some(LocalQueueSpec { cluster_queue, .. }) =
            read_spec(client, Kind::LOCAL_QUEUE, local_queue).await?
        else {
            return Ok(None);
        };
        let queue: Option<ClusterQueueSpec> =
            read_spec(client, Kind::CLUSTER_QUEUE, &Key::global(&cluster_queue)).await?;
        for rule in queue.iter().flat_map(ClusterQueueSpec::checks) {
            let check = read_spec(client, Kind::ADMISSION_CHECK, &Key::global(&rule.name)).await?;
            if check.as_ref().is_some_and(AdmissionCheckSpec::is_multikueue) {
                return Ok(Some(Runs::OnWorkers));
            }
        }
        Ok(Some(Runs::Here))
    }
}

/// Reads an object live. It is `None` if it is absent or cannot be understood.
pub async fn read_spec<S: DeserializeOwned>(
    client: &Client,
    kind: Kind,
    key: &Key,
) -> Result<Option<S>, ApiError> {
    if key.name().is_empty() {
        return Ok(None);
    }
    let stored: Option<Stored<S>> =
        client.get(&key.of(kind)).await?.and_then(|object| object.into_stored().ok());
    Ok(stored.map(|stored| stored.spec))
}
