//! A change of one quota. As a patch it would have to repeat all the others, since they are in lists.

use roadstead_model::cluster::{Key, Kind};
use roadstead_model::spelling::advice;
use serde_json::{Value, json};

use super::workers::Workers;
use crate::manifests::Manifests;
use crate::simulator::scenario::QuotaChange;

/// The field of the change that is wrong, and how.
type Fault = (&'static str, String);

/// Makes it if it is a worker's, and otherwise returns the patch that does.
pub fn quota(
    change: &QuotaChange,
    manifests: &Manifests,
    workers: &mut Workers,
) -> Result<Option<Value>, Fault> {
    match (&change.cluster_queue, &change.cohort, &change.worker) {
        (Some(name), ..) => patch(("clusterQueue", Kind::CLUSTER_QUEUE), name, change, manifests).map(Some),
        (_, Some(name), _) => patch(("cohort", Kind::COHORT), name, change, manifests).map(Some),
        (.., name) => {
            workers.resize(name.as_deref().unwrap_or_default(), &change.resource, change.to).map(|()| None)
        }
    }
}

fn patch(
    (field, kind): (&'static str, Kind),
    name: &str,
    change: &QuotaChange,
    manifests: &Manifests,
) -> Result<Value, Fault> {
    let stored =
        manifests.objects.get(&Key::global(name).of(kind)).and_then(|it| it.object.read::<Value>().ok());
    let mut stored = stored.ok_or_else(|| {
        let known = manifests.objects.keys().filter(|it| it.kind == kind).map(|it| it.key.name());
        (
            field,
            format!("there is no such {kind}: {}", advice(name, known).unwrap_or_else(|| "add one".into())),
        )
    })?;
    let is_meant = |flavor: &&mut Value| change.flavor.as_ref().is_none_or(|name| flavor["name"] == **name);
    let flavors = items(&mut stored, "/spec/resourceGroups").flat_map(|group| items(group, "/flavors"));
    let quotas = flavors.filter(is_meant).flat_map(|flavor| items(flavor, "/resources"));
    match &mut quotas.filter(|quota| quota["name"] == *change.resource).collect::<Vec<_>>()[..] {
        [quota] => quota["nominalQuota"] = json!(change.to),
        [] => {
            return Err((
                "resource",
                format!("{kind} {name:?} has no such quota: check the resource and the flavor"),
            ));
        }
        _ => {
            return Err((
                "flavor",
                format!("{kind} {name:?} has that resource in several flavors: name one"),
            ));
        }
    }
    Ok(stored)
}

fn items<'a>(value: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}
