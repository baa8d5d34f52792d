//! Answers an authorised request for each resource: parses its query string, and queries the event loop.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use jiff::civil::Date;
use roadstead_api::visibility::{GROUP, JobState, List, Snapshot};
use roadstead_controller::views::{JobFilter, JobOrder, JobQuery, ViewScope, usage_summaries};
use roadstead_engine::Requirement;
use roadstead_model::cluster::Key;
use roadstead_model::cluster_constraints;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ApiResource, Resource, StatusError, VisibilityServer};
use crate::server::auth::{Attributes, UserInfo};

pub struct Handler<'a> {
    pub server: &'a VisibilityServer,
    pub user: UserInfo,
    pub version: &'a str,
    pub served: &'static ApiResource,
    pub attributes: Attributes<'a>,
}

impl Handler<'_> {
    pub async fn respond(&self, parameters: Parameters) -> Result<Response, StatusError> {
        let (queries, scope) = (&self.server.queries, self.scope());
        Ok(match self.served.resource {
            Resource::Jobs if self.attributes.name.is_empty() => {
                let (filter, order, limit) = parameters.for_jobs()?;
                self.json(queries.ask(move |view| view.job_list(&scope, &filter, &order, limit)).await?)
            }
            Resource::Jobs => self.explain(self.job(&parameters)).await?,
            Resource::JobPods => self.json(self.pods(&parameters).await?),
            Resource::JobLog => self.log(&parameters).await?,
            Resource::Queues => {
                let labels = parameters.labels()?;
                self.json(List::from(queries.ask(move |view| view.queue_summaries(&scope, &labels)).await?))
            }
            Resource::Clusters => {
                let labels = parameters.labels()?;
                self.json(List::from(queries.ask(move |view| view.cluster_summaries(&scope, &labels)).await?))
            }
            Resource::Usage => self.usage(&parameters).await?,
            Resource::Budgets => {
                let (labels, caller) = (parameters.labels()?, self.user.user.clone());
                self.json(List::from(
                    queries.ask(move |view| view.budget_summaries(&scope, &labels, &caller)).await?,
                ))
            }
            Resource::Reservations => {
                let (labels, caller) = (parameters.labels()?, self.user.user.clone());
                self.json(List::from(
                    queries.ask(move |view| view.reservation_summaries(&scope, &labels, &caller)).await?,
                ))
            }
            Resource::Snapshot => {
                let configuration = self.server.configuration.clone();
                self.json(Snapshot { configuration, ..queries.ask(|view| view.snapshot()).await? })
            }
            Resource::Pending | Resource::Parent => self.pending_workloads(&parameters).await?,
        })
    }

    fn scope(&self) -> ViewScope {
        match self.attributes.namespace {
            "" => ViewScope::Cluster,
            namespace => ViewScope::Namespace(namespace.into()),
        }
    }

    pub fn key(&self) -> Key {
        let Attributes { namespace, name, .. } = self.attributes;
        if namespace.is_empty() { Key::global(name) } else { Key::new(namespace, name) }
    }

    pub fn job(&self, parameters: &Parameters) -> JobQuery {
        JobQuery { key: self.key(), kind: parameters.kind.clone() }
    }

    /// Explains a job's state. Jobs of other namespaces are named only to a user who may list them.
    async fn explain(&self, job: JobQuery) -> Result<Response, StatusError> {
        let resource = self.attributes.resource;
        let list_all = Attributes { verb: "list", group: GROUP, resource, ..Default::default() };
        let scope = if self.user.may(list_all, &self.server.client).await? {
            ViewScope::Cluster
        } else {
            self.scope()
        };
        Ok(self.json(self.server.queries.ask(move |view| view.explain(&job, &scope)).await??))
    }

    /// Summarises usage. There may be a year of records, so they are added up outside the event loop.
    async fn usage(&self, parameters: &Parameters) -> Result<Response, StatusError> {
        if !parameters.labels()?.is_empty() {
            return Err(StatusError::bad_parameter("labelSelector", "usage has no labels"));
        }
        let (scope, since) = (self.scope(), parameters.since.unwrap_or(Date::MIN));
        let caller = parameters.users.then(|| self.user.user.clone());
        let records =
            self.server.queries.ask(move |view| view.usage(&scope, since, caller.as_deref())).await?;
        match tokio::task::spawn_blocking(move || usage_summaries(records)).await {
            Ok(summaries) => Ok(self.json(List::from(summaries))),
            Err(error) => Err(StatusError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        }
    }

    async fn pending_workloads(&self, parameters: &Parameters) -> Result<Response, StatusError> {
        let queue = self.key();
        let (offset, limit) = parameters.offset_and_limit();
        let Some(items) = self.server.queries.ask(move |view| view.pending(&queue, offset, limit)).await?
        else {
            let Attributes { group, resource, name, .. } = self.attributes;
            let singular = resource.trim_end_matches('s');
            return Err(StatusError::not_found(format!("{singular}.{group} {name:?} not found")));
        };
        Ok(self.json(json!({"metadata": {}, "items": items})))
    }

    /// Returns `content` as JSON, with the resource's `apiVersion` and `kind`.
    fn json(&self, content: impl Serialize) -> Response {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Typed<T> {
            api_version: String,
            kind: String,
            #[serde(flatten)]
            content: T,
        }
        let api_version = format!("{}/{}", self.attributes.group, self.version);
        let kind =
            format!("{}{}", self.served.kind, if self.attributes.verb == "list" { "List" } else { "" });
        Json(Typed { api_version, kind, content }).into_response()
    }
}

const DEFAULT_LIMIT: usize = 1000;
const MAX_JOBS: usize = 5000;
/// Kueue's limit on the pending workloads in one response.
const MAX_PENDING: usize = 100_000;

/// The query string. Unknown parameters, such as some that kubectl adds, are ignored.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Parameters {
    pub watch: bool,
    label_selector: String,
    field_selector: String,
    limit: Option<i64>,
    offset: i64,
    #[serde(rename = "continue")]
    after: String,
    order: Order,
    /// A comma-separated list.
    states: String,
    queue: Option<String>,
    cluster: Option<String>,
    search: Option<String>,
    user: Option<String>,
    /// Whether usage is listed for each user too.
    users: bool,
    pub kind: Option<String>,
    pub since: Option<Date>,
    pub pod: String,
    pub container: String,
    pub follow: bool,
    pub timestamps: bool,
    pub previous: bool,
    pub tail_lines: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Order {
    #[default]
    Name,
    Standing,
}

impl Parameters {
    pub fn labels(&self) -> Result<Vec<Requirement>, StatusError> {
        if !self.field_selector.is_empty() {
            return Err(StatusError::bad_parameter("fieldSelector", "it is not supported"));
        }
        cluster_constraints::selector(&self.label_selector)
            .map_err(|problem| StatusError::bad_parameter("labelSelector", problem))
    }

    /// Returns the offset and the limit. As in Kueue, values that are out of range are clamped.
    fn offset_and_limit(&self) -> (usize, usize) {
        let count = |number: i64| usize::try_from(number).unwrap_or(0);
        (count(self.offset), self.limit.map_or(DEFAULT_LIMIT, count).min(MAX_PENDING))
    }

    pub fn for_jobs(self) -> Result<(JobFilter, JobOrder, usize), StatusError> {
        let state = |name: &str| {
            let known = JobState::ALL.into_iter().find(|state| state.to_string().eq_ignore_ascii_case(name));
            let problem = format!("use some of {:?}", JobState::ALL);
            known.ok_or_else(|| StatusError::bad_parameter("states", problem))
        };
        let states =
            self.states.split(',').filter(|name| !name.is_empty()).map(state).collect::<Result<_, _>>()?;
        let limit = Some(self.offset_and_limit().1).filter(|limit| *limit > 0).unwrap_or(DEFAULT_LIMIT);
        let labels = self.labels()?;
        let Self { queue, cluster, search, user, order, after, .. } = self;
        let order = match order {
            Order::Name => JobOrder::Name { after },
            Order::Standing if after.is_empty() => JobOrder::State,
            Order::Standing => {
                return Err(StatusError::bad_parameter("continue", "it works only with order=name"));
            }
        };
        Ok((JobFilter { labels, states, queue, cluster, user, search }, order, limit.min(MAX_JOBS)))
    }
}
