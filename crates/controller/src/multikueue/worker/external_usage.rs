//! Estimates how much of a worker's quota others use: the totals that its ClusterQueues report, less our offers' quota.
//!
//! The two come through different watches, and a queue's status lags. While our offers are changing, the difference is
//! off by those changes, so a rise is believed only when two samples in a row show it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use roadstead_engine::{Amount, CapacityAmounts, Name};
use roadstead_model::cluster::Now;

/// How long a queue's status may take to catch up with its workloads.
const SETTLING_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct ExternalUsage {
    /// The reserved quota in each ClusterQueue's status.
    totals: BTreeMap<Name, CapacityAmounts>,
    ours: CapacityAmounts,
    /// When the totals will have caught up with our offers. It is cleared by the first sample after that.
    pub settles_at: Option<Instant>,
    has_new_total: bool,
    last_sample: CapacityAmounts,
}

impl ExternalUsage {
    /// Stores the total that a ClusterQueue reports, and returns true if it has changed.
    pub fn update_total(&mut self, queue: &Name, reserved: CapacityAmounts) -> bool {
        let has_changed = self.totals.remove(queue).unwrap_or_default() != reserved;
        self.totals.extend((!reserved.is_empty()).then(|| (queue.clone(), reserved)));
        self.has_new_total |= has_changed;
        has_changed
    }

    /// Records that the quota of one of our offers has changed from `old` to `new`.
    pub fn update_ours(&mut self, old: Option<&CapacityAmounts>, new: Option<&CapacityAmounts>, now: Now) {
        // A new offer without quota counts as a change, since the queue's status may be the first to show its quota.
        if old == new {
            return;
        }
        for (usage, sign) in [(old, -1), (new, 1)] {
            for (key, amount) in usage.into_iter().flatten() {
                let total = self.ours.entry(key.clone()).or_default();
                *total = total.saturating_add(amount.saturating_mul(sign));
            }
        }
        self.ours.retain(|_, total| *total != 0);
        self.settles_at = Some(now.steady + SETTLING_TIME);
    }

    /// Believes the current sample. Everything has just been listed, so there is no earlier sample to compare with.
    pub fn reset(&mut self) {
        self.last_sample = self.sample();
        self.has_new_total = true;
    }

    /// Returns the external usage, if it may have changed since the last call.
    pub fn take_update(&mut self, now: Now) -> Option<CapacityAmounts> {
        let has_settled = self.settles_at.take_if(|at| *at <= now.steady).is_some();
        if !std::mem::take(&mut self.has_new_total) && !has_settled {
            return None;
        }
        let mut usage = self.sample();
        let previous = std::mem::replace(&mut self.last_sample, usage.clone());
        if self.settles_at.is_some() {
            for (key, used) in &mut usage {
                *used = previous.get(key).map_or(0, |old| *old.min(used));
            }
        }
        usage.retain(|_, used| *used > 0);
        Some(usage)
    }

    fn sample(&self) -> CapacityAmounts {
        let external = |key, total: &Amount| total.saturating_sub(self.ours.get(key).copied().unwrap_or(0));
        self.totals.values().flatten().map(|(key, total)| (key.clone(), external(key, total))).collect()
    }
}

#[cfg(test)]
mod tests {
    use roadstead_engine::CapacityKey;

    use super::*;

    fn cpu(amount: Amount) -> CapacityAmounts {
        [(CapacityKey { pool: "q".into(), flavor: "f".into(), resource: "cpu".into() }, amount)].into()
    }

    #[test]
    fn changes_to_our_own_offers_do_not_count_as_external_usage() {
        let (mut usage, start) = (ExternalUsage::default(), Now::read());
        let at = |seconds| Now { steady: start.steady + Duration::from_secs(seconds), ..start };
        usage.update_total(&"q".into(), cpu(3));
        assert_eq!(usage.take_update(at(0)), Some(cpu(3)));

        usage.update_ours(None, Some(&cpu(4)), at(1));
        assert_eq!(usage.take_update(at(1)), None, "the total does not include our offer yet");
        usage.update_ours(Some(&cpu(4)), None, at(2));
        usage.update_total(&"q".into(), cpu(7));
        assert_eq!(usage.take_update(at(2)), Some(cpu(3)), "the total may still include our offer");
        assert_eq!(usage.take_update(at(4)), Some(cpu(7)), "the rise has lasted, so it is external");

        usage.update_ours(None, Some(&CapacityAmounts::new()), at(9));
        usage.update_total(&"q".into(), cpu(8));
        assert_eq!(usage.take_update(at(9)), Some(cpu(7)), "the total may show our quota first");
    }
}
