//! The queues that `join` creates, on the manager or the worker. An administrator may edit the ClusterQueue afterwards,
//! so a later `join` changes only what its flags ask for.

use std::collections::BTreeSet;

use anyhow::Result;
use roadstead_api::quantity::ResourceList;
use roadstead_model::cluster::{Key, Kind};
use serde_json::{Value, json};

use super::Cluster;
use super::desired::{DesiredObject, items, spec_of, union};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// A ResourceFlavor for any node, a ClusterQueue, and a LocalQueue in each namespace, all with the same name.
pub struct Queues<'a> {
    pub name: &'a str,
    /// The value of `keys::JOINED`.
    pub label: &'a str,
    pub namespaces: &'a BTreeSet<String>,
    /// The quota of the ClusterQueue, if it has to be created.
    pub quota: ResourceList,
    /// The quotas to set in the ClusterQueue, if it exists.
    pub changes: ResourceList,
    /// Fields that are merged into the ClusterQueue, if it has to be created.
    pub extra_fields: Value,
}

impl Queues<'_> {
    pub async fn objects(&self, cluster: &Cluster) -> Result<Vec<DesiredObject>> {
        let (name, object) = (self.name, Key::global(self.name).of(Kind::CLUSTER_QUEUE));
        let queue = match cluster.get(&object).await? {
            Some(found) => {
                DesiredObject::shared(&object, Some(&found), self.updated_spec(spec_of(&found)), self.label)
            }
            None => DesiredObject::if_missing(Kind::CLUSTER_QUEUE, self.new_queue()),
        };
        let local_queues = self.namespaces.iter().map(|namespace| {
            let queue =
                json!({"metadata": {"name": name, "namespace": namespace}, "spec": {"clusterQueue": name}});
            DesiredObject::if_missing(Kind::LOCAL_QUEUE, queue)
        });
        let flavor = DesiredObject::if_missing(Kind::FLAVOR, json!({"metadata": {"name": name}}));
        Ok([flavor, queue].into_iter().chain(local_queues).map(|it| it.labelled(self.label)).collect())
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
        json_patch::merge(&mut queue, &self.extra_fields);
        queue
    }

    fn updated_spec(&self, mut spec: Value) -> Value {
        if let Some(requirement) = spec.pointer_mut("/namespaceSelector/matchExpressions/0")
            && requirement["key"] == NAME_LABEL
            && requirement["operator"] == "In"
        {
            requirement["values"] = union(&requirement["values"], self.namespaces);
        }
        for (resource, amount) in &self.changes {
            set_quota(&mut spec, resource, json!(amount));
        }
        spec
    }
}

/// Sets a quota in the first flavor of the resource group that covers the resource, or else of the first group.
fn set_quota(spec: &mut Value, resource: &String, amount: Value) -> Option<()> {
    let groups = spec.get_mut("resourceGroups")?.as_array_mut()?;
    let covering =
        groups.iter().position(|group| items(&group["coveredResources"]).iter().any(|it| it == resource));
    let group = groups.get_mut(covering.unwrap_or(0))?;
    group["coveredResources"] = union(&group["coveredResources"], [resource]);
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
