//! Seating the pod sets of one workload in turn, each with the earlier ones in their places.

use super::choice::{Party, Shares};
use super::domains::{DomainId, Domains, ROOT};
use super::tally::{Tally, View};
use crate::Name;
use crate::fleet::Berths;
use crate::room::Place;
use crate::topology::{Extent, Seating, Seats};
use crate::why::{Cramped, Misfit};
use crate::workload::PodSet;

/// Some pods of one set, and the nodes among which they are to go.
#[derive(Clone, Copy)]
pub struct Pods<'a> {
    pub pod_set: &'a PodSet,
    pub count: u32,
    pub domains: &'a Domains,
}

pub struct Plan<'a> {
    view: View,
    seated: Vec<(Seating, &'a PodSet)>,
}

/// The pods that found no room, and the most of them that would have.
pub struct Failure<'a> {
    pub pods: Pods<'a>,
    room: u64,
    view: View,
    has_leader: bool,
}

impl<'a> Pods<'a> {
    pub fn party(self) -> Party<'a> {
        let closeness = self.pod_set.closeness.as_deref();
        Party {
            count: self.count.into(),
            extent: closeness.map_or(&Extent::Unconstrained, |it| &it.extent),
            slices: closeness.map_or(&[], |it| &it.slices),
            within: ROOT,
            is_balanced: closeness.is_some_and(|it| it.is_balanced),
        }
    }

    pub fn tally(self, view: View, taken: &Berths) -> Tally<'a> {
        Tally::new(self.domains, self.pod_set, self.party().slices, view, taken)
    }

    pub fn seating(self, shares: &[(DomainId, u64)]) -> Seating {
        let seats =
            |&(leaf, pods): &(DomainId, u64)| Seats { values: self.domains.values(leaf), count: pods as u32 };
        Seating {
            pod_set: self.pod_set.name.clone(),
            flavor: self.domains.flavor.clone(),
            levels: self.domains.named_levels().into(),
            seats: shares.iter().map(seats).collect(),
        }
    }

    /// Whether these leaves would all take its pods, and are within the level that it requires.
    pub fn is_close_enough(self, leaves: impl Iterator<Item = Option<DomainId>>, tally: &Tally) -> bool {
        let required = self.required_level().and_then(|level| self.domains.depth_of(level)).unwrap_or(0);
        let open = leaves.map(|leaf| leaf.filter(|leaf| tally.room_in(*leaf, &Berths::new()) > 0));
        let domains = open.map(|leaf| Some(self.domains.above(leaf?, required))).collect::<Option<Vec<_>>>();
        domains.is_some_and(|all| all.iter().all(|it| *it == all[0]))
    }

    fn required_level(self) -> Option<&'a Name> {
        if let Extent::Required(level) = self.party().extent { Some(level) } else { None }
    }

    fn leads(self, workers: Self) -> bool {
        let is_grouped = self.pod_set.group().is_some() && self.pod_set.group() == workers.pod_set.group();
        is_grouped && self.count == 1 && self.domains.flavor == workers.domains.flavor
    }
}

impl<'a> Plan<'a> {
    /// The two pod sets of a group are seated together, when the first of them has its turn.
    pub fn make(mut left: Vec<Pods<'a>>, view: View) -> Result<Self, Failure<'a>> {
        let mut plan = Self { view, seated: Vec::new() };
        while !left.is_empty() {
            let next = left.remove(0);
            match left.iter().position(|it| it.leads(next) || next.leads(*it)).map(|index| left.remove(index))
            {
                Some(leader) if leader.leads(next) => plan.seat_group(leader, next)?,
                Some(workers) => plan.seat_group(next, workers)?,
                None => plan.seat(next)?,
            }
        }
        Ok(plan)
    }

    /// Whether there is a plan. That is much cheaper to ask, since the last pod set need not be seated.
    pub fn check(mut all: Vec<Pods<'a>>, view: View) -> Result<(), Failure<'a>> {
        let last = all.pop_if(|pods| pods.pod_set.group().is_none());
        let plan = Self::make(all, view)?;
        let Some(pods) = last else { return Ok(()) };
        let room = pods.tally(view, &plan.taken()).most(pods.party());
        if room < pods.count.into() { Err(Failure { pods, room, view, has_leader: false }) } else { Ok(()) }
    }

    pub fn into_place(self) -> Place {
        Place::on_nodes(self.seated)
    }

    fn taken(&self) -> Berths {
        let mut taken = Berths::new();
        self.seated.iter().for_each(|(seating, pod_set)| seating.count(pod_set, &mut taken));
        taken
    }

    fn seat(&mut self, pods: Pods<'a>) -> Result<(), Failure<'a>> {
        let (tally, view) = (pods.tally(self.view, &self.taken()), self.view);
        let failure = || Failure { pods, room: tally.most(pods.party()), view, has_leader: false };
        let anywhere = tally.choose(pods.party()).ok_or_else(failure)?;
        self.record(pods, &self.on_preferred_nodes(pods).unwrap_or(anywhere));
        Ok(())
    }

    /// Treats each preference as a requirement, unless the pods would then have no room.
    fn on_preferred_nodes(&self, pods: Pods) -> Option<Shares> {
        pods.pod_set.preferred_nodes.first()?;
        let (mut narrowed, mut best, taken) = (pods.pod_set.clone(), None, self.taken());
        for preference in &pods.pod_set.preferred_nodes {
            let required = narrowed.node_selector.len();
            narrowed.node_selector.extend_from_slice(preference);
            match (Pods { pod_set: &narrowed, ..pods }).tally(self.view, &taken).choose(pods.party()) {
                Some(shares) => best = Some(shares),
                None => narrowed.node_selector.truncate(required),
            }
        }
        best
    }

    /// The leader goes where it leaves room for all the workers, and on one of their own nodes if it can.
    fn seat_group(&mut self, leader: Pods<'a>, workers: Pods<'a>) -> Result<(), Failure<'a>> {
        let (taken, party, view) = (self.taken(), workers.party(), self.view);
        let [for_leader, for_workers] = [leader, workers].map(|pods| pods.tally(view, &taken));
        let leaves_room = |domain, leaf| {
            let mut with_leader = Berths::new();
            leader.seating(&[(leaf, 1)]).count(leader.pod_set, &mut with_leader);
            with_leader.iter_mut().for_each(|(berth, amount)| *amount += taken.get(berth).unwrap_or(&0));
            for_workers.capacity_if(domain, (leaf, for_workers.room_in(leaf, &with_leader))) >= party.count
        };
        let found = for_workers.candidates(party).find_map(|domain| {
            let near = for_workers.fill(domain, party).into_iter().map(|(leaf, _)| leaf);
            let mut leaves = near.chain(for_leader.under(domain, workers.domains.levels.len()));
            Some((domain, leaves.find(|leaf| for_leader.capacity(*leaf) > 0 && leaves_room(domain, *leaf))?))
        });
        let Some((domain, leaf)) = found else {
            return Err(match for_leader.capacity(ROOT) {
                0 => Failure { pods: leader, room: 0, view, has_leader: false },
                _ => {
                    let room = for_workers.most(party).min(party.count - 1);
                    Failure { pods: workers, room, view, has_leader: true }
                }
            });
        };
        self.record(leader, &vec![(leaf, 1)]);
        self.record(workers, &workers.tally(view, &self.taken()).fill(domain, party));
        Ok(())
    }

    fn record(&mut self, pods: Pods<'a>, shares: &Shares) {
        self.seated.push((pods.seating(shares), pods.pod_set));
    }
}

impl Failure<'_> {
    pub fn cramped(&self) -> Cramped {
        let (party, domains) = (self.pods.party(), self.pods.domains);
        let unlabelled = domains.unlabelled.first_key_value();
        Cramped {
            level: self.pods.required_level().cloned(),
            slice: party.slices.first().cloned(),
            needed: self.pods.count,
            room: self.room.try_into().unwrap_or(u32::MAX),
            has_leader: self.has_leader,
            is_lasting: self.view == View::Bare,
            closed: domains.closed.first().map(|node| (node.clone(), domains.closed.len())),
            has_nodes: domains.all.iter().any(|it| it.nodes > 0),
            closest: (self.view == View::Bare && self.room == 0).then(|| self.closest_node()).flatten(),
            unlabelled: unlabelled
                .map(|(node, level)| (node.clone(), level.clone(), domains.unlabelled.len())),
        }
    }

    /// What is wrong with the leaf that comes closest to holding one pod, unless one does.
    fn closest_node(&self) -> Option<Misfit> {
        let (tally, Pods { pod_set, domains, .. }) = (self.pods.tally(View::Bare, &Berths::new()), self.pods);
        let takes: Vec<_> = pod_set.takes().map(|(name, each)| (domains.column(&name), name, each)).collect();
        let too_small = |leaf: DomainId| {
            takes.iter().find_map(|(column, resource, needed)| {
                let most = column.map_or(0, |it| domains.stock(leaf, it).allocatable);
                (*needed > most).then(|| Misfit::TooLarge {
                    resource: resource.clone(),
                    needed: *needed,
                    most,
                })
            })
        };
        let leaves = (0..domains.all.len()).filter(|it| domains.all[*it].nodes > 0);
        let misfits = leaves.map(|leaf| tally.bar(leaf).or_else(|| too_small(leaf)));
        misfits.collect::<Option<Vec<_>>>()?.into_iter().max_by_key(Misfit::closeness)
    }
}
