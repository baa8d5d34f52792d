//! Stores a change in the cache, invalidates what is derived from the object, and translates the change for the engine.

use roadstead_api::keys;
use roadstead_api::kueue::{LocalQueueSpec, LocalQueueStatus};
use roadstead_api::meta::ACTIVE;
use roadstead_api::policy::{BudgetSpec, BudgetStatus};
use roadstead_engine::{CheckSpec, Event, QueueSpec};
use roadstead_model::cluster::{Change, Invalidation, Key, Kind, Object, Store, Stored, WorkQueue, put_part};
use roadstead_model::devices::Devices;
use roadstead_model::{queues, site_policy, topology, usage};
use serde::de::DeserializeOwned;

use super::ConfigCache;

impl ConfigCache {
    /// Stores a change to one of the `KINDS` or to devices, and returns the events that tell the engine of it.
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
        if Devices::KINDS.contains(&kind) {
            let invalidated = self.effective_requests.devices.observe(kind, change)?;
            invalidated.into_iter().for_each(|invalidation| work_queue.invalidate(invalidation));
            return Ok(Vec::new());
        }
        let (parent, uid) = (self.parent_of(kind, &key), self.uid_of(kind, &key));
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
        // The stored usage of a LocalQueue or a Budget is read only once. After that, its status follows the engine.
        let past_usage = match kind {
            _ if self.uid_of(kind, &key) == uid => None,
            Kind::BUDGET => self.budgets.get(&key).map(spending),
            _ => self.local_queues.get(&key).and_then(recent_usage),
        };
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

    /// Stores a change, and returns what the change invalidates, if anything.
    fn store(&mut self, kind: Kind, change: Change) -> Result<Option<Invalidation>, String> {
        let (key, requests) = (change.key().clone(), &mut self.effective_requests);
        let affects_queues = match kind {
            Kind::LIMIT_RANGE => {
                let read = |object: Object| object.into_stored().map(|range: Stored<_>| range.spec);
                let has_changed = put_part(&mut requests.limit_ranges, change, read)?;
                let namespace = key.namespace().filter(|_| has_changed);
                return Ok(namespace.map(|name| Invalidation::LimitRanges(name.into())));
            }
            Kind::RUNTIME_CLASS => {
                let has_changed = put_part(&mut requests.runtime_classes, change, |object| object.read())?;
                return Ok(has_changed.then_some(Invalidation::RuntimeClasses));
            }
            // The engine finds the queues that a cohort, a budget or a reservation affects.
            Kind::COHORT => put(&mut self.cohorts, change).map(|_| false)?,
            Kind::BUDGET => put(&mut self.budgets, change).map(|_| false)?,
            Kind::RESERVATION => put(&mut self.reservations, change).map(|_| false)?,
            Kind::FLAVOR => put(&mut self.flavors, change)?,
            Kind::TOPOLOGY => put(&mut self.topologies, change)?,
            Kind::PROVISIONING_CONFIG => put(&mut self.provisioning_configs, change)?,
            Kind::CLUSTER_QUEUE => put(&mut self.cluster_queues, change)?,
            Kind::QUEUE_POLICY => put(&mut self.queue_policies, change)?,
            Kind::LOCAL_QUEUE => self.store_local_queue(&key, change)?,
            // A check's status counts too, since it says whether the check is active.
            Kind::ADMISSION_CHECK => put(&mut self.checks, change).map(|_| true)?,
            // A renewal only postpones deadlines, and a Workload is reconciled at its old deadline anyway.
            Kind::MANAGER_LEASE => {
                put(&mut self.manager_leases.0, change).map(|_| !self.manager_leases.0.contains_key(&key))?
            }
            Kind::MULTIKUEUE_CONFIG => put(&mut self.fleets.configs, change)?,
            _ => put(&mut self.fleets.policies, change)?,
        };
        Ok(affects_queues.then_some(Invalidation::Queues))
    }

    fn store_local_queue(&mut self, key: &Key, change: Change) -> Result<bool, String> {
        let before = self.index_entry(key);
        let is_edited = put(&mut self.local_queues, change)?;
        if let Some(entry) = before {
            self.local_queue_index.remove(&entry);
        }
        self.local_queue_index.extend(self.index_entry(key));
        Ok(is_edited)
    }

    fn index_entry(&self, local_queue: &Key) -> Option<(String, Key)> {
        Some((self.local_queues.get(local_queue)?.spec.cluster_queue.clone(), local_queue.clone()))
    }

    /// Returns the UID of a LocalQueue or a Budget.
    fn uid_of(&self, kind: Kind, key: &Key) -> Option<String> {
        match kind {
            Kind::LOCAL_QUEUE => Some(self.local_queues.get(key)?.meta.uid.clone()),
            Kind::BUDGET => Some(self.budgets.get(key)?.meta.uid.clone()),
            _ => None,
        }
    }

    /// Returns the parent of a queue or cohort, or "" for a root. Returns `None` if there is no such queue or cohort.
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
            Kind::COHORT => Event::Cohort(name, spec_in(&self.cohorts, key).map(queues::cohort)),
            Kind::FLAVOR => Event::Flavor(name, spec_in(&self.flavors, key).map(queues::flavor)),
            Kind::TOPOLOGY => Event::Topology(name, spec_in(&self.topologies, key).map(topology::levels)),
            Kind::CLUSTER_QUEUE | Kind::QUEUE_POLICY => self.queue_event(key),
            Kind::LOCAL_QUEUE => {
                let spec = spec_in(&self.local_queues, key).map(queues::local_queue);
                Event::LocalQueue(queues::local_queue_id(key), spec)
            }
            Kind::BUDGET => Event::Budget(
                name,
                self.budgets.get(key).and_then(|it| site_policy::budget(&it.meta, &it.spec)),
            ),
            Kind::RESERVATION => {
                let spec =
                    self.reservations.get(key).and_then(|it| site_policy::reservation(&it.meta, &it.spec));
                Event::AdvanceReservation(name, spec)
            }
            Kind::ADMISSION_CHECK => self.check_event(key),
            Kind::MULTIKUEUE_CONFIG | Kind::FLEET_POLICY => {
                return self.checks.keys().map(|check| self.check_event(check)).collect();
            }
            _ => return Vec::new(),
        }]
    }

    fn queue_event(&self, key: &Key) -> Event {
        let spec = self.cluster_queues.get(key).map(|queue| QueueSpec {
            ignores_uncovered: self.effective_requests.ignores_uncovered(),
            ..queues::cluster_queue(&queue.spec, spec_in(&self.queue_policies, key), queue.meta.deleting)
        });
        Event::Queue(key.0.clone(), spec)
    }

    fn check_event(&self, key: &Key) -> Event {
        let spec = self.checks.get(key).map(|Stored { spec, status, .. }| CheckSpec {
            active: status.conditions.is_true(ACTIVE),
            fleet: spec.is_multikueue().then(|| self.fleets.engine_spec(spec).unwrap_or_default()),
            provisions: spec.is_provisioning(),
        });
        Event::Check(key.0.clone(), spec)
    }

    /// Returns the stored usage of each LocalQueue and Budget. A standby needs this, since its engine has only the first sample.
    pub fn recent_usage(&self) -> impl Iterator<Item = Event> {
        self.local_queues.values().filter_map(recent_usage).chain(self.budgets.values().map(spending))
    }
}

fn spending(Stored { meta, status, .. }: &Stored<BudgetSpec, BudgetStatus>) -> Event {
    Event::BudgetSpent(meta.key.0.clone(), site_policy::spending(meta, status))
}

fn recent_usage(queue: &Stored<LocalQueueSpec, LocalQueueStatus>) -> Option<Event> {
    let past = queue.status.fair_sharing.as_ref()?.admission_fair_sharing_status.as_ref()?;
    Some(Event::RecentUsage(queues::local_queue_id(&queue.meta.key), usage::from_status(past)))
}

fn spec_in<'a, S, T>(store: &'a Store<S, T>, key: &Key) -> Option<&'a S> {
    store.get(key).map(|stored| &stored.spec)
}

/// Stores a change. Returns true if the object was created, edited or deleted. Its status and labels do not count.
fn put<S: DeserializeOwned, T: DeserializeOwned + Default>(
    store: &mut Store<S, T>,
    change: Change,
) -> Result<bool, String> {
    let revision =
        |stored: &Stored<S, T>| (stored.meta.uid.clone(), stored.meta.generation, stored.meta.deleting);
    let key = change.key().clone();
    let old = match change.into_object() {
        Some(object) => store.insert(key.clone(), object.into_stored()?),
        None => store.remove(&key),
    };
    Ok(old.as_ref().map(revision) != store.get(&key).map(revision))
}

#[cfg(test)]
mod tests {
    use Invalidation::{LimitRanges, MetricSeries, QueueRoutes, Queues, WebhookScope};
    use serde_json::json;

    use super::*;
    use crate::fixtures::put;

    #[test]
    fn each_change_invalidates_only_what_is_derived_from_it() {
        let queue = |cohort, generation| json!({"metadata": {"generation": generation}, "spec": {"cohortName": cohort}});
        let local_queue = json!({"spec": {"clusterQueue": "lab"}});
        let limits = json!({"spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": "1"}}]}});
        let mut cache = ConfigCache::default();
        for (kind, change, expected) in [
            (Kind::CLUSTER_QUEUE, put("lab", &queue("a", 1)), vec![QueueRoutes, Queues]),
            (Kind::CLUSTER_QUEUE, put("lab", &queue("a", 1)), vec![]),
            (Kind::CLUSTER_QUEUE, put("lab", &queue("a", 2)), vec![QueueRoutes, Queues]),
            (Kind::CLUSTER_QUEUE, put("lab", &queue("b", 3)), vec![QueueRoutes, Queues, MetricSeries]),
            (Kind::LOCAL_QUEUE, put("team/default", &local_queue), vec![QueueRoutes, WebhookScope, Queues]),
            (Kind::COHORT, put("a", &json!({"spec": {}})), vec![MetricSeries]),
            (Kind::LIMIT_RANGE, put("team/limits", &limits), vec![LimitRanges("team".into())]),
            (Kind::LIMIT_RANGE, put("team/limits", &limits), vec![]),
            (
                Kind::CLUSTER_QUEUE,
                Change::Deleted(Key::global("lab")),
                vec![QueueRoutes, Queues, MetricSeries],
            ),
        ] {
            let (object, mut work_queue) = (change.key().of(kind), WorkQueue::default());
            cache.observe(kind, change, &mut work_queue).unwrap();
            assert_eq!(Vec::from_iter(work_queue.take_invalidations(|_| true)), expected, "{object}");
        }
    }
}
