//! Working out a [`Diagnosis`]. It changes nothing, and no decision depends on it.

use foldhash::HashSet;

use super::Engine;
use crate::diagnosis::{Diagnosis, FlavorTrial, Occupant, Stance};
use crate::holders::Holder;
use crate::layout::{Flavor, Group, Queue, Tree};
use crate::policy::Preempts;
use crate::proposal::amounts;
use crate::quota::Forest;
use crate::room::Rooms;
use crate::slots::{Slot, Usage};
use crate::victims::{Contender, Field};
use crate::why::{Misfit, Unavailable};
use crate::workload::{Grant, PodSet};
use crate::{Amount, Instant, Name};

struct Examination<'a> {
    engine: &'a Engine,
    quota: &'a Forest,
    room: &'a Rooms,
    contender: &'a Contender<'a>,
    /// What is held for others, and not in use yet or any more.
    held: Usage,
    /// What its earlier pod sets would take.
    taken: Usage,
    /// The slots in which it waits for others.
    contested: Vec<Slot>,
    found: Diagnosis,
}

impl Engine {
    /// How a workload stands that waits in a ClusterQueue which exists.
    pub fn diagnose(&self, workload: &str, now: Instant) -> Option<Diagnosis> {
        let (head, queue) =
            (self.lines.get(workload)?, self.layout.queues.get(self.lines.queue_of(workload)?)?);
        let (names, (quota, room)) = (self.neighbours(&queue.name), self.as_seen_from(queue));
        let tree = Tree::new(names, &self.layout.queues, queue.spec.opportunistic);
        let Self { settings, holders, lines, rounds, .. } = self;
        let (gone, connected) = (&HashSet::default(), &self.room.clusters.connected());
        let field = Field { tree: &tree, settings, holders, lines, rounds, gone, connected, now };
        let contender = Contender::new(&field, queue, &head);
        let mut examination = Examination {
            engine: self,
            quota: &quota,
            room: &room,
            contender: &contender,
            held: self.held_for_others(workload, &tree),
            taken: Usage::default(),
            contested: Vec::new(),
            found: Diagnosis::default(),
        };
        head.shape.pod_sets.iter().for_each(|pod_set| examination.try_pod_set(pod_set));
        examination.try_workers();
        Some(examination.conclude(workload))
    }

    fn holds_in<'a>(&'a self, tree: &'a Tree, except: &'a str) -> impl Iterator<Item = (&'a Name, Usage)> {
        let others =
            self.holds().filter(move |it| *it.workload != *except && tree.member(&it.queue).is_some());
        others.map(|held| (&held.workload, self.slots.known_usage(&held.pod_sets)))
    }

    /// What the victims still have is counted as theirs.
    fn held_for_others(&self, workload: &str, tree: &Tree) -> Usage {
        let mut held = Usage::default();
        for (other, usage) in self.holds_in(tree, workload) {
            let leaving = || self.awaited(other).filter_map(|name| self.holders.get(name));
            for (slot, amount) in usage.iter() {
                let in_use: Amount = leaving().map(|holder| holder.footprint.usage.get(slot)).sum();
                held.add(slot, (amount - in_use).max(0));
            }
        }
        held
    }
}

impl Examination<'_> {
    fn try_pod_set(&mut self, pod_set: &PodSet) {
        let queue = self.contender.queue;
        let count = pod_set.count_after(if queue.fleet.is_some() { 0 } else { u32::MAX });
        let is_uncovered = |(resource, amount): &(Name, Amount)| *amount > 0 && queue.refuses(resource);
        self.found.hopeless |= count > 0 && pod_set.request.iter().any(is_uncovered);
        for group in &queue.groups {
            let asked = amounts(pod_set, count, group);
            if !asked.is_empty() {
                self.try_group(pod_set, group, &asked);
            }
        }
    }

    /// The pod set is taken to get the first flavor that fits, or else the first that could, or that it
    /// matches.
    fn try_group(&mut self, pod_set: &PodSet, group: &Group, asked: &[(usize, Amount)]) {
        let tried: Vec<_> =
            group.flavors.iter().map(|it| (it, self.misfits(pod_set, (group, it), asked))).collect();
        let only_short = |misfits: &[Misfit]| misfits.iter().all(Misfit::is_crowding);
        let possible = || tried.iter().filter(|(_, misfits)| only_short(misfits));
        let fitting = possible().find(|(_, misfits)| misfits.is_empty());
        if fitting.is_none() {
            self.note_shortage(possible().map(|(flavor, _)| *flavor), asked);
            let cramped =
                possible().filter(|(_, misfits)| misfits.iter().any(|it| matches!(it, Misfit::Cramped(_))));
            self.contested
                .extend(cramped.flat_map(|(flavor, _)| asked.iter().map(|(at, _)| flavor.slots[*at])));
        }
        let is_matched = |misfits: &[Misfit]| {
            !matches!(misfits, [Misfit::Taint(_) | Misfit::NodeLabel(_) | Misfit::Mismatch(_)])
        };
        let could = fitting.or(possible().next());
        self.found.hopeless |= could.is_none();
        let assumed = could.or(tried.iter().find(|(_, misfits)| is_matched(misfits))).map(|(it, _)| *it);
        let choice = self.found.flavors.len();
        let trial = |(flavor, misfits): (&Flavor, _)| FlavorTrial {
            pod_set: pod_set.name.clone(),
            flavor: flavor.name.clone(),
            misfits,
            own_shortfall: self.own_shortfall(flavor, asked),
            choice,
        };
        let trials: Vec<_> = tried.into_iter().map(trial).collect();
        self.found.flavors.extend(trials);
        if let Some(flavor) = assumed {
            asked.iter().for_each(|(at, amount)| self.taken.add(flavor.slots[*at], *amount));
        }
    }

    fn own_shortfall(&self, flavor: &Flavor, asked: &[(usize, Amount)]) -> Vec<(Name, Amount)> {
        let lacking = |(slot, needed): (Slot, Amount)| {
            let left = self.quota.left_by_own_limit(self.contender.queue.node, slot)?;
            (needed > left).then(|| (self.engine.slots.resource(slot).clone(), needed - left.max(0)))
        };
        self.needs(flavor, asked).into_iter().filter_map(lacking).collect()
    }

    /// Each slot, with what the workload would need of it in all.
    fn needs(&self, flavor: &Flavor, asked: &[(usize, Amount)]) -> Vec<(Slot, Amount)> {
        let slots = asked.iter().map(|(column, amount)| (flavor.slots[*column], amount));
        slots.map(|(slot, amount)| (slot, amount + self.taken.get(slot))).collect()
    }

    fn free(&self, slot: Slot) -> Amount {
        let (quota, node) = (self.quota, self.contender.queue.node);
        let in_tree = quota.free(quota.root(node), slot) + quota.kept_free(node, slot);
        quota.free(node, slot).min(in_tree - self.held.get(slot)).max(0)
    }

    fn misfits(
        &self,
        pod_set: &PodSet,
        (group, flavor): (&Group, &Flavor),
        asked: &[(usize, Amount)],
    ) -> Vec<Misfit> {
        let misfit = |(slot, needed): (Slot, Amount)| {
            let (resource, free) = (self.engine.slots.resource(slot).clone(), self.free(slot));
            match self.quota.reach(self.contender.queue.node, slot) {
                most if needed > most => Some(Misfit::TooLarge { resource, needed, most }),
                _ => (needed > free).then_some(Misfit::Short { resource, needed, free }),
            }
        };
        let of_quota = self.needs(flavor, asked).into_iter().filter_map(misfit);
        let bar = self.contender.queue.misfit(group, flavor, pod_set);
        bar.map_or_else(|| of_quota.chain(self.cramp(pod_set, flavor)).collect(), |misfit| vec![misfit])
    }

    /// The pod sets before it, and the rest of its group, are taken to have the same flavor.
    fn cramp(&self, pod_set: &PodSet, flavor: &Flavor) -> Option<Misfit> {
        let all = flavor
            .levels
            .as_ref()
            .filter(|_| !flavor.awaits_nodes)
            .map(|_| &self.contender.shape.pod_sets)?;
        let position = all.iter().position(|it| it.name == pod_set.name)?;
        let is_mate = |it: &PodSet| it.group().is_some() && it.group() == pod_set.group();
        let is_there = |it: &PodSet| {
            self.found.flavors.iter().any(|tried| {
                (&tried.pod_set, &tried.flavor) == (&it.name, &flavor.name) && tried.misfits.is_empty()
            })
        };
        let with_it =
            all.iter().enumerate().filter(|(index, it)| *index == position || is_mate(it) || is_there(it));
        let together: Vec<_> = with_it.map(|(_, it)| (it, it.count_after(u32::MAX))).collect();
        Some(Misfit::Cramped(self.room.racks.cramp(&flavor.name, &together)?.into()))
    }

    fn note_shortage<'f>(&mut self, flavors: impl Iterator<Item = &'f Flavor>, asked: &[(usize, Amount)]) {
        let short_in = |flavor| {
            Vec::from_iter(
                self.needs(flavor, asked).into_iter().filter(|(slot, needed)| *needed > self.free(*slot)),
            )
        };
        let shortages: Vec<_> = flavors.map(short_in).collect();
        let is_barred =
            |&(slot, needed): &(Slot, Amount)| !self.contender.may_contest(slot, needed, self.quota);
        self.found.must_borrow |=
            !shortages.is_empty() && shortages.iter().all(|it| it.iter().any(is_barred));
        self.contested.extend(shortages.into_iter().flatten().map(|(slot, _)| slot));
    }

    /// Room is contested in the slots of the resources that a worker is short of.
    fn try_workers(&mut self) {
        let Some(fleet) = &self.contender.queue.fleet else { return };
        self.found.clusters = self.room.clusters.verdicts(fleet, self.contender.shape);
        let verdicts = || self.found.clusters.iter().map(|(_, verdict)| verdict.as_ref());
        let Some(faults) = verdicts().collect::<Option<Vec<_>>>() else { return };
        let may_mend = |fault: &&Unavailable| {
            use Unavailable::{CannotFence, QueueInactive, Refused};
            fault.is_passing() || matches!(fault, CannotFence | QueueInactive(_) | Refused(_))
        };
        self.found.hopeless |= !faults.is_empty() && !faults.iter().any(may_mend);
        let is_scarce = |slot: &Slot| {
            faults.iter().any(|fault| match fault {
                Unavailable::NoFlavor(_, Misfit::Short { resource, .. }) => {
                    resource == self.engine.slots.resource(*slot)
                }
                other => other.is_crowding(),
            })
        };
        self.contested.extend(self.taken.without_zeros().iter().map(|(slot, _)| slot).filter(is_scarce));
    }

    fn conclude(mut self, workload: &str) -> Diagnosis {
        self.contested.sort();
        self.contested.dedup();
        self.contested.retain(|_| !self.found.hopeless);
        let Field { tree, holders, .. } = self.contender.field;
        let in_queue = |queue: &'_ &Queue| {
            Vec::from_iter(holders.of(&queue.name).filter_map(|holder| self.occupant(holder, queue)))
        };
        let (engine, own) = (self.engine, self.contender.queue);
        let owners = own
            .spec
            .opportunistic
            .then(|| Tree::new(engine.neighbours(&own.name), &engine.layout.queues, false));
        let owners = owners.map(|tree| tree.members).unwrap_or_default();
        let is_wanted = |usage: &Usage| self.contested.iter().any(|slot| usage.get(*slot) > 0);
        let held = self.engine.holds_in(tree, workload).filter(|(_, usage)| is_wanted(usage));
        Diagnosis {
            occupants: tree.members.iter().chain(&owners).flat_map(in_queue).collect(),
            held_for: held.map(|(other, _)| other.clone()).collect(),
            preempts_while_borrowing: self.contender.preempts_while_borrowing(),
            ..self.found
        }
    }

    fn occupant(&self, holder: &Holder, queue: &Queue) -> Option<Occupant> {
        let slots = &self.engine.slots;
        let held =
            holder.footprint.usage.iter().filter(|(slot, it)| *it > 0 && self.contested.contains(slot));
        let grant = |(slot, amount)| Grant {
            resource: slots.resource(slot).clone(),
            flavor: slots.flavor(slot).clone(),
            amount,
        };
        let grants: Vec<_> = held.map(grant).collect();
        (!grants.is_empty()).then(|| Occupant {
            workload: holder.workload.clone(),
            queue: queue.name.clone(),
            priority: holder.tenure.priority,
            grants,
            stance: self.stance(holder, queue),
        })
    }

    fn stance(&self, holder: &Holder, queue: &Queue) -> Stance {
        let (contender, policy) = (self.contender, self.contender.policy_towards(queue));
        let is_own = queue.node == contender.queue.node;
        let borrows = |slot: &Slot| self.quota.account(queue.node, *slot).is_over();
        let is_cut_off = |cluster| !contender.field.connected.contains(cluster);
        if holder.tenure.leaving {
            Stance::Leaving
        } else if contender.queue.spec.opportunistic && !queue.spec.opportunistic {
            Stance::Owner
        } else if !is_own && !self.contested.iter().any(borrows) {
            Stance::WithinQuota
        } else if policy == Preempts::Never {
            if is_own { Stance::SameQueue } else { Stance::NotReclaimed }
        } else if !(policy.reaches(contender.shape.priority, holder.tenure.priority)
            && contender.outranks(policy, holder))
        {
            Stance::Senior
        } else if queue.inactive.is_some() || holder.footprint.place.cluster.as_ref().is_some_and(is_cut_off)
        {
            Stance::OutOfReach
        } else {
            contender.shield(holder, queue).map_or(Stance::Exposed, Stance::ShieldedUntil)
        }
    }
}
