//! Keeps as many pilots waiting as a pool has use for.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::pilots::Mode;

use super::{Member, Pool, Review, after};
use crate::pilots::phase::Phase;
use crate::pilots::size::Size;
use crate::pilots::supply;
use crate::pilots::supply::Stock;

impl Pool {
    /// How many pilots of each size there is work for. `None` if that is not known.
    fn wanted(&self) -> Option<Vec<(Size, u32)>> {
        match self.stored.spec.mode {
            _ if self.footing.is_err() => Some(Vec::new()),
            Mode::Backfill => Some(vec![(Size::of_template(&self.stored.spec), u32::MAX)]),
            Mode::Demand => {
                Some(self.lookout.current()?.shapes.iter().map(|it| (it.into(), it.pilots)).collect())
            }
        }
    }

    pub(super) fn restock(&mut self, pilots: &[Member], review: &mut Review) {
        let (waiting, others): (Vec<_>, Vec<_>) = pilots.iter().partition(|it| it.phase == Phase::Waiting);
        let (waiting, outdated): (Vec<_>, Vec<_>) =
            waiting.into_iter().partition(|it| self.is_current(it.job));
        self.unwanted.extend(outdated.iter().map(|it| it.job.meta.key.clone()));
        let Some(wanted) = self.wanted() else { return };
        let stock = self.stock(&waiting, &others);
        let others: Vec<_> = others.into_iter().filter(|it| !matches!(it.phase, Phase::Over(..))).collect();
        let counts = supply::to_wait(&wanted, &stock, others.len() as u32, &self.stored.spec.limits);

        let mut left = counts.clone();
        for Member { job, size, .. } in &waiting {
            match left.get_mut(size).filter(|left| **left > 0) {
                Some(left) => *left -= 1,
                None => drop(self.unwanted.insert(job.meta.key.clone())),
            }
        }
        let missing = |(size, count): (&Size, &u32)| {
            std::iter::repeat_n(
                *size,
                count.saturating_sub(stock.get(size).map_or(0, |it| it.waiting)) as usize,
            )
        };
        for size in counts.iter().flat_map(missing).take(self.allowance(pilots, review)) {
            self.plan(Some(size), review.now);
        }
    }

    fn stock(&self, waiting: &[&Member], others: &[&Member]) -> BTreeMap<Size, Stock> {
        let startup = self.stored.spec.startup_time();
        let read_at = self.lookout.demand.as_ref().map_or(Timestamp::MAX, |demand| demand.read_at.into());
        let is_coming = |pilot: &&&Member| match pilot.phase {
            Phase::Running(since) => after(since, startup) > read_at,
            _ => matches!(pilot.phase, Phase::Starting(_)),
        };
        let mut stock = BTreeMap::<Size, Stock>::new();
        for size in waiting.iter().map(|it| it.size).chain(self.planned.values().flatten().copied()) {
            stock.entry(size).or_default().waiting += 1;
        }
        others.iter().filter(is_coming).for_each(|it| stock.entry(it.size).or_default().coming += 1);
        stock
    }

    /// How many may be made now. After failures it is one at a time, and only once a pause is over.
    fn allowance(&self, pilots: &[Member], review: &mut Review) -> usize {
        let Some((failures, retry_at)) = self.record.backing_off().zip(self.record.retry_at()) else {
            return usize::MAX;
        };
        review.alarms.push(retry_at);
        let is_on_trial =
            |it: &Member| it.job.meta.created > failures.last_at && !matches!(it.phase, Phase::Over(..));
        usize::from(
            retry_at <= review.now
                && !pilots.iter().any(is_on_trial)
                && self.planned.values().all(Option::is_none),
        )
    }
}
