//! A plain pod. The pod is its own template, and is suspended by a scheduling gate instead of a field.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::job_kind::JobKindSpec;
use roadstead_api::keys;
use roadstead_api::kueue::{PodSet, TopologyRequest};

use roadstead_api::validation::{FieldError, FieldErrors};
use roadstead_engine::Runs;
use roadstead_model::cluster::{Meta, Object};
use roadstead_model::effective_requests::EffectiveRequests;
use roadstead_model::messages::excerpt;
use serde_json::{Value, json};

use crate::jobs::description::Description;
use crate::jobs::json::{annotation, is_set, items, remove, set_condition, set_or_remove, true_condition};
use crate::jobs::kind::{JobKind, PodSetLocation};
use crate::jobs::pod_group::Member;
use crate::jobs::templates::SCHEDULING_GATES;
use crate::jobs::{DEPLOYMENTS, Job, KindRef, is_from_manager, webhook};
use crate::workloads::Ending;

pub const FRAMEWORK: &str = "pod";
/// `kubectl debug` adds ephemeral containers to a pod that exists. No pod can be created with them.
const DEBUG_CONTAINERS: &str = "/spec/ephemeralContainers";
/// The condition that tells a pod why it is about to be deleted.
const TERMINATION_TARGET: &str = "TerminationTarget";
/// The status fields that a pod at home takes from its copy. IP addresses are left out, since they would lead a
/// Service's traffic to whatever has those addresses at home.
const MIRRORED: [&str; 7] =
    ["phase", "reason", "message", "startTime", "conditions", "containerStatuses", "initContainerStatuses"];

struct Pod(Description);

pub(super) fn job_kind() -> KindRef {
    let spec = JobKindSpec { kind: "Pod".into(), version: "v1".into(), ..JobKindSpec::default() };
    Arc::new(Pod(Description::new("pods", Some(FRAMEWORK.into()), spec)))
}

impl JobKind for Pod {
    fn description(&self) -> &Description {
        &self.0
    }

    /// The webhook gives a role to each pod that it gates. Kueue's importer labels a running pod, and gives it no role.
    fn is_exempt(&self, pod: &Value) -> bool {
        let labels = &pod["metadata"]["labels"];
        labels[keys::MANAGED] != "true"
            || annotation(pod, keys::ROLE).is_none() && labels[keys::QUEUE_NAME].is_null()
    }

    fn is_imported(&self, pod: &Meta) -> bool {
        !is_queued(pod)
    }

    fn creates_pods(&self) -> bool {
        false
    }

    fn may_have_controller(&self) -> bool {
        true
    }

    fn can_be_suspended_again(&self) -> bool {
        false
    }

    fn starts_when_placed(&self) -> bool {
        false
    }

    fn can_run_on_workers(&self) -> bool {
        true
    }

    /// A copy from a manager is never forwarded again.
    fn runs(&self, _pod: &Value, meta: &Meta) -> Runs {
        if is_from_manager(meta) { Runs::Here } else { Runs::Anywhere }
    }

    fn may_run_twice(&self, pod: &Meta) -> bool {
        pod.annotation(keys::SUSPENDING_PARENT) == Some(DEPLOYMENTS)
    }

    fn group_member(&self, object: &Object, pod: &Value, pod_sets: &[PodSet]) -> Option<Member> {
        is_queued(&object.meta).then(|| Member::read(object, pod, pod_sets))?
    }

    fn has_other_gates(&self, pod: &Value) -> bool {
        !gates(pod).all(is_ours)
    }

    /// A pod that runs cannot grow, and must not be deleted because its effective requests have changed.
    fn is_equivalent(&self, pod: &Job, _: &PodSet, queued: &PodSet, requests: &EffectiveRequests) -> bool {
        !pod.is_suspended() || pod.fits(queued, requests)
    }

    fn suspend_field(&self) -> &str {
        SCHEDULING_GATES
    }

    fn keep_suspension(&self, old: &Job, update: &mut Value) -> Option<&'static str> {
        webhook::pods::keep_gates(old, update)
    }

    fn validate_metadata(&self, pod: &Meta, errors: &mut FieldErrors) {
        webhook::pods::validate_group(pod, errors);
    }

    fn validate_update(&self, pod: &Job, old: &Job, errors: &mut FieldErrors) {
        webhook::pods::validate_update(pod, old, errors);
    }

    fn is_suspended(&self, pod: &Value) -> bool {
        gates(pod).any(|gate| gate["name"] == keys::ADMISSION_GATE)
    }

    fn set_suspended(&self, pod: &mut Value, suspended: bool) {
        let ours = [keys::ADMISSION_GATE, keys::TOPOLOGY_GATE].map(|name| json!({"name": name}));
        set_our_gates(pod, ours.into_iter().filter(|_| suspended));
    }

    fn terminating_status(&self, pod: &Value, reason: &str, message: &str, now: Timestamp) -> Option<Value> {
        let mut marked = true_condition(pod, TERMINATION_TARGET).is_none().then(|| pod.clone())?;
        set_condition(&mut marked, TERMINATION_TARGET, reason, message, now);
        remove(&mut marked, "/status")
    }

    fn failed_status(&self, pod: &Value, reason: &str, message: &str, _: Timestamp) -> Option<Value> {
        let mut status = pod["status"].clone();
        json_patch::merge(&mut status, &json!({"phase": "Failed", "reason": reason, "message": message}));
        Some(status)
    }

    fn pod_sets(&self, pod: &Value) -> Result<Vec<PodSetLocation>, FieldError> {
        let grouped =
            ["annotations", "labels"].iter().any(|map| is_set(&pod["metadata"][map][keys::GROUP_NAME]));
        let role = annotation(pod, keys::ROLE).filter(|_| grouped);
        let mut effective = json!({"spec": pod["spec"]});
        remove(&mut effective, SCHEDULING_GATES);
        remove(&mut effective, DEBUG_CONTAINERS);
        let pod_index_label = Some(keys::GROUP_INDEX.into());
        Ok(vec![PodSetLocation {
            name: role.unwrap_or("main").into(),
            effective: Some(effective),
            count: 1,
            topology: TopologyRequest { pod_index_label, ..TopologyRequest::default() },
            ..PodSetLocation::default()
        }])
    }

    /// A pod that exits with success after being told to stop counts as failed, since it has not done its work.
    fn ending(&self, pod: &Value) -> Option<Ending> {
        let was_interrupted =
            [TERMINATION_TARGET, "DisruptionTarget"].iter().any(|type_| true_condition(pod, type_).is_some());
        let (reason, outcome) = match pod["status"]["phase"].as_str()? {
            "Succeeded" if !was_interrupted => ("Succeeded", "The pod has succeeded"),
            "Succeeded" | "Failed" => ("Failed", "The pod has failed"),
            _ => return None,
        };
        let message = pod["status"]["message"].as_str().filter(|text| !text.is_empty());
        Some(Ending { reason, message: format!("{}.", excerpt(message.unwrap_or(outcome))) })
    }

    /// A gated pod is active too, while it shows the status of its copy.
    fn is_active(&self, pod: &Value) -> bool {
        let status = &pod["status"];
        let has_containers =
            ["containerStatuses", "initContainerStatuses"].iter().any(|list| is_set(&status[list]));
        (has_containers || status["phase"] == "Running") && self.ending(pod).is_none()
    }

    fn is_ready(&self, pod: &Value) -> bool {
        true_condition(pod, "Ready").is_some()
    }

    /// The worker's API server computes the first three fields again, and refuses a pod that has other values.
    fn prepare_copy(&self, pod: &mut Value) {
        for field in ["/spec/priority", "/spec/preemptionPolicy", "/spec/overhead", DEBUG_CONTAINERS] {
            remove(pod, field);
        }
    }

    fn mirrored_status(&self, home: &Value, copy: Option<&Value>) -> Value {
        let gated = json!({"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"});
        let idle = json!({"status": {"phase": "Pending", "conditions": [gated]}});
        // To an autoscaler at home, a copy that is not scheduled yet would be a reason to add nodes here.
        let source = match copy {
            Some(copy) if self.ending(copy).is_some() || self.is_active(copy) => copy,
            None if self.is_active(home) => &idle,
            _ => return home["status"].clone(),
        };
        let mut status = home["status"].clone();
        for field in MIRRORED {
            set_or_remove(&mut status, &format!("/{field}"), source["status"].get(field).cloned());
        }
        status
    }
}

/// True if a pod was queued by itself or in a group, and not as part of another job.
pub fn is_queued(pod: &Meta) -> bool {
    pod.label(keys::MANAGED) == Some("true") && pod.annotation(keys::ROLE).is_some()
}

pub fn mirrored_status_hash(pod: &Value) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(MIRRORED.map(|field| &pod["status"][field]))
}

pub fn gates(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["spec"]["schedulingGates"])
}

pub fn is_ours(gate: &Value) -> bool {
    [keys::ADMISSION_GATE, keys::TOPOLOGY_GATE, keys::ELASTIC_JOB].iter().any(|name| gate["name"] == *name)
}

/// Replaces the queue's gates, and keeps the gates of other controllers.
pub fn set_our_gates(pod: &mut Value, ours: impl Iterator<Item = Value>) {
    let all = Vec::from_iter(gates(pod).filter(|gate| !is_ours(gate)).cloned().chain(ours));
    set_or_remove(pod, SCHEDULING_GATES, Some(all).filter(|all| !all.is_empty()));
}
