//! The cohort trees with their totals, and the past usage of ClusterQueues.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use roadstead_api::visibility::{ObjectName, QueueSummary, QueueType, QuotaUse, UsageSummary};
use roadstead_engine::{CohortReport, DominantResourceShare, Report, Requirement, ResourceReport};
use roadstead_model::cluster::Key;
use roadstead_model::messages;
use roadstead_model::queues::{local_queue_id, matches_labels};
use roadstead_model::resources::quantity;

use super::{StateView, ViewScope, cause, name_of};
use crate::queues::local_queue_state;
use crate::usage::{Subject, UsageSnapshot};

/// The path from a tree's root to a summary. Sorting by path puts each summary before its children.
type Path<'a> = Vec<(u8, &'a str)>;
const COHORT: u8 = 0;
const CLUSTER_QUEUE: u8 = 1;
const LOCAL_QUEUE: u8 = 2;

fn summary(metadata: ObjectName, type_: QueueType, report: &Report) -> QueueSummary {
    let resource =
        |ResourceReport { flavor, resource, quota, borrowed, lent, reserved, .. }: &ResourceReport| {
            let can_borrow = type_ != QueueType::LocalQueue;
            QuotaUse {
                flavor: flavor.to_string(),
                resource: resource.to_string(),
                quota: quantity(resource, quota.nominal),
                used: quantity(resource, *reserved),
                borrowed: quantity(resource, if can_borrow { *borrowed } else { 0 }),
                lent: quantity(resource, if can_borrow { *lent } else { 0 }),
            }
        };
    let (waiting, reserving) = (report.pending, report.reserving);
    let resources = report.resources.iter().map(resource).collect();
    QueueSummary { metadata, type_, waiting, reserving, resources, ..QueueSummary::default() }
}

fn cohort_path<'a>(cohort: &'a str, cohorts: &'a BTreeMap<roadstead_engine::Name, CohortReport>) -> Path<'a> {
    let ancestors = cohorts.get(cohort).into_iter().flat_map(|report| report.ancestors.iter().rev());
    ancestors.map(|name| &**name).chain([cohort]).map(|name| (COHORT, name)).collect()
}

impl<'a> StateView<'a> {
    /// Lists the trees that the LocalQueues in scope belong to, without the ClusterQueues that do not match `labels`.
    pub fn queue_summaries(&self, scope: &ViewScope, labels: &[Requirement]) -> Vec<QueueSummary> {
        let (cache, cohorts) = (self.cache, self.engine.cohort_reports());
        let (mut summaries, is_visible) = (BTreeMap::<Path, _>::new(), self.visible_queues(scope));
        let is_unfiltered = matches!(scope, ViewScope::Cluster) && labels.is_empty();
        let mut shown: BTreeSet<&str> =
            cohorts.keys().filter(|_| is_unfiltered).map(|name| &**name).collect();
        let matching = cache.cluster_queues.iter().filter(|(_, queue)| matches_labels(&queue.meta, labels));
        for (key, queue) in matching.filter(|(key, _)| is_visible(key.name())) {
            let cohort = queue.spec.cohort_name.as_deref();
            let mut path = cohort.map(|cohort| cohort_path(cohort, &cohorts)).unwrap_or_default();
            shown.extend(path.iter().map(|(_, cohort)| *cohort));
            path.push((CLUSTER_QUEUE, key.name()));
            for local in cache.local_queues_of(key.name()).filter(|local| scope.covers(local)) {
                let path = [&path[..], &[(LOCAL_QUEUE, &*local.0)]].concat();
                summaries.insert(path, self.local_queue_summary(local));
            }
            summaries.insert(path, self.cluster_queue_summary(key));
        }
        for (name, cohort) in cohorts.iter().filter(|(name, _)| shown.contains(&***name)) {
            summaries.insert(cohort_path(name, &cohorts), Some(self.cohort_summary(name, cohort)));
        }
        for (key, queue) in cache.local_queues.iter().filter(|(key, _)| scope.covers(key)) {
            if labels.is_empty() && !cache.cluster_queues.contains_key(&*queue.spec.cluster_queue) {
                summaries.insert(vec![(LOCAL_QUEUE, &key.0)], self.local_queue_summary(key));
            }
        }
        let with_parent = |(path, summary): (Path, Option<QueueSummary>)| {
            let (_, ancestors) = path.split_last()?;
            let parent = ancestors.last().map(|(_, name)| name.to_string());
            Some(QueueSummary { depth: ancestors.len(), parent, ..summary? })
        };
        summaries.into_iter().filter_map(with_parent).collect()
    }

    /// Returns a test of whether a ClusterQueue is in the same tree as one that a LocalQueue in scope points to.
    fn visible_queues(&self, scope: &ViewScope) -> impl Fn(&str) -> bool + use<'a> {
        let engine = self.engine;
        let in_scope = self.cluster_queues_in(scope).into_iter();
        let trees = BTreeSet::from_iter(in_scope.map(|queue| engine.queues_in_tree(queue).first()));
        let all = matches!(scope, ViewScope::Cluster);
        move |queue| all || trees.contains(&engine.queues_in_tree(queue).first())
    }

    fn cohort_summary(&self, name: &str, cohort: &CohortReport) -> QueueSummary {
        let stored = self.cache.cohorts.get(name).map(|cohort| name_of(&cohort.meta));
        let metadata = stored.unwrap_or(ObjectName { name: name.into(), ..ObjectName::default() });
        let weighted_share = self.engine.cohort_share(name).map(DominantResourceShare::rounded);
        QueueSummary { weighted_share, ..summary(metadata, QueueType::Cohort, &cohort.totals) }
    }

    fn cluster_queue_summary(&self, key: &Key) -> Option<QueueSummary> {
        let (engine, queue) = (self.engine, self.cache.cluster_queues.get(key)?);
        Some(QueueSummary {
            inactive: engine.inactive_reason(key.name()).map(messages::inactive).map(cause),
            weighted_share: engine.queue_share(key.name()).map(DominantResourceShare::rounded),
            ..summary(name_of(&queue.meta), QueueType::ClusterQueue, &engine.queue_report(key.name()))
        })
    }

    fn local_queue_summary(&self, key: &Key) -> Option<QueueSummary> {
        let queue = self.cache.local_queues.get(key)?;
        let report = self.engine.local_queue_report(&local_queue_id(key));
        Some(QueueSummary {
            inactive: local_queue_state(&queue.spec, self.cache, self.engine).err().map(cause),
            ..summary(name_of(&queue.meta), QueueType::LocalQueue, &report)
        })
    }

    /// Returns past usage. A namespace sees only the ClusterQueues that its LocalQueues point to.
    ///
    /// With a `caller`, each user's part is included. In a queue that other namespaces use too, a namespace sees only
    /// the caller's own part.
    pub fn usage(&self, scope: &ViewScope, since: Date, caller: Option<&str>) -> UsageSnapshot {
        let in_scope = self.cluster_queues_in(scope);
        let is_exclusive = |queue: &str| self.cache.local_queues_of(queue).all(|local| scope.covers(local));
        let wanted = |(queue, user): &Subject| {
            let may_see = |user: &str| caller.is_some_and(|caller| caller == user || is_exclusive(queue));
            (matches!(scope, ViewScope::Cluster) || in_scope.contains(&**queue))
                && user.as_deref().is_none_or(may_see)
        };
        self.state.usage.snapshot(wanted, since, self.now.time)
    }
}

pub fn usage_summaries(snapshot: UsageSnapshot) -> Vec<UsageSummary> {
    let summary = |((queue, user), days): (Subject, _)| UsageSummary {
        metadata: ObjectName { name: queue.to_string(), ..ObjectName::default() },
        user: user.as_deref().map(String::from),
        days,
    };
    snapshot.days().into_iter().map(summary).collect()
}
