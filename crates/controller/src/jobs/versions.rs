//! The oldest releases of Kubernetes and of each operator that work, and checks of a cluster against them.

use roadstead_model::cluster::Kind;
use roadstead_model::schemas;
use serde_json::Value;

use super::KindRef;

/// Minor versions of Kubernetes 1. A manager needs a Job's `spec.managedBy`, which is on by default from 1.32.
const OLDEST_KUBERNETES: u32 = 30;
const OLDEST_FOR_A_MANAGER: u32 = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A cluster that runs jobs, its own or a manager's.
    Worker,
    Manager,
}

/// Returns a kind's operator, its first release that can suspend a job, and its first release that has `managedBy`.
fn operator_of(kind: Kind) -> Option<(&'static str, [&'static str; 2])> {
    Some(match (kind.group(), kind.name) {
        ("ray.io", _) => ("KubeRay", ["1.1", "1.3"]),
        ("jobset.x-k8s.io", _) => ("JobSet", ["0.6", "0.6"]),
        ("trainer.kubeflow.org", _) => ("Kubeflow Trainer", ["2.2", "2.2"]),
        ("workload.codeflare.dev", _) => ("AppWrapper", ["1.0", "1.0"]),
        ("sparkoperator.k8s.io", _) => ("Spark Operator", ["2.4", "2.4"]),
        ("kubeflow.org", "MPIJob") => ("MPI Operator", ["0.4", "0.6"]),
        ("kubeflow.org", _) => ("Kubeflow Training Operator", ["1.7", "1.9"]),
        _ => return None,
    })
}

fn oldest_release(kind: Kind, role: Role) -> String {
    match operator_of(kind) {
        Some((operator, oldest)) => format!("{operator} {} or later", oldest[role as usize]),
        None if kind.is_built_in() => format!("Kubernetes 1.{OLDEST_FOR_A_MANAGER} or later"),
        None => "a CRD that has it".into(),
    }
}

/// Returns the release that a cluster needs in order to send jobs of this kind to workers.
pub fn oldest_for_manager(kind: Kind) -> String {
    oldest_release(kind, Role::Manager)
}

/// Returns a minor version of Kubernetes as text, such as `1.34`, or else why it is too old for a role.
pub fn check_kubernetes(minor: u32, role: Role) -> Result<String, String> {
    match role {
        Role::Manager if minor < OLDEST_FOR_A_MANAGER => Err(format!(
            "Kubernetes 1.{minor} drops a Job's spec.managedBy, so it cannot send Jobs to workers: a manager needs \
             1.{OLDEST_FOR_A_MANAGER} or later"
        )),
        _ if minor < OLDEST_KUBERNETES => {
            Err(format!("Kubernetes 1.{minor} is too old: use 1.{OLDEST_KUBERNETES} or later"))
        }
        _ => Ok(format!("1.{minor}")),
    }
}

/// Returns a message if an operator is too old for a role. Only its CRD shows which release is installed.
pub fn check_operator(kind: &KindRef, crd: &Value, role: Role) -> Option<String> {
    let missing = missing_from_crd(kind, crd, role)?;
    Some(format!("Its CRD has no {missing}: install {}.", oldest_release(kind.kind(), role)))
}

fn missing_from_crd(kind: &KindRef, crd: &Value, role: Role) -> Option<String> {
    let spec = &kind.description().spec;
    let Some(version) = schemas::served_versions(crd).find(|served| served["name"] == spec.version) else {
        return Some(format!("version {}", spec.version));
    };
    let managed_by = spec.managed_by.iter().filter(|_| role == Role::Manager).map(|field| &*field.path.0);
    let patches = kind.has_runtime().then_some("spec.runtimePatches");
    let mut needed = [&*spec.suspend.path.0].into_iter().chain(managed_by).chain(patches);
    needed.find(|path| !schemas::stores_field(version, path)).map(|path| format!("field {path}"))
}
