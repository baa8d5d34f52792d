//! Simulated nodes: Node objects with no machine behind them.

use std::collections::BTreeMap;
use std::str::FromStr;

use futures::{StreamExt, TryStreamExt, stream};
use roadstead_api::quantity::Quantity;
use roadstead_api::validation::{is_label_value, is_qualified_name};
use roadstead_model::cluster::{ApiError, Kind};
use serde_json::{Value, json};

use super::{ControlPlane, devices};

const MAX_NODES: u32 = 1000;
const RACK: &str = "roadstead.dev/rack";

/// Identical nodes, written as `[CLUSTER:]COUNT[,KEY=VALUE]...`.
#[derive(Clone, Debug, PartialEq)]
pub struct NodePool {
    /// `None` adds the pool to every cluster.
    cluster: Option<String>,
    count: u32,
    cpu: Quantity,
    memory: Quantity,
    gpus: u32,
    /// How many devices each node publishes for dynamic resource allocation, and their model.
    devices: u32,
    model: String,
    /// How many racks the nodes are spread over. With 0, they have no rack label.
    racks: u32,
    labels: BTreeMap<String, String>,
    taints: Vec<Value>,
}

impl Default for NodePool {
    fn default() -> Self {
        let labels = [
            ("kubernetes.io/arch", "amd64"),
            ("kubernetes.io/os", "linux"),
            ("roadstead.dev/simulated", "true"),
        ];
        Self {
            cluster: None,
            count: 2,
            cpu: Quantity::from_units(32),
            memory: Quantity::from_units(256 << 30).as_bytes(),
            gpus: 4,
            devices: 0,
            model: "A100".into(),
            racks: 0,
            labels: labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
            taints: Vec::new(),
        }
    }
}

impl FromStr for NodePool {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(',').map(str::trim);
        let head = parts.next().unwrap_or_default();
        let (cluster, count) =
            head.split_once(':').map_or((None, head), |(cluster, count)| (Some(cluster.into()), count));
        let count = count
            .parse()
            .map_err(|_| format!("{count:?} is not a number of nodes: write, for example, 4,gpus=8"))?;
        let mut pool = Self { cluster, count, ..Self::default() };
        for part in parts {
            pool.set(part).map_err(|problem| format!("{part:?}: {problem}"))?;
        }
        Ok(pool)
    }
}

impl NodePool {
    fn set(&mut self, setting: &str) -> Result<(), &'static str> {
        let amount = |text: &str| {
            let amount = text.parse::<Quantity>().ok().filter(|amount| !amount.is_negative());
            amount.ok_or("write an amount such as 8 or 64Gi")
        };
        let label = |text: &str| {
            let pair =
                text.split_once('=').filter(|(key, value)| is_qualified_name(key) && is_label_value(value));
            pair.map(|(key, value)| (key.to_owned(), value.to_owned()))
                .ok_or("write a valid key and value, such as pool=spot")
        };
        match setting.split_once('=') {
            Some(("cpu", text)) => self.cpu = amount(text)?,
            Some(("memory", text)) => self.memory = amount(text)?,
            Some(("gpus", text)) => self.gpus = text.parse().map_err(|_| "write a whole number")?,
            Some(("devices", text)) => {
                let count = text.parse().ok().filter(|count| *count <= devices::MAX_PER_NODE);
                self.devices = count.ok_or("write a number up to 128")?;
            }
            Some(("model", text)) => self.model = label(&format!("model={text}"))?.1,
            Some(("racks", text)) => {
                let racks = text.parse().ok().filter(|racks| (1..=self.count).contains(racks));
                self.racks = racks.ok_or("write a number from 1 to that of the pool's nodes")?;
            }
            Some(("arch", text)) => self.labels.extend([label(&format!("kubernetes.io/arch={text}"))?]),
            Some(("label", text)) => self.labels.extend([label(text)?]),
            Some(("taint", text)) => {
                let (key, value) = label(text)?;
                self.taints.push(json!({"key": key, "value": value, "effect": "NoSchedule"}));
            }
            _ => return Err("use cpu=, memory=, gpus=, devices=, model=, racks=, arch=, label= or taint="),
        }
        Ok(())
    }

    fn manifest(&self, name: &str, rack: Option<u32>, kubelet_port: u16) -> Value {
        let mut labels = self.labels.clone();
        labels.insert("kubernetes.io/hostname".into(), name.into());
        labels.extend(rack.map(|number| (RACK.into(), format!("rack-{number}"))));
        let resources = json!({
            "cpu": self.cpu,
            "memory": self.memory,
            "nvidia.com/gpu": self.gpus,
            "ephemeral-storage": "1Ti",
            "pods": 110,
        });
        let info = json!({
            "architecture": labels.get("kubernetes.io/arch"),
            "operatingSystem": "linux",
            "kubeletVersion": "simulated",
        });
        let ready = json!({"type": "Ready", "status": "True", "reason": "Simulated"});
        json!({
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": self.taints},
            "status": {
                "capacity": resources, "allocatable": resources, "nodeInfo": info, "conditions": [ready],
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}},
            },
        })
    }
}

/// Returns the pools of each of these clusters.
pub fn by_cluster(pools: &[NodePool], clusters: &[String]) -> Result<Vec<Vec<NodePool>>, String> {
    let mut named = pools.iter().filter_map(|pool| pool.cluster.as_ref());
    if let Some(unknown) = named.find(|name| !clusters.contains(name)) {
        let known = clusters.join(", ");
        return Err(format!("--nodes names cluster {unknown:?}, but the clusters are {known}"));
    }
    let pools_of = |cluster: &String| {
        let applies = |pool: &&NodePool| pool.cluster.as_ref().is_none_or(|name| name == cluster);
        let own: Vec<_> = pools.iter().filter(applies).cloned().collect();
        match own.iter().map(|pool| u64::from(pool.count)).sum::<u64>() {
            total if total > MAX_NODES.into() => {
                Err(format!("--nodes gives {cluster} {total} nodes, but the most is {MAX_NODES}"))
            }
            _ if own.is_empty() => Ok(vec![NodePool::default()]),
            _ => Ok(own),
        }
    };
    clusters.iter().map(pools_of).collect()
}

/// Returns each node's pool and rack. Racks are numbered across the cluster, and a pool's nodes are spread evenly.
fn assign_racks(pools: &[NodePool]) -> Vec<(&NodePool, Option<u32>)> {
    let (mut nodes, mut first) = (Vec::new(), 1);
    for pool in pools {
        let rack = |index| (pool.racks > 0).then(|| first + index * pool.racks / pool.count);
        nodes.extend((0..pool.count).map(|index| (pool, rack(index))));
        first += pool.racks;
    }
    nodes
}

pub async fn create(plane: &ControlPlane, pools: &[NodePool]) -> Result<(), ApiError> {
    let ControlPlane { name, client, kubelet_port, .. } = plane;
    let mut objects = Vec::new();
    for ((pool, rack), number) in assign_racks(pools).into_iter().zip(1..) {
        let node = format!("{name}-node-{number}");
        objects.push((Kind::NODE, pool.manifest(&node, rack, *kubelet_port)));
        objects.extend((pool.devices > 0).then(|| devices::slice(&node, pool.devices, &pool.model)));
    }
    objects.extend(pools.iter().any(|pool| pool.devices > 0).then(devices::class));
    let creations = objects.into_iter().map(|(kind, manifest)| client.create(kind, manifest));
    stream::iter(creations).buffer_unordered(8).try_for_each(async |_| Ok(())).await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(pools: &[&str]) -> Result<Vec<Vec<u32>>, String> {
        let pools = pools.iter().map(|text| text.parse()).collect::<Result<Vec<_>, _>>()?;
        let each = by_cluster(&pools, &["manager".into(), "worker-1".into()])?;
        Ok(each.iter().map(|pools| pools.iter().map(|pool| pool.count).collect()).collect())
    }

    #[test]
    fn pools_add_up_and_replace_the_default() {
        assert_eq!(counts(&["worker-1:8,gpus=8"]), Ok(vec![vec![2], vec![8]]));
        assert_eq!(counts(&["1", "worker-1:999"]), Ok(vec![vec![1], vec![1, 999]]));
    }

    #[test]
    fn racks_are_numbered_through_the_cluster() {
        let pools = ["3,racks=2", "1", "2,racks=1"].map(|text| text.parse().unwrap());
        let racks = assign_racks(&pools).into_iter().map(|(_, rack)| rack.unwrap_or(0));
        assert_eq!(Vec::from_iter(racks), [1, 1, 2, 0, 3, 3]);
    }

    #[test]
    fn an_invalid_pool_is_explained() {
        for (pool, expected) in [
            ("many", "not a number of nodes"),
            ("2,gpu=1", "use cpu=, memory="),
            ("2,memory=8GB", "such as 8 or 64Gi"),
            ("east:2", "the clusters are manager, worker-1"),
            ("1001", "the most is 1000"),
        ] {
            assert!(counts(&[pool]).unwrap_err().contains(expected), "{pool}");
        }
    }
}
