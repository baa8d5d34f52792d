//! A diagnosis, put into words. None of them names another job.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_engine::{
    Amount, Booking, Diagnosis, FlavorTrial, Halt, Inactive, Misfit, Occupant, Stance, Unavailable, Why,
};

use super::{PendingWorkload, counted, misfit, nodes, restrained, workers};
use crate::resources::quantity;
use crate::workload::timestamp;

/// What the engine has found, and whom it concerns.
pub struct Findings<'a> {
    pub why: &'a Why,
    pub diagnosis: &'a Diagnosis,
    pub waiter: &'a PendingWorkload<'a>,
    pub priority: i32,
    pub fair_sharing: bool,
}

impl Findings<'_> {
    pub fn flavor(&self, FlavorTrial { pod_set, flavor, misfits, .. }: &FlavorTrial) -> String {
        let is_first = **pod_set == *self.waiter.first_pod_set;
        let needs = if is_first { "it needs" } else { "with the pod sets before it, it needs" };
        let each: Vec<_> = misfits.iter().map(|each| misfit(flavor, each, needs, self.waiter)).collect();
        if each.is_empty() { "there is enough quota".into() } else { each.join("; ") }
    }

    pub fn cluster(&self, name: &str, fault: Option<&Unavailable>) -> String {
        fault.map_or("could take it".into(), |fault| workers::passed_over(name, fault, self.waiter))
    }

    /// Why it does not preempt those that are in its way.
    pub fn preemption(&self) -> Vec<String> {
        if self.diagnosis.occupants.is_empty() || *self.why == Why::Held {
            return Vec::new();
        }
        let mut counts = BTreeMap::<Stance, usize>::new();
        for Occupant { stance, .. } in &self.diagnosis.occupants {
            *counts.entry(*stance).or_default() += 1;
        }
        let is_shield = |stance: &Stance| matches!(stance, Stance::ShieldedUntil(_));
        let shielded: Vec<_> = counts.extract_if(.., |stance, _| is_shield(stance)).collect();
        counts.extend(shielded.first().map(|(first, _)| (*first, shielded.iter().map(|it| it.1).sum())));
        counts
            .into_iter()
            .map(|(stance, count)| format!("{}: {}", counted(count, "job"), self.stance(stance)))
            .collect()
    }

    fn stance(&self, stance: Stance) -> String {
        let queue = self.waiter.cluster_queue;
        match stance {
            Stance::Leaving => "stopping already.".into(),
            Stance::SameQueue => {
                format!("in its own ClusterQueue {queue:?}, whose preemption.withinClusterQueue is Never.")
            }
            Stance::Owner => "in ClusterQueues that are not opportunistic, as its own is.".into(),
            Stance::WithinQuota => "in other ClusterQueues, within their own quota.".into(),
            Stance::NotReclaimed => {
                format!("borrowing, but preemption.reclaimWithinCohort of ClusterQueue {queue:?} is Never.")
            }
            Stance::Senior => format!("not below its priority of {}.", self.priority),
            Stance::ShieldedUntil(end) => {
                format!("within a minimum runtime, of which the first ends at {:.0}.", timestamp(end))
            }
            Stance::OutOfReach => "on a worker that is out of reach, or in an inactive ClusterQueue.".into(),
            Stance::Exposed => format!("could be preempted. {}", self.why_spared()),
        }
    }

    fn why_spared(&self) -> String {
        let Diagnosis { must_borrow, preempts_while_borrowing, .. } = *self.diagnosis;
        let is_rival =
            |it: &Occupant| it.stance == Stance::Exposed && *it.queue != *self.waiter.cluster_queue;
        let has_rivals = self.diagnosis.occupants.iter().any(is_rival);
        match self.why {
            Why::NoFlavor { restraint: Some(restraint), .. } => return restrained(*restraint, self.waiter),
            Why::NoFlavor { .. } | Why::NoWorker(_) if must_borrow => {
                "But it needs more than its ClusterQueue owns, and that does not preempt in order to borrow."
            }
            Why::PreemptionGated => "But it has a closed preemption gate.",
            Why::NoWorker(_) => "But that would not make room for it on any one worker.",
            Why::NoFlavor { flavors, .. }
                if flavors.iter().any(|(_, it)| matches!(it, Misfit::Cramped(_))) =>
            {
                "But that would not make room for its pods on the nodes."
            }
            Why::NoFlavor { .. } if has_rivals && self.fair_sharing => {
                "But that would free too little, or leave its ClusterQueue with the larger share."
            }
            Why::NoFlavor { .. } if has_rivals && !preempts_while_borrowing => {
                "But that would not let it start within its ClusterQueue's own quota."
            }
            Why::NoFlavor { .. } if has_rivals => {
                "But those that borrowWithinCohort allows would free too little."
            }
            Why::NoFlavor { .. } => "But that would free too little.",
            _ => "But it preempts only when its turn has come.",
        }
        .into()
    }

    /// What would let it start, as far as quota and room go. Each after the first starts with "And" or "Or".
    pub fn remedies(&self) -> Vec<String> {
        let needs =
            self.diagnosis.last_impasses().map(|trials| self.for_flavors(trials)).chain([self.for_workers()]);
        let mut remedies = Vec::new();
        for (index, remedy) in needs.flat_map(|ways| ways.into_iter().enumerate()) {
            let joint = if index > 0 { "Or " } else { "And " };
            remedies.push(if remedies.is_empty() {
                capitalised(&remedy)
            } else {
                format!("{joint}{remedy}")
            });
        }
        remedies.extend(self.by_priority());
        if let held_for @ [_, ..] = &self.diagnosis.held_for[..] {
            let others = counted(held_for.len(), "other job");
            remedies.push(format!("Some of that quota is held for {others}, which will have it first."));
        }
        remedies
    }

    /// To wait is of no use to a job that can never fit.
    fn for_flavors(&self, trials: &[FlavorTrial]) -> Vec<String> {
        let changes = |it: &FlavorTrial| {
            Vec::from_iter(it.misfits.iter().filter_map(|each| change_for(each, &it.flavor)))
        };
        let within_reach: Vec<_> = trials.iter().filter(|trial| changes(trial).is_empty()).collect();
        match within_reach.is_empty() {
            true => trials.iter().map(|trial| format!("{}.", changes(trial).join("; and "))).collect(),
            false => within_reach.into_iter().filter(|_| !self.diagnosis.hopeless).map(shortfall).collect(),
        }
    }

    fn for_workers(&self) -> Vec<String> {
        let clusters = &self.diagnosis.clusters;
        let faults =
            clusters.iter().map(|(name, fault)| Some((name, fault.as_ref()?))).collect::<Option<Vec<_>>>();
        let faults = faults.unwrap_or_default();
        let any_passing = faults.iter().any(|(_, fault)| fault.is_passing());
        let is_of_use = !(any_passing && self.diagnosis.hopeless);
        let nearest = faults.iter().filter(|(_, fault)| is_of_use && fault.is_passing() == any_passing);
        nearest.map(|(name, fault)| self.for_worker(name, fault)).collect()
    }

    fn for_worker(&self, name: &str, fault: &Unavailable) -> String {
        let namespace = self.waiter.namespace;
        match fault {
            Unavailable::NotInFleet(_) => format!("have the FleetPolicy's clusterSelector take in {name:?}."),
            Unavailable::NotSelected(_) => {
                format!("have the job's {} allow {name:?}.", keys::CLUSTER_SELECTOR)
            }
            Unavailable::Tainted(taint) => {
                format!("add {:?} to the job's {}, for {name:?}.", taint.key, keys::CLUSTER_TOLERATIONS)
            }
            Unavailable::Cordoned => format!("have an administrator run `roadstead uncordon {name}`."),
            Unavailable::Disconnected | Unavailable::CannotFence => {
                format!("wait until {name:?} can be used. `roadstead clusters` says why it cannot.")
            }
            Unavailable::Avoided => format!("create the job again, to have {name:?} tried afresh."),
            Unavailable::Unserved(kind) => {
                format!("have {kind} installed on {name:?}, with rights for the manager.")
            }
            Unavailable::NoNamespace => format!("have {name:?} joined with namespace {namespace:?} too."),
            Unavailable::AwaitsVerdicts => "wait until the workers have been checked for it.".into(),
            Unavailable::Barred(_) => {
                format!("have what rules out {name:?} put right. It is checked again by itself.")
            }
            Unavailable::HasItsPortion(_) => {
                format!("have the FleetPolicy's spec.replicas allow {name:?} more.")
            }
            Unavailable::NoQueue(local_queue) | Unavailable::QueueInactive(local_queue) => {
                format!(
                    "have {name:?} admit jobs through LocalQueue {local_queue:?} in namespace {namespace:?}."
                )
            }
            Unavailable::NoNode(_) => format!("change its pods to suit the nodes of {name:?}."),
            Unavailable::NoFlavor(_, Misfit::Short { resource, needed, free }) => {
                format!(
                    "wait until jobs on {name:?} free {} more {resource}.",
                    quantity(resource, needed - free)
                )
            }
            Unavailable::NoFlavor(flavor, misfit) => {
                format!("for {name:?}, {}.", change_for(misfit, flavor).unwrap_or_default())
            }
            Unavailable::OnTrial | Unavailable::Refused(_) => format!("wait until {name:?} is tried again."),
        }
    }

    /// The least priority at which the jobs of its own queue would free enough in some flavor.
    fn by_priority(&self) -> Option<String> {
        let [trials] = self.diagnosis.last_impasses().collect::<Vec<_>>()[..] else { return None };
        let least = trials.iter().filter_map(|trial| self.priority_to_beat(trial)).min()?;
        let is_of_use = least >= self.priority && !self.diagnosis.must_borrow;
        is_of_use
            .then(|| format!("With a priority above {least}, it could preempt jobs of its own ClusterQueue."))
    }

    fn priority_to_beat(&self, trial: &FlavorTrial) -> Option<i32> {
        let is_candidate = |it: &&Occupant| {
            *it.queue == *self.waiter.cluster_queue && matches!(it.stance, Stance::Senior | Stance::Exposed)
        };
        let mut own: Vec<_> = self.diagnosis.occupants.iter().filter(is_candidate).collect();
        own.sort_by_key(|occupant| occupant.priority);
        let enough_at = |misfit: &Misfit| {
            let Misfit::Short { resource, needed, free } = misfit else { return None };
            let mut lacking: Amount = needed - free;
            let is_enough = |occupant: &&&Occupant| {
                let grants = occupant
                    .grants
                    .iter()
                    .filter(|it| (&it.flavor, &it.resource) == (&trial.flavor, resource));
                lacking -= grants.map(|grant| grant.amount).sum::<Amount>();
                lacking <= 0
            };
            own.iter().find(is_enough).map(|occupant| occupant.priority)
        };
        trial.misfits.iter().map(enough_at).collect::<Option<Vec<_>>>()?.into_iter().max()
    }
}

fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

fn shortfall(FlavorTrial { flavor, misfits, own_shortfall, .. }: &FlavorTrial) -> String {
    let lacking = misfits.iter().filter_map(|misfit| {
        let Misfit::Short { resource, needed, free } = misfit else { return None };
        let whose = match own_shortfall.iter().find(|(name, _)| name == resource) {
            None => String::new(),
            Some((_, own)) if *own >= needed - free => " in its own ClusterQueue".into(),
            Some((_, own)) => format!(" ({} of it in its own ClusterQueue)", quantity(resource, *own)),
        };
        Some(format!("{} more {resource}{whose}", quantity(resource, needed - free)))
    });
    let room = misfits
        .iter()
        .find_map(|it| if let Misfit::Cramped(it) = it { Some(nodes::room_for(it)) } else { None });
    let otherwise = if room.is_some() { "" } else { ", or have the limits raised by so much" };
    let users = if room.is_some() { "jobs and other pods on the nodes" } else { "jobs" };
    let lacking = lacking.chain(room).collect::<Vec<_>>().join(" and ");
    format!("wait until {users} of flavor {flavor:?} free {lacking}{otherwise}.")
}

fn change_for(misfit: &Misfit, flavor: &str) -> Option<String> {
    Some(match misfit {
        Misfit::Taint(taint) => {
            format!("have its pods tolerate taint {:?}, for flavor {flavor:?}", taint.key)
        }
        Misfit::NodeLabel(key) => {
            format!("have its selector or affinity on {key:?} allow flavor {flavor:?}")
        }
        Misfit::TooLarge { resource, needed, most } => {
            let (needed, most) = (quantity(resource, *needed), quantity(resource, *most));
            format!(
                "ask for {most} {resource} at most, or have the quota of flavor {flavor:?} raised to {needed}"
            )
        }
        Misfit::Mismatch(it) => nodes::change_for_mismatch(flavor, it),
        Misfit::Cramped(it) if it.is_lasting => nodes::change_for_cramp(flavor, it),
        Misfit::Short { .. } | Misfit::Cramped(_) => return None,
    })
}

/// What would end a wait that is not for quota or room.
pub fn remedy(
    why: &Why,
    PendingWorkload { namespace, local_queue, cluster_queue: queue, .. }: &PendingWorkload,
) -> Option<String> {
    Some(match why {
        Why::NoLocalQueue => {
            format!("Name a LocalQueue that exists. `roadstead queues -n {namespace}` lists them.")
        }
        Why::LocalQueueStopped => format!("Run `roadstead release -n {namespace} localqueue/{local_queue}`."),
        Why::NoClusterQueue => format!("Have an administrator create ClusterQueue {queue:?}."),
        Why::Inactive(Inactive::Halted(Halt::Stopped)) => {
            format!("Have an administrator run `roadstead release clusterqueue/{queue}`.")
        }
        Why::Inactive(_) => format!("Have an administrator put ClusterQueue {queue:?} right."),
        Why::NamespaceNotSelected => {
            format!("Have an administrator open ClusterQueue {queue:?} to namespace {namespace:?}.")
        }
        Why::WrongQueue { .. } => "Create the job again, or name another queue.".into(),
        Why::Flawed(_) => "Change its pods' requests and limits, and create the job again.".into(),
        Why::Uncovered { resource, .. } => {
            format!("Ask for no {resource}, or have ClusterQueue {queue:?} given a quota for it.")
        }
        Why::Behind => "Wait until those ahead of it have started, or give it a higher priority.".into(),
        Why::Outranked => "Wait until the job that is ahead of it in its cohort has started.".into(),
        Why::Held => "Nothing is needed: it starts once they have stopped.".into(),
        Why::PreemptionGated => {
            "Have every gate set to Open in the Workload's status.preemptionGates, or wait until it fits \
             without preempting."
                .into()
        }
        Why::OthersStarting => "Wait until the pods of the job that is starting are ready.".into(),
        Why::NoFlavor { .. } | Why::NoWorker(_) | Why::KeptFor(_) => return None,
    })
}

/// For a job that is held back by the booking of the one that is called `who`. No time limit helps unless
/// it `fits` what is free.
pub fn way_past(booking: &Booking, who: &str, fits: bool, now: Timestamp) -> Vec<String> {
    let place = booking.cluster().map(|it| format!(" on {it:?}")).unwrap_or_default();
    let wait = format!(
        "Wait until {who}, which has the reservation of ClusterQueue {:?}{place}, has started.",
        booking.queue
    );
    let slip_in = |start| {
        let left = Some(now.duration_until(timestamp(start)).as_secs()).filter(|left| *left > 0)?;
        Some(format!("Or limit it to less than {left} seconds, with the label {}.", keys::MAX_EXEC_TIME))
    };
    let no_gap =
        "No time limit would let it start first, since jobs that the reservation waits for declare none.";
    [Some(wait), booking.starts_by.map_or(Some(no_gap.into()), slip_in).filter(|_| fits)]
        .into_iter()
        .flatten()
        .collect()
}
