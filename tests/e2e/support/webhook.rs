//! Third-party admission webhooks, served on loopback for one team's namespace.

use axum::Json;
use axum::routing::post;
use axum_server::tls_rustls::RustlsConfig;
use rustls::pki_types::PrivateKeyDer;

use super::*;

pub struct Webhook<'a> {
    cluster: &'a Cluster,
    name: String,
    _runtime: tokio::runtime::Runtime,
}

impl<'a> Webhook<'a> {
    /// Starts a mutating webhook that calls `edit` on each new pod and Job, and waits until the webhook is in force.
    /// The webhook configuration is named `PREFIX-TEAM`.
    pub fn start(team: &Team<'a>, prefix: &str, edit: fn(&mut Value)) -> Self {
        let certified = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let key = PrivateKeyDer::try_from(certified.signing_key.serialize_der()).unwrap();
        let tls = rustls::ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|it| {
                it.with_no_client_auth().with_single_cert(vec![certified.cert.der().clone()], key)
            });
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("https://{}/", listener.local_addr().unwrap());
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let routes =
            axum::Router::new().route("/", post(async move |Json(review)| Json(answer(review, edit))));
        runtime.spawn(async move {
            let server =
                axum_server::from_tcp_rustls(listener, RustlsConfig::from_config(tls.unwrap().into()));
            server.unwrap().serve(routes.into_make_service()).await
        });
        let name = format!("{prefix}-{}", team.name);
        let hook = json!({
            "name": "policy.example.org",
            "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(certified.cert.pem())},
            "rules": [{"operations": ["CREATE"], "apiGroups": ["", "batch"], "apiVersions": ["v1"], "resources": ["pods", "jobs", "configmaps"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team.name}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        });
        team.cluster.create(&object_with("MutatingWebhookConfiguration", &name, json!({"webhooks": [hook]})));
        let probe = object("ConfigMap", &team.key("probe"), Value::Null);
        until(|| team.cluster.dry_run(&probe), |it| it.as_ref().is_ok_and(|it| it["data"].is_object()))
            .unwrap();
        Self { cluster: team.cluster, name, _runtime: runtime }
    }
}

fn answer(review: Value, edit: fn(&mut Value)) -> Value {
    let before = &review["request"]["object"];
    let mut after = before.clone();
    if before["kind"] == "ConfigMap" {
        after["data"] = json!({"seen": "true"})
    } else {
        edit(&mut after)
    }
    let patch = BASE64_STANDARD.encode(json_patch::diff(before, &after).to_string());
    let response =
        json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

impl Drop for Webhook<'_> {
    fn drop(&mut self) {
        self.cluster.delete("MutatingWebhookConfiguration", &self.name);
    }
}

/// A validating webhook for one team's Jobs, to which every call fails.
pub struct BrokenWebhook<'a> {
    cluster: &'a Cluster,
    name: &'static str,
    _listener: Option<std::net::TcpListener>,
}

impl<'a> BrokenWebhook<'a> {
    /// Registers the webhook, and waits until it is in force. With `hangs`, it accepts connections and never answers.
    pub fn start(team: &Team<'a>, hangs: bool) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = if hangs { listener.local_addr().unwrap().port() } else { 1 };
        let hook = json!({
            "name": "policy.example.org",
            "clientConfig": {"url": format!("https://127.0.0.1:{port}/")},
            "rules": [{"operations": ["CREATE", "UPDATE"], "apiGroups": ["batch"], "apiVersions": ["v1"], "resources": ["jobs"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team.name}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        });
        let configuration = object("ValidatingWebhookConfiguration", team.name, Value::Null);
        team.cluster.create(&with(configuration, json!({"webhooks": [hook]})));
        let probe = with(job(&team.key("probe"), "", 1), unlabelled());
        until_eq(|| team.cluster.dry_run(&probe).is_err(), true);
        Self { cluster: team.cluster, name: team.name, _listener: hangs.then_some(listener) }
    }
}

impl Drop for BrokenWebhook<'_> {
    fn drop(&mut self) {
        self.cluster.delete("ValidatingWebhookConfiguration", self.name);
    }
}
