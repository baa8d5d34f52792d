//! One worker cluster: its description, what runs there, and whether its nodes could fit a workload.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use foldhash::HashMap;

use super::offer_backoff::OfferBackoff;
use super::predicted_fit::{PredictedFit, WorkerQueue, WorkerUsage};
use crate::capacity::tas::Nodes;
use crate::workload::pod_count;
use crate::workloads::Footprint;
use crate::{
    Amount, CapacityAmounts, ClusterSpec, FlavorSpec, HOSTNAME, Name, NoFitReason, NodeSpec, PodSet, Shape,
    Taint, Unavailable, WorkerQueues, WorkerQuotaView, bounded, lookup,
};

const MAX_CACHED_NODE_CHECKS: usize = 10_000;

#[derive(Clone, Default)]
pub struct Worker {
    pub offers: OfferBackoff,
    /// A set-aside withholds the whole worker.
    pub is_closed: bool,
    spec: ClusterSpec,
    usage: WorkerUsage,
    /// How many pods we have placed on the worker.
    pods: u64,
    /// How many workloads of each spread group we have placed on the worker.
    replicas: HashMap<Name, u32>,
    /// The results of `check_nodes` since the worker last changed. Each job that ends has every shape evaluated again.
    node_checks: RefCell<HashMap<Shape, Result<(), Unavailable>>>,
    /// The nodes arranged by topology, once a workload has requested a topology.
    topology: OnceCell<Nodes>,
}

impl Worker {
    pub fn spec(&self) -> &ClusterSpec {
        &self.spec
    }

    pub fn usage(&self) -> &WorkerUsage {
        &self.usage
    }

    pub fn pods(&self) -> u64 {
        self.pods
    }

    pub fn replicas(&self, spread_group: &str) -> u32 {
        self.replicas.get(spread_group).copied().unwrap_or(0)
    }

    /// Stores the description, and returns whether it has changed. A shape's offer limit is forgotten if the connection
    /// or the shape's ClusterQueue on the worker has changed.
    pub fn set_spec(&mut self, spec: ClusterSpec) -> bool {
        self.offers.retain(|shape| {
            let [old, new] =
                [&self.spec, &spec].map(|spec| spec.quota_view.visible()?.cluster_queue(&shape.local_queue));
            self.spec.connected == spec.connected && old == new
        });
        self.node_checks.get_mut().clear();
        self.topology.take();
        std::mem::replace(&mut self.spec, spec) != self.spec
    }

    /// Stores what workloads other than ours use, and returns whether that has changed.
    pub fn set_external_usage(&mut self, mut new: CapacityAmounts) -> bool {
        new.values_mut().for_each(|amount| *amount = bounded(*amount));
        new.retain(|_, amount| *amount > 0);
        let old = self.usage.external();
        if old.iter().any(|(key, amount)| new.get(key).unwrap_or(&0) < amount) {
            self.offers.record_freed_capacity();
        }
        for key in old.keys().chain(new.keys()) {
            self.usage.change(key, |used| used.external = new.get(key).copied().unwrap_or(0));
        }
        old != new
    }

    pub fn count(&mut self, Footprint { placement, pod_sets, .. }: &Footprint, sign: Amount) {
        self.pods = self.pods.saturating_add_signed(sign as i64 * pod_count(pod_sets) as i64);
        for (key, amount) in &placement.amounts {
            self.usage.change(key, |used| used.ours += sign * bounded(*amount));
        }
        if let Some(group) = &placement.spread_group {
            match self.replicas(group).saturating_add_signed(sign as i32) {
                0 => self.replicas.remove(group),
                count => self.replicas.insert(group.clone(), count),
            };
        }
    }

    pub fn set_withheld(&mut self, amounts: &CapacityAmounts, is_in_force: bool) {
        for (key, amount) in amounts {
            let raised = Some(bounded(*amount));
            self.usage.change(key, |used| used.withheld = used.withheld.max(raised).filter(|_| is_in_force));
        }
    }

    pub fn has_free(&self, amounts: &CapacityAmounts) -> bool {
        amounts.iter().all(|(key, it)| self.queue(&key.pool).is_none_or(|queue| queue.has_free(key, *it)))
    }

    pub fn predict_fit(&self, shape: &Shape) -> Result<PredictedFit<'_>, Unavailable> {
        let Some(queue) = self.queue_for(shape)? else {
            return Ok(PredictedFit::unknown(self.spec.quota_view == WorkerQuotaView::Hidden));
        };
        let fit = queue.predict_fit(shape)?;
        Ok(if self.spec.unresponsive { fit.into_trial() } else { fit })
    }

    /// Returns the worker's ClusterQueue for a shape, or `Ok(None)` if the worker's queues are not visible.
    pub fn queue_for(&self, shape: &Shape) -> Result<Option<WorkerQueue<'_>>, Unavailable> {
        let Some(visible) = self.spec.quota_view.visible() else { return Ok(None) };
        let remote = visible.remote_queue(&shape.local_queue);
        let route = visible.routes.get(remote).ok_or_else(|| Unavailable::NoQueue(remote.name.clone()))?;
        let queue = route.as_ref().and_then(|name| self.queue(name));
        queue.map(Some).ok_or_else(|| Unavailable::QueueInactive(remote.name.clone()))
    }

    fn queue(&self, name: &str) -> Option<WorkerQueue<'_>> {
        let WorkerQueues { queues, flavors, .. } = self.spec.quota_view.visible()?;
        let (name, spec) = queues.get_key_value(name)?;
        Some(WorkerQueue { name, spec, flavors, used: self.usage.in_queue(name) })
    }

    /// Checks that the worker's nodes, if they are known, could fit a shape when idle.
    pub fn check_nodes(&self, shape: &Shape) -> Result<(), Unavailable> {
        if self.spec.nodes.is_empty() {
            return Ok(());
        }
        let mut cache = self.node_checks.borrow_mut();
        if cache.len() >= MAX_CACHED_NODE_CHECKS {
            cache.clear();
        }
        let cached = cache.get(shape).cloned();
        cached.unwrap_or_else(|| cache.entry(shape.clone()).or_insert(self.match_nodes(shape)).clone())
    }

    fn match_nodes(&self, shape: &Shape) -> Result<(), Unavailable> {
        let queue = self.queue_for(shape)?;
        // If the worker's flavors are not known, they may tolerate anything.
        let known = queue.as_ref().filter(|queue| !queue.flavors.is_empty());
        let is_excused = |taint: &Taint| {
            let Some(WorkerQueue { spec, flavors, .. }) = known else { return true };
            let mut listed = spec.flavors().filter_map(|name| flavors.get(name));
            listed.any(|flavor| taint.is_tolerated_by(&flavor.tolerations))
        };
        let mut pod_sets = shape.pod_sets.iter().filter(|pod_set| pod_set.count > 0);
        let no_node = pod_sets.find_map(|pod_set| no_node_fits(&self.spec.nodes, pod_set, is_excused));
        let no_domain = || shape.pod_sets.iter().find_map(|it| self.lacks_domain(queue.as_ref()?, shape, it));
        no_node.map(Unavailable::NoNode).or_else(no_domain).map_or(Ok(()), Err)
    }

    /// Returns a reason if every flavor with a topology would be too small for a pod set, even when idle. The worker
    /// makes the topology assignment itself, because only the worker knows what is free.
    fn lacks_domain(&self, queue: &WorkerQueue, shape: &Shape, pod_set: &PodSet) -> Option<Unavailable> {
        let (visible, request) = (self.spec.quota_view.visible()?, pod_set.topology_request.as_ref()?);
        let is_in_group = |other: &&PodSet| other.name == pod_set.name || other.is_grouped_with(pod_set);
        // The claims name the devices of the manager's nodes, which say nothing of the worker's.
        let without_devices = |pod_set: &PodSet| PodSet { devices: None, ..pod_set.clone() };
        let group = Vec::from_iter(shape.pod_sets.iter().filter(is_in_group).map(without_devices));
        let group = Vec::from_iter(&group);
        let mut closest = None::<(&Name, NoFitReason)>;
        for name in queue.spec.flavors() {
            let flavor = visible.flavors.get(name).filter(|flavor| flavor.node_mismatch(pod_set).is_none());
            let Some(topology) = flavor.and_then(|flavor| flavor.topology.as_ref()) else { continue };
            let no_fit = || self.topology.get_or_init(|| self.arrange_nodes(visible)).no_fit(name, &group);
            let mismatch = request.mismatch(visible.topologies.get(topology)?).map(NoFitReason::Mismatch);
            let reason = mismatch.or_else(|| Some(NoFitReason::Topology(no_fit()?.into())))?;
            if closest.as_ref().is_none_or(|(_, closest)| reason.nearness() > closest.nearness()) {
                closest = Some((name, reason));
            }
        }
        closest.map(|(flavor, reason)| Unavailable::NoFlavor(flavor.clone(), reason))
    }

    fn arrange_nodes(&self, WorkerQueues { flavors, topologies, .. }: &WorkerQueues) -> Nodes {
        let mut nodes = Nodes::default();
        for (index, node) in self.spec.nodes.iter().enumerate() {
            let name = node.labels.get(HOSTNAME).cloned().unwrap_or_else(|| index.to_string().into());
            nodes.set_node(&name, Some(node.clone()));
        }
        let levels = |flavor: &FlavorSpec| Some(&topologies.get(flavor.topology.as_ref()?)?[..]);
        nodes.set_flavors(flavors.iter().filter_map(|(name, flavor)| Some((name, flavor, levels(flavor)?))));
        nodes
    }
}

/// Returns what is wrong with the node that comes closest, unless some node would fit when idle or none is known.
/// `excused` says whether the worker may add a toleration for a taint when it starts the pod.
fn no_node_fits(
    nodes: &[Arc<NodeSpec>],
    pods: &PodSet,
    excused: impl Fn(&Taint) -> bool,
) -> Option<NoFitReason> {
    let mut closest = None::<NoFitReason>;
    for node in nodes {
        let label = pods.label_mismatch(|requirement| !requirement.matches(&node.labels));
        let reason = label.or_else(|| untolerated(node, pods, &excused)).or_else(|| too_small(node, pods))?;
        if closest.as_ref().is_none_or(|closest| reason.nearness() > closest.nearness()) {
            closest = Some(reason);
        }
    }
    closest
}

fn untolerated(node: &NodeSpec, pod_set: &PodSet, excused: impl Fn(&Taint) -> bool) -> Option<NoFitReason> {
    // Many clusters taint their GPU nodes with the resource's name, and let in every pod that requests the resource.
    let is_requested = |taint: &Taint| lookup(pod_set.on_node(), &taint.key).is_some();
    let is_passed = |it: &Taint| it.is_tolerated_by(&pod_set.tolerations) || is_requested(it) || excused(it);
    node.taints.iter().find(|taint| !is_passed(taint)).cloned().map(NoFitReason::Taint)
}

fn too_small(node: &NodeSpec, pod_set: &PodSet) -> Option<NoFitReason> {
    let max = |resource| node.allocatable.get(resource).copied().unwrap_or(0);
    pod_set.on_node().iter().find_map(|(name, needed)| NoFitReason::too_large(name, *needed, max(name)))
}
