//! Checks that workers have a job's dependencies, which are the objects that its pods refer to. Copies those that are
//! ConfigMaps, Secrets, headless Services and claims for devices to the chosen worker.
//!
//! Objects are read on demand and never watched, so the manager caches none, and needs no permission to list them. A
//! copy is owned by the offers of the jobs that use it. So the worker's garbage collector deletes the copy with the
//! last of those offers, even while the manager is down.

mod plan;

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use roadstead_api::keys;
use roadstead_client::{Client, merged};
use roadstead_controller::multikueue::identity::RemoteMeta;
use roadstead_controller::multikueue::tasks::{
    CandidateWorker, DependencySync, PrefilterInput, PrefilterTargets,
};
use roadstead_engine::{FilterRejection, Name};
use roadstead_model::cluster::{ApiError, Key, Kind, Meta, Object, ObjectRef, Owner};
use roadstead_model::dependencies::{CLAIM_KINDS, ObjectReference};
use roadstead_model::messages::excerpt;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use self::plan::{Action, Content, Original, permanent, transient};
use super::WorkerConnector;
use crate::keyed_limiter::KeyedLimiter;

const MAX_DEPENDENCIES: usize = 500;
/// How many jobs are checked at once. This also bounds the objects that are in memory.
const CONCURRENT_CHECKS: usize = 16;
const CONCURRENT_SYNCS: usize = 8;
/// All the workers are checked before any is chosen, so a worker that hangs has to time out quickly.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);
/// The delays before each retry. Two jobs may race to create one copy, or with the garbage collector.
const RETRY_DELAYS: [Duration; 3] = [Duration::ZERO, Duration::from_millis(250), Duration::from_secs(1)];
/// With this few owners, all of a copy's owners may be deleted already. See `share`.
const FEW_OWNERS: usize = 4;
const GC_WAIT: Duration = Duration::from_millis(250);

pub struct DependencySyncer {
    connector: Arc<WorkerConnector>,
    checks: Semaphore,
    syncs_per_worker: KeyedLimiter<CONCURRENT_SYNCS>,
}

fn check_failed(problem: impl ToString) -> FilterRejection {
    transient(format!("could not be checked for what its pods refer to: {}", excerpt(&problem.to_string())))
}

#[expect(clippy::large_enum_variant, reason = "it is matched at once, and never stored")]
enum Lookup {
    Found(Option<Object>),
    Forbidden,
}

async fn look_up(client: &Client, object: &ObjectRef) -> Result<Lookup, FilterRejection> {
    let is_required = CLAIM_KINDS.contains(&object.kind) || object.kind == Kind::SERVICE;
    match timeout(LOOKUP_TIMEOUT, client.get(object)).await.map_err(|_| check_failed("no answer in time"))? {
        Err(error) if error.code() == Some(403) && is_required => Err(permanent(format!(
            "does not let the manager copy {}: run `roadstead join` for it again",
            object.kind.plural
        ))),
        Err(error) if error.code() == Some(403) => Ok(Lookup::Forbidden),
        found => found.map(Lookup::Found).map_err(check_failed),
    }
}

impl DependencySyncer {
    pub fn new(connector: Arc<WorkerConnector>) -> Self {
        let checks = Semaphore::new(CONCURRENT_CHECKS);
        Self { connector, checks, syncs_per_worker: KeyedLimiter::default() }
    }

    async fn original(&self, object: &ObjectRef) -> Result<Original, FilterRejection> {
        match object.kind {
            Kind::VOLUME_CLAIM => return Ok(Original::NotCopied("and volume claims are never copied")),
            Kind::SERVICE_ACCOUNT => return Ok(Original::NotCopied("and accounts are never copied")),
            _ => {}
        }
        Ok(match look_up(&self.connector.home, object).await? {
            Lookup::Found(found) => Original::of(object.kind, found.as_ref()),
            Lookup::Forbidden => {
                Original::NotCopied("and the manager's controller may not read the original")
            }
        })
    }

    async fn originals(&self, input: &PrefilterInput) -> Result<Vec<(ObjectRef, Original)>, FilterRejection> {
        if input.dependencies.len() > MAX_DEPENDENCIES {
            let reason = format!("is sent no job that refers to more than {MAX_DEPENDENCIES} objects");
            return Err(permanent(reason));
        }
        let mut originals = Vec::new();
        for reference in &input.dependencies {
            let object = Key::new(&input.namespace, &reference.name).of(reference.kind);
            originals.push((object.clone(), self.original(&object).await?));
        }
        Ok(originals)
    }

    fn client(&self, cluster: &Key) -> Result<Client, FilterRejection> {
        self.connector.clients.client(cluster).ok_or_else(|| check_failed("it is not connected"))
    }

    /// Returns the workers that cannot have all of a job's dependencies. An object that the manager may not read on a
    /// worker is left to that worker, unless the job is charged by it.
    pub async fn check(
        &self,
        input: &PrefilterInput,
        targets: &PrefilterTargets,
    ) -> Vec<(Name, FilterRejection)> {
        if input.dependencies.is_empty() {
            return Vec::new();
        }
        let _permit = self.checks.acquire().await;
        let originals = self.originals(input).await;
        let check = async |worker: &CandidateWorker| {
            let originals = originals.as_ref().map_err(FilterRejection::clone)?;
            if !worker.connected {
                return Err(check_failed("it was not connected"));
            }
            let client = self.client(&Key(worker.name.clone()))?;
            for (reference, (object, original)) in input.dependencies.iter().zip(originals) {
                if let Lookup::Found(remote) = look_up(&client, object).await? {
                    plan::action_for(reference, original, remote.as_ref(), &targets.identity)?;
                }
            }
            Ok(())
        };
        let results = targets.workers.iter().zip(join_all(targets.workers.iter().map(check)).await);
        results.filter_map(|(worker, result)| Some((worker.name.clone(), result.err()?))).collect()
    }

    /// Copies a job's dependencies to a worker. An error is a phrase that follows the worker's name in a message.
    pub async fn sync(&self, sync: &DependencySync) -> Result<(), String> {
        let _permit = self.syncs_per_worker.semaphore(sync.cluster.name()).acquire_owned().await;
        for reference in &sync.dependencies {
            let mut result = self.sync_one(reference, sync).await;
            for delay in RETRY_DELAYS {
                if result.as_ref().is_err_and(|rejection| rejection.is_transient) {
                    sleep(delay).await;
                    result = self.sync_one(reference, sync).await;
                }
            }
            result.map_err(|rejection| rejection.reason.to_string())?;
        }
        Ok(())
    }

    async fn sync_one(
        &self,
        reference: &ObjectReference,
        sync: &DependencySync,
    ) -> Result<(), FilterRejection> {
        let DependencySync { identity, cluster, workload, offer, .. } = sync;
        let client = self.client(cluster)?;
        let ObjectReference { kind, name, .. } = reference;
        let object = workload.sibling(name).of(*kind);
        let Lookup::Found(remote) = look_up(&client, &object).await? else { return Ok(()) };
        let original = self.original(&object).await?;
        if CLAIM_KINDS.contains(kind) && original.claim_spec(*kind).as_ref() != sync.claims.get(&object) {
            return Err(permanent(format!("was not sent {kind} {name:?}, which has just been replaced")));
        }
        let written = match plan::action_for(reference, &original, remote.as_ref(), identity)? {
            Action::Nothing => Ok(()),
            Action::Create(content) => {
                let mut manifest = json!({"metadata": identity.with_origin(RemoteMeta::default())});
                manifest["metadata"]["annotations"][keys::CONTENT] = content.fingerprint().into();
                let metadata =
                    json!({"name": name, "namespace": workload.namespace(), "ownerReferences": [offer]});
                let manifest = merged(manifest, json!({"metadata": metadata}));
                client.create(*kind, merged(manifest, content.fields())).await.map(drop)
            }
            Action::Share(meta, update) => {
                share(&client, &object, share_patch(meta, offer, update), meta).await
            }
        };
        written.map_err(|error: ApiError| {
            let reason = format!("refused its {kind} {name:?}: {}", excerpt(&error.to_string()));
            let may_clear = matches!(error.code(), None | Some(404 | 409 | 422));
            if may_clear { transient(reason) } else { permanent(reason) }
        })
    }
}

/// Patches an existing copy, and checks that the copy survives. Before Kubernetes 1.34, a garbage collector that has
/// seen the last owner deleted also deletes a copy that has gained owners since.
async fn share(client: &Client, object: &ObjectRef, patch: Vec<Value>, copy: &Meta) -> Result<(), ApiError> {
    client.patch(object, patch).await?;
    if copy.co_owners.len() > FEW_OWNERS {
        return Ok(());
    }
    sleep(GC_WAIT).await;
    let survivor = client.get(object).await?;
    survivor.map(drop).ok_or_else(|| ApiError::NoAnswer("the copy was deleted at once".into()))
}

/// Returns the JSON patch that adds `offer` as an owner. If the copy has owners, the patch applies to any version of
/// it, so that a burst of jobs does not conflict.
fn share_patch(copy: &Meta, offer: &Owner, update: Option<&Content>) -> Vec<Value> {
    let add = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    let mut operations = vec![json!({"op": "test", "path": "/metadata/uid", "value": copy.uid})];
    if copy.co_owners.is_empty() {
        let version = copy.version.to_string();
        operations.push(json!({"op": "test", "path": "/metadata/resourceVersion", "value": version}));
        operations.push(add("/metadata/ownerReferences", json!([offer])));
    } else if !copy.co_owners.contains_key(&offer.uid) {
        operations.push(add("/metadata/ownerReferences/-", json!(offer)));
    }
    if let Some(content @ Content { data, binary_data, .. }) = update {
        let fingerprint_path = format!("/metadata/annotations/{}", keys::CONTENT.replace('/', "~1"));
        operations.extend([
            add("/data", json!(data)),
            add("/binaryData", json!(binary_data)),
            add(&fingerprint_path, content.fingerprint().into()),
        ]);
    }
    operations
}
