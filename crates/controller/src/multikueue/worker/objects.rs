//! The store of this manager's offers and copies on one worker. Each is kept under its name at home.

use std::collections::{BTreeMap, HashMap};

use roadstead_api::kueue::condition::FINISHED;
use roadstead_engine::CapacityAmounts;
use roadstead_model::cluster::{Key, Kind, Meta, ObjectRef, Writer};
use roadstead_model::fleet;
use roadstead_model::messages::excerpt;
use roadstead_model::workload::WorkloadRequest;

use super::WorkerCache;
use super::aliases::Aliases;
use super::slices::{RemoteChain, RemoteSlices};
use crate::jobs::{Job, JobStore};
use crate::multikueue::identity::{is_addressed_to, lease_seconds};
use crate::workloads::{Ending, Workload};

#[derive(Default)]
pub struct Objects {
    offers: BTreeMap<Key, Offer>,
    copies: JobStore,
    pub aliases: Aliases,
    pub slices: RemoteSlices,
    /// For a Workload that home no longer has, or that a slice has replaced, the Workload that has adopted its offer and copies.
    adopters: HashMap<Key, Key>,
    /// How many offers are fenced, by the seconds of their lease.
    leases: BTreeMap<i64, usize>,
}

pub struct Offer {
    pub workload: Workload,
    /// The quota that the worker has reserved for the offer.
    pub usage: CapacityAmounts,
    lease_seconds: Option<i64>,
    /// The Workload that the offer was created for, if a Workload of another name has adopted it.
    original: Option<Key>,
}

/// A read-only view of the offers and copies, of which of them are being written, and of the worker's queues.
#[derive(Clone, Copy)]
pub struct View<'a> {
    objects: &'a Objects,
    writer: &'a Writer,
    pub cache: &'a WorkerCache,
}

impl Offer {
    /// Reads an offer. If it came through another MultiKueueCluster, that `Worker` counts its quota and its lease.
    pub fn new(workload: Workload, cluster: &Key) -> Self {
        let is_counted = is_addressed_to(&workload.meta, cluster);
        let request = WorkloadRequest::of(&workload);
        let reserved =
            request.reserved(&workload.status, Default::default(), Default::default(), Default::default());
        let usage = reserved.map(|reserved| fleet::usage_by_key(&reserved.queue, &reserved.pod_sets));
        let lease_seconds = lease_seconds(&workload.meta).filter(|_| is_counted);
        let usage = usage.filter(|_| is_counted).unwrap_or_default();
        Self { workload, usage, lease_seconds, original: None }
    }
}

impl Objects {
    pub fn view<'a>(&'a self, writer: &'a Writer, cache: &'a WorkerCache) -> View<'a> {
        View { objects: self, writer, cache }
    }

    /// Calls [`Aliases::observe`] with the names that are in use.
    pub fn resolve_name(&mut self, remote: ObjectRef, ours: Option<&Meta>) -> Option<ObjectRef> {
        self.aliases.observe(remote, ours, |object| match object.kind {
            Kind::WORKLOAD => self.offers.contains_key(&object.key),
            _ => self.copies.get(object).is_some(),
        })
    }

    /// Stores or removes the offer that was created for the Workload `original`. Returns the old offer and the new.
    pub fn put_offer(&mut self, original: &Key, mut new: Option<Offer>) -> (Option<Offer>, Option<&Offer>) {
        let key = &self.home_workload(original);
        if let Some(new) = new.as_mut().filter(|_| key != original) {
            new.workload.meta.key = key.clone();
            new.original = Some(original.clone());
        }
        let old = self.offers.remove(key);
        self.offers.extend(new.map(|new| (key.clone(), new)));
        self.update_results(key);
        let new = self.offers.get(key);
        for (offer, step) in [(old.as_ref(), -1), (new, 1)] {
            if let Some(seconds) = offer.and_then(|offer| offer.lease_seconds) {
                let count = self.leases.entry(seconds).or_default();
                *count = count.saturating_add_signed(step);
            }
        }
        self.leases.retain(|_, count| *count > 0);
        (old, new)
    }

    /// Stores or removes a copy. Returns the Workloads that its old and its new version name.
    pub fn put_copy(&mut self, object: ObjectRef, mut copy: Option<Job>) -> Vec<Key> {
        copy.iter_mut().for_each(|copy| copy.workload = self.home_workload(&copy.workload));
        let named = copy.as_ref().map(|copy| copy.workload.clone());
        if let Some(copy) = copy.as_mut().filter(|copy| copy.kind.is_external()) {
            let old = self.copies.get(&object).filter(|old| old.meta.uid == copy.meta.uid);
            copy.ended = old.and_then(|old| old.ended.clone()).or_else(|| self.result_of(&copy.workload));
        }
        self.copies.put(object, copy).map(|old| old.workload).into_iter().chain(named).collect()
    }

    /// Returns the result on an offer. For a kind that another controller queues, only the offer shows the result.
    fn result_of(&self, offer: &Key) -> Option<Ending> {
        let finished = self.offers.get(offer)?.workload.status.conditions.get_if_true(FINISHED)?;
        let reason = ["Succeeded", "Failed"].into_iter().find(|reason| *reason == finished.reason)?;
        Some(Ending { reason, message: excerpt(&finished.message) })
    }

    /// Passes the copies that get their result from an offer through `put_copy` again.
    fn update_results(&mut self, offer: &Key) {
        let awaits_result = |copy: &&Job| copy.kind.is_external() && copy.ended.is_none();
        for object in Vec::from_iter(self.copies.referring_to(offer).filter(awaits_result).map(Job::object)) {
            let copy = self.copies.put(object.clone(), None);
            self.put_copy(object, copy);
        }
    }

    /// Returns the home Workload for what was created for `original`: its adopter, or else `original` itself.
    pub fn home_workload(&self, original: &Key) -> Key {
        self.adopters.get(original).unwrap_or(original).clone()
    }

    /// Keeps the offer and the copies that were created for one Workload under the name of another from now on.
    pub fn reassign(&mut self, original: &Key, adopter: &Key) {
        let previous = self.home_workload(original);
        if previous == *adopter {
            return;
        }
        let (offer, _) = self.put_offer(original, None);
        self.adopters.insert(original.clone(), adopter.clone());
        if offer.is_some() {
            self.put_offer(original, offer);
        }
        for object in Vec::from_iter(self.copies.referring_to(&previous).map(Job::object)) {
            let mut copy = self.copies.put(object.clone(), None);
            copy.iter_mut().for_each(|copy| copy.workload = original.clone());
            self.put_copy(object, copy);
        }
    }

    pub fn forget(&mut self, kind: Kind) {
        self.aliases.forget(kind);
        for copy in Vec::from_iter(self.copies.of_kind(kind).map(Job::object)) {
            self.copies.put(copy, None);
        }
    }

    pub fn shortest_lease(&self) -> Option<i64> {
        self.leases.keys().next().copied()
    }
}

impl<'a> View<'a> {
    pub fn offer(self, key: &Key) -> Option<&'a Workload> {
        self.objects.offers.get(key).map(|offer| &offer.workload)
    }

    pub fn offers(self) -> impl Iterator<Item = &'a Workload> {
        self.objects.offers.values().map(|offer| &offer.workload)
    }

    pub fn usage_of(self, offer: &Key) -> Option<&'a CapacityAmounts> {
        self.objects.offers.get(offer).map(|offer| &offer.usage).filter(|usage| !usage.is_empty())
    }

    pub fn copy(self, object: &ObjectRef) -> Option<&'a Job> {
        self.objects.copies.get(object)
    }

    pub fn copies_of(self, kind: Kind) -> impl Iterator<Item = &'a Job> {
        self.objects.copies.of_kind(kind)
    }

    pub fn has(self, object: &ObjectRef) -> bool {
        self.copy(object).is_some() || object.kind == Kind::WORKLOAD && self.offer(&object.key).is_some()
    }

    /// Returns the copies that name this offer as their Workload.
    pub fn copies_under(self, offer: &Key) -> impl Iterator<Item = &'a Job> + use<'a> {
        self.objects.copies.referring_to(offer)
    }

    /// Returns the name that an offer or a copy has on the worker. For an elastic job's offer, that is its chain's name.
    pub fn remote_name(self, object: ObjectRef) -> Key {
        let offer = self.objects.offers.get(&object.key).filter(|_| object.kind == Kind::WORKLOAD);
        let original = offer.and_then(|offer| offer.original.as_ref()).map(|key| key.of(Kind::WORKLOAD));
        self.objects.aliases.remote_name(original.unwrap_or(object))
    }

    /// Returns the slices of an elastic job's offer.
    pub fn slices(self, offer: &Key) -> Option<&'a RemoteChain> {
        self.offer(offer)?;
        self.objects.slices.chain(&self.remote_name(offer.of(Kind::WORKLOAD)))
    }

    /// Returns the object on the worker that a write to an offer or a copy goes to.
    pub fn stored_as(self, object: &ObjectRef) -> ObjectRef {
        let slice = (object.kind == Kind::WORKLOAD).then(|| self.slices(&object.key)?.current()).flatten();
        slice.map_or_else(|| self.remote_name(object.clone()), |slice| slice.meta.key.clone()).of(object.kind)
    }

    pub fn is_busy(self, object: &ObjectRef) -> bool {
        self.writer.is_busy(object)
    }
}
