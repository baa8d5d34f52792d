//! Keeps the devices that pods claim within their admission.
//!
//! A job is charged by its ResourceClaimTemplates and shared ResourceClaims as they are at its admission. Its owner may
//! replace them at any time, so the claims that really exist are checked too. A job whose claims are larger is evicted,
//! and is then charged afresh.

use std::borrow::Cow;
use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::quantity::{Quantity, ResourceList};
use roadstead_model::cluster::Key;
use roadstead_model::devices::Claim;
use roadstead_model::resources::{raise_to, sum};
use roadstead_model::workload::WorkloadRequest;

use super::pod::PodSetPods;
use super::workload_pods::Inputs;
use super::{Coverage, PodRequest};
use crate::config_cache::ConfigCache;
use crate::jobs::Job;
use crate::reconcilers::ManagerView;
use crate::workloads::{PodSetQuota, Workload, after};

/// An allocated claim that is older than this is not checked. Its charge can then have grown only because the mappings
/// or the cluster's devices have changed, which is no reason to stop a job.
const CHECKED_FOR: SignedDuration = SignedDuration::from_mins(1);

impl PodRequest {
    /// Returns what the pod requests with its own claims, or `None` if a claim cannot be charged to this Workload.
    pub(super) fn with_claims(
        &self,
        workload: &Workload,
        cache: &ConfigCache,
    ) -> Option<Cow<'_, ResourceList>> {
        if self.claims.is_empty() {
            return Some(Cow::Borrowed(&self.resources));
        }
        let (admitted, devices) = (shared_claim_names(workload), cache.devices());
        let mut shared = self.claims.iter().filter_map(|claim| claim.resource_claim_name.as_ref());
        shared.all(|name| admitted.contains(name)).then_some(())?;
        let own = Vec::from_iter(self.claims.iter().filter(|it| it.resource_claim_name.is_none()).cloned());
        let mut claimed = devices.of_pod_set(self.workload.namespace()?, &own, &admitted);
        raise_to(&mut claimed.per_pod, &devices.charge_existing(devices.owned_by(&self.uid))?);
        claimed.problem.is_none().then(|| Cow::Owned(sum(claimed.per_pod, &self.resources)))
    }
}

impl PodSetPods {
    /// Keeps only those `unverified` pods whose claims the admission does not cover.
    pub(super) fn verify_claims(&mut self, Inputs { admission, pods, now }: &Inputs) {
        let quota = || PodSetQuota::of(admission.reserved()?, &self.name, admission.cache);
        self.unverified.retain(|key| {
            let pod = pods.get(key).filter(|pod| pod.is_enforced).zip(quota());
            pod.is_some_and(|(pod, quota)| exceeds(&pod.uid, admission.cache, *now, |it| quota.covers(it)))
        });
    }
}

impl Coverage {
    /// Has a running pod's claims checked again. Returns the Workload of a running or a gated pod.
    pub fn claim_changed(&mut self, pod: &Key) -> Option<&Key> {
        let workload = &self.pods.get(pod)?.workload;
        let pod_sets = &mut self.workloads.get_mut(workload)?.pod_sets;
        let running_in = pod_sets.iter_mut().filter(|pod_set| pod_set.running.contains(pod));
        running_in.for_each(|pod_set| _ = pod_set.unverified.insert(pod.clone()));
        Some(workload)
    }

    /// Returns a message if a claim in this cluster is larger than what the Workload is charged, or would be charged.
    pub fn oversized_claim(&self, workload: &Workload, home: ManagerView, now: Timestamp) -> Option<String> {
        let (key, cache) = (&workload.meta.key, home.scheduler.cache());
        let pods = home.scheduler.pods_key(key).and_then(|key| self.workloads.get(&key));
        let pod_sets = pods.into_iter().flat_map(|pods| &pods.pod_sets);
        let of_operator = pod_sets.flat_map(|pod_set| &pod_set.unverified).next();
        let has_local_claims = home.scheduler.has_claims(key) && cache.fleet_of_workload(workload).is_none();
        let mut queued =
            home.jobs.owners(workload).take_while(|job| has_local_claims && !job.kind.creates_pods());
        let is_oversized = |pod: &&Job| pod.ended.is_none() && queued_pod_exceeds(pod, workload, cache, now);
        if let Some(pod) = of_operator.or_else(|| queued.find(is_oversized).map(|pod| &pod.meta.key)) {
            return Some(format!(
                "The ResourceClaims of pod {:?} ask for more than the job is charged, since they were generated from \
                 another version of their template. The pod has to be created again.",
                pod.name()
            ));
        }
        let message =
            "A shared ResourceClaim has been replaced by one that asks for more than the job is charged.";
        (has_local_claims && shared_claims_exceed(workload, cache, now)).then(|| message.into())
    }
}

fn shared_claim_names(workload: &Workload) -> BTreeSet<String> {
    let claims = workload.spec.pod_sets.iter().flat_map(|pod_set| pod_set.template.resource_claims());
    claims.filter_map(|claim| claim.resource_claim_name).collect()
}

fn is_checked(claim: &Claim, now: Timestamp) -> bool {
    !claim.is_allocated() || now < after(claim.created, CHECKED_FOR)
}

/// True if the claims that the pod with this UID owns are due for a check, and their charge is not `covered`.
fn exceeds(pod: &str, cache: &ConfigCache, now: Timestamp, covers: impl Fn(&ResourceList) -> bool) -> bool {
    let owned = || cache.devices().owned_by(pod);
    owned().any(|claim| is_checked(claim, now))
        && !cache.devices().charge_existing(owned()).is_some_and(|it| covers(&it))
}

/// A queued pod has its claims before it is admitted. Until then, they are compared with their templates.
fn queued_pod_exceeds(pod: &Job, workload: &Workload, cache: &ConfigCache, now: Timestamp) -> bool {
    let Some((pod_set, namespace)) = pod.pod_sets.first().zip(pod.meta.key.namespace()) else { return false };
    if let Some(quota) = PodSetQuota::of(workload, &pod_set.name, cache) {
        return exceeds(&pod.meta.uid, cache, now, |charge| quota.covers(charge));
    }
    let charged =
        cache.devices().of_pod_set(namespace, &pod_set.template.resource_claims(), &BTreeSet::new());
    charged.problem.is_none()
        && exceeds(&pod.meta.uid, cache, now, |charge| is_within(charge, &charged.per_pod))
}

/// True if a Workload's admission is large enough for its templates and shared claims as they are now.
pub fn covers_claims(workload: &Workload, cache: &ConfigCache) -> bool {
    let (namespace, shared) =
        (workload.meta.key.namespace().unwrap_or_default(), shared_claim_names(workload));
    let covers_own = WorkloadRequest::of(workload).claims().all(|(pod_set, claims, _)| {
        let claimed = cache.devices().of_pod_set(namespace, &claims, &shared);
        let quota = PodSetQuota::of(workload, &pod_set.name, cache).filter(|_| claimed.problem.is_none());
        quota.is_some_and(|quota| quota.covers(&claimed.per_pod))
    });
    covers_own && covers_shared(workload, &shared_claims(workload, cache), cache)
}

/// Returns the shared claims that exist, and that pods of the Workload still need.
fn shared_claims<'a>(workload: &Workload, cache: &'a ConfigCache) -> Vec<&'a Claim> {
    let request = WorkloadRequest::of(workload);
    let names = request.claims().flat_map(|(_, claims, _)| claims).filter_map(|it| it.resource_claim_name);
    let keys = BTreeSet::from_iter(names.map(|name| workload.meta.key.sibling(&name)));
    keys.iter().filter_map(|key| cache.devices().claim(key)).collect()
}

fn shared_claims_exceed(workload: &Workload, cache: &ConfigCache, now: Timestamp) -> bool {
    let claims = workload.status.reservation().map(|_| shared_claims(workload, cache)).unwrap_or_default();
    claims.iter().any(|claim| is_checked(claim, now)) && !covers_shared(workload, &claims, cache)
}

fn covers_shared(workload: &Workload, claims: &[&Claim], cache: &ConfigCache) -> bool {
    let Some(charge) = cache.devices().charge_existing(claims.iter().copied()) else { return false };
    let assignments = workload.status.assignments();
    cache.effective_requests.counted(charge).into_iter().all(|(resource, amount)| {
        let is_ignored = cache.effective_requests.ignores_uncovered()
            && assignments.iter().all(|it| it.flavors.get(&resource).is_none());
        let admitted = assignments.iter().filter_map(|it| it.shared_usage.get(&resource));
        is_ignored || amount <= admitted.fold(Quantity::default(), |total, part| total + *part)
    })
}

fn is_within(charge: &ResourceList, limits: &ResourceList) -> bool {
    charge.iter().all(|(resource, amount)| *amount <= limits.get(resource).copied().unwrap_or_default())
}
