//! The link to one worker cluster, and all that is known through it.

mod aliases;
mod cache;
mod lease;
mod objects;
mod others;
mod rejections;
mod snapshot;
mod unschedulable;
mod usage;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use roadstead_api::keys;
use roadstead_api::kueue::AdoptedCopy;
use roadstead_engine::Name;
use roadstead_model::cluster::{
    ApiError, Change, Connection, Failure, Health, Invalidation, IoEvent, Key, Kind, LANDING_TIME, Meta,
    Notification, Now, Object, ObjectRef, Source, WorkQueue, Write, Writer, qualified,
};
use roadstead_model::messages::Reason;

pub use self::aliases::suffixed;
use self::cache::Changed;
pub use self::cache::WorkerCache;
pub use self::lease::Lease;
pub use self::objects::View;
use self::objects::{Objects, Offer};
pub use self::others::ManagerState;
use self::others::OtherManagers;
pub use self::rejections::{RENAME, Rejections};
pub use self::snapshot::{Described, described, uses};
pub use self::unschedulable::UNBOUND_POD;
use self::unschedulable::{Stuck, StuckPods};
use super::identity::{Identity, lease_name};
use super::route::Route;
use crate::jobs::{Job, Jobs, KindRef};
use crate::workloads::Workload;

/// Shorter than at home: a worker that hangs has to be noticed while there are others to use.
const WATCH_RENEWAL: Duration = Duration::from_secs(20);
/// The most by which a watch that works is taken to lag.
const WATCH_LAG: Duration = Duration::from_secs(7);
const DISTRUST: Duration = Duration::from_secs(60);

pub struct Worker {
    name: Key,
    identity: Identity,
    pub dial: Dial,
    pub connection: Connection,
    pub cache: WorkerCache,
    pub lease: Lease,
    pub stuck: StuckPods,
    pub liveness: Liveness,
    pub rejections: Rejections,
    pub others: OtherManagers,
    /// The offers of ours that are strays.
    pub strays: BTreeSet<Key>,
    /// When this process first tried to connect to it, unless it has succeeded since.
    pub unseen_since: Option<Now>,
    /// The UIDs of other managers' Workloads whose offers and copies count as ours.
    taken_over: HashSet<String>,
    opened_at: Instant,
    kinds: BTreeMap<Kind, KindRef>,
    objects: Objects,
    /// The objects on the worker that may need a write.
    work_queue: WorkQueue,
}

/// What a link was made from.
pub struct Dial {
    /// Tells the link from one that it replaced.
    pub number: u64,
    /// `None` once its credentials are out of date.
    pub route: Option<Result<Route, Reason>>,
    /// Why no connection can be made, if none can.
    pub unusable: Option<Reason>,
}

impl Dial {
    fn namespaces(&self) -> &[String] {
        self.route.iter().flatten().next().map_or(&[], |route| &route.namespaces)
    }
}

/// Signs of life, all by the steady clock.
#[derive(Default)]
pub struct Liveness {
    has_been_live: bool,
    /// When its controller last did something to an offer of ours.
    pub last_answer: Option<Instant>,
    /// When it last left one unanswered, unless it has answered since.
    pub silent_since: Option<Instant>,
    /// When it is next due to be looked at.
    pub review_at: Option<Instant>,
}

impl Liveness {
    /// Until when it is a last resort for having left an offer unanswered, unless it answers one sooner.
    pub fn distrusted_until(&self, now: Now) -> Option<Instant> {
        self.silent_since.map(|since| since + DISTRUST).filter(|end| now.steady < *end)
    }
}

/// Only its Workloads are a must. A worker need not have every kind of job, nor show its queues or nodes.
fn source(kind: Kind) -> Source {
    Source { renewal: WATCH_RENEWAL, optional: kind != Kind::WORKLOAD, ..Source::all(kind) }
}

fn copies(kind: Kind, identity: &Identity) -> Source {
    Source { labels: format!("{}={}", keys::ORIGIN, identity.origin), ..source(kind) }
}

/// Returns what was there for the same resource, in any version.
pub fn replace_kind(kinds: &mut BTreeMap<Kind, KindRef>, new: &KindRef) -> Option<KindRef> {
    let same = |known: &Kind| (known.group(), known.plural) == (new.kind().group(), new.kind().plural);
    let earlier = kinds.keys().copied().find(same).and_then(|known| kinds.remove(&known));
    kinds.insert(new.kind(), new.clone());
    earlier
}

impl Worker {
    pub fn new(name: Key, dial: Dial, identity: Identity, now: Now) -> Self {
        let lease = Lease::new(lease_name(&identity.home, &name));
        let advice = |source| Source { advisory: true, ..source };
        let own_lease =
            Source { fields: format!("metadata.name={}", lease.name), ..source(Kind::MANAGER_LEASE) };
        let global = [Kind::CLUSTER_QUEUE, Kind::FLAVOR, Kind::TOPOLOGY, Kind::NODE].map(source).map(advice);
        let mut link = Connection::open(global.into_iter().chain([own_lease]), now);
        let namespaced = [source(Kind::LOCAL_QUEUE), StuckPods::narrow(source(UNBOUND_POD))].map(advice);
        for source in namespaced.into_iter().chain([copies(Kind::WORKLOAD, &identity)]) {
            link.watch_in(source, dial.namespaces());
        }
        Self {
            name,
            identity,
            dial,
            connection: link,
            cache: WorkerCache::default(),
            lease,
            stuck: StuckPods::default(),
            liveness: Liveness::default(),
            rejections: Rejections::default(),
            others: OtherManagers::default(),
            strays: BTreeSet::new(),
            unseen_since: Some(now),
            taken_over: HashSet::new(),
            opened_at: now.steady,
            kinds: BTreeMap::new(),
            objects: Objects::default(),
            work_queue: WorkQueue::default(),
        }
    }

    /// Lists the copies of a kind, afresh if it was followed before.
    pub fn watch_kind(&mut self, kind: &KindRef) {
        if let Some(earlier) = replace_kind(&mut self.kinds, kind) {
            self.objects.forget(earlier.kind());
            self.connection.stop_watching(earlier.kind());
        }
        self.connection.watch_in(copies(kind.kind(), &self.identity), self.dial.namespaces());
    }

    /// The namespaces that can be used there, if not all can.
    pub fn namespaces(&self) -> Option<Vec<Name>> {
        self.connection.namespaces(Kind::WORKLOAD).map(|open| open.map(Name::from).collect())
    }

    /// Whether what is ours in this object's namespace cannot be listed.
    pub fn is_closed_to(&self, object: &Key) -> bool {
        let open = self.connection.namespaces(Kind::WORKLOAD);
        open.is_some_and(|mut open| open.all(|namespace| Some(namespace) != object.namespace()))
    }

    /// The pod of a home Workload that has been unschedulable for longest.
    pub fn longest_stuck(&self, workload: &Key) -> Option<&Stuck> {
        let stuck = self.stuck.longest(&self.last_view().stored_as(workload.of(Kind::WORKLOAD)));
        stuck.filter(|_| self.connection.lists(UNBOUND_POD))
    }

    /// The kinds of job that cannot be listed there, each with whether that is because it has no such CRD.
    /// Without a `namespace`, they cannot be listed in any.
    pub fn unserved(&self, namespace: Option<&str>) -> impl Iterator<Item = (Name, bool)> {
        self.kinds.keys().filter_map(move |kind| {
            let access =
                namespace.map_or(self.connection.access_to(*kind), |it| self.connection.access_in(*kind, it));
            let refusal = access.map_or(Some(None), |access| access.as_ref().err().map(ApiError::code))?;
            let has_crd = kind.group().contains('.');
            Some((qualified(kind.api_version, kind.name).into(), has_crd && refusal == Some(404)))
        })
    }

    /// The kinds that would tell of its room, and cannot be listed.
    pub fn hidden(&self) -> impl Iterator<Item = Kind> {
        WorkerCache::KINDS.into_iter().chain([UNBOUND_POD]).filter(|kind| !self.connection.knows(*kind))
    }

    /// A kind of job that is being listed for the first time holds up no other.
    pub fn is_live(&self) -> bool {
        self.liveness.has_been_live && !matches!(self.connection.health(), Health::Down(_))
    }

    /// Whether it is live, and has said what it will show of its room. Only then is it given new jobs.
    pub fn is_synced(&self) -> bool {
        self.is_live() && WorkerCache::KINDS.iter().all(|kind| self.connection.access_to(*kind).is_some())
    }

    pub fn is_connecting(&self) -> bool {
        self.dial.unusable.is_none()
            && !self.is_synced()
            && !matches!(self.connection.health(), Health::Down(_))
    }

    pub fn receive(&mut self, signal: IoEvent, now: Now) -> Option<Notification> {
        let news = self.connection.receive(signal, now);
        self.liveness.has_been_live |= matches!(news, Some(Notification::Health(Health::Live)));
        self.dial.unusable = None;
        if let Some(Notification::Health(_)) = news {
            self.others.restart_waits(now);
        }
        self.unseen_since = self.unseen_since.filter(|_| !self.is_live());
        news
    }

    pub fn view(&self) -> Option<View<'_>> {
        self.is_live().then(|| self.last_view())
    }

    /// What was there when it was last heard from.
    pub fn last_view(&self) -> View<'_> {
        self.objects.view(&self.connection.writer, &self.cache)
    }

    /// Takes in a change, touches the home Workloads that it concerns, and says whether it concerns the
    /// worker as a whole.
    pub fn observe(
        &mut self,
        kind: Kind,
        change: Change,
        now: Now,
        work_queue: &mut WorkQueue,
    ) -> Result<bool, String> {
        let concerned = match kind {
            Kind::MANAGER_LEASE => return self.lease.observe(change, self.is_live(), now).map(|()| true),
            _ if WorkerCache::KINDS.contains(&kind) => {
                let changed = self.cache.observe(kind, change)?;
                if changed == Some(Changed::Capacity) {
                    work_queue.invalidate(Invalidation::WorkerCapacity(self.name.clone()));
                }
                return Ok(changed.is_some());
            }
            UNBOUND_POD => {
                let offers = self.stuck.observe(change, now)?.into_iter();
                offers
                    .map(|offer| {
                        self.objects.adopter_of(&self.objects.aliases.known_as(offer.of(Kind::WORKLOAD)))
                    })
                    .collect()
            }
            _ => {
                let stored = change.key().of(kind);
                // What an operator makes for a copy inherits its marks.
                let has_children = self.kinds.get(&kind).is_some_and(|kind| !kind.may_have_controller());
                let is_child = |it: &Object| it.meta.controller.is_some() && has_children;
                let new = change.into_object().filter(|it| !is_child(it));
                let ours = self.set_aside_others(&stored, new, now)?;
                self.observe_ours(stored, ours, now)?
            }
        };
        work_queue.extend(concerned.iter().map(|workload| workload.of(Kind::WORKLOAD)));
        Ok(kind == Kind::WORKLOAD)
    }

    /// Returns the object if it is ours.
    fn set_aside_others(
        &mut self,
        stored: &ObjectRef,
        new: Option<Object>,
        now: Now,
    ) -> Result<Option<Object>, String> {
        let is_taken_over =
            |meta: &Meta| meta.annotation(keys::HOME_WORKLOAD).is_some_and(|it| self.taken_over.contains(it));
        let ours = match new {
            Some(new) if self.identity.made(&new.meta) || is_taken_over(&new.meta) => Some(new),
            Some(new) if new.meta.annotation(keys::WORKER) == Some(self.name.name()) => {
                let is_live = self.liveness.has_been_live && !self.is_closed_to(&stored.key);
                return self.others.put(stored.kind, new, is_live, now).map(|()| None);
            }
            _ => None,
        };
        self.others.remove(stored, now);
        Ok(ours)
    }

    fn observe_ours(
        &mut self,
        stored: ObjectRef,
        mut new: Option<Object>,
        now: Now,
    ) -> Result<Vec<Key>, String> {
        let kind = stored.kind;
        let Some(object) = self.objects.identify(stored, new.as_ref().map(|new| &new.meta)) else {
            return Ok(Vec::new());
        };
        new.iter_mut().for_each(|new| aliases::restore(&mut new.meta, &object.key));
        if let Some(job_kind) = self.kinds.get(&kind) {
            self.work_queue.enqueue(object.clone());
            let copy = new.map(|new| Job::read(job_kind, new)).transpose()?.flatten();
            return Ok(self.objects.put_copy(object, copy));
        }
        let workload = self.objects.adopter_of(&object.key);
        self.work_queue.enqueue(workload.of(kind));
        let offer =
            new.map(|new| new.into_stored()).transpose()?.map(|stored| Offer::new(stored, &self.name));
        let (before, after) = self.objects.put_offer(&object.key, offer);
        if after.is_some_and(|offer| !offer.stored.status.conditions.is_empty()) {
            (self.liveness.last_answer, self.liveness.silent_since) = (Some(now.steady), None);
        }
        if !self.strays.contains(&workload) {
            self.cache.usage.move_ours(before.as_ref().map(|it| &it.berths), after.map(|it| &it.berths), now);
        }
        Ok(vec![workload])
    }

    /// Has the offer and the copies of another manager's Workload count as ours. Returns the Workloads that they name.
    pub fn take_over(&mut self, uid: &str, now: Now) -> Vec<Key> {
        let is_new = !self.taken_over.contains(uid) && self.taken_over.insert(uid.into());
        let taken = if is_new { self.others.take(uid, now) } else { Vec::new() };
        let read = taken.into_iter().map(|(kind, it)| self.observe_ours(it.meta.key.of(kind), Some(it), now));
        read.flat_map(Result::unwrap_or_default).collect()
    }

    /// Has what a Workload has adopted count as its own.
    pub fn bind(&mut self, workload: &Key, adopted: &AdoptedCopy, now: Now) {
        let made_for = workload.sibling(&adopted.workload);
        self.set_stray(&made_for, false, now);
        self.objects.rename(&made_for, workload);
        self.take_over(&adopted.uid, now);
    }

    /// Whether an object that "already exists" may be one of ours that the watch has yet to show: from a write that
    /// got no answer, or from one of an earlier leader's.
    pub fn may_be_own(&self, failure: &Failure, now: Now) -> bool {
        let is_link_new = now.steady < self.opened_at + 2 * LANDING_TIME && !failure.is_dry_run;
        failure.error.code() == Some(409)
            && (failure.in_doubt || is_link_new && failure.failing_for < WATCH_LAG)
    }

    /// Says whether that is news. A stray holds no quota at home, so what it holds here counts as used by others.
    pub fn set_stray(&mut self, offer: &Key, is_stray: bool, now: Now) -> bool {
        let is_news = if is_stray { self.strays.insert(offer.clone()) } else { self.strays.remove(offer) };
        if let Some(berths) = self.last_view().berths(offer).filter(|_| is_news).cloned() {
            self.cache.usage.move_ours(is_stray.then_some(&berths), (!is_stray).then_some(&berths), now);
        }
        is_news
    }

    /// The objects at home that what it has may belong to.
    pub fn home_names(&self) -> impl Iterator<Item = ObjectRef> {
        let view = self.last_view();
        let copies = self.kinds.keys().flat_map(move |kind| view.copies_of(*kind)).map(Job::object);
        let offers = view.offers().map(|offer| offer.meta.key.of(Kind::WORKLOAD));
        copies.chain(offers).chain(self.others.home_names())
    }

    /// See `Rejections::review`.
    pub fn review_rejections(
        &mut self,
        key: &Key,
        seeker: Option<&Workload>,
        is_at_home: impl Fn(&ObjectRef) -> bool,
    ) -> bool {
        let view = self.objects.view(&self.connection.writer, &self.cache);
        self.rejections.review(key, seeker, |object| is_at_home(object) && !view.has(object))
    }

    /// Has a home Workload's offer and copy looked at, if they are here or are `bound` to come here.
    pub fn touch_copies_of(&mut self, workload: &Key, jobs: &Jobs, bound: bool) {
        let view = self.objects.view(&self.connection.writer, &self.cache);
        self.work_queue
            .extend((bound || view.offer(workload).is_some()).then(|| workload.of(Kind::WORKLOAD)));
        self.work_queue.extend(view.copies_under(workload).map(Job::object));
        self.work_queue.extend(jobs.referring_to(workload).filter(|_| bound).map(Job::object));
    }

    /// The objects whose writes have been seen, or may be tried again.
    pub fn release(&mut self, now: Now) -> Vec<ObjectRef> {
        let released = self.connection.writer.take_released(now);
        self.work_queue.extend(released.iter().cloned());
        self.work_queue.extend(std::iter::from_fn(|| self.rejections.pop_due(now.steady)));
        released
    }

    /// `wanted` is the shortest lease of the fleets that would fence a job placed here now.
    pub fn review_lease(&mut self, wanted: Option<i64>, now: Now) {
        let seconds = self.objects.shortest_lease().into_iter().chain(wanted).min();
        self.lease.review(seconds, self.is_live() && self.connection.lists(Kind::MANAGER_LEASE), now);
        self.work_queue.enqueue(self.lease.name.of(Kind::MANAGER_LEASE));
        self.work_queue.extend(self.others.probes_due());
    }

    /// Nothing is sent to a worker that is not live, and without `for_copies` only the lease is. What was touched
    /// meanwhile waits.
    pub fn flush(
        &mut self,
        now: Now,
        for_copies: Option<impl Fn(View, &Rejections, &ObjectRef) -> Option<Write>>,
    ) {
        if !self.is_live() {
            return;
        }
        let (postponed, open) = (RefCell::new(Vec::new()), self.namespaces());
        let is_open =
            |key: &Key| open.as_ref().is_none_or(|open| open.iter().any(|it| Some(&**it) == key.namespace()));
        let wanted = |object: &ObjectRef, writer: &Writer| match &for_copies {
            _ if object.kind == Kind::MANAGER_LEASE => self.lease.next_write(now),
            Some(for_copies) if is_open(&object.key) => {
                let view = self.objects.view(writer, &self.cache);
                self.others.probe(object).or_else(|| for_copies(view, &self.rejections, object))
            }
            _ => {
                postponed.borrow_mut().push(object.clone());
                None
            }
        };
        for object in self.work_queue.take_ready() {
            self.connection.writer.consider(object, wanted);
        }
        self.connection.writer.flush(wanted);
        self.work_queue.extend(postponed.into_inner());
    }
}
