//! Inspects the pod of a pilot, or of the Job that queries an HTCondor pool (a *probe*), in the cluster where it ran:
//! reads its log, or finds why it does not start.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use roadstead_client::{Client, root_cause};
use roadstead_controller::pilots::{Inspection, InspectionKind};
use roadstead_model::cluster::{ApiError, Key, Kind, Object, Source, escape};
use roadstead_model::messages::excerpt;
use serde_json::Value;
use tokio::time::timeout;
use tower::BoxError;

use crate::workers::WorkerConnector;

const LOG_LIMIT: usize = 4 << 20;
const TIMEOUT: Duration = Duration::from_secs(60);
const NO_POD: &str =
    "its Job has created no pod: check that its PriorityClass exists, and that Pod Security allows the pod";
const NO_CONTAINER: &str = "its container has not been created, as when the token's Secret is missing";

/// Returns the pod's log, or why the pod is stuck. An error says why the pod could not be inspected.
pub async fn inspect(inspection: &Inspection, connector: &WorkerConnector) -> Result<String, String> {
    let result = timeout(TIMEOUT, read(inspection, connector)).await;
    result.unwrap_or(Err("the request timed out".into())).map_err(|error| excerpt(&error.to_string()))
}

async fn read(inspection: &Inspection, connector: &WorkerConnector) -> Result<String, BoxError> {
    let (cluster, job) = &inspection.location;
    let client =
        cluster.as_ref().map_or(Some(connector.home.clone()), |worker| connector.clients.client(worker));
    let client = client.ok_or("its worker is not connected")?;
    let pod = pod_of(job, &client).await?;
    match inspection.subject {
        InspectionKind::StuckPilot => Ok(why_stuck(job, pod, &client).await),
        _ => log(&pod.ok_or("its pod is deleted")?, &client).await,
    }
}

async fn pod_of(job: &Key, client: &Client) -> Result<Option<Object>, ApiError> {
    let (namespace, labels) = (job.namespace().map(String::from), format!("job-name={}", job.name()));
    let mut pods = Vec::new();
    client.list(&Source { namespace, labels, ..Source::all(Kind::POD) }, |pod| pods.push(pod)).await?;
    let is_owned = |pod: &Object| pod.meta.controller.as_ref().is_some_and(|owner| owner.name == job.name());
    Ok(pods.into_iter().find(is_owned))
}

async fn log(pod: &Object, client: &Client) -> Result<String, BoxError> {
    let json: Value = pod.read().unwrap_or_default();
    let container = escape(json["spec"]["containers"][0]["name"].as_str().unwrap_or_default());
    let path = format!("{}/log?container={container}&limitBytes={LOG_LIMIT}", Kind::POD.path(&pod.meta.key));
    // A kubelet may send slightly more than `limitBytes`.
    let body = Limited::new(client.stream(path).await?, 2 * LOG_LIMIT).collect().await;
    Ok(String::from_utf8_lossy(&body.map_err(|error| root_cause(&*error))?.to_bytes()).into())
}

/// Returns why a Job's pod does not run, from the pod's status or else from Events. Only an Event says why a pod was
/// refused or a volume is not mounted, and a worker may not let the manager list Events.
async fn why_stuck(job: &Key, pod: Option<Object>, client: &Client) -> String {
    let json: Value = pod.as_ref().and_then(|pod| pod.read().ok()).unwrap_or_default();
    let items = |list: &str| json["status"][list].as_array().into_iter().flatten();
    let containers = items("initContainerStatuses").chain(items("containerStatuses"));
    let waiting = containers.map(|container| &container["state"]["waiting"]);
    let unscheduled =
        items("conditions").filter(|entry| entry["type"] == "PodScheduled" && entry["status"] == "False");
    if let Some(reason) = waiting.chain(unscheduled).find_map(reason_and_message) {
        return reason;
    }
    let warning = latest_warning(pod.as_ref().map_or(job, |pod| &pod.meta.key), client).await;
    warning.unwrap_or_else(|| if pod.is_some() { NO_CONTAINER } else { NO_POD }.into())
}

async fn latest_warning(object: &Key, client: &Client) -> Option<String> {
    let fields = format!("involvedObject.name={},type=Warning", object.name());
    let source =
        Source { namespace: object.namespace().map(String::from), fields, ..Source::all(Kind::EVENT) };
    let mut events = Vec::new();
    client.list(&source, |event| events.push(event)).await.ok()?;
    reason_and_message(&events.iter().max_by_key(|event| event.meta.version)?.read().ok()?)
}

fn reason_and_message(object: &Value) -> Option<String> {
    Some(excerpt(&format!("{}: {}", object["reason"].as_str()?, object["message"].as_str()?)))
}
