//! Installs and updates the CRDs. They are compiled into the program, so upgrading the program upgrades the CRDs.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use roadstead_client::Client;
use roadstead_client::certificate::INJECT_CA_FROM;
use roadstead_model::cluster::{ApiError, Key, Kind, ObjectRef};
use serde_json::{Value, json};

use crate::{Error, failed_to, v1beta1};

const ESTABLISH_TIMEOUT: Duration = Duration::from_secs(60);
/// How many CRDs are applied at once. Each takes two JSON trees, so more would set a small controller's peak memory.
const CONCURRENCY: usize = 3;

macro_rules! files {
    ($($name:literal,)*) => {
        [$(Definition { name: $name, yaml: include_str!(concat!("../crds/", $name, ".yaml")) }),*]
    };
}

/// The CRDs' files. Generating the CRDs would take more memory than a small controller ever needs again.
pub static ALL: [Definition; 20] = files![
    "admissionchecks.kueue.x-k8s.io",
    "budgets.roadstead.dev",
    "clusterqueues.kueue.x-k8s.io",
    "cohorts.kueue.x-k8s.io",
    "fleetpolicies.roadstead.dev",
    "jobkinds.roadstead.dev",
    "localqueues.kueue.x-k8s.io",
    "managerleases.roadstead.dev",
    "multikueueclusters.kueue.x-k8s.io",
    "multikueueconfigs.kueue.x-k8s.io",
    "pilotpools.roadstead.dev",
    "provisioningrequestconfigs.kueue.x-k8s.io",
    "queuepolicies.roadstead.dev",
    "reservations.roadstead.dev",
    "resourceflavors.kueue.x-k8s.io",
    "topologies.kueue.x-k8s.io",
    "usagerecords.roadstead.dev",
    "userusagerecords.roadstead.dev",
    "workloadpriorityclasses.kueue.x-k8s.io",
    "workloads.kueue.x-k8s.io",
];

pub struct Definition {
    name: &'static str,
    yaml: &'static str,
}

impl Definition {
    pub fn object(&self) -> ObjectRef {
        Key::global(self.name).of(Kind::CRD)
    }

    fn manifest(&self) -> Value {
        serde_saphyr::from_str(self.yaml).unwrap_or_default()
    }
}

/// Creates the missing CRDs, and waits until they are served. The others may be in another leader's use, and are kept.
pub(crate) async fn create_missing(client: &Client) -> Result<(), Error> {
    let deadline = tokio::time::Instant::now() + ESTABLISH_TIMEOUT;
    for definition in unserved(client).await.map_err(failed_to("look for the CRDs"))? {
        let failed = |error| format!("cannot create {} ({error}): apply the files in crds/", definition.name);
        if client.get(&definition.object()).await.map_err(failed).map_err(Error::Setup)?.is_none() {
            client.apply(Kind::CRD, definition.manifest()).await.map_err(failed).map_err(Error::Setup)?;
        }
    }
    // An older Kueue's CRDs serve the current version only after this replica, as the leader, has updated them.
    let is_roadstead_crd = |crd: &&Definition| !crd.name.ends_with(Kind::WORKLOAD.group());
    while unserved(client).await.map_err(failed_to("look for the CRDs"))?.iter().any(is_roadstead_crd) {
        if tokio::time::Instant::now() > deadline {
            return Err(Error::Setup("the API server has not established the CRDs".into()));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// Updates every CRD to this program's version. Those that need a conversion webhook get `conversion`.
pub(crate) async fn apply(client: &Client, conversion: &Value) -> Result<(), ApiError> {
    let applies = stream::iter(&ALL).map(|definition| apply_one(client, definition, conversion));
    applies.buffer_unordered(CONCURRENCY).try_collect().await
}

/// Updates one CRD unless it is up to date, because a change to a CRD ends every watch of its kind.
async fn apply_one(client: &Client, definition: &Definition, webhook: &Value) -> Result<(), ApiError> {
    let object = definition.object();
    let stored = client.get_json(&object).await?;
    let mut desired = definition.manifest();
    let needs_webhook = !desired["spec"]["conversion"].is_null() || v1beta1::has_old_workloads(&stored);
    let conversion = if needs_webhook { webhook.clone() } else { json!({"strategy": "None"}) };
    if stored["metadata"]["annotations"].get(INJECT_CA_FROM).is_some() {
        client.merge(&object, None, json!({"metadata": {"annotations": {INJECT_CA_FROM: null}}})).await?;
    }
    // Server-side apply would keep another manager's `url` beside this program's `service`, or the other way round.
    if !stored.is_null() && stored["spec"]["conversion"] != conversion {
        let replacement = json!({"op": "add", "path": "/spec/conversion", "value": conversion});
        client.patch(&object, vec![replacement]).await?;
    }
    let is_current = |path: &&str| is_equivalent(stored.pointer(path), desired.pointer(path));
    if ["/spec/versions", "/spec/names/shortNames", "/spec/names/categories"].iter().all(is_current) {
        return Ok(());
    }
    desired["spec"]["conversion"] = conversion;
    client.apply(Kind::CRD, desired).await
}

/// True if two values differ only as an API server normalises them: it drops empty lists, and writes `1.0` as `1`.
fn is_equivalent(left: Option<&Value>, right: Option<&Value>) -> bool {
    let is_set = |value: &&Value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
    match (left.filter(is_set), right.filter(is_set)) {
        (Some(Value::Object(left)), Some(Value::Object(right))) => left
            .keys()
            .chain(right.keys().filter(|key| !left.contains_key(*key)))
            .all(|key| is_equivalent(left.get(key), right.get(key))),
        (Some(Value::Array(left)), Some(Value::Array(right))) => {
            left.len() == right.len()
                && left.iter().zip(right).all(|(left, right)| is_equivalent(Some(left), Some(right)))
        }
        (Some(Value::Number(left)), Some(Value::Number(right))) => left.as_f64() == right.as_f64(),
        (left, right) => left == right,
    }
}

/// Returns the CRDs that API discovery does not list in their current version.
pub async fn unserved(client: &Client) -> Result<Vec<&'static Definition>, ApiError> {
    let mut served = Vec::new();
    for kind in [Kind::WORKLOAD, Kind::QUEUE_POLICY] {
        let plurals = client.served_resources(kind.api_version).await?;
        served.extend(plurals.iter().map(|plural| format!("{plural}.{}", kind.group())));
    }
    Ok(ALL.iter().filter(|definition| !served.iter().any(|name| name == definition.name)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_definition_comes_with_the_program() {
        let generated = Vec::from_iter(roadstead_api::crd::all().into_iter().map(|crd| json!(crd)));
        assert_eq!(generated.len(), ALL.len());
        for definition in &ALL {
            let desired = generated.iter().find(|crd| crd["metadata"]["name"] == definition.name);
            assert!(is_equivalent(Some(&definition.manifest()), desired), "{}", definition.name);
        }
    }

    #[test]
    fn comparison_ignores_only_what_an_api_server_normalises() {
        let desired = json!({"versions": [{"minimum": 1.0, "required": [], "default": {}}]});
        let same = |stored: Value| is_equivalent(Some(&json!({"versions": [stored]})), Some(&desired));
        assert!(same(json!({"minimum": 1, "default": {}})));
        assert!(!same(json!({"minimum": 1})));
        assert!(!same(json!({"minimum": 2, "default": {}})));
        assert!(!same(json!({"minimum": 1, "default": {}, "required": ["name"]})));
    }
}
