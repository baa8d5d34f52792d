//! The order in which writes are sent. Urgent lanes go first, but no lane starves. Within a lane, flows take turns.

use std::collections::{HashMap, VecDeque};

use super::permits::Flow;

/// A class of writes, from the most urgent down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Reserving quota and evicting.
    Decision,
    /// Starting and stopping jobs.
    Lifecycle,
    /// Creating Workloads for new jobs. This lane yields to those above, so the first jobs of a burst start early.
    Intake,
    /// Finalizers, and deleting what is no longer needed.
    Cleanup,
    /// The statuses of queues, checks and workers.
    Status,
    /// Messages that say why a job waits.
    Explanation,
    Event,
}

impl Lane {
    const ALL: [Self; 7] = [
        Self::Decision,
        Self::Lifecycle,
        Self::Intake,
        Self::Cleanup,
        Self::Status,
        Self::Explanation,
        Self::Event,
    ];

    /// True if only people wait for these writes, and no job does.
    pub fn is_background(self) -> bool {
        self >= Self::Status
    }

    /// True if this lane is more urgent than `other`.
    pub(super) fn precedes(self, other: Self) -> bool {
        self < other
    }

    pub fn name(self) -> &'static str {
        ["decision", "lifecycle", "intake", "cleanup", "status", "explanation", "event"][self as usize]
    }

    /// Returns how many writes of other lanes may overtake this lane before it gets a turn.
    fn max_overtaken(self) -> u32 {
        [0, 1, 4, 8, 48, 96, 96][self as usize]
    }
}

pub struct Lanes<T> {
    waiting: [RoundRobin<T>; Lane::ALL.len()],
    overtaken: [u32; Lane::ALL.len()],
}

/// A first-in, first-out queue for each flow.
struct RoundRobin<T> {
    queues: HashMap<Flow, VecDeque<T>>,
    /// The flows that have items. The first has the next turn.
    turns: VecDeque<Flow>,
    length: usize,
}

impl<T> RoundRobin<T> {
    fn push(&mut self, flow: Flow, item: T) {
        let queue = self.queues.entry(flow).or_default();
        if queue.is_empty() {
            self.turns.push_back(flow);
        }
        queue.push_back(item);
        self.length += 1;
    }

    /// Takes an item from the flow at this index in `turns`, and sends that flow to the back.
    fn pop(&mut self, turn: usize) -> Option<T> {
        let flow = self.turns.remove(turn)?;
        let queue = self.queues.get_mut(&flow)?;
        let item = queue.pop_front();
        if queue.is_empty() {
            self.queues.remove(&flow);
        } else {
            self.turns.push_back(flow);
        }
        self.length -= 1;
        item
    }

    fn longest(&self) -> Option<usize> {
        (0..self.turns.len()).max_by_key(|turn| self.queues.get(&self.turns[*turn]).map(VecDeque::len))
    }
}

impl<T> Default for Lanes<T> {
    fn default() -> Self {
        let empty = |_| RoundRobin { queues: HashMap::new(), turns: VecDeque::new(), length: 0 };
        Self { waiting: Lane::ALL.map(empty), overtaken: Default::default() }
    }
}

impl<T> Lanes<T> {
    pub fn push(&mut self, lane: Lane, flow: Flow, item: T) {
        self.waiting[lane as usize].push(flow, item);
    }

    pub fn lengths(&self) -> impl Iterator<Item = (Lane, usize)> {
        Lane::ALL.into_iter().zip(self.waiting.iter().map(|lane| lane.length))
    }

    /// Shortens a lane to `limit`, by dropping the oldest items of its longest flows.
    pub fn trim(&mut self, lane: Lane, limit: usize) {
        let waiting = &mut self.waiting[lane as usize];
        while let Some(turn) = (waiting.length > limit).then(|| waiting.longest()).flatten() {
            waiting.pop(turn);
        }
    }

    /// Takes the next item from the lanes and flows for which `open` is true.
    pub fn pop(&mut self, open: impl Fn(Lane, Flow) -> bool) -> Option<(Lane, T)> {
        let turns = Lane::ALL.map(|lane| {
            self.waiting[lane as usize].turns.iter().position(|candidate| open(lane, *candidate))
        });
        let ready = || Lane::ALL.into_iter().filter(|lane| turns[*lane as usize].is_some());
        let overdue = ready().rfind(|lane| self.overtaken[*lane as usize] >= lane.max_overtaken());
        let chosen = overdue.or_else(|| ready().next())?;
        for lane in ready().filter(|lane| *lane > chosen) {
            self.overtaken[lane as usize] += 1;
        }
        self.overtaken[chosen as usize] = 0;
        Some((chosen, self.waiting[chosen as usize].pop(turns[chosen as usize]?)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Kind;

    fn flow(namespace: &str) -> Flow {
        Flow::new(Kind::JOB, Some(namespace), false)
    }

    #[test]
    fn urgent_lanes_get_most_turns_and_every_lane_gets_some() {
        let mut lanes = Lanes::default();
        for lane in Lane::ALL {
            (0..1000).for_each(|item| lanes.push(lane, flow("a"), item));
        }
        let mut turns = [0; Lane::ALL.len()];
        for _ in 0..1000 {
            let (lane, item) = lanes.pop(|_, _| true).unwrap();
            assert_eq!(item, turns[lane as usize], "each lane is first in, first out");
            turns[lane as usize] += 1;
        }
        assert!(turns.is_sorted_by(|more, fewer| more >= fewer), "{turns:?}");
        assert!((5..=15).contains(&turns[Lane::Event as usize]), "{turns:?}");
    }

    #[test]
    fn a_closed_lane_waits_and_a_trimmed_one_keeps_its_newest() {
        let mut lanes = Lanes::default();
        lanes.push(Lane::Event, flow("quiet"), 9);
        (0..5).for_each(|item| lanes.push(Lane::Event, flow("noisy"), item));
        assert_eq!(lanes.pop(|lane, _| !lane.is_background()), None);
        lanes.trim(Lane::Event, 3);
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| Some(lanes.pop(|_, _| true)?.1))), [9, 3, 4]);
    }

    #[test]
    fn flows_take_turns_and_a_closed_one_is_passed_over() {
        let mut lanes = Lanes::default();
        for item in ["a1", "a2", "a3", "b1", "b2", "c1"] {
            lanes.push(Lane::Lifecycle, flow(&item[..1]), item);
        }
        let order = std::iter::from_fn(|| Some(lanes.pop(|_, candidate| candidate != flow("c"))?.1));
        assert_eq!(Vec::from_iter(order), ["a1", "b1", "a2", "b2", "a3"]);
    }
}
