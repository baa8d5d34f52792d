//! Worker clusters as room. Each takes whole workloads, and is chosen by filter, score and select.

use std::collections::BTreeSet;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::cluster::Cluster;
use super::prospect::Prospect;
use super::rations::Rations;
use super::score::{Candidate, Standing};
use super::{Demand, Place, Room, Site};
use crate::event::Offer;
use crate::fleet::{Berths, ClusterSpec, FleetSpec, Insight};
use crate::holders::Footprint;
use crate::why::{Misfit, Refusal, Unavailable, Why};
use crate::workload::{Shape, pod_count};
use crate::{Instant, Name, bounded};

#[derive(Clone, Default)]
pub struct Clusters {
    /// In the order of their names.
    by_name: IndexMap<Name, Cluster, RandomState>,
    /// Stands for any of which nothing is known.
    unknown: Cluster,
    now: Instant,
}

/// What is learnt about them.
impl Clusters {
    /// Says whether that is news.
    pub fn describe(&mut self, name: &Name, spec: ClusterSpec) -> bool {
        let cluster = self.named(name);
        let is_unchanged = |shape: &Shape| {
            let [before, now] =
                [&cluster.spec, &spec].map(|it| (it.connected, it.insight.queue_of(&shape.local_queue)));
            before == now
        };
        cluster.rations.retain(is_unchanged);
        cluster.node_verdicts.get_mut().clear();
        cluster.racks.take();
        std::mem::replace(&mut cluster.spec, spec) != cluster.spec
    }

    /// Says whether that is news.
    pub fn set_others(&mut self, name: &Name, mut others: Berths) -> bool {
        others.values_mut().for_each(|amount| *amount = bounded(*amount));
        others.retain(|_, amount| *amount > 0);
        let cluster = self.named(name);
        let before = cluster.occupancy.others();
        if before.iter().any(|(berth, before)| others.get(berth).unwrap_or(&0) < before) {
            cluster.rations.freed();
        }
        for berth in before.keys().chain(others.keys()) {
            cluster.occupancy.change(berth, |taken| taken.others = others.get(berth).copied().unwrap_or(0));
        }
        before != others
    }

    pub fn refused(&mut self, Offer { cluster, shape, trial, .. }: Offer, refusal: Refusal, at: Instant) {
        let workers = self.by_name.len();
        self.rations(&cluster).refused(shape, trial, refusal, workers, at);
    }

    pub fn rations(&mut self, name: &Name) -> &mut Rations {
        &mut self.named(name).rations
    }

    /// Renews the rations whose pause is over, and returns their shapes.
    pub fn renew(&mut self, now: Instant, wanted: impl Fn(&Shape) -> bool) -> Vec<Shape> {
        self.now = now;
        let workers = self.by_name.len();
        self.by_name.values_mut().flat_map(|cluster| cluster.rations.renew(workers, now, &wanted)).collect()
    }

    pub fn next_renewal(&self) -> Option<Instant> {
        self.by_name.values().filter_map(|cluster| cluster.rations.next_renewal()).min()
    }

    pub fn connected(&self) -> BTreeSet<Name> {
        self.by_name
            .iter()
            .filter(|(_, cluster)| cluster.spec.connected)
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Cluster)> {
        self.by_name.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Cluster> {
        self.by_name.get(name)
    }

    fn named(&mut self, name: &Name) -> &mut Cluster {
        let known = self.by_name.get_index_of(name);
        let index = known.unwrap_or_else(|| self.by_name.insert_sorted(name.clone(), Cluster::default()).0);
        &mut self.by_name[index]
    }

    fn spend(&mut self, shape: &Shape, place: &Place, offers: i64) {
        let now = self.now;
        if let Some(cluster) = &place.cluster {
            self.rations(cluster).spend(shape, place.trial, offers, now);
        }
    }
}

/// Choosing among them.
impl Clusters {
    fn candidates<'a>(&'a self, fleet: &'a FleetSpec) -> impl Iterator<Item = Candidate<'a>> {
        let among_tainted = fleet.members.iter().any(|member| !member.soft_taints.is_empty());
        fleet.members.iter().enumerate().map(move |(position, member)| {
            let cluster = self.by_name.get(&member.name).unwrap_or(&self.unknown);
            Candidate { fleet, position, member, cluster, among_tainted }
        })
    }

    /// Those that could hold it once they had room, in the fleet's order.
    pub fn bidders(&self, fleet: &FleetSpec, shape: &Shape) -> Vec<Name> {
        let able = self.candidates(fleet).filter(|each| each.may_bid(shape).is_ok());
        able.map(|each| each.member.name.clone()).collect()
    }

    /// Each of the fleet's workers, with why it would be passed over now.
    pub fn verdicts(&self, fleet: &FleetSpec, shape: &Shape) -> Vec<(Name, Option<Unavailable>)> {
        let fault =
            |it: &Candidate| if fleet.by_bidding { it.may_bid(shape).err() } else { it.offer(shape).err() };
        self.candidates(fleet).map(|each| (each.member.name.clone(), fault(&each))).collect()
    }

    /// The best of the workers of which `judge` approves.
    fn select<'a, T>(
        &'a self,
        fleet: &'a FleetSpec,
        judge: impl Fn(&Candidate<'a>) -> Result<(Standing, T), Unavailable>,
    ) -> Result<(Candidate<'a>, T), Why> {
        let (mut best, mut failed) = (None::<(Standing, _)>, Vec::new());
        for candidate in self.candidates(fleet) {
            match judge(&candidate) {
                Ok((standing, _)) if best.as_ref().is_some_and(|(to_beat, _)| *to_beat <= standing) => {}
                Ok((standing, found)) => best = Some((standing, (candidate, found))),
                Err(why) => failed.push((candidate.member.name.clone(), why)),
            }
        }
        best.map(|(_, best)| best).ok_or(Why::NoWorker(failed))
    }
}

impl<'a> Candidate<'a> {
    fn filter(&self, shape: &Shape) -> Result<(), Unavailable> {
        self.cluster.screen(self.fleet, self.member, shape)?;
        if self.member.ignores_nodes { Ok(()) } else { self.cluster.check_nodes(shape) }
    }

    /// What it would be like if it were not full.
    fn outlook(&self, shape: &Shape) -> Result<Prospect<'a>, Unavailable> {
        self.filter(shape)?;
        match self.cluster.prospect(shape) {
            Err(Unavailable::NoFlavor(_, Misfit::Short { .. })) => Ok(Prospect::unknown(false)),
            other => other,
        }
    }

    fn may_bid(&self, shape: &Shape) -> Result<Standing, Unavailable> {
        let prospect = self.outlook(shape)?;
        Ok(self.standing(shape, &prospect, self.cluster.rations.allows(shape, false)?))
    }

    fn offer(&self, shape: &Shape) -> Result<(Standing, Prospect<'a>), Unavailable> {
        self.filter(shape)?;
        // A lasting refusal says more than its being full.
        self.cluster
            .rations
            .allows(shape, false)
            .or_else(|why| if why.is_crowding() { Ok(None) } else { Err(why) })?;
        let prospect = self.cluster.prospect(shape)?;
        let refusal = self.cluster.rations.allows(shape, prospect.trial)?;
        Ok((self.standing(shape, &prospect, refusal), prospect))
    }

    /// Its nodes and its rations were looked at when the site was chosen.
    fn at_site(&self, shape: &Shape, site: &Site) -> Option<Place> {
        self.cluster.screen(self.fleet, self.member, shape).ok()?;
        let prospect = self.cluster.prospect(shape).ok()?;
        (site.trial || !prospect.trial).then(|| self.place(shape, prospect))
    }

    fn place(&self, shape: &Shape, prospect: Prospect) -> Place {
        let family = shape.wishes().spread.as_ref().map(|spread| spread.family.clone());
        let (berths, trial) = (prospect.berths(), prospect.trial);
        Place { cluster: Some(self.member.name.clone()), berths, trial, family, seatings: Vec::new() }
    }

    /// As one that is sure to have room once others have left, and as one that only may.
    fn sites(&self, shape: &Shape) -> [Option<(Standing, Site)>; 2] {
        let Ok(prospect) = self.outlook(shape) else { return [None, None] };
        let is_seen = matches!(self.cluster.spec.insight, Insight::Seen(_));
        [false, true].map(|trial| {
            let refusal = self
                .cluster
                .rations
                .allows(shape, trial)
                .ok()
                .filter(|_| is_seen || trial == prospect.trial)?;
            Some((
                self.standing(shape, &prospect, refusal),
                Site { cluster: self.member.name.clone(), trial },
            ))
        })
    }
}

impl Room for Clusters {
    fn find(&self, Demand { queue, shape, site, .. }: Demand) -> Result<Place, Why> {
        match (&queue.fleet, site) {
            (None, _) => Ok(Place::default()),
            (Some(fleet), _) if fleet.by_bidding => {
                self.select(fleet, |each| Ok((each.may_bid(shape)?, ()))).map(|_| Place::default())
            }
            (Some(fleet), None) => self
                .select(fleet, |each| each.offer(shape))
                .map(|(best, prospect)| best.place(shape, prospect)),
            (Some(fleet), Some(site)) => {
                let there = self.candidates(fleet).find(|each| each.member.name == site.cluster);
                there.and_then(|there| there.at_site(shape, site)).ok_or(Why::NoWorker(Vec::new()))
            }
        }
    }

    fn is_free(&self, place: &Place) -> bool {
        let cluster = place.cluster.as_ref().and_then(|name| self.by_name.get(name));
        place.trial || cluster.is_none_or(|cluster| cluster.has_free(&place.berths))
    }

    fn is_long_shot(&self, shape: &Shape, place: &Place) -> bool {
        let cluster = place.cluster.as_ref().and_then(|name| self.by_name.get(name)).filter(|_| place.trial);
        cluster.is_some_and(|cluster| matches!(cluster.rations.allows(shape, true), Ok(Some(_))))
    }

    fn sites(&self, Demand { queue, shape, .. }: Demand) -> Option<Vec<Site>> {
        let fleet = queue.fleet.as_ref().filter(|fleet| !fleet.by_bidding)?;
        let mut sites: Vec<_> = self.candidates(fleet).flat_map(|each| each.sites(shape)).flatten().collect();
        sites.sort_by_key(|(standing, site)| (site.trial, *standing));
        Some(sites.into_iter().map(|(_, site)| site).collect())
    }

    fn could_hold(&self, Demand { queue, shape, .. }: Demand) -> bool {
        let has_it = |fleet: &FleetSpec, each: Candidate| match fleet.by_bidding {
            true => each.may_bid(shape).is_ok(),
            false => each.sites(shape).iter().any(Option::is_some),
        };
        queue.fleet.as_ref().is_none_or(|fleet| self.candidates(fleet).any(|each| has_it(fleet, each)))
    }

    fn scarce(&self, Demand { shape, site, .. }: Demand) -> Vec<Name> {
        let queue = site.and_then(|site| self.by_name.get(&site.cluster)?.queue(shape).ok()?);
        queue.map(|queue| queue.scarce(shape)).unwrap_or_default()
    }

    fn granted(&mut self, shape: &Shape, place: &Place) {
        self.spend(shape, place, 1);
    }

    fn withdrawn(&mut self, shape: &Shape, place: &Place) {
        self.spend(shape, place, -1);
    }

    fn set_aside(&mut self, place: &Place) {
        if let Some(cluster) = place.cluster.as_ref().and_then(|name| self.by_name.get_mut(name)) {
            for (berth, amount) in &place.berths {
                cluster
                    .occupancy
                    .change(berth, |taken| taken.aside = taken.aside.max(Some(bounded(*amount))));
            }
        }
    }

    fn clear_aside(&mut self, place: &Place) {
        if let Some(cluster) = place.cluster.as_ref().and_then(|name| self.by_name.get_mut(name)) {
            place.berths.keys().for_each(|berth| cluster.occupancy.change(berth, |taken| taken.aside = None));
        }
    }

    fn occupy(&mut self, Footprint { place, pod_sets, .. }: &Footprint) {
        if let Some(cluster) = place.cluster.as_ref().map(|name| self.named(name)) {
            cluster.pods += pod_count(pod_sets);
            cluster.count(&place.berths, 1);
            place.family.iter().for_each(|family| cluster.count_member(family, 1));
        }
    }

    fn vacate(&mut self, Footprint { place, pod_sets, .. }: &Footprint) {
        if let Some(cluster) = place.cluster.as_ref().map(|name| self.named(name)) {
            cluster.pods -= pod_count(pod_sets);
            cluster.count(&place.berths, -1);
            place.family.iter().for_each(|family| cluster.count_member(family, -1));
        }
    }
}
