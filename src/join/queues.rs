//! The queues that a joining makes, on either side. Once a ClusterQueue exists its administrator may edit it, so only
//! what is asked for is changed.

use std::collections::BTreeSet;

use roadstead_api::quantity::ResourceList;
use roadstead_model::cluster::{Key, Kind};
use serde_json::{Value, json};

use super::fleet::{items, with};
use super::side::spec_of;
use super::{Outcome, Side, Wanted};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// A flavor for any node, a ClusterQueue, and a LocalQueue in each namespace, all of one name.
pub struct Queues<'a> {
    pub name: &'a str,
    /// The value of `keys::JOINED`.
    pub label: &'a str,
    pub namespaces: &'a BTreeSet<String>,
    /// That of a new ClusterQueue.
    pub quota: ResourceList,
    /// The amounts that are set in one that exists.
    pub changes: ResourceList,
    /// It is merged into a new ClusterQueue.
    pub extras: Value,
}

impl Queues<'_> {
    pub async fn wanted(&self, side: &Side) -> Outcome<Vec<Wanted>> {
        let (name, object) = (self.name, Key::global(self.name).of(Kind::CLUSTER_QUEUE));
        let queue = match side.get(&object).await? {
            Some(found) => Wanted::edited(&object, Some(&found), self.amended(spec_of(&found)), self.label),
            None => Wanted::if_missing(Kind::CLUSTER_QUEUE, self.new_queue()),
        };
        let local = self.namespaces.iter().map(|namespace| {
            let metadata = json!({"name": name, "namespace": namespace});
            Wanted::if_missing(
                Kind::LOCAL_QUEUE,
                json!({"metadata": metadata, "spec": {"clusterQueue": name}}),
            )
        });
        let flavor = Wanted::if_missing(Kind::FLAVOR, json!({"metadata": {"name": name}}));
        Ok([flavor, queue].into_iter().chain(local).map(|it| it.labelled(self.label)).collect())
    }

    fn new_queue(&self) -> Value {
        let amounts =
            self.quota.iter().map(|(resource, amount)| json!({"name": resource, "nominalQuota": amount}));
        let flavor = json!({"name": self.name, "resources": Value::from_iter(amounts)});
        let group = json!({"coveredResources": Vec::from_iter(self.quota.keys()), "flavors": [flavor]});
        let selector =
            json!({"matchExpressions": [{"key": NAME_LABEL, "operator": "In", "values": self.namespaces}]});
        let spec = json!({"namespaceSelector": selector, "resourceGroups": [group]});
        let mut queue = json!({"metadata": {"name": self.name}, "spec": spec});
        json_patch::merge(&mut queue, &self.extras);
        queue
    }

    fn amended(&self, mut spec: Value) -> Value {
        let lists_names = |test: &&mut Value| test["key"] == NAME_LABEL && test["operator"] == "In";
        if let Some(test) = spec.pointer_mut("/namespaceSelector/matchExpressions/0").filter(lists_names) {
            test["values"] = with(&test["values"], self.namespaces);
        }
        for (resource, amount) in &self.changes {
            set_quota(&mut spec, resource, json!(amount));
        }
        spec
    }
}

/// In the first flavor of the group that covers the resource, or else of the first group.
fn set_quota(spec: &mut Value, resource: &String, amount: Value) -> Option<()> {
    let groups = spec.get_mut("resourceGroups")?.as_array_mut()?;
    let covering =
        groups.iter().position(|group| items(&group["coveredResources"]).iter().any(|it| it == resource));
    let group = groups.get_mut(covering.unwrap_or(0))?;
    group["coveredResources"] = with(&group["coveredResources"], [resource]);
    for (index, flavor) in group.get_mut("flavors")?.as_array_mut()?.iter_mut().enumerate() {
        let quotas = flavor.get_mut("resources")?.as_array_mut()?;
        if covering.is_none() {
            quotas.push(json!({"name": resource, "nominalQuota": "0"}));
        }
        if index == 0 {
            quotas.iter_mut().find(|it| it["name"] == *resource)?["nominalQuota"] = amount.clone();
        }
    }
    Some(())
}
