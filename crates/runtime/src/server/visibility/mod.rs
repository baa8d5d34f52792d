//! The aggregated API server for Kueue's visibility API and Roadstead's. It answers from the controller's memory.
//!
//! The API server authorises each request before it proxies the request here. This server asks for authorisation
//! again, because the front proxy's CA may have signed the certificates of other proxies too.

mod api_service;
mod front_proxy;
mod handlers;
mod logs;

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use roadstead_api::validation::is_dns_subdomain;
use roadstead_api::visibility::{GROUP, KUEUE_GROUP, VERSION};
use roadstead_client::Client;
use roadstead_controller::views::LookupError;
use roadstead_model::cluster::ApiError;
use serde_json::{Value, json};

pub(crate) use self::api_service::ApiServiceRegistrar;
pub use self::api_service::api_services;
pub(crate) use self::front_proxy::{AUTH_CONFIG_NAMESPACE, FrontProxy};
use self::handlers::{Handler, Parameters};
use super::auth::{Attributes, UserInfo};
use crate::event_loop::{NotServing, QueryHandle};
use crate::keyed_limiter::KeyedLimiter;
use crate::workers::WorkerClients;

pub(crate) struct VisibilityServer {
    pub queries: QueryHandle,
    pub client: Client,
    pub workers: WorkerClients,
    pub front_proxy: Arc<FrontProxy>,
    /// The Configuration, as it was written.
    pub configuration: Value,
    pub limits: Limits,
}

#[derive(Default)]
pub(crate) struct Limits {
    /// A user's further requests wait.
    requests_per_user: KeyedLimiter<4>,
    /// A request for a log beyond either of these limits is refused. The total has the empty key.
    logs_per_user: KeyedLimiter<200>,
    logs_in_total: KeyedLimiter<1000>,
}

impl VisibilityServer {
    /// Returns the routes. They trust request headers, so TLS has to admit only the front proxy.
    pub fn routes(self) -> Router {
        Router::new().fallback(handle).with_state(Arc::new(self))
    }

    async fn authorise(&self, user: &UserInfo, attributes: Attributes<'_>) -> Result<(), StatusError> {
        if user.may(attributes, &self.client).await? {
            return Ok(());
        }
        let Attributes { verb, namespace, resource, subresource, .. } = attributes;
        let resource = format!("{resource}/{subresource}");
        let scope =
            if namespace.is_empty() { "all namespaces".into() } else { format!("namespace {namespace:?}") };
        let message =
            format!("user {:?} may not {verb} {} in {scope}", user.user, resource.trim_end_matches('/'));
        Err(StatusError(StatusCode::FORBIDDEN, message))
    }
}

/// Routes, authenticates and authorises a request, and then answers it.
async fn handle(State(server): State<Arc<VisibilityServer>>, head: Parts) -> Result<Response, StatusError> {
    let Parts { method, uri, headers, .. } = head;
    let unknown = || StatusError::not_found("the server could not find the requested resource");
    let path: Vec<_> = uri.path().trim_matches('/').split('/').collect();
    let ["apis", group, version, ref rest @ ..] = path[..] else { return Err(unknown()) };
    if !VERSIONS.contains(&(group, version)) || !rest.iter().all(|segment| is_dns_subdomain(segment)) {
        return Err(unknown());
    } else if rest.is_empty() {
        return Ok(Json(discovery(group, version)).into_response());
    }
    let (served, attributes) = route(group, rest).ok_or_else(unknown)?;
    let Query::<Parameters>(parameters) =
        Query::try_from_uri(&uri).map_err(|error| StatusError(StatusCode::BAD_REQUEST, error.body_text()))?;
    if method != Method::GET || parameters.watch {
        let message = "this resource can be read, and not watched";
        return Err(StatusError(StatusCode::METHOD_NOT_ALLOWED, message.into()));
    }
    let anonymous = || StatusError(StatusCode::UNAUTHORIZED, "the request names no user".into());
    let user = server.front_proxy.user_info(&headers).ok_or_else(anonymous)?;
    let _permit = server.limits.requests_per_user.semaphore(&user.user).acquire_owned().await;
    server.authorise(&user, attributes).await?;
    Handler { server: &server, user, version, served, attributes }.respond(parameters).await
}

/// An error, which is sent as a `Status` object, as an API server sends it.
struct StatusError(StatusCode, String);

impl StatusError {
    fn not_found(message: impl Into<String>) -> Self {
        Self(StatusCode::NOT_FOUND, message.into())
    }

    fn bad_parameter(name: &str, problem: impl std::fmt::Display) -> Self {
        Self(StatusCode::BAD_REQUEST, format!("{name}: {problem}"))
    }
}

impl From<NotServing> for StatusError {
    fn from(error: NotServing) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl From<LookupError> for StatusError {
    fn from(error: LookupError) -> Self {
        match error {
            LookupError::Missing(message) => Self::not_found(message),
            LookupError::Ambiguous(message) => Self(StatusCode::CONFLICT, message),
        }
    }
}

impl From<ApiError> for StatusError {
    fn from(error: ApiError) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("the controller cannot use its API server: {error}"))
    }
}

impl IntoResponse for StatusError {
    fn into_response(self) -> Response {
        let Self(code, message) = self;
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        let status = json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure",
            "code": code.as_u16(), "reason": reason, "message": message,
        });
        (code, Json(status)).into_response()
    }
}

/// The group versions that are served. Each has an APIService.
const VERSIONS: [(&str, &str); 3] = [(GROUP, VERSION), (KUEUE_GROUP, "v1beta2"), (KUEUE_GROUP, "v1beta1")];

/// What a path is routed to. `RESOURCES` has the paths, and is also the discovery document.
#[derive(Clone, Copy, PartialEq)]
enum Resource {
    Jobs,
    JobPods,
    JobLog,
    Queues,
    Clusters,
    Usage,
    Budgets,
    Reservations,
    Snapshot,
    Pending,
    /// A resource that is in discovery only because its subresource is.
    Parent,
}

struct ApiResource {
    resource: Resource,
    group: &'static str,
    /// The plural name, followed by a slash and the subresource if there is one.
    plural: &'static str,
    kind: &'static str,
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

const RESOURCES: [ApiResource; 13] = [
    roadstead(Resource::Jobs, "queuedjobs", "QueuedJob", &["get", "list"]),
    roadstead(Resource::JobPods, "queuedjobs/pods", "JobPods", &["get"]),
    roadstead(Resource::JobLog, "queuedjobs/log", "QueuedJob", &["get"]),
    roadstead(Resource::Queues, "queuesummaries", "QueueSummary", &["list"]),
    roadstead(Resource::Clusters, "clustersummaries", "ClusterSummary", &["list"]),
    roadstead(Resource::Usage, "usagesummaries", "UsageSummary", &["list"]),
    roadstead(Resource::Budgets, "budgetsummaries", "BudgetSummary", &["list"]),
    roadstead(Resource::Reservations, "reservationsummaries", "ReservationSummary", &["list"]),
    ApiResource { namespaced: false, ..roadstead(Resource::Snapshot, "snapshots", "Snapshot", &["get"]) },
    parent("clusterqueues", "ClusterQueue", false),
    pending_workloads("clusterqueues/pendingworkloads", false),
    parent("localqueues", "LocalQueue", true),
    pending_workloads("localqueues/pendingworkloads", true),
];

fn discovery(group: &str, version: &str) -> Value {
    let entry = |ApiResource { plural, kind, namespaced, verbs, .. }: &ApiResource| {
        let singular = if plural.contains('/') { String::new() } else { kind.to_lowercase() };
        json!({"name": plural, "singularName": singular, "kind": kind, "namespaced": namespaced, "verbs": verbs})
    };
    let resources: Vec<_> = RESOURCES.iter().filter(|served| served.group == group).map(entry).collect();
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": format!("{group}/{version}"), "resources": resources})
}

/// Parses the part of a path after the group and version, in the same way as the API server did to authorise it.
fn route<'a>(group: &'a str, path: &[&'a str]) -> Option<(&'static ApiResource, Attributes<'a>)> {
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
