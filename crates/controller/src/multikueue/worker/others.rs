//! The jobs that other managers with our origin label have sent to a worker under the same name for it.
//!
//! Such a manager either shares the worker with us, or is the cluster that ours was built to replace. To tell which,
//! one of its offers is given an annotation, which a live manager removes at once. Making a new offer shows that it
//! is alive too. Nothing is kept of the jobs of a live manager.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use roadstead_api::keys;
use roadstead_model::cluster::{Key, Kind, Lane, Meta, Now, Object, ObjectRef, Write};
use serde_json::json;

use super::aliases::{original, suffixed};
use crate::workloads::Workload;

/// Longer than a manager's standby takes to step in.
const FOR_AN_ANSWER: Duration = Duration::from_secs(20);

/// By ID.
#[derive(Default)]
pub struct OtherManagers(BTreeMap<String, Manager>);

#[derive(Default)]
struct Manager {
    probe: Probe,
    /// By the names that they have on the worker.
    objects: BTreeMap<ObjectRef, Object>,
    /// Its offers as read, each with the name that its Workload has at home.
    offers: BTreeMap<Key, (Key, Workload)>,
}

#[derive(Default, PartialEq)]
enum Probe {
    #[default]
    Due,
    Refused,
    Sent(Key, Instant),
    Answered,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ManagerState {
    Unknown,
    Gone,
}

/// The name under which a manager's probe is written, which no object can have.
fn probe_of(manager: &str, offer: &Key) -> ObjectRef {
    offer.sibling(&format!("~{manager}")).of(Kind::WORKLOAD)
}

impl Manager {
    fn liveness(&self, now: Now) -> ManagerState {
        match self.probe {
            Probe::Sent(_, at) if at + FOR_AN_ANSWER <= now.steady => ManagerState::Gone,
            _ => ManagerState::Unknown,
        }
    }

    fn to_probe(&self) -> Option<&Meta> {
        let offers = self.offers.values().map(|(_, offer)| &offer.meta);
        offers.take_while(|_| self.probe == Probe::Due).find(|offer| !offer.deleting)
    }

    fn hear_of_offer(&mut self, offer: &Meta, is_new: bool, now: Now) {
        match (&self.probe, offer.annotation(keys::LIVENESS_PROBE).is_some()) {
            _ if is_new => self.probe = Probe::Answered,
            (Probe::Sent(probed, _), false) if *probed == offer.key => self.probe = Probe::Answered,
            (Probe::Due | Probe::Refused, true) => self.probe = Probe::Sent(offer.key.clone(), now.steady),
            _ => {}
        }
    }
}

impl OtherManagers {
    /// With `is_live`, an offer that has not been seen before was made since the link was.
    pub fn put(&mut self, kind: Kind, object: Object, is_live: bool, now: Now) -> Result<(), String> {
        let id = object.meta.annotation(keys::HOME_CLUSTER).unwrap_or_default();
        let (manager, key) = (self.0.entry(id.into()).or_default(), object.meta.key.clone());
        if kind == Kind::WORKLOAD {
            manager.hear_of_offer(&object.meta, is_live && !manager.offers.contains_key(&key), now);
        }
        if manager.probe == Probe::Answered {
            *manager = Manager { probe: Probe::Answered, ..Manager::default() };
            return Ok(());
        }
        if kind == Kind::WORKLOAD {
            manager
                .offers
                .insert(key.clone(), (original(&object.meta).unwrap_or(key.clone()), object.stored()?));
        }
        manager.objects.insert(key.of(kind), object);
        Ok(())
    }

    /// Says whether it was kept here.
    pub fn remove(&mut self, object: &ObjectRef, now: Now) -> bool {
        let Some(manager) = self.0.values_mut().find(|it| it.objects.contains_key(object)) else {
            return false;
        };
        manager.objects.remove(object);
        if object.kind == Kind::WORKLOAD {
            manager.offers.remove(&object.key);
            let is_awaited = matches!(&manager.probe, Probe::Sent(probed, _) if *probed == object.key);
            if is_awaited && manager.liveness(now) == ManagerState::Unknown {
                manager.probe = Probe::Due;
            }
        }
        true
    }

    /// Gives up the objects that were made for the home Workload of this UID.
    pub fn take(&mut self, uid: &str, now: Now) -> Vec<(Kind, Object)> {
        let all = self.0.values().flat_map(|manager| &manager.objects);
        let taken = all.filter(|(_, it)| it.meta.annotation(keys::HOME_WORKLOAD) == Some(uid));
        let taken = Vec::from_iter(taken.map(|(object, it)| (object.kind, it.clone())));
        taken.iter().for_each(|(kind, it)| _ = self.remove(&it.meta.key.of(*kind), now));
        taken
    }

    /// An answer could not be seen while the link was down.
    pub fn restart_waits(&mut self, now: Now) {
        for manager in self.0.values_mut() {
            if let Probe::Sent(_, at) = &mut manager.probe {
                *at = now.steady;
            }
        }
    }

    /// When the next manager is taken to be gone.
    pub fn wake_at(&self, now: Now) -> Option<Instant> {
        let ends = self.0.values().filter_map(|manager| match manager.probe {
            Probe::Sent(_, at) => Some(at + FOR_AN_ANSWER),
            _ => None,
        });
        ends.filter(|end| now.steady < *end).min()
    }

    pub fn probes_due(&self) -> impl Iterator<Item = ObjectRef> {
        self.0.iter().filter_map(|(id, manager)| Some(probe_of(id, &manager.to_probe()?.key)))
    }

    pub fn probe(&self, object: &ObjectRef) -> Option<Write> {
        let offer = self.0.get(object.key.name().strip_prefix('~')?)?.to_probe()?;
        let patch = json!({"metadata": {"annotations": {keys::LIVENESS_PROBE: "true"}}});
        Some(Write::merge(Lane::Lifecycle, offer, patch).addressed_to(offer.key.of(Kind::WORKLOAD)))
    }

    pub fn probe_refused(&mut self, object: &ObjectRef) {
        let manager = object.key.name().strip_prefix('~').and_then(|id| self.0.get_mut(id));
        manager.filter(|it| it.probe == Probe::Due).into_iter().for_each(|it| it.probe = Probe::Refused);
    }

    /// The copy of a job of this name whose offer is still there, with that offer and its name at home.
    pub fn same_name_copy(
        &self,
        job: &ObjectRef,
        now: Now,
    ) -> Option<(ManagerState, &Meta, &Key, &Workload)> {
        self.0.iter().find_map(|(id, manager)| {
            let worker = manager.offers.values().next()?.1.meta.annotation(keys::WORKER)?;
            let renamed = || manager.objects.get(&suffixed(id, worker, &job.key).of(job.kind));
            let copy = &manager.objects.get(job).or_else(renamed).filter(|it| !it.meta.deleting)?.meta;
            let (name, offer) =
                manager.offers.get(&job.key.sibling(copy.annotation_or_label(keys::PREBUILT_WORKLOAD)?))?;
            Some((manager.liveness(now), copy, name, offer))
        })
    }

    /// The offers of the managers that are gone, each with its manager's ID.
    pub fn abandoned(&self, now: Now) -> impl Iterator<Item = (&str, &Workload)> {
        let gone = self.0.iter().filter(move |(_, manager)| manager.liveness(now) == ManagerState::Gone);
        gone.flat_map(|(id, manager)| manager.offers.values().map(move |(_, offer)| (id.as_str(), offer)))
    }

    /// What each object is called in its home cluster.
    pub fn home_names(&self) -> impl Iterator<Item = ObjectRef> {
        let all = self.0.values().flat_map(|manager| &manager.objects);
        all.map(|(object, it)| original(&it.meta).unwrap_or(object.key.clone()).of(object.kind))
    }

    /// It differs whenever a job that waits for one of their copies may have to be looked at again.
    pub fn summary(&self, now: Now) -> Vec<(ManagerState, usize)> {
        self.0.values().map(|manager| (manager.liveness(now), manager.offers.len())).collect()
    }
}
