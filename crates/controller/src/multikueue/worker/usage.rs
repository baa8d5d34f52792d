//! How much of a worker's quota others use: what its queues report, less what it has reserved for our offers.
//!
//! The two come through different watches, and a queue's status lags. While our offers are changing, their
//! difference is off by those changes, so a rise in it is believed only when two reports in a row show it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use roadstead_engine::{Amount, Berths, Name};
use roadstead_model::cluster::Now;

/// How long a queue's status may take to catch up with its workloads.
const SETTLING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Usage {
    /// By ClusterQueue.
    reported: BTreeMap<Name, Berths>,
    ours: Berths,
    /// Set until a sample has been taken with both at rest.
    settles_at: Option<Instant>,
    has_new_report: bool,
    last_sample: Berths,
}

impl Usage {
    /// Says whether that is news.
    pub fn report(&mut self, queue: &Name, reserved: Berths) -> bool {
        let is_news = self.reported.remove(queue).unwrap_or_default() != reserved;
        self.reported.extend((!reserved.is_empty()).then(|| (queue.clone(), reserved)));
        self.has_new_report |= is_news;
        is_news
    }

    /// One of our offers held `before`, and now holds `after`.
    pub fn move_ours(&mut self, before: Option<&Berths>, after: Option<&Berths>, now: Now) {
        // A new one holds nothing yet, and the queue's status may be the first to show that it does.
        if before == after {
            return;
        }
        for (berths, sign) in [(before, -1), (after, 1)] {
            for (berth, amount) in berths.into_iter().flatten() {
                let total = self.ours.entry(berth.clone()).or_default();
                *total = total.saturating_add(amount.saturating_mul(sign));
            }
        }
        self.ours.retain(|_, total| *total != 0);
        self.settles_at = Some(now.steady + SETTLING);
    }

    /// Everything has just been listed, so there is no earlier sample to go by.
    pub fn start_afresh(&mut self) {
        (self.last_sample, self.has_new_report) = (self.sample(), true);
    }

    pub fn settles_at(&self) -> Option<Instant> {
        self.settles_at
    }

    /// `None` if there is nothing new to say.
    pub fn take_others(&mut self, now: Now) -> Option<Berths> {
        let has_settled = self.settles_at.take_if(|at| *at <= now.steady).is_some();
        (std::mem::take(&mut self.has_new_report) || has_settled).then_some(())?;
        let (mut others, sample) = (self.sample(), self.sample());
        let earlier = std::mem::replace(&mut self.last_sample, sample);
        if self.settles_at.is_some() {
            others
                .iter_mut()
                .for_each(|(berth, used)| *used = earlier.get(berth).map_or(0, |it| *it.min(used)));
        }
        others.retain(|_, used| *used > 0);
        Some(others)
    }

    fn sample(&self) -> Berths {
        let theirs = |berth, total: &Amount| total.saturating_sub(self.ours.get(berth).copied().unwrap_or(0));
        self.reported.values().flatten().map(|(berth, total)| (berth.clone(), theirs(berth, total))).collect()
    }
}

#[cfg(test)]
mod tests {
    use roadstead_engine::Berth;

    use super::*;

    fn cpu(amount: Amount) -> Berths {
        [(Berth { pool: "q".into(), flavor: "f".into(), resource: "cpu".into() }, amount)].into()
    }

    #[test]
    fn our_own_comings_and_goings_are_not_put_down_to_others() {
        let (mut usage, start) = (Usage::default(), Now::read());
        let at = |seconds| Now { steady: start.steady + Duration::from_secs(seconds), ..start };
        usage.report(&"q".into(), cpu(3));
        assert_eq!(usage.take_others(at(0)), Some(cpu(3)));

        usage.move_ours(None, Some(&cpu(4)), at(1));
        assert_eq!(usage.take_others(at(1)), None, "the status does not show ours yet");
        usage.move_ours(Some(&cpu(4)), None, at(2));
        usage.report(&"q".into(), cpu(7));
        assert_eq!(usage.take_others(at(2)), Some(cpu(3)), "it still shows ours");
        assert_eq!(usage.take_others(at(4)), Some(cpu(7)), "so they were someone else's");

        usage.move_ours(None, Some(&Berths::new()), at(9));
        usage.report(&"q".into(), cpu(8));
        assert_eq!(usage.take_others(at(9)), Some(cpu(7)), "it shows ours before our offer does");
    }
}
