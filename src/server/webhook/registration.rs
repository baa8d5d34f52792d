//! Tells the API server which requests to send to the webhooks.
//!
//! They fail closed, so they are shown only what asks to be queued, and only changes that matter to them.
//! With the controller down, everything else in the cluster works, and queued jobs can still be deleted.

use std::net::SocketAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roadstead_api::keys;
use serde_json::{Value, json};

use super::{MUTATE, VALIDATE, objects};
use crate::admission::STATUS_MANAGER;
use crate::cluster::{ApiError, Client, Kind, MANAGER};
use crate::jobs::JobKind;

const NAME: &str = "roadstead";

/// How the API server reaches the webhooks.
pub enum Endpoint {
    Address(SocketAddr),
    Service { namespace: String, name: String, port: u16 },
}

pub struct Registration {
    pub endpoint: Endpoint,
    /// The certificate authority, as PEM.
    pub authority: String,
    /// The controller's own user name.
    pub user: String,
    pub kinds: Vec<&'static dyn JobKind>,
    pub exempt_namespaces: Vec<String>,
}

impl Registration {
    pub async fn apply(&self, client: &Client) -> Result<(), ApiError> {
        let for_jobs = |path| self.kinds.iter().map(move |kind| self.for_jobs(path, *kind));
        let mutating: Vec<_> = for_jobs(MUTATE).chain([self.for_quantities()]).collect();
        let validating: Vec<_> =
            for_jobs(VALIDATE).chain([self.for_specs(), self.for_workload_status()]).collect();
        client
            .apply(Kind::MUTATING_WEBHOOKS, json!({"metadata": {"name": NAME}, "webhooks": mutating}))
            .await?;
        client
            .apply(Kind::VALIDATING_WEBHOOKS, json!({"metadata": {"name": NAME}, "webhooks": validating}))
            .await
    }

    /// The API server takes up each registration in its own time. Dry runs show when it has taken up both.
    pub async fn confirm(&self, client: &Client) -> Result<(), String> {
        let fraction =
            json!({"metadata": {"generateName": "probe-"}, "spec": {"fairSharing": {"weight": 0.5}}});
        match client.dry_run(Kind::COHORT, fraction).await {
            // The schema refuses it unless it has been mutated. Any other refusal is the cluster's own
            // policy.
            Err(error) if error.code().is_none_or(|code| code == 422) => return Err(error.to_string()),
            _ => {}
        }
        let sourceless = json!({"metadata": {"generateName": "probe-"}, "spec": {"clusterSource": {}}});
        match client.dry_run(Kind::WORKER, sourceless).await {
            Err(error) if error.to_string().contains("spec.clusterSource") => Ok(()),
            Err(error) => Err(error.to_string()),
            Ok(_) => Err("the validating webhook is not called yet".into()),
        }
    }

    fn for_jobs(&self, path: &str, kind: &dyn JobKind) -> Value {
        let kind = kind.kind();
        let changed = differs(&["spec", "metadata.?labels", "metadata.?annotations"]);
        let mut hook = self.hook(kind.plural, path, rule(kind, &[kind.plural]), &changed);
        let outside = json!({
            "key": "kubernetes.io/metadata.name",
            "operator": "NotIn",
            "values": self.exempt_namespaces,
        });
        let selectors = json!({
            "objectSelector": {"matchExpressions": [{"key": keys::QUEUE_NAME, "operator": "Exists"}]},
            "namespaceSelector": {"matchExpressions": [outside]},
        });
        json_patch::merge(&mut hook, &selectors);
        hook
    }

    fn for_quantities(&self) -> Value {
        let plurals = objects::WITH_QUANTITIES.map(|kind| kind.plural);
        self.hook("quantities", MUTATE, rule(Kind::COHORT, &plurals), &differs(&["spec"]))
    }

    fn for_specs(&self) -> Value {
        let plurals = objects::CHECKS.map(|(kind, _)| kind.plural);
        self.hook("specs", VALIDATE, rule(Kind::WORKLOAD, &plurals), &differs(&["spec"]))
    }

    fn for_workload_status(&self) -> Value {
        let guarded =
            differs(&["?status.?admission", "?status.?clusterName", "?status.?nominatedClusterNames"]);
        self.hook("statuses", VALIDATE, rule(Kind::WORKLOAD, &["workloads/status"]), &guarded)
    }

    /// A CEL test for the controller's own writes. The field manager tells them from those of a person who
    /// shares its account. Its dry runs do not count, since they are how it tries the webhooks.
    fn is_ours(&self) -> String {
        // JSON strings and lists are CEL too.
        let (user, managers) = (json!(self.user), json!([MANAGER, STATUS_MANAGER]));
        format!(
            "request.userInfo.username == {user} && !request.dryRun && \
             has(request.options.fieldManager) && request.options.fieldManager in {managers}"
        )
    }

    fn hook(&self, name: &str, path: &str, rule: Value, matters: &str) -> Value {
        let authority = BASE64_STANDARD.encode(&self.authority);
        let target = match &self.endpoint {
            Endpoint::Address(address) => {
                json!({"caBundle": authority, "url": format!("https://{address}{path}")})
            }
            Endpoint::Service { namespace, name, port } => {
                json!({
                    "caBundle": authority,
                    "service": {"namespace": namespace, "name": name, "port": port, "path": path},
                })
            }
        };
        json!({
            "name": format!("{name}.roadstead.dev"),
            "clientConfig": target,
            "rules": [rule],
            "matchConditions": [{
                "name": "matters",
                "expression": format!("!({}) && ({matters})", self.is_ours()),
            }],
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        })
    }
}

fn rule(kind: Kind, resources: &[&str]) -> Value {
    json!({
        "operations": ["CREATE", "UPDATE"],
        "apiGroups": [kind.group()],
        "apiVersions": [kind.version()],
        "resources": resources,
    })
}

/// A CEL test for a new object, or a change to one of these fields.
fn differs(fields: &[&str]) -> String {
    let changes = fields.iter().map(|field| format!(" || object.{field} != oldObject.{field}"));
    changes.fold("oldObject == null".into(), |test, change| test + &change)
}
