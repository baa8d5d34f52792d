//! This cluster's nodes, while it has a Topology: what is free on each, and which seat each pod is sent to.

mod node_usage;
mod pod;
mod ungater;
mod workload_pods;

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use roadstead_model::cluster::{Agenda, Change, Failure, Key, Kind, Link, Note, Source, Write};

pub use self::node_usage::Census;
use self::pod::Pod;
use self::workload_pods::{Party, awaits_seats, seat_count};
use crate::workloads::{Admission, SeatReport};

/// Nothing tells a Workload that has its quota when others have left room for it.
const RETRY: SignedDuration = SignedDuration::from_secs(5);

#[derive(Default)]
pub struct Nodes {
    stage: Stage,
    census: Census,
    /// By Workload.
    parties: HashMap<Key, Party>,
    workload_of: HashMap<Key, Key>,
    /// The Workloads that are looked at again when a node changes.
    unsettled: BTreeSet<Key>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Unwatched,
    /// With half the picture, nodes would seem to be free, or to have failed.
    Listing,
    /// The engine lays them out when it next decides.
    Told,
    Known,
}

impl Nodes {
    pub const KINDS: [Kind; 2] = [Kind::NODE, Kind::POD_ON_NODE];

    pub fn sources() -> [Source; 2] {
        let live = "status.phase!=Succeeded,status.phase!=Failed".into();
        [Source::all(Kind::NODE), Source { fields: live, ..Source::all(Kind::POD_ON_NODE) }]
    }

    /// Has them watched for just as long as there is a Topology, and passes on what is seen.
    pub fn follow(&mut self, link: &mut Link, admission: &mut Admission, agenda: &mut Agenda) {
        match (self.stage, admission.declared().topologies.is_empty()) {
            (Stage::Unwatched, true) => {}
            (Stage::Unwatched, false) => {
                Self::sources()
                    .into_iter()
                    .for_each(|source| link.follow(Source { optional: true, ..source }));
                self.stage = Stage::Listing;
            }
            (_, true) => {
                Self::KINDS.into_iter().for_each(|kind| link.unfollow(kind));
                admission.hear_of_nodes(std::mem::take(self).census.retract());
            }
            (Stage::Listing, _) if !Self::KINDS.iter().all(|kind| link.knows(*kind)) => {}
            (stage, _) => {
                if stage == Stage::Listing {
                    agenda.extend(self.parties.keys().map(|workload| workload.of(Kind::WORKLOAD)));
                    self.stage = Stage::Told;
                } else if self.census.has_edits() {
                    self.touch_unsettled(agenda);
                }
                admission.hear_of_nodes(self.census.take_news());
            }
        }
    }

    /// Hears that the engine has decided.
    pub fn settle(&mut self, agenda: &mut Agenda) {
        if self.stage == Stage::Told {
            self.stage = Stage::Known;
            self.touch_unsettled(agenda);
        }
    }

    fn touch_unsettled(&self, agenda: &mut Agenda) {
        agenda.extend(self.unsettled.iter().map(|workload| workload.of(Kind::WORKLOAD)));
    }

    pub fn observe(&mut self, kind: Kind, change: Change, agenda: &mut Agenda) -> Result<(), String> {
        if kind == Kind::NODE {
            return self.census.observe_node(change);
        }
        let (key, object) = (change.key().clone(), change.into_object());
        self.census.observe_pod(&key, object.as_ref())?;
        let new = object.as_ref().map(Pod::read).transpose()?.flatten();
        let before = self.workload_of.remove(&key);
        let old = before.as_ref().and_then(|workload| self.parties.get_mut(workload)?.pods.remove(&key));
        if let Some(workload) = before {
            if self.parties.get(&workload).is_some_and(|it| it.pods.is_empty() && it.report.is_none()) {
                self.parties.remove(&workload);
                self.unsettled.remove(&workload);
            }
            agenda.touch(workload.of(Kind::WORKLOAD));
        }
        if let Some((workload, mut pod)) = new {
            pod.due =
                old.filter(|old| old.meta.uid == pod.meta.uid && pod.is_gated()).and_then(|old| old.due);
            agenda.touch(workload.of(Kind::WORKLOAD));
            self.workload_of.insert(key.clone(), workload.clone());
            self.parties.entry(workload).or_default().pods.insert(key, pod);
        }
        Ok(())
    }

    /// Looks at a touched Workload, of which the engine has been told. Says whether its report has changed.
    pub fn review(
        &mut self,
        key: &Key,
        admission: &mut Admission,
        now: Timestamp,
        agenda: &mut Agenda,
    ) -> bool {
        let is_due =
            admission.workload(key).is_some_and(|it| awaits_seats(&it.status) || seat_count(&it.status) > 0);
        let Some(mut party) = self.parties.remove(key).or_else(|| is_due.then(Party::default)) else {
            return false;
        };
        let before = party.report.clone();
        if matches!(self.stage, Stage::Told | Stage::Known) {
            party.count_strangers(admission.workload(key), &mut self.census);
            admission.hear_of_nodes(self.census.take_news());
        }
        if self.stage == Stage::Known {
            party.review(key, admission, now);
        }
        agenda.extend(
            party.pods.iter().filter(|(_, pod)| pod.due.is_some()).map(|(it, _)| it.of(Kind::POD_ON_NODE)),
        );
        let awaits_room = matches!(party.report, Some(SeatReport::Awaited(_) | SeatReport::Unhealthy(_)));
        if let Some(at) = now.checked_add(RETRY).ok().filter(|_| awaits_room) {
            agenda.touch_at(key.of(Kind::WORKLOAD), at);
        }
        match admission
            .workload(key)
            .is_some_and(|it| awaits_seats(&it.status) || party.is_unsettled(&it.status))
        {
            true => self.unsettled.insert(key.clone()),
            false => self.unsettled.remove(key),
        };
        let has_changed = party.report != before;
        if is_due || party.report.is_some() || !party.pods.is_empty() {
            self.parties.insert(key.clone(), party);
        }
        has_changed
    }

    pub fn has_pods_of(&self, workload: &Key) -> bool {
        self.parties.contains_key(workload)
    }

    pub fn report(&self, workload: &Key) -> Option<SeatReport> {
        self.parties.get(workload)?.report.clone()
    }

    pub fn pod_write(&self, pod: &Key, now: Timestamp) -> Option<Write> {
        self.pod(pod)?.next_write(now)
    }

    /// A pod's Workload, and whether the pod has the topology gate.
    pub fn gate(&self, pod: &Key) -> Option<(&Key, bool)> {
        Some((self.workload_of.get(pod)?, self.pod(pod)?.is_gated()))
    }

    /// What to tell a pod's owner of a write to it that was refused.
    pub fn refusal(&self, Failure { object, error, .. }: &Failure) -> Option<Note> {
        let pod = self.pod(&object.key).filter(|_| object.kind == Kind::POD_ON_NODE)?;
        Some(pod.note("WriteRefused", &format!("Cannot send it to its topology domain: {error}")).warning())
    }

    fn pod(&self, key: &Key) -> Option<&Pod> {
        self.parties.get(self.workload_of.get(key)?)?.pods.get(key)
    }
}
