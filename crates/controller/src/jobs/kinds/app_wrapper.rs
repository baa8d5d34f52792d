//! AppWrapper, which wraps other objects, its *components*. A start edits no component, but writes `podSetInfos`, which
//! the operator merges into the components' templates.

use roadstead_api::keys;
use roadstead_api::kueue::{PodSet, TopologyRequest};
use roadstead_api::validation::FieldError;
use serde_json::{Value, json};

use crate::jobs::description::Description;
use crate::jobs::json::{annotation, count, entry, error_at, field_name, items, remove, set, true_condition};
use crate::jobs::kind::{JobKind, PodSetLocation};
use crate::jobs::kinds::{built_in, ray};
use crate::workloads::Ending;

/// The kinds whose pod sets the operator finds by itself, apart from pods, Deployments and StatefulSets.
const INFERRED_KINDS: [&str; 5] = ["Job", "JobSet", "PyTorchJob", "RayCluster", "RayJob"];
const RANK_ANNOTATION: &str = "workload.codeflare.dev.appwrapper/tas-";
/// Leaves room for the index in a pod set's name.
const MAX_NAME_PREFIX: usize = 60;

pub struct AppWrapper(pub Description);

impl JobKind for AppWrapper {
    fn description(&self) -> &Description {
        &self.0
    }

    fn pod_sets(&self, job: &Value) -> Result<Vec<PodSetLocation>, FieldError> {
        // A copy that has another name on its worker still has the pod sets of its offer.
        let name = annotation(job, keys::HOME_NAME)
            .or(job["metadata"]["name"].as_str())
            .unwrap_or_default()
            .replace('.', "-");
        let prefix = &name[..name.floor_char_boundary(MAX_NAME_PREFIX)];
        let mut all = Vec::new();
        for component in components(job) {
            for (index, location) in component_pod_sets(job, &component)?.into_iter().enumerate() {
                let effective = job.pointer(&location.template_path).cloned();
                let problem = "has no pod template: correct the path in podSets";
                let mut effective = effective.ok_or_else(|| error_at(&location.template_path, problem))?;
                add_submitter(job, &location.template_path, &mut effective);
                all.push(PodSetLocation {
                    name: format!("{prefix}-{}", all.len()),
                    effective: Some(
                        json!({"metadata": scheduling_metadata(&effective), "spec": effective["spec"]}),
                    ),
                    template_path: format!("{component}/podSetInfos/{index}"),
                    flat_gates_path: Some("/schedulingGates"),
                    item_path: String::new(),
                    ..location
                });
            }
        }
        Ok(all)
    }

    /// Each entry starts with its template's node selector, so that a conflict with a flavor is found before the start.
    fn add_templates(&self, job: &mut Value, _: &[PodSet]) {
        for component in components(job) {
            let info = |location: &PodSetLocation| {
                let selector = job.pointer(&format!("{}/spec/nodeSelector", location.template_path));
                selector.map_or(json!({}), |selector| json!({"nodeSelector": selector}))
            };
            let infos = Vec::from_iter(component_pod_sets(job, &component).iter().flatten().map(info));
            if !infos.is_empty() {
                set(job, &format!("{component}/podSetInfos"), infos);
            }
        }
    }

    fn remove_templates(&self, job: &mut Value) {
        components(job).iter().for_each(|component| drop(remove(job, &format!("{component}/podSetInfos"))));
    }

    /// A failed AppWrapper may keep its components for debugging, and has not ended until they are gone.
    fn ending(&self, job: &Value) -> Option<Ending> {
        let is_deployed = true_condition(job, "ResourcesDeployed").is_some();
        self.0.find_ending(job).filter(|ending| ending.reason != "Failed" || !is_deployed)
    }
}

fn components(job: &Value) -> Vec<String> {
    (0..items(&job["spec"]["components"]).count()).map(|index| format!("/spec/components/{index}")).collect()
}

/// Charges a RayJob's submitter pod as an overhead of its head, since the operator allows no pod set for the submitter.
fn add_submitter(job: &Value, template_path: &str, template: &mut Value) {
    let ray_job = template_path
        .strip_suffix("/spec/rayClusterSpec/headGroupSpec/template")
        .and_then(|path| job.pointer(path));
    if ray_job.is_some_and(|ray_job| ray::submission_mode(ray_job) == "K8sJobMode") {
        set(template, "/spec/overhead", ray::submitter()["resources"]["requests"].clone());
    }
}

/// A wrapped pod has a name and a namespace of its own, which a pod template may not have.
fn scheduling_metadata(template: &Value) -> Value {
    let maps = ["labels", "annotations"].into_iter();
    Value::from_iter(maps.filter_map(|map| Some((map, template["metadata"].get(map)?.clone()))))
}

/// Returns a component's pod sets, with pointers to their templates. It fails if some pods would not be charged.
fn component_pod_sets(job: &Value, component: &str) -> Result<Vec<PodSetLocation>, FieldError> {
    let path = format!("{component}/template");
    let object = job.pointer(&path).unwrap_or(&Value::Null);
    let mut found = match job.pointer(&format!("{component}/podSets")).and_then(Value::as_array) {
        Some(all) if !all.is_empty() => (0..all.len()).map(|index| declared(job, component, index)).collect(),
        _ => inferred(object).map_err(|error| FieldError::new(field_name(&path), error.to_string())),
    }?;
    found.iter_mut().for_each(|location| location.template_path.insert_str(0, &path));
    let is_job = built_in().iter().any(|kind| object["kind"] == kind.kind().name);
    let is_listed = |template: &str| found.iter().any(|location| location.template_path == template);
    match unlisted_template(object, &path, &is_listed).or((is_job && found.is_empty()).then_some(path)) {
        Some(path) if path.ends_with("/submitterPodTemplate") => Err(error_at(
            &path,
            "would run a pod without quota, since an AppWrapper has no pod set for it: remove it",
        )),
        Some(path) => {
            Err(error_at(&path, "would run pods without quota: list it in its component's podSets"))
        }
        None => Ok(found),
    }
}

/// Returns the pointer to the first pod template in a value that is in no pod set.
fn unlisted_template(value: &Value, path: &str, is_listed: &dyn Fn(&str) -> bool) -> Option<String> {
    match value {
        _ if value["spec"]["containers"].is_array() => (!is_listed(path)).then(|| path.into()),
        Value::Object(fields) => {
            fields.iter().find_map(|(key, it)| unlisted_template(it, &entry(path, key), is_listed))
        }
        Value::Array(list) => list
            .iter()
            .enumerate()
            .find_map(|(index, it)| unlisted_template(it, &format!("{path}/{index}"), is_listed)),
        _ => None,
    }
}

/// Reads an entry of `podSets`, whose path is written as in `template.spec.workerGroupSpecs[0].template`.
fn declared(job: &Value, component: &str, index: usize) -> Result<PodSetLocation, FieldError> {
    let item = format!("{component}/podSets/{index}");
    let written = job.pointer(&item).unwrap_or(&Value::Null);
    let path = written["path"].as_str().and_then(|path| path.strip_prefix("template"));
    let path = path.ok_or_else(|| error_at(&format!("{item}/path"), "must start with template"))?;
    let rank = |suffix| written["annotations"][format!("{RANK_ANNOTATION}{suffix}")].as_str();
    Ok(PodSetLocation {
        template_path: path.replace(['.', '['], "/").replace(']', ""),
        count: count(job, &format!("{item}/replicas"), 1)?,
        topology: TopologyRequest {
            pod_index_label: rank("pod-index-label").map(String::from),
            sub_group_index_label: rank("sub-group-index-label").map(String::from),
            sub_group_count: rank("sub-group-count").and_then(|text| text.parse().ok()),
            ..TopologyRequest::default()
        },
        ..PodSetLocation::default()
    })
}

/// Returns the pod sets that the operator finds in an object, in the operator's order. It knows no RayJob's submitter.
fn inferred(object: &Value) -> Result<Vec<PodSetLocation>, FieldError> {
    let one =
        |path: &str, count| vec![PodSetLocation { template_path: path.into(), count, ..Default::default() }];
    let kind = built_in().iter().find(|kind| {
        let kind = kind.kind();
        INFERRED_KINDS.contains(&kind.name)
            && object["kind"] == kind.name
            && object["apiVersion"] == kind.api_version
    });
    Ok(match (object["apiVersion"].as_str(), object["kind"].as_str(), kind) {
        (Some("v1"), Some("Pod"), _) => one("", 1),
        (Some("apps/v1"), Some("Deployment" | "StatefulSet"), _) => {
            one("/spec/template", count(object, "/spec/replicas", 1)?)
        }
        (.., Some(kind)) => {
            let all = kind.pod_sets(object)?.into_iter();
            let all = all.filter(|location| !location.template_path.ends_with("/submitterPodTemplate"));
            all.map(|location| PodSetLocation { min_count: None, still_needed: None, follows: 0, ..location })
                .collect()
        }
        _ => Vec::new(),
    })
}
