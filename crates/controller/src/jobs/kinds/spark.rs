//! SparkApplication. Spark and the operator build each pod from its role's fields, its role's template and `sparkConf`,
//! so the pod sets are built here by the same rules.

use roadstead_api::kueue::PodSet;
use roadstead_api::validation::{FieldError, FieldErrors};
use roadstead_engine::Runs;
use roadstead_model::cluster::Meta;
use serde_json::{Value, json};

use crate::jobs::description::Description;
use crate::jobs::json::{entry, error_at, is_set, items, remove, set};
use crate::jobs::kind::{JobKind, PodSetLocation};
use crate::jobs::{Job, is_from_manager, webhook};

const ROLES: [&str; 2] = ["driver", "executor"];
const MIB: u64 = 1 << 20;
/// Spark's defaults: the heap, and the least memory outside it, in MiB.
const DEFAULT_HEAP: u64 = 1024;
const MIN_OVERHEAD: u64 = 384;

pub struct SparkApplication(pub Description);

impl JobKind for SparkApplication {
    fn description(&self) -> &Description {
        &self.0
    }

    fn pod_sets(&self, job: &Value) -> Result<Vec<PodSetLocation>, FieldError> {
        let location = |name: &'static str| {
            let role = Role { job, name };
            Ok(PodSetLocation {
                name: name.into(),
                template_path: format!("/spec/{name}"),
                flat_gates_path: Some("/template/spec/schedulingGates"),
                effective: Some(role.template()?),
                count: if name == "driver" { 1 } else { role.instances()? },
                ..PodSetLocation::default()
            })
        };
        ROLES.into_iter().map(location).collect()
    }

    fn refusals(&self, job: &Value) -> FieldErrors {
        let (mut errors, setting) = (self.0.refusals(job), "spark.dynamicAllocation.enabled");
        if job["spec"]["sparkConf"][setting].as_str().is_some_and(|value| value.eq_ignore_ascii_case("true"))
        {
            errors.add(
                format!("spec.sparkConf[{setting}]"),
                "would let it grow past its quota: remove it, and set spec.executor.instances",
            );
        }
        errors
    }

    /// Only a template can have scheduling gates.
    fn add_templates(&self, job: &mut Value, _: &[PodSet]) {
        move_node_selector_to_roles(job);
        for role in ROLES {
            if job["spec"][role]["template"].is_null() {
                set(job, &format!("/spec/{role}/template"), empty_template(role));
            }
        }
    }

    fn remove_templates(&self, job: &mut Value) {
        for role in ROLES {
            if job["spec"][role]["template"] == empty_template(role) {
                remove(job, &format!("/spec/{role}/template"));
            }
        }
    }

    /// The operator starts an application again if its spec changes, so the user's manifest must give the same spec.
    fn keep_suspension(&self, old: &Job, update: &mut Value) -> Option<&'static str> {
        if old.has_podset_info() {
            self.add_templates(update, &old.pod_sets);
        } else if ROLES.iter().any(|role| is_set(&update["spec"][role]["nodeSelector"])) {
            move_node_selector_to_roles(update);
        }
        webhook::keep_suspend_and_podset_info(old, update)
    }

    fn can_run_on_workers(&self) -> bool {
        true
    }

    /// With no `managedBy`, only staying suspended keeps the operator at home off an application that runs on a worker.
    fn starts_when_placed(&self) -> bool {
        false
    }

    fn runs(&self, _: &Value, meta: &Meta) -> Runs {
        if is_from_manager(meta) { Runs::Here } else { Runs::Anywhere }
    }

    /// The operator would overwrite any state of a suspended application but the final one.
    fn mirrored_status(&self, home: &Value, copy: Option<&Value>) -> Value {
        copy.filter(|copy| self.ending(copy).is_some()).unwrap_or(home)["status"].clone()
    }

    fn is_ready(&self, job: &Value) -> bool {
        let is_up = |state: &&Value| *state == "RUNNING" || *state == "COMPLETED";
        let states = job["status"]["executorState"].as_object().into_iter().flat_map(|all| all.values());
        let wanted = Role { job, name: "executor" }.instances().ok().and_then(|count| count.try_into().ok());
        job["status"]["applicationState"]["state"] == "RUNNING"
            && Some(states.filter(is_up).count()) >= wanted
    }
}

/// The operator refuses a node selector on both the application and a role, and the roles get their flavors' labels.
fn move_node_selector_to_roles(job: &mut Value) {
    let Some(Value::Object(selector)) = remove(job, "/spec/nodeSelector") else { return };
    for role in ROLES {
        let path = format!("/spec/{role}/nodeSelector");
        selector.iter().for_each(|(key, value)| set(job, &entry(&path, key), value.clone()));
    }
}

fn container_name(role: &str) -> String {
    format!("spark-kubernetes-{role}")
}

fn empty_template(role: &str) -> Value {
    json!({"spec": {"containers": [{"name": container_name(role)}]}})
}

/// The driver or the executors.
#[derive(Clone, Copy)]
struct Role<'a> {
    job: &'a Value,
    name: &'static str,
}

/// A value, and the pointer to where the user wrote it.
struct Setting {
    text: String,
    path: String,
}

impl<'a> Role<'a> {
    fn spec(self) -> &'a Value {
        &self.job["spec"][self.name]
    }

    /// Returns the first of these settings that is set. A name with a dot is a key of `sparkConf`, in which `*` stands
    /// for the role. A name with a slash is a pointer, and any other is a field of the role.
    fn setting(self, names: &[&str]) -> Option<Setting> {
        names.iter().find_map(|name| {
            let path = match name {
                _ if name.contains('.') => entry("/spec/sparkConf", &name.replace('*', self.name)),
                _ if name.starts_with('/') => (*name).into(),
                _ => format!("/spec/{}/{name}", self.name),
            };
            let value = self.job.pointer(&path).filter(|value| !value.is_null())?;
            Some(Setting {
                text: value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into()),
                path,
            })
        })
    }

    fn instances(self) -> Result<i32, FieldError> {
        let Some(Setting { text, path }) = self.setting(&["instances", "spark.executor.instances"]) else {
            return Ok(1);
        };
        text.parse()
            .ok()
            .filter(|count| *count >= 0)
            .ok_or_else(|| error_at(&path, "must be a whole number, 0 or more"))
    }

    /// Returns a size in MiB. A number without a unit is in `unit` bytes.
    fn mebibytes(self, names: &[&str], unit: u64) -> Result<Option<u64>, FieldError> {
        let read = |Setting { text, path }| {
            java_bytes(&text, unit)
                .map(|bytes| bytes / MIB)
                .ok_or_else(|| error_at(&path, "must be a size such as 512m or 2g"))
        };
        self.setting(names).map(read).transpose()
    }

    /// Returns the memory that a pod requests, in MiB: the heap, and what Spark adds to it.
    fn memory(self) -> Result<u64, FieldError> {
        let heap = self.mebibytes(&["memory", "spark.*.memory"], MIB)?.unwrap_or(DEFAULT_HEAP);
        let least = self.mebibytes(&["spark.*.minMemoryOverhead"], MIB)?.unwrap_or(MIN_OVERHEAD);
        let in_proportion = ((heap as f64 * self.overhead_factor()?) as u64).max(least);
        let overhead =
            self.mebibytes(&["memoryOverhead", "spark.*.memoryOverhead"], MIB)?.unwrap_or(in_proportion);
        let is_executor = self.name == "executor";
        let has_off_heap = self
            .setting(&["spark.memory.offHeap.enabled"])
            .is_some_and(|it| it.text.eq_ignore_ascii_case("true"));
        let off_heap =
            self.mebibytes(&["spark.memory.offHeap.size"], 1)?.filter(|_| is_executor && has_off_heap);
        let python = self.mebibytes(&["spark.executor.pyspark.memory"], MIB)?;
        let python = python.filter(|_| is_executor && self.job["spec"]["type"] == "Python");
        Ok([Some(heap), Some(overhead), off_heap, python].into_iter().flatten().fold(0, u64::saturating_add))
    }

    fn overhead_factor(self) -> Result<f64, FieldError> {
        let names = [
            "spark.*.memoryOverheadFactor",
            "spark.kubernetes.memoryOverheadFactor",
            "/spec/memoryOverheadFactor",
        ];
        let Some(Setting { text, path }) = self.setting(&names) else {
            return Ok(if matches!(self.job["spec"]["type"].as_str(), Some("Python" | "R")) {
                0.4
            } else {
                0.1
            });
        };
        let factor = text.parse().ok().filter(|factor: &f64| factor.is_finite() && *factor >= 0.0);
        factor.ok_or_else(|| error_at(&path, "must be a number such as 0.1"))
    }

    /// Returns the resources of the container in which Spark runs, beyond those of its template.
    fn resources(self) -> Result<Value, FieldError> {
        let cores =
            self.setting(&["coreRequest", "spark.kubernetes.*.request.cores", "cores", "spark.*.cores"]);
        let cpu = cores.map_or_else(|| "1".into(), |cores| cores.text);
        let memory = format!("{}Mi", self.memory()?);
        let mut resources = json!({"requests": {"cpu": cpu, "memory": memory}, "limits": {"memory": memory}});
        let prefix = format!("spark.{}.resource.", self.name);
        let conf = &self.job["spec"]["sparkConf"];
        for (key, amount) in conf.as_object().into_iter().flatten() {
            let name = key.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix(".amount"));
            if let Some((name, vendor)) =
                name.and_then(|it| Some((it, conf[format!("{prefix}{it}.vendor")].as_str()?)))
            {
                set(&mut resources, &entry("/limits", &format!("{vendor}/{name}")), amount.clone());
            }
        }
        let gpu = &self.spec()["gpu"];
        if let Some((name, count)) = gpu["name"].as_str().zip(gpu["quantity"].as_u64()) {
            set(&mut resources, &entry("/limits", name), count.to_string());
        }
        Ok(resources)
    }

    /// Returns the volumes that the operator gives to the role's pods. Those that it names itself get a number here.
    fn volumes(self) -> Value {
        let application = &self.job["spec"];
        let names = |field: &str| items(&self.spec()[field]).map(|it| &it["name"]);
        let config_maps =
            names("configMaps").chain(["sparkConfigMap", "hadoopConfigMap"].map(|field| &application[field]));
        let config_maps =
            config_maps.filter(|name| is_set(name)).map(|name| ("configMap", json!({"name": name})));
        let sources = config_maps.chain(names("secrets").map(|name| ("secret", json!({"secretName": name}))));
        let mounted = sources
            .enumerate()
            .map(|(index, (kind, source))| json!({"name": format!("spark-{index}"), kind: source}));
        items(&application["volumes"]).cloned().chain(mounted).collect()
    }

    fn template(self) -> Result<Value, FieldError> {
        let (spec, application) = (self.spec(), &self.job["spec"]);
        let mut template = Some(&spec["template"]).filter(|it| it.is_object()).cloned().unwrap_or(json!({}));
        for (path, value) in [
            ("/metadata/labels", &spec["labels"]),
            ("/metadata/annotations", &spec["annotations"]),
            ("/spec/nodeSelector", &application["nodeSelector"]),
            ("/spec/nodeSelector", &spec["nodeSelector"]),
            ("/spec/affinity", &spec["affinity"]),
            ("/spec/priorityClassName", &spec["priorityClassName"]),
            ("/spec/serviceAccountName", &spec["serviceAccount"]),
        ] {
            let mut patch = json!({});
            is_set(value).then(|| set(&mut patch, path, value.clone()));
            json_patch::merge(&mut template, &patch);
        }
        let mut containers = Vec::from_iter(items(&template["spec"]["containers"]).cloned());
        let main = containers.iter().position(|it| it["name"] == container_name(self.name)).unwrap_or(0);
        containers.extend(containers.is_empty().then(|| json!({"name": container_name(self.name)})));
        json_patch::merge(&mut containers[main], &json!({"resources": self.resources()?}));
        for field in ["env", "envFrom"].into_iter().filter(|field| is_set(&spec[field])) {
            let all = Vec::from_iter(items(&containers[main][field]).chain(items(&spec[field])).cloned());
            set(&mut containers[main], &format!("/{field}"), all);
        }
        set(&mut template, "/spec/containers", containers);
        let pull_secrets =
            items(&application["imagePullSecrets"]).map(|name| json!({"name": name})).collect();
        for (list, added) in [
            ("containers", &spec["sidecars"]),
            ("initContainers", &spec["initContainers"]),
            ("tolerations", &spec["tolerations"]),
            ("volumes", &self.volumes()),
            ("imagePullSecrets", &pull_secrets),
        ] {
            let mut all = Vec::from_iter(items(&template["spec"][list]).cloned());
            all.extend(Vec::from_iter(items(added).filter(|item| !all.contains(item)).cloned()));
            (!all.is_empty()).then(|| set(&mut template, &format!("/spec/{list}"), all));
        }
        Ok(template)
    }
}

/// Reads a size as the JVM writes it, such as `512m` or `2gb`, in which each unit is 1,024 of the one before.
fn java_bytes(text: &str, default_unit: u64) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let (number, suffix) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let power = ["", "k", "m", "g", "t", "p"]
        .iter()
        .position(|unit| *unit == suffix.strip_suffix('b').unwrap_or(suffix))?;
    number.parse::<u64>().ok()?.checked_mul(if suffix.is_empty() { default_unit } else { 1 << (10 * power) })
}
