//! The waiting workloads of one shape.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Head, Rank, Turn};
use crate::why::Why;
use crate::workload::Shape;
use crate::{Instant, Name};

pub struct Group {
    pub shape: Arc<Shape>,
    /// Each with its time limit. That is no part of a shape, or few workloads would share one.
    pub members: BTreeMap<(Instant, Name), Option<i64>>,
    /// `None` while its LocalQueue leads nowhere.
    pub queue: Option<Name>,
    pub turn: Turn,
    /// How many of its members have been passed over one by one. It is 0 between runs.
    pub passed: usize,
    /// The members before this one would run for too long. It is `None` between runs.
    skipped_to: Option<(Instant, Name)>,
    /// No member has a shorter time limit.
    shortest: i64,
    pub why: Option<Why>,
    /// A declaration has changed since that reason was found.
    pub is_outdated: bool,
}

impl Group {
    pub fn new(shape: Arc<Shape>, route: Result<Name, Why>, turn: Turn) -> Self {
        let (queue, why, members) = (route.clone().ok(), route.err(), BTreeMap::new());
        Self {
            shape,
            members,
            queue,
            turn,
            passed: 0,
            skipped_to: None,
            shortest: i64::MAX,
            why,
            is_outdated: false,
        }
    }

    /// That of its first member that has not been passed over, if there is one.
    pub fn position(&self) -> Option<(Turn, Rank)> {
        let ((since, workload), _) = match &self.skipped_to {
            Some(first) => self.members.range(first..).next(),
            None => self.members.iter().nth(self.passed),
        }?;
        Some((self.turn, self.rank(*since, workload.clone())))
    }

    fn rank(&self, since: Instant, workload: Name) -> Rank {
        Rank { priority: Reverse(self.shape.priority), since, workload }
    }

    pub fn head_at(&self, since: Instant, workload: Name) -> Head {
        let key = (since, workload);
        let time_limit = self.members.get(&key).copied().flatten();
        Head { rank: self.rank(since, key.1), shape: self.shape.clone(), time_limit }
    }

    pub fn oldest(&self) -> Option<Head> {
        let ((since, workload), &time_limit) = self.members.first_key_value()?;
        Some(Head { rank: self.rank(*since, workload.clone()), shape: self.shape.clone(), time_limit })
    }

    pub fn add(&mut self, since: Instant, workload: Name, time_limit: Option<i64>) {
        self.shortest = self.shortest.min(time_limit.unwrap_or(i64::MAX));
        self.members.insert((since, workload), time_limit);
    }

    /// The verdict was on its oldest member. An older one may preempt more, and one with a time limit may
    /// end before a booking begins.
    pub fn verdict_covers(&self, since: Instant, workload: &Name, time_limit: Option<i64>) -> bool {
        let may_slip_in = time_limit.is_some() && matches!(self.why, Some(Why::KeptFor(_)));
        let is_younger = |((first, name), _): (&(Instant, Name), _)| (*first, name) < (since, workload);
        !may_slip_in && !self.is_passing() && self.members.first_key_value().is_some_and(is_younger)
    }

    pub fn is_passing(&self) -> bool {
        self.passed > 0 || self.skipped_to.is_some()
    }

    pub fn start_over(&mut self) {
        (self.passed, self.skipped_to) = (0, None);
    }

    /// Moves on to the next member whose time limit is at most `longest`, and says whether there is one.
    pub fn skip_to_shorter(&mut self, from: &Rank, longest: i64) -> bool {
        if longest < self.shortest {
            return false;
        }
        let mut later = self.members.range((from.since, from.workload.clone())..).skip(1);
        self.skipped_to =
            later.find(|(_, limit)| limit.is_some_and(|it| it <= longest)).map(|(key, _)| key.clone());
        if self.skipped_to.is_none() {
            self.shortest = self.members.values().flatten().copied().min().unwrap_or(i64::MAX);
        }
        self.skipped_to.is_some()
    }
}
