//! Tells the API server which requests to send to the webhooks.
//!
//! They fail closed, so they are shown only what asks to be queued, and only changes that matter to them.
//! With the controller down, everything else in the cluster works, and queued jobs can still be deleted.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roadstead_api::keys;
use roadstead_api::kueue::condition::{ADMITTED, FINISHED, QUOTA_RESERVED};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{CONVERT, MUTATE, VALIDATE, objects};
use crate::admission::STATUS_MANAGER;
use crate::cluster::{Client, Kind, MANAGER};
use crate::jobs::{STATEFUL_SETS, Scope};
use crate::server::certificate::Certificate;

/// The first is for our own kinds. The second is for jobs, and changes as kinds and default queues come and
/// go.
pub const CONFIGURATIONS: [&str; 2] = ["roadstead", "roadstead-jobs"];
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
const CHANGES: &[&str] = &["CREATE", "UPDATE"];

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
        configurations(CONFIGURATIONS[0], vec![self.for_quantities(), self.for_old_workloads()], validating)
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
        match client.dry_run(Kind::WORKER, sourceless).await {
            Err(error) if error.to_string().contains("spec.clusterSource") => Ok(()),
            Err(error) => Err(error.to_string()),
            Ok(_) => Err("the validating webhook is not called yet".into()),
        }
    }

    /// `defaults` are the namespaces that have a default queue, or are about to.
    pub fn for_jobs(&self, scope: &Scope, defaults: &BTreeSet<&String>) -> [(Kind, Value); 2] {
        let has = |key| json!({"key": key, "operator": "Exists"});
        let lacks = |key| json!({"key": key, "operator": "DoesNotExist"});
        let outside = json!({"key": NAMESPACE_NAME, "operator": "NotIn", "values": scope.exempt});
        let changed = differs(&["spec", "metadata.?labels", "metadata.?annotations"])
            + " || has(object.metadata.ownerReferences) \
               && object.metadata.?ownerReferences != oldObject.metadata.?ownerReferences";
        let hook = |name, path, rules: Vec<Value>, labels: &[Value], namespaces: &Value| {
            let mut hook = self.hook(name, path, rules, &changed);
            let selectors =
                json!({"objectSelector": {"matchExpressions": labels}, "namespaceSelector": namespaces});
            json_patch::merge(&mut hook, &selectors);
            hook
        };
        let anywhere = json!({"matchExpressions": [outside]});
        let rules = || scope.labelled().map(|kind| rule(kind, &[kind.plural], CHANGES)).collect();
        let for_queued = |path| {
            let held = [has(keys::MANAGED), lacks(keys::QUEUE_NAME)];
            let held = scope.holds_all.then(|| hook("held-jobs", path, rules(), &held, &anywhere));
            [hook("jobs", path, rules(), &[has(keys::QUEUE_NAME)], &anywhere)].into_iter().chain(held)
        };
        let unlabelled = widened_namespaces(scope, defaults, &outside).map(|namespaces| {
            let rules = scope.unlabelled().map(|kind| rule(kind, &[kind.plural], &["CREATE"])).collect();
            hook("unlabelled-jobs", MUTATE, rules, &[lacks(keys::QUEUE_NAME)], &namespaces)
        });
        let resizing = vec![rule(Kind::POD, &["pods/resize"], &["UPDATE"])];
        let resizing = hook("resizing", VALIDATE, resizing, &[has(keys::POD_SET)], &anywhere);
        let has_sets = scope.parents.iter().any(|(kind, _)| *kind == Kind::STATEFUL_SET);
        let inherited = has_sets.then(|| self.for_kueues_stateful_sets(&anywhere));
        let (mutating, validating) =
            (for_queued(MUTATE).chain(inherited).chain(unlabelled), for_queued(VALIDATE).chain([resizing]));
        configurations(CONFIGURATIONS[1], mutating.collect(), validating.collect())
    }

    /// Their new pods have no label to be selected by.
    fn for_kueues_stateful_sets(&self, namespaces: &Value) -> Value {
        let (key, framework) = (json!(keys::SUSPENDING_PARENT), json!(STATEFUL_SETS));
        let is_marked = format!("object.metadata.?annotations[?{key}].orValue('') == {framework}");
        let mut hook =
            self.hook("members", MUTATE, vec![rule(Kind::POD, &["pods"], &["CREATE"])], &is_marked);
        hook["objectSelector"] =
            json!({"matchExpressions": [{"key": keys::MANAGED, "operator": "DoesNotExist"}]});
        hook["namespaceSelector"] = namespaces.clone();
        hook
    }

    fn for_quantities(&self) -> Value {
        let plurals = objects::WITH_QUANTITIES.map(|kind| kind.plural);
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
            &format!("{} || {is_pool} && ({of_pool})", differs(&["spec"])),
        )
    }

    fn for_workload_status(&self) -> Value {
        let guarded =
            differs(&["?status.?admission", "?status.?clusterName", "?status.?nominatedClusterNames"]);
        let holds = |object: &str, type_: &str| {
            format!(
                "{object}.?status.?conditions.orValue([]).exists(c, c.type == '{type_}' && c.status == 'True')"
            )
        };
        let only_in = |one, other, type_| format!("{} && !{}", holds(one, type_), holds(other, type_));
        let grants = [
            only_in("object", "oldObject", QUOTA_RESERVED),
            only_in("object", "oldObject", ADMITTED),
            only_in("oldObject", "object", FINISHED),
        ];
        let guarded = format!("{guarded} || {}", grants.join(" || "));
        self.hook("statuses", VALIDATE, vec![rule(Kind::WORKLOAD, &["workloads/status"], CHANGES)], &guarded)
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

    fn hook(&self, name: &str, path: &str, rules: Vec<Value>, matters: &str) -> Value {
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

/// It leads to pods that are not ready too, since they cannot load what has not been converted.
pub fn conversion_service(service: &str) -> String {
    format!("{service}-conversion")
}

fn configurations(name: &str, mutating: Vec<Value>, validating: Vec<Value>) -> [(Kind, Value); 2] {
    [(Kind::MUTATING_WEBHOOKS, mutating), (Kind::VALIDATING_WEBHOOKS, validating)]
        .map(|(kind, webhooks)| (kind, json!({"metadata": {"name": name}, "webhooks": webhooks})))
}

/// The selector of the namespaces whose jobs are queued without a label, if there may be any.
fn widened_namespaces(
    scope: &Scope,
    defaults: &BTreeSet<&String>,
    outside_the_exempt: &Value,
) -> Option<Value> {
    let named = json!({"key": NAMESPACE_NAME, "operator": "In", "values": defaults});
    let own = scope.selector.match_expressions.iter().map(|test| json!(test));
    let tests: Vec<_> =
        own.chain([outside_the_exempt.clone()]).chain((!scope.holds_all).then_some(named)).collect();
    (scope.holds_all || !defaults.is_empty())
        .then(|| json!({"matchLabels": scope.selector.match_labels, "matchExpressions": tests}))
}

fn rule(kind: Kind, resources: &[&str], operations: &[&str]) -> Value {
    json!({
        "operations": operations,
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
