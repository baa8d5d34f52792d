//! Says why a pod set does not fit on the nodes, under topology-aware scheduling or on a worker cluster.

use roadstead_api::keys;
use roadstead_engine::{HOSTNAME, Name, NoFitReason, PendingReason, TopologyMismatch, TopologyNoFit};

use super::{counted, list};
use crate::resources::quantity;

/// Returns what people call a domain of this level, such as `rack`.
fn domain(level: &str) -> &str {
    if level == HOSTNAME { "node" } else { level.rsplit('/').next().unwrap_or(level) }
}

/// Says why no node suits a pod. The phrase follows the name of the nodes' flavor or cluster.
pub fn no_node(reason: &NoFitReason) -> String {
    match reason {
        NoFitReason::NodeLabel(key) => format!("has no node that its selector or affinity on {key:?} allows"),
        NoFitReason::Taint(taint) => format!("has taint {:?} on the nodes that would suit it", taint.key),
        NoFitReason::TooLarge { resource, needed, max: available }
        | NoFitReason::Insufficient { resource, needed, free: available } => {
            let (needed, available) = (quantity(resource, *needed), quantity(resource, *available));
            format!("has nodes with {available} {resource} at most, and a pod needs {needed}")
        }
        NoFitReason::Mismatch(_) | NoFitReason::Topology(_) => "has no nodes that suit it".into(),
    }
}

pub fn mismatch(flavor: &str, mismatch: &TopologyMismatch) -> String {
    match mismatch {
        TopologyMismatch::NoTopology => format!("it asks for a topology, and flavor {flavor:?} has none"),
        TopologyMismatch::NoRequest => format!("flavor {flavor:?} is for pods that ask for a topology"),
        TopologyMismatch::NoLevel(level) => {
            format!("the topology of flavor {flavor:?} has no level {level:?}")
        }
        TopologyMismatch::SliceTooWide(level) => {
            format!(
                "in flavor {flavor:?}, level {level:?} is wider than the level that must contain its slices"
            )
        }
        TopologyMismatch::OtherFlavor(other) => {
            format!("it already uses the nodes of flavor {other:?}, so it cannot use those of {flavor:?}")
        }
        TopologyMismatch::NoResource => {
            format!("it asks for a topology, but for no resource of flavor {flavor:?}")
        }
        TopologyMismatch::ClaimAcrossPodSets => {
            format!("flavor {flavor:?} cannot put two pod sets on the one node whose devices they share")
        }
    }
}

/// Says how far the nodes of a flavor fall short of a pod set.
pub fn no_fit(flavor: &str, details: &TopologyNoFit) -> String {
    let free = if details.is_permanent { "" } else { "free " };
    let subject = match &details.level {
        Some(level) => format!("the largest {free}{} of flavor {flavor:?} holds", domain(level)),
        None => format!("the {free}nodes of flavor {flavor:?} hold"),
    };
    let arrangement = match &details.slice {
        Some(slice) => format!(", in slices of {} to a {}", slice.size, domain(&slice.level)),
        None if details.has_leader => ", beside their leader".into(),
        None => String::new(),
    };
    let pods = counted(details.needed as usize, "pod");
    let mut text = match &details.closest {
        _ if !details.has_nodes => format!("flavor {flavor:?} has no ready node"),
        Some(reason) => format!("flavor {flavor:?} {}", no_node(reason)),
        None => format!("{subject} {} of its {pods}{arrangement}", details.fitting),
    };
    if let Some((node, level, count)) = &details.unlabelled {
        text += &format!(" ({} missing the label {level:?}, and so left out)", some_nodes(node, *count));
    }
    if let Some((node, count)) = details.unschedulable.as_ref().filter(|_| details.is_permanent) {
        text += &format!(" ({} cordoned or not ready)", some_nodes(node, *count));
    }
    text
}

fn some_nodes(first: &str, count: usize) -> String {
    if count > 1 {
        format!("node {first:?} and {} more are", count - 1)
    } else {
        format!("node {first:?} is")
    }
}

pub fn change_for_mismatch(flavor: &str, mismatch: &TopologyMismatch) -> String {
    let flavor = format!("flavor {flavor:?}");
    match mismatch {
        TopologyMismatch::NoTopology => {
            format!("request no topology, or ask an administrator to give {flavor} one")
        }
        TopologyMismatch::NoRequest => {
            format!("annotate the pods with {}: \"true\", to use {flavor}", keys::UNCONSTRAINED_TOPOLOGY)
        }
        TopologyMismatch::NoLevel(level) => {
            format!("replace {level:?} with a level that `kubectl describe topology` lists")
        }
        TopologyMismatch::SliceTooWide(level) => format!("give the slices a narrower level than {level:?}"),
        TopologyMismatch::OtherFlavor(other) => {
            format!(
                "ask an administrator to make flavor {other:?} cover every resource that the pods request"
            )
        }
        TopologyMismatch::NoResource => format!("make the pods request a resource of {flavor}"),
        TopologyMismatch::ClaimAcrossPodSets => {
            "give each pod set its own ResourceClaim, or use a ResourceClaimTemplate".into()
        }
    }
}

/// Names the change that would help a pod set that does not fit even on empty nodes.
pub fn change_for_no_fit(flavor: &str, details: &TopologyNoFit) -> String {
    let ask = |action: &str| format!("ask an administrator to {action} of flavor {flavor:?}");
    let change = match (&details.closest, &details.unlabelled, &details.unschedulable) {
        (Some(NoFitReason::NodeLabel(key)), ..) => {
            format!("change the pods' node selector or affinity on {key:?}")
        }
        (Some(NoFitReason::Taint(taint)), ..) => format!("make the pods tolerate taint {:?}", taint.key),
        (Some(NoFitReason::TooLarge { resource, max: allowed, .. }), ..) if *allowed > 0 => {
            format!("ask for {} {resource} at most in each pod", quantity(resource, *allowed))
        }
        (_, Some((_, level, _)), _) => ask(&format!("put the label {level:?} on the nodes")),
        (.., Some(_)) => ask("uncordon or repair the nodes"),
        _ => ask("add more suitable nodes"),
    };
    match (details.fitting, &details.level) {
        (0, _) => change,
        (_, Some(level)) => format!(
            "prefer one {} instead of requiring it, with the annotation {}, or {change}",
            domain(level),
            keys::PREFERRED_TOPOLOGY
        ),
        (pods, None) => format!("ask for {} at most, or {change}", counted(pods as usize, "pod")),
    }
}

/// Says how much capacity other jobs have to free by ending.
pub fn missing_capacity(details: &TopologyNoFit) -> String {
    let within = details.level.as_ref().map(|level| format!(" in one {}", domain(level))).unwrap_or_default();
    let pods = counted(details.needed.saturating_sub(details.fitting) as usize, "more pod");
    format!("capacity for {pods}{within}")
}

/// Returns the message for a workload whose checks have passed, and whose provisioned nodes are not there yet.
pub fn awaiting_provisioning(why: &PendingReason) -> String {
    let flavors = if let PendingReason::NoFlavor { flavors, .. } = why { &flavors[..] } else { &[] };
    let shortage = flavors.iter().find_map(|(flavor, reason)| match reason {
        NoFitReason::Topology(details) => Some(format!(": {}", no_fit(flavor, details))),
        _ => None,
    });
    format!("Waiting for the nodes that were provisioned for this job{}.", shortage.unwrap_or_default())
}

/// Returns the message for a running workload some of whose nodes have failed.
pub fn nodes_failed(nodes: &[Name], is_replaced: bool) -> String {
    let noun = if nodes.len() > 1 { "Nodes" } else { "Node" };
    let names = list(nodes.iter().map(|name| format!("{name:?}")), ", ");
    let outcome =
        if is_replaced { "They go to other nodes" } else { "No other node in their domain can take them" };
    format!("{noun} {names} can no longer run this job's pods. {outcome}.")
}
