//! Counters and histograms whose series go when their subject does.

use std::collections::HashMap;

use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};

/// The label that Kueue gives nearly every series.
const REPLICA_ROLE: (&str, &str) = ("replica_role", "standalone");

/// Those of one series.
pub type Labels<'a> = HashMap<&'a str, &'a str>;
/// Keeps only the series that pass a test.
type Sieve = Box<dyn Fn(&dyn Fn(&Labels) -> bool)>;

/// Makes metrics, and remembers them.
#[derive(Default)]
pub struct Families {
    registry: Registry,
    sieves: Vec<Sieve>,
    /// A registry shows only those that have series.
    pub described: Vec<prometheus::core::Desc>,
}

impl Families {
    pub fn new(registry: &Registry) -> Self {
        Self { registry: registry.clone(), ..Self::default() }
    }

    pub fn counter(&mut self, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<IntCounterVec> {
        self.register(IntCounterVec::new(metric_options(name, help), labels)?)
    }

    pub fn histogram(
        &mut self,
        name: &str,
        help: &str,
        labels: &[&str],
        buckets: Vec<f64>,
    ) -> prometheus::Result<HistogramVec> {
        self.register(HistogramVec::new(
            HistogramOpts::from(metric_options(name, help)).buckets(buckets),
            labels,
        )?)
    }

    fn register<T: MetricVecBuilder + 'static>(
        &mut self,
        metric: MetricVec<T>,
    ) -> prometheus::Result<MetricVec<T>> {
        self.registry.register(Box::new(metric.clone()))?;
        self.described.extend(metric.desc().into_iter().cloned());
        let kept = metric.clone();
        self.sieves.push(Box::new(move |is_kept| retain(&kept, is_kept)));
        Ok(metric)
    }

    pub fn retain(&self, is_kept: impl Fn(&Labels) -> bool) {
        self.sieves.iter().for_each(|sieve| sieve(&is_kept));
    }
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
            // It was there a moment ago, and nothing else removes series.
            let _ = metric.remove(&labels);
        }
    }
}
