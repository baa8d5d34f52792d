//! Registers counters and histograms, and deletes the series of objects that no longer exist.

use std::collections::HashMap;

use prometheus::core::{Collector, Desc, MetricVec, MetricVecBuilder};
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, Result};

/// The label that Kueue gives nearly every series.
const REPLICA_ROLE: (&str, &str) = ("replica_role", "standalone");

/// The labels of one series.
pub type Labels<'a> = HashMap<&'a str, &'a str>;
/// Deletes the series of one metric that fail a test.
type Pruner = Box<dyn Fn(&dyn Fn(&Labels) -> bool)>;

/// The metric families that have been registered.
pub struct Families {
    registry: Registry,
    pruners: Vec<Pruner>,
    /// A registry lists only the families that have series, so the descriptions are kept here.
    pub descriptions: Vec<Desc>,
}

impl Families {
    pub fn new(registry: &Registry) -> Self {
        Self { registry: registry.clone(), pruners: Vec::new(), descriptions: Vec::new() }
    }

    pub fn counter(&mut self, name: &str, help: &str, labels: &[&str]) -> Result<IntCounterVec> {
        self.register(IntCounterVec::new(metric_options(name, help), labels)?)
    }

    pub fn histogram(&mut self, name: &str, help: &str, labels: &[&str], le: &[f64]) -> Result<HistogramVec> {
        let options = HistogramOpts::from(metric_options(name, help)).buckets(le.into());
        self.register(HistogramVec::new(options, labels)?)
    }

    fn register<T: MetricVecBuilder + 'static>(&mut self, metric: MetricVec<T>) -> Result<MetricVec<T>> {
        self.registry.register(Box::new(metric.clone()))?;
        self.descriptions.extend(metric.desc().into_iter().cloned());
        let handle = metric.clone();
        self.pruners.push(Box::new(move |is_kept| retain(&handle, is_kept)));
        Ok(metric)
    }

    pub fn retain(&self, is_kept: impl Fn(&Labels) -> bool) {
        self.pruners.iter().for_each(|prune| prune(&is_kept));
    }
}

/// Returns Kueue's buckets for waits: 1 s, and then from 2.5 s on by doubling.
pub fn wait_buckets(count: i32) -> Vec<f64> {
    [1.0].into_iter().chain((0..count - 1).map(|doublings| 2.5 * 2_f64.powi(doublings))).collect()
}

pub fn metric_options(name: &str, help: &str) -> Opts {
    let (options, (label, value)) = (Opts::new(name, help), REPLICA_ROLE);
    if name.starts_with("roadstead_") { options } else { options.const_label(label, value) }
}

fn retain<T: MetricVecBuilder>(metric: &MetricVec<T>, is_kept: &dyn Fn(&Labels) -> bool) {
    let families = metric.collect();
    for series in families.iter().flat_map(|family| family.get_metric()) {
        let labels = series.get_label().iter().filter(|label| label.name() != REPLICA_ROLE.0);
        let labels: HashMap<_, _> = labels.map(|label| (label.name(), label.value())).collect();
        if !is_kept(&labels) {
            // This cannot fail: the series has just been collected, and nothing else removes series.
            let _ = metric.remove(&labels);
        }
    }
}
