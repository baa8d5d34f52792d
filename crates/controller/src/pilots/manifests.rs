//! The Jobs of a PilotPool. They have nothing that its owner could not have put in a Job, and the token is
//! only ever a file that the kubelet mounts.

use roadstead_api::keys;
use roadstead_api::pilots::{LONGEST_NAME, Mode, PilotPoolSpec};
use roadstead_api::validation::Validate;
use roadstead_engine::Runs;
use roadstead_model::cluster::{Kind, Meta, Object, Owner};
use roadstead_model::pods::{literal, push, set_resource, time_to_stop};
use roadstead_model::text::fingerprint;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::size::Size;
use super::{environment, probe};
use crate::jobs::{Job, kinds, webhook};

pub const PILOT: &str = "pilot";
pub const PROBE: &str = "probe";
/// Of the labels and annotations of a pool, these are for its Jobs.
const LABELS: [&str; 2] = [keys::PRIORITY_CLASS, keys::MAX_EXEC_TIME];
const ANNOTATIONS: [&str; 3] = [keys::CLUSTER_SELECTOR, keys::CLUSTER_PREFERENCE, keys::CLUSTER_TOLERATIONS];
const SECRET_FOLDER: &str = "/var/run/roadstead/secret";
const TOKEN_FOLDER: &str = "/var/run/roadstead/tokens";

/// A pool, and where its queue runs jobs.
#[derive(Clone, Copy)]
pub struct Maker<'a> {
    pub meta: &'a Meta,
    pub spec: &'a PilotPoolSpec,
    pub runs: Runs,
}

impl Maker<'_> {
    /// Our own writes pass no webhook, so this holds a pilot to what the webhook asks of anyone's Job.
    /// Returns such a pilot.
    pub fn check(self) -> Result<Value, String> {
        self.spec.validate().map_err(|errors| errors.to_string())?;
        if self.meta.key.name().len() > LONGEST_NAME {
            return Err(format!("metadata.name: must have {LONGEST_NAME} characters at most"));
        }
        let pod = self.spec.template.spec().map_err(|problem| format!("spec.template.{problem}"))?;
        let asks = |resource| {
            pod.containers.first().is_some_and(|it| {
                it.resources.requests.contains_key(resource) || it.resources.limits.contains_key(resource)
            })
        };
        if !asks("cpu") || !asks("memory") {
            return Err("spec.template.spec.containers[0].resources: request cpu and memory, which are a pilot's size".into());
        }
        let size = Size::of_template(self.spec);
        if size.memory_mib == 0 {
            return Err("spec.template.spec.containers[0].resources: give memory a unit, as in 8Gi".into());
        }
        let pilot = self.pilot(self.meta.key.name(), size);
        let object = to_raw_value(&pilot).and_then(Object::new).map_err(|error| error.to_string())?;
        let job = kinds::named(Kind::JOB.name).map(|kind| Job::read(kind, object)).transpose()?.flatten();
        job.map(|job| webhook::check(&job, None)).transpose().map_err(|errors| errors.to_string())?;
        Ok(pilot)
    }

    /// It changes whenever a new Job would differ from an older one of its size.
    pub fn edition(self) -> String {
        let of = |key| self.meta.annotation_or_label(key).unwrap_or_default();
        let spec = PilotPoolSpec { limits: Default::default(), ..self.spec.clone() };
        let (idle, variables) = (self.spec.limits.idle_timeout, environment::of_pool(&spec.pool));
        let settings = json!([spec, idle, variables, self.runs == Runs::OnWorkers]).to_string();
        fingerprint(&Vec::from_iter(LABELS.into_iter().chain(ANNOTATIONS).map(of).chain([&*settings])), 8)
    }

    pub fn pilot(self, name: &str, size: Size) -> Value {
        let (mut template, mut container) = self.template();
        if self.spec.mode == Mode::Demand {
            set_resource(&mut container, "cpu", Some(size.cpus.to_string()));
            set_resource(&mut container, "memory", Some(format!("{}Mi", size.memory_mib)));
            set_resource(
                &mut container,
                self.spec.gpu_resource(),
                (size.gpus > 0).then(|| size.gpus.to_string()),
            );
        }
        let variables = [
            environment::of_pool(&self.spec.pool),
            environment::of_slot(self.spec, size, time_to_stop(&template)),
            environment::of_identity(&self.meta.uid, name),
        ];
        variables.iter().flatten().for_each(|(name, value)| suggest(&mut container, name, value));
        match &self.spec.pool.token_path {
            Some(path) => push(
                &mut container,
                "volumeMounts",
                json!({"name": "roadstead-secret", "mountPath": path, "subPath": "token"}),
            ),
            None => hand_over_token(&mut template, &mut container),
        }
        template["spec"]["containers"][0] = container;
        self.job(PILOT, template)
    }

    /// It asks for no quota, or the pilots themselves would keep it waiting.
    pub fn probe(self) -> Value {
        let (mut template, pilot) = self.template();
        let kept = ["image", "imagePullPolicy", "securityContext", "env", "envFrom", "volumeMounts"];
        let mut container: Value =
            kept.into_iter().filter_map(|it| Some((it, pilot.get(it)?.clone()))).collect();
        container["name"] = PROBE.into();
        container["command"] =
            probe::command(self.spec, &self.meta.uid).iter().map(|word| literal(word)).collect();
        container["resources"] =
            json!({"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "500m", "memory": "256Mi"}});
        suggest(&mut container, "_CONDOR_COLLECTOR_HOST", &self.spec.pool.address);
        json_patch::merge(
            &mut template,
            &json!({"spec": {"initContainers": null, "resources": null, "resourceClaims": null}}),
        );
        hand_over_token(&mut template, &mut container);
        template["spec"]["containers"] = json!([container]);
        let mut job = self.job(PROBE, template);
        job["metadata"]["annotations"][keys::KEEP_COPY] = "true".into();
        job
    }

    /// With the Secret's volume, and a copy of its first container. Both are objects, whatever was written.
    fn template(self) -> (Value, Value) {
        let mut template = json!({"spec": {}});
        json_patch::merge(
            &mut template,
            &serde_json::from_str(self.spec.template.json()).unwrap_or_default(),
        );
        if !template["spec"]["containers"][0].is_object() {
            template = json!({"spec": {"containers": [{}]}});
        }
        let secret = &self.spec.pool.token_secret;
        let items = json!([{"key": secret.key.as_deref().unwrap_or("token"), "path": "token"}]);
        push(
            &mut template["spec"],
            "volumes",
            json!({"name": "roadstead-secret", "secret": {"secretName": secret.name, "items": items}}),
        );
        let container = template["spec"]["containers"][0].clone();
        (template, container)
    }

    fn job(self, role: &str, mut template: Value) -> Value {
        let Meta { key, labels, annotations, .. } = self.meta;
        let ours = json!({keys::PILOT_POOL: key.name(), keys::PILOT_ROLE: role});
        json_patch::merge(
            &mut template,
            &json!({"metadata": {"labels": ours}, "spec": {"restartPolicy": "Never"}}),
        );
        // They only have the Job's condition say how its pod ended.
        let rules = json!([
            {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]},
            {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}},
        ]);
        let mut job = json!({
            "metadata": {
                "generateName": format!("{}-", key.name()),
                "namespace": key.namespace(),
                "labels": Value::from_iter(LABELS.into_iter().filter_map(|it| Some((it, labels.get(it)?.as_str())))),
                "annotations": Value::from_iter(ANNOTATIONS.into_iter().filter_map(|it| Some((it, annotations.get(it)?.as_str())))),
                "ownerReferences": [Owner::new(Kind::PILOT_POOL, self.meta)],
            },
            "spec": {"backoffLimit": 0, "podFailurePolicy": {"rules": rules}, "template": template},
        });
        json_patch::merge(
            &mut job,
            &json!({"metadata": {"labels": ours, "annotations": {keys::PILOT_EDITION: self.edition()}}}),
        );
        job["metadata"]["labels"][keys::QUEUE_NAME] = self.spec.queue_name.as_str().into();
        // That fails only for a kind that cannot be sent to workers.
        drop(kinds::named(Kind::JOB.name).map(|kind| webhook::hold(kind, &mut job, Some(self.runs))));
        job
    }
}

/// The template's own value stands.
fn suggest(container: &mut Value, name: &str, value: &str) {
    if container["env"].as_array().into_iter().flatten().all(|each| each["name"] != name) {
        push(container, "env", json!({"name": name, "value": literal(value)}));
    }
}

/// HTCondor reads a token only from a file that is its user's alone, which a mounted Secret is not.
fn hand_over_token(template: &mut Value, container: &mut Value) {
    let tokens = json!({"name": "roadstead-tokens", "mountPath": TOKEN_FOLDER});
    let kept = ["image", "imagePullPolicy", "securityContext", "resources"];
    let mut copier: Value =
        kept.into_iter().filter_map(|it| Some((it, container.get(it)?.clone()))).collect();
    let command =
        ["install", "-m", "600", &format!("{SECRET_FOLDER}/token"), &format!("{TOKEN_FOLDER}/pool")];
    let mounts = json!([{"name": "roadstead-secret", "mountPath": SECRET_FOLDER}, tokens]);
    json_patch::merge(
        &mut copier,
        &json!({"name": "roadstead-token", "command": command, "volumeMounts": mounts}),
    );
    push(&mut template["spec"], "initContainers", copier);
    push(
        &mut template["spec"],
        "volumes",
        json!({"name": "roadstead-tokens", "emptyDir": {"medium": "Memory"}}),
    );
    push(container, "volumeMounts", tokens);
    for setting in ["_CONDOR_SEC_TOKEN_DIRECTORY", "_CONDOR_SEC_TOKEN_SYSTEM_DIRECTORY"] {
        suggest(container, setting, TOKEN_FOLDER);
    }
}
