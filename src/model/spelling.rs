//! Telling what a mistyped name was meant to be.

use std::collections::BTreeSet;

use roadstead_api::keys;

use super::words::list;
use crate::cluster::Meta;

const JOB_LABELS: [&str; 2] = [keys::PRIORITY_CLASS, keys::MAX_EXEC_TIME];
const JOB_ANNOTATIONS: [&str; 4] =
    [keys::CLUSTER_SELECTOR, keys::CLUSTER_PREFERENCE, keys::CLUSTER_TOLERATIONS, keys::MIN_PARALLELISM];

/// The known name that was probably meant.
pub fn nearest<'k>(name: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    let plausible = known.into_iter().filter(|each| each.len().abs_diff(name.len()) <= 4);
    let distances =
        plausible.map(|each| (strsim::osa_distance(&each.to_lowercase(), &name.to_lowercase()), each));
    distances.min().filter(|(distance, each)| *distance <= 2 || each.starts_with(name)).map(|(_, each)| each)
}

/// What to add to the news that nothing has this name: the nearest, or else those that there are.
pub fn advice<'k>(name: &str, known: impl IntoIterator<Item = &'k str>) -> Option<String> {
    let known: BTreeSet<_> = known.into_iter().collect();
    let all =
        || format!("there {} {}", if known.len() == 1 { "is only" } else { "are" }, list(known.iter(), ", "));
    let meant = nearest(name, known.iter().copied()).map(|meant| format!("did you mean {meant:?}?"));
    meant.or_else(|| (!known.is_empty()).then(all))
}

/// A warning about a label or annotation of a job that is nearly one of ours, or is in the wrong place.
pub fn near_miss(job: &Meta) -> Option<String> {
    let place = |key| if JOB_LABELS.contains(&key) { "label" } else { "annotation" };
    let labels = job.labels.keys().map(|key| ("label", key));
    labels.chain(job.annotations.keys().map(|key| ("annotation", key))).find_map(|(found_as, key)| {
        let meant = nearest(key, JOB_LABELS.into_iter().chain(JOB_ANNOTATIONS))?;
        ((found_as, key.as_str()) != (place(meant), meant)).then(|| {
            format!("The {found_as} {key} has no effect: did you mean the {} {meant}?", place(meant))
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_that_is_misspelt_or_misplaced_is_named() {
        let warning =
            |map: &str, key: &str| near_miss(&serde_json::from_value(json!({map: {key: "1"}})).unwrap());
        let advice = "has no effect: did you mean the annotation roadstead.dev/cluster-selector?";
        assert!(warning("annotations", "roadstead.dev/cluster-selecter").unwrap().ends_with(advice));
        assert!(warning("labels", keys::CLUSTER_SELECTOR).unwrap().ends_with(advice));
        assert_eq!(warning("annotations", keys::CLUSTER_SELECTOR), None);
        assert_eq!(warning("labels", keys::PRIORITY_CLASS), None);
        assert_eq!(warning("labels", keys::QUEUE_NAME), None);
    }
}
