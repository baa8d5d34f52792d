//! Whether a worker has any node that could run a pod, however busy that node is now.

use std::sync::Arc;

use crate::{NoFitReason, NodeSpec, PodSet, Taint, lookup};

/// Returns what is wrong with the node that comes closest, unless some node fits or no node is known.
///
/// `excused` says whether the worker may add a toleration for a taint when it starts the pod.
pub fn no_fit(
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
