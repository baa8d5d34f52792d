//! Compares a job's `own` pod sets with those `queued` in its Workload, to tell whether the Workload is out of date.

use roadstead_api::kueue::PodSet;
use roadstead_model::effective_requests::EffectiveRequests;
use roadstead_model::resources::pod_request;

use super::fields::is_set;
use super::templates::{self, PODSET_INFO_FIELDS};
use super::{Job, podset_info};
use crate::workloads::Workload;

impl Job {
    /// True if the Workload's quota is for exactly the pods that this job would create.
    pub fn matches(&self, workload: &Workload, requests: &EffectiveRequests) -> bool {
        let is_equivalent = |own: &PodSet, queued: &PodSet| {
            let is_partial = || podset_info::partial_count(queued, workload) == Some(own.count);
            own.name == queued.name
                && (own.count == queued.count || self.has_podset_info() && is_partial())
                && self.kind.is_equivalent(self, own, queued, requests)
        };
        self.kind.is_external() || all_pairs(&self.pod_sets, &workload.spec.pod_sets, is_equivalent)
    }

    /// True if this pod is charged no more than one pod of `queued`. The comparison is of effective requests, since the
    /// API server has applied its defaults to the pod, and may not have applied them to the pod set.
    pub(super) fn fits(&self, queued: &PodSet, requests: &EffectiveRequests) -> bool {
        let Some(own) = self.pod_sets.first() else { return false };
        let namespace = self.meta.key.namespace().unwrap_or_default();
        let charge =
            |pod_set: &PodSet| Some(requests.charge(namespace, pod_set.template.spec().ok()?, None).request);
        if own.template == queued.template {
            return true;
        }
        let Some((charged, limits)) = charge(own).zip(charge(queued)) else { return false };
        let limit = |resource| limits.iter().find(|(name, _)| name == resource).map_or(0, |(_, most)| *most);
        own.template.has_resource_claims() <= queued.template.has_resource_claims()
            && charged.iter().all(|(resource, amount)| *amount <= limit(resource))
    }
}

/// True if one pod of each pod set requests the same.
pub fn have_same_requests(own: &PodSet, queued: &PodSet) -> bool {
    let request = |pod_set: &PodSet| {
        let pod = pod_set.template.spec();
        pod.map(|pod| (pod_request(&pod), pod.resource_claims.len(), pod.runtime_class_name))
    };
    own.template == queued.template || request(own) == request(queued)
}

/// True if both lists have the same names, counts and requests.
pub fn need_same_quota(own: &[PodSet], queued: &[PodSet]) -> bool {
    all_pairs(own, queued, |own, queued| {
        own.name == queued.name && own.count == queued.count && have_same_requests(own, queued)
    })
}

/// True if an admission for `queued` is as good for `own`, and a stop would restore the templates of `own`.
pub fn are_scheduled_alike(own: &[PodSet], queued: &[PodSet]) -> bool {
    let constraints = |pod_set: &PodSet| {
        let template = templates::to_json(pod_set);
        let paths = PODSET_INFO_FIELDS.iter().chain(&["/spec/affinity"]);
        Vec::from_iter(paths.map(|path| template.pointer(path).filter(|value| is_set(value)).cloned()))
    };
    let is_alike = |own: &PodSet, queued: &PodSet| {
        own.min_count == queued.min_count && constraints(own) == constraints(queued)
    };
    need_same_quota(own, queued) && all_pairs(own, queued, is_alike)
}

fn all_pairs(own: &[PodSet], queued: &[PodSet], test: impl Fn(&PodSet, &PodSet) -> bool) -> bool {
    own.len() == queued.len() && own.iter().zip(queued).all(|(own, queued)| test(own, queued))
}
