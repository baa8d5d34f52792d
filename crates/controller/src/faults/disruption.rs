//! The temporary faults between the manager and an API server, and the errors that they give to requests.

use std::time::Duration;

use roadstead_model::cluster::{Action, ApiError, Kind, ObjectRef, Request};
use serde_json::json;

use super::manifests::{NOISY, REFUSED_BY};
use super::server::JOB_KINDS;
use super::world::{CLUSTERS, MANAGER, World};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disruption {
    /// The manager's packets are lost. If that happens silently, its watches take a while to notice.
    Partition {
        silent: bool,
    },
    /// A gateway answers the manager with a 404, for this kind or for all.
    NoRoute(Option<Kind>),
    /// A gateway passes requests on, and answers 502.
    BadGateway,
    Throttled,
    ShuttingDown,
    /// A third party's webhook for Jobs and pods cannot be called.
    WebhookDown,
    /// The same for one namespace's Jobs, and each call takes 10 seconds to fail.
    WebhookHangs,
}

pub struct ActiveDisruption {
    pub cluster: usize,
    pub disruption: Disruption,
    pub until: Duration,
}

/// The error that a request gets, when it gets it, and whether the server applies the request all the same.
pub struct RequestFault {
    pub error: ApiError,
    pub after: Duration,
    pub is_applied: bool,
}

fn status_error(code: u16, retry_after: Option<&str>, message: &str) -> ApiError {
    let body = json!({"kind": "Status", "message": message}).to_string();
    ApiError::from_reply(code, retry_after, body.as_bytes())
}

fn webhook_error(name: &str) -> ApiError {
    status_error(500, None, &format!("Internal error occurred: failed calling webhook {name:?}: no answer"))
}

pub fn no_answer() -> ApiError {
    ApiError::NoAnswer("timed out".into())
}

impl Disruption {
    /// Returns the error for the manager's lists and writes of a kind, if the disruption keeps them from the server.
    pub fn error_for(self, kind: Kind) -> Option<ApiError> {
        match self {
            Self::Partition { .. } => Some(no_answer()),
            Self::NoRoute(only) if only.is_none_or(|only| only == kind) => {
                Some(ApiError::from_reply(404, None, b""))
            }
            Self::ShuttingDown => Some(status_error(503, None, "the server is shutting down")),
            _ => None,
        }
    }
}

impl World<'_> {
    /// Returns a connection's disruptions. Only the manager has any, since fencing assumes that workers can stop jobs.
    fn disruptions_of(&self, client: usize, server: usize) -> impl Iterator<Item = Disruption> {
        let current =
            self.disruptions.iter().filter(move |active| client == MANAGER && self.now < active.until);
        current.filter(move |active| active.cluster == server).map(|active| active.disruption)
    }

    pub fn list_error(&self, client: usize, server: usize, kind: Kind) -> Option<ApiError> {
        self.disruptions_of(client, server).find_map(|disruption| disruption.error_for(kind))
    }

    pub fn request_fault(&self, client: usize, server: usize, request: &Request) -> Option<RequestFault> {
        let Request { target: object, action, .. } = request;
        let after =
            |seconds, error| RequestFault { error, after: Duration::from_secs(seconds), is_applied: false };
        let calls_webhooks =
            matches!(action, Action::Create(_) | Action::Merge(_) | Action::Patch { subresource: "", .. });
        let calls_policy = calls_webhooks && JOB_KINDS.contains(&object.kind);
        let refusal = self.refusal(server, object, action);
        let disrupted = self.disruptions_of(client, server).find_map(|disruption| match disruption {
            Disruption::WebhookDown if calls_policy => Some(after(0, webhook_error("policy.example.org"))),
            Disruption::WebhookHangs if calls_policy && object.key.namespace() == Some(NOISY) => {
                Some(after(10, webhook_error("policy.example.org")))
            }
            Disruption::Partition { .. } => Some(after(15, no_answer())),
            Disruption::BadGateway => {
                let error = ApiError::from_reply(502, None, b"");
                Some(RequestFault { is_applied: refusal.is_none(), ..after(0, error) })
            }
            Disruption::Throttled => Some(after(0, status_error(429, Some("2"), "Too many requests"))),
            _ => disruption.error_for(object.kind).map(|error| after(0, error)),
        });
        disrupted.or(refusal.map(|error| after(0, error)))
    }

    /// Returns the error with which a worker's own webhook, or its policy, answers the creation of an offer or a copy.
    fn refusal(&self, server: usize, object: &ObjectRef, action: &Action) -> Option<ApiError> {
        let Action::Create(manifest) = action else { return None };
        let refused_by = manifest["metadata"]["annotations"][REFUSED_BY].as_str().unwrap_or_default();
        if server == MANAGER {
            None
        } else if object.kind != Kind::MANAGER_LEASE && self.leader(server).is_none() {
            Some(webhook_error("jobs.roadstead.dev"))
        } else {
            let is_refused = refused_by.contains(CLUSTERS[server]);
            is_refused.then(|| status_error(422, None, "images must come from example.org"))
        }
    }
}
