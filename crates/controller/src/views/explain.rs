//! All that can be said of one job.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use roadstead_api::kueue::condition::{ADMITTED, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED, REQUEUED};
use roadstead_api::visibility::{
    Cause, ClusterVerdict, Explanation, FlavorVerdict, HoldingJob, JobState, Milestone, QuotaHolder,
};
use roadstead_engine::{Amount, Diagnosis, Name, Occupant, SlotReport, Why};
use roadstead_model::cluster::Key;
use roadstead_model::messages;
use roadstead_model::messages::PendingWorkload;
use roadstead_model::messages::diagnosis::{Findings, remedy, way_past};
use roadstead_model::resources::quantity;
use roadstead_model::spelling::nearest;
use roadstead_model::workload::instant;

use super::jobs::Subject;
use super::{Reach, StateView, Unfound, Wanted, cause};
use crate::workloads::{Workload, job_name, job_state};

const MOST_HOLDERS: usize = 20;
const JOBS_FOR_EACH: usize = 5;

impl StateView<'_> {
    /// Only the jobs within `reach` are named.
    pub fn explain(&self, wanted: &Wanted, reach: &Reach) -> Result<Explanation, Unfound> {
        let subject = self.find(wanted)?;
        let mut explanation = Explanation { job: self.row(subject, None), ..Explanation::default() };
        let Subject::Queued(workload) = subject else { return Ok(explanation) };
        let (engine, key) = (self.scheduler.engine(), &workload.meta.key);
        explanation.timeline = timeline(workload);
        if let Some(queue) = self.line_of(key) {
            explanation.job.position =
                engine.line(queue).position(|each| *each == key.0).map(|index| index + 1);
            explanation.line_length = Some(engine.queue_report(queue).pending);
        }
        let reports = self.state.reports(workload, self.writer, self.now.time);
        if let Some((why, situation)) =
            engine.why(&key.0).zip(self.scheduler.reconciler(key, &reports, self.now.time))
        {
            situation.with_pending(|waiter| self.examine(workload, (why, waiter), reach, &mut explanation));
        } else if explanation.job.state == JobState::Held {
            let (namespace, job) = (key.namespace().unwrap_or_default(), &explanation.job.job);
            explanation.remedies = vec![format!("Run `roadstead release -n {namespace} {job}`.")];
        }
        Ok(explanation)
    }

    fn examine(
        &self,
        workload: &Workload,
        (why, waiter): (&Why, &PendingWorkload),
        reach: &Reach,
        into: &mut Explanation,
    ) {
        let engine = self.scheduler.engine();
        into.remedies.extend(self.misspelt_queue(workload, why).or_else(|| remedy(why, waiter)));
        into.remedies.extend(self.blocker(workload, reach).filter(|_| *why == Why::Behind));
        let is_in_line =
            !matches!(why, Why::NamespaceNotSelected | Why::WrongQueue { .. } | Why::Held | Why::Inactive(_));
        let Some(diagnosis) =
            engine.diagnose(&workload.meta.key.0, instant(self.now.time)).filter(|_| is_in_line)
        else {
            return;
        };
        let (kept_for, why) = (why, &diagnosis.refresh(why));
        let fair_sharing = engine.settings().fair_sharing.is_some();
        let findings =
            Findings { why, diagnosis: &diagnosis, waiter, priority: into.job.priority, fair_sharing };
        let words = messages::waiting(why, waiter);
        if into.job.reason == words.reason {
            Cause { message: into.job.message, .. } =
                job_state::after_eviction(cause(words), &workload.status);
        }
        into.never_fits = diagnosis.hopeless;
        into.job.estimate.take_if(|_| diagnosis.hopeless);
        // No flavor fits a job that asks for what none of them has.
        let is_uncovered = matches!(why, Why::Uncovered { .. });
        let trials = diagnosis.flavors.iter().filter(|trial| !(is_uncovered && trial.misfits.is_empty()));
        into.flavors = Vec::from_iter(trials.map(|trial| FlavorVerdict {
            pod_set: trial.pod_set.to_string(),
            flavor: trial.flavor.to_string(),
            fits: trial.misfits.is_empty(),
            message: findings.flavor(trial),
        }));
        into.clusters = Vec::from_iter(diagnosis.clusters.iter().map(|(name, fault)| ClusterVerdict {
            name: name.to_string(),
            fits: fault.is_none(),
            message: findings.cluster(name, fault.as_ref()),
        }));
        into.holders = self.holders(&diagnosis, reach);
        into.preemption = findings.preemption();
        let remedies = findings.remedies();
        into.remedies.extend(self.way_past_booking(kept_for, remedies.is_empty(), reach).unwrap_or_default());
        into.remedies.extend(remedies);
    }

    fn misspelt_queue(&self, Workload { meta, spec, .. }: &Workload, why: &Why) -> Option<String> {
        let all = self.scheduler.cache().local_queues.keys().filter(|_| *why == Why::NoLocalQueue);
        let beside = all.filter(|queue| queue.namespace() == meta.key.namespace()).map(Key::name);
        nearest(&spec.queue_name, beside)
            .map(|meant| format!("Name LocalQueue {meant:?}, if you meant that."))
    }

    /// Of the first in its line.
    fn blocker(&self, workload: &Workload, reach: &Reach) -> Option<String> {
        let (engine, key) = (self.scheduler.engine(), &workload.meta.key);
        let first = Key(engine.line(self.line_of(key)?).next().filter(|it| **it != key.0)?.clone());
        let who = self.who(&first, reach)?;
        Some(match engine.diagnose(&first.0, instant(self.now.time))?.hopeless {
            true => format!("The first in line is {who}, which can never start: have it held or deleted."),
            false => format!("The first in line is {who}."),
        })
    }

    fn way_past_booking(&self, why: &Why, fits: bool, reach: &Reach) -> Option<Vec<String>> {
        let (Why::KeptFor(booked), engine) = (why, self.scheduler.engine()) else { return None };
        let who = self.who(&Key(booked.clone()), reach)?;
        Some(way_past(engine.booking_of(booked)?, &who, fits, self.now.time))
    }

    fn who(&self, workload: &Key, reach: &Reach) -> Option<String> {
        let job = job_name(self.scheduler.workload(workload)?);
        Some(match reach.covers(workload) {
            true => format!("{} {}", job.kind, workload.sibling(&job.name)),
            false => "a job of another namespace".into(),
        })
    }

    fn holders(&self, diagnosis: &Diagnosis, reach: &Reach) -> Vec<QuotaHolder> {
        let mut parts = BTreeMap::<[&Name; 3], Vec<(Amount, &Occupant)>>::new();
        for occupant in &diagnosis.occupants {
            for grant in &occupant.grants {
                parts
                    .entry([&grant.resource, &grant.flavor, &occupant.queue])
                    .or_default()
                    .push((grant.amount, occupant));
            }
        }
        let mut parts: Vec<_> = parts.into_iter().collect();
        parts.sort_by_cached_key(|([resource, ..], jobs)| (*resource, Reverse(total(jobs))));
        let mut listed = BTreeMap::<&Name, usize>::new();
        parts.retain(|([resource, ..], _)| {
            *listed.entry(resource).and_modify(|it| *it += 1).or_insert(1) <= MOST_HOLDERS
        });
        parts.into_iter().map(|(slot, jobs)| self.holder(slot, jobs, reach)).collect()
    }

    fn holder(
        &self,
        [resource, flavor, queue]: [&Name; 3],
        mut jobs: Vec<(Amount, &Occupant)>,
        reach: &Reach,
    ) -> QuotaHolder {
        let is_it = |slot: &SlotReport| (&slot.flavor, &slot.resource) == (flavor, resource);
        let slot = self.scheduler.engine().queue_report(queue).slots.into_iter().find(is_it);
        jobs.sort_by_key(|(amount, occupant)| (Reverse(*amount), &occupant.workload));
        let named = jobs.iter().filter_map(|(amount, occupant)| {
            let key = Some(Key(occupant.workload.clone())).filter(|key| reach.covers(key))?;
            let workload = self.scheduler.workload(&key)?;
            Some(HoldingJob {
                namespace: key.namespace()?.into(),
                job: job_name(workload),
                cluster: workload.status.placed_on().map(String::from),
                priority: occupant.priority,
                amount: quantity(resource, *amount),
            })
        });
        QuotaHolder {
            cluster_queue: queue.to_string(),
            flavor: flavor.to_string(),
            resource: resource.to_string(),
            amount: quantity(resource, total(&jobs)),
            borrowed: quantity(resource, slot.map_or(0, |slot| slot.borrowed)),
            job_count: jobs.len(),
            jobs: named.take(JOBS_FOR_EACH).collect(),
        }
    }
}

fn total(jobs: &[(Amount, &Occupant)]) -> Amount {
    jobs.iter().map(|(amount, _)| amount).sum()
}

/// Things that happened within one second are in the order in which they must have.
fn timeline(Workload { meta, spec, status }: &Workload) -> Vec<Milestone> {
    let message = format!("It entered LocalQueue {:?}.", spec.queue_name);
    let mut milestones = vec![Milestone { time: meta.created, reason: "Queued".into(), message }];
    let in_order = match status.conditions.holds(QUOTA_RESERVED) {
        true => vec![REQUEUED, QUOTA_RESERVED, ADMITTED, PODS_READY, EVICTED, FINISHED],
        false => vec![EVICTED, REQUEUED, FINISHED],
    };
    milestones.extend(in_order.into_iter().filter_map(|type_| status.conditions.holding(type_)).map(|it| {
        Milestone {
            time: it.last_transition_time,
            reason: if it.type_ == FINISHED { it.reason.clone() } else { it.type_.clone() },
            message: match it.type_.as_str() {
                ADMITTED => job_state::admission(status).message,
                REQUEUED => "It is back in the queue.".into(),
                _ => it.message.clone(),
            },
        }
    }));
    milestones.sort_by_key(|milestone| milestone.time);
    milestones
}
