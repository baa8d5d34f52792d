//! A client for one API server of a sandbox.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{
    ApiResource, DynamicObject, ListParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams,
};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::GroupVersionKind;
use kube::{Api, ResourceExt};
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

pub const CONCURRENCY: usize = 16;

pub struct Cluster {
    pub name: String,
    /// A kubeconfig whose current context is this cluster.
    pub kubeconfig: String,
    client: kube::Client,
    own_writes: AtomicU64,
}

impl Cluster {
    pub async fn connect(all: &Kubeconfig, name: &str) -> anyhow::Result<Self> {
        let kubeconfig = Kubeconfig { current_context: Some(name.into()), ..all.clone() };
        let text = serde_json::to_string(&kubeconfig)?;
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        let url = &config.cluster_url;
        let is_loopback = matches!(url.host(), Some("127.0.0.1" | "localhost"));
        ensure!(is_loopback, "{name} is at {url}, which is not loopback: give a sandbox's kubeconfig");
        Ok(Self { name: name.into(), kubeconfig: text, client: config.try_into()?, own_writes: 0.into() })
    }

    /// Returns the API for objects with the kind and namespace of `like`.
    fn api(&self, like: &Value) -> Api<DynamicObject> {
        let [api_version, kind] =
            ["apiVersion", "kind"].map(|field| like[field].as_str().unwrap_or_default());
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        match like["metadata"]["namespace"].as_str() {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        }
    }

    pub async fn get(&self, object: &Value) -> anyhow::Result<Option<Value>> {
        Ok(self.api(object).get_opt(name_of(object)).await?.map(|found| found.data))
    }

    pub async fn has_any(&self, like: &Value, labels: &str) -> kube::Result<bool> {
        Ok(!self.api(like).list(&ListParams::default().labels(labels).limit(1)).await?.items.is_empty())
    }

    pub async fn create(&self, objects: impl IntoIterator<Item = Value>) -> anyhow::Result<()> {
        let create = async |object: Value| {
            self.own_writes.fetch_add(1, Ordering::Relaxed);
            let (api, what) = (self.api(&object), format!("{} {}", object["kind"], name_of(&object)));
            let created = api.create(&PostParams::default(), &serde_json::from_value(object)?).await;
            created.map(drop).with_context(|| format!("cannot create {what} in {}", self.name))
        };
        stream::iter(objects).map(Ok).try_for_each_concurrent(CONCURRENCY, create).await
    }

    /// Patches the object's status if `changes` has one, or else the object itself.
    pub async fn merge(&self, changes: &Value) -> anyhow::Result<()> {
        self.own_writes.fetch_add(1, Ordering::Relaxed);
        let (api, name, options) = (self.api(changes), name_of(changes), PatchParams::default());
        match changes["status"].is_null() {
            true => api.patch(name, &options, &Patch::Merge(changes)).await?,
            false => api.patch_status(name, &options, &Patch::Merge(changes)).await?,
        };
        Ok(())
    }

    /// Returns a future that watches a collection from now on, and sends each object the first time it is `wanted`.
    pub async fn watch(
        &self,
        like: &Value,
        wanted: fn(&Value) -> bool,
        found: UnboundedSender<DynamicObject>,
    ) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + use<>> {
        let (api, mut seen) = (self.api(like), HashSet::new());
        let mut version =
            api.list(&ListParams::default().limit(1)).await?.metadata.resource_version.unwrap_or_default();
        Ok(async move {
            loop {
                let mut events = api.watch(&WatchParams::default(), &version).await?.boxed();
                while let Some(event) = events.try_next().await? {
                    match event {
                        WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                            version = object.resource_version().unwrap_or_default();
                            if wanted(&object.data) && seen.insert(object.name_any()) {
                                found.send(object)?;
                            }
                        }
                        WatchEvent::Error(error) => bail!("a watch fell behind: {error}"),
                        WatchEvent::Deleted(_) | WatchEvent::Bookmark(_) => {}
                    }
                }
            }
        })
    }

    /// Returns the number of writes since the server started, excluding this client's and those to Leases.
    pub async fn writes(&self) -> anyhow::Result<u64> {
        let metrics = self.client.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
        let is_write = |line: &&str| {
            let has_verb = |verb| line.contains(&format!("verb=\"{verb}\""));
            line.starts_with("apiserver_request_total{")
                && ["POST", "PUT", "PATCH", "APPLY", "DELETE"].into_iter().any(has_verb)
                && !line.contains("resource=\"leases\"")
        };
        let counts =
            metrics.lines().filter(is_write).filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
        Ok((counts.sum::<f64>() as u64).saturating_sub(self.own_writes.load(Ordering::Relaxed)))
    }
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}
