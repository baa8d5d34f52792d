//! Whether a worker has any node that could run a pod, however busy that node is now.

use std::sync::Arc;

use crate::labels::{Requirement, Taint};
use crate::topology::NodeSpec;
use crate::why::Misfit;
use crate::workload::PodSet;

/// What is wrong with the node that comes closest, unless one will do or none is known.
///
/// `excused` says whether the worker may add a toleration for a taint as it starts the pod.
pub fn misfit(nodes: &[Arc<NodeSpec>], pod_set: &PodSet, excused: impl Fn(&Taint) -> bool) -> Option<Misfit> {
    let mut closest = None;
    for node in nodes {
        let misfit = unselected(node, pod_set)
            .or_else(|| untolerated(node, pod_set, &excused))
            .or_else(|| too_small(node, pod_set))?;
        if closest.as_ref().is_none_or(|closest: &Misfit| misfit.closeness() > closest.closeness()) {
            closest = Some(misfit);
        }
    }
    closest
}

pub fn unselected(node: &NodeSpec, pod_set: &PodSet) -> Option<Misfit> {
    pod_set.failed_test(|test: &Requirement| !test.matches(&node.labels)).map(Misfit::NodeLabel)
}

/// Many clusters taint their GPU nodes with the resource's name, and let in every pod that asks for it.
fn untolerated(node: &NodeSpec, pod_set: &PodSet, excused: impl Fn(&Taint) -> bool) -> Option<Misfit> {
    let is_asked_for = |taint: &Taint| pod_set.on_node().iter().any(|(resource, _)| *resource == taint.key);
    let is_tolerated = |taint: &Taint| pod_set.tolerations.iter().any(|each| each.tolerates(taint));
    let binding =
        node.taints.iter().find(|taint| !(is_tolerated(taint) || is_asked_for(taint) || excused(taint)));
    binding.cloned().map(Misfit::Taint)
}

fn too_small(node: &NodeSpec, pod_set: &PodSet) -> Option<Misfit> {
    pod_set.on_node().iter().find_map(|(resource, needed)| {
        let most = node.allocatable.get(resource).copied().unwrap_or(0);
        (*needed > most).then(|| Misfit::TooLarge { resource: resource.clone(), needed: *needed, most })
    })
}
