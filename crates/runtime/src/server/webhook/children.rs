//! The webhooks for children: the objects, such as a JobSet's Jobs, that operators create between a job and its pods.
//!
//! A job is admitted for the pods that the job itself describes. So only an operator may change a child's spec.

use roadstead_api::keys;
use roadstead_controller::jobs::webhook::children;
use roadstead_model::cluster::{Kind, Meta};

use super::jobs::JobWebhook;
use super::owners::{Child, Relation, known_kinds, owner_kind};
use super::review::{Allowed, Verdict};

impl JobWebhook<'_> {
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

    /// Denies a change to a child's spec or to the child label, except by an operator. No other change is sent here.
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
