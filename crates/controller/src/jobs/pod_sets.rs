//! Reads a job's `own` pod sets, in the form that its Workload has them. Compares them with those `queued` in the
//! Workload, to tell whether the Workload is still equivalent.

use roadstead_api::keys;
use roadstead_api::kueue::{PodSet, TopologyRequest};
use roadstead_api::pod::PodTemplate;
use roadstead_api::quantity::ResourceList;
use roadstead_api::validation::{FieldError, is_dns_label};
use roadstead_model::effective_requests::EffectiveRequests;
use roadstead_model::resources::pod_request;
use serde_json::Value;

use super::json::{ANNOTATIONS, LABELS, error_at, field_name, is_set, remove, remove_entry};
use super::kind::{JobKind, PodSetLocation};
use super::templates::PODSET_INFO_FIELDS;
use super::{Job, podset_info, templates, topology};
use crate::workloads::Workload;

/// The most pod sets that a Workload can have.
pub const MAX_POD_SETS: usize = 18;
/// Kueue leaves this generated label in its Workloads, and those Workloads must still match their jobs.
const JOB_NAME_LABEL: &str = "batch.kubernetes.io/job-name";

pub fn read(
    kind: &dyn JobKind,
    job: &Value,
    locations: &[PodSetLocation],
) -> Result<Vec<PodSet>, FieldError> {
    let count = locations.len();
    if !(1..=MAX_POD_SETS).contains(&count) {
        let rules = &kind.description().spec.pod_sets;
        let field = rules.iter().find_map(|rule| rule.for_each.as_ref()).map_or("spec", |path| &path.0);
        return Err(FieldError::new(field, format!("must make 1 to {MAX_POD_SETS} pod sets, not {count}")));
    }
    for (index, location @ PodSetLocation { name, .. }) in locations.iter().enumerate() {
        let duplicate = locations[..index].iter().find(|earlier| earlier.name == *name);
        let problem = match duplicate {
            Some(_) => "is that of another pod set: choose another",
            None if is_dns_label(name) => continue,
            None => "cannot be that of a pod set: use up to 63 letters, digits or '-'",
        };
        let item = [location].into_iter().chain(duplicate).find(|location| !location.item_path.is_empty());
        let path = item.map_or("/metadata", |location| &location.item_path);
        return Err(error_at(path, format!("its name, {name:?}, {problem}")));
    }
    let with_topology = locations.iter().zip(topology::requests(job, locations)?);
    with_topology.map(|(location, topology)| pod_set(kind, job, location, topology)).collect()
}

/// Reads one pod set, without the labels and annotations that Roadstead or the API server has added.
fn pod_set(
    kind: &dyn JobKind,
    job: &Value,
    location: &PodSetLocation,
    topology: TopologyRequest,
) -> Result<PodSet, FieldError> {
    let path = &location.template_path;
    let mut template = match location.effective.as_ref().or_else(|| job.pointer(path)) {
        Some(template) if template["spec"]["containers"][0].is_object() => template.clone(),
        _ => return Err(error_at(path, "must be a pod template, with spec.containers")),
    };
    for label in kind.generated_labels(job).iter().filter(|label| **label != JOB_NAME_LABEL) {
        remove_entry(&mut template, LABELS, label);
    }
    templates::remove_admission_metadata(&mut template);
    remove_entry(&mut template, ANNOTATIONS, keys::EXPLANATION);
    remove(&mut template, "/metadata/creationTimestamp");
    Ok(PodSet {
        name: location.name.clone(),
        count: location.count,
        min_count: location.min_count,
        topology_request: Some(topology).filter(|topology| *topology != TopologyRequest::default()),
        template: PodTemplate::new(template).map_err(|error| error_at(path, error.to_string()))?,
    })
}

/// Returns the first error that keeps a job from having a Workload. This costs too much to run on every job update.
pub fn validate(job: &Job) -> Result<(), FieldError> {
    let description = job.kind.description();
    let refused = || {
        let has_rules = !description.spec.refuse.is_empty();
        has_rules.then(|| job.kind.refusals(&job.document()).iter().next().cloned())?
    };
    let unreadable = |(index, pod_set): (usize, &PodSet)| {
        let FieldError { field, problem } = pod_set.template.spec_error()?;
        let template = field_name(&job.kind.pod_sets(&job.document()).ok()?.get(index)?.template_path);
        Some(FieldError::new(format!("{template}.{field}").trim_matches('.'), problem))
    };
    let error = job.pod_set_error.as_deref().cloned().or_else(refused);
    error.or_else(|| job.pod_sets.iter().enumerate().find_map(unreadable)).map_or(Ok(()), Err)
}

impl Job {
    /// True if the Workload's quota is for exactly the pods that this job would create.
    pub fn matches(&self, workload: &Workload, requests: &EffectiveRequests) -> bool {
        let is_equivalent = |own: &PodSet, queued: &PodSet| {
            let is_partial = || podset_info::partial_count(queued, workload) == Some(own.count);
            own.name == queued.name
                && (own.count == queued.count || self.has_podset_info() && (self.is_elastic || is_partial()))
                && self.kind.is_equivalent(self, own, queued, requests)
        };
        self.kind.is_external() || all_pairs(&self.pod_sets, &workload.spec.pod_sets, is_equivalent)
    }

    /// True if this pod is charged no more than one pod of `queued`. The comparison is of effective requests, since the
    /// API server has applied its defaults to the pod, and may not have applied them to the pod set.
    pub(super) fn fits(&self, queued: &PodSet, requests: &EffectiveRequests) -> bool {
        let Some(own) = self.pod_sets.first() else { return false };
        let namespace = self.meta.key.namespace().unwrap_or_default();
        let charge = |pod_set: &PodSet| {
            Some(
                requests.charge(namespace, pod_set.template.spec().ok()?, &ResourceList::new(), None).request,
            )
        };
        if own.template == queued.template {
            return true;
        }
        let Some((charged, limits)) = charge(own).zip(charge(queued)) else { return false };
        let limit = |resource| limits.iter().find(|(name, _)| name == resource).map_or(0, |(_, most)| *most);
        let (claims, allowed) = (own.template.resource_claims(), queued.template.resource_claims());
        claims.iter().all(|claim| allowed.contains(claim))
            && charged.iter().all(|(resource, amount)| *amount <= limit(resource))
    }
}

/// True if one pod of each pod set requests the same.
pub fn have_same_requests(own: &PodSet, queued: &PodSet) -> bool {
    let request = |pod_set: &PodSet| {
        let pod = pod_set.template.spec();
        pod.map(|pod| (pod_request(&pod), pod.resource_claims, pod.runtime_class_name))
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
