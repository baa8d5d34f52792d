//! The objects that administrators declare, as stored.

use roadstead_api::keys;
use roadstead_api::kueue::{
    ActiveStatus, Admission, AdmissionCheckSpec, ClusterQueueSpec, ClusterQueueStatus, LocalQueueSpec,
    LocalQueueStatus, MultiKueueConfigSpec, ResourceFlavorSpec,
};
use roadstead_api::meta::ACTIVE;
use roadstead_engine::{CheckSpec, Event};
use serde::de::DeserializeOwned;

use crate::cluster::{Change, Key, Kind, Meta, ObjectRef, Store, Stored, Write};
use crate::model::queues;

#[derive(Default)]
pub struct Declared {
    pub flavors: Store<ResourceFlavorSpec>,
    pub queues: Store<ClusterQueueSpec, ClusterQueueStatus>,
    pub local_queues: Store<LocalQueueSpec, LocalQueueStatus>,
    pub checks: Store<AdmissionCheckSpec, ActiveStatus>,
    pub fleets: Store<MultiKueueConfigSpec>,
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

impl Declared {
    pub(super) const KINDS: [Kind; 7] = [
        Kind::NAMESPACE,
        Kind::FLAVOR,
        Kind::COHORT,
        Kind::CLUSTER_QUEUE,
        Kind::LOCAL_QUEUE,
        Kind::ADMISSION_CHECK,
        Kind::FLEET,
    ];

    /// Returns whether anything that other objects depend on was edited, and what to tell the engine.
    pub(super) fn observe(&mut self, kind: Kind, change: Change) -> Result<(bool, Vec<Event>), String> {
        let key = change.key().clone();
        let name = key.0.clone();
        let (edited, event) = match kind {
            Kind::NAMESPACE => (
                false,
                Event::Namespace(
                    name,
                    change.into_object().map(|object| queues::labels(&object.meta.labels)),
                ),
            ),
            Kind::COHORT => {
                let cohort: Option<Stored<_>> =
                    change.into_object().map(|object| object.into_stored()).transpose()?;
                (true, Event::Cohort(name, cohort.map(|cohort| queues::cohort(&cohort.spec))))
            }
            Kind::FLAVOR => {
                let edited = put(&mut self.flavors, change)?;
                (
                    edited,
                    Event::Flavor(name, self.flavors.get(&key).map(|flavor| queues::flavor(&flavor.spec))),
                )
            }
            Kind::CLUSTER_QUEUE => {
                let edited = put(&mut self.queues, change)?;
                let spec = self
                    .queues
                    .get(&key)
                    .map(|queue| queues::cluster_queue(&queue.spec, queue.meta.deleting));
                (edited, Event::Queue(name, spec))
            }
            Kind::LOCAL_QUEUE => {
                let edited = put(&mut self.local_queues, change)?;
                let spec = self.local_queues.get(&key).map(|queue| queues::local_queue(&queue.spec));
                (edited, Event::LocalQueue(queues::local_queue_id(&key), spec))
            }
            Kind::ADMISSION_CHECK => {
                put(&mut self.checks, change)?;
                (true, self.check_event(&key))
            }
            _ => {
                put(&mut self.fleets, change)?;
                return Ok((true, self.checks.keys().map(|check| self.check_event(check)).collect()));
            }
        };
        Ok((edited, vec![event]))
    }

    fn check_event(&self, key: &Key) -> Event {
        let spec = self.checks.get(key).map(|check| CheckSpec {
            active: check.status.conditions.holds(ACTIVE),
            fleet: check.spec.is_multikueue().then(|| {
                self.fleet_of(&check.spec).map(|fleet| queues::names(&fleet.clusters)).unwrap_or_default()
            }),
        });
        Event::Check(key.0.clone(), spec)
    }

    pub fn fleet_of(&self, check: &AdmissionCheckSpec) -> Option<&MultiKueueConfigSpec> {
        self.fleets.get(check.multikueue_config()?).map(|fleet| &fleet.spec)
    }

    /// Whether the check of this name sends workloads to worker clusters.
    pub fn is_fleet_check(&self, name: &str) -> bool {
        self.checks.get(name).is_some_and(|check| check.spec.is_multikueue())
    }

    /// The checks that a workload with this admission has to pass.
    pub(super) fn checks_for(&self, admission: &Admission) -> Vec<&str> {
        let given = |flavor: &String| {
            admission
                .pod_set_assignments
                .iter()
                .flat_map(|each| each.flavors.values())
                .any(|each| each == flavor)
        };
        let rules = self.queues.get(&*admission.cluster_queue).map_or(&[][..], |queue| queue.spec.checks());
        let applying = rules.iter().filter(|rule| {
            rule.on_flavors.is_empty() || rule.on_flavors.iter().any(given) || self.is_fleet_check(&rule.name)
        });
        applying.map(|rule| rule.name.as_str()).collect()
    }

    /// The objects whose status or finalizer depends on other declarations.
    pub(super) fn objects_with_status(&self) -> impl Iterator<Item = ObjectRef> {
        let flavors = self.flavors.keys().map(|key| key.of(Kind::FLAVOR));
        let checks = self.checks.keys().map(|key| key.of(Kind::ADMISSION_CHECK));
        flavors.chain(checks).chain(self.local_queues.keys().map(|key| key.of(Kind::LOCAL_QUEUE)))
    }

    /// A flavor or check cannot be deleted from under a queue that names it.
    pub(super) fn finalizer_write(&self, ObjectRef { kind, key }: &ObjectRef) -> Option<Write> {
        let (meta, names): (_, fn(&ClusterQueueSpec, &str) -> bool) = match *kind {
            Kind::FLAVOR => {
                (&self.flavors.get(key)?.meta, |queue, name| queue.flavors().any(|flavor| flavor == name))
            }
            Kind::ADMISSION_CHECK => (&self.checks.get(key)?.meta, |queue, name| {
                queue.checks().iter().any(|rule| rule.name == name)
            }),
            _ => return None,
        };
        in_use_finalizer(meta, || self.queues.values().any(|queue| names(&queue.spec, key.name())))
    }
}

/// Keeps the finalizer on an object until it is both being deleted and no longer `in_use`.
pub(super) fn in_use_finalizer(meta: &Meta, in_use: impl Fn() -> bool) -> Option<Write> {
    if meta.deleting && in_use() { None } else { Write::finalizer(meta, keys::IN_USE, !meta.deleting) }
}
