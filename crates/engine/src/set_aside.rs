//! Quota and physical capacity that are set aside: an amount, and the workloads that may not use it.
//!
//! A set-aside takes effect only through a [`Ledger`](crate::ledger::Ledger), and ends when the ledger is rewound.
//!
//! | Set aside for | Counts as | Applies to |
//! |---|---|---|
//! | An earlier entry of the same cycle, or a tentative admission during the commit | Usage | All |
//! | A deferred admission of another pass | Usage | All, or only opportunistic workloads |
//! | The running opportunistic workloads of one queue, summed | Usage | Opportunistic and gated workloads |
//! | A backfill reservation | Withheld | Workloads that may still run when it starts |
//! | An advance reservation, before its window | Withheld | Workloads that may still run when it starts |
//! | An advance reservation, in its window | Usage, and withheld on a worker | All but its own workloads |

use std::sync::Arc;

use crate::config::Queue;
use crate::quota::{FlavorResource, Usage, VertexId};
use crate::workloads::Footprint;
use crate::{Amount, Instant, Placement};

#[derive(Clone, PartialEq)]
pub struct SetAside {
    pub charge: Charge,
    pub applies_to: AppliesTo,
}

/// An amount of quota and capacity, and how the accounts count it.
#[derive(Clone, PartialEq)]
pub enum Charge {
    /// Counts as usage of this queue, and so also moves shares and borrowing.
    Usage(VertexId, Arc<Footprint>),
    /// Only reduces what is available. Where two withheld amounts overlap, the larger counts.
    Withheld(Arc<Withheld>),
}

#[derive(PartialEq)]
pub struct Withheld {
    /// Each amount applies to one account alone, because lending limits keep a parent's amount from being a sum.
    pub quota: Vec<AccountAmount>,
    /// The capacity withheld on a worker or on nodes. A worker is not expected to borrow or preempt to get round it.
    pub capacity: Placement,
    /// All of the worker is withheld, whatever is known of its quota.
    pub closes_cluster: bool,
}

pub type AccountAmount = (VertexId, FlavorResource, Amount);

impl Withheld {
    /// Returns what each account will use `later`, beyond what it uses `now`. Both list the same accounts.
    pub fn increase(mut later: Vec<AccountAmount>, now: Vec<AccountAmount>) -> Vec<AccountAmount> {
        later.iter_mut().zip(now).for_each(|((.., later), (.., now))| *later -= now);
        later.retain(|(.., amount)| *amount > 0);
        later
    }
}

/// The workloads that may not use a set-aside.
#[derive(Clone, Copy, PartialEq)]
pub enum AppliesTo {
    All,
    Opportunistic,
    /// Workloads that cannot evict an opportunistic workload.
    OpportunisticOrGated,
    /// Workloads that may still run at this time. If the time is unknown, that is every workload.
    RunningAt(Option<Instant>),
}

/// The facts about a workload that decide whether a set-aside applies to it.
#[derive(Clone, Copy, Default)]
pub struct WorkloadTraits {
    pub is_opportunistic: bool,
    pub is_preemption_gated: bool,
    pub ends_by: Option<Instant>,
}

impl SetAside {
    pub fn usage(queue: &Queue, usage: Usage, placement: Placement, applies_to: AppliesTo) -> Self {
        let footprint = Footprint { usage, placement, pod_sets: Vec::new() };
        Self { charge: Charge::Usage(queue.vertex, Arc::new(footprint)), applies_to }
    }

    pub fn withheld(withheld: Withheld, applies_to: AppliesTo) -> Self {
        Self { charge: Charge::Withheld(withheld.into()), applies_to }
    }

    pub fn applies_to(
        &self,
        WorkloadTraits { is_opportunistic, is_preemption_gated, ends_by }: WorkloadTraits,
    ) -> bool {
        match self.applies_to {
            AppliesTo::All => true,
            AppliesTo::Opportunistic => is_opportunistic,
            AppliesTo::OpportunisticOrGated => is_opportunistic || is_preemption_gated,
            AppliesTo::RunningAt(time) => ends_by.zip(time).is_none_or(|(end, time)| time < end),
        }
    }
}
