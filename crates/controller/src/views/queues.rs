//! The cohort trees with their totals, and what queues have used.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use roadstead_api::visibility::{Name, QueueSummary, QueueType, QuotaUse, UsageSummary};
use roadstead_engine::{CohortReport, Report, Requirement, Share, SlotReport};
use roadstead_model::cluster::Key;
use roadstead_model::messages;
use roadstead_model::queues::{local_queue_id, passes};
use roadstead_model::resources::quantity;

use super::{Reach, StateView, cause, name_of};
use crate::queues::local_queue_state;
use crate::usage::UsageSnapshot;

/// The way to a summary from its root. Sorted by these, each comes before its children.
type Path<'a> = Vec<(u8, &'a str)>;
const COHORT: u8 = 0;
const CLUSTER_QUEUE: u8 = 1;
const LOCAL_QUEUE: u8 = 2;

fn summary(metadata: Name, type_: QueueType, report: &Report) -> QueueSummary {
    let resource = |SlotReport { flavor, resource, quota, borrowed, lent, reserved, .. }: &SlotReport| {
        let is_traded = type_ != QueueType::LocalQueue;
        QuotaUse {
            flavor: flavor.to_string(),
            resource: resource.to_string(),
            quota: quantity(resource, quota.nominal),
            used: quantity(resource, *reserved),
            borrowed: quantity(resource, if is_traded { *borrowed } else { 0 }),
            lent: quantity(resource, if is_traded { *lent } else { 0 }),
        }
    };
    let (waiting, reserving, resources) =
        (report.pending, report.reserving, report.slots.iter().map(resource).collect());
    QueueSummary { metadata, type_, waiting, reserving, resources, ..QueueSummary::default() }
}

fn lineage<'a>(cohort: &'a str, cohorts: &'a BTreeMap<roadstead_engine::Name, CohortReport>) -> Path<'a> {
    let ancestors = cohorts.get(cohort).into_iter().flat_map(|it| it.ancestors.iter().rev().map(|it| &**it));
    ancestors.chain([cohort]).map(|name| (COHORT, name)).collect()
}

impl<'a> StateView<'a> {
    /// The trees that the LocalQueues within reach lead into, less the ClusterQueues that lack the `labels`.
    pub fn queue_summaries(&self, reach: &Reach, labels: &[Requirement]) -> Vec<QueueSummary> {
        let (cache, cohorts) = (self.scheduler.cache(), self.scheduler.engine().cohort_reports());
        let (mut summaries, related) = (BTreeMap::<Path, _>::new(), self.related_queues(reach));
        let is_whole = matches!(reach, Reach::Cluster) && labels.is_empty();
        let mut shown: BTreeSet<&str> = cohorts.keys().filter(|_| is_whole).map(|name| &**name).collect();
        for (key, queue) in
            cache.cluster_queues.iter().filter(|(key, it)| related(key.name()) && passes(&it.meta, labels))
        {
            let mut path =
                queue.spec.cohort_name.as_deref().map(|it| lineage(it, &cohorts)).unwrap_or_default();
            shown.extend(path.iter().map(|(_, cohort)| *cohort));
            path.push((CLUSTER_QUEUE, key.name()));
            for feeder in cache.local_queues_of(key.name()).filter(|feeder| reach.covers(feeder)) {
                summaries.insert(
                    [&path[..], &[(LOCAL_QUEUE, &*feeder.0)]].concat(),
                    self.local_queue_summary(feeder),
                );
            }
            summaries.insert(path, self.cluster_queue_summary(key));
        }
        for (name, cohort) in cohorts.iter().filter(|(name, _)| shown.contains(&***name)) {
            summaries.insert(lineage(name, &cohorts), Some(self.cohort_summary(name, cohort)));
        }
        let lost = cache
            .local_queues
            .iter()
            .filter(|(_, it)| !cache.cluster_queues.contains_key(&*it.spec.cluster_queue));
        for (key, _) in lost.filter(|(key, _)| reach.covers(key) && labels.is_empty()) {
            summaries.insert(vec![(LOCAL_QUEUE, &key.0)], self.local_queue_summary(key));
        }
        let in_place = |(path, summary): (Path, Option<QueueSummary>)| {
            let (_, above) = path.split_last()?;
            Some(QueueSummary { depth: above.len(), parent: above.last().map(|it| it.1.into()), ..summary? })
        };
        summaries.into_iter().filter_map(in_place).collect()
    }

    /// Tells whether a ClusterQueue shares a tree with one that is fed from within reach.
    fn related_queues(&self, reach: &Reach) -> impl Fn(&str) -> bool + use<'a> {
        let engine = self.scheduler.engine();
        let trees: BTreeSet<_> =
            self.fed_queues(reach).into_iter().map(|it| engine.neighbours(it).first()).collect();
        let all = matches!(reach, Reach::Cluster);
        move |queue| all || trees.contains(&engine.neighbours(queue).first())
    }

    fn cohort_summary(&self, name: &str, cohort: &CohortReport) -> QueueSummary {
        let stored = self.scheduler.cache().cohorts.get(name).map(|it| name_of(&it.meta));
        let metadata = stored.unwrap_or(Name { name: name.into(), ..Name::default() });
        let weighted_share = self.scheduler.engine().cohort_share(name).map(Share::rounded);
        QueueSummary { weighted_share, ..summary(metadata, QueueType::Cohort, &cohort.totals) }
    }

    fn cluster_queue_summary(&self, key: &Key) -> Option<QueueSummary> {
        let (engine, queue) = (self.scheduler.engine(), self.scheduler.cache().cluster_queues.get(key)?);
        Some(QueueSummary {
            inactive: engine.inactive(key.name()).map(messages::inactive).map(cause),
            weighted_share: engine.queue_share(key.name()).map(Share::rounded),
            ..summary(name_of(&queue.meta), QueueType::ClusterQueue, &engine.queue_report(key.name()))
        })
    }

    fn local_queue_summary(&self, key: &Key) -> Option<QueueSummary> {
        let (engine, cache) = (self.scheduler.engine(), self.scheduler.cache());
        let (queue, report) = (cache.local_queues.get(key)?, engine.local_queue_report(&local_queue_id(key)));
        Some(QueueSummary {
            inactive: local_queue_state(&queue.spec, cache, engine).err().map(cause),
            ..summary(name_of(&queue.meta), QueueType::LocalQueue, &report)
        })
    }

    /// One namespace is told of the ClusterQueues that it feeds.
    pub fn usage(&self, reach: &Reach, since: Date) -> UsageSnapshot {
        let fed = self.fed_queues(reach);
        let wanted = |queue: &str| matches!(reach, Reach::Cluster) || fed.contains(queue);
        self.state.usage.read(wanted, since, self.now.time)
    }
}

pub fn usage_summaries(reading: UsageSnapshot) -> Vec<UsageSummary> {
    let summary = |(queue, days): (roadstead_engine::Name, _)| UsageSummary {
        metadata: Name { name: queue.to_string(), ..Name::default() },
        days,
    };
    reading.days().into_iter().map(summary).collect()
}
