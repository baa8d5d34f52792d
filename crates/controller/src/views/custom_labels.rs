//! The values of the Configuration's `metrics.customLabels`, read from queues and cohorts at each scrape.

use std::collections::HashMap;

use roadstead_api::config::SourceKind;
use roadstead_model::cluster::Key;
use roadstead_model::queues::custom_value;

use super::StateView;

/// The name and value of each label.
pub type Labels = Vec<(String, String)>;

/// The custom labels of every queue and cohort.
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

impl StateView<'_> {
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
