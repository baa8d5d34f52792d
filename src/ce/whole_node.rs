//! Works out the resource requests of a job that asks for a whole node.

use anyhow::{Context, Result, ensure};
use roadstead_api::kueue::{ClusterQueueSpec, LocalQueueSpec, ResourceFlavorSpec};
use roadstead_api::pod::{PodSpec, PodTemplate};
use roadstead_api::quantity::{Quantity, ResourceList};
use roadstead_client::Client;
use roadstead_engine::{NodeSpec, Runs};
use roadstead_model::cluster::{ApiError, Key, Kind, Object, Source, Stored};
use roadstead_model::nodes::node;
use roadstead_model::queues::{equality_requirements, toleration};
use roadstead_model::resources::{CPU, amount, pod_request, quantity, raise_to, sum};
use roadstead_model::workload::required_affinity;
use roadstead_runtime::server::webhook::routes::{read_route, read_spec};
use serde::de::IgnoredAny;

use super::{EntryPoint, Request};

impl EntryPoint {
    /// Returns the resources that a job requests. If it asks for a whole node, they are raised to a node's.
    pub(super) async fn job_size(&self, request: &Request, queue: &Key) -> Result<ResourceList, String> {
        let mut requested = request.resources(self.config.gpu_resource())?;
        if request.whole_nodes.as_deref() != Some("yes") {
            return Ok(requested);
        }
        let unknown = |cause| format!("the size of a whole node is not known, since {cause}: set wholeNode");
        let whole = match &self.config.whole_node {
            Some(whole) => whole.clone(),
            None => self.smallest_node_size(&requested, queue).await.map_err(unknown)?,
        };
        raise_to(&mut requested, &whole);
        Ok(requested)
    }

    /// Returns what is allocatable on the smallest node that could run the job, less what its daemon pods request.
    async fn smallest_node_size(&self, requested: &ResourceList, queue: &Key) -> Result<ResourceList> {
        let (config, client) = (&self.config, &self.api.client);
        let runs = read_route(queue, client).await?;
        ensure!(runs != Some(Runs::OnWorkers), "its queue sends jobs to other clusters");
        let pod = PodTemplate::new(config.template.clone())
            .ok()
            .and_then(|pod| pod.spec().ok())
            .unwrap_or_default();
        let flavors = flavors_of(queue, client).await?;
        let could_run = |node: &NodeSpec| {
            flavors.iter().any(|flavor| is_schedulable(node, &pod, flavor))
                && requested.iter().all(|(name, least)| amount(name, *least) <= allocatable(node, name))
        };
        let mut nodes = Vec::new();
        let collect = |object: Object| {
            let usable = node(&object).ok().filter(|node| node.takes_pods && could_run(&node.spec));
            nodes.extend(usable.map(|node| (node.spec, object.meta.key)));
        };
        client.list(&Source::all(Kind::NODE), collect).await?;
        let resources = [config.gpu_resource(), CPU, "memory"];
        let smallest = nodes.iter().min_by_key(|(node, _)| resources.map(|it| allocatable(node, it)));
        let (node, name) = smallest.context("no node could run the job")?;
        let reserved = daemon_requests(name, client).await?;
        let available = |resource: &str| {
            allocatable(node, resource) - reserved.get(resource).map_or(0, |it| amount(resource, *it))
        };
        let amounts =
            resources.map(|resource| (resource.to_owned(), quantity(resource, available(resource))));
        Ok(amounts.into_iter().filter(|(_, amount)| *amount > Quantity::default()).collect())
    }
}

fn allocatable(node: &NodeSpec, resource: &str) -> i128 {
    node.allocatable.iter().find(|(name, _)| ***name == *resource).map_or(0, |(_, total)| *total)
}

async fn flavors_of(queue: &Key, client: &Client) -> Result<Vec<ResourceFlavorSpec>, ApiError> {
    let local_queue: Option<LocalQueueSpec> = read_spec(client, Kind::LOCAL_QUEUE, queue).await?;
    let name = Key::global(local_queue.as_ref().map_or("", |it| &it.cluster_queue));
    let cluster_queue: Option<ClusterQueueSpec> = read_spec(client, Kind::CLUSTER_QUEUE, &name).await?;
    let mut flavors = Vec::new();
    for name in cluster_queue.iter().flat_map(ClusterQueueSpec::flavors) {
        flavors.extend(read_spec(client, Kind::FLAVOR, &Key::global(name)).await?);
    }
    Ok(flavors)
}

/// Returns whether a pod's node selector, affinity and tolerations allow a node, once a flavor's are added.
fn is_schedulable(node: &NodeSpec, pod: &PodSpec, flavor: &ResourceFlavorSpec) -> bool {
    let mut selector =
        equality_requirements(&pod.node_selector).chain(equality_requirements(&flavor.node_labels));
    let affinity = required_affinity(pod);
    let tolerations = || pod.tolerations.iter().chain(&flavor.tolerations).map(toleration);
    selector.all(|requirement| requirement.matches(&node.labels))
        && (affinity.is_empty() || affinity.iter().any(|term| term.iter().all(|it| it.matches(&node.labels))))
        && node.taints.iter().all(|taint| tolerations().any(|it| it.tolerates(taint)))
}

/// Returns the total requests of a node's DaemonSet pods and static pods.
async fn daemon_requests(node: &Key, client: &Client) -> Result<ResourceList, ApiError> {
    let mut total = ResourceList::new();
    let add = |pod: Object| {
        let is_daemon =
            matches!(pod.meta.controller.as_ref().map(|owner| &*owner.kind), Some("DaemonSet" | "Node"));
        if is_daemon && let Ok(Stored::<PodSpec, IgnoredAny> { spec, .. }) = pod.into_stored() {
            total = sum(std::mem::take(&mut total), &pod_request(&spec));
        }
    };
    client.list(&Source { fields: format!("spec.nodeName={node}"), ..Source::all(Kind::POD) }, add).await?;
    Ok(total)
}
