//! Where each pod of a group stands, and how the group is doing. It is taken once for each change, since every
//! pod's next write depends on all the others.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::kueue::condition::PODS_READY;
use roadstead_api::kueue::{PodSet, ReclaimablePods};

use super::{Group, Role, departed, has_succeeded, is_live, is_under_way, occupies_quota, role, token};
use crate::admission::{Ending, JobState, OUT_OF_SYNC, Progress, WAIT_FOR_START, Workload};
use crate::cluster::{Key, Writer};
use crate::jobs::Job;
use crate::jobs::lifecycle::clash;

/// How long a serving group with no pod keeps its Workload, so that restarting its only pod costs no quota.
const BETWEEN_PODS: SignedDuration = SignedDuration::from_secs(10);

/// A pod that has none stays gated, or is stopped, and has nothing more to tell its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The Workload covers it, but the rest of its group is not there yet.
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
pub struct Roll {
    standings: HashMap<Key, Standing>,
    pub(super) ending: Option<Ending>,
    progress: Progress,
    /// Since when a serving group has had no pod.
    empty_since: Option<Timestamp>,
}

/// The pods of one pod set.
struct Bench<'a> {
    role: Role<'a>,
    succeeded: usize,
    seated: Vec<&'a Job>,
}

impl Bench<'_> {
    fn size(&self) -> usize {
        self.role.pod_set.count.try_into().unwrap_or(0)
    }

    fn free_seats(&self) -> usize {
        self.size().saturating_sub(self.succeeded + self.seated.len())
    }
}

impl Roll {
    pub fn standing(&self, pod: &Job) -> Option<&Standing> {
        self.standings.get(&pod.meta.key)
    }

    fn mark<'a>(&mut self, pods: impl IntoIterator<Item = &'a Job>, standing: Standing) {
        self.standings.extend(pods.into_iter().map(|pod| (pod.meta.key.clone(), standing)));
    }
}

impl<'a> Group<'a> {
    pub fn take_roll(&self, earlier: Option<Roll>, now: Timestamp) -> Roll {
        let mut roll = Roll::default();
        let Some(workload) = self.workload().filter(|workload| !workload.status.is_finished()) else {
            return roll;
        };
        if workload.meta.deleting {
            roll.mark(self.live().filter(|pod| pod.owns(workload)), Standing::Dismissed);
            return roll;
        }
        roll.empty_since =
            self.members.is_empty().then(|| earlier.and_then(|it| it.empty_since).unwrap_or(now));
        let benches = self.seat(workload, &mut roll);
        let started = self.has_started(workload, &benches);
        roll.ending = self.outcome(workload, &benches).or_else(|| self.desertion(workload, &roll, now));
        if roll.ending.is_none() && !started {
            roll.ending = self.obstacle(workload, &benches, &roll);
        }
        if roll.ending.is_some() {
            roll.standings.retain(|_, standing| *standing == Standing::Counted);
            return roll;
        }
        let (whole, fast) =
            (benches.iter().all(|bench| bench.free_seats() == 0), self.says(keys::GROUP_FAST));
        let seated = || benches.iter().flat_map(|bench| bench.seated.iter().copied());
        let all_enrolled = seated().all(|pod| pod.owns(workload));
        roll.mark(
            seated(),
            if started || fast || whole && all_enrolled { Standing::Cleared } else { Standing::Seated },
        );
        roll.progress = Progress {
            ready: (whole || self.may_have_shrunk(workload))
                && seated().next().is_some()
                && seated().all(|pod| pod.ready),
            reclaimable: benches.iter().filter_map(reclaimable).collect(),
            awaits_replacements: started && !whole && !fast,
        };
        roll
    }

    fn seat(&self, workload: &'a Workload, roll: &mut Roll) -> Vec<Bench<'a>> {
        let (serving, departed) = (self.is_serving(), departed(workload));
        let enrolled = || self.members.iter().copied().filter(|pod| !serving && pod.owns(workload));
        let succeeded: Vec<_> =
            enrolled().filter(|pod| has_succeeded(pod) && !departed.contains(&*token(pod))).collect();
        let bench = |pod_set| {
            let role = Role::new(pod_set);
            let gone = departed.iter().filter_map(|token| Some(token.split_once('=')?.0));
            let roles = gone.chain(succeeded.iter().map(|pod| super::role(pod)));
            Bench {
                succeeded: roles.filter(|name| *name == role.pod_set.name).count(),
                seated: Vec::new(),
                role,
            }
        };
        let mut benches: Vec<_> = workload.spec.pod_sets.iter().map(bench).collect();
        for pod in self.live() {
            match benches.iter_mut().find(|bench| bench.role.covers(pod, self.declared)) {
                Some(bench) if bench.free_seats() > 0 => bench.seated.push(pod),
                // Whatever made a serving pod would only make it again.
                Some(_) if !serving => roll.mark([pod], Standing::Excess),
                _ => roll.mark([pod], Standing::Stranger),
            }
        }
        let is_short =
            |pod: &Job| benches.iter().any(|it| it.role.pod_set.name == role(pod) && it.free_seats() > 0);
        let unreplaced = enrolled().filter(|pod| pod.ended.is_some() && !pod.meta.deleting && is_short(pod));
        roll.mark(unreplaced.chain(succeeded), Standing::Counted);
        benches
    }

    /// A serving group that has been whole may since have been scaled down, which its pods do not tell.
    fn may_have_shrunk(&self, Workload { status, .. }: &Workload) -> bool {
        self.is_serving()
            && status.conditions.get(PODS_READY).is_some_and(|said| said.reason != WAIT_FOR_START)
    }

    /// Until it has, it is all or nothing. A group that is evicted before any pod has succeeded starts over.
    fn has_started(&self, workload: &Workload, benches: &[Bench]) -> bool {
        let running = workload.status.is_admitted() && !workload.status.is_evicted();
        let has_run =
            |pod: &&Job| pod.owns(workload) && (is_under_way(pod) || running && pod.ended.is_some());
        workload.status.placed_on().is_some()
            || benches.iter().any(|bench| bench.succeeded > 0)
            || self.members.iter().any(has_run)
    }

    fn outcome(&self, workload: &Workload, benches: &[Bench]) -> Option<Ending> {
        let sum = |of: fn(&Bench) -> usize| benches.iter().map(of).sum::<usize>();
        let (succeeded, size) = (sum(|bench| bench.succeeded.min(bench.size())), sum(|bench| bench.size()));
        let is_last_try =
            |pod: &&Job| pod.owns(workload) && pod.meta.annotation(keys::RETRIABLE) == Some("false");
        let given_up =
            self.members.iter().all(|pod| pod.ended.is_some()) && self.members.iter().any(is_last_try);
        let reason = match self.is_serving() {
            false if succeeded == size && size > 0 => "Succeeded",
            false if given_up => "Failed",
            _ => return None,
        };
        Some(Ending { reason, message: format!("{succeeded} of its {size} pods succeeded.") })
    }

    fn desertion(&self, workload: &Workload, roll: &Roll, now: Timestamp) -> Option<Ending> {
        let remains = |pod: &&Job| pod.owns(workload) && (!pod.meta.deleting || occupies_quota(pod, now));
        let deserted = match self.is_serving() {
            true => roll.deserted_at().is_some_and(|at| at <= now),
            false => !self.members.iter().any(remains),
        };
        JobState::Gone.ending().filter(|_| deserted && !workload.meta.co_owners.is_empty())
    }

    /// Why a group that has not started never can under this Workload.
    fn obstacle(&self, workload: &Workload, benches: &[Bench], roll: &Roll) -> Option<Ending> {
        let outdated = match self.is_prebuilt() {
            true => roll.standings.values().any(|standing| *standing == Standing::Stranger),
            false => self.is_outdated(workload, benches),
        };
        if outdated {
            return Some(Ending {
                reason: OUT_OF_SYNC,
                message: "Its group has other pods than it asks for.".into(),
            });
        }
        let seated = benches.iter().flat_map(|bench| &bench.seated);
        seated.filter(|_| workload.status.is_admitted()).find_map(|pod| clash(pod, workload, self.declared))
    }

    fn is_outdated(&self, Workload { meta, spec, .. }: &Workload, benches: &[Bench]) -> bool {
        // An offer whose pods are yet to come, or a serving group between two pods.
        if self.live().next().is_none() && (meta.co_owners.is_empty() || self.is_serving()) {
            return false;
        }
        let Ok((first, pod_sets)) = self.compose() else { return true };
        let described = |own: &_| benches.iter().any(|bench| bench.describes(own));
        (first.queue_name(), first.time_limit()) != (&spec.queue_name, spec.maximum_execution_time_seconds)
            || pod_sets.len() != benches.len()
            || !pod_sets.iter().all(described)
    }

    pub fn state(&self, roll: &Roll, writer: &Writer, now: Timestamp) -> JobState {
        if self.workload().is_some_and(|workload| workload.status.is_finished()) {
            return JobState::Gone;
        }
        let in_the_way = |pod: &&Job| {
            let doomed = is_live(pod) && roll.standing(pod) == Some(&Standing::Dismissed);
            occupies_quota(pod, now) || doomed || writer.is_busy(&pod.object())
        };
        let mut enrolled =
            self.members.iter().copied().filter(|pod| self.named.is_some_and(|it| pod.owns(it)));
        let stopped = !enrolled.any(|pod| in_the_way(&pod));
        JobState::Present {
            runs: self.runs(),
            stopped,
            ended: roll.ending.clone(),
            progress: roll.progress.clone(),
        }
    }

    /// The next moment at which its roll may change through time alone.
    pub fn wake_at(&self, roll: &Roll, now: Timestamp) -> Option<Timestamp> {
        let overdue = self.members.iter().filter_map(|pod| pod.member.as_ref()?.overdue_at);
        overdue.chain(roll.deserted_at()).filter(|at| now < *at).min()
    }
}

impl Roll {
    fn deserted_at(&self) -> Option<Timestamp> {
        self.empty_since?.checked_add(BETWEEN_PODS).ok()
    }
}

impl Bench<'_> {
    fn describes(&self, pod_set: &PodSet) -> bool {
        let own = self.role.pod_set;
        (&own.name, own.count) == (&pod_set.name, pod_set.count) && !self.seated.is_empty()
    }
}

fn reclaimable(bench: &Bench) -> Option<ReclaimablePods> {
    let count = bench.succeeded.min(bench.size()).try_into().ok().filter(|count| *count > 0)?;
    Some(ReclaimablePods { name: bench.role.pod_set.name.clone(), count })
}
