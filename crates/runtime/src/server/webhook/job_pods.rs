//! The webhooks for the pods that operators make for started jobs. `coverage` decides on them.

use std::time::Duration;

use roadstead_api::keys;
use roadstead_controller::coverage::{NewPod, Observed, Uncovered};
use roadstead_controller::jobs::kinds::pod::is_queued;
use roadstead_model::cluster::Object;
use roadstead_model::pods::{leave_binding_to_scheduler, push};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::registration::later_webhook;
use super::{Allowed, Answer, Request};

/// A question is dropped unanswered while the controller is loading.
pub type PodQuestion = (NewPod, oneshot::Sender<Result<(), Uncovered>>);

/// The API server waits much longer for the webhook, and would then let the pod through.
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);
/// An operator may hear of a pod's end, and replace the pod, a moment before our own watch shows the end.
const WATCH_LAG: Duration = Duration::from_millis(100);

/// The marks by which a pod is found and charged.
pub const FIXED_LABELS: [&str; 2] = [keys::POD_SET, keys::MANAGED];
pub const FIXED_ANNOTATIONS: [&str; 3] = [keys::WORKLOAD, keys::ADMITTED_REQUESTS, keys::ROLE];

/// `None` if the loop is loading, or busy.
async fn ask(pod: NewPod, questions: &mpsc::Sender<PodQuestion>) -> Option<Result<(), Uncovered>> {
    let once = async || {
        let (reply, answer) = oneshot::channel();
        questions.send((pod.clone(), reply)).await.ok()?;
        answer.await.ok()
    };
    let twice = async {
        match once().await? {
            Err(Uncovered::Full | Uncovered::NotAdmitted) => sleep(WATCH_LAG).await,
            verdict => return Some(verdict),
        }
        once().await
    };
    timeout(TIME_TO_ANSWER, twice).await.ok()?
}

/// Gates a new pod unless its job's admission is known to cover it.
pub async fn mutate(request: &Request, questions: &mpsc::Sender<PodQuestion>) -> Answer {
    let (new, _) = request.objects()?;
    let Some(Observed { request: pod_request, .. }) = Observed::read(&new)?.filter(|pod| !pod.is_gated())
    else {
        return Ok(Allowed::default());
    };
    // The ID is always a new one, since a template could give all its pods the same annotation.
    let (id, earlier_id) = (&request.uid, new.meta.annotation(keys::COUNTED_AS).map(String::from));
    let before = request.json()?;
    let mut after = before.clone();
    let counted_as = (!request.dry_run).then(|| id.clone());
    match ask(NewPod { request: pod_request, counted_as, earlier_id }, questions).await {
        Some(Ok(())) => {
            json_patch::merge(&mut after, &json!({"metadata": {"annotations": {keys::COUNTED_AS: id}}}))
        }
        _ => after.get_mut("spec").into_iter().for_each(gate),
    }
    Ok(Allowed { patch: json_patch::diff(&before, &after), warning: None })
}

fn gate(spec: &mut Value) {
    push(spec, "schedulingGates", json!({"name": keys::QUOTA_GATE}));
    leave_binding_to_scheduler(spec);
}

pub async fn validate(request: &Request, questions: &mpsc::Sender<PodQuestion>) -> Answer {
    match request.objects()? {
        (new, Some(old)) => check_update(&new, &old)?,
        (new, None) => check_size(&new, questions).await?,
    }
    Ok(Allowed::default())
}

/// A webhook that is called after ours may have made the pod larger, or have removed its gate.
async fn check_size(pod: &Object, questions: &mpsc::Sender<PodQuestion>) -> Result<(), String> {
    let Some(Observed { request: pod_request, .. }) = Observed::read(pod)?.filter(|pod| !pod.is_gated())
    else {
        return Ok(());
    };
    match ask(NewPod { request: pod_request, counted_as: None, earlier_id: None }, questions).await {
        None => Err("the queue's controller is starting or busy: try again".into()),
        Some(Err(Uncovered::Oversized | Uncovered::DeviceClaims)) => Err(format!(
            "spec: the pod requests more than its job was admitted with and is not gated, since {}",
            later_webhook()
        )),
        Some(_) => Ok(()),
    }
}

/// A pod keeps its marks for life, and only the controller lifts its gate.
fn check_update(new: &Object, old: &Object) -> Result<(), String> {
    if is_queued(&old.meta) || old.meta.annotation(keys::WORKLOAD).is_none() {
        return Ok(());
    }
    let fixed = "ties the pod to its job's quota, and cannot change: delete the pod instead";
    for key in FIXED_LABELS {
        if new.meta.label(key) != old.meta.label(key) {
            return Err(format!("metadata.labels[{key}]: {fixed}"));
        }
    }
    for key in FIXED_ANNOTATIONS {
        if new.meta.annotation(key) != old.meta.annotation(key) {
            return Err(format!("metadata.annotations[{key}]: {fixed}"));
        }
    }
    let is_gated = |pod: &Object| Observed::read(pod).map(|pod| pod.is_some_and(|it| it.is_gated()));
    if is_gated(old)? && !is_gated(new)? {
        return Err(format!(
            "spec.schedulingGates: {} is lifted once the job's quota covers the pod",
            keys::QUOTA_GATE
        ));
    }
    Ok(())
}
