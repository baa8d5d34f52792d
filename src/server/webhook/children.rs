//! The webhooks for what operators make between a queued job and its pods, such as a JobSet's Jobs.
//!
//! The job's admission is for the pods that the job describes. So only operators may change what a child describes.

use roadstead_api::keys;

use super::ancestry::{Lineage, is_operator_of, known_kinds};
use super::jobs::Intake;
use super::{Allowed, Answer};
use crate::cluster::{Kind, Meta};
use crate::jobs::review::children;

impl Intake<'_> {
    fn kind(&self) -> Option<Kind> {
        known_kinds(self.scope).find(|kind| self.request.is_for(*kind))
    }

    /// Labels a new child, and takes what an earlier start left from one that is resumed.
    pub async fn mutate_child(&self) -> Answer {
        let (new, old) = self.request.objects()?;
        let before = self.request.json()?;
        let mut after = before.clone();
        match self.kind() {
            _ if old.is_some() => {
                children::drop_earlier_additions(&mut after, &self.request.old_json()?);
                children::set_child(&mut after, true);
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

    /// It is called only for a change to a child's spec, or to the label of children.
    pub async fn validate_child(&self) -> Answer {
        let (new, Some(old)) = self.request.objects()? else { return Ok(Allowed::default()) };
        if self.request.is_for(Kind::REPLICA_SET) {
            return Err(
                "spec.template: its pods are queued by these labels and annotations: edit its Deployment"
                    .into(),
            );
        } else if self.is_by_operator(&old.meta).await? {
            return Ok(Allowed::default());
        } else if new.meta.label(keys::CHILD) != old.meta.label(keys::CHILD) {
            return Err(format!("metadata.labels[{}]: is set by the queue, and cannot change", keys::CHILD));
        }
        let fix = match &old.meta.controller {
            Some(owner) => format!("edit {} {:?} instead", owner.kind, owner.name),
            None => "its job is gone, so delete it and submit a new job".into(),
        };
        Err(format!("spec: this is part of a queued job, and runs on that job's quota: {fix}"))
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
