//! What `run --local` puts in a cluster: the CRDs, its namespace, and an identity of its own.

use std::time::Duration;

use futures::future::try_join_all;
use roadstead_api::config::Configuration;
use roadstead_api::{crd, keys, kueue, policy};
use serde_json::{Value, json};

use super::{Error, during};
use crate::cluster::{ApiError, Client, Key, Kind};
use crate::jobs::kinds;
use crate::model::rbac::{granted, only, over, rule, user};
use crate::server::visibility;
use crate::server::webhook::{CONFIGURATIONS, GO_BETWEENS};

/// The webhooks tell the controller's writes from everyone else's by this name.
pub const USER: &str = "roadstead:controller";
/// A role that is bound only in the namespaces whose Secrets may follow their jobs.
pub const SECRET_READER: &str = "roadstead:secret-reader";
/// The role for the kinds that JobKinds declare.
const DECLARED_KINDS: &str = "roadstead:declared-kinds";
/// It leads the API server to the visibility API, on loopback.
pub const LOCAL_SERVICE: &str = "roadstead-local";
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
    let spec = json!({"type": "ExternalName", "externalName": "127.0.0.1"});
    let service = json!({"metadata": {"name": LOCAL_SERVICE, "namespace": namespace}, "spec": spec});
    admin.apply(Kind::SERVICE, service).await.map_err(during("create our Service"))?;
    for (kind, manifest) in visibility::roles().into_iter().chain(rights(config)) {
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

fn rules_for_jobs(kind: Kind, may_delete: bool) -> [Value; 3] {
    let verbs = if may_delete { "get list watch patch delete" } else { "get list watch patch" };
    [("", verbs), ("/status", "patch"), ("/finalizers", "update")]
        .map(|(part, verbs)| rule(kind.group(), &[&format!("{}{part}", kind.plural)], verbs))
}

/// What the controller needs for the kinds that JobKinds declare.
pub fn rights_over(kinds: &[Kind], config: &Configuration) -> [(Kind, Value); 2] {
    let rules: Vec<_> = kinds.iter().flat_map(|kind| rules_for_jobs(*kind, deletes_jobs(config))).collect();
    granted(&json!({"name": DECLARED_KINDS}), &rules, &user(USER))
}

fn deletes_jobs(config: &Configuration) -> bool {
    config.object_retention_policies.workloads.after_deactivated_by_kueue.is_some()
}

/// The least that the controller needs otherwise. Secrets are read in its own namespace only.
fn rights(config: &Configuration) -> Vec<(Kind, Value)> {
    let mut rules = vec![
        rule(kueue::GROUP, &["*"], "get list watch patch"),
        rule(kueue::GROUP, &["workloads"], "create delete"),
        rule(policy::GROUP, &["*"], "get list watch patch"),
        rule(policy::GROUP, &[Kind::USAGE_RECORD.plural], "create delete"),
        rule(Kind::ACCESS_REVIEW.group(), &[Kind::ACCESS_REVIEW.plural], "create"),
        rule(Kind::TOKEN_REVIEW.group(), &[Kind::TOKEN_REVIEW.plural], "create"),
        only(Kind::API_SERVICE, json!(visibility::api_services()), "create patch"),
        only(Kind::MUTATING_WEBHOOKS, json!(CONFIGURATIONS), "create patch"),
        only(Kind::VALIDATING_WEBHOOKS, json!(CONFIGURATIONS), "create patch"),
        rule("", &["namespaces"], "get list watch"),
        rule("", &[Kind::LIMIT_RANGE.plural], "list watch"),
        rule(Kind::RUNTIME_CLASS.group(), &[Kind::RUNTIME_CLASS.plural], "list watch"),
        rule(Kind::CRD.group(), &[Kind::CRD.plural], "get list watch"),
        rule("", &["events"], "create"),
        over(Kind::CONFIG_MAP, "get"),
        // For topologies, and autoscalers.
        over(Kind::NODE, "list watch"),
        over(Kind::POD, "list watch patch delete"),
        over(Kind::POD_TEMPLATE, "create delete list watch"),
        over(Kind::PROVISIONING_REQUEST, "create delete list watch"),
        // For pilots, and their probes.
        over(Kind::JOB, "create delete"),
        rule("", &["pods/log"], "get"),
        rule(Kind::POD_PRIORITY.group(), &[Kind::POD_PRIORITY.plural], "list watch"),
    ];
    // Creating is for the dry runs that test the webhooks.
    rules.push(rule(kueue::GROUP, &[Kind::COHORT.plural, Kind::WORKER.plural], "create"));
    for job in kinds::built_in() {
        match job.kind() {
            Kind::POD => rules.extend(rules_for_jobs(Kind::POD, true)),
            kind if config.enables(&job.description().framework) => {
                rules.extend(rules_for_jobs(kind, deletes_jobs(config)))
            }
            // It may stand between a queued job and its pods.
            kind => rules.push(rule(kind.group(), &[kind.plural], "get")),
        }
    }
    rules.extend(
        GO_BETWEENS.iter().chain(&kinds::RUNTIMES).map(|kind| rule(kind.group(), &[kind.plural], "get")),
    );

    let (ours, us) = (json!({"name": USER, "namespace": config.namespace()}), user(USER));
    let tokens = only(
        Kind { plural: "serviceaccounts/token", ..Kind::SERVICE_ACCOUNT },
        json!([keys::TOKEN_ACCOUNT]),
        "create",
    );
    let at_home = [over(Kind::SECRET, "get list watch"), over(Kind::SERVICE, "get"), tokens];
    let reader = json!({"metadata": {"name": SECRET_READER}, "rules": [over(Kind::SECRET, "get")]});
    let both = granted(&json!({"name": USER}), &rules, &us).into_iter().chain(granted(&ours, &at_home, &us));
    let (system, terms) = visibility::TERMS;
    let for_terms = json!({"name": "roadstead:front-proxy", "namespace": system});
    let front_proxy = granted(&for_terms, &[only(Kind::CONFIG_MAP, json!([terms]), "get")], &us);
    front_proxy.into_iter().chain(both).chain([(Kind::CLUSTER_ROLE, reader)]).collect()
}
