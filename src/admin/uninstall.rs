//! Removing what the controller has made at run time, which no package manager knows of.

use std::time::Duration;

use roadstead_api::config::Configuration;
use roadstead_api::{crd, keys};
use roadstead_client::Client;
use roadstead_controller::coverage::{Coverage, Observed, only_gates};
use roadstead_model::cluster::{ApiError, Key, Kind, Object, ObjectRef, Source};
use roadstead_runtime::server::visibility::api_services;
use roadstead_runtime::server::webhook::{CONFIGURATIONS, RENAMED_CONFIGURATION, Registration};
use roadstead_runtime::{CERTIFICATE, crds, onlooker};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{each, read};

/// A leader's lease is vacant between two of its replicas, for a retry period at most.
const VACANT_FOR: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(500);
const KUEUES_SERVICE: &str = "kueue-visibility-server";
const IN_USE: [Kind; 5] =
    [Kind::WORKLOAD, Kind::CLUSTER_QUEUE, Kind::FLAVOR, Kind::ADMISSION_CHECK, Kind::TOPOLOGY];

pub struct Uninstaller<'a> {
    pub client: &'a Client,
    pub config: &'a Configuration,
    pub progress: &'a dyn Fn(String),
}

impl Uninstaller<'_> {
    /// A controller that still ran would put it all back. Says whether Kueue leads now.
    pub async fn until_stopped(&self) -> Result<bool, ApiError> {
        let (onlooker, mut vacant_since, mut is_told) =
            (onlooker(self.config, self.client.clone()), Instant::now(), false);
        while vacant_since.elapsed() < VACANT_FOR {
            match onlooker.holder().await? {
                Some(holder) if holder.card.is_none() => return Ok(true),
                Some(holder) if !std::mem::replace(&mut is_told, true) => {
                    (self.progress)(format!("Waiting for the controller {} to stop.", holder.identity));
                    vacant_since = Instant::now();
                }
                Some(_) => vacant_since = Instant::now(),
                None => {}
            }
            sleep(POLL).await;
        }
        Ok(false)
    }

    /// Whether a controller runs, though it may hold no lease.
    pub async fn is_answered(&self) -> bool {
        Registration::confirm(self.client).await.is_ok()
    }

    /// What Kueue has registered again in the meantime stays.
    pub async fn deregister(&self) -> Result<(), ApiError> {
        for (kind, name) in CONFIGURATIONS.into_iter().chain([RENAMED_CONFIGURATION]) {
            self.delete(Key::global(name).of(kind)).await?;
        }
        for key in api_services().map(|name| Key::global(&name)) {
            if read(self.client, Kind::API_SERVICE, &key)
                .await?
                .is_some_and(|it| it["spec"]["service"]["name"] != KUEUES_SERVICE)
            {
                self.delete(key.of(Kind::API_SERVICE)).await?;
            }
        }
        self.delete(Key::new(self.config.namespace(), CERTIFICATE).of(Kind::SECRET)).await
    }

    pub async fn end_conversions(&self) -> Result<(), ApiError> {
        for object in crds::ALL.iter().map(|definition| definition.object()) {
            if let Some(stored) = read(self.client, Kind::CRD, &object.key).await? {
                self.end_conversion(object, &stored["spec"]).await?;
            }
        }
        Ok(())
    }

    /// Without conversion, the earlier version would store its objects wrongly.
    async fn end_conversion(&self, definition: ObjectRef, spec: &Value) -> Result<(), ApiError> {
        let target = &spec["conversion"]["webhook"]["clientConfig"];
        let path = target["url"].as_str().or(target["service"]["path"].as_str());
        // Without a conversion webhook, Workloads were converted by an admission webhook.
        let is_workload = spec["names"]["kind"] == Kind::WORKLOAD.name;
        if !path.map_or(is_workload, |it| it.ends_with(crd::CONVERSION_PATH)) {
            return Ok(());
        }
        let set = |path: String, value: Value| json!({"op": "add", "path": path, "value": value});
        let versions = spec["versions"].as_array().into_iter().flatten().enumerate();
        let unserved =
            versions.map(|(index, it)| set(format!("/spec/versions/{index}/served"), it["storage"].clone()));
        self.client
            .patch(
                &definition,
                unserved.chain([set("/spec/conversion".into(), json!({"strategy": "None"}))]).collect(),
            )
            .await?;
        (self.progress)(format!("{definition} is no longer converted"));
        Ok(())
    }

    /// No other controller would ever lift the quota gate.
    pub async fn lift_quota_gates(&self) -> Result<(), ApiError> {
        self.remove_from_all(Coverage::source(self.config), "quota gate", |pod| {
            Some(Observed::read(pod).ok()?.filter(Observed::is_gated)?.other_gates())
                .map(|it| only_gates(&it))
        })
        .await
    }

    pub async fn remove_finalizers(&self) -> Result<(), ApiError> {
        let pods = (Source { labels: keys::MANAGED.into(), ..Source::all(Kind::POD) }, keys::MANAGED);
        for (source, finalizer) in
            IN_USE.map(|kind| (Source::all(kind), keys::IN_USE)).into_iter().chain([pods])
        {
            self.remove_from_all(
                Source { metadata_only: true, ..source },
                "finalizer",
                |Object { meta, .. }| {
                    let others = Vec::from_iter(meta.finalizers.iter().filter(|it| *it != finalizer));
                    meta.has_finalizer(finalizer).then(|| json!({"metadata": {"finalizers": others}}))
                },
            )
            .await?;
        }
        Ok(())
    }

    /// Goes over the objects until none has a `removal` to be merged in, since any may change meanwhile.
    async fn remove_from_all(
        &self,
        source: Source,
        what: &str,
        removal: impl Fn(&Object) -> Option<Value>,
    ) -> Result<(), ApiError> {
        loop {
            let mut due = Vec::new();
            each(self.client, source.clone(), |it| due.extend(removal(&it).map(|patch| (it.meta, patch))))
                .await?;
            let count = due.len();
            for (meta, patch) in due {
                match self.client.merge(&meta.key.of(source.kind), Some(meta.version), patch).await {
                    Err(error) if !matches!(error.code(), Some(404 | 409)) => return Err(error),
                    _ => {}
                }
            }
            if count == 0 {
                return Ok(());
            }
            (self.progress)(format!("{}: the {what} is removed from {count}", source.kind.plural));
        }
    }

    async fn delete(&self, object: ObjectRef) -> Result<(), ApiError> {
        if self.client.delete(&object).await? {
            (self.progress)(format!("{object} deleted"));
        }
        Ok(())
    }
}
