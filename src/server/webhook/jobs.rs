//! The webhooks for jobs.

use roadstead_api::keys;
use serde_json::Value;

use super::{Allowed, Answer, Request, Webhooks};
use crate::cluster::Key;
use crate::jobs::{Job, JobKind, check_job, default_job};
use crate::model::ignored;

fn read(kind: &'static dyn JobKind, request: &Request) -> Result<(Job, Option<Job>), String> {
    let (new, old) = request.objects()?;
    Ok((Job::read(kind, new)?, old.map(|old| Job::read(kind, old)).transpose()?))
}

pub async fn mutate(webhooks: &Webhooks, kind: &'static dyn JobKind, request: &Request) -> Answer {
    let (job, old) = read(kind, request)?;
    let Some(queue) = job.meta.label(keys::QUEUE_NAME) else { return Ok(Allowed::default()) };
    let (runs, warning) = match old {
        // A copy from a manager is never forwarded again.
        None if job.meta.label(keys::ORIGIN).is_some() || queue.is_empty() => (None, None),
        None => {
            let runs = webhooks.routes.runs(&Key::new(&request.namespace, queue), &webhooks.client).await;
            let runs = runs.map_err(|error| {
                format!("cannot tell where LocalQueue {queue:?} runs its jobs ({error}): try again")
            })?;
            let missing = format!(
                "LocalQueue {queue:?} does not exist in namespace {:?}. The job will wait for it.",
                request.namespace
            );
            (runs, runs.is_none().then_some(missing))
        }
        // Applying a manifest again must not fail just because it says that the job is not suspended.
        Some(old) if old.suspended && !job.suspended => {
            (None, Some("The job stays suspended until it is admitted.".into()))
        }
        Some(_) => return Ok(Allowed::default()),
    };
    let before: Value = serde_json::from_str(request.object.get()).map_err(|error| error.to_string())?;
    let mut after = before.clone();
    default_job(kind, &mut after, runs);
    Ok(Allowed { patch: json_patch::diff(&before, &after), warning })
}

pub fn validate(kind: &'static dyn JobKind, request: &Request) -> Answer {
    let (job, old) = read(kind, request)?;
    let ignored = check_job(&job, old.as_ref()).map_err(|errors| errors.to_string())?;
    Ok(Allowed { warning: ignored::sentence(&ignored), ..Allowed::default() })
}
