//! Reading what a probe or a pilot has left in the cluster where it ran: its log, or why its pod does not start.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use roadstead_client::{Client, describe};
use roadstead_controller::pilots::{Inspection, InspectionKind};
use roadstead_model::cluster::{ApiError, Key, Kind, Object, Source, escape};
use roadstead_model::messages::excerpt;
use serde_json::Value;
use tokio::time::timeout;

use crate::workers::WorkerConnector;

const LOG_LIMIT: usize = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(60);
const NO_POD: &str =
    "its Job has made no pod, as when its PriorityClass is missing or Pod Security refuses it";
const NO_CONTAINER: &str = "its container has not been created, as when the token's Secret is missing";

/// An error says why it could not be read.
pub async fn carry_out(
    reading: Inspection,
    means: Arc<WorkerConnector>,
) -> (Inspection, Result<String, String>) {
    let read = timeout(PATIENCE, read(&reading, &means)).await.unwrap_or(Err(missing("it does not end")));
    (reading, read.map_err(|error| excerpt(&error.to_string())))
}

async fn read(reading: &Inspection, means: &WorkerConnector) -> Result<String, ApiError> {
    let (cluster, job) = &reading.place;
    let client = cluster.as_ref().map_or(Some(means.home.clone()), |it| means.clients.client(it));
    let client = client.ok_or_else(|| missing("its worker is not connected"))?;
    let pod = pod_of(job, &client).await?;
    match reading.subject {
        InspectionKind::StuckPilot => Ok(why_stuck(job, pod, &client).await),
        _ => log(&pod.ok_or_else(|| missing("its pod has gone"))?, &client).await,
    }
}

fn missing(problem: &str) -> ApiError {
    ApiError::NoAnswer(problem.into())
}

async fn pod_of(job: &Key, client: &Client) -> Result<Option<Object>, ApiError> {
    let (namespace, labels) = (job.namespace().map(String::from), format!("job-name={}", job.name()));
    let mut pods = Vec::new();
    client.list(&Source { namespace, labels, ..Source::all(Kind::POD) }, |it| pods.push(it)).await?;
    Ok(pods.into_iter().find(|pod| pod.meta.controller.as_ref().is_some_and(|it| it.name == job.name())))
}

async fn log(pod: &Object, client: &Client) -> Result<String, ApiError> {
    let whole: Value = pod.read().unwrap_or_default();
    let container = escape(whole["spec"]["containers"][0]["name"].as_str().unwrap_or_default());
    let path = format!("{}/log?container={container}&limitBytes={LOG_LIMIT}", Kind::POD.path(&pod.meta.key));
    let body = Limited::new(client.stream(path).await?, 2 * LOG_LIMIT).collect().await;
    Ok(String::from_utf8_lossy(&body.map_err(|error| missing(&describe(&*error)))?.to_bytes()).into())
}

/// Only an event tells why a pod was refused or a volume is not mounted, and a worker may not show its events.
async fn why_stuck(job: &Key, pod: Option<Object>, client: &Client) -> String {
    let status = pod.as_ref().and_then(|it| it.read::<Value>().ok()).unwrap_or_default()["status"].clone();
    let each = |list: &str| status[list].as_array().into_iter().flatten();
    let waiting =
        each("initContainerStatuses").chain(each("containerStatuses")).map(|it| &it["state"]["waiting"]);
    let unscheduled = each("conditions").filter(|it| it["type"] == "PodScheduled" && it["status"] == "False");
    let said = match waiting.chain(unscheduled).find_map(reason_and_message) {
        None => latest_warning(pod.as_ref().map_or(job, |pod| &pod.meta.key), client).await,
        said => said,
    };
    said.unwrap_or_else(|| if pod.is_some() { NO_CONTAINER } else { NO_POD }.into())
}

async fn latest_warning(subject: &Key, client: &Client) -> Option<String> {
    let fields = format!("involvedObject.name={},type=Warning", subject.name());
    let source =
        Source { namespace: subject.namespace().map(String::from), fields, ..Source::all(Kind::EVENT) };
    let mut events = Vec::new();
    client.list(&source, |event| events.push(event)).await.ok()?;
    reason_and_message(&events.iter().max_by_key(|event| event.meta.version)?.read().ok()?)
}

fn reason_and_message(said: &Value) -> Option<String> {
    Some(excerpt(&format!("{}: {}", said["reason"].as_str()?, said["message"].as_str()?)))
}
