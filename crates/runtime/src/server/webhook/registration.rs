//! Tells the API server which requests to send to the webhooks.
//!
//! Nearly all fail closed, so they are shown only what asks to be queued, and only changes that matter to them.
//! With the controller down, everything else in the cluster works, and queued jobs can still be deleted.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roadstead_api::keys;
use roadstead_api::kueue::condition::{ADMITTED, FINISHED, QUOTA_RESERVED};
use roadstead_client::certificate::Certificate;
use roadstead_client::{Client, MANAGER};
use roadstead_controller::jobs::Scope;
use roadstead_controller::workloads::STATUS_MANAGER;
use roadstead_model::cluster::Kind;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::cel::{self, annotation, differs};
use super::job_hooks::JobHooks;
use super::{CONVERT, MUTATE, VALIDATE, objects};

/// Those named `roadstead` are for our own kinds. The others are for jobs, and change as kinds and default queues
/// come and go.
pub const CONFIGURATIONS: [(Kind, &str); 4] = [
    (Kind::MUTATING_WEBHOOKS, "roadstead"),
    (Kind::VALIDATING_WEBHOOKS, "roadstead"),
    (Kind::MUTATING_WEBHOOKS, LAST_CONFIGURATION),
    (Kind::VALIDATING_WEBHOOKS, "roadstead-jobs"),
];
/// An API server calls mutating webhooks in the order of their configurations' names, and never comes back to one
/// whose selector did not match. So ours has to be last, to see the queue labels and requests that others add.
pub const LAST_CONFIGURATION: &str = "zzzzzzzzzzzz-roadstead-jobs";
/// What a cluster may still have stored in place of that.
pub const RENAMED_CONFIGURATION: (Kind, &str) = (Kind::MUTATING_WEBHOOKS, "roadstead-jobs");
pub(super) const CHANGES: &[&str] = &["CREATE", "UPDATE"];

/// How the API server reaches the webhooks.
#[derive(Clone)]
pub enum Endpoint {
    Address(SocketAddr),
    Service { namespace: String, name: String, port: u16 },
}

#[derive(Clone)]
pub struct Registration {
    pub endpoint: Endpoint,
    pub certificates: watch::Receiver<Certificate>,
    /// The controller's own user name.
    pub user: String,
}

impl Registration {
    /// The configurations for our own kinds.
    pub fn for_ours(&self) -> [(Kind, Value); 2] {
        let validating = vec![self.for_specs(), self.for_workload_status()];
        let mutating = vec![self.for_quantities(), self.for_old_workloads()];
        [configuration(CONFIGURATIONS[0], mutating), configuration(CONFIGURATIONS[1], validating)]
    }

    /// The `spec.conversion` of a CRD.
    pub fn for_conversion(&self) -> Value {
        let webhook = json!({"clientConfig": self.target(CONVERT), "conversionReviewVersions": ["v1"]});
        json!({"strategy": "Webhook", "webhook": webhook})
    }

    /// The API server takes up each registration in its own time. Dry runs show when it has taken up both
    /// of `for_ours`, and so any that were made before them.
    pub async fn confirm(client: &Client) -> Result<(), String> {
        let fraction =
            json!({"metadata": {"generateName": "probe-"}, "spec": {"fairSharing": {"weight": 0.5}}});
        match client.dry_run(Kind::COHORT, fraction).await {
            // The schema refuses it unless it has been mutated. Any other refusal is the cluster's own
            // policy.
            Err(error) if error.code().is_none_or(|code| code == 422) => return Err(error.to_string()),
            _ => {}
        }
        let sourceless = json!({"metadata": {"generateName": "probe-"}, "spec": {"clusterSource": {}}});
        match client.dry_run(Kind::MULTIKUEUE_CLUSTER, sourceless).await {
            Err(error) if error.to_string().contains("spec.clusterSource") => Ok(()),
            Err(error) => Err(error.to_string()),
            Ok(_) => Err("the validating webhook is not called yet".into()),
        }
    }

    /// `defaults` are the namespaces that have a default queue, or are about to.
    pub fn for_jobs(&self, scope: &Scope, defaults: &BTreeSet<&String>) -> [(Kind, Value); 2] {
        let hooks = JobHooks { registration: self, scope, defaults };
        [
            configuration(CONFIGURATIONS[2], hooks.mutating()),
            configuration(CONFIGURATIONS[3], hooks.validating()),
        ]
    }

    fn for_quantities(&self) -> Value {
        let plurals = objects::MUTATED.map(|kind| kind.plural);
        self.hook("quantities", MUTATE, vec![rule(Kind::COHORT, &plurals, CHANGES)], &differs(&["spec"]))
    }

    /// Unlike a conversion webhook, it costs the writes of the present version nothing.
    fn for_old_workloads(&self) -> Value {
        let mut rule = rule(Kind::WORKLOAD, &["workloads", "workloads/status"], CHANGES);
        rule["apiVersions"] = json!(["v1beta1"]);
        let mut hook = self.hook("old-workloads", MUTATE, vec![rule], "true");
        hook["matchPolicy"] = "Exact".into();
        hook
    }

    fn for_specs(&self) -> Value {
        let rules = objects::CHECKS.map(|(kind, _)| rule(kind, &[kind.plural], CHANGES));
        // Some of a pool's labels and annotations are for its Jobs.
        let of_pool = differs(&["metadata.?labels", "metadata.?annotations"]);
        let is_pool = format!("request.resource.resource == '{}'", Kind::PILOT_POOL.plural);
        self.hook(
            "specs",
            VALIDATE,
            rules.into(),
            &format!(
                "{} || {is_pool} && ({of_pool})",
                differs(&["spec", &annotation(keys::ADMISSION_GATED_BY), &annotation(keys::PRIORITY_BOOST)])
            ),
        )
    }

    fn for_workload_status(&self) -> Value {
        let fields =
            ["admission", "admissionChecks", "clusterName", "nominatedClusterNames", "reclaimablePods"];
        let holds = |object: &str, type_: &str| {
            format!(
                "{object}.?status.?conditions.orValue([]).exists(c, c.type == '{type_}' && c.status == 'True')"
            )
        };
        let only_in = |one, other, type_| format!("{} && !{}", holds(one, type_), holds(other, type_));
        let tests = [
            differs(&fields.map(|field| format!("?status.?{field}"))),
            only_in("object", "oldObject", QUOTA_RESERVED),
            only_in("object", "oldObject", ADMITTED),
            only_in("oldObject", "object", FINISHED),
            cel::has_odd_condition(),
        ];
        let guarded = tests.join(" || ");
        self.hook("statuses", VALIDATE, vec![rule(Kind::WORKLOAD, &["workloads/status"], CHANGES)], &guarded)
    }

    /// A CEL test for the controller's own writes. The field manager tells them from those of a person who
    /// shares its account. Its dry runs of a creation do not count, since they are how it tries the webhooks.
    fn is_ours(&self) -> String {
        let (user, managers) = (json!(self.user), json!([MANAGER, STATUS_MANAGER]));
        format!(
            "request.userInfo.username == {user} && !(request.dryRun && request.operation == 'CREATE') && \
             has(request.options.fieldManager) && request.options.fieldManager in {managers}"
        )
    }

    fn target(&self, path: &str) -> Value {
        let authority = BASE64_STANDARD.encode(&self.certificates.borrow().authority);
        match &self.endpoint {
            Endpoint::Address(address) => {
                json!({"caBundle": authority, "url": format!("https://{address}{path}")})
            }
            Endpoint::Service { namespace, name, port } => {
                let name = if path == CONVERT { conversion_service(name) } else { name.clone() };
                json!({
                    "caBundle": authority,
                    "service": {"namespace": namespace, "name": name, "port": port, "path": path},
                })
            }
        }
    }

    pub(super) fn hook(&self, name: &str, path: &str, rules: Vec<Value>, matters: &str) -> Value {
        json!({
            "name": format!("{name}.roadstead.dev"),
            "clientConfig": self.target(path),
            "rules": rules,
            "matchConditions": [{
                "name": "matters",
                "expression": format!("!({}) && ({matters})", self.is_ours()),
            }],
            "failurePolicy": "Fail",
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
        })
    }
}

/// The cause and the fix, for an object that should have been held and is not.
pub(super) fn later_webhook() -> String {
    format!(
        "another webhook changed it after the queue's did: ask an administrator to give that \
         MutatingWebhookConfiguration a name that sorts before {LAST_CONFIGURATION}"
    )
}

/// It leads to pods that are not ready too, since they cannot load what has not been converted.
pub fn conversion_service(service: &str) -> String {
    format!("{service}-conversion")
}

fn configuration((kind, name): (Kind, &str), webhooks: Vec<Value>) -> (Kind, Value) {
    (kind, json!({"metadata": {"name": name}, "webhooks": webhooks}))
}

pub(super) fn rule(kind: Kind, resources: &[&str], operations: &[&str]) -> Value {
    json!({
        "operations": operations,
        "apiGroups": [kind.group()],
        "apiVersions": [kind.version()],
        "resources": resources,
    })
}
