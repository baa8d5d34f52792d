//! Why each worker cluster is passed over.

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_engine::{Misfit, Name, Unavailable};

use super::nodes::{self, no_node};
use super::{PendingWorkload, Reason};
use crate::resources::quantity;

/// A fleet is small enough for every worker to be listed.
pub fn none_can_take_it(clusters: &[(Name, Unavailable)], waiter: &PendingWorkload) -> Reason {
    let is_too_large = |why: &Unavailable| matches!(why, Unavailable::NoFlavor(_, Misfit::TooLarge { .. }));
    let is_unmatched = |why: &Unavailable| matches!(why, Unavailable::NoFlavor(..) | Unavailable::NoNode(_));
    let any = |test: fn(&Unavailable) -> bool| clusters.iter().any(|(_, why)| test(why));
    let (reason, when) = match (any(Unavailable::is_passing), any(is_too_large), any(is_unmatched)) {
        (true, ..) => ("WaitingForQuota", " now"),
        (_, true, _) => ("ExceedsMaxQuota", ""),
        (.., true) => ("NoMatchingFlavor", ""),
        _ => ("Misconfigured", ""),
    };
    let each: Vec<_> =
        clusters.iter().map(|(name, why)| format!("{name:?} {}", passed_over(name, why, waiter))).collect();
    Reason::new(reason, format!("No worker cluster can take it{when}: {}.", each.join("; ")))
}

pub(super) fn passed_over(cluster: &str, why: &Unavailable, waiter: &PendingWorkload) -> String {
    let PendingWorkload { namespace, avoided, .. } = waiter;
    match why {
        Unavailable::NotInFleet(key) => format!("fails the FleetPolicy's clusterSelector on {key:?}"),
        Unavailable::NotSelected(key) => format!("fails the job's {} on {key:?}", keys::CLUSTER_SELECTOR),
        Unavailable::Tainted(taint) => {
            format!("has taint {:?}, which is not in the job's {}", taint.key, keys::CLUSTER_TOLERATIONS)
        }
        Unavailable::Cordoned => "is cordoned".into(),
        Unavailable::Disconnected => "is not connected".into(),
        Unavailable::CannotFence => "cannot fence its jobs, as the FleetPolicy requires".into(),
        Unavailable::Avoided => {
            let end =
                avoided.iter().find(|each| each.name == cluster).map(|each| Timestamp::from(each.until));
            let until = end.map(|end| format!(", so this job stays away until {end:.0}"));
            format!("could not schedule its pods{}", until.unwrap_or_default())
        }
        Unavailable::Unserved(kind) => {
            format!("does not serve {kind}, or the manager cannot list that kind there")
        }
        Unavailable::NoNamespace => format!("does not let the manager use namespace {namespace:?}"),
        Unavailable::AwaitsVerdicts => "is being checked for it".into(),
        Unavailable::Barred(bar) => bar.reason.to_string(),
        Unavailable::HasItsPortion(0) => "is to have none of its Deployment's pods".into(),
        Unavailable::HasItsPortion(most) => format!("has its maximum of {most} of its Deployment's pods"),
        Unavailable::NoQueue(local_queue) => {
            format!("has no LocalQueue {local_queue:?} in namespace {namespace:?}")
        }
        Unavailable::QueueInactive(local_queue) => {
            format!("admits nothing through LocalQueue {local_queue:?}")
        }
        Unavailable::NoNode(misfit) => no_node(misfit),
        Unavailable::NoFlavor(flavor, misfit) => no_flavor(flavor, misfit),
        Unavailable::OnTrial => "has yet to answer for a job like it".into(),
        Unavailable::Refused(refusal) => format!("was lately sent such a job, and {}", refusal.reason),
    }
}

fn no_flavor(flavor: &str, misfit: &Misfit) -> String {
    match misfit {
        Misfit::NodeLabel(key) => format!("has no flavor that its selector or affinity on {key:?} allows"),
        Misfit::Taint(taint) => format!("has taint {:?} on flavor {flavor:?}", taint.key),
        Misfit::TooLarge { resource, needed, most } => {
            let (needed, most) = (quantity(resource, *needed), quantity(resource, *most));
            format!("allows {most} {resource} at most in flavor {flavor:?}, and it needs {needed}")
        }
        Misfit::Short { resource, needed, free } => {
            let (needed, free) = (quantity(resource, *needed), quantity(resource, *free));
            format!("has {free} {resource} free in flavor {flavor:?}, and it needs {needed}")
        }
        Misfit::Mismatch(it) => format!("has no topology for it, since {}", nodes::mismatch(flavor, it)),
        Misfit::Cramped(it) => format!("has no domain large enough, since {}", nodes::cramped(flavor, it)),
    }
}
