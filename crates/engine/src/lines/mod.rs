//! The waiting workloads, in order.
//!
//! Workloads of one shape form a group, and only groups stand in a queue's line, each at the rank of its
//! oldest member. A group that does not fit is parked until something changes that could let it in. So a
//! million workloads that cannot run cost no more to pass over than their shapes do.

mod group;
mod order;
mod parking;
mod reasons;
mod want;

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use ordered_float::OrderedFloat;
use slab::Slab;

use self::group::Group;
use self::want::Summary;
pub use self::want::Want;
use crate::why::Why;
use crate::workload::{LocalQueueId, Shape, Waiting};
use crate::{Instant, Name};

type GroupId = usize;

/// Where LocalQueues take turns, one with a lower turn goes first, whatever the ranks.
pub type Turn = OrderedFloat<f64>;

/// Lower goes first. The name settles ties.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i32>,
    pub since: Instant,
    pub workload: Name,
}

/// A workload that is up for a decision.
#[derive(Clone)]
pub struct Head {
    pub rank: Rank,
    pub shape: Arc<Shape>,
    pub time_limit: Option<i64>,
}

#[derive(Default)]
pub struct Lines {
    members: HashMap<Name, (GroupId, Instant)>,
    groups: Slab<Group>,
    by_shape: HashMap<Arc<Shape>, GroupId>,
    by_local_queue: BTreeMap<LocalQueueId, BTreeSet<GroupId>>,
    /// The groups that have a closed preemption gate.
    gated: BTreeSet<GroupId>,
    lines: HashMap<Name, Line>,
    /// Only those above 0.
    turns: HashMap<LocalQueueId, Turn>,
    /// A member of each group that is being passed over.
    passing: Vec<Name>,
    reexplained: Vec<Name>,
}

#[derive(Default)]
struct Line {
    standing: BTreeMap<(Turn, Rank), GroupId>,
    /// By the positions that they go back to.
    parked: BTreeMap<(Turn, Rank), GroupId>,
    waiting: usize,
    /// The head that last blocked the line, and why it waits.
    blocked: Option<(Name, Why)>,
    /// It goes when any of its shapes comes, goes or gets a new reason, and when a declaration is edited.
    summary: Option<Summary>,
}

impl Line {
    fn has_parked(&self, group: &Group) -> bool {
        group.position().is_some_and(|position| self.parked.contains_key(&position))
    }
}

impl Lines {
    pub fn contains(&self, workload: &str, waiting: &Waiting) -> bool {
        let same = |(workload, &(id, since)): (&Name, &(GroupId, Instant))| {
            let group = &self.groups[id];
            since == waiting.since
                && *group.shape == waiting.shape
                && group.head_at(since, workload.clone()).time_limit == waiting.time_limit
        };
        self.members.get_key_value(workload).is_some_and(same)
    }

    pub fn has_shape(&self, shape: &Shape) -> bool {
        self.by_shape.contains_key(shape)
    }

    /// Adds a workload that is not here yet, to the line that `route` names.
    pub fn insert<S>(
        &mut self,
        workload: Name,
        shape: S,
        (since, time_limit): (Instant, Option<i64>),
        route: Result<Name, Why>,
    ) where
        S: Borrow<Shape> + Into<Arc<Shape>>,
    {
        let known = self.by_shape.get(shape.borrow()).copied();
        let id = known.unwrap_or_else(|| self.add_group(shape.into(), route));
        self.members.insert(workload.clone(), (id, since));
        if self.groups[id].verdict_covers(since, &workload, time_limit) {
            self.groups[id].add(since, workload, time_limit);
            return self.count_one_more(id);
        }
        self.step_out(id);
        self.groups[id].add(since, workload, time_limit);
        self.groups[id].start_over();
        self.step_in(id, false);
    }

    fn count_one_more(&mut self, id: GroupId) {
        if let Some(line) = self.groups[id].queue.as_ref().and_then(|queue| self.lines.get_mut(queue)) {
            line.waiting += 1;
        }
    }

    fn add_group(&mut self, shape: Arc<Shape>, route: Result<Name, Why>) -> GroupId {
        let id = self.groups.insert(Group::new(shape.clone(), route, self.turn(&shape.local_queue)));
        self.by_local_queue.entry(shape.local_queue.clone()).or_default().insert(id);
        self.gated.extend(shape.preemption_gated.then_some(id));
        self.by_shape.insert(shape, id);
        id
    }

    /// Removes a workload, and returns its shape if it was here.
    pub fn remove(&mut self, workload: &str) -> Option<Arc<Shape>> {
        let (workload, (id, since)) = self.members.remove_entry(workload)?;
        let parked = self.step_out(id);
        let group = &mut self.groups[id];
        group.members.remove(&(since, workload));
        let shape = group.shape.clone();
        if group.members.is_empty() {
            self.remove_group(id);
        } else {
            self.step_in(id, parked);
        }
        Some(shape)
    }

    fn remove_group(&mut self, id: GroupId) {
        let Group { shape, .. } = self.groups.remove(id);
        self.by_shape.remove(&shape);
        self.gated.remove(&id);
        if let Some(siblings) = self.by_local_queue.get_mut(&shape.local_queue) {
            siblings.remove(&id);
            if siblings.is_empty() {
                self.by_local_queue.remove(&shape.local_queue);
            }
        }
    }

    /// Takes a group out of its line so that it can be changed, and says whether it was parked.
    fn step_out(&mut self, id: GroupId) -> bool {
        let group = &self.groups[id];
        let Some(line) = group.queue.as_ref().and_then(|queue| self.lines.get_mut(queue)) else {
            return false;
        };
        line.waiting -= group.members.len();
        line.summary = None;
        group
            .position()
            .is_some_and(|at| line.standing.remove(&at).is_none() && line.parked.remove(&at).is_some())
    }

    fn step_in(&mut self, id: GroupId, parked: bool) {
        let group = &mut self.groups[id];
        let Some(queue) = &group.queue else { return };
        let line = self.lines.entry(queue.clone()).or_default();
        line.waiting += group.members.len();
        line.summary = None;
        match (!parked).then(|| group.position()).flatten() {
            Some(position) => drop(line.standing.insert(position, id)),
            None => {
                group.start_over();
                line.parked.extend(group.position().map(|position| (position, id)));
            }
        }
    }

    /// Moves all of a LocalQueue's workloads to the line that `route` names, to be judged afresh.
    pub fn reroute(&mut self, local_queue: &LocalQueueId, route: &Result<Name, Why>) {
        for id in self.by_local_queue.get(local_queue).cloned().unwrap_or_default() {
            self.step_out(id);
            (self.groups[id].queue, self.groups[id].is_outdated) = (route.clone().ok(), true);
            self.step_in(id, false);
            if let Err(why) = route {
                self.explain_group(id, why.clone());
            }
        }
    }

    /// The queues in which a workload with a closed preemption gate waits. A queue may come more than once.
    pub fn queues_with_gated(&self) -> impl Iterator<Item = &Name> {
        self.gated.iter().filter_map(|id| self.groups[*id].queue.as_ref())
    }

    pub fn local_queues(&self) -> impl Iterator<Item = &LocalQueueId> {
        self.by_local_queue.keys()
    }

    pub fn turn(&self, local_queue: &LocalQueueId) -> Turn {
        self.turns.get(local_queue).copied().unwrap_or_default()
    }

    pub fn set_turn(&mut self, local_queue: &LocalQueueId, turn: Turn) {
        let old = if turn == 0.0 {
            self.turns.remove(local_queue)
        } else {
            self.turns.insert(local_queue.clone(), turn)
        };
        if old.unwrap_or_default() == turn {
            return;
        }
        for id in self.by_local_queue.get(local_queue).cloned().unwrap_or_default() {
            let parked = self.step_out(id);
            self.groups[id].turn = turn;
            self.step_in(id, parked);
        }
    }

    pub fn head(&self, queue: &str) -> Option<Head> {
        let ((_, rank), &id) = self.lines.get(queue)?.standing.first_key_value()?;
        Some(self.groups[id].head_at(rank.since, rank.workload.clone()))
    }

    /// The rank of the first in line that was not last held up by something other than room.
    pub fn first_for_room(&self, queue: &str) -> Option<Rank> {
        let wants_room =
            |id: GroupId| matches!(self.groups[id].why, None | Some(Why::NoWorker(_) | Why::Behind));
        self.lines
            .get(queue)?
            .standing
            .iter()
            .find(|(_, id)| wants_room(**id))
            .map(|((_, rank), _)| rank.clone())
    }

    /// A workload, wherever it stands.
    pub fn get(&self, workload: &str) -> Option<Head> {
        let (workload, &(id, since)) = self.members.get_key_value(workload)?;
        Some(self.groups[id].head_at(since, workload.clone()))
    }

    pub fn queue_of(&self, workload: &str) -> Option<&Name> {
        self.groups[self.members.get(workload)?.0].queue.as_ref()
    }

    pub fn waiting_in(&self, queue: &str) -> usize {
        self.lines.get(queue).map_or(0, |line| line.waiting)
    }

    pub fn waiting_through(&self, local_queue: &LocalQueueId) -> usize {
        let groups = self.by_local_queue.get(local_queue).into_iter().flatten();
        groups.map(|id| self.groups[*id].members.len()).sum()
    }
}
