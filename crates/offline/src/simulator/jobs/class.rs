//! Job classes. A class is what jobs that differ only in their times have in common.

use std::collections::BTreeMap;
use std::sync::Arc;

use roadstead_api::keys;
use roadstead_api::kueue::{TopologyError, TopologyRequest, WorkloadSpec, topology_error};
use roadstead_api::validation::FieldError;
use roadstead_controller::config_cache::ConfigCache;
use roadstead_engine::{Name, Runs, Shape, ShapeTerms};
use roadstead_model::cluster::{Key, Meta};
use roadstead_model::cluster_constraints;
use roadstead_model::spelling::key_warning;
use roadstead_model::workload::WorkloadRequest;
use serde_json::{Value, json};

use crate::simulator::scenario::Source;

pub struct Class {
    pub shape: Arc<Shape>,
    /// The ClusterQueue that the jobs' LocalQueue points to at time 0.
    pub cluster_queue: Name,
    pub grace_millis: i64,
    pub user: Option<Name>,
}

/// The pod and annotations that all jobs of one source share.
pub struct Template {
    /// The path of the source in the scenario.
    pub path: String,
    pod: Value,
    pod_annotations: BTreeMap<String, String>,
    job: Meta,
    reservation: Option<Name>,
    grace_millis: i64,
}

impl Template {
    pub fn new(path: &str, source: &Source) -> Self {
        let Source { requests, resource_claims, node_selector, tolerations, .. } = source;
        let containers = json!([{"name": "main", "resources": {"requests": requests}}]);
        let spec = json!({
            "containers": containers,
            "resourceClaims": resource_claims,
            "nodeSelector": node_selector,
            "tolerations": tolerations,
        });
        Self {
            path: path.into(),
            pod: json!({"spec": spec}),
            pod_annotations: source.pod_annotations.clone(),
            job: Meta { annotations: source.annotations.clone().into(), ..Meta::named("job") },
            reservation: source.reservation.as_deref().map(Name::from),
            grace_millis: source.grace_period.0,
        }
    }

    /// Builds a class. Its shape is derived from a Workload spec, by the code that the controller uses.
    pub fn class(&self, queue: &Key, pods: u32, priority: i32, cache: &ConfigCache) -> Result<Class, String> {
        key_warning(&self.job).map_or(Ok(()), Err)?;
        let pod_set = json!({"count": pods, "template": self.pod, "topologyRequest": self.topology(pods)?});
        let spec = json!({"queueName": queue.name(), "priority": priority, "podSets": [pod_set]});
        let spec: WorkloadSpec =
            serde_json::from_str(&spec.to_string()).map_err(|error| error.to_string())?;
        let request = WorkloadRequest { key: queue, spec: &spec, priority, reclaimable: &[], observed: None };
        request.device_problem(false, &cache.effective_requests).map_or(Ok(()), Err)?;
        let shape = request.shape(Runs::Anywhere, &cache.effective_requests)?;
        // A scenario has its annotations in the source, and not under `metadata`.
        let constraints = cluster_constraints::read(&self.job).map_err(|FieldError { field, problem }| {
            FieldError::new(field.trim_start_matches("metadata."), problem).to_string()
        })?;
        let local_queue =
            cache.local_queues.get(queue).ok_or_else(|| format!("a variant has no LocalQueue {queue}"))?;
        let terms = ShapeTerms {
            reservation: self.reservation.clone(),
            grace_millis: self.grace_millis,
            priority_classes: Vec::new(),
        };
        Ok(Class {
            user: None,
            shape: Arc::new(Shape { constraints: constraints.map(Arc::new), terms, ..shape }),
            cluster_queue: local_queue.spec.cluster_queue.as_str().into(),
            grace_millis: self.grace_millis,
        })
    }

    fn topology(&self, pods: u32) -> Result<TopologyRequest, String> {
        let describe =
            |error: TopologyError| format!("podAnnotations[{}]: {}", error.setting.annotation, error.problem);
        let annotation = |key: &str| self.pod_annotations.get(key).map(String::as_str);
        let request = TopologyRequest::default().with_annotations(annotation).map_err(describe)?;
        if !(request.is_requested() || self.pod_annotations.is_empty()) {
            let example = keys::REQUIRED_TOPOLOGY;
            return Err(format!("podAnnotations: none asks for a topology, as {example} does"));
        }
        let error = topology_error([(Some(&request), pods.try_into().unwrap_or(i32::MAX))].into_iter(), true);
        error.map_or(Ok(request), |(_, error)| Err(describe(error)))
    }
}

impl Class {
    /// Returns how much of a resource one job is charged.
    pub fn size(&self, resource: &str) -> f64 {
        let totals = self.shape.pod_sets.iter().filter_map(|pod_set| pod_set.total(resource, pod_set.count));
        totals.map(|total| total as f64).sum()
    }
}
