//! What the life cycle has to know about a kind of job. Jobs are raw JSON, and paths are JSON pointers.

use roadstead_api::kueue::TopologyRequest;
use roadstead_api::validation::FieldErrors;
use serde_json::Value;

use crate::admission::Ending;
use crate::cluster::Kind;

pub trait JobKind: Sync {
    fn kind(&self) -> Kind;

    /// Its name in the Configuration's `integrations.frameworks`.
    fn framework(&self) -> &'static str;

    /// The boolean that holds the job.
    fn suspend_path(&self) -> &'static str;

    /// The field that keeps the kind's own controller away from a job that runs on a worker.
    fn managed_by_path(&self) -> &'static str;

    /// The values of that field that mean the kind's own controller.
    fn own_controller(&self) -> &'static str;

    fn pod_sets(&self, job: &Value) -> Vec<PodSetAt>;

    /// Sets how many pods of a pod set run at once. It is only asked of one that has a `min_count`.
    fn resize(&self, job: &mut Value, pod_set: &str, count: i32);

    /// Records what is wrong with the kind's own settings for the queue.
    fn check(&self, job: &Value, errors: &mut FieldErrors);

    /// Labels that the API server put on the pod templates, which belong to this very object.
    fn generated_labels(&self, job: &Value) -> &'static [&'static str];

    fn ending(&self, job: &Value) -> Option<Ending>;

    /// Whether its status shows pods.
    fn is_active(&self, job: &Value) -> bool;

    /// Whether all the pods that should be running are ready.
    fn is_ready(&self, job: &Value) -> bool;

    /// The status that lets a suspended job's templates be edited, if its present one does not.
    fn thawed_status(&self, job: &Value) -> Option<Value>;

    /// Takes from a spec whatever must not travel to a worker, beyond `managedBy` and generated labels.
    fn prepare_copy(&self, job: &mut Value);

    /// The status for a home job, given its copy on a worker; or given that it no longer has one.
    fn mirrored_status(&self, home: &Value, copy: Option<&Value>) -> Value;
}

/// Where in a job one pod set is described.
pub struct PodSetAt {
    pub name: String,
    pub template_path: String,
    pub count: i32,
    /// The fewest pods with which its owner lets it start.
    pub min_count: Option<i32>,
    /// The most that it can still need, once some have done their part for good.
    pub still_needed: Option<i32>,
    pub topology: TopologyRequest,
}
