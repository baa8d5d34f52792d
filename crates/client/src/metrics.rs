//! Prometheus metrics for writes to API servers.

use std::time::Instant;

use prometheus::core::{Collector, Desc};
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};
use roadstead_model::cluster::{ApiError, ErrorClass, Lane};

#[derive(Clone)]
pub struct WriteMetrics {
    total: IntCounterVec,
    duration: HistogramVec,
}

impl WriteMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let help = "Writes sent to API servers, at home and on workers.";
        let total = IntCounterVec::new(Opts::new("roadstead_writes_total", help), &["lane", "result"])?;
        let help = "How long API servers took to answer writes.";
        let options = HistogramOpts::new("roadstead_write_duration_seconds", help);
        let duration = HistogramVec::new(options, &["lane"])?;
        registry.register(Box::new(total.clone()))?;
        registry.register(Box::new(duration.clone()))?;
        Ok(Self { total, duration })
    }

    pub fn descriptors(&self) -> Vec<Desc> {
        [self.total.desc(), self.duration.desc()].concat().into_iter().cloned().collect()
    }

    pub(crate) fn record(&self, lane: Lane, result: &Result<u64, ApiError>, sent_at: Instant) {
        let result = match result {
            Ok(_) => "written",
            Err(error) if error.is_conflict() => "conflict",
            Err(error) => match error.class() {
                ErrorClass::Refused => "refused",
                ErrorClass::NoEffect => "unavailable",
                ErrorClass::MayHaveLanded => "unanswered",
            },
        };
        self.total.with_label_values(&[lane.name(), result]).inc();
        self.duration.with_label_values(&[lane.name()]).observe(sent_at.elapsed().as_secs_f64());
    }
}
