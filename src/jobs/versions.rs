//! The oldest releases of Kubernetes and of each operator that work, and how a cluster is held to them.

use serde_json::Value;

use super::{KindRef, kinds};
use crate::cluster::{ApiError, Client, Kind};
use crate::model::schemas;

/// Minor versions of Kubernetes 1. A manager needs a Job's `spec.managedBy`, which is on by default from 1.32.
const OLDEST_KUBERNETES: u32 = 30;
const OLDEST_FOR_A_MANAGER: u32 = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A cluster that runs jobs, its own or a manager's.
    Worker,
    Manager,
}

/// An operator's oldest release for each role: the first that can hold a job, and the first that has `managedBy`.
fn operator_of(kind: Kind) -> Option<(&'static str, [&'static str; 2])> {
    Some(match (kind.group(), kind.name) {
        ("ray.io", _) => ("KubeRay", ["1.1", "1.3"]),
        ("jobset.x-k8s.io", _) => ("JobSet", ["0.6", "0.6"]),
        ("trainer.kubeflow.org", _) => ("Kubeflow Trainer", ["2.2", "2.2"]),
        ("kubeflow.org", "MPIJob") => ("MPI Operator", ["0.4", "0.6"]),
        ("kubeflow.org", _) => ("Kubeflow Training Operator", ["1.7", "1.9"]),
        _ => return None,
    })
}

fn release(kind: Kind, role: Role) -> String {
    match operator_of(kind) {
        Some((operator, oldest)) => format!("{operator} {} or later", oldest[role as usize]),
        None if kind.is_built_in() => format!("Kubernetes 1.{OLDEST_FOR_A_MANAGER} or later"),
        None => "a CRD that has it".into(),
    }
}

/// What a cluster needs, to send jobs of this kind to workers.
pub fn for_a_manager(kind: Kind) -> String {
    release(kind, Role::Manager)
}

/// A cluster's version of Kubernetes, such as `1.34`, or else why that is too old for a role.
pub async fn check_kubernetes(client: &Client, role: Role) -> Result<Result<String, String>, ApiError> {
    let version: Value = client.fetch("/version".into()).await?;
    let minor = version["gitVersion"].as_str().and_then(|it| it.split('.').nth(1)?.parse::<u32>().ok());
    let minor = minor.ok_or_else(|| ApiError::unavailable("the API server does not say its version"))?;
    Ok(match role {
        Role::Manager if minor < OLDEST_FOR_A_MANAGER => Err(format!(
            "Kubernetes 1.{minor} drops a Job's spec.managedBy, so it cannot send Jobs to workers: a manager needs \
             1.{OLDEST_FOR_A_MANAGER} or later"
        )),
        _ if minor < OLDEST_KUBERNETES => {
            Err(format!("Kubernetes 1.{minor} is too old: use 1.{OLDEST_KUBERNETES} or later"))
        }
        _ => Ok(format!("1.{minor}")),
    })
}

/// A sentence for each installed operator that is too old for a role. Only its CRDs tell, so those are looked at.
pub async fn check_operators(client: &Client, role: Role) -> Result<Vec<(Kind, String)>, ApiError> {
    let mut problems = Vec::new();
    for kind in kinds::built_in() {
        let Some(name) = kind.kind().definition() else { continue };
        let definition = client.get(&name.of(Kind::CRD)).await?.and_then(|it| it.read().ok());
        if let Some(lack) = definition.and_then(|definition| lack(kind, &definition, role)) {
            problems.push((
                kind.kind(),
                format!("Its CRD has no {lack}: install {}.", release(kind.kind(), role)),
            ));
        }
    }
    Ok(problems)
}

fn lack(kind: &KindRef, definition: &Value, role: Role) -> Option<String> {
    let spec = &kind.description().spec;
    let Some(version) = schemas::served(definition).find(|it| it["name"] == spec.version) else {
        return Some(format!("version {}", spec.version));
    };
    let managed_by = spec.managed_by.iter().filter(|_| role == Role::Manager).map(|it| &*it.path.0);
    let patches = kind.has_blueprints().then_some("spec.runtimePatches");
    let mut needed = [&*spec.suspend.path.0].into_iter().chain(managed_by).chain(patches);
    needed.find(|path| !schemas::keeps(version, path)).map(|path| format!("field {path}"))
}
