//! The answer to `roadstead explain`: why a job is pending, who has the quota, what would help, and its timeline.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use roadstead_api::keys;
use roadstead_api::kueue::condition::{ADMITTED, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED, REQUEUED};
use roadstead_api::visibility::{
    ClusterVerdict, Explanation, FlavorVerdict, JobState, JobUsage, QuotaHolder, TimelineEntry,
};
use roadstead_engine::{Amount, Competitor, Diagnosis, Name, PendingReason, ResourceReport};
use roadstead_model::cluster::Key;
use roadstead_model::messages;
use roadstead_model::messages::PendingContext;
use roadstead_model::messages::diagnosis::{Explainer, backfill_remedies, remedy};
use roadstead_model::resources::quantity;
use roadstead_model::spelling::nearest;
use roadstead_model::workload::instant;

use super::jobs::ViewedJob;
use super::{JobQuery, LookupError, StateView, ViewScope, cause};
use crate::workloads::{Workload, job_name, stored};

const MAX_QUEUES: usize = 20;
const MAX_JOBS_PER_QUEUE: usize = 5;

impl StateView<'_> {
    /// Explains a job. Other jobs are named only if they are in scope.
    pub fn explain(&self, query: &JobQuery, scope: &ViewScope) -> Result<Explanation, LookupError> {
        let viewed = self.find(query)?;
        let mut explanation = Explanation { job: self.row(viewed, None), ..Explanation::default() };
        let ViewedJob::Queued(workload) = viewed else { return Ok(explanation) };
        explanation.timeline = timeline(workload);
        // For a running job that waits to grow, the rest is about the pods that it would add.
        let workload = self.scheduler.chain(&workload.meta.key).replacement().unwrap_or(workload);
        let (engine, key) = (self.engine, &workload.meta.key);
        if let Some(queue) = self.pending_queue(viewed.key()) {
            let index = engine.pending_in(queue).position(|name| *name == key.0);
            explanation.job.position = index.map(|index| index + 1);
            explanation.line_length = Some(engine.queue_report(queue).pending);
        }
        let reports = self.state.reports(workload, self.writer, self.now.time);
        let reconciler = self.scheduler.reconciler(key, &reports, self.now.time);
        if let Some((reason, reconciler)) = engine.pending_reason(&key.0).zip(reconciler) {
            reconciler.with_message_context(|context| {
                self.diagnose(workload, reason, context, scope, &mut explanation)
            });
        } else if explanation.job.state == JobState::Held {
            let (namespace, job) = (key.namespace().unwrap_or_default(), &explanation.job.job);
            explanation.remedies = vec![format!("Run `roadstead release -n {namespace} {job}`.")];
        }
        Ok(explanation)
    }

    /// Adds the engine's diagnosis of a pending Workload to its explanation.
    fn diagnose(
        &self,
        workload: &Workload,
        reason: &PendingReason,
        context: &PendingContext,
        scope: &ViewScope,
        into: &mut Explanation,
    ) {
        let engine = self.engine;
        into.remedies.extend(self.misspelt_queue(workload, reason).or_else(|| remedy(reason, context)));
        into.remedies
            .extend(self.describe_head(workload, scope).filter(|_| *reason == PendingReason::BehindHead));
        if matches!(
            reason,
            PendingReason::NamespaceNotSelected
                | PendingReason::WrongQueue { .. }
                | PendingReason::CannotGrow(_)
                | PendingReason::Deferred
                | PendingReason::Inactive(_)
        ) {
            return;
        }
        let Some(diagnosis) = engine.diagnose(&workload.meta.key.0, instant(self.now.time)) else { return };
        let (last_reason, reason) = (reason, &diagnosis.refresh(reason));
        let fair_sharing = engine.settings().fair_sharing.is_some();
        let priority = into.job.priority;
        let findings =
            Explainer { why: reason, diagnosis: &diagnosis, pending: context, priority, fair_sharing };
        let current = cause(messages::why_pending(reason, context));
        if into.job.reason == current.reason {
            into.job.message = stored::with_last_eviction(current, &workload.status).message;
        }
        into.never_fits = diagnosis.never_fits;
        into.job.estimate.take_if(|_| diagnosis.never_fits);
        // If no flavor has a resource that the job requests, no flavor is shown as fitting.
        let is_uncovered = matches!(reason, PendingReason::Uncovered { .. });
        let attempts =
            diagnosis.flavors.iter().filter(|attempt| !(is_uncovered && attempt.reasons.is_empty()));
        into.flavors = Vec::from_iter(attempts.map(|attempt| FlavorVerdict {
            pod_set: attempt.pod_set.to_string(),
            flavor: attempt.flavor.to_string(),
            fits: attempt.reasons.is_empty(),
            message: findings.flavor(attempt),
        }));
        into.clusters = Vec::from_iter(diagnosis.clusters.iter().map(|(name, obstacle)| ClusterVerdict {
            name: name.to_string(),
            fits: obstacle.is_none(),
            message: findings.cluster(name, obstacle.as_ref()),
        }));
        into.holders = self.quota_users(&diagnosis, scope);
        into.preemption = findings.preemption();
        let remedies = findings.remedies();
        let for_backfill = self.for_backfill(last_reason, remedies.is_empty(), scope);
        into.remedies.extend(for_backfill.into_iter().flatten().chain(remedies));
    }

    fn misspelt_queue(&self, workload: &Workload, reason: &PendingReason) -> Option<String> {
        let Workload { meta, spec, .. } = workload;
        let all = self.cache.local_queues.keys().filter(|_| *reason == PendingReason::NoLocalQueue);
        let names = all.filter(|queue| queue.namespace() == meta.key.namespace()).map(Key::name);
        nearest(&spec.queue_name, names).map(|name| format!("Use LocalQueue {name:?}, if you meant that."))
    }

    /// Describes the job at the head of the Workload's queue, if that is another job.
    fn describe_head(&self, workload: &Workload, scope: &ViewScope) -> Option<String> {
        let (engine, key) = (self.engine, &workload.meta.key);
        let head =
            Key(engine.pending_in(self.pending_queue(key)?).next().filter(|name| **name != key.0)?.clone());
        let name = self.describe_job(&head, scope)?;
        let never_fits = engine.diagnose(&head.0, instant(self.now.time))?.never_fits;
        let advice =
            if never_fits { ", which can never start: ask its owner to hold or delete it" } else { "" };
        Some(format!("The first in the queue is {name}{advice}."))
    }

    /// Returns what would help a job that is held back by another job's backfill reservation.
    fn for_backfill(&self, reason: &PendingReason, fits: bool, scope: &ViewScope) -> Option<Vec<String>> {
        let PendingReason::BackfillFor(reserved_for) = reason else { return None };
        let name = self.describe_job(&Key(reserved_for.clone()), scope)?;
        let reservation = self.engine.backfill_reservation_of(reserved_for)?;
        Some(backfill_remedies(reservation, &name, fits, self.now.time))
    }

    fn describe_job(&self, workload: &Key, scope: &ViewScope) -> Option<String> {
        let job = job_name(self.scheduler.workload(workload)?);
        Some(match scope.covers(workload) {
            true => format!("{} {}", job.kind, workload.sibling(&job.name)),
            false => "a job of another namespace".into(),
        })
    }

    /// Lists who has the contended quota, by resource, flavor and ClusterQueue, from the largest amount down.
    fn quota_users(&self, diagnosis: &Diagnosis, scope: &ViewScope) -> Vec<QuotaHolder> {
        let mut groups = BTreeMap::<[&Name; 3], Vec<(Amount, &Competitor)>>::new();
        for competitor in &diagnosis.competitors {
            for assigned in &competitor.resources {
                let key = [&assigned.resource, &assigned.flavor, &competitor.queue];
                groups.entry(key).or_default().push((assigned.amount, competitor));
            }
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_cached_key(|([resource, ..], jobs)| (*resource, Reverse(total(jobs))));
        let mut listed = BTreeMap::<&Name, usize>::new();
        groups.retain(|([resource, ..], _)| {
            *listed.entry(resource).and_modify(|count| *count += 1).or_insert(1) <= MAX_QUEUES
        });
        groups.into_iter().map(|(key, jobs)| self.quota_user(key, jobs, scope)).collect()
    }

    fn quota_user(
        &self,
        [resource, flavor, queue]: [&Name; 3],
        mut jobs: Vec<(Amount, &Competitor)>,
        scope: &ViewScope,
    ) -> QuotaHolder {
        let is_match = |report: &ResourceReport| (&report.flavor, &report.resource) == (flavor, resource);
        let report = self.engine.queue_report(queue).resources.into_iter().find(is_match);
        jobs.sort_by_key(|(amount, competitor)| (Reverse(*amount), &competitor.workload));
        let named = jobs.iter().filter_map(|(amount, competitor)| {
            let key = Some(Key(competitor.workload.clone())).filter(|key| scope.covers(key))?;
            let workload = self.scheduler.workload(&key)?;
            Some(JobUsage {
                namespace: key.namespace()?.into(),
                job: job_name(workload),
                user: workload.meta.annotation(keys::USER).map(String::from),
                cluster: workload.status.placed_on().map(String::from),
                priority: competitor.priority,
                amount: quantity(resource, *amount),
            })
        });
        QuotaHolder {
            cluster_queue: queue.to_string(),
            flavor: flavor.to_string(),
            resource: resource.to_string(),
            amount: quantity(resource, total(&jobs)),
            borrowed: quantity(resource, report.map_or(0, |report| report.borrowed)),
            job_count: jobs.len(),
            jobs: named.take(MAX_JOBS_PER_QUEUE).collect(),
        }
    }
}

fn total(jobs: &[(Amount, &Competitor)]) -> Amount {
    jobs.iter().map(|(amount, _)| amount).sum()
}

/// Returns a job's milestones. Stored times have no fractions, so those within one second are in lifecycle order.
fn timeline(Workload { meta, spec, status }: &Workload) -> Vec<TimelineEntry> {
    let message = match meta.annotation(keys::REPLACEMENT_FOR) {
        Some(_) => "The job asked for more pods.".into(),
        None => format!("The job entered LocalQueue {:?}.", spec.queue_name),
    };
    let mut milestones = vec![TimelineEntry { time: meta.created, reason: "Queued".into(), message }];
    let in_order = match status.conditions.is_true(QUOTA_RESERVED) {
        true => vec![REQUEUED, QUOTA_RESERVED, ADMITTED, PODS_READY, EVICTED, FINISHED],
        false => vec![EVICTED, REQUEUED, FINISHED],
    };
    for condition in in_order.into_iter().filter_map(|type_| status.conditions.get_if_true(type_)) {
        let (reason, message) = match condition.type_.as_str() {
            FINISHED => (&condition.reason, condition.message.clone()),
            ADMITTED => (&condition.type_, stored::admission_cause(status).message),
            REQUEUED => (&condition.type_, "The job is back in the queue.".into()),
            _ => (&condition.type_, condition.message.clone()),
        };
        let time = condition.last_transition_time;
        milestones.push(TimelineEntry { time, reason: reason.clone(), message });
    }
    milestones.sort_by_key(|milestone| milestone.time);
    milestones
}
