//! A diagnosis, put into words. None of them names another job.

use std::collections::BTreeMap;

use roadstead_api::keys;
use roadstead_engine::{
    Amount, Diagnosis, FlavorTrial, Halt, Inactive, Misfit, Occupant, Stance, Unavailable, Why,
};

use super::{Waiter, counted, misfit, restrained, workers};
use crate::model::resources::quantity;
use crate::model::workload::timestamp;

/// What the engine has found, and whom it concerns.
pub struct Findings<'a> {
    pub why: &'a Why,
    pub diagnosis: &'a Diagnosis,
    pub waiter: &'a Waiter<'a>,
    pub priority: i32,
    pub fair_sharing: bool,
}

impl Findings<'_> {
    pub fn flavor(&self, FlavorTrial { pod_set, flavor, misfits, .. }: &FlavorTrial) -> String {
        let is_first = **pod_set == *self.waiter.first_pod_set;
        let needs = if is_first { "it needs" } else { "with the pod sets before it, it needs" };
        let each: Vec<_> = misfits.iter().map(|each| misfit(flavor, each, needs)).collect();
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
            Why::NoWorker(_) => "But that would not make room for it on any one worker.",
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

    /// What would let it start, as far as quota and room go.
    pub fn remedies(&self) -> Vec<String> {
        let Diagnosis { flavors, hopeless, held_for, .. } = self.diagnosis;
        let is_lasting = |misfit: &&Misfit| !matches!(misfit, Misfit::Short { .. });
        let mut remedies = Vec::new();
        for trial in flavors.iter().filter(|trial| trial.in_the_way && *self.why != Why::Held) {
            let lasting: Vec<_> = trial.misfits.iter().filter(is_lasting).collect();
            if *hopeless {
                remedies.extend(lasting.iter().filter_map(|it| change_for(it, &trial.flavor)));
            } else if lasting.is_empty() {
                remedies.push(shortfall(trial));
            }
        }
        remedies.extend(self.for_workers());
        remedies.extend(self.by_priority());
        if !held_for.is_empty() {
            let others = counted(held_for.len(), "other job");
            remedies.push(format!("Some of that quota is held for {others}, which will have it first."));
        }
        remedies
    }

    fn for_workers(&self) -> Vec<String> {
        let clusters = &self.diagnosis.clusters;
        let faults =
            clusters.iter().map(|(name, fault)| Some((name, fault.as_ref()?))).collect::<Option<Vec<_>>>();
        let faults = faults.unwrap_or_default();
        let any_passing = faults.iter().any(|(_, fault)| fault.is_passing());
        let nearest = faults.iter().filter(|(_, fault)| fault.is_passing() == any_passing);
        nearest.map(|(name, fault)| self.for_worker(name, fault)).collect()
    }

    fn for_worker(&self, name: &str, fault: &Unavailable) -> String {
        let Waiter { namespace, local_queue, .. } = self.waiter;
        match fault {
            Unavailable::NotInFleet(_) => format!("Have the FleetPolicy's clusterSelector take in {name:?}."),
            Unavailable::NotSelected(_) => {
                format!("Have the job's {} allow {name:?}.", keys::CLUSTER_SELECTOR)
            }
            Unavailable::Tainted(taint) => {
                format!("Add {:?} to the job's {}, for {name:?}.", taint.key, keys::CLUSTER_TOLERATIONS)
            }
            Unavailable::Cordoned => format!("Have an administrator run `roadstead uncordon {name}`."),
            Unavailable::Disconnected | Unavailable::CannotFence => {
                format!("Wait until {name:?} can be used. `roadstead clusters` says why it cannot.")
            }
            Unavailable::Avoided => format!("Create the job again, to have {name:?} tried afresh."),
            Unavailable::Unserved(kind) => {
                format!("Have {kind} installed on {name:?}, with rights for the manager.")
            }
            Unavailable::NoQueue | Unavailable::QueueInactive => {
                format!(
                    "Have {name:?} admit jobs through LocalQueue {local_queue:?} in namespace {namespace:?}."
                )
            }
            Unavailable::NoNode(_) => format!("Change its pods to suit the nodes of {name:?}."),
            Unavailable::NoFlavor(_, Misfit::Short { resource, needed, free }) => {
                format!(
                    "Wait until jobs on {name:?} free {} more {resource}.",
                    quantity(resource, needed - free)
                )
            }
            Unavailable::NoFlavor(flavor, misfit) => {
                format!("For {name:?}: {}", change_for(misfit, flavor).unwrap_or_default())
            }
            Unavailable::OnTrial | Unavailable::Refused(_) => format!("Wait until {name:?} is tried again."),
        }
    }

    /// The least priority at which the jobs of its own queue would free enough in some flavor.
    fn by_priority(&self) -> Option<String> {
        let in_the_way = || self.diagnosis.flavors.iter().filter(|trial| trial.in_the_way);
        let is_simple = in_the_way().all(|trial| *trial.pod_set == *self.waiter.first_pod_set);
        let least = in_the_way().filter_map(|trial| self.priority_to_beat(trial)).min()?;
        let is_of_use = is_simple && least >= self.priority && !self.diagnosis.must_borrow;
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

fn shortfall(FlavorTrial { flavor, misfits, .. }: &FlavorTrial) -> String {
    let lacking = misfits.iter().filter_map(|misfit| match misfit {
        Misfit::Short { resource, needed, free } => {
            Some(format!("{} more {resource}", quantity(resource, needed - free)))
        }
        _ => None,
    });
    let lacking = lacking.collect::<Vec<_>>().join(" and ");
    format!("Wait until jobs free {lacking} in flavor {flavor:?}, or have the quota raised by so much.")
}

fn change_for(misfit: &Misfit, flavor: &str) -> Option<String> {
    Some(match misfit {
        Misfit::Taint(taint) => {
            format!("Have its pods tolerate taint {:?}, for flavor {flavor:?}.", taint.key)
        }
        Misfit::NodeLabel(key) => {
            format!("Have its selector or affinity on {key:?} allow flavor {flavor:?}.")
        }
        Misfit::TooLarge { resource, needed, most } => {
            let (needed, most) = (quantity(resource, *needed), quantity(resource, *most));
            format!(
                "Ask for {most} {resource} at most, or have the quota of flavor {flavor:?} raised to {needed}."
            )
        }
        Misfit::Short { .. } => return None,
    })
}

/// What would end a wait that is not for quota or room.
pub fn remedy(
    why: &Why,
    Waiter { namespace, local_queue, cluster_queue: queue, .. }: &Waiter,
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
        Why::OthersStarting => "Wait until the pods of the job that is starting are ready.".into(),
        Why::NoFlavor { .. } | Why::NoWorker(_) => return None,
    })
}
