//! Whose an object is. Owners are read live, since a child may come before a watch shows its parent.

use roadstead_api::keys;
use roadstead_client::Client;
use roadstead_controller::jobs::webhook::parents;
use roadstead_controller::jobs::{Job, Scope, kinds};
use roadstead_controller::workloads::Workload;
use roadstead_engine::Runs;
use roadstead_model::cluster::{ErrorClass, Key, Kind, Meta, Object, Source};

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

/// What an object is to the queued jobs.
#[derive(Clone, Copy, PartialEq)]
pub enum Lineage {
    Unrelated,
    /// An operator has made it for a queued job, whose admission decides whether its pods run.
    Part,
    /// An operator has made it to clean up after such a job. It runs at once.
    CleanUp,
}

impl Child<'_> {
    /// Anyone can write an owner reference, so each link has to be one that a controller could have made.
    pub async fn lineage(&self, scope: &Scope, client: &Client) -> Result<Lineage, String> {
        let (mut meta, mut below, mut owner) = (self.meta.clone(), self.kind, None);
        let mut is_covered = false;
        for _ in 0..GENERATIONS {
            let is_owner = |kind: &Kind| meta.controller.as_ref().is_some_and(|owner| owner.is_a(*kind));
            let Some(kind) = known_kinds(scope).find(is_owner).filter(|it| can_make(*it, below)) else {
                break;
            };
            let Some(found) = parent(&meta, self.namespace, kind, client).await? else { break };
            if GO_BETWEENS.contains(&kind) && parents::is_marked(&found) {
                break;
            }
            (meta, below) = (found.meta.clone(), kind);
            owner.get_or_insert((kind, meta.deleting));
            let queued = scope.kinds.iter().find(|it| it.kind() == kind);
            let ancestor = queued.map(|kind| Job::read(kind, found)).transpose()?.flatten();
            // A child stays one when its parent has gone. No webhook guards the label on a ReplicaSet.
            let is_child = kind != Kind::REPLICA_SET && meta.label(keys::CHILD).is_some();
            is_covered = match &ancestor {
                Some(job) => self.is_part_of(job),
                None if scope.external.contains(&kind) => self.has_workload(&meta, client).await?,
                None => is_child,
            };
            if is_covered || ancestor.is_some() {
                break;
            }
        }
        let Some((owner, is_deleted)) = owner.filter(|_| is_covered) else { return Ok(Lineage::Unrelated) };
        let cleans_up = kinds::built_in().iter().any(|it| it.kind() == owner && it.cleans_up_with_a_job());
        Ok(match is_operator_of(self.author, owner, self.namespace, client).await? {
            false => Lineage::Unrelated,
            true if is_deleted && cleans_up && self.kind == Kind::JOB => Lineage::CleanUp,
            true => Lineage::Part,
        })
    }

    /// Whether another controller has queued an ancestor, and has quota for this object if that makes pods.
    async fn has_workload(&self, ancestor: &Meta, client: &Client) -> Result<bool, String> {
        let (namespace, labels) =
            (Some(self.namespace.into()), format!("{}={}", keys::JOB_UID, ancestor.uid));
        let mut is_found = false;
        let judge = |object: Object| {
            let covers = |it: Workload| self.dormant || it.status.is_admitted();
            is_found |= object.into_stored().is_ok_and(covers);
        };
        let listed = client.list(&Source { namespace, labels, ..Source::all(Kind::WORKLOAD) }, judge).await;
        listed
            .map(|()| is_found)
            .map_err(|error| format!("cannot read its owner's Workload ({error}): try again"))
    }

    /// A job that waits has no quota for anything, and nothing to stop or clean up.
    fn is_part_of(&self, job: &Job) -> bool {
        let has_run =
            !job.is_suspended() || job.has_podset_info() || job.ended.is_some() || job.meta.deleting;
        self.dormant || job.runs == Runs::Here && has_run
    }
}

/// The kinds that may be between a job and its pods, whether or not they are queued themselves.
pub fn known_kinds(scope: &Scope) -> impl Iterator<Item = Kind> {
    scope.operated().chain([Kind::JOB]).chain(GO_BETWEENS).chain(scope.external.iter().copied())
}

/// An operator is known by its right to write the status of its kind, which no usual role gives to people.
pub async fn is_operator_of(
    author: &Caller,
    kind: Kind,
    namespace: &str,
    client: &Client,
) -> Result<bool, String> {
    for verb in ["update", "patch"] {
        let (group, resource) = (kind.group(), kind.plural);
        let may =
            author.may(Act { verb, group, resource, namespace, subresource: "status", name: "" }, client);
        if may.await.map_err(|error| format!("cannot tell who has made it ({error}): try again"))? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A Job that submits other jobs may own them, and has no quota for them.
fn can_make(owner: Kind, child: Kind) -> bool {
    match (owner, child) {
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
        Err(error) if error.class() == ErrorClass::Refused => Ok(None),
        Err(error) => Err(format!("cannot read its owner, {object} ({error}): try again")),
    }
}
