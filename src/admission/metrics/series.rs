//! Counters and histograms whose series go when their subject does.

use std::collections::HashMap;

use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};

/// The label that Kueue gives nearly every series.
const REPLICA_ROLE: (&str, &str) = ("replica_role", "standalone");

/// Drops the series that have all of these labels.
type Dropper = Box<dyn Fn(&[(&str, &str)])>;

/// Makes metrics, and remembers them.
pub struct Families {
    registry: Registry,
    droppers: Vec<Dropper>,
}

impl Families {
    pub fn new(registry: &Registry) -> Self {
        Self { registry: registry.clone(), droppers: Vec::new() }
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
        let kept = metric.clone();
        self.droppers.push(Box::new(move |subject| drop_series(&kept, subject)));
        Ok(metric)
    }

    pub fn forget(&self, subject: &[(&str, &str)]) {
        self.droppers.iter().for_each(|drop| drop(subject));
    }
}

pub fn metric_options(name: &str, help: &str) -> Opts {
    let (options, (label, value)) = (Opts::new(name, help), REPLICA_ROLE);
    if name.starts_with("roadstead_") { options } else { options.const_label(label, value) }
}

fn drop_series<T: MetricVecBuilder>(metric: &MetricVec<T>, subject: &[(&str, &str)]) {
    let has_label =
        |label: &str| metric.desc().iter().any(|it| it.variable_labels.iter().any(|each| each == label));
    if !subject.iter().all(|(label, _)| has_label(label)) {
        return;
    }
    let families = metric.collect();
    for series in families.iter().flat_map(|family| family.get_metric()) {
        let labels = series.get_label().iter().filter(|label| label.name() != REPLICA_ROLE.0);
        let labels: HashMap<_, _> = labels.map(|label| (label.name(), label.value())).collect();
        if subject.iter().all(|(label, value)| labels.get(label) == Some(value)) {
            // It was there a moment ago, and nothing else removes series.
            let _ = metric.remove(&labels);
        }
    }
}
