//! Lists jobs: filtered, ordered, and one page at a time. Kueue's `pendingworkloads` subresources are here too.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use roadstead_api::visibility::{JobList, JobState, List, ListMeta, OwnedName, PendingWorkload};
use roadstead_engine::Requirement;
use roadstead_model::cluster::{Key, Owner};
use roadstead_model::queues::matches_labels;

use super::jobs::ViewedJob;
use super::{StateView, ViewScope, name_of};
use crate::workloads::Workload;

pub struct JobFilter {
    pub labels: Vec<Requirement>,
    /// An empty list matches every state.
    pub states: Vec<JobState>,
    /// A LocalQueue or a ClusterQueue.
    pub queue: Option<String>,
    pub cluster: Option<String>,
    pub user: Option<String>,
    /// Text that the job's namespace or name contains.
    pub search: Option<String>,
}

pub enum JobOrder {
    /// By name, starting after this name. A job that exists throughout is in exactly one page.
    Name { after: String },
    /// By state. Pending jobs are then in queue order, and the others newest first.
    State,
}

/// The position of each pending Workload, by ClusterQueue. A queue is filled in when it is first needed.
type Positions<'a> = HashMap<&'a str, HashMap<&'a str, usize>>;

impl<'a> StateView<'a> {
    pub fn job_list(&self, scope: &ViewScope, filter: &JobFilter, order: &JobOrder, limit: usize) -> JobList {
        let matching = self.jobs_in(scope).filter(|job| self.matches(*job, filter));
        let mut jobs = Vec::from_iter(matching.map(|job| (job, job.state())));
        let mut states = BTreeMap::new();
        jobs.iter().for_each(|(_, state)| *states.entry(*state).or_default() += 1);
        jobs.retain(|(_, state)| filter.states.is_empty() || filter.states.contains(state));
        if let JobOrder::Name { after } = order {
            jobs.retain(|(job, _)| *job.key().0 > **after);
        }
        let (remaining, mut positions) = (jobs.len().saturating_sub(limit), Positions::new());
        let page = match order {
            JobOrder::Name { .. } => {
                lowest(jobs.into_iter().map(|(job, _)| (job.key(), job)).collect(), limit)
            }
            JobOrder::State => {
                let rank = |(job, state): (ViewedJob<'a>, JobState)| {
                    let is_pending = state == JobState::Waiting;
                    let position = if is_pending { self.position(job, &mut positions) } else { None };
                    ((state, position.unwrap_or(usize::MAX), Reverse(job.meta().created), job.key()), job)
                };
                lowest(jobs.into_iter().map(rank).collect(), limit)
            }
        };
        let last = page.last().filter(|_| remaining > 0 && matches!(order, JobOrder::Name { .. }));
        let next = last.map(|job| job.key().to_string()).unwrap_or_default();
        let items = page.into_iter().map(|job| self.row(job, self.position(job, &mut positions))).collect();
        let metadata = ListMeta { next, remaining_item_count: Some(remaining) };
        JobList { list: List { metadata, items }, states }
    }

    /// True if a job passes the filter. The labels are the job's own if the job is known, or else the Workload's.
    fn matches(&self, viewed: ViewedJob<'a>, filter: &JobFilter) -> bool {
        let contains_text =
            |text: &str| viewed.key().0.contains(text) || viewed.job_name().name.contains(text);
        let is_in = |queue: &str| viewed.local_queue() == queue || self.cluster_queue(viewed) == Some(queue);
        let is_on =
            |cluster| viewed.workload().and_then(|workload| workload.status.placed_on()) == Some(cluster);
        filter.search.as_deref().is_none_or(contains_text)
            && filter.queue.as_deref().is_none_or(is_in)
            && filter.cluster.as_deref().is_none_or(is_on)
            && filter.user.as_deref().is_none_or(|user| viewed.user() == Some(user))
            && (filter.labels.is_empty()
                || matches_labels(self.job(viewed).map_or(viewed.meta(), |job| &job.meta), &filter.labels))
    }

    fn position(&self, viewed: ViewedJob<'a>, positions: &mut Positions<'a>) -> Option<usize> {
        let queue = self.pending_queue(viewed.key())?;
        let number = || self.engine.pending_in(queue).map(|workload| &**workload).zip(1..).collect();
        positions.entry(queue).or_insert_with(number).get(&*viewed.key().0).copied()
    }

    /// Lists the pending Workloads of a LocalQueue, or of a ClusterQueue if the key has no namespace. Returns `None` if
    /// there is no such queue.
    pub fn pending(&self, queue: &Key, offset: usize, limit: usize) -> Option<Vec<PendingWorkload>> {
        let cluster_queue = match queue.namespace() {
            Some(_) => self.cache.local_queues.get(queue)?.spec.cluster_queue.as_str(),
            None => self.cache.cluster_queues.get(queue)?.meta.key.name(),
        };
        let keys = self.engine.pending_in(cluster_queue).map(|name| Key(name.clone()));
        let workloads = keys.filter_map(|key| self.scheduler.workload(&key));
        let mut local_positions = HashMap::new();
        let in_queue = workloads.enumerate().filter_map(|(position, workload)| {
            let local_queue = (workload.meta.key.namespace(), workload.spec.queue_name.as_str());
            let local = *local_positions.entry(local_queue).and_modify(|last| *last += 1).or_insert(0);
            let is_listed = queue.namespace().is_none() || local_queue == (queue.namespace(), queue.name());
            is_listed.then_some((workload, position, local))
        });
        Some(in_queue.skip(offset).take(limit).map(item).collect())
    }
}

/// Returns the `limit` values with the lowest keys, in order.
fn lowest<K: Ord, V>(mut keyed: Vec<(K, V)>, limit: usize) -> Vec<V> {
    let by_key = |one: &(K, V), other: &(K, V)| one.0.cmp(&other.0);
    if limit < keyed.len() {
        keyed.select_nth_unstable_by(limit, by_key);
        keyed.truncate(limit);
    }
    keyed.sort_unstable_by(by_key);
    keyed.into_iter().map(|(_, value)| value).collect()
}

fn item((Workload { meta, spec, .. }, position, local): (&Workload, usize, usize)) -> PendingWorkload {
    let owners = meta.controller.iter().chain(meta.co_owners.values()).cloned();
    let references = owners.map(|Owner { api_version, kind, name, uid, .. }| OwnerReference {
        api_version,
        kind,
        name,
        uid,
        ..OwnerReference::default()
    });
    PendingWorkload {
        metadata: OwnedName { name: name_of(meta), owner_references: references.collect() },
        priority: spec.priority.unwrap_or_default(),
        local_queue_name: spec.queue_name.clone(),
        position_in_cluster_queue: position,
        position_in_local_queue: local,
    }
}
