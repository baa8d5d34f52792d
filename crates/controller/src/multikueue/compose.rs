//! What an offer and a copy say on one worker: their names, their queue, and the site's changes.

use roadstead_api::keys;
use roadstead_api::kueue::WorkloadSpec;
use roadstead_api::pod::PodTemplate;
use roadstead_api::policy::Override;
use roadstead_api::validation::is_label_value;
use roadstead_model::cluster::{Key, Kind, Lane, Write};
use roadstead_model::overrides;
use roadstead_model::queues::selects;
use serde_json::{Value, json};

use super::copies::Copies;
use super::identity::{Marks, lease_name};
use super::offer_updates::priority_text;
use super::worker::suffixed;
use crate::jobs::Job;
use crate::workloads::Workload;

/// How a Workload enters a worker.
struct Entry {
    /// The LocalQueue there.
    queue: Key,
    /// The worker is the home cluster itself.
    is_home: bool,
    is_renamed: bool,
}

impl<'a> Copies<'a, '_> {
    pub(super) fn compose_offer(&self, workload @ Workload { meta, status, .. }: &Workload) -> Write {
        let mut marks = self.identity.mark(meta, workload, self.cluster);
        if let Some(seconds) = status.placement.as_ref().and_then(|it| it.lease_seconds) {
            marks.annotate(keys::LEASE, lease_name(&self.identity.home, self.cluster));
            marks.annotate(keys::LEASE_SECONDS, seconds);
        }
        marks.annotate(keys::HOME_PRIORITY, priority_text(&workload.spec));
        if status.reservation().is_none() {
            marks.annotate(keys::AWAITS_VICTIMS, true);
        }
        let Entry { queue, is_home, is_renamed } = self.entry(workload);
        if is_home {
            marks.annotate(keys::AT_HOME, true);
        }
        let name = self.name(&meta.key, is_renamed, &mut marks);
        let spec = WorkloadSpec { queue_name: queue.name().into(), ..self.spec_to_offer(workload) };
        Write::create(Lane::Intake, json!({"metadata": marks, "spec": spec}))
            .addressed_to(name.of(Kind::WORKLOAD))
    }

    /// Its name and its queue follow its offer's, if it has one, whatever the policy has become since.
    pub(super) fn compose_copy(&self, job: &Job, workload: &Workload, offer: Option<&Workload>) -> Write {
        let key = &workload.meta.key;
        let (offered_as, queue) = match (offer, self.entry(workload)) {
            (Some(offer), _) => {
                (self.worker.stored_as(key.of(Kind::WORKLOAD)), offer.spec.queue_name.clone())
            }
            (None, entry) => {
                (self.name(key, entry.is_renamed, &mut Marks::default()), entry.queue.name().into())
            }
        };
        let mut marks = self.identity.mark(&job.meta, workload, self.cluster);
        marks.annotate(keys::HOME_JOB, &job.meta.uid);
        marks.annotate(keys::HOME_SPEC, job.spec_fingerprint(workload));
        job.checkpoint().into_iter().for_each(|it| marks.annotate(keys::RESUME_FROM, it));
        marks.label(keys::QUEUE_NAME, queue);
        marks.annotate(keys::PREBUILT_WORKLOAD, offered_as.name());
        // Older Kueue workers read only the label.
        if is_label_value(offered_as.name()) {
            marks.label(keys::PREBUILT_WORKLOAD, offered_as.name());
        }
        let is_renamed = offered_as != *key;
        if is_renamed {
            marks.annotate(keys::HOME_WORKLOAD_NAME, key.name());
            let groups = [&mut marks.labels, &mut marks.annotations].map(|it| it.get_mut(keys::GROUP_NAME));
            groups.into_iter().flatten().for_each(|group| *group = offered_as.name().into());
        }
        let (name, rules) = (self.name(&job.meta.key, is_renamed, &mut marks), self.overrides(workload));
        let spec = job.spec_for_worker(workload, |template| overrides::apply(&rules, template));
        Write::create(Lane::Lifecycle, json!({"metadata": marks, "spec": spec}))
            .addressed_to(name.of(job.kind.kind()))
    }

    fn entry(&self, workload @ Workload { meta, spec, .. }: &Workload) -> Entry {
        let (cache, at_home) = (self.home.scheduler.cache(), meta.key.sibling(&spec.queue_name));
        let queue = cache.remote_queue(&at_home, self.cluster.name());
        let ours = [&at_home, &queue].map(|key| cache.local_queues.get(key));
        let is_home = ours.into_iter().flatten().any(|it| self.worker.cache.has_local_queue(&it.meta));
        let settings =
            cache.fleet_for(workload).and_then(|it| cache.fleets.cluster_settings(it, self.cluster.name()));
        Entry { queue, is_home, is_renamed: is_home || settings.is_some_and(|it| it.rename_copies) }
    }

    fn name(&self, original: &Key, is_renamed: bool, marks: &mut Marks) -> Key {
        if !is_renamed {
            return original.clone();
        }
        marks.annotate(keys::HOME_NAME, original.name());
        suffixed(&self.identity.home, self.cluster.name(), original)
    }

    fn spec_to_offer(&self, workload @ Workload { meta, spec, status }: &Workload) -> WorkloadSpec {
        let mut spec = spec.clone();
        // An offer is created without a status, so a gate that is open here would be closed there.
        spec.preemption_gates.retain(|gate| !status.is_gate_open(&gate.name));
        // The pods of a group that have succeeded are not sent again, and the worker must not wait for them.
        for done in status.reclaimable_pods.iter().filter(|_| meta.annotation_is_true(keys::IS_GROUP)) {
            if let Some(pod_set) = spec.pod_sets.iter_mut().find(|pod_set| pod_set.name == done.name) {
                pod_set.count = pod_set.count.saturating_sub(done.count).max(0);
            }
        }
        let rules = self.overrides(workload);
        if !rules.is_empty() {
            // The worker compares the offer with the copy, so only what can be changed in both is.
            let implied =
                self.home.jobs.owners(workload).next().map(Job::implied_pod_sets).unwrap_or_default();
            for pod_set in spec.pod_sets.iter_mut().filter(|pod_set| !implied.contains(&pod_set.name)) {
                pod_set.template = overridden(&pod_set.template, &rules).unwrap_or(pod_set.template.clone());
            }
        }
        spec
    }

    fn overrides(&self, workload: &Workload) -> Vec<&'a Override> {
        let (cache, engine) = (self.home.scheduler.cache(), self.home.scheduler.engine());
        let policy = cache.fleet_for(workload).and_then(|fleet| cache.fleets.policy(fleet));
        let Some((policy, worker)) = policy.zip(engine.worker(self.cluster.name())) else {
            return Vec::new();
        };
        policy
            .overrides
            .iter()
            .filter(|rule| selects(rule.cluster_selector.as_ref(), &worker.labels))
            .collect()
    }
}

fn overridden(template: &PodTemplate, rules: &[&Override]) -> Option<PodTemplate> {
    let mut template: Value = serde_json::from_str(template.json()).ok()?;
    overrides::apply(rules, &mut template);
    PodTemplate::new(template).ok()
}
