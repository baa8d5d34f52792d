//! Telling victims to stop. Nobody is evicted for a job that would be turned down, so victims are told only once a
//! dry run has shown that their preemptor can start. A worker has to have the preemptor in line too, so that its own
//! users do not get ahead for the room.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use roadstead_engine::{Event, Name, Preemption, Reservation};
use roadstead_model::cluster::{Key, Kind, KubeEvent, WorkQueue};
use roadstead_model::messages;

use super::record::{PendingEviction, VictimState};
use super::{Record, STATUS_MANAGER, Scheduler, Workload};

#[derive(Default)]
pub struct Preemptions {
    /// By victim.
    deferred: BTreeMap<Key, Preemption>,
    /// The preemptors for which quota was held at the latest decision, each with its worker.
    held: BTreeMap<Key, Option<Name>>,
}

impl Scheduler {
    /// Touches the preemptors whose hold is new or on another worker, since that calls for a dry run and an offer.
    pub(super) fn follow_holds(&mut self, now: Timestamp, work_queue: &mut WorkQueue) {
        let mut held = BTreeMap::new();
        for Reservation { workload, place, .. } in self.engine.holds() {
            if let Some(record) = self.workloads.get_mut(&**workload) {
                record.expect_at(place);
                held.insert(Key(workload.clone()), place.cluster.clone());
            }
        }
        let (before, held) = (std::mem::replace(&mut self.preemptions.held, held), &self.preemptions.held);
        for moved in before.keys().chain(held.keys()).filter(|key| before.get(*key) != held.get(*key)) {
            work_queue.enqueue(moved.of(Kind::WORKLOAD));
            work_queue.requeue_at(moved.of(Kind::WORKLOAD), now);
        }
    }

    /// Gives the notices that are due. A victim that was never told is spared once its own preemptor no
    /// longer waits for it, since another that counts on its leaving may have no right to evict it.
    /// Returns the preempting ClusterQueue and the reason of each eviction.
    pub(super) fn evict_victims(
        &mut self,
        new: Vec<Preemption>,
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) -> Vec<(Name, &'static str)> {
        let mut evictions = Vec::new();
        if new.is_empty() && self.preemptions.deferred.is_empty() {
            return evictions;
        }
        let awaited = self.awaited();
        let earlier = std::mem::take(&mut self.preemptions.deferred).into_values().map(|each| (each, false));
        for (mut preemption, is_new) in earlier.chain(new.into_iter().map(|each| (each, true))) {
            let victim = Key(preemption.victim.clone());
            let holds = awaited.get(&preemption.victim).map_or(&[][..], Vec::as_slice);
            let own = holds.iter().find(|(preemptor, _)| *preemptor == preemption.preemptor);
            // A preemptor may lose its hold, and its victims with it, to another in the very decision that chose them.
            let hold = own.or(holds.first().filter(|_| is_new));
            hold.into_iter().for_each(|(preemptor, _)| preemption.preemptor = preemptor.clone());
            // A preemptor that got its quota at once has no hold. Its victims are spared unless its dry run has passed.
            let is_checked =
                self.workloads.get(&*preemption.preemptor).is_none_or(|it| !it.start_is_unchecked);
            let is_due = hold.map(|(_, can_start)| *can_start).or((is_new && is_checked).then_some(true));
            let record = self.workloads.get_mut(&victim);
            if let Some(record) =
                record.filter(|record| !matches!(record.preemption, VictimState::Evicting(_)))
            {
                record.preemption =
                    if is_due == Some(false) { VictimState::Chosen } else { VictimState::None };
            }
            match is_due {
                Some(true) => evictions.push((preemption.queue.clone(), self.evict(&preemption, work_queue))),
                Some(false) => drop(self.preemptions.deferred.insert(victim, preemption)),
                None => work_queue.requeue_at(victim.of(Kind::WORKLOAD), now),
            }
        }
        evictions
    }

    /// Each workload that some hold waits for, with those preemptors and whether each can start.
    fn awaited(&self) -> HashMap<Name, Vec<(Name, bool)>> {
        let mut awaited = HashMap::<_, Vec<_>>::new();
        for held in self.engine.holds() {
            let can_start = self.workloads.get(&*held.workload).is_none_or(|it| self.can_start(it, held));
            for victim in self.engine.awaited(&held.workload) {
                awaited.entry(victim.clone()).or_default().push((held.workload.clone(), can_start));
            }
        }
        awaited
    }

    fn can_start(&self, preemptor: &Record, held: &Reservation) -> bool {
        let is_in_line = |cluster| {
            preemptor.stored.status.destinations().eq([cluster])
                && preemptor.remote.as_ref().is_some_and(|it| it.is_queued)
        };
        !preemptor.start_is_unchecked && self.cache.early_offer(held).is_none_or(is_in_line)
    }

    /// Returns the reason of the victim's `Preempted` condition.
    fn evict(&mut self, preemption: &Preemption, work_queue: &mut WorkQueue) -> &'static str {
        let (victim, preemptor) = (Key(preemption.victim.clone()), Key(preemption.preemptor.clone()));
        let (stored, is_neighbour) = (self.workload(&preemptor), victim.namespace() == preemptor.namespace());
        let whom = match stored {
            Some(stored) if is_neighbour => describe_preemptor(stored),
            _ => format!(
                "a job of another namespace (priority {})",
                stored.and_then(|it| it.spec.priority).unwrap_or(0)
            ),
        };
        let words = messages::preempted(preemption, &whom);
        tracing::info!(%victim, %preemptor, reason = words.reason, "preempting");
        let reason = words.reason;
        let receipt = stored.map(|stored| {
            let whom =
                if is_neighbour { format!("Workload {victim}") } else { "a job of another namespace".into() };
            let message = format!("Preempted {whom} ({}).", words.reason);
            KubeEvent::new(Kind::WORKLOAD, &stored.meta, STATUS_MANAGER, "PreemptedWorkload", &message)
        });
        let preemptor = stored.map(|stored| stored.meta.uid.clone()).unwrap_or_default();
        if let Some(record) = self.workloads.get_mut(&victim) {
            record.preemption = VictimState::Evicting(Box::new(PendingEviction {
                preemptor,
                reason: words,
                preemptor_event: receipt,
            }));
            work_queue.enqueue(victim.of(Kind::WORKLOAD));
        }
        reason
    }
}

/// Gives each preemptor back the hold that an earlier run of the controller made for it.
pub fn past_preemptions<'a>(records: impl Iterator<Item = &'a Record> + Clone) -> Vec<Event> {
    let names: HashMap<_, _> =
        records.clone().map(|it| (&*it.stored.meta.uid, &it.stored.meta.key.0)).collect();
    let event = |victim: &Record| {
        let preemptor = (*names.get(victim.past_preemptor()?)?).clone();
        Some(Event::Preempted { victim: victim.stored.meta.key.0.clone(), preemptor })
    };
    records.filter_map(event).collect()
}

/// Names a preemptor, by its job too if it has one, since that is what people know.
pub fn describe_preemptor(Workload { meta, spec, .. }: &Workload) -> String {
    let priority = spec.priority.unwrap_or_default();
    match &meta.controller {
        Some(job) => format!(
            "{} {} (Workload {}, priority {priority})",
            job.kind,
            meta.key.sibling(&job.name),
            meta.key
        ),
        None => format!("Workload {} (priority {priority})", meta.key),
    }
}
