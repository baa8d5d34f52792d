//! Turns a failed request into one line that says what went wrong, and what to do about it.

use roadstead_api::visibility::{GROUP, VERSION};
use roadstead_api::{keys, policy};
use roadstead_model::cluster::{ApiError, Kind, ObjectRef};
use roadstead_model::spelling::suggestion;
use serde::de::IgnoredAny;

use super::{JobRef, Scope, VisibilityClient};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    message: String,
    /// Whether a retry may succeed.
    pub is_transient: bool,
}

impl VisibilityClient {
    /// Explains an error. It may send further requests, to tell the causes apart.
    pub async fn diagnose(&self, error: ApiError, scope: &Scope) -> Failure {
        let (server, is_transient) = (&self.server, error.code().is_none_or(|code| code == 424));
        let message = match &error {
            ApiError::Refused { code: 401, .. } => {
                format!("the cluster at {server} does not accept your credentials: log in again")
            }
            ApiError::Refused { code: 403, .. } if !error.is_webhook_denial() => {
                self.why_no_visibility_api().await.unwrap_or_else(|| forbidden(&error, scope))
            }
            _ if error.code() == Some(404) => {
                self.why_no_visibility_api().await.unwrap_or_else(|| error.to_string())
            }
            ApiError::Refused { .. } => error.to_string(),
            ApiError::Unavailable { code: Some(429), .. } => {
                format!("the cluster at {server} is too busy ({error}): try again later")
            }
            _ if error.failed_webhook().is_some_and(|name| !name.ends_with(policy::GROUP)) => format!(
                "nothing was changed, since a webhook of the cluster is failing ({error}): tell an administrator"
            ),
            ApiError::Unavailable { is_untrusted: true, .. } => {
                format!(
                    "the cluster at {server} cannot be trusted ({error}): check the kubeconfig's certificate-authority and tls-server-name"
                )
            }
            _ if self.is_reachable().await => format!(
                "Roadstead's controller does not answer ({error}): try again, or have an administrator look at it"
            ),
            _ => format!(
                "cannot reach the cluster at {server} ({error}): check that it is up, or choose another with --context"
            ),
        };
        Failure { message: message.replace('\n', " "), is_transient }
    }

    /// Explains a failed patch. If the object does not exist, suggests a similar name.
    pub async fn diagnose_edit(&self, error: ApiError, ObjectRef { kind, key }: &ObjectRef) -> Failure {
        let known = match error.code() {
            Some(404) => self.client.list_names(*kind, key.namespace()).await,
            _ => Err(error.clone()),
        };
        let Ok(known) = known else { return self.diagnose(error, &Scope::All).await };
        let advice = suggestion(key.name(), known.iter().map(String::as_str));
        let advice =
            advice.unwrap_or_else(|| "there are none at all, so check --context and --namespace".into());
        let location =
            key.namespace().map(|namespace| format!(" in namespace {namespace:?}")).unwrap_or_default();
        let message = format!("there is no {kind} {:?}{location}: {advice}", key.name());
        Failure { message, is_transient: false }
    }

    /// Explains a failed request about a job. The controller knows only queued jobs, so after a 404 this looks for a
    /// Job or a pod with that name.
    pub(super) async fn diagnose_job(&self, error: ApiError, job: &JobRef) -> Failure {
        let find = async |kind| match error.code() {
            Some(404) => self.client.get(&job.key.of(kind)).await.ok()?.map(|found| found.meta),
            _ => None,
        };
        let (name, label) = (job.key.name(), keys::QUEUE_NAME);
        let message = if find(Kind::JOB).await.is_some_and(|meta| meta.label(label).is_none()) {
            format!("Job {name:?} is in no queue: create it with the label {label}")
        } else if let Some(pod) = find(Kind::POD).await
            && let Some(workload) = pod.annotation(keys::WORKLOAD).filter(|_| pod.label(label).is_none())
        {
            format!("{name:?} is a pod of a queued job: name the job, or its Workload {workload:?}")
        } else {
            return self.diagnose(error, &job.scope()).await;
        };
        Failure { message, is_transient: false }
    }

    async fn is_reachable(&self) -> bool {
        let reply = self.client.get_path::<IgnoredAny>("/version".into()).await;
        matches!(reply, Ok(_) | Err(ApiError::Refused { .. }))
    }

    /// Returns `None` if the cluster does serve the visibility API.
    async fn why_no_visibility_api(&self) -> Option<String> {
        let lacks = async |version: &str| {
            self.client.served_resources(version).await.is_ok_and(|served| served.is_empty())
        };
        lacks(&format!("{GROUP}/{VERSION}")).await.then_some(())?;
        let advice = match lacks(Kind::QUEUE_POLICY.api_version).await {
            true => "does not have Roadstead: choose another with --context, or try `roadstead sandbox`",
            false => {
                "does not serve Roadstead's visibility API: it is switched off, or the controller's log says why"
            }
        };
        Some(format!("the cluster at {} {advice}", self.server))
    }
}

fn forbidden(error: &ApiError, scope: &Scope) -> String {
    let message = error.to_string();
    let is_visibility_api =
        message.contains(&format!("API group {GROUP:?}")) && !message.contains("snapshots");
    match scope {
        Scope::Namespace(namespace) if is_visibility_api => format!(
            "you may not see the jobs and queues of namespace {namespace:?}: choose another with --namespace, or ask \
             for the role \"roadstead:batch-user\" or \"view\" there"
        ),
        Scope::All if is_visibility_api => "you may not see all namespaces: choose one with --namespace if the command takes that, or ask an administrator".into(),
        _ => format!("{message}: ask an administrator for that right"),
    }
}
