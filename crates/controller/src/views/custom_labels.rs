//! The values of the Configuration's `metrics.customLabels`, as the objects have them at a scrape.

use std::collections::HashMap;

use roadstead_api::config::SourceKind;
use roadstead_model::cluster::Key;
use roadstead_model::queues::custom_value;

use super::StateView;

/// The name and the value of each.
pub type Labels = Vec<(String, String)>;

/// The custom labels of every queue and cohort.
#[derive(Default)]
pub struct CustomValues {
    by_object: HashMap<(SourceKind, Key), Labels>,
    /// For a cohort that has no object.
    of_implicit_cohort: Labels,
}

impl CustomValues {
    /// Those that a series gets from its subject. `label` gives the value of one of the labels that it has already.
    pub fn of<'a>(&self, metric: &str, label: impl Fn(&str) -> Option<&'a str>) -> &[(String, String)] {
        let of = |kind, key: Option<Key>| self.by_object.get(&(kind, key?));
        let labels = if metric.starts_with("kueue_local_queue_") {
            of(
                SourceKind::LocalQueue,
                label("namespace").zip(label("name")).map(|(it, name)| Key::new(it, name)),
            )
        } else if metric.starts_with("kueue_cohort_") {
            of(SourceKind::Cohort, label("cohort").map(Key::global)).or(Some(&self.of_implicit_cohort))
        } else {
            let queue = label("cluster_queue").or_else(|| label("preempting_cluster_queue"));
            of(
                SourceKind::ClusterQueue,
                queue.filter(|_| !metric.starts_with("multikueue_")).map(Key::global),
            )
        };
        labels.map_or(&[], Vec::as_slice)
    }
}

impl StateView<'_> {
    pub fn custom_values(&self) -> CustomValues {
        let (labels, cache) = (&self.state.config.metrics.custom_labels, self.scheduler.cache());
        let objects = (cache.cluster_queues.values().map(|it| (SourceKind::ClusterQueue, &it.meta)))
            .chain(cache.local_queues.values().map(|it| (SourceKind::LocalQueue, &it.meta)))
            .chain(cache.cohorts.values().map(|it| (SourceKind::Cohort, &it.meta)));
        let read = |kind, meta| {
            labels.of(kind).map(|it| (it.metric_label(), custom_value(it, meta).into())).collect()
        };
        let labelled = objects.filter(|(kind, _)| labels.of(*kind).next().is_some());
        CustomValues {
            by_object: labelled.map(|(kind, meta)| ((kind, meta.key.clone()), read(kind, meta))).collect(),
            of_implicit_cohort: labels
                .of(SourceKind::Cohort)
                .map(|it| (it.metric_label(), String::new()))
                .collect(),
        }
    }
}
