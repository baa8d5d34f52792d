//! Puts the engine's typed reasons into words. A [`Reason`] has a code for programs, which is Kueue's and never
//! changes, and a message for people.
//!
//! This file has the messages of conditions and events, and [`diagnosis`] has those of `roadstead explain`. A figure
//! that moves should be a word of its own that starts with a digit: see `equal_ignoring_numbers`.

pub mod diagnosis;
pub mod estimates;
pub mod nodes;
pub mod rules;
pub mod totals;
mod workers;

use std::fmt::Display;

use roadstead_api::keys;
use roadstead_api::kueue::AvoidedCluster;
use roadstead_engine::{
    BackfillReservation, BudgetShortfall, DisabledReason, GrowthObstacle, InactiveReason, Limit, Name,
    NoFitReason, PendingReason, Preemption, PreemptionBlocked, PreemptionReason, Runs,
};

use super::resources::quantity;
use super::workload::timestamp;

/// How many flavors or clusters a message lists, before it says how many more there are.
const MAX_LISTED: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    pub reason: &'static str,
    pub message: String,
}

impl Reason {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// What the messages about one pending workload refer to.
pub struct PendingContext<'a> {
    pub namespace: &'a str,
    pub local_queue: &'a str,
    pub cluster_queue: &'a str,
    pub has_job: bool,
    /// True if the Workload is an offer from a manager cluster.
    pub is_offer: bool,
    /// True if the Workload is an offer for which its manager is preempting.
    pub awaits_victims: bool,
    /// True if the Workload asks for pods that a preemptor has taken from its job.
    pub grows_back: bool,
    /// The names of the preemption gates that are not open.
    pub closed_gates: &'a [&'a str],
    pub first_pod_set: &'a str,
    /// The victims of this workload's deferred admission.
    pub victims: &'a [&'a Name],
    pub backfill_reservation: Option<&'a BackfillReservation>,
    pub avoided: &'a [AvoidedCluster],
    /// The budget because of which the workload may use idle capacity only.
    pub spent_budget: Option<BudgetShortfall>,
    /// Returns the quota limit behind the reason that a flavor does not fit.
    pub limit: &'a dyn Fn(&str, &NoFitReason) -> Option<Limit>,
}

/// Returns the reason and message of a pending workload's `QuotaReserved` condition.
pub fn why_pending(why: &PendingReason, pending: &PendingContext) -> Reason {
    let mut reason = pending_reason(why, pending);
    if let Some(reservation) = pending.backfill_reservation {
        let place =
            reservation.cluster().map(|name| format!(" on worker cluster {name:?}")).unwrap_or_default();
        reason.message += &format!(" It has a backfill reservation{place}, so later jobs may not delay it.");
    }
    if let Some(shortfall) = &pending.spent_budget {
        reason.message = format!(
            "{} The job may use idle capacity only. {}",
            rules::budget(shortfall).message,
            reason.message
        );
    }
    reason
}

fn pending_reason(why: &PendingReason, pending: &PendingContext) -> Reason {
    let PendingContext { namespace, local_queue, cluster_queue: queue, .. } = pending;
    match why {
        PendingReason::NoLocalQueue if local_queue.is_empty() && pending.has_job => Reason::new(
            "Misconfigured",
            format!("The job names no queue: give it the label {}.", keys::QUEUE_NAME),
        ),
        PendingReason::NoLocalQueue if local_queue.is_empty() => {
            Reason::new("Misconfigured", "No queue is named: set spec.queueName to a LocalQueue.")
        }
        PendingReason::NoLocalQueue => Reason::new(
            "Misconfigured",
            format!(
                "LocalQueue {local_queue:?} does not exist in namespace {namespace:?}. Waiting for it to be \
                 created."
            ),
        ),
        PendingReason::LocalQueueStopped => {
            Reason::new("Suspended", format!("LocalQueue {local_queue:?} is stopped by its spec.stopPolicy."))
        }
        PendingReason::NoClusterQueue => Reason::new(
            "Misconfigured",
            format!("ClusterQueue {queue:?}, which LocalQueue {local_queue:?} points to, does not exist."),
        ),
        PendingReason::Inactive(cause) => Reason::new(
            "Suspended",
            format!("ClusterQueue {queue:?} is inactive. {}", inactive(cause).message),
        ),
        PendingReason::NamespaceNotSelected => Reason::new(
            "Misconfigured",
            format!(
                "The spec.namespaceSelector of ClusterQueue {queue:?} does not select namespace \
                 {namespace:?}. To select every namespace, set it to {{}}."
            ),
        ),
        PendingReason::CannotGrow(obstacle) => Reason::new("Misconfigured", cannot_grow(obstacle, pending)),
        PendingReason::WrongQueue { queue_runs } => {
            Reason::new("Misconfigured", wrong_queue(*queue_runs, pending))
        }
        PendingReason::Uncovered { pod_set, resource } => Reason::new(
            "NoMatchingFlavor",
            format!(
                "Pod set {pod_set:?} asks for {resource}, for which ClusterQueue {queue:?} has no quota."
            ),
        ),
        PendingReason::Invalid(problem) => {
            Reason::new("Misconfigured", format!("Its pods would be refused: {problem}."))
        }
        PendingReason::NoFlavor { pod_set, flavors, preemption: blocked } => {
            no_flavor(pod_set, flavors, *blocked, pending)
        }
        PendingReason::NoWorker(clusters) => workers::no_worker(clusters, pending),
        PendingReason::BehindHead => Reason::new(
            "WaitingForQuota",
            format!("Waiting behind earlier workloads in ClusterQueue {queue:?}."),
        ),
        PendingReason::Outranked => Reason::new(
            "WaitingForQuota",
            format!(
                "A job of another queue in the cohort of ClusterQueue {queue:?} is ahead for the same quota."
            ),
        ),
        PendingReason::BackfillFor(_) => Reason::new(
            "WaitingForQuota",
            format!(
                "The quota that this job needs in ClusterQueue {queue:?} is reserved for a job that has waited a long \
                 time, and this job is not certain to end before that job starts."
            ),
        ),
        PendingReason::Ineligible(why) => rules::ineligible(why, queue),
        PendingReason::Reserved(reserved) => rules::reserved(reserved),
        PendingReason::Deferred => Reason::new("WaitingForPreemptedWorkloads", waiting_for_victims(pending)),
        PendingReason::PreemptionGated => Reason::new(
            "AdmissionGated",
            format!(
                "The job would fit in ClusterQueue {queue:?} by preempting, but has a closed preemption gate: {}.",
                list(pending.closed_gates.iter().map(|name| format!("{name:?}")), ", ")
            ),
        ),
        PendingReason::AdmissionBlocked => Reason::new(
            "WaitingForPodsReady",
            "Jobs start one at a time (waitForPodsReady.blockAdmission), and another job's pods are not ready yet.",
        ),
    }
}

/// Names the victims that a preemptor waits for. Those in other namespaces are only counted.
fn waiting_for_victims(pending: &PendingContext) -> String {
    let PendingContext { cluster_queue: queue, victims: all, namespace, .. } = pending;
    let is_own = |key: &&&Name| key.split_once('/').is_some_and(|(theirs, _)| theirs == *namespace);
    let mut names: Vec<_> = all.iter().filter(is_own).map(ToString::to_string).collect();
    match all.len() - names.len() {
        _ if all.is_empty() => names.push("the pods in its way".into()),
        0 => {}
        others => names.push(format!("{} in other namespaces", counted(others, "job"))),
    }
    let names = list(names.iter(), ", ");
    format!("Quota is set aside for this job in ClusterQueue {queue:?}. Waiting for {names} to stop.")
}

fn wrong_queue(queue_runs: Runs, pending: &PendingContext) -> String {
    let PendingContext { cluster_queue: queue, has_job, is_offer, .. } = pending;
    let managed_by = format!("spec.managedBy: {}", keys::MULTIKUEUE);
    match queue_runs {
        Runs::OnWorkers if *is_offer => format!(
            "ClusterQueue {queue:?} is a fleet queue, and a copy is never forwarded. Name a local queue in \
             spec.clusters[].localQueues of the manager's FleetPolicy."
        ),
        Runs::OnWorkers if *has_job => format!(
            "ClusterQueue {queue:?} sends jobs to worker clusters, but this job was created without \
             {managed_by}, which cannot be set later. Delete the job and create it again, with no \
             spec.managedBy of its own. A Job keeps that field only on Kubernetes 1.32 or later."
        ),
        Runs::OnWorkers => format!(
            "ClusterQueue {queue:?} sends jobs to worker clusters, but this Workload has no job to send."
        ),
        Runs::Here | Runs::Anywhere => format!(
            "ClusterQueue {queue:?} runs jobs in this cluster, but this job was created with \
             {managed_by}, which cannot be removed. Delete the job and create it again."
        ),
    }
}

fn no_flavor(
    pod_set: &str,
    flavors: &[(Name, NoFitReason)],
    blocked: Option<PreemptionBlocked>,
    pending: &PendingContext,
) -> Reason {
    let queue = pending.cluster_queue;
    let any = |test: fn(&NoFitReason) -> bool| flavors.iter().any(|(_, why)| test(why));
    let (reason, state) = if any(|why| matches!(why, NoFitReason::Insufficient { .. })) {
        ("WaitingForQuota", "is waiting for quota in")
    } else if any(|why| matches!(why, NoFitReason::Topology(_))) {
        ("TopologyPlacementFailed", "does not fit on the nodes of")
    } else if any(|why| matches!(why, NoFitReason::TooLarge { .. })) {
        ("ExceedsMaxQuota", "is too large for")
    } else {
        ("NoMatchingFlavor", "matches no flavor of")
    };
    let details = list(flavors.iter().map(|(flavor, why)| no_fit(pod_set, flavor, why, pending)), "; ");
    let more = blocked.map(|cause| format!(" {}", preemption_blocked(cause, pending))).unwrap_or_default();
    Reason::new(reason, format!("Pod set {pod_set:?} {state} ClusterQueue {queue:?}: {details}.{more}"))
}

fn preemption_blocked(cause: PreemptionBlocked, pending: &PendingContext) -> String {
    match cause {
        PreemptionBlocked::MinRuntimeUntil(end) => {
            format!(
                "A workload that this job could preempt has a minimum runtime or a reservation, until {:.0}.",
                timestamp(end)
            )
        }
        PreemptionBlocked::OutOfRounds => {
            "The quota that this job preempted for went to other jobs. It may preempt again once a workload \
             arrives or ends in its cohort."
                .into()
        }
        PreemptionBlocked::VictimsElsewhere => {
            "The job may preempt only on the worker where it will run, and no single worker would free \
             enough. A FleetPolicy with spec.preemption.victims: AnyCluster lifts that rule."
                .into()
        }
        PreemptionBlocked::Forbidden if pending.awaits_victims => {
            "The manager cluster is preempting other jobs for this one.".into()
        }
        PreemptionBlocked::Forbidden if pending.grows_back => {
            "A job that a preemptor has shrunk does not preempt to grow back.".into()
        }
        PreemptionBlocked::Forbidden => {
            "The job will not preempt for a while, since the API server refused to store its last admission."
                .into()
        }
    }
}

/// Says why a pod set cannot use a flavor. In the text, "it" is the pod set.
fn no_fit(pod_set: &str, flavor: &str, why: &NoFitReason, pending: &PendingContext) -> String {
    let is_first = pod_set == pending.first_pod_set;
    let needs = if is_first { "it needs" } else { "with the pod sets before it, it needs" };
    let limit = match (pending.limit)(flavor, why) {
        None => String::new(),
        Some(Limit::Nominal) => " under the queue's nominalQuota".into(),
        Some(Limit::Borrowing(None)) => " under the queue's borrowingLimit".into(),
        Some(Limit::Borrowing(Some(cohort))) => format!(" under the borrowingLimit of cohort {cohort:?}"),
        Some(Limit::Tree(cohort)) => format!(" for it in cohort {cohort:?}"),
    };
    match why {
        NoFitReason::Taint(taint) => {
            format!("it does not tolerate taint {:?} of flavor {flavor:?}", taint.key)
        }
        NoFitReason::NodeLabel(key) => {
            format!("its node selector or affinity on {key:?} rules out flavor {flavor:?}")
        }
        NoFitReason::TooLarge { resource, needed, max: allowed } => {
            let (needed, allowed) = (quantity(resource, *needed), quantity(resource, *allowed));
            format!("{needs} {needed} {resource}, and flavor {flavor:?} allows {allowed} at most{limit}")
        }
        NoFitReason::Insufficient { resource, needed, free } => {
            let (needed, free) = (quantity(resource, *needed), quantity(resource, *free));
            format!("{needs} {needed} {resource}, and flavor {flavor:?} has {free} free{limit}")
        }
        NoFitReason::Mismatch(mismatch) => nodes::mismatch(flavor, mismatch),
        NoFitReason::Topology(details) => nodes::no_fit(flavor, details),
    }
}

fn cannot_grow(obstacle: &GrowthObstacle, pending: &PendingContext) -> String {
    let PendingContext { local_queue, cluster_queue: queue, .. } = pending;
    match obstacle {
        GrowthObstacle::OtherQueue(own) => format!(
            "LocalQueue {local_queue:?} no longer points to ClusterQueue {own:?}, in which the job runs."
        ),
        GrowthObstacle::FlavorRemoved(flavor) => {
            format!("ClusterQueue {queue:?} no longer has flavor {flavor:?}, in which the job runs.")
        }
        GrowthObstacle::Provisioned(flavor) => format!(
            "The nodes of flavor {flavor:?} are provisioned when a job starts, so the job cannot grow."
        ),
    }
}

/// Returns the reason and message of a victim's `Preempted` condition. `preemptor` describes that job to people.
pub fn preempted(preemption: &Preemption, preemptor: &str) -> Reason {
    let (queue, rule) = (&preemption.queue, &preemption.preemptor);
    let by_rule = match preemption.reason {
        PreemptionReason::AdvanceReservation | PreemptionReason::Maintenance => {
            Some(format!("Reservation {rule:?}"))
        }
        PreemptionReason::BudgetSpent => Some(format!("Budget {rule:?}")),
        _ => None,
    };
    let preemptor = by_rule.as_deref().unwrap_or(preemptor);
    let (reason, why) = match preemption.reason {
        PreemptionReason::AdvanceReservation => ("Reservation", "which needs what the job uses".into()),
        PreemptionReason::Maintenance => {
            ("Maintenance", "for the maintenance of the job's worker cluster".into())
        }
        PreemptionReason::BudgetSpent => ("BudgetSpent", "which is spent".into()),
        PreemptionReason::InClusterQueue => {
            ("InClusterQueue", format!("which comes before it in ClusterQueue {queue:?}"))
        }
        PreemptionReason::Reclaim => {
            ("InCohortReclamation", format!("for which ClusterQueue {queue:?} takes back borrowed quota"))
        }
        PreemptionReason::WhileBorrowing => (
            "InCohortReclaimWhileBorrowing",
            format!("which has the higher priority for the quota that ClusterQueue {queue:?} also borrows"),
        ),
        PreemptionReason::Opportunistic => {
            ("Opportunistic", format!("since ClusterQueue {queue:?} needs the quota that was idle"))
        }
        PreemptionReason::FairShare => (
            "InCohortFairSharing",
            format!("since ClusterQueue {queue:?} has the smaller share of the cohort"),
        ),
    };
    if preemption.shrinks_to.is_empty() {
        return Reason::new(reason, format!("Preempted by {preemptor}, {why}."));
    }
    let left = |(pod_set, count): (&Name, &u32)| {
        format!("Pod set {pod_set:?} keeps {}.", counted(*count as usize, "pod"))
    };
    Reason::new(
        reason,
        format!("Shrunk by {preemptor}, {why}. {}", list(preemption.shrinks_to.iter().map(left), " ")),
    )
}

pub fn no_such_queue(name: &str) -> Reason {
    Reason::new("ClusterQueueDoesNotExist", format!("ClusterQueue {name:?} does not exist."))
}

/// Returns the reason and message of an inactive ClusterQueue's `Active` condition. "It" is the ClusterQueue.
pub fn inactive(cause: &InactiveReason) -> Reason {
    let quoted = |names: &[Name]| list(names.iter().map(|name| format!("{name:?}")), ", ");
    match cause {
        InactiveReason::Disabled(DisabledReason::Stopped) => {
            Reason::new("Stopped", "It is stopped by its spec.stopPolicy.")
        }
        InactiveReason::Disabled(DisabledReason::Terminating) => {
            Reason::new("Terminating", "It is being deleted, once no workload has quota reserved in it.")
        }
        InactiveReason::Disabled(DisabledReason::Invalid(problems)) => {
            Reason::new("InvalidSpec", format!("Its spec is invalid: {problems}."))
        }
        InactiveReason::CohortCycle(cohort) => Reason::new(
            "CohortCycle",
            format!("Cohort {cohort:?} is its own ancestor: correct a spec.parentName."),
        ),
        InactiveReason::FlavorsNotFound(names) => {
            Reason::new("FlavorNotFound", format!("Missing ResourceFlavor: {}.", quoted(names)))
        }
        InactiveReason::TopologiesNotFound(names) => {
            Reason::new("TopologyNotFound", format!("Missing Topology: {}.", quoted(names)))
        }
        InactiveReason::ChecksNotFound(names) => {
            Reason::new("AdmissionCheckNotFound", format!("Missing AdmissionCheck: {}.", quoted(names)))
        }
        InactiveReason::ChecksInactive(names) => {
            Reason::new("AdmissionCheckInactive", format!("Inactive AdmissionCheck: {}.", quoted(names)))
        }
        InactiveReason::SeveralFleets(names) => Reason::new(
            "MultipleMultiKueueAdmissionChecks",
            format!("Only one AdmissionCheck may send jobs to workers: keep one of {}.", quoted(names)),
        ),
        InactiveReason::FleetWithProvisioning(check) => Reason::new(
            "MultiKueueWithProvisioningRequest",
            format!(
                "Its jobs run on worker clusters: move AdmissionCheck {check:?} to the workers' own queues."
            ),
        ),
        InactiveReason::FleetOnSomeFlavors(check) => Reason::new(
            "MultiKueueAdmissionCheckAppliedPerFlavor",
            format!(
                "AdmissionCheck {check:?} sends jobs to workers, so it must apply to every flavor: remove its \
                 onFlavors."
            ),
        ),
    }
}

pub fn list(items: impl ExactSizeIterator<Item = impl Display>, separator: &str) -> String {
    let more =
        items.len().checked_sub(MAX_LISTED).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    items.take(MAX_LISTED).map(|item| item.to_string()).chain(more).collect::<Vec<_>>().join(separator)
}

/// Returns a count with its noun, such as `1 job` or `2 jobs`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Shortens text from a user or another cluster, so that it fits inside one of our messages.
pub fn excerpt(text: &str) -> String {
    truncate(text.trim_end_matches('.'), 400)
}

/// Returns at most `limit` bytes of a text, with an ellipsis if there was more.
pub fn truncate(text: &str, limit: usize) -> String {
    let end = text.floor_char_boundary(limit);
    format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" })
}

/// True if two messages differ at most in words that start with a digit. A change of figures is not worth a write.
pub fn equal_ignoring_numbers(one: &str, other: &str) -> bool {
    let wording = |text| {
        str::split_whitespace(text).filter(|word: &&str| !word.starts_with(|c: char| c.is_ascii_digit()))
    };
    wording(one).eq(wording(other))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn insufficient(flavor: &str, resource: &str, free: i128) -> String {
        let reason = NoFitReason::Insufficient { resource: resource.into(), needed: 4000, free };
        let why = PendingReason::NoFlavor {
            pod_set: "main".into(),
            flavors: vec![(flavor.into(), reason)],
            preemption: None,
        };
        why_pending(
            &why,
            &PendingContext {
                first_pod_set: "main",
                namespace: "team",
                local_queue: "lq",
                cluster_queue: "cq",
                has_job: true,
                is_offer: false,
                awaits_victims: false,
                grows_back: false,
                closed_gates: &[],
                victims: &[],
                backfill_reservation: None,
                avoided: &[],
                spent_budget: None,
                limit: &|_, _| None,
            },
        )
        .message
    }

    #[test]
    fn only_a_change_of_cause_counts_as_a_new_message() {
        let first = insufficient("4xl", "cpu", 1500);
        assert!(first.ends_with(r#""cq": it needs 4 cpu, and flavor "4xl" has 1500m free."#), "{first}");
        assert!(equal_ignoring_numbers(&first, &insufficient("4xl", "cpu", 0)));
        assert!(!equal_ignoring_numbers(&first, &insufficient("8xl", "cpu", 1500)));
        assert!(!equal_ignoring_numbers(&first, &insufficient("4xl", "memory", 1500)));
    }

    #[test]
    fn long_lists_and_texts_are_cut() {
        assert_eq!(list(0..10, ","), "0,1,2,3,4,5,6,7,and 2 more");
        assert_eq!(excerpt(&"é".repeat(300)).chars().count(), 201);
    }
}
