//! The pods of one role in a group, against the pod set that is their quota.

use roadstead_api::kueue::{PodSet, ReclaimablePods};
use roadstead_api::quantity::ResourceList;

use super::{is_under_way, member, role};
use crate::config_cache::ConfigCache;
use crate::jobs::Job;

pub struct RolePods<'a> {
    pub pod_set: &'a PodSet,
    request: Option<ResourceList>,
    pub succeeded: usize,
    /// How many of the pod set's pods a serving group has given up the quota for.
    pub scaled_down: usize,
    /// Those that have been deleted and still run.
    pub terminating: usize,
    pub seated: Vec<&'a Job>,
}

impl<'a> RolePods<'a> {
    pub fn new(pod_set: &'a PodSet) -> Self {
        Self {
            pod_set,
            request: member::request(pod_set),
            succeeded: 0,
            scaled_down: 0,
            terminating: 0,
            seated: Vec::new(),
        }
    }

    pub fn is_for(&self, pod: &Job) -> bool {
        role(pod) == self.pod_set.name
    }

    /// A pod's role is only an annotation, so its request has to bear it out. One that runs has done so.
    pub fn covers(&self, pod: &Job, cache: &ConfigCache) -> bool {
        let same_request =
            self.request.is_some() && pod.member.as_ref().is_some_and(|it| it.request == self.request);
        self.is_for(pod)
            && (same_request || is_under_way(pod) || pod.fits(self.pod_set, &cache.effective_requests))
    }

    pub fn size(&self) -> usize {
        usize::try_from(self.pod_set.count).unwrap_or(0).saturating_sub(self.scaled_down)
    }

    pub fn has_free_seat(&self) -> bool {
        self.succeeded + self.seated.len() < self.size()
    }

    /// The seated pods that may run. A replacement waits until the pod before it has stopped.
    pub fn runnable(&self) -> impl Iterator<Item = &'a Job> {
        let room = self.size().saturating_sub(self.succeeded + self.terminating);
        self.seated
            .iter()
            .zip(0..)
            .filter(move |(pod, place)| *place < room || is_under_way(pod))
            .map(|(pod, _)| *pod)
    }

    /// `replicas` is how many pods a serving group wants, if that is known.
    pub fn reclaimable(&self, replicas: Option<usize>) -> Option<ReclaimablePods> {
        let running = self.terminating + self.seated.iter().filter(|pod| is_under_way(pod)).count();
        let unneeded = match replicas {
            Some(replicas) => (self.size() + self.scaled_down).saturating_sub(replicas.max(running).max(1)),
            None => self.succeeded.min(self.size()) + self.scaled_down,
        };
        let count = unneeded.try_into().ok().filter(|count| *count > 0)?;
        Some(ReclaimablePods { name: self.pod_set.name.clone(), count })
    }
}
