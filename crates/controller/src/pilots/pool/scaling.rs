//! Creates and withdraws pilots, so that as many wait in the queue as the HTCondor pool has work for.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::pilots::Mode;

use super::{Context, Member, Pool, after};
use crate::pilots::phase::Phase;
use crate::pilots::size::Size;
use crate::pilots::supply;
use crate::pilots::supply::Supply;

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
        let counts = supply::waiting_targets(&wanted, &supply, others.len() as u32, &self.stored.spec.limits);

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
