//! Our offers and copies on one worker.

use std::collections::{BTreeMap, HashMap};

use roadstead_api::keys;
use roadstead_api::kueue::condition::FINISHED;
use roadstead_engine::Berths;
use roadstead_model::cluster::{Key, Kind, Meta, ObjectRef, Writer};
use roadstead_model::fleet;
use roadstead_model::messages::excerpt;
use roadstead_model::workload::WorkloadRequest;

use super::WorkerCache;
use super::aliases::Aliases;
use crate::jobs::{Job, JobStore};
use crate::workloads::{Ending, Workload};

#[derive(Default)]
pub struct Objects {
    offers: BTreeMap<Key, Offer>,
    copies: JobStore,
    pub aliases: Aliases,
    /// The Workload that has adopted the offer or the copies of each one that home no longer has.
    adopters: HashMap<Key, Key>,
    /// How many offers are fenced, by the seconds of their lease.
    leases: BTreeMap<i64, usize>,
}

pub struct Offer {
    pub stored: Workload,
    /// What the worker has reserved for it.
    pub berths: Berths,
    lease_seconds: Option<i64>,
    /// The name of the Workload for which it was made, if one of another name has adopted it.
    made_for: Option<Key>,
}

/// Those objects, and which of them are being written.
#[derive(Clone, Copy)]
pub struct View<'a> {
    objects: &'a Objects,
    writer: &'a Writer,
    pub cache: &'a WorkerCache,
}

impl Offer {
    /// One that was sent to the same cluster under another name is that link's business.
    pub fn new(stored: Workload, cluster: &Key) -> Self {
        let Workload { meta, status, .. } = &stored;
        let is_for_here = meta.annotation(keys::WORKER).is_none_or(|name| name == cluster.name());
        let request = WorkloadRequest::of(&stored);
        let holding =
            request.reserved(status, Default::default(), Default::default()).filter(|_| is_for_here);
        Self {
            berths: holding.map(|it| fleet::usage_by_key(&it.queue, &it.pod_sets)).unwrap_or_default(),
            lease_seconds: meta
                .annotation(keys::LEASE_SECONDS)
                .filter(|_| is_for_here)
                .and_then(|it| it.parse().ok()),
            made_for: None,
            stored,
        }
    }
}

impl Objects {
    pub fn view<'a>(&'a self, writer: &'a Writer, survey: &'a WorkerCache) -> View<'a> {
        View { objects: self, writer, cache: survey }
    }

    /// See [`Aliases::follow`].
    pub fn identify(&mut self, stored: ObjectRef, ours: Option<&Meta>) -> Option<ObjectRef> {
        let Self { offers, copies, aliases, .. } = self;
        aliases.follow(stored, ours, |object| match object.kind {
            Kind::WORKLOAD => offers.contains_key(&object.key),
            _ => copies.get(object).is_some(),
        })
    }

    /// Returns the offer as it was, and as it is.
    pub fn put_offer(&mut self, made_for: &Key, mut new: Option<Offer>) -> (Option<Offer>, Option<&Offer>) {
        let key = &self.adopter_of(made_for);
        if let Some(new) = new.as_mut().filter(|_| key != made_for) {
            (new.stored.meta.key, new.made_for) = (key.clone(), Some(made_for.clone()));
        }
        let old = self.offers.remove(key);
        self.offers.extend(new.map(|new| (key.clone(), new)));
        self.end_external_copies(key);
        let new = self.offers.get(key);
        for (offer, step) in [(old.as_ref(), -1), (new, 1)] {
            if let Some(count) =
                offer.and_then(|it| it.lease_seconds).map(|it| self.leases.entry(it).or_default())
            {
                *count = count.saturating_add_signed(step);
            }
        }
        self.leases.retain(|_, count| *count > 0);
        (old, new)
    }

    /// Returns the Workloads that it names, and that it named before.
    pub fn put_copy(&mut self, object: ObjectRef, mut copy: Option<Job>) -> Vec<Key> {
        copy.iter_mut().for_each(|copy| copy.workload = self.adopter_of(&copy.workload));
        let named = copy.as_ref().map(|copy| copy.workload.clone());
        if let Some(copy) = copy.as_mut().filter(|copy| copy.kind.is_external()) {
            let earlier = self.copies.get(&object).filter(|old| old.meta.uid == copy.meta.uid);
            copy.ended = earlier.and_then(|old| old.ended.clone()).or_else(|| self.result_of(&copy.workload));
        }
        self.copies.put(object, copy).map(|old| old.workload).into_iter().chain(named).collect()
    }

    /// Only its offer tells how a copy has ended whose kind another controller queues.
    fn result_of(&self, offer: &Key) -> Option<Ending> {
        let finished = self.offers.get(offer)?.stored.status.conditions.holding(FINISHED)?;
        let reason = ["Succeeded", "Failed"].into_iter().find(|it| *it == finished.reason)?;
        Some(Ending { reason, message: excerpt(&finished.message) })
    }

    fn end_external_copies(&mut self, offer: &Key) {
        let copies =
            self.copies.referring_to(offer).filter(|copy| copy.kind.is_external() && copy.ended.is_none());
        for object in Vec::from_iter(copies.map(Job::object)) {
            let copy = self.copies.put(object.clone(), None);
            self.put_copy(object, copy);
        }
    }

    /// The Workload at home that stands for the one of this name.
    pub fn adopter_of(&self, made_for: &Key) -> Key {
        self.adopters.get(made_for).unwrap_or(made_for).clone()
    }

    /// Has what was made for one Workload go by the name of another from now on.
    pub fn rename(&mut self, made_for: &Key, adopter: &Key) {
        if made_for == adopter || self.adopters.contains_key(made_for) {
            return;
        }
        let (offer, _) = self.put_offer(made_for, None);
        self.adopters.insert(made_for.clone(), adopter.clone());
        if offer.is_some() {
            self.put_offer(made_for, offer);
        }
        for object in Vec::from_iter(self.copies.referring_to(made_for).map(Job::object)) {
            let copy = self.copies.put(object.clone(), None);
            self.put_copy(object, copy);
        }
    }

    pub fn forget(&mut self, kind: Kind) {
        self.aliases.forget(kind);
        let known: Vec<_> = self.copies.of_kind(kind).map(Job::object).collect();
        for copy in known {
            self.copies.put(copy, None);
        }
    }

    pub fn shortest_lease(&self) -> Option<i64> {
        self.leases.keys().next().copied()
    }
}

impl<'a> View<'a> {
    pub fn offer(self, key: &Key) -> Option<&'a Workload> {
        self.objects.offers.get(key).map(|offer| &offer.stored)
    }

    pub fn offers(self) -> impl Iterator<Item = &'a Workload> {
        self.objects.offers.values().map(|offer| &offer.stored)
    }

    pub fn berths(self, offer: &Key) -> Option<&'a Berths> {
        self.objects.offers.get(offer).map(|offer| &offer.berths).filter(|berths| !berths.is_empty())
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

    /// The copies that name this offer as their Workload.
    pub fn copies_under(self, offer: &Key) -> impl Iterator<Item = &'a Job> + use<'a> {
        self.objects.copies.referring_to(offer)
    }

    /// The name that an offer or a copy has there.
    pub fn stored_as(self, object: ObjectRef) -> Key {
        let offer = self.objects.offers.get(&object.key).filter(|_| object.kind == Kind::WORKLOAD);
        let made_for = offer.and_then(|it| it.made_for.as_ref()).map(|key| key.of(Kind::WORKLOAD));
        self.objects.aliases.stored_as(made_for.unwrap_or(object))
    }

    pub fn is_busy(self, object: &ObjectRef) -> bool {
        self.writer.is_busy(object)
    }
}
