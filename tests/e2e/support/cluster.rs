//! A client for one API server: REST calls, kubectl and `roadstead` commands. An object's `key` is `namespace/name`,
//! or only the name for a cluster-scoped object.

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Stdio};

use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig, TlsConfigBuilder};

use super::*;

pub struct Cluster {
    pub name: String,
    pub kubeconfig: PathBuf,
    pub server: String,
    pub kubectl: PathBuf,
    pub token: String,
    agent: Agent,
}

pub fn api_version(kind: &str) -> &'static str {
    match kind {
        "Namespace" | "Pod" | "Event" | "Secret" | "Node" | "Service" | "ServiceAccount" | "LimitRange" => {
            "v1"
        }
        "ConfigMap" | "PersistentVolumeClaim" | "PodTemplate" => "v1",
        "Job" | "CronJob" => "batch/v1",
        "DaemonSet" | "Deployment" | "ReplicaSet" | "StatefulSet" => "apps/v1",
        "ClusterRole" => "rbac.authorization.k8s.io/v1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "APIService" => "apiregistration.k8s.io/v1",
        "ClusterProfile" => "multicluster.x-k8s.io/v1alpha1",
        "Lease" => "coordination.k8s.io/v1",
        "PriorityClass" => "scheduling.k8s.io/v1",
        "DeviceClass" | "ResourceClaim" | "ResourceClaimTemplate" | "ResourceSlice" => "resource.k8s.io/v1",
        "RuntimeClass" => "node.k8s.io/v1",
        "QueuePolicy" | "FleetPolicy" | "ManagerLease" | "JobKind" | "UsageRecord" | "PilotPool"
        | "Budget" | "Reservation" => "roadstead.dev/v1alpha1",
        _ if kind.starts_with("Validating") || kind.starts_with("Mutating") => {
            "admissionregistration.k8s.io/v1"
        }
        _ => OTHER_KINDS
            .iter()
            .find(|(other, _)| *other == kind)
            .map_or("kueue.x-k8s.io/v1beta2", |(_, it)| it),
    }
}

pub fn plural(kind: &str) -> String {
    format!("{}s", kind.to_lowercase()).replace("sss", "sses").replace("cys", "cies").replace("gys", "gies")
}

/// Returns the URL path of a collection. An empty `namespace` means the whole cluster.
fn collection(kind: &str, namespace: &str) -> String {
    let root = if api_version(kind) == "v1" { "api" } else { "apis" };
    let scope = if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
    format!("/{root}/{}/{scope}{}", api_version(kind), plural(kind))
}

/// Returns the URL path of an object.
fn path(kind: &str, key: &str) -> String {
    let (namespace, name) = key.split_once('/').unwrap_or(("", key));
    format!("{}/{name}", collection(kind, namespace))
}

#[expect(deprecated, reason = "ring is the provider that the program uses")]
pub fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub fn tls() -> TlsConfigBuilder {
    TlsConfig::builder().unversioned_rustls_crypto_provider(provider())
}

/// Runs a command, and returns its stdout and stderr: in `Ok` if the command succeeded.
pub fn printed(command: &mut Command, input: &str) -> Result<String, String> {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(printed) } else { Err(printed) }
}

impl Cluster {
    pub fn new(name: &str, kubeconfig: &Path, kubectl: &Path) -> Self {
        let config: Value = serde_json::from_slice(&std::fs::read(kubeconfig).unwrap()).unwrap();
        let cluster = &config["clusters"][0]["cluster"];
        let authority = BASE64_STANDARD.decode(text(&cluster["certificate-authority-data"])).unwrap();
        let tls = tls().root_certs(RootCerts::new_with_certs(&[Certificate::from_pem(&authority).unwrap()]));
        Self {
            name: name.into(),
            kubeconfig: kubeconfig.into(),
            server: text(&cluster["server"]).into(),
            kubectl: kubectl.into(),
            token: text(&config["users"][0]["user"]["token"]).into(),
            agent: agent_with(tls),
        }
    }

    pub fn read_kubeconfig(&self) -> String {
        std::fs::read_to_string(&self.kubeconfig).unwrap()
    }

    pub fn through(&self, relay: &Relay) -> Self {
        self.through_kubeconfig("relayed-kubeconfig", &relay.kubeconfig)
    }

    /// Returns this cluster's kubeconfig with the credentials replaced by `user`.
    pub fn kubeconfig_for(&self, user: Value) -> String {
        let mut config: Value = self.read_kubeconfig().parse().unwrap();
        config["users"][0]["user"] = user;
        config.to_string()
    }

    /// Saves `kubeconfig` in a file called `name`, and returns a client that uses it.
    pub fn through_kubeconfig(&self, name: &str, kubeconfig: &str) -> Self {
        let path = self.kubeconfig.with_file_name(name);
        std::fs::write(&path, kubeconfig).unwrap();
        Self::new(&self.name, &path, &self.kubectl)
    }

    /// Returns the response body, or the API server's error message.
    fn call(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Result<Value, String> {
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.server))
            .header("Authorization", format!("Bearer {}", self.token))
            .header("Content-Type", content_type)
            .body(if body.is_null() { String::new() } else { body.to_string() });
        let mut reply = self.agent.run(request.unwrap()).unwrap();
        let json: Value = serde_json::from_reader(reply.body_mut().as_reader()).unwrap_or_default();
        if reply.status().is_success() { Ok(json) } else { Err(text(&json["message"]).into()) }
    }

    /// Returns an object, or null if it does not exist.
    pub fn get(&self, kind: &str, key: &str) -> Value {
        match self.call("GET", &path(kind, key), "application/json", &Value::Null) {
            Err(message) if message.ends_with("not found") => Value::Null,
            reply => reply.unwrap(),
        }
    }

    pub fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        let list = self.call("GET", &collection(kind, namespace), "application/json", &Value::Null).unwrap();
        list["items"].as_array().cloned().unwrap_or_default()
    }

    pub fn try_create(&self, object: &Value) -> Result<Value, String> {
        self.try_create_with(object, "")
    }

    /// Returns the object as the API server would store it, and stores nothing.
    pub fn dry_run(&self, object: &Value) -> Result<Value, String> {
        self.try_create_with(object, "?dryRun=All")
    }

    fn try_create_with(&self, object: &Value, query: &str) -> Result<Value, String> {
        let kind = text(&object["kind"]);
        let path = collection(kind, text(&object["metadata"]["namespace"])) + query;
        self.call("POST", &path, "application/json", &versioned(object.clone()))
    }

    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        self.try_create(object).unwrap()
    }

    /// Creates an object that has only a name and a spec.
    #[track_caller]
    pub fn add(&self, kind: &str, key: &str, spec: Value) -> Value {
        self.create(&object(kind, key, spec))
    }

    #[track_caller]
    pub fn create_all(&self, objects: impl IntoIterator<Item = Value>) {
        objects.into_iter().for_each(|object| drop(self.create(&object)));
    }

    /// Sends a merge patch. For a subresource, `key` is `namespace/name/status`, or `/name/status` with no namespace.
    pub fn try_patch(&self, kind: &str, key: &str, patch: Value) -> Result<Value, String> {
        self.call("PATCH", &path(kind, key), "application/merge-patch+json", &patch)
    }

    #[track_caller]
    pub fn patch(&self, kind: &str, key: &str, patch: Value) {
        self.try_patch(kind, key, patch).unwrap();
    }

    /// Marks an AdmissionCheck as active, as its controller would.
    pub fn activate_check(&self, name: &str) {
        let active = json!({
            "type": "Active",
            "status": "True",
            "reason": "Test",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        self.patch("AdmissionCheck", &format!("/{name}/status"), json!({"status": {"conditions": [active]}}));
    }

    #[track_caller]
    pub fn delete(&self, kind: &str, key: &str) {
        self.try_delete(kind, key, "Background").unwrap();
    }

    pub fn try_delete(&self, kind: &str, key: &str, propagation: &str) -> Result<Value, String> {
        self.call("DELETE", &path(kind, key), "application/json", &json!({"propagationPolicy": propagation}))
    }

    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).env("KUBECONFIG", &self.kubeconfig);
        command.env("KUBECACHEDIR", self.kubeconfig.with_file_name("cache"));
        command
    }

    pub fn kubectl(&self, arguments: &str, input: &str) -> Result<String, String> {
        printed(&mut self.command(&self.kubectl, arguments), input)
    }

    /// Runs kubectl with no input, and returns its output. Panics if kubectl fails.
    #[track_caller]
    pub fn kubectl_ok(&self, arguments: &str) -> String {
        self.kubectl(arguments, "").unwrap()
    }

    pub fn roadstead(&self, arguments: &str) -> Result<String, String> {
        printed(&mut self.command(ROADSTEAD, arguments), "")
    }

    /// Waits until a `roadstead` command fails with `part`. The controller answers from its watches, which may lag
    /// behind what the test has read from the API server.
    #[track_caller]
    pub fn until_refused(&self, arguments: &str, part: &str) {
        until(|| self.roadstead(arguments).err(), |error| error.as_ref().is_some_and(|it| it.contains(part)));
    }

    /// Runs `roadstead` commands, and returns each command followed by its output.
    pub fn transcript(&self, commands: &[impl AsRef<str>]) -> String {
        let each = commands.iter().map(AsRef::as_ref).map(|arguments| {
            let (Ok(printed) | Err(printed)) = self.roadstead(arguments);
            format!("$ roadstead {arguments}\n{printed}")
        });
        each.collect::<Vec<_>>().join("\n")
    }

    /// Waits until a condition of an object is `wanted`, given as `Status/Reason`.
    #[track_caller]
    pub fn until_condition(&self, kind: &str, key: &str, type_: &str, wanted: &str) {
        until_eq(|| state(&self.get(kind, key), type_), wanted);
    }

    /// Waits until the controller has reconciled this generation of an object.
    #[track_caller]
    pub fn until_observed(&self, kind: &str, key: &str, generation: i32) {
        until_eq(|| condition(&self.get(kind, key), "Active")["observedGeneration"].clone(), generation);
    }

    /// Returns the output of `roadstead doctor`, whether or not it finds problems.
    pub fn doctor(&self) -> String {
        self.roadstead("doctor").unwrap_or_else(|output| output)
    }

    pub fn raw(&self, path: &str) -> Result<Value, String> {
        self.call("GET", path, "application/json", &Value::Null)
    }

    /// Returns a client for a new service account, which has these ClusterRoles in its own namespace only.
    pub fn tenant(&self, namespace: &str, name: &str, roles: &[&str]) -> Self {
        let run = |arguments: String| self.kubectl_ok(&format!("-n {namespace} create {arguments}"));
        run(format!("serviceaccount {name}"));
        for role in roles {
            run(format!(
                "rolebinding {name}-{role} --clusterrole={role} --serviceaccount={namespace}:{name}"
            ));
        }
        let config = self.kubeconfig_for(json!({"token": run(format!("token {name}")).trim()}));
        let mut config: Value = serde_json::from_str(&config).unwrap();
        config["contexts"][0]["context"]["namespace"] = json!(namespace);
        self.through_kubeconfig(&format!("{namespace}-{name}"), &config.to_string())
    }
}
