//! The gauges, which are computed at each scrape. So a series disappears with its object, and costs nothing between
//! scrapes. This file has the gauges of workers, pilots, budgets and writers, and the custom labels of all series.

mod definitions;
mod queues;

use std::collections::{BTreeMap, HashMap};

use roadstead_api::config::SourceKind;
use roadstead_api::meta::ACTIVE;
use roadstead_api::pilots::PilotPoolStatus;
use roadstead_api::policy::EACH_USER;
use roadstead_api::visibility::{BudgetHours, BudgetSummary};
use roadstead_engine::{Amount, Name, ResourceReport};
use roadstead_model::cluster::{Key, Writer};
use roadstead_model::queues::custom_value;
use roadstead_model::resources::units_per_whole;

pub use self::definitions::GAUGES;
use self::definitions::*;
use super::{StateView, ViewScope};

pub struct Sample {
    pub gauge: &'static Gauge,
    pub labels: Vec<Name>,
    /// The custom labels of the Workloads that the sample counts.
    pub custom: Labels,
    pub value: f64,
}

#[derive(Default)]
struct Samples(Vec<Sample>);

impl Samples {
    /// Adds a sample. Its label values are given in parts, which are joined.
    fn add(&mut self, gauge: &'static Gauge, labels: &[&[&str]], value: f64) {
        let labels = labels.concat().into_iter().map(Name::from).collect();
        self.0.push(Sample { gauge, labels, custom: Labels::new(), value });
    }

    fn count(&mut self, gauge: &'static Gauge, labels: &[&[&str]], count: usize) {
        self.add(gauge, labels, count as f64);
    }

    /// Adds an amount of a flavor's resource, in whole units. `None` means no limit.
    fn amount(
        &mut self,
        gauge: &'static Gauge,
        object: &[&str],
        of: &ResourceReport,
        amount: Option<Amount>,
    ) {
        let value = amount.map_or(f64::INFINITY, |amount| amount as f64 / units_per_whole(&of.resource));
        self.add(gauge, &[object, &[&of.flavor, &of.resource]], value);
    }

    /// Adds one sample for each state: 1 for the current state, and 0 for the others.
    fn one_of(&mut self, gauge: &'static Gauge, object: &[&str], states: [&str; 3], current: &str) {
        for state in states {
            self.count(gauge, &[object, &[state]], (state == current).into());
        }
    }

    fn pilots(&mut self, pool: &Key, status: &PilotPoolStatus) {
        let object = &[pool.namespace().unwrap_or_default(), pool.name()];
        self.add(PILOTS, &[object, &["waiting"]], status.waiting.into());
        self.add(PILOTS, &[object, &["running"]], status.running.into());
        self.add(PILOT_HOURS, &[object, &["cpu"]], status.cpu_hours);
        self.add(PILOT_HOURS, &[object, &["gpu"]], status.gpu_hours);
        self.count(PILOTS_ACTIVE, &[object], status.conditions.is_true(ACTIVE).into());
        status.demand.iter().for_each(|demand| self.add(DEMAND, &[object], demand.idle_jobs.into()));
    }

    fn budget(&mut self, BudgetSummary { metadata, subject, balances, .. }: &BudgetSummary) {
        let mut spent_users = BTreeMap::<&str, usize>::new();
        for BudgetHours { resource, total, spent, left, committed, .. } in balances {
            if subject.user.as_deref() == Some(EACH_USER) {
                *spent_users.entry(resource).or_default() += usize::from(*left <= 0.0);
                continue;
            }
            for (gauge, hours) in [(BUDGET, total), (BUDGET_SPENT, spent), (BUDGET_COMMITTED, committed)] {
                self.add(gauge, &[&[&metadata.name, resource]], *hours);
            }
        }
        spent_users
            .into_iter()
            .for_each(|(resource, users)| self.count(SPENT_USERS, &[&[&metadata.name, resource]], users));
    }

    fn writer(&mut self, cluster: &str, writer: &Writer) {
        self.count(IN_FLIGHT, &[&[cluster]], writer.in_flight());
        writer.backlog().for_each(|(lane, count)| self.count(BACKLOG, &[&[cluster, lane.name()]], count));
    }
}

impl StateView<'_> {
    pub fn gauges(&self) -> Vec<Sample> {
        let mut samples = Samples::default();
        self.queue_gauges(&mut samples);
        self.worker_gauges(&mut samples);
        for (pool, status) in self.state.pilots.statuses(self.cache, self.now.time) {
            samples.pilots(pool, &status);
        }
        self.budget_summaries(&ViewScope::Cluster, &[], "")
            .iter()
            .filter(|it| it.inactive.is_none())
            .for_each(|it| samples.budget(it));
        samples.writer("", self.writer);
        samples.0
    }

    fn worker_gauges(&self, samples: &mut Samples) {
        for worker in self.state.multikueue.worker_reports(self.state.home(), self.now) {
            let cluster = &[worker.meta.key.name()];
            samples.count(CONNECTED, &[cluster], worker.connected.into());
            samples.count(CORDONED, &[cluster], worker.cordoned.into());
            samples.count(ON_WORKER, &[cluster, &["offered"]], worker.offered);
            samples.count(ON_WORKER, &[cluster, &["placed"]], worker.placed);
            samples.count(TAKES_JOBS, &[cluster], worker.takes_jobs.into());
            samples.count(UNREACHABLE, &[cluster], worker.unreachable);
            let strays = self.state.multikueue.strays(&worker.meta.key, self.now);
            samples.count(STRAYS, &[cluster], strays.count());
            if let Some(writer) = worker.writer {
                samples.writer(cluster[0], writer);
            }
        }
        for worker in self.cluster_summaries(&ViewScope::Cluster, &[]) {
            for entry in worker.room.iter().flatten() {
                let labels = &[&*worker.metadata.name, &entry.flavor, &entry.resource];
                samples.add(WORKER_QUOTA, &[labels], entry.quota.to_f64());
                samples.add(WORKER_USAGE, &[labels, &["us"]], entry.ours.to_f64());
                samples.add(WORKER_USAGE, &[labels, &["others"]], entry.others.to_f64());
            }
        }
    }

    pub fn custom_label_values(&self) -> CustomLabelValues {
        let (labels, cache) = (&self.state.config.metrics.custom_labels, self.cache);
        let objects = (cache.cluster_queues.values().map(|queue| (SourceKind::ClusterQueue, &queue.meta)))
            .chain(cache.local_queues.values().map(|queue| (SourceKind::LocalQueue, &queue.meta)))
            .chain(cache.cohorts.values().map(|cohort| (SourceKind::Cohort, &cohort.meta)));
        let read = |kind, meta| {
            labels.of(kind).map(|label| (label.metric_label(), custom_value(label, meta).into())).collect()
        };
        let labelled = objects.filter(|(kind, _)| labels.of(*kind).next().is_some());
        let empty = labels.of(SourceKind::Cohort).map(|label| (label.metric_label(), String::new()));
        CustomLabelValues {
            by_object: labelled.map(|(kind, meta)| ((kind, meta.key.clone()), read(kind, meta))).collect(),
            of_implicit_cohort: empty.collect(),
        }
    }
}

/// The name and value of each label.
pub type Labels = Vec<(String, String)>;

/// The values of the Configuration's `metrics.customLabels` for every queue and cohort.
#[derive(Default)]
pub struct CustomLabelValues {
    by_object: HashMap<(SourceKind, Key), Labels>,
    /// The labels of a cohort that has no Cohort object. Their values are empty.
    of_implicit_cohort: Labels,
}

impl CustomLabelValues {
    /// Returns the custom labels of the object that a series is about. `label` looks up the series' own labels.
    pub fn of<'a>(&self, metric: &str, label: impl Fn(&str) -> Option<&'a str>) -> &[(String, String)] {
        let of = |kind, key: Option<Key>| self.by_object.get(&(kind, key?));
        let labels = if metric.starts_with("kueue_local_queue_") {
            let key =
                label("namespace").zip(label("name")).map(|(namespace, name)| Key::new(namespace, name));
            of(SourceKind::LocalQueue, key)
        } else if metric.starts_with("kueue_cohort_") {
            of(SourceKind::Cohort, label("cohort").map(Key::global)).or(Some(&self.of_implicit_cohort))
        } else if metric.starts_with("multikueue_") {
            None
        } else {
            let queue = label("cluster_queue").or_else(|| label("preempting_cluster_queue"));
            of(SourceKind::ClusterQueue, queue.map(Key::global))
        };
        labels.map_or(&[], Vec::as_slice)
    }
}
