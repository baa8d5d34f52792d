//! The rules for a Workload's status that its schema cannot express. They are Kueue's, or stricter.

use super::condition::QUOTA_RESERVED;
use super::{Admission, CheckState, CheckStatus, PodSetUpdate, WorkloadSpec, WorkloadStatus};
use crate::meta::{check_annotations, check_labels};
use crate::quantity::Quantity;
use crate::validation::{FieldErrors, is_dns_label, is_dns_subdomain};

impl WorkloadStatus {
    /// Records what is wrong with this status for a workload with this spec.
    pub fn check(&self, spec: &WorkloadSpec, errors: &mut FieldErrors) {
        self.conditions.check(errors, "status.conditions");
        self.admission.iter().for_each(|admission| check_admission_syntax(admission, errors));
        if self.conditions.is_true(QUOTA_RESERVED) {
            match &self.admission {
                Some(admission) => check_admission(admission, spec, errors),
                None => errors.add("status.admission", "set it, or make the condition QuotaReserved false"),
            }
        }
        for entry in &self.reclaimable_pods {
            let field = format!("status.reclaimablePods[{}]", entry.name);
            if let Some(max) = count_of(&entry.name, spec, &field, errors).filter(|max| entry.count > *max) {
                errors.add(format!("{field}.count"), format!("must be at most {max}, the pod set's count"));
            }
        }
        for check in &self.admission_checks {
            for (index, update) in check.pod_set_updates.iter().enumerate() {
                check_pod_set_update(update, spec, &format!("{}[{index}]", updates_field(check)), errors);
            }
        }
    }

    /// Records what is wrong with this status as the successor of `old`. A replacement slice runs where its job
    /// does, so it needs no nomination.
    pub fn check_update(&self, old: &Self, is_replacement: bool, errors: &mut FieldErrors) {
        if old.admission.as_ref().zip(self.admission.as_ref()).is_some_and(|(old, new)| old != new) {
            errors.add("status.admission", "cannot change: remove it first");
        }
        if old.conditions.is_true(QUOTA_RESERVED) && self.conditions.is_true(QUOTA_RESERVED) {
            for before in old.reclaimable_pods.iter().filter(|old| self.reclaimable(&old.name) < old.count) {
                let problem = format!("cannot fall below {} while quota is reserved", before.count);
                errors.add(format!("status.reclaimablePods[{}].count", before.name), problem);
            }
        }
        let is_ready = |check: &&CheckStatus| check.state == CheckState::Ready;
        for check in self.admission_checks.iter().filter(is_ready) {
            let before = old.admission_checks.iter().filter(is_ready).find(|old| old.name == check.name);
            if before.is_some_and(|before| before.pod_set_updates != check.pod_set_updates) {
                errors.add(updates_field(check), "cannot change while the check is Ready");
            }
        }
        self.check_cluster_name(old, is_replacement, errors);
    }

    fn check_cluster_name(&self, old: &Self, is_replacement: bool, errors: &mut FieldErrors) {
        let Some(cluster) = &self.cluster_name else { return };
        if !self.nominated_cluster_names.is_empty() {
            errors.add_invalid("status.nominatedClusterNames", "clear it when you set clusterName");
        }
        match &old.cluster_name {
            Some(before) if before != cluster => {
                errors.add("status.clusterName", "cannot change once it is set")
            }
            None if !is_replacement && !old.nominated_cluster_names.contains(cluster) => {
                errors.add("status.clusterName", "must be one of the stored nominatedClusterNames");
            }
            _ => {}
        }
    }
}

/// Checks the rules that apply whether or not quota is reserved.
fn check_admission_syntax(admission: &Admission, errors: &mut FieldErrors) {
    if !is_dns_subdomain(&admission.cluster_queue) {
        errors.add_invalid("status.admission.clusterQueue", "must be the name of a ClusterQueue");
    }
    for (index, assignment) in admission.pod_set_assignments.iter().enumerate() {
        let field = format!("status.admission.podSetAssignments[{index}]");
        if !is_dns_label(&assignment.name) {
            errors.add_invalid(format!("{field}.name"), "must be the name of a pod set");
        }
        if let Some(topology) = &assignment.topology_assignment {
            topology.check(errors, &format!("{field}.topologyAssignment"));
        }
    }
}

fn check_admission(admission: &Admission, spec: &WorkloadSpec, errors: &mut FieldErrors) {
    let list = "status.admission.podSetAssignments";
    if admission.pod_set_assignments.len() != spec.pod_sets.len() {
        errors.add_invalid(list, "must have one entry for each pod set");
    }
    for (index, assignment) in admission.pod_set_assignments.iter().enumerate() {
        let field = format!("{list}[{index}]");
        count_of(&assignment.name, spec, &field, errors);
        let count = assignment.count.filter(|count| *count > 0).unwrap_or(1);
        for (resource, usage) in &assignment.resource_usage {
            let units = |it: &Quantity| if resource == "cpu" { it.ceil_millis() } else { it.ceil_units() };
            let shared = assignment.shared_usage.get(resource).map_or(0, units);
            if !(0..=units(usage)).contains(&shared) || (units(usage) - shared) % i128::from(count) != 0 {
                let problem = format!("must be what one pod requests, times the count of {count}");
                errors.add(format!("{field}.resourceUsage[{resource}]"), problem);
            }
        }
    }
}

fn check_pod_set_update(update: &PodSetUpdate, spec: &WorkloadSpec, field: &str, errors: &mut FieldErrors) {
    count_of(&update.name, spec, field, errors);
    check_labels(errors, &format!("{field}.labels"), &update.labels);
    check_annotations(errors, &format!("{field}.annotations"), &update.annotations);
    check_labels(errors, &format!("{field}.nodeSelector"), &update.node_selector);
    for (index, toleration) in update.tolerations.iter().enumerate() {
        toleration.check(errors, &format!("{field}.tolerations[{index}]"));
    }
}

fn updates_field(check: &CheckStatus) -> String {
    format!("status.admissionChecks[{}].podSetUpdates", check.name)
}

/// Returns the count of the pod set that the entry at `field` names. Records an error if there is no such pod set.
fn count_of(name: &str, spec: &WorkloadSpec, field: &str, errors: &mut FieldErrors) -> Option<i32> {
    let found = spec.pod_sets.iter().find(|pod_set| pod_set.name == name);
    if found.is_none() {
        let names = Vec::from_iter(spec.pod_sets.iter().map(|pod_set| &pod_set.name));
        errors.add(format!("{field}.name"), format!("there is no pod set {name:?}: name one of {names:?}"));
    }
    found.map(|pod_set| pod_set.count)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn reserved(status: &str, reason: &str) -> Value {
        json!([{"type": QUOTA_RESERVED, "status": status, "reason": reason, "lastTransitionTime": "2026-01-01T00:00:00Z"}])
    }

    fn checked(state: &str, update: Value) -> Value {
        let time = "2026-01-01T00:00:00Z";
        json!({"admissionChecks": [{"name": "c", "state": state, "lastTransitionTime": time, "podSetUpdates": [update]}]})
    }

    #[test]
    fn a_status_is_refused_by_the_field_that_is_wrong() {
        let spec: WorkloadSpec = from_value(json!({"podSets": [{"count": 4, "template": {}}]})).unwrap();
        let assignment = |change: Value| {
            let mut assignment = json!({"name": "main", "count": 4, "resourceUsage": {"cpu": "4"}});
            json_patch::merge(&mut assignment, &change);
            json!({"admission": {"clusterQueue": "q", "podSetAssignments": [assignment]}})
        };
        let reclaimed = |name, count| json!({"reclaimablePods": [{"name": name, "count": count}]});
        let mut stored = json!({"conditions": reserved("True", "QuotaReserved")});
        for part in [assignment(json!({})), reclaimed("main", 2), checked("Ready", json!({"name": "main"}))] {
            json_patch::merge(&mut stored, &part);
        }
        let slice = json!({"domainCount": 2, "valuesPerLevel": [{"universal": "a"}], "podCounts": {"individual": [4]}});
        let pending = |update| checked("Pending", update);
        for (change, expected) in [
            (reclaimed("main", 3), ""),
            (
                json!({"conditions": reserved("False", "Pending"), "admission": null, "reclaimablePods": null}),
                "",
            ),
            (reclaimed("main", 0), "reclaimablePods[main].count: cannot fall below 2"),
            (json!({"reclaimablePods": null}), "cannot fall below 2"),
            (reclaimed("main", 5), "must be at most 4"),
            (reclaimed("mian", 2), r#"there is no pod set "mian""#),
            (json!({"admission": null}), "status.admission: set it"),
            (json!({"admission": {"podSetAssignments": []}}), "one entry for each pod set"),
            (
                json!({"conditions": null, "admission": {"clusterQueue": "a b"}}),
                "status.admission.clusterQueue",
            ),
            (assignment(json!({"name": "other"})), "podSetAssignments[0].name"),
            (assignment(json!({"resourceUsage": {"cpu": "4001m"}})), "resourceUsage[cpu]"),
            (assignment(json!({"resourceUsage": {"cpu": "8"}})), "status.admission: cannot change"),
            (
                assignment(json!({"topologyAssignment": {"levels": ["l"], "slices": [slice]}})),
                "slices[0].podCounts",
            ),
            (json!({"conditions": reserved("True", "two words")}), "conditions[0].reason"),
            (pending(json!({"name": "mian"})), "podSetUpdates[0].name"),
            (pending(json!({"name": "main", "labels": {"a": "b c"}})), "podSetUpdates[0].labels[a]"),
            (pending(json!({"name": "main", "annotations": {"a b": ""}})), "podSetUpdates[0].annotations"),
            (pending(json!({"name": "main", "nodeSelector": {"a/": "b"}})), "podSetUpdates[0].nodeSelector"),
            (pending(json!({"name": "main", "tolerations": [{"value": "x"}]})), "tolerations[0].operator"),
            (checked("Ready", json!({"name": "main", "labels": {"a": "b"}})), "while the check is Ready"),
        ] {
            let (mut new, mut errors) = (stored.clone(), FieldErrors::default());
            json_patch::merge(&mut new, &change);
            let new: WorkloadStatus = from_value(new).unwrap();
            new.check(&spec, &mut errors);
            new.check_update(&from_value(stored.clone()).unwrap(), false, &mut errors);
            let message = errors.to_string();
            assert!(
                message.contains(expected) && message.is_empty() == expected.is_empty(),
                "{change}: {message}"
            );
        }
    }
}
