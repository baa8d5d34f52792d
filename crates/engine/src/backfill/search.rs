//! Finding where and when a workload will fit, by letting those before it leave in turn.

use std::sync::Arc;

use super::leavers::{Horizon, Leaver, Leavers};
use super::{BEFORE_LAPSING, BEFORE_MOVING, Booking, Claim};
use crate::Instant;
use crate::holders::Footprint;
use crate::ledger::{Ledger, Mark};
use crate::lines::Head;
use crate::proposal::{Mode, Proposal, Scope, propose_least};
use crate::room::{Demand, Place, Room, Site};
use crate::set_aside::{Binds, Charge, Headroom, SetAside};
use crate::victims::Contender;

/// For one workload. It leaves the ledger as it found it.
pub struct Search<'s, 'h, 'l> {
    /// It is unarmed: a booking waits for others to end, and evicts nobody.
    contender: &'s Contender<'s>,
    head: &'s Head,
    ledger: &'s mut Ledger<'l>,
    holders: &'s mut Leavers<'h>,
    /// The bookings that are served before this one, in the order in which they will have ended.
    ahead: Vec<Leaver<'s>>,
    /// The holders and those bookings together, as far as they have been needed.
    order: Vec<Leaver<'s>>,
    ahead_in_order: usize,
    /// One for each of them that is taken to have left, from before it did.
    marks: Vec<Mark>,
}

/// What a search may choose from.
#[derive(Clone, Copy, Default)]
struct Choices<'c> {
    flavors: Scope<'c>,
    /// `None` if it is all one where it runs.
    sites: Option<&'c [Site]>,
    /// With these, no other nodes will do.
    seats: Option<&'c Place>,
    /// Only those that have a time limit are taken to leave.
    by_limits: bool,
}

struct Found {
    footprint: Arc<Footprint>,
    /// How many have to leave first, if that is known.
    count: Option<usize>,
    is_shut_out: bool,
}

impl<'s, 'h: 's, 'l> Search<'s, 'h, 'l> {
    pub fn new(
        (contender, head): (&'s Contender<'s>, &'s Head),
        ahead: &'s [Claim],
        holders: &'s mut Leavers<'h>,
        ledger: &'s mut Ledger<'l>,
    ) -> Self {
        let leaver = |claim: &'s Claim| Leaver {
            horizon: claim.ends_by.map_or(Horizon::Last, Horizon::By),
            queue: claim.queue,
            footprint: &claim.footprint,
        };
        let mut ahead: Vec<_> = ahead.iter().map(leaver).collect();
        ahead.sort_by_key(|leaver| leaver.horizon);
        Self {
            contender,
            head,
            ledger,
            holders,
            ahead,
            order: Vec::new(),
            ahead_in_order: 0,
            marks: Vec::new(),
        }
    }

    /// The soonest that time limits vouch for. Failing that, what it had `before`, since moving on would throw
    /// away what has been gathered. Failing that, wherever it is likely to fit first.
    pub fn best(mut self, before: Option<&Booking>) -> Option<Claim> {
        self.after_those_ahead(|search| {
            if let Some(claim) = before.and_then(|before| search.unbeaten(before)) {
                return Some(claim);
            }
            if let Some(before) = before.filter(|it| it.is_doubted && it.cluster().is_some()) {
                if let Some(found) = search.find_again(before) {
                    // The sites below are ranked as they will be when the old footprint is free.
                    search.advance_to_start(found.count);
                } else if let Some(found) = search.waiting_it_out(before, BEFORE_MOVING) {
                    return Some(found);
                }
            }
            let Contender { queue, shape, .. } = *search.contender;
            let sites = search.ledger.room().sites(Demand::new(queue, shape, &[]));
            let (sure, unsure) =
                sites.as_deref().map(|it| it.split_at(it.partition_point(|it| !it.trial))).unzip();
            let anywhere = |sites, by_limits| Choices { sites, by_limits, ..Choices::default() };
            (search.find(anywhere(sure, true)))
                .or_else(|| search.find_again(before?))
                .or_else(|| search.find(anywhere(sure, false)))
                .or_else(|| search.find(anywhere(Some(unsure?), false)))
                .or_else(|| search.waiting_it_out(before?, BEFORE_LAPSING))
        })
    }

    /// The same flavors in the same place, if they will still do.
    pub fn same_as(mut self, before: &Booking) -> Option<Claim> {
        self.after_those_ahead(|search| {
            search.find_again(before).or_else(|| search.waiting_it_out(before, BEFORE_LAPSING))
        })
    }

    /// What it had before, which will not do. It keeps that for so long, if all that is wrong is that its
    /// worker is full of others' jobs or out of reach.
    fn waiting_it_out(&mut self, before: &Booking, patience: i64) -> Option<Found> {
        let (Contender { queue, shape, field, .. }, cluster) = (self.contender, before.cluster()?);
        before.shut_out_at.is_none_or(|since| field.now < since.after(patience)).then_some(())?;
        let sites = self.ledger.room().sites(Demand::new(queue, shape, &[]))?;
        (sites.iter().any(|site| site.cluster == *cluster) || !field.connected.contains(cluster))
            .then_some(())?;
        let all = (0..).find(|index| self.leaver(*index).is_none())?;
        self.let_leave(all);
        let has_quota = self.ledger.quota().fits(queue.node, &before.footprint.usage);
        has_quota.then(|| Found { footprint: before.footprint.clone(), count: None, is_shut_out: true })
    }

    /// A quick way to find that a booking stays as it is, which most do.
    fn unbeaten(&mut self, Booking { footprint, is_doubted, .. }: &Booking) -> Option<Found> {
        (!is_doubted && !footprint.place.trial).then_some(())?;
        let mut count = 0;
        let fits = loop {
            self.let_leave(count);
            let fits = self.ledger.is_free(self.contender.queue.node, footprint);
            if fits || self.leaver(count).is_none_or(|next| next.horizon.instant().is_none()) {
                break fits;
            }
            count += 1;
        };
        let anywhere = Choices { by_limits: true, ..Choices::default() };
        let sooner = if fits { count.checked_sub(1) } else { Some(count) };
        sooner.is_none_or(|count| self.try_after(count, anywhere).is_none()).then(|| Found {
            footprint: footprint.clone(),
            count: fits.then_some(count),
            is_shut_out: false,
        })
    }

    fn after_those_ahead(&mut self, find: impl FnOnce(&mut Self) -> Option<Found>) -> Option<Claim> {
        let present = self.ledger.mark();
        self.ahead.iter().for_each(|booked| self.ledger.take(booked.queue, booked.footprint));
        let claim = find(self).map(|found| self.claim(found, present));
        self.ledger.rewind(present);
        claim
    }

    fn find_again(&mut self, Booking { footprint, .. }: &Booking) -> Option<Found> {
        let site = footprint.place.site().map(|site| [site]);
        let sites = site.as_ref().map(|site| &site[..]);
        let seats = Some(&footprint.place).filter(|place| !place.seatings.is_empty());
        self.find(Choices { flavors: Scope::Only(&footprint.pod_sets), sites, seats, by_limits: false })
    }

    fn find(&mut self, choices: Choices) -> Option<Found> {
        let (count, footprint) = self.fewest_to_leave(choices)?;
        Some(Found { footprint: Arc::new(footprint), count: Some(count), is_shut_out: false })
    }

    /// It rewinds the ledger to the `present`.
    fn claim(&mut self, Found { footprint, count, is_shut_out }: Found, present: Mark) -> Claim {
        let (queue, starts_by) = (self.contender.queue.node, self.advance_to_start(count));
        let gone = self.marks.len();
        let used = |ledger: &Ledger| {
            let (quota, slots) = (ledger.quota(), || footprint.usage.iter().map(|(slot, _)| slot));
            let used = |node| slots().map(move |slot| (node, slot, quota.account(node, slot).used));
            Vec::from_iter(quota.path(queue).flat_map(used))
        };
        self.ledger.take(queue, &footprint);
        let mut quota = used(self.ledger);
        self.ledger.rewind(present);
        quota.iter_mut().zip(used(self.ledger)).for_each(|(then, now)| then.2 -= now.2);
        quota.retain(|(.., amount)| *amount > 0);
        let coming = self.ahead.iter().map(|booked| (1, &booked.footprint.place));
        let room =
            footprint.place.net(coming.chain(self.order[..gone].iter().map(|it| (-1, &it.footprint.place))));
        let ends_by = starts_by.zip(self.head.time_limit).map(|(start, limit)| start.after(limit));
        Claim {
            queue,
            rank: self.head.rank.clone(),
            starts_by,
            ends_by,
            footprint,
            aside: SetAside {
                charge: Charge::Headroom(Arc::new(Headroom { quota, room })),
                binds: Binds::RunningAt(starts_by),
            },
            is_shut_out,
        }
    }

    fn advance_to_start(&mut self, count: Option<usize>) -> Option<Instant> {
        let now = self.contender.field.now;
        let last = |count: usize| {
            count.checked_sub(1).map_or(Some(now), |index| self.order[index].horizon.instant())
        };
        let starts_by = count.and_then(last).map(|start| start.max(now));
        let gone = starts_by
            .zip(count.filter(|count| *count > 0))
            .map_or(0, |(start, count)| self.count_until(start, count));
        self.let_leave(gone);
        starts_by
    }

    /// How many will have left by then. The first `count` are known to.
    fn count_until(&mut self, time: Instant, count: usize) -> usize {
        let is_gone = |leaver: Leaver| leaver.horizon <= Horizon::By(time);
        (count..).find(|index| !self.leaver(*index).is_some_and(is_gone)).unwrap_or(count)
    }

    /// Doubles the number until it fits and then bisects, since a try costs far more than a leaver.
    fn fewest_to_leave(&mut self, choices: Choices) -> Option<(usize, Footprint)> {
        if choices.sites.is_some_and(<[Site]>::is_empty) {
            return None;
        }
        let (mut least, mut count) = (0, 0);
        let mut best = loop {
            if let Some(footprint) = self.try_after(count, choices) {
                break footprint;
            }
            let may_leave = |leaver: Leaver| !choices.by_limits || leaver.horizon.instant().is_some();
            let more = (count..=2 * count).take_while(|it| self.leaver(*it).is_some_and(may_leave)).last()?;
            (least, count) = (count + 1, more + 1);
        };
        while least < count {
            let middle = least.midpoint(count);
            match self.try_after(middle, choices) {
                Some(footprint) => (count, best) = (middle, footprint),
                None => least = middle + 1,
            }
        }
        Some((count, best))
    }

    fn try_after(&mut self, count: usize, choices: Choices) -> Option<Footprint> {
        self.let_leave(count);
        fit(self.contender, choices, self.ledger)
    }

    /// Has the ledger show just so many as gone. They have been looked at before.
    fn let_leave(&mut self, count: usize) {
        if let Some(mark) = self.marks.get(count) {
            self.ledger.rewind(*mark);
            self.marks.truncate(count);
        }
        for leaver in self.order.iter().take(count).skip(self.marks.len()) {
            self.marks.push(self.ledger.mark());
            self.ledger.lift(leaver.queue, leaver.footprint);
        }
    }

    fn leaver(&mut self, index: usize) -> Option<Leaver<'s>> {
        while self.order.len() <= index {
            let holder = self.holders.get(self.order.len() - self.ahead_in_order);
            let is_next = |booked: &&Leaver| holder.is_none_or(|holder| booked.horizon < holder.horizon);
            let booked = self.ahead.get(self.ahead_in_order).filter(is_next).copied();
            self.ahead_in_order += usize::from(booked.is_some());
            self.order.push(booked.or(holder)?);
        }
        self.order.get(index).copied()
    }
}

/// Whether a search would end with the ledger as it is.
pub fn could_start(contender: &Contender, ledger: &mut Ledger) -> bool {
    let Contender { queue, shape, .. } = *contender;
    let sites = ledger.room().sites(Demand::new(queue, shape, &[]));
    fit(contender, Choices { sites: sites.as_deref(), ..Choices::default() }, ledger).is_some()
}

/// Each flavor has nodes of its own, so one that has the quota and not the room makes way for the next.
fn fit(contender: &Contender, choices: Choices, ledger: &mut Ledger) -> Option<Footprint> {
    let mut proposal = propose_least(contender, choices.flavors, ledger);
    let may_move_on = contender.queue.uses_nodes && matches!(choices.flavors, Scope::All);
    // The cursors of two pod sets can alternate for ever.
    let mut tried = foldhash::HashSet::default();
    loop {
        if let Some(place) = place_for(contender, &proposal, choices, ledger) {
            return Some(Footprint { usage: proposal.usage, place, pod_sets: proposal.pod_sets });
        }
        (may_move_on && !proposal.cursor.is_empty() && tried.insert(proposal.cursor.clone())).then_some(())?;
        proposal = propose_least(contender, Scope::After(&proposal.cursor), ledger);
    }
}

fn place_for(contender: &Contender, proposal: &Proposal, choices: Choices, ledger: &Ledger) -> Option<Place> {
    let room = matches!(proposal.mode, Mode::Fit).then(|| ledger.room())?;
    let demand = proposal.demand(contender.queue, contender.shape);
    // Nothing is kept for a worker that has refused it and cannot be seen to have room.
    let at = |site| room.find(demand.at(site)).ok().filter(|it| !room.is_long_shot(demand.shape, it));
    match (choices.seats, choices.sites) {
        (Some(seats), _) => room.still_suits(demand, seats).then(|| seats.clone()),
        (None, Some(sites)) => sites.iter().find_map(|site| at(Some(site))),
        (None, None) => at(None),
    }
}
