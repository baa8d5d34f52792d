//! The requests and templates of one Workload: which exist, which should exist, and the resulting check states.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::keys;
use roadstead_api::kueue::{CheckState, CheckStatus};
use roadstead_model::cluster::{Kind, Lane, ObjectRef, Write};
use serde_json::Value;

use super::request::{StoredObject, WorkloadCheck, evictions};
use crate::config_cache::ConfigCache;
use crate::workloads::{CheckUpdate, Workload};

#[derive(Default)]
pub struct ProvisioningState {
    pub existing: BTreeMap<ObjectRef, StoredObject>,
    /// The manifests to create, each as soon as no old object has its name.
    pub planned: BTreeMap<ObjectRef, Value>,
    /// Why the API server refused to create a planned object.
    pub refusals: BTreeMap<ObjectRef, String>,
    pub check_updates: Vec<CheckUpdate>,
    /// The existing objects to keep. The others are deleted.
    needed: BTreeSet<ObjectRef>,
}

/// Returns the provisioning checks that apply to a Workload. None applies without quota, or after an eviction.
fn checks<'a>(Workload { status, .. }: &'a Workload, cache: &'a ConfigCache) -> Vec<&'a CheckStatus> {
    let admission = status.reservation().filter(|_| !status.is_evicted());
    let applies = |name: &str| {
        cache.checks.get(name).is_some_and(|check| check.spec.is_provisioning())
            && admission.is_some_and(|admission| cache.checks_for(admission).contains(&name))
    };
    status.admission_checks.iter().filter(|check| applies(&check.name)).collect()
}

impl ProvisioningState {
    pub fn is_empty(&self) -> bool {
        self.existing.is_empty() && self.planned.is_empty() && self.check_updates.is_empty()
    }

    pub fn reconcile(&mut self, workload: Option<&Workload>, cache: &ConfigCache) {
        (self.planned, self.needed, self.check_updates) = Default::default();
        let Some(workload) = workload else { return };
        for check in checks(workload, cache) {
            let name = cache.checks.get(&*check.name).and_then(|it| it.spec.provisioning_config());
            match name.and_then(|name| cache.provisioning_configs.get(name)) {
                Some(config) => self.reconcile_check(&WorkloadCheck {
                    workload,
                    status: check,
                    config: &config.spec,
                    cache,
                }),
                // A running job must not lose its nodes because the ProvisioningRequestConfig is missing.
                None if check.state == CheckState::Ready => self.needed.extend(self.existing.keys().cloned()),
                None => {}
            }
        }
        self.refusals.retain(|object, _| self.planned.contains_key(object));
    }

    fn reconcile_check(&mut self, check: &WorkloadCheck) {
        let (pod_sets, request, state) = (check.merged_pod_sets(), check.request(), check.status.state);
        let objects = pod_sets.iter().map(|pod_set| check.template(pod_set)).chain([request.clone()]);
        let exists = |object: &ObjectRef| self.existing.get(object).is_some_and(|it| is_current(it, check));
        let current: Vec<_> = objects.filter(exists).collect();
        let update = match self.existing.get(&request).filter(|_| current.contains(&request)) {
            _ if matches!(state, CheckState::Retry | CheckState::Rejected) => None,
            Some(stored) => {
                // Keep the templates that the request names, even if the config would give others now.
                let templates = stored.spec.templates().map(|name| request.key.sibling(name));
                self.needed.extend(templates.map(|key| key.of(Kind::POD_TEMPLATE)));
                check.update_for(stored)
            }
            None if state == CheckState::Ready => None,
            None if pod_sets.is_empty() => {
                Some(check.update(CheckState::Ready, "No nodes are needed".into()))
            }
            None => self.plan(check, &current).err().map(|error| check.update(CheckState::Pending, error)),
        };
        self.check_updates.extend(update);
        self.needed.extend(current);
    }

    /// Plans the missing templates first, because the autoscaler fails a request whose templates it cannot find.
    fn plan(&mut self, check: &WorkloadCheck, current: &[ObjectRef]) -> Result<(), String> {
        let merged_pod_sets = check.merged_pod_sets();
        let missing = merged_pod_sets.iter().filter(|merged| !current.contains(&check.template(merged)));
        let next = missing.map(|merged| Ok((check.template(merged), check.template_manifest(merged)?)));
        let mut next = next.collect::<Result<Vec<_>, String>>()?;
        if next.is_empty() {
            next.push((check.request(), check.request_manifest(&merged_pod_sets)));
        }
        let refusal = next.iter().find_map(|(object, _)| self.refusals.get(object).cloned());
        self.planned.extend(next);
        refusal.map_or(Ok(()), Err)
    }

    pub fn next_write(&self, object: &ObjectRef) -> Option<Write> {
        match self.existing.get(object) {
            Some(StoredObject { meta, .. }) => {
                (!self.needed.contains(object) && !meta.deleting).then(|| Write::delete(Lane::Cleanup, meta))
            }
            None => Some(Write::create(Lane::Lifecycle, self.planned.get(object)?.clone())),
        }
    }
}

/// Whether an object belongs to this reservation. A pending request must also match the current class and parameters.
fn is_current(StoredObject { meta, spec, .. }: &StoredObject, check: &WorkloadCheck) -> bool {
    let matches_config = meta.key != check.request().key
        || check.status.state != CheckState::Pending
        || (&spec.provisioning_class_name, &spec.parameters)
            == (&check.config.provisioning_class_name, &check.parameters());
    meta.controller.as_ref().is_some_and(|owner| owner.uid == check.workload.meta.uid)
        && meta.annotation(keys::EVICTIONS).is_none_or(|count| count == evictions(check.workload))
        && !meta.deleting
        && matches_config
}

#[cfg(test)]
mod tests {
    use roadstead_api::kueue::CheckState::{Pending, Ready, Rejected, Retry};
    use roadstead_model::cluster::Owner;
    use serde_json::{from_value, json};

    use super::*;
    use crate::fixtures::object;

    #[test]
    fn the_conditions_of_a_request_decide_the_state_of_its_check() {
        let cache = ConfigCache::new(&Default::default());
        let config = from_value(json!({"provisioningClassName": "atomic"})).unwrap();

        let time = "2026-01-01T00:00:00Z";
        let condition =
            |type_| json!({"type": type_, "status": "True", "reason": "", "lastTransitionTime": time});
        // The true conditions of the request, the check's state and retries, and its new state and backoff.
        for (true_conditions, state, retries, expected) in [
            ("Accepted", Pending, 0, Some((Pending, None))),
            ("Provisioned", Pending, 0, Some((Ready, None))),
            ("Provisioned", Ready, 0, None),
            ("Failed", Pending, 0, Some((Retry, Some(60)))),
            ("Failed", Pending, 2, Some((Retry, Some(240)))),
            ("Failed", Pending, 3, Some((Rejected, None))),
            ("Failed", Retry, 0, None),
            ("Provisioned BookingExpired", Pending, 1, Some((Retry, Some(120)))),
            ("Provisioned BookingExpired", Ready, 0, None),
            ("Provisioned CapacityRevoked", Ready, 0, Some((Rejected, None))),
        ] {
            let check =
                json!({"name": "nodes", "state": state, "retryCount": retries, "lastTransitionTime": time});
            let mut status = json!({"admission": {"clusterQueue": "queue", "podSetAssignments": []}});
            if state == Ready {
                status["conditions"] = json!(["QuotaReserved", "Admitted"].map(condition));
            }
            let workload =
                json!({"metadata": {"name": "job", "uid": "1"}, "spec": {"podSets": []}, "status": status});
            let (workload, check) = (&object(&workload).into_stored().unwrap(), &from_value(check).unwrap());
            let check = WorkloadCheck { workload, status: check, config: &config, cache: &cache };
            let owner = Owner::new(Kind::WORKLOAD, &workload.meta);
            let request = object(&json!({
                "metadata": {"name": check.request().key.name(), "ownerReferences": [owner]},
                "spec": {"provisioningClassName": "atomic"},
                "status": {"conditions": Vec::from_iter(true_conditions.split(' ').map(condition))},
            }));
            let existing = [(check.request(), request.into_stored().unwrap())].into();
            let mut reconciler = ProvisioningState { existing, ..ProvisioningState::default() };
            reconciler.reconcile_check(&check);
            let update =
                reconciler.check_updates.pop().map(|update| (update.state, update.requeue_after_seconds));
            assert_eq!(update, expected, "{true_conditions}, {state:?}, {retries} retries");
        }
    }
}
