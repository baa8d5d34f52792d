//! Whose an object is. Owners are read live, since a child may come before a watch shows its parent.

use roadstead_engine::Runs;

use crate::cluster::{ApiError, Client, Key, Kind, Meta, Object};
use crate::jobs::review::parents;
use crate::jobs::{Job, Scope, kinds};
use crate::server::access::{Act, Caller};

/// Far more than any operator nests, and an end to a cycle.
const GENERATIONS: usize = 8;
/// Kinds that are never jobs themselves, but may stand between a job and its pods.
const GO_BETWEENS: [Kind; 3] = [Kind::REPLICA_SET, Kind::DEPLOYMENT, Kind::STATEFUL_SET];

/// An object that may have been made for a job.
pub struct Child<'a> {
    pub kind: Kind,
    pub meta: &'a Meta,
    pub namespace: &'a str,
    /// Whether it makes no pods as it stands. Some operators make their children so while their job waits.
    pub dormant: bool,
    pub author: &'a Caller,
}

impl Child<'_> {
    /// Whether some queued job is charged for its pods. Anyone can write an owner reference, so each link has to
    /// be one that a controller could have made.
    pub async fn is_covered(&self, scope: &Scope, client: &Client) -> Result<bool, String> {
        let jobs = || scope.kinds.iter().chain(kinds::built_in()).map(|kind| kind.kind());
        let (mut meta, mut below, mut owner) = (self.meta.clone(), self.kind, None);
        for _ in 0..GENERATIONS {
            let is_owner = |kind: &Kind| meta.controller.as_ref().is_some_and(|owner| owner.is_a(*kind));
            let Some(kind) = jobs().chain(GO_BETWEENS).find(is_owner).filter(|it| can_make(*it, below))
            else {
                break;
            };
            let Some(found) = parent(&meta, self.namespace, kind, client).await? else { break };
            if GO_BETWEENS.contains(&kind) && parents::is_marked(&found) {
                break;
            }
            (meta, below) = (found.meta.clone(), kind);
            let (owner, queued) =
                (*owner.get_or_insert(kind), scope.kinds.iter().find(|it| it.kind() == kind));
            if let Some(ancestor) = queued.map(|kind| Job::read(kind, found)).transpose()?.flatten() {
                return Ok(self.is_covered_by(&ancestor) && self.is_by_operator_of(owner, client).await?);
            }
        }
        Ok(false)
    }

    fn is_covered_by(&self, ancestor: &Job) -> bool {
        let runs_here = !ancestor.suspended && ancestor.runs == Runs::Here;
        ancestor.ended.is_none() && (runs_here || self.dormant)
    }

    /// An operator is known by its right to write the status of its kind, which no usual role gives to people.
    async fn is_by_operator_of(&self, kind: Kind, client: &Client) -> Result<bool, String> {
        for verb in ["update", "patch"] {
            let (group, resource, namespace) = (kind.group(), kind.plural, self.namespace);
            let may = self
                .author
                .may(Act { verb, group, resource, namespace, subresource: "status", name: "" }, client);
            if may.await.map_err(|error| format!("cannot tell who has made it ({error}): try again"))? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// A Job that submits other jobs may own them, and has no quota for them. A pod is charged for itself alone.
fn can_make(owner: Kind, child: Kind) -> bool {
    match (owner, child) {
        (Kind::POD, _) => false,
        (Kind::JOB | Kind::REPLICA_SET | Kind::STATEFUL_SET, child) => child == Kind::POD,
        (owner, child) => (owner == Kind::DEPLOYMENT) == (child == Kind::REPLICA_SET),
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
