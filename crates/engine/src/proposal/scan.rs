//! Choosing a flavor for each group of resources of each pod set.

use super::cursor::ScanId;
use super::grade::{Ask, Fitness, Grade, Rating, judge};
use super::{Mode, Proposal, Scope};
use crate::layout::{Flavor, Group};
use crate::ledger::Ledger;
use crate::spec::PODS;
use crate::victims::Contender;
use crate::why::{Misfit, Mismatch, Why};
use crate::workload::{Assignment, Grant, PodSet};
use crate::{Amount, Name, bounded};

pub struct Scan<'a, 'l> {
    pub contender: &'a Contender<'a>,
    pub scope: Scope<'a>,
    pub ledger: &'a mut Ledger<'l>,
    pub so_far: Proposal,
}

/// What one pod set needs from one group.
struct Need<'a> {
    id: ScanId,
    pod_set: &'a PodSet,
    group: &'a Group,
    /// Each with its resource's position in the group.
    amounts: Vec<(usize, Amount)>,
    /// The flavor with levels that it or its group has been given already.
    nodes: Option<&'a Flavor>,
}

struct Choice<'a> {
    need: Need<'a>,
    flavor: &'a Flavor,
    fitness: Fitness,
    /// Where the next scan would start, if this one stopped early.
    resume: Option<usize>,
    /// Why it cannot be had as things stand, if it cannot.
    in_use: Option<Why>,
}

impl<'a> Scan<'a, '_> {
    /// Leaves out up to `cut` pods. If a pod set cannot be served, the proposal has the earlier ones only.
    pub fn run(mut self, cut: u32) -> Proposal {
        let mut pod_sets = self.contender.shape.pod_sets.iter().enumerate();
        if let Err(why) =
            pod_sets.try_for_each(|(index, each)| self.assign(index, each, each.count_after(cut)))
        {
            self.so_far.mode = Mode::NoFit(why);
        }
        self.so_far
    }

    fn assign(&mut self, index: usize, pod_set: &'a PodSet, count: u32) -> Result<(), Why> {
        let queue = self.contender.queue;
        let uncovered =
            |(resource, amount): &&(Name, Amount)| *amount > 0 && count > 0 && queue.refuses(resource);
        if let Some((resource, _)) = pod_set.request.iter().find(uncovered) {
            return Err(Why::Uncovered { pod_set: pod_set.name.clone(), resource: resource.clone() });
        }
        let (mut choices, mut nodes) = (Vec::new(), self.nodes_of_group(pod_set));
        for (position, group) in queue.groups.iter().enumerate() {
            let amounts = amounts(pod_set, count, group);
            if !amounts.is_empty() {
                let choice = self.choose(Need { id: (index, position), pod_set, group, amounts, nodes })?;
                nodes = nodes.or(choice.flavor.levels.as_ref().map(|_| choice.flavor));
                choices.push(choice);
            }
        }
        let asks_alone = pod_set.closeness.as_ref().is_some_and(|it| it.group.is_none());
        if asks_alone && nodes.is_none() && count > 0 && queue.fleet.is_none() {
            let flavors = queue.flavors().map(|it| (it.name.clone(), Misfit::Mismatch(Mismatch::NoResource)));
            return Err(Why::NoFlavor {
                pod_set: pod_set.name.clone(),
                flavors: flavors.collect(),
                restraint: None,
            });
        }

        let mut grants: Vec<_> = choices.into_iter().flat_map(|choice| self.take(choice)).collect();
        grants.sort_by(|a, b| a.resource.cmp(&b.resource));
        self.so_far.pod_sets.push(Assignment { name: pod_set.name.clone(), count, grants });
        Ok(())
    }

    fn nodes_of_group(&self, pod_set: &PodSet) -> Option<&'a Flavor> {
        let (Contender { queue, shape, .. }, group) = (self.contender, pod_set.group()?);
        let mut earlier = shape.pod_sets.iter().zip(&self.so_far.pod_sets);
        earlier.find_map(|(mate, given)| queue.nodes_of(given).filter(|_| mate.group() == Some(group)))
    }

    /// Stops at the first flavor that the queue would settle for; failing that, takes the earliest best.
    fn choose(&mut self, need: Need<'a>) -> Result<Choice<'a>, Why> {
        let (fungibility, flavors) = (self.contender.queue.spec.fungibility, &need.group.flavors);
        let (mut best, mut misfits, mut resume) = (None::<(&Flavor, Fitness)>, Vec::new(), None);
        let scope = self.scope;
        for (position, flavor) in flavors.iter().enumerate().filter(|(at, _)| need.allows(*at, scope)) {
            let mut fitness = self.judge(&need, flavor);
            misfits.extend(fitness.misfit.take().map(|misfit| (flavor.name.clone(), misfit)));
            if fitness.rating.settles(fungibility) {
                (best, resume) =
                    (Some((flavor, fitness)), Some(position + 1).filter(|next| *next < flavors.len()));
                break;
            }
            let to_beat = best.as_ref().map_or(Rating::NO_FIT, |(_, best)| best.rating);
            if fitness.rating.merit(fungibility) > to_beat.merit(fungibility) {
                best = Some((flavor, fitness));
            }
        }
        let why = Why::NoFlavor { pod_set: need.pod_set.name.clone(), flavors: misfits, restraint: None };
        let Some((flavor, fitness)) = best else {
            return Err(why);
        };
        let in_use = (!fitness.contested.is_empty()).then_some(why);
        Ok(Choice { need, flavor, fitness, resume, in_use })
    }

    fn judge(&mut self, need: &Need, flavor: &Flavor) -> Fitness {
        let ask = |&(column, amount): &(usize, Amount)| Ask {
            resource: &need.group.resources[column],
            slot: flavor.slots[column],
            needed: amount + self.so_far.usage.get(flavor.slots[column]),
        };
        let asks: Vec<_> = need.amounts.iter().map(ask).collect();
        let other = need.nodes.filter(|nodes| flavor.levels.is_some() && nodes.name != flavor.name);
        let bar = other.map(|nodes| Misfit::Mismatch(Mismatch::OtherNodes(nodes.name.clone())));
        let bar = self.contender.queue.misfit(need.group, flavor, need.pod_set).or(bar);
        judge(self.contender, bar, &asks, self.ledger)
    }

    fn take(&mut self, Choice { need, flavor, fitness, resume, in_use }: Choice) -> Vec<Grant> {
        let so_far = &mut self.so_far;
        so_far.level = so_far.level.max(fitness.highest_level);
        if !fitness.contested.is_empty() {
            so_far.contested.extend(fitness.contested);
            so_far.lacks_victims = so_far.contested.len() == 1 && fitness.rating.grade == Grade::NoVictims;
        }
        if let Some(next) = resume {
            so_far.cursor.resume_at(need.id, next);
        }
        if let (Mode::Fit, Some(why)) = (&so_far.mode, in_use) {
            so_far.mode = Mode::Preempt(why);
        }
        let grant = |(column, amount): (usize, Amount)| {
            so_far.usage.add(flavor.slots[column], amount);
            Grant { resource: need.group.resources[column].clone(), flavor: flavor.name.clone(), amount }
        };
        need.amounts.into_iter().map(grant).collect()
    }
}

impl Need<'_> {
    fn allows(&self, position: usize, scope: Scope) -> bool {
        match scope {
            Scope::All => true,
            Scope::After(cursor) => position >= cursor.start(self.id),
            Scope::Only(earlier) => {
                let mut grants = earlier.get(self.id.0).into_iter().flat_map(|each| &each.grants);
                let given = grants.find(|grant| self.group.resources.contains(&grant.resource));
                given.is_none_or(|grant| grant.flavor == self.group.flavors[position].name)
            }
        }
    }
}

/// What so many of its pods need from a group, by the position of each resource.
pub fn amounts(pod_set: &PodSet, count: u32, group: &Group) -> Vec<(usize, Amount)> {
    let amount = |(column, resource): (usize, &Name)| {
        let asked = || pod_set.request.iter().find(|(name, _)| name == resource).map(|(_, amount)| *amount);
        let each = if **resource == *PODS { 1 } else { asked()? };
        Some((column, bounded(each.saturating_mul(count.into()))))
    };
    group.resources.iter().enumerate().filter_map(amount).collect()
}
