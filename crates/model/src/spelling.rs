//! Suggests the name that was meant by a mistyped name.

use std::collections::BTreeSet;

use roadstead_api::keys;

use super::messages::list;
use crate::cluster::Meta;

const JOB_LABELS: [&str; 2] = [keys::PRIORITY_CLASS, keys::MAX_EXEC_TIME];
const JOB_ANNOTATIONS: [&str; 5] = [
    keys::ELASTIC_JOB,
    keys::CLUSTER_SELECTOR,
    keys::CLUSTER_PREFERENCE,
    keys::CLUSTER_TOLERATIONS,
    keys::MIN_PARALLELISM,
];

const TOPOLOGY_ANNOTATIONS: [&str; 7] = [
    keys::REQUIRED_TOPOLOGY,
    keys::PREFERRED_TOPOLOGY,
    keys::UNCONSTRAINED_TOPOLOGY,
    keys::POD_SET_GROUP,
    keys::SLICE_TOPOLOGY,
    keys::SLICE_SIZE,
    keys::SLICE_LAYERS,
];

/// An edit distance is costly, so it is computed only for this many of the most promising names.
const MAX_COMPARED: usize = 200;

/// Counts the letters that only one of two names has. One typo adds two at most.
fn unshared_letters(one: &str, other: &str) -> i32 {
    let mut counts = [0_i32; 256];
    one.bytes().for_each(|letter| counts[usize::from(letter.to_ascii_lowercase())] += 1);
    other.bytes().for_each(|letter| counts[usize::from(letter.to_ascii_lowercase())] -= 1);
    counts.into_iter().map(i32::abs).sum()
}

/// Returns the known name that was probably meant.
pub fn nearest<'k>(name: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    let mut plausible = BTreeSet::new();
    for candidate in known {
        let unshared = unshared_letters(candidate, name);
        if unshared <= 4 || name.len() > 8 && candidate.starts_with(name) {
            let misplaced = candidate.bytes().zip(name.bytes()).filter(|(one, other)| one != other).count();
            plausible.insert((unshared, misplaced, candidate));
        }
    }
    let distance = |candidate: &str| strsim::osa_distance(&candidate.to_lowercase(), &name.to_lowercase());
    let compared = plausible.into_iter().take(MAX_COMPARED);
    let (distance, best) = compared.map(|(.., candidate)| (distance(candidate), candidate)).min()?;
    (distance <= 2 || best.starts_with(name)).then_some(best)
}

/// Returns what to add to a message that nothing has this name: the nearest name, or else the names that exist.
pub fn suggestion<'k>(name: &str, known: impl IntoIterator<Item = &'k str>) -> Option<String> {
    let known: BTreeSet<_> = known.into_iter().collect();
    let all =
        || format!("there {} {}", if known.len() == 1 { "is only" } else { "are" }, list(known.iter(), ", "));
    let meant = nearest(name, known.iter().copied()).map(|meant| format!("did you mean {meant:?}?"));
    meant.or_else(|| (!known.is_empty()).then(all))
}

/// Returns a warning about a job's label or annotation that is nearly one of ours, or is in the wrong place.
pub fn key_warning(job: &Meta) -> Option<String> {
    let place = |key| if JOB_LABELS.contains(&key) { "label" } else { "annotation" };
    let labels = job.labels.keys().map(|key| ("label", key));
    labels.chain(job.annotations.keys().map(|key| ("annotation", key))).find_map(|(found_as, key)| {
        let meant = nearest(key, JOB_LABELS.into_iter().chain(JOB_ANNOTATIONS))?;
        ((found_as, key.as_str()) != (place(meant), meant)).then(|| {
            format!("The {found_as} {key} has no effect: did you mean the {} {meant}?", place(meant))
        })
    })
}

/// Returns such a warning about a topology annotation, which belongs on a pod template or a pod.
pub fn topology_key_warning<'a>(
    on_job: &[&str],
    on_pods: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let misplaced = on_job.iter().find_map(|key| nearest(key, TOPOLOGY_ANNOTATIONS).and(Some(key)));
    let misspelt = |key: &str| {
        let meant = nearest(key, TOPOLOGY_ANNOTATIONS).filter(|meant| *meant != key)?;
        Some(format!("The annotation {key} has no effect: did you mean {meant}?"))
    };
    let misplaced =
        misplaced.map(|key| format!("The annotation {key} has no effect here: put it on the pod template."));
    on_pods.into_iter().find_map(misspelt).or(misplaced)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_nearest_is_found_among_many_that_are_alike() {
        let names: Vec<_> = (0..50_000).map(|number| format!("sweep-{number}")).collect();
        let meant = |name| nearest(name, names.iter().map(String::as_str));
        let meant = ["swep-41234", "Sweep-7", "sewep-30000", "other"].map(meant);
        assert_eq!(meant, [Some("sweep-41234"), Some("sweep-7"), Some("sweep-30000"), None]);
    }

    #[test]
    fn a_key_that_is_misspelt_or_misplaced_is_named() {
        let warning =
            |map: &str, key: &str| key_warning(&serde_json::from_value(json!({map: {key: "1"}})).unwrap());
        let advice = "has no effect: did you mean the annotation roadstead.dev/cluster-selector?";
        assert!(warning("annotations", "roadstead.dev/cluster-selecter").unwrap().ends_with(advice));
        assert!(warning("labels", keys::CLUSTER_SELECTOR).unwrap().ends_with(advice));
        assert_eq!(warning("annotations", keys::CLUSTER_SELECTOR), None);
        assert_eq!(warning("labels", keys::PRIORITY_CLASS), None);
        assert_eq!(warning("labels", keys::QUEUE_NAME), None);
    }
}
