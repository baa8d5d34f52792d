//! A job's pod sets as its Workload has them, and how they are compared.

use roadstead_api::keys;
use roadstead_api::kueue::{PodSet, TopologyRequest};
use roadstead_api::pod::PodTemplate;
use roadstead_api::validation::{FieldError, is_dns_label};
use roadstead_model::effective_requests::EffectiveRequests;
use roadstead_model::resources::pod_request;
use serde_json::Value;

use super::fields::{field_name, is_set, problem};
use super::json::{remove, remove_entry};
use super::kind::{JobKind, PodSetAt};
use super::templates::{ANNOTATIONS, CHANGED_BY_A_START, LABELS, MARK_ANNOTATIONS, OUR_LABELS};
use super::{Job, topology};

/// As many as a Workload can have.
pub const LIMIT: usize = 18;
/// The Workloads that Kueue made have it, and must be seen to match their jobs.
const KEPT_BY_KUEUE: &str = "batch.kubernetes.io/job-name";

pub fn read(kind: &dyn JobKind, job: &Value, places: &[PodSetAt]) -> Result<Vec<PodSet>, FieldError> {
    if !(1..=LIMIT).contains(&places.len()) {
        let rules = &kind.description().spec.pod_sets;
        let field = rules.iter().find_map(|rule| rule.for_each.as_ref()).map_or("spec", |path| &path.0);
        return Err(FieldError::new(field, format!("must make 1 to {LIMIT} pod sets, not {}", places.len())));
    }
    for (index, PodSetAt { name, item_path, .. }) in places.iter().enumerate() {
        let twin = places[..index].iter().find(|earlier| earlier.name == *name);
        let item =
            [item_path].into_iter().chain(twin.map(|twin| &twin.item_path)).find(|path| !path.is_empty());
        let refuse =
            |fix| Err(problem(item.map_or("/metadata", |path| path), format!("its name, {name:?}, {fix}")));
        if twin.is_some() {
            return refuse("is that of another pod set: choose another");
        } else if !is_dns_label(name) {
            return refuse("cannot be that of a pod set: use up to 63 letters, digits or '-'");
        }
    }
    places.iter().zip(topology::requests(job, places)?).map(|(at, it)| pod_set(kind, job, at, it)).collect()
}

/// Less the labels and annotations that were not its owner's doing.
fn pod_set(
    kind: &dyn JobKind,
    job: &Value,
    at: &PodSetAt,
    topology: TopologyRequest,
) -> Result<PodSet, FieldError> {
    let written = at.effective.as_ref().or_else(|| job.pointer(&at.template_path));
    let missing = || problem(&at.template_path, "must be a pod template, with spec.containers");
    let mut template =
        written.filter(|it| it["spec"]["containers"][0].is_object()).ok_or_else(missing)?.clone();
    for label in kind.generated_labels(job).iter().filter(|it| **it != KEPT_BY_KUEUE).chain(&OUR_LABELS) {
        remove_entry(&mut template, LABELS, label);
    }
    for annotation in MARK_ANNOTATIONS.into_iter().chain([keys::EXPLANATION]) {
        remove_entry(&mut template, ANNOTATIONS, annotation);
    }
    remove(&mut template, "/metadata/creationTimestamp");
    Ok(PodSet {
        name: at.name.clone(),
        count: at.count,
        min_count: at.min_count,
        topology_request: Some(topology).filter(|topology| *topology != TopologyRequest::default()),
        template: PodTemplate::new(template)
            .map_err(|error| problem(&at.template_path, error.to_string()))?,
    })
}

/// What keeps a job from being given a Workload. It costs too much to ask of every version of a job.
pub fn obstacle(job: &Job) -> Option<FieldError> {
    let description = job.kind.description();
    let refused = || {
        let rules_apply = !description.spec.refuse.is_empty();
        rules_apply.then(|| description.refusals(&job.document()).iter().next().cloned())?
    };
    let unreadable = |(index, pod_set): (usize, &PodSet)| {
        let error = pod_set.template.spec().err()?;
        let (field, problem) = error.split_once(": ").unwrap_or(("spec", &error));
        let template = field_name(&job.kind.pod_sets(&job.document()).ok()?.get(index)?.template_path);
        Some(FieldError::new(format!("{template}.{field}").trim_start_matches('.'), problem))
    };
    job.flaw
        .as_deref()
        .cloned()
        .or_else(refused)
        .or_else(|| job.pod_sets.iter().enumerate().find_map(unreadable))
}

/// Whether a job that has been edited asks for as many of the same pods as `before`, as far as can be told.
pub fn are_still(kind: &dyn JobKind, job: &Value, before: &[PodSet]) -> bool {
    let same = |(now, before): (&PodSet, &PodSet)| {
        (&now.name, now.count) == (&before.name, before.count) && ask_alike(now, before)
    };
    let now = kind.pod_sets(job).and_then(|places| read(kind, job, &places));
    now.ok().is_none_or(|now| now.len() == before.len() && now.iter().zip(before).all(same))
}

/// Whether one pod of each asks for the same.
pub fn ask_alike(ours: &PodSet, theirs: &PodSet) -> bool {
    let request = |pod_set: &PodSet| {
        let pod = pod_set.template.spec();
        pod.map(|pod| (pod_request(&pod), pod.resource_claims.len(), pod.runtime_class_name))
    };
    ours.template == theirs.template || request(ours) == request(theirs)
}

pub fn costs_no_more(
    ours: &PodSet,
    theirs: &PodSet,
    namespace: &str,
    effective_requests: &EffectiveRequests,
) -> bool {
    let charge = |pod_set: &PodSet| {
        Some(effective_requests.charge(namespace, pod_set.template.spec().ok()?, None).request)
    };
    ours.template == theirs.template
        || ours.template.has_resource_claims() <= theirs.template.has_resource_claims()
            && charge(ours).zip(charge(theirs)).is_some_and(|(ours, theirs)| {
                let allowed =
                    |resource| theirs.iter().find(|(name, _)| name == resource).map_or(0, |(_, most)| *most);
                ours.iter().all(|(resource, amount)| *amount <= allowed(resource))
            })
}

/// Whether an admission that was decided for `theirs` is as good for `ours`, and a stop would restore them.
pub fn are_placed_alike(ours: &[PodSet], theirs: &[PodSet]) -> bool {
    let placing = |pod_set: &PodSet| {
        let template: Value = serde_json::from_str(pod_set.template.json()).unwrap_or_default();
        let paths = CHANGED_BY_A_START.iter().chain(&["/spec/affinity"]);
        Vec::from_iter(paths.map(|path| template.pointer(path).filter(|value| is_set(value)).cloned()))
    };
    let alike = |(ours, theirs): (&PodSet, &PodSet)| {
        (&ours.name, ours.count, ours.min_count) == (&theirs.name, theirs.count, theirs.min_count)
            && ask_alike(ours, theirs)
            && placing(ours) == placing(theirs)
    };
    ours.len() == theirs.len() && ours.iter().zip(theirs).all(alike)
}
