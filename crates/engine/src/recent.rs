//! What each LocalQueue has used lately: an average in which the past fades by half in each half-life.
//!
//! The average is exact over time, so a job that starts and ends between two samples counts. Each admission
//! also costs one interval's worth at once, or a queue with many jobs would get them all in before its
//! average had begun to move.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::holders::Tally;
use crate::policy::{Decay, Weight};
use crate::slots::{Slots, Usage};
use crate::workload::LocalQueueId;
use crate::{Instant, Name};

/// An average below this is forgotten. Nothing smaller can be stored.
const NEGLIGIBLE: f64 = 1e-9;

type Amounts = BTreeMap<Name, f64>;

/// A LocalQueue's average usage at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    /// By resource, in its smallest unit.
    pub consumed: Amounts,
    pub at: Instant,
}

#[derive(Default)]
struct Average {
    sample: Sample,
    /// What has been in use since the sample, if that is known.
    held: Option<Amounts>,
    /// What has been admitted since the sample.
    entered: Amounts,
}

#[derive(Default)]
pub struct Recent {
    averages: HashMap<LocalQueueId, Average>,
    /// When all of them are next brought up to date.
    pub next_tick: Option<Instant>,
}

impl Decay {
    /// The part of the average that the usage over so long a time replaces.
    fn uptake(&self, millis: i64) -> f64 {
        if self.half_life_millis <= 0 {
            return 0.0;
        }
        1.0 - 0.5_f64.powf(millis.max(0) as f64 / self.half_life_millis as f64)
    }

    fn weigh(&self, amounts: &Amounts) -> f64 {
        amounts.iter().map(|(resource, amount)| self.weights.get(resource).unwrap_or(&1.0) * amount).sum()
    }
}

fn by_resource(usage: &Usage, slots: &Slots) -> Amounts {
    let mut amounts = Amounts::new();
    for (slot, amount) in usage.iter() {
        *amounts.entry(slots.resource(slot).clone()).or_default() += amount as f64;
    }
    amounts
}

fn add(sum: &mut Amounts, factor: f64, more: &Amounts) {
    more.iter().for_each(|(resource, amount)| *sum.entry(resource.clone()).or_default() += factor * amount);
}

impl Recent {
    pub fn restore(&mut self, id: LocalQueueId, sample: Sample) {
        self.averages.insert(id, Average { sample, ..Average::default() });
    }

    pub fn forget(&mut self, id: &LocalQueueId) {
        self.averages.remove(id);
    }

    pub fn tracked(&self) -> impl Iterator<Item = &LocalQueueId> {
        self.averages.keys()
    }

    pub fn sample(&self, id: &LocalQueueId) -> Option<&Sample> {
        self.averages.get(id).map(|average| &average.sample)
    }

    pub fn admitted(&mut self, id: &LocalQueueId, usage: &Usage, slots: &Slots) {
        if let Some(average) = self.averages.get_mut(id) {
            add(&mut average.entered, 1.0, &by_resource(usage, slots));
        }
    }

    /// Takes a sample, and notes what the queue holds from now on.
    pub fn advance(
        &mut self,
        id: &LocalQueueId,
        tally: Option<&Tally>,
        slots: &Slots,
        decay: &Decay,
        now: Instant,
    ) {
        let holds = tally.map(|tally| by_resource(&tally.admitted_usage, slots)).unwrap_or_default();
        let fresh = || Average { sample: Sample { at: now, ..Sample::default() }, ..Average::default() };
        let Average { sample, held, entered } = self.averages.entry(id.clone()).or_insert_with(fresh);
        let uptake = decay.uptake(now.0.saturating_sub(sample.at.0));
        let mut consumed = Amounts::new();
        if decay.half_life_millis > 0 {
            add(&mut consumed, 1.0 - uptake, &sample.consumed);
            add(&mut consumed, uptake, held.as_ref().unwrap_or(&holds));
            add(&mut consumed, decay.uptake(decay.interval_millis), entered);
        }
        consumed.retain(|_, amount| *amount >= NEGLIGIBLE);
        (*sample, *held, *entered) = (Sample { consumed, at: now }, Some(holds), Amounts::new());
    }

    /// Lower is served first. What is reserved but not admitted counts as if it had just been.
    pub fn turn(
        &self,
        id: &LocalQueueId,
        weight: Weight,
        tally: Option<&Tally>,
        slots: &Slots,
        decay: &Decay,
    ) -> f64 {
        let mut used = self.sample(id).map(|sample| sample.consumed.clone()).unwrap_or_default();
        if let Some(tally) = tally {
            let entering = tally.reserved_usage.map(|slot, amount| amount - tally.admitted_usage.get(slot));
            add(&mut used, decay.uptake(decay.interval_millis), &by_resource(&entering, slots));
        }
        if weight.0 > 0.0 { decay.weigh(&used) / weight.0 } else { f64::INFINITY }
    }
}
