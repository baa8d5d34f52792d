//! Builds the pilot and probe Jobs of a PilotPool. A Job has nothing that the PilotPool's owner could not have put in a
//! Job of their own. The token is only ever a file that the kubelet mounts.

use json_patch::merge;
use roadstead_api::keys;
use roadstead_api::pilots::{MAX_NAME_LENGTH, Mode, PilotPoolSpec};
use roadstead_api::pod::Resources;
use roadstead_api::validation::Validate;
use roadstead_engine::Runs;
use roadstead_model::cluster::{Kind, Meta, Object, Owner};
use roadstead_model::pods::{child_grace_seconds, escape_variables, push, set_resource};
use roadstead_model::text::fingerprint;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::size::Size;
use super::{environment, probe};
use crate::jobs::{Job, kinds, webhook};

pub const PILOT: &str = "pilot";
pub const PROBE: &str = "probe";
/// The labels and annotations that a PilotPool passes on to its Jobs.
const LABELS: [&str; 2] = [keys::PRIORITY_CLASS, keys::MAX_EXEC_TIME];
const ANNOTATIONS: [&str; 3] = [keys::CLUSTER_SELECTOR, keys::CLUSTER_PREFERENCE, keys::CLUSTER_TOLERATIONS];
const SECRET_FOLDER: &str = "/var/run/roadstead/secret";
const TOKEN_FOLDER: &str = "/var/run/roadstead/tokens";

#[derive(Clone, Copy)]
pub struct PilotJobBuilder<'a> {
    pub meta: &'a Meta,
    pub spec: &'a PilotPoolSpec,
    pub runs: Runs,
}

impl PilotJobBuilder<'_> {
    /// Validates the PilotPool, and returns a sample pilot. The controller's own writes bypass the webhook, so the
    /// pilot is checked here as the webhook checks any user's Job.
    pub fn check(self) -> Result<Value, String> {
        self.spec.validate().map_err(|errors| errors.to_string())?;
        if self.meta.key.name().len() > MAX_NAME_LENGTH {
            return Err(format!("metadata.name: must have {MAX_NAME_LENGTH} characters at most"));
        }
        let pod = self.spec.template.spec().map_err(|problem| format!("spec.template.{problem}"))?;
        let Resources { requests, limits } = pod.containers.into_iter().next().unwrap_or_default().resources;
        if !["cpu", "memory"].iter().all(|name| requests.contains_key(*name) || limits.contains_key(*name)) {
            return Err("spec.template.spec.containers[0].resources: request cpu and memory, which are a pilot's size".into());
        }
        let size = Size::of_template(self.spec);
        if size.memory_mib == 0 {
            return Err("spec.template.spec.containers[0].resources: give memory a unit, as in 8Gi".into());
        }
        let pilot = self.pilot(self.meta.key.name(), size);
        let object = to_raw_value(&pilot).and_then(Object::new).map_err(|error| error.to_string())?;
        let job = kinds::named(Kind::JOB.name).map(|kind| Job::read(kind, object)).transpose()?.flatten();
        job.map(|job| webhook::validate(&job, None)).transpose().map_err(|errors| errors.to_string())?;
        Ok(pilot)
    }

    /// Returns a hash that changes whenever a new Job would differ from an older Job of the same size.
    pub fn spec_hash(self) -> String {
        let value_of = |key| self.meta.annotation_or_label(key).unwrap_or_default();
        let spec = PilotPoolSpec { limits: Default::default(), ..self.spec.clone() };
        let (idle, variables) = (self.spec.limits.idle_timeout, environment::of_pool(&spec.pool));
        let settings = json!([spec, idle, variables, self.runs == Runs::OnWorkers]).to_string();
        let values = LABELS.into_iter().chain(ANNOTATIONS).map(value_of);
        fingerprint(&Vec::from_iter(values.chain([&*settings])), 8)
    }

    pub fn pilot(self, name: &str, size: Size) -> Value {
        let (mut template, mut container) = self.template();
        if self.spec.mode == Mode::Demand {
            set_resource(&mut container, "cpu", Some(size.cpus.to_string()));
            set_resource(&mut container, "memory", Some(format!("{}Mi", size.memory_mib)));
            let gpus = (size.gpus > 0).then(|| size.gpus.to_string());
            set_resource(&mut container, self.spec.gpu_resource(), gpus);
        }
        let variables = [
            environment::of_pool(&self.spec.pool),
            environment::of_slot(self.spec, size, child_grace_seconds(&template)),
            environment::of_identity(&self.meta.uid, name),
        ];
        variables.iter().flatten().for_each(|(name, value)| default_env(&mut container, name, value));
        if let Some(path) = &self.spec.pool.token_path {
            let mount = json!({"name": "roadstead-secret", "mountPath": path, "subPath": "token"});
            push(&mut container, "volumeMounts", mount);
        } else {
            add_token_copier(&mut template, &mut container);
        }
        template["spec"]["containers"][0] = container;
        self.job(PILOT, template)
    }

    /// Builds a probe. The probe requests no quota, because the pilots would otherwise keep it pending.
    pub fn probe(self) -> Value {
        let (mut template, pilot) = self.template();
        let fields = ["image", "imagePullPolicy", "securityContext", "env", "envFrom", "volumeMounts"];
        let mut container = pick(&pilot, &fields);
        container["name"] = PROBE.into();
        container["command"] =
            probe::command(self.spec, &self.meta.uid).iter().map(|word| escape_variables(word)).collect();
        container["resources"] =
            json!({"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "500m", "memory": "256Mi"}});
        default_env(&mut container, "_CONDOR_COLLECTOR_HOST", &self.spec.pool.address);
        let removals = json!({"spec": {"initContainers": null, "resources": null, "resourceClaims": null}});
        merge(&mut template, &removals);
        add_token_copier(&mut template, &mut container);
        template["spec"]["containers"] = json!([container]);
        let mut job = self.job(PROBE, template);
        job["metadata"]["annotations"][keys::KEEP_COPY] = "true".into();
        job
    }

    /// Returns the pod template with the Secret's volume, and a copy of its first container. Both are always objects.
    fn template(self) -> (Value, Value) {
        let mut template = json!({"spec": {}});
        merge(&mut template, &serde_json::from_str(self.spec.template.json()).unwrap_or_default());
        if !template["spec"]["containers"][0].is_object() {
            template = json!({"spec": {"containers": [{}]}});
        }
        let secret = &self.spec.pool.token_secret;
        let items = json!([{"key": secret.key.as_deref().unwrap_or("token"), "path": "token"}]);
        let volume =
            json!({"name": "roadstead-secret", "secret": {"secretName": secret.name, "items": items}});
        push(&mut template["spec"], "volumes", volume);
        let container = template["spec"]["containers"][0].clone();
        (template, container)
    }

    fn job(self, role: &str, mut template: Value) -> Value {
        let Meta { key, labels, annotations, .. } = self.meta;
        let pool_labels = json!({keys::PILOT_POOL: key.name(), keys::PILOT_ROLE: role});
        let changes = json!({"metadata": {"labels": pool_labels}, "spec": {"restartPolicy": "Never"}});
        merge(&mut template, &changes);
        // These rules only serve to make the Job's `Failed` condition say how the pod ended.
        let rules = json!([
            {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]},
            {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}},
        ]);
        let mut job = json!({
            "metadata": {
                "generateName": format!("{}-", key.name()),
                "namespace": key.namespace(),
                "labels": pick(&json!(labels), &LABELS),
                "annotations": pick(&json!(annotations), &ANNOTATIONS),
                "ownerReferences": [Owner::new(Kind::PILOT_POOL, self.meta)],
            },
            "spec": {"backoffLimit": 0, "podFailurePolicy": {"rules": rules}, "template": template},
        });
        merge(&mut job["metadata"]["labels"], &pool_labels);
        job["metadata"]["annotations"][keys::PILOT_EDITION] = self.spec_hash().into();
        job["metadata"]["labels"][keys::QUEUE_NAME] = self.spec.queue_name.as_str().into();
        // This fails only for a kind that cannot be sent to workers, and a Job can be.
        let kind = kinds::named(Kind::JOB.name);
        drop(kind.map(|kind| webhook::suspend_new_job(kind, &mut job, Some(self.runs))));
        job
    }
}

/// Copies those of these fields that an object has.
fn pick(object: &Value, fields: &[&str]) -> Value {
    fields.iter().filter_map(|field| Some((*field, object.get(field)?.clone()))).collect()
}

/// Sets an environment variable, unless the template sets it.
fn default_env(container: &mut Value, name: &str, value: &str) {
    if container["env"].as_array().into_iter().flatten().all(|variable| variable["name"] != name) {
        push(container, "env", json!({"name": name, "value": escape_variables(value)}));
    }
}

/// Adds an init container that copies the token. HTCondor requires a file private to its user, unlike a mounted Secret.
fn add_token_copier(template: &mut Value, container: &mut Value) {
    let tokens = json!({"name": "roadstead-tokens", "mountPath": TOKEN_FOLDER});
    let mut copier = pick(container, &["image", "imagePullPolicy", "securityContext", "resources"]);
    let command =
        ["install", "-m", "600", &format!("{SECRET_FOLDER}/token"), &format!("{TOKEN_FOLDER}/pool")];
    let mounts = json!([{"name": "roadstead-secret", "mountPath": SECRET_FOLDER}, tokens]);
    merge(&mut copier, &json!({"name": "roadstead-token", "command": command, "volumeMounts": mounts}));
    push(&mut template["spec"], "initContainers", copier);
    let volume = json!({"name": "roadstead-tokens", "emptyDir": {"medium": "Memory"}});
    push(&mut template["spec"], "volumes", volume);
    push(container, "volumeMounts", tokens);
    for setting in ["_CONDOR_SEC_TOKEN_DIRECTORY", "_CONDOR_SEC_TOKEN_SYSTEM_DIRECTORY"] {
        default_env(container, setting, TOKEN_FOLDER);
    }
}
