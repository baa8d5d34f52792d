//! The aggregated API server for Kueue's visibility API and Roadstead's. It answers from the controller's memory.
//!
//! The API server authorises each request before it proxies the request here. This server asks for authorisation
//! again, because the front proxy's CA may have signed the certificates of other proxies too.

mod api_service;
mod error;
mod front_proxy;
mod handlers;
mod logs;
mod parameters;
mod resources;

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use roadstead_api::validation::is_dns_subdomain;
use roadstead_client::Client;
use serde_json::Value;

pub(crate) use self::api_service::ApiServiceRegistrar;
pub use self::api_service::api_services;
use self::error::StatusError;
pub(crate) use self::front_proxy::{AUTH_CONFIG_NAMESPACE, FrontProxy};
use self::handlers::Handler;
use self::parameters::Parameters;
use self::resources::VERSIONS;
use super::QueryHandle;
use super::auth::{Attributes, UserInfo};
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
        return Ok(Json(resources::discovery(group, version)).into_response());
    }
    let (served, attributes) = resources::route(group, rest).ok_or_else(unknown)?;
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
