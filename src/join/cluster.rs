//! Reads and writes one of the two clusters, with errors that name the cluster and the object.

use std::fmt;

use anyhow::{Error, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use roadstead_api::keys;
use roadstead_client::{Client, optional};
use roadstead_controller::jobs::versions::Role;
use roadstead_model::cluster::{ApiError, Key, Kind, Object, ObjectRef, Source};
use roadstead_runtime::cluster_id;
use serde_json::{Value, json};

use super::desired::{DesiredObject, WriteMode, replace_spec};
use crate::admin::list_if_served;
use crate::versions::{self, VersionError};

/// Every kind that may get the label `keys::JOINED`, in order of deletion. Permissions go before the admission policies
/// that limit them. The MultiKueueCluster goes last, since a repeated `leave` reads the label's value from it.
const LABELLED_KINDS: [Kind; 15] = [
    Kind::ROLE_BINDING,
    Kind::ROLE,
    Kind::CLUSTER_ROLE_BINDING,
    Kind::CLUSTER_ROLE,
    Kind::SECRET,
    Kind::SERVICE_ACCOUNT,
    Kind::LOCAL_QUEUE,
    Kind::CLUSTER_QUEUE,
    Kind::FLAVOR,
    Kind::ADMISSION_CHECK,
    Kind::FLEET_POLICY,
    Kind::MULTIKUEUE_CONFIG,
    Kind::VALIDATING_POLICY_BINDING,
    Kind::VALIDATING_POLICY,
    Kind::MULTIKUEUE_CLUSTER,
];

pub struct Cluster {
    /// The name of the cluster's kubeconfig context.
    pub name: String,
    pub client: Client,
    pub config: kube::Config,
    pub(super) id: String,
    /// Receives a line of text for each step that is done.
    pub(super) progress: fn(String),
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cluster {:?}", self.name)
    }
}

impl Cluster {
    pub async fn connect(
        name: &str,
        client: Client,
        config: kube::Config,
        progress: fn(String),
    ) -> Result<Self> {
        let unusable = |error| anyhow!("cannot use cluster {name:?}, at {}: {error}", config.cluster_url);
        let id = cluster_id(&client).await.map_err(unusable)?;
        let api_version = Kind::WORKLOAD.api_version;
        let resources = client.served_resources(api_version).await.map_err(unusable)?;
        ensure!(
            !resources.is_empty(),
            "cluster {name:?} does not serve {api_version}: run Roadstead there first"
        );
        Ok(Self { name: name.into(), client, config, id, progress })
    }

    pub(super) async fn check_kubernetes(&self, role: Role) -> Result<()> {
        match versions::check_kubernetes(&self.client, role).await {
            Ok(_) => Ok(()),
            Err(VersionError::Unreadable(error)) => Err(self.cannot("read the version")(error)),
            Err(VersionError::TooOld(problem)) => bail!("{self}: {problem}"),
        }
    }

    /// Reports each operator that is too old. That is no error, since the other kinds of job work.
    pub(super) async fn check_operators(&self, role: Role) -> Result<()> {
        let problems = versions::check_operators(&self.client, role).await;
        for (kind, problem) in problems.map_err(self.cannot("read the CRDs"))? {
            (self.progress)(format!("{}: no {kind} can be sent from or to it. {problem}", self.name));
        }
        Ok(())
    }

    /// Returns a function that adds the failed `action` and this cluster's name to an error.
    pub(super) fn cannot(&self, action: impl fmt::Display) -> impl Fn(ApiError) -> Error {
        move |error| anyhow!("cannot {action} in {self}: {error}")
    }

    pub(super) async fn get(&self, object: &ObjectRef) -> Result<Option<Object>> {
        self.client.get(object).await.map_err(self.cannot(format_args!("read {object}")))
    }

    pub(super) async fn get_json(&self, object: &ObjectRef) -> Result<Option<Value>> {
        self.get(object).await?.map(|found| found.read()).transpose().map_err(Error::msg)
    }

    /// Returns one value of a Secret, if the value exists and is text.
    pub(super) async fn secret_value(&self, secret: &Key, key: &str) -> Result<Option<String>> {
        let api = self.client.api_in::<Secret>(secret.namespace().unwrap_or_default());
        let found = optional(api.get(secret.name()).await);
        let found = found.map_err(self.cannot(format!("read {}", secret.of(Kind::SECRET))))?;
        Ok(found.and_then(|found| String::from_utf8(found.data?.remove(key)?.0).ok()))
    }

    /// Collects what `pick` returns for each object that has the `labels`, in all namespaces.
    pub(super) async fn list<T>(
        &self,
        kind: Kind,
        labels: &str,
        pick: impl FnMut(Object) -> Option<T>,
    ) -> Result<Vec<T>> {
        let source = Source { labels: labels.into(), ..Source::all(kind) };
        list_if_served(&self.client, &source, pick)
            .await
            .map_err(self.cannot(format_args!("list {}", kind.plural)))
    }

    pub(super) async fn write(&self, objects: &[DesiredObject]) -> Result<()> {
        for desired @ DesiredObject { kind, manifest, mode } in objects {
            let object = desired.object_ref();
            let before = self.get(&object).await?.map(without_controller_fields);
            let written = match mode {
                WriteMode::CreateIfMissing if before.is_some() => Ok(()),
                WriteMode::CreateIfMissing => self.client.create(*kind, manifest.clone()).await.map(drop),
                WriteMode::Apply => self.client.apply(*kind, manifest.clone()).await,
                WriteMode::ReplaceSpec(old) => {
                    self.client.patch(&object, replace_spec(old, &manifest["spec"])).await
                }
            };
            written.map_err(self.cannot(format_args!("write {object}")))?;
            let change = match before {
                None => "created",
                _ if self.get(&object).await?.map(without_controller_fields) == before => "unchanged",
                _ => "configured",
            };
            (self.progress)(format!("{}: {object} {change}", self.name));
        }
        Ok(())
    }

    /// Returns the objects whose label `keys::JOINED` has this value, other than those in `except`.
    pub(super) async fn labelled(&self, label: &str, except: &[DesiredObject]) -> Result<Vec<ObjectRef>> {
        let selector = format!("{}={label}", keys::JOINED);
        let mut found = Vec::new();
        for kind in LABELLED_KINDS {
            found.extend(self.list(kind, &selector, |object| Some(object.meta.key.of(kind))).await?);
        }
        found.retain(|object| except.iter().all(|desired| desired.object_ref() != *object));
        Ok(found)
    }

    pub(super) async fn delete(&self, objects: &[ObjectRef]) -> Result<()> {
        for object in objects {
            if self.client.delete(object).await.map_err(self.cannot(format_args!("delete {object}")))? {
                (self.progress)(format!("{}: {object} deleted", self.name));
            }
        }
        Ok(())
    }
}

/// Returns an object's manifest without the fields that controllers may change at any moment.
fn without_controller_fields(object: Object) -> Value {
    let mut manifest = object.read().unwrap_or_default();
    let metadata = json!({"resourceVersion": null, "managedFields": null, "finalizers": null});
    json_patch::merge(&mut manifest, &json!({"metadata": metadata, "status": null}));
    manifest
}
