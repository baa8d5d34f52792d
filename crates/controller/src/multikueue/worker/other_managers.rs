//! Tracks the jobs that other managers have sent to a worker, with our origin label and our name for that worker.
//!
//! Such a manager either shares the worker with us, or is the cluster that ours was built to replace. A *probe* tells
//! which: one of its offers is given an annotation, which a live manager removes at once. A new offer also shows that
//! the manager is alive. A live manager's jobs are forgotten. The jobs of a manager that does not answer are strays.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use roadstead_api::keys;
use roadstead_model::cluster::{Key, Kind, Lane, Meta, Now, Object, ObjectRef, Write};
use serde_json::json;

use super::aliases::{original_name, suffixed_name};
use crate::workloads::Workload;
use crate::workloads::slices::chain_name;

/// Longer than a manager's standby takes to become the leader.
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);

/// The managers, by their home cluster's ID.
#[derive(Default)]
pub struct OtherManagers(BTreeMap<String, Manager>);

#[derive(Default)]
struct Manager {
    probe: Probe,
    /// The offers and copies, by their names on the worker.
    objects: BTreeMap<ObjectRef, Object>,
    /// The parsed offers, each with the name that its Workload has in its home cluster.
    offers: BTreeMap<Key, (Key, Workload)>,
}

#[derive(Default, PartialEq)]
enum Probe {
    #[default]
    Due,
    Refused,
    Sent {
        offer: Key,
        deadline: Instant,
    },
    Answered,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ManagerState {
    Unknown,
    Gone,
}

/// A job on a worker that has the name of a job at home, and that no Workload at home records.
pub struct SameNameCopy<'a> {
    pub copy: &'a Meta,
    /// The name that the copy's Workload had in its home cluster.
    pub workload: &'a Key,
    pub offer: Option<&'a Workload>,
    /// The state of the manager that sent the copy, unless this manager did.
    pub other_manager: Option<ManagerState>,
}

impl Manager {
    fn state(&self, now: Now) -> ManagerState {
        match self.probe {
            Probe::Sent { deadline, .. } if deadline <= now.steady => ManagerState::Gone,
            _ => ManagerState::Unknown,
        }
    }

    fn offer_to_probe(&self) -> Option<&Meta> {
        let offers = self.offers.values().map(|(_, offer)| &offer.meta);
        offers.take_while(|_| self.probe == Probe::Due).find(|offer| !offer.deleting)
    }

    fn update_probe(&mut self, meta: &Meta, is_new: bool, now: Now) {
        self.probe = match (&self.probe, meta.annotation(keys::LIVENESS_PROBE)) {
            _ if is_new => Probe::Answered,
            (Probe::Sent { offer, .. }, None) if *offer == meta.key => Probe::Answered,
            (Probe::Due | Probe::Refused, Some(_)) => {
                Probe::Sent { offer: meta.key.clone(), deadline: now.steady + PROBE_TIMEOUT }
            }
            _ => return,
        };
    }
}

impl OtherManagers {
    /// Stores an offer or a copy. If the first list is complete (`is_listed`), an unknown offer has just been created.
    pub fn insert(&mut self, kind: Kind, object: Object, is_listed: bool, now: Now) -> Result<(), String> {
        let id = object.meta.annotation(keys::HOME_CLUSTER).unwrap_or_default();
        let (manager, key) = (self.0.entry(id.into()).or_default(), object.meta.key.clone());
        if kind == Kind::WORKLOAD {
            manager.update_probe(&object.meta, is_listed && !manager.offers.contains_key(&key), now);
        }
        if manager.probe == Probe::Answered {
            *manager = Manager { probe: Probe::Answered, ..Manager::default() };
            return Ok(());
        }
        if kind == Kind::WORKLOAD {
            let offer: Workload = object.stored()?;
            let chain = Meta { key: chain_name(&offer), ..offer.meta.clone() };
            manager.offers.insert(key.clone(), (original_name(&chain).unwrap_or(chain.key), offer));
        }
        manager.objects.insert(key.of(kind), object);
        Ok(())
    }

    /// Forgets an offer or a copy. If the offer carried a probe that has not timed out, another offer is probed.
    pub fn remove(&mut self, object: &ObjectRef, now: Now) {
        for manager in self.0.values_mut() {
            if manager.objects.remove(object).is_none() {
                continue;
            }
            if object.kind == Kind::WORKLOAD {
                manager.offers.remove(&object.key);
                let was_probed = matches!(&manager.probe, Probe::Sent { offer, .. } if *offer == object.key);
                if was_probed && manager.state(now) == ManagerState::Unknown {
                    manager.probe = Probe::Due;
                }
            }
            return;
        }
    }

    /// Removes and returns the objects that were created for the Workload with this UID.
    pub fn take(&mut self, uid: &str, now: Now) -> Vec<(ObjectRef, Object)> {
        let taken =
            self.objects().filter(|(_, object)| object.meta.annotation(keys::HOME_WORKLOAD) == Some(uid));
        let taken = Vec::from_iter(taken.map(|(name, object)| (name.clone(), object.clone())));
        taken.iter().for_each(|(name, _)| self.remove(name, now));
        taken
    }

    fn objects(&self) -> impl Iterator<Item = (&ObjectRef, &Object)> {
        self.0.values().flat_map(|manager| &manager.objects)
    }

    /// Restarts the probes' timeouts, since no answer could be seen while the connection was down.
    pub fn restart_timeouts(&mut self, now: Now) {
        for manager in self.0.values_mut() {
            if let Probe::Sent { deadline, .. } = &mut manager.probe {
                *deadline = now.steady + PROBE_TIMEOUT;
            }
        }
    }

    /// Returns when the next probe times out.
    pub fn wake_at(&self, now: Now) -> Option<Instant> {
        let deadlines = self.0.values().filter_map(|manager| match manager.probe {
            Probe::Sent { deadline, .. } if now.steady < deadline => Some(deadline),
            _ => None,
        });
        deadlines.min()
    }

    /// Returns the probes to send. Each is keyed by `~` and the manager's ID, a name that no object can have.
    pub fn probes_due(&self) -> impl Iterator<Item = ObjectRef> {
        self.0.iter().filter_map(|(id, manager)| {
            Some(manager.offer_to_probe()?.key.sibling(&format!("~{id}")).of(Kind::WORKLOAD))
        })
    }

    pub fn probe(&self, object: &ObjectRef) -> Option<Write> {
        let offer = self.0.get(object.key.name().strip_prefix('~')?)?.offer_to_probe()?;
        let patch = json!({"metadata": {"annotations": {keys::LIVENESS_PROBE: "true"}}});
        Some(Write::merge(Lane::Lifecycle, offer, patch).addressed_to(offer.key.of(Kind::WORKLOAD)))
    }

    pub fn probe_refused(&mut self, object: &ObjectRef) {
        let manager = object.key.name().strip_prefix('~').and_then(|id| self.0.get_mut(id));
        if let Some(manager) = manager.filter(|manager| manager.probe == Probe::Due) {
            manager.probe = Probe::Refused;
        }
    }

    /// Finds another manager's copy of a job with this name, if the copy's offer still exists.
    pub fn same_name_copy(&self, job: &ObjectRef, now: Now) -> Option<SameNameCopy<'_>> {
        self.0.iter().find_map(|(id, manager)| {
            let worker = manager.offers.values().next()?.1.meta.annotation(keys::WORKER)?;
            let renamed = || manager.objects.get(&suffixed_name(id, worker, &job.key).of(job.kind));
            let copy = &manager.objects.get(job).or_else(renamed).filter(|copy| !copy.meta.deleting)?.meta;
            let offer_name = job.key.sibling(copy.annotation_or_label(keys::PREBUILT_WORKLOAD)?);
            let (workload, offer) = manager.offers.get(&offer_name)?;
            Some(SameNameCopy { copy, workload, offer: Some(offer), other_manager: Some(manager.state(now)) })
        })
    }

    /// Returns the offers of the managers that are gone, each with its manager's ID.
    pub fn abandoned_offers(&self, now: Now) -> impl Iterator<Item = (&str, &Workload)> {
        let gone = self.0.iter().filter(move |(_, manager)| manager.state(now) == ManagerState::Gone);
        gone.flat_map(|(id, manager)| manager.offers.values().map(move |(_, offer)| (id.as_str(), offer)))
    }

    /// Returns the name that each object has in its home cluster.
    pub fn home_objects(&self) -> impl Iterator<Item = ObjectRef> {
        self.objects()
            .map(|(name, object)| original_name(&object.meta).unwrap_or(name.key.clone()).of(name.kind))
    }

    /// Returns a value that changes whenever a job that another manager's copy blocks may have to be reconciled.
    pub fn summary(&self, now: Now) -> Vec<(ManagerState, usize)> {
        self.0.values().map(|manager| (manager.state(now), manager.offers.len())).collect()
    }
}
