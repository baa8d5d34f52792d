//! Checks that the controller runs, that the API server can call it, and that the cluster's software is new enough.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, WebhookClientConfig};
use roadstead_api::visibility::{GROUP, VERSION};
use roadstead_client::certificate::Certificate;
use roadstead_client::{LeaseHolder, optional};
use roadstead_controller::jobs::versions::Role;
use roadstead_model::cluster::{Key, Kind, Object, Source};
use roadstead_model::messages::excerpt;
use roadstead_runtime::server::webhook::{CONFIGURATIONS, WebhookConfigs};
use roadstead_runtime::{KUEUE_WEBHOOKS, LOCAL_USER, crds, lease_reader};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{CheckResult, Doctor};
use crate::admin::list_if_served;
use crate::versions::VersionError::{TooOld, Unreadable};
use crate::versions::{check_kubernetes, check_operators};

const EXPIRY_WARNING: SignedDuration = SignedDuration::from_hours(14 * 24);
const STILL_STARTING: &str = "is still starting: it suspends no job yet. If that lasts, look at its log.";
const NO_WEBHOOKS: &str = "Roadstead has its permissions but no webhooks, so it suspends no job: it is still starting, \
                           or has been uninstalled.";
const NO_VISIBILITY_API: &str = "It does not answer, has been withdrawn for not answering, or is switched off: look at \
                                 the controller's log, and at any firewall between the API server and the controller's \
                                 Service.";
const BOTH_REGISTERED: &str = "Both Kueue and Roadstead have registered webhooks: delete the webhook configurations of \
                               the controller that is stopped.";

impl Doctor<'_> {
    pub(super) async fn check_installation(&mut self) -> CheckResult {
        let leader = lease_reader(self.config, self.client.clone()).holder().await?;
        let api = self.client.api::<MutatingWebhookConfiguration>();
        let webhook = optional(api.get(CONFIGURATIONS[0].1).await)?
            .map(|found| found.webhooks.into_iter().flatten().next().unwrap_or_default().client_config);
        self.check_leader(leader, webhook.as_ref()).await?;
        self.check_kueue_webhooks(webhook.is_some()).await?;
        let Some(webhook) = webhook else { return Ok(()) };
        self.check_ca_bundle(webhook);
        self.check_registrations().await
    }

    /// Reports who holds the leader's Lease. `webhook` is `None` if Roadstead has registered no webhooks.
    async fn check_leader(
        &mut self,
        leader: Option<LeaseHolder>,
        webhook: Option<&WebhookClientConfig>,
    ) -> CheckResult {
        let namespace = self.config.namespace();
        if self.client.get(&Key::global(namespace).of(Kind::NAMESPACE)).await?.is_none() {
            self.warn("Namespace", format!("There is no namespace {namespace:?}: give it with -n."));
        }
        let deployment = self.client.get(&Key::new(namespace, "roadstead").of(Kind::DEPLOYMENT)).await?;
        let has_rbac =
            self.client.get(&Key::global(LOCAL_USER).of(Kind::CLUSTER_ROLE_BINDING)).await?.is_some();
        // Kueue leaves no addresses in the Lease, which tells it from Roadstead.
        match (leader.map(|leader| (leader.identity, leader.endpoints.is_some())), webhook) {
            (Some((name, true)), None) => {
                self.problem("Leader", format!("{name} leads, and {STILL_STARTING}"))
            }
            (Some((name, true)), _) => self.ok("Leader", format!("{name} leads.")),
            (Some((name, false)), _) => {
                self.ok("Leader", format!("Kueue leads, as {name}. Roadstead would wait for it to stop."))
            }
            // A controller that runs outside the cluster, as with `--local`, may hold no Lease.
            (None, Some(webhook)) if webhook.url.is_some() => {}
            (None, None) if deployment.is_none() && has_rbac => self.problem("Leader", NO_WEBHOOKS),
            (None, None) if deployment.is_none() => self.ok("Leader", "Roadstead is not installed."),
            (None, _) => self.problem(
                "Leader",
                format!("Nobody leads in namespace {namespace:?}: look at the controller's pods."),
            ),
        }
        Ok(())
    }

    async fn check_registrations(&mut self) -> CheckResult {
        let mut missing = Vec::from_iter(crds::unserved(self.client).await?.iter().map(|crd| crd.object()));
        for object in CONFIGURATIONS.map(|(kind, name)| Key::global(name).of(kind)) {
            missing.extend(self.client.get(&object).await?.is_none().then_some(object));
        }
        for object in missing {
            self.problem(object, "It is missing: restart the controller.");
        }
        match WebhookConfigs::probe(self.client).await {
            Ok(()) => self.ok("Webhooks", "The API server calls them."),
            Err(error) => self.problem("Webhooks", format!("They do not answer: {}.", excerpt(&error))),
        }
        match self.client.served_resources(&format!("{GROUP}/{VERSION}")).await {
            Ok(resources) if !resources.is_empty() => self.ok("Visibility API", "It answers."),
            _ => self.problem("Visibility API", NO_VISIBILITY_API),
        }
        Ok(())
    }

    fn check_ca_bundle(&mut self, webhook: WebhookClientConfig) {
        let pem = webhook.ca_bundle.and_then(|bundle| String::from_utf8(bundle.0).ok());
        let (subject, now) = ("Certificate", Timestamp::now());
        match pem.and_then(|pem| Certificate::expiry(&pem)) {
            None => self.problem(subject, "The webhooks have no CA certificate that can be read."),
            Some(end) if end < now => self.problem(subject, format!("Its CA expired at {end}.")),
            Some(end) if now.duration_until(end) < EXPIRY_WARNING => {
                self.warn(subject, format!("Its CA expires at {end}."))
            }
            Some(end) => self.ok(subject, format!("Its CA is good until {}.", end.strftime("%F"))),
        }
    }

    /// Finds Kueue's webhook configurations. The controller deletes them only if they have Kueue's default names.
    async fn check_kueue_webhooks(&mut self, roadstead_has_run: bool) -> CheckResult {
        let key_if_kueues = |object: Object| {
            let configuration: Value = object.read().ok()?;
            let mut names =
                configuration["webhooks"].as_array()?.iter().filter_map(|hook| hook["name"].as_str());
            names.any(|name| name.ends_with("workload.kb.io")).then_some(object.meta.key)
        };
        for kind in [Kind::MUTATING_WEBHOOKS, Kind::VALIDATING_WEBHOOKS] {
            for key in list_if_served(self.client, &Source::all(kind), key_if_kueues).await? {
                if roadstead_has_run {
                    self.problem(key.of(kind), BOTH_REGISTERED);
                } else if !KUEUE_WEBHOOKS.contains(&(kind, key.name())) {
                    self.warn(
                        key.of(kind),
                        "Roadstead will not remove it: delete it once Kueue has stopped.",
                    );
                }
            }
        }
        Ok(())
    }

    /// Checks the versions of Kubernetes and the operators. A cluster that has a fleet needs a manager's versions.
    pub(super) async fn check_versions(&mut self) -> CheckResult {
        let has_fleet = !self.list::<IgnoredAny>(Kind::MULTIKUEUE_CONFIG).await?.is_empty();
        let role = if has_fleet { Role::Manager } else { Role::Worker };
        let as_manager = check_kubernetes(self.client, Role::Manager).await;
        match (check_kubernetes(self.client, role).await, as_manager) {
            (_, Err(Unreadable(error))) | (Err(Unreadable(error)), _) => return Err(error),
            (Err(TooOld(problem)), _) => self.problem("Kubernetes", format!("{problem}.")),
            (_, Err(TooOld(limit))) => {
                self.warn("Kubernetes", format!("This cluster can only be a worker. {limit}."))
            }
            (Ok(version), _) => self.ok("Kubernetes", format!("Version {version} works.")),
        }
        for (kind, problem) in check_operators(self.client, role).await? {
            self.problem(kind, problem);
        }
        Ok(())
    }
}
