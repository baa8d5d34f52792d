//! The pods of one role in a group, and the Workload's pod set that has their quota.

use roadstead_api::kueue::{PodSet, ReclaimablePods};
use roadstead_api::quantity::ResourceList;

use super::member::{is_started, request, role};
use crate::config_cache::ConfigCache;
use crate::jobs::Job;

pub struct RolePods<'a> {
    pub pod_set: &'a PodSet,
    request: Option<ResourceList>,
    pub succeeded: usize,
    /// For how many of the pod set's pods a serving group has released the quota.
    pub scaled_down: usize,
    /// How many pods are being deleted, and still run.
    pub terminating: usize,
    /// The live pods that the pod set's quota is for.
    pub assigned: Vec<&'a Job>,
}

impl<'a> RolePods<'a> {
    pub fn new(pod_set: &'a PodSet) -> Self {
        let request = request(pod_set);
        Self { pod_set, request, succeeded: 0, scaled_down: 0, terminating: 0, assigned: Vec::new() }
    }

    pub fn is_role_of(&self, pod: &Job) -> bool {
        role(pod) == self.pod_set.name
    }

    /// True if the pod has this role and fits it. A role is only an annotation, so a waiting pod's request is checked.
    pub fn covers(&self, pod: &Job, cache: &ConfigCache) -> bool {
        let same_request = self.request.is_some()
            && pod.member.as_ref().is_some_and(|member| member.request == self.request);
        self.is_role_of(pod)
            && (same_request || is_started(pod) || pod.fits(self.pod_set, &cache.effective_requests))
    }

    pub fn size(&self) -> usize {
        usize::try_from(self.pod_set.count).unwrap_or(0).saturating_sub(self.scaled_down)
    }

    pub fn lacks_pods(&self) -> bool {
        self.succeeded + self.assigned.len() < self.size()
    }

    /// Returns the assigned pods that may run. A replacement waits until the pod that it replaces has stopped.
    pub fn runnable(&self) -> impl Iterator<Item = &'a Job> {
        let free = self.size().saturating_sub(self.succeeded + self.terminating);
        let pods = self.assigned.iter().copied().enumerate();
        pods.filter_map(move |(index, pod)| (index < free || is_started(pod)).then_some(pod))
    }

    /// Returns the pods whose quota is no longer needed. `replicas` is how many pods a serving group wants, if known.
    pub fn reclaimable(&self, replicas: Option<usize>) -> Option<ReclaimablePods> {
        let running = self.terminating + self.assigned.iter().filter(|pod| is_started(pod)).count();
        let unneeded = match replicas {
            Some(replicas) => (self.size() + self.scaled_down).saturating_sub(replicas.max(running).max(1)),
            None => self.succeeded.min(self.size()) + self.scaled_down,
        };
        let count = unneeded.try_into().ok().filter(|count| *count > 0)?;
        Some(ReclaimablePods { name: self.pod_set.name.clone(), count })
    }
}
