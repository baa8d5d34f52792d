//! Kubeflow's TrainJob. Its pods are those of the JobSet that the operator builds from the job's runtime.
//!
//! The operator uses the runtime as it was when the job was created, so the runtime is recorded on the job. A start
//! edits no template, but adds a patch to `spec.runtimePatches`.

use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use roadstead_api::validation::FieldError;
use roadstead_model::cluster::{Key, Kind, ObjectRef};
use serde_json::{Value, json};

use super::jobset;
use crate::jobs::description::Description;
use crate::jobs::json::{ANNOTATIONS, annotation, count, entry, items, set};
use crate::jobs::kind::{JobKind, PodSetLocation};
use crate::jobs::templates;

const VERSION: &str = "trainer.kubeflow.org/v1alpha1";
const RUNTIMES: [Kind; 2] = [
    Kind::new(VERSION, "TrainingRuntime", "trainingruntimes"),
    Kind::new(VERSION, "ClusterTrainingRuntime", "clustertrainingruntimes"),
];
const PATCHES: &str = "/spec/runtimePatches";
const PATCH_MANAGER: &str = "kueue.x-k8s.io/manager";
/// The pointers from a patch to its replicated jobs, and from a replicated job to its pod template.
const PATCHED_JOBS: &str = "/trainingRuntimeSpec/template/spec/replicatedJobs";
const POD_TEMPLATE: &str = "/template/spec/template";
/// The name of the container that trains, and of the replicated job of MPI's workers.
const NODE: &str = "node";

pub struct TrainJob(pub Description);

impl JobKind for TrainJob {
    fn description(&self) -> &Description {
        &self.0
    }

    fn has_runtime(&self) -> bool {
        true
    }

    fn runtime(&self, job: &Value, key: &Key) -> Option<ObjectRef> {
        let ([namespaced, global], reference) = (RUNTIMES, &job["spec"]["runtimeRef"]);
        let name = reference["name"].as_str().filter(|name| !name.is_empty())?;
        Some(match reference["kind"] == namespaced.name {
            true => key.sibling(name).of(namespaced),
            false => Key::global(name).of(global),
        })
    }

    fn apply_runtime(&self, job: &mut Value, runtime: &Value) {
        let recorded =
            json!({"mlPolicy": runtime["spec"]["mlPolicy"], "spec": runtime["spec"]["template"]["spec"]});
        set(job, &entry(ANNOTATIONS, keys::RUNTIME), recorded.to_string());
    }

    fn pod_sets(&self, job: &Value) -> Result<Vec<PodSetLocation>, FieldError> {
        let set = job_set(job)?;
        let in_runtime = |error| FieldError::new("spec.runtimeRef", format!("in its runtime, {error}"));
        let ours = patches(job).position(is_ours).unwrap_or_else(|| patches(job).count());
        let redirect = |(index, location): (usize, PodSetLocation)| PodSetLocation {
            effective: set.pointer(&location.template_path).cloned(),
            template_path: format!("{PATCHES}/{ours}{PATCHED_JOBS}/{index}{POD_TEMPLATE}"),
            item_path: "/spec/runtimeRef".into(),
            ..location
        };
        let locations = jobset::pod_sets(&self.0, &set).map_err(in_runtime)?;
        Ok(locations.into_iter().enumerate().map(redirect).collect())
    }

    /// A patch replaces the pods' tolerations, so the patch starts with the tolerations that the pods have.
    fn add_templates(&self, job: &mut Value, pod_sets: &[PodSet]) {
        let patch_for = |pod_set: &PodSet| {
            let template = templates::to_json(pod_set);
            let mut patch = json!({"name": pod_set.name});
            set(&mut patch, POD_TEMPLATE, select(&template, &["/spec/nodeSelector", "/spec/tolerations"]));
            patch
        };
        let mut ours = json!({"manager": PATCH_MANAGER});
        set(&mut ours, PATCHED_JOBS, Value::from_iter(pod_sets.iter().map(patch_for)));
        set(job, PATCHES, Value::from_iter(others_patches(job).cloned().chain([ours])));
    }

    /// Kueue cannot start a TrainJob that lacks its patch, so an empty one stays.
    fn remove_templates(&self, job: &mut Value) {
        let empty = json!({"manager": PATCH_MANAGER, "trainingRuntimeSpec": {"template": {"spec": {}}}});
        set(job, PATCHES, Value::from_iter(others_patches(job).cloned().chain([empty])));
    }

    fn is_ready(&self, job: &Value) -> bool {
        job_set(job).is_ok_and(|set| jobset::is_ready(&set))
    }

    fn merges_into_children(&self) -> bool {
        true
    }
}

fn patches(job: &Value) -> impl Iterator<Item = &Value> {
    items(&job["spec"]["runtimePatches"])
}

fn is_ours(patch: &Value) -> bool {
    patch["manager"] == PATCH_MANAGER
}

fn others_patches(job: &Value) -> impl Iterator<Item = &Value> {
    patches(job).filter(|patch| !is_ours(patch))
}

/// Returns an object that has only these fields of the template.
fn select(template: &Value, paths: &[&str]) -> Value {
    let mut part = json!({});
    for (path, value) in paths.iter().filter_map(|path| Some((path, template.pointer(path)?))) {
        set(&mut part, path, value.clone());
    }
    part
}

/// Returns the JobSet that the operator will build, as far as it affects admission.
fn job_set(job: &Value) -> Result<Value, FieldError> {
    let problem = "its runtime was not recorded when it was created: delete it and create it again";
    let recorded = annotation(job, keys::RUNTIME).and_then(|text| serde_json::from_str(text).ok());
    let mut job_set: Value = recorded.ok_or_else(|| FieldError::new("spec.runtimeRef", problem))?;
    let policy = job_set["mlPolicy"].clone();
    if let Some(Value::Array(all)) = job_set.pointer_mut("/spec/replicatedJobs") {
        for replicated in all {
            apply_patches(replicated, job);
            apply_trainer(replicated, job, &policy)?;
        }
    }
    set(&mut job_set, "/status/replicatedJobsStatus", job["status"]["jobsStatus"].clone());
    Ok(job_set)
}

fn apply_patches(replicated: &mut Value, job: &Value) {
    let name = replicated["name"].clone();
    let all = others_patches(job).filter_map(|patch| patch.pointer(PATCHED_JOBS)).flat_map(items);
    let own = all.filter(|patch| patch["name"] == name).filter_map(|patch| patch.pointer(POD_TEMPLATE));
    if let Some(template) = replicated.pointer_mut(POD_TEMPLATE) {
        let scheduling_fields = ["/metadata", "/spec/nodeSelector", "/spec/affinity", "/spec/tolerations"];
        own.for_each(|patch| json_patch::merge(template, &select(patch, &scheduling_fields)));
    }
}

/// Applies `spec.trainer` and the runtime's `mlPolicy` to the pod count and the resources of one replicated job.
fn apply_trainer(replicated: &mut Value, job: &Value, policy: &Value) -> Result<(), FieldError> {
    let step =
        replicated["template"]["metadata"]["labels"]["trainer.kubeflow.org/trainjob-ancestor-step"].clone();
    let (is_trainer, is_mpi) = (step == "trainer", policy["mpi"].is_object());
    let is_mpi_worker = is_mpi && replicated["name"] == NODE;
    let launcher_trains = policy["mpi"]["runLauncherAsNode"] == true;
    let num_nodes = job["spec"]["trainer"].get("numNodes").map(|_| count(job, "/spec/trainer/numNodes", 1));
    let pods = match num_nodes.transpose()? {
        Some(nodes) if is_mpi_worker && launcher_trains => json!((nodes - 1).max(1)),
        Some(nodes) if is_mpi_worker || is_trainer && !is_mpi => json!(nodes),
        _ if is_trainer && policy.is_object() => policy["numNodes"].clone(),
        _ => replicated["template"]["spec"]["parallelism"].clone(),
    };
    let replicas = if step.is_null() { replicated["replicas"].clone() } else { json!(1) };
    let sizes =
        json!({"replicas": replicas, "template": {"spec": {"parallelism": pods, "completions": null}}});
    json_patch::merge(replicated, &sizes);
    let containers =
        replicated.pointer_mut("/template/spec/template/spec/containers").and_then(Value::as_array_mut);
    let node = containers.and_then(|all| all.iter_mut().find(|container| container["name"] == NODE));
    let resources = job["spec"]["trainer"].get("resourcesPerNode");
    if let Some((node, resources)) =
        node.zip(resources).filter(|_| is_trainer || is_mpi_worker && launcher_trains)
    {
        json_patch::merge(node, &json!({"resources": resources}));
    }
    Ok(())
}
