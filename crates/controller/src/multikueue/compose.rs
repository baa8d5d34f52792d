//! Builds the manifests of offers and copies: their names, their LocalQueue, and the FleetPolicy's overrides. Also
//! patches an offer: to stop its job, to pass on a new scale or priority, or to answer a liveness probe.

use roadstead_api::keys;
use roadstead_api::kueue::{PriorityClassRef, WorkloadSpec};
use roadstead_api::pod::PodTemplate;
use roadstead_api::policy::Override;
use roadstead_api::validation::is_label_value;
use roadstead_model::cluster::{Key, Kind, Lane, Write};
use roadstead_model::overrides;
use roadstead_model::queues::selects;
use serde_json::{Value, json};

use super::attempt::WritePolicy;
use super::copies::Copies;
use super::identity::{RemoteMeta, lease_name};
use super::worker::suffixed_name;
use crate::jobs::leader_worker_set::set_of;
use crate::jobs::{Job, STATEFUL_SETS};
use crate::workloads::slices::is_slice;
use crate::workloads::{PodSetQuota, Workload, is_for_pod_group};

/// Where and how a Workload is submitted on a worker.
struct Target {
    local_queue: Key,
    /// The worker is the home cluster itself.
    is_home: bool,
    /// The offer and the copies get a suffix, so that their names do not collide with others on the worker.
    is_renamed: bool,
}

impl<'a> Copies<'a, '_> {
    pub(super) fn compose_offer(&self, workload @ Workload { meta, status, .. }: &Workload) -> Write {
        let mut metadata = self.identity.metadata_for(meta, workload, self.cluster);
        if let Some(seconds) = status.placement.as_ref().and_then(|placement| placement.lease_seconds) {
            metadata.annotate(keys::LEASE, lease_name(&self.identity.home, self.cluster));
            metadata.annotate(keys::LEASE_SECONDS, seconds);
        }
        metadata.annotate(keys::HOME_PRIORITY, priority_text(&workload.spec));
        if status.reservation().is_none() {
            metadata.annotate(keys::AWAITS_VICTIMS, true);
        }
        let Target { local_queue, is_home, is_renamed } = self.target(workload);
        if is_home {
            metadata.annotate(keys::AT_HOME, true);
        }
        let object = self.assign_name(&meta.key, is_renamed, &mut metadata).of(Kind::WORKLOAD);
        // Each attempt begins a chain of its own on the worker.
        if is_slice(workload) {
            metadata.annotate(keys::SLICE_NAME, object.key.name());
        }
        let spec = WorkloadSpec { queue_name: local_queue.name().into(), ..self.spec_to_offer(workload) };
        Write::create(Lane::Intake, json!({"metadata": metadata, "spec": spec})).addressed_to(object)
    }

    /// Builds a copy. Its name and its queue follow those of the offer, if any, whatever the policy has become since.
    pub(super) fn compose_copy(&self, job: &Job, workload: &Workload, offer: Option<&Workload>) -> Write {
        let (key, Target { local_queue, is_renamed, .. }) = (&workload.meta.key, self.target(workload));
        let (offer_key, queue) = match offer {
            Some(offer) => (self.worker.remote_name(key.of(Kind::WORKLOAD)), offer.spec.queue_name.as_str()),
            None => (self.assign_name(key, is_renamed, &mut RemoteMeta::default()), local_queue.name()),
        };
        let mut metadata = self.identity.metadata_for(&job.meta, workload, self.cluster);
        metadata.annotate(keys::HOME_JOB, &job.meta.uid);
        metadata.annotate(keys::HOME_SPEC, job.spec_fingerprint(workload));
        if let Some(checkpoint) = job.checkpoint() {
            metadata.annotate(keys::RESUME_FROM, checkpoint);
        }
        metadata.label(keys::QUEUE_NAME, queue);
        // The set stays at home. Kueue would lift the gates of a LeaderWorkerSet's pod whose set it cannot find.
        if set_of(&job.meta).is_some() {
            metadata.annotate(keys::SUSPENDING_PARENT, STATEFUL_SETS);
        }
        metadata.annotate(keys::PREBUILT_WORKLOAD, offer_key.name());
        // Older Kueue workers read only the label.
        if is_label_value(offer_key.name()) {
            metadata.label(keys::PREBUILT_WORKLOAD, offer_key.name());
        }
        let is_renamed = offer_key != *key;
        if is_renamed {
            metadata.annotate(keys::HOME_WORKLOAD_NAME, key.name());
            let maps = [&mut metadata.labels, &mut metadata.annotations];
            let groups = maps.into_iter().filter_map(|map| map.get_mut(keys::GROUP_NAME));
            groups.for_each(|group| *group = offer_key.name().into());
        }
        let object = self.assign_name(&job.meta.key, is_renamed, &mut metadata).of(job.kind.kind());
        let spec = self.spec_to_copy(job, workload);
        Write::create(Lane::Lifecycle, json!({"metadata": metadata, "spec": spec})).addressed_to(object)
    }

    pub(super) fn spec_to_copy(&self, job: &Job, workload: &Workload) -> Value {
        let rules = self.overrides(workload);
        job.spec_for_worker(workload, |template| overrides::apply(&rules, template))
    }

    fn target(&self, workload @ Workload { meta, spec, .. }: &Workload) -> Target {
        let (cache, home_queue) = (self.home.scheduler.cache(), meta.key.sibling(&spec.queue_name));
        let local_queue = cache.remote_queue(&home_queue, self.cluster.name());
        let at_home = [&home_queue, &local_queue].map(|key| cache.local_queues.get(key));
        let is_home = at_home.iter().flatten().any(|queue| self.worker.cache.has_local_queue(&queue.meta));
        let fleet = cache.fleet_of_workload(workload);
        let settings = fleet.and_then(|fleet| cache.fleets.cluster_settings(fleet, self.cluster.name()));
        let is_renamed = is_home || settings.is_some_and(|settings| settings.rename_copies);
        Target { local_queue, is_home, is_renamed }
    }

    /// Returns an object's name on the worker. If the name differs from the original, `metadata` records the original.
    fn assign_name(&self, original: &Key, is_renamed: bool, metadata: &mut RemoteMeta) -> Key {
        if !is_renamed {
            return original.clone();
        }
        metadata.annotate(keys::HOME_NAME, original.name());
        suffixed_name(&self.identity.home, self.cluster.name(), original)
    }

    fn spec_to_offer(&self, workload @ Workload { meta, spec, status }: &Workload) -> WorkloadSpec {
        let mut spec = spec.clone();
        // An offer is created without a status, so a gate that is open at home would be closed on the worker.
        spec.preemption_gates.retain(|gate| !status.is_gate_open(&gate.name));
        // The pods of a group that have succeeded are not sent again, and the worker must not wait for them.
        for done in status.reclaimable_pods.iter().filter(|_| is_for_pod_group(meta)) {
            if let Some(pod_set) = spec.pod_sets.iter_mut().find(|pod_set| pod_set.name == done.name) {
                pod_set.count = pod_set.count.saturating_sub(done.count).max(0);
            }
        }
        let rules = self.overrides(workload);
        if !rules.is_empty() {
            // The worker compares the offer with the copy, so a pod set without a template in the job is not changed.
            let job = self.home.jobs.owners(workload).next();
            let implied = job.map(Job::pod_sets_without_template).unwrap_or_default();
            for pod_set in spec.pod_sets.iter_mut().filter(|pod_set| !implied.contains(&pod_set.name)) {
                pod_set.template = overridden(&pod_set.template, &rules).unwrap_or(pod_set.template.clone());
            }
        }
        spec
    }

    fn overrides(&self, workload: &Workload) -> Vec<&'a Override> {
        let (cache, engine) = (self.home.scheduler.cache(), self.home.scheduler.engine());
        let Some(worker) = engine.worker(self.cluster.name()) else { return Vec::new() };
        let policy = cache.fleet_of_workload(workload).and_then(|fleet| cache.fleets.policy(fleet));
        let rules = policy.into_iter().flat_map(|policy| &policy.overrides);
        rules.filter(|rule| selects(rule.cluster_selector.as_ref(), &worker.labels)).collect()
    }

    pub(super) fn update_offer(&self, offer: &Workload, policy: WritePolicy) -> Option<Write> {
        let home = self.home.scheduler.workload(&offer.meta.key);
        let patch = match home.filter(|home| self.is_current(&offer.meta, home)) {
            _ if offer.meta.deleting => return None,
            Some(_) if policy == WritePolicy::KeepCopy => {
                offer.spec.active.then(|| json!({"spec": {"active": false}}))
            }
            Some(home) => self
                .replicas_patch(offer, home)
                .or_else(|| self.slice_patch(offer, home))
                .or_else(|| priority_patch(offer, home)),
            None => None,
        };
        let patch = patch.or_else(|| self.probe_answer(offer))?;
        Some(Write::merge(Lane::Lifecycle, &offer.meta, patch))
    }

    /// Passes on a StatefulSet's scale. A worker has only the pods, and cannot tell a scale-down from a restart.
    fn replicas_patch(&self, offer: &Workload, home: &Workload) -> Option<Value> {
        let [pod_set] = &home.spec.pod_sets[..] else { return None };
        if !home.meta.annotation_is_true(keys::GROUP_SERVING) {
            return None;
        }
        let replicas = PodSetQuota::of(home, &pod_set.name, self.home.scheduler.cache())?.pods.to_string();
        let offered = || offer.spec.pod_sets.first().map(|pod_set| pod_set.count.to_string());
        let sent = offer.meta.annotation(keys::REPLICAS).map(String::from).or_else(offered)?;
        (sent != replicas).then(|| json!({"metadata": {"annotations": {keys::REPLICAS: replicas}}}))
    }

    /// Marks an offer as a slice, if it was sent before its job counted as elastic.
    fn slice_patch(&self, offer: &Workload, home: &Workload) -> Option<Value> {
        let is_due = !is_slice(offer) && self.home.jobs.owners(home).next().is_some_and(|job| job.is_elastic);
        is_due.then(|| json!({"metadata": {"annotations": {keys::ELASTIC_JOB: "true"}}}))
    }

    /// Removes another manager's probe annotation, which shows that this manager is alive.
    fn probe_answer(&self, Workload { meta, .. }: &Workload) -> Option<Value> {
        let is_probed = meta.annotation(keys::LIVENESS_PROBE).is_some() && self.identity.owns(meta);
        is_probed.then(|| json!({"metadata": {"annotations": {keys::LIVENESS_PROBE: null}}}))
    }
}

fn overridden(template: &PodTemplate, rules: &[&Override]) -> Option<PodTemplate> {
    let mut template: Value = serde_json::from_str(template.json()).ok()?;
    overrides::apply(rules, &mut template);
    PodTemplate::new(template).ok()
}

/// Returns the WorkloadPriorityClass. A class of any other kind cannot be changed while the offer has quota.
fn priority_class(spec: &WorkloadSpec) -> Option<&PriorityClassRef> {
    spec.priority_class_ref.as_ref().filter(|class| class.kind == Kind::WORKLOAD_PRIORITY.name)
}

/// Returns the value of the annotation `keys::HOME_PRIORITY`.
pub(super) fn priority_text(spec: &WorkloadSpec) -> String {
    format!("{}={}", priority_class(spec).map_or("", |class| &class.name), spec.priority.unwrap_or_default())
}

/// Passes on each change of priority once, so that a worker that sets another priority has the last word.
fn priority_patch(offer: &Workload, home: &Workload) -> Option<Value> {
    let (sent, wanted) = (offer.meta.annotation(keys::HOME_PRIORITY), priority_text(&home.spec));
    if sent.map_or_else(|| priority_text(&offer.spec), String::from) == wanted || offer.status.is_finished() {
        return None;
    }
    let mut spec = json!({"priority": home.spec.priority.unwrap_or_default()});
    if let Some(class) = priority_class(&offer.spec).and(priority_class(&home.spec)) {
        spec["priorityClassRef"] = json!(class);
    }
    Some(json!({"metadata": {"annotations": {keys::HOME_PRIORITY: wanted}}, "spec": spec}))
}
