//! Finds queues that can never admit; workers, admission checks and policies that are not active; and places where
//! pods could run without being queued, although an administrator would expect them to be.

use std::collections::BTreeSet;

use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_api::kueue::{ClusterQueueSpec, LocalQueueSpec};
use roadstead_api::meta::ACTIVE;
use roadstead_api::quantity::Quantity;
use roadstead_api::validation::Validate;
use roadstead_controller::jobs::exempt_namespaces;
use roadstead_controller::jobs::kinds::pod;
use roadstead_engine::Labels;
use roadstead_model::cluster::{Key, Kind, Meta, Source, Stored};
use roadstead_model::ignored::{self, Ignored};
use roadstead_model::messages::{counted, no_such_queue};
use roadstead_model::queues::{labels, selects};
use roadstead_runtime::server::webhook::LAST_CONFIGURATION;
use serde::de::IgnoredAny;

use super::{CheckResult, Doctor};
use crate::admin::list_if_served;
use crate::visibility_client::VisibilityClient;

const KINDS_WITH_ACTIVE_CONDITION: [Kind; 5] =
    [Kind::MULTIKUEUE_CLUSTER, Kind::ADMISSION_CHECK, Kind::FLEET_POLICY, Kind::QUEUE_POLICY, Kind::JOB_KIND];

impl Doctor<'_> {
    pub(super) async fn check_queues(&mut self) -> CheckResult {
        let queues = self.list::<ClusterQueueSpec>(Kind::CLUSTER_QUEUE).await?;
        let findings_before = self.findings.len();
        let namespaces = self.list::<IgnoredAny>(Kind::NAMESPACE).await?;
        let namespaces = Vec::from_iter(namespaces.iter().map(|namespace| labels(&namespace.meta.labels)));
        let flavors = self.list::<IgnoredAny>(Kind::FLAVOR).await?;
        let flavors = BTreeSet::from_iter(flavors.iter().map(|flavor| flavor.meta.key.name()));
        for Stored { meta, spec, status } in &queues {
            let subject = meta.key.of(Kind::CLUSTER_QUEUE);
            if let Some(message) = ignored::warning(&spec.ignored()) {
                self.problem(&subject, message);
            }
            if let Some(inactive) = status.conditions.get(ACTIVE).filter(|active| !active.is_true()) {
                match &*inactive.reason {
                    "Stopped" => self.warn(&subject, &inactive.message),
                    _ => self.problem(&subject, &inactive.message),
                }
            } else if let Some(reason) = why_never_admits(spec, &namespaces, &flavors) {
                self.problem(&subject, reason);
            }
        }
        let names: BTreeSet<_> = queues.iter().map(|queue| queue.meta.key.name()).collect();
        for Stored { meta, spec, .. } in self.list::<LocalQueueSpec>(Kind::LOCAL_QUEUE).await? {
            if !names.contains(&*spec.cluster_queue) {
                self.problem(meta.key.of(Kind::LOCAL_QUEUE), no_such_queue(&spec.cluster_queue).message);
            }
        }
        if self.findings.len() == findings_before {
            self.ok("Queues", format!("{} can admit.", counted(queues.len(), "ClusterQueue")));
        }
        Ok(())
    }

    pub(super) async fn check_active_conditions(&mut self) -> CheckResult {
        for kind in KINDS_WITH_ACTIVE_CONDITION {
            for Stored { meta, status, .. } in self.list::<serde_json::Value>(kind).await? {
                let subject = meta.key.of(kind);
                match status.conditions.get(ACTIVE) {
                    None => self.warn(subject, "No controller has said whether it is active."),
                    Some(active) if !active.is_true() => self.problem(subject, &active.message),
                    Some(active) if kind == Kind::MULTIKUEUE_CLUSTER => self.ok(subject, &active.message),
                    Some(_) => {}
                }
            }
        }
        Ok(())
    }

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
            if let Some(message) =
                namespace.and_then(|namespace| default_queue_exceptions(&namespace.meta, &config))
            {
                self.warn(queue.of(Kind::LOCAL_QUEUE), message);
            }
        }
        Ok(())
    }

    /// Finds mutating webhooks that the API server calls after ours. The API server calls them in order of name.
    pub(super) async fn check_later_webhooks(&mut self) -> CheckResult {
        let source = Source { metadata_only: true, ..Source::all(Kind::MUTATING_WEBHOOKS) };
        let keys = list_if_served(self.client, &source, |object| Some(object.meta.key)).await?;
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

fn why_never_admits(
    queue: &ClusterQueueSpec,
    namespaces: &[Labels],
    flavors: &BTreeSet<&str>,
) -> Option<String> {
    let mut quotas = queue.resource_groups.iter().flat_map(|it| &it.flavors).flat_map(|it| &it.resources);
    let (zero, has_cohort) = (Quantity::default(), queue.cohort_name.is_some());
    let selector = queue.namespace_selector.as_ref();
    if let Some(missing) = queue.flavors().find(|flavor| !flavors.contains(flavor)) {
        Some(format!("There is no ResourceFlavor {missing:?}: create it."))
    } else if let Err(errors) = queue.validate() {
        Some(format!("Its spec is invalid: {errors}."))
    } else if selector.is_none() || !namespaces.iter().any(|labels| selects(selector, labels)) {
        Some("Its spec.namespaceSelector selects no namespace. To select all, set it to {}.".into())
    } else if !quotas
        .any(|quota| quota.nominal_quota > zero || has_cohort && quota.borrowing_limit != Some(zero))
    {
        Some("It has no quota, and can borrow none.".into())
    } else {
        None
    }
}

const NO_CONFIG: &str = "What they take could not be checked, since no controller showed its Configuration.";
const EXEMPT: &str = "Nothing in its namespace is ever queued. Run these jobs in another namespace.";
const NOT_SELECTED: &str = "Jobs with no queue label run without quota here. Have managedJobsNamespaceSelector select the namespace.";
const PODS_DISABLED: &str = "Pods with no queue label, such as a Deployment's, run without quota here. Add pod to integrations.frameworks.";

/// Says what the default LocalQueue of a namespace does not catch, if anything.
fn default_queue_exceptions(namespace: &Meta, config: &Configuration) -> Option<&'static str> {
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
