//! Chooses the workloads to evict, so that an advance reservation's quota and capacity are free at its start.
//!
//! Each victim is evicted as late as its grace period allows. The victims are chosen afresh at every decision until
//! then, so a workload that ends early saves another.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{AdvanceReservation, EVICTION_MARGIN_MILLIS, ReservationObstacle};
use crate::config::Config;
use crate::ledger::Ledger;
use crate::preemption::{Role, Victim, eviction_order, fill_back, frees_what_lacks, remove_all};
use crate::quota::VertexId;
use crate::workloads::{Footprint, ReservedInfo, ReservedWorkloads};
use crate::{Instant, Name, Placement, PreemptionReason};

/// How long before a start the first victims are looked for. A longer grace period is not waited for.
const MAX_NOTICE_MILLIS: i64 = 15 * 60_000 + EVICTION_MARGIN_MILLIS;

type MayEvict<'a> = &'a dyn Fn(&Victim, &Ledger) -> bool;

#[derive(Default)]
pub struct Clearing {
    /// The workloads to evict now, each with the reservation and the reason.
    pub victims: BTreeMap<Name, (Name, PreemptionReason)>,
    /// The reservations whose windows have begun and that are not free.
    pub obstacles: BTreeMap<Name, ReservationObstacle>,
    /// When the next victim is due, or has to be looked for.
    pub wake_at: Option<Instant>,
}

pub fn clear(config: &Config, reserved: &ReservedWorkloads, ledger: &mut Ledger, now: Instant) -> Clearing {
    let mut clearing = Clearing::default();
    for &at in [now].iter().chain(config.advance.starts()) {
        let first_notice = at.after(-MAX_NOTICE_MILLIS);
        if now < first_notice {
            clearing.wake_by(first_notice);
            break;
        }
        if config.advance.at(at).next().is_some() {
            ledger.with_rollback(|ledger| Search { config, reserved, at, now }.run(&mut clearing, ledger));
        }
    }
    clearing
}

impl Clearing {
    fn wake_by(&mut self, time: Instant) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }
}

/// The search for the victims of all the reservations that have a window at one time.
#[derive(Clone, Copy)]
struct Search<'a> {
    config: &'a Config,
    reserved: &'a ReservedWorkloads,
    at: Instant,
    now: Instant,
}

impl Search<'_> {
    fn run(self, clearing: &mut Clearing, ledger: &mut Ledger) {
        if self.at == self.now {
            ledger.with_rollback(|ledger| self.note_occupied(clearing, ledger));
        }
        for (queue, footprint) in self.reserved.ending_by(self.at) {
            self.config.queue(queue).into_iter().for_each(|queue| ledger.remove(queue.vertex, footprint));
        }
        let stopping = self.reserved.evicted().filter(|it| self.can_be_stopped(it, ledger));
        let earlier = clearing.victims.keys().filter_map(|name| self.reserved.get(name));
        let gone = Vec::from_iter(stopping.chain(earlier).filter_map(|it| self.as_victim(it)));
        let mut gone = BTreeMap::from_iter(gone.into_iter().map(|it| (it.workload.name.clone(), it)));
        remove_all(gone.values(), ledger);
        for reservation in self.config.advance.at(self.at) {
            let (victims, is_free) = self.victims(reservation, &gone, ledger);
            if !is_free && self.at == self.now {
                clearing.obstacles.insert(reservation.name.clone(), ReservationObstacle::NotEvictable);
            }
            for victim in victims {
                self.schedule(&victim.workload, reservation, clearing);
                gone.insert(victim.workload.name.clone(), victim);
            }
        }
    }

    fn note_occupied(self, clearing: &mut Clearing, ledger: &mut Ledger) {
        for reservation in self.config.advance.at(self.now) {
            let is_free = match reservation.scope {
                Some((vertex, _)) => {
                    let unused =
                        reservation.unused(|_| true, (self.reserved, ledger.capacity(), self.config));
                    let is_free = ledger.is_free(vertex, &unused);
                    ledger.add(vertex, &unused);
                    is_free
                }
                None => reservation.maintenance().is_none_or(|cluster| ledger.capacity().is_vacant(cluster)),
            };
            clearing
                .obstacles
                .extend((!is_free).then(|| (reservation.name.clone(), ReservationObstacle::Stopping)));
        }
    }

    fn schedule(self, victim: &ReservedInfo, reservation: &AdvanceReservation, clearing: &mut Clearing) {
        let due = self.at.after(-victim.state.grace_millis - EVICTION_MARGIN_MILLIS);
        let reason = reservation
            .maintenance()
            .map_or(PreemptionReason::AdvanceReservation, |_| PreemptionReason::Maintenance);
        if self.now < due {
            clearing.wake_by(due);
        } else {
            clearing.victims.insert(victim.name.clone(), (reservation.name.clone(), reason));
        }
    }

    fn runs_then(self, workload: &ReservedInfo) -> bool {
        self.at == self.now || workload.outlasts(self.at)
    }

    fn can_be_stopped(self, workload: &ReservedInfo, ledger: &Ledger) -> bool {
        ledger.capacity().is_reachable(&workload.footprint.placement)
    }

    /// Returns `None` for a workload that its time limit will have ended.
    fn as_victim(self, workload: &Arc<ReservedInfo>) -> Option<Victim> {
        let queue = self.config.queue(&workload.queue).filter(|_| self.runs_then(workload))?;
        Some(Victim::new(workload, queue.vertex, Role::Substitute))
    }

    /// Returns the workloads that could be evicted, the opportunistic ones first, and then in eviction order.
    fn candidates(self, gone: &BTreeMap<Name, Victim>, ledger: &Ledger) -> Vec<Victim> {
        let is_member =
            |it: &ReservedInfo| self.config.advance.active(it.terms.reservation.as_ref(), self.at).is_some();
        let all = self.reserved.all().filter(|it| !it.state.evicted && !gone.contains_key(&it.name));
        let all = all.filter(|it| !is_member(it) && self.can_be_stopped(it, ledger));
        let mut candidates = Vec::from_iter(all.filter_map(|workload| self.as_victim(workload)));
        candidates.sort_by_cached_key(|it| {
            (!self.reserved.is_opportunistic(&it.workload), eviction_order(&it.workload))
        });
        candidates
    }

    /// Returns a reservation's victims, and whether they free all of it. Leaves the victims out of the ledger, and the
    /// reservation in it.
    fn victims(
        self,
        reservation: &AdvanceReservation,
        gone: &BTreeMap<Name, Victim>,
        ledger: &mut Ledger,
    ) -> (Vec<Victim>, bool) {
        let Some((vertex, _)) = reservation.scope else {
            return self.on_worker(reservation, gone, ledger);
        };
        let stays = |member: &ReservedInfo| self.runs_then(member) && !gone.contains_key(&member.name);
        let unused = reservation.unused(stays, (self.reserved, ledger.capacity(), self.config));
        let found = self.freeing(vertex, &unused, gone, ledger);
        let is_free = found.is_some();
        // If the worker cannot be freed, the members can at least have the quota.
        let quota = || Footprint { placement: Placement::default(), ..Footprint::clone(&unused) };
        let victims = found.or_else(|| self.freeing(vertex, &quota(), gone, ledger)).unwrap_or_default();
        ledger.add(vertex, &unused);
        (victims, is_free)
    }

    fn on_worker(
        self,
        maintenance: &AdvanceReservation,
        gone: &BTreeMap<Name, Victim>,
        ledger: &mut Ledger,
    ) -> (Vec<Victim>, bool) {
        let Some(cluster) = maintenance.maintenance().filter(|it| !ledger.capacity().is_vacant(it)) else {
            return (Vec::new(), true);
        };
        let there = self.reserved.all().filter(|it| it.footprint.placement.cluster.as_ref() == Some(cluster));
        let there = there.filter(|it| !it.state.evicted && !gone.contains_key(&it.name));
        let victims = Vec::from_iter(
            there.filter(|it| self.can_be_stopped(it, ledger)).filter_map(|it| self.as_victim(it)),
        );
        remove_all(&victims, ledger);
        (victims, ledger.capacity().is_vacant(cluster))
    }

    /// Returns a minimal set of victims that frees a footprint, and leaves them out of the ledger. The reservation's
    /// own queues give way while they would have to borrow, and then other queues give back what they have borrowed.
    fn freeing(
        self,
        vertex: VertexId,
        wanted: &Footprint,
        gone: &BTreeMap<Name, Victim>,
        ledger: &mut Ledger,
    ) -> Option<Vec<Victim>> {
        let fits = |ledger: &Ledger| ledger.is_free(vertex, wanted);
        if fits(ledger) {
            return Some(Vec::new());
        }
        let is_inside =
            |it: &Victim, ledger: &Ledger| ledger.quota().path(it.queue).any(|above| above == vertex);
        let is_owned = |ledger: &Ledger| {
            wanted.usage.iter().all(|(fr, it)| ledger.quota().account(vertex, fr).covers(it))
        };
        let borrows = |it: &Victim, ledger: &Ledger| {
            wanted.usage.keys().any(|fr| ledger.quota().account(it.queue, fr).is_borrowing())
        };
        let is_on_worker = |it: &Victim| {
            wanted.placement.cluster.is_some()
                && it.workload.footprint.placement.cluster == wanted.placement.cluster
        };
        let rounds: [MayEvict; 4] = [
            &|it, _| self.reserved.is_opportunistic(&it.workload),
            &|it, ledger| is_inside(it, ledger) && !is_owned(ledger),
            &|it, ledger| !is_inside(it, ledger) && borrows(it, ledger),
            &|it, ledger| {
                is_inside(it, ledger) || is_on_worker(it) && !ledger.capacity().is_free(&wanted.placement)
            },
        ];
        let (start, mut candidates, mut victims) = (ledger.mark(), self.candidates(gone, ledger), Vec::new());
        for may_evict in rounds {
            victims.extend(candidates.extract_if(.., |candidate| {
                let is_taken =
                    may_evict(candidate, ledger) && frees_what_lacks(candidate, vertex, wanted, ledger);
                remove_all(is_taken.then_some(&*candidate), ledger);
                is_taken
            }));
            if fits(ledger) {
                return Some(fill_back(victims, ledger, fits));
            }
        }
        ledger.rewind(start);
        None
    }
}
