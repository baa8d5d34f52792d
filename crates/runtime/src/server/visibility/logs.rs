//! A job's pods and their logs, for whoever may read pods' logs in its namespace here.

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
use roadstead_model::cluster::{ApiError, Key, Kind, Object, Stored};
use roadstead_model::messages::excerpt;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::timeout;

use super::Call;
use super::parameters::Parameters;
use super::refusal::Refusal;
use crate::server::access::Act;

const MOST_PODS: usize = 50_000;
const FOR_A_LIST: Duration = Duration::from_secs(30);
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

impl Call<'_> {
    /// The right is checked first, so that nobody without it learns even which jobs there are.
    async fn whereabouts(&self, parameters: &Parameters) -> Result<PodLocation, Refusal> {
        let logs = Act { group: "", resource: Kind::POD.plural, subresource: "log", name: "", ..self.act };
        self.server.require(&self.caller, logs).await?;
        let wanted = self.wanted(parameters);
        let found = self.server.desk.ask(move |view| view.pod_location(&wanted)).await??;
        match found.is_cut_off {
            true => Err(failure(found.cluster.as_ref(), ApiError::unavailable("it is out of reach"))),
            false => Ok(found),
        }
    }

    fn client_for(&self, cluster: Option<&Key>) -> Result<Client, Refusal> {
        let Some(cluster) = cluster else { return Ok(self.server.client.clone()) };
        let cut_off = || failure(Some(cluster), ApiError::NoAnswer("it is not connected".into()));
        self.server.workers.client(cluster).ok_or_else(cut_off)
    }

    async fn follow(
        &self,
        trail: &PodSelector,
        cluster: Option<&Key>,
        name: Option<&str>,
    ) -> Result<Vec<JobPod>, Refusal> {
        let (client, mut pods) = (self.client_for(cluster)?, Vec::new());
        let take = |pod: Object| {
            let is_wanted = trail.leads_to(&pod.meta) && pods.len() < MOST_PODS;
            pods.extend(is_wanted.then(|| read(pod)).flatten());
        };
        let listed = timeout(FOR_A_LIST, client.list(&trail.source(name), take)).await;
        let listed =
            listed.unwrap_or_else(|_| Err(ApiError::NoAnswer("its list of pods does not end".into())));
        listed.map_err(|error| failure(cluster, error))?;
        Ok(pods)
    }

    pub(super) async fn pods(&self, parameters: &Parameters) -> Result<JobPods, Refusal> {
        let PodLocation { cluster, selector: trail, unfinished, message, .. } =
            self.whereabouts(parameters).await?;
        let pods = match &trail {
            Some(trail) => self.follow(trail, cluster.as_ref(), None).await?,
            None => Vec::new(),
        };
        Ok(JobPods { cluster: cluster.map(|it| it.to_string()), unfinished, message, pods })
    }

    /// Only that of a pod on a worker. One here is read with the caller's own rights, which we need not have.
    pub(super) async fn log(&self, parameters: &Parameters) -> Result<Response, Refusal> {
        let PodLocation { cluster, selector: trail, .. } = self.whereabouts(parameters).await?;
        let Parameters { pod, container, follow, timestamps, previous, tail_lines, .. } = parameters;
        if !is_dns_subdomain(pod) || !is_dns_label(container) {
            return Err(Refusal::bad_parameter("pod, container", "name one of each"));
        }
        let no_such_pod = || Refusal::not_found(format!("the job has no pod {pod:?} on a worker cluster"));
        let (cluster, trail) = cluster.zip(trail).ok_or_else(no_such_pod)?;
        self.follow(&trail, Some(&cluster), Some(pod)).await?.first().ok_or_else(no_such_pod)?;

        let too_many = |_| Refusal(StatusCode::TOO_MANY_REQUESTS, "too many logs are open: try again".into());
        let own = self.server.logs.of(&self.caller.user).try_acquire_owned().map_err(too_many)?;
        let permits = (own, self.server.open_logs.clone().try_acquire_owned().map_err(too_many)?);
        let options = LogOptions {
            follow: *follow,
            timestamps: *timestamps,
            previous: *previous,
            tail_lines: *tail_lines,
        };
        let path = format!("{}/log?{}", Kind::POD.path(&self.key().sibling(pod)), options.query(container));
        let log =
            self.client_for(Some(&cluster))?.stream(path).await.map_err(|it| failure(Some(&cluster), it))?;
        let while_open = log.map_frame(move |frame| {
            let _held = &permits;
            frame
        });
        Ok(([(CONTENT_TYPE, "text/plain")], Body::new(while_open)).into_response())
    }
}

/// A worker's refusal of our rights must not look like one of the caller's.
fn failure(cluster: Option<&Key>, error: ApiError) -> Refusal {
    let Some(cluster) = cluster.map(Key::name) else { return error.into() };
    let (code, problem) = match error.code() {
        Some(400 | 404) => (StatusCode::BAD_REQUEST, format!("says: {}", excerpt(&error.to_string()))),
        Some(403) => {
            (StatusCode::FAILED_DEPENDENCY, "must first let the manager list pods, and get pods/log".into())
        }
        _ => (StatusCode::FAILED_DEPENDENCY, format!("cannot be asked: {}", excerpt(&error.to_string()))),
    };
    Refusal(code, format!("worker cluster {cluster:?} {problem}"))
}

fn read(pod: Object) -> Option<JobPod> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase", default)]
    struct Spec {
        containers: Vec<Container>,
        init_containers: Vec<Container>,
    }
    #[derive(Deserialize)]
    struct Container {
        name: String,
    }
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase", default)]
    struct Status {
        phase: String,
        container_statuses: Vec<ContainerStatus>,
        init_container_statuses: Vec<ContainerStatus>,
    }
    let Stored::<Spec, Status> { meta, spec, status } = pod.into_stored().ok()?;
    let described = |Container { name }| {
        let mut all = status.container_statuses.iter().chain(&status.init_container_statuses);
        JobContainer { starts: all.find(|it| it.name == name).map_or(0, ContainerStatus::starts), name }
    };
    let mut containers: Vec<_> =
        spec.containers.into_iter().chain(spec.init_containers).map(described).collect();
    containers.sort_by_key(|it| Some(it.name.as_str()) != meta.annotation(DEFAULT_CONTAINER));
    Some(JobPod { name: meta.key.name().into(), uid: meta.uid, phase: status.phase, containers })
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ContainerStatus {
    name: String,
    restart_count: u32,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    running: Option<IgnoredAny>,
    terminated: Option<IgnoredAny>,
}

impl ContainerStatus {
    fn starts(&self) -> u32 {
        let has_run = [&self.state, &self.last_state].iter().any(|it| it.running.or(it.terminated).is_some());
        self.restart_count.saturating_add(has_run.into())
    }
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
        let pod = read(Object::new(to_raw_value(&pod).unwrap()).unwrap()).unwrap();
        let starts: Vec<_> = pod.containers.iter().map(|it| (it.name.as_str(), it.starts)).collect();
        assert_eq!(starts, [("main", 0), ("fetch", 3)]);
    }
}
