//! The resources of the visibility API: their discovery document, and the routing of paths to them.

use roadstead_api::visibility::{GROUP, KUEUE_GROUP, VERSION};
use serde_json::{Value, json};

use crate::server::auth::Attributes;

/// The group versions that are served. Each has an APIService.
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
    /// A resource that is in discovery only because its subresource is.
    Parent,
}

pub struct ApiResource {
    pub resource: Resource,
    group: &'static str,
    /// The plural name, followed by a slash and the subresource if there is one.
    pub plural: &'static str,
    pub kind: &'static str,
    namespaced: bool,
    verbs: &'static [&'static str],
}

const fn roadstead(
    resource: Resource,
    plural: &'static str,
    kind: &'static str,
    verbs: &'static [&'static str],
) -> ApiResource {
    ApiResource { resource, group: GROUP, plural, kind, namespaced: true, verbs }
}

const fn pending_workloads(plural: &'static str, namespaced: bool) -> ApiResource {
    let (resource, kind) = (Resource::Pending, "PendingWorkloadsSummary");
    ApiResource { resource, group: KUEUE_GROUP, plural, kind, namespaced, verbs: &["get"] }
}

const fn parent(plural: &'static str, kind: &'static str, namespaced: bool) -> ApiResource {
    ApiResource { resource: Resource::Parent, kind, verbs: &[], ..pending_workloads(plural, namespaced) }
}

pub const RESOURCES: [ApiResource; 11] = [
    roadstead(Resource::Jobs, "queuedjobs", "QueuedJob", &["get", "list"]),
    roadstead(Resource::JobPods, "queuedjobs/pods", "JobPods", &["get"]),
    roadstead(Resource::JobLog, "queuedjobs/log", "QueuedJob", &["get"]),
    roadstead(Resource::Queues, "queuesummaries", "QueueSummary", &["list"]),
    roadstead(Resource::Clusters, "clustersummaries", "ClusterSummary", &["list"]),
    roadstead(Resource::Usage, "usagesummaries", "UsageSummary", &["list"]),
    ApiResource { namespaced: false, ..roadstead(Resource::Snapshot, "snapshots", "Snapshot", &["get"]) },
    parent("clusterqueues", "ClusterQueue", false),
    pending_workloads("clusterqueues/pendingworkloads", false),
    parent("localqueues", "LocalQueue", true),
    pending_workloads("localqueues/pendingworkloads", true),
];

pub fn discovery(group: &str, version: &str) -> Value {
    let entry = |ApiResource { plural, kind, namespaced, verbs, .. }: &ApiResource| {
        let singular = if plural.contains('/') { String::new() } else { kind.to_lowercase() };
        json!({"name": plural, "singularName": singular, "kind": kind, "namespaced": namespaced, "verbs": verbs})
    };
    let resources: Vec<_> = RESOURCES.iter().filter(|served| served.group == group).map(entry).collect();
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": format!("{group}/{version}"), "resources": resources})
}

/// Parses the part of a path after the group and version, in the same way as the API server did to authorise it.
pub fn route<'a>(group: &'a str, path: &[&'a str]) -> Option<(&'static ApiResource, Attributes<'a>)> {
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
    let matches = |served: &&ApiResource| {
        let parts = served.plural.split_once('/').unwrap_or((served.plural, ""));
        served.group == group && parts == (resource, subresource)
    };
    let served = RESOURCES.iter().find(matches).filter(|served| served.verbs.contains(&verb))?;
    let is_in_scope =
        if namespace.is_empty() { !served.namespaced || verb == "list" } else { served.namespaced };
    is_in_scope.then_some((served, Attributes { verb, group, namespace, resource, name, subresource }))
}
