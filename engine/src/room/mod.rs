//! Quota says who may run; room says where. A workload fits when both hold.

mod clusters;

pub use clusters::Clusters;

use crate::Name;
use crate::holders::Footprint;
use crate::layout::Queue;
use crate::why::Why;
use crate::workload::{Assignment, Shape};

/// Where a workload's pods go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The worker cluster, or `None` for this one.
    pub cluster: Option<Name>,
}

/// A workload that has been given flavors, and now needs a place.
#[derive(Clone, Copy)]
pub struct Demand<'a> {
    pub queue: &'a Queue,
    pub shape: &'a Shape,
    pub pod_sets: &'a [Assignment],
}

/// Space that workloads take up. The cycle knows it only through this, whatever it is made of.
pub trait Room {
    /// The best place for it, as things stand.
    fn find(&self, demand: Demand) -> Result<Place, Why>;

    /// Hears that a place it found has been given to a workload. A mere claim is not announced.
    fn granted(&mut self, shape: &Shape, place: &Place);

    /// Hears that such a place was not taken up after all.
    fn withdrawn(&mut self, shape: &Shape, place: &Place);

    fn occupy(&mut self, footprint: &Footprint);

    fn vacate(&mut self, footprint: &Footprint);
}
