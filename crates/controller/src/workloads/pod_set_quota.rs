//! How many pods an admission covers, and how large they may be.

use roadstead_api::kueue::{PodSetAssignment, ResourceGroup};
use roadstead_api::quantity::ResourceList;
use roadstead_engine::Amount;
use roadstead_model::effective_requests::EffectiveRequests;
use roadstead_model::resources::{amount, quantity};
use roadstead_model::workload::WorkloadRequest;

use super::Workload;
use crate::config_cache::ConfigCache;

/// The resources that the sidecars and init containers of operators and webhooks routinely request.
const BASIC_RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

/// The quota that one pod set of a Workload has reserved.
pub struct PodSetQuota<'a> {
    /// How many pods may run at once now.
    pub pods: usize,
    assignment: &'a PodSetAssignment,
    /// How many pods were admitted, including those that have since been reclaimed or given up.
    admitted: Amount,
    groups: &'a [ResourceGroup],
    effective_requests: &'a EffectiveRequests,
}

impl<'a> PodSetQuota<'a> {
    /// Returns `None` unless the Workload has quota for this pod set.
    pub fn of(workload: &'a Workload, pod_set: &str, cache: &'a ConfigCache) -> Option<Self> {
        let admission = workload.status.reservation()?;
        let assignment = admission.pod_set_assignments.iter().find(|entry| entry.name == pod_set)?;
        let request = WorkloadRequest::of(workload);
        let asked = workload.spec.pod_sets.iter().find(|asked| asked.name == pod_set);
        let queue = cache.cluster_queues.get(&*admission.cluster_queue);
        Some(Self {
            pods: request.assignment(assignment).count.try_into().unwrap_or(usize::MAX),
            assignment,
            admitted: assignment.count.or(asked.map(|asked| asked.count)).unwrap_or(0).max(0).into(),
            groups: queue.map_or(&[], |queue| &queue.spec.resource_groups),
            effective_requests: &cache.effective_requests,
        })
    }

    /// True if the quota is enough for all the admitted pods, if each of them has this request.
    pub fn covers(&self, request: &ResourceList) -> bool {
        self.shortfall(request).next().is_none()
    }

    /// Returns each resource whose quota is too small for pods with this request, and the total that they need.
    pub(super) fn shortfall(&self, request: &ResourceList) -> impl Iterator<Item = (String, Amount)> {
        // A DeviceClass that comes to back an extended resource does not change the charge of a running job.
        let is_admitted_by_name = |resource: &str| self.assignment.resource_usage.get(resource).is_some();
        let request =
            self.effective_requests.devices.map_extended(self.chargeable(request), is_admitted_by_name);
        let counted = self.effective_requests.counted(request).into_iter();
        let is_charged = |resource: &str| {
            !self.effective_requests.ignores_uncovered() || self.group_of(resource).is_some()
        };
        counted.filter(move |(resource, _)| is_charged(resource)).filter_map(|(resource, per_pod)| {
            let [reserved, shared, reused] = [
                &self.assignment.resource_usage,
                &self.assignment.shared_usage,
                &self.assignment.reused_usage,
            ]
            .map(|usage| usage.get(&resource).map_or(0, |total| amount(&resource, *total)));
            let needed = amount(&resource, per_pod)
                .saturating_mul(self.admitted)
                .saturating_add(shared)
                .saturating_sub(reused);
            (needed > reserved).then_some((resource, needed))
        })
    }

    /// Returns a request without the basic resources for which the ClusterQueue has no quota. Any other resource
    /// counts, so that a ClusterQueue never hands out a device for which it has no quota.
    pub fn chargeable(&self, request: &ResourceList) -> ResourceList {
        let mut chargeable = self.with_quota(request);
        let others = request.iter().filter(|(resource, _)| !BASIC_RESOURCES.contains(&resource.as_str()));
        chargeable.extend(others.map(|(resource, per_pod)| (resource.clone(), *per_pod)));
        chargeable
    }

    /// Returns the basic resources of which a pod may request any amount.
    pub fn uncharged(&self) -> impl Iterator<Item = &'static str> {
        let one_unit = |resource: &str| [(resource.into(), quantity(resource, 1))].into();
        BASIC_RESOURCES.into_iter().filter(move |resource| self.with_quota(&one_unit(resource)).is_empty())
    }

    /// Returns the part of a request for which the ClusterQueue has quota.
    pub fn with_quota(&self, request: &ResourceList) -> ResourceList {
        let mut request = request.clone();
        request.retain(|resource, per_pod| {
            let counted = self.effective_requests.counted([(resource.clone(), *per_pod)].into());
            counted.keys().any(|name| self.group_of(name).is_some())
        });
        request
    }

    /// Returns the flavor that more of a resource has to come from, if the admission leaves no choice.
    pub(super) fn flavor_for(&self, resource: &str) -> Option<&'a String> {
        let group = self.group_of(resource)?;
        let only_flavor = group.flavors.first().filter(|_| group.flavors.len() == 1).map(|only| &only.name);
        group.covered_resources.iter().find_map(|name| self.assignment.flavors.get(name)).or(only_flavor)
    }

    fn group_of(&self, resource: &str) -> Option<&'a ResourceGroup> {
        self.groups.iter().find(|group| group.covered_resources.iter().any(|name| name == resource))
    }
}
