//! The webhooks for the pods that operators make for started jobs. `coverage` decides on them.

use std::time::Duration;

use roadstead_api::keys;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::registration::later_webhook;
use super::{Allowed, Answer, Request};
use crate::cluster::Object;
use crate::coverage::{NewPod, Observed, Uncovered};
use crate::jobs::kinds::pod::is_queued;
use crate::model::pods::push;

/// It is dropped unanswered while the controller is loading.
pub type PodQuestion = (NewPod, oneshot::Sender<Result<(), Uncovered>>);

/// It is well within the time that the API server waits for the webhook, after which it would let the pod through.
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);
/// An operator may hear of a pod's end, and replace the pod, a moment before our own watch shows the end.
const WATCH_LAG: Duration = Duration::from_millis(100);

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
    let Some(Observed { demand, .. }) = Observed::read(&new)?.filter(|pod| !pod.is_gated()) else {
        return Ok(Allowed::default());
    };
    let id = new.meta.annotation(keys::COUNTED_AS).unwrap_or(&request.uid);
    let before = request.json()?;
    let mut after = before.clone();
    match ask(NewPod { demand, counted_as: (!request.dry_run).then(|| id.into()) }, questions).await {
        Some(Ok(())) => {
            json_patch::merge(&mut after, &json!({"metadata": {"annotations": {keys::COUNTED_AS: id}}}))
        }
        _ => after
            .get_mut("spec")
            .into_iter()
            .for_each(|it| push(it, "schedulingGates", json!({"name": keys::QUOTA_GATE}))),
    }
    Ok(Allowed { patch: json_patch::diff(&before, &after), warning: None })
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
    let Some(Observed { demand, .. }) = Observed::read(pod)?.filter(|pod| !pod.is_gated()) else {
        return Ok(());
    };
    match ask(NewPod { demand, counted_as: None }, questions).await {
        None => Err("the queue's controller is starting or busy: try again".into()),
        Some(Err(Uncovered::Oversized | Uncovered::DeviceClaims)) => Err(format!(
            "spec: the pod requests more than its job was admitted with and is not gated, since {}",
            later_webhook()
        )),
        Some(_) => Ok(()),
    }
}

/// A pod is found and charged by its marks, so it keeps them for life.
fn check_update(new: &Object, old: &Object) -> Result<(), String> {
    if is_queued(&old.meta) || old.meta.annotation(keys::WORKLOAD).is_none() {
        return Ok(());
    }
    let fixed = "ties the pod to its job's quota, and cannot change: delete the pod instead";
    for key in [keys::POD_SET, keys::MANAGED] {
        if new.meta.label(key) != old.meta.label(key) {
            return Err(format!("metadata.labels[{key}]: {fixed}"));
        }
    }
    for key in [keys::WORKLOAD, keys::ADMITTED_REQUESTS, keys::ROLE] {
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
