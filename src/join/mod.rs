//! Makes one cluster a worker of another, and undoes that, by creating and deleting ordinary objects in both.
//!
//! `Join::prepare` works out the [`settings`]. `Join::apply` then writes the objects of [`worker`] to the worker, and
//! those of [`manager`] and [`fleet`] to the manager. [`check`] tests the result. Every object gets the label
//! `keys::JOINED`, by which a later `join` or [`leave`] finds it. Manifests are JSON, because `--dry-run` prints them
//! and because an edit through a typed struct would drop fields that are newer than the struct.

mod admission_policy;
mod check;
mod cluster;
mod credentials;
mod desired;
mod fleet;
mod leave;
mod manager;
mod options;
mod queues;
mod settings;
mod worker;

use anyhow::{Result, ensure};
use roadstead_controller::jobs::versions::Role;
use roadstead_model::cluster::{Key, Kind, ObjectRef};
use roadstead_model::text::fingerprint;
use serde_json::{Value, json};

pub use self::admission_policy::POD_POLICY_SUFFIX;
pub use self::cluster::Cluster;
use self::credentials::Tunnel;
pub use self::credentials::{TOKEN_PLACEHOLDER, TokenTrust};
pub use self::leave::Leave;
pub use self::options::{Options, parse_name};
use self::settings::{RemoteQueue, Settings};

pub struct Join {
    pub manager: Cluster,
    pub worker: Cluster,
    pub settings: Settings,
    pub trust: Option<TokenTrust>,
    /// How the manager reaches the worker's API server.
    endpoint: kube::Config,
    /// The name, or the start of the name, of this join's objects. It is the same whoever joins these two clusters.
    id: String,
    tunnel: Option<Tunnel>,
}

/// The objects that an earlier join created, and that this join does not need.
pub struct ObsoleteObjects {
    on_manager: Vec<ObjectRef>,
    on_worker: Vec<ObjectRef>,
}

fn join_id(manager: &Cluster, worker: &Cluster, name: &str) -> String {
    format!("roadstead-{}", fingerprint(&[&manager.id, &worker.id, name], 8))
}

/// Returns the value of `keys::JOINED` on the manager. The worker has another, since the two may be one cluster.
fn manager_label(id: &str) -> String {
    format!("{id}-manager")
}

fn worker_label(id: &str) -> String {
    format!("{id}-worker")
}

impl Join {
    /// Checks both clusters, and combines the options with what an earlier join set up. Changes nothing.
    pub async fn prepare(manager: Cluster, worker: Cluster, name: String, options: Options) -> Result<Self> {
        manager.check_kubernetes(Role::Manager).await?;
        worker.check_kubernetes(Role::Worker).await?;
        let id = join_id(&manager, &worker, &name);
        let settings = Settings::resolve(name, options, &manager, &worker).await?;
        let mut endpoint = worker.config.clone();
        endpoint.cluster_url = settings.server.clone().unwrap_or(endpoint.cluster_url);
        ensure!(
            endpoint.cluster_url.scheme_str() == Some("https") && !endpoint.accept_invalid_certs,
            "a manager uses only verified TLS: give {worker} an https:// server and a certificate-authority in the kubeconfig"
        );
        let mut join = Self { manager, worker, settings, endpoint, id, trust: None, tunnel: None };
        join.tunnel = Tunnel::find_or_generate(&join).await?;
        if join.settings.trust_tokens {
            join.trust = Some(TokenTrust::discover(&join).await?);
        }
        Ok(join)
    }

    /// Writes the objects, first to the worker so that the manager's first connection succeeds.
    /// Returns the obsolete objects, which must stay until the new connection works.
    pub async fn apply(&self) -> Result<ObsoleteObjects> {
        self.manager.check_operators(Role::Manager).await?;
        self.worker.check_operators(Role::Worker).await?;
        let for_worker = self.worker_objects().await?;
        let mut on_worker = self.worker.labelled(&worker_label(&self.id), &for_worker).await?;
        // Without `prune`, only replaced credentials and admission policies are obsolete.
        let queue_kinds = [Kind::LOCAL_QUEUE, Kind::CLUSTER_QUEUE, Kind::FLAVOR];
        on_worker.retain(|object| self.settings.prune || !queue_kinds.contains(&object.kind));
        // Building the manager's objects can fail, so build them once before anything is written.
        let for_manager = self.manager_objects(None).await?;
        let on_manager = self.manager.labelled(&manager_label(&self.id), &for_manager).await?;
        self.check_jobs_are_safe(&on_worker).await?;
        self.worker.write(&for_worker).await?;
        let token = self.token().await?;
        self.manager.write(&self.manager_objects(token.as_deref()).await?).await?;
        Ok(ObsoleteObjects { on_manager, on_worker })
    }

    pub async fn delete(&self, obsolete: ObsoleteObjects) -> Result<()> {
        self.manager.delete(&obsolete.on_manager).await?;
        self.worker.delete(&obsolete.on_worker).await
    }

    /// Returns the key of one of this join's objects in the controller's namespace.
    fn system_key(&self, suffix: &str) -> Key {
        Key::new(&self.settings.system_namespace, &format!("{}{suffix}", self.id))
    }

    /// Returns the name of the worker's LocalQueue that all jobs are sent to, if there is such a queue.
    fn remote_queue(&self) -> Option<&str> {
        self.settings.remote_queue.as_ref().map(|queue| match queue {
            RemoteQueue::Existing(name) => name.as_str(),
            RemoteQueue::New(_) => &self.id,
        })
    }
}

fn metadata(key: &Key) -> Value {
    json!({"name": key.name(), "namespace": key.namespace()})
}
