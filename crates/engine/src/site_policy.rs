//! The rules that a site adds to quota: limits, run times, priority classes, budgets, advance reservations and
//! dependencies. The module `rules` applies them, and `advance` applies advance reservations.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use crate::{Amount, Instant, LocalQueueId, Name, Recurrence, Schedule};

/// One user of one ClusterQueue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UserId {
    pub queue: Name,
    pub name: Name,
}

/// Whom a limit applies to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tenant {
    User(UserId),
    LocalQueue(LocalQueueId),
}

/// The rules of one ClusterQueue.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueRules {
    pub user_limits: Vec<LimitRule>,
    pub local_queue_limits: Vec<LimitRule>,
    /// The time limit of a workload that declares none, in milliseconds.
    pub default_time_limit: Option<i64>,
    pub max_time_limit: Option<i64>,
    /// The priority classes that a workload may name. `None` allows all.
    pub allowed_classes: Option<Vec<Name>>,
    pub aging: Option<Aging>,
    /// Orders workloads by their users' recent usage, which decays with this half-life in milliseconds.
    pub user_half_life: Option<i64>,
}

/// The most that each of some users or LocalQueues may have at once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LimitRule {
    /// Users, or LocalQueues as `name` or `namespace/name`. A rule with no names is for all whom no other rule names.
    pub names: BTreeSet<Name>,
    pub resources: Vec<(Name, Amount)>,
    pub running_jobs: Option<u32>,
    pub queued_jobs: Option<u32>,
}

/// Raises the priority by which a workload is ordered, the longer the workload waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aging {
    pub every_millis: i64,
    pub add: i32,
    pub max: i32,
}

/// The facts about a shape that only rules look at.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ShapeTerms {
    /// Every priority class that the workload or its pods name.
    pub priority_classes: Vec<Name>,
    /// The advance reservation that the workload asks for.
    pub reservation: Option<Name>,
    /// How long the pods may take to stop.
    pub grace_millis: i64,
}

/// The facts about a pending workload that rules look at, and that others of its shape do not share.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Submission {
    pub user: Option<Name>,
    /// What an earlier attempt has left of its queue's default time limit.
    pub default_time_left: Option<i64>,
    pub dependencies: Option<Arc<Dependencies>>,
}

/// The terms on which a workload has its quota.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AdmissionTerms {
    pub user: Option<Name>,
    /// The advance reservation in which the workload runs.
    pub reservation: Option<Name>,
    /// A budget was spent, so the workload runs as if its ClusterQueue were opportunistic.
    pub is_opportunistic: bool,
}

/// The jobs that have to end before a workload starts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dependencies {
    pub on: Vec<Dependency>,
    /// A message that says why the list is not complete yet, as when a job does not exist.
    pub unresolved: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Dependency {
    pub workload: Name,
    /// The job as messages name it.
    pub job: Name,
    pub condition: After,
    /// How the job has ended, if it has. A later end can also be reported by `Event::Ended`.
    pub outcome: Option<JobOutcome>,
}

/// What a workload requires of the jobs that it lists with this condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum After {
    /// All have succeeded.
    Success,
    /// All have ended, and one has failed.
    Failure,
    /// All have ended.
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobOutcome {
    Succeeded,
    Failed,
}

/// A limit on resources times the time for which they are used. Such a product is in the resource's smallest unit
/// times milliseconds.
#[derive(Clone, Debug, PartialEq)]
pub struct BudgetSpec {
    pub subject: BudgetSubject,
    pub period: BudgetPeriod,
    pub totals: Vec<(Name, Amount)>,
    /// What time in a flavor costs, in thousandths. A flavor that is not listed costs 1,000.
    pub flavor_weights: Vec<(Name, Amount)>,
    pub when_spent: WhenSpent,
    /// Nothing is charged for the time before this.
    pub created_at: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BudgetSubject {
    Queue(Name),
    Cohort(Name),
    LocalQueue(LocalQueueId),
    User(Name),
    /// Each user has the whole budget, unless a budget for that user shares a resource with it.
    EachUser,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BudgetPeriod {
    Every(Recurrence),
    /// The budget does not apply before this range. Afterwards it counts as spent, unless the subject has another.
    Grant(Range<Instant>),
}

/// What happens to the workloads that a budget does not cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenSpent {
    Hold,
    /// They run on idle capacity only, and are not charged.
    Opportunistic,
    /// As `Hold`, and running workloads are evicted once nothing is left.
    Drain,
}

/// What had been charged to a budget by some time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spending {
    pub until: Instant,
    /// The user, if each user has the whole budget, then the resource and the charge.
    pub charges: Vec<(Option<Name>, Name, Amount)>,
}

/// Quota, and perhaps a worker's capacity, that is kept for some workloads during a window of time.
#[derive(Clone, Debug, PartialEq)]
pub struct AdvanceReservationSpec {
    pub schedule: Schedule,
    pub reserved: Reserved,
    /// Of two reservations that do not fit together, the older has the window.
    pub created_at: Instant,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reserved {
    Resources(ReservedResources),
    /// All of this worker, for no workload.
    Maintenance(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReservedResources {
    pub scope: QueueOrCohort,
    pub resources: Vec<(Name, Amount)>,
    pub flavor: Option<Name>,
    pub cluster: Option<Name>,
    /// The workloads of these namespaces and of these users may use the reservation. If both are empty, all may.
    pub namespaces: Vec<Name>,
    pub users: Vec<Name>,
}

/// Names a queue or a cohort. The two may share a name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueueOrCohort {
    Queue(Name),
    Cohort(Name),
}

impl QueueRules {
    pub(crate) fn has_limits(&self) -> bool {
        !self.user_limits.is_empty() || !self.local_queue_limits.is_empty()
    }

    /// Returns the limits that apply to a user's workload in a LocalQueue, each with whom it applies to.
    pub fn limits(
        &self,
        queue: &Name,
        local_queue: &LocalQueueId,
        user: Option<&Name>,
    ) -> impl Iterator<Item = (Tenant, &LimitRule)> + use<'_> {
        let of_user = user.and_then(|name| {
            let rule = rule_for(&self.user_limits, [name])?;
            Some((Tenant::User(UserId { queue: queue.clone(), name: name.clone() }), rule))
        });
        let LocalQueueId { namespace, name } = local_queue;
        let of_local_queue = (!self.local_queue_limits.is_empty())
            .then(|| rule_for(&self.local_queue_limits, [&format!("{namespace}/{name}"), name]))
            .flatten();
        of_user.into_iter().chain(of_local_queue.map(|rule| (Tenant::LocalQueue(local_queue.clone()), rule)))
    }

    /// Returns the first of these classes that the queue does not allow. Every queue allows the `defaults`.
    pub fn refused_class<'a>(&self, named: &'a [Name], defaults: &[Name]) -> Option<&'a Name> {
        let allowed = self.allowed_classes.as_ref()?;
        named.iter().find(|class| !allowed.contains(class) && !defaults.contains(class))
    }
}

/// Returns the rule that lists the first of these names that any rule lists, or else the rule with no names.
fn rule_for<'a, const N: usize>(rules: &'a [LimitRule], names: [&str; N]) -> Option<&'a LimitRule> {
    let named = names.iter().find_map(|name| rules.iter().find(|rule| rule.names.contains(*name)));
    named.or_else(|| rules.iter().find(|rule| rule.names.is_empty()))
}

impl Aging {
    /// Returns what is added to the priority of a workload that has waited this long.
    pub fn boost(self, waited_millis: i64) -> i32 {
        let steps = waited_millis.max(0) / self.every_millis.max(1);
        steps.saturating_mul(self.add.into()).clamp(0, self.max.max(0).into()) as i32
    }

    /// Returns how often the boosts are worked out again.
    pub(crate) fn interval(self) -> i64 {
        (self.every_millis / 60).max(1_000)
    }
}

impl Reserved {
    pub fn cluster(&self) -> Option<&Name> {
        match self {
            Self::Resources(reserved) => reserved.cluster.as_ref(),
            Self::Maintenance(cluster) => Some(cluster),
        }
    }

    pub fn resources(&self) -> Option<&ReservedResources> {
        if let Self::Resources(reserved) = self { Some(reserved) } else { None }
    }
}

impl ReservedResources {
    pub fn allows(&self, namespace: &Name, user: Option<&Name>) -> bool {
        self.namespaces.is_empty() && self.users.is_empty()
            || self.namespaces.contains(namespace)
            || user.is_some_and(|user| self.users.contains(user))
    }
}
