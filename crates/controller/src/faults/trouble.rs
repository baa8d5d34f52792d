//! What stands between a controller and an API server's store, and fails for a while.

use std::time::Duration;

use roadstead_model::cluster::{Action, ApiError, Kind, ObjectRef};
use serde_json::json;

use super::manifests::{NOISY, REFUSED_BY};
use super::world::{CLUSTERS, MANAGER, World};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// The manager's packets are lost. If that happens silently, its watches take a while to notice.
    Cut {
        silently: bool,
    },
    /// A gateway answers the manager with a 404, for this kind or for all.
    NoRoute(Option<Kind>),
    /// It passes requests on, and answers 502.
    BadGateway,
    Throttled,
    ShuttingDown,
    /// Someone's webhook for Jobs and pods cannot be called.
    WebhookDown,
    /// The same for one namespace's Jobs, and each call takes 10 seconds to fail.
    WebhookHangs,
}

/// What becomes of a request that is not simply carried out.
pub struct Failing {
    pub error: ApiError,
    pub after: Duration,
    pub lands: bool,
}

fn reply(code: u16, retry_after: Option<&str>, message: &str) -> ApiError {
    ApiError::from_reply(
        code,
        retry_after,
        json!({"kind": "Status", "message": message}).to_string().as_bytes(),
    )
}

fn webhook(name: &str) -> ApiError {
    reply(500, None, &format!("Internal error occurred: failed calling webhook {name:?}: no answer"))
}

pub fn no_answer() -> ApiError {
    ApiError::NoAnswer("timed out".into())
}

impl Trouble {
    /// What the manager gets for a list or a write of this kind, if it keeps those from the server.
    pub fn for_manager(self, kind: Kind) -> Option<ApiError> {
        match self {
            Self::Cut { .. } => Some(no_answer()),
            Self::NoRoute(only) if only.is_none_or(|it| it == kind) => {
                Some(ApiError::from_reply(404, None, b""))
            }
            Self::ShuttingDown => Some(reply(503, None, "the server is shutting down")),
            _ => None,
        }
    }
}

impl World<'_> {
    fn troubles_of(&self, server: usize) -> impl Iterator<Item = Trouble> {
        self.troubles.iter().filter(move |(at, _, until)| *at == server && self.now < *until).map(|it| it.1)
    }

    pub fn list_error(&self, host: usize, server: usize, kind: Kind) -> Option<ApiError> {
        self.troubles_of(server).filter(|_| host == MANAGER).find_map(|it| it.for_manager(kind))
    }

    pub fn failing(
        &self,
        host: usize,
        server: usize,
        object: &ObjectRef,
        action: &Action,
    ) -> Option<Failing> {
        let at_once = |error| Failing { error, after: Duration::ZERO, lands: false };
        let is_reviewed = match action {
            Action::Patch { subresource, .. } => subresource.is_empty(),
            _ => matches!(action, Action::Create(_) | Action::Merge(_)),
        };
        let is_job = [Kind::JOB, Kind::POD].contains(&object.kind) && is_reviewed;
        let of_trouble = |trouble| match trouble {
            // Fencing assumes that a worker's controller can stop its jobs.
            _ if host != MANAGER => None,
            Trouble::WebhookDown if is_job => Some(at_once(webhook("policy.example.org"))),
            Trouble::WebhookHangs if is_job && object.key.namespace() == Some(NOISY) => {
                Some(Failing { after: Duration::from_secs(10), ..at_once(webhook("policy.example.org")) })
            }
            Trouble::Cut { .. } => Some(Failing { after: Duration::from_secs(15), ..at_once(no_answer()) }),
            Trouble::BadGateway => {
                let lands = self.refusal(server, object, action).is_none();
                Some(Failing { lands, ..at_once(ApiError::from_reply(502, None, b"")) })
            }
            Trouble::Throttled => Some(at_once(reply(429, Some("2"), "Too many requests"))),
            _ => trouble.for_manager(object.kind).map(at_once),
        };
        self.troubles_of(server)
            .find_map(of_trouble)
            .or_else(|| self.refusal(server, object, action).map(at_once))
    }

    /// What a worker's own webhook and its site's policy say to the creation of an offer or a copy.
    fn refusal(&self, server: usize, object: &ObjectRef, action: &Action) -> Option<ApiError> {
        let Action::Create(manifest) = action else { return None };
        let refused_by = manifest["metadata"]["annotations"][REFUSED_BY].as_str().unwrap_or_default();
        match server {
            MANAGER => None,
            _ if object.kind != Kind::MANAGER_LEASE && !self.is_up(server) => {
                Some(webhook("jobs.roadstead.dev"))
            }
            _ => refused_by
                .contains(CLUSTERS[server])
                .then(|| reply(422, None, "images must come from example.org")),
        }
    }
}
