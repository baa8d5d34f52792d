//! Quota says who may run; room says where. A workload fits when both hold.

mod cluster;
mod clusters;
mod nodes;
mod occupancy;
mod prospect;
mod racks;
mod rations;
mod rooms;
mod score;

pub use clusters::Clusters;
pub use racks::{Needs, Racks, Repair};
pub use rooms::Rooms;

use crate::fleet::Berths;
use crate::holders::Footprint;
use crate::layout::Queue;
use crate::topology::Seating;
use crate::why::Why;
use crate::workload::{Assignment, PodSet, Shape};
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
    /// The nodes here, for each pod set whose flavor has a topology.
    pub seatings: Vec<Seating>,
}

/// One worker, on which a preemptor tries to make room.
#[derive(Clone, Debug)]
pub struct Site {
    pub cluster: Name,
    /// Whether room that it only may have will do.
    pub trial: bool,
}

impl Place {
    /// That of some pod sets on nodes here.
    pub fn on_nodes<'a>(seated: impl IntoIterator<Item = (Seating, &'a PodSet)>) -> Self {
        let mut place = Self::default();
        for (seating, pod_set) in seated {
            seating.count(pod_set, &mut place.berths);
            place.seatings.push(seating);
        }
        place.seatings.sort_by(|one, other| one.pod_set.cmp(&other.pod_set));
        place
    }

    /// Whether it is any particular worker or nodes.
    pub(crate) fn is_somewhere(&self) -> bool {
        self.cluster.is_some() || !self.berths.is_empty()
    }

    /// What is left of it after adding so many times each of some others. Those on other workers do not count.
    pub(crate) fn net<'a>(&self, others: impl IntoIterator<Item = (Amount, &'a Self)>) -> Self {
        let Self { cluster, mut berths, family, .. } = self.clone();
        for (sign, other) in others.into_iter().filter(|(_, other)| other.cluster == cluster) {
            for (berth, amount) in &other.berths {
                berths.get_mut(berth).into_iter().for_each(|net| *net += sign * bounded(*amount));
            }
        }
        berths.retain(|_, amount| *amount > 0);
        Self { cluster, berths, family, ..Self::default() }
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
    /// Its flavors and numbers of pods, once they are chosen.
    pub pod_sets: &'a [Assignment],
}

impl<'a> Demand<'a> {
    pub fn new(queue: &'a Queue, shape: &'a Shape, pod_sets: &'a [Assignment]) -> Self {
        Self { queue, shape, site: None, pod_sets }
    }

    pub fn at(self, site: Option<&'a Site>) -> Self {
        Self { site, ..self }
    }
}

/// Space that workloads take up. The cycle knows it only through this, whatever it is made of.
pub trait Room {
    /// The best place for it, as things stand.
    fn find(&self, demand: Demand) -> Result<Place, Why>;

    /// Whether there is any. It may be cheaper to ask this than to find the best.
    fn has_place(&self, demand: Demand) -> bool {
        self.find(demand).is_ok()
    }

    /// Whether a place that was found for it earlier is free, and is to be kept rather than chosen afresh.
    fn still_suits(&self, _: Demand, _: &Place) -> bool {
        false
    }

    /// The place that it would have if all our workloads left, and so may keep others from meanwhile.
    fn if_emptied(&self, _: Demand) -> Option<Place> {
        None
    }

    /// Whether a place that it found earlier is free now.
    fn is_free(&self, place: &Place) -> bool;

    /// Whether such a place was tried before, in vain, and nothing says that it will go better.
    fn is_long_shot(&self, _: &Shape, _: &Place) -> bool {
        false
    }

    /// Where it could go once others have left, from the best down. `None` if there is nothing to choose.
    fn sites(&self, _: Demand) -> Option<Vec<Site>> {
        None
    }

    /// Whether it would have a place once others had left. This is far cheaper than finding the best.
    fn could_hold(&self, demand: Demand) -> bool;

    /// The resources of which there may be too little for it, at its site if it has one.
    fn scarce(&self, demand: Demand) -> Vec<Name>;

    /// Whether any room is taken by terminating pods, and is being counted as taken.
    fn counts_terminating(&self) -> bool {
        false
    }

    /// Sets whether terminating pods are taken to have stopped, and returns the earlier setting.
    fn assume_terminated(&mut self, _: bool) -> bool {
        false
    }

    /// Hears that a place it found has been given to a workload. A mere claim is not announced.
    fn granted(&mut self, _: &Shape, _: &Place) {}

    /// Hears that such a place was not taken up after all.
    fn withdrawn(&mut self, _: &Shape, _: &Place) {}

    /// Has at least so much count as taken, and as not to be had by borrowing or preempting either.
    fn set_aside(&mut self, place: &Place);

    fn clear_aside(&mut self, place: &Place);

    fn occupy(&mut self, footprint: &Footprint);

    fn vacate(&mut self, footprint: &Footprint);
}
