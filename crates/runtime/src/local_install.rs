//! Installs what `run --local` needs in place of the Helm chart: a namespace, a Service, and RBAC for its own user.

use std::time::Duration;

use roadstead_api::config::Configuration;
use roadstead_client::Client;
use roadstead_model::cluster::{Key, Kind};
use roadstead_model::rbac::{role_and_binding, rule, user};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::server::visibility::AUTH_CONFIG_NAMESPACE;
use crate::{Error, failed_to};

/// The user that a `--local` controller impersonates. The webhooks recognise the controller's writes by this name.
pub const LOCAL_USER: &str = "roadstead:controller";
/// A role that is bound only in the namespaces whose Secrets may be copied to workers.
pub const SECRET_READER_ROLE: &str = "roadstead:secret-reader";
const CUSTOM_KINDS_ROLE: &str = "roadstead:declared-kinds";
/// The Service through which the API server reaches the visibility API on loopback.
pub const LOCAL_SERVICE: &str = "roadstead-local";
const RBAC_TIMEOUT: Duration = Duration::from_secs(60);

const RULES: &str = include_str!("../chart-files/controller-rules.yaml");
const ROLES: &str = include_str!("../chart-files/roles.yaml");

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ChartRules {
    cluster: Vec<Value>,
    /// The rules that only `afterDeactivatedByKueue` needs.
    #[serde(rename = "deleting")]
    delete_jobs: Vec<Value>,
    namespace: Vec<Value>,
    front_proxy: Vec<Value>,
}

/// Installs as `admin`, and returns once the RBAC is in effect for `controller`.
pub async fn install(admin: &Client, controller: &Client, config: &Configuration) -> Result<(), Error> {
    let namespace = config.namespace();
    let manifest = json!({"metadata": {"name": namespace}});
    admin.apply(Kind::NAMESPACE, manifest).await.map_err(failed_to("create the controller's namespace"))?;
    let spec = json!({"type": "ExternalName", "externalName": "127.0.0.1"});
    let service = json!({"metadata": {"name": LOCAL_SERVICE, "namespace": namespace}, "spec": spec});
    admin.apply(Kind::SERVICE, service).await.map_err(failed_to("create the controller's Service"))?;
    for (kind, manifest) in chart_rbac(config).map_err(|error| Error::Setup(error.to_string()))? {
        admin.apply(kind, manifest).await.map_err(failed_to("apply the controller's RBAC"))?;
    }

    // Poll until the RBAC is in effect. The Secret need not exist.
    let secret = Key::new(namespace, "rbac-check").of(Kind::SECRET);
    let namespace = Key::global(namespace).of(Kind::NAMESPACE);
    let deadline = Instant::now() + RBAC_TIMEOUT;
    loop {
        match controller.get(&secret).await.and(controller.get(&namespace).await) {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(50)).await,
            result => return result.map(drop).map_err(failed_to("act as the controller's own user")),
        }
    }
}

/// Returns the ClusterRole and binding that the controller needs for the kinds that JobKinds declare.
pub fn rbac_for_custom_kinds(kinds: &[Kind], config: &Configuration) -> [(Kind, Value); 2] {
    let verbs = if deletes_jobs(config) { "get list watch patch delete" } else { "get list watch patch" };
    let rules_for = |kind: &Kind| {
        [("", verbs), ("/status", "patch"), ("/finalizers", "update")]
            .map(|(part, verbs)| rule(kind.group(), &[&format!("{}{part}", kind.plural)], verbs))
    };
    let rules = Vec::from_iter(kinds.iter().flat_map(rules_for));
    role_and_binding(&json!({"name": CUSTOM_KINDS_ROLE}), &rules, &user(LOCAL_USER))
}

fn deletes_jobs(config: &Configuration) -> bool {
    config.object_retention_policies.workloads.after_deactivated_by_kueue.is_some()
}

/// Returns the roles and bindings that the Helm chart creates.
fn chart_rbac(config: &Configuration) -> Result<Vec<(Kind, Value)>, serde_saphyr::Error> {
    let ChartRules { mut cluster, delete_jobs, namespace, front_proxy } = serde_saphyr::from_str(RULES)?;
    cluster.extend(delete_jobs.into_iter().filter(|_| deletes_jobs(config)));
    let grants = [
        (json!({"name": "roadstead:front-proxy", "namespace": AUTH_CONFIG_NAMESPACE}), front_proxy),
        (json!({"name": LOCAL_USER}), cluster),
        (json!({"name": LOCAL_USER, "namespace": config.namespace()}), namespace),
    ];
    let mut objects = Vec::new();
    for manifest in serde_saphyr::from_multiple::<Value>(ROLES)? {
        let is_role = manifest["roleRef"].is_null();
        objects.push((if is_role { Kind::CLUSTER_ROLE } else { Kind::CLUSTER_ROLE_BINDING }, manifest));
    }
    objects.extend(
        grants.iter().flat_map(|(metadata, rules)| role_and_binding(metadata, rules, &user(LOCAL_USER))),
    );
    Ok(objects)
}
