//! What a job takes along to a worker, and to the next one after a stop.

use roadstead_api::keys;
use roadstead_model::cluster::{Fields, fields_of};
use roadstead_model::text::fingerprint;
use serde_json::Value;

use super::{Job, fields, json, templates};
use crate::workloads::Workload;

/// The API server ends the name of a pod's token volume with five random characters.
const TOKEN_VOLUME: &str = "kube-api-access-";
/// Half of what an object's annotations may hold. It takes some 20,000 gaps between finished indexes to pass it.
const LONGEST_CHECKPOINT: usize = 128 << 10;

impl Job {
    /// The spec of its copy for a worker: as its owner wrote it, held, and for the worker's own controller.
    pub fn spec_for_worker(&self, workload: &Workload, edit_template: impl Fn(&mut Value)) -> Value {
        let (kind, mut document) = (&*self.kind, self.document());
        if self.has_podset_info() {
            templates::restore_podset_info(kind, &mut document, &workload.spec.pod_sets);
        }
        templates::drop_generated_labels(kind, &mut document);
        templates::each_template(kind, &mut document, |_, template| edit_template(template));
        kind.prepare_copy(&mut document);
        let left_out = kind.description().spec.not_copied.iter().map(fields::pointer);
        for path in left_out.chain(kind.description().managed_by.clone()) {
            json::remove(&mut document, &path);
        }
        kind.set_suspended(&mut document, true);
        json::remove(&mut document, "/spec").unwrap_or_default()
    }

    /// Those that are set in its spec.
    pub fn fields(&self) -> Fields {
        fields_of(&self.document())
    }

    /// It is the same for two jobs that were made from one manifest, in any cluster. It covers the queue too, so
    /// that a job cannot be adopted into one that would charge it less.
    pub fn spec_fingerprint(&self, workload: &Workload) -> String {
        let mut spec = self.spec_for_worker(workload, |_| {});
        spec.sort_all_objects();
        let text = spec.to_string();
        let parts = text.split(TOKEN_VOLUME).enumerate();
        let parts = parts.map(|(index, part)| part.get(if index == 0 { 0 } else { 5 }..).unwrap_or(part));
        fingerprint(&Vec::from_iter(parts.chain([&*workload.spec.queue_name])), 16)
    }

    /// Whether it may run elsewhere while it may still run on a worker that is out of reach.
    pub fn may_run_twice(&self) -> bool {
        self.meta.annotation(keys::ON_WORKER_LOST) == Some(keys::RERUN) || self.kind.may_run_twice(&self.meta)
    }

    pub fn works_in_parts(&self) -> bool {
        self.kind.works_in_parts(&self.document())
    }

    /// The value of `keys::RESUME_FROM` for its next copy.
    pub fn checkpoint(&self) -> Option<String> {
        self.kind
            .checkpoint(&self.document())
            .map(|it| it.to_string())
            .filter(|it| it.len() <= LONGEST_CHECKPOINT)
    }

    /// Whether its copy lacks progress that it was sent with, or that was too long to send.
    pub fn is_ahead_of(&self, copy: &Self) -> bool {
        copy.resumed_status().is_some() || self.checkpoint().is_none() && copy.status_after(self).is_some()
    }

    /// The status with which a home job records how far its copy has come, unless it has recorded that.
    pub fn status_after(&self, copy: &Self) -> Option<Value> {
        self.kind.resumed_status(&self.document(), &copy.kind.checkpoint(&copy.document())?)
    }

    /// The status with which a copy goes on from where earlier ones stopped, unless it has taken that up.
    pub fn resumed_status(&self) -> Option<Value> {
        let checkpoint = serde_json::from_str(self.meta.annotation(keys::RESUME_FROM)?).ok()?;
        self.kind.resumed_status(&self.document(), &checkpoint)
    }
}
