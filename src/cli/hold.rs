//! `roadstead hold` and `roadstead release`.

use anyhow::{anyhow, bail};
use roadstead_api::visibility::{JobState, POD_GROUP, QueuedJob};
use roadstead_model::cluster::{ApiError, Key, Kind, ObjectRef};
use serde_json::json;

use super::say;
use super::target::{Named, Target};
use crate::visibility_client::{JobRef, VisibilityClient};

/// How often a Workload may change between our looking at it and our changing it.
const TRIES: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "A queue is named as localqueue/NAME or lq/NAME, or as clusterqueue/NAME or cq/NAME.")]
pub struct Subject {
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Args {
    /// Also stop what is running. A job starts over once it is released, and a plain pod is deleted.
    #[arg(long)]
    drain: bool,
    #[command(flatten)]
    subject: Subject,
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Hold,
    Drain,
    Release,
}

pub async fn hold(Args { drain, subject }: Args) -> anyhow::Result<()> {
    subject.give(if drain { Order::Drain } else { Order::Hold }).await
}

pub async fn release(subject: Subject) -> anyhow::Result<()> {
    subject.give(Order::Release).await
}

impl Subject {
    async fn give(&self, order: Order) -> anyhow::Result<()> {
        let inquiry = self.target.connect().await?;
        let named = self.named.resolve(&inquiry)?;
        let kind =
            named.kind.as_deref().and_then(|kind| kind.split('.').next()).unwrap_or_default().to_lowercase();
        let done = match kind.trim_end_matches('s') {
            "clusterqueue" | "cq" => {
                to_queue(&inquiry, Key::global(named.key.name()).of(Kind::CLUSTER_QUEUE), order).await
            }
            "localqueue" | "lq" | "queue" => to_queue(&inquiry, named.key.of(Kind::LOCAL_QUEUE), order).await,
            _ => to_job(&inquiry, &named, order).await,
        };
        Ok(say(done?)?)
    }
}

async fn to_queue(inquiry: &VisibilityClient, queue: ObjectRef, order: Order) -> anyhow::Result<String> {
    let (policy, effect) = match order {
        Order::Hold => ("Hold", "is held: it admits nothing, and its jobs run on"),
        Order::Drain => ("HoldAndDrain", "is held: it admits nothing, and its jobs are being stopped"),
        Order::Release => ("None", "is released"),
    };
    inquiry.edit(&queue, json!({"spec": {"stopPolicy": policy}})).await?;
    Ok(format!("{queue} {effect}."))
}

async fn to_job(inquiry: &VisibilityClient, named: &JobRef, order: Order) -> anyhow::Result<String> {
    for _ in 0..TRIES {
        let QueuedJob { metadata, job, state, cluster, message, workload_version, .. } =
            inquiry.explain(named).await?.job;
        let version = workload_version.ok_or_else(|| anyhow!("{job} is not in a queue yet. {message}"))?;
        let has_started = matches!(state, JobState::Starting | JobState::Running);
        let are_deleted =
            has_started && cluster.is_none() && [Kind::POD.name, POD_GROUP].contains(&&*job.kind);
        let effect = match (order, state) {
            (_, JobState::Failed | JobState::Succeeded) => bail!("{job} has ended"),
            (Order::Hold, _) if are_deleted => {
                bail!("{job} has been admitted, and pods cannot be suspended: to delete them, add --drain")
            }
            (Order::Drain, _) if are_deleted => "is being deleted, since pods cannot be suspended",
            (Order::Hold, _) if has_started => {
                bail!(
                    "{job} has been admitted: to stop it, and lose what its running pods have done, add --drain"
                )
            }
            (Order::Drain, _) if has_started => "is held, and is being stopped",
            (Order::Hold | Order::Drain, _) => "is held",
            (Order::Release, JobState::Held | JobState::Stopping) => "is released",
            (Order::Release, _) => return Ok(format!("{job} was not held.")),
        };
        let workload = named.key.sibling(&metadata.name).of(Kind::WORKLOAD);
        let patch = json!({"spec": {"active": order == Order::Release}});
        match inquiry.client.merge(&workload, version.parse().ok(), patch).await {
            Ok(()) => return Ok(format!("{job} {effect}.")),
            Err(ApiError::Refused { code: 409, .. }) => {}
            Err(error) => return Err(inquiry.diagnose_edit(error, &workload).await.into()),
        }
    }
    bail!("the job keeps changing: try again")
}
