//! The graph of which pending workloads wait for which jobs. A job's end costs only as much as it has dependents.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;

use crate::{After, Dependencies, Dependency, DependencyWait, JobOutcome, Name};

#[derive(Default)]
pub struct DependencyGraph {
    nodes: HashMap<Name, Node>,
    /// The workloads that wait for each workload.
    dependents: HashMap<Name, BTreeSet<Name>>,
    /// The workloads that have been added since cycles were last looked for.
    added: BTreeSet<Name>,
    /// The workloads that are known to wait for a cycle, each with that cycle.
    cycles: BTreeMap<Name, Arc<[Name]>>,
}

#[derive(Default)]
struct Node {
    /// The dependencies whose jobs have not ended, by workload.
    unfinished: BTreeMap<Name, Vec<Dependency>>,
    unresolved: Option<Name>,
    /// A job that had to succeed, and has failed.
    failed: Option<Name>,
    /// Of the jobs listed with `After::Failure`: how many have not ended, one that has succeeded, and whether one failed.
    may_yet_fail: usize,
    succeeded: Option<Name>,
    has_failure: bool,
}

impl Node {
    fn record(&mut self, Dependency { job, condition, .. }: &Dependency, outcome: JobOutcome) {
        match (condition, outcome) {
            (After::Success, JobOutcome::Failed) => _ = self.failed.get_or_insert(job.clone()),
            (After::Failure, JobOutcome::Failed) => self.has_failure = true,
            (After::Failure, JobOutcome::Succeeded) => _ = self.succeeded.get_or_insert(job.clone()),
            _ => {}
        }
        self.may_yet_fail -= usize::from(*condition == After::Failure);
    }

    fn unmet(&self) -> Option<DependencyWait> {
        let none_can_fail = !self.has_failure && self.may_yet_fail == 0 && self.unresolved.is_none();
        let failed = self.failed.clone().map(|job| (job, JobOutcome::Failed));
        let succeeded =
            || self.succeeded.clone().filter(|_| none_can_fail).map(|job| (job, JobOutcome::Succeeded));
        failed.or_else(succeeded).map(|(job, outcome)| DependencyWait::Unmet { job, outcome })
    }
}

impl DependencyGraph {
    pub fn insert(&mut self, workload: &Name, Dependencies { on, unresolved }: &Dependencies) {
        let may_yet_fail = on.iter().filter(|dependency| dependency.condition == After::Failure).count();
        let mut node = Node { unresolved: unresolved.clone(), may_yet_fail, ..Node::default() };
        for dependency in on {
            if let Some(outcome) = dependency.outcome {
                node.record(dependency, outcome);
            } else {
                node.unfinished.entry(dependency.workload.clone()).or_default().push(dependency.clone());
                self.dependents.entry(dependency.workload.clone()).or_default().insert(workload.clone());
            }
        }
        self.nodes.insert(workload.clone(), node);
        self.added.insert(workload.clone());
    }

    pub fn remove(&mut self, workload: &str) {
        let Some(node) = self.nodes.remove(workload) else { return };
        for awaited in node.unfinished.keys() {
            if self
                .dependents
                .get_mut(awaited)
                .is_some_and(|others| others.remove(workload) && others.is_empty())
            {
                self.dependents.remove(awaited);
            }
        }
        if self.cycles.contains_key(workload) {
            self.added.extend(std::mem::take(&mut self.cycles).into_keys());
        }
    }

    /// Records how a job has ended, and returns the workloads that waited for it.
    pub fn record_end(&mut self, workload: &str, outcome: JobOutcome) -> BTreeSet<Name> {
        let dependents = self.dependents.remove(workload).unwrap_or_default();
        for dependent in &dependents {
            let Some(node) = self.nodes.get_mut(dependent) else { continue };
            node.unfinished.remove(workload).iter().flatten().for_each(|it| node.record(it, outcome));
        }
        dependents
    }

    pub fn wait_of(&self, workload: &str) -> Option<DependencyWait> {
        let node = self.nodes.get(workload)?;
        let unfinished = || {
            let job = node.unfinished.values().flatten().next()?.job.clone();
            Some(DependencyWait::Unfinished { job, others: node.unfinished.len() - 1 })
        };
        (node.unmet())
            .or_else(|| self.cycles.get(workload).cloned().map(DependencyWait::Cycle))
            .or_else(|| node.unresolved.clone().map(DependencyWait::Unresolved))
            .or_else(unfinished)
    }

    /// Looks for cycles through the workloads that were added, and returns the workloads whose wait may have changed.
    pub fn find_cycles(&mut self) -> Vec<Name> {
        let added = std::mem::take(&mut self.added);
        // Only a workload that is itself awaited can close a cycle. So a chain that grows at its end costs nothing.
        let awaited = added.iter().filter(|workload| self.dependents.contains_key(*workload));
        let blocked = self.leading_to_cycles(awaited);
        for workload in &blocked {
            self.name_cycle(workload, &blocked);
        }
        added.into_iter().chain(blocked).collect()
    }

    fn awaited_by(&self, workload: &str) -> impl Iterator<Item = &Name> + use<'_> {
        self.nodes.get(workload).into_iter().flat_map(|node| node.unfinished.keys())
    }

    /// Returns the workloads that can be reached from these, and from which a cycle can be reached.
    fn leading_to_cycles<'a>(&'a self, from: impl Iterator<Item = &'a Name>) -> BTreeSet<Name> {
        let (mut reached, mut next) = (IndexSet::<_>::from_iter(from), 0);
        while let Some(workload) = reached.get_index(next).copied() {
            reached.extend(self.awaited_by(workload));
            next += 1;
        }
        // Kahn's algorithm: take away each workload that waits for none of those that are left.
        let mut waits_for = HashMap::from_iter(reached.iter().map(|it| (*it, self.awaited_by(it).count())));
        let mut free = Vec::from_iter(reached.iter().copied().filter(|it| waits_for.get(it) == Some(&0)));
        while let Some(workload) = free.pop() {
            waits_for.remove(workload);
            for dependent in self.dependents.get(workload).into_iter().flatten() {
                let Some(count) = waits_for.get_mut(dependent) else { continue };
                *count -= 1;
                free.extend((*count == 0).then_some(dependent));
            }
        }
        waits_for.into_keys().cloned().collect()
    }

    /// Follows a workload's dependencies until one repeats or has a known cycle, and gives all of them that cycle.
    fn name_cycle(&mut self, start: &Name, blocked: &BTreeSet<Name>) {
        let (mut path, mut jobs, mut seen, mut workload) =
            (Vec::new(), Vec::new(), HashSet::default(), start);
        while !self.cycles.contains_key(workload) && seen.insert(workload) {
            let mut awaited =
                self.nodes.get(workload).into_iter().flat_map(|it| it.unfinished.values().flatten());
            let Some(next) = awaited.find(|it| blocked.contains(&it.workload)) else { return };
            path.push(workload.clone());
            jobs.push(next.job.clone());
            workload = &next.workload;
        }
        let first = path.iter().position(|earlier| earlier == workload).unwrap_or(0);
        let cycle = self.cycles.get(workload).cloned().unwrap_or_else(|| jobs.split_off(first).into());
        self.cycles.extend(path.into_iter().map(|workload| (workload, cycle.clone())));
    }
}
