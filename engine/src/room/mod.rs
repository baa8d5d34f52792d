//! Quota says who may run; room says where. A workload fits when both hold.

mod clusters;

pub use clusters::Clusters;

use crate::Name;
use crate::holders::Footprint;
use crate::layout::Queue;
use crate::why::Why;
use crate::workload::Shape;

/// Where a workload's pods go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The worker cluster, or `None` for this one.
    pub cluster: Option<Name>,
}

/// Space that workloads take up. The cycle knows it only through this, whatever it is made of.
pub trait Room {
    /// The best place for a workload of this shape, as things stand.
    fn find(&self, queue: &Queue, shape: &Shape) -> Result<Place, Why>;

    /// Hears that a place it found has been given to a workload. A mere claim is not announced.
    fn granted(&mut self, shape: &Shape, place: &Place);

    fn occupy(&mut self, footprint: &Footprint);

    fn vacate(&mut self, footprint: &Footprint);
}
