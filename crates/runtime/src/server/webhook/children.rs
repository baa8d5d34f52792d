//! The webhooks for what operators make between a queued job and its pods, such as a JobSet's Jobs.
//!
//! The job's admission is for the pods that the job describes. So only operators may change what a child describes.

use roadstead_api::keys;
use roadstead_controller::jobs::webhook::children;
use roadstead_model::cluster::{Kind, Meta};

use super::ancestry::{Lineage, is_operator_of, known_kinds};
use super::jobs::Intake;
use super::{Allowed, Answer};

impl Intake<'_> {
    fn kind(&self) -> Option<Kind> {
        known_kinds(self.scope).find(|kind| self.request.is_for(*kind))
    }

    /// Labels a new child, and takes what an earlier start left from one that is resumed, or from a copy.
    pub async fn mutate_child(&self) -> Answer {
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
                children::set_child(&mut after, true);
            }
            _ if new.meta.controller.is_none() => {
                after.get_mut("spec").into_iter().for_each(children::unmark_templates)
            }
            Some(kind) => {
                let is_dormant = before["spec"]["suspend"] == true || before["spec"]["replicas"] == 0;
                let lineage =
                    self.child(kind, &new.meta, is_dormant).lineage(self.scope, self.client).await?;
                children::set_child(&mut after, lineage != Lineage::Unrelated);
                if lineage == Lineage::CleanUp {
                    children::free_to_clean_up(&mut after);
                }
            }
            None => {}
        }
        Ok(Allowed { patch: json_patch::diff(&before, &after), warning: None })
    }

    /// The API server calls this only for a change to a child's spec, or to the label of children.
    pub async fn validate_child(&self) -> Answer {
        let (new, old) = self.request.objects()?;
        let meta = &old.as_ref().unwrap_or(&new).meta;
        if self.request.is_for(Kind::REPLICA_SET) {
            let problem = "its pods are queued by these labels and annotations: edit its Deployment";
            return Err(format!("spec.template: {problem}").into());
        } else if self.is_by_operator(meta).await? {
            return Ok(Allowed::default());
        } else if old.is_some() && new.meta.label(keys::QUEUE_NAME) != meta.label(keys::QUEUE_NAME) {
            return Err(format!(
                "metadata.labels[{}]: this is part of a job that is queued already",
                keys::QUEUE_NAME
            )
            .into());
        } else if new.meta.label(keys::CHILD) != old.as_ref().and_then(|it| it.meta.label(keys::CHILD)) {
            return Err(format!(
                "metadata.labels[{}]: is the queue's own: do not add or remove it",
                keys::CHILD
            )
            .into());
        }
        let fix = match &meta.controller {
            Some(owner) => format!("edit {} {:?} instead", owner.kind, owner.name),
            None => "its job is gone, so delete it and submit a new job".into(),
        };
        Err(format!("spec: this is part of a queued job, and runs on that job's quota: {fix}").into())
    }

    async fn is_by_operator(&self, child: &Meta) -> Result<bool, String> {
        let is_owner = |kind: &Kind| child.controller.as_ref().is_some_and(|owner| owner.is_a(*kind));
        for kind in known_kinds(self.scope).find(is_owner).into_iter().chain(self.kind()) {
            if is_operator_of(&self.request.user_info, kind, &self.request.namespace, self.client).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
