//! Checks a scenario's expectations against the results. A figure has its name in the JSON output, without `Seconds`.

use roadstead_model::spelling::suggestion;
use serde_json::{Value, json};

use super::{ClusterReport, EstimateReport, QueueReport, SizeReport, UserReport, VariantReport, Verdict};
use crate::manifests::Problems;
use crate::simulator::scenario::{Bound, Expectation, FieldList, Scenario};
use crate::simulator::span::format_span;

const IN_SECONDS: &str = "Seconds";

/// Validates the expectations, before any time is spent on a simulation.
pub fn check(scenario: &Scenario, problems: &mut Problems) {
    for (path, expectation) in FieldList::new("spec.expect", &scenario.spec.expect).iter() {
        let no_variant = expectation.variant.as_ref().and_then(|name| scenario.no_such_variant(name));
        let has_no_bound = expectation.at_least.or(expectation.at_most).is_none();
        let found = [
            (".variant", no_variant),
            (".figure", no_such_figure(expectation)),
            ("", has_no_bound.then(|| "give it atLeast, atMost or both".into())),
        ];
        for (field, problem) in found {
            let error = problem.map(|problem| scenario.origin.message(&format!("{path}{field}"), problem));
            problems.errors.extend(error);
        }
    }
}

fn no_such_figure(Expectation { queue, size, cluster, user, figure, .. }: &Expectation) -> Option<String> {
    let empty_report = match (queue, size, cluster, user) {
        (None, None, None, None) => {
            figures_of(&VariantReport { estimates: Some(EstimateReport::default()), ..Default::default() })
        }
        (Some(_), None, None, None) => json!(QueueReport::default()),
        (None, Some(_), None, None) => json!(SizeReport::default()),
        (None, None, None, Some(_)) => json!(UserReport::default()),
        (None, None, Some(_), None) => json!(ClusterReport::default()),
        _ => return Some("name at most one of queue, size, cluster and user".into()),
    };
    let fields = empty_report.as_object()?.iter().filter(|(_, value)| value.is_number() || value.is_null());
    let known: Vec<_> = fields.map(|(name, _)| name.trim_end_matches(IN_SECONDS)).collect();
    let name = figure.trim_end_matches(IN_SECONDS);
    let advice = suggestion(name, known.iter().copied()).filter(|_| !known.contains(&name))?;
    Some(format!("there is no such figure: {advice}"))
}

fn figures_of(variant: &VariantReport) -> Value {
    let parts = [json!(variant), json!(variant.estimates)];
    let fields = parts.iter().filter_map(Value::as_object).flatten();
    fields.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Returns a verdict for each expectation, except those about a variant that was not run.
pub(super) fn evaluate(expectations: &[Expectation], variants: &[VariantReport]) -> Vec<Verdict> {
    let verdict = |expectation: &Expectation| {
        let applies =
            |variant: &&VariantReport| expectation.variant.as_ref().is_none_or(|name| *name == variant.name);
        let findings = variants.iter().filter(applies).map(|variant| finding(expectation, variant));
        let (met, finding) = findings.min_by_key(|(met, _)| *met)?;
        Some(Verdict { says: expectation.says.clone(), met, finding })
    };
    expectations.iter().filter_map(verdict).collect()
}

/// Returns whether a variant meets an expectation, and a sentence with the figure.
fn finding(expectation: &Expectation, variant: &VariantReport) -> (bool, String) {
    let Expectation { queue, size, cluster, user, figure, at_least, at_most, .. } = expectation;
    let (scope, figures) = match (queue, size, cluster, user) {
        (Some(name), ..) => {
            (format!(" of queue {name:?}"), json!(variant.queues.iter().find(|it| it.name == *name)))
        }
        (_, Some(size), ..) => (
            format!(" of size {size}"),
            json!(variant.sizes.iter().find(|it| (it.smallest..=it.largest).contains(size))),
        ),
        (.., Some(name)) => {
            (format!(" of user {name:?}"), json!(variant.users.iter().find(|it| it.name == *name)))
        }
        (.., Some(name), _) => {
            (format!(" of cluster {name:?}"), json!(variant.clusters.iter().find(|it| it.name == *name)))
        }
        _ => (String::new(), figures_of(variant)),
    };
    let name = figure.trim_end_matches(IN_SECONDS);
    let in_seconds = figures[format!("{name}{IN_SECONDS}")].as_f64();
    let Some(value) = in_seconds.or(figures[name].as_f64()) else {
        return (false, format!("{}: there is no {name}{scope}", variant.name));
    };
    let show = |value: f64| in_seconds.map_or(value.to_string(), |_| format_span((value * 1000.0) as i64));
    let unfinished = figures["unfinished"].as_u64().filter(|count| *count > 0 && name.ends_with("Wait"));
    let violation = match (at_least, at_most, unfinished) {
        (Some(Bound(min)), ..) if value < *min => format!(", and should be at least {}", show(*min)),
        (_, Some(Bound(max)), _) if value > *max => format!(", and should be at most {}", show(*max)),
        (_, Some(_), Some(count)) => format!(", not counting {count} that waited for ever"),
        _ => String::new(),
    };
    (violation.is_empty(), format!("{}: {name}{scope} is {}{violation}", variant.name, show(value)))
}
