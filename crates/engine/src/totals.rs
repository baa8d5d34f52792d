//! The totals of queues and cohorts.

use crate::spec::Quota;
use crate::{Amount, Name};

/// The totals of a ClusterQueue, of a LocalQueue, or of all the queues under a cohort.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub pending: usize,
    pub reserving: usize,
    pub admitted: usize,
    /// Every flavor and resource of a ClusterQueue, in its order.
    pub slots: Vec<SlotReport>,
}

/// The totals for one resource in one flavor. A LocalQueue has its ClusterQueue's, but for the last two.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotReport {
    pub flavor: Name,
    pub resource: Name,
    /// A cohort's nominal quota is its own and that of all under it.
    pub quota: Quota,
    /// Its own nominal quota, and as much of its children's as their lending limits let them pool.
    pub pooled: Amount,
    /// It is 0 with nobody to borrow from, even if the quota has been lowered below what is reserved.
    pub borrowed: Amount,
    /// Its part of the idle quota that others are borrowing.
    pub lent: Amount,
    pub reserved: Amount,
    pub admitted: Amount,
}

/// A cohort, whether or not it has an object of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CohortReport {
    /// From its parent up. A cycle is cut.
    pub ancestors: Vec<Name>,
    pub totals: Report,
}
