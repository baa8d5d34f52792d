//! The admission webhooks: they hold jobs as they are created, and refuse what is invalid.

mod ancestry;
mod cel;
mod children;
mod conversion;
mod definitions;
mod job_hooks;
mod job_pods;
mod jobs;
mod objects;
mod refusal;
mod registration;
pub mod routes;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roadstead_api::validation::is_dns_label;
use roadstead_api::{crd, keys};
use roadstead_client::Client;
use roadstead_controller::config_cache::QueueRoutes;
use roadstead_controller::jobs::Scope;
use roadstead_controller::workloads::Workload;
use roadstead_model::cluster::{Kind, Object, Stored};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot, watch};

pub use self::job_pods::PodQuestion;
use self::jobs::Intake;
use self::refusal::Refusal;
pub use self::registration::{
    CONFIGURATIONS, Endpoint, LAST_CONFIGURATION, RENAMED_CONFIGURATION, Registration, conversion_service,
};
use super::access::{Act, Caller};

const MUTATE: &str = "/mutate";
const VALIDATE: &str = "/validate";
const MUTATE_CHILD: &str = "/mutate/child";
const VALIDATE_CHILD: &str = "/validate/child";
const MUTATE_JOB_POD: &str = "/mutate/job-pod";
const VALIDATE_JOB_POD: &str = "/validate/job-pod";
const VALIDATE_UNSUPPORTED: &str = "/validate/unsupported";
/// It allows everything. What is sent there is only to be refused while no replica answers.
const ALLOW: &str = "/allow";
const CONVERT: &str = crd::CONVERSION_PATH;
/// Two versions of the largest object that an API server accepts.
const BODY_LIMIT: usize = 7 << 20;

/// How long the creation of a default queue waits for its namespace to be taken in. A busy API server needs seconds
/// for that, and gives this webhook 10.
const TIME_TO_WIDEN: Duration = Duration::from_secs(8);

/// A namespace that is about to have a default queue, and whom to tell once the webhooks see its jobs.
pub type Forewarning = (String, oneshot::Sender<()>);

pub struct Webhooks {
    pub pod_questions: mpsc::Sender<PodQuestion>,
    pub forewarnings: mpsc::Sender<Forewarning>,
    /// It has none until everything is loaded.
    pub scopes: watch::Receiver<Option<Arc<Scope>>>,
    pub routes: watch::Receiver<Arc<QueueRoutes>>,
    pub client: Client,
}

/// The objects stay raw, because typed ones would drop the fields that are newer than this program.
#[derive(Deserialize)]
struct Review {
    request: Request,
}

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
    user_info: Caller,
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

/// A request that is let through.
#[derive(Default)]
struct Allowed {
    patch: json_patch::Patch,
    warning: Option<String>,
}

type Answer = Result<Allowed, Refusal>;

impl Request {
    fn is_for(&self, kind: Kind) -> bool {
        self.resource.resource == kind.plural && self.resource.group == kind.group()
    }

    fn json(&self) -> Result<Value, String> {
        serde_json::from_str(self.object.get()).map_err(|error| error.to_string())
    }

    fn objects(&self) -> Result<(Object, Option<Object>), String> {
        let open =
            |json: &RawValue| Object::new(json.to_owned()).map_err(|error| format!("metadata: {error}"));
        Ok((open(&self.object)?, self.old_object.as_deref().map(open).transpose()?))
    }

    fn old_json(&self) -> Result<Value, String> {
        let text = self.old_object.as_deref().map_or("null", RawValue::get);
        serde_json::from_str(text).map_err(|error| error.to_string())
    }

    fn reply(&self, answer: Answer) -> Json<Value> {
        let mut response = match answer {
            Ok(Allowed { patch, warning }) if patch.is_empty() => {
                json!({"allowed": true, "warnings": warning.as_slice()})
            }
            Ok(Allowed { patch, warning }) => json!({
                "allowed": true,
                "warnings": warning.as_slice(),
                "patchType": "JSONPatch",
                "patch": BASE64_STANDARD.encode(patch.to_string()),
            }),
            Err(refusal) => json!({"allowed": false, "status": refusal.status()}),
        };
        json_patch::merge(&mut response, &json!({"uid": self.uid}));
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    }
}

impl Webhooks {
    pub fn routes(self) -> Router {
        let paths = [
            MUTATE,
            VALIDATE,
            MUTATE_CHILD,
            VALIDATE_CHILD,
            MUTATE_JOB_POD,
            VALIDATE_JOB_POD,
            VALIDATE_UNSUPPORTED,
            ALLOW,
        ];
        let route = |router: Router<_>, path| {
            let review = async move |State(webhooks): State<Arc<Self>>, Json(Review { request })| {
                request.reply(webhooks.answer(path, &request).await)
            };
            router.route(path, post(review))
        };
        paths
            .into_iter()
            .fold(Router::new(), route)
            .layer(DefaultBodyLimit::max(BODY_LIMIT))
            .route(CONVERT, conversion::route())
            .with_state(Arc::new(self))
    }

    fn scope(&self) -> Result<Arc<Scope>, String> {
        self.scopes.borrow().clone().ok_or_else(|| "the queue's controller is starting: try again".into())
    }

    fn intake<'a>(&'a self, scope: &'a Scope, request: &'a Request) -> Intake<'a> {
        Intake { scope, routes: self.routes.borrow().clone(), client: &self.client, request }
    }

    async fn answer(&self, path: &str, request: &Request) -> Answer {
        match path {
            MUTATE => self.mutate(request).await,
            VALIDATE => self.validate(request).await,
            MUTATE_CHILD => self.intake(&*self.scope()?, request).mutate_child().await,
            VALIDATE_CHILD => self.intake(&*self.scope()?, request).validate_child().await,
            MUTATE_JOB_POD => job_pods::mutate(request, &self.pod_questions).await,
            VALIDATE_JOB_POD => job_pods::validate(request, &self.pod_questions).await,
            VALIDATE_UNSUPPORTED => self.intake(&*self.scope()?, request).refuse_unsupported(),
            _ => Ok(Allowed::default()),
        }
    }

    async fn mutate(&self, request: &Request) -> Answer {
        match objects::check_of(request) {
            Some(_) if request.is_for(Kind::WORKLOAD) => objects::modernise(request),
            Some(check) => objects::mutate(check, request),
            None => self.intake(&*self.scope()?, request).mutate().await,
        }
    }

    async fn validate(&self, request: &Request) -> Answer {
        let Some(check) = objects::check_of(request) else {
            return self.intake(&*self.scope()?, request).validate().await;
        };
        let allowed = check(request)?;
        if request.is_for(Kind::JOB_KIND) {
            self.check_against_definition(request.objects()?.0).await?;
        } else if request.is_for(Kind::WORKLOAD) && request.sub_resource == "status" {
            self.check_grant(request).await?;
        } else if request.is_for(Kind::PILOT_POOL) {
            self.check_pilots(request).await?;
        } else if request.is_for(Kind::LOCAL_QUEUE) && request.old_object.is_none() && !request.dry_run {
            self.await_widening(request.objects()?.0.meta.key.name(), &request.namespace).await;
        }
        Ok(allowed)
    }

    /// Rights within a namespace, however wide, give nobody quota.
    async fn check_grant(&self, request: &Request) -> Result<(), String> {
        let (new, old) = request.objects()?;
        let (new, old): (Workload, Option<Workload>) =
            (new.into_stored()?, old.and_then(|it| it.into_stored().ok()));
        let (new, old) = (new.status, old.map(|it| it.status).unwrap_or_default());
        let is_news = old.reservation().is_none() || new.is_admitted() && !old.is_admitted();
        let Some(name) = new.reservation().filter(|_| is_news).map(|it| &*it.cluster_queue) else {
            return Ok(());
        };
        let (group, resource) = (Kind::CLUSTER_QUEUE.group(), Kind::CLUSTER_QUEUE.plural);
        let act = Act { verb: "patch", group, resource, name, subresource: "status", ..Act::default() };
        let may = request.user_info.may(act, &self.client).await;
        match may.map_err(|error| format!("cannot tell whether you may admit it ({error}): try again"))? {
            true => Ok(()),
            false => Err(format!(
                "status.admission: only those who may patch the status of ClusterQueue {name:?} can grant its quota"
            )),
        }
    }

    /// The controller makes a pool's Jobs with its own rights, which must add nothing to those of its owner.
    async fn check_pilots(&self, request: &Request) -> Result<(), String> {
        let (group, resource, namespace) = (Kind::JOB.group(), Kind::JOB.plural, &*request.namespace);
        if self.scope()?.exempt.iter().any(|exempt| exempt == namespace) {
            return Err(format!("jobs in namespace {namespace:?} are never queued: choose another"));
        }
        let act = Act { verb: "create", group, resource, namespace, ..Act::default() };
        let may = request.user_info.may(act, &self.client).await;
        if !may.map_err(|error| format!("cannot tell whether you may create Jobs ({error}): try again"))? {
            return Err(format!(
                "a PilotPool makes Jobs, which you may not create in namespace {namespace:?}"
            ));
        }
        // Any other refusal, such as a quota's, may pass.
        match self.client.dry_run(Kind::JOB, objects::pilot(request)?).await {
            Err(error) if matches!(error.code(), Some(400 | 422)) => {
                Err(format!("its pilots would be refused: {error}"))
            }
            _ => Ok(()),
        }
    }

    /// A CRD that is not there yet is waited for, and the JobKind's status says so.
    async fn check_against_definition(&self, job_kind: Object) -> Result<(), String> {
        let Stored::<_> { meta, spec, .. } = job_kind.into_stored()?;
        let Ok(Some(definition)) = self.client.get(&meta.key.of(Kind::CRD)).await else { return Ok(()) };
        definitions::check(&spec, &definition.read()?).map_err(|errors| errors.to_string())
    }

    /// The next object of the same `kubectl apply` may be a job for this queue, and would not be shown to us.
    async fn await_widening(&self, queue: &str, namespace: &str) {
        let (done, is_done) = oneshot::channel();
        let is_default = queue == keys::DEFAULT_QUEUE && is_dns_label(namespace);
        if is_default && self.forewarnings.try_send((namespace.into(), done)).is_ok() {
            drop(tokio::time::timeout(TIME_TO_WIDEN, is_done).await);
        }
    }
}
