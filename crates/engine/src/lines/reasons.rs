//! Why each workload waits. A reason is kept once for a whole shape.

use super::{GroupId, Lines};
use crate::Name;
use crate::why::Why;
use crate::workload::Shape;

impl Lines {
    /// Records why the head of a line waits, though it keeps its place and so blocks the others.
    pub fn block(&mut self, queue: &str, why: Why) {
        let Some(line) = self.lines.get_mut(queue) else { return };
        let Some(head) = line.standing.keys().next().map(|(_, rank)| rank.workload.clone()) else { return };
        let standing: Vec<_> = line.standing.values().copied().collect();
        if let Some((former, _)) =
            line.blocked.replace((head.clone(), why)).filter(|(former, _)| *former != head)
        {
            self.reexplained.push(former);
        }
        self.reexplained.push(head);
        for id in standing {
            self.explain_group(id, Why::Behind);
        }
    }

    pub(super) fn explain_group(&mut self, id: GroupId, why: Why) {
        let group = &mut self.groups[id];
        if !group.why.as_ref().is_some_and(|old| old.same_kind(&why)) {
            self.reexplained.extend(group.members.keys().map(|(_, workload)| workload.clone()));
        }
        (group.why, group.is_outdated) = (Some(why), false);
        if let Some(line) = group.queue.as_ref().and_then(|queue| self.lines.get_mut(queue)) {
            line.summary = None;
        }
    }

    /// Notes that a workload's reason for waiting has changed, for a cause that lies outside its line.
    pub fn reexplain(&mut self, workload: &Name) {
        self.reexplained.push(workload.clone());
    }

    pub fn take_reexplained(&mut self) -> Vec<Name> {
        std::mem::take(&mut self.reexplained)
    }

    pub fn why(&self, workload: &str) -> Option<&Why> {
        let &(id, _) = self.members.get(workload)?;
        let group = &self.groups[id];
        let line = group.queue.as_ref().and_then(|queue| self.lines.get(queue));
        let blocked = line.and_then(|line| {
            line.blocked.as_ref().filter(|(head, _)| **head == *workload && !line.has_parked(group))
        });
        blocked.map(|(_, why)| why).or(group.why.as_ref())
    }

    /// The shapes that stand in a line, each with its last reason, unless that is outdated.
    pub fn verdicts(&self, queue: &str) -> impl Iterator<Item = (&Shape, Option<&Why>)> + use<'_> {
        let standing = self.lines.get(queue).into_iter().flat_map(|line| line.standing.values());
        let groups = standing.map(|id| &self.groups[*id]);
        groups.map(|group| (&*group.shape, group.why.as_ref().filter(|_| !group.is_outdated)))
    }
}
