//! The CRDs of other projects' kinds, and the manual's examples of them.

use std::sync::LazyLock;

use super::*;

/// Other projects' kinds, each with its `apiVersion`.
pub const OTHER_KINDS: [(&str, &str); 20] = [
    ("RayJob", "ray.io/v1"),
    ("RayCluster", "ray.io/v1"),
    ("RayService", "ray.io/v1"),
    ("JobSet", "jobset.x-k8s.io/v1alpha2"),
    ("PyTorchJob", "kubeflow.org/v1"),
    ("TFJob", "kubeflow.org/v1"),
    ("XGBoostJob", "kubeflow.org/v1"),
    ("PaddleJob", "kubeflow.org/v1"),
    ("JAXJob", "kubeflow.org/v1"),
    ("MPIJob", "kubeflow.org/v2beta1"),
    ("TrainJob", "trainer.kubeflow.org/v1alpha1"),
    ("AppWrapper", "workload.codeflare.dev/v1beta2"),
    ("SparkApplication", "sparkoperator.k8s.io/v1beta2"),
    ("LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1"),
    ("TrainingRuntime", "trainer.kubeflow.org/v1alpha1"),
    ("ClusterTrainingRuntime", "trainer.kubeflow.org/v1alpha1"),
    ("ProvisioningRequest", "autoscaling.x-k8s.io/v1"),
    ("Simulation", "example.org/v1"),
    ("Sweep", "example.org/v1"),
    ("Render", "example.org/v1"),
];

/// Returns a CRD that accepts any fields.
pub fn definition(kind: &str) -> Value {
    let (group, version) = api_version(kind).split_once('/').unwrap();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": group,
        "names": {"kind": kind, "plural": plural(kind)},
        "scope": if kind == "ClusterTrainingRuntime" { "Cluster" } else { "Namespaced" },
        "versions": [{
            "name": version,
            "served": true,
            "storage": true,
            "subresources": {"status": {}},
            "schema": schema,
        }],
    });
    // The API server asks for this annotation in groups that end in k8s.io.
    let approval = annotations(json!({"api-approved.kubernetes.io": "unapproved, only for tests"}));
    with(object("CustomResourceDefinition", &format!("{}.{group}", plural(kind)), spec), approval)
}

impl Cluster {
    pub fn define(&self, definition: &Value) {
        let name = self.create(definition)["metadata"]["name"].clone();
        self.until_established(text(&name));
    }

    fn until_established(&self, name: &str) {
        until(
            || state(&self.get("CustomResourceDefinition", name), "Established"),
            |it| it.starts_with("True"),
        );
    }

    /// Installs a kind's CRD: the operator's own, if the folder `OPERATOR_CRDS` has it as `GROUP_PLURAL.yaml`.
    pub fn install(&self, kind: &str) {
        let (group, _) = api_version(kind).split_once('/').unwrap();
        let (name, folder) = (format!("{}.{group}", plural(kind)), std::env::var("OPERATOR_CRDS"));
        let real = folder.map(|folder| format!("{folder}/{group}_{}.yaml", plural(kind)));
        match real.ok().filter(|file| std::path::Path::new(file).exists()) {
            Some(file) => {
                self.kubectl_ok(&format!("apply --server-side --force-conflicts -f {file}"));
                eprintln!("{} has {file}", self.name);
                self.until_established(&name);
            }
            // The sandbox installs these.
            None if ["RayJob", "RayCluster"].contains(&kind) => {}
            None => self.define(&definition(kind)),
        }
    }

    /// Waits until the webhook suspends or marks `job` in a dry run, and returns the mutated job.
    pub fn until_intercepted(&self, job: &Value) -> Value {
        let dry_run = || self.dry_run(job).unwrap_or_default();
        let is_changed = |stored: &Value| {
            let label = &stored["metadata"]["labels"];
            let suspended = ["suspend", "paused"].iter().any(|field| stored["spec"][field] == true);
            suspended || label["kueue.x-k8s.io/managed"] == "true"
        };
        until(dry_run, is_changed)
    }
}

/// Returns the shared sandbox, after installing every kind that the manual has an example of.
pub fn fleet_with_kinds() -> &'static Sandbox {
    static INSTALLED: LazyLock<()> = LazyLock::new(|| {
        let clusters = || fleet().workers.iter().chain([&fleet().manager]);
        let kept_for_later = ["JAXJob", "ProvisioningRequest", "Simulation", "Sweep", "Render"];
        for cluster in clusters() {
            let kinds = OTHER_KINDS.iter().filter(|(kind, _)| !kept_for_later.contains(kind));
            kinds.for_each(|(kind, _)| cluster.install(kind));
            cluster.create_all(example("Example"));
        }
        let rule = json!({
            "apiGroups": ["example.org"],
            "resources": ["*"],
            "verbs": ["create", "delete", "list", "watch"],
        });
        let role = object_with("ClusterRole", "examples", json!({"rules": [rule]}));
        for worker in &fleet().workers {
            worker.create(&role);
            worker.kubectl_ok(
                "create clusterrolebinding examples --clusterrole=examples --user=roadstead:manager",
            );
        }
        let probe = with(example("Simulation").remove(0), json!({"metadata": {"namespace": "default"}}));
        clusters().for_each(|cluster| drop(cluster.until_intercepted(&probe)));
    });
    LazyLock::force(&INSTALLED);
    fleet()
}

/// Returns the manifests in the first YAML block under a heading of the manual.
pub fn example(heading: &str) -> Vec<Value> {
    let pages = concat!(
        include_str!("../../../site/src/submitting.md"),
        include_str!("../../../site/src/custom-kinds.md")
    );
    let section = pages.split_once(&format!("\n## {heading}\n")).unwrap().1;
    serde_saphyr::from_multiple(section.split_once("```yaml").unwrap().1.split_once("```").unwrap().0)
        .unwrap()
}

/// Calls `visit` with each pod or pod template in a manifest.
pub fn each_template(manifest: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match manifest {
        _ if manifest["spec"]["containers"].is_array() => visit(manifest),
        Value::Array(items) => items.iter_mut().for_each(|item| each_template(item, visit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| each_template(field, visit)),
        _ => {}
    }
}

impl Team<'_> {
    /// Returns the manual's example, moved to this team's namespace and queue. Its pods run until the test ends them.
    pub fn example(&self, heading: &str) -> Vec<Value> {
        let adapt = |manifest: Value| {
            let mut manifest: Value = manifest.to_string().replace("research", self.name).parse().unwrap();
            let endless = json!({"metadata": {"annotations": {RUN_SECONDS: "9999"}}});
            each_template(&mut manifest, &mut |template| json_patch::merge(template, &endless));
            with(manifest, json!({"metadata": {"namespace": self.name}}))
        };
        example(heading).into_iter().map(adapt).collect()
    }
}
