//! Says why worker clusters cannot take a job. Each phrase follows the name of its cluster.

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_engine::{Name, NoFitReason, Unavailable};

use super::nodes::{self, no_node};
use super::{PendingContext, Reason};
use crate::resources::quantity;

/// Says why no worker can take a job. A fleet is small enough for every worker to be listed.
pub fn no_worker(clusters: &[(Name, Unavailable)], pending: &PendingContext) -> Reason {
    let is_too_large =
        |why: &Unavailable| matches!(why, Unavailable::NoFlavor(_, NoFitReason::TooLarge { .. }));
    let is_unmatched = |why: &Unavailable| matches!(why, Unavailable::NoFlavor(..) | Unavailable::NoNode(_));
    let any = |test: fn(&Unavailable) -> bool| clusters.iter().any(|(_, why)| test(why));
    let (reason, when) = match (any(Unavailable::is_transient), any(is_too_large), any(is_unmatched)) {
        (true, ..) => ("WaitingForQuota", " now"),
        (_, true, _) => ("ExceedsMaxQuota", ""),
        (.., true) => ("NoMatchingFlavor", ""),
        _ => ("Misconfigured", ""),
    };
    let causes: Vec<_> = clusters
        .iter()
        .filter(|(_, why)| *why != Unavailable::RunsElsewhere)
        .map(|(name, why)| format!("{name:?} {}", unavailable(name, why, pending)))
        .collect();
    Reason::new(reason, format!("No worker cluster can take it{when}: {}.", causes.join("; ")))
}

pub(super) fn unavailable(cluster: &str, why: &Unavailable, pending: &PendingContext) -> String {
    let PendingContext { namespace, avoided, .. } = pending;
    match why {
        Unavailable::NotInFleet(key) => {
            format!("does not match the FleetPolicy's clusterSelector in label {key:?}")
        }
        Unavailable::NotSelected(key) => {
            format!("does not match the job's {} in label {key:?}", keys::CLUSTER_SELECTOR)
        }
        Unavailable::Tainted(taint) => {
            format!("has taint {:?}, which is not in the job's {}", taint.key, keys::CLUSTER_TOLERATIONS)
        }
        Unavailable::RunsElsewhere => "does not run the job".into(),
        Unavailable::Cordoned => "is cordoned".into(),
        Unavailable::Maintenance => "has maintenance before the job is certain to end".into(),
        Unavailable::NotReserved => "is not the worker of the job's Reservation".into(),
        Unavailable::Disconnected => "is not connected".into(),
        Unavailable::CannotFence => "cannot fence its jobs, as the FleetPolicy requires".into(),
        Unavailable::Avoided => {
            let entry = avoided.iter().find(|entry| entry.name == cluster);
            let end = entry.map(|entry| Timestamp::from(entry.until));
            let until = end.map(|end| format!(", so this job stays away until {end:.0}"));
            format!("could not schedule its pods{}", until.unwrap_or_default())
        }
        Unavailable::UnsupportedKind(kind) => {
            format!("does not serve {kind}, or the manager cannot list that kind there")
        }
        Unavailable::NoNamespace => format!("does not let the manager use namespace {namespace:?}"),
        Unavailable::PrefilterPending => "is being checked for this job".into(),
        Unavailable::Rejected(rejection) => rejection.reason.to_string(),
        Unavailable::AtMaxReplicas(0) => "is allowed none of this Deployment's pods".into(),
        Unavailable::AtMaxReplicas(max) => format!("has its maximum of {max} of this Deployment's pods"),
        Unavailable::NoQueue(local_queue) => {
            format!("has no LocalQueue {local_queue:?} in namespace {namespace:?}")
        }
        Unavailable::QueueInactive(local_queue) => {
            format!("admits nothing through LocalQueue {local_queue:?}")
        }
        Unavailable::NoNode(reason) => no_node(reason),
        Unavailable::NoFlavor(flavor, reason) => no_flavor(flavor, reason),
        Unavailable::TrialPending => "has not answered the offer of a similar job yet".into(),
        Unavailable::Refused(refusal) => format!("was recently sent a similar job, and {}", refusal.reason),
    }
}

fn no_flavor(flavor: &str, reason: &NoFitReason) -> String {
    match reason {
        NoFitReason::NodeLabel(key) => {
            format!("has no flavor that its selector or affinity on {key:?} allows")
        }
        NoFitReason::Taint(taint) => format!("has taint {:?} on flavor {flavor:?}", taint.key),
        NoFitReason::TooLarge { resource, needed, max: allowed } => {
            let (needed, allowed) = (quantity(resource, *needed), quantity(resource, *allowed));
            format!("allows {allowed} {resource} at most in flavor {flavor:?}, and it needs {needed}")
        }
        NoFitReason::Insufficient { resource, needed, free } => {
            let (needed, free) = (quantity(resource, *needed), quantity(resource, *free));
            format!("has {free} {resource} free in flavor {flavor:?}, and it needs {needed}")
        }
        NoFitReason::Mismatch(why) => {
            format!("has no suitable topology, since {}", nodes::mismatch(flavor, why))
        }
        NoFitReason::Topology(why) => {
            format!("has no domain large enough, since {}", nodes::no_fit(flavor, why))
        }
    }
}
