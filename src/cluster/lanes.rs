//! The order in which writes go out. Urgent lanes go first, and none starves.

use std::collections::VecDeque;

/// From the most urgent down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Giving and taking back quota.
    Decision,
    /// Starting and stopping jobs.
    Lifecycle,
    /// Making Workloads for new jobs. It yields to the above, so the first jobs of a burst start early.
    Intake,
    Cleanup,
    /// The statuses of queues, checks and workers.
    Status,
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

    /// Whether only people wait for it, and no job does.
    pub fn is_background(self) -> bool {
        self >= Self::Status
    }

    pub fn name(self) -> &'static str {
        ["decision", "lifecycle", "intake", "cleanup", "status", "explanation", "event"][self as usize]
    }

    /// How many writes of other lanes may overtake it before it gets a turn.
    fn patience(self) -> u32 {
        [0, 1, 4, 8, 48, 96, 96][self as usize]
    }
}

pub struct Lanes<T> {
    waiting: [VecDeque<T>; Lane::ALL.len()],
    overtaken: [u32; Lane::ALL.len()],
}

impl<T> Default for Lanes<T> {
    fn default() -> Self {
        Self { waiting: Default::default(), overtaken: Default::default() }
    }
}

impl<T> Lanes<T> {
    pub fn push(&mut self, lane: Lane, item: T) {
        self.waiting[lane as usize].push_back(item);
    }

    pub fn lengths(&self) -> impl Iterator<Item = (Lane, usize)> {
        Lane::ALL.into_iter().zip(self.waiting.iter().map(VecDeque::len))
    }

    /// Drops the oldest items of a lane that are over the limit.
    pub fn trim(&mut self, lane: Lane, limit: usize) {
        let waiting = &mut self.waiting[lane as usize];
        waiting.drain(..waiting.len().saturating_sub(limit));
    }

    /// The next item from among the lanes that are `open`.
    pub fn pop(&mut self, open: impl Fn(Lane) -> bool) -> Option<(Lane, T)> {
        let ready =
            || Lane::ALL.into_iter().filter(|lane| open(*lane) && !self.waiting[*lane as usize].is_empty());
        let overdue = ready().rfind(|lane| self.overtaken[*lane as usize] >= lane.patience());
        let chosen = overdue.or_else(|| ready().next())?;
        for lane in ready().filter(|lane| *lane > chosen) {
            self.overtaken[lane as usize] += 1;
        }
        self.overtaken[chosen as usize] = 0;
        Some((chosen, self.waiting[chosen as usize].pop_front()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urgent_lanes_get_most_turns_and_every_lane_gets_some() {
        let mut lanes = Lanes::default();
        for lane in Lane::ALL {
            (0..1000).for_each(|item| lanes.push(lane, item));
        }
        let mut turns = [0; Lane::ALL.len()];
        for _ in 0..1000 {
            let (lane, item) = lanes.pop(|_| true).unwrap();
            assert_eq!(item, turns[lane as usize], "each lane is first in, first out");
            turns[lane as usize] += 1;
        }
        assert!(turns.is_sorted_by(|more, fewer| more >= fewer), "{turns:?}");
        assert!((5..=15).contains(&turns[Lane::Event as usize]), "{turns:?}");
    }

    #[test]
    fn a_closed_lane_waits_and_a_trimmed_one_keeps_its_newest() {
        let mut lanes = Lanes::default();
        (0..5).for_each(|item| lanes.push(Lane::Event, item));
        assert_eq!(lanes.pop(|lane| !lane.is_background()), None);
        lanes.trim(Lane::Event, 2);
        assert_eq!(lanes.pop(|_| true), Some((Lane::Event, 3)));
    }
}
