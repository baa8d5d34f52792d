//! The webhooks for children: the objects, such as a JobSet's Jobs, that operators create between a job and its pods.
//!
//! A job is admitted for the pods that the job itself describes. So only an operator may change a child's spec. Owner
//! references are followed through the API server, because a child may be created before a watch shows its parent.

use roadstead_api::keys;
use roadstead_controller::jobs::webhook::{children, parents};
use roadstead_controller::jobs::{Job, Scope, kinds};
use roadstead_controller::workloads::Workload;
use roadstead_engine::Runs;
use roadstead_model::cluster::{ErrorClass, Key, Kind, Meta, Object, Source};

use super::jobs::JobWebhook;
use super::{Allowed, Verdict};
use crate::server::auth::Attributes;

/// How many owners are followed. This is far deeper than any operator nests, and it ends a cycle.
const MAX_DEPTH: usize = 8;
/// Kinds that are never jobs themselves, but may be between a job and its pods.
const INTERMEDIATE_KINDS: [Kind; 3] = [Kind::REPLICA_SET, Kind::DEPLOYMENT, Kind::STATEFUL_SET];

/// An object that an operator may have created for a job.
#[derive(Clone, Copy)]
pub struct Child<'a> {
    pub kind: Kind,
    pub meta: &'a Meta,
    /// True if the object creates no pods for now. Some operators create such children while their job is suspended.
    pub is_idle: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Relation {
    Unrelated,
    /// An operator created the object for a queued job, whose admission decides whether the object's pods run.
    Part,
    /// An operator created the object to clean up after a queued job. The object runs at once.
    CleanUp,
}

impl JobWebhook<'_> {
    /// Finds a child's relation to the queued jobs. Anyone can write an owner reference, so each reference has to be
    /// one that a controller could have created, and the request has to come from the direct owner's operator.
    pub(super) async fn relation(&self, child: Child<'_>) -> Result<Relation, String> {
        let scope = &self.scope;
        let (mut meta, mut child_kind) = (child.meta.clone(), child.kind);
        let mut direct_owner = None;
        let mut is_covered = false;
        for _ in 0..MAX_DEPTH {
            let Some(kind) = owner_kind(&meta, scope).filter(|kind| can_create(*kind, child_kind)) else {
                break;
            };
            let Some(found) = self.owner(&meta, kind).await? else { break };
            if INTERMEDIATE_KINDS.contains(&kind) && parents::has_queued_template(&found) {
                break;
            }
            (meta, child_kind) = (found.meta.clone(), kind);
            direct_owner.get_or_insert((kind, meta.deleting));
            let queued = scope.kinds.iter().find(|queued| queued.kind() == kind);
            let ancestor = queued.map(|kind| Job::read(kind, found)).transpose()?.flatten();
            // A child keeps its label after its parent is deleted. No webhook guards that label on a ReplicaSet.
            let is_child = kind != Kind::REPLICA_SET && meta.label(keys::CHILD).is_some();
            is_covered = match &ancestor {
                Some(job) => child.is_part_of(job),
                None if scope.external.contains(&kind) => self.has_workload(&meta, child).await?,
                None => is_child,
            };
            if is_covered || ancestor.is_some() {
                break;
            }
        }
        match direct_owner {
            Some((owner, is_deleted)) if is_covered && self.is_by_operator_of(owner).await? => {
                let cleans_up =
                    kinds::built_in().iter().any(|job| job.kind() == owner && job.has_cleanup_job());
                let is_clean_up = is_deleted && cleans_up && child.kind == Kind::JOB;
                Ok(if is_clean_up { Relation::CleanUp } else { Relation::Part })
            }
            _ => Ok(Relation::Unrelated),
        }
    }

    /// True if another controller has created a Workload for `ancestor`, which is admitted unless `child` is idle.
    async fn has_workload(&self, ancestor: &Meta, child: Child<'_>) -> Result<bool, String> {
        let labels = format!("{}={}", keys::JOB_UID, ancestor.uid);
        let namespace = Some(self.request.namespace.clone());
        let source = Source { namespace, labels, ..Source::all(Kind::WORKLOAD) };
        let covers = |workload: Workload| child.is_idle || workload.status.is_admitted();
        let mut is_found = false;
        let visit = |object: Object| is_found |= object.into_stored().is_ok_and(covers);
        let listed = self.client.list(&source, visit).await;
        listed.map_err(|error| format!("cannot read the owner's Workload ({error}): try again"))?;
        Ok(is_found)
    }

    /// True if the request's user may write the status of `kind`. An operator may, and no standard user role does.
    async fn is_by_operator_of(&self, kind: Kind) -> Result<bool, String> {
        let (group, resource, namespace) = (kind.group(), kind.plural, &self.request.namespace);
        for verb in ["update", "patch"] {
            let write = Attributes { verb, group, resource, namespace, subresource: "status", name: "" };
            let may = self.request.user_info.may(write, self.client).await;
            if may.map_err(|error| format!("cannot tell who has made it ({error}): try again"))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads an object's controller, if the controller is of this kind, exists, and may be read.
    pub(super) async fn owner(&self, meta: &Meta, kind: Kind) -> Result<Option<Object>, String> {
        let Some(owner) = meta.controller.as_ref().filter(|owner| owner.is_a(kind)) else { return Ok(None) };
        Ok(self.read(&owner.name, kind).await?.filter(|found| found.meta.uid == owner.uid))
    }

    /// Reads an owner in the request's namespace, if the owner exists and may be read.
    pub(super) async fn read(&self, name: &str, kind: Kind) -> Result<Option<Object>, String> {
        let object = Key::new(&self.request.namespace, name).of(kind);
        match self.client.get(&object).await {
            Ok(found) => Ok(found),
            Err(error) if error.class() == ErrorClass::Refused => Ok(None),
            Err(error) => Err(format!("cannot read the owner, {object} ({error}): try again")),
        }
    }

    fn kind(&self) -> Option<Kind> {
        known_kinds(&self.scope).find(|kind| self.request.is_for(*kind))
    }

    /// Labels a new child. Also removes what an earlier start added to a resumed child, or to a saved manifest.
    pub async fn mutate_child(&self) -> Verdict {
        let (new, old) = self.request.objects()?;
        let before = self.request.json()?;
        let mut after = before.clone();
        match self.kind() {
            _ if old.is_some() => {
                let earlier = self.request.old_json()?;
                let workload = match children::workload_to_compare(&before, &earlier) {
                    Some(name) => self.workload(name).await?,
                    None => None,
                };
                children::drop_earlier_additions(&mut after, &earlier, workload.as_ref());
                children::set_child_label(&mut after, true);
            }
            _ if new.meta.controller.is_none() => {
                after.get_mut("spec").into_iter().for_each(children::detach_templates)
            }
            Some(kind) => {
                let is_idle = before["spec"]["suspend"] == true || before["spec"]["replicas"] == 0;
                let relation = self.relation(Child { kind, meta: &new.meta, is_idle }).await?;
                children::set_child_label(&mut after, relation != Relation::Unrelated);
                if relation == Relation::CleanUp {
                    children::exempt_cleanup_job(&mut after);
                }
            }
            None => {}
        }
        Ok(Allowed { patch: json_patch::diff(&before, &after), warning: None })
    }

    /// Denies a change to a child's spec or to the child label, unless an operator makes it or it scales an elastic job.
    /// No other change is sent here.
    pub async fn validate_child(&self) -> Verdict {
        let (new, old) = self.request.objects()?;
        let meta = &old.as_ref().unwrap_or(&new).meta;
        let deny_label = |key, problem| Err(format!("metadata.labels[{key}]: {problem}").into());
        if self.request.is_for(Kind::REPLICA_SET) {
            let problem = "its pods are queued by these labels and annotations: edit its Deployment";
            return Err(format!("spec.template: {problem}").into());
        } else if self.is_by_operator(meta).await? {
            return Ok(Allowed::default());
        } else if old.is_some() && new.meta.label(keys::QUEUE_NAME) != meta.label(keys::QUEUE_NAME) {
            return deny_label(keys::QUEUE_NAME, "this is part of a job that is queued already");
        } else if new.meta.label(keys::CHILD) != old.as_ref().and_then(|old| old.meta.label(keys::CHILD)) {
            return deny_label(keys::CHILD, "Roadstead sets this label: do not add or remove it");
        } else if let Some(old) = &old
            && children::only_scales(&new.read()?, &old.read()?)
        {
            return Ok(Allowed::default());
        }
        let fix = match &meta.controller {
            Some(owner) => format!("edit {} {:?} instead", owner.kind, owner.name),
            None => "its job is gone, so delete it and submit a new job".into(),
        };
        Err(format!("spec: this is part of a queued job, and runs on that job's quota: {fix}").into())
    }

    async fn is_by_operator(&self, child: &Meta) -> Result<bool, String> {
        for kind in owner_kind(child, &self.scope).into_iter().chain(self.kind()) {
            if self.is_by_operator_of(kind).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Child<'_> {
    /// True if `job` accounts for this object. A job that never started has no quota for pods, and nothing to clean up.
    fn is_part_of(&self, job: &Job) -> bool {
        let has_run =
            !job.is_suspended() || job.has_podset_info() || job.ended.is_some() || job.meta.deleting;
        self.is_idle || job.runs != Runs::OnWorkers && has_run
    }
}

/// Returns the kinds that may be between a job and its pods, whether or not they are queued themselves.
pub fn known_kinds(scope: &Scope) -> impl Iterator<Item = Kind> {
    let built_in = [Kind::JOB].into_iter().chain(INTERMEDIATE_KINDS);
    scope.kinds_with_children().chain(built_in).chain(scope.external.iter().copied())
}

/// Returns the kind of an object's controller, if that is one of the known kinds.
fn owner_kind(meta: &Meta, scope: &Scope) -> Option<Kind> {
    known_kinds(scope).find(|kind| meta.controller.as_ref().is_some_and(|owner| owner.is_a(*kind)))
}

/// True if an `owner`'s controller creates this kind. A Job may submit and own other jobs, but has no quota for them.
fn can_create(owner: Kind, child: Kind) -> bool {
    match (owner, child) {
        (Kind::JOB | Kind::REPLICA_SET | Kind::STATEFUL_SET, child) => child == Kind::POD,
        (owner, child) => (owner == Kind::DEPLOYMENT) == (child == Kind::REPLICA_SET),
    }
}
