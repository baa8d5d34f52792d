//! Taking shapes out of their lines, and putting them back.

use super::{GroupId, Lines, Rank};
use crate::Name;
use crate::why::Why;
use crate::workload::Shape;

/// How many workloads of one shape are passed over singly, before the rest are parked with them.
const MOST_PASSED: usize = 64;

impl Lines {
    pub fn is_parked(&self, workload: &str) -> bool {
        let line = self.queue_of(workload).and_then(|queue| self.lines.get(queue));
        line.zip(self.members.get(workload)).is_some_and(|(line, (id, _))| line.has_parked(&self.groups[*id]))
    }

    /// Takes a workload, and all of its shape, out of the line.
    pub fn park(&mut self, workload: &str, why: Why) {
        if let Some(&(id, _)) = self.members.get(workload) {
            self.step_out(id);
            self.step_in(id, true);
            self.explain_group(id, why);
        }
    }

    /// Takes only this head out of the line. Kueue spends a cycle of the queue's on each workload that it
    /// will not even try, and that decides races with other queues.
    pub fn pass_over(&mut self, workload: &Name, why: Why) {
        let Some(&(id, _)) = self.members.get(workload) else { return };
        if self.groups[id].passed + 1 >= self.groups[id].members.len().min(MOST_PASSED) {
            return self.park(workload, why);
        }
        self.step_out(id);
        self.groups[id].passed += 1;
        self.step_in(id, false);
        self.explain_group(id, why);
        self.passing.push(workload.clone());
    }

    /// Has the next of its shape stand in for a head, of those whose time limit is at most `longest`. With
    /// none, they are all parked.
    pub fn skip_to_shorter(&mut self, head: &Rank, longest: i64, why: Why) {
        let Some(&(id, _)) = self.members.get(&head.workload) else { return };
        self.step_out(id);
        let found = self.groups[id].skip_to_shorter(head, longest);
        self.step_in(id, !found);
        self.explain_group(id, why);
        self.passing.extend(found.then(|| head.workload.clone()));
    }

    /// Parks the rest of each group that was being passed over when the cycles ended.
    pub fn end_passing(&mut self) {
        for workload in std::mem::take(&mut self.passing) {
            let group = self.members.get(&workload).map(|(id, _)| &self.groups[*id]);
            if let Some(why) = group.filter(|group| group.is_passing()).and_then(|group| group.why.clone()) {
                self.park(&workload, why);
            }
        }
    }

    pub fn shapes_standing(&self, queue: &str) -> usize {
        self.lines.get(queue).map_or(0, |line| line.standing.len())
    }

    pub fn park_all(&mut self, queue: &str, why: &Why) {
        while let Some(head) = self.head(queue) {
            self.park(&head.rank.workload, why.clone());
        }
    }

    /// Puts back in line those of a queue's parked workloads that more quota could let in, and returns how
    /// many shapes they have.
    pub fn unpark(&mut self, queue: &str) -> usize {
        // All the shapes of a line that has a summary wait for quota.
        if let Some(line) = self.lines.get_mut(queue).filter(|line| line.summary.is_some()) {
            let shapes = line.parked.len();
            line.standing.append(&mut line.parked);
            return shapes;
        }
        self.unpark_where(queue, |why| {
            !matches!(why, Some(Why::NamespaceNotSelected | Why::WrongQueue { .. }))
        })
    }

    /// The same for those that a booking has held back.
    pub fn unpark_held_back(&mut self, queue: &str) -> usize {
        self.end_passing();
        self.unpark_where(queue, |why| matches!(why, Some(Why::KeptFor(_))))
    }

    pub fn unpark_all(&mut self, queue: &str) {
        let Some(line) = self.lines.get_mut(queue) else { return };
        line.standing.append(&mut line.parked);
        line.summary = None;
        line.standing.values().for_each(|id| self.groups[*id].is_outdated = true);
    }

    fn unpark_where(&mut self, queue: &str, test: impl Fn(Option<&Why>) -> bool) -> usize {
        let Some(line) = self.lines.get_mut(queue) else { return 0 };
        let before = line.parked.len();
        let goes_back = |id: &GroupId| test(self.groups[*id].why.as_ref());
        if line.standing.is_empty() && line.parked.values().all(goes_back) {
            std::mem::swap(&mut line.standing, &mut line.parked);
        } else {
            line.standing.extend(line.parked.extract_if(.., |_, id| goes_back(id)));
        }
        before - line.parked.len()
    }

    /// Puts the workloads of one shape back in line, and returns their queue.
    pub fn unpark_shape(&mut self, shape: &Shape) -> Option<Name> {
        let id = *self.by_shape.get(shape)?;
        self.step_out(id);
        self.step_in(id, false);
        self.groups[id].queue.clone()
    }
}
