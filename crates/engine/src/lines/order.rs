//! All that waits in a line, whether it stands or is parked.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{GroupId, Head, Lines};
use crate::Name;
use crate::why::{Misfit, Why};
use crate::workload::{LocalQueueId, Shape};

impl Lines {
    /// Those of a ClusterQueue, parked or not.
    pub fn in_order(&self, queue: &str) -> impl Iterator<Item = &Name> + use<'_> {
        self.merge(self.groups_in(queue))
    }

    pub fn shapes(&self, queue: &str) -> impl Iterator<Item = (&Shape, usize)> + use<'_> {
        self.groups_in(queue).map(|id| (&*self.groups[*id].shape, self.groups[*id].members.len()))
    }

    /// The oldest workload of each shape.
    pub fn oldest(&self, queue: &str) -> impl Iterator<Item = Head> + use<'_> {
        self.groups_in(queue).filter_map(|id| self.groups[*id].oldest())
    }

    pub fn oldest_of(&self, shape: &Shape) -> Option<Head> {
        self.groups[*self.by_shape.get(shape)?].oldest()
    }

    /// Whether all are parked for lack of it.
    pub fn all_lack_quota(&self, queue: &str) -> bool {
        let lacks_it = |id: &GroupId| match &self.groups[*id].why {
            Some(Why::NoFlavor { flavors, .. }) => {
                !flavors.iter().any(|it| matches!(it.1, Misfit::Cramped(_)))
            }
            _ => false,
        };
        self.lines
            .get(queue)
            .is_none_or(|line| line.standing.is_empty() && line.parked.values().all(lacks_it))
    }

    fn groups_in(&self, queue: &str) -> impl Iterator<Item = &GroupId> + use<'_> {
        self.lines.get(queue).into_iter().flat_map(|line| line.standing.values().chain(line.parked.values()))
    }

    pub fn in_order_through(&self, local_queue: &LocalQueueId) -> impl Iterator<Item = &Name> + use<'_> {
        self.merge(self.by_local_queue.get(local_queue).into_iter().flatten())
    }

    /// It is lazy, so the first few cost only what the shapes do.
    fn merge<'a>(&'a self, ids: impl Iterator<Item = &'a GroupId>) -> impl Iterator<Item = &'a Name> {
        let (groups, mut rests): (Vec<_>, Vec<_>) =
            ids.map(|id| (&self.groups[*id], self.groups[*id].members.keys())).unzip();
        let count = groups.len();
        let mut next_of = move |index: usize| {
            let group = groups[index];
            Some(Reverse((group.turn, Reverse(group.shape.priority), rests[index].next()?, index)))
        };
        let mut heads: BinaryHeap<_> = (0..count).filter_map(&mut next_of).collect();
        std::iter::from_fn(move || {
            let Reverse((.., (_, workload), index)) = heads.pop()?;
            heads.extend(next_of(index));
            Some(workload)
        })
    }
}
