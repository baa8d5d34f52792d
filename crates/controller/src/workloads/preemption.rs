//! Evicts the victims that the engine has chosen, but only once their preemptor is known to be able to start.
//!
//! The preemptor's start has to pass a dry run. If the preemptor is bound for a worker, that worker must also have
//! queued its offer, so that the worker's own users do not take the freed capacity first.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use roadstead_api::kueue::condition::PREEMPTED;
use roadstead_engine::{Event, Name, Preemption, QuotaReservation};
use roadstead_model::cluster::{Key, Kind, KubeEvent, WorkQueue};
use roadstead_model::messages;

use super::record::{PendingEviction, VictimState};
use super::{STATUS_MANAGER, Scheduler, Workload, WorkloadRecord};

const OTHER_NAMESPACE: &str = "a job of another namespace";

#[derive(Default)]
pub struct Preemptions {
    /// The preemptions that wait for their preemptor to be able to start, by victim. Several preemptors may
    /// shrink one victim, so the key of a shrinking has the preemptor too.
    postponed: BTreeMap<(Key, Option<Name>), Preemption>,
    /// The preemptors whose admission was deferred at the latest decision, each with its worker.
    preemptors: BTreeMap<Key, Option<Name>>,
}

/// What to do next with a victim.
#[derive(PartialEq)]
enum Step {
    /// The preemptor can start.
    Evict,
    /// The preemptor still waits for the victim, and is not known to be able to start.
    Postpone,
    /// The victim's preemptor no longer waits for it. Another preemptor may, but may have no right to evict it.
    Spare,
}

impl Scheduler {
    /// Enqueues the preemptors whose deferred admission has begun, ended or moved to another worker. A new worker needs
    /// a dry run and an offer.
    pub(super) fn sync_deferred_admissions(&mut self, now: Timestamp, work_queue: &mut WorkQueue) {
        let old = std::mem::take(&mut self.preemptions.preemptors);
        let new = &mut self.preemptions.preemptors;
        for deferred in self.engine.deferred_admissions() {
            if let Some(record) = self.workloads.get_mut(&*deferred.workload) {
                record.set_placement(&deferred.placement);
                new.insert(Key(deferred.workload.clone()), deferred.placement.cluster.clone());
            }
        }
        for changed in old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)) {
            // Once for this pass's writes, and once more so that the next pass reconciles the Workload.
            work_queue.enqueue(changed.of(Kind::WORKLOAD));
            work_queue.requeue_at(changed.of(Kind::WORKLOAD), now);
        }
    }

    /// Starts the evictions that are due, and returns the preempting ClusterQueue and the reason of each.
    pub(super) fn evict_victims(
        &mut self,
        new: Vec<Preemption>,
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) -> Vec<(Name, &'static str)> {
        let mut evictions = Vec::new();
        if new.is_empty() && self.preemptions.postponed.is_empty() {
            return evictions;
        }
        let preemptors_by_victim = self.preemptors_by_victim();
        for (victim, _) in self.preemptions.postponed.keys() {
            self.workloads
                .get_mut(victim)
                .and_then(|record| record.shrink.as_mut())
                .into_iter()
                .for_each(|it| it.drop_postponed());
        }
        let earlier = std::mem::take(&mut self.preemptions.postponed).into_values().map(|old| (old, false));
        for (mut preemption, is_new) in earlier.chain(new.into_iter().map(|new| (new, true))) {
            let victim = Key(preemption.victim.clone());
            let waiting = preemptors_by_victim.get(&preemption.victim).map_or(&[][..], Vec::as_slice);
            let own = waiting.iter().find(|(preemptor, _)| *preemptor == preemption.preemptor);
            // Another preemptor may take over a deferred admission, and its victims, in the decision that chose them.
            let step = if let Some((preemptor, can_start)) = own.or(waiting.first().filter(|_| is_new)) {
                preemption.preemptor = preemptor.clone();
                if *can_start { Step::Evict } else { Step::Postpone }
            } else {
                // A preemptor that got its quota at once has no deferred admission, and needs only its dry run.
                let preemptor = self.workloads.get(&*preemption.preemptor);
                let can_start = preemptor.is_none_or(|record| !record.needs_dry_run);
                if is_new && can_start { Step::Evict } else { Step::Spare }
            };
            if let Some(record) = self.workloads.get_mut(&victim) {
                record.set_postponed(&preemption, step == Step::Postpone);
            }
            let shrinker = (!preemption.shrinks_to.is_empty()).then(|| preemption.preemptor.clone());
            match step {
                Step::Evict => {
                    evictions.push((preemption.queue.clone(), self.evict(&preemption, now, work_queue)))
                }
                Step::Postpone => _ = self.preemptions.postponed.insert((victim, shrinker), preemption),
                Step::Spare => work_queue.requeue_at(victim.of(Kind::WORKLOAD), now),
            }
        }
        evictions
    }

    /// Returns, for each victim, the preemptors that wait for it and whether each of them can start.
    fn preemptors_by_victim(&self) -> HashMap<Name, Vec<(Name, bool)>> {
        let mut by_victim = HashMap::<_, Vec<_>>::new();
        for deferred in self.engine.deferred_admissions() {
            let can_start =
                self.workloads.get(&*deferred.workload).is_none_or(|record| self.can_start(record, deferred));
            for victim in self.engine.awaited(&deferred.workload) {
                by_victim.entry(victim.clone()).or_default().push((deferred.workload.clone(), can_start));
            }
        }
        by_victim
    }

    fn can_start(&self, preemptor: &WorkloadRecord, deferred: &QuotaReservation) -> bool {
        let is_queued_on = |cluster| {
            preemptor.stored.status.destinations().eq([cluster])
                && preemptor.remote.as_ref().is_some_and(|remote| remote.is_queued)
        };
        let offered_to = self.cache.worker_offered_before_quota(deferred);
        !preemptor.needs_dry_run
            && offered_to.filter(|_| self.is_current(&preemptor.stored.meta.key)).is_none_or(is_queued_on)
    }

    /// Prepares a victim's eviction or shrinking, and returns the reason for a `Preempted` condition. Neither side is
    /// told the name of a job in another namespace.
    fn evict(&mut self, preemption: &Preemption, now: Timestamp, work_queue: &mut WorkQueue) -> &'static str {
        let (victim, preemptor) = (Key(preemption.victim.clone()), Key(preemption.preemptor.clone()));
        let is_same_namespace = victim.namespace() == preemptor.namespace();
        let stored = self.workload(&preemptor);
        let priority = stored.and_then(|stored| stored.spec.priority).unwrap_or(0);
        let preemptor_name = match stored {
            Some(stored) if is_same_namespace => describe_preemptor(stored),
            _ => format!("{OTHER_NAMESPACE} (priority {priority})"),
        };
        let reason = messages::preempted(preemption, &preemptor_name);
        let code = reason.reason;
        tracing::info!(%victim, %preemptor, reason = code, "preempting");
        let preemptor_event = stored.map(|stored| {
            let name = if is_same_namespace { format!("Workload {victim}") } else { OTHER_NAMESPACE.into() };
            let effect = if preemption.shrinks_to.is_empty() { "Preempted" } else { "Shrank" };
            let message = format!("{effect} {name} ({code}).");
            KubeEvent::new(Kind::WORKLOAD, &stored.meta, STATUS_MANAGER, "PreemptedWorkload", &message)
        });
        let preemptor_uid = stored.map(|stored| stored.meta.uid.clone()).unwrap_or_default();
        if let Some(record) = self.workloads.get_mut(&victim) {
            let eviction = PendingEviction { preemptor_uid, reason, preemptor_event };
            if preemption.shrinks_to.is_empty() {
                record.preemption = VictimState::Evicting(eviction.into());
            } else {
                record.shrink.get_or_insert_default().begin(&preemption.shrinks_to, eviction, now);
                // The next pass edits the job, or stops the pods.
                work_queue.requeue_at(victim.of(Kind::WORKLOAD), now);
            }
            work_queue.enqueue(victim.of(Kind::WORKLOAD));
        }
        code
    }
}

impl WorkloadRecord {
    /// Notes whether a preemption of this Workload waits for its preemptor.
    fn set_postponed(&mut self, Preemption { shrinks_to, .. }: &Preemption, is_postponed: bool) {
        if shrinks_to.is_empty() && !matches!(self.preemption, VictimState::Evicting(_)) {
            self.preemption = if is_postponed { VictimState::Postponed } else { VictimState::None };
        } else if !shrinks_to.is_empty() && is_postponed {
            self.shrink.get_or_insert_default().postpone(shrinks_to);
        }
    }
}

/// Returns the events that restore an earlier leader's deferred admissions, from the victims that are still stopping.
pub fn past_preemptions<'a>(records: impl Iterator<Item = &'a WorkloadRecord> + Clone) -> Vec<Event> {
    let workloads = records.map(|record| &record.stored);
    let names: HashMap<_, _> =
        workloads.clone().map(|Workload { meta, .. }| (&meta.uid, &meta.key.0)).collect();
    let event = |Workload { meta, status, .. }: &Workload| {
        let is_stopping = status.reservation().is_some() && status.conditions.is_true(PREEMPTED);
        let preemptor = *names.get(status.preempted_by.as_ref().filter(|_| is_stopping)?)?;
        Some(Event::Preempted { victim: meta.key.0.clone(), preemptor: preemptor.clone() })
    };
    workloads.filter_map(event).collect()
}

/// Describes a preemptor. Its job is named first, since users know the job's name.
pub fn describe_preemptor(Workload { meta, spec, .. }: &Workload) -> String {
    let priority = spec.priority.unwrap_or_default();
    let Some(job) = &meta.controller else { return format!("Workload {} (priority {priority})", meta.key) };
    format!("{} {} (Workload {}, priority {priority})", job.kind, meta.key.sibling(&job.name), meta.key)
}
