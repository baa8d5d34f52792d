//! What a scenario says will come of it. A figure is named as in the JSON output, less any `Seconds`.

use roadstead_model::spelling::advice;
use serde_json::{Value, json};

use super::{ClusterReport, EstimateReport, QueueReport, SizeReport, VariantReport, Verdict};
use crate::manifests::Problems;
use crate::simulator::scenario::{Expectation, Listed, Scenario};
use crate::simulator::span::shown;

const IN_SECONDS: &str = "Seconds";

/// Says what is wrong with them, before any time is spent on a run.
pub fn check(scenario: &Scenario, problems: &mut Problems) {
    for (path, expectation) in Listed::new("spec.expect", &scenario.spec.expect).iter() {
        let no_variant = expectation.variant.as_ref().and_then(|name| scenario.no_such_variant(name));
        let has_no_bound = expectation.at_least.or(expectation.at_most).is_none();
        let faults = [
            (".variant", no_variant),
            (".figure", no_such_figure(expectation)),
            ("", has_no_bound.then(|| "give it atLeast, atMost or both".into())),
        ];
        let told = faults
            .into_iter()
            .filter_map(|(field, problem)| Some(scenario.origin.about(&format!("{path}{field}"), problem?)));
        problems.errors.extend(told);
    }
}

fn no_such_figure(Expectation { queue, size, cluster, figure, .. }: &Expectation) -> Option<String> {
    let blank = match (queue, size, cluster) {
        (None, None, None) => {
            figures_of(&VariantReport { estimates: Some(EstimateReport::default()), ..Default::default() })
        }
        (Some(_), None, None) => json!(QueueReport::default()),
        (None, Some(_), None) => json!(SizeReport::default()),
        (None, None, Some(_)) => json!(ClusterReport::default()),
        _ => return Some("a figure is of one of a queue, a size and a cluster".into()),
    };
    let fields =
        blank.as_object().into_iter().flatten().filter(|(_, value)| value.is_number() || value.is_null());
    let known: Vec<_> = fields.map(|(name, _)| name.trim_end_matches(IN_SECONDS)).collect();
    let name = figure.trim_end_matches(IN_SECONDS);
    advice(name, known.iter().copied())
        .filter(|_| !known.contains(&name))
        .map(|it| format!("there is no such figure: {it}"))
}

fn figures_of(variant: &VariantReport) -> Value {
    let parts = [json!(variant), json!(variant.estimates)];
    parts
        .iter()
        .filter_map(Value::as_object)
        .flatten()
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// Those of a variant that was not run are left out.
pub(super) fn judge(expectations: &[Expectation], variants: &[VariantReport]) -> Vec<Verdict> {
    let verdict = |expectation: &Expectation| {
        let is_meant =
            |variant: &&VariantReport| expectation.variant.as_ref().is_none_or(|name| *name == variant.name);
        let (met, finding) = variants
            .iter()
            .filter(is_meant)
            .map(|it| finding(expectation, it))
            .min_by_key(|(met, _)| *met)?;
        Some(Verdict { says: expectation.says.clone(), met, finding })
    };
    expectations.iter().filter_map(verdict).collect()
}

fn finding(
    Expectation { queue, size, cluster, figure, at_least, at_most, .. }: &Expectation,
    variant: &VariantReport,
) -> (bool, String) {
    let (whose, figures) = match (queue, size, cluster) {
        (Some(name), ..) => {
            (format!(" of queue {name:?}"), json!(variant.queues.iter().find(|it| it.name == *name)))
        }
        (_, Some(size), _) => (
            format!(" of size {size}"),
            json!(variant.sizes.iter().find(|it| (it.smallest..=it.largest).contains(size))),
        ),
        (.., Some(name)) => {
            (format!(" of cluster {name:?}"), json!(variant.clusters.iter().find(|it| it.name == *name)))
        }
        _ => (String::new(), figures_of(variant)),
    };
    let name = figure.trim_end_matches(IN_SECONDS);
    let in_seconds = figures[format!("{name}{IN_SECONDS}")].as_f64();
    let Some(value) = in_seconds.or(figures[name].as_f64()) else {
        return (false, format!("{}: there is no {name}{whose}", variant.name));
    };
    let show = |value: f64| in_seconds.map_or(value.to_string(), |_| shown((value * 1000.0) as i64));
    let too_low = at_least
        .filter(|least| value < least.0)
        .map(|least| format!(", and should be at least {}", show(least.0)));
    let too_high =
        at_most.filter(|most| value > most.0).map(|most| format!(", and should be at most {}", show(most.0)));
    let unfinished = figures["unfinished"].as_u64().filter(|count| *count > 0 && name.ends_with("Wait"));
    let endless = at_most.and(unfinished).map(|count| format!(", not counting {count} that waited for ever"));
    let complaint = too_low.or(too_high).or(endless);
    (
        complaint.is_none(),
        format!("{}: {name}{whose} is {}{}", variant.name, show(value), complaint.unwrap_or_default()),
    )
}
