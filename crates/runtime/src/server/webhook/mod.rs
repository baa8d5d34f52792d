//! The mutating and validating admission webhooks, and the conversion webhook.
//!
//! This file parses each AdmissionReview, routes it to its handler, and builds the response. `configs` and
//! `job_configs` build the webhook configurations, which say which requests the API server sends here.

mod cel;
mod children;
mod configs;
mod conversion;
mod job_configs;
mod job_pods;
mod jobs;
mod live_checks;
mod own_kinds;
mod queue_rules;
pub mod routes;
mod user_configs;
mod users;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roadstead_api::validation::{FieldErrors, is_dns_label};
use roadstead_api::{crd, keys};
use roadstead_client::Client;
use roadstead_controller::coverage::{NewPod, Uncovered};
use roadstead_controller::jobs::Scope;
use roadstead_controller::site_policies::NewJob;
use roadstead_model::cluster::{Kind, Object};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

pub use self::configs::{
    CONFIGURATIONS, Endpoint, LAST_CONFIGURATION, OBSOLETE_CONFIGURATION, WebhookConfigs, conversion_service,
};

use self::jobs::JobWebhook;
use crate::event_loop::LoopHandle;
use crate::server::auth::UserInfo;

const MUTATE: &str = "/mutate";
const VALIDATE: &str = "/validate";
const MUTATE_CHILD: &str = "/mutate/child";
const VALIDATE_CHILD: &str = "/validate/child";
const MUTATE_JOB_POD: &str = "/mutate/job-pod";
const VALIDATE_JOB_POD: &str = "/validate/job-pod";
const VALIDATE_UNSUPPORTED: &str = "/validate/unsupported";
const MUTATE_TEMPLATES: &str = "/mutate/templates";
const VALIDATE_OWNERSHIP: &str = "/validate/ownership";
/// Allows everything. A request is sent here only so that it fails while no replica answers.
const ALLOW: &str = "/allow";
const CONVERT: &str = crd::CONVERSION_PATH;
/// Enough for the old and the new version of the largest object that an API server accepts.
const BODY_LIMIT: usize = 7 << 20;
/// How long a hint waits to be registered. A busy API server needs seconds for that, and gives this webhook 10.
const HINT_TIMEOUT: Duration = Duration::from_secs(8);

/// Says that a namespace is about to have a default LocalQueue, so the webhooks have to see its unlabelled jobs.
pub(crate) struct DefaultQueueHint {
    pub namespace: String,
    /// Is notified once the webhook configurations cover the namespace.
    pub registered: oneshot::Sender<()>,
}

/// A new pod or job, and where to send the verdict. While the controller is loading, the query is dropped unanswered.
pub enum LoopQuery {
    Pod(NewPod, oneshot::Sender<Result<(), Uncovered>>),
    Job(NewJob, oneshot::Sender<Result<(), String>>),
}

pub(crate) struct WebhookServer {
    pub client: Client,
    pub loop_handle: LoopHandle,
    pub hints: mpsc::Sender<DefaultQueueHint>,
}

impl WebhookServer {
    pub fn routes(self) -> Router {
        let mutating = [MUTATE, MUTATE_CHILD, MUTATE_JOB_POD, MUTATE_TEMPLATES];
        let validating =
            [VALIDATE, VALIDATE_CHILD, VALIDATE_JOB_POD, VALIDATE_UNSUPPORTED, VALIDATE_OWNERSHIP, ALLOW];
        let mut router = Router::new();
        for path in mutating.into_iter().chain(validating) {
            let handler = async move |State(server): State<Arc<Self>>, Json(AdmissionReview { request })| {
                request.respond(server.handle(path, &request).await)
            };
            router = router.route(path, post(handler));
        }
        let router = router.layer(DefaultBodyLimit::max(BODY_LIMIT));
        router.route(CONVERT, conversion::route()).with_state(Arc::new(self))
    }

    async fn handle(&self, path: &str, request: &Request) -> Verdict {
        match path {
            MUTATE => self.mutate(request).await,
            VALIDATE => self.validate(request).await,
            MUTATE_CHILD => self.job_webhook(request)?.mutate_child().await,
            VALIDATE_CHILD => self.job_webhook(request)?.validate_child().await,
            MUTATE_JOB_POD => job_pods::mutate(request, &self.loop_handle.admissions).await,
            VALIDATE_JOB_POD => job_pods::validate(request, &self.loop_handle.admissions).await,
            MUTATE_TEMPLATES => self.job_webhook(request)?.mutate_templates().await,
            VALIDATE_OWNERSHIP => self.job_webhook(request)?.validate_ownership().await,
            VALIDATE_UNSUPPORTED => self.job_webhook(request)?.deny_unsupported(),
            _ => Ok(Allowed::default()),
        }
    }

    async fn mutate(&self, request: &Request) -> Verdict {
        match own_kinds::validator_for(request) {
            Some(_) if request.is_for(Kind::WORKLOAD) => own_kinds::convert_v1beta1_workload(request),
            Some(validator) => own_kinds::mutate(validator, request),
            None => self.job_webhook(request)?.mutate().await,
        }
    }

    async fn validate(&self, request: &Request) -> Verdict {
        let Some(validator) = own_kinds::validator_for(request) else {
            return self.job_webhook(request)?.validate().await;
        };
        let allowed = validator(request)?;
        if request.is_for(Kind::JOB_KIND) {
            live_checks::job_kind(request, &self.client).await?;
        } else if request.is_for(Kind::WORKLOAD) && request.sub_resource == "status" {
            live_checks::workload_status(request, &self.client).await?;
        } else if request.is_for(Kind::PILOT_POOL) {
            live_checks::pilot_pool(request, &*self.scope()?, &self.client).await?;
        } else if request.is_for(Kind::LOCAL_QUEUE) && request.old_object.is_none() && !request.dry_run {
            self.hint_if_default(request.objects()?.0.meta.key.name(), &request.namespace).await;
        }
        Ok(allowed)
    }

    /// Delays the creation of a default LocalQueue until the webhooks cover its namespace. The next object of the same
    /// `kubectl apply` may be an unlabelled job, which would otherwise bypass them.
    async fn hint_if_default(&self, queue: &str, namespace: &str) {
        let (registered, is_registered) = oneshot::channel();
        let hint = DefaultQueueHint { namespace: namespace.into(), registered };
        if queue == keys::DEFAULT_QUEUE && is_dns_label(namespace) && self.hints.try_send(hint).is_ok() {
            drop(tokio::time::timeout(HINT_TIMEOUT, is_registered).await);
        }
    }

    fn scope(&self) -> Result<Arc<Scope>, String> {
        let scope = self.loop_handle.scope.borrow().clone();
        scope.ok_or_else(|| "the queue's controller is starting: try again".into())
    }

    fn job_webhook<'a>(&'a self, request: &'a Request) -> Result<JobWebhook<'a>, String> {
        let scope = self.scope()?;
        let routes = self.loop_handle.routes.borrow().clone();
        Ok(JobWebhook { scope, routes, client: &self.client, queries: &self.loop_handle.admissions, request })
    }
}

#[derive(Deserialize)]
struct AdmissionReview {
    request: Request,
}

/// The objects stay raw JSON, because typed objects would drop the fields that are newer than this program.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    uid: String,
    resource: Resource,
    #[serde(default)]
    sub_resource: String,
    #[serde(default)]
    dry_run: bool,
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    user_info: UserInfo,
    object: Box<RawValue>,
    old_object: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Resource {
    group: String,
    #[serde(default)]
    version: String,
    resource: String,
}

type Verdict = Result<Allowed, Denial>;

#[derive(Default)]
struct Allowed {
    patch: json_patch::Patch,
    warning: Option<String>,
}

enum Denial {
    /// 422: nobody could store the object as it is written.
    Invalid(String),
    /// 403: the request breaks a rule of queueing, or the user lacks a permission.
    Forbidden(String),
}

impl From<String> for Denial {
    fn from(message: String) -> Self {
        Self::Forbidden(message)
    }
}

impl From<FieldErrors> for Denial {
    fn from(errors: FieldErrors) -> Self {
        if errors.has_invalid() {
            Self::Invalid(errors.to_string())
        } else {
            Self::Forbidden(errors.to_string())
        }
    }
}

impl Request {
    fn is_for(&self, kind: Kind) -> bool {
        self.resource.resource == kind.plural && self.resource.group == kind.group()
    }

    /// Returns the new object and, for an update, the old object.
    fn objects(&self) -> Result<(Object, Option<Object>), String> {
        let parse =
            |json: &RawValue| Object::new(json.to_owned()).map_err(|error| format!("metadata: {error}"));
        Ok((parse(&self.object)?, self.old_object.as_deref().map(parse).transpose()?))
    }

    fn json(&self) -> Result<Value, String> {
        serde_json::from_str(self.object.get()).map_err(|error| error.to_string())
    }

    fn old_json(&self) -> Result<Value, String> {
        let text = self.old_object.as_deref().map_or("null", RawValue::get);
        serde_json::from_str(text).map_err(|error| error.to_string())
    }

    fn respond(&self, verdict: Verdict) -> Json<Value> {
        let mut response = json!({"uid": self.uid, "allowed": verdict.is_ok()});
        let status = |code: u16, reason, message| json!({"code": code, "reason": reason, "message": message});
        match verdict {
            Ok(Allowed { patch, warning }) => {
                response["warnings"] = json!(warning.as_slice());
                if !patch.is_empty() {
                    response["patchType"] = "JSONPatch".into();
                    response["patch"] = BASE64_STANDARD.encode(patch.to_string()).into();
                }
            }
            Err(Denial::Invalid(message)) => response["status"] = status(422, "Invalid", message),
            Err(Denial::Forbidden(message)) => response["status"] = status(403, "Forbidden", message),
        }
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    }
}
