//! Says why a pod set does not fit on the nodes, under topology-aware scheduling or on a worker cluster.

use roadstead_api::keys;
use roadstead_engine::{Cramped, HOSTNAME, Misfit, Mismatch, Name, Why};

use super::{counted, list};
use crate::resources::quantity;

/// Returns what people call a domain of this level, such as `rack`.
fn domain(level: &str) -> &str {
    if level == HOSTNAME { "node" } else { level.rsplit('/').next().unwrap_or(level) }
}

/// Says why no node suits a pod. The phrase follows the name of the nodes' flavor or cluster.
pub fn no_node(reason: &Misfit) -> String {
    match reason {
        Misfit::NodeLabel(key) => format!("has no node that its selector or affinity on {key:?} allows"),
        Misfit::Taint(taint) => format!("has taint {:?} on the nodes that would suit it", taint.key),
        Misfit::TooLarge { resource, needed, most: available }
        | Misfit::Short { resource, needed, free: available } => {
            let (needed, available) = (quantity(resource, *needed), quantity(resource, *available));
            format!("has nodes with {available} {resource} at most, and a pod needs {needed}")
        }
        Misfit::Mismatch(_) | Misfit::Cramped(_) => "has no nodes that suit it".into(),
    }
}

pub fn mismatch(flavor: &str, mismatch: &Mismatch) -> String {
    match mismatch {
        Mismatch::NoTopology => format!("it asks for a topology, and flavor {flavor:?} has none"),
        Mismatch::NoRequest => format!("flavor {flavor:?} is for pods that ask for a topology"),
        Mismatch::NoLevel(level) => format!("the topology of flavor {flavor:?} has no level {level:?}"),
        Mismatch::SliceTooWide(level) => {
            format!(
                "in flavor {flavor:?}, level {level:?} is wider than the level that must contain its slices"
            )
        }
        Mismatch::OtherNodes(other) => {
            format!("it already uses the nodes of flavor {other:?}, so it cannot use those of {flavor:?}")
        }
        Mismatch::NoResource => format!("it asks for a topology, but for no resource of flavor {flavor:?}"),
    }
}

/// Says how far the nodes of a flavor fall short of a pod set.
pub fn no_fit(flavor: &str, details: &Cramped) -> String {
    let free = if details.is_lasting { "" } else { "free " };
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
        None => format!("{subject} {} of its {pods}{arrangement}", details.room),
    };
    if let Some((node, level, count)) = &details.unlabelled {
        text += &format!(" ({} missing the label {level:?}, and so left out)", some_nodes(node, *count));
    }
    if let Some((node, count)) = details.closed.as_ref().filter(|_| details.is_lasting) {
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

pub fn change_for_mismatch(flavor: &str, mismatch: &Mismatch) -> String {
    let flavor = format!("flavor {flavor:?}");
    match mismatch {
        Mismatch::NoTopology => format!("request no topology, or ask an administrator to give {flavor} one"),
        Mismatch::NoRequest => {
            format!("annotate the pods with {}: \"true\", to use {flavor}", keys::UNCONSTRAINED_TOPOLOGY)
        }
        Mismatch::NoLevel(level) => {
            format!("replace {level:?} with a level that `kubectl describe topology` lists")
        }
        Mismatch::SliceTooWide(level) => format!("give the slices a narrower level than {level:?}"),
        Mismatch::OtherNodes(other) => {
            format!(
                "ask an administrator to make flavor {other:?} cover every resource that the pods request"
            )
        }
        Mismatch::NoResource => format!("make the pods request a resource of {flavor}"),
    }
}

/// Names the change that would help a pod set that does not fit even on empty nodes.
pub fn change_for_no_fit(flavor: &str, details: &Cramped) -> String {
    let ask = |action: &str| format!("ask an administrator to {action} of flavor {flavor:?}");
    let change = match (&details.closest, &details.unlabelled, &details.closed) {
        (Some(Misfit::NodeLabel(key)), ..) => {
            format!("change the pods' node selector or affinity on {key:?}")
        }
        (Some(Misfit::Taint(taint)), ..) => format!("make the pods tolerate taint {:?}", taint.key),
        (Some(Misfit::TooLarge { resource, most: allowed, .. }), ..) if *allowed > 0 => {
            format!("ask for {} {resource} at most in each pod", quantity(resource, *allowed))
        }
        (_, Some((_, level, _)), _) => ask(&format!("put the label {level:?} on the nodes")),
        (.., Some(_)) => ask("uncordon or repair the nodes"),
        _ => ask("add more suitable nodes"),
    };
    match (details.room, &details.level) {
        (0, _) => change,
        (_, Some(level)) => format!("prefer one {} instead of requiring it, or {change}", domain(level)),
        (pods, None) => format!("ask for {} at most, or {change}", counted(pods as usize, "pod")),
    }
}

/// Says how much capacity other jobs have to free by ending.
pub fn missing_capacity(details: &Cramped) -> String {
    let within = details.level.as_ref().map(|level| format!(" in one {}", domain(level))).unwrap_or_default();
    let pods = counted(details.needed.saturating_sub(details.room) as usize, "more pod");
    format!("capacity for {pods}{within}")
}

/// Returns the message for a workload whose checks have passed, and whose provisioned nodes are not there yet.
pub fn awaited(why: &Why) -> String {
    let flavors = if let Why::NoFlavor { flavors, .. } = why { &flavors[..] } else { &[] };
    let shortage = flavors.iter().find_map(|(flavor, reason)| match reason {
        Misfit::Cramped(details) => Some(format!(": {}", no_fit(flavor, details))),
        _ => None,
    });
    format!("Waiting for the nodes that were provisioned for this job{}.", shortage.unwrap_or_default())
}

/// Returns the message for a running workload some of whose nodes have failed.
pub fn lost(nodes: &[Name], is_replaced: bool) -> String {
    let noun = if nodes.len() > 1 { "Nodes" } else { "Node" };
    let names = list(nodes.iter().map(|name| format!("{name:?}")), ", ");
    let outcome =
        if is_replaced { "They go to other nodes" } else { "No other node in their domain can take them" };
    format!("{noun} {names} can no longer run this job's pods. {outcome}.")
}
