//! Where pods could run without being queued, although an administrator would expect otherwise.

use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_controller::jobs::exempt_namespaces;
use roadstead_controller::jobs::kinds::pod;
use roadstead_model::cluster::{Key, Kind, Meta, Source};
use roadstead_model::queues::{labels, selects};
use roadstead_runtime::server::webhook::LAST_CONFIGURATION;
use serde::de::IgnoredAny;

use super::{Checked, Doctor, Level};
use crate::admin::each;
use crate::visibility_client::VisibilityClient;

impl Doctor<'_> {
    /// Only a controller that runs can say what its Configuration is.
    pub(super) async fn check_default_queues(&mut self) -> Checked {
        let queues = self.all::<IgnoredAny>(Kind::LOCAL_QUEUE).await?;
        let defaults = Vec::from_iter(
            queues.iter().map(|it| &it.meta.key).filter(|it| it.name() == keys::DEFAULT_QUEUE),
        );
        if defaults.is_empty() {
            return Ok(());
        }
        let snapshot =
            VisibilityClient { client: self.client.clone(), server: String::new() }.snapshot().await;
        let Some(config) = snapshot.ok().and_then(|it| serde_json::from_value(it.configuration).ok()) else {
            let message =
                "What they take could not be checked, since no controller showed its Configuration.";
            self.found(Level::Warning, "Default queues", message);
            return Ok(());
        };
        for queue in defaults {
            let namespace = Key::global(queue.namespace().unwrap_or_default()).of(Kind::NAMESPACE);
            if let Some(gap) = self.client.get(&namespace).await?.and_then(|it| not_taken(&it.meta, &config))
            {
                self.found(Level::Warning, queue.of(Kind::LOCAL_QUEUE), gap);
            }
        }
        Ok(())
    }

    pub(super) async fn check_later_webhooks(&mut self) -> Checked {
        let mut later = Vec::new();
        let source = Source { metadata_only: true, ..Source::all(Kind::MUTATING_WEBHOOKS) };
        each(self.client, source, |it| {
            later.extend(Some(it.meta.key).filter(|it| it.name() > LAST_CONFIGURATION))
        })
        .await?;
        for key in later {
            let message = format!(
                "It is called after Roadstead's, so a job to which it adds a queue label is refused. Give it a name that \
                 sorts before {LAST_CONFIGURATION}."
            );
            self.found(Level::Warning, key.of(Kind::MUTATING_WEBHOOKS), message);
        }
        Ok(())
    }
}

/// What the default queue of this namespace leaves out, if anything.
fn not_taken(namespace: &Meta, config: &Configuration) -> Option<&'static str> {
    let selector = config.managed_jobs_namespace_selector.clone().unwrap_or_default();
    if exempt_namespaces(config).contains(&namespace.key.name()) {
        Some("Nothing in its namespace is ever queued. Run these jobs in another namespace.")
    } else if !selects(Some(&selector), &labels(&namespace.labels)) {
        Some(
            "Jobs with no queue label run without quota here. Have managedJobsNamespaceSelector select the namespace.",
        )
    } else if !config.enables(pod::FRAMEWORK) {
        Some(
            "Pods with no queue label, such as a Deployment's, run without quota here. Add pod to integrations.frameworks.",
        )
    } else {
        None
    }
}
