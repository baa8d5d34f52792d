//! Asking a cluster and its controller, with the caller's own rights.

mod failure;
pub mod shown;

use jiff::civil::Date;
use kube::client::Body;
use roadstead_api::pilots::PilotPoolStatus;
use roadstead_api::visibility::{
    ClusterSummary, Explanation, GROUP, JobList, JobPods, JobState, List, LogOptions, QueueSummary,
    QueuedJob, Snapshot, UsageSummary, VERSION,
};
use roadstead_client::Client;
use roadstead_model::cluster::{ApiError, Key, Kind, ObjectRef, Source, Stored, escape};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

pub use self::failure::Failure;

const PAGE: usize = 5000;

#[derive(Clone)]
pub struct VisibilityClient {
    pub client: Client,
    /// The API server's address, for messages.
    pub server: String,
}

/// Which namespaces to ask about.
#[derive(Clone, PartialEq)]
pub enum Within {
    Namespace(String),
    All,
}

/// Empty text is no condition.
#[derive(Clone, Default)]
pub struct JobQuery {
    pub labels: String,
    pub states: Vec<JobState>,
    pub queue: String,
    pub cluster: String,
    pub search: String,
}

/// A job by its own name or its Workload's.
pub struct JobRef {
    pub key: Key,
    pub kind: Option<String>,
}

/// Leaves out the parameters that are empty.
fn path(within: &Within, resource: &str, parameters: &[(&str, &str)]) -> String {
    let namespace = match within {
        Within::Namespace(namespace) => format!("namespaces/{}/", escape(namespace)),
        Within::All => String::new(),
    };
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query: Vec<_> = given.map(|(name, value)| format!("{name}={}", escape(value))).collect();
    format!("/apis/{GROUP}/{VERSION}/{namespace}{resource}?{}", query.join("&"))
}

impl JobRef {
    fn within(&self) -> Within {
        Within::Namespace(self.key.namespace().unwrap_or_default().into())
    }

    fn path(&self, subresource: &str, pod: &str) -> String {
        let resource = format!("queuedjobs/{}{subresource}", escape(self.key.name()));
        path(&self.within(), &resource, &[("kind", self.kind.as_deref().unwrap_or_default()), ("pod", pod)])
    }
}

impl VisibilityClient {
    async fn get<T: DeserializeOwned>(&self, path: String, within: &Within) -> Result<T, Failure> {
        match self.client.fetch(path).await {
            Ok(answer) => Ok(answer),
            Err(error) => Err(self.diagnose(error, within).await),
        }
    }

    async fn get_of<T: DeserializeOwned>(&self, job: &JobRef, subresource: &str) -> Result<T, Failure> {
        match self.client.fetch(job.path(subresource, "")).await {
            Ok(answer) => Ok(answer),
            Err(error) => Err(self.diagnose_job(error, job).await),
        }
    }

    async fn list<T: DeserializeOwned>(
        &self,
        within: &Within,
        resource: &str,
        parameter: (&str, &str),
    ) -> Result<Vec<T>, Failure> {
        self.get(path(within, resource, &[parameter]), within).await.map(|list: List<T>| list.items)
    }

    /// All namespaces for a caller who may see them, and else that of the context.
    pub async fn widest(&self) -> Within {
        match self.client.fetch::<JobList>(path(&Within::All, "queuedjobs", &[("limit", "1")])).await {
            Err(ApiError::Refused { code: 403, .. }) => {
                Within::Namespace(self.client.default_namespace().into())
            }
            _ => Within::All,
        }
    }

    pub async fn queues(&self, within: &Within, labels: &str) -> Result<Vec<QueueSummary>, Failure> {
        self.list(within, "queuesummaries", ("labelSelector", labels)).await
    }

    pub async fn clusters(&self, within: &Within, labels: &str) -> Result<Vec<ClusterSummary>, Failure> {
        self.list(within, "clustersummaries", ("labelSelector", labels)).await
    }

    pub async fn usage(&self, within: &Within, since: Date) -> Result<Vec<UsageSummary>, Failure> {
        self.list(within, "usagesummaries", ("since", &since.to_string())).await
    }

    /// None for a caller who may not list them.
    pub async fn pilot_pools(
        &self,
        within: &Within,
    ) -> Result<Vec<Stored<IgnoredAny, PilotPoolStatus>>, String> {
        let namespace = if let Within::Namespace(name) = within { Some(name.clone()) } else { None };
        let (source, mut pools) = (Source { namespace, ..Source::all(Kind::PILOT_POOL) }, Vec::new());
        match self.client.list(&source, |pool| pools.extend(pool.into_stored().ok())).await {
            Err(error) if error.code() != Some(403) => Err(format!("cannot list PilotPools: {error}")),
            _ => Ok(pools),
        }
    }

    async fn page(
        &self,
        within: &Within,
        query: &JobQuery,
        limit: usize,
        paging: (&str, &str),
    ) -> Result<JobList, Failure> {
        let JobQuery { labels, states, queue, cluster, search } = query;
        let states = states.iter().map(JobState::to_string).collect::<Vec<_>>().join(",");
        let parameters = [
            ("labelSelector", labels.as_str()),
            ("states", &states),
            ("queue", queue),
            ("cluster", cluster),
            ("search", search),
            ("limit", &limit.to_string()),
            paging,
        ];
        self.get(path(within, "queuedjobs", &parameters), within).await
    }

    /// Those at the front of their lines come first.
    pub async fn first_jobs(
        &self,
        within: &Within,
        query: &JobQuery,
        limit: usize,
    ) -> Result<JobList, Failure> {
        self.page(within, query, limit, ("order", "standing")).await
    }

    pub async fn all_jobs(&self, within: &Within, query: &JobQuery) -> Result<Vec<QueuedJob>, Failure> {
        let (mut jobs, mut next) = (Vec::new(), String::new());
        loop {
            let List { metadata, items } = self.page(within, query, PAGE, ("continue", &next)).await?.list;
            jobs.extend(items);
            if metadata.next.is_empty() {
                return Ok(jobs);
            }
            next = metadata.next;
        }
    }

    pub async fn explain(&self, job: &JobRef) -> Result<Explanation, Failure> {
        self.get_of(job, "").await
    }

    pub async fn pods(&self, job: &JobRef) -> Result<JobPods, Failure> {
        self.get_of(job, "/pods").await
    }

    /// That of a pod `on_worker` comes through the controller.
    pub async fn log(
        &self,
        job: &JobRef,
        on_worker: bool,
        [pod, container]: [&str; 2],
        options: LogOptions,
    ) -> Result<Body, ApiError> {
        let query = options.query(&escape(container).to_string());
        let here = || format!("{}/log?{query}", Kind::POD.path(&job.key.sibling(pod)));
        self.client
            .stream(if on_worker { format!("{}&{query}", job.path("/log", pod)) } else { here() })
            .await
    }

    /// A merge patch to an object that a person has named.
    pub async fn edit(&self, object: &ObjectRef, patch: Value) -> Result<(), Failure> {
        match self.client.merge(object, None, patch).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.diagnose_edit(error, object).await),
        }
    }

    pub async fn snapshot(&self) -> Result<Snapshot, Failure> {
        self.get(path(&Within::All, "snapshots/current", &[]), &Within::All).await
    }
}
