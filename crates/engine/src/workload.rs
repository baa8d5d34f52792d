//! Workloads, reduced to what decisions depend on.

use std::sync::{Arc, LazyLock};

use crate::fleet::Wishes;
use crate::labels::{Requirement, Toleration};
use crate::room::Place;
use crate::topology::Closeness;
use crate::{Amount, Instant, Name};

/// A workload that the engine has to know about.
#[derive(Clone, Debug, PartialEq)]
pub enum Workload {
    Waiting(Waiting),
    Holding(Holding),
}

/// A workload that wants quota.
#[derive(Clone, Debug, PartialEq)]
pub struct Waiting {
    pub shape: Shape,
    /// Its age in the queue counts from here.
    pub since: Instant,
    /// For how many milliseconds it may run, if it declares that.
    pub time_limit: Option<i64>,
}

/// Everything that decides whether a workload fits. Workloads of one shape are judged once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub local_queue: LocalQueueId,
    pub priority: i32,
    pub pod_sets: Vec<PodSet>,
    pub runs: Runs,
    /// The kind of its job, if a worker may have to serve that.
    pub kind: Option<Name>,
    /// What it asks of a worker, if anything.
    pub wishes: Option<Arc<Wishes>>,
    /// The workload's own name, if workers refuse it for reasons that its look-alikes do not share.
    pub apart: Option<Name>,
    /// What keeps its pods from being created, whatever the quota. For people.
    pub flaw: Option<Name>,
    pub may_preempt: bool,
    /// It has a closed preemption gate. It still looks for victims, to say that it needs some, but evicts none.
    pub preemption_gated: bool,
}

/// Names a LocalQueue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocalQueueId {
    pub namespace: Name,
    pub name: Name,
}

/// Where a workload's job is able to run. It is fixed when the job is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Runs {
    Here,
    OnWorkers,
    /// Wherever its queue sends it.
    Anywhere,
}

/// Identical pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSet {
    pub name: Name,
    pub count: u32,
    /// The fewest pods with which it may start, if that is not all of them.
    pub min_count: Option<u32>,
    /// What one pod needs, by resource.
    pub request: Vec<(Name, Amount)>,
    /// What one pod asks of its node, if it is charged something else.
    pub uncharged: Option<Vec<(Name, Amount)>>,
    /// A node must satisfy all of these.
    pub node_selector: Vec<Requirement>,
    /// A node must satisfy all of one of these, if there are any.
    pub node_affinity: Vec<Vec<Requirement>>,
    /// In a topology, its pods go to nodes that satisfy each of these in turn, if they all still have room there.
    pub preferred_nodes: Vec<Vec<Requirement>>,
    pub tolerations: Vec<Toleration>,
    /// What it asks of a topology, if anything.
    pub closeness: Option<Arc<Closeness>>,
}

/// A workload that holds quota.
#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub queue: Name,
    pub local_queue: LocalQueueId,
    pub pod_sets: Vec<Assignment>,
    pub place: Place,
    pub tenure: Tenure,
}

/// How a workload that holds quota stands, as against what it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tenure {
    pub priority: i32,
    /// As in [`Waiting`].
    pub since: Instant,
    /// As in [`Waiting`].
    pub time_limit: Option<i64>,
    pub reserved_at: Instant,
    /// When it passed its checks, if it has.
    pub admitted_at: Option<Instant>,
    /// Its pods are not all ready.
    pub starting: bool,
    /// It has been told to stop, and will give its quota up with no further prompting.
    pub leaving: bool,
    /// It has been leaving for so long that only those who preempted it should go on counting on that.
    pub overdue: bool,
}

/// What one pod set is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub name: Name,
    pub count: u32,
    /// In the order of their resources' names.
    pub grants: Vec<Grant>,
}

/// An amount of one resource in one flavor, for a whole pod set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub resource: Name,
    pub flavor: Name,
    pub amount: Amount,
}

impl Tenure {
    /// When it began to run, or was given quota if it has yet to.
    pub fn started_at(&self) -> Instant {
        self.admitted_at.unwrap_or(self.reserved_at)
    }

    /// When its time is up, if it has a limit.
    pub fn ends_by(&self) -> Option<Instant> {
        Some(self.started_at().after(self.time_limit?))
    }
}

impl Shape {
    pub(crate) fn wishes(&self) -> &Wishes {
        static NONE: LazyLock<Wishes> = LazyLock::new(Wishes::default);
        self.wishes.as_deref().unwrap_or(&NONE)
    }

    /// The most pods that it can do without.
    pub(crate) fn spare_pods(&self) -> u32 {
        self.pod_sets.iter().map(|each| each.count - each.count_after(u32::MAX)).max().unwrap_or(0)
    }

    pub(crate) fn pod_count(&self) -> u64 {
        self.pod_sets.iter().map(|each| u64::from(each.count)).sum()
    }
}

impl PodSet {
    pub(crate) fn on_node(&self) -> &[(Name, Amount)] {
        self.uncharged.as_ref().unwrap_or(&self.request)
    }

    /// The label on which its node selector, or every term of its affinity, has a test that `fails`.
    pub(crate) fn failed_test(&self, fails: impl Fn(&Requirement) -> bool) -> Option<Name> {
        let failed =
            |tests: &Vec<Requirement>| tests.iter().find(|test| fails(test)).map(|it| it.key.clone());
        failed(&self.node_selector)
            .or_else(|| self.node_affinity.iter().map(failed).collect::<Option<Vec<_>>>()?.pop())
    }

    /// How many pods it has once up to `cut` of those that it can do without are left out.
    pub(crate) fn count_after(&self, cut: u32) -> u32 {
        let least = self.min_count.map_or(self.count, |least| least.min(self.count));
        self.count.saturating_sub(cut).max(least)
    }
}

pub(crate) fn pod_count(assignments: &[Assignment]) -> u64 {
    assignments.iter().map(|each| u64::from(each.count)).sum()
}
