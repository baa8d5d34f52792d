//! Refuses a job that its queue does not allow: for its priority class, its time limit, or the number of waiting jobs.

use std::time::Duration;

use roadstead_api::keys;
use roadstead_controller::jobs::Job;
use roadstead_controller::jobs::webhook::rules;
use roadstead_controller::site_policies::NewJob;
use roadstead_model::cluster::Key;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::LoopQuery;
use super::jobs::JobWebhook;

/// How long the webhook waits for the count of waiting jobs.
const QUERY_TIMEOUT: Duration = Duration::from_secs(3);
/// Jobs that were created a moment ago may be about to start, and so to make room for one more waiting job.
const TIME_TO_START: Duration = Duration::from_millis(500);

impl JobWebhook<'_> {
    /// Checks a job. The engine judges a manager's copy by its offer.
    pub(super) async fn apply_queue_rules(&self, job: &Job, old: Option<&Job>) -> Result<(), String> {
        let local_queue = Key::new(&self.request.namespace, job.queue_name());
        let Some(rules) = self.routes.rules.get(&local_queue).filter(|_| job.ended.is_none()) else {
            return Ok(());
        };
        if job.is_prebuilt() && self.is_managers_copy(&job.meta).await? {
            return Ok(());
        }
        if let Err(errors) = rules::validate(job, old, rules, &self.routes.default_classes)
            && !self.is_replacement(job).await?
        {
            return Err(errors.to_string());
        }
        let is_limited =
            rules.user_limits.iter().chain(&rules.local_queue_limits).any(|it| it.queued_jobs.is_some());
        if !is_limited || old.is_some_and(|old| old.queue_name() == job.queue_name()) {
            return Ok(());
        }
        let (workload, user) = (job.workload.clone(), job.meta.annotation(keys::USER).map(Into::into));
        let job = NewJob { workload, local_queue, user, is_dry_run: self.request.dry_run };
        if self.count_job(job.clone()).await.is_ok() {
            return Ok(());
        }
        sleep(TIME_TO_START).await;
        self.count_job(job).await
    }

    /// Checks a parent's template at `path`. Otherwise only the parent's controller would be told of the refusal.
    pub(super) fn apply_rules_to_template(&self, path: &str, template: &Value) -> Result<(), String> {
        let queue = template["metadata"]["labels"][keys::QUEUE_NAME].as_str().unwrap_or(keys::DEFAULT_QUEUE);
        let Some(rules) = self.routes.rules.get(&Key::new(&self.request.namespace, queue)) else {
            return Ok(());
        };
        rules::validate_template(path, template, rules, &self.routes.default_classes)
            .map_err(|errors| errors.to_string())
    }

    /// True for a pod of a group that was admitted as it is, before the rules became stricter.
    async fn is_replacement(&self, pod: &Job) -> Result<bool, String> {
        Ok(pod.shares_workload()
            && self
                .workload(pod.workload.name())
                .await?
                .is_some_and(|group| rules::is_as_admitted(pod, &group)))
    }

    async fn count_job(&self, job: NewJob) -> Result<(), String> {
        let ask = async {
            let (reply, answer) = oneshot::channel();
            self.queries.send(LoopQuery::Job(job, reply)).await.ok()?;
            answer.await.ok()
        };
        let verdict = timeout(QUERY_TIMEOUT, ask).await.ok().flatten();
        let verdict = verdict.ok_or("the queue's controller is starting or busy: try again")?;
        verdict.map_err(|problem| format!("metadata.labels[{}]: {problem}", keys::QUEUE_NAME))
    }
}
