//! Which objects are queued: the kinds, and the namespaces in which even a job without a queue label is.

use std::collections::BTreeSet;
use std::fmt::Display;

use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_api::meta::LabelSelector;
use roadstead_model::cluster::{Kind, Source};

use super::kinds::{self, pod};
use super::webhook::unsupported::Unsupported;
use super::{Catalog, KindRef, leader_worker_set};
use crate::config_cache::ConfigCache;

/// The kinds that are queued through their pods, each with its framework.
pub const PARENTS: [(Kind, &str); 3] = [
    (Kind::DEPLOYMENT, DEPLOYMENTS),
    (Kind::STATEFUL_SET, STATEFUL_SETS),
    (Kind::LEADER_WORKER_SET, leader_worker_set::FRAMEWORK),
];
pub const DEPLOYMENTS: &str = "deployment";
pub const STATEFUL_SETS: &str = "statefulset";

/// Returns the namespaces whose jobs are never queued, so that a cluster can always repair itself.
pub fn exempt_namespaces(config: &Configuration) -> [&str; 4] {
    ["kube-system", "kube-public", "kube-node-lease", config.namespace()]
}

/// Returns a field selector for the objects of all other namespaces.
pub fn outside_exempt_namespaces(config: &Configuration) -> String {
    outside(exempt_namespaces(config))
}

fn outside(namespaces: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(namespaces.into_iter().map(|name| format!("metadata.namespace!={name}"))).join(",")
}

pub struct Scope {
    /// The kinds that are queued as jobs, including those whose CRD the cluster does not have yet.
    pub kinds: Vec<KindRef>,
    /// The kinds for which the chart grants no RBAC: those of JobKinds, and those that other controllers queue.
    pub custom_kinds: Vec<Kind>,
    pub parents: Vec<(Kind, &'static str)>,
    /// True if a pod with none of those parents is queued.
    pub plain_pods: bool,
    /// The namespaces that have a LocalQueue named `default`.
    pub with_default_queue: BTreeSet<String>,
    /// True if a job that has no queue is suspended all the same.
    pub manage_jobs_without_queue_name: bool,
    /// The namespaces in which the two fields above apply.
    pub namespace_selector: LabelSelector,
    pub exempt_namespaces: Vec<String>,
    /// The prefixes of the resources that are never charged.
    pub excluded_resources: Vec<String>,
    /// The kinds that other controllers queue through Workloads.
    pub external: Vec<Kind>,
    /// The namespaces with a LocalQueue in which users may not change each other's jobs.
    pub protected_namespaces: BTreeSet<String>,
}

impl Scope {
    pub fn new(config: &Configuration, catalog: &Catalog, cache: &ConfigCache) -> Self {
        let parents: Vec<_> =
            PARENTS.into_iter().filter(|(_, framework)| config.enables(framework)).collect();
        let plain_pods = config.enables(pod::FRAMEWORK);
        let is_queued = |kind: &&KindRef| kind.kind() != Kind::POD || plain_pods || !parents.is_empty();
        let defaults = cache.local_queues.keys().filter(|key| key.name() == keys::DEFAULT_QUEUE);
        let external =
            Vec::from_iter(config.integrations.external_frameworks.iter().map(kinds::external_kind));
        let declared = catalog.declared().chain(catalog.external()).map(|kind| kind.kind());
        Self {
            kinds: catalog.kinds().filter(is_queued).cloned().collect(),
            custom_kinds: declared.chain(external.iter().copied()).collect(),
            parents,
            plain_pods,
            with_default_queue: defaults.filter_map(|key| key.namespace()).map(String::from).collect(),
            manage_jobs_without_queue_name: config.manage_jobs_without_queue_name,
            namespace_selector: config.managed_jobs_namespace_selector.clone().unwrap_or_default(),
            exempt_namespaces: exempt_namespaces(config).map(String::from).into(),
            excluded_resources: config.resources.exclude_resource_prefixes.clone(),
            external,
            protected_namespaces: cache
                .protected_queues()
                .filter_map(|key| key.namespace())
                .map(String::from)
                .collect(),
        }
    }

    pub fn queued_kinds(&self) -> impl Iterator<Item = Kind> {
        self.kinds.iter().map(|kind| kind.kind()).chain(self.parents.iter().map(|(kind, _)| *kind))
    }

    /// Returns the kinds that are not queued themselves, and whose jobs or pods are queued without a label where any are.
    pub fn unlabelled_parents(&self) -> impl Iterator<Item = Kind> {
        let of_pods = [Kind::DAEMON_SET, Kind::REPLICA_SET, Kind::REPLICATION_CONTROLLER];
        of_pods.into_iter().filter(|_| self.plain_pods).chain([Kind::CRON_JOB])
    }

    /// Returns the kinds whose operators create pods through other objects, which are then children of a queued job.
    pub fn kinds_with_children(&self) -> impl Iterator<Item = Kind> {
        let parents = self.kinds.iter().chain(kinds::built_in()).filter(|kind| kind.may_have_children());
        BTreeSet::from_iter(parents.map(|kind| kind.kind())).into_iter()
    }

    /// Returns the kinds that users may expect to be queued, and that neither Roadstead nor another controller queues.
    pub fn unsupported(&self) -> impl Iterator<Item = Unsupported> {
        let is_queued = |kind: Kind| match kind {
            Kind::POD => self.plain_pods,
            _ => self
                .queued_kinds()
                .any(|own| own.api_version == kind.api_version && own.plural == kind.plural),
        };
        Unsupported::all().filter(move |it| !is_queued(it.kind) && !self.external.contains(&it.kind))
    }

    /// Returns the watch for a kind. With `manage_jobs_without_queue_name` every job is watched, since a label selector
    /// cannot ask for either of two labels.
    pub fn source(&self, kind: Kind) -> Source {
        let label = match kind {
            Kind::POD => keys::MANAGED,
            _ if self.manage_jobs_without_queue_name => "",
            _ => keys::QUEUE_NAME,
        };
        let fields = outside(&self.exempt_namespaces);
        Source { labels: label.into(), fields, optional: true, ..Source::all(kind) }
    }
}
