//! Whether the controller runs, and the API server can call it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::{SignedDuration, Timestamp};
use roadstead_api::visibility::{GROUP, VERSION};
use roadstead_client::certificate::Certificate;
use roadstead_model::cluster::{Key, Kind, Source};
use roadstead_model::messages::excerpt;
use roadstead_runtime::server::webhook::{CONFIGURATIONS, Registration};
use roadstead_runtime::{KUEUES_WEBHOOKS, USER, crds, onlooker};
use serde_json::Value;

use super::{Checked, Doctor, Level};
use crate::admin::{each, read};

const WARN_AHEAD: SignedDuration = SignedDuration::from_hours(14 * 24);

impl Doctor<'_> {
    pub(super) async fn check_installation(&mut self) -> Checked {
        let holder = onlooker(self.config, self.client.clone()).holder().await?;
        let ours = read(self.client, Kind::MUTATING_WEBHOOKS, &Key::global(CONFIGURATIONS[0].1)).await?;
        let namespace = self.config.namespace();
        if self.client.get(&Key::global(namespace).of(Kind::NAMESPACE)).await?.is_none() {
            self.found(
                Level::Warning,
                "Namespace",
                format!("There is no namespace {namespace:?}: give it with -n."),
            );
        }
        let charts = self.client.get(&Key::new(namespace, "roadstead").of(Kind::DEPLOYMENT)).await?;
        let has_rights = self.client.get(&Key::global(USER).of(Kind::CLUSTER_ROLE_BINDING)).await?.is_some();
        match (&holder, &ours) {
            (Some(it), None) if it.card.is_some() => self.found(
                Level::Problem,
                "Leader",
                format!("{} leads, and is still starting: it holds no job yet. If that lasts, look at its log.", it.identity),
            ),
            (Some(it), _) if it.card.is_some() => {
                self.found(Level::Ok, "Leader", format!("{} leads.", it.identity))
            }
            (Some(it), _) => self.found(
                Level::Ok,
                "Leader",
                format!("Kueue leads, as {}. Roadstead would wait for it to stop.", it.identity),
            ),
            (None, Some(hooks)) if hooks["webhooks"][0]["clientConfig"]["url"].is_string() => {}
            (None, None) if charts.is_none() && has_rights => self.found(
                Level::Problem,
                "Leader",
                "Roadstead has its rights and no webhooks, so it holds no job: it is still starting, or has been uninstalled.",
            ),
            (None, None) if charts.is_none() => {
                self.found(Level::Ok, "Leader", "Roadstead is not installed.")
            }
            (None, _) => self.found(
                Level::Problem,
                "Leader",
                format!("Nobody leads in namespace {namespace:?}: look at the controller's pods."),
            ),
        }
        self.check_foreign_webhooks(ours.is_some()).await?;
        let Some(hooks) = ours else { return Ok(()) };
        self.check_authority(hooks["webhooks"][0]["clientConfig"]["caBundle"].as_str().unwrap_or_default());
        self.check_registrations().await
    }

    async fn check_registrations(&mut self) -> Checked {
        let mut missing: Vec<_> =
            crds::unserved(self.client).await?.into_iter().map(|it| it.object()).collect();
        for object in CONFIGURATIONS.map(|(kind, name)| Key::global(name).of(kind)) {
            missing.extend(self.client.get(&object).await?.is_none().then_some(object));
        }
        for object in missing {
            self.found(Level::Problem, object, "It is missing: restart the controller.");
        }
        let called = Registration::confirm(self.client).await.map(|()| "The API server calls them.".into());
        self.judge("Webhooks", called.map_err(|error| format!("They do not answer: {}.", excerpt(&error))));
        let served = self.client.served(&format!("{GROUP}/{VERSION}")).await.is_ok_and(|it| !it.is_empty());
        let silent = "It does not answer, has been withdrawn for that, or is switched off: look at the controller's log, and \
                      at any firewall between the API server and the controller's Service.";
        self.judge("Visibility API", if served { Ok("It answers.".into()) } else { Err(silent.into()) });
        Ok(())
    }

    fn check_authority(&mut self, bundle: &str) {
        let pem = BASE64_STANDARD.decode(bundle).ok().and_then(|it| String::from_utf8(it).ok());
        let (level, message) = match pem.and_then(|pem| Certificate::expiry(&pem)) {
            None => (Level::Problem, "The webhooks have no authority that can be read.".into()),
            Some(end) if end < Timestamp::now() => {
                (Level::Problem, format!("Its authority ran out at {end}."))
            }
            Some(end) if Timestamp::now().duration_until(end) < WARN_AHEAD => {
                (Level::Warning, format!("Its authority runs out at {end}."))
            }
            Some(end) => (Level::Ok, format!("Its authority is good until {}.", end.strftime("%F"))),
        };
        self.found(level, "Certificate", message);
    }

    /// Those of a Kueue that was installed under another name are not known to the controller.
    async fn check_foreign_webhooks(&mut self, has_run: bool) -> Checked {
        for kind in [Kind::MUTATING_WEBHOOKS, Kind::VALIDATING_WEBHOOKS] {
            let mut kueues = Vec::new();
            let is_kueues = |it: &Value| {
                it["webhooks"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .any(|it| it["name"].as_str().is_some_and(|name| name.ends_with("workload.kb.io")))
            };
            each(self.client, Source::all(kind), |it| {
                kueues.extend(it.read().is_ok_and(|it| is_kueues(&it)).then_some(it.meta.key))
            })
            .await?;
            for key in kueues {
                if has_run {
                    self.found(Level::Problem, key.of(kind), "It is Kueue's, and stands beside Roadstead's: delete those of the one that is stopped.");
                } else if !KUEUES_WEBHOOKS.contains(&(kind, key.name())) {
                    self.found(
                        Level::Warning,
                        key.of(kind),
                        "Roadstead will not remove it: delete it once Kueue has stopped.",
                    );
                }
            }
        }
        Ok(())
    }
}
