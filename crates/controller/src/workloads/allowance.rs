//! How many pods, and how large, an admission covers.

use roadstead_api::kueue::{PodSetAssignment, ResourceGroup};
use roadstead_api::quantity::ResourceList;
use roadstead_engine::Amount;
use roadstead_model::effective_requests::EffectiveRequests;
use roadstead_model::resources::{amount, quantity};
use roadstead_model::workload::WorkloadRequest;

use super::Workload;
use crate::config_cache::ConfigCache;

/// Sidecars and init containers that operators and webhooks add ask for these as a matter of course.
const BASIC_RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

/// What one pod set of a Workload has been given.
pub struct Allowance<'a> {
    /// How many of its pods may run at once now.
    pub pods: usize,
    pub(super) given: &'a PodSetAssignment,
    /// How many pods `given` is for.
    pub(super) admitted: Amount,
    groups: &'a [ResourceGroup],
    effective_requests: &'a EffectiveRequests,
}

impl<'a> Allowance<'a> {
    /// `None` unless the Workload holds quota for this pod set.
    pub fn of(workload: &'a Workload, pod_set: &str, cache: &'a ConfigCache) -> Option<Self> {
        let admission = workload.status.reservation()?;
        let given = admission.pod_set_assignments.iter().find(|it| it.name == pod_set)?;
        let request = WorkloadRequest::of(workload);
        Some(Self {
            pods: request.assignment(given).count.try_into().unwrap_or(usize::MAX),
            given,
            admitted: WorkloadRequest { reclaimable: &[], ..request }.assignment(given).count.into(),
            groups: cache
                .cluster_queues
                .get(&*admission.cluster_queue)
                .map_or(&[], |it| &it.spec.resource_groups),
            effective_requests: &cache.effective_requests,
        })
    }

    /// Whether each pod is charged at least as much as one with this request has to be.
    pub fn covers(&self, request: &ResourceList) -> bool {
        self.shortfall(request).next().is_none()
    }

    /// Each resource of which the pod set has too little for such pods, with what it needs in all.
    pub(super) fn shortfall(&self, request: &ResourceList) -> impl Iterator<Item = (String, Amount)> {
        let counted = self.effective_requests.counted(self.chargeable(request)).into_iter();
        let is_charged = |resource: &str| {
            !self.effective_requests.ignores_uncovered() || self.group_of(resource).is_some()
        };
        counted.filter(move |(resource, _)| is_charged(resource)).filter_map(|(resource, each)| {
            let needed = amount(&resource, each).saturating_mul(self.admitted);
            let held = self.given.resource_usage.get(&resource).map_or(0, |it| amount(&resource, *it));
            (needed > held).then_some((resource, needed))
        })
    }

    /// A request, less the basic resources on which the ClusterQueue sets no limit. Any other resource counts,
    /// so that no device is handed out by a queue that has no quota for it.
    pub fn chargeable(&self, request: &ResourceList) -> ResourceList {
        let mut chargeable = self.limited(request);
        let others = request.iter().filter(|(resource, _)| !BASIC_RESOURCES.contains(&resource.as_str()));
        chargeable.extend(others.map(|(resource, each)| (resource.clone(), *each)));
        chargeable
    }

    /// The basic resources of which a pod may have any amount.
    pub fn uncharged(&self) -> impl Iterator<Item = &'static str> {
        let one = |resource: &str| [(resource.into(), quantity(resource, 1))].into();
        BASIC_RESOURCES.into_iter().filter(move |resource| self.limited(&one(resource)).is_empty())
    }

    /// The part of a request on which the ClusterQueue sets a limit.
    pub fn limited(&self, request: &ResourceList) -> ResourceList {
        let mut request = request.clone();
        request.retain(|resource, each| {
            let counted = self.effective_requests.counted([(resource.clone(), *each)].into());
            counted.keys().any(|it| self.group_of(it).is_some())
        });
        request
    }

    /// The flavor from which more of a resource has to come, if the admission leaves no choice.
    pub(super) fn flavor_for(&self, resource: &str) -> Option<&'a String> {
        let group = self.group_of(resource)?;
        let only = group.flavors.first().filter(|_| group.flavors.len() == 1).map(|it| &it.name);
        group.covered_resources.iter().find_map(|it| self.given.flavors.get(it)).or(only)
    }

    fn group_of(&self, resource: &str) -> Option<&'a ResourceGroup> {
        self.groups.iter().find(|group| group.covered_resources.iter().any(|it| it == resource))
    }
}
