//! One of the two clusters, and the objects that it is to have.

use std::fmt;

use roadstead_api::keys;
use roadstead_client::Client;
use roadstead_controller::jobs::versions::Role;
use roadstead_model::cluster::{ApiError, Key, Kind, Object, ObjectRef, Source};
use roadstead_runtime::cluster_id;
use serde_json::{Value, json};

use super::Outcome;
use crate::versions;

/// Every kind that may get the label `keys::JOINED`, in the order in which they are deleted: rights go before
/// the guard on them, and last goes the one from which the label can be read.
const LABELLED: [Kind; 15] = [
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

/// Is told each thing that is done, as a line.
pub type Progress<'a> = &'a dyn Fn(String);

pub struct Side {
    /// Its kubeconfig's context.
    pub name: String,
    pub client: Client,
    pub config: kube::Config,
    pub(super) id: String,
}

pub struct Wanted {
    kind: Kind,
    pub manifest: Value,
    hold: Hold,
}

enum Hold {
    /// It is ours alone.
    Own,
    /// It is left as it is if it exists.
    IfMissing,
    /// Others edit it too, and its spec is based on this one.
    Spec(Value),
}

pub fn spec_of(object: &Object) -> Value {
    let mut whole: Value = object.read().unwrap_or_default();
    whole.get_mut("spec").filter(|spec| spec.is_object()).map_or(json!({}), Value::take)
}

/// Less what controllers write, which may change at any moment.
fn as_declared(object: &Object) -> Value {
    let mut whole = object.read().unwrap_or_default();
    let metadata = json!({"resourceVersion": null, "managedFields": null, "finalizers": null});
    json_patch::merge(&mut whole, &json!({"metadata": metadata, "status": null}));
    whole
}

/// A patch that holds only if nobody has edited the spec. The status may have changed.
pub fn new_spec(earlier: &Value, spec: &Value) -> Vec<Value> {
    [("test", earlier), ("replace", spec)]
        .map(|(op, value)| json!({"op": op, "path": "/spec", "value": value}))
        .into()
}

impl Wanted {
    /// Nulls are left out.
    fn new(kind: Kind, written: Value, hold: Hold) -> Self {
        let mut manifest = json!({"apiVersion": kind.api_version, "kind": kind.name});
        json_patch::merge(&mut manifest, &written);
        Self { kind, manifest, hold }
    }

    pub(super) fn own((kind, manifest): (Kind, Value), label: &str) -> Self {
        Self::new(kind, manifest, Hold::Own).labelled(label)
    }

    pub(super) fn if_missing(kind: Kind, manifest: Value) -> Self {
        Self::new(kind, manifest, Hold::IfMissing)
    }

    pub(super) fn namespace(name: &str, mut metadata: Value) -> Self {
        metadata["name"] = name.into();
        Self::if_missing(Kind::NAMESPACE, json!({"metadata": metadata}))
    }

    /// It is given the label only if it is made.
    pub(super) fn edited(object: &ObjectRef, found: Option<&Object>, spec: Value, label: &str) -> Self {
        let hold = found.map_or(Hold::IfMissing, |it| Hold::Spec(spec_of(it)));
        let labels = found.map_or(json!({keys::JOINED: label}), |it| json!(it.meta.labels));
        Self::new(
            object.kind,
            json!({"metadata": {"name": object.key.name(), "labels": labels}, "spec": spec}),
            hold,
        )
    }

    pub(super) fn labelled(mut self, label: &str) -> Self {
        json_patch::merge(&mut self.manifest, &json!({"metadata": {"labels": {keys::JOINED: label}}}));
        self
    }

    fn object(&self) -> ObjectRef {
        let [name, namespace] = ["name", "namespace"].map(|field| self.manifest["metadata"][field].as_str());
        let name = name.unwrap_or_default();
        namespace.map_or_else(|| Key::global(name), |namespace| Key::new(namespace, name)).of(self.kind)
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cluster {:?}", self.name)
    }
}

impl Side {
    pub async fn open(name: &str, client: Client, config: kube::Config) -> Outcome<Self> {
        let unusable = |error| format!("cannot use cluster {name:?}, at {}: {error}", config.cluster_url);
        let id = cluster_id(&client).await.map_err(unusable)?;
        if client.served(Kind::WORKLOAD.api_version).await.map_err(unusable)?.is_empty() {
            return Err(format!(
                "cluster {name:?} does not serve {}: run Roadstead there first",
                Kind::WORKLOAD.api_version
            ));
        }
        Ok(Self { name: name.into(), client, config, id })
    }

    pub(super) async fn check_kubernetes(&self, role: Role) -> Outcome {
        let verdict = versions::check_kubernetes(&self.client, role).await;
        verdict
            .map_err(self.cannot("read the version"))?
            .map(drop)
            .map_err(|problem| format!("{self}: {problem}"))
    }

    /// An operator that is too old is only told of, since the other kinds of job work.
    pub(super) async fn check_operators(&self, role: Role, progress: Progress<'_>) -> Outcome {
        let problems =
            versions::check_operators(&self.client, role).await.map_err(self.cannot("read the CRDs"))?;
        problems.iter().for_each(|(kind, problem)| {
            progress(format!("{}: no {kind} can be sent from or to it. {problem}", self.name))
        });
        Ok(())
    }

    pub(super) fn cannot(&self, what: impl fmt::Display) -> impl Fn(ApiError) -> String {
        move |error| format!("cannot {what} in {self}: {error}")
    }

    pub(super) async fn get(&self, object: &ObjectRef) -> Outcome<Option<Object>> {
        self.client.get(object).await.map_err(self.cannot(format_args!("read {object}")))
    }

    pub(super) async fn read(&self, object: &ObjectRef) -> Outcome<Option<Value>> {
        self.get(object).await?.map(|found| found.read()).transpose()
    }

    /// In all namespaces. A kind that is not served has none.
    pub(super) async fn list(&self, kind: Kind, labels: &str, take: impl FnMut(Object)) -> Outcome {
        match self.client.list(&Source { labels: labels.into(), ..Source::all(kind) }, take).await {
            Err(error) if error.code() == Some(404) => Ok(()),
            listed => listed.map_err(self.cannot(format_args!("list {}", kind.plural))),
        }
    }

    pub(super) async fn make(&self, wanted: &[Wanted], progress: Progress<'_>) -> Outcome {
        for each @ Wanted { kind, manifest, hold } in wanted {
            let object = each.object();
            let before = self.get(&object).await?.as_ref().map(as_declared);
            let written = match (hold, &before) {
                (Hold::IfMissing, Some(_)) => Ok(()),
                (Hold::IfMissing, None) => self.client.create(*kind, manifest.clone()).await.map(drop),
                (Hold::Own, _) => self.client.apply(*kind, manifest.clone()).await,
                (Hold::Spec(earlier), _) => {
                    self.client.patch(&object, new_spec(earlier, &manifest["spec"])).await
                }
            };
            written.map_err(self.cannot(format_args!("write {object}")))?;
            let change = match before {
                None => "created",
                _ if self.get(&object).await?.as_ref().map(as_declared) == before => "unchanged",
                _ => "configured",
            };
            progress(format!("{}: {object} {change}", self.name));
        }
        Ok(())
    }

    /// What has the label, and is not wanted.
    pub(super) async fn labelled(&self, label: &str, wanted: &[Wanted]) -> Outcome<Vec<ObjectRef>> {
        let (mut found, selector) = (Vec::new(), format!("{}={label}", keys::JOINED));
        for kind in LABELLED {
            self.list(kind, &selector, |it| found.push(it.meta.key.of(kind))).await?;
        }
        found.retain(|object| wanted.iter().all(|it| it.object() != *object));
        Ok(found)
    }

    pub(super) async fn delete(&self, objects: &[ObjectRef], progress: Progress<'_>) -> Outcome {
        for object in objects {
            if self.client.delete(object).await.map_err(self.cannot(format_args!("delete {object}")))? {
                progress(format!("{}: {object} deleted", self.name));
            }
        }
        Ok(())
    }
}
