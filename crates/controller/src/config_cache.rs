//! The objects that administrators declare, as stored.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use jiff::Timestamp;
use roadstead_api::config::{Configuration, MultiKueue};
use roadstead_api::keys;
use roadstead_api::kueue::{
    ActiveStatus, Admission, AdmissionCheckSpec, ClusterQueueSpec, ClusterQueueStatus, CohortSpec,
    CohortStatus, LocalQueueSpec, LocalQueueStatus, MultiKueueConfigSpec, ProvisioningRequestConfigSpec,
    ResourceFlavorSpec, TopologySpec,
};
use roadstead_api::meta::ACTIVE;
use roadstead_api::policy::{FleetPolicySpec, ManagerLeaseSpec, ManagerLeaseStatus, QueuePolicySpec};
use roadstead_engine::{CheckSpec, Event, QueueSpec, Runs};
use roadstead_model::cluster::{Change, Key, Kind, Meta, Object, ObjectRef, Store, Stored, Write};
use roadstead_model::effective_requests::EffectiveRequests;
use roadstead_model::{queues, topology, usage};
use serde::de::DeserializeOwned;

use crate::workloads::Workload;
use crate::workloads::deadlines::Deadlines;

pub struct ConfigCache {
    pub flavors: Store<ResourceFlavorSpec>,
    pub topologies: Store<TopologySpec>,
    pub cohorts: Store<CohortSpec, CohortStatus>,
    pub cluster_queues: Store<ClusterQueueSpec, ClusterQueueStatus>,
    pub queue_policies: Store<QueuePolicySpec, ActiveStatus>,
    pub local_queues: Store<LocalQueueSpec, LocalQueueStatus>,
    pub checks: Store<AdmissionCheckSpec, ActiveStatus>,
    pub provisioning_configs: Store<ProvisioningRequestConfigSpec>,
    pub fleets: Store<MultiKueueConfigSpec>,
    pub fleet_policies: Store<FleetPolicySpec, ActiveStatus>,
    pub leases: Store<ManagerLeaseSpec, ManagerLeaseStatus>,
    pub multi_kueue: MultiKueue,
    pub effective_requests: EffectiveRequests,
    pub deadlines: Deadlines,
    /// When this cluster was last restored from a backup, if an administrator has said so.
    pub restored_at: Option<Timestamp>,
    /// Each LocalQueue, after the name of its ClusterQueue.
    feeds: BTreeSet<(String, Key)>,
    edits: Edits,
}

/// What has changed that other objects depend on.
#[derive(Default)]
pub(super) struct Edits {
    pub queues: bool,
    pub overheads: bool,
    /// By namespace.
    pub limit_ranges: BTreeSet<String>,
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

fn recent_usage(queue: &Stored<LocalQueueSpec, LocalQueueStatus>) -> Option<Event> {
    let past = queue.status.fair_sharing.as_ref()?.admission_fair_sharing_status.as_ref()?;
    Some(Event::RecentUsage(queues::local_queue_id(&queue.meta.key), usage::sample(past)))
}

impl ConfigCache {
    pub const KINDS: [Kind; 14] = [
        Kind::NAMESPACE,
        Kind::LIMIT_RANGE,
        Kind::RUNTIME_CLASS,
        Kind::FLAVOR,
        Kind::TOPOLOGY,
        Kind::COHORT,
        Kind::CLUSTER_QUEUE,
        Kind::QUEUE_POLICY,
        Kind::LOCAL_QUEUE,
        Kind::ADMISSION_CHECK,
        Kind::PROVISIONING_CONFIG,
        Kind::MULTIKUEUE_CONFIG,
        Kind::FLEET_POLICY,
        Kind::MANAGER_LEASE,
    ];

    pub fn new(config: &Configuration) -> Self {
        Self {
            flavors: Store::new(),
            topologies: Store::new(),
            cohorts: Store::new(),
            cluster_queues: Store::new(),
            queue_policies: Store::new(),
            local_queues: Store::new(),
            checks: Store::new(),
            provisioning_configs: Store::new(),
            fleets: Store::new(),
            fleet_policies: Store::new(),
            leases: Store::new(),
            multi_kueue: config.multi_kueue.clone(),
            effective_requests: EffectiveRequests::new(config),
            deadlines: Deadlines::new(config),
            restored_at: None,
            feeds: BTreeSet::new(),
            edits: Edits::default(),
        }
    }

    /// Returns what to tell the engine.
    pub fn observe(&mut self, kind: Kind, change: Change) -> Result<Vec<Event>, String> {
        let key = change.key().clone();
        let (name, EffectiveRequests { limit_ranges, runtime_classes, .. }) =
            (key.0.clone(), &mut self.effective_requests);
        Ok(match kind {
            Kind::NAMESPACE => {
                let meta = change.into_object().map(|object| object.meta);
                if &*name == "kube-system" {
                    self.restored_at =
                        meta.as_ref().and_then(|it| it.annotation(keys::RESTORED_AT)?.parse().ok());
                }
                vec![Event::Namespace(name, meta.map(|it| queues::labels(&it.labels)))]
            }
            Kind::LIMIT_RANGE => {
                let read = |object: Object| object.into_stored().map(|range: Stored<_>| range.spec);
                if put_part(limit_ranges, change, read)? {
                    self.edits.limit_ranges.extend(key.namespace().map(String::from));
                }
                Vec::new()
            }
            Kind::RUNTIME_CLASS => {
                self.edits.overheads |= put_part(runtime_classes, change, |object| object.read())?;
                Vec::new()
            }
            Kind::COHORT => {
                put(&mut self.cohorts, change)?;
                vec![Event::Cohort(name, self.cohorts.get(&key).map(|cohort| queues::cohort(&cohort.spec)))]
            }
            Kind::FLAVOR => {
                self.edits.queues |= put(&mut self.flavors, change)?;
                vec![Event::Flavor(name, self.flavors.get(&key).map(|flavor| queues::flavor(&flavor.spec)))]
            }
            Kind::TOPOLOGY => {
                self.edits.queues |= put(&mut self.topologies, change)?;
                vec![Event::Topology(name, self.topologies.get(&key).map(|it| topology::levels(&it.spec)))]
            }
            Kind::PROVISIONING_CONFIG => {
                self.edits.queues |= put(&mut self.provisioning_configs, change)?;
                Vec::new()
            }
            Kind::CLUSTER_QUEUE => {
                self.edits.queues |= put(&mut self.cluster_queues, change)?;
                vec![self.queue_event(&key)]
            }
            Kind::QUEUE_POLICY => {
                self.edits.queues |= put(&mut self.queue_policies, change)?;
                vec![self.queue_event(&key)]
            }
            Kind::LOCAL_QUEUE => self.observe_local_queue(&key, change)?,
            Kind::ADMISSION_CHECK => {
                put(&mut self.checks, change)?;
                self.edits.queues = true;
                vec![self.check_event(&key)]
            }
            // A renewal only puts deadlines off, and each is looked at again when it comes.
            Kind::MANAGER_LEASE => {
                put(&mut self.leases, change)?;
                self.edits.queues |= !self.leases.contains_key(&key);
                Vec::new()
            }
            _ => {
                self.edits.queues |= match kind {
                    Kind::MULTIKUEUE_CONFIG => put(&mut self.fleets, change)?,
                    _ => put(&mut self.fleet_policies, change)?,
                };
                self.checks.keys().map(|check| self.check_event(check)).collect()
            }
        })
    }

    pub(super) fn take_edits(&mut self) -> Edits {
        std::mem::take(&mut self.edits)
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

    /// Its recent usage is read once. From then on the status only follows the engine.
    fn observe_local_queue(&mut self, key: &Key, change: Change) -> Result<Vec<Event>, String> {
        let known = self.local_queues.get(key).map(|queue| queue.meta.uid.clone());
        let before = self.feed(key);
        self.edits.queues |= put(&mut self.local_queues, change)?;
        if let Some(feed) = before {
            self.feeds.remove(&feed);
        }
        self.feeds.extend(self.feed(key));
        let (id, queue) = (queues::local_queue_id(key), self.local_queues.get(key));
        let mut events = vec![Event::LocalQueue(id, queue.map(|queue| queues::local_queue(&queue.spec)))];
        let new = queue.filter(|queue| known.as_ref() != Some(&queue.meta.uid));
        events.extend(new.and_then(recent_usage));
        Ok(events)
    }

    /// A standby has seen its leader store later samples than the first.
    pub(super) fn recent_usage(&self) -> impl Iterator<Item = Event> {
        self.local_queues.values().filter_map(recent_usage)
    }

    fn feed(&self, local_queue: &Key) -> Option<(String, Key)> {
        Some((self.local_queues.get(local_queue)?.spec.cluster_queue.clone(), local_queue.clone()))
    }

    /// The LocalQueues that name a ClusterQueue.
    pub fn local_queues_of<'a>(&'a self, queue: &'a str) -> impl Iterator<Item = &'a Key> {
        let from_it = self.feeds.range((queue.to_owned(), Key::global(""))..);
        from_it.take_while(move |(fed, _)| fed == queue).map(|(_, key)| key)
    }

    /// The ClusterQueue in which a Workload has or last had quota, or else the one that its LocalQueue names.
    pub fn queue_of<'a>(&'a self, Workload { meta, spec, status }: &'a Workload) -> Option<&'a str> {
        let given = status.reservation().or(status.admission.as_ref().filter(|_| status.is_finished()));
        let named = || Some(&self.local_queues.get(&meta.key.sibling(&spec.queue_name))?.spec.cluster_queue);
        given.map(|admission| &admission.cluster_queue).or_else(named).map(String::as_str)
    }

    /// The cohorts above a ClusterQueue, from its own up. A cycle is cut.
    pub fn cohorts_above(&self, queue: &str) -> IndexSet<&str> {
        let (mut above, mut next) =
            (IndexSet::new(), self.cluster_queues.get(queue).and_then(|it| it.spec.cohort_name.as_deref()));
        while let Some(cohort) = next.filter(|cohort| above.insert(*cohort)) {
            next = self.cohorts.get(cohort).and_then(|it| it.spec.parent_name.as_deref());
        }
        above
    }

    /// What a queue or a cohort hangs under, or empty for a root. It is `None` if there is no such thing.
    pub fn parent_of(&self, kind: Kind, key: &Key) -> Option<String> {
        let parent = match kind {
            Kind::LOCAL_QUEUE => Some(self.local_queues.get(key)?.spec.cluster_queue.as_str()),
            Kind::CLUSTER_QUEUE => self.cluster_queues.get(key)?.spec.cohort_name.as_deref(),
            Kind::COHORT => self.cohorts.get(key)?.spec.parent_name.as_deref(),
            _ => return None,
        };
        Some(parent.unwrap_or_default().into())
    }

    /// Where a LocalQueue's jobs run, if all that decides it exists.
    pub fn runs(&self, local_queue: &Key) -> Option<Runs> {
        let checks =
            self.cluster_queues.get(&*self.local_queues.get(local_queue)?.spec.cluster_queue)?.spec.checks();
        let to_fleet = checks.iter().map(|rule| Some(self.checks.get(&*rule.name)?.spec.is_multikueue()));
        Some(if to_fleet.collect::<Option<Vec<_>>>()?.contains(&true) { Runs::OnWorkers } else { Runs::Here })
    }

    fn check_event(&self, key: &Key) -> Event {
        let spec = self.checks.get(key).map(|check| CheckSpec {
            active: check.status.conditions.holds(ACTIVE),
            fleet: check.spec.is_multikueue().then(|| self.fleet_spec(&check.spec).unwrap_or_default()),
            provisions: check.spec.provisions(),
        });
        Event::Check(key.0.clone(), spec)
    }

    /// The checks that a workload with this admission has to pass.
    pub fn checks_for(&self, admission: &Admission) -> Vec<&str> {
        let given = |flavor: &String| {
            admission
                .pod_set_assignments
                .iter()
                .flat_map(|each| each.flavors.values())
                .any(|each| each == flavor)
        };
        let rules =
            self.cluster_queues.get(&*admission.cluster_queue).map_or(&[][..], |queue| queue.spec.checks());
        let applying = rules.iter().filter(|rule| {
            rule.on_flavors.is_empty() || rule.on_flavors.iter().any(given) || self.is_fleet_check(&rule.name)
        });
        applying.map(|rule| rule.name.as_str()).collect()
    }

    /// The objects whose status or finalizer depends on other declarations.
    pub(super) fn objects_with_status(&self) -> impl Iterator<Item = ObjectRef> {
        let flavors = self.flavors.keys().map(|key| key.of(Kind::FLAVOR));
        let checks = self.checks.keys().map(|key| key.of(Kind::ADMISSION_CHECK));
        let policies = self.queue_policies.keys().map(|key| key.of(Kind::QUEUE_POLICY));
        flavors
            .chain(self.topologies.keys().map(|key| key.of(Kind::TOPOLOGY)))
            .chain(checks)
            .chain(policies)
            .chain(self.fleet_objects())
            .chain(self.local_queues.keys().map(|key| key.of(Kind::LOCAL_QUEUE)))
    }

    pub fn topology_of(&self, flavor: &str) -> Option<&str> {
        self.flavors.get(flavor)?.spec.topology_name.as_deref()
    }

    /// A flavor or check cannot be deleted from under a queue that names it, nor a topology from under a flavor.
    pub(super) fn finalizer_write(&self, ObjectRef { kind, key }: &ObjectRef) -> Option<Write> {
        let (meta, names): (_, fn(&ClusterQueueSpec, &str) -> bool) = match *kind {
            Kind::FLAVOR => {
                (&self.flavors.get(key)?.meta, |queue, name| queue.flavors().any(|flavor| flavor == name))
            }
            Kind::ADMISSION_CHECK => (&self.checks.get(key)?.meta, |queue, name| {
                queue.checks().iter().any(|rule| rule.name == name)
            }),
            Kind::TOPOLOGY => {
                let is_named =
                    || self.flavors.keys().any(|it| self.topology_of(it.name()) == Some(key.name()));
                return in_use_finalizer(&self.topologies.get(key)?.meta, is_named);
            }
            _ => return None,
        };
        in_use_finalizer(meta, || self.cluster_queues.values().any(|queue| names(&queue.spec, key.name())))
    }
}

/// Keeps the finalizer on an object until it is both being deleted and no longer `in_use`.
pub fn in_use_finalizer(meta: &Meta, in_use: impl Fn() -> bool) -> Option<Write> {
    if meta.deleting && in_use() { None } else { Write::finalizer(meta, keys::IN_USE, !meta.deleting) }
}
