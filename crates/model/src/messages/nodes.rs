//! Why nodes have no room for a pod set.

use roadstead_api::keys;
use roadstead_engine::{Cramped, HOSTNAME, Misfit, Mismatch, Name, Why};

use super::{counted, list};
use crate::resources::quantity;

/// What people call a domain of this level, such as `rack`.
fn domain(level: &str) -> &str {
    if level == HOSTNAME { "node" } else { level.rsplit('/').next().unwrap_or(level) }
}

/// It goes on from what the nodes belong to.
pub fn no_node(misfit: &Misfit) -> String {
    match misfit {
        Misfit::NodeLabel(key) => format!("has no node that its selector or affinity on {key:?} allows"),
        Misfit::Taint(taint) => format!("has taint {:?} on the nodes that would suit it", taint.key),
        Misfit::TooLarge { resource, needed, most: at_best }
        | Misfit::Short { resource, needed, free: at_best } => {
            let (needed, most) = (quantity(resource, *needed), quantity(resource, *at_best));
            format!("has nodes with {most} {resource} at most, and a pod needs {needed}")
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
            format!("in flavor {flavor:?}, level {level:?} is wider than what its slices are part of")
        }
        Mismatch::OtherNodes(other) => {
            format!("its nodes are those of flavor {other:?}, and cannot be those of {flavor:?} too")
        }
        Mismatch::NoResource => format!("it asks for a topology, but for no resource of flavor {flavor:?}"),
    }
}

pub fn cramped(flavor: &str, cramped: &Cramped) -> String {
    let Cramped { level, slice, needed, room, has_leader, is_lasting, has_nodes, closest, .. } = cramped;
    let free = if *is_lasting { "" } else { "free " };
    let holder = match level {
        Some(level) => format!("the largest {free}{} of flavor {flavor:?} holds", domain(level)),
        None => format!("the {free}nodes of flavor {flavor:?} hold"),
    };
    let sliced = slice.as_ref().map(|it| format!(", in slices of {} to a {}", it.size, domain(&it.level)));
    let terms = sliced.or(has_leader.then(|| ", beside their leader".into())).unwrap_or_default();
    let lack = match closest {
        _ if !has_nodes => format!("flavor {flavor:?} has no ready node"),
        Some(misfit) => format!("flavor {flavor:?} {}", no_node(misfit)),
        None => format!("{holder} {room} of its {}{terms}", counted(*needed as usize, "pod")),
    };
    let unlabelled = cramped.unlabelled.as_ref().map(|(node, level, count)| {
        format!(" ({} left out for want of the label {level:?})", some_nodes(node, *count))
    });
    let closed = cramped.closed.as_ref().filter(|_| *is_lasting);
    let closed = closed.map(|(node, count)| format!(" ({} cordoned or not ready)", some_nodes(node, *count)));
    lack + &unlabelled.unwrap_or_default() + &closed.unwrap_or_default()
}

fn some_nodes(first: &str, count: usize) -> String {
    if count > 1 {
        format!("node {first:?} and {} more are", count - 1)
    } else {
        format!("node {first:?} is")
    }
}

pub fn change_for_mismatch(flavor: &str, mismatch: &Mismatch) -> String {
    match mismatch {
        Mismatch::NoTopology => {
            format!("ask for no topology, or have flavor {flavor:?} given a topologyName")
        }
        Mismatch::NoRequest => {
            format!(
                "annotate its pods with {}: \"true\", for flavor {flavor:?}",
                keys::UNCONSTRAINED_TOPOLOGY
            )
        }
        Mismatch::NoLevel(level) => {
            format!("in place of {level:?}, name a level that `kubectl describe topology` lists")
        }
        Mismatch::SliceTooWide(level) => format!("give its slices a narrower level than {level:?}"),
        Mismatch::OtherNodes(other) => format!("have flavor {other:?} cover all that it asks for"),
        Mismatch::NoResource => format!("have its pods ask for a resource of flavor {flavor:?}"),
    }
}

pub fn change_for_cramp(
    flavor: &str,
    Cramped { level, room, unlabelled, closed, closest, .. }: &Cramped,
) -> String {
    let more = match (closest, unlabelled, closed) {
        (Some(Misfit::NodeLabel(key)), ..) => format!("change its selector or affinity on {key:?}"),
        (Some(Misfit::Taint(taint)), ..) => format!("have its pods tolerate taint {:?}", taint.key),
        (Some(Misfit::TooLarge { resource, most, .. }), ..) if *most > 0 => {
            format!("ask for {} {resource} at most in each pod", quantity(resource, *most))
        }
        (_, Some((_, level, _)), _) => format!("have the nodes of flavor {flavor:?} labelled with {level:?}"),
        (.., Some(_)) => format!("have the nodes of flavor {flavor:?} uncordoned or repaired"),
        _ => format!("have flavor {flavor:?} given more nodes that suit its pods"),
    };
    match (*room, level) {
        (0, _) => more,
        (_, Some(level)) => format!("prefer one {} instead of requiring it, or {more}", domain(level)),
        (room, None) => format!("ask for {} at most, or {more}", counted(room as usize, "pod")),
    }
}

/// What jobs have to free by ending.
pub fn room_for(Cramped { level, needed, room, .. }: &Cramped) -> String {
    let within = level.as_ref().map(|level| format!(" in one {}", domain(level))).unwrap_or_default();
    format!("room for {}{within}", counted(needed.saturating_sub(*room) as usize, "more pod"))
}

/// For a workload whose checks have passed.
pub fn awaited(why: &Why) -> String {
    let flavors = if let Why::NoFlavor { flavors, .. } = why { &flavors[..] } else { &[] };
    let lack = flavors.iter().find_map(|(flavor, misfit)| match misfit {
        Misfit::Cramped(it) => Some(format!(": {}", cramped(flavor, it))),
        _ => None,
    });
    format!("Waiting for the nodes that were made for it{}.", lack.unwrap_or_default())
}

pub fn lost(nodes: &[Name], is_replaced: bool) -> String {
    let (names, noun) =
        (nodes.iter().map(|name| format!("{name:?}")), if nodes.len() > 1 { "Nodes" } else { "Node" });
    let sequel =
        if is_replaced { "They go to other nodes" } else { "No other node in their domain has room" };
    format!("{noun} {} can no longer take its pods. {sequel}.", list(names, ", "))
}
