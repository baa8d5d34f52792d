//! Looks for what a job's pods refer to, and copies what follows them.
//!
//! Objects are read as they are needed and never watched, so the manager keeps none, and needs no right to
//! list them. A follower is owned by the offers of the jobs that use it, so that the worker's own garbage
//! collector removes it with the last of them, even while the manager is away.

mod step;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use roadstead_api::keys;
use roadstead_client::Client;
use roadstead_controller::multikueue::identity::Marks;
use roadstead_controller::multikueue::tasks::{
    CandidateWorker, DependencySync, PrefilterInput, PrefilterTargets,
};
use roadstead_engine::{Bar, Name};
use roadstead_model::cluster::{ApiError, Key, Kind, Meta, Object, ObjectRef, Owner};
use roadstead_model::dependencies::ObjectReference;
use roadstead_model::messages::excerpt;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use self::step::{Content, Original, Step, bar};
use super::WorkerConnector;

const MOST_NEEDS: usize = 500;
/// How many jobs are seen to at once. It bounds the objects that are in memory too.
const CHECKS_AT_ONCE: usize = 16;
const DELIVERIES_AT_ONCE: usize = 8;
/// All the workers are asked before any is chosen, so one that hangs must not take long.
const FOR_A_LOOK: Duration = Duration::from_secs(3);
/// Two jobs may race to create one follower, or the collector to remove it.
const RETRIES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(250), Duration::from_secs(1)];
/// So few owners of a follower may all have gone. Its collector is then given this long to show it.
const FEW_OWNERS: usize = 4;
const FOR_THE_COLLECTOR: Duration = Duration::from_millis(250);

pub struct Followers {
    means: Arc<WorkerConnector>,
    checks: Semaphore,
    /// By worker.
    deliveries: Mutex<HashMap<Key, Arc<Semaphore>>>,
}

fn unchecked(problem: impl ToString) -> Bar {
    bar(true, format!("could not be checked for what its pods refer to: {}", excerpt(&problem.to_string())))
}

/// The outer `None` is for a server that does not let us look.
async fn look(client: &Client, object: &ObjectRef) -> Result<Option<Option<Object>>, Bar> {
    match timeout(FOR_A_LOOK, client.get(object)).await.map_err(|_| unchecked("no answer in time"))? {
        Err(error) if error.code() == Some(403) => Ok(None),
        found => found.map(Some).map_err(unchecked),
    }
}

impl Followers {
    pub fn new(means: Arc<WorkerConnector>) -> Self {
        Self { means, checks: Semaphore::new(CHECKS_AT_ONCE), deliveries: Mutex::default() }
    }

    async fn original(&self, object: &ObjectRef) -> Result<Original, Bar> {
        match object.kind {
            Kind::VOLUME_CLAIM => return Ok(Original::Stays("and claims do not follow")),
            Kind::SERVICE_ACCOUNT => return Ok(Original::Stays("and accounts do not follow")),
            _ => {}
        }
        Ok(match look(&self.means.home, object).await? {
            Some(found) => Original::of(object.kind, found.as_ref()),
            None => Original::Stays("which the manager may not read at home"),
        })
    }

    async fn originals(&self, objects: Vec<ObjectRef>) -> Result<Vec<Original>, Bar> {
        let mut all = Vec::new();
        for object in &objects {
            all.push(self.original(object).await?);
        }
        Ok(all)
    }

    fn client(&self, cluster: &Key) -> Result<Client, Bar> {
        self.means.clients.client(cluster).ok_or_else(|| unchecked("it is not connected"))
    }

    /// The workers that cannot have all that is needed. What a worker does not let us see is left to it.
    pub async fn check(
        &self,
        PrefilterInput { namespace, dependencies: needs, .. }: &PrefilterInput,
        panel: &PrefilterTargets,
    ) -> Vec<(Name, Bar)> {
        if needs.is_empty() {
            return Vec::new();
        }
        let _turn = self.checks.acquire().await;
        let object = |need: &ObjectReference| Key::new(namespace, &need.name).of(need.kind);
        let originals = match needs.len() {
            ..=MOST_NEEDS => self.originals(needs.iter().map(object).collect()).await,
            _ => Err(bar(false, format!("is sent no job that refers to more than {MOST_NEEDS} objects"))),
        };
        let check = async |site: &CandidateWorker| {
            let originals = originals.as_ref().map_err(Bar::clone)?;
            let client = site.connected.then(|| self.client(&Key(site.name.clone())));
            let client = client.unwrap_or_else(|| Err(unchecked("it was not connected")))?;
            for (need, original) in needs.iter().zip(originals) {
                if let Some(there) = look(&client, &object(need)).await? {
                    step::next(need, original, there.as_ref(), &panel.identity)?;
                }
            }
            Ok(())
        };
        let found = join_all(panel.workers.iter().map(check)).await;
        panel
            .workers
            .iter()
            .zip(found)
            .filter_map(|(site, found)| Some((site.name.clone(), found.err()?)))
            .collect()
    }

    pub async fn deliver(&self, consignment: &DependencySync) -> Result<(), String> {
        let turns = self.turns_on(&consignment.cluster);
        let _turn = turns.acquire().await;
        for need in &consignment.dependencies {
            let mut outcome = self.send(need, consignment).await;
            for pause in RETRIES {
                if outcome.as_ref().is_err_and(|bar| bar.is_passing) {
                    sleep(pause).await;
                    outcome = self.send(need, consignment).await;
                }
            }
            outcome.map_err(|bar| bar.reason.to_string())?;
        }
        Ok(())
    }

    fn turns_on(&self, cluster: &Key) -> Arc<Semaphore> {
        let mut all = self.deliveries.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, turns| Arc::strong_count(turns) > 1);
        all.entry(cluster.clone()).or_insert_with(|| Semaphore::new(DELIVERIES_AT_ONCE).into()).clone()
    }

    async fn send(&self, need: &ObjectReference, consignment: &DependencySync) -> Result<(), Bar> {
        let DependencySync { identity, cluster, workload, offer, .. } = consignment;
        let (client, object) = (self.client(cluster)?, workload.sibling(&need.name).of(need.kind));
        let Some(there) = look(&client, &object).await? else { return Ok(()) };
        let original = self.original(&object).await?;
        let written = match step::next(need, &original, there.as_ref(), identity)? {
            Step::Nothing => Ok(()),
            Step::Create(content) => {
                let mut manifest = json!({"metadata": identity.sign(Marks::default())});
                manifest["metadata"]["annotations"][keys::CONTENT] = content.fingerprint().into();
                let names =
                    json!({"name": need.name, "namespace": workload.namespace(), "ownerReferences": [offer]});
                json_patch::merge(&mut manifest, &json!({"metadata": names}));
                json_patch::merge(&mut manifest, &json!(content));
                client.create(need.kind, manifest).await.map(drop)
            }
            Step::Share(meta, update) => share(&client, &object, sharing(meta, offer, update), meta).await,
        };
        written.map_err(|error: ApiError| {
            let reason =
                format!("refused its {} {:?}: {}", need.kind, need.name, excerpt(&error.to_string()));
            bar(matches!(error.code(), None | Some(404 | 409 | 422)), reason)
        })
    }
}

/// Before Kubernetes 1.34, a collector that has seen the last owner go deletes whatever owners came since.
async fn share(
    client: &Client,
    object: &ObjectRef,
    patch: Vec<Value>,
    follower: &Meta,
) -> Result<(), ApiError> {
    client.patch(object, patch).await?;
    if follower.co_owners.len() > FEW_OWNERS {
        return Ok(());
    }
    sleep(FOR_THE_COLLECTOR).await;
    client.get(object).await?.map(drop).ok_or_else(|| ApiError::NoAnswer("it was removed at once".into()))
}

/// It holds for any version of the follower, so that the jobs of a burst need not take turns.
fn sharing(follower: &Meta, offer: &Owner, update: Option<&Content>) -> Vec<Value> {
    let add = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    let mut operations = vec![json!({"op": "test", "path": "/metadata/uid", "value": follower.uid})];
    if follower.co_owners.is_empty() {
        operations.push(
            json!({"op": "test", "path": "/metadata/resourceVersion", "value": follower.version.to_string()}),
        );
        operations.push(add("/metadata/ownerReferences", json!([offer])));
    } else if !follower.co_owners.contains_key(&offer.uid) {
        operations.push(add("/metadata/ownerReferences/-", json!(offer)));
    }
    if let Some(content @ Content { data, binary_data, .. }) = update {
        let mark = format!("/metadata/annotations/{}", keys::CONTENT.replace('/', "~1"));
        operations.extend([
            add("/data", json!(data)),
            add("/binaryData", json!(binary_data)),
            add(&mark, content.fingerprint().into()),
        ]);
    }
    operations
}
