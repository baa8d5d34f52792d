//! Storing a change in the cache, invalidating what is derived from it, and translating it for the engine.

use std::collections::BTreeMap;

use roadstead_api::keys;
use roadstead_api::kueue::{LocalQueueSpec, LocalQueueStatus};
use roadstead_api::meta::ACTIVE;
use roadstead_engine::{CheckSpec, Event, QueueSpec};
use roadstead_model::cluster::{Change, Invalidation, Key, Kind, Object, Store, Stored, WorkQueue};
use roadstead_model::{queues, topology, usage};
use serde::de::DeserializeOwned;

use super::ConfigCache;

impl ConfigCache {
    /// Stores a change to one of the `KINDS`, and returns the events that tell the engine of it.
    pub fn observe(
        &mut self,
        kind: Kind,
        change: Change,
        work_queue: &mut WorkQueue,
    ) -> Result<Vec<Event>, String> {
        let key = change.key().clone();
        if kind == Kind::NAMESPACE {
            return Ok(vec![self.observe_namespace(change)]);
        }
        let (parent, uid) = (self.parent_of(kind, &key), self.local_queue_uid(kind, &key));
        if let Some(invalidation) = self.store(kind, change)? {
            if invalidation == Invalidation::Queues {
                work_queue.invalidate(Invalidation::QueueRoutes);
            }
            work_queue.invalidate(invalidation);
        }
        if kind == Kind::COHORT || parent.is_some() && parent != self.parent_of(kind, &key) {
            work_queue.invalidate(Invalidation::MetricSeries);
        }
        if kind == Kind::LOCAL_QUEUE && key.name() == keys::DEFAULT_QUEUE {
            work_queue.invalidate(Invalidation::WebhookScope);
        }
        // A LocalQueue's past usage is read only once. From then on its status follows the engine.
        let is_new = self.local_queue_uid(kind, &key) != uid;
        let past_usage = self.local_queues.get(&key).filter(|_| is_new).and_then(recent_usage);
        Ok(self.engine_events(kind, &key).into_iter().chain(past_usage).collect())
    }

    fn observe_namespace(&mut self, change: Change) -> Event {
        let name = change.key().0.clone();
        let meta = change.into_object().map(|object| object.meta);
        if &*name == "kube-system" {
            self.restored_at =
                meta.as_ref().and_then(|meta| meta.annotation(keys::RESTORED_AT)?.parse().ok());
        }
        Event::Namespace(name, meta.map(|meta| queues::labels(&meta.labels)))
    }

    /// Returns what the change invalidates, if anything.
    fn store(&mut self, kind: Kind, change: Change) -> Result<Option<Invalidation>, String> {
        let (key, requests) = (change.key().clone(), &mut self.effective_requests);
        let affects_queues = match kind {
            Kind::LIMIT_RANGE => {
                let read = |object: Object| object.into_stored().map(|range: Stored<_>| range.spec);
                let has_changed = put_part(&mut requests.limit_ranges, change, read)?;
                return Ok(key
                    .namespace()
                    .filter(|_| has_changed)
                    .map(|name| Invalidation::LimitRanges(name.into())));
            }
            Kind::RUNTIME_CLASS => {
                let has_changed = put_part(&mut requests.runtime_classes, change, |object| object.read())?;
                return Ok(has_changed.then_some(Invalidation::RuntimeClasses));
            }
            // The engine finds the queues that a cohort affects.
            Kind::COHORT => put(&mut self.cohorts, change).map(|_| false)?,
            Kind::FLAVOR => put(&mut self.flavors, change)?,
            Kind::TOPOLOGY => put(&mut self.topologies, change)?,
            Kind::PROVISIONING_CONFIG => put(&mut self.provisioning_configs, change)?,
            Kind::CLUSTER_QUEUE => put(&mut self.cluster_queues, change)?,
            Kind::QUEUE_POLICY => put(&mut self.queue_policies, change)?,
            Kind::LOCAL_QUEUE => self.store_local_queue(&key, change)?,
            // A check's status counts too, since it says whether the check is active.
            Kind::ADMISSION_CHECK => put(&mut self.checks, change).map(|_| true)?,
            // A renewal only moves deadlines back, and a Workload is reconciled at its old deadline anyway.
            Kind::MANAGER_LEASE => {
                put(&mut self.manager_leases.0, change).map(|_| !self.manager_leases.0.contains_key(&key))?
            }
            Kind::MULTIKUEUE_CONFIG => put(&mut self.fleets.configs, change)?,
            _ => put(&mut self.fleets.policies, change)?,
        };
        Ok(affects_queues.then_some(Invalidation::Queues))
    }

    fn store_local_queue(&mut self, key: &Key, change: Change) -> Result<bool, String> {
        let before = self.feed(key);
        let is_edited = put(&mut self.local_queues, change)?;
        if let Some(feed) = before {
            self.feeds.remove(&feed);
        }
        self.feeds.extend(self.feed(key));
        Ok(is_edited)
    }

    fn feed(&self, local_queue: &Key) -> Option<(String, Key)> {
        Some((self.local_queues.get(local_queue)?.spec.cluster_queue.clone(), local_queue.clone()))
    }

    fn local_queue_uid(&self, kind: Kind, key: &Key) -> Option<String> {
        self.local_queues.get(key).filter(|_| kind == Kind::LOCAL_QUEUE).map(|queue| queue.meta.uid.clone())
    }

    /// What a queue or a cohort hangs under, or empty for a root. It is `None` if there is no such thing.
    fn parent_of(&self, kind: Kind, key: &Key) -> Option<String> {
        let parent = match kind {
            Kind::LOCAL_QUEUE => Some(self.local_queues.get(key)?.spec.cluster_queue.as_str()),
            Kind::CLUSTER_QUEUE => self.cluster_queues.get(key)?.spec.cohort_name.as_deref(),
            Kind::COHORT => self.cohorts.get(key)?.spec.parent_name.as_deref(),
            _ => return None,
        };
        Some(parent.unwrap_or_default().into())
    }

    fn engine_events(&self, kind: Kind, key: &Key) -> Vec<Event> {
        let name = key.0.clone();
        vec![match kind {
            Kind::COHORT => {
                Event::Cohort(name, self.cohorts.get(key).map(|cohort| queues::cohort(&cohort.spec)))
            }
            Kind::FLAVOR => {
                Event::Flavor(name, self.flavors.get(key).map(|flavor| queues::flavor(&flavor.spec)))
            }
            Kind::TOPOLOGY => {
                Event::Topology(name, self.topologies.get(key).map(|it| topology::levels(&it.spec)))
            }
            Kind::CLUSTER_QUEUE | Kind::QUEUE_POLICY => self.queue_event(key),
            Kind::LOCAL_QUEUE => {
                let spec = self.local_queues.get(key).map(|queue| queues::local_queue(&queue.spec));
                Event::LocalQueue(queues::local_queue_id(key), spec)
            }
            Kind::ADMISSION_CHECK => self.check_event(key),
            Kind::MULTIKUEUE_CONFIG | Kind::FLEET_POLICY => {
                return self.checks.keys().map(|check| self.check_event(check)).collect();
            }
            _ => return Vec::new(),
        }]
    }

    fn queue_event(&self, key: &Key) -> Event {
        let policy = self.queue_policies.get(key).map(|policy| &policy.spec);
        let spec = self
            .cluster_queues
            .get(key)
            .map(|queue| queues::cluster_queue(&queue.spec, policy, queue.meta.deleting));
        let ignores_uncovered = self.effective_requests.ignores_uncovered();
        Event::Queue(key.0.clone(), spec.map(|spec| QueueSpec { ignores_uncovered, ..spec }))
    }

    fn check_event(&self, key: &Key) -> Event {
        let spec = self.checks.get(key).map(|check| CheckSpec {
            active: check.status.conditions.holds(ACTIVE),
            fleet: check
                .spec
                .is_multikueue()
                .then(|| self.fleets.engine_spec(&check.spec).unwrap_or_default()),
            provisions: check.spec.provisions(),
        });
        Event::Check(key.0.clone(), spec)
    }

    /// A standby has seen its leader store later samples than the first.
    pub fn recent_usage(&self) -> impl Iterator<Item = Event> {
        self.local_queues.values().filter_map(recent_usage)
    }
}

fn recent_usage(queue: &Stored<LocalQueueSpec, LocalQueueStatus>) -> Option<Event> {
    let past = queue.status.fair_sharing.as_ref()?.admission_fair_sharing_status.as_ref()?;
    Some(Event::RecentUsage(queues::local_queue_id(&queue.meta.key), usage::sample(past)))
}

/// Stores a change, and says whether it was more than a change of status or labels.
fn put<S: DeserializeOwned, T: DeserializeOwned + Default>(
    store: &mut Store<S, T>,
    change: Change,
) -> Result<bool, String> {
    let edition =
        |stored: &Stored<S, T>| (stored.meta.uid.clone(), stored.meta.generation, stored.meta.deleting);
    let key = change.key().clone();
    let old = match change.into_object() {
        Some(object) => store.insert(key.clone(), object.into_stored()?),
        None => store.remove(&key),
    };
    Ok(old.as_ref().map(edition) != store.get(&key).map(edition))
}

/// Stores what `read` takes from a change, and says whether that is news.
fn put_part<V: PartialEq>(
    parts: &mut BTreeMap<Key, V>,
    change: Change,
    read: impl FnOnce(Object) -> Result<V, String>,
) -> Result<bool, String> {
    let key = change.key().clone();
    let old = match change.into_object() {
        Some(object) => parts.insert(key.clone(), read(object)?),
        None => parts.remove(&key),
    };
    Ok(old.as_ref() != parts.get(&key))
}
