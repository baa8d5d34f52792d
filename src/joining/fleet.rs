//! The objects that the workers of one fleet share at home. Their administrator may edit them too, so only
//! what concerns this worker is changed.

use roadstead_api::keys;
use roadstead_api::kueue::{self, ClusterQueueSpec};
use serde_json::{Value, json};

use super::side::spec_of;
use super::worker::{BASICS, queues};
use super::{Joining, Outcome, Side, Wanted};
use crate::cluster::{Key, Kind, Meta, Object, Stored};
use crate::model::text::fingerprint;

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

impl Joining {
    pub(super) async fn fleet(&self) -> Outcome<Vec<Wanted>> {
        let (name, label) = (&self.terms.fleet, label(&self.terms.fleet));
        let (users, checks) = users(&self.manager, name).await?;
        let first_queue = self.first_queue(&users).await?;
        let mut wanted = Vec::from_iter(self.policy().await?);
        wanted.push(self.config(!first_queue.is_empty()).await?);
        if checks.is_empty() {
            self.claim(Kind::ADMISSION_CHECK).await?;
        }
        if checks.is_empty() || checks.contains(name) {
            let parameters = json!({"apiGroup": kueue::GROUP, "kind": Kind::FLEET.name, "name": name});
            let spec = json!({"controllerName": keys::MULTIKUEUE, "parameters": parameters});
            wanted.push(
                Wanted::if_missing(Kind::ADMISSION_CHECK, json!({"metadata": {"name": name}, "spec": spec}))
                    .labelled(&label),
            );
        }
        wanted
            .extend(first_queue.into_iter().map(|(kind, it)| Wanted::if_missing(kind, it).labelled(&label)));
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

    /// A queue to start with, for a new fleet. Its quota follows the workers'.
    async fn first_queue(&self, users: &[Meta]) -> Outcome<Vec<(Kind, Value)>> {
        let fleet = &self.terms.fleet;
        let config = self.manager.get(&Key::global(fleet).of(Kind::FLEET)).await?;
        let is_ours = |meta: &Meta| is_made_by_joining(meta, fleet);
        let is_new = config.is_none() && users.is_empty();
        let has_it =
            users.iter().any(is_ours) || users.is_empty() && config.is_some_and(|it| is_ours(&it.meta));
        let Some(mut quota) = self.quota().await?.filter(|_| is_new || has_it) else { return Ok(Vec::new()) };
        self.claim(Kind::CLUSTER_QUEUE).await?;
        for resource in BASICS.into_iter().chain([USUAL_DEVICE]) {
            quota.entry(resource.into()).or_default();
        }
        let checked = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": fleet}]}});
        Ok(queues(fleet, &quota, &self.terms.namespaces, checked))
    }

    async fn config(&self, with_first_queue: bool) -> Outcome<Wanted> {
        let object = Key::global(&self.terms.fleet).of(Kind::FLEET);
        let found = self.manager.get(&object).await?;
        let mut spec = found.as_ref().map_or(json!({}), spec_of);
        spec["clusters"] = with(&spec["clusters"], [&self.terms.name]);
        if with_first_queue && found.is_none() {
            spec["quotaManagement"] = "Automated".into();
        }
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
        let mut queues = settings["localQueues"].clone();
        json_patch::merge(&mut queues, &json!({"*": self.entrance()}));
        let (queues, rename) =
            (Some(queues).filter(|it| *it != json!({})), terms.rename_copies.then_some(true));
        json_patch::merge(&mut settings, &json!({"localQueues": null, "renameCopies": rename}));
        json_patch::merge(&mut settings, &json!({"localQueues": queues}));
        match position {
            Some(at) => clusters[at] = settings,
            None => clusters.extend(Some(settings).filter(|it| *it != json!({"name": terms.name}))),
        }
        if !clusters.is_empty() {
            spec["clusters"] = clusters.into();
        }
        if terms.secrets {
            let namespaces = with(&spec["followers"]["secretNamespaces"], &terms.namespaces);
            json_patch::merge(&mut spec, &json!({"followers": {"secretNamespaces": namespaces}}));
        }
        Ok((spec != json!({})).then(|| Wanted::edited(&object, found.as_ref(), spec, &label(&terms.fleet))))
    }
}

/// A list with these at its end, unless it has them.
fn with<'a>(list: &Value, more: impl IntoIterator<Item = &'a String>) -> Value {
    let known = items(list);
    known
        .iter()
        .cloned()
        .chain(more.into_iter().map(|it| json!(it)).filter(|it| !known.contains(it)))
        .collect()
}
