//! Finding and listing jobs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use roadstead_api::quantity::ResourceList;
use roadstead_api::visibility::{
    BackfillReservation, Cause, JobList, JobName, JobState, List, ListMeta, Name, POD_GROUP, QueuedJob,
};
use roadstead_engine::Requirement;
use roadstead_model::cluster::{Key, Meta};
use roadstead_model::messages::excerpt;
use roadstead_model::queues::passes;
use roadstead_model::resources::sum;
use roadstead_model::spelling::advice;
use roadstead_model::workload::{WorkloadRequest, timestamp};

use super::{Reach, StateView, cause, name_of};
use crate::jobs::{Job, PARENTS};
use crate::workloads::{Workload, job_name, job_state};

#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Queued(&'a Workload),
    /// It cannot have a Workload yet. One pod stands for a group.
    Unqueued(&'a Job),
}

pub struct JobFilter {
    pub labels: Vec<Requirement>,
    /// Empty is any.
    pub states: Vec<JobState>,
    /// A LocalQueue or a ClusterQueue.
    pub queue: Option<String>,
    pub cluster: Option<String>,
    /// Part of a namespace or of a name.
    pub search: Option<String>,
}

pub enum JobOrder {
    /// From after this one. A job that stays is in exactly one page.
    Name { after: String },
    /// By state, and then from the front of each line, or from the newest.
    Standing,
}

/// A job as a person names it: by its own name or its Workload's, and perhaps by its kind.
pub struct Wanted {
    pub key: Key,
    pub kind: Option<String>,
}

pub enum Unfound {
    Missing(String),
    Ambiguous(String),
}

/// The place of each Workload that waits, by ClusterQueue.
type Positions<'a> = HashMap<&'a str, HashMap<&'a str, usize>>;

impl<'a> Subject<'a> {
    fn key(self) -> &'a Key {
        match self {
            Self::Queued(workload) => &workload.meta.key,
            Self::Unqueued(job) => &job.workload,
        }
    }

    fn meta(self) -> &'a Meta {
        match self {
            Self::Queued(workload) => &workload.meta,
            Self::Unqueued(job) => &job.meta,
        }
    }

    fn state(self) -> JobState {
        self.workload().map_or(JobState::Waiting, job_state::state_of)
    }

    pub fn workload(self) -> Option<&'a Workload> {
        if let Self::Queued(workload) = self { Some(workload) } else { None }
    }

    fn local_queue(self) -> &'a str {
        match self {
            Self::Queued(workload) => &workload.spec.queue_name,
            Self::Unqueued(job) => job.queue_name(),
        }
    }

    fn job_name(self) -> JobName {
        let (kind, name) = match self {
            Self::Queued(workload) => return job_name(workload),
            Self::Unqueued(pod) if pod.shares_workload() => (POD_GROUP, pod.workload.name()),
            Self::Unqueued(job) => (job.kind.kind().name, job.meta.key.name()),
        };
        JobName { kind: kind.into(), name: name.into() }
    }
}

/// Whether a kind is meant as kubectl would take it: in any case, as a plural, or with its group.
fn is_meant(kind: &str, written: &str) -> bool {
    let written = written.split('.').next().unwrap_or_default();
    [Some(written), written.strip_suffix('s')].into_iter().flatten().any(|it| it.eq_ignore_ascii_case(kind))
}

impl<'a> StateView<'a> {
    fn subjects<'r>(&self, reach: &'r Reach) -> impl Iterator<Item = Subject<'a>> + use<'a, 'r> {
        let lacks_one = |job: &&Job| job.ended.is_none() && self.scheduler.workload(&job.workload).is_none();
        let unqueued: BTreeMap<_, _> =
            self.state.jobs.with_warnings().filter(lacks_one).map(|it| (&it.workload, it)).collect();
        let all = self
            .scheduler
            .workloads()
            .map(Subject::Queued)
            .chain(unqueued.into_values().map(Subject::Unqueued));
        all.filter(|subject| reach.covers(subject.key()))
    }

    /// A job's own name counts before a Workload's, and the newest of one kind before the others.
    pub(super) fn find(&self, Wanted { key, kind }: &Wanted) -> Result<Subject<'a>, Unfound> {
        let is_wanted = |name: &str| kind.as_deref().is_none_or(|written| is_meant(name, written));
        let subject = |job: &'a Job| match self.scheduler.workload(&job.workload).filter(|it| job.owns(it)) {
            Some(workload) => Subject::Queued(workload),
            None => Subject::Unqueued(job),
        };
        let reach = Reach::Namespace(key.namespace().unwrap_or_default().into());
        let mut found: Vec<_> =
            self.state.jobs.named(key).filter(|it| is_wanted(it.kind.kind().name)).map(subject).collect();
        if found.is_empty() {
            found.extend(self.scheduler.workload(key).filter(|_| is_wanted("Workload")).map(Subject::Queued));
        }
        if found.is_empty() {
            found.extend(self.subjects(&reach).filter(|subject| {
                let JobName { kind, name } = subject.job_name();
                name == key.name() && is_wanted(&kind)
            }));
        }
        found.sort_by_key(|subject| Reverse(subject.meta().created));
        let kinds: BTreeSet<_> = found.iter().map(|it| it.job_name().kind.to_lowercase()).collect();
        if kinds.len() > 1 {
            let each: Vec<_> = kinds.iter().map(|kind| format!("{kind}/{}", key.name())).collect();
            return Err(Unfound::Ambiguous(format!(
                "several jobs have that name: write {}",
                each.join(" or ")
            )));
        }
        found.first().copied().ok_or_else(|| Unfound::Missing(self.no_such_job(key, kind.as_deref(), &reach)))
    }

    fn no_such_job(&self, key: &Key, kind: Option<&str>, reach: &Reach) -> String {
        let jobs: Vec<_> = self.subjects(reach).map(Subject::job_name).collect();
        let is_parent = kind.is_some_and(|written| PARENTS.iter().any(|(it, _)| is_meant(it.name, written)));
        let child = jobs.iter().find(|job| is_parent && job.name.contains(&format!("{}-", key.name())));
        let advice = match jobs.iter().find(|job| job.name == key.name()) {
            Some(job) => Some(format!("did you mean {job}?")),
            None if let Some(job) = child => Some(format!("it is its pods that queue, so try {job}")),
            None => advice(key.name(), jobs.iter().map(|job| job.name.as_str())),
        };
        let advice =
            advice.unwrap_or_else(|| "it has none at all, so choose another with --namespace".into());
        let (kind, namespace) = (excerpt(kind.unwrap_or("job")), key.namespace().unwrap_or_default());
        format!("there is no queued {kind} {:?} in namespace {namespace:?}: {advice}", key.name())
    }

    fn cluster_queue(&self, subject: Subject<'a>) -> Option<&'a str> {
        let cache = self.scheduler.cache();
        let named = || cache.local_queues.get(&subject.key().sibling(subject.local_queue()));
        match subject {
            Subject::Queued(workload) => cache.queue_of(workload),
            Subject::Unqueued(_) => named().map(|queue| queue.spec.cluster_queue.as_str()),
        }
    }

    /// Its labels are those of its job, if that is known.
    fn matches(&self, subject: Subject<'a>, filter: &JobFilter) -> bool {
        let labelled = || {
            subject
                .workload()
                .and_then(|it| self.state.jobs.owners(it).next())
                .map_or(subject.meta(), |it| &it.meta)
        };
        let has = |text: &str| subject.key().0.contains(text) || subject.job_name().name.contains(text);
        let is_in =
            |queue: &str| subject.local_queue() == queue || self.cluster_queue(subject) == Some(queue);
        let is_on = |cluster| subject.workload().and_then(|it| it.status.placed_on()) == Some(cluster);
        filter.search.as_deref().is_none_or(has)
            && filter.queue.as_deref().is_none_or(is_in)
            && filter.cluster.as_deref().is_none_or(is_on)
            && (filter.labels.is_empty() || passes(labelled(), &filter.labels))
    }

    pub fn job_list(&self, reach: &Reach, filter: &JobFilter, order: &JobOrder, limit: usize) -> JobList {
        let mut states = BTreeMap::new();
        let matching = self.subjects(reach).filter(|it| self.matches(*it, filter)).map(|it| (it, it.state()));
        let counted = matching.inspect(|(_, state)| *states.entry(*state).or_default() += 1);
        let mut subjects: Vec<_> =
            counted.filter(|(_, it)| filter.states.is_empty() || filter.states.contains(it)).collect();
        if let JobOrder::Name { after } = order {
            subjects.retain(|(subject, _)| *subject.key().0 > **after);
        }
        let (left, mut positions) = (subjects.len().saturating_sub(limit), Positions::new());
        let page = match order {
            JobOrder::Name { .. } => first(subjects.into_iter().map(|(it, _)| (it.key(), it)), limit),
            JobOrder::Standing => {
                let rank = |(it, state): (Subject<'a>, JobState)| {
                    let position =
                        (state == JobState::Waiting).then(|| self.position(it, &mut positions)).flatten();
                    ((state, position.unwrap_or(usize::MAX), Reverse(it.meta().created), it.key()), it)
                };
                first(subjects.into_iter().map(rank), limit)
            }
        };
        let last = page.last().filter(|_| left > 0 && matches!(order, JobOrder::Name { .. }));
        let next = last.map(|it| it.key().to_string()).unwrap_or_default();
        let items = page.into_iter().map(|it| self.row(it, self.position(it, &mut positions))).collect();
        JobList {
            list: List { metadata: ListMeta { next, remaining_item_count: Some(left) }, items },
            states,
        }
    }

    /// The ClusterQueue in which a Workload waits, if that exists.
    pub(super) fn line_of(&self, workload: &Key) -> Option<&'a str> {
        let queue = &**self.scheduler.engine().waits_in(&workload.0)?;
        self.scheduler.cache().cluster_queues.contains_key(queue).then_some(queue)
    }

    fn position(&self, subject: Subject<'a>, positions: &mut Positions<'a>) -> Option<usize> {
        let engine = self.scheduler.engine();
        let queue = self.line_of(subject.key())?;
        let line =
            positions.entry(queue).or_insert_with(|| engine.line(queue).map(|it| &**it).zip(1..).collect());
        line.get(&*subject.key().0).copied()
    }

    pub(super) fn row(&self, subject: Subject<'a>, position: Option<usize>) -> QueuedJob {
        let (Cause { reason, message }, workload) = (self.cause(subject), subject.workload());
        QueuedJob {
            metadata: Name { name: subject.key().name().into(), ..name_of(subject.meta()) },
            job: subject.job_name(),
            local_queue: subject.local_queue().into(),
            cluster_queue: self.cluster_queue(subject).map(String::from),
            priority: workload.map_or(0, roadstead_model::workload::priority),
            state: subject.state(),
            position,
            cluster: workload.and_then(|it| it.status.placed_on()).map(String::from),
            requests: workload.map(|it| self.requests(it)).unwrap_or_default(),
            reason,
            message,
            estimate: workload.and_then(|it| self.state.queues.estimate(it, self.scheduler.engine())),
            backfill_reservation: self.scheduler.engine().booking_of(&subject.key().0).map(|it| {
                BackfillReservation {
                    cluster: it.cluster().map(ToString::to_string),
                    starts_by: it.starts_by.map(|at| timestamp(at).into()),
                }
            }),
            workload_version: workload.map(|it| it.meta.version.to_string()),
        }
    }

    /// The engine knows of a wait before the Workload says so.
    pub(super) fn cause(&self, subject: Subject) -> Cause {
        let complaint = |job| self.state.jobs.warning(job).cloned().map(cause);
        let known = match subject {
            Subject::Unqueued(job) => complaint(job),
            Subject::Queued(workload) if subject.state() <= JobState::Held => {
                let live = self
                    .state
                    .pending_reason(workload, self.writer, self.now.time)
                    .map(|words| job_state::after_eviction(cause(words), &workload.status));
                self.state.jobs.owners(workload).next().and_then(complaint).or(live)
            }
            Subject::Queued(workload) => job_state::cause_of(workload),
        };
        known.unwrap_or_else(|| Cause {
            reason: "PendingEvaluation".into(),
            message: "It is being looked at.".into(),
        })
    }

    fn requests(&self, workload @ Workload { status, .. }: &Workload) -> ResourceList {
        let request = WorkloadRequest::of(workload);
        let each: Vec<_> =
            match status.reservation().or(status.admission.as_ref().filter(|_| status.is_finished())) {
                Some(given) => given.pod_set_assignments.iter().map(|it| it.resource_usage.clone()).collect(),
                None => request
                    .totals(&self.scheduler.cache().effective_requests)
                    .into_iter()
                    .map(|it| it.resources)
                    .collect(),
            };
        each.into_iter().fold(ResourceList::new(), |total, own| sum(total, &own.into()))
    }
}

/// The values with the lowest keys, in order.
fn first<K: Ord, V>(keyed: impl Iterator<Item = (K, V)>, limit: usize) -> Vec<V> {
    let (mut keyed, by_key): (Vec<_>, _) =
        (keyed.collect(), |one: &(K, V), other: &(K, V)| one.0.cmp(&other.0));
    if limit < keyed.len() {
        keyed.select_nth_unstable_by(limit, by_key);
        keyed.truncate(limit);
    }
    keyed.sort_unstable_by(by_key);
    keyed.into_iter().map(|(_, value)| value).collect()
}
