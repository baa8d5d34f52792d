//! What `run --local` puts in a cluster in place of the chart: its namespace, and an identity of its own.

use std::time::Duration;

use roadstead_api::config::Configuration;
use roadstead_client::Client;
use roadstead_model::cluster::{Key, Kind};
use roadstead_model::rbac::{granted, rule, user};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Error, during};
use crate::server::visibility;

/// The webhooks tell the controller's writes from everyone else's by this name.
pub const USER: &str = "roadstead:controller";
/// A role that is bound only in the namespaces whose Secrets may follow their jobs.
pub const SECRET_READER: &str = "roadstead:secret-reader";
/// The role for the kinds that JobKinds declare.
const DECLARED_KINDS: &str = "roadstead:declared-kinds";
/// It leads the API server to the visibility API, on loopback.
pub const LOCAL_SERVICE: &str = "roadstead-local";
const PATIENCE: Duration = Duration::from_secs(60);

const RULES: &str = include_str!("../chart-files/controller-rules.yaml");
const ROLES: &str = include_str!("../chart-files/roles.yaml");

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rules {
    cluster: Vec<Value>,
    deleting: Vec<Value>,
    namespace: Vec<Value>,
    front_proxy: Vec<Value>,
}

/// Installs as the `admin`, and returns once the `controller` has its rights.
pub async fn install(admin: &Client, controller: &Client, config: &Configuration) -> Result<(), Error> {
    let namespace = config.namespace();
    admin
        .apply(Kind::NAMESPACE, json!({"metadata": {"name": namespace}}))
        .await
        .map_err(during("create our namespace"))?;
    let spec = json!({"type": "ExternalName", "externalName": "127.0.0.1"});
    let service = json!({"metadata": {"name": LOCAL_SERVICE, "namespace": namespace}, "spec": spec});
    admin.apply(Kind::SERVICE, service).await.map_err(during("create our Service"))?;
    for (kind, manifest) in rights(config).map_err(|error| Error::Setup(error.to_string()))? {
        admin.apply(kind, manifest).await.map_err(during("grant the controller its rights"))?;
    }

    let (probe, deadline) =
        (Key::new(namespace, "probe").of(Kind::SECRET), tokio::time::Instant::now() + PATIENCE);
    loop {
        match controller
            .get(&probe)
            .await
            .and(controller.get(&Key::global(namespace).of(Kind::NAMESPACE)).await)
        {
            Err(_) if tokio::time::Instant::now() < deadline => {
                tokio::time::sleep(Duration::from_millis(50)).await
            }
            outcome => return outcome.map(drop).map_err(during("act as the controller's own user")),
        }
    }
}

/// What the controller needs for the kinds that JobKinds declare.
pub fn rights_over(kinds: &[Kind], config: &Configuration) -> [(Kind, Value); 2] {
    let verbs = if deletes_jobs(config) { "get list watch patch delete" } else { "get list watch patch" };
    let rules_for = |kind: &Kind| {
        [("", verbs), ("/status", "patch"), ("/finalizers", "update")]
            .map(|(part, verbs)| rule(kind.group(), &[&format!("{}{part}", kind.plural)], verbs))
    };
    granted(&json!({"name": DECLARED_KINDS}), &Vec::from_iter(kinds.iter().flat_map(rules_for)), &user(USER))
}

fn deletes_jobs(config: &Configuration) -> bool {
    config.object_retention_policies.workloads.after_deactivated_by_kueue.is_some()
}

/// Those that the chart grants.
fn rights(config: &Configuration) -> Result<Vec<(Kind, Value)>, serde_saphyr::Error> {
    let Rules { mut cluster, deleting, namespace, front_proxy } = serde_saphyr::from_str(RULES)?;
    cluster.extend(deleting.into_iter().filter(|_| deletes_jobs(config)));
    let grants = [
        (json!({"name": "roadstead:front-proxy", "namespace": visibility::TERMS.0}), front_proxy),
        (json!({"name": USER}), cluster),
        (json!({"name": USER, "namespace": config.namespace()}), namespace),
    ];
    let kind_of =
        |it: &Value| if it["roleRef"].is_null() { Kind::CLUSTER_ROLE } else { Kind::CLUSTER_ROLE_BINDING };
    let roles = serde_saphyr::from_multiple::<Value>(ROLES)?.into_iter().map(|it| (kind_of(&it), it));
    Ok(roles
        .chain(grants.iter().flat_map(|(metadata, rules)| granted(metadata, rules, &user(USER))))
        .collect())
}
