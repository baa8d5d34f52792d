//! Works out a [`Diagnosis`]. This changes nothing, and no decision depends on it.

use std::iter::repeat;

use indexmap::IndexMap;

use super::Engine;
use crate::config::{Flavor, FlavorGroup, Queue};
use crate::flavor_assigner::stages::StageQuota;
use crate::ledger::Accounts;
use crate::preemption::Preemptor;
use crate::quota::{FlavorResource, Usage};
use crate::rules::Eligibility;
use crate::scheduler::PassContext;
use crate::workloads::ReservedInfo;
use crate::{
    Amount, Competitor, Diagnosis, FlavorAttempt, Instant, Name, NoFitReason, PodSet, Preemptibility,
    Preempts, ResourceAssignment, Unavailable,
};

struct Diagnoser<'a> {
    accounts: &'a Accounts,
    workload: &'a Preemptor<'a>,
    /// The quota of other workloads' deferred admissions, less what their victims still use.
    set_aside: Usage,
    /// What the workload's earlier pod sets would use.
    assumed: Usage,
    stages: StageQuota,
    /// The flavor-resources in which the workload waits for other workloads.
    contested: Vec<FlavorResource>,
    diagnosis: Diagnosis,
}

/// What a pod set and the earlier pod sets together need in one flavor.
type Needs = Vec<(FlavorResource, Amount)>;

impl Engine {
    /// Diagnoses a workload that is pending in an existing ClusterQueue.
    pub fn diagnose(&self, name: &str, now: Instant) -> Option<Diagnosis> {
        let (head, queue) =
            (self.workloads.pending.get(name)?, self.config.queue(self.workloads.pending.queue_of(name)?)?);
        let accounts = &*self.accounts_seen_by(queue);
        let context =
            PassContext::new(&self.config, queue.group, queue.spec.opportunistic, &accounts.capacity, now);
        let workload = &Preemptor::new(&context, &self.workloads, queue, &head);
        // Peers come first. An opportunistic workload also competes with the regular workloads.
        let root = |queue: &Queue| self.accounts.quota.root(queue.vertex);
        let tree = self.config.hierarchy.queues_in(queue.group).filter(|other| root(other) == root(queue));
        let (peers, others): (Vec<_>, Vec<_>) =
            tree.partition(|other| other.spec.opportunistic == queue.spec.opportunistic);
        let queues = peers.iter().chain(others.iter().filter(|_| queue.spec.opportunistic));

        let is_peer = |queue: &Name| peers.iter().any(|peer| peer.name == *queue);
        let deferred = self.deferred.reservations().filter(|it| *it.workload != *name && is_peer(&it.queue));
        let deferred: Vec<_> =
            deferred.map(|other| (&other.workload, self.config.interner.usage(&other.pod_sets))).collect();
        let (mut set_aside, (assumed, contested, diagnosis)) = (Usage::default(), Default::default());
        for (other, usage) in &deferred {
            let victims = Vec::from_iter(
                self.deferred
                    .get(other)
                    .into_iter()
                    .flat_map(|it| it.awaited())
                    .filter_map(|name| self.workloads.reserved.get(name)),
            );
            set_aside.count(&usage.beyond(victims.iter().map(|victim| &victim.footprint.usage)), 1);
        }

        let mut diagnoser = Diagnoser {
            accounts,
            workload,
            set_aside,
            assumed,
            stages: StageQuota::default(),
            contested,
            diagnosis,
        };
        head.shape.pod_sets.iter().for_each(|pod_set| diagnoser.try_pod_set(pod_set));
        diagnoser.try_workers(head.time_limit.map(|limit| now.after(limit)));
        diagnoser.contested.retain(|_| !diagnoser.diagnosis.never_fits);

        let reserved =
            queues.flat_map(|queue| self.workloads.reserved.in_queue(&queue.name).zip(repeat(queue)));
        let wanted = deferred.iter().filter(|it| diagnoser.contested.iter().any(|fr| it.1.get(*fr) > 0));
        let ineligibility = match self.workloads.check(queue, &head, &self.config, now).run() {
            Eligibility::Ineligible(reason) if self.deferred.get(name).is_none() => Some(reason),
            _ => None,
        };
        Some(Diagnosis {
            ineligibility,
            competitors: by_workload(
                reserved.filter_map(|(other, queue)| diagnoser.competitor(other, queue)),
            ),
            set_aside_for: wanted.map(|(other, _)| Name::clone(other)).collect(),
            preempts_while_borrowing: workload.preempts_while_borrowing(),
            ..diagnoser.diagnosis
        })
    }
}

/// Adds each surplus pod to its slice, which comes after its pods and says whether all of them can be preempted.
fn by_workload(competitors: impl Iterator<Item = Competitor>) -> Vec<Competitor> {
    let mut merged = IndexMap::<Name, Competitor>::new();
    for mut competitor in competitors {
        let earlier = merged.get_mut(&competitor.workload).map(|it| std::mem::take(&mut it.resources));
        for used in earlier.into_iter().flatten() {
            let is_same =
                |it: &&mut ResourceAssignment| (&it.flavor, &it.resource) == (&used.flavor, &used.resource);
            match competitor.resources.iter_mut().find(is_same) {
                Some(same) => same.amount += used.amount,
                None => competitor.resources.push(used),
            }
        }
        merged.insert(competitor.workload.clone(), competitor);
    }
    merged.into_values().collect()
}

impl Diagnoser<'_> {
    fn resource(&self, fr: FlavorResource) -> &Name {
        self.workload.context.config.interner.resource(fr)
    }

    fn try_pod_set(&mut self, pod_set: &PodSet) {
        let queue = self.workload.queue;
        let count = pod_set.reduced_count(queue.max_reduction());
        self.diagnosis.never_fits |= queue.uncovered(pod_set, count).is_some();
        for group in &queue.flavor_groups {
            let requests = group.requests(pod_set, count);
            if !requests.is_empty() {
                self.try_group(pod_set, group, &requests);
            }
        }
    }

    /// Tries every flavor. The pod set is assumed to get the first flavor that fits, or else the first that could fit,
    /// or else the first that matches.
    fn try_group(&mut self, pod_set: &PodSet, group: &FlavorGroup, requests: &[(usize, Amount)]) {
        use NoFitReason::{Mismatch, NodeLabel, Taint, Topology};
        let attempt =
            |flavor| (flavor, self.reasons(pod_set, group, flavor, self.needs(pod_set, flavor, requests)));
        let attempts: Vec<_> = group
            .flavors
            .iter()
            .filter(|it| pod_set.may_use(&it.name, &group.resources))
            .map(attempt)
            .collect();
        let possible =
            || attempts.iter().filter(|(_, reasons)| reasons.iter().all(NoFitReason::is_contention));
        let fitting = possible().find(|(_, reasons)| reasons.is_empty());
        if fitting.is_none() {
            self.note_shortages(
                possible().map(|(flavor, _)| self.needs(pod_set, flavor, requests)).collect(),
            );
            let lacks_nodes = |reason: &NoFitReason| matches!(reason, Topology(_));
            for (flavor, _) in possible().filter(|(_, reasons)| reasons.iter().any(lacks_nodes)) {
                self.contested.extend(requests.iter().map(|(column, _)| flavor.columns[*column]));
            }
        }
        let could_fit = fitting.or(possible().next());
        self.diagnosis.never_fits |= could_fit.is_none();
        let matching =
            attempts.iter().find(|attempt| !matches!(attempt.1[..], [Taint(_) | NodeLabel(_) | Mismatch(_)]));
        let (assumed, choice) =
            (could_fit.or(matching).map(|(flavor, _)| *flavor), self.diagnosis.flavors.len());
        for (flavor, reasons) in attempts {
            let own_shortfall = self.own_shortfall(self.needs(pod_set, flavor, requests));
            let (pod_set, flavor) = (pod_set.name.clone(), flavor.name.clone());
            self.diagnosis.flavors.push(FlavorAttempt { pod_set, flavor, reasons, own_shortfall, choice });
        }
        if let Some(flavor) = assumed {
            requests
                .iter()
                .for_each(|(column, amount)| self.assume(pod_set, flavor.columns[*column], *amount));
        }
    }

    fn assume(&mut self, pod_set: &PodSet, fr: FlavorResource, amount: Amount) {
        let index = self.workload.shape.pod_sets.iter().position(|other| other.name == pod_set.name);
        let stage = index.filter(|_| self.workload.queue.spec.reuses_quota);
        let reused = stage.map_or(0, |index| self.stages.pass_on(index, pod_set, fr, amount));
        self.assumed.add(fr, amount - reused);
    }

    fn needs(&self, pod_set: &PodSet, flavor: &Flavor, requests: &[(usize, Amount)]) -> Needs {
        let requests = requests.iter().map(|(column, amount)| (flavor.columns[*column], amount));
        requests
            .map(|(fr, amount)| {
                (fr, (amount - self.stages.available(pod_set, fr)).max(0) + self.assumed.get(fr))
            })
            .collect()
    }

    fn own_shortfall(&self, needs: Needs) -> Vec<(Name, Amount)> {
        let shortfall = |(fr, needed): (FlavorResource, Amount)| {
            let left = self.accounts.quota.left_by_own_limit(self.workload.queue.vertex, fr)?;
            (needed > left).then(|| (self.resource(fr).clone(), needed - left.max(0)))
        };
        needs.into_iter().filter_map(shortfall).collect()
    }

    fn available(&self, fr: FlavorResource) -> Amount {
        let (quota, queue) = (&self.accounts.quota, self.workload.queue.vertex);
        let in_tree = quota.available(quota.root(queue), fr) + quota.local_available(queue, fr);
        quota.available(queue, fr).min(in_tree - self.set_aside.get(fr)).max(0)
    }

    fn reasons(
        &self,
        pod_set: &PodSet,
        group: &FlavorGroup,
        flavor: &Flavor,
        needs: Needs,
    ) -> Vec<NoFitReason> {
        if let Some(mismatch) = self.workload.queue.mismatch(group, flavor, pod_set) {
            return vec![mismatch];
        }
        let in_quota = needs.into_iter().filter_map(|(fr, needed)| {
            let max = self.accounts.quota.potential_available(self.workload.queue.vertex, fr);
            let insufficient = NoFitReason::insufficient(self.resource(fr), needed, self.available(fr));
            NoFitReason::too_large(self.resource(fr), self.workload.whole(fr, needed), max).or(insufficient)
        });
        in_quota.chain(self.topology_no_fit(pod_set, flavor)).collect()
    }

    /// Tries a flavor's nodes. The pod set's group, and the earlier pod sets that fit, are assumed to share the flavor.
    fn topology_no_fit(&self, pod_set: &PodSet, flavor: &Flavor) -> Option<NoFitReason> {
        let all = (flavor.is_tas() && !flavor.delays_topology).then_some(&self.workload.shape.pod_sets)?;
        let own = all.iter().find(|other| other.name == pod_set.name)?;
        let in_flavor = self.diagnosis.flavors.iter().filter(|tried| tried.flavor == flavor.name);
        let fitting = || in_flavor.clone().filter(|tried| tried.reasons.is_empty());
        let shares_flavor = |other: &&PodSet| {
            std::ptr::eq(*other, own)
                || other.is_grouped_with(pod_set)
                || fitting().any(|tried| tried.pod_set == other.name)
        };
        let together: Vec<_> = all.iter().filter(shares_flavor).collect();
        Some(NoFitReason::Topology(self.accounts.capacity.topology_no_fit(&flavor.name, &together)?.into()))
    }

    /// Notes what each of the flavors that could fit lacks now.
    fn note_shortages(&mut self, mut flavors: Vec<Needs>) {
        flavors.iter_mut().for_each(|needs| needs.retain(|(fr, needed)| *needed > self.available(*fr)));
        let (workload, quota) = (self.workload, &self.accounts.quota);
        let must_borrow =
            |needs: &Needs| needs.iter().any(|&(fr, needed)| !workload.may_preempt_for(fr, needed, quota));
        self.diagnosis.must_borrow |= !flavors.is_empty() && flavors.iter().all(must_borrow);
        self.contested.extend(flavors.into_iter().flatten().map(|(fr, _)| fr));
    }

    /// Tries every worker. If none is available, the resources that the workers lack count as contested quota.
    fn try_workers(&mut self, ends_by: Option<Instant>) {
        use Unavailable::{CannotFence, NoFlavor, QueueInactive, Refused};
        let Some(fleet) = &self.workload.queue.fleet else { return };
        self.diagnosis.clusters = self.accounts.capacity.worker_availability(fleet, self.workload.shape);
        for (name, reason) in &mut self.diagnosis.clusters {
            if reason.as_ref().is_none_or(Unavailable::is_transient)
                && self.workload.context.config.advance.has_maintenance(name, ends_by)
            {
                *reason = Some(Unavailable::Maintenance);
            }
        }
        let reasons: Option<Vec<_>> =
            self.diagnosis.clusters.iter().map(|(_, reason)| reason.as_ref()).collect();
        let Some(reasons) = reasons else { return };
        let is_fixable = |reason: &Unavailable| matches!(reason, CannotFence | QueueInactive(_) | Refused(_));
        let may_end = |reason: &&Unavailable| reason.is_transient() || is_fixable(reason);
        self.diagnosis.never_fits |= !reasons.is_empty() && !reasons.iter().any(may_end);
        let is_scarce = |fr: &FlavorResource| {
            reasons.iter().any(|reason| match reason {
                NoFlavor(_, NoFitReason::Insufficient { resource, .. }) => resource == self.resource(*fr),
                other => other.is_contention(),
            })
        };
        self.contested.extend(Vec::from_iter(self.assumed.without_zeros().keys().filter(is_scarce)));
    }

    fn competitor(&self, other: &ReservedInfo, queue: &Queue) -> Option<Competitor> {
        let contested =
            other.footprint.usage.iter().filter(|(fr, amount)| *amount > 0 && self.contested.contains(fr));
        let resources = Vec::from_iter(contested.map(|(fr, amount)| {
            let flavor = self.workload.context.config.interner.flavor(fr).clone();
            ResourceAssignment { resource: self.resource(fr).clone(), flavor, amount, shared: 0, reused: 0 }
        }));
        let preemptibility = (!resources.is_empty()).then(|| self.preemptibility(other, queue))?;
        let (workload, priority) = (other.workload().clone(), other.state.priority);
        Some(Competitor { workload, queue: queue.cluster_queue.clone(), priority, resources, preemptibility })
    }

    fn preemptibility(&self, other: &ReservedInfo, queue: &Queue) -> Preemptibility {
        let (workload, policy) = (self.workload, self.workload.policy_towards(queue));
        let is_same_queue = queue.vertex == workload.queue.vertex;
        let is_borrowed = |fr: &FlavorResource| self.accounts.quota.account(queue.vertex, *fr).is_borrowing();
        if other.state.evicted {
            Preemptibility::Evicted
        } else if workload.queue.spec.opportunistic && !queue.spec.opportunistic {
            Preemptibility::Regular
        } else if !is_same_queue && !self.contested.iter().any(is_borrowed) {
            Preemptibility::WithinQuota
        } else if policy == Preempts::Never {
            if is_same_queue { Preemptibility::SameQueue } else { Preemptibility::NotReclaimed }
        } else if !workload.outranks(policy, other) {
            Preemptibility::PriorityTooHigh
        } else if !queue.is_active() || !workload.context.reachable.includes(&other.footprint.placement) {
            Preemptibility::Unreachable
        } else {
            let end = workload.protected_until(other, queue);
            end.map_or(Preemptibility::Preemptible, Preemptibility::MinRuntimeUntil)
        }
    }
}
