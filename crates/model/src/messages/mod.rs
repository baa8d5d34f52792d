//! The engine's reasons, put into words. The reason is for programs and is Kueue's; the message is for
//! people.

pub mod diagnosis;
pub mod estimates;
pub mod nodes;
pub mod totals;
mod workers;

use std::fmt::Display;

use roadstead_api::keys;
use roadstead_api::kueue::AvoidedCluster;
use roadstead_engine::{
    Booking, Grounds, Halt, Inactive, Limit, Misfit, Name, Preemption, Restraint, Runs, Why,
};

use super::resources::quantity;
use super::workload::timestamp;

/// How many flavors or clusters a message lists, before it says how many more there are.
const LISTED: usize = 8;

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

/// What a message about a waiting workload refers to.
pub struct PendingWorkload<'a> {
    pub namespace: &'a str,
    pub local_queue: &'a str,
    pub cluster_queue: &'a str,
    pub has_job: bool,
    /// It comes from a manager.
    pub is_offer: bool,
    /// It is an offer, for which its manager is making room.
    pub awaits_victims: bool,
    /// The names of its preemption gates that are not open.
    pub closed_gates: &'a [&'a str],
    /// The name of its first pod set.
    pub first_pod_set: &'a str,
    /// The workloads whose quota is held for it.
    pub awaited: &'a [&'a Name],
    pub booking: Option<&'a Booking>,
    pub avoided: &'a [AvoidedCluster],
    /// The limit behind a flavor's misfit.
    pub limit: &'a dyn Fn(&str, &Misfit) -> Option<Limit>,
}

pub fn waiting(why: &Why, waiter: &PendingWorkload) -> Reason {
    let mut words = obstacle(why, waiter);
    if let Some(booking) = waiter.booking {
        let place = booking.cluster().map(|it| format!(" on worker cluster {it:?}")).unwrap_or_default();
        words.message += &format!(" It has a reservation{place}, which later jobs may not delay.");
    }
    words
}

fn obstacle(why: &Why, waiter: &PendingWorkload) -> Reason {
    let PendingWorkload { namespace, local_queue, cluster_queue: queue, .. } = waiter;
    match why {
        Why::NoLocalQueue if local_queue.is_empty() && waiter.has_job => Reason::new(
            "Misconfigured",
            format!("Its job names no queue: give it the label {}.", keys::QUEUE_NAME),
        ),
        Why::NoLocalQueue if local_queue.is_empty() => {
            Reason::new("Misconfigured", "No queue is named: set spec.queueName to a LocalQueue.")
        }
        Why::NoLocalQueue => Reason::new(
            "Misconfigured",
            format!(
                "LocalQueue {local_queue:?} does not exist in namespace {namespace:?}. Waiting for it to be \
                 created."
            ),
        ),
        Why::LocalQueueStopped => {
            Reason::new("Suspended", format!("LocalQueue {local_queue:?} is stopped by its spec.stopPolicy."))
        }
        Why::NoClusterQueue => Reason::new(
            "Misconfigured",
            format!("ClusterQueue {queue:?}, which LocalQueue {local_queue:?} feeds, does not exist."),
        ),
        Why::Inactive(cause) => Reason::new(
            "Suspended",
            format!("ClusterQueue {queue:?} is inactive. {}", inactive(cause).message),
        ),
        Why::NamespaceNotSelected => Reason::new(
            "Misconfigured",
            format!(
                "The spec.namespaceSelector of ClusterQueue {queue:?} does not select namespace \
                 {namespace:?}. To select every namespace, set it to {{}}."
            ),
        ),
        Why::WrongQueue { queue_runs } => Reason::new("Misconfigured", wrong_queue(*queue_runs, waiter)),
        Why::Uncovered { pod_set, resource } => Reason::new(
            "NoMatchingFlavor",
            format!(
                "Pod set {pod_set:?} asks for {resource}, for which ClusterQueue {queue:?} has no quota."
            ),
        ),
        Why::Flawed(flaw) => Reason::new("Misconfigured", format!("Its pods would be refused: {flaw}.")),
        Why::NoFlavor { pod_set, flavors, restraint } => no_flavor(pod_set, flavors, *restraint, waiter),
        Why::NoWorker(clusters) => workers::none_can_take_it(clusters, waiter),
        Why::Behind => Reason::new(
            "WaitingForQuota",
            format!("Waiting behind earlier workloads in ClusterQueue {queue:?}."),
        ),
        Why::Outranked => Reason::new(
            "WaitingForQuota",
            format!("Another queue in the cohort of ClusterQueue {queue:?} is ahead for the same quota."),
        ),
        Why::KeptFor(_) => Reason::new(
            "WaitingForQuota",
            format!(
                "What it needs in ClusterQueue {queue:?} is reserved for a job that has waited long, and it \
                 is not sure to end before that one starts."
            ),
        ),
        Why::Held => Reason::new("WaitingForPreemptedWorkloads", held(waiter)),
        Why::PreemptionGated => Reason::new(
            "AdmissionGated",
            format!(
                "It would fit in ClusterQueue {queue:?} by preempting, but has a closed preemption gate: {}.",
                list(waiter.closed_gates.iter().map(|name| format!("{name:?}")), ", ")
            ),
        ),
        Why::OthersStarting => Reason::new(
            "WaitingForPodsReady",
            "Jobs start one at a time (waitForPodsReady.blockAdmission), and another's pods are not ready yet.",
        ),
    }
}

/// Jobs of other namespaces are not named.
fn held(PendingWorkload { cluster_queue: queue, awaited, namespace, .. }: &PendingWorkload) -> String {
    let own =
        awaited.iter().filter(|name| name.split_once('/').is_some_and(|(theirs, _)| theirs == *namespace));
    let mut whom: Vec<_> = own.map(ToString::to_string).collect();
    match awaited.len() - whom.len() {
        _ if awaited.is_empty() => whom.push("the pods in its way".into()),
        0 => {}
        others => whom.push(format!("{} elsewhere", counted(others, "job"))),
    }
    format!(
        "Quota is held for it in ClusterQueue {queue:?}. Waiting for {} to stop.",
        list(whom.iter(), ", ")
    )
}

fn wrong_queue(
    queue_runs: Runs,
    PendingWorkload { cluster_queue: queue, has_job, is_offer, .. }: &PendingWorkload,
) -> String {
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
    flavors: &[(Name, Misfit)],
    restraint: Option<Restraint>,
    waiter: &PendingWorkload,
) -> Reason {
    let queue = waiter.cluster_queue;
    let needs = if pod_set == waiter.first_pod_set { "it needs" } else { "with those before it, it needs" };
    let any = |test: fn(&Misfit) -> bool| flavors.iter().any(|(_, misfit)| test(misfit));
    let (reason, verdict) = if any(|misfit| matches!(misfit, Misfit::Short { .. })) {
        ("WaitingForQuota", "is waiting for quota in")
    } else if any(|misfit| matches!(misfit, Misfit::Cramped(_))) {
        ("TopologyPlacementFailed", "has no room on the nodes of")
    } else if any(|misfit| matches!(misfit, Misfit::TooLarge { .. })) {
        ("ExceedsMaxQuota", "is too large for")
    } else {
        ("NoMatchingFlavor", "matches no flavor of")
    };
    let details = list(flavors.iter().map(|(flavor, it)| misfit(flavor, it, needs, waiter)), "; ");
    let more = restraint.map(|it| format!(" {}", restrained(it, waiter))).unwrap_or_default();
    Reason::new(reason, format!("Pod set {pod_set:?} {verdict} ClusterQueue {queue:?}: {details}.{more}"))
}

fn restrained(restraint: Restraint, waiter: &PendingWorkload) -> String {
    match restraint {
        Restraint::ShieldedUntil(end) => {
            format!("A workload that it could preempt has a minimum runtime, until {:.0}.", timestamp(end))
        }
        Restraint::OutOfRounds => {
            "It has lost the quota that it preempted for, and preempts again once a workload arrives or ends \
             in its cohort."
                .into()
        }
        Restraint::OneCluster => {
            "It preempts only on the worker where it will run, and the jobs on no single one would free \
             enough. A FleetPolicy with spec.preemption.victims: AnyCluster lifts that rule."
                .into()
        }
        Restraint::Forbidden if waiter.awaits_victims => "Its manager is making room for it.".into(),
        Restraint::Forbidden => {
            "It preempts nobody for a while, since the API server refused to store its last admission.".into()
        }
    }
}

fn misfit(flavor: &str, misfit: &Misfit, needs: &str, waiter: &PendingWorkload) -> String {
    let limit = match (waiter.limit)(flavor, misfit) {
        None => String::new(),
        Some(Limit::Nominal) => " under the queue's nominalQuota".into(),
        Some(Limit::Borrowing(None)) => " under the queue's borrowingLimit".into(),
        Some(Limit::Borrowing(Some(cohort))) => format!(" under the borrowingLimit of cohort {cohort:?}"),
        Some(Limit::Tree(cohort)) => format!(" for it in cohort {cohort:?}"),
    };
    match misfit {
        Misfit::Taint(taint) => format!("it does not tolerate taint {:?} of flavor {flavor:?}", taint.key),
        Misfit::NodeLabel(key) => {
            format!("its node selector or affinity on {key:?} rules out flavor {flavor:?}")
        }
        Misfit::TooLarge { resource, needed, most } => {
            let (needed, most) = (quantity(resource, *needed), quantity(resource, *most));
            format!("{needs} {needed} {resource}, and flavor {flavor:?} allows {most} at most{limit}")
        }
        Misfit::Short { resource, needed, free } => {
            let (needed, free) = (quantity(resource, *needed), quantity(resource, *free));
            format!("{needs} {needed} {resource}, and flavor {flavor:?} has {free} free{limit}")
        }
        Misfit::Mismatch(it) => nodes::mismatch(flavor, it),
        Misfit::Cramped(it) => nodes::cramped(flavor, it),
    }
}

/// What a victim is told. The `preemptor` is described for people.
pub fn preempted(Preemption { queue, grounds, .. }: &Preemption, preemptor: &str) -> Reason {
    let (reason, why) = match grounds {
        Grounds::SameQueue => ("InClusterQueue", format!("which comes before it in ClusterQueue {queue:?}")),
        Grounds::Reclaim => {
            ("InCohortReclamation", format!("for which ClusterQueue {queue:?} takes back borrowed quota"))
        }
        Grounds::WhileBorrowing => (
            "InCohortReclaimWhileBorrowing",
            format!("which has the higher priority for the quota that ClusterQueue {queue:?} also borrows"),
        ),
        Grounds::Opportunistic => {
            ("Opportunistic", format!("since ClusterQueue {queue:?} has a use for what was idle"))
        }
        Grounds::FairShare => (
            "InCohortFairSharing",
            format!("since ClusterQueue {queue:?} has the smaller share of the cohort"),
        ),
    };
    Reason::new(reason, format!("Preempted by {preemptor}, {why}."))
}

pub fn no_such_queue(name: &str) -> Reason {
    Reason::new("ClusterQueueDoesNotExist", format!("ClusterQueue {name:?} does not exist."))
}

pub fn inactive(cause: &Inactive) -> Reason {
    let quoted = |names: &[Name]| list(names.iter().map(|name| format!("{name:?}")), ", ");
    match cause {
        Inactive::Halted(Halt::Stopped) => Reason::new("Stopped", "It is stopped by its spec.stopPolicy."),
        Inactive::Halted(Halt::Terminating) => {
            Reason::new("Terminating", "It is being deleted, and goes once no workload holds its quota.")
        }
        Inactive::Halted(Halt::Invalid(problems)) => {
            Reason::new("InvalidSpec", format!("Its spec is invalid: {problems}."))
        }
        Inactive::CohortCycle(cohort) => Reason::new(
            "CohortCycle",
            format!("Cohort {cohort:?} is its own ancestor: correct a spec.parentName."),
        ),
        Inactive::FlavorsNotFound(names) => {
            Reason::new("FlavorNotFound", format!("Missing ResourceFlavor: {}.", quoted(names)))
        }
        Inactive::TopologiesNotFound(names) => {
            Reason::new("TopologyNotFound", format!("Missing Topology: {}.", quoted(names)))
        }
        Inactive::ChecksNotFound(names) => {
            Reason::new("AdmissionCheckNotFound", format!("Missing AdmissionCheck: {}.", quoted(names)))
        }
        Inactive::ChecksInactive(names) => {
            Reason::new("AdmissionCheckInactive", format!("Inactive AdmissionCheck: {}.", quoted(names)))
        }
        Inactive::SeveralFleets(names) => Reason::new(
            "MultipleMultiKueueAdmissionChecks",
            format!("Only one check may send jobs to workers: keep one of {}.", quoted(names)),
        ),
        Inactive::FleetWithProvisioning(check) => Reason::new(
            "MultiKueueWithProvisioningRequest",
            format!(
                "Its jobs run on workers, so nodes are made there: move check {check:?} to their queues."
            ),
        ),
        Inactive::FleetOnSomeFlavors(check) => Reason::new(
            "MultiKueueAdmissionCheckAppliedPerFlavor",
            format!(
                "Check {check:?} sends jobs to workers, so it must apply to every flavor: remove its \
                 onFlavors."
            ),
        ),
    }
}

pub fn list(items: impl ExactSizeIterator<Item = impl Display>, separator: &str) -> String {
    let more =
        items.len().checked_sub(LISTED).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    items.take(LISTED).map(|item| item.to_string()).chain(more).collect::<Vec<_>>().join(separator)
}

/// Such as `1 job` or `2 jobs`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Text that a user or another cluster supplied, cut to fit inside one of our messages.
pub fn excerpt(text: &str) -> String {
    cut(text.trim_end_matches('.'), 400)
}

/// No more than so many bytes of a text, with a mark if there was more.
pub fn cut(text: &str, limit: usize) -> String {
    let end = text.floor_char_boundary(limit);
    format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" })
}

/// Whether two messages differ in their figures at most. A moving figure is not worth a write.
pub fn same_but_for_figures(one: &str, other: &str) -> bool {
    let wording = |text| {
        str::split_whitespace(text).filter(|word: &&str| !word.starts_with(|c: char| c.is_ascii_digit()))
    };
    wording(one).eq(wording(other))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn short_of(flavor: &str, resource: &str, free: i128) -> String {
        let misfit = Misfit::Short { resource: resource.into(), needed: 4000, free };
        let why =
            Why::NoFlavor { pod_set: "main".into(), flavors: vec![(flavor.into(), misfit)], restraint: None };
        waiting(
            &why,
            &PendingWorkload {
                first_pod_set: "main",
                namespace: "team",
                local_queue: "lq",
                cluster_queue: "cq",
                has_job: true,
                is_offer: false,
                awaits_victims: false,
                closed_gates: &[],
                awaited: &[],
                booking: None,
                avoided: &[],
                limit: &|_, _| None,
            },
        )
        .message
    }

    #[test]
    fn only_a_change_of_cause_counts_as_a_new_message() {
        let first = short_of("4xl", "cpu", 1500);
        assert!(first.ends_with(r#""cq": it needs 4 cpu, and flavor "4xl" has 1500m free."#), "{first}");
        assert!(same_but_for_figures(&first, &short_of("4xl", "cpu", 0)));
        assert!(!same_but_for_figures(&first, &short_of("8xl", "cpu", 1500)));
        assert!(!same_but_for_figures(&first, &short_of("4xl", "memory", 1500)));
    }

    #[test]
    fn long_lists_and_texts_are_cut() {
        assert_eq!(list(0..10, ","), "0,1,2,3,4,5,6,7,and 2 more");
        assert_eq!(excerpt(&"é".repeat(300)).chars().count(), 201);
    }
}
