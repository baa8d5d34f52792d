//! Promises: workloads that hold quota in the future that a run is working out.

use std::sync::Arc;

use foldhash::HashSet;

use super::Run;
use crate::Name;
use crate::event::Preemption;
use crate::holders::{Footprint, Holder};
use crate::holds::{Hold, Holds};
use crate::layout::Queue;
use crate::lines::Head;
use crate::proposal::{Mode, Proposal, propose_again};
use crate::room::{Place, Site};
use crate::victims::{Role, Victim, lift_all};
use crate::workload::Tenure;

pub struct Promise<'a> {
    pub queue: &'a Queue,
    pub head: Head,
    pub holder: Arc<Holder>,
    pub victims: Vec<Victim>,
    pub has_preempted: bool,
    /// The guests that it waits for.
    pub displaced: Vec<Victim>,
}

impl<'a> Run<'a> {
    /// A hold lasts while its workload still fits, as it was to, with its victims and all terminating pods gone.
    pub(super) fn renew(&mut self, holds: Holds) {
        let waiting = holds.into_iter().filter_map(|(name, hold)| Some((self.lines.get(&name)?, hold)));
        let mut holds: Vec<_> = waiting.collect();
        // The order in which holds were made is not stored, so rebuilt ones go by rank.
        holds.sort_by_key(|(head, hold)| hold.reservation.is_none().then(|| head.rank.clone()));
        for (head, hold) in holds {
            let shape = head.shape.clone();
            let renew = |run: &mut Self| run.after_termination(|run| run.renewed(head, hold));
            match self.bound(&shape, renew) {
                Some(promise) => self.make_all(vec![promise]),
                None => _ = self.unpark_tree(),
            }
        }
    }

    fn renewed(&mut self, head: Head, hold: Hold) -> Option<Promise<'a>> {
        let queue = self.tree.member(self.lines.queue_of(&head.rank.workload)?)?;
        if self.screen(queue, &head).is_some() || head.shape.flaw.is_some() {
            return None;
        }
        // A gate that has closed since then ends the hold, which spares any victims that were not told yet.
        if head.shape.preemption_gated && hold.has_preempted {
            return None;
        }
        // It may have been let in because it would end before a booking, which it no longer would.
        let end = head.time_limit.filter(|_| !hold.has_preempted).map(|limit| self.now.after(limit));
        if end.is_some_and(|end| self.bookings.any_begins_before(end)) {
            return None;
        }
        let (victims, displaced) = (self.still_leaving(&hold), self.still_displaced(&hold));
        let site = site_of(&hold, victims.iter().chain(&displaced));
        let (mut proposal, place) =
            self.contending((queue, &head), &HashSet::default(), |contender, ledger| {
                ledger.trying(|ledger| {
                    lift_all(&victims, ledger);
                    let earlier = hold.reservation.as_ref().map(|earlier| &earlier.pod_sets[..]);
                    let proposal = propose_again(&contender.unarmed(), earlier, ledger);
                    let demand = proposal.demand(queue, &head.shape).at(site.as_ref());
                    let seats = hold.reservation.as_ref().map_or(&proposal.seats, |earlier| &earlier.place);
                    let place = matches!(proposal.mode, Mode::Fit)
                        .then(|| ledger.fit(demand, &proposal.usage, seats))??;
                    Some((proposal, place))
                })
            })?;
        proposal.victims = victims;
        let mut promise = self.draw_up(queue, head, proposal, place);
        // It may have a long wait, and must not keep others from starting meanwhile.
        Arc::make_mut(&mut promise.holder).tenure.starting = false;
        Some(Promise { has_preempted: hold.has_preempted, displaced, ..promise })
    }

    fn still_leaving(&self, hold: &Hold) -> Vec<Victim> {
        let victim = |(name, role): (&Name, Role)| {
            let is_cut_off =
                |place: &Place| place.cluster.as_ref().is_some_and(|it| !self.connected.contains(it));
            let given_up = |holder: &Holder| {
                holder.tenure.overdue && (role == Role::StandIn || is_cut_off(&holder.footprint.place))
            };
            let holder =
                self.holders.get(name).filter(|holder| holder.tenure.leaving && !given_up(holder))?;
            Some(Victim { holder: holder.clone(), node: self.tree.member(&holder.queue)?.node, role })
        };
        hold.roles().filter_map(victim).collect()
    }

    pub(super) fn draw_up(
        &self,
        queue: &'a Queue,
        head: Head,
        proposal: Proposal,
        place: Place,
    ) -> Promise<'a> {
        let has_preempted = proposal.awaits_others();
        let Proposal { usage, pod_sets, victims, .. } = proposal;
        let (priority, since) = (head.shape.priority, head.rank.since);
        let holder = Holder {
            workload: head.rank.workload.clone(),
            queue: queue.name.clone(),
            local_queue: head.shape.local_queue.clone(),
            footprint: Arc::new(Footprint { usage, place, pod_sets }),
            tenure: Tenure {
                priority,
                since,
                time_limit: head.time_limit,
                reserved_at: self.now,
                starting: !has_preempted,
                ..Tenure::default()
            },
            promised: true,
        };
        Promise { queue, head, holder: Arc::new(holder), has_preempted, victims, displaced: Vec::new() }
    }

    /// Its victims leave the future, and it enters. A victim that is itself a promise just goes back in line,
    /// and its own victims are returned.
    fn make(&mut self, mut promise: Promise<'a>) -> Vec<Victim> {
        let mut inherited = Vec::new();
        for victim in std::mem::take(&mut promise.victims) {
            self.ledger.lift(victim.node, &victim.holder.footprint);
            self.remove_holder(&victim.holder);
            match self.future.promises.shift_remove(&victim.holder.workload) {
                Some(broken) => {
                    self.ledger.withdraw(&broken.head.shape, &broken.holder.footprint.place);
                    self.back_in_line(broken.queue, broken.head);
                    inherited.extend(broken.victims);
                }
                None => {
                    self.sentence(&victim, &promise);
                    promise.victims.push(victim);
                }
            }
        }
        self.ledger.take(promise.queue.node, &promise.holder.footprint);
        self.ledger.grant(&promise.head.shape, &promise.holder.footprint.place);
        self.lines.remove(&promise.holder.workload);
        self.add_holder(promise.holder.clone());
        self.future.promises.insert(promise.holder.workload.clone(), promise);
        inherited
    }

    pub(super) fn sentence(&mut self, Victim { holder, role, .. }: &Victim, promise: &Promise) {
        if let (Role::Chosen(grounds), false) = (*role, holder.tenure.leaving) {
            let (victim, preemptor) = (holder.workload.clone(), promise.holder.workload.clone());
            let preemption =
                Preemption { victim: victim.clone(), preemptor, queue: promise.queue.name.clone(), grounds };
            self.future.preemptions.insert(victim, preemption);
        }
    }

    /// Makes the promises of one cycle. An inherited victim is spared if it fits once all of them are made.
    pub(super) fn make_all(&mut self, promises: Vec<Promise<'a>>) {
        let made = promises.into_iter().map(|promise| (promise.holder.workload.clone(), self.make(promise)));
        for (heir, mut inherited) in made.collect::<Vec<_>>() {
            inherited.retain(|victim| !self.spare(victim));
            self.future.promises.entry(heir).and_modify(|heir| heir.victims.extend(inherited));
        }
    }

    fn spare(&mut self, victim: &Victim) -> bool {
        let fits = self.ledger.is_free(victim.node, &victim.holder.footprint);
        if fits {
            self.ledger.take(victim.node, &victim.holder.footprint);
            self.add_holder(victim.holder.clone());
            self.future.preemptions.shift_remove(&victim.holder.workload);
        }
        fits
    }

    /// Puts everything but the ledger back as it is at present, except that the victims are now leaving.
    pub(super) fn unmake_promises(&mut self) -> Vec<Promise<'a>> {
        let promises: Vec<_> = std::mem::take(&mut self.future.promises).into_values().collect();
        for promise in &promises {
            self.ledger.withdraw(&promise.head.shape, &promise.holder.footprint.place);
            self.remove_holder(&promise.holder);
            for Victim { holder, .. } in promise.victims.iter().chain(&promise.displaced) {
                let tenure = Tenure { leaving: true, ..holder.tenure };
                self.add_holder(Arc::new(Holder { tenure, ..Holder::clone(holder) }));
            }
        }
        promises
    }

    /// Returns how many shapes go back in line.
    pub(super) fn unpark_tree(&mut self) -> usize {
        self.tree.active.iter().map(|queue| self.lines.unpark(&queue.name)).sum()
    }
}

/// A hold stays on its worker. One that was rebuilt from its victims is on theirs.
fn site_of<'v>(hold: &Hold, mut victims: impl Iterator<Item = &'v Victim>) -> Option<Site> {
    match &hold.reservation {
        Some(held) => held.place.site(),
        None => victims.find_map(|it| it.holder.footprint.place.site()).map(|it| Site { trial: true, ..it }),
    }
}
