//! Live answers, served through the API server: Kueue's visibility API, and ours.
//!
//! The API server has authorised each request before it passes it on. It is asked again all the same, since
//! its front proxy's certificate authority may vouch for other proxies too.

mod front_proxy;
mod logs;
mod parameters;
mod refusal;
mod registration;
mod resources;

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use jiff::civil::Date;
use roadstead_api::validation::is_dns_subdomain;
use roadstead_api::visibility::{GROUP, List, Snapshot};
use roadstead_client::Client;
use roadstead_controller::views::{Reach, Wanted, usage_summaries};
use roadstead_model::cluster::Key;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

pub use self::front_proxy::{FrontProxy, TERMS};
use self::parameters::Parameters;
use self::refusal::Refusal;
pub use self::registration::{Aggregation, api_services};
use self::resources::{Resource, Served, VERSIONS};
use super::QueryHandle;
use super::access::{Act, Caller};
use super::per_user_limiter::Rations;
use crate::workers::WorkerClients;

/// How many logs may be open at once, in all and for one user.
const MOST_LOGS: usize = 1000;
const LOGS_FOR_EACH: usize = 200;
/// How many of one user's requests are worked on at once. The rest wait.
const CALLS_FOR_EACH: usize = 4;

pub struct Visibility {
    desk: QueryHandle,
    client: Client,
    workers: WorkerClients,
    front_proxy: Arc<FrontProxy>,
    /// The Configuration, as it was written.
    configuration: Value,
    open_logs: Arc<Semaphore>,
    logs: Rations,
    calls: Rations,
}

/// A request that has been authorised.
struct Call<'a> {
    server: &'a Visibility,
    caller: Caller,
    version: &'a str,
    served: &'static Served,
    act: Act<'a>,
}

impl Visibility {
    pub fn new(
        desk: QueryHandle,
        client: Client,
        workers: WorkerClients,
        front_proxy: Arc<FrontProxy>,
        configuration: Value,
    ) -> Self {
        Self {
            desk,
            client,
            workers,
            front_proxy,
            configuration,
            open_logs: Semaphore::new(MOST_LOGS).into(),
            logs: Rations::new(LOGS_FOR_EACH),
            calls: Rations::new(CALLS_FOR_EACH),
        }
    }

    /// Only the front proxy may be let reach them.
    pub fn routes(self) -> Router {
        Router::new().fallback(answer).with_state(Arc::new(self))
    }

    async fn require(&self, caller: &Caller, act: Act<'_>) -> Result<(), Refusal> {
        let Act { verb, namespace, resource, subresource, .. } = act;
        let resource = format!("{resource}/{subresource}");
        let place =
            if namespace.is_empty() { "all namespaces".into() } else { format!("namespace {namespace:?}") };
        let message =
            format!("user {:?} may not {verb} {} in {place}", caller.user, resource.trim_end_matches('/'));
        caller.may(act, &self.client).await?.then_some(()).ok_or(Refusal(StatusCode::FORBIDDEN, message))
    }
}

async fn answer(
    State(server): State<Arc<Visibility>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let unknown = || Refusal::not_found("the server could not find the requested resource");
    let path: Vec<_> = uri.path().trim_matches('/').split('/').collect();
    let ["apis", group, version, ref rest @ ..] = path[..] else { return Err(unknown()) };
    if !VERSIONS.contains(&(group, version)) || !rest.iter().all(|step| is_dns_subdomain(step)) {
        return Err(unknown());
    } else if rest.is_empty() {
        return Ok(Json(resources::discovery(group, version)).into_response());
    }
    let (served, act) = resources::route(group, rest).ok_or_else(unknown)?;
    let Query::<Parameters>(parameters) =
        Query::try_from_uri(&uri).map_err(|error| Refusal(StatusCode::BAD_REQUEST, error.body_text()))?;
    if method != Method::GET || parameters.watch {
        return Err(Refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            "this resource can be read, and not watched".into(),
        ));
    }
    let caller = server.front_proxy.caller(&headers);
    let caller =
        caller.ok_or_else(|| Refusal(StatusCode::UNAUTHORIZED, "the request names no user".into()))?;
    let _turn = server.calls.of(&caller.user).acquire_owned().await;
    server.require(&caller, act).await?;
    Call { server: &server, caller, version, served, act }.answer(parameters).await
}

impl Call<'_> {
    async fn answer(&self, parameters: Parameters) -> Result<Response, Refusal> {
        let (desk, reach) = (&self.server.desk, self.reach());
        Ok(match self.served.resource {
            Resource::Jobs if self.act.name.is_empty() => {
                let (filter, order, limit) = parameters.for_jobs()?;
                self.reply(desk.ask(move |view| view.job_list(&reach, &filter, &order, limit)).await?)
            }
            Resource::Jobs => self.explain(self.wanted(&parameters)).await?,
            Resource::JobPods => self.reply(self.pods(&parameters).await?),
            Resource::JobLog => self.log(&parameters).await?,
            Resource::Queues => {
                let labels = parameters.labels()?;
                self.reply(List::from(desk.ask(move |view| view.queue_summaries(&reach, &labels)).await?))
            }
            Resource::Clusters => {
                let labels = parameters.labels()?;
                self.reply(List::from(desk.ask(move |view| view.cluster_summaries(&reach, &labels)).await?))
            }
            Resource::Usage => self.usage(&parameters).await?,
            Resource::Snapshot => {
                let configuration = self.server.configuration.clone();
                self.reply(Snapshot { configuration, ..desk.ask(|view| view.snapshot()).await? })
            }
            Resource::Pending | Resource::Parent => self.pending(&parameters).await?,
        })
    }

    fn reach(&self) -> Reach {
        match self.act.namespace {
            "" => Reach::Cluster,
            namespace => Reach::Namespace(namespace.into()),
        }
    }

    fn key(&self) -> Key {
        let Act { namespace, name, .. } = self.act;
        if namespace.is_empty() { Key::global(name) } else { Key::new(namespace, name) }
    }

    fn wanted(&self, parameters: &Parameters) -> Wanted {
        Wanted { key: self.key(), kind: parameters.kind.clone() }
    }

    /// Jobs of other namespaces are named only to those who could list them.
    async fn explain(&self, wanted: Wanted) -> Result<Response, Refusal> {
        let everywhere = Act { verb: "list", group: GROUP, resource: self.act.resource, ..Act::default() };
        let reach = if self.caller.may(everywhere, &self.server.client).await? {
            Reach::Cluster
        } else {
            self.reach()
        };
        Ok(self.reply(self.server.desk.ask(move |view| view.explain(&wanted, &reach)).await??))
    }

    /// A year of totals is added up away from the loop.
    async fn usage(&self, parameters: &Parameters) -> Result<Response, Refusal> {
        if !parameters.labels()?.is_empty() {
            return Err(Refusal::bad_parameter("labelSelector", "usage has no labels"));
        }
        let (reach, since) = (self.reach(), parameters.since.unwrap_or(Date::MIN));
        let reading = self.server.desk.ask(move |view| view.usage(&reach, since)).await?;
        let summaries = tokio::task::spawn_blocking(move || usage_summaries(reading)).await;
        let summaries =
            summaries.map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
        Ok(self.reply(List::from(summaries?)))
    }

    async fn pending(&self, parameters: &Parameters) -> Result<Response, Refusal> {
        let (queue, (offset, limit)) = (self.key(), parameters.offset_and_limit());
        let items = self.server.desk.ask(move |view| view.pending(&queue, offset, limit)).await?;
        let Act { group, resource, name, .. } = self.act;
        let missing =
            || Refusal::not_found(format!("{}.{group} {name:?} not found", resource.trim_end_matches('s')));
        Ok(self.reply(json!({"metadata": {}, "items": items.ok_or_else(missing)?})))
    }

    fn reply(&self, content: impl Serialize) -> Response {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Typed<T> {
            api_version: String,
            kind: String,
            #[serde(flatten)]
            content: T,
        }
        let kind = format!("{}{}", self.served.kind, if self.act.verb == "list" { "List" } else { "" });
        Json(Typed { api_version: format!("{}/{}", self.act.group, self.version), kind, content })
            .into_response()
    }
}
