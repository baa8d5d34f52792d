//! What a job requests that asks for a whole node, and names no size.

use roadstead_api::kueue::{ClusterQueueSpec, LocalQueueSpec, ResourceFlavorSpec};
use roadstead_api::pod::{PodSpec, PodTemplate};
use roadstead_api::quantity::{Quantity, ResourceList};
use roadstead_client::Client;
use roadstead_engine::{NodeSpec, Runs};
use roadstead_model::cluster::{ApiError, Key, Kind, Object, Source, Stored};
use roadstead_model::nodes::node;
use roadstead_model::queues::{exactly, toleration};
use roadstead_model::resources::{CPU, amount, pod_request, quantity, raise, sum};
use roadstead_model::workload::required_affinity;
use roadstead_runtime::server::webhook::routes::{read_runs, read_spec};
use serde::de::IgnoredAny;

use super::config::Config;

/// It is at least what the job has `asked` for besides.
pub async fn size(
    mut asked: ResourceList,
    queue: &Key,
    config: &Config,
    client: &Client,
) -> Result<ResourceList, String> {
    let unknown =
        |cause: String| format!("the size of a whole node is not known, since {cause}: set wholeNode");
    let whole = match &config.whole_node {
        Some(whole) => whole.clone(),
        None => {
            let found = of_smallest_node(&asked, queue, config, client).await;
            found.map_err(|error| unknown(error.to_string()))?.map_err(|cause| unknown(cause.into()))?
        }
    };
    raise(&mut asked, &whole);
    Ok(asked)
}

/// What the smallest node that could run the job has left beside the pods that every node has.
async fn of_smallest_node(
    asked: &ResourceList,
    queue: &Key,
    config: &Config,
    client: &Client,
) -> Result<Result<ResourceList, &'static str>, ApiError> {
    if read_runs(queue, client).await? == Some(Runs::OnWorkers) {
        return Ok(Err("its queue sends jobs to other clusters"));
    }
    let pod =
        PodTemplate::new(config.template.clone()).ok().and_then(|it| it.spec().ok()).unwrap_or_default();
    let flavors = flavors_of(queue, client).await?;
    let could_run = |node: &NodeSpec| flavors.iter().any(|flavor| could_run(node, (&pod, flavor), asked));
    let mut nodes = Vec::new();
    let take = |object: Object| {
        let usable = node(&object).ok().filter(|it| it.takes_pods && could_run(&it.spec));
        nodes.extend(usable.map(|it| (it.spec, object.meta.key)));
    };
    client.list(&Source::all(Kind::NODE), take).await?;
    let resources = [config.gpu_resource(), CPU, "memory"];
    let smallest = nodes.iter().min_by_key(|(node, _)| resources.map(|it| allocatable(node, it)));
    let Some((node, name)) = smallest else { return Ok(Err("no node could run the job")) };
    let taken = of_daemons(name, client).await?;
    let left = |resource: &str| {
        allocatable(node, resource) - taken.get(resource).map_or(0, |it| amount(resource, *it))
    };
    let each = resources.map(|resource| (resource.to_owned(), quantity(resource, left(resource))));
    Ok(Ok(each.into_iter().filter(|(_, left)| *left > Quantity::default()).collect()))
}

fn allocatable(node: &NodeSpec, resource: &str) -> i128 {
    node.allocatable.iter().find(|(name, _)| ***name == *resource).map_or(0, |(_, most)| *most)
}

async fn flavors_of(queue: &Key, client: &Client) -> Result<Vec<ResourceFlavorSpec>, ApiError> {
    let local: Option<LocalQueueSpec> = read_spec(client, Kind::LOCAL_QUEUE, queue).await?;
    let name = Key::global(local.as_ref().map_or("", |it| &it.cluster_queue));
    let shared: Option<ClusterQueueSpec> = read_spec(client, Kind::CLUSTER_QUEUE, &name).await?;
    let mut flavors = Vec::new();
    for name in shared.iter().flat_map(ClusterQueueSpec::flavors) {
        flavors.extend(read_spec(client, Kind::FLAVOR, &Key::global(name)).await?);
    }
    Ok(flavors)
}

fn could_run(node: &NodeSpec, (pod, flavor): (&PodSpec, &ResourceFlavorSpec), asked: &ResourceList) -> bool {
    let (affinity, tolerations) =
        (required_affinity(pod), || pod.tolerations.iter().chain(&flavor.tolerations));
    exactly(&pod.node_selector).chain(exactly(&flavor.node_labels)).all(|test| test.matches(&node.labels))
        && (affinity.is_empty()
            || affinity.iter().any(|term| term.iter().all(|test| test.matches(&node.labels))))
        && node.taints.iter().all(|taint| tolerations().any(|it| toleration(it).tolerates(taint)))
        && asked.iter().all(|(resource, least)| amount(resource, *least) <= allocatable(node, resource))
}

/// What a node's DaemonSet pods and static pods request.
async fn of_daemons(node: &Key, client: &Client) -> Result<ResourceList, ApiError> {
    let mut total = ResourceList::new();
    let add = |pod: Object| {
        let stays = pod.meta.controller.as_ref().is_some_and(|it| ["DaemonSet", "Node"].contains(&&*it.kind));
        if let Some(Stored::<PodSpec, IgnoredAny> { spec, .. }) = pod.into_stored().ok().filter(|_| stays) {
            total = sum(std::mem::take(&mut total), &pod_request(&spec));
        }
    };
    client.list(&Source { fields: format!("spec.nodeName={node}"), ..Source::all(Kind::POD) }, add).await?;
    Ok(total)
}
