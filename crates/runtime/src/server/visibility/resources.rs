//! What is served, and the paths by which it is asked for.

use roadstead_api::visibility::{GROUP, KUEUE_GROUP, VERSION};
use serde_json::{Value, json};

use crate::server::access::Act;

/// Each is an APIService.
pub const VERSIONS: [(&str, &str); 3] =
    [(GROUP, VERSION), (KUEUE_GROUP, "v1beta2"), (KUEUE_GROUP, "v1beta1")];

#[derive(Clone, Copy, PartialEq)]
pub enum Resource {
    Jobs,
    JobPods,
    JobLog,
    Queues,
    Clusters,
    Usage,
    Snapshot,
    Pending,
    /// It is listed only because its subresource is.
    Parent,
}

pub struct Served {
    pub resource: Resource,
    group: &'static str,
    /// With its subresource after a slash.
    pub plural: &'static str,
    pub kind: &'static str,
    namespaced: bool,
    verbs: &'static [&'static str],
}

const fn ours(
    resource: Resource,
    plural: &'static str,
    kind: &'static str,
    verbs: &'static [&'static str],
) -> Served {
    Served { resource, group: GROUP, plural, kind, namespaced: true, verbs }
}

const fn kueues(plural: &'static str, namespaced: bool) -> Served {
    let (resource, kind) = (Resource::Pending, "PendingWorkloadsSummary");
    Served { resource, group: KUEUE_GROUP, plural, kind, namespaced, verbs: &["get"] }
}

const fn parent(plural: &'static str, kind: &'static str, namespaced: bool) -> Served {
    Served { resource: Resource::Parent, kind, verbs: &[], ..kueues(plural, namespaced) }
}

pub const SERVED: [Served; 11] = [
    ours(Resource::Jobs, "queuedjobs", "QueuedJob", &["get", "list"]),
    ours(Resource::JobPods, "queuedjobs/pods", "JobPods", &["get"]),
    ours(Resource::JobLog, "queuedjobs/log", "QueuedJob", &["get"]),
    ours(Resource::Queues, "queuesummaries", "QueueSummary", &["list"]),
    ours(Resource::Clusters, "clustersummaries", "ClusterSummary", &["list"]),
    ours(Resource::Usage, "usagesummaries", "UsageSummary", &["list"]),
    Served { namespaced: false, ..ours(Resource::Snapshot, "snapshots", "Snapshot", &["get"]) },
    parent("clusterqueues", "ClusterQueue", false),
    kueues("clusterqueues/pendingworkloads", false),
    parent("localqueues", "LocalQueue", true),
    kueues("localqueues/pendingworkloads", true),
];

pub fn discovery(group: &str, version: &str) -> Value {
    let entry = |Served { plural, kind, namespaced, verbs, .. }: &Served| {
        let singular = if plural.contains('/') { String::new() } else { kind.to_lowercase() };
        json!({"name": plural, "singularName": singular, "kind": kind, "namespaced": namespaced, "verbs": verbs})
    };
    let resources: Vec<_> = SERVED.iter().filter(|served| served.group == group).map(entry).collect();
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": format!("{group}/{version}"), "resources": resources})
}

/// Reads the rest of a path, after its group and version, as the API server has in authorising it.
pub fn route<'a>(group: &'a str, path: &[&'a str]) -> Option<(&'static Served, Act<'a>)> {
    let (namespace, rest) = match path {
        ["namespaces", namespace, rest @ ..] => (*namespace, rest),
        _ => ("", path),
    };
    let (verb, resource, name, subresource) = match *rest {
        [resource] => ("list", resource, "", ""),
        [resource, name] => ("get", resource, name, ""),
        [resource, name, subresource] => ("get", resource, name, subresource),
        _ => return None,
    };
    let is_it = |it: &&Served| {
        it.group == group && it.plural.split_once('/').unwrap_or((it.plural, "")) == (resource, subresource)
    };
    let served = SERVED.iter().find(is_it).filter(|served| served.verbs.contains(&verb))?;
    let is_in_scope =
        if namespace.is_empty() { !served.namespaced || verb == "list" } else { served.namespaced };
    is_in_scope.then_some((served, Act { verb, group, namespace, resource, name, subresource }))
}
