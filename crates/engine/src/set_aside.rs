//! Quota and physical capacity that are set aside: an amount, and the workloads that have to fit beside it.
//!
//! A set-aside takes effect only through a [`Ledger`](crate::ledger::Ledger), and ends when the ledger is rewound.
//!
//! | Set aside for | Counts as | Binds |
//! |---|---|---|
//! | An earlier entry of the same cycle, or a tentative admission during the commit | Usage | All |
//! | A deferred admission of another pass | Usage | All, or only opportunistic workloads |
//! | The running opportunistic workloads of one queue, summed | Usage | Opportunistic and gated workloads |
//! | A backfill reservation | Headroom | Workloads that may still run when the reservation starts |

use std::sync::Arc;

use crate::config::Queue;
use crate::quota::{FlavorResource, Usage, VertexId};
use crate::workloads::Footprint;
use crate::{Amount, Instant, Placement};

#[derive(Clone, PartialEq)]
pub struct SetAside {
    pub charge: Charge,
    pub binds: Binds,
}

/// An amount of quota and capacity, and how the accounts count it.
#[derive(Clone, PartialEq)]
pub enum Charge {
    /// Counts as usage of this queue, and so also moves shares and borrowing.
    Usage(VertexId, Arc<Footprint>),
    /// Only reduces what is available. Where two headrooms overlap, the larger counts.
    Headroom(Arc<Headroom>),
}

#[derive(PartialEq)]
pub struct Headroom {
    /// Each amount applies to one account alone, because lending limits keep a parent's amount from being a sum.
    pub quota: Vec<(VertexId, FlavorResource, Amount)>,
    /// A worker is not expected to borrow or preempt to get round this capacity.
    pub capacity: Placement,
}

/// The workloads that have to fit beside a set-aside.
#[derive(Clone, Copy, PartialEq)]
pub enum Binds {
    All,
    Opportunistic,
    /// Workloads that cannot evict an opportunistic workload.
    OpportunisticOrGated,
    /// Workloads that may still run at this time. If the time is unknown, that is every workload.
    RunningAt(Option<Instant>),
}

/// The facts about a workload that decide whether a set-aside binds it.
#[derive(Clone, Copy, Default)]
pub struct Subject {
    pub is_opportunistic: bool,
    pub is_gated: bool,
    pub ends_by: Option<Instant>,
}

impl SetAside {
    pub fn usage(queue: &Queue, usage: Usage, placement: Placement, binds: Binds) -> Self {
        let footprint = Footprint { usage, placement, pod_sets: Vec::new() };
        Self { charge: Charge::Usage(queue.vertex, Arc::new(footprint)), binds }
    }

    pub fn binds(&self, Subject { is_opportunistic, is_gated, ends_by }: Subject) -> bool {
        match self.binds {
            Binds::All => true,
            Binds::Opportunistic => is_opportunistic,
            Binds::OpportunisticOrGated => is_opportunistic || is_gated,
            Binds::RunningAt(time) => ends_by.zip(time).is_none_or(|(end, time)| time < end),
        }
    }
}
