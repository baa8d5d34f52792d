//! What a booking keeps from later workloads, and from which.

use std::sync::Arc;

use crate::holders::Footprint;
use crate::ledger::Ledger;
use crate::lines::Rank;
use crate::quota::NodeId;
use crate::set_aside::{SetAside, Subject};
use crate::victims::Victim;
use crate::{Amount, Instant};

/// It holds only for the state in which it was worked out.
#[derive(PartialEq)]
pub struct Claim {
    pub queue: NodeId,
    pub rank: Rank,
    pub starts_by: Option<Instant>,
    /// When the booked workload will have ended in its turn.
    pub ends_by: Option<Instant>,
    pub footprint: Arc<Footprint>,
    pub aside: SetAside,
    /// It would not fit on its worker even if every workload of ours had left.
    pub is_shut_out: bool,
}

impl Claim {
    /// Whether a workload that ends then has left when the booking begins.
    pub fn begins_after(&self, ends_by: Option<Instant>) -> bool {
        !self.aside.binds(Subject { ends_by, ..Subject::default() })
    }

    /// Whether a workload of this queue and rank is the booked one, or comes before it in their line.
    pub fn yields_to(&self, queue: NodeId, rank: &Rank) -> bool {
        queue == self.queue && *rank <= self.rank
    }

    /// Whether a preemptor takes no more than is to spare, and what its victims free that the booking does
    /// not count on. One with no start counts on everyone. Setting the claim aside before victims are chosen
    /// would evict them for the booking.
    pub fn bears(&self, queue: NodeId, taken: &Footprint, victims: &[Victim], ledger: &mut Ledger) -> bool {
        let meet = |other| ledger.quota().meet(self.queue, other);
        let is_relief = |victim: &&Victim| {
            let stays = self.starts_by.is_some() && !self.begins_after(victim.holder.tenure.ends_by());
            stays && meet(victim.node) >= meet(queue)
        };
        let freed: Vec<_> = victims.iter().filter(is_relief).map(|victim| &victim.holder.footprint).collect();

        let Footprint { usage: booked, place: booked_place, .. } = &*self.footprint;
        let is_rival = meet(queue).is_some();
        let usage = taken.usage.map(|slot, amount| match is_rival && booked.has(slot) {
            true => amount - freed.iter().map(|it| it.usage.get(slot)).sum::<Amount>(),
            false => 0,
        });
        let mut place = taken.place.net(freed.iter().map(|it| (-1, &it.place)));
        place
            .berths
            .retain(|it, _| place.cluster == booked_place.cluster && booked_place.berths.contains_key(it));
        let net = Footprint { usage, place, pod_sets: Vec::new() };
        ledger.with_set_asides([&self.aside], |ledger| ledger.is_free(queue, &net))
    }
}
