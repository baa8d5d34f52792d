//! Quota says who may run; room says where. A workload fits when both hold.

mod cluster;
mod clusters;
mod nodes;
mod prospect;
mod rations;
mod score;

pub use clusters::Clusters;

use crate::fleet::Berths;
use crate::holders::Footprint;
use crate::layout::Queue;
use crate::why::Why;
use crate::workload::Shape;
use crate::{Amount, Name, bounded};

/// Where a workload's pods go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The worker cluster. It is `None` for this one, and while workers bid.
    pub cluster: Option<Name>,
    /// What it takes there, or is expected to. None of the amounts is 0.
    pub berths: Berths,
    /// The worker only may have room, which an offer has to find out.
    pub trial: bool,
    /// That of its [`Spread`](crate::Spread), if it has one.
    pub family: Option<Name>,
}

/// One worker, on which a preemptor tries to make room.
#[derive(Clone, Debug)]
pub struct Site {
    pub cluster: Name,
    /// Whether room that it only may have will do.
    pub trial: bool,
}

impl Place {
    /// What is left of it after adding so many times each of some others. Those on other workers do not count.
    pub(crate) fn net<'a>(&self, others: impl IntoIterator<Item = (Amount, &'a Self)>) -> Self {
        let mut net = Self { trial: false, ..self.clone() };
        for (sign, other) in others.into_iter().filter(|(_, other)| other.cluster == self.cluster) {
            for (berth, amount) in &mut net.berths {
                *amount += sign * other.berths.get(berth).map_or(0, |it| bounded(*it));
            }
        }
        net.berths.retain(|_, amount| *amount > 0);
        net
    }

    pub(crate) fn site(&self) -> Option<Site> {
        Some(Site { cluster: self.cluster.clone()?, trial: self.trial })
    }
}

/// A workload that needs a place.
#[derive(Clone, Copy)]
pub struct Demand<'a> {
    pub queue: &'a Queue,
    pub shape: &'a Shape,
    /// With this, no other place will do.
    pub site: Option<&'a Site>,
}

/// Space that workloads take up. The cycle knows it only through this, whatever it is made of.
pub trait Room {
    /// The best place for it, as things stand.
    fn find(&self, demand: Demand) -> Result<Place, Why>;

    /// Whether a place that it found earlier is free now.
    fn is_free(&self, place: &Place) -> bool;

    /// Whether such a place was tried before, in vain, and nothing says that it will go better.
    fn is_long_shot(&self, shape: &Shape, place: &Place) -> bool;

    /// Where it could go once others have left, from the best down. `None` if it is all one who leaves.
    fn sites(&self, demand: Demand) -> Option<Vec<Site>>;

    /// Whether it has any such site, or needs none. This is far cheaper than finding the best.
    fn could_hold(&self, demand: Demand) -> bool;

    /// The resources of which a site has too little as things stand.
    fn scarce(&self, site: &Site, shape: &Shape) -> Vec<Name>;

    /// Hears that a place it found has been given to a workload. A mere claim is not announced.
    fn granted(&mut self, shape: &Shape, place: &Place);

    /// Hears that such a place was not taken up after all.
    fn withdrawn(&mut self, shape: &Shape, place: &Place);

    /// Has at least so much count as taken, and as not to be had by borrowing or preempting either.
    fn set_aside(&mut self, place: &Place);

    fn clear_aside(&mut self, place: &Place);

    fn occupy(&mut self, footprint: &Footprint);

    fn vacate(&mut self, footprint: &Footprint);
}
