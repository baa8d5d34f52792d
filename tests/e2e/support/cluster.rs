//! An administrator's access to one API server.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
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
        "LeaderWorkerSet" => "leaderworkerset.x-k8s.io/v1",
        "Lease" => "coordination.k8s.io/v1",
        "PriorityClass" => "scheduling.k8s.io/v1",
        "RuntimeClass" => "node.k8s.io/v1",
        "QueuePolicy" | "FleetPolicy" | "ManagerLease" | "JobKind" | "UsageRecord" | "PilotPool" => {
            "roadstead.dev/v1alpha1"
        }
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

/// The path of a collection. Without a namespace it is the cluster's.
fn collection(kind: &str, namespace: &str) -> String {
    let root = if api_version(kind) == "v1" { "api" } else { "apis" };
    let scope = if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
    format!("/{root}/{}/{scope}{}", api_version(kind), plural(kind))
}

/// `key` is `namespace/name`, or a name alone.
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

/// Runs a command, and returns all that it printed: `Ok` if it succeeded.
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
            agent: Agent::config_builder()
                .proxy(None)
                .http_status_as_error(false)
                .tls_config(tls.build())
                .build()
                .into(),
        }
    }

    pub fn through(&self, relay: &Relay) -> Self {
        self.through_kubeconfig("relayed-kubeconfig", &relay.kubeconfig)
    }

    /// Its kubeconfig, with other credentials.
    pub fn kubeconfig_for(&self, user: Value) -> String {
        let mut config: Value = serde_json::from_slice(&std::fs::read(&self.kubeconfig).unwrap()).unwrap();
        config["users"][0]["user"] = user;
        config.to_string()
    }

    /// The access that another kubeconfig gives. It is kept under this `name`.
    pub fn through_kubeconfig(&self, name: &str, kubeconfig: &str) -> Self {
        let path = self.kubeconfig.with_file_name(name);
        std::fs::write(&path, kubeconfig).unwrap();
        Self::new(&self.name, &path, &self.kubectl)
    }

    /// The reply, or the message of a refusal.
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

    /// Null if it does not exist.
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

    pub fn try_create_with(&self, object: &Value, query: &str) -> Result<Value, String> {
        let kind = text(&object["kind"]);
        let path = collection(kind, text(&object["metadata"]["namespace"])) + query;
        self.call(
            "POST",
            &path,
            "application/json",
            &with(object.clone(), json!({"apiVersion": api_version(kind)})),
        )
    }

    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        self.try_create(object).unwrap()
    }

    #[track_caller]
    pub fn create_all(&self, objects: impl IntoIterator<Item = Value>) {
        objects.into_iter().for_each(|object| drop(self.create(&object)));
    }

    /// A merge patch. `key` may end in `/status` if it has a namespace.
    pub fn try_patch(&self, kind: &str, key: &str, patch: Value) -> Result<Value, String> {
        self.call("PATCH", &path(kind, key), "application/merge-patch+json", &patch)
    }

    #[track_caller]
    pub fn patch(&self, kind: &str, key: &str, patch: Value) {
        self.try_patch(kind, key, patch).unwrap();
    }

    /// Plays the controller of an AdmissionCheck that is working.
    pub fn activate_check(&self, name: &str) {
        let active = json!({
            "type": "Active",
            "status": "True",
            "reason": "Test",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let path = format!("{}/status", path("AdmissionCheck", name));
        self.call(
            "PATCH",
            &path,
            "application/merge-patch+json",
            &json!({"status": {"conditions": [active]}}),
        )
        .unwrap();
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

    pub fn roadstead(&self, arguments: &str) -> Result<String, String> {
        printed(&mut self.command(ROADSTEAD, arguments), "")
    }

    /// Waits until a command fails with `part`. The controller answers from its watches, which may be behind what a
    /// test has read from an API server.
    #[track_caller]
    pub fn until_refused(&self, arguments: &str, part: &str) {
        until(|| self.roadstead(arguments).err(), |error| error.as_ref().is_some_and(|it| it.contains(part)));
    }

    /// Each command, and what it prints.
    pub fn transcript(&self, commands: &[impl AsRef<str>]) -> String {
        let each = commands.iter().map(AsRef::as_ref).map(|arguments| {
            let (Ok(printed) | Err(printed)) = self.roadstead(arguments);
            format!("$ roadstead {arguments}\n{printed}")
        });
        each.collect::<Vec<_>>().join("\n")
    }

    pub fn raw(&self, path: &str) -> Result<Value, String> {
        self.call("GET", path, "application/json", &Value::Null)
    }

    /// The access of a new service account that has these ClusterRoles in its own namespace, and nothing
    /// else.
    pub fn tenant(&self, namespace: &str, name: &str, roles: &[&str]) -> Self {
        let run =
            |arguments: String| self.kubectl(&format!("-n {namespace} create {arguments}"), "").unwrap();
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
