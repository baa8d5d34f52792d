//! Records who has submitted a job, and keeps users from changing each other's jobs.

use roadstead_api::keys;
use roadstead_controller::jobs::leader_worker_set::webhook::is_part_of_set;
use roadstead_controller::jobs::webhook::rules::{TEMPLATE_KINDS, names_queue, set_user, user_in};
use roadstead_controller::jobs::{has_queue_labels, is_from_manager};
use roadstead_model::cluster::{Key, Kind, Meta, Object};
use roadstead_model::messages::excerpt;
use serde_json::Value;

use super::jobs::JobWebhook;
use super::{Allowed, Verdict};
use crate::server::auth::Attributes;

/// The verb on `users.roadstead.dev` that lets a service submit jobs in a user's name, and change that user's jobs.
const ACT_AS: &str = "act-as";
/// Names the pod to which a service account's token was given.
const POD_NAME: &str = "authentication.kubernetes.io/pod-name";

impl JobWebhook<'_> {
    async fn may(
        &self,
        verb: &str,
        (group, resource): (&str, &str),
        subresource: &str,
        name: &str,
    ) -> Result<bool, String> {
        let attributes =
            Attributes { verb, group, resource, subresource, name, namespace: &self.request.namespace };
        let answer = self.request.user_info.may(attributes, self.client).await;
        answer.map_err(|error| format!("cannot tell whose job this is ({error}): try again"))
    }

    /// True if the request comes from the controller of an owner whose template this webhook has annotated.
    async fn is_from_template(&self, meta: &Meta) -> Result<bool, String> {
        let owner =
            TEMPLATE_KINDS.iter().find(|(kind, _)| meta.controller.as_ref().is_some_and(|it| it.is_a(*kind)));
        let Some((kind, _)) = owner else { return Ok(false) };
        self.may("update", (kind.group(), kind.plural), "status", "").await
    }

    /// True for a manager's copy of a job. Anyone can write the label, but a manager may also create Workloads.
    pub(super) async fn is_managers_copy(&self, meta: &Meta) -> Result<bool, String> {
        Ok(is_from_manager(meta)
            && self.may("create", (Kind::WORKLOAD.group(), Kind::WORKLOAD.plural), "", "").await?)
    }

    /// True if a LeaderWorkerSet's operator writes the StatefulSet of a replica's workers, whose owner is a pod.
    async fn is_from_set(&self, object: &Value) -> Result<bool, String> {
        let set = Kind::LEADER_WORKER_SET;
        Ok(is_part_of_set(object) && self.may("update", (set.group(), set.plural), "status", "").await?)
    }

    /// True if the request comes from a pod of one of this user's jobs, such as Ray's autoscaler or Spark's driver.
    async fn is_from_pod_of(&self, user: &str) -> Result<bool, String> {
        let (info, namespace) = (&self.request.user_info, &self.request.namespace);
        let is_local = info.user.starts_with(&format!("system:serviceaccount:{namespace}:"));
        let Some(name) = info.extra.get(POD_NAME).and_then(|names| names.first()).filter(|_| is_local) else {
            return Ok(false);
        };
        let Some(pod) = self.read(name, Kind::POD).await? else { return Ok(false) };
        let Some(workload) = pod.meta.annotation(keys::WORKLOAD) else { return Ok(false) };
        Ok(self.workload(workload).await?.is_some_and(|it| it.meta.annotation(keys::USER) == Some(user)))
    }

    /// A manager may act for anyone in its copies, since it writes the user into their Workloads too.
    async fn may_act_for(&self, user: &str, meta: &Meta) -> Result<bool, String> {
        Ok(user == self.request.user_info.user
            || self.is_managers_copy(meta).await?
            || self.may(ACT_AS, (Kind::BUDGET.group(), "users"), "", user).await?)
    }

    /// Annotates a job, or a template, with the user who submits it. Returns a warning if it named another.
    async fn record_requester(&self, meta: &Meta, object: &mut Value) -> Result<Option<String>, String> {
        let (named, requester) = (user_in(object).map(String::from), self.request.user_info.user.as_str());
        match named {
            Some(named) if self.may_act_for(&named, meta).await? => Ok(None),
            _ => {
                set_user(object, Some(requester));
                Ok(named.map(|named| {
                    format!(
                        "The job is recorded as yours, since you may not act as user {:?}.",
                        excerpt(&named)
                    )
                }))
            }
        }
    }

    /// Records the user of a job that joins a queue. What a template from before this webhook makes has no user.
    pub(super) async fn record_user(&self, meta: &Meta, job: &mut Value) -> Result<Option<String>, String> {
        // The template of a started job's child is not annotated. A pod that it queues is recorded as its creator's.
        let may_inherit = user_in(job).is_some() || meta.annotation(keys::WORKLOAD).is_none();
        if self.request.old_object.is_none() && may_inherit && self.is_from_template(meta).await? {
            return Ok(None);
        }
        self.record_requester(meta, job).await
    }

    /// Records the user in each template that asks to be queued, and keeps it through an update.
    pub async fn mutate_templates(&self) -> Verdict {
        let Some((kind, paths)) = TEMPLATE_KINDS.iter().find(|(kind, _)| self.request.is_for(*kind)) else {
            return Ok(Allowed::default());
        };
        let (meta, before, old) =
            (self.request.objects()?.0.meta, self.request.json()?, self.request.old_json()?);
        if self.is_from_set(&before).await? {
            return Ok(Allowed::default());
        }
        let (mut after, mut warning) = (before.clone(), None);
        let is_by_default = self.scope.unlabelled_parents().any(|other| other == *kind)
            && (self.scope.manage_jobs_without_queue_name
                || self.scope.with_default_queue.contains(&self.request.namespace));
        for (index, path) in paths.iter().enumerate() {
            let Some(template) = after.pointer_mut(path).filter(|template| template.is_object()) else {
                continue;
            };
            let is_queued =
                names_queue(template) || user_in(template).is_some() || index == 0 && is_by_default;
            match old.pointer(path).filter(|old| names_queue(old) || user_in(old).is_some()) {
                Some(old) => set_user(template, user_in(old)),
                None if is_queued => {
                    self.apply_rules_to_template(path, template)?;
                    warning = self.record_requester(&meta, template).await?.or(warning);
                }
                None => {}
            }
        }
        Ok(Allowed { patch: json_patch::diff(&before, &after), warning })
    }

    /// Refuses a change to another user's job, or the deletion of one of its pods, in a queue that protects its jobs.
    pub async fn validate_ownership(&self) -> Verdict {
        let Some(old) = self.request.old_object.clone() else { return Ok(Allowed::default()) };
        let meta = Object::new(old).map_err(|error| format!("metadata: {error}"))?.meta;
        let Some((user, queue)) = self.owner_of(&meta).await? else { return Ok(Allowed::default()) };
        let is_protected = self.routes.protected.contains(&Key::new(&self.request.namespace, &queue));
        if !is_protected
            || self.may_act_for(&user, &meta).await?
            || self.is_from_template(&meta).await?
            || self.is_from_pod_of(&user).await?
        {
            return Ok(Allowed::default());
        }
        Err(format!(
            "the job belongs to user {:?}, and its queue lets only that user change or delete it",
            excerpt(&user)
        )
        .into())
    }

    /// Returns the user and the LocalQueue of a job, of a parent, or of the job that a pod belongs to.
    async fn owner_of(&self, meta: &Meta) -> Result<Option<(String, String)>, String> {
        if let Some(workload) = meta.annotation(keys::WORKLOAD).filter(|_| !has_queue_labels(meta)) {
            let workload = self.workload(workload).await?;
            return Ok(
                workload.and_then(|it| Some((it.meta.annotation(keys::USER)?.into(), it.spec.queue_name)))
            );
        }
        let old = self.request.old_json()?;
        let paths = TEMPLATE_KINDS
            .iter()
            .filter(|(kind, _)| self.request.is_for(*kind))
            .flat_map(|(_, paths)| *paths);
        let mut parts = [&old].into_iter().chain(paths.filter_map(|path| old.pointer(path)));
        Ok(parts.find_map(|part| {
            let queue = part["metadata"]["labels"][keys::QUEUE_NAME].as_str()?;
            Some((user_in(part)?.into(), queue.into()))
        }))
    }
}
