//! The text of `roadstead explain`: why a job does not preempt, and what would let it start.
//!
//! No message here names another job, since the reader may have no access to that job's namespace.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_engine::{
    Amount, BackfillReservation, Competitor, Diagnosis, DisabledReason, FlavorAttempt, InactiveReason,
    NoFitReason, PendingReason, Preemptibility, Unavailable,
};

use super::{PendingContext, counted, no_fit, nodes, preemption_blocked, rules, workers};
use crate::resources::quantity;
use crate::workload::timestamp;

/// The engine's diagnosis of one pending workload, with what is needed to put it into words.
pub struct Explainer<'a> {
    pub why: &'a PendingReason,
    pub diagnosis: &'a Diagnosis,
    pub pending: &'a PendingContext<'a>,
    pub priority: i32,
    pub fair_sharing: bool,
}

impl Explainer<'_> {
    /// Says whether a pod set fits a flavor, and if not, why.
    pub fn flavor(&self, attempt: &FlavorAttempt) -> String {
        let describe = |reason| no_fit(&attempt.pod_set, &attempt.flavor, reason, self.pending);
        let reasons: Vec<_> = attempt.reasons.iter().map(describe).collect();
        if reasons.is_empty() { "there is enough quota".into() } else { reasons.join("; ") }
    }

    /// Says whether a worker cluster could take the job, and if not, why.
    pub fn cluster(&self, name: &str, cause: Option<&Unavailable>) -> String {
        cause.map_or("could take the job".into(), |cause| workers::unavailable(name, cause, self.pending))
    }

    /// Says why the job does not preempt the jobs that use the quota it needs, with one line for each reason.
    pub fn preemption(&self) -> Vec<String> {
        if matches!(self.why, PendingReason::Deferred | PendingReason::Ineligible(_)) {
            return Vec::new();
        }
        let all = || self.diagnosis.competitors.iter().map(|competitor| competitor.preemptibility);
        // Jobs within their minimum runtime share one line, which gives the earliest end.
        let has_min_runtime =
            |protection: &Preemptibility| matches!(protection, Preemptibility::MinRuntimeUntil(_));
        let earliest = all().filter(has_min_runtime).min();
        let mut counts = BTreeMap::<Preemptibility, usize>::new();
        for protection in all() {
            let shown = earliest.filter(|_| has_min_runtime(&protection)).unwrap_or(protection);
            *counts.entry(shown).or_default() += 1;
        }
        let line =
            |(protection, count)| format!("{}: {}", counted(count, "job"), self.protection(protection));
        counts.into_iter().map(line).collect()
    }

    /// Says what keeps some jobs from being preempted. The text follows their count, as in "3 jobs: ".
    fn protection(&self, protection: Preemptibility) -> String {
        let queue = self.pending.cluster_queue;
        match protection {
            Preemptibility::Evicted => "stopping already.".into(),
            Preemptibility::SameQueue => {
                format!("in the same ClusterQueue {queue:?}, whose preemption.withinClusterQueue is Never.")
            }
            Preemptibility::Regular => {
                "in regular ClusterQueues, which an opportunistic job never preempts.".into()
            }
            Preemptibility::WithinQuota => "in other ClusterQueues, within their own quota.".into(),
            Preemptibility::NotReclaimed => {
                format!("borrowing, but preemption.reclaimWithinCohort of ClusterQueue {queue:?} is Never.")
            }
            Preemptibility::PriorityTooHigh => {
                format!("too high in priority for this job, which has priority {}.", self.priority)
            }
            Preemptibility::MinRuntimeUntil(end) => {
                format!(
                    "protected by a minimum runtime or a reservation. The earliest ends at {:.0}.",
                    timestamp(end)
                )
            }
            Preemptibility::Unreachable => {
                "on an unreachable worker cluster, or in an inactive ClusterQueue.".into()
            }
            Preemptibility::Preemptible => format!("could be preempted. {}", self.why_not_preempted()),
        }
    }

    fn why_not_preempted(&self) -> String {
        let Diagnosis { must_borrow, preempts_while_borrowing, .. } = *self.diagnosis;
        let queue = self.pending.cluster_queue;
        let is_candidate = |other: &Competitor| {
            other.preemptibility == Preemptibility::Preemptible && *other.queue != *queue
        };
        let in_other_queues = self.diagnosis.competitors.iter().any(is_candidate);
        let text = match self.why {
            PendingReason::NoFlavor { preemption: Some(cause), .. } => {
                return preemption_blocked(*cause, self.pending);
            }
            PendingReason::NoFlavor { .. } | PendingReason::NoWorker(_) if must_borrow => &format!(
                "But this job needs to borrow, and ClusterQueue {queue:?} may not preempt while borrowing \
                 (preemption.borrowWithinCohort is Never)."
            ),
            PendingReason::PreemptionGated => "But this job has a closed preemption gate.",
            PendingReason::NoWorker(_) => {
                "But preempting them would not free enough on any one worker cluster."
            }
            PendingReason::NoFlavor { flavors, .. }
                if flavors.iter().any(|(_, why)| matches!(why, NoFitReason::Topology(_))) =>
            {
                "But this job's pods would still not fit on the nodes."
            }
            PendingReason::NoFlavor { .. } if in_other_queues && self.fair_sharing => {
                "But preempting them would free too little, or leave this job's ClusterQueue with the larger fair share."
            }
            PendingReason::NoFlavor { .. } if in_other_queues && !preempts_while_borrowing => {
                "But this job would still not fit within its ClusterQueue's own quota."
            }
            PendingReason::NoFlavor { .. } if in_other_queues => {
                "But the jobs that preemption.borrowWithinCohort allows as victims would free too little."
            }
            PendingReason::NoFlavor { .. } => "But preempting them would free too little.",
            _ => "But this job preempts only when it reaches the front of the queue.",
        };
        text.into()
    }

    /// Says what would give the job enough quota and capacity. A further need starts with "And", and another way to
    /// meet the same need starts with "Or".
    pub fn remedies(&self) -> Vec<String> {
        let for_flavors = self.diagnosis.last_unmet_choices().map(|attempts| self.flavor_remedies(attempts));
        let needs = for_flavors.chain([self.worker_remedies()]);
        let mut remedies = Vec::new();
        for (index, remedy) in needs.flat_map(|ways| ways.into_iter().enumerate()) {
            remedies.push(match index {
                _ if remedies.is_empty() => capitalised(&remedy),
                0 => format!("And {remedy}"),
                _ => format!("Or {remedy}"),
            });
        }
        remedies.extend(self.priority_remedy());
        if !self.diagnosis.set_aside_for.is_empty() {
            let others = counted(self.diagnosis.set_aside_for.len(), "other job");
            remedies.push(format!("Some of that quota is set aside for {others}, which will get it first."));
        }
        remedies
    }

    /// Advises waiting for the flavors that need no change, unless the job can never fit. If every flavor needs a
    /// change, names the changes.
    fn flavor_remedies(&self, attempts: &[FlavorAttempt]) -> Vec<String> {
        let changes = |attempt: &FlavorAttempt| {
            Vec::from_iter(attempt.reasons.iter().filter_map(|reason| change_for(reason, &attempt.flavor)))
        };
        let only_busy: Vec<_> = attempts.iter().filter(|attempt| changes(attempt).is_empty()).collect();
        if only_busy.is_empty() {
            return attempts.iter().map(|attempt| format!("{}.", changes(attempt).join("; and "))).collect();
        }
        only_busy.into_iter().filter(|_| !self.diagnosis.never_fits).map(wait_for_flavor).collect()
    }

    /// Returns remedies only if every worker is unavailable. Transient causes are preferred, as the easier to end.
    fn worker_remedies(&self) -> Vec<String> {
        let causes = self.diagnosis.clusters.iter().map(|(name, cause)| Some((name, cause.as_ref()?)));
        let mut causes = causes.collect::<Option<Vec<_>>>().unwrap_or_default();

        if causes.iter().any(|(_, cause)| cause.is_transient()) {
            causes.retain(|(_, cause)| cause.is_transient() && !self.diagnosis.never_fits);
        }
        causes.into_iter().map(|(name, cause)| self.worker_remedy(name, cause)).collect()
    }

    fn worker_remedy(&self, name: &str, cause: &Unavailable) -> String {
        let namespace = self.pending.namespace;
        let cluster = format!("cluster {name:?}");
        let ask = |action: String| format!("ask an administrator to {action}.");
        match cause {
            Unavailable::NotInFleet(_) => {
                ask(format!("make the FleetPolicy's clusterSelector match {cluster}"))
            }
            Unavailable::NotSelected(_) => {
                let (selector, label) = (keys::CLUSTER_SELECTOR, keys::CLUSTER_NAME);
                format!(
                    "change the job's annotation {selector} to match {cluster}, as \"{label}={name}\" does."
                )
            }
            Unavailable::Tainted(taint) => {
                format!(
                    "add {:?} to the job's annotation {}, to use {cluster}.",
                    taint.key,
                    keys::CLUSTER_TOLERATIONS
                )
            }
            Unavailable::RunsElsewhere => {
                format!("lower the job's size, since it cannot grow onto {cluster}.")
            }
            Unavailable::Cordoned => ask(format!("run `roadstead uncordon {name}`")),
            Unavailable::Maintenance => format!(
                "wait until the maintenance of {cluster} is over. `roadstead reservations` says when."
            ),
            Unavailable::NotReserved => {
                format!("remove the job's label {}, to use {cluster}.", keys::RESERVATION)
            }
            Unavailable::Disconnected | Unavailable::CannotFence => {
                format!("wait until {cluster} is usable again. `roadstead clusters` says what is wrong.")
            }
            Unavailable::Avoided => format!("create the job again, so that {cluster} is tried again."),
            Unavailable::UnsupportedKind(kind) => {
                ask(format!("install {kind} on {cluster}, and let the manager use it"))
            }
            Unavailable::NoNamespace => ask(format!("join {cluster} with namespace {namespace:?} too")),
            Unavailable::PrefilterPending => {
                "wait until the worker clusters have been checked for this job.".into()
            }
            Unavailable::Rejected(rejection) => format!(
                "fix this cause, or ask an administrator to fix it: {cluster} {}. The cluster is then checked again.",
                rejection.reason.trim_end_matches('.')
            ),
            Unavailable::AtMaxReplicas(_) => {
                ask(format!("allow {cluster} more pods in the FleetPolicy's spec.replicas"))
            }
            Unavailable::NoQueue(queue) | Unavailable::QueueInactive(queue) => {
                ask(format!("give {cluster} an active LocalQueue {queue:?} in namespace {namespace:?}"))
            }
            Unavailable::NoNode(_) => format!("change the job's pods to suit the nodes of {cluster}."),
            Unavailable::NoFlavor(_, NoFitReason::Insufficient { resource, needed, free }) => {
                let missing = quantity(resource, needed - free);
                format!("wait until jobs on {cluster} free {missing} more {resource}.")
            }
            Unavailable::NoFlavor(flavor, reason) => {
                format!("for {cluster}, {}.", change_for(reason, flavor).unwrap_or_default())
            }
            Unavailable::TrialPending | Unavailable::Refused(_) => {
                format!("wait until {cluster} is tried again.")
            }
        }
    }

    /// Names the lowest priority at which the job could free enough in some flavor by preempting in its own queue.
    fn priority_remedy(&self) -> Option<String> {
        let [attempts] = self.diagnosis.last_unmet_choices().collect::<Vec<_>>()[..] else { return None };
        let least = attempts.iter().filter_map(|attempt| self.priority_to_beat(attempt)).min()?;
        let would_help = least >= self.priority && !self.diagnosis.must_borrow;
        would_help.then(|| {
            format!("With a priority above {least}, this job could preempt others in its ClusterQueue.")
        })
    }

    /// Returns the highest priority among the victims that the job would need in this flavor, lowest taken first.
    fn priority_to_beat(&self, attempt: &FlavorAttempt) -> Option<i32> {
        let depends_on_priority = [Preemptibility::PriorityTooHigh, Preemptibility::Preemptible];
        let is_candidate = |other: &&Competitor| {
            *other.queue == *self.pending.cluster_queue && depends_on_priority.contains(&other.preemptibility)
        };
        let mut candidates: Vec<_> = self.diagnosis.competitors.iter().filter(is_candidate).collect();
        candidates.sort_by_key(|candidate| candidate.priority);
        let last_victim = |reason: &NoFitReason| {
            let NoFitReason::Insufficient { resource, needed, free } = reason else { return None };
            let mut missing: Amount = needed - free;
            candidates.iter().find_map(|candidate| {
                let in_flavor = candidate.resources.iter().filter(|used| used.flavor == attempt.flavor);
                let freed = in_flavor.filter(|used| used.resource == *resource).map(|used| used.amount);
                missing -= freed.sum::<Amount>();
                (missing <= 0).then_some(candidate.priority)
            })
        };
        attempt.reasons.iter().map(last_victim).collect::<Option<Vec<_>>>()?.into_iter().max()
    }
}

fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// Says how much other jobs have to free in a flavor.
fn wait_for_flavor(attempt: &FlavorAttempt) -> String {
    let quota = attempt.reasons.iter().filter_map(|reason| {
        let NoFitReason::Insufficient { resource, needed, free } = reason else { return None };
        let whose = match attempt.own_shortfall.iter().find(|(name, _)| name == resource) {
            None => String::new(),
            Some((_, own)) if *own >= needed - free => " in this job's ClusterQueue".into(),
            Some((_, own)) => format!(" ({} of it in this job's ClusterQueue)", quantity(resource, *own)),
        };
        Some(format!("{} more {resource}{whose}", quantity(resource, needed - free)))
    });
    let capacity = attempt.reasons.iter().find_map(|reason| match reason {
        NoFitReason::Topology(no_fit) => Some(nodes::missing_capacity(no_fit)),
        _ => None,
    });
    let (users, otherwise) = match capacity {
        Some(_) => ("jobs and other pods on the nodes", ""),
        None => ("jobs", ", or ask an administrator for that much more quota"),
    };
    let missing = quota.chain(capacity).collect::<Vec<_>>().join(" and ");
    format!("wait until {users} of flavor {:?} free {missing}{otherwise}.", attempt.flavor)
}

/// Names the change that would let a pod set use a flavor. Returns `None` if waiting is enough.
fn change_for(reason: &NoFitReason, flavor: &str) -> Option<String> {
    Some(match reason {
        NoFitReason::Taint(taint) => {
            format!("make the pods tolerate taint {:?} of flavor {flavor:?}", taint.key)
        }
        NoFitReason::NodeLabel(key) => {
            format!("change the pods' node selector or affinity on {key:?} to allow flavor {flavor:?}")
        }
        NoFitReason::TooLarge { resource, needed, max: allowed } => {
            let (needed, allowed) = (quantity(resource, *needed), quantity(resource, *allowed));
            let raise = format!("raise the quota of flavor {flavor:?} to {needed}");
            format!("ask for {allowed} {resource} at most, or ask an administrator to {raise}")
        }
        NoFitReason::Mismatch(mismatch) => nodes::change_for_mismatch(flavor, mismatch),
        NoFitReason::Topology(no_fit) if no_fit.is_permanent => nodes::change_for_no_fit(flavor, no_fit),
        NoFitReason::Insufficient { .. } | NoFitReason::Topology(_) => return None,
    })
}

/// Says what would end a wait that is not for quota or capacity.
pub fn remedy(why: &PendingReason, pending: &PendingContext) -> Option<String> {
    let PendingContext { namespace, local_queue, cluster_queue: queue, .. } = pending;
    let ask = |action: String| format!("Ask an administrator to {action}.");
    Some(match why {
        PendingReason::NoLocalQueue => {
            format!("Name a LocalQueue that exists. `roadstead queues -n {namespace}` lists them.")
        }
        PendingReason::LocalQueueStopped => {
            format!("Run `roadstead release -n {namespace} localqueue/{local_queue}`.")
        }
        PendingReason::NoClusterQueue => ask(format!("create ClusterQueue {queue:?}")),
        PendingReason::Inactive(InactiveReason::Disabled(DisabledReason::Stopped)) => {
            ask(format!("run `roadstead release clusterqueue/{queue}`"))
        }
        PendingReason::Inactive(_) => ask(format!("fix ClusterQueue {queue:?}")),
        PendingReason::NamespaceNotSelected => {
            ask(format!("let namespace {namespace:?} use ClusterQueue {queue:?}"))
        }
        PendingReason::WrongQueue { .. } => "Create the job again, or name another queue.".into(),
        PendingReason::CannotGrow(_) => {
            "Run `roadstead hold --drain` and then `roadstead release` on the job. All its pods start again."
                .into()
        }
        PendingReason::Invalid(_) => {
            "Correct the pods' requests and limits, and create the job again.".into()
        }
        PendingReason::Uncovered { resource, .. } => format!(
            "Request no {resource}, or ask an administrator to give ClusterQueue {queue:?} a quota for it."
        ),
        PendingReason::BehindHead => {
            "Wait until the jobs ahead have started, or give this job a higher priority.".into()
        }
        PendingReason::Ineligible(why) => rules::remedy(why),
        PendingReason::Reserved(reserved) => rules::remedy_for_reserved(reserved),
        PendingReason::Outranked => "Wait until the job that is ahead in the cohort has started.".into(),
        PendingReason::Deferred => {
            "Nothing is needed: this job starts once the jobs in its way have stopped.".into()
        }
        PendingReason::PreemptionGated => {
            "Set every gate to Open in the Workload's status.preemptionGates, or wait until the job fits \
             without preempting."
                .into()
        }
        PendingReason::AdmissionBlocked => {
            "Wait until the pods of the job that is starting are ready.".into()
        }
        PendingReason::NoFlavor { .. } | PendingReason::NoWorker(_) | PendingReason::BackfillFor(_) => {
            return None;
        }
    })
}

/// Returns the remedies for a job that is blocked by the backfill reservation of the job called `owner`. A time limit
/// helps only if the job `fits` in what is free now.
pub fn backfill_remedies(
    reservation: &BackfillReservation,
    owner: &str,
    fits: bool,
    now: Timestamp,
) -> Vec<String> {
    let place = reservation.cluster().map(|name| format!(" on cluster {name:?}")).unwrap_or_default();
    let queue = &reservation.queue;
    let wait = format!(
        "Wait until {owner} has started. It has the backfill reservation of ClusterQueue {queue:?}{place}."
    );
    let time_limit = match reservation.starts_by.map(|start| now.duration_until(timestamp(start)).as_secs()) {
        None => Some(
            "No time limit would let this job start first: the reservation waits for jobs that declare none."
                .into(),
        ),
        Some(..=0) => None,
        Some(left) => Some(format!(
            "Or limit this job to less than {left} seconds, with the label {}.",
            keys::MAX_EXEC_TIME
        )),
    };
    [wait].into_iter().chain(time_limit.filter(|_| fits)).collect()
}
