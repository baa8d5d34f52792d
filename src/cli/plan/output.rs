//! Formats a plan as tables or as JSON.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::kueue::{PodSetAssignment, TopologyAssignment};
use roadstead_model::cluster::Key;
use roadstead_model::messages::list;
use roadstead_offline::plan::{Admitted, Explained, Plan};
use serde_json::{Value, json};

use crate::cli::table::Table;

pub fn json(plan: &Plan) -> Value {
    let admitted = |Admitted { admission, cluster, checks, .. }: &Admitted| {
        let pod_sets: Value =
            admission.pod_set_assignments.iter().map(|it| (&it.name, pod_set(it))).collect();
        let mut entry = json!({"clusterQueue": admission.cluster_queue, "podSets": pod_sets});
        let checks = Some(checks).filter(|checks| !checks.is_empty());
        json_patch::merge(&mut entry, &json!({"cluster": cluster, "checks": checks}));
        entry
    };
    let explanation = |Explained { reason: words, .. }: &Explained| json!({"reason": words.reason, "message": words.message});
    json!({
        "admitted": by_name(&plan.admitted, admitted),
        "preempted": by_name(&plan.preempted, |entry| entry.reason.reason.into()),
        "pending": plan.pending.keys().map(Key::to_string).collect::<Vec<_>>(),
        "explanations": by_name(plan.preempted.iter().chain(&plan.pending), explanation),
    })
}

fn pod_set(PodSetAssignment { count, flavors, topology_assignment, .. }: &PodSetAssignment) -> Value {
    let mut entry = json!({"count": count, "flavors": flavors});
    let mut domains = Vec::from_iter(topology_assignment.iter().flat_map(TopologyAssignment::domains));
    domains.sort_by(|one, other| one.values.cmp(&other.values));
    json_patch::merge(&mut entry, &json!({"domains": topology_assignment.as_ref().and(Some(domains))}));
    entry
}

fn by_name<'a, T: 'a>(
    entries: impl IntoIterator<Item = (&'a Key, &'a T)>,
    value: impl Fn(&T) -> Value,
) -> Value {
    entries.into_iter().map(|(key, entry)| (key.to_string(), value(entry))).collect()
}

pub fn tables(Plan { admitted, preempted, pending, running }: &Plan) -> String {
    let explained = |entries: &BTreeMap<Key, Explained>| {
        let row = |(key, Explained { queue, reason: words }): (&Key, &Explained)| {
            let queue = queue.as_deref().unwrap_or("-");
            vec![key.to_string(), queue.into(), words.reason.into(), words.message.clone()]
        };
        entries.iter().map(row).collect()
    };
    let summary = format!(
        "{} would be admitted, {} would wait, and {} of the {running} with quota would be preempted.",
        admitted.len(),
        pending.len(),
        preempted.len(),
    );
    let admitted_rows = admitted.iter().map(|(key, admitted)| admitted_row(key, admitted)).collect();
    let sections = [
        table(["ADMITTED", "CLUSTERQUEUE", "PODS", "FLAVORS", "STARTS"], admitted_rows),
        table(["PREEMPTED", "CLUSTERQUEUE", "REASON", "MESSAGE"], explained(preempted)),
        table(["WAITING", "CLUSTERQUEUE", "REASON", "MESSAGE"], explained(pending)),
        Some(summary),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

fn admitted_row(key: &Key, Admitted { admission, cluster, checks, after_victims }: &Admitted) -> Vec<String> {
    let assignments = &admission.pod_set_assignments;
    let pods: i64 = assignments.iter().filter_map(|entry| entry.count).map(i64::from).sum();
    let flavors: BTreeSet<_> =
        assignments.iter().flat_map(|entry| entry.flavors.values()).map(String::as_str).collect();
    let domains =
        assignments.iter().flat_map(|set| &set.topology_assignment).flat_map(TopologyAssignment::domains);
    let domains: BTreeSet<_> = domains.map(|domain| domain.values.join("/")).collect();
    let conditions = [
        after_victims.then(|| "once others have stopped".to_owned()),
        cluster.as_ref().map(|cluster| format!("on {cluster}")),
        (!domains.is_empty()).then(|| format!("on {}", list(domains.iter(), ", "))),
        (!checks.is_empty()).then(|| format!("after check {}", checks.join(", "))),
    ];
    let starts = conditions.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let or = |text: String, otherwise: &str| if text.is_empty() { otherwise.into() } else { text };
    let flavors = or(Vec::from_iter(flavors).join(","), "-");
    vec![key.to_string(), admission.cluster_queue.clone(), pods.to_string(), flavors, or(starts, "at once")]
}

fn table<const COLUMNS: usize>(header: [&'static str; COLUMNS], rows: Vec<Vec<String>>) -> Option<String> {
    (!rows.is_empty()).then(|| Table::new(header).with_rows(rows).text())
}
