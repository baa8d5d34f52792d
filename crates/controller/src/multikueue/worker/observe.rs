//! Stores the changes that a worker's watches report, and tracks whose each offer and copy is.

use roadstead_api::keys;

use roadstead_model::cluster::{Change, Invalidation, Key, Kind, Meta, Now, Object, ObjectRef, WorkQueue};

use super::cache::Changed;
use super::objects::Offer;
use super::{RemoteChain, UNBOUND_POD, Worker, WorkerCache, aliases};
use crate::jobs::{Job, KindRef};
use crate::workloads::Workload;
use crate::workloads::slices::{chain_name, is_slice};

impl Worker {
    /// Stores a change, and enqueues the home Workloads that it affects. Returns true if the worker needs a sync.
    pub fn observe(
        &mut self,
        kind: Kind,
        change: Change,
        now: Now,
        work_queue: &mut WorkQueue,
    ) -> Result<bool, String> {
        let affected = match kind {
            Kind::MANAGER_LEASE => return self.lease.observe(change, self.is_live(), now).map(|()| true),
            _ if WorkerCache::watches(kind) => {
                let changed = self.cache.observe(kind, change)?;
                if changed == Some(Changed::Capacity) {
                    work_queue.invalidate(Invalidation::WorkerCapacity(self.name.clone()));
                }
                return Ok(changed.is_some());
            }
            UNBOUND_POD => {
                let offer = self.unschedulable.observe(change, now)?;
                let original = offer.map(|offer| self.objects.aliases.home_name(offer.of(Kind::WORKLOAD)));
                Vec::from_iter(original.map(|original| self.objects.home_workload(&original)))
            }
            _ => {
                let remote = change.key().of(kind);
                // The objects that an operator creates for a copy inherit its labels, and are not copies.
                let may_be_child = self.kinds.get(&kind).is_some_and(|kind| !kind.may_have_controller());
                let new = change.into_object().filter(|new| !may_be_child || new.meta.controller.is_none());
                let ours = self.keep_if_ours(&remote, new, now)?;
                self.observe_ours(remote, ours, now)?
            }
        };
        work_queue.extend(affected.iter().map(|workload| workload.of(Kind::WORKLOAD)));
        Ok(kind == Kind::WORKLOAD)
    }

    /// Returns the object if it is ours. Another manager's object goes to `other_managers`.
    fn keep_if_ours(
        &mut self,
        remote: &ObjectRef,
        new: Option<Object>,
        now: Now,
    ) -> Result<Option<Object>, String> {
        let is_taken_over = |meta: &Meta| {
            meta.annotation(keys::HOME_WORKLOAD).is_some_and(|uid| self.taken_over.contains(uid))
        };
        let ours = match new {
            Some(new) if self.identity.owns(&new.meta) || is_taken_over(&new.meta) => Some(new),
            Some(new) if new.meta.annotation(keys::WORKER) == Some(self.name.name()) => {
                let is_listed = self.liveness.has_been_live && self.can_use_namespace_of(&remote.key);
                return self.other_managers.insert(remote.kind, new, is_listed, now).map(|()| None);
            }
            _ => None,
        };
        self.other_managers.remove(remote, now);
        Ok(ours)
    }

    /// Stores one of our offers or copies under its name at home. Returns the home Workloads that are affected.
    fn observe_ours(&mut self, remote: ObjectRef, new: Option<Object>, now: Now) -> Result<Vec<Key>, String> {
        if let Some(kind) = self.kinds.get(&remote.kind).cloned() {
            return self.observe_copy(remote, &kind, new);
        }
        let new = new.map(Object::into_stored).transpose()?;
        let Some(chain) = self.objects.slices.update(&remote.key, new.as_ref()) else {
            return Ok(self.observe_offer(&remote.key, new, now));
        };
        let mut current = self.objects.slices.chain(&chain).and_then(RemoteChain::current).cloned();
        current.iter_mut().for_each(|slice| slice.meta.key = chain.clone());
        Ok(self.observe_offer(&chain, current, now))
    }

    fn observe_copy(
        &mut self,
        remote: ObjectRef,
        kind: &KindRef,
        mut new: Option<Object>,
    ) -> Result<Vec<Key>, String> {
        let Some(object) = self.objects.resolve_name(remote, new.as_ref().map(|new| &new.meta)) else {
            return Ok(Vec::new());
        };
        let named = new
            .as_ref()
            .and_then(|new| new.meta.annotation_or_label(keys::PREBUILT_WORKLOAD))
            .map(String::from);
        new.iter_mut().for_each(|new| aliases::restore_home_names(&mut new.meta, &object.key));
        self.work_queue.enqueue(object.clone());
        let mut copy = new.map(|new| Job::read(kind, new)).transpose()?.flatten();
        // An elastic copy names its latest slice, and belongs to the whole chain.
        if let Some((copy, slice)) = copy.as_mut().filter(|copy| copy.is_elastic).zip(named) {
            let recorded = copy.meta.annotation(keys::HOME_WORKLOAD_NAME).map(String::from);
            copy.workload =
                copy.workload.sibling(&recorded.or_else(|| copy.started_chain()).unwrap_or(slice.clone()));
            copy.meta.annotations.insert(keys::PREBUILT_WORKLOAD.into(), slice);
        }
        Ok(self.objects.put_copy(object, copy))
    }

    fn observe_offer(&mut self, remote: &Key, mut new: Option<Workload>, now: Now) -> Vec<Key> {
        let ours = new.as_ref().map(|new| &new.meta);
        let Some(object) = self.objects.resolve_name(remote.of(Kind::WORKLOAD), ours) else {
            return Vec::new();
        };
        new.iter_mut().for_each(|new| aliases::restore_home_names(&mut new.meta, &object.key));
        let workload = self.objects.home_workload(&object.key);
        self.work_queue.enqueue(workload.of(object.kind));
        let (old, new) = self.objects.put_offer(&object.key, new.map(|new| Offer::new(new, &self.name)));
        if new.is_some_and(|offer| !offer.workload.status.conditions.is_empty()) {
            self.liveness.last_answer = Some(now.steady);
            self.liveness.unresponsive_since = None;
        }
        if !self.strays.contains(&workload) {
            let (old, new) = (old.as_ref().map(|offer| &offer.usage), new.map(|offer| &offer.usage));
            self.cache.external_usage.update_ours(old, new, now);
        }
        vec![workload]
    }

    /// Treats the offer and the copies of another manager's Workload as ours from now on.
    pub fn take_over(&mut self, uid: &str, now: Now) {
        if self.taken_over.insert(uid.into()) {
            for (remote, object) in self.other_managers.take(uid, now) {
                drop(self.observe_ours(remote, Some(object), now));
            }
        }
    }

    /// Treats the offer and the copies that were created for another Workload as this Workload's own, if it has adopted
    /// them or is the current slice of their job.
    pub fn adopt(&mut self, workload @ Workload { meta, status, .. }: &Workload, now: Now) {
        let original = match status.adopted() {
            Some(adopted) => meta.key.sibling(&adopted.workload),
            None if is_slice(workload) && status.attempt() == 0 => chain_name(workload),
            None => return,
        };
        self.set_stray(&original, false, now);
        if is_slice(workload) || self.objects.home_workload(&original) == original {
            self.objects.reassign(&original, &meta.key);
        }
        status.adopted().into_iter().for_each(|adopted| self.take_over(&adopted.uid, now));
    }

    /// Records whether an offer is a stray, and returns true if that has changed. A stray has no quota at home, so its
    /// quota on the worker counts as external usage.
    pub fn set_stray(&mut self, offer: &Key, is_stray: bool, now: Now) -> bool {
        let has_changed =
            if is_stray { self.strays.insert(offer.clone()) } else { self.strays.remove(offer) };
        if has_changed && let Some(usage) = self.last_view().usage_of(offer).cloned() {
            let (old, new) = if is_stray { (Some(&usage), None) } else { (None, Some(&usage)) };
            self.cache.external_usage.update_ours(old, new, now);
        }
        has_changed
    }
}
