//! `roadstead hold` and `roadstead release`, which set a queue's `spec.stopPolicy` or a Workload's `spec.active`. A user
//! who may not edit Workloads annotates the job instead.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::visibility::{HeldBy, JobState, POD_GROUP, QueuedJob};
use roadstead_controller::jobs::PARENTS;
use roadstead_model::cluster::{ApiError, Key, Kind, ObjectRef};
use serde_json::{Value, json};

use super::print;
use super::selection::{Selection, objects_of, workload_of};
use super::target::Target;
use crate::visibility_client::{JobRef, VisibilityClient};

/// How many times a patch is tried, if the Workload keeps changing between the read and the patch.
const MAX_ATTEMPTS: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "Name a queue as localqueue/NAME or lq/NAME, or as clusterqueue/NAME or cq/NAME.")]
pub struct Subject {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Args {
    /// Also stop running jobs. A job starts over when it is released. A plain pod is deleted.
    #[arg(long)]
    drain: bool,
    #[command(flatten)]
    subject: Subject,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Hold,
    Drain,
    Release,
}

pub async fn hold(Args { drain, subject }: Args) -> Result<()> {
    subject.apply(if drain { Action::Drain } else { Action::Hold }).await
}

impl Subject {
    pub async fn apply(&self, action: Action) -> Result<()> {
        let api = self.target.connect().await?;
        if let Some(queue) = self.selection.name(&api)?.and_then(as_queue) {
            return Ok(print(apply_to_queue(&api, queue, action).await?)?);
        }
        let states: &[_] = match action {
            Action::Hold => &[JobState::Waiting],
            Action::Drain => &[JobState::Waiting, JobState::Starting, JobState::Running, JobState::Stopping],
            Action::Release => &[JobState::Held, JobState::Stopping],
        };
        self.selection.for_each(&api, states, async |job| apply_to_job(&api, job, action).await).await
    }
}

fn as_queue(JobRef { key, kind }: JobRef) -> Option<ObjectRef> {
    match kind?.to_lowercase().split('.').next()?.trim_end_matches('s') {
        "clusterqueue" | "cq" => Some(Key::global(key.name()).of(Kind::CLUSTER_QUEUE)),
        "localqueue" | "lq" | "queue" => Some(key.of(Kind::LOCAL_QUEUE)),
        _ => None,
    }
}

async fn apply_to_queue(api: &VisibilityClient, queue: ObjectRef, action: Action) -> Result<String> {
    let (policy, effect) = match action {
        Action::Hold => ("Hold", "is held: it admits nothing, and its jobs keep running"),
        Action::Drain => (
            "HoldAndDrain",
            "is held: it admits nothing, and its jobs are being stopped. Any plain pods in this cluster are deleted",
        ),
        Action::Release if is_not_held(api, &queue).await => return Ok(format!("{queue} was not held.")),
        Action::Release => ("None", "is released"),
    };
    api.merge_patch(&queue, json!({"spec": {"stopPolicy": policy}})).await?;
    Ok(format!("{queue} {effect}."))
}

/// True if the queue is known to have no stop policy. If it cannot be read, the patch that follows reports why.
async fn is_not_held(api: &VisibilityClient, queue: &ObjectRef) -> bool {
    let Ok(Some(found)) = api.client.get(queue).await else { return false };
    found
        .read::<Value>()
        .is_ok_and(|queue| matches!(queue["spec"]["stopPolicy"].as_str(), None | Some("None")))
}

async fn apply_to_job(api: &VisibilityClient, mut job: QueuedJob, action: Action) -> Result<String> {
    for _ in 0..MAX_ATTEMPTS {
        let Some(effect) = effect(&job, action)? else { return Ok(format!("{} was not held.", job.job)) };
        let workload = workload_of(&job);
        // Without the annotation, the hold is one that the job's owner cannot release.
        let patch = json!({"metadata": {"annotations": {keys::HOLD: null}}, "spec": {"active": action == Action::Release}});
        let version = job.workload_version.as_deref().and_then(|version| version.parse().ok());
        let is_by_owner =
            action == Action::Release && job.held_by == Some(HeldBy::Owner) && job.resource.is_some();
        let result = if is_by_owner { None } else { Some(api.client.merge(&workload, version, patch).await) };
        match result {
            Some(Ok(())) => {}
            Some(Err(ApiError::Refused { code: 409, .. })) => {
                job = api
                    .explain(&JobRef { key: workload.key, kind: Some(Kind::WORKLOAD.name.into()) })
                    .await?
                    .job;
                continue;
            }
            Some(Err(error)) if error.code() != Some(403) || job.resource.is_none() => {
                return Err(api.diagnose_edit(error, &workload).await.into());
            }
            _ => annotate(api, &job, action).await.context(job.job.to_string())?,
        }
        return Ok(format!("{} {effect}.", job.job));
    }
    bail!("{} keeps changing: try again", job.job)
}

/// Describes what an action would do to a job, or returns `None` if there is nothing to release.
fn effect(
    queued @ QueuedJob { job, state, cluster, message, .. }: &QueuedJob,
    action: Action,
) -> Result<Option<&'static str>> {
    ensure!(queued.workload_version.is_some(), "{job} is not in a queue yet. {message}");
    let has_started = matches!(state, JobState::Starting | JobState::Running);
    let deletes_pods = has_started && cluster.is_none() && [Kind::POD.name, POD_GROUP].contains(&&*job.kind);
    Ok(Some(match (action, state) {
        (_, JobState::Failed | JobState::Succeeded) => bail!("{job} has ended"),
        (Action::Hold, _) if deletes_pods => {
            bail!("{job} has been admitted, and pods cannot be suspended: to delete them, add --drain")
        }
        (Action::Drain, _) if deletes_pods => "is being deleted, since pods cannot be suspended",
        (Action::Hold, _) if has_started => {
            bail!(
                "{job} has been admitted: to stop it, and lose what its running pods have done, add --drain"
            )
        }
        (Action::Drain, _) if has_started => "is held, and is being stopped",
        (Action::Hold | Action::Drain, _) => "is held",
        (Action::Release, _) if queued.held_by.is_some() => "is released",
        (Action::Release, _) => return Ok(None),
    }))
}

/// Holds or releases a job as its owner can, by annotating the job itself.
async fn annotate(api: &VisibilityClient, job: &QueuedJob, action: Action) -> Result<()> {
    // The annotation would go with the pods, which the set replaces.
    let is_set = PARENTS.iter().any(|(kind, _)| kind.name == job.job.kind);
    let annotations = match (action, job.held_by) {
        (Action::Hold | Action::Drain, _) if is_set => {
            bail!("only an administrator can hold it: scale it to 0 instead")
        }
        (Action::Hold | Action::Drain, _) => json!({keys::HOLD: "true"}),
        (Action::Release, Some(HeldBy::Administrator)) => {
            bail!("an administrator has held it: ask one to release it")
        }
        (Action::Release, Some(HeldBy::Owner)) => json!({keys::HOLD: null}),
        (Action::Release, _) => json!({keys::HOLD: null, keys::RELEASE: Timestamp::now().to_string()}),
    };
    for object in objects_of(api, job).await? {
        api.merge_patch(&object, json!({"metadata": {"annotations": annotations}})).await?;
    }
    Ok(())
}
