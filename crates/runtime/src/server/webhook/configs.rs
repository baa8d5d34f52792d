//! Builds the webhook configurations, which tell the API server which requests to send to the webhooks.
//!
//! Nearly all the webhooks fail closed, so they match only objects that ask to be queued, and only the changes that
//! matter. While the controller is down, everything else in the cluster works, and queued jobs can still be deleted.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roadstead_api::keys;
use roadstead_api::kueue::condition::{ADMITTED, FINISHED, QUOTA_RESERVED};
use roadstead_client::certificate::Certificate;
use roadstead_client::{Client, FIELD_MANAGER};
use roadstead_controller::jobs::Scope;
use roadstead_controller::workloads::STATUS_MANAGER;
use roadstead_model::cluster::{Key, Kind};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::cel::{self, annotation, differs};
use super::job_configs::JobWebhookConfigs;
use super::{CONVERT, MUTATE, VALIDATE, own_kinds};

/// The configurations named `roadstead` are for Kueue's and Roadstead's kinds. The other two are for jobs, and change
/// as job kinds and default LocalQueues come and go.
pub const CONFIGURATIONS: [(Kind, &str); 4] = [
    (Kind::MUTATING_WEBHOOKS, "roadstead"),
    (Kind::VALIDATING_WEBHOOKS, "roadstead"),
    (Kind::MUTATING_WEBHOOKS, LAST_CONFIGURATION),
    (Kind::VALIDATING_WEBHOOKS, "roadstead-jobs"),
];
/// An API server calls mutating webhooks in the order of their configurations' names, and never reinvokes one whose
/// selector did not match. So this one has to be last, to see the queue labels and requests that other webhooks add.
pub const LAST_CONFIGURATION: &str = "zzzzzzzzzzzz-roadstead-jobs";
/// An obsolete name of that configuration, which a cluster may still have stored.
pub const OBSOLETE_CONFIGURATION: (Kind, &str) = (Kind::MUTATING_WEBHOOKS, "roadstead-jobs");
pub(super) const CREATE_OR_UPDATE: &[&str] = &["CREATE", "UPDATE"];

/// How the API server reaches the webhooks.
pub enum Endpoint {
    Address(SocketAddr),
    Service { service: Key, port: u16 },
}

pub struct WebhookConfigs {
    pub endpoint: Endpoint,
    pub certificates: watch::Receiver<Certificate>,
    /// The controller's own user name.
    pub user: String,
}

impl WebhookConfigs {
    pub fn for_own_kinds(&self) -> [(Kind, Value); 2] {
        let validating = vec![self.for_specs(), self.for_workload_status()];
        let mutating = vec![self.for_quantities(), self.for_v1beta1_workloads()];
        [configuration(CONFIGURATIONS[0], mutating), configuration(CONFIGURATIONS[1], validating)]
    }

    /// Returns the `spec.conversion` of a CRD.
    pub fn for_conversion(&self) -> Value {
        let webhook =
            json!({"clientConfig": self.client_config(CONVERT), "conversionReviewVersions": ["v1"]});
        json!({"strategy": "Webhook", "webhook": webhook})
    }

    /// Checks by dry runs that the API server calls both configurations of `for_own_kinds`. Each configuration takes
    /// effect in its own time, and these two are applied last.
    pub async fn probe(client: &Client) -> Result<(), String> {
        let fraction =
            json!({"metadata": {"generateName": "probe-"}, "spec": {"fairSharing": {"weight": 0.5}}});
        match client.dry_run(Kind::COHORT, fraction).await {
            // The schema rejects the fraction unless the webhook quoted it. Any other denial is the cluster's policy.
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

    /// Returns the configurations for jobs. `with_default_queue` names the namespaces that have a default LocalQueue.
    pub fn for_jobs(&self, scope: &Scope, with_default_queue: &BTreeSet<&String>) -> [(Kind, Value); 2] {
        let hooks = JobWebhookConfigs { configs: self, scope, with_default_queue };
        let (mutating, validating) = (hooks.mutating(), hooks.validating());
        [configuration(CONFIGURATIONS[2], mutating), configuration(CONFIGURATIONS[3], validating)]
    }

    fn for_quantities(&self) -> Value {
        let rules = own_kinds::MUTATED_KINDS.map(|kind| rule(kind, &[kind.plural], CREATE_OR_UPDATE));
        self.hook("quantities", MUTATE, rules.into(), &differs(&["spec"]))
    }

    /// Matches `v1beta1` Workloads. Unlike a conversion webhook, this costs nothing for writes in the current version.
    fn for_v1beta1_workloads(&self) -> Value {
        let mut rule = rule(Kind::WORKLOAD, &["workloads", "workloads/status"], CREATE_OR_UPDATE);
        rule["apiVersions"] = json!(["v1beta1"]);
        let mut hook = self.hook("old-workloads", MUTATE, vec![rule], "true");
        hook["matchPolicy"] = "Exact".into();
        hook
    }

    fn for_specs(&self) -> Value {
        let rules = own_kinds::VALIDATORS.map(|(kind, _)| rule(kind, &[kind.plural], CREATE_OR_UPDATE));
        // Some of a PilotPool's labels and annotations are copied to its Jobs.
        let metadata_changed = differs(&["metadata.?labels", "metadata.?annotations"]);
        let is_pool = format!("request.resource.resource == '{}'", Kind::PILOT_POOL.plural);
        let changed =
            differs(&["spec", &annotation(keys::ADMISSION_GATED_BY), &annotation(keys::PRIORITY_BOOST)]);
        self.hook("specs", VALIDATE, rules.into(), &format!("{changed} || {is_pool} && ({metadata_changed})"))
    }

    fn for_workload_status(&self) -> Value {
        let fields =
            ["admission", "admissionChecks", "clusterName", "nominatedClusterNames", "reclaimablePods"];
        let is_true = |object: &str, type_: &str| {
            format!(
                "{object}.?status.?conditions.orValue([]).exists(c, c.type == '{type_}' && c.status == 'True')"
            )
        };
        let only_in = |one, other, type_| format!("{} && !{}", is_true(one, type_), is_true(other, type_));
        let tests = [
            differs(&fields.map(|field| format!("?status.?{field}"))),
            only_in("object", "oldObject", QUOTA_RESERVED),
            only_in("object", "oldObject", ADMITTED),
            only_in("oldObject", "object", FINISHED),
            cel::may_have_invalid_condition(),
        ];
        let rules = vec![rule(Kind::WORKLOAD, &["workloads/status"], CREATE_OR_UPDATE)];
        self.hook("statuses", VALIDATE, rules, &tests.join(" || "))
    }

    /// Returns a CEL test for the controller's own writes. The field manager tells them from those of a person who
    /// shares its account. Its dry-run creations do not match, because they are how the controller tests the webhooks.
    fn is_by_controller(&self) -> String {
        let (user, managers) = (json!(self.user), json!([FIELD_MANAGER, STATUS_MANAGER]));
        format!(
            "request.userInfo.username == {user} && !(request.dryRun && request.operation == 'CREATE') && \
             has(request.options.fieldManager) && request.options.fieldManager in {managers}"
        )
    }

    fn client_config(&self, path: &str) -> Value {
        let ca_bundle = BASE64_STANDARD.encode(&self.certificates.borrow().authority);
        match &self.endpoint {
            Endpoint::Address(host) => json!({"caBundle": ca_bundle, "url": format!("https://{host}{path}")}),
            Endpoint::Service { service, port } => {
                let (namespace, name) = (service.namespace(), service.name());
                let name = if path == CONVERT { conversion_service(name) } else { name.into() };
                let service = json!({"namespace": namespace, "name": name, "port": port, "path": path});
                json!({"caBundle": ca_bundle, "service": service})
            }
        }
    }

    pub(super) fn hook(&self, name: &str, path: &str, rules: Vec<Value>, condition: &str) -> Value {
        let expression = format!("!({}) && ({condition})", self.is_by_controller());
        json!({
            "name": format!("{name}.roadstead.dev"),
            "clientConfig": self.client_config(path),
            "rules": rules,
            "matchConditions": [{"name": "matters", "expression": expression}],
            "failurePolicy": "Fail",
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
        })
    }
}

/// Returns the cause and the fix, for the message about an object that should be suspended or gated and is not.
pub(super) fn blame_later_webhook() -> String {
    format!(
        "another webhook changed it after the queue's did: ask an administrator to give that \
         MutatingWebhookConfiguration a name that sorts before {LAST_CONFIGURATION}"
    )
}

/// Returns the name of the conversion webhook's Service. That Service also routes to pods that are not ready, because a
/// pod becomes ready only after it has loaded converted objects.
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
