//! The interface between the job framework and one kind of job. Kueue's counterpart is `GenericJob`.
//!
//! Jobs are raw JSON, and paths are JSON pointers. The default methods read the kind's [`Description`].

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::{PodSet, TopologyRequest};
use roadstead_api::validation::{FieldError, FieldErrors};
use roadstead_engine::Runs;
use roadstead_model::cluster::{Key, Kind, Meta, Object, ObjectRef};
use roadstead_model::effective_requests::EffectiveRequests;
use serde_json::{Value, json};

use super::description::Description;
use super::elastic::Scaling;
use super::pod_group::Member;
use super::templates::{PODSET_INFO_FIELDS, SCHEDULING_GATES};
use super::{Job, json, pod_sets, webhook};
use crate::workloads::Ending;

pub type KindRef = Arc<dyn JobKind>;

pub trait JobKind: Send + Sync {
    fn description(&self) -> &Description;

    fn kind(&self) -> Kind {
        self.description().kind
    }

    // Which objects are queued, and by whom.

    /// True if another controller creates the Workloads of this kind, and starts and stops the jobs.
    fn is_external(&self) -> bool {
        false
    }

    /// True if the object is never queued, even with a queue label.
    fn is_exempt(&self, _job: &Value) -> bool {
        false
    }

    /// See [`Job::is_imported`].
    fn is_imported(&self, _job: &Meta) -> bool {
        false
    }

    /// True if a job that has a controller is still queued by itself. Otherwise the job may be its controller's child.
    fn may_have_controller(&self) -> bool {
        false
    }

    /// True if an operator may create other jobs, such as a JobSet's Jobs, that the parent's Workload counts.
    fn may_have_children(&self) -> bool {
        self.kind().crd_key().is_some()
    }

    /// True if a Job that the operator creates while the parent is being deleted is there to clean up.
    fn has_cleanup_job(&self) -> bool {
        false
    }

    /// Returns the job's part in a group of jobs that share one Workload, if the job is in a group.
    fn group_member(&self, _object: &Object, _job: &Value, _pod_sets: &[PodSet]) -> Option<Member> {
        None
    }

    // Pod sets and templates.

    /// True if an operator creates pods from the job's templates. Otherwise the job is itself the pod.
    fn creates_pods(&self) -> bool {
        true
    }

    fn pod_sets(&self, job: &Value) -> Result<Vec<PodSetLocation>, FieldError> {
        self.description().find_pod_sets(job)
    }

    /// True if the quota for `queued`, a pod set of the job's Workload, suits each pod of the job's `own` pod set.
    fn is_equivalent(&self, _job: &Job, own: &PodSet, queued: &PodSet, _: &EffectiveRequests) -> bool {
        pod_sets::have_same_requests(own, queued)
    }

    /// Returns the labels that the API server has put on the pod templates to identify this very object.
    fn generated_labels(&self, _job: &Value) -> &'static [&'static str] {
        &[]
    }

    fn has_runtime(&self) -> bool {
        false
    }

    /// Returns the runtime, such as a TrainingRuntime, that defines the job's pods. The webhook reads it on creation.
    fn runtime(&self, _job: &Value, _key: &Key) -> Option<ObjectRef> {
        None
    }

    /// Records the runtime's definition of the pods on the job.
    fn apply_runtime(&self, _job: &mut Value, _runtime: &Value) {}

    /// Adds the templates that a start has to edit, where the job has none of its own.
    fn add_templates(&self, _job: &mut Value, _pod_sets: &[PodSet]) {}

    /// Undoes [`Self::add_templates`].
    fn remove_templates(&self, _job: &mut Value) {}

    /// Sets how many pods of a pod set run at once, for partial admission. The pod set always has a `min_count`.
    fn resize(&self, _job: &mut Value, _pod_set: &str, _count: i32) {}

    /// Returns how the job is resized while it runs, if jobs of this kind can be elastic.
    fn scaling(&self) -> Option<Scaling> {
        None
    }

    /// True if jobs of this kind are elastic even without the annotation.
    fn is_always_elastic(&self) -> bool {
        false
    }

    /// True if an elastic job gets its size from within the cluster that runs it, and not from its own spec at home.
    fn scales_itself(&self, _job: &Value) -> bool {
        self.scaling() == Some(Scaling::ChildReplicas)
    }

    /// Returns the children whose counts add up to the job's, with [`Scaling::ChildReplicas`].
    fn children(&self, _job: &Value, _key: &Key) -> Vec<ObjectRef> {
        Vec::new()
    }

    /// True if an elastic job that waits to grow has as many ready pods as these pod sets count.
    fn has_ready(&self, _job: &Value, _pod_sets: &[(&str, i32)]) -> bool {
        false
    }

    /// Has an elastic job run at most `count` pods, without changing the size that it asks for.
    fn limit_pods(&self, _job: &mut Value, _count: i32) {}

    // Starting and stopping.

    fn is_suspended(&self, job: &Value) -> bool {
        job.pointer(self.suspend_field()) == Some(&Value::Bool(true))
    }

    fn set_suspended(&self, job: &mut Value, suspended: bool) {
        json::set(job, self.suspend_field(), suspended);
    }

    fn suspend_field(&self) -> &str {
        &self.description().suspend
    }

    /// True if a job can be stopped by suspending it. Otherwise the job has to be deleted.
    fn can_be_suspended_again(&self) -> bool {
        true
    }

    /// Returns a status that says why the job is about to be deleted, unless the job has that status already.
    fn terminating_status(&self, _job: &Value, _reason: &str, _message: &str, _: Timestamp) -> Option<Value> {
        None
    }

    /// Returns a status that makes the operator stop a suspended job, if the operator would not do so by itself.
    fn stopping_status(&self, _job: &Value) -> Option<Value> {
        None
    }

    /// Returns a status that allows edits of a suspended job's templates, if the present status forbids them.
    fn reset_status(&self, _job: &Value) -> Option<Value> {
        None
    }

    /// True if the operator keeps a job's children through a stop, and merges the next start's templates into them.
    fn merges_into_children(&self) -> bool {
        false
    }

    // The job's status.

    /// True if the job's status shows pods.
    fn is_active(&self, job: &Value) -> bool {
        json::passes_any(&self.description().spec.active, job)
    }

    /// True if all pods that should be running are ready.
    fn is_ready(&self, job: &Value) -> bool {
        let tests = &self.description().spec.ready;
        tests.is_empty() || json::passes_any(tests, job)
    }

    fn ending(&self, job: &Value) -> Option<Ending> {
        self.description().find_ending(job)
    }

    /// Returns a status with which a job that has no pods has failed, if jobs of this kind can fail.
    fn failed_status(&self, job: &Value, reason: &str, message: &str, now: Timestamp) -> Option<Value> {
        self.description().mark_failed(job, reason, message, now)
    }

    /// True if a job that has ended may go on using nodes until it is deleted.
    fn leaves_pods(&self, job: &Value) -> bool {
        self.is_active(job)
    }

    /// Returns when the operator deletes the pods that it keeps after a job's end.
    fn keeps_pods_until(&self, _job: &Value) -> Option<Timestamp> {
        None
    }

    /// Edits a job that has ended so that the operator deletes the pods now.
    fn stop_keeping_pods(&self, _job: &mut Value) {}

    // Webhooks.

    /// Sets fields that an older CRD may lack. The API server drops those from a webhook's edit without an error.
    fn add_optional_fields(&self, _job: &mut Value) {}

    /// Edits a user's update so that it neither starts nor stops the job. Returns a warning if that changes the effect.
    fn keep_suspension(&self, old: &Job, update: &mut Value) -> Option<&'static str> {
        webhook::keep_suspend_and_podset_info(old, update)
    }

    /// Returns an error for each setting with which a job cannot be queued.
    fn refusals(&self, job: &Value) -> FieldErrors {
        self.description().refusals(job)
    }

    /// Records the errors in settings that only this kind has. It is skipped while the job has pod set info.
    fn validate_spec(&self, _job: &Value, _errors: &mut FieldErrors) {}

    /// Records the errors in labels and annotations that only this kind has.
    fn validate_metadata(&self, _job: &Meta, _errors: &mut FieldErrors) {}

    /// Records the changes that this kind does not allow.
    fn validate_update(&self, _job: &Job, _old: &Job, _errors: &mut FieldErrors) {}

    // Worker clusters.

    fn can_run_on_workers(&self) -> bool {
        self.description().managed_by.is_some()
    }

    fn runs(&self, job: &Value, _meta: &Meta) -> Runs {
        let managed_by = self.description().managed_by.as_ref().and_then(|path| job.pointer(path));
        if managed_by.is_some_and(|name| name == keys::MULTIKUEUE) { Runs::OnWorkers } else { Runs::Here }
    }

    /// True if a job that is placed on a worker is unsuspended at home too, where `managedBy` keeps the operator from
    /// acting on it. Otherwise the job stays suspended at home, and only shows the status of its copy.
    fn starts_when_placed(&self) -> bool {
        true
    }

    /// True if the job may run on a second worker while the first is unreachable, even if its user has not said so.
    fn may_run_twice(&self, _job: &Meta) -> bool {
        false
    }

    fn has_other_gates(&self, _job: &Value) -> bool {
        false
    }

    /// Edits the spec of a copy for a worker, beyond removing the description's `notCopied` fields.
    fn prepare_copy(&self, _job: &mut Value) {}

    /// Edits the running copy of an elastic job to follow the job at home. Each pod set is to have the count in `counts`.
    fn update_copy(&self, _copy: &mut Value, _home: &Value, _counts: &[i32]) {}

    /// True if the operator replaces a running job's pods when its spec changes, so that every edit has to reach its copy.
    fn upgrades_in_place(&self) -> bool {
        false
    }

    /// True if the job can complete a part of its work, and keep that part through a stop.
    fn keeps_progress(&self, _job: &Value) -> bool {
        false
    }

    /// Returns the status fields that record the job's progress, if the job has made any.
    fn checkpoint(&self, _job: &Value) -> Option<Value> {
        None
    }

    /// Returns the job's status advanced to another run's checkpoint, or `None` if the job has come that far already.
    fn resumed_status(&self, _job: &Value, _checkpoint: &Value) -> Option<Value> {
        None
    }

    /// Returns the status for a home job, given its copy on a worker. `copy` is `None` if the job no longer has a copy.
    fn mirrored_status(&self, home: &Value, copy: Option<&Value>) -> Value {
        let spec = &self.description().spec;
        match copy {
            Some(copy) if copy["status"].is_object() => copy["status"].clone(),
            None if self.is_active(home) || json::passes_any(&spec.ready, home) => {
                spec.idle_status.clone().into()
            }
            _ => home["status"].clone(),
        }
    }
}

/// Where a job describes one pod set, and what the job says of its size.
#[derive(Default)]
pub struct PodSetLocation {
    pub name: String,
    /// The list item or map entry that describes the pod set. Empty if there is none.
    pub item_path: String,
    /// The template that a start edits.
    pub template_path: String,
    /// Set if the job has no template at that path, but the fields `labels`, `annotations`, `nodeSelector` and
    /// `tolerations`. This is the pointer from there to the scheduling gates.
    pub flat_gates_path: Option<&'static str>,
    /// The template of the pods that the operator will create, if that differs from the one at `template_path`.
    pub effective: Option<Value>,
    pub count: i32,
    /// The fewest pods with which the user lets the job start, for partial admission.
    pub min_count: Option<i32>,
    /// The most pods that the pod set can still need. Set once some pods have completed for good.
    pub still_needed: Option<i32>,
    /// The pod sets that complete before this one starts, as one bit for each index.
    pub follows: u32,
    pub topology: TopologyRequest,
}

impl PodSetLocation {
    /// Returns the pointer at which the job keeps one of the template's `PODSET_INFO_FIELDS`.
    pub fn pointer_to(&self, field: &str) -> String {
        let within = match self.flat_gates_path {
            Some(gates) if field == SCHEDULING_GATES => gates,
            Some(_) => &field[field.rfind('/').unwrap_or(0)..],
            None => field,
        };
        format!("{}{within}", self.template_path)
    }

    /// Returns the template that a start edits. Flat fields are returned in the form of a template.
    pub fn template<'a>(&self, job: &'a Value) -> Option<Cow<'a, Value>> {
        let stored = job.pointer(&self.template_path)?;
        if self.flat_gates_path.is_none() {
            return Some(Cow::Borrowed(stored));
        }
        let mut template = json!({});
        for field in PODSET_INFO_FIELDS {
            json::set_or_remove(&mut template, field, job.pointer(&self.pointer_to(field)).cloned());
        }
        Some(Cow::Owned(template))
    }

    /// Edits the template, if the job has it.
    pub fn edit<T>(&self, job: &mut Value, change: impl FnOnce(&mut Value) -> T) -> Option<T> {
        if self.flat_gates_path.is_none() {
            return job.pointer_mut(&self.template_path).map(change);
        }
        let mut template = self.template(job)?.into_owned();
        let result = change(&mut template);
        for field in PODSET_INFO_FIELDS {
            json::set_or_remove(job, &self.pointer_to(field), json::remove(&mut template, field));
        }
        Some(result)
    }
}
