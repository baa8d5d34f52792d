//! Making one cluster another's worker, and undoing that. It all comes to ordinary objects on the two sides.

mod check;
mod credentials;
mod fleet;
mod guard;
mod leave;
mod pod_guard;
mod queues;
mod side;
mod terms;
mod trust;
mod worker;

use roadstead_api::keys;
use roadstead_api::kueue::{ActiveStatus, MultiKueueClusterSpec};
use roadstead_api::time::Duration;
use roadstead_controller::jobs::versions::Role;
use roadstead_model::cluster::{Key, Kind, Object, ObjectRef, Stored};
use roadstead_model::rbac;
use roadstead_model::text::fingerprint;
use roadstead_runtime::{SECRET_READER, USER};
use serde_json::{Value, json};

pub use self::credentials::PLACEHOLDER;
use self::credentials::Tunnel;
pub use self::leave::Parting;
pub use self::pod_guard::POD_GUARD_SUFFIX;
pub use self::side::{Progress, Side, Wanted};
pub use self::terms::{Entrance, Request, Terms};
pub use self::trust::Trust;

/// An error says what is wrong, where, and what to do.
pub type Outcome<T = ()> = Result<T, String>;

pub struct Joining {
    pub manager: Side,
    pub worker: Side,
    pub terms: Terms,
    /// How the manager reaches the worker's API server.
    pub endpoint: kube::Config,
    pub trust: Option<Trust>,
    /// It names all that is made, and is the same whoever joins the two.
    id: String,
    tunnel: Option<Tunnel>,
}

pub struct Leftovers {
    at_home: Vec<ObjectRef>,
    on_worker: Vec<ObjectRef>,
}

fn id(manager: &Side, worker: &Side, name: &str) -> String {
    format!("roadstead-{}", fingerprint(&[&manager.id, &worker.id, name], 8))
}

/// The values of the label `keys::JOINED`. They differ, since both sides may be one cluster.
fn at_home(id: &str) -> String {
    format!("{id}-manager")
}

fn abroad(id: &str) -> String {
    format!("{id}-worker")
}

impl Joining {
    /// It changes nothing.
    pub async fn prepare(manager: Side, worker: Side, name: String, request: Request) -> Outcome<Self> {
        manager.check_kubernetes(Role::Manager).await?;
        worker.check_kubernetes(Role::Worker).await?;
        let (id, mut endpoint) = (id(&manager, &worker, &name), worker.config.clone());
        let terms = Terms::settle(name, request, &manager, &worker).await?;
        endpoint.cluster_url = terms.server.clone().unwrap_or(endpoint.cluster_url);
        let mut joining = Self { manager, worker, terms, endpoint, id, trust: None, tunnel: None };
        joining.check_endpoint()?;
        joining.tunnel = Tunnel::find_or_make(&joining).await?;
        if joining.terms.trust_tokens {
            joining.trust = Some(Trust::find(&joining).await?);
        }
        Ok(joining)
    }

    /// The worker comes first, so that the manager's first try succeeds. Returns what an earlier joining made
    /// and this one does not, which has to stay until this one works.
    pub async fn carry_out(&self, progress: Progress<'_>) -> Outcome<Leftovers> {
        self.manager.check_operators(Role::Manager, progress).await?;
        self.worker.check_operators(Role::Worker, progress).await?;
        let wanted = self.on_worker().await?;
        let mut on_worker = self.worker.labelled(&abroad(&self.id), &wanted).await?;
        // Without `prune`, only the credentials and the guards go that new ones have replaced.
        let queues = [Kind::LOCAL_QUEUE, Kind::CLUSTER_QUEUE, Kind::FLAVOR];
        on_worker.retain(|it| self.terms.prune || !queues.contains(&it.kind));
        // Whatever is going to be refused should be before anything is changed.
        let at_home = self.manager.labelled(&at_home(&self.id), &self.on_manager(None).await?).await?;
        self.check_jobs_are_safe(&on_worker).await?;
        self.worker.make(&wanted, progress).await?;
        self.manager.make(&self.on_manager(self.token().await?.as_deref()).await?, progress).await?;
        Ok(Leftovers { at_home, on_worker })
    }

    pub async fn remove(&self, leftovers: Leftovers, progress: Progress<'_>) -> Outcome {
        self.manager.delete(&leftovers.at_home, progress).await?;
        self.worker.delete(&leftovers.on_worker, progress).await
    }

    /// The end of the name of the kubeconfig's Secret: of how the worker is reached, and of where it is used.
    /// So any change to these is one to the MultiKueueCluster's spec, which its conditions can be held to.
    fn route(&self) -> [String; 2] {
        let Terms { tunnel, namespaces, .. } = &self.terms;
        let way = fingerprint(&[&self.kubeconfig(None), tunnel.as_deref().unwrap_or_default()], 4);
        [format!("-{way}"), fingerprint(&Vec::from_iter(namespaces.iter().map(String::as_str)), 4)]
    }

    /// The manager's MultiKueueCluster, as it stands.
    async fn cluster(&self) -> Outcome<Option<Stored<MultiKueueClusterSpec, ActiveStatus>>> {
        let found = self.manager.get(&Key::global(&self.terms.name).of(Kind::MULTIKUEUE_CLUSTER)).await?;
        found.map(Object::into_stored).transpose()
    }

    /// Without a `token`, the kubeconfig has a placeholder.
    pub async fn on_manager(&self, token: Option<&str>) -> Outcome<Vec<Wanted>> {
        let Terms { name, namespaces, system_namespace, .. } = &self.terms;
        let mut wanted: Vec<_> = namespaces.iter().map(|name| Wanted::namespace(name, json!({}))).collect();
        let mut own = Vec::new();
        if let Some(trust) = &self.trust {
            let account = json!({"metadata": {"name": keys::TOKEN_ACCOUNT, "namespace": system_namespace}});
            wanted.push(Wanted::if_missing(Kind::SERVICE_ACCOUNT, account));
            own.extend(trust.publication(&self.id));
        }
        own.extend(self.secret_readers().await?);
        own.extend(self.tunnel.as_ref().map(|tunnel| tunnel.end(false)));
        let secret = self.in_system(&self.route().concat());
        let kubeconfig = json!({"kubeconfig": self.kubeconfig(token)});
        own.push((Kind::SECRET, json!({"metadata": secret, "stringData": kubeconfig})));

        let annotations = json!({
            keys::NAMESPACES: Vec::from_iter(namespaces.iter().map(String::as_str)).join(","),
            keys::OWN_TOKENS: self.trust.as_ref().map(|_| "true"),
            keys::TOKEN_LIFETIME: self.trust.is_none().then(|| Duration(self.terms.token_lifetime.try_into().unwrap_or_default())),
            keys::TUNNEL: self.tunnel.as_ref().map(Tunnel::name),
        });
        let spec =
            json!({"clusterSource": {"kubeConfig": {"locationType": "Secret", "location": secret["name"]}}});
        own.push((
            Kind::MULTIKUEUE_CLUSTER,
            json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec}),
        ));
        wanted.extend(own.into_iter().map(|it| Wanted::own(it, &at_home(&self.id))));
        wanted.extend(self.fleet().await?);
        Ok(wanted)
    }

    /// They let the manager's controller read the Secrets of these namespaces.
    async fn secret_readers(&self) -> Outcome<Vec<(Kind, Value)>> {
        if self.terms.secrets.is_empty() {
            return Ok(Vec::new());
        }
        let controller = self.manager.read(&Key::global(USER).of(Kind::CLUSTER_ROLE_BINDING)).await?;
        let unknown =
            || format!("{} has no ClusterRoleBinding {USER:?} to say who its controller is", self.manager);
        let subjects = &controller.ok_or_else(unknown)?["subjects"];
        let each = self.terms.secrets.iter().map(|namespace| {
            let metadata = json!({"name": format!("{}-secrets", self.id), "namespace": namespace});
            rbac::binding(&metadata, Kind::CLUSTER_ROLE, &json!(SECRET_READER), subjects.clone())
        });
        Ok(each.collect())
    }

    fn system_key(&self, suffix: &str) -> Key {
        Key::new(&self.terms.system_namespace, &format!("{}{suffix}", self.id))
    }

    /// The metadata of an object in the controller's namespace.
    fn in_system(&self, suffix: &str) -> Value {
        json!({"name": self.system_key(suffix).name(), "namespace": self.terms.system_namespace})
    }

    /// The LocalQueue that all jobs enter on the worker, if there is one.
    fn entrance(&self) -> Option<&str> {
        self.terms.entrance.as_ref().map(|entrance| match entrance {
            Entrance::Existing(name) => name.as_str(),
            Entrance::New(_) => &self.id,
        })
    }
}
