//! What one workload would be given: a flavor for each group of resources of each pod set, and then room.

use std::cmp::Reverse;

use crate::labels::Requirement;
use crate::layout::{Flavor, Group, Queue};
use crate::ledger::Ledger;
use crate::quota::Forest;
use crate::room::Demand;
use crate::slots::{Slot, Usage};
use crate::why::{Misfit, Why};
use crate::workload::{Assignment, Grant, PodSet, Shape};
use crate::{Amount, Name, bounded};

/// The resource that counts pods, in queues that have quota for it.
const PODS: &str = "pods";

#[derive(Default)]
pub struct Proposal {
    /// `None` if it fits now.
    pub obstacle: Option<Obstacle>,
    pub pod_sets: Vec<Assignment>,
    pub usage: Usage,
    /// How far up the tree its quota has to come from. 0 is the queue's own.
    pub level: u32,
    pub cursor: Cursor,
}

pub struct Obstacle {
    pub why: Why,
    /// The queue is entitled to the quota, but others are using it.
    pub entitled: bool,
}

/// Where scans stopped early, so that the next proposal tries only the flavors not yet seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cursor(Vec<(ScanId, usize)>);

/// The indices of a pod set and a resource group.
type ScanId = (usize, usize);

impl Cursor {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn start(&self, scan: ScanId) -> usize {
        self.0.iter().find(|(id, _)| *id == scan).map_or(0, |(_, next)| *next)
    }
}

/// How well an amount suits a flavor, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Grade {
    NoFit,
    /// The queue is entitled to it, but it is in use.
    InUse,
    Fit,
}

#[derive(Clone, Copy)]
struct Mark {
    grade: Grade,
    level: u32,
}

impl Mark {
    const NO_FIT: Self = Self { grade: Grade::NoFit, level: 0 };

    /// Greater is better.
    fn merit(self) -> (Grade, Reverse<u32>) {
        (self.grade, Reverse(self.level))
    }
}

/// A pod set's whole need for one resource of a group.
struct Need {
    /// The resource's position in the group.
    column: usize,
    amount: Amount,
}

/// How one flavor suits one pod set.
struct Verdict {
    /// That of its worst resource.
    mark: Mark,
    highest_level: u32,
    misfit: Option<Misfit>,
}

/// The flavor for one pod set in one group.
struct Choice<'a> {
    group: &'a Group,
    needs: Vec<Need>,
    flavor: &'a Flavor,
    level: u32,
    /// Where the next scan would start, if this one stopped early.
    resume: Option<(ScanId, usize)>,
    /// Why it cannot be had yet, if it cannot.
    in_use: Option<Why>,
}

pub fn propose(queue: &Queue, shape: &Shape, cursor: &Cursor, ledger: &Ledger) -> Proposal {
    let mut proposer = Proposer { queue, quota: ledger.quota(), cursor, so_far: Proposal::default() };
    let assigned =
        shape.pod_sets.iter().enumerate().try_for_each(|(index, pod_set)| proposer.assign(index, pod_set));
    let mut proposal = proposer.so_far;
    let demand = Demand { queue, shape, pod_sets: &proposal.pod_sets };
    if let Err(why) = assigned.and_then(|()| ledger.room().find(demand)) {
        proposal.obstacle = Some(Obstacle { why, entitled: false });
    }
    proposal
}

struct Proposer<'a> {
    queue: &'a Queue,
    quota: &'a Forest,
    cursor: &'a Cursor,
    so_far: Proposal,
}

impl<'a> Proposer<'a> {
    /// Adds a pod set to the proposal, or changes nothing and says why it cannot be added.
    fn assign(&mut self, index: usize, pod_set: &PodSet) -> Result<(), Why> {
        if let Some((resource, _)) = self.uncovered(pod_set) {
            return Err(Why::Uncovered { pod_set: pod_set.name.clone(), resource: resource.clone() });
        }
        let groups = self.queue.groups.iter().enumerate();
        let asked = groups.map(|(position, group)| ((index, position), group, needs(pod_set, group)));
        let choices = asked
            .filter(|(.., needs)| !needs.is_empty())
            .map(|(id, group, needs)| self.choose(id, pod_set, group, needs));
        let choices = choices.collect::<Result<Vec<_>, _>>()?;

        let mut grants: Vec<_> = choices.into_iter().flat_map(|choice| self.take(choice)).collect();
        grants.sort_by(|a, b| a.resource.cmp(&b.resource));
        self.so_far.pod_sets.push(Assignment { name: pod_set.name.clone(), count: pod_set.count, grants });
        Ok(())
    }

    fn uncovered<'p>(&self, pod_set: &'p PodSet) -> Option<&'p (Name, Amount)> {
        let asked = |amount: Amount| amount > 0 && pod_set.count > 0;
        pod_set.request.iter().find(|(resource, amount)| asked(*amount) && !self.queue.covers(resource))
    }

    fn take(&mut self, Choice { group, needs, flavor, level, resume, in_use }: Choice) -> Vec<Grant> {
        let so_far = &mut self.so_far;
        so_far.level = so_far.level.max(level);
        so_far.cursor.0.extend(resume);
        so_far.obstacle = so_far.obstacle.take().or(in_use.map(|why| Obstacle { why, entitled: true }));
        let grant = |Need { column, amount }| {
            so_far.usage.add(flavor.slots[column], amount);
            Grant { resource: group.resources[column].clone(), flavor: flavor.name.clone(), amount }
        };
        needs.into_iter().map(grant).collect()
    }

    /// Stops at the first flavor that the queue would settle for; failing that, takes the earliest best.
    fn choose(
        &self,
        id: ScanId,
        pod_set: &PodSet,
        group: &'a Group,
        needs: Vec<Need>,
    ) -> Result<Choice<'a>, Why> {
        let (mut best, mut misfits) = (None::<(&Flavor, Verdict)>, Vec::new());
        for (position, flavor) in group.flavors.iter().enumerate().skip(self.cursor.start(id)) {
            let mut verdict = self.judge(pod_set, group, flavor, &needs);
            let mark = verdict.mark;
            if mark.grade == Grade::Fit && (mark.level == 0 || !self.queue.spec.looks_past_borrowing) {
                let resume = (position + 1 < group.flavors.len()).then_some((id, position + 1));
                return Ok(Choice {
                    group,
                    needs,
                    flavor,
                    level: verdict.highest_level,
                    resume,
                    in_use: None,
                });
            }
            misfits.extend(verdict.misfit.take().map(|misfit| (flavor.name.clone(), misfit)));
            if mark.merit() > best.as_ref().map_or(Mark::NO_FIT, |(_, best)| best.mark).merit() {
                best = Some((flavor, verdict));
            }
        }
        let why = Why::NoFlavor { pod_set: pod_set.name.clone(), flavors: misfits };
        let Some((flavor, verdict)) = best else { return Err(why) };
        let in_use = (verdict.mark.grade == Grade::InUse).then_some(why);
        Ok(Choice { group, needs, flavor, level: verdict.highest_level, resume: None, in_use })
    }

    fn judge(&self, pod_set: &PodSet, group: &Group, flavor: &Flavor, needs: &[Need]) -> Verdict {
        if let Some(misfit) = ineligible(pod_set, flavor) {
            return Verdict { mark: Mark::NO_FIT, highest_level: 0, misfit: Some(misfit) };
        }
        let mut verdict =
            Verdict { mark: Mark { grade: Grade::Fit, level: 0 }, highest_level: 0, misfit: None };
        for need in needs {
            let slot = flavor.slots[need.column];
            let (mark, misfit) = self.grade(&group.resources[need.column], slot, need.amount);
            verdict.highest_level = verdict.highest_level.max(mark.level);
            if mark.merit() < verdict.mark.merit() {
                verdict.mark = mark;
            }
            // What can never fit is the more useful thing to be told.
            if verdict.misfit.is_none() || matches!(misfit, Some(Misfit::TooLarge { .. })) {
                verdict.misfit = misfit;
            }
        }
        verdict
    }

    fn grade(&self, resource: &Name, slot: Slot, amount: Amount) -> (Mark, Option<Misfit>) {
        let (node, needed) = (self.queue.node, amount + self.so_far.usage.get(slot));
        let most = self.quota.reach(node, slot);
        if needed > most {
            return (Mark::NO_FIT, Some(Misfit::TooLarge { resource: resource.clone(), needed, most }));
        }
        let (free, source) = (self.quota.free(node, slot), self.quota.source(node, slot, needed));
        if needed <= free {
            return (Mark { grade: Grade::Fit, level: source.level }, None);
        }
        let entitled = needed <= self.quota.account(node, slot).quota.nominal || source.below_root;
        let mark = if entitled { Mark { grade: Grade::InUse, level: source.level } } else { Mark::NO_FIT };
        (mark, Some(Misfit::Short { resource: resource.clone(), needed, free }))
    }
}

fn needs(pod_set: &PodSet, group: &Group) -> Vec<Need> {
    let need = |(column, resource): (usize, &Name)| {
        let asked = || pod_set.request.iter().find(|(name, _)| name == resource).map(|(_, amount)| *amount);
        let each = if **resource == *PODS { 1 } else { asked()? };
        Some(Need { column, amount: bounded(each.saturating_mul(pod_set.count.into())) })
    };
    group.resources.iter().enumerate().filter_map(need).collect()
}

/// Why the pods could not run on the flavor's nodes, whatever the quota.
fn ineligible(pod_set: &PodSet, flavor: &Flavor) -> Option<Misfit> {
    let nodes = &flavor.spec;
    let tolerated =
        |taint| pod_set.tolerations.iter().chain(&nodes.tolerations).any(|each| each.tolerates(taint));
    if let Some(taint) = nodes.taints.iter().find(|taint| !tolerated(taint)) {
        return Some(Misfit::Taint(taint.clone()));
    }
    let clash = |tests: &Vec<Requirement>| {
        tests.iter().find(|test| test.contradicts(&nodes.labels)).map(|test| test.key.clone())
    };
    let in_every_term = || pod_set.node_affinity.iter().map(clash).collect::<Option<Vec<_>>>()?.pop();
    clash(&pod_set.node_selector).or_else(in_every_term).map(Misfit::NodeLabel)
}
