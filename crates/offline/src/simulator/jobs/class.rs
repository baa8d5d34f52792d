//! What jobs that differ only in their times have in common.

use std::collections::BTreeMap;
use std::sync::Arc;

use roadstead_api::keys;
use roadstead_api::kueue::{TopologyFault, TopologyRequest, WorkloadSpec, topology_fault};
use roadstead_controller::config_cache::ConfigCache;
use roadstead_engine::{Name, Runs, Shape};
use roadstead_model::cluster::{Key, Meta};
use roadstead_model::cluster_constraints;
use roadstead_model::spelling::near_miss;
use roadstead_model::workload::WorkloadRequest;
use serde_json::{Value, json};

use crate::simulator::scenario::Source;

pub struct Class {
    pub shape: Arc<Shape>,
    /// The one that its LocalQueue feeds at the start.
    pub cluster_queue: Name,
    pub grace_millis: i64,
}

pub struct Template {
    /// Of its source in the scenario.
    pub path: String,
    pod: Value,
    pod_annotations: BTreeMap<String, String>,
    job: Meta,
    grace_millis: i64,
}

impl Template {
    pub fn new(
        path: &str,
        Source { requests, node_selector, tolerations, annotations, pod_annotations, grace_period, .. }: &Source,
    ) -> Self {
        let containers = json!([{"name": "main", "resources": {"requests": requests}}]);
        let pod = json!({"spec": {"containers": containers, "nodeSelector": node_selector, "tolerations": tolerations}});
        let job = Meta { annotations: annotations.clone().into(), ..Meta::named("job") };
        Self {
            path: path.into(),
            pod,
            pod_annotations: pod_annotations.clone(),
            job,
            grace_millis: grace_period.0,
        }
    }

    /// Its shape comes about as that of a real Workload does.
    pub fn class(&self, queue: &Key, pods: u32, priority: i32, cache: &ConfigCache) -> Result<Class, String> {
        near_miss(&self.job).map_or(Ok(()), Err)?;
        let pod_set = json!({"count": pods, "template": self.pod, "topologyRequest": self.topology(pods)?});
        let spec = json!({"queueName": queue.name(), "priority": priority, "podSets": [pod_set]});
        let spec: WorkloadSpec =
            serde_json::from_str(&spec.to_string()).map_err(|error| error.to_string())?;
        let shape = WorkloadRequest {
            key: queue,
            spec: &spec,
            priority: spec.priority.unwrap_or_default(),
            reclaimable: &[],
            observed: None,
        }
        .shape(Runs::Anywhere, &cache.effective_requests)?;
        let wishes = cluster_constraints::read(&self.job)
            .map_err(|error| error.to_string().replace("metadata.", ""))?
            .map(Arc::new);
        let fed =
            cache.local_queues.get(queue).ok_or_else(|| format!("a variant has no LocalQueue {queue}"))?;
        Ok(Class {
            shape: Arc::new(Shape { wishes, ..shape }),
            cluster_queue: fed.spec.cluster_queue.as_str().into(),
            grace_millis: self.grace_millis,
        })
    }

    fn topology(&self, pods: u32) -> Result<TopologyRequest, String> {
        let told = |it: TopologyFault| format!("podAnnotations[{}]: {}", it.setting.annotation, it.problem);
        let written = |key: &str| self.pod_annotations.get(key).map(String::as_str);
        let request = TopologyRequest::default().annotated(written).map_err(told)?;
        if !(request.asks() || self.pod_annotations.is_empty()) {
            return Err(format!(
                "podAnnotations: none asks for a topology, as {} does",
                keys::REQUIRED_TOPOLOGY
            ));
        }
        let fault = topology_fault([(Some(&request), pods.try_into().unwrap_or(i32::MAX))].into_iter(), true);
        fault.map_or(Ok(request), |(_, fault)| Err(told(fault)))
    }
}

impl Class {
    /// What one job is charged of a resource.
    pub fn size(&self, resource: &str) -> f64 {
        let of_pod_set = self.shape.pod_sets.iter().flat_map(|each| {
            let asked = each.request.iter().filter(|(name, _)| **name == *resource);
            asked.map(|(_, amount)| *amount as f64 * f64::from(each.count))
        });
        of_pod_set.sum()
    }
}
