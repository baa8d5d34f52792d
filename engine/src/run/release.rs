//! From promises to decisions.

use std::collections::HashSet;
use std::sync::Arc;

use super::Run;
use super::promise::Promise;
use crate::Amount;
use crate::event::{Preemption, Reservation};
use crate::holders::{Footprint, Holder};
use crate::holds::{Hold, Holds};
use crate::room::Place;
use crate::victims::Victim;
use crate::workload::Tenure;

impl<'a> Run<'a> {
    pub(super) fn evict(&mut self, Victim { holder, grounds, .. }: &Victim, preemptor: &Promise) {
        if !holder.tenure.leaving {
            self.outcome.preemptions.push(Preemption {
                victim: holder.workload.clone(),
                preemptor: preemptor.holder.workload.clone(),
                queue: preemptor.queue.name.clone(),
                grounds: *grounds,
            });
        }
        let tenure = Tenure { leaving: true, ..holder.tenure };
        self.add_holder(Arc::new(Holder { tenure, ..Holder::clone(holder) }));
    }

    /// Starts each promise that fits the present, and returns holds for the others.
    pub(super) fn release(&mut self, promises: Vec<Promise<'a>>) -> Holds {
        let claims: Vec<_> = promises.iter().map(claim).collect();
        promises.iter().zip(&claims).for_each(|(promise, claim)| self.ledger.take(promise.queue.node, claim));

        let (mut holds, mut kept, mut blocked) = (Holds::new(), Vec::new(), HashSet::new());
        for (promise, claim) in promises.into_iter().zip(claims) {
            let (queue, footprint) = (promise.queue, &promise.holder.footprint);
            self.ledger.lift(queue.node, &claim);
            let has_its_turn = !blocked.contains(&queue.node) && !self.must_wait_for_a_start();
            match self.ledger.fit(promise.demand(), &footprint.usage).filter(|_| has_its_turn) {
                Some(place) => self.start(promise, place),
                None => {
                    self.ledger.take(queue.node, &claim);
                    kept.push((queue.node, claim));
                    blocked.extend(queue.spec.strict.then_some(queue.node));
                    holds.insert(promise.holder.workload.clone(), hold(&promise));
                    self.back_in_line(queue, promise.head);
                }
            }
        }
        kept.iter().for_each(|(node, claim)| self.ledger.lift(*node, claim));
        holds
    }

    fn start(&mut self, Promise { queue, head, holder, .. }: Promise, place: Place) {
        let mut holder = Holder { promised: false, ..Arc::unwrap_or_clone(holder) };
        Arc::make_mut(&mut holder.footprint).place = place;
        self.ledger.take(queue.node, &holder.footprint);
        self.ledger.grant(&head.shape, &holder.footprint.place);
        self.outcome.reservations.push(reservation(&holder));
        self.outcome.queues.insert(holder.queue.clone());
        self.outcome.local_queues.insert(holder.local_queue.clone());
        self.add_holder(Arc::new(holder));
    }
}

/// What a preemptor keeps from the others: the part of its usage that its remaining victims will not free.
fn claim(promise: &Promise) -> Arc<Footprint> {
    let to_come =
        |slot| promise.victims.iter().map(|victim| victim.holder.footprint.usage.get(slot)).sum::<Amount>();
    let usage = promise
        .has_preempted
        .then(|| promise.holder.footprint.usage.map(|slot, amount| (amount - to_come(slot)).max(0)));
    Arc::new(Footprint { usage: usage.unwrap_or_default(), ..Footprint::default() })
}

fn hold(Promise { holder, victims, has_preempted, .. }: &Promise) -> Hold {
    Hold {
        reservation: Some(reservation(holder)),
        victims: victims.iter().map(|victim| victim.holder.workload.clone()).collect(),
        has_preempted: *has_preempted,
    }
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
