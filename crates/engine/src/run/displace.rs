//! Choosing the guests that have to leave, so that the owners' promises can be kept.

use std::sync::Arc;

use foldhash::HashSet;

use super::Run;
use super::promise::Promise;
use crate::Name;
use crate::event::Grounds;
use crate::holders::{Footprint, Holder, Holders};
use crate::holds::Hold;
use crate::ledger::Ledger;
use crate::quota::NodeId;
use crate::room::Room;
use crate::set_aside::{Binds, Charge, SetAside};
use crate::victims::{Pool, Role, Victim, give_back, lift_all};

/// The guests of one queue on one worker, or here.
pub struct Crowd {
    pub queue: Name,
    pub node: NodeId,
    pub sum: Arc<Footprint>,
}

impl Crowd {
    pub fn set_aside(&self) -> SetAside {
        SetAside { charge: Charge::Usage(self.node, self.sum.clone()), binds: Binds::OpportunisticOrGated }
    }

    fn has(&self, holder: &Holder) -> bool {
        holder.queue == self.queue && holder.footprint.place.cluster == self.sum.place.cluster
    }
}

/// For one promise.
struct Displacement<'a> {
    queue: NodeId,
    wanted: &'a Footprint,
    crowds: &'a [Crowd],
    holders: &'a Holders,
}

impl Run<'_> {
    pub(super) fn displace_guests(&mut self) {
        let waived = std::mem::take(&mut self.future.waived);
        if waived.is_empty() || self.future.promises.is_empty() {
            return;
        }
        let mut promises = std::mem::take(&mut self.future.promises);
        self.ledger.assume_terminated(true);
        self.ledger.set_aside(&waived);
        for promise in promises.values_mut() {
            self.ledger.lift(promise.queue.node, &promise.holder.footprint);
            promise.displaced.retain(|guest| self.holders.get(&guest.holder.workload).is_some());
            lift_all(&promise.displaced, &mut self.ledger);
            promise.displaced.iter().for_each(|guest| self.remove_holder(&guest.holder));
        }
        for promise in promises.values_mut() {
            if !promise.head.shape.preemption_gated {
                self.clear_for(promise);
            }
            self.ledger.take(promise.queue.node, &promise.holder.footprint);
        }
        self.future.promises = promises;
    }

    /// Those of the guests that a hold awaits which can still be counted on.
    pub(super) fn still_displaced(&self, hold: &Hold) -> Vec<Victim> {
        let victim = |(name, role): (&Name, Role)| {
            let holder = self.holders.get(name).filter(|it| it.tenure.leaving && !it.tenure.overdue)?;
            Some(Victim {
                holder: holder.clone(),
                node: self.crowds.iter().find(|it| it.has(holder))?.node,
                role,
            })
        };
        hold.roles().filter_map(victim).collect()
    }

    fn clear_for(&mut self, promise: &mut Promise) {
        let (queue, wanted) = (promise.queue.node, &*promise.holder.footprint);
        let displacement = Displacement { queue, wanted, crowds: &self.crowds, holders: self.holders };
        for guest in displacement.victims(&mut self.ledger) {
            self.remove_holder(&guest.holder);
            self.sentence(&guest, promise);
            promise.displaced.push(guest);
            promise.has_preempted = true;
        }
    }
}

impl<'a> Displacement<'a> {
    /// It leaves them lifted.
    fn victims(&self, ledger: &mut Ledger) -> Vec<Victim> {
        let fits = |ledger: &Ledger| ledger.is_free(self.queue, self.wanted);
        let (start, mut victims, mut candidates) = (ledger.mark(), Vec::new(), self.candidates());
        let mut seen = HashSet::default();
        while !fits(ledger) {
            let Some(guest) = candidates.next() else {
                ledger.rewind(start);
                return Vec::new();
            };
            if self.is_in_the_way(&guest, ledger) && seen.insert(guest.holder.workload.clone()) {
                ledger.lift(guest.node, &guest.holder.footprint);
                victims.push(guest);
            }
        }
        give_back(victims, ledger, fits)
    }

    /// Those that are leaving anyway come first, and last if they are late. In between, those on the owner's own
    /// worker come before the others, and the youngest before the older.
    fn candidates(&self) -> impl Iterator<Item = Victim> {
        let leaving = move |overdue: bool| {
            let all = self.holders.leaving().filter(move |it| it.tenure.overdue == overdue);
            all.filter_map(|holder| {
                Some(Victim {
                    holder: holder.clone(),
                    node: self.crowds.iter().find(|crowd| crowd.has(holder))?.node,
                    role: Role::StandIn,
                })
            })
        };
        leaving(false)
            .chain([true, false].into_iter().flat_map(|is_near| self.staying(is_near)))
            .chain(leaving(true))
    }

    fn staying(&self, is_near: bool) -> impl Iterator<Item = Victim> {
        let is_there = |crowd: &&Crowd| (crowd.sum.place.cluster == self.wanted.place.cluster) == is_near;
        let pool = |crowd: &'a Crowd| {
            Pool::new(
                crowd.node,
                self.holders.of(&crowd.queue).filter(|it| crowd.has(it) && !it.tenure.leaving),
            )
        };
        let mut pools: Vec<_> = self.crowds.iter().filter(is_there).map(pool).collect();
        std::iter::from_fn(move || {
            let (_, pool) =
                pools.iter_mut().filter_map(|it| Some((it.seniority()?, it))).min_by(|a, b| a.0.cmp(&b.0))?;
            pool.next().map(|holder| pool.victim(holder, Grounds::Opportunistic))
        })
    }

    /// Whether it has any of what is still lacking.
    fn is_in_the_way(&self, Victim { holder, node, .. }: &Victim, ledger: &Ledger) -> bool {
        let (quota, Footprint { usage, place, .. }, its) = (ledger.quota(), self.wanted, &holder.footprint);
        let has_quota = quota.root(*node) == quota.root(self.queue)
            && usage
                .iter()
                .any(|(slot, amount)| its.usage.get(slot) > 0 && amount > quota.free(self.queue, slot));
        let has_room = its.place.cluster == place.cluster
            && its.place.berths.keys().any(|berth| place.berths.contains_key(berth))
            && !ledger.room().is_free(place);
        has_quota || has_room
    }
}
