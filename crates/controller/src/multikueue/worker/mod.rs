//! One worker cluster: the connection to it, its watches, and all that is known through them.
//!
//! A worker is *live* once its Workloads have been listed, unless its connection is down. It is *synced* once it has
//! also answered about its queues and nodes. Only a live worker is written to, and only a synced worker gets new jobs.

mod aliases;
mod cache;
mod external_usage;
mod lease;
mod objects;
mod observe;
mod other_managers;
mod rejections;
mod slices;
mod unschedulable;
mod writes;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use roadstead_api::keys;
use roadstead_engine::Name;
use roadstead_model::cluster::{
    ApiError, Connection, Health, IoEvent, Key, Kind, Notification, Now, ObjectRef, Source, WorkQueue,
    qualified,
};
use roadstead_model::messages::Reason;

pub use self::aliases::suffixed_name;
pub use self::cache::{ParsedSnapshot, WorkerCache, parse_snapshot, usage_to_api};
use self::lease::Lease;
use self::objects::Objects;
pub use self::objects::View;
use self::other_managers::OtherManagers;
pub use self::other_managers::{ManagerState, SameNameCopy};
pub use self::rejections::{RENAME_ADVICE, Rejections};
pub use self::slices::RemoteChain;
pub use self::unschedulable::UNBOUND_POD;
use self::unschedulable::{UnschedulablePod, UnschedulablePods};
use super::identity::{Identity, lease_name};
use super::registry::Route;
use crate::jobs::{Job, KindRef};

/// Watches are renewed sooner than at home, so that a worker that hangs is noticed while there are others to use.
const WATCH_RENEWAL: Duration = Duration::from_secs(20);
/// How long a worker is a last resort after it has left an offer unanswered.
const LAST_RESORT_TIME: Duration = Duration::from_secs(60);

pub struct Worker {
    name: Key,
    identity: Identity,
    pub endpoint: Endpoint,
    pub connection: Connection,
    pub cache: WorkerCache,
    pub lease: Lease,
    pub unschedulable: UnschedulablePods,
    pub liveness: Liveness,
    pub rejections: Rejections,
    pub other_managers: OtherManagers,
    /// Our offers on this worker of which the home cluster has no record.
    pub strays: BTreeSet<Key>,
    /// When this process first tried to connect to the worker, unless it has succeeded since.
    pub never_seen_since: Option<Now>,
    /// When the worker is next due for `MultiKueue::sync_worker`.
    pub sync_at: Option<Instant>,
    /// The UIDs of other managers' Workloads whose offers and copies count as ours.
    taken_over: HashSet<String>,
    opened_at: Instant,
    kinds: BTreeMap<Kind, KindRef>,
    objects: Objects,
    /// The objects on the worker that may need a write.
    work_queue: WorkQueue,
}

/// What a connection was made from.
#[derive(Default)]
pub struct Endpoint {
    pub connection_id: u64,
    /// `None` once the connection has to be replaced, as when its credentials are out of date.
    pub route: Option<Result<Route, Reason>>,
    /// Why no connection can be made, if none can.
    pub unusable: Option<Reason>,
}

impl Endpoint {
    fn namespaces(&self) -> &[String] {
        self.route.iter().flatten().next().map_or(&[], |route| &route.namespaces)
    }
}

#[derive(Default)]
pub struct Liveness {
    has_been_live: bool,
    /// When the worker's controller last updated one of our offers.
    pub last_answer: Option<Instant>,
    /// When the worker last left an offer unanswered, unless it has answered since.
    pub unresponsive_since: Option<Instant>,
}

impl Liveness {
    pub fn last_resort_until(&self, now: Now) -> Option<Instant> {
        self.unresponsive_since.map(|since| since + LAST_RESORT_TIME).filter(|end| now.steady < *end)
    }
}

/// Returns a watch of a worker. Only Workloads are required: a worker may lack a kind of job, or hide its queues.
fn source(kind: Kind) -> Source {
    Source { timeout: WATCH_RENEWAL, optional: kind != Kind::WORKLOAD, ..Source::all(kind) }
}

fn source_with_origin(kind: Kind, identity: &Identity) -> Source {
    Source { labels: format!("{}={}", keys::ORIGIN, identity.origin), ..source(kind) }
}

/// Stores a kind of job, and returns the kind that it replaces: the same resource, in any version.
pub fn replace_kind(kinds: &mut BTreeMap<Kind, KindRef>, new: &KindRef) -> Option<KindRef> {
    let is_same = |known: &Kind| (known.group(), known.plural) == (new.kind().group(), new.kind().plural);
    let old = kinds.keys().copied().find(is_same).and_then(|known| kinds.remove(&known));
    kinds.insert(new.kind(), new.clone());
    old
}

impl Worker {
    pub fn new(name: Key, endpoint: Endpoint, identity: Identity, now: Now) -> Self {
        let lease = Lease::new(lease_name(&identity.home, &name));
        let advisory = |kind| Source { advisory: true, ..source(kind) };
        let own_lease =
            Source { fields: format!("metadata.name={}", lease.name), ..source(Kind::MANAGER_LEASE) };
        let cluster_wide = WorkerCache::all_kinds().filter(|kind| *kind != Kind::LOCAL_QUEUE).map(advisory);
        let mut connection = Connection::open(cluster_wide.chain([own_lease]), now);
        let pods = UnschedulablePods::with_selectors(advisory(UNBOUND_POD));
        for source in [advisory(Kind::LOCAL_QUEUE), pods, source_with_origin(Kind::WORKLOAD, &identity)] {
            connection.watch_in(source, endpoint.namespaces());
        }
        Self {
            name,
            identity,
            endpoint,
            connection,
            cache: WorkerCache::default(),
            lease,
            unschedulable: UnschedulablePods::default(),
            liveness: Liveness::default(),
            rejections: Rejections::default(),
            other_managers: OtherManagers::default(),
            strays: BTreeSet::new(),
            never_seen_since: Some(now),
            sync_at: None,
            taken_over: HashSet::new(),
            opened_at: now.steady,
            kinds: BTreeMap::new(),
            objects: Objects::default(),
            work_queue: WorkQueue::default(),
        }
    }

    /// Watches the copies of a kind of job. If the kind was watched before, its copies are listed again.
    pub fn watch_kind(&mut self, kind: &KindRef) {
        if let Some(old) = replace_kind(&mut self.kinds, kind) {
            self.objects.forget(old.kind());
            self.connection.stop_watching(old.kind());
        }
        self.connection.watch_in(source_with_origin(kind.kind(), &self.identity), self.endpoint.namespaces());
    }

    pub fn receive(&mut self, event: IoEvent, now: Now) -> Option<Notification> {
        let notification = self.connection.receive(event, now);
        self.endpoint.unusable = None;
        if let Some(Notification::Health(health)) = &notification {
            self.liveness.has_been_live |= matches!(health, Health::Live);
            self.other_managers.restart_timeouts(now);
        }
        self.never_seen_since = self.never_seen_since.filter(|_| !self.is_live());
        notification
    }

    /// True if the worker is live. It stays live while a new kind of job is being listed for the first time.
    pub fn is_live(&self) -> bool {
        self.liveness.has_been_live && !self.is_down()
    }

    pub fn is_synced(&self) -> bool {
        self.is_live() && WorkerCache::all_kinds().all(|kind| self.connection.access_to(kind).is_some())
    }

    pub fn is_connecting(&self) -> bool {
        self.endpoint.unusable.is_none() && !self.is_synced() && !self.is_down()
    }

    fn is_down(&self) -> bool {
        matches!(self.connection.health(), Health::Down(_))
    }

    /// Returns our offers and copies, if the worker is live.
    pub fn view(&self) -> Option<View<'_>> {
        self.is_live().then(|| self.last_view())
    }

    /// Returns our offers and copies as they were last seen.
    pub fn last_view(&self) -> View<'_> {
        self.objects.view(&self.connection.writer, &self.cache)
    }

    /// Returns the namespaces that can be used on the worker, or `None` if all can.
    pub fn namespaces(&self) -> Option<Vec<Name>> {
        self.connection.namespaces(Kind::WORKLOAD).map(|usable| usable.map(Name::from).collect())
    }

    pub fn can_use_namespace_of(&self, object: &Key) -> bool {
        let usable = self.connection.namespaces(Kind::WORKLOAD);
        usable.is_none_or(|mut usable| usable.any(|namespace| Some(namespace) == object.namespace()))
    }

    /// Returns the kinds of job that cannot be listed in a namespace, or in any if `namespace` is `None`. Each comes
    /// with whether the worker answers as if it had no such CRD.
    pub fn unlisted_kinds(&self, namespace: Option<&str>) -> impl Iterator<Item = (Name, bool)> {
        self.kinds.keys().filter_map(move |kind| {
            let in_namespace = |namespace| self.connection.access_in(*kind, namespace);
            let access = namespace.map_or(self.connection.access_to(*kind), in_namespace);
            let code = access.map_or(Some(None), |access| access.as_ref().err().map(ApiError::code))?;
            let needs_crd = kind.group().contains('.');
            Some((qualified(kind.api_version, kind.name).into(), needs_crd && code == Some(404)))
        })
    }

    /// Returns the kinds that would show the worker's capacity, and cannot be listed.
    pub fn hidden_kinds(&self) -> impl Iterator<Item = Kind> {
        WorkerCache::KINDS.into_iter().chain([UNBOUND_POD]).filter(|kind| !self.connection.has_synced(*kind))
    }

    pub fn oldest_unschedulable_pod(&self, workload: &Key) -> Option<&UnschedulablePod> {
        let offer = self.last_view().remote_name(workload.of(Kind::WORKLOAD));
        self.unschedulable.oldest_of(&offer).filter(|_| self.connection.can_list(UNBOUND_POD))
    }

    /// Returns the objects at home that the worker's offers and copies may belong to.
    pub fn home_objects(&self) -> impl Iterator<Item = ObjectRef> {
        let view = self.last_view();
        let copies = self.kinds.keys().flat_map(move |kind| view.copies_of(*kind)).map(Job::object);
        let offers = view.offers().map(|offer| offer.meta.key.of(Kind::WORKLOAD));
        copies.chain(offers).chain(self.other_managers.home_objects())
    }

    /// Sets `sync_at` to the next time at which the worker's state changes without an event.
    pub fn schedule_sync(&mut self, now: Now) {
        let settles_at = self.cache.external_usage.settles_at.filter(|_| self.is_synced());
        let timeouts = [self.liveness.last_resort_until(now), self.other_managers.wake_at(now)];
        self.sync_at = [self.lease.wake_at(now), settles_at].into_iter().chain(timeouts).flatten().min();
    }

    pub fn wake_at(&self) -> Option<Instant> {
        let timers = [self.connection.writer.wake_at(), self.sync_at, self.rejections.wake_at()];
        timers.into_iter().flatten().min()
    }
}
