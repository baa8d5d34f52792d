//! The CRDs. They come with the program, so an upgrade of one is an upgrade of the other.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use roadstead_client::Client;
use roadstead_client::certificate::INJECTED;
use roadstead_model::cluster::{ApiError, Key, Kind, ObjectRef};
use serde_json::{Value, json};

use super::{Error, during};

const PATIENCE: Duration = Duration::from_secs(60);
/// Each is held as two trees meanwhile, and that would set the peak of a small controller's memory.
const AT_ONCE: usize = 3;

macro_rules! files {
    ($($name:literal,)*) => {
        [$(Definition { name: $name, yaml: include_str!(concat!("../crds/", $name, ".yaml")) }),*]
    };
}

/// The files, since generating them would take more memory than a small controller ever needs again.
pub static ALL: [Definition; 17] = files![
    "admissionchecks.kueue.x-k8s.io",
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
    "resourceflavors.kueue.x-k8s.io",
    "topologies.kueue.x-k8s.io",
    "usagerecords.roadstead.dev",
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

/// Creates those that are missing, and returns once all are served. The others may be in another leader's use.
pub async fn complete(client: &Client) -> Result<(), Error> {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    for definition in unserved(client).await.map_err(during("look for the CRDs"))? {
        let create = async {
            match client.get(&definition.object()).await? {
                Some(_) => Ok(()),
                None => client.apply(Kind::CRD, definition.manifest()).await,
            }
        };
        create.await.map_err(|error| {
            Error::Setup(format!("cannot create {} ({error}): apply the files in crds/", definition.name))
        })?;
    }
    // Those of an older Kueue are served once this is the leader.
    let is_ours = |it: &&Definition| !it.name.ends_with(Kind::WORKLOAD.group());
    while unserved(client).await.map_err(during("look for the CRDs"))?.iter().any(is_ours) {
        if tokio::time::Instant::now() > deadline {
            return Err(Error::Setup("the API server has not established the CRDs".into()));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// Makes them all as this version has them, with this `conversion` for those that need one.
pub async fn apply(client: &Client, conversion: &Value) -> Result<(), ApiError> {
    let each = stream::iter(&ALL).map(|definition| apply_one(client, definition, conversion));
    each.buffer_unordered(AT_ONCE).try_collect().await
}

/// One that is right is left alone: a change to it ends every watch of its kind.
async fn apply_one(client: &Client, definition: &Definition, webhook: &Value) -> Result<(), ApiError> {
    let object = definition.object();
    let stored: Value = client.get(&object).await?.and_then(|it| it.read().ok()).unwrap_or_default();
    let mut wanted = definition.manifest();
    let converts = !wanted["spec"]["conversion"].is_null() || has_old_workloads(&stored);
    let conversion = if converts { webhook.clone() } else { json!({"strategy": "None"}) };
    if stored["metadata"]["annotations"].get(INJECTED).is_some() {
        client.merge(&object, None, json!({"metadata": {"annotations": {INJECTED: null}}})).await?;
    }
    // An apply would leave a `url` that another has written beside our `service`, or the other way round.
    if !stored.is_null() && stored["spec"]["conversion"] != conversion {
        let replacement = json!({"op": "add", "path": "/spec/conversion", "value": conversion});
        client.patch(&object, vec![replacement]).await?;
    }
    let is_right = |path: &&str| says_the_same(stored.pointer(path), wanted.pointer(path));
    if ["/spec/versions", "/spec/names/shortNames", "/spec/names/categories"].iter().all(is_right) {
        return Ok(());
    }
    wanted["spec"]["conversion"] = conversion;
    client.apply(Kind::CRD, wanted).await
}

/// Whether this is the CRD of Workloads, and Kueue may have stored or served them as `v1beta1`.
fn has_old_workloads(stored: &Value) -> bool {
    let mut versions = stored["status"]["storedVersions"].as_array().into_iter().flatten();
    stored["spec"]["names"]["kind"] == Kind::WORKLOAD.name
        && (stored["spec"]["conversion"]["strategy"] == "Webhook" || versions.any(|it| it == "v1beta1"))
}

/// An API server drops empty lists, and writes `1.0` as `1`.
fn says_the_same(one: Option<&Value>, other: Option<&Value>) -> bool {
    let says_anything = |it: &&Value| !it.is_null() && it.as_array().is_none_or(|items| !items.is_empty());
    match (one.filter(says_anything), other.filter(says_anything)) {
        (Some(Value::Object(one)), Some(Value::Object(other))) => one
            .keys()
            .chain(other.keys().filter(|key| !one.contains_key(*key)))
            .all(|key| says_the_same(one.get(key), other.get(key))),
        (Some(Value::Array(one)), Some(Value::Array(other))) => {
            one.len() == other.len()
                && one.iter().zip(other).all(|(one, other)| says_the_same(Some(one), Some(other)))
        }
        (Some(Value::Number(one)), Some(Value::Number(other))) => one.as_f64() == other.as_f64(),
        (one, other) => one == other,
    }
}

pub async fn unserved(client: &Client) -> Result<Vec<&'static Definition>, ApiError> {
    let mut served = Vec::new();
    for kind in [Kind::WORKLOAD, Kind::QUEUE_POLICY] {
        let plurals = client.served(kind.api_version).await?;
        served.extend(plurals.iter().map(|plural| format!("{plural}.{}", kind.group())));
    }
    Ok(ALL.iter().filter(|definition| !served.iter().any(|it| it == definition.name)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_definition_comes_with_the_program() {
        let generated = Vec::from_iter(roadstead_api::crd::all().into_iter().map(|it| json!(it)));
        assert_eq!(generated.len(), ALL.len());
        for definition in &ALL {
            let wanted = generated.iter().find(|it| it["metadata"]["name"] == definition.name);
            assert!(says_the_same(Some(&definition.manifest()), wanted), "{}", definition.name);
        }
    }

    #[test]
    fn only_what_an_api_server_rewrites_is_no_difference() {
        let ours = json!({"versions": [{"minimum": 1.0, "required": [], "default": {}}]});
        let same = |stored: Value| says_the_same(Some(&json!({"versions": [stored]})), Some(&ours));
        assert!(same(json!({"minimum": 1, "default": {}})));
        assert!(!same(json!({"minimum": 1})));
        assert!(!same(json!({"minimum": 2, "default": {}})));
        assert!(!same(json!({"minimum": 1, "default": {}, "required": ["name"]})));
    }
}
