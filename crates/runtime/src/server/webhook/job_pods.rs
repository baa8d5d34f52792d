//! The webhooks for the pods that operators create for started jobs. They ask the controller's `coverage` module
//! whether the job's admission covers each pod.

use std::time::Duration;

use roadstead_api::keys;
use roadstead_controller::coverage::{NewPod, ObservedPod, Uncovered, scheduling_gates_patch};
use roadstead_controller::jobs::kinds::pod::is_queued;
use roadstead_model::cluster::Object;
use roadstead_model::pods::{leave_binding_to_scheduler, push};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::configs::blame_later_webhook;
use super::{Allowed, LoopQuery, Request, Verdict};

/// This is well within the API server's timeout for the webhook, after which the pod would be created without a gate.
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// An operator may see a pod end, and replace the pod, a moment before the controller's watch shows the end.
const WATCH_LAG: Duration = Duration::from_millis(100);

/// The labels and annotations by which a pod is matched to its Workload and charged. They are immutable.
pub const IMMUTABLE_LABELS: [&str; 2] = [keys::POD_SET, keys::MANAGED];
pub const IMMUTABLE_ANNOTATIONS: [&str; 4] =
    [keys::WORKLOAD, keys::SLICE_NAME, keys::ADMITTED_REQUESTS, keys::ROLE];

/// Asks the event loop whether `pod` is covered. Returns `None` if the controller is loading or busy.
async fn ask(pod: NewPod, queries: &mpsc::Sender<LoopQuery>) -> Option<Result<(), Uncovered>> {
    let once = async || {
        let (reply, answer) = oneshot::channel();
        queries.send(LoopQuery::Pod(pod.clone(), reply)).await.ok()?;
        answer.await.ok()
    };
    let twice = async {
        match once().await? {
            Err(Uncovered::PodSetFull | Uncovered::OtherStage | Uncovered::NotAdmitted) => {
                sleep(WATCH_LAG).await
            }
            verdict => return Some(verdict),
        }
        once().await
    };
    timeout(QUERY_TIMEOUT, twice).await.ok()?
}

/// Gates a new pod unless its job's admission is known to cover it. If it is, an elastic job's pod loses its gate.
pub async fn mutate(request: &Request, queries: &mpsc::Sender<LoopQuery>) -> Verdict {
    let (new, _) = request.objects()?;
    let Some(pod) = ObservedPod::read(&new)?.filter(|pod| pod.gates.iter().all(|it| it != keys::QUOTA_GATE))
    else {
        return Ok(Allowed::default());
    };
    let other_gates = pod.is_gated().then(|| pod.other_gates());
    // The ID is the request's UID and never the pod's annotation, because a template gives all its pods the same one.
    let id = &request.uid;
    let earlier_id = new.meta.annotation(keys::COUNTED_AS).map(String::from);
    let before = request.json()?;
    let mut after = before.clone();
    let counted_as = (!request.dry_run).then(|| id.clone());
    match ask(NewPod { request: pod.request, counted_as, earlier_id }, queries).await {
        Some(Ok(())) => {
            json_patch::merge(&mut after, &json!({"metadata": {"annotations": {keys::COUNTED_AS: id}}}));
            other_gates.inspect(|others| json_patch::merge(&mut after, &scheduling_gates_patch(others)));
        }
        _ if other_gates.is_some() => {}
        _ => after.get_mut("spec").into_iter().for_each(gate),
    }
    Ok(Allowed { patch: json_patch::diff(&before, &after), warning: None })
}

fn gate(spec: &mut Value) {
    push(spec, "schedulingGates", json!({"name": keys::QUOTA_GATE}));
    leave_binding_to_scheduler(spec);
}

pub async fn validate(request: &Request, queries: &mpsc::Sender<LoopQuery>) -> Verdict {
    match request.objects()? {
        (new, Some(old)) => check_update(&new, &old)?,
        (new, None) => check_size(&new, queries).await?,
    }
    Ok(Allowed::default())
}

/// Denies a new pod that a later mutating webhook has made too large, or whose gate such a webhook has removed.
async fn check_size(pod: &Object, queries: &mpsc::Sender<LoopQuery>) -> Result<(), String> {
    let Some(pod) = ObservedPod::read(pod)?.filter(|pod| !pod.is_gated()) else { return Ok(()) };
    match ask(NewPod { request: pod.request, counted_as: None, earlier_id: None }, queries).await {
        None => Err("the queue's controller is starting or busy: try again".into()),
        Some(Err(Uncovered::Oversized | Uncovered::DeviceClaims)) => Err(format!(
            "spec: the pod requests more than its job was admitted with and is not gated, since {}",
            blame_later_webhook()
        )),
        Some(_) => Ok(()),
    }
}

/// Denies a change to the immutable labels and annotations. Only the controller may remove the gate.
fn check_update(new: &Object, old: &Object) -> Result<(), String> {
    if is_queued(&old.meta) || old.meta.annotation(keys::WORKLOAD).is_none() {
        return Ok(());
    }
    let problem = "ties the pod to its job's quota, and cannot change: delete the pod instead";
    for key in IMMUTABLE_LABELS {
        if new.meta.label(key) != old.meta.label(key) {
            return Err(format!("metadata.labels[{key}]: {problem}"));
        }
    }
    for key in IMMUTABLE_ANNOTATIONS {
        if new.meta.annotation(key) != old.meta.annotation(key) {
            return Err(format!("metadata.annotations[{key}]: {problem}"));
        }
    }
    let is_gated = |pod: &Object| ObservedPod::read(pod).map(|pod| pod.is_some_and(|pod| pod.is_gated()));
    if is_gated(old)? && !is_gated(new)? {
        return Err(
            "spec.schedulingGates: the queue's gate is lifted once the job's quota covers the pod".into()
        );
    }
    Ok(())
}
