//! From promises to decisions.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Run;
use super::promise::Promise;
use crate::Amount;
use crate::event::Reservation;
use crate::holders::{Footprint, Holder};
use crate::holds::{Hold, Holds};
use crate::lines::{Rank, Turn};
use crate::proposal::{Mode, Scope};
use crate::quota::{Forest, NodeId};
use crate::room::Place;
use crate::set_aside::{Binds, Charge, SetAside};
use crate::victims::Role;
use crate::workload::pod_count;

/// How long a workload waits for what new victims will free, before it settles for a flavor that is free now.
const PATIENCE_MILLIS: i64 = 2_000;

/// For each strict queue, the first place in its line that has been left waiting.
type Blockers = HashMap<NodeId, (Turn, Rank)>;

pub struct Released {
    pub held: Holds,
    /// Whether one has started in other flavors than it was promised, which leaves those to others.
    pub any_moved: bool,
}

impl<'a> Run<'a> {
    /// Starts each promise that fits the present, and returns holds for the others.
    pub(super) fn release(
        &mut self,
        promises: Vec<Promise<'a>>,
        was_held: impl Fn(&str) -> bool,
    ) -> Released {
        let awaits_guests = promises.iter().any(|promise| !promise.displaced.is_empty());
        let as_promised = self.start_in_turn(promises, claim, |run, promise| {
            let footprint = &promise.holder.footprint;
            run.ledger.is_free(promise.queue.node, footprint).then(|| footprint.place.clone())
        });
        let unstarted = as_promised.len();
        // With all the other promises counted in full, what fits is free both now and in the future.
        let held = self.start_in_turn(
            as_promised,
            |it, _| SetAside {
                charge: Charge::Usage(it.queue.node, it.holder.footprint.clone()),
                binds: Binds::All,
            },
            |run, promise| {
                // Guests must not drive an owner to a flavor or a worker that it likes less.
                if awaits_guests && promise.victims.is_empty() {
                    return None;
                } else if run.future.preemptions.is_empty() || was_held(&promise.holder.workload) {
                    return run.move_to_free_flavors(promise);
                }
                run.set_alarm(promise.queue, run.now.after(PATIENCE_MILLIS));
                None
            },
        );
        let holds = held.iter().map(|promise| (promise.holder.workload.clone(), hold(promise))).collect();
        let any_moved = held.len() < unstarted;
        for promise in held {
            self.back_in_line(promise.queue, promise.head);
        }
        Released { held: holds, any_moved }
    }

    /// Starts those for which a `place` is found while all the others make their `claim`, and returns the
    /// rest.
    fn start_in_turn(
        &mut self,
        promises: Vec<Promise<'a>>,
        claim: impl Fn(&Promise, &Forest) -> SetAside,
        place: impl Fn(&mut Self, &mut Promise<'a>) -> Option<Place>,
    ) -> Vec<Promise<'a>> {
        let claims: Vec<_> = promises.iter().map(|promise| claim(promise, self.ledger.quota())).collect();
        let unclaimed = self.ledger.mark();
        self.ledger.set_aside(&claims);
        let (mut left, mut blockers) = (Vec::new(), Blockers::default());
        for (mut promise, claim) in promises.into_iter().zip(claims) {
            let queue = promise.queue;
            let position = (self.lines.turn(&promise.holder.local_queue), promise.head.rank.clone());
            let has_its_turn = blockers.get(&queue.node).is_none_or(|first| position < *first);
            self.ledger.waive([&claim]);
            if has_its_turn
                && !self.must_wait_for_a_start()
                && let Some(place) = place(self, &mut promise)
            {
                self.start(promise, place);
                continue;
            }
            self.ledger.set_aside([&claim]);
            blockers.extend((queue.spec.strict && has_its_turn).then_some((queue.node, position)));
            left.push(promise);
        }
        self.ledger.rewind(unclaimed);
        left
    }

    /// Draws a promise up afresh, if its queue would now give it as many pods with no victims.
    fn move_to_free_flavors(&mut self, promise: &mut Promise<'a>) -> Option<Place> {
        let proposal = self.propose(promise.queue, &promise.head, Scope::All, &HashSet::default());
        let as_large = pod_count(&proposal.pod_sets) >= pod_count(&promise.holder.footprint.pod_sets);
        let as_sure = |place: &Place| !place.trial || promise.holder.footprint.place.trial;
        (as_large && matches!(proposal.mode, Mode::Fit) && !proposal.awaits_others()).then_some(())?;
        let place = self.fit((promise.queue, &promise.head), &proposal, &[]).filter(as_sure)?;
        *promise = self.draw_up(promise.queue, promise.head.clone(), proposal, place.clone());
        Some(place)
    }

    fn start(&mut self, Promise { queue, head, holder, .. }: Promise, place: Place) {
        let mut holder = Holder { promised: false, ..Arc::unwrap_or_clone(holder) };
        holder.tenure.starting = true;
        Arc::make_mut(&mut holder.footprint).place = place;
        self.ledger.commit(queue.node, &holder.footprint);
        self.ledger.grant(&head.shape, &holder.footprint.place);
        self.outcome.reservations.push(reservation(&holder));
        self.outcome.queues.insert(holder.queue.clone());
        self.outcome.local_queues.insert(holder.local_queue.clone());
        self.add_holder(Arc::new(holder));
    }
}

/// What a preemptor keeps from the others: the part of its usage that its remaining victims will not free.
/// One that displaces guests keeps its room too, or it would wait out one grace period after another.
fn claim(
    Promise { queue, holder, victims, has_preempted, displaced, .. }: &Promise,
    quota: &Forest,
) -> SetAside {
    let (Footprint { usage, place, .. }, leaving) = (&*holder.footprint, || victims.iter().chain(displaced));
    let in_tree = || leaving().filter(|victim| quota.root(victim.node) == quota.root(queue.node));
    let to_come = |slot| in_tree().map(|victim| victim.holder.footprint.usage.get(slot)).sum::<Amount>();
    let usage = has_preempted.then(|| usage.map(|slot, amount| (amount - to_come(slot)).max(0)));
    let place =
        (!displaced.is_empty()).then(|| place.net(leaving().map(|it| (-1, &it.holder.footprint.place))));
    let place = Place { family: None, ..place.unwrap_or_default() };
    SetAside::usage(queue.node, usage.unwrap_or_default(), place, Binds::All)
}

fn hold(Promise { holder, victims, has_preempted, displaced, .. }: &Promise) -> Hold {
    let names = |stand_in: bool| {
        let chosen =
            victims.iter().chain(displaced).filter(|victim| (victim.role == Role::StandIn) == stand_in);
        chosen.map(|victim| victim.holder.workload.clone()).collect()
    };
    let reservation = Some(reservation(holder));
    Hold { reservation, victims: names(false), stand_ins: names(true), has_preempted: *has_preempted }
}

fn reservation(Holder { workload, queue, footprint, .. }: &Holder) -> Reservation {
    let Footprint { pod_sets, place, .. } = &**footprint;
    Reservation {
        workload: workload.clone(),
        queue: queue.clone(),
        pod_sets: pod_sets.clone(),
        place: place.clone(),
    }
}
