//! Moving the pods of a node that can no longer take them, while all the others stay where they are.

use std::ops::Range;

use super::Racks;
use super::choice::Party;
use super::domains::DomainId;
use super::plan::Pods;
use super::tally::{Tally, View};
use crate::Name;
use crate::fleet::Berths;
use crate::room::Place;
use crate::topology::{Extent, Seating, Seats, Slice};
use crate::workload::PodSet;

/// No cluster has this many pods. A seating that claims more is not worth the memory to go through.
const MOST_PODS: u64 = 1 << 20;

/// What is to become of a workload that has seats on nodes which cannot take its pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repair {
    /// By their host names.
    pub nodes: Vec<Name>,
    /// All its seats, with those moved. It is `None` if their domain has no room for that.
    pub place: Option<Place>,
}

/// What the pods of a workload are doing, by the name of their set.
#[derive(Clone, Copy)]
pub struct Needs<'a> {
    /// How many are still at work on a host. They keep their seats.
    pub running: &'a dyn Fn(&str, &str) -> u32,
    /// How many seats have to move, if not all those that are lost.
    pub wanted: &'a dyn Fn(&str) -> Option<u32>,
    /// Whether a seat is lost too if pods from outside the queue have taken its room.
    pub minds_outsiders: bool,
}

/// The host of each rank of one pod set, or `None` for a rank that has lost it.
struct Ranks<'a> {
    pods: Pods<'a>,
    hosts: Vec<Option<Name>>,
    /// The view in which new hosts must have room.
    view: View,
}

impl Racks {
    /// A pod waits for the room of terminating pods only if its workload would otherwise be evicted.
    pub fn repair(&self, place: &Place, pod_sets: &[PodSet], needs: Needs) -> Option<Repair> {
        let now = self.repair_in(View::Present, place, pod_sets, needs)?;
        if now.place.is_some() || self.terminating.is_empty() {
            return Some(now);
        }
        self.repair_in(View::AfterTermination, place, pod_sets, needs)
    }

    fn repair_in(&self, view: View, place: &Place, pod_sets: &[PodSet], needs: Needs) -> Option<Repair> {
        let mut nodes = Vec::new();
        let with_pod_set =
            |it: &Seating| Some((it.clone(), pod_sets.iter().find(|set| set.name == it.pod_set)?));
        let mut seatings: Vec<_> = place.seatings.iter().filter_map(with_pod_set).collect();
        let mut all: Vec<_> = (seatings.iter())
            .map(|(seating, pod_set)| self.ranks(view, seating, pod_set, needs, &mut nodes))
            .collect();
        nodes.sort();
        nodes.dedup();
        nodes.first()?;

        let mut taken = Berths::new();
        for (index, (seating, pod_set)) in seatings.iter_mut().enumerate() {
            let is_mate =
                |it: &&Ranks| pod_set.group().is_some() && it.pods.pod_set.group() == pod_set.group();
            let anchor = all.iter().flatten().filter(is_mate).find_map(|it| it.survivor(0..it.hosts.len()));
            let Some(ranks) = all[index].as_mut().filter(|it| it.hosts.contains(&None)) else { continue };
            if ranks.mend(anchor, &mut taken).is_none() {
                return Some(Repair { nodes, place: None });
            }
            seating.seats = ranks.seats();
        }
        Some(Repair { nodes, place: Some(Place::on_nodes(seatings)) })
    }

    /// Adds the hosts of the ranks that are `lost`.
    fn ranks<'a>(
        &'a self,
        view: View,
        seating: &Seating,
        pod_set: &'a PodSet,
        needs: Needs,
        lost: &mut Vec<Name>,
    ) -> Option<Ranks<'a>> {
        let count: u64 = seating.seats.iter().map(|it| u64::from(it.count)).sum();
        let domains =
            self.by_flavor.get(&seating.flavor).filter(|_| seating.is_by_node() && count <= MOST_PODS)?;
        let pods = Pods { pod_set, count: count as u32, domains };
        let tally = pods.tally(View::Bare, &Berths::new());
        // Which of a slice's seats is needed cannot be told from a number.
        let wanted = (needs.wanted)(&pod_set.name).filter(|_| pods.party().slices.is_empty());
        let (mut hosts, mut wanted) = (Vec::new(), wanted.unwrap_or(u32::MAX));
        for Seats { values, count } in &seating.seats {
            let host = values.last()?;
            let open = domains.leaf_of(host).filter(|leaf| tally.room_in(*leaf, &Berths::new()) > 0);
            let vacant = count.saturating_sub((needs.running)(&pod_set.name, host));
            let unusable = open.map_or(vacant, |leaf| {
                if needs.minds_outsiders { vacant.min(tally.excess_in(leaf)) } else { 0 }
            });
            let kept = count - unusable.min(wanted);
            wanted = wanted.saturating_sub(unusable);
            lost.extend((unusable > 0).then(|| host.clone()));
            hosts.extend((0..*count).map(|nth| (nth < kept).then(|| host.clone())));
        }
        Some(Ranks { pods, hosts, view })
    }
}

impl Ranks<'_> {
    /// The leaf of any of these ranks that still has one.
    fn survivor(&self, ranks: Range<usize>) -> Option<DomainId> {
        self.hosts[ranks].iter().flatten().find_map(|host| self.pods.domains.leaf_of(host))
    }

    /// The `anchor` is a leaf of its group's.
    fn mend(&mut self, anchor: Option<DomainId>, taken: &mut Berths) -> Option<()> {
        let (party, domains, all) = (self.pods.party(), self.pods.domains, 0..self.hosts.len());
        let Some(anchor) = self.survivor(all.clone()).or(anchor) else {
            // Pods that run where we cannot see might be in any domain.
            let is_free_to_move = self.hosts.iter().all(Option::is_none)
                || !matches!(party.extent, Extent::Required(_)) && party.slices.is_empty();
            return is_free_to_move.then(|| self.seat(all, party, taken))?;
        };
        let asked = party.extent.level().and_then(|level| domains.depth_of(level)).unwrap_or(0);
        let widest = if matches!(party.extent, Extent::Required(_)) { asked } else { 0 };
        (widest..=asked).rev().find_map(|depth| {
            let before = (self.hosts.clone(), taken.clone());
            let mended = self.mend_within(all.clone(), party.slices, domains.above(anchor, depth), taken);
            mended.or_else(|| {
                (self.hosts, *taken) = before;
                None
            })
        })
    }

    /// A slice that has lost some pods gets them back in its own domain. One that has lost all may move.
    fn mend_within(
        &mut self,
        ranks: Range<usize>,
        slices: &[Slice],
        within: DomainId,
        taken: &mut Berths,
    ) -> Option<()> {
        let domains = self.pods.domains;
        let Some((Slice { level, size }, inner)) = slices.split_first() else {
            let extent = &Extent::Preferred(domains.levels.last()?.clone());
            return self.seat(ranks, Party { count: 0, extent, slices, within, is_balanced: false }, taken);
        };
        let size = (*size as usize).max(1);
        for slice in ranks.clone().step_by(size).map(|first| first..ranks.end.min(first + size)) {
            if let Some(leaf) = self.survivor(slice.clone()) {
                self.mend_within(slice, inner, domains.above(leaf, domains.depth_of(level)?), taken)?;
            } else {
                self.hosts[slice.clone()].iter().all(Option::is_none).then_some(())?;
                let extent = &Extent::Required(level.clone());
                self.seat(
                    slice,
                    Party { count: 0, extent, slices: inner, within, is_balanced: false },
                    taken,
                )?;
            }
        }
        Some(())
    }

    /// Finds hosts for those of the ranks that have none.
    fn seat(&mut self, ranks: Range<usize>, party: Party, taken: &mut Berths) -> Option<()> {
        let Pods { pod_set, domains, .. } = self.pods;
        let holes: Vec<_> = ranks.filter(|rank| self.hosts[*rank].is_none()).collect();
        if holes.is_empty() {
            return Some(());
        }
        let tally = Tally::new(domains, pod_set, party.slices, self.view, taken);
        let shares = tally.choose(Party { count: holes.len() as u64, ..party })?;
        self.pods.seating(&shares).count(pod_set, taken);
        let leaves = shares.into_iter().flat_map(|(leaf, pods)| (0..pods).map(move |_| leaf));
        for (rank, leaf) in holes.into_iter().zip(leaves) {
            self.hosts[rank] = Some(domains.all[leaf].pool.clone());
        }
        Some(())
    }

    /// Each host is named once, unless slices depend on which ranks it has.
    fn seats(&self) -> Vec<Seats> {
        let (mut seats, is_sliced) = (Vec::<Seats>::new(), !self.pods.party().slices.is_empty());
        let mut positions = foldhash::HashMap::<&Name, usize>::default();
        for host in self.hosts.iter().flatten() {
            match positions.get(host).filter(|at| !is_sliced || **at + 1 == seats.len()) {
                Some(at) => seats[*at].count += 1,
                None => {
                    positions.insert(host, seats.len());
                    seats.push(Seats { values: vec![host.clone()], count: 1 });
                }
            }
        }
        seats
    }
}
