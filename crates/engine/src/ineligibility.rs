//! Why a rule of the site keeps a workload from competing for quota. Such a workload is *ineligible*.

use std::mem::discriminant;
use std::sync::Arc;

use crate::{Amount, Instant, JobOutcome, Name, Tenant};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ineligibility {
    Dependency(DependencyWait),
    PriorityClass {
        class: Name,
        allowed: Vec<Name>,
    },
    /// The workload's time limit is above its queue's maximum. Both are in milliseconds.
    TimeLimit {
        requested: i64,
        max: i64,
    },
    Reservation(Name, ReservationWait),
    Limit(Tenant, Excess),
    Budget(BudgetShortfall),
}

/// How a workload would pass a limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excess {
    /// `None` stands for the number of running jobs.
    pub resource: Option<Name>,
    pub needed: Amount,
    /// What is in use, or will be by the like workloads that are ahead of this one.
    pub used: Amount,
    pub max: Amount,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DependencyWait {
    /// This job has not ended, nor have so many others.
    Unfinished { job: Name, others: usize },
    /// The message of `Dependencies::unresolved`.
    Unresolved(Name),
    /// Each of these jobs waits for the next, and the last for the first.
    Cycle(Arc<[Name]>),
    /// The workload can never start, since this job has ended so.
    Unmet { job: Name, outcome: JobOutcome },
}

/// Why a workload cannot use the advance reservation that it asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReservationWait {
    NotFound,
    /// The reservation is for other namespaces and users, or for maintenance.
    NotAllowed,
    /// The reservation is not for the workload's ClusterQueue.
    OtherQueue,
    /// The workload needs none of the reserved resources.
    OtherResources,
    /// The reservation has a `ReservationProblem`.
    Inactive,
    StartsAt(Instant),
    Ended,
    Full(Excess),
}

/// How a budget fails to cover a workload. The amounts are in the unit of `BudgetSpec::totals`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BudgetShortfall {
    pub budget: Name,
    /// Set if each user has the whole budget.
    pub user: Option<Name>,
    pub resource: Name,
    pub total: Amount,
    pub spent: Amount,
    /// What other workloads will spend if they run until their time limits.
    pub committed: Amount,
    /// What this workload would spend until its time limit. It is 0 if there is no limit.
    pub needed: Amount,
    pub renewal: Renewal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renewal {
    At(Instant),
    /// The budget is a grant that is still running.
    Never,
    /// The budget is a grant that ended at this time.
    EndedAt(Instant),
}

/// An advance reservation that has, or will need, what a workload would otherwise get.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReservedFor {
    pub reservation: Name,
    /// The worker, if the reservation is for its maintenance.
    pub maintenance: Option<Name>,
    /// `None` if the window has begun.
    pub starts_at: Option<Instant>,
    pub ends_at: Instant,
}

impl Ineligibility {
    /// Returns whether the wait ends with time or with other jobs, and nothing is for anyone to fix.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Dependency(wait) => matches!(wait, DependencyWait::Unfinished { .. }),
            Self::PriorityClass { .. } | Self::TimeLimit { .. } => false,
            Self::Reservation(_, ReservationWait::Full(excess)) | Self::Limit(_, excess) => {
                excess.needed <= excess.max
            }
            Self::Reservation(_, wait) => matches!(wait, ReservationWait::StartsAt(_)),
            Self::Budget(BudgetShortfall { total, spent, needed, renewal, .. }) => match renewal {
                Renewal::At(_) => 0 < *total && needed <= total,
                Renewal::Never => spent < total && *needed <= total - spent,
                Renewal::EndedAt(_) => false,
            },
        }
    }

    /// Returns whether two reasons differ only in amounts that move as other workloads come and go.
    pub(crate) fn same_kind(&self, other: &Self) -> bool {
        let is_same = |a: &Excess, b: &Excess| (&a.resource, a.max) == (&b.resource, b.max);
        match (self, other) {
            (Self::Limit(one, a), Self::Limit(other, b)) => one == other && is_same(a, b),
            (
                Self::Reservation(one, ReservationWait::Full(a)),
                Self::Reservation(other, ReservationWait::Full(b)),
            ) => one == other && is_same(a, b),
            (Self::Budget(a), Self::Budget(b)) => {
                (&a.budget, &a.resource, a.total, a.is_spent())
                    == (&b.budget, &b.resource, b.total, b.is_spent())
                    && discriminant(&a.renewal) == discriminant(&b.renewal)
            }
            _ => self == other,
        }
    }
}

impl BudgetShortfall {
    pub fn is_spent(&self) -> bool {
        self.spent >= self.total
    }
}
