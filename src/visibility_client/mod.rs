//! A client of the controller's visibility API, which the commands and the dashboard use with the user's permissions.

pub mod display;
mod failure;

use jiff::civil::Date;
use kube::client::Body;
use roadstead_api::pilots::PilotPoolStatus;
use roadstead_api::visibility::{
    BudgetSummary, ClusterSummary, Explanation, GROUP, JobList, JobPods, JobState, List, LogOptions,
    QueueSummary, QueuedJob, ReservationSummary, Snapshot, UsageSummary, VERSION,
};
use roadstead_client::Client;
use roadstead_model::cluster::{ApiError, Key, Kind, ObjectRef, Source, Stored, escape};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

pub use self::failure::Failure;

type Result<T, E = Failure> = std::result::Result<T, E>;

const PAGE_SIZE: usize = 5000;

#[derive(Clone)]
pub struct VisibilityClient {
    pub client: Client,
    /// The API server's address, for messages.
    pub server: String,
}

pub type PilotPool = Stored<IgnoredAny, PilotPoolStatus>;

/// The namespaces that a request covers.
#[derive(Clone, PartialEq)]
pub enum Scope {
    Namespace(String),
    All,
}

/// A filter on jobs. An empty field matches every job.
#[derive(Clone, Default)]
pub struct JobQuery {
    pub labels: String,
    pub states: Vec<JobState>,
    pub queue: String,
    pub cluster: String,
    pub user: String,
    pub search: String,
}

/// Names a job, by the job's own name or by its Workload's.
pub struct JobRef {
    pub key: Key,
    pub kind: Option<String>,
}

/// Returns a path of the visibility API, without the query parameters that are empty.
fn path(scope: &Scope, resource: &str, parameters: &[(&str, &str)]) -> String {
    let namespace = match scope {
        Scope::Namespace(namespace) => format!("namespaces/{}/", escape(namespace)),
        Scope::All => String::new(),
    };
    let non_empty = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query: Vec<_> = non_empty.map(|(name, value)| format!("{name}={}", escape(value))).collect();
    format!("/apis/{GROUP}/{VERSION}/{namespace}{resource}?{}", query.join("&"))
}

impl JobRef {
    fn scope(&self) -> Scope {
        Scope::Namespace(self.key.namespace().unwrap_or_default().into())
    }

    fn path(&self, subresource: &str, pod: &str) -> String {
        let resource = format!("queuedjobs/{}{subresource}", escape(self.key.name()));
        path(&self.scope(), &resource, &[("kind", self.kind.as_deref().unwrap_or_default()), ("pod", pod)])
    }
}

impl VisibilityClient {
    async fn get<T: DeserializeOwned>(&self, path: String, scope: &Scope) -> Result<T> {
        match self.client.get_path(path).await {
            Ok(reply) => Ok(reply),
            Err(error) => Err(self.diagnose(error, scope).await),
        }
    }

    async fn get_for_job<T: DeserializeOwned>(&self, job: &JobRef, subresource: &str) -> Result<T> {
        match self.client.get_path(job.path(subresource, "")).await {
            Ok(reply) => Ok(reply),
            Err(error) => Err(self.diagnose_job(error, job).await),
        }
    }

    async fn list<T: DeserializeOwned>(
        &self,
        scope: &Scope,
        resource: &str,
        parameters: &[(&str, &str)],
    ) -> Result<Vec<T>> {
        self.get(path(scope, resource, parameters), scope).await.map(|list: List<T>| list.items)
    }

    /// Returns all namespaces if the user may see them, or else the context's namespace.
    pub async fn widest_scope(&self) -> Scope {
        match self.client.get_path::<JobList>(path(&Scope::All, "queuedjobs", &[("limit", "1")])).await {
            Err(ApiError::Refused { code: 403, .. }) => {
                Scope::Namespace(self.client.default_namespace().into())
            }
            _ => Scope::All,
        }
    }

    pub async fn queues(&self, scope: &Scope, labels: &str) -> Result<Vec<QueueSummary>> {
        self.list(scope, "queuesummaries", &[("labelSelector", labels)]).await
    }

    pub async fn clusters(&self, scope: &Scope, labels: &str) -> Result<Vec<ClusterSummary>> {
        self.list(scope, "clustersummaries", &[("labelSelector", labels)]).await
    }

    pub async fn budgets(&self, scope: &Scope, labels: &str) -> Result<Vec<BudgetSummary>> {
        self.list(scope, "budgetsummaries", &[("labelSelector", labels)]).await
    }

    pub async fn reservations(&self, scope: &Scope, labels: &str) -> Result<Vec<ReservationSummary>> {
        self.list(scope, "reservationsummaries", &[("labelSelector", labels)]).await
    }

    /// Lists each queue's usage, and `with_users` each user's part of it too.
    pub async fn usage(&self, scope: &Scope, since: Date, with_users: bool) -> Result<Vec<UsageSummary>> {
        self.list(
            scope,
            "usagesummaries",
            &[("since", &since.to_string()), ("users", &with_users.to_string())],
        )
        .await
    }

    /// Lists the PilotPools. Returns none if the user may not list them.
    pub async fn pilot_pools(&self, scope: &Scope) -> anyhow::Result<Vec<PilotPool>> {
        let namespace = if let Scope::Namespace(name) = scope { Some(name.clone()) } else { None };
        let (source, mut pools) = (Source { namespace, ..Source::all(Kind::PILOT_POOL) }, Vec::new());
        match self.client.list(&source, |pool| pools.extend(pool.into_stored().ok())).await {
            Err(error) if error.code() != Some(403) => anyhow::bail!("cannot list PilotPools: {error}"),
            _ => Ok(pools),
        }
    }

    async fn job_page(
        &self,
        scope: &Scope,
        query: &JobQuery,
        limit: usize,
        paging: (&str, &str),
    ) -> Result<JobList> {
        let JobQuery { labels, states, queue, cluster, user, search } = query;
        let states = states.iter().map(JobState::to_string).collect::<Vec<_>>().join(",");
        let parameters = [
            ("labelSelector", labels.as_str()),
            ("states", &states),
            ("queue", queue),
            ("cluster", cluster),
            ("user", user),
            ("search", search),
            ("limit", &limit.to_string()),
            paging,
        ];
        self.get(path(scope, "queuedjobs", &parameters), scope).await
    }

    /// Returns up to `limit` jobs, with those at the front of their queues first.
    pub async fn first_jobs(&self, scope: &Scope, query: &JobQuery, limit: usize) -> Result<JobList> {
        self.job_page(scope, query, limit, ("order", "standing")).await
    }

    pub async fn all_jobs(&self, scope: &Scope, query: &JobQuery) -> Result<Vec<QueuedJob>> {
        let (mut jobs, mut next) = (Vec::new(), String::new());
        loop {
            let List { metadata, items } =
                self.job_page(scope, query, PAGE_SIZE, ("continue", &next)).await?.list;
            jobs.extend(items);
            if metadata.next.is_empty() {
                return Ok(jobs);
            }
            next = metadata.next;
        }
    }

    pub async fn explain(&self, job: &JobRef) -> Result<Explanation> {
        self.get_for_job(job, "").await
    }

    pub async fn pods(&self, job: &JobRef) -> Result<JobPods> {
        self.get_for_job(job, "/pods").await
    }

    /// Opens a container's log. The log of a pod `on_worker` comes through the controller.
    pub async fn log(
        &self,
        job: &JobRef,
        on_worker: bool,
        [pod, container]: [&str; 2],
        options: LogOptions,
    ) -> Result<Body, ApiError> {
        let query = options.query(&escape(container).to_string());
        let path = match on_worker {
            true => format!("{}&{query}", job.path("/log", pod)),
            false => format!("{}/log?{query}", Kind::POD.path(&job.key.sibling(pod))),
        };
        self.client.stream(path).await
    }

    /// Patches an object that the user has named. If it does not exist, the error suggests a similar name.
    pub async fn merge_patch(&self, object: &ObjectRef, patch: Value) -> Result<()> {
        match self.client.merge(object, None, patch).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.diagnose_edit(error, object).await),
        }
    }

    pub async fn snapshot(&self) -> Result<Snapshot> {
        self.get(path(&Scope::All, "snapshots/current", &[]), &Scope::All).await
    }
}
