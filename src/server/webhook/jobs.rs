//! The webhooks for jobs.

use roadstead_api::keys;
use roadstead_api::validation::is_dns_subdomain;

use super::{Allowed, Answer, Request, Webhooks};
use crate::cluster::Key;
use crate::jobs::{Job, JobKind, check_job, default_job, default_update};
use crate::model::ignored;

fn read(kind: &'static dyn JobKind, request: &Request) -> Result<(Job, Option<Job>), String> {
    let (new, old) = request.objects()?;
    Ok((Job::read(kind, new)?, old.map(|old| Job::read(kind, old)).transpose()?))
}

pub async fn mutate(webhooks: &Webhooks, kind: &'static dyn JobKind, request: &Request) -> Answer {
    let (job, old) = read(kind, request)?;
    let Some(queue) = job.meta.label(keys::QUEUE_NAME) else { return Ok(Allowed::default()) };
    if let Some(old) = old {
        return request.edit(|job| default_update(&old, job).map(String::from));
    }
    // A copy from a manager is never forwarded again, and a name that no queue can have is about to be
    // refused.
    if job.meta.label(keys::ORIGIN).is_some() || !is_dns_subdomain(queue) {
        return request.edit(|job| {
            default_job(kind, job, None);
            None
        });
    }
    let runs = webhooks.routes.runs(&Key::new(&request.namespace, queue), &webhooks.client).await;
    let runs = runs.map_err(|error| {
        format!("cannot tell where LocalQueue {queue:?} runs its jobs ({error}): try again")
    })?;
    request.edit(|job| {
        default_job(kind, job, runs);
        let namespace = &request.namespace;
        runs.is_none().then(|| {
            format!(
                "LocalQueue {queue:?} does not exist in namespace {namespace:?}. The job will wait for it."
            )
        })
    })
}

pub fn validate(kind: &'static dyn JobKind, request: &Request) -> Answer {
    let (job, old) = read(kind, request)?;
    let ignored = check_job(&job, old.as_ref()).map_err(|errors| errors.to_string())?;
    Ok(Allowed { warning: ignored::sentence(&ignored), ..Allowed::default() })
}
