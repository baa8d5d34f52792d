//! Whose an object is. Owners are read live, since a child may come before a watch shows its parent.

use roadstead_engine::Runs;

use crate::cluster::{ApiError, Client, Key, Kind, Meta, Object};
use crate::jobs::{Job, Scope, kinds};

/// Far more than any operator nests, and an end to a cycle.
const GENERATIONS: usize = 8;
/// Kinds that are never jobs themselves, but may stand between a job and its pods.
pub const GO_BETWEENS: [Kind; 3] = [Kind::REPLICA_SET, Kind::DEPLOYMENT, Kind::STATEFUL_SET];

/// An object that may have been made for a job.
pub struct Child<'a> {
    pub kind: Kind,
    pub meta: &'a Meta,
    pub namespace: &'a str,
    /// Whether it makes no pods as it stands. Some operators make their children so while their job waits.
    pub dormant: bool,
}

impl Child<'_> {
    /// Whether some queued job is charged for its pods.
    pub async fn is_covered(&self, scope: &Scope, client: &Client) -> Result<bool, String> {
        let jobs = || scope.kinds.iter().chain(kinds::built_in()).map(|kind| kind.kind());
        let mut meta = self.meta.clone();
        for _ in 0..GENERATIONS {
            let is_owner = |kind: &Kind| meta.controller.as_ref().is_some_and(|owner| owner.is_a(*kind));
            // A pod is charged for itself alone.
            let Some(kind) = jobs().chain(GO_BETWEENS).find(is_owner).filter(|it| *it != Kind::POD) else {
                break;
            };
            let Some(found) = parent(&meta, self.namespace, kind, client).await? else { break };
            meta = found.meta.clone();
            let queued = scope.kinds.iter().find(|queued| queued.kind() == kind);
            if let Some(ancestor) = queued.map(|kind| Job::read(kind, found)).transpose()?.flatten() {
                return Ok(self.is_covered_by(&ancestor));
            }
        }
        Ok(false)
    }

    /// A Job makes nothing but pods. One that submits other jobs may own them, and has no quota for them.
    fn is_covered_by(&self, ancestor: &Job) -> bool {
        let runs_here = !ancestor.suspended && ancestor.runs == Runs::Here;
        let can_have_made_it = ancestor.kind.kind() != Kind::JOB || self.kind == Kind::POD;
        ancestor.ended.is_none() && can_have_made_it && (runs_here || self.dormant)
    }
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
