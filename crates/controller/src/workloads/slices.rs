//! Workload slices: the *chain* of Workloads of an elastic job, each of which is for the job's whole size.
//!
//! ```text
//! replacement ── admitted ──▶ current ── its replacement is admitted ──▶ replaced ──▶ finished
//! ```
//!
//! The job's pods name the chain, and run under whichever slice is current. A slice's role follows from the stored
//! Workloads alone, so one write, the replacement's admission, moves all the pods to it.
//!
//! The pods of a StatefulSet are tied to one Workload by name. Its replacement, a *growth*, is therefore never admitted.
//! Once the growth has quota, the current Workload takes its size and its admission.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::kueue::condition::{ADMITTED, FINISHED};
use roadstead_api::kueue::{AdmissionTerms, AdoptedCopy, CheckState, Placement, PodSet, WorkloadStatus};
use roadstead_model::cluster::Key;

use super::stored::is_offer;
use super::{Ending, OUT_OF_SYNC, Scheduler, Workload, after};

/// The reason of a slice that finished because its job grew.
pub const SLICE_REPLACED: &str = "WorkloadSliceReplaced";

/// What an unfinished Workload is to its chain.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum SliceRole {
    /// The Workload is no slice, or has finished.
    #[default]
    None,
    Current,
    /// The slice is current, and the slice that it has replaced has yet to finish.
    TakingOver {
        inherits_hold: bool,
    },
    /// The slice is current, and is to take the size and the admission of this growth.
    Growing(Box<GrantedGrowth>),
    /// The slice is to replace the current one.
    Replacement {
        of: Key,
        /// Since when the job has counted towards its time limit.
        running_since: Option<Timestamp>,
        /// The job asks only for pods that a preemptor has taken.
        grows_back: bool,
        /// The attempt on a worker that the slice carries on.
        placement: Option<Box<Placement>>,
        /// The terms on which the job runs.
        terms: Option<Box<AdmissionTerms>>,
    },
    Replaced {
        by: Key,
        /// The slice was deactivated as it was being replaced, and must not finish before its successor is too.
        passes_on_hold: bool,
    },
    /// The job has stopped, or a race has left it with one slice too many.
    Spare {
        beside: Option<Key>,
    },
}

/// The parts of a growth that the current Workload takes over.
#[derive(Clone, Debug, PartialEq)]
pub struct GrantedGrowth {
    pub pod_sets: Vec<PodSet>,
    pub status: WorkloadStatus,
}

impl SliceRole {
    /// False if the job's pods run under another slice.
    pub fn is_current(&self) -> bool {
        matches!(self, Self::None | Self::Current | Self::Growing(_) | Self::TakingOver { .. })
    }

    /// Returns how the slice finishes, if its job has no more use for it.
    pub fn ending(&self) -> Option<Ending> {
        match self {
            Self::Replaced { by, .. } => Some(Ending {
                reason: SLICE_REPLACED,
                message: format!("The job has grown, and runs on under Workload {}.", by.name()),
            }),
            Self::Spare { .. } => Some(unneeded_slice()),
            _ => None,
        }
    }
}

pub fn unneeded_slice() -> Ending {
    Ending { reason: OUT_OF_SYNC, message: "The job no longer needs this larger Workload.".into() }
}

/// True if a Workload is marked as a slice.
pub fn is_slice(workload @ Workload { meta, .. }: &Workload) -> bool {
    meta.annotation_is_true(keys::ELASTIC_JOB)
        || meta.annotation(keys::REPLACEMENT_FOR).is_some()
        || is_growth(workload)
}

pub fn is_growth(workload: &Workload) -> bool {
    workload.meta.annotation(keys::GROWTH_OF).is_some() && !is_offer(workload)
}

/// True for a placed replacement that a Kueue manager has created, or that has replaced one. Kueue records no attempt.
pub fn descends_from_kueue(Workload { meta, status, .. }: &Workload) -> bool {
    meta.annotation(keys::REPLACEMENT_FOR).is_some() && status.attempt() == 0 && status.placed_on().is_some()
}

/// Returns how many pods a Workload of one pod set was admitted with, while it has quota.
pub fn admitted_pods(workload: &Workload) -> Option<i32> {
    workload.status.assignments().first()?.count
}

/// True if a growth has quota for more pods than a Workload was admitted with, and has passed its admission checks.
pub fn is_granted(growth @ Workload { status, .. }: &Workload, current: &Workload) -> bool {
    let has_passed = status.admission_checks.iter().all(|check| check.state == CheckState::Ready);
    is_growth(growth) && has_passed && !status.is_evicted() && admitted_pods(growth) > admitted_pods(current)
}

/// True for a slice that has finished without its job.
pub fn is_superseded(workload @ Workload { status, .. }: &Workload) -> bool {
    let reason = status.conditions.get_if_true(FINISHED).map(|end| end.reason.as_str());
    reason == Some(SLICE_REPLACED) || reason == Some(OUT_OF_SYNC) && is_slice(workload)
}

/// Returns the name by which the pods of a Workload's job know it. For a slice, that is the name of the first slice.
pub fn chain_name(workload @ Workload { meta, .. }: &Workload) -> Key {
    let first = || meta.annotation(keys::SLICE_NAME).or_else(|| replaced_name(workload));
    is_slice(workload).then(first).flatten().map_or_else(|| meta.key.clone(), |name| meta.key.sibling(name))
}

/// Returns the chain or the Workload under which a pod runs, given the annotations of the pod or its template.
pub fn chain_in<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> Option<&'a str> {
    annotation(keys::WORKLOAD).map(|workload| annotation(keys::SLICE_NAME).unwrap_or(workload))
}

fn replaced_name(Workload { meta, .. }: &Workload) -> Option<&str> {
    let (namespace, name) =
        meta.annotation(keys::REPLACEMENT_FOR).or(meta.annotation(keys::GROWTH_OF))?.split_once('/')?;
    (Some(namespace) == meta.key.namespace() && name != meta.key.name()).then_some(name)
}

fn replaces(new: &Workload, old: &Workload) -> bool {
    replaced_name(new) == Some(old.meta.key.name())
}

/// The slices of one chain that are not superseded.
pub struct Chain<'a>(pub Vec<&'a Workload>);

impl<'a> Chain<'a> {
    /// Returns the chain of the Workloads that name it. A manager can write any annotation on its offers, so an offer is
    /// left out of the chain of this cluster's own job, and of another manager's. `first` has the chain's name.
    fn of(mut slices: Vec<&'a Workload>, first: Option<&'a Workload>) -> Self {
        let own = slices.iter().copied().find(|slice| !is_offer(slice) && !is_growth(slice));
        if let Some(Workload { meta: trusted, .. }) = own.or(first) {
            slices.retain(|slice @ Workload { meta, .. }| {
                let home = meta.annotation(keys::HOME_CLUSTER);
                let has_same_sender = meta.label(keys::ORIGIN) == trusted.label(keys::ORIGIN)
                    && (home.is_none() || home == trusted.annotation(keys::HOME_CLUSTER));
                !is_offer(slice) || has_same_sender
            });
        }
        Self(slices)
    }

    fn unfinished(&self) -> impl Iterator<Item = &'a Workload> {
        self.0.iter().copied().filter(|slice| !slice.status.is_finished())
    }

    fn successor(&self, old: &Workload) -> Option<&'a Workload> {
        self.unfinished().find(|new| new.status.is_admitted() && replaces(new, old))
    }

    fn predecessor(&self, new: &Workload) -> Option<&'a Workload> {
        self.unfinished().find(|old| replaces(new, old))
    }

    /// Returns the slice under which the job runs, would run, or has ended.
    pub fn current(&self) -> Option<&'a Workload> {
        let rank = |slice @ Workload { meta, status, .. }: &&'a Workload| {
            let progress =
                (status.is_admitted(), self.predecessor(slice).is_none(), status.reservation().is_some());
            (!status.is_finished(), progress, Reverse((meta.created, &meta.key)))
        };
        self.0.iter().copied().filter(|slice| self.successor(slice).is_none()).max_by_key(rank)
    }

    /// Returns the slice that is to replace the current one. A job that has been told to stop does not grow.
    pub fn replacement(&self) -> Option<&'a Workload> {
        let current @ Workload { meta, spec, status } = self.current()?;
        (status.reservation().is_some() && !status.is_evicted() && spec.active && !meta.deleting)
            .then_some(())?;
        let all = self.unfinished().filter(|new| replaces(new, current) && self.successor(new).is_none());
        all.min_by_key(|new| (new.status.reservation().is_none(), new.meta.created, &new.meta.key))
    }

    pub fn role_of(&self, slice: &Workload) -> SliceRole {
        let is_it = |other: Option<&Workload>| other.is_some_and(|other| other.meta.key == slice.meta.key);
        let is_hold_lost = |old: &Workload, new: &Workload| !old.spec.active && new.spec.active;
        match (self.current(), self.predecessor(slice)) {
            _ if slice.status.is_finished() || self.0.is_empty() => SliceRole::None,
            _ if let Some(new) = self.successor(slice) => SliceRole::Replaced {
                by: new.meta.key.clone(),
                passes_on_hold: is_it(self.predecessor(new))
                    && is_hold_lost(slice, new)
                    && self.successor(new).is_none(),
            },
            (current, Some(old)) if is_it(current) => {
                SliceRole::TakingOver { inherits_hold: is_hold_lost(old, slice) }
            }
            (current, None) if is_it(current) => {
                match self.replacement().filter(|new| is_granted(new, slice)) {
                    Some(Workload { spec, status, .. }) => SliceRole::Growing(
                        GrantedGrowth { pod_sets: spec.pod_sets.clone(), status: status.clone() }.into(),
                    ),
                    None => SliceRole::Current,
                }
            }
            (Some(current), _) if is_it(self.replacement()) => SliceRole::Replacement {
                of: current.meta.key.clone(),
                running_since: running_since(current),
                grows_back: grows_back(slice, current),
                placement: inherited_placement(current),
                terms: current.status.terms.clone(),
            },
            (current, _) => SliceRole::Spare { beside: current.map(|current| current.meta.key.clone()) },
        }
    }
}

/// True if a replacement is no larger than the current slice was before a preemptor shrank it.
fn grows_back(replacement: &Workload, Workload { meta, status, .. }: &Workload) -> bool {
    let had = |pod_set: &PodSet| status.assignments().iter().find(|it| it.name == pod_set.name)?.count;
    let is_within = |pod_set: &PodSet| {
        had(pod_set) >= Some(pod_set.count.saturating_sub(replacement.status.reclaimable(&pod_set.name)))
    };
    meta.annotation_is_true(keys::SHRUNK) && replacement.spec.pod_sets.iter().all(is_within)
}

/// Returns the placement with which a replacement takes over the offer and the copy of a slice that runs on a worker.
fn inherited_placement(Workload { meta, status, .. }: &Workload) -> Option<Box<Placement>> {
    let cluster = Some(status.placed_on()?.into());
    let mut placement = Placement { cluster, ..status.placement.clone().unwrap_or_default() };
    // What a Kueue manager has sent names no attempt.
    if let attempt @ 1.. = placement.attempt {
        let own = || AdoptedCopy { workload: meta.key.name().into(), uid: meta.uid.clone(), attempt }.into();
        placement.adopted.get_or_insert_with(own);
    }
    Some(placement.into())
}

/// Returns how long a job had run, without a stop, before this slice was admitted.
pub fn time_under_earlier_slices(Workload { meta, status, .. }: &Workload) -> SignedDuration {
    let is_first_run = meta.annotation(keys::REPLACEMENT_FOR).is_some() && status.scheduling_stats.is_none();
    SignedDuration::from_secs(
        status.accumulated_past_execution_time_seconds.filter(|_| is_first_run).unwrap_or(0).into(),
    )
}

/// Returns the role of each Workload that is in a chain with a slice.
pub fn roles_among(workloads: &[&Workload]) -> HashMap<Key, SliceRole> {
    let mut chains = HashMap::<_, _>::from_iter(
        workloads.iter().filter(|it| is_slice(it)).map(|it| (chain_name(it), Chain(Vec::new()))),
    );
    for workload in workloads.iter().filter(|workload| !is_superseded(workload)) {
        chains.entry(chain_name(workload)).and_modify(|chain| chain.0.push(workload));
    }
    let members = chains.values().flat_map(|chain| chain.0.iter().map(move |slice| (chain, slice)));
    members.map(|(chain, slice)| (slice.meta.key.clone(), chain.role_of(slice))).collect()
}

/// Returns when a Workload would have been admitted, had all its execution time been in one run.
fn running_since(Workload { status, .. }: &Workload) -> Option<Timestamp> {
    let past = SignedDuration::from_secs(status.accumulated_past_execution_time_seconds.unwrap_or(0).into());
    Some(after(status.conditions.get_if_true(ADMITTED)?.last_transition_time, -past))
}

/// The slices that are not superseded, by chain and by their job's UID.
#[derive(Default)]
pub struct SliceIndex {
    by_chain: HashMap<Key, BTreeSet<Key>>,
    by_job: HashMap<String, BTreeSet<Key>>,
}

impl SliceIndex {
    pub fn update(&mut self, old: Option<&Workload>, new: Option<&Workload>) {
        let versions = [(old, false), (new, true)].into_iter().filter_map(|(it, is_new)| Some((it?, is_new)));
        for (slice, is_listed) in versions.filter(|(it, _)| is_slice(it) && !is_superseded(it)) {
            set_member(&mut self.by_chain, chain_name(slice), &slice.meta.key, is_listed);
            if let Some(job) = &slice.meta.controller {
                set_member(&mut self.by_job, job.uid.clone(), &slice.meta.key, is_listed);
            }
        }
    }
}

fn set_member<K: Eq + Hash>(index: &mut HashMap<K, BTreeSet<Key>>, group: K, member: &Key, is_listed: bool) {
    let mut members = index.remove(&group).unwrap_or_default();
    if is_listed {
        members.insert(member.clone())
    } else {
        members.remove(member)
    };
    index.extend((!members.is_empty()).then_some((group, members)));
}

impl Scheduler {
    /// Returns the chain of a Workload, or the chain of this name. It is empty unless it has a slice.
    pub fn chain(&self, key: &Key) -> Chain<'_> {
        if self.slices.by_chain.is_empty() {
            return Chain(Vec::new());
        }
        let name = self.workload(key).map_or_else(|| key.clone(), chain_name);
        let Some(slices) = self.slices.by_chain.get(&name) else { return Chain(Vec::new()) };
        // The first Workload of a chain may have been created before its job was treated as elastic.
        let first = self.workload(&name);
        let unmarked = first.filter(|first| !is_slice(first) && !is_superseded(first));
        Chain::of(slices.iter().filter_map(|key| self.workload(key)).chain(unmarked).collect(), first)
    }

    pub fn slices_of_job(&self, uid: &str) -> impl Iterator<Item = &Key> {
        self.slices.by_job.get(uid).into_iter().flatten()
    }

    /// Returns the Workload under which the pods run that name this chain or Workload.
    pub fn covering(&self, name: &Key) -> Option<&Workload> {
        self.chain(name).current().or_else(|| self.workload(name))
    }

    /// False for a slice whose job runs under another slice.
    pub fn is_current(&self, workload: &Key) -> bool {
        self.chain(workload).current().is_none_or(|current| current.meta.key == *workload)
    }

    /// Returns the name under which a Workload's pods are known, or `None` if another slice has the pods.
    pub fn pods_key(&self, workload: &Key) -> Option<Key> {
        match self.chain(workload).current() {
            Some(current) => (current.meta.key == *workload).then(|| chain_name(current)),
            None => Some(workload.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use roadstead_api::kueue::condition::{EVICTED, QUOTA_RESERVED};
    use serde_json::json;

    use super::*;
    use crate::fixtures::object;

    /// Reads `name<replaced:CONDITIONS`, with a letter for each condition that is true.
    fn slice(text: &str) -> Workload {
        let (names, letters) = text.split_once(':').unwrap();
        let (name, replaced) = names.split_once('<').map_or((names, None), |(new, old)| (new, Some(old)));
        let types = [('R', QUOTA_RESERVED), ('A', ADMITTED), ('E', EVICTED), ('F', FINISHED)];
        let condition = |(_, type_): &(char, &str)| json!({"type": type_, "status": "True", "reason": "Any", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let conditions = Vec::from_iter(types.iter().filter(|it| letters.contains(it.0)).map(condition));
        let mut annotations = json!({keys::ELASTIC_JOB: "true"});
        json_patch::merge(
            &mut annotations,
            &json!({keys::REPLACEMENT_FOR: replaced.map(|it| format!("team/{it}"))}),
        );
        let workload = json!({
            "metadata": {"namespace": "team", "name": name, "annotations": annotations},
            "spec": {"podSets": []},
            "status": {"conditions": conditions, "admission": {"clusterQueue": "q", "podSetAssignments": []}},
        });
        object(&workload).into_stored().unwrap()
    }

    #[test]
    fn a_hold_that_crosses_the_admission_of_a_replacement_is_passed_on() {
        let (mut old, mut new) = (slice("a:RA"), slice("b<a:RA"));
        old.spec.active = false;
        for is_due in [true, false] {
            let chain = Chain(vec![&old, &new]);
            assert_eq!(chain.role_of(&new), SliceRole::TakingOver { inherits_hold: is_due });
            assert_eq!(
                chain.role_of(&old),
                SliceRole::Replaced { by: new.meta.key.clone(), passes_on_hold: is_due }
            );
            new.spec.active = false;
        }
    }

    #[test]
    fn an_offer_replaces_only_what_its_own_manager_has_sent() {
        let sent = |text, sender: &str| {
            let mut slice = slice(text);
            if let Some((origin, home)) = sender.split_once('/') {
                slice.meta.labels.insert(keys::ORIGIN.into(), origin.into());
                slice
                    .meta
                    .annotations
                    .extend((!home.is_empty()).then(|| (keys::HOME_CLUSTER.into(), home.into())));
            }
            slice
        };
        for (old, new, current) in [
            ("m/1", "m/1", "b"),
            ("m/1", "m/", "b"),
            ("", "m/1", "a"),
            ("m/1", "m/2", "a"),
            ("m/", "m/2", "a"),
            ("m/", "n/", "a"),
        ] {
            let slices = [sent("a:RA", old), sent("b<a:RA", new)];
            let chain = Chain::of(slices.iter().collect(), Some(&slices[0]));
            assert_eq!(chain.current().unwrap().meta.key.name(), current, "{new} after {old}");
        }
    }

    #[test]
    fn a_chain_has_one_current_slice_and_at_most_one_replacement() {
        for (chain, roles) in [
            ("a:", "Current"),
            ("a:RA b<a:", "Current Replacement"),
            ("a:RA b<a:R", "Current Replacement"),
            ("a:RA b<a:RA", "Replaced TakingOver"),
            ("a:RAE b<a:RA", "Replaced TakingOver"),
            ("a:RAE b<a:R", "Current Spare"),
            ("a: b<a:R", "Current Spare"),
            ("a:RA b<a: c<a:R", "Current Spare Replacement"),
            ("a:RA b<a:RA c<b:RA", "Replaced Replaced TakingOver"),
            ("a:RAF b<a:", "None Current"),
            ("a<a:RA", "Current"),
            ("a<b:RA b<a:RA", "Replaced Replaced"),
        ] {
            let slices = Vec::from_iter(chain.split(' ').map(slice));
            let role = |slice| format!("{:?}", Chain(slices.iter().collect()).role_of(slice));
            let found =
                Vec::from_iter(slices.iter().map(|it| role(it).split(' ').next().unwrap().to_owned()));
            assert_eq!(found.join(" "), roles, "{chain}");
        }
    }
}
