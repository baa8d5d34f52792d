//! Resizes an elastic job on its worker, after the slice at home has been admitted at the new size.
//!
//! The slices at home and those on the worker are two chains. Each new slice at home inherits the attempt, so growth
//! that a worker refuses cannot disturb the job. The manager then moves the worker's chain and the copy towards the size
//! that is charged at home:
//!
//! | To | Steps |
//! |---|---|
//! | Grow | Offer a replacement. Once the worker has admitted it, scale the copy up, and name the replacement in it |
//! | Shrink | Scale the copy down. The worker lowers its slice as the pods go, and home lowers its own to match |
//!
//! A job that scales itself is not scaled by the manager. Its worker reports the size that it wants on the offer.

use std::collections::BTreeMap;

use roadstead_api::keys;
use roadstead_api::kueue::condition::QUOTA_RESERVED;
use roadstead_api::kueue::{PodSet, WorkloadSpec};
use roadstead_api::validation::is_label_value;
use roadstead_model::cluster::{Key, Kind, KubeEvent, Lane, Write, Writer};
use roadstead_model::messages::excerpt;
use roadstead_model::text::fingerprint;
use serde_json::{Value, json};

use super::MultiKueue;
use super::attempt::Attempt;
use super::copies::Copies;
use super::identity::RemoteMeta;
use super::worker::{RemoteChain, View, suffixed_name};
use crate::jobs::Job;
use crate::reconcilers::ManagerView;
use crate::workloads::Workload;
use crate::workloads::slices::{chain_name, is_slice, is_superseded};

/// The annotations of an offer that its replacement does not inherit.
const NOT_INHERITED: [&str; 4] =
    [keys::WANTED_PODS, keys::SHRUNK, keys::AWAITS_VICTIMS, keys::LIVENESS_PROBE];

/// An elastic job that runs on a worker. Counts are in the order of the pod sets.
pub struct Resize<'a, 'c> {
    copies: &'c Copies<'a, 'c>,
    job: &'a Job,
    home: &'a Workload,
    copy: &'a Job,
    chain: &'a RemoteChain,
    /// The chain's current slice.
    offer: &'a Workload,
    /// The pods that the job wants, as far as they are charged at home.
    target: Vec<i32>,
}

impl<'a> Copies<'a, '_> {
    /// Returns the state of a Workload's job, if that is elastic and both clusters have started it.
    pub(super) fn resize<'c>(&'c self, workload: &Key) -> Option<Resize<'a, 'c>> {
        let (chain, ManagerView { scheduler, jobs }) = (self.worker.slices(workload)?, self.home);
        let job = jobs.owners(scheduler.workload(workload)?).next()?;
        let (home, sizes) = (self.workload_placed_here(job)?, jobs.elastic_size(job)?.pod_sets);
        self.current_offer(home)?;
        let offer = chain
            .current()
            .filter(|it| it.status.is_admitted() && !it.status.is_evicted() && !it.meta.deleting)?;
        let copy = self
            .current_copy(job, home)
            .filter(|it| !it.is_suspended() && !it.meta.deleting && it.ended.is_none())?;
        let limit =
            |name: &str| scheduler.shrink(workload).and_then(|shrink| shrink.limit(name)).unwrap_or(i32::MAX);
        let pairs = home.spec.pod_sets.iter().zip(&sizes);
        let target =
            pairs.map(|(charged, size)| size.wanted.min(charged.count).min(limit(&size.name))).collect();
        Some(Resize { copies: self, job, home, copy, chain, offer, target })
    }
}

fn counts(pod_sets: &[PodSet]) -> Vec<i32> {
    pod_sets.iter().map(|pod_set| pod_set.count).collect()
}

fn combine(left: &[i32], right: &[i32], choose: fn(i32, i32) -> i32) -> Vec<i32> {
    left.iter().zip(right).map(|(left, right)| choose(*left, *right)).collect()
}

impl Resize<'_, '_> {
    /// False while a write to the slice at home is in flight, since that write may be lowering the counts.
    pub fn is_charge_known(&self, home_writer: &Writer) -> bool {
        !home_writer.is_busy(&self.home.meta.key.of(Kind::WORKLOAD))
    }

    /// Returns the next write to any slice of the worker's chain.
    pub fn slice_write(&self) -> Option<Write> {
        let offered = counts(&self.offer.spec.pod_sets);
        let larger = Some(combine(&offered, &self.target, i32::max)).filter(|larger| *larger != offered);
        let replacement = match (self.chain.replacement(), larger) {
            (None, None) => None,
            (None, Some(larger)) => Some(self.create_replacement(&larger)),
            (Some(pending), Some(larger)) if counts(&pending.spec.pod_sets) == larger => None,
            (Some(pending), Some(larger)) if pending.status.reservation().is_none() => {
                Some(self.set_counts(pending, &larger))
            }
            // The deletion names the version that it is based on, so it fails if the worker has just admitted the slice.
            (Some(pending), _) => delete(pending),
        };
        self.lower_offer(&offered).or(replacement).or_else(|| self.delete_superseded())
    }

    /// Lowers an offer that is larger than the charge at home. Kueue never lowers an offer, so that is done for it too.
    fn lower_offer(&self, offered: &[i32]) -> Option<Write> {
        let mut most = counts(&self.home.spec.pod_sets);
        if self.copy.is_inherited() && !self.job.scales_itself() {
            most = combine(&most, &self.target, i32::min);
        }
        let lowered = combine(offered, &most, i32::min);
        (lowered != offered).then(|| self.set_counts(self.offer, &lowered))
    }

    fn pod_sets(&self, counts: &[i32]) -> Vec<PodSet> {
        let pairs = self.offer.spec.pod_sets.iter().zip(counts);
        pairs.map(|(pod_set, count)| PodSet { count: *count, ..pod_set.clone() }).collect()
    }

    fn set_counts(&self, Workload { meta, .. }: &Workload, counts: &[i32]) -> Write {
        let patch = json!({"spec": {"podSets": self.pod_sets(counts)}});
        Write::merge(Lane::Lifecycle, meta, patch).addressed_to(meta.key.of(Kind::WORKLOAD))
    }

    fn create_replacement(&self, counts: &[i32]) -> Write {
        let Workload { meta, spec, .. } = self.offer;
        let mut metadata = RemoteMeta { labels: meta.labels.clone(), annotations: meta.annotations.clone() };
        metadata.labels.retain(|key, _| key != keys::JOB_UID);
        metadata.annotations.retain(|key, _| !NOT_INHERITED.contains(&key.as_str()));
        metadata.annotate(keys::SLICE_NAME, chain_name(self.offer).name());
        metadata.annotate(keys::REPLACEMENT_FOR, &meta.key);
        let spec =
            WorkloadSpec { pod_sets: self.pod_sets(counts), preemption_gates: Vec::new(), ..spec.clone() };
        let write = Write::create(Lane::Lifecycle, json!({"metadata": metadata, "spec": spec}));
        write.addressed_to(self.replacement_name().of(Kind::WORKLOAD))
    }

    /// Returns the name of the slice at home, which Kueue would look for. If that cannot be used, it gets a suffix.
    fn replacement_name(&self) -> Key {
        let name = &self.home.meta.key;
        let is_renamed = self.offer.meta.annotation(keys::HOME_NAME).is_some();
        if !is_renamed
            && *name != chain_name(self.offer)
            && self.chain.all().all(|slice| slice.meta.key != *name)
        {
            return name.clone();
        }
        let uids = Vec::from_iter(self.chain.all().map(|slice| slice.meta.uid.as_str()));
        suffixed_name(&fingerprint(&uids, 16), self.copies.cluster.name(), name)
    }

    /// Deletes a finished slice. The first stays, since it owns the job's dependencies, and so does one that the copy names.
    fn delete_superseded(&self) -> Option<Write> {
        let named = self.copy.meta.annotation(keys::PREBUILT_WORKLOAD);
        let is_needed =
            |slice: &Workload| slice.meta.key == chain_name(slice) || named == Some(slice.meta.key.name());
        self.chain.all().filter(|slice| is_superseded(slice) && !is_needed(slice)).find_map(delete)
    }

    /// Returns the edit that scales the copy down to the target, or up as far as the worker has admitted.
    pub fn copy_write(&self) -> Option<Write> {
        let Self { copies, job, home, copy, offer, .. } = self;
        let allowed = combine(&counts(&copy.pod_sets), &counts(&offer.spec.pod_sets), i32::max);
        let mut metadata = self.slice_name_patch();
        // Kueue would not keep what the start has added to the templates.
        let spec = (job.kind.upgrades_in_place() && !copy.is_inherited()).then(|| job.spec_fingerprint(home));
        let upgrade = spec.filter(|spec| copy.meta.annotation(keys::HOME_SPEC) != Some(spec)).map(|spec| {
            json_patch::merge(&mut metadata, &json!({"annotations": {keys::HOME_SPEC: spec}}));
            copies.spec_to_copy(job, home)
        });
        copy.sync_copy(job, &combine(&allowed, &self.target, i32::min), upgrade, &metadata)
    }

    /// Returns the metadata that makes the copy name the current slice, if it names another.
    fn slice_name_patch(&self) -> Value {
        let (name, chain) = (self.offer.meta.key.name(), chain_name(self.offer));
        if self.copy.meta.annotation(keys::PREBUILT_WORKLOAD) == Some(name) {
            return json!({});
        }
        let first = self.copy.meta.annotation(keys::HOME_WORKLOAD_NAME).unwrap_or(chain.name());
        json!({
            "labels": {keys::PREBUILT_WORKLOAD: Some(name).filter(|name| is_label_value(name))},
            "annotations": {keys::PREBUILT_WORKLOAD: name, keys::HOME_WORKLOAD_NAME: first},
        })
    }

    /// Returns the reason and the message of the worker's answer to a replacement that waits.
    fn answer(&self) -> Option<(&str, &str)> {
        let answer = self.chain.replacement()?.status.conditions.get(QUOTA_RESERVED)?;
        (!answer.is_true() && answer.reason != "PendingEvaluation")
            .then_some((&answer.reason, &answer.message))
    }
}

fn delete(Workload { meta, .. }: &Workload) -> Option<Write> {
    (!meta.deleting).then(|| Write::delete(Lane::Cleanup, meta).addressed_to(meta.key.of(Kind::WORKLOAD)))
}

impl MultiKueue {
    fn remote_chain(&self, workload: &Workload) -> Option<(View<'_>, &RemoteChain)> {
        let worker = self
            .registry
            .workers
            .get(workload.status.placed_on().filter(|_| is_slice(workload))?)?
            .last_view();
        Some((worker, worker.slices(&workload.meta.key)?))
    }

    /// Returns the pods that a job which scales itself wants on its worker, as far as the worker has said.
    pub fn wanted_pods(&self, workload: &Workload) -> Option<BTreeMap<String, i32>> {
        let offer = self.remote_chain(workload)?.1.current()?;
        let entries = offer.meta.annotation(keys::WANTED_PODS).into_iter().flat_map(|text| text.split(','));
        let reported = entries
            .filter_map(|entry| entry.split_once('='))
            .filter_map(|(name, count)| Some((name.into(), count.parse().ok()?)));
        let offered = offer.spec.pod_sets.iter().map(|pod_set| (pod_set.name.clone(), pod_set.count));
        Some(offered.chain(reported.filter(|(_, count)| *count >= 0)).collect())
    }

    /// Returns the most pods of each pod set that a Workload's worker may run. It is unknown during a write.
    pub(super) fn offered_counts(&self, workload: &Workload) -> Option<BTreeMap<String, i32>> {
        let (worker, chain) = self.remote_chain(workload)?;
        let mut most = BTreeMap::new();
        for PodSet { name, count, .. } in
            chain.current().into_iter().chain(chain.replacement()).flat_map(|it| &it.spec.pod_sets)
        {
            let entry = most.entry(name.clone()).or_insert(*count);
            *entry = (*count).max(*entry);
        }
        (!worker.is_busy(&workload.meta.key.of(Kind::WORKLOAD))).then_some(most)
    }

    /// Returns an event that says why the worker has not resized a job, once for each cause.
    pub(super) fn resize_event(
        &self,
        attempt: &mut Attempt,
        key: &Key,
        home: ManagerView,
    ) -> Option<KubeEvent> {
        let copies = self.copies(&attempt.cluster, self.registry.live(&attempt.cluster)?, home);
        let cluster = attempt.cluster.name();
        let Some(resize) = copies.resize(key) else {
            let pod = copies.pod_beyond_offer(home.scheduler.workload(key)?)?;
            let is_new =
                attempt.reported_resize_cause.replace(pod.meta.uid.clone()).as_ref() != Some(&pod.meta.uid);
            let message = format!(
                "The pod waits until worker cluster {cluster:?} has quota for the StatefulSet's added pods."
            );
            return is_new.then(|| pod.event("ResizePending", &message));
        };
        let (cause, message) = match (attempt.resize_refusal.take(), resize.answer()) {
            (Some(refusal), _) => {
                let advice = "If the manager lacks a right there, run `roadstead join` for it again";
                (
                    refusal.clone(),
                    format!("Worker cluster {cluster:?} refuses to resize the job: {refusal}. {advice}."),
                )
            }
            (None, Some((reason, message))) => (
                reason.into(),
                format!("Worker cluster {cluster:?} has not admitted the added pods: {}.", excerpt(message)),
            ),
            (None, None) => return None,
        };
        let is_new = attempt.reported_resize_cause.replace(cause.clone()) != Some(cause);
        is_new.then(|| resize.job.event("ResizePending", &message).warning())
    }
}
