//! Removes what the controller created at run time, which Helm and other package managers do not track.

use std::time::Duration;

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use roadstead_api::config::Configuration;
use roadstead_api::{crd, keys};
use roadstead_client::{Client, optional};
use roadstead_controller::coverage::{Coverage, ObservedPod, QUOTA_GATES, scheduling_gates_patch};
use roadstead_controller::jobs::Jobs;
use roadstead_model::cluster::{ApiError, Change, Key, Kind, Object, ObjectRef, Source, WorkQueue};
use roadstead_runtime::server::visibility::api_services;
use roadstead_runtime::server::webhook::{CONFIGURATIONS, OBSOLETE_CONFIGURATION};
use roadstead_runtime::{CERTIFICATE_SECRET, crds, lease_reader};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::list_if_served;

/// How long the Lease must have no holder. When one replica takes over from another, the gap is one retry at most.
const LEASE_VACANCY: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const KUEUE_VISIBILITY_SERVICE: &str = "kueue-visibility-server";
/// The kinds that can have the finalizer `keys::IN_USE`.
const FINALIZED_KINDS: [Kind; 5] =
    [Kind::WORKLOAD, Kind::CLUSTER_QUEUE, Kind::FLAVOR, Kind::ADMISSION_CHECK, Kind::TOPOLOGY];

pub struct Uninstaller<'a> {
    pub client: &'a Client,
    pub config: &'a Configuration,
    pub progress: &'a dyn Fn(String),
}

impl Uninstaller<'_> {
    /// Waits until Roadstead does not lead, since a running controller would register everything again.
    /// Returns whether Kueue leads now.
    pub async fn wait_until_stopped(&self) -> Result<bool, ApiError> {
        let election = lease_reader(self.config, self.client.clone());
        let (mut vacant_since, mut has_reported) = (Instant::now(), false);
        while vacant_since.elapsed() < LEASE_VACANCY {
            if let Some(leader) = election.holder().await? {
                if leader.endpoints.is_none() {
                    return Ok(true);
                }
                if !has_reported {
                    (self.progress)(format!("Waiting for the controller {} to stop.", leader.identity));
                }
                (vacant_since, has_reported) = (Instant::now(), true);
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(false)
    }

    /// Deletes the webhook configurations, APIServices and certificate. APIServices that point at Kueue stay.
    pub async fn deregister(&self) -> Result<(), ApiError> {
        for (kind, name) in CONFIGURATIONS.into_iter().chain([OBSOLETE_CONFIGURATION]) {
            self.delete(Key::global(name).of(kind)).await?;
        }
        for name in api_services() {
            let Some(found) = optional(self.client.api::<APIService>().get(&name).await)? else { continue };
            if found.spec.and_then(|spec| spec.service?.name).as_deref() != Some(KUEUE_VISIBILITY_SERVICE) {
                self.delete(Key::global(&name).of(Kind::API_SERVICE)).await?;
            }
        }
        self.delete(Key::new(self.config.namespace(), CERTIFICATE_SECRET).of(Kind::SECRET)).await
    }

    /// Switches off the conversion of each CRD that the controller converted.
    pub async fn disable_conversions(&self) -> Result<(), ApiError> {
        for crd in crds::ALL.iter().map(|definition| definition.object()) {
            if let Some(stored) = self.client.get(&crd).await?.and_then(|object| object.read::<Value>().ok())
            {
                self.disable_conversion(crd, &stored["spec"]).await?;
            }
        }
        Ok(())
    }

    /// Leaves only the storage version served, since objects of another version would be stored unconverted.
    async fn disable_conversion(&self, crd: ObjectRef, spec: &Value) -> Result<(), ApiError> {
        let webhook = &spec["conversion"]["webhook"]["clientConfig"];
        let path = webhook["url"].as_str().or(webhook["service"]["path"].as_str());
        // If their CRD has no conversion webhook, Workloads are converted by an admission webhook.
        let is_workload = spec["names"]["kind"] == Kind::WORKLOAD.name;
        if !path.map_or(is_workload, |path| path.ends_with(crd::CONVERSION_PATH)) {
            return Ok(());
        }
        let set = |path: &str, value: &Value| json!({"op": "add", "path": path, "value": value});
        let mut patch = Vec::new();
        for (index, version) in spec["versions"].as_array().into_iter().flatten().enumerate() {
            patch.push(set(&format!("/spec/versions/{index}/served"), &version["storage"]));
        }
        patch.push(set("/spec/conversion", &json!({"strategy": "None"})));
        self.client.patch(&crd, patch).await?;
        (self.progress)(format!("{crd} is no longer converted"));
        Ok(())
    }

    /// Removes the quota gates that no other controller would. A successor manages the gate of elastic jobs, without
    /// which their added pods would start beyond the quota.
    pub async fn remove_quota_gates(&self, has_successor: bool) -> Result<(), ApiError> {
        let gates: &[&str] = if has_successor { &[keys::QUOTA_GATE] } else { &QUOTA_GATES };
        let removal = |pod: &Object| {
            let gated = ObservedPod::read(pod).ok()?.filter(|pod| pod.has_any_of(gates))?;
            Some(scheduling_gates_patch(&gated.gates_other_than(gates)))
        };
        self.remove_from_all(Coverage::source(self.config), "quota gate", removal).await
    }

    pub async fn remove_finalizers(&self) -> Result<(), ApiError> {
        let in_use = FINALIZED_KINDS.map(|kind| (Source::all(kind), keys::IN_USE));
        let pods = (Source { labels: keys::MANAGED.into(), ..Source::all(Kind::POD) }, keys::MANAGED);
        for (source, finalizer) in in_use.into_iter().chain([pods]) {
            self.remove_finalizer(source, finalizer).await?;
        }
        Ok(())
    }

    /// Removes the finalizer that keeps a job for its dependents, which no other controller would.
    pub async fn release_awaited_jobs(&self) -> Result<(), ApiError> {
        let (mut kinds, mut work_queue) = (Jobs::new(self.config), WorkQueue::default());
        for job_kind in list_if_served(self.client, &Source::all(Kind::JOB_KIND), Some).await? {
            _ = kinds.observe(Kind::JOB_KIND, Change::Applied(job_kind.into()), &mut work_queue);
        }
        for kind in Vec::from_iter(kinds.catalog.kinds().map(|kind| kind.kind())) {
            let source = Source { labels: keys::QUEUE_NAME.into(), ..Source::all(kind) };
            match self.remove_finalizer(source, keys::AWAITED).await {
                // The controller cannot have added a finalizer to a kind that it may not list.
                Err(error) if error.is_denial() => {}
                result => result?,
            }
        }
        Ok(())
    }

    async fn remove_finalizer(&self, source: Source, finalizer: &str) -> Result<(), ApiError> {
        let removal = |Object { meta, .. }: &Object| {
            let others = Vec::from_iter(meta.finalizers.iter().filter(|name| *name != finalizer));
            meta.has_finalizer(finalizer).then(|| json!({"metadata": {"finalizers": others}}))
        };
        self.remove_from_all(Source { metadata_only: true, ..source }, "finalizer", removal).await
    }

    /// Applies the merge patch that `removal` returns for each object. Lists again until no object needs a patch,
    /// since objects change in the meantime.
    async fn remove_from_all(
        &self,
        source: Source,
        what: &str,
        removal: impl Fn(&Object) -> Option<Value>,
    ) -> Result<(), ApiError> {
        loop {
            let with_patch = |object: Object| removal(&object).map(|patch| (object.meta, patch));
            let patches = list_if_served(self.client, &source, with_patch).await?;
            let count = patches.len();
            if count == 0 {
                return Ok(());
            }
            for (meta, patch) in patches {
                match self.client.merge(&meta.key.of(source.kind), Some(meta.version), patch).await {
                    Err(error) if !matches!(error.code(), Some(404 | 409)) => return Err(error),
                    _ => {}
                }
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
