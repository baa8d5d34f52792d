//! `roadstead hold` and `roadstead release`, which set a Workload's `spec.active` or a queue's `spec.stopPolicy`.

use anyhow::{Result, anyhow, bail};
use roadstead_api::visibility::{JobState, POD_GROUP, QueuedJob};
use roadstead_model::cluster::{ApiError, Key, Kind, ObjectRef};
use serde_json::{Value, json};

use super::print;
use super::target::{ObjectName, Target};
use crate::visibility_client::{JobRef, VisibilityClient};

/// How many times a patch is tried, if the Workload keeps changing between the read and the patch.
const MAX_ATTEMPTS: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "Name a queue as localqueue/NAME or lq/NAME, or as clusterqueue/NAME or cq/NAME.")]
pub struct Subject {
    #[command(flatten)]
    name: ObjectName,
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
        let name = self.name.resolve(&api)?;
        let kind = name.kind.as_deref().unwrap_or_default().to_lowercase();
        let queue = match kind.split('.').next().unwrap_or_default().trim_end_matches('s') {
            "clusterqueue" | "cq" => Key::global(name.key.name()).of(Kind::CLUSTER_QUEUE),
            "localqueue" | "lq" | "queue" => name.key.of(Kind::LOCAL_QUEUE),
            _ => return Ok(print(apply_to_job(&api, &name, action).await?)?),
        };
        Ok(print(apply_to_queue(&api, queue, action).await?)?)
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

async fn apply_to_job(api: &VisibilityClient, name: &JobRef, action: Action) -> Result<String> {
    for _ in 0..MAX_ATTEMPTS {
        let QueuedJob { metadata, job, state, cluster, message, workload_version, .. } =
            api.explain(name).await?.job;
        let version = workload_version.ok_or_else(|| anyhow!("{job} is not in a queue yet. {message}"))?;
        let has_started = matches!(state, JobState::Starting | JobState::Running);
        let deletes_pods =
            has_started && cluster.is_none() && [Kind::POD.name, POD_GROUP].contains(&&*job.kind);
        let effect = match (action, state) {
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
            (Action::Release, JobState::Held | JobState::Stopping) => "is released",
            (Action::Release, _) => return Ok(format!("{job} was not held.")),
        };
        let workload = name.key.sibling(&metadata.name).of(Kind::WORKLOAD);
        let patch = json!({"spec": {"active": action == Action::Release}});
        match api.client.merge(&workload, version.parse().ok(), patch).await {
            Ok(()) => return Ok(format!("{job} {effect}.")),
            Err(ApiError::Refused { code: 409, .. }) => {}
            Err(error) => return Err(api.diagnose_edit(error, &workload).await.into()),
        }
    }
    bail!("the job keeps changing: try again")
}
