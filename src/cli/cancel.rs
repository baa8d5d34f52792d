//! `roadstead cancel`, which deletes jobs of any kind with the user's own rights.

use anyhow::{Result, ensure};
use roadstead_api::visibility::{JobState, QueuedJob};
use roadstead_controller::jobs::PARENTS;

use super::selection::{Selection, objects_of, workload_of};
use super::target::Target;
use crate::visibility_client::VisibilityClient;

#[derive(clap::Args)]
#[command(after_help = "A job that has ended is left as it is, with its logs.")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { selection, target }: Args) -> Result<()> {
    let api = target.connect().await?;
    let unfinished = Vec::from_iter(JobState::ALL.into_iter().filter(|state| *state < JobState::Failed));
    selection.for_each(&api, &unfinished, async |job| cancel(&api, &job).await).await
}

async fn cancel(api: &VisibilityClient, job: &QueuedJob) -> Result<String> {
    ensure!(job.state < JobState::Failed, "{} has ended: to remove it, use kubectl delete", job.job);
    // The pods of a StatefulSet would only be created again.
    let objects = match PARENTS.iter().find(|(kind, _)| kind.name == job.job.kind) {
        Some((kind, _)) => vec![workload_of(job).key.sibling(&job.job.name).of(*kind)],
        None if job.resource.is_none() => vec![workload_of(job)],
        None => objects_of(api, job).await?,
    };
    for object in &objects {
        if let Err(error) = api.client.delete(object).await {
            return Err(
                anyhow::Error::from(api.diagnose_edit(error, object).await).context(job.job.to_string())
            );
        }
    }
    Ok(format!("{} is cancelled.", job.job))
}
