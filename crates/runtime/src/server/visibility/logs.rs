//! Serves a job's pods and their logs, to users who may read `pods/log` in the job's namespace of this cluster.

use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use roadstead_api::validation::{is_dns_label, is_dns_subdomain};
use roadstead_api::visibility::{JobContainer, JobPod, JobPods, LogOptions};
use roadstead_client::Client;
use roadstead_controller::views::{PodLocation, PodSelector};
use roadstead_model::cluster::{ApiError, Key, Kind, Object};
use roadstead_model::messages::excerpt;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::{Handler, Parameters, StatusError};
use crate::server::auth::Attributes;

const MAX_PODS: usize = 50_000;
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

impl Handler<'_> {
    /// Finds where the job's pods are. Authorisation comes first, so that others cannot learn which jobs exist.
    async fn pod_location(&self, parameters: &Parameters) -> Result<PodLocation, StatusError> {
        let (resource, subresource) = (Kind::POD.plural, "log");
        let get_logs = Attributes { group: "", resource, subresource, name: "", ..self.attributes };
        self.server.authorise(&self.user, get_logs).await?;
        let job = self.job(parameters);
        let location = self.server.queries.ask(move |view| view.pod_location(&job)).await??;
        if location.is_unreachable {
            return Err(failure(location.cluster.as_ref(), ApiError::unavailable("it is unreachable")));
        }
        Ok(location)
    }

    fn client_for(&self, cluster: Option<&Key>) -> Result<Client, StatusError> {
        let Some(cluster) = cluster else { return Ok(self.server.client.clone()) };
        let disconnected = || failure(Some(cluster), ApiError::NoAnswer("it is not connected".into()));
        self.server.workers.client(cluster).ok_or_else(disconnected)
    }

    async fn list_pods(
        &self,
        selector: &PodSelector,
        cluster: Option<&Key>,
        name: Option<&str>,
    ) -> Result<Vec<JobPod>, StatusError> {
        let client = self.client_for(cluster)?;
        let mut pods = Vec::new();
        let visit = |pod: Object| {
            if selector.matches(&pod.meta) && pods.len() < MAX_PODS {
                pods.extend(summarise(pod));
            }
        };
        let timed_out = |_| Err(ApiError::NoAnswer("listing the pods timed out".into()));
        let listed = timeout(LIST_TIMEOUT, client.list(&selector.source(name), visit)).await;
        listed.unwrap_or_else(timed_out).map_err(|error| failure(cluster, error))?;
        Ok(pods)
    }

    pub(super) async fn pods(&self, parameters: &Parameters) -> Result<JobPods, StatusError> {
        let PodLocation { cluster, selector, unfinished, message, .. } =
            self.pod_location(parameters).await?;
        let pods = match &selector {
            Some(selector) => self.list_pods(selector, cluster.as_ref(), None).await?,
            None => Vec::new(),
        };
        Ok(JobPods { cluster: cluster.map(|cluster| cluster.to_string()), unfinished, message, pods })
    }

    /// Streams the log of a pod on a worker. Users read local logs themselves, so the controller needs no RBAC for it.
    pub(super) async fn log(&self, parameters: &Parameters) -> Result<Response, StatusError> {
        let PodLocation { cluster, selector, .. } = self.pod_location(parameters).await?;
        let &Parameters { ref pod, ref container, follow, timestamps, previous, tail_lines, .. } = parameters;
        if !is_dns_subdomain(pod) || !is_dns_label(container) {
            return Err(StatusError::bad_parameter("pod, container", "name one of each"));
        }
        let no_such_pod =
            || StatusError::not_found(format!("the job has no pod {pod:?} on a worker cluster"));
        let (cluster, selector) = cluster.zip(selector).ok_or_else(no_such_pod)?;
        self.list_pods(&selector, Some(&cluster), Some(pod)).await?.first().ok_or_else(no_such_pod)?;

        let too_many =
            |_| StatusError(StatusCode::TOO_MANY_REQUESTS, "too many logs are open: try again".into());
        let limits = &self.server.limits;
        let permits = [
            limits.logs_per_user.semaphore(&self.user.user).try_acquire_owned().map_err(too_many)?,
            limits.logs_in_total.semaphore("").try_acquire_owned().map_err(too_many)?,
        ];
        let query = LogOptions { follow, timestamps, previous, tail_lines }.query(container);
        let path = format!("{}/log?{query}", Kind::POD.path(&self.key().sibling(pod)));
        let log = self.client_for(Some(&cluster))?.stream(path).await;
        // The body owns the permits, so they are released when the stream ends.
        let body = log.map_err(|error| failure(Some(&cluster), error))?.map_frame(move |frame| {
            let _permits = &permits;
            frame
        });
        Ok(([(CONTENT_TYPE, "text/plain")], Body::new(body)).into_response())
    }
}

/// Converts the error of a request to `cluster`. A worker's 403 denies the manager, and must not seem to deny the user.
fn failure(cluster: Option<&Key>, error: ApiError) -> StatusError {
    let Some(cluster) = cluster.map(Key::name) else { return error.into() };
    let (code, problem) = match error.code() {
        Some(400 | 404) => (StatusCode::BAD_REQUEST, format!("says: {}", excerpt(&error.to_string()))),
        Some(403) => {
            (StatusCode::FAILED_DEPENDENCY, "must first let the manager list pods, and get pods/log".into())
        }
        _ => (StatusCode::FAILED_DEPENDENCY, format!("cannot be asked: {}", excerpt(&error.to_string()))),
    };
    StatusError(code, format!("worker cluster {cluster:?} {problem}"))
}

fn summarise(pod: Object) -> Option<JobPod> {
    let json: Value = pod.read().ok()?;
    let items = |part: &str, lists: [&'static str; 2]| {
        lists.map(|list| json[part][list].as_array()).into_iter().flatten().flatten()
    };
    let describe = |container: &Value| {
        let name = container["name"].as_str()?;
        let status = items("status", ["containerStatuses", "initContainerStatuses"])
            .find(|status| status["name"] == name);
        Some(JobContainer { name: name.into(), starts: status.map_or(0, count_starts) })
    };
    let mut containers: Vec<_> =
        items("spec", ["containers", "initContainers"]).filter_map(describe).collect();
    let meta = pod.meta;
    containers.sort_by_key(|container| Some(container.name.as_str()) != meta.annotation(DEFAULT_CONTAINER));
    let phase = json["status"]["phase"].as_str().unwrap_or_default().into();
    Some(JobPod { name: meta.key.name().into(), uid: meta.uid, phase, containers })
}

/// Returns how often a container has started, from its entry in a pod's status.
fn count_starts(status: &Value) -> u32 {
    let has_run = |state: &Value| !state["running"].is_null() || !state["terminated"].is_null();
    let restarts = u32::deserialize(&status["restartCount"]).unwrap_or(0);
    restarts.saturating_add((has_run(&status["state"]) || has_run(&status["lastState"])).into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serde_json::value::to_raw_value;

    use super::*;

    #[test]
    fn an_init_container_that_keeps_failing_has_started_and_the_main_one_has_not() {
        let failing = json!({"name": "fetch", "restartCount": 2, "lastState": {"terminated": {}}});
        let pod = json!({
            "metadata": {"name": "pod"},
            "spec": {"containers": [{"name": "main"}], "initContainers": [{"name": "fetch"}]},
            "status": {
                "containerStatuses": [{"name": "main", "state": {"waiting": {}}}],
                "initContainerStatuses": [failing],
            },
        });
        let pod = summarise(Object::new(to_raw_value(&pod).unwrap()).unwrap()).unwrap();
        let starts: Vec<_> = pod.containers.iter().map(|it| (it.name.as_str(), it.starts)).collect();
        assert_eq!(starts, [("main", 0), ("fetch", 3)]);
    }
}
