//! The objects that the workers of one fleet share at home. Their administrator may edit them too, so only
//! what concerns this worker is changed.

use roadstead_api::keys;
use roadstead_api::kueue::{self, ClusterQueueSpec};
use roadstead_model::cluster::{Key, Kind, Meta, Object, Stored};
use roadstead_model::text::fingerprint;
use serde_json::{Value, json};

use super::queues::Queues;
use super::side::spec_of;
use super::worker::BASICS;
use super::{Joining, Outcome, Side, Wanted};

/// So that a later worker's GPUs are counted without an edit.
const USUAL_DEVICE: &str = "nvidia.com/gpu";

/// The value of the label `keys::JOINED` on those that a joining has made.
pub fn label(fleet: &str) -> String {
    format!("fleet-{}", fingerprint(&[fleet], 8))
}

pub fn is_made_by_joining(meta: &Meta, fleet: &str) -> bool {
    meta.label(keys::JOINED) == Some(&label(fleet))
}

pub fn items(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

/// The ClusterQueues that send their jobs to a fleet, and its AdmissionChecks.
pub async fn users(manager: &Side, fleet: &str) -> Outcome<(Vec<Meta>, Vec<String>)> {
    let (mut queues, mut checks) = (Vec::new(), Vec::new());
    let take = |it: Object| {
        let is_its = |it: &Stored<kueue::AdmissionCheckSpec>| {
            it.spec.is_multikueue() && it.spec.multikueue_config() == Some(fleet)
        };
        checks.extend(it.into_stored().ok().filter(is_its).map(|it| it.meta.key.to_string()));
    };
    manager.list(Kind::ADMISSION_CHECK, "", take).await?;
    let is_user = |it: &Stored<ClusterQueueSpec>| {
        it.spec.checks().iter().any(|rule| rule.name == fleet || checks.contains(&rule.name))
    };
    let take = |it: Object| queues.extend(it.into_stored().ok().filter(is_user).map(|it| it.meta));
    manager.list(Kind::CLUSTER_QUEUE, "", take).await?;
    Ok((queues, checks))
}

/// What a fleet's FleetPolicy says of one worker, or null.
pub async fn settings_of(manager: &Side, fleet: &str, cluster: &str) -> Outcome<Value> {
    let policy = manager.read(&Key::global(fleet).of(Kind::FLEET_POLICY)).await?.unwrap_or_default();
    Ok(items(&policy["spec"]["clusters"])
        .into_iter()
        .find(|each| each["name"] == cluster)
        .unwrap_or_default())
}

impl Joining {
    pub(super) async fn fleet(&self) -> Outcome<Vec<Wanted>> {
        let (name, label) = (&self.terms.fleet, label(&self.terms.fleet));
        let (users, checks) = users(&self.manager, name).await?;
        let first_queue = self.first_queue(&users).await?;
        let mut wanted = Vec::from_iter(self.policy().await?);
        wanted.push(self.config().await?);
        if checks.is_empty() {
            self.claim(Kind::ADMISSION_CHECK).await?;
        }
        if checks.is_empty() || checks.contains(name) {
            let parameters =
                json!({"apiGroup": kueue::GROUP, "kind": Kind::MULTIKUEUE_CONFIG.name, "name": name});
            let spec = json!({"controllerName": keys::MULTIKUEUE, "parameters": parameters});
            wanted.push(
                Wanted::if_missing(Kind::ADMISSION_CHECK, json!({"metadata": {"name": name}, "spec": spec}))
                    .labelled(&label),
            );
        }
        wanted.extend(first_queue);
        Ok(wanted)
    }

    /// Fails if something else has the fleet's name.
    async fn claim(&self, kind: Kind) -> Outcome {
        let (fleet, object) = (&self.terms.fleet, Key::global(&self.terms.fleet).of(kind));
        match self.manager.get(&object).await?.filter(|it| !is_made_by_joining(&it.meta, fleet)) {
            Some(_) => {
                Err(format!("{} has a {object} for something else: choose another --fleet", self.manager))
            }
            None => Ok(()),
        }
    }

    /// A queue to start with, whose quota follows the workers'. Once the fleet has others it is given to no more
    /// namespaces, which could use it to get round their own quota.
    async fn first_queue(&self, users: &[Meta]) -> Outcome<Vec<Wanted>> {
        let fleet = &self.terms.fleet;
        let config = self.manager.get(&Key::global(fleet).of(Kind::MULTIKUEUE_CONFIG)).await?;
        let is_ours = |meta: &Meta| is_made_by_joining(meta, fleet);
        let is_due = users.iter().all(is_ours) && config.is_none_or(|it| is_ours(&it.meta));
        let Some(mut quota) = self.quota().await?.filter(|_| is_due) else { return Ok(Vec::new()) };
        self.claim(Kind::CLUSTER_QUEUE).await?;
        for resource in BASICS.into_iter().chain([USUAL_DEVICE]) {
            quota.entry(resource.into()).or_default();
        }
        let extras = json!({
            "metadata": {"annotations": {keys::QUOTA_FROM_WORKERS: "true"}},
            "spec": {"admissionChecksStrategy": {"admissionChecks": [{"name": fleet}]}},
        });
        let (namespaces, changes) = (&self.terms.namespaces, Default::default());
        Queues { name: fleet, label: &label(fleet), namespaces, quota, changes, extras }
            .wanted(&self.manager)
            .await
    }

    async fn config(&self) -> Outcome<Wanted> {
        let object = Key::global(&self.terms.fleet).of(Kind::MULTIKUEUE_CONFIG);
        let found = self.manager.get(&object).await?;
        let mut spec = found.as_ref().map_or(json!({}), spec_of);
        spec["clusters"] = with(&spec["clusters"], [&self.terms.name]);
        Ok(Wanted::edited(&object, found.as_ref(), spec, &label(&self.terms.fleet)))
    }

    /// `None` if the defaults will do.
    async fn policy(&self) -> Outcome<Option<Wanted>> {
        let (terms, object) = (&self.terms, Key::global(&self.terms.fleet).of(Kind::FLEET_POLICY));
        let found = self.manager.get(&object).await?;
        let mut spec = found.as_ref().map_or(json!({}), spec_of);
        let mut clusters = items(&spec["clusters"]);
        let position = clusters.iter().position(|each| each["name"] == terms.name);
        let mut settings = position.map_or(json!({"name": terms.name}), |at| clusters[at].clone());
        if terms.prune {
            json_patch::merge(&mut settings, &json!({"localQueues": {"*": null}, "renameCopies": null}));
        }
        if let Some(queue) = self.entrance() {
            json_patch::merge(&mut settings, &json!({"localQueues": {"*": queue}}));
        }
        if terms.rename_copies {
            settings["renameCopies"] = true.into();
        }
        if settings["localQueues"] == json!({}) {
            json_patch::merge(&mut settings, &json!({"localQueues": null}));
        }
        match position {
            Some(at) => clusters[at] = settings,
            None => clusters.extend(Some(settings).filter(|it| *it != json!({"name": terms.name}))),
        }
        if !clusters.is_empty() {
            spec["clusters"] = clusters.into();
        }
        if !terms.secrets.is_empty() {
            let namespaces = with(&spec["followers"]["secretNamespaces"], &terms.secrets);
            json_patch::merge(&mut spec, &json!({"followers": {"secretNamespaces": namespaces}}));
        }
        Ok((spec != json!({})).then(|| Wanted::edited(&object, found.as_ref(), spec, &label(&terms.fleet))))
    }
}

/// A list with these at its end, unless it has them.
pub fn with<'a>(list: &Value, more: impl IntoIterator<Item = &'a String>) -> Value {
    let known = items(list);
    known
        .iter()
        .cloned()
        .chain(more.into_iter().map(|it| json!(it)).filter(|it| !known.contains(it)))
        .collect()
}
