//! RayService. To upgrade one, KubeRay starts a second RayCluster and deletes the first once the second serves. So every
//! RayService is elastic, and its size is the sum of its clusters.

use roadstead_api::validation::FieldError;
use roadstead_model::cluster::{Key, ObjectRef};
use serde_json::Value;

use super::ray::{cluster_in, cluster_pod_sets};
use crate::jobs::description::Description;
use crate::jobs::elastic::Scaling;
use crate::jobs::json::{set, set_or_remove};
use crate::jobs::kind::{JobKind, PodSetLocation};

/// Makes KubeRay delete the service's clusters. The field that Kueue uses applies only to clusters that are created
/// later, but an older KubeRay has no other. `coverage` then suspends the clusters.
const SUSPEND_SERVICE: &str = "/spec/suspend";
const SERVE_CONFIG: &str = "/spec/serveConfigV2";

pub struct RayService(pub Description);

impl JobKind for RayService {
    fn description(&self) -> &Description {
        &self.0
    }

    fn pod_sets(&self, job: &Value) -> Result<Vec<PodSetLocation>, FieldError> {
        cluster_pod_sets(&self.0, job, &job["spec"]["rayClusterConfig"])
    }

    fn scaling(&self) -> Option<Scaling> {
        Some(Scaling::ChildReplicas)
    }

    fn is_always_elastic(&self) -> bool {
        true
    }

    fn children(&self, job: &Value, key: &Key) -> Vec<ObjectRef> {
        let parts = ["activeServiceStatus", "pendingServiceStatus"].into_iter();
        parts.filter_map(|part| cluster_in(&job["status"][part], key)).collect()
    }

    fn add_optional_fields(&self, job: &mut Value) {
        if job.pointer(SUSPEND_SERVICE).is_none() {
            set(job, SUSPEND_SERVICE, false);
        }
    }

    fn set_suspended(&self, job: &mut Value, suspended: bool) {
        set(job, &self.0.suspend, suspended);
        if let Some(field) = job.pointer_mut(SUSPEND_SERVICE) {
            *field = suspended.into();
        }
    }

    fn upgrades_in_place(&self) -> bool {
        true
    }

    fn update_copy(&self, copy: &mut Value, home: &Value, _: &[i32]) {
        set_or_remove(copy, SERVE_CONFIG, home.pointer(SERVE_CONFIG).cloned());
    }
}
