//! Quota and physical capacity that are set aside: an amount, and the workloads that have to fit beside it.

use std::sync::Arc;

use crate::holders::Footprint;
use crate::quota::NodeId;
use crate::room::Place;
use crate::slots::{Slot, Usage};
use crate::{Amount, Instant};

#[derive(Clone, PartialEq)]
pub struct SetAside {
    pub charge: Charge,
    pub binds: Binds,
}

/// An amount, and how the accounts count it.
#[derive(Clone, PartialEq)]
pub enum Charge {
    /// Counts as usage of this queue, so it also moves shares and borrowing.
    Usage(NodeId, Arc<Footprint>),
    Headroom(Arc<Headroom>),
}

/// Amounts that have to stay free. Where two headrooms overlap, the larger counts.
#[derive(PartialEq)]
pub struct Headroom {
    /// Each amount is for one account alone, since limits on the way up keep them from being sums.
    pub quota: Vec<(NodeId, Slot, Amount)>,
    pub room: Place,
}

/// The workloads that have to fit beside a set-aside.
#[derive(Clone, Copy, PartialEq)]
pub enum Binds {
    All,
    Opportunistic,
    OpportunisticOrGated,
    /// Workloads that may still run at this time. With no time, that is every workload.
    RunningAt(Option<Instant>),
}

/// What decides whether a set-aside binds a workload.
#[derive(Clone, Copy, Default)]
pub struct Subject {
    pub is_opportunistic: bool,
    pub is_gated: bool,
    pub ends_by: Option<Instant>,
}

impl SetAside {
    pub fn usage(queue: NodeId, usage: Usage, place: Place, binds: Binds) -> Self {
        Self {
            charge: Charge::Usage(queue, Arc::new(Footprint { usage, place, pod_sets: Vec::new() })),
            binds,
        }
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
