//! Applies a scenario's `quotas`. Quotas are in lists, so a plain merge patch would have to repeat all the others.

use roadstead_api::validation::FieldError;
use roadstead_model::cluster::{Key, Kind};
use roadstead_model::spelling::suggestion;
use serde_json::{Value, json};

use super::workers::Workers;
use crate::manifests::Manifests;
use crate::simulator::scenario::QuotaChange;

/// Resizes a worker, or returns the patch that changes the quota of a ClusterQueue or a cohort.
pub fn apply(
    change: &QuotaChange,
    manifests: &Manifests,
    workers: &mut Workers,
) -> Result<Option<Value>, FieldError> {
    let (field, kind, name) = match (&change.cluster_queue, &change.cohort, &change.worker) {
        (Some(name), ..) => ("clusterQueue", Kind::CLUSTER_QUEUE, name),
        (_, Some(name), _) => ("cohort", Kind::COHORT, name),
        (.., worker) => {
            workers.resize(worker.as_deref().unwrap_or_default(), &change.resource, change.to)?;
            return Ok(None);
        }
    };
    let manifest = manifests.objects.get(&Key::global(name).of(kind));
    let Some(mut patch) = manifest.and_then(|manifest| manifest.object.read::<Value>().ok()) else {
        let known = manifests.objects.keys().filter(|it| it.kind == kind).map(|it| it.key.name());
        let advice = suggestion(name, known).unwrap_or_else(|| "add one".into());
        return Err(FieldError::new(field, format!("there is no such {kind}: {advice}")));
    };
    let is_named = |flavor: &&mut Value| change.flavor.as_ref().is_none_or(|name| flavor["name"] == **name);
    let flavors = items(&mut patch, "/spec/resourceGroups").flat_map(|group| items(group, "/flavors"));
    let quotas = flavors.filter(is_named).flat_map(|flavor| items(flavor, "/resources"));
    let error = |field, problem| Err(FieldError::new(field, format!("{kind} {name:?} {problem}")));
    match &mut quotas.filter(|quota| quota["name"] == *change.resource).collect::<Vec<_>>()[..] {
        [quota] => quota["nominalQuota"] = json!(change.to),
        [] => return error("resource", "has no such quota: check the resource and the flavor"),
        _ => return error("flavor", "has that resource in several flavors: name one"),
    }
    Ok(Some(patch))
}

fn items<'a>(value: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}
