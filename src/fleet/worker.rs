//! The link to one worker cluster, and our objects there.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use roadstead_api::keys;
use roadstead_engine::Name;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::copies::Identity;
use super::kubeconfig;
use crate::admission::Workload;
use crate::cluster::{
    Agenda, Change, Client, Health, Key, Kind, Link, News, ObjectRef, Signal, Sink, Source, Write,
    WriteCounter, Writer, qualified,
};
use crate::jobs::{Job, JobStore, Jobs, KindRef};
use crate::model::words::Words;

/// Both are shorter than at home: a worker that hangs has to be noticed while there are others to use.
const REQUEST_DEADLINE: Duration = Duration::from_secs(15);
const WATCH_RENEWAL: Duration = Duration::from_secs(20);

pub struct WorkerSignal {
    pub(super) cluster: Key,
    /// Tells the present link from one that it replaced.
    link: u64,
    signal: Signal,
}

/// Opens links to workers.
pub struct Dialer {
    identity: Identity,
    /// A kind is never taken out, since its copies have to be collected after its jobs have gone.
    kinds: BTreeMap<Kind, KindRef>,
    signals: mpsc::Sender<WorkerSignal>,
    counter: WriteCounter,
    links_made: u64,
}

pub struct Worker {
    /// What the link was made from, or why there is nothing to make one from.
    pub kubeconfig: Result<String, Words>,
    pub link: Result<Link, Words>,
    link_id: u64,
    identity: Identity,
    kinds: BTreeMap<Kind, KindRef>,
    objects: Objects,
    touched: IndexSet<ObjectRef>,
}

#[derive(Default)]
struct Objects {
    offers: HashMap<Key, Workload>,
    copies: JobStore,
}

/// A worker whose objects are known as they are now.
#[derive(Clone, Copy)]
pub struct View<'a> {
    objects: &'a Objects,
    writer: &'a Writer,
}

impl Dialer {
    pub fn new(identity: Identity, signals: mpsc::Sender<WorkerSignal>, counter: WriteCounter) -> Self {
        Self { identity, kinds: BTreeMap::new(), signals, counter, links_made: 0 }
    }

    /// Says whether that is news.
    pub fn add_kind(&mut self, kind: &KindRef) -> bool {
        replace(&mut self.kinds, kind).is_none_or(|known| !Arc::ptr_eq(&known, kind))
    }

    pub fn dial(&mut self, cluster: &Key, kubeconfig: Result<String, Words>) -> Worker {
        self.links_made += 1;
        Worker {
            link: kubeconfig.clone().and_then(|text| self.open(cluster, &text)),
            link_id: self.links_made,
            kubeconfig,
            identity: self.identity.clone(),
            kinds: self.kinds.clone(),
            objects: Objects::default(),
            touched: IndexSet::new(),
        }
    }

    fn open(&self, cluster: &Key, text: &str) -> Result<Link, Words> {
        let client = Client::new(&kubeconfig::parse(text)?, REQUEST_DEADLINE)
            .map_err(|error| Words::new("BadKubeConfig", format!("Its credentials are wrong: {error}.")))?;
        let sources = self.kinds.keys().chain([&Kind::WORKLOAD]).map(|kind| source(*kind, &self.identity));
        let (cluster, link) = (cluster.clone(), self.links_made);
        let sink = Sink::new(self.signals.clone(), move |signal| WorkerSignal {
            cluster: cluster.clone(),
            link,
            signal,
        });
        Ok(Link::open(client, sources, sink, self.counter.clone()))
    }
}

/// Returns what was there for the same resource, in any version.
fn replace(kinds: &mut BTreeMap<Kind, KindRef>, new: &KindRef) -> Option<KindRef> {
    let same = |known: &Kind| (known.group(), known.plural) == (new.kind().group(), new.kind().plural);
    let earlier = kinds.keys().copied().find(same).and_then(|known| kinds.remove(&known));
    kinds.insert(new.kind(), new.clone());
    earlier
}

/// A worker need not have every kind of job.
fn source(kind: Kind, identity: &Identity) -> Source {
    Source {
        labels: format!("{}={}", keys::ORIGIN, identity.origin),
        renewal: WATCH_RENEWAL,
        relist: true,
        optional: kind != Kind::WORKLOAD,
        ..Source::all(kind)
    }
}

impl Worker {
    /// Lists the copies of a kind, afresh if it was followed before.
    pub fn follow(&mut self, kind: &KindRef) {
        let earlier = replace(&mut self.kinds, kind).map(|earlier| earlier.kind());
        let known = Vec::from_iter(
            earlier.into_iter().flat_map(|it| self.objects.copies.of_kind(it)).map(Job::object),
        );
        known.into_iter().for_each(|copy| drop(self.objects.copies.put(copy, None)));
        if let Ok(link) = &mut self.link {
            earlier.into_iter().for_each(|earlier| link.unfollow(earlier));
            link.follow(source(kind.kind(), &self.identity));
        }
    }

    /// The kinds of job that cannot be listed there, each with whether that is because it has no such CRD.
    pub fn unserved(&self) -> impl Iterator<Item = (Name, bool)> {
        let failures =
            self.link.iter().flat_map(Link::access).filter_map(|(kind, it)| Some((kind, it.as_ref().err()?)));
        failures
            .map(|(kind, error)| (qualified(kind.api_version, kind.name).into(), error.code() == Some(404)))
    }

    pub fn health(&self) -> Option<&Health> {
        self.link.as_ref().ok().map(Link::health)
    }

    pub fn view(&self) -> Option<View<'_>> {
        let link = self.link.as_ref().ok().filter(|link| *link.health() == Health::Live)?;
        Some(View { objects: &self.objects, writer: &link.writer })
    }

    pub fn receive(&mut self, signal: WorkerSignal) -> Option<News> {
        self.link.as_mut().ok().filter(|_| signal.link == self.link_id)?.receive(signal.signal)
    }

    pub fn has(&self, object: &ObjectRef) -> bool {
        self.objects.copies.get(object).is_some()
            || object.kind == Kind::WORKLOAD && self.objects.offers.contains_key(&object.key)
    }

    /// Takes in a change, and touches the home Workload that it concerns.
    pub fn observe(&mut self, kind: Kind, change: Change, agenda: &mut Agenda) {
        let object = change.key().of(kind);
        let new = change.into_object().filter(|new| self.identity.made(&new.meta));
        let concerned = match self.kinds.get(&kind) {
            // What an operator makes for a copy inherits its marks.
            Some(job_kind) => new
                .filter(|new| new.meta.controller.is_none() || kind == Kind::POD)
                .map(|new| Job::read(job_kind, new))
                .transpose()
                .map(|copy| self.objects.put_copy(&object, copy.flatten())),
            None => new
                .map(|new| new.into_stored())
                .transpose()
                .map(|offer| self.objects.put_offer(&object.key, offer)),
        };
        match concerned {
            Ok(workloads) => agenda.extend(workloads.iter().map(|key| key.of(Kind::WORKLOAD))),
            Err(error) => tracing::warn!(%object, error, "cannot read an object on a worker"),
        }
        self.touched.insert(object);
    }

    /// Has a home Workload's offer and copy looked at, if they are here or are `bound` to come here.
    pub fn touch_copies_of(&mut self, workload: &Key, jobs: &Jobs, bound: bool) {
        if bound || self.objects.offers.contains_key(workload) {
            self.touched.insert(workload.of(Kind::WORKLOAD));
        }
        self.touched.extend(self.objects.copies.claimants(workload).map(Job::object));
        self.touched.extend(jobs.claimants(workload).filter(|_| bound).map(Job::object));
    }

    /// The objects whose writes have been seen, or may be tried again.
    pub fn release(&mut self) -> Vec<ObjectRef> {
        let released = self.link.as_mut().map(|link| link.writer.take_released()).unwrap_or_default();
        self.touched.extend(released.iter().cloned());
        released
    }

    /// Nothing is sent to a worker that is not live. What was touched meanwhile waits for its return.
    pub fn flush(&mut self, wanted: impl Fn(View, &ObjectRef) -> Option<Write>) {
        let Some(link) = self.link.as_mut().ok().filter(|link| *link.health() == Health::Live) else {
            return;
        };
        let wanted =
            |object: &ObjectRef, writer: &Writer| wanted(View { objects: &self.objects, writer }, object);
        for object in self.touched.drain(..) {
            link.writer.consider(object, wanted);
        }
        link.writer.flush(wanted);
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.link.as_ref().ok()?.writer.wake_at()
    }
}

impl Objects {
    fn put_offer(&mut self, key: &Key, offer: Option<Workload>) -> Vec<Key> {
        match offer {
            Some(offer) => self.offers.insert(key.clone(), offer),
            None => self.offers.remove(key),
        };
        vec![key.clone()]
    }

    fn put_copy(&mut self, object: &ObjectRef, copy: Option<Job>) -> Vec<Key> {
        let named = copy.as_ref().map(|copy| copy.workload.clone());
        self.copies.put(object.clone(), copy).map(|old| old.workload).into_iter().chain(named).collect()
    }
}

impl<'a> View<'a> {
    pub fn offer(self, key: &Key) -> Option<&'a Workload> {
        self.objects.offers.get(key)
    }

    pub fn copy(self, object: &ObjectRef) -> Option<&'a Job> {
        self.objects.copies.get(object)
    }

    /// The copies that name this offer as their Workload.
    pub fn copies_under(self, offer: &Key) -> impl Iterator<Item = &'a Job> {
        self.objects.copies.claimants(offer)
    }

    pub fn is_busy(self, object: &ObjectRef) -> bool {
        self.writer.is_busy(object)
    }
}
