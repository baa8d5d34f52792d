//! Whose an object is. Owners are read live, since an operator makes a child sooner than a watch shows its parent.

use crate::cluster::{ApiError, Client, Key, Kind, Meta, Object};
use crate::jobs::{Scope, is_marked, kinds};

/// Far more than any operator nests, and an end to a cycle.
const GENERATIONS: usize = 8;
/// Kinds that are never jobs themselves, but may stand between a job and its pods.
pub const GO_BETWEENS: [Kind; 3] = [Kind::REPLICA_SET, Kind::DEPLOYMENT, Kind::STATEFUL_SET];

/// Whether some job that is queued is charged for this object's pods. A pod is charged for no other.
pub async fn has_queued_ancestor(
    meta: &Meta,
    namespace: &str,
    scope: &Scope,
    client: &Client,
) -> Result<bool, String> {
    let queued = || scope.kinds.iter().map(|kind| kind.kind());
    let known = || queued().chain(kinds::built_in().iter().map(|kind| kind.kind())).chain(GO_BETWEENS);
    let mut child = meta.clone();
    for _ in 0..GENERATIONS {
        let kind = child.controller.as_ref().and_then(|owner| known().find(|kind| owner.is_a(*kind)));
        let Some(kind) = kind.filter(|kind| *kind != Kind::POD) else { break };
        let Some(found) = parent(&child, namespace, kind, client).await? else { break };
        if is_marked(&found.meta) && queued().any(|each| each == kind) {
            return Ok(true);
        }
        child = found.meta;
    }
    Ok(false)
}

/// The object that controls this one, if it is of this kind and can be read.
pub async fn parent(
    meta: &Meta,
    namespace: &str,
    kind: Kind,
    client: &Client,
) -> Result<Option<Object>, String> {
    let Some(owner) = meta.controller.as_ref().filter(|owner| owner.is_a(kind)) else { return Ok(None) };
    let object = Key::new(namespace, &owner.name).of(kind);
    match client.get(&object).await {
        Ok(found) => Ok(found.filter(|found| found.meta.uid == owner.uid)),
        Err(ApiError::Refused { .. }) => Ok(None),
        Err(error) => Err(format!("cannot read its owner, {object} ({error}): try again")),
    }
}
