//! The copy of a job on a worker: its spec, and the progress that the next copy resumes from after a stop.

use roadstead_api::keys;
use roadstead_model::cluster::{Fields, Lane, Write, fields_of};
use roadstead_model::text::fingerprint;
use serde_json::{Value, json};

use super::{Job, json, podset_info, templates};
use crate::workloads::Workload;

/// The API server ends the name of a pod's token volume with five random characters.
const TOKEN_VOLUME: &str = "kube-api-access-";
/// Half of the size limit of an object's annotations. Only some 20,000 gaps between completed indexes would exceed it.
const MAX_CHECKPOINT_BYTES: usize = 128 << 10;

impl Job {
    /// Returns the spec of the job's copy: as the user wrote it, but suspended, and left to the worker's own operator.
    pub fn spec_for_worker(&self, workload: &Workload, edit_template: impl Fn(&mut Value)) -> Value {
        let (kind, mut document) = (&*self.kind, self.document());
        if self.has_podset_info() {
            podset_info::restore(kind, &mut document, &workload.spec.pod_sets);
        }
        let generated_labels = kind.generated_labels(&document);
        templates::edit_each(kind, &mut document, |_, template| {
            generated_labels.iter().for_each(|label| json::remove_entry(template, json::LABELS, label));
            // A worker that resizes jobs adds the gate again. Any other would never lift it.
            templates::remove_gate(template, keys::ELASTIC_JOB);
            edit_template(template);
        });
        kind.prepare_copy(&mut document);
        kind.set_suspended(&mut document, true);
        let not_copied = kind.description().spec.not_copied.iter().map(json::pointer);
        for path in not_copied.chain(kind.description().managed_by.clone()) {
            json::remove(&mut document, &path);
        }
        json::remove(&mut document, "/spec").unwrap_or_default()
    }

    /// Returns the name of the chain under which a started copy's pods run.
    pub fn started_chain(&self) -> Option<String> {
        let document = self.document();
        let template = templates::locations(&*self.kind, &document).first()?.template(&document)?;
        json::annotation(&template, keys::SLICE_NAME).map(String::from)
    }

    /// Returns the edit that makes this running copy follow its job at home, if it does not. `upgrade` is a new spec.
    pub fn sync_copy(
        &self,
        home: &Self,
        counts: &[i32],
        upgrade: Option<Value>,
        metadata: &Value,
    ) -> Option<Write> {
        let before = self.document();
        let mut after = before.clone();
        if let Some(spec) = upgrade {
            json::set(&mut after, "/spec", spec);
            self.kind.set_suspended(&mut after, false);
        }
        self.kind.update_copy(&mut after, &home.document(), counts);
        json_patch::merge(&mut after, &json!({"metadata": metadata}));
        (after != before).then(|| Write::edit(Lane::Lifecycle, &self.meta, &before, &after))
    }

    /// Returns the fields that are set in the job's spec.
    pub fn spec_fields(&self) -> Fields {
        fields_of(&self.document())
    }

    /// Returns a hash that is the same for two jobs that were created from one manifest, in any cluster. The hash
    /// covers the queue too, so that a job cannot be adopted into a queue that would charge it less.
    pub fn spec_fingerprint(&self, workload: &Workload) -> String {
        let mut spec = self.spec_for_worker(workload, |_| {});
        spec.sort_all_objects();
        let text = spec.to_string();
        let parts = text.split(TOKEN_VOLUME).enumerate();
        let parts = parts.map(|(index, part)| part.get(if index == 0 { 0 } else { 5 }..).unwrap_or(part));
        fingerprint(&Vec::from_iter(parts.chain([&*workload.spec.queue_name])), 16)
    }

    /// True if the job may run elsewhere while it may still be running on an unreachable worker.
    pub fn may_run_twice(&self) -> bool {
        self.meta.annotation(keys::ON_WORKER_LOST) == Some(keys::RERUN) || self.kind.may_run_twice(&self.meta)
    }

    /// True unless the job is a delayed copy, which must not adopt the offer of a later attempt.
    pub(super) fn is_of_same_attempt(&self, Workload { meta, .. }: &Workload) -> bool {
        let is_same = |key| self.meta.annotation(key) == meta.annotation(key);
        // A Kueue manager that has taken the job over replaces its slice, and knows no attempts.
        let is_from_kueue =
            meta.annotation(keys::REPLACEMENT_FOR).is_some() && meta.annotation(keys::ATTEMPT).is_none();
        is_from_kueue || is_same(keys::HOME_WORKLOAD) && is_same(keys::ATTEMPT)
    }

    pub fn keeps_progress(&self) -> bool {
        self.kind.keeps_progress(&self.document())
    }

    /// Returns the value of the annotation `keys::RESUME_FROM` for the job's next copy.
    pub fn checkpoint(&self) -> Option<String> {
        let text = self.kind.checkpoint(&self.document())?.to_string();
        (text.len() <= MAX_CHECKPOINT_BYTES).then_some(text)
    }

    /// True if the copy lacks progress that it was sent with, or that was too long to send.
    pub fn is_ahead_of(&self, copy: &Self) -> bool {
        copy.resumed_status().is_some()
            || self.checkpoint().is_none() && copy.status_with_progress_of(self).is_some()
    }

    /// Returns this job's status with the progress of `copy`, or `None` if this job has come that far already.
    pub fn status_with_progress_of(&self, copy: &Self) -> Option<Value> {
        self.kind.resumed_status(&self.document(), &copy.kind.checkpoint(&copy.document())?)
    }

    /// Returns the status with which a copy resumes where earlier copies stopped, unless the copy has it already.
    pub fn resumed_status(&self) -> Option<Value> {
        let checkpoint = serde_json::from_str(self.meta.annotation(keys::RESUME_FROM)?).ok()?;
        self.kind.resumed_status(&self.document(), &checkpoint)
    }
}
