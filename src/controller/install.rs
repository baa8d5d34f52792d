//! What `run --local` puts in a cluster: the CRDs, its namespace, and an identity of its own.

use std::time::Duration;

use futures::future::try_join_all;
use roadstead_api::config::Configuration;
use roadstead_api::{crd, kueue, policy};
use serde_json::{Value, json};

use super::{Error, during};
use crate::cluster::{ApiError, Client, Key, Kind};
use crate::jobs;

/// The webhooks tell the controller's writes from everyone else's by this name.
pub const USER: &str = "roadstead:controller";
const PATIENCE: Duration = Duration::from_secs(60);

/// Installs as the `admin`, and returns once the `controller` can use what was installed.
pub async fn install(admin: &Client, controller: &Client, config: &Configuration) -> Result<(), Error> {
    let definitions = crd::all().into_iter().map(|definition| admin.apply(Kind::CRD, json!(definition)));
    try_join_all(definitions).await.map_err(during("apply the CRDs"))?;
    let namespace = config.namespace();
    admin
        .apply(Kind::NAMESPACE, json!({"metadata": {"name": namespace}}))
        .await
        .map_err(during("create our namespace"))?;
    for (kind, manifest) in rights(config) {
        admin.apply(kind, manifest).await.map_err(during("grant the controller its rights"))?;
    }

    let usable = async || {
        for kind in [Kind::WORKLOAD, Kind::SECRET] {
            controller.get(&Key::new(namespace, "probe").of(kind)).await?;
        }
        Ok::<_, ApiError>(first_missing_crd(admin).await?.is_none())
    };
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        match usable().await {
            Ok(true) => return Ok(()),
            _ if tokio::time::Instant::now() < deadline => {
                tokio::time::sleep(Duration::from_millis(50)).await
            }
            Ok(false) => return Err(Error::Setup("the API server has not established the CRDs".into())),
            Err(error) => return Err(during("act as the controller's own user")(error)),
        }
    }
}

pub async fn require_crds(client: &Client) -> Result<(), Error> {
    match first_missing_crd(client).await.map_err(during("look for the CRDs"))? {
        Some(name) => Err(Error::Setup(format!(
            "the cluster does not serve {name}: apply the files in crds/, or run with --local"
        ))),
        None => Ok(()),
    }
}

async fn first_missing_crd(client: &Client) -> Result<Option<String>, ApiError> {
    let mut served = Vec::new();
    for kind in [Kind::WORKLOAD, Kind::QUEUE_POLICY] {
        let plurals = client.served(kind.api_version).await?;
        served.extend(plurals.iter().map(|plural| format!("{plural}.{}", kind.group())));
    }
    Ok(crd::all()
        .into_iter()
        .filter_map(|definition| definition.metadata.name)
        .find(|name| !served.contains(name)))
}

/// The least that the controller needs. Secrets are read in its own namespace only.
fn rights(config: &Configuration) -> [(Kind, Value); 4] {
    let rule = |group: &str, resources: &[&str], verbs: &str| {
        json!({
            "apiGroups": [group],
            "resources": resources,
            "verbs": verbs.split(' ').collect::<Vec<_>>(),
        })
    };
    let mut rules = vec![
        rule(kueue::GROUP, &["*"], "get list watch patch"),
        rule(kueue::GROUP, &["workloads"], "create delete"),
        rule(policy::GROUP, &["*"], "get list watch patch"),
        rule("", &["namespaces"], "get list watch"),
        rule("", &[Kind::LIMIT_RANGE.plural], "list watch"),
        rule(Kind::RUNTIME_CLASS.group(), &[Kind::RUNTIME_CLASS.plural], "list watch"),
        rule("", &["events"], "create"),
        rule(Kind::POD_PRIORITY.group(), &[Kind::POD_PRIORITY.plural], "list watch"),
    ];
    let mut webhooks = rule(
        Kind::MUTATING_WEBHOOKS.group(),
        &[Kind::MUTATING_WEBHOOKS.plural, Kind::VALIDATING_WEBHOOKS.plural],
        "create patch",
    );
    json_patch::merge(&mut webhooks, &json!({"resourceNames": ["roadstead"]}));
    rules.push(webhooks);
    // Creating is for the dry runs that test the webhooks.
    rules.push(rule(kueue::GROUP, &[Kind::COHORT.plural, Kind::WORKER.plural], "create"));
    for kind in jobs::enabled_kinds(config).iter().map(|kind| kind.kind()) {
        rules.push(rule(kind.group(), &[kind.plural], "list watch patch"));
        if config.object_retention_policies.workloads.after_deactivated_by_kueue.is_some() {
            rules.push(rule(kind.group(), &[kind.plural], "delete"));
        }
        rules.push(rule(kind.group(), &[&format!("{}/status", kind.plural)], "patch"));
        rules.push(rule(kind.group(), &[&format!("{}/finalizers", kind.plural)], "update"));
    }

    let (everywhere, at_home) =
        (json!({"name": USER}), json!({"name": USER, "namespace": config.namespace()}));
    let binding = |role: Kind, metadata: &Value| {
        json!({
            "metadata": metadata,
            "roleRef": {"apiGroup": role.group(), "kind": role.name, "name": USER},
            "subjects": [{"apiGroup": role.group(), "kind": "User", "name": USER}],
        })
    };
    [
        (Kind::CLUSTER_ROLE, json!({"metadata": everywhere, "rules": rules})),
        (Kind::CLUSTER_ROLE_BINDING, binding(Kind::CLUSTER_ROLE, &everywhere)),
        (Kind::ROLE, json!({"metadata": at_home, "rules": [rule("", &["secrets"], "get list watch")]})),
        (Kind::ROLE_BINDING, binding(Kind::ROLE, &at_home)),
    ]
}
