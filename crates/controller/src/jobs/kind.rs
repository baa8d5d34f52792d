//! What the life cycle has to know about a kind of job. Jobs are raw JSON, and paths are JSON pointers.
//!
//! Each answer comes from the kind's `Description`, unless the kind knows better.

use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::job_kind::FieldTest;
use roadstead_api::keys;
use roadstead_api::kueue::{PodSet, TopologyRequest};
use roadstead_api::validation::{FieldError, FieldErrors};
use roadstead_engine::Runs;
use roadstead_model::cluster::{Key, Kind, Meta, Object, ObjectRef};
use roadstead_model::effective_requests::EffectiveRequests;
use serde_json::Value;

use super::description::Description;
use super::pod_group::Member;
use super::{Job, fields, json, pod_sets, webhook};
use crate::workloads::Ending;

pub type KindRef = Arc<dyn JobKind>;

pub trait JobKind: Send + Sync {
    fn description(&self) -> &Description;

    fn kind(&self) -> Kind {
        self.description().kind
    }

    /// Whether another controller makes its Workloads, and starts and stops its jobs.
    fn is_external(&self) -> bool {
        false
    }

    /// Whether it is outside the queue whatever its labels say.
    fn is_exempt(&self, _job: &Value) -> bool {
        false
    }

    /// True if the object ran before Kueue's importer labelled it. The importer creates and admits its Workload.
    fn is_imported(&self, _job: &Meta) -> bool {
        false
    }

    /// True if an operator creates pods from the job's templates. Otherwise the job is itself the pod.
    fn creates_pods(&self) -> bool {
        true
    }

    /// True if a job that has a controller is queued all the same. Otherwise such a job may be part of its parent's
    /// Workload.
    fn may_have_controller(&self) -> bool {
        false
    }

    /// True if a job can be stopped by suspending it. Otherwise it has to be deleted.
    fn can_be_suspended_again(&self) -> bool {
        true
    }

    /// True if a job that is placed on a worker is started at home too, since its `managedBy` keeps its operator from
    /// acting on it. Otherwise it stays suspended at home, and only shows the status of its copy.
    fn starts_when_placed(&self) -> bool {
        true
    }

    fn can_run_on_workers(&self) -> bool {
        self.description().managed_by.is_some()
    }

    fn runs(&self, job: &Value, _meta: &Meta) -> Runs {
        let managed_by = self.description().managed_by.as_ref().and_then(|path| job.pointer(path));
        if managed_by.is_some_and(|name| name == keys::MULTIKUEUE) { Runs::OnWorkers } else { Runs::Here }
    }

    /// True if the job may run on a second worker while the first is out of reach, although its owner has not said so.
    fn may_run_twice(&self, _job: &Meta) -> bool {
        false
    }

    /// Returns the job's part in a group of jobs that share one Workload, if it is in one.
    fn group_member(&self, _object: &Object, _job: &Value, _pod_sets: &[PodSet]) -> Option<Member> {
        None
    }

    fn has_other_gates(&self, _job: &Value) -> bool {
        false
    }

    /// True if the quota for `theirs`, a pod set of the job's Workload, is right for the job's pod set `ours`.
    fn asks_alike(&self, _job: &Job, ours: &PodSet, theirs: &PodSet, _requests: &EffectiveRequests) -> bool {
        pod_sets::ask_alike(ours, theirs)
    }

    /// Returns the pointer to the field that suspends a job.
    fn suspend_field(&self) -> &str {
        &self.description().suspend
    }

    /// Edits a user's update so that it neither starts nor stops the job. Returns a warning if the update will not do
    /// what it says.
    fn keep_suspension(&self, old: &Job, update: &mut Value) -> Option<&'static str> {
        webhook::keep_suspension(old, update)
    }

    /// Records what is wrong with the labels and annotations that only this kind has.
    fn check_metadata(&self, _job: &Meta, _errors: &mut FieldErrors) {}

    /// Records the changes that this kind does not allow.
    fn check_update(&self, _job: &Job, _old: &Job, _errors: &mut FieldErrors) {}

    fn is_suspended(&self, job: &Value) -> bool {
        job.pointer(&self.description().suspend) == Some(&Value::Bool(true))
    }

    fn set_suspended(&self, job: &mut Value, suspended: bool) {
        json::set(job, &self.description().suspend, suspended);
    }

    fn has_runtime(&self) -> bool {
        false
    }

    /// Another object that says what pods this job has. The webhook reads it as the job is created.
    fn runtime(&self, _job: &Value, _key: &Key) -> Option<ObjectRef> {
        None
    }

    /// Records on the job what its blueprint says.
    fn apply_runtime(&self, _job: &mut Value, _blueprint: &Value) {}

    fn pod_sets(&self, job: &Value) -> Result<Vec<PodSetAt>, FieldError> {
        self.description().find_pod_sets(job)
    }

    /// Makes the templates that a start has to edit, where the job has none of its own.
    fn add_templates(&self, _job: &mut Value, _pod_sets: &[PodSet]) {}

    /// Takes them away again.
    fn remove_templates(&self, _job: &mut Value) {}

    /// Sets how many pods of a pod set run at once. It is only asked of one that has a `min_count`.
    fn resize(&self, _job: &mut Value, _pod_set: &str, _count: i32) {}

    /// Records what is wrong with the kind's own settings for the queue.
    fn check(&self, _job: &Value, _errors: &mut FieldErrors) {}

    /// Labels that the API server put on the pod templates, which belong to this very object.
    fn generated_labels(&self, _job: &Value) -> &'static [&'static str] {
        &[]
    }

    fn ending(&self, job: &Value) -> Option<Ending> {
        self.description().find_ending(job)
    }

    /// Until when its operator keeps the pods of a job that has ended.
    fn lingers_until(&self, _job: &Value) -> Option<Timestamp> {
        None
    }

    /// Has it keep them no longer.
    fn end_lingering(&self, _job: &mut Value) {}

    /// Whether its status shows pods.
    fn is_active(&self, job: &Value) -> bool {
        any_holds(&self.description().spec.active, job)
    }

    /// Whether a job that has ended may go on using nodes until it is deleted.
    fn leaves_pods(&self, job: &Value) -> bool {
        self.is_active(job)
    }

    /// Whether all the pods that should be running are ready.
    fn is_ready(&self, job: &Value) -> bool {
        let tests = &self.description().spec.ready;
        tests.is_empty() || any_holds(tests, job)
    }

    /// The status that lets a suspended job's templates be edited, if its present one does not.
    fn reset_status(&self, _job: &Value) -> Option<Value> {
        None
    }

    /// The status that has its operator stop a suspended job, if the operator would not do so by itself.
    fn stopping_status(&self, _job: &Value) -> Option<Value> {
        None
    }

    /// Whether its operator keeps its children through a stop, and merges the next start's templates into them.
    fn merges_into_children(&self) -> bool {
        false
    }

    /// Whether a Job that its operator makes for it while it is being deleted is there to clean up.
    fn cleans_up_with_a_job(&self) -> bool {
        false
    }

    /// Takes from a spec what must not travel to a worker, beyond what its description lists.
    fn prepare_copy(&self, _job: &mut Value) {}

    /// Whether it can finish a part of its work, which it keeps through a stop.
    fn works_in_parts(&self, _job: &Value) -> bool {
        false
    }

    /// The fields of its status that a job keeps through a stop, if it has any.
    fn checkpoint(&self, _job: &Value) -> Option<Value> {
        None
    }

    /// Its status with another run's `checkpoint`, unless it has come as far already.
    fn resumed_status(&self, _job: &Value, _checkpoint: &Value) -> Option<Value> {
        None
    }

    /// The status for a home job, given its copy on a worker; or given that it no longer has one.
    fn mirrored_status(&self, home: &Value, copy: Option<&Value>) -> Value {
        let spec = &self.description().spec;
        match copy {
            Some(copy) if copy["status"].is_object() => copy["status"].clone(),
            None if self.is_active(home) || any_holds(&spec.ready, home) => spec.idle_status.clone().into(),
            _ => home["status"].clone(),
        }
    }
}

fn any_holds(tests: &[FieldTest], job: &Value) -> bool {
    tests.iter().any(|test| fields::holds(test, job))
}

/// Where in a job one pod set is described.
#[derive(Default)]
pub struct PodSetAt {
    pub name: String,
    /// The item of a list or map that it comes from, or empty.
    pub item_path: String,
    /// The template that a start edits.
    pub template_path: String,
    /// What its pods will be like, if that template does not say it all.
    pub effective: Option<Value>,
    pub count: i32,
    /// The fewest pods with which its owner lets it start.
    pub min_count: Option<i32>,
    /// The most that it can still need, once some have done their part for good.
    pub still_needed: Option<i32>,
    pub topology: TopologyRequest,
}
