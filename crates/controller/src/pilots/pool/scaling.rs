//! Creates and withdraws pilots, so that as many wait in the queue as the HTCondor pool has work for.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::pilots::{Limits, Mode};

use super::{Context, Member, Pool, after};
use crate::pilots::phase::Phase;
use crate::pilots::size::Size;

const DEFAULT_MAX_PILOTS: u32 = 100;
const DEFAULT_MAX_WAITING: u32 = 5;

impl Pool {
    /// Returns how many pilots of each size there is work for, or `None` if that is unknown.
    fn wanted(&self) -> Option<Vec<(Size, u32)>> {
        match self.stored.spec.mode {
            _ if self.runs.is_err() => Some(Vec::new()),
            Mode::Backfill => Some(vec![(Size::of_template(&self.stored.spec), u32::MAX)]),
            Mode::Demand => {
                Some(self.probes.current()?.shapes.iter().map(|shape| (shape.into(), shape.pilots)).collect())
            }
        }
    }

    pub(super) fn scale(&mut self, pilots: &[Member], context: &mut Context) {
        let (waiting, others): (Vec<_>, Vec<_>) =
            pilots.iter().partition(|pilot| pilot.phase == Phase::Waiting);
        let (waiting, outdated): (Vec<_>, Vec<_>) =
            waiting.into_iter().partition(|pilot| self.is_current(pilot.job));
        self.to_delete.extend(outdated.iter().map(|pilot| pilot.job.meta.key.clone()));
        let Some(wanted) = self.wanted() else { return };
        let supply = self.supply(&waiting, &others);
        let others: Vec<_> = others.into_iter().filter(|it| !matches!(it.phase, Phase::Ended(..))).collect();
        let counts = waiting_targets(&wanted, &supply, others.len() as u32, &self.stored.spec.limits);

        let mut left = counts.clone();
        for Member { job, size, .. } in &waiting {
            match left.get_mut(size).filter(|left| **left > 0) {
                Some(left) => *left -= 1,
                None => drop(self.to_delete.insert(job.meta.key.clone())),
            }
        }
        let missing = |(size, count): (&Size, &u32)| {
            let waiting = supply.get(size).map_or(0, |supply| supply.waiting);
            std::iter::repeat_n(*size, count.saturating_sub(waiting) as usize)
        };
        for size in counts.iter().flat_map(missing).take(self.creation_limit(pilots, context)) {
            self.plan(Some(size), context.now);
        }
    }

    fn supply(&self, waiting: &[&Member], others: &[&Member]) -> BTreeMap<Size, Supply> {
        let startup = self.stored.spec.startup_time();
        let read_at = self.probes.demand.as_ref().map_or(Timestamp::MAX, |demand| demand.read_at.into());
        let is_starting = |pilot: &&&Member| match pilot.phase {
            Phase::Running(since) => after(since, startup) > read_at,
            _ => matches!(pilot.phase, Phase::Starting(_)),
        };
        let mut supply = BTreeMap::<Size, Supply>::new();
        for size in waiting.iter().map(|it| it.size).chain(self.planned.values().flatten().copied()) {
            supply.entry(size).or_default().waiting += 1;
        }
        others.iter().filter(is_starting).for_each(|it| supply.entry(it.size).or_default().starting += 1);
        supply
    }

    /// Returns how many pilots may be created now. After repeated failures, one is tried at a time, after a backoff.
    fn creation_limit(&self, pilots: &[Member], context: &mut Context) -> usize {
        let Some((failures, retry_at)) = self.history.backing_off().zip(self.history.retry_at()) else {
            return usize::MAX;
        };
        context.requeue_times.push(retry_at);
        let is_trial =
            |it: &Member| it.job.meta.created > failures.last_at && !matches!(it.phase, Phase::Ended(..));
        let has_trial = pilots.iter().any(is_trial) || self.planned.values().any(Option::is_some);
        usize::from(retry_at <= context.now && !has_trial)
    }
}

/// The pilots of one size that count against the demand.
#[derive(Clone, Copy, Default)]
pub struct Supply {
    /// Pilots that wait for quota.
    pub waiting: u32,
    /// Pilots that have quota, but are too new to have been claimed.
    pub starting: u32,
}

pub fn max_pilots(limits: &Limits) -> u32 {
    limits.pilots.unwrap_or(DEFAULT_MAX_PILOTS)
}

/// Returns how many pilots of each size should wait. `wanted` is how many there is work for, most urgent size first.
/// `others` counts the pilots that are not waiting.
fn waiting_targets(
    wanted: &[(Size, u32)],
    supply: &BTreeMap<Size, Supply>,
    others: u32,
    limits: &Limits,
) -> BTreeMap<Size, u32> {
    let lacking = |(size, wanted): &(Size, u32)| {
        let starting = supply.get(size).map_or(0, |supply| supply.starting);
        (*size, wanted.saturating_sub(starting).min(limits.waiting.unwrap_or(DEFAULT_MAX_WAITING)))
    };
    let lacking: Vec<_> = wanted.iter().map(lacking).collect();
    // Round-robin, so that no size uses up the limit.
    let rounds = 0..lacking.iter().map(|(_, count)| *count).max().unwrap_or(0);
    let picks = rounds.flat_map(|round| lacking.iter().filter(move |(_, count)| round < *count));
    let mut counts = BTreeMap::new();
    for (size, _) in picks.take(max_pilots(limits).saturating_sub(others) as usize) {
        *counts.entry(*size).or_default() += 1;
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn starting_pilots_count_as_supply_and_sizes_share_the_limit() {
        let [small, large] = [1, 8].map(|cpus| Size { cpus, ..Size::default() });
        let counts = |wanted: [u32; 2], starting, others| {
            let supply = [(small, Supply { waiting: 3, starting })].into();
            let wanted = [(small, wanted[0]), (large, wanted[1])];
            let counts = waiting_targets(&wanted, &supply, others, &Limits::default());
            [small, large].map(|size| counts.get(&size).copied().unwrap_or(0))
        };
        assert_eq!(counts([99, 2], 0, 0), [5, 2]);
        assert_eq!(counts([6, 0], 4, 4), [2, 0]);
        assert_eq!(counts([3, 0], 4, 4), [0, 0]);
        assert_eq!(counts([99, 99], 0, 97), [2, 1]);
        assert_eq!(counts([99, 99], 0, 150), [0, 0]);
    }
}
