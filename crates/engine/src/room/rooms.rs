//! Both kinds of room as one: workers for the queues that have a fleet, and nodes for all others.

use super::{Clusters, Demand, Place, Racks, Room, Site};
use crate::Name;
use crate::holders::Footprint;
use crate::why::Why;
use crate::workload::Shape;

#[derive(Clone, Default)]
pub struct Rooms {
    pub clusters: Clusters,
    pub racks: Racks,
}

impl Rooms {
    fn serving(&self, demand: Demand) -> &dyn Room {
        if demand.queue.fleet.is_some() { &self.clusters } else { &self.racks }
    }

    fn of(&self, place: &Place) -> &dyn Room {
        if place.cluster.is_some() { &self.clusters } else { &self.racks }
    }

    fn of_mut(&mut self, place: &Place) -> &mut dyn Room {
        if place.cluster.is_some() { &mut self.clusters } else { &mut self.racks }
    }
}

impl Room for Rooms {
    fn find(&self, demand: Demand) -> Result<Place, Why> {
        self.serving(demand).find(demand)
    }

    fn has_place(&self, demand: Demand) -> bool {
        self.serving(demand).has_place(demand)
    }

    fn still_suits(&self, demand: Demand, place: &Place) -> bool {
        self.serving(demand).still_suits(demand, place)
    }

    fn if_emptied(&self, demand: Demand) -> Option<Place> {
        self.serving(demand).if_emptied(demand)
    }

    fn is_free(&self, place: &Place) -> bool {
        self.of(place).is_free(place)
    }

    fn is_long_shot(&self, shape: &Shape, place: &Place) -> bool {
        self.of(place).is_long_shot(shape, place)
    }

    fn sites(&self, demand: Demand) -> Option<Vec<Site>> {
        self.serving(demand).sites(demand)
    }

    fn could_hold(&self, demand: Demand) -> bool {
        self.serving(demand).could_hold(demand)
    }

    fn scarce(&self, demand: Demand) -> Vec<Name> {
        self.serving(demand).scarce(demand)
    }

    fn counts_terminating(&self) -> bool {
        self.racks.counts_terminating()
    }

    fn assume_terminated(&mut self, assumed: bool) -> bool {
        self.racks.assume_terminated(assumed)
    }

    fn granted(&mut self, shape: &Shape, place: &Place) {
        self.of_mut(place).granted(shape, place);
    }

    fn withdrawn(&mut self, shape: &Shape, place: &Place) {
        self.of_mut(place).withdrawn(shape, place);
    }

    fn set_aside(&mut self, place: &Place) {
        self.of_mut(place).set_aside(place);
    }

    fn clear_aside(&mut self, place: &Place) {
        self.of_mut(place).clear_aside(place);
    }

    fn occupy(&mut self, footprint: &Footprint) {
        self.of_mut(&footprint.place).occupy(footprint);
    }

    fn vacate(&mut self, footprint: &Footprint) {
        self.of_mut(&footprint.place).vacate(footprint);
    }
}
