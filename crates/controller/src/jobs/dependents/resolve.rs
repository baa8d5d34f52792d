//! Finds the targets of one dependent.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::DependencyRecord;
use roadstead_api::time::Time;
use roadstead_engine::{After, Dependencies, Dependency, JobOutcome, Requirement};
use roadstead_model::after::{self, Reference, Referenced};
use roadstead_model::cluster::{Kind, ObjectRef, Owner};
use roadstead_model::messages::excerpt;
use roadstead_model::queues::labels;

use super::WorkloadLookup;
use super::{Dependent, Target};
use crate::jobs::{Job, Jobs, names_kind};
use crate::workloads::{self, DependencyReport, is_for_pod_group};

/// How long after a selector's last job it is settled. One `kubectl apply` may list more, and a watch may lag.
const SELECTOR_DELAY: SignedDuration = SignedDuration::from_secs(3);
/// How long a name stands for no job, before a job that was deleted earlier counts. One `kubectl apply` may be about to
/// create the job again.
const REUSE_DELAY: SignedDuration = SignedDuration::from_secs(10);

/// The kinds that replace a failed pod without limit.
const RECREATING_KINDS: [Kind; 4] =
    [Kind::DAEMON_SET, Kind::REPLICA_SET, Kind::REPLICATION_CONTROLLER, Kind::STATEFUL_SET];

pub(super) struct Resolver<'a> {
    jobs: &'a Jobs,
    workloads: &'a dyn WorkloadLookup,
    job: &'a Job,
    earlier: Option<&'a Dependent>,
    stored: &'a [DependencyRecord],
    now: Timestamp,
    dependencies: Dependencies,
    records: BTreeMap<String, DependencyRecord>,
    found: Dependent,
}

impl<'a> Resolver<'a> {
    pub fn new(
        jobs: &'a Jobs,
        workloads: &'a dyn WorkloadLookup,
        job: &'a Job,
        earlier: Option<&'a Dependent>,
        now: Timestamp,
    ) -> Self {
        let status =
            workloads.workload(&job.workload).and_then(|workload| workload.status.dependencies.as_ref());
        let stored = status.map_or(&[][..], |status| &status.records);
        let (dependencies, records, found) = Default::default();
        Self { jobs, workloads, job, earlier, stored, now, dependencies, records, found }
    }

    pub fn resolve(mut self) -> Dependent {
        let references = after::read(&self.job.meta).unwrap_or_else(|error| {
            self.leave_unresolved(format!("The job's dependencies cannot be read: {error}."));
            Vec::new()
        });
        for reference in &references {
            let known =
                self.earlier.into_iter().flat_map(|earlier| &earlier.report.records).chain(self.stored);
            let blank =
                || DependencyRecord { dependency: reference.text.clone(), ..DependencyRecord::default() };
            let mut record =
                known.clone().find(|it| it.dependency == reference.text).cloned().unwrap_or_else(blank);
            let targets = match &reference.jobs {
                Referenced::Named { .. } if record.deleted_job.is_some() => Vec::new(),
                Referenced::Named { kind, name } => {
                    Vec::from_iter(self.named(reference, kind.as_deref(), name))
                }
                Referenced::Selected(selector) => self.selected(reference, selector, &mut record),
            };
            self.add(reference.condition, targets, &mut record);
            self.records.extend((record != blank()).then(|| (reference.text.clone(), record)));
        }
        let Self { job, dependencies, records, found, .. } = self;
        let is_recreated = job
            .meta
            .controller
            .as_ref()
            .is_some_and(|parent| RECREATING_KINDS.iter().any(|kind| parent.is_a(*kind)));
        let report = DependencyReport {
            dependencies: dependencies.into(),
            records: records.into_values().collect(),
            is_recreated,
        };
        Dependent { report: report.into(), ..found }
    }

    fn add(&mut self, condition: After, targets: Vec<Target>, record: &mut DependencyRecord) {
        let stored =
            self.stored.iter().find(|it| it.dependency == record.dependency && it.deleted_job.is_some());
        for target in targets {
            let (name, has_failed) = (target.name(), target.outcome() == Some(JobOutcome::Failed));
            let is_stored = target.deleted_at.is_some() && stored.is_some_and(|it| it.failed || !has_failed);
            // A dependent that has no Workload may never get one, and must not keep a job for ever.
            if !is_stored && self.workloads.workload(&self.job.workload).is_some() {
                self.found.kept.insert(target.object.clone());
            }
            self.found.names.insert(target.object.key.clone());
            if target.deleted_at.is_none() {
                let (workload, job, outcome) = (target.workload.0.clone(), name.into(), target.outcome());
                self.dependencies.on.push(Dependency { workload, job, condition, outcome });
            } else if record.deleted_job.is_none() || has_failed && !record.failed {
                (record.deleted_job, record.failed) = (Some(name), has_failed);
            }
        }
        if let Some(job) = record.deleted_job.as_deref() {
            let outcome = Some(if record.failed { JobOutcome::Failed } else { JobOutcome::Succeeded });
            self.dependencies.on.push(Dependency {
                workload: job.into(),
                job: job.into(),
                condition,
                outcome,
            });
        }
    }

    fn leave_unresolved(&mut self, message: String) {
        self.dependencies.unresolved.get_or_insert(message.into());
    }

    /// Returns whether this long has passed since a time, and otherwise asks to be resolved again then.
    fn has_waited(&mut self, since: Time, delay: SignedDuration) -> bool {
        let end = workloads::after(since, delay);
        self.found.wake_at = self.found.wake_at.into_iter().chain((self.now < end).then_some(end)).min();
        end <= self.now
    }

    fn was_deleted_since_creation(&self, target: &Target) -> bool {
        target.deleted_at.is_none_or(|at| Timestamp::from(self.job.meta.created) <= at)
    }

    fn named(&mut self, reference: &Reference, kind: Option<&str>, name: &str) -> Option<Target> {
        let (key, text) = (self.job.meta.key.sibling(name), excerpt(&reference.text));
        self.found.names.insert(key.clone());
        let is_of_kind = |found: &str| kind.is_none_or(|written| names_kind(found, written));
        let jobs = self.jobs.with_name(&key).filter(|job| is_of_kind(job.kind.kind().name));
        let group = self.existing(&key.of(Kind::WORKLOAD)).filter(|group| is_of_kind(group.kind()));
        let mut found = Vec::from_iter(jobs.map(|job| Target::of(job, self.workloads)).chain(group));
        found.dedup_by_key(|target| target.object.clone());
        if found.len() > 1 {
            let choices = Vec::from_iter(found.iter().map(Target::name)).join(" or ");
            self.leave_unresolved(format!("Several jobs have the name {text:?}: write {choices}."));
            return None;
        }
        let mut deleted = self.jobs.dependents.deleted.named(&key);
        let target = found.pop().or_else(|| deleted.find(|it| is_of_kind(it.kind())).cloned());
        let target = target.filter(|it| {
            self.was_deleted_since_creation(it)
                || it.ending.is_some() && self.has_waited(self.job.meta.created, REUSE_DELAY)
        });
        if target.is_none() {
            self.leave_unresolved(format!(
                "The job waits for {text:?}, which is not a queued job of this namespace."
            ));
        }
        target
    }

    fn existing(&self, object: &ObjectRef) -> Option<Target> {
        if object.kind != Kind::WORKLOAD {
            return self.jobs.get(object).map(|job| Target::of(job, self.workloads));
        }
        let workload =
            self.workloads.workload(&object.key).filter(|workload| is_for_pod_group(&workload.meta));
        let pod = self.jobs.referring_to(&object.key).next().filter(|pod| pod.shares_workload());
        (workload.is_some() || pod.is_some()).then(|| Target::of_group(&object.key, workload, pod))
    }

    /// Returns the jobs that a selector stands for so far.
    fn selected(
        &mut self,
        reference: &Reference,
        selector: &[Requirement],
        record: &mut DependencyRecord,
    ) -> Vec<Target> {
        let text = excerpt(&reference.text);
        if let Some(objects) = self.earlier.and_then(|earlier| earlier.selected.get(&reference.text)) {
            let deleted = |object: &ObjectRef| {
                self.jobs.dependents.deleted.named(&object.key).find(|it| it.object == *object)
            };
            let targets = Vec::from_iter(
                objects.iter().filter_map(|it| self.existing(it).or_else(|| deleted(it).cloned())),
            );
            self.settle(reference, &targets);
            return targets;
        }
        let mut targets = self.matching(selector);
        let created = self.job.meta.created;
        let until = record
            .selected_until
            .or_else(|| end_of_selection(created, &targets, record.deleted_job.is_some()));
        targets.retain(|target| Some(target.created) <= until);
        let mut owners = self.jobs.catalog.kinds().map(|kind| Owner::new(kind.kind(), &self.job.meta));
        match (until, owners.find_map(|owner| self.jobs.catalog.unlisted_reason(&owner).map(|_| owner.kind)))
        {
            (Some(until), None) if self.has_waited(until, SELECTOR_DELAY) => {
                record.selected_until = Some(until).filter(|until| *until != created);
                self.settle(reference, &targets);
                return targets;
            }
            (_, Some(kind)) => {
                self.has_waited(self.now.into(), REUSE_DELAY);
                self.leave_unresolved(format!(
                    "It is not known which jobs match {text:?}, since no {kind} can be listed."
                ));
            }
            (Some(_), _) => self.leave_unresolved(format!("Finding the jobs that match {text:?}.")),
            (None, _) => {
                self.leave_unresolved(format!("No other queued job of this namespace matches {text:?}."))
            }
        }
        self.found.open_selectors.push(selector.into());

        targets
    }

    fn settle(&mut self, reference: &Reference, targets: &[Target]) {
        // A deleted job stays listed until it has gone, so that it is kept until its outcome is stored.
        let present =
            targets.iter().filter(|it| it.deleted_at.is_none() || self.jobs.get(&it.object).is_some());
        self.found.selected.insert(reference.text.clone(), present.map(|it| it.object.clone()).collect());
    }

    fn matching(&self, selector: &[Requirement]) -> Vec<Target> {
        let namespace = self.job.meta.key.namespace();
        let live = self.jobs.all().filter(|job| job.meta.key.namespace() == namespace);
        let deleted = self.jobs.dependents.deleted.all().filter(|it| it.object.key.namespace() == namespace);
        let all = deleted.cloned().chain(live.map(|job| Target::of(job, self.workloads)));
        let matches = |target: &Target| {
            let labels = labels(&target.labels);
            target.workload != self.job.workload
                && self.was_deleted_since_creation(target)
                && selector.iter().all(|requirement| requirement.matches(&labels))
        };
        BTreeMap::from_iter(all.filter(matches).map(|target| (target.object.clone(), target)))
            .into_values()
            .collect()
    }
}

/// Returns the creation time of the last job that a selector stands for, or `None` if it has no job yet.
///
/// That is the dependent's own creation, unless matching jobs are being created around then or only begin afterwards.
/// One `kubectl apply` may then be creating them all, so the selector takes every job until they pause.
fn end_of_selection(created: Time, targets: &[Target], had_job: bool) -> Option<Time> {
    let times = BTreeSet::from_iter(targets.iter().map(|target| target.created));
    let latest = times.range(..=created).next_back().copied().or(had_job.then_some(created));
    let follows =
        |earlier: Time, later: Time| Timestamp::from(later) < workloads::after(earlier, SELECTOR_DELAY);
    if latest.is_some_and(|latest| !follows(latest, created)) {
        return Some(created);
    }
    let first = latest.map(|_| created).or(times.first().copied())?;
    Some(times.range(first..).fold(first, |last, time| if follows(last, *time) { *time } else { last }))
}

#[cfg(test)]
mod tests {
    use roadstead_model::cluster::Key;

    use super::*;

    #[test]
    fn a_selector_takes_the_jobs_that_are_created_together_with_its_dependent() {
        let time = |second: i64| Time::from(Timestamp::from_second(second).unwrap());
        let target = |second: &i64| Target {
            created: time(*second),
            ..Target::of_group(&Key::global("job"), None, None)
        };
        for (seconds, expected) in [
            (&[][..], None),
            (&[50, 101], Some(100)),
            (&[99, 101, 103, 110], Some(103)),
            (&[120, 121, 130], Some(121)),
        ] {
            assert_eq!(
                end_of_selection(time(100), &Vec::from_iter(seconds.iter().map(target)), false),
                expected.map(time),
                "{seconds:?}"
            );
        }
    }
}
