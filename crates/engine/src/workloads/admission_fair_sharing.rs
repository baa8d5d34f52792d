//! Admission fair sharing (AFS): each LocalQueue's or user's recent usage, as an average that decays exponentially with
//! `usageHalfLifeTime`. The usage leads `Bucket::sort_key`, which orders the pending workloads.
//!
//! The average is exact over time, so a job that starts and ends between two samples counts. Each admission also
//! carries an *entry penalty* of one sampling interval. Without the penalty, a LocalQueue with many jobs would get them
//! all admitted before its average had begun to move.

use std::collections::BTreeMap;
use std::hash::Hash;

use foldhash::HashMap;

use super::Totals;
use crate::config::Config;
use crate::quota::Usage;
use crate::{AdmissionFairSharing, Instant, Name};

/// An average below this is dropped, because a status cannot store anything smaller.
const NEGLIGIBLE: f64 = 1e-9;

type Amounts = BTreeMap<Name, f64>;

/// The average usage of a LocalQueue or a user at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UsageSample {
    /// The average of each resource, in its smallest unit.
    pub consumed: Amounts,
    pub at: Instant,
}

#[derive(Default)]
struct Average {
    sample: UsageSample,
    /// What has been in use since the sample, if that is known.
    in_use: Option<Amounts>,
    /// What has been admitted since the sample, and so owes the entry penalty.
    entered: Amounts,
}

/// The averages of LocalQueues, or of users.
pub struct UsageAverages<K> {
    averages: HashMap<K, Average>,
    /// When all the averages are sampled next.
    next_tick: Option<Instant>,
}

impl AdmissionFairSharing {
    /// Returns the decay over this many milliseconds: the fraction of the average that newer usage replaces.
    fn decay(&self, millis: i64) -> f64 {
        let half_lives = millis.max(0) as f64 / self.half_life_millis as f64;
        if self.half_life_millis > 0 { 1.0 - 0.5_f64.powf(half_lives) } else { 0.0 }
    }
}

fn by_resource(usage: &Usage, config: &Config) -> Amounts {
    let mut amounts = Amounts::new();
    for (fr, amount) in usage.iter() {
        *amounts.entry(config.interner.resource(fr).clone()).or_default() += amount as f64;
    }
    amounts
}

fn add(sum: &mut Amounts, factor: f64, more: &Amounts) {
    more.iter().for_each(|(resource, amount)| *sum.entry(resource.clone()).or_default() += factor * amount);
}

impl<K> Default for UsageAverages<K> {
    fn default() -> Self {
        Self { averages: HashMap::default(), next_tick: None }
    }
}

impl<K: Clone + Eq + Hash> UsageAverages<K> {
    pub fn forget(&mut self, id: &K) {
        self.averages.remove(id);
    }

    pub fn restore(&mut self, id: K, sample: UsageSample) {
        self.averages.insert(id, Average { sample, ..Average::default() });
    }

    pub fn samples(&self) -> impl Iterator<Item = (&K, &UsageSample)> {
        self.averages.iter().map(|(id, average)| (id, &average.sample))
    }

    pub fn sample(&self, id: &K) -> Option<&UsageSample> {
        self.averages.get(id).map(|average| &average.sample)
    }

    pub fn next_tick(&self) -> Option<Instant> {
        self.next_tick
    }

    /// Returns every key if the sampling interval is over, and otherwise none.
    pub fn take_due(&mut self, now: Instant) -> Vec<K> {
        self.next_tick.take_if(|tick| *tick <= now);
        if self.next_tick.is_none() { self.averages.keys().cloned().collect() } else { Vec::new() }
    }

    pub fn record_admission(&mut self, id: &K, usage: &Usage, config: &Config) {
        if let Some(average) = self.averages.get_mut(id) {
            add(&mut average.entered, 1.0, &by_resource(usage, config));
        }
    }

    /// Decays the average, and notes what is in use from now on.
    pub fn take_sample(
        &mut self,
        id: &K,
        afs: &AdmissionFairSharing,
        totals: Option<&Totals>,
        config: &Config,
        now: Instant,
    ) {
        self.next_tick.get_or_insert(now.after(afs.interval_millis.max(1)));
        let current = totals.map(|totals| by_resource(&totals.admitted_usage, config)).unwrap_or_default();
        let fresh =
            || Average { sample: UsageSample { at: now, consumed: Amounts::new() }, ..Average::default() };
        let Average { sample, in_use, entered } = self.averages.entry(id.clone()).or_insert_with(fresh);
        let (decay, mut consumed) = (afs.decay(now.0.saturating_sub(sample.at.0)), Amounts::new());
        if afs.half_life_millis > 0 {
            add(&mut consumed, 1.0 - decay, &sample.consumed);
            add(&mut consumed, decay, in_use.as_ref().unwrap_or(&current));
            add(&mut consumed, afs.decay(afs.interval_millis), entered);
        }
        consumed.retain(|_, amount| *amount >= NEGLIGIBLE);
        (*sample, *in_use, *entered) = (UsageSample { consumed, at: now }, Some(current), Amounts::new());
    }

    /// Returns the figure that orders workloads under AFS. Quota that is reserved but not admitted pays the penalty.
    pub fn weighted_usage(
        &self,
        id: &K,
        afs: &AdmissionFairSharing,
        totals: Option<&Totals>,
        config: &Config,
    ) -> f64 {
        let mut used = self.sample(id).map(|sample| sample.consumed.clone()).unwrap_or_default();
        if let Some(totals) = totals {
            let entering = totals.reserved_usage.map(|fr, amount| amount - totals.admitted_usage.get(fr));
            add(&mut used, afs.decay(afs.interval_millis), &by_resource(&entering, config));
        }
        let weighted =
            used.iter().map(|(resource, amount)| afs.weights.get(resource).unwrap_or(&1.0) * amount);
        weighted.sum()
    }
}
