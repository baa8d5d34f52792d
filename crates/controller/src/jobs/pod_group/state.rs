//! Where each pod of a group stands, and how the group is doing. It is taken once for each change, since
//! every pod's next write depends on all the others.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::kueue::condition::PODS_READY;
use roadstead_model::cluster::{Key, Writer};
use roadstead_model::messages::Reason;

use super::role_pods::RolePods;
use super::{PodGroup, departed, has_succeeded, is_live, is_under_way, occupies_quota, token};
use crate::jobs::Job;
use crate::workloads::{Allowance, Ending, JobReport, Progress, WAIT_FOR_START, Workload, gated_by};

/// How long a serving group with no pod keeps its Workload, so that restarting its only pod costs no quota.
const BETWEEN_PODS: SignedDuration = SignedDuration::from_secs(10);

/// A pod that has none stays gated, or is stopped, and has nothing more to tell its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    /// The Workload covers it, but the rest of its group is not there yet, or the pod before it still is.
    Seated,
    /// It may run under the Workload.
    Cleared,
    /// The Workload has no pod set for it.
    Stranger,
    /// Its role is full.
    Excess,
    /// Its Workload is being deleted.
    Dismissed,
    /// It has ended, and the group still has to know of it.
    Counted,
}

#[derive(Default)]
pub struct PodGroupState {
    standings: HashMap<Key, Membership>,
    pub(super) ending: Option<Ending>,
    /// It was evicted, and has had no pod for too long.
    pub(super) has_expired: bool,
    progress: Progress,
    /// Since when a serving group has had no pod.
    empty_since: Option<Timestamp>,
}

impl PodGroupState {
    pub fn membership(&self, pod: &Job) -> Option<&Membership> {
        self.standings.get(&pod.meta.key)
    }

    pub(super) fn deserted_at(&self) -> Option<Timestamp> {
        self.empty_since?.checked_add(BETWEEN_PODS).ok()
    }

    fn mark<'a>(&mut self, pods: impl IntoIterator<Item = &'a Job>, standing: Membership) {
        self.standings.extend(pods.into_iter().map(|pod| (pod.meta.key.clone(), standing)));
    }
}

impl<'a> PodGroup<'a> {
    pub fn evaluate(&self, earlier: Option<PodGroupState>, now: Timestamp) -> PodGroupState {
        let mut roll = PodGroupState::default();
        let Some(workload) = self.workload().filter(|workload| !workload.status.is_finished()) else {
            return roll;
        };
        if workload.meta.deleting {
            roll.mark(self.live().filter(|pod| pod.owns(workload)), Membership::Dismissed);
            return roll;
        }
        roll.empty_since =
            self.members.is_empty().then(|| earlier.and_then(|it| it.empty_since).unwrap_or(now));
        roll.has_expired = self.expires_at().is_some_and(|at| at <= now);
        let benches = self.seat(workload, &mut roll, now);
        let started = self.has_started(workload, &benches);
        roll.ending = self.outcome(workload, &benches).or_else(|| self.desertion(workload, &roll, now));
        if roll.ending.is_none() && !started {
            roll.ending = self.obstacle(workload, &benches, &roll);
        }
        match roll.ending {
            Some(_) => roll.standings.retain(|_, standing| *standing == Membership::Counted),
            None => self.clear(workload, &benches, started, &mut roll),
        }
        roll
    }

    /// Counts the pods that have ended or are leaving, and gives the seats that remain to the others.
    fn seat(&self, workload: &'a Workload, roll: &mut PodGroupState, now: Timestamp) -> Vec<RolePods<'a>> {
        let departed = departed(workload);
        let enrolled = || self.members.iter().copied().filter(|pod| pod.owns(workload));
        let is_news = |pod: &Job| token(pod, workload).is_some_and(|token| !departed.contains(&*token));
        let succeeded: Vec<_> =
            enrolled().filter(|pod| !self.serving && has_succeeded(pod) && is_news(pod)).collect();
        let bench = |(index, pod_set)| {
            let (mut bench, prefix) = (RolePods::new(pod_set), format!("{index}="));
            bench.succeeded = departed.iter().filter(|token| token.starts_with(&prefix)).count()
                + succeeded.iter().filter(|pod| bench.is_for(pod)).count();
            if let Some(allowance) =
                Allowance::of(workload, &bench.pod_set.name, self.cache).filter(|_| self.serving)
            {
                bench.scaled_down = bench.size().saturating_sub(allowance.pods);
            }
            bench.terminating = enrolled()
                .filter(|pod| pod.meta.deleting && occupies_quota(pod, now) && bench.is_for(pod))
                .count();
            bench
        };
        let mut benches: Vec<_> = workload.spec.pod_sets.iter().enumerate().map(bench).collect();
        let size: usize = benches.iter().map(RolePods::size).sum();
        let is_stranger = |pod: &Job| {
            self.serving && (rank(pod) >= Some(size) || pod.queue_name() != workload.spec.queue_name)
        };
        for pod in self.live() {
            match benches.iter_mut().find(|bench| bench.covers(pod, self.cache)) {
                _ if !is_under_way(pod) && is_stranger(pod) => roll.mark([pod], Membership::Stranger),
                Some(bench) if bench.has_free_seat() => bench.seated.push(pod),
                // Whatever made a serving pod would only make it again.
                Some(_) if !self.serving => roll.mark([pod], Membership::Excess),
                _ => roll.mark([pod], Membership::Stranger),
            }
        }
        let is_missed =
            |pod: &Job| !self.serving && benches.iter().any(|it| it.is_for(pod) && it.has_free_seat());
        let unreplaced = enrolled().filter(|pod| pod.ended.is_some() && !pod.meta.deleting && is_missed(pod));
        roll.mark(unreplaced.chain(succeeded), Membership::Counted);
        // Their finalizers keep the Workload until its LocalQueue owns it.
        if self.awaits_new_pods(workload) && self.queue_owner_is_due(workload) {
            roll.mark(enrolled().filter(|pod| pod.meta.deleting), Membership::Counted);
        }
        benches
    }

    /// Says which of the seated pods may run, and how they are doing.
    fn clear(&self, workload: &Workload, benches: &[RolePods], started: bool, roll: &mut PodGroupState) {
        let seated = || benches.iter().flat_map(|bench| bench.seated.iter().copied());
        let whole = !benches.iter().any(RolePods::has_free_seat);
        let one_by_one = seated().any(|pod| pod.meta.annotation_is_true(keys::GROUP_FAST));
        roll.mark(seated(), Membership::Seated);
        if started || one_by_one || whole && seated().all(|pod| pod.owns(workload)) {
            roll.mark(benches.iter().flat_map(RolePods::runnable), Membership::Cleared);
        }
        let complete = whole || self.may_have_shrunk(workload) && seated().next().is_some();
        let refusal = || self.waiting().find_map(|pod| Some(self.jobs.start_checks.refusal(pod)?.words()));
        let is_short = !whole && (!one_by_one || seated().next().is_none());
        let awaits_new_pods = is_short && self.awaits_new_pods(workload);
        roll.progress = Progress {
            ready: complete && seated().all(|pod| pod.ready),
            reclaimable: benches.iter().filter_map(|bench| bench.reclaimable(self.replicas())).collect(),
            awaits_replacements: started && !whole && !one_by_one || awaits_new_pods,
            wants_pods_back: self.replicas().is_some(),
            start_is_unchecked: false,
            blocker: gated_by(self.gated_by().as_deref()).or_else(refusal).or_else(|| {
                let message = "It was evicted. It keeps its place, and queues again once its pods have been made again.";
                awaits_new_pods.then(|| Reason::new("PendingEvaluation", message))
            }),
        };
    }

    /// A serving group that has been whole may since have been scaled down, which its pods do not tell.
    fn may_have_shrunk(&self, Workload { status, .. }: &Workload) -> bool {
        self.serving && status.conditions.get(PODS_READY).is_some_and(|said| said.reason != WAIT_FOR_START)
    }

    /// Until it has, it is all or nothing. A group that is evicted before any pod has succeeded starts over.
    fn has_started(&self, workload: &Workload, benches: &[RolePods]) -> bool {
        let running = workload.status.is_admitted() && !workload.status.is_evicted();
        let placed = workload.status.placed_on().is_some();
        let has_run = |pod: &&Job| {
            pod.owns(workload) && (placed || is_under_way(pod) || running && pod.ended.is_some())
        };
        benches.iter().any(|bench| bench.succeeded > 0) || self.members.iter().any(has_run)
    }

    pub fn state(&self, roll: &PodGroupState, writer: &Writer, now: Timestamp) -> JobReport {
        if self.workload().is_some_and(|workload| workload.status.is_finished()) {
            return JobReport::Gone;
        }
        let in_the_way = |pod: &&Job| {
            let doomed = is_live(pod) && roll.membership(pod) == Some(&Membership::Dismissed);
            occupies_quota(pod, now) || doomed || writer.is_busy(&pod.object())
        };
        let mut enrolled =
            self.members.iter().copied().filter(|pod| self.named.is_some_and(|it| pod.owns(it)));
        let stopped = !enrolled.any(|pod| in_the_way(&pod));
        JobReport::Present {
            runs: self.runs(),
            constraints: self.live().find_map(|pod| pod.constraints.clone()),
            stopped,
            ended: roll.ending.clone(),
            progress: roll.progress.clone(),
        }
    }

    /// The next moment at which its roll may change through time alone.
    pub fn wake_at(&self, roll: &PodGroupState, now: Timestamp) -> Option<Timestamp> {
        let overdue = self.members.iter().filter_map(|pod| pod.member.as_ref()?.overdue_at);
        overdue.chain(roll.deserted_at()).chain(self.expires_at()).filter(|at| now < *at).min()
    }
}

/// A pod that a StatefulSet has beyond the size of its Workload must not take the seat of one that restarts.
fn rank(pod: &Job) -> Option<usize> {
    pod.meta.label(keys::GROUP_INDEX)?.parse().ok()
}
