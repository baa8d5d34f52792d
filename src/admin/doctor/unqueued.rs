//! Finds where pods could run without being queued, although an administrator would expect them to be.

use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_controller::jobs::exempt_namespaces;
use roadstead_controller::jobs::kinds::pod;
use roadstead_model::cluster::{Key, Kind, Meta, Source};
use roadstead_model::queues::{labels, selects};
use roadstead_runtime::server::webhook::LAST_CONFIGURATION;
use serde::de::IgnoredAny;

use super::{CheckResult, Doctor};
use crate::admin::list;
use crate::visibility_client::VisibilityClient;

const NO_CONFIG: &str = "What they take could not be checked, since no controller showed its Configuration.";
const EXEMPT: &str = "Nothing in its namespace is ever queued. Run these jobs in another namespace.";
const NOT_SELECTED: &str = "Jobs with no queue label run without quota here. Have managedJobsNamespaceSelector select the namespace.";
const PODS_DISABLED: &str = "Pods with no queue label, such as a Deployment's, run without quota here. Add pod to integrations.frameworks.";

impl Doctor<'_> {
    /// Checks each default LocalQueue against the Configuration, which only a running controller can supply.
    pub(super) async fn check_default_queues(&mut self) -> CheckResult {
        let mut queues = self.list::<IgnoredAny>(Kind::LOCAL_QUEUE).await?;
        queues.retain(|queue| queue.meta.key.name() == keys::DEFAULT_QUEUE);
        if queues.is_empty() {
            return Ok(());
        }
        let snapshot =
            VisibilityClient { client: self.client.clone(), server: String::new() }.snapshot().await;
        let Some(config) = snapshot.ok().and_then(|it| serde_json::from_value(it.configuration).ok()) else {
            self.warn("Default queues", NO_CONFIG);
            return Ok(());
        };
        for queue in queues.iter().map(|queue| &queue.meta.key) {
            let namespace = Key::global(queue.namespace().unwrap_or_default()).of(Kind::NAMESPACE);
            let namespace = self.client.get(&namespace).await?;
            if let Some(message) = namespace.and_then(|namespace| what_is_unqueued(&namespace.meta, &config))
            {
                self.warn(queue.of(Kind::LOCAL_QUEUE), message);
            }
        }
        Ok(())
    }

    /// Finds mutating webhooks that the API server calls after ours. The API server calls them in order of name.
    pub(super) async fn check_later_webhooks(&mut self) -> CheckResult {
        let source = Source { metadata_only: true, ..Source::all(Kind::MUTATING_WEBHOOKS) };
        let keys = list(self.client, &source, |object| Some(object.meta.key)).await?;
        for key in keys.iter().filter(|key| key.name() > LAST_CONFIGURATION) {
            let message = format!(
                "It is called after Roadstead's, so a job to which it adds a queue label is refused. Give it a name that \
                 sorts before {LAST_CONFIGURATION}."
            );
            self.warn(key.of(Kind::MUTATING_WEBHOOKS), message);
        }
        Ok(())
    }
}

/// Says what the default LocalQueue of a namespace does not catch, if anything.
fn what_is_unqueued(namespace: &Meta, config: &Configuration) -> Option<&'static str> {
    let selector = config.managed_jobs_namespace_selector.clone().unwrap_or_default();
    if exempt_namespaces(config).contains(&namespace.key.name()) {
        Some(EXEMPT)
    } else if !selects(Some(&selector), &labels(&namespace.labels)) {
        Some(NOT_SELECTED)
    } else if !config.enables(pod::FRAMEWORK) {
        Some(PODS_DISABLED)
    } else {
        None
    }
}
