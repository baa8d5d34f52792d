//! The validation of Kueue's and Roadstead's kinds that needs requests to the API server.

use roadstead_api::job_kind::JobKindSpec;
use roadstead_api::validation::FieldErrors;
use roadstead_client::Client;
use roadstead_controller::jobs::Scope;
use roadstead_controller::workloads::Workload;
use roadstead_model::cluster::{Kind, Stored};
use roadstead_model::schemas::{served_versions, stores_field};
use serde_json::Value;

use super::{Request, own_kinds};
use crate::server::auth::Attributes;

/// Denies a quota reservation or an admission unless the user may patch the ClusterQueue's status. So no role within a
/// namespace, however wide, lets a user grant quota.
pub async fn workload_status(request: &Request, client: &Client) -> Result<(), String> {
    let (new, old) = request.objects()?;
    let new: Workload = new.into_stored()?;
    let old: Option<Workload> = old.and_then(|old| old.into_stored().ok());
    let (new, old) = (new.status, old.map(|old| old.status).unwrap_or_default());
    let is_grant = old.reservation().is_none() || new.is_admitted() && !old.is_admitted();
    let Some(reservation) = new.reservation().filter(|_| is_grant) else { return Ok(()) };
    let name = &*reservation.cluster_queue;
    let (group, resource) = (Kind::CLUSTER_QUEUE.group(), Kind::CLUSTER_QUEUE.plural);
    let patch = Attributes { verb: "patch", group, resource, name, subresource: "status", namespace: "" };
    match request.user_info.may(patch, client).await {
        Ok(true) => Ok(()),
        Ok(false) => Err(format!(
            "status.admission: only those who may patch the status of ClusterQueue {name:?} can grant its quota"
        )),
        Err(error) => Err(format!("cannot tell whether you may admit the Workload ({error}): try again")),
    }
}

/// Denies a PilotPool whose Jobs the user could not create. The controller creates them with its own permissions.
pub async fn pilot_pool(request: &Request, scope: &Scope, client: &Client) -> Result<(), String> {
    let (group, resource, namespace) = (Kind::JOB.group(), Kind::JOB.plural, &*request.namespace);
    if scope.exempt_namespaces.iter().any(|exempt| exempt == namespace) {
        return Err(format!("jobs in namespace {namespace:?} are never queued: choose another"));
    }
    let create = Attributes { verb: "create", group, resource, namespace, ..Default::default() };
    let may = request.user_info.may(create, client).await;
    if !may.map_err(|error| format!("cannot tell whether you may create Jobs ({error}): try again"))? {
        return Err(format!("a PilotPool makes Jobs, which you may not create in namespace {namespace:?}"));
    }
    // Any other error, such as a ResourceQuota's, may be transient.
    match client.dry_run(Kind::JOB, own_kinds::sample_pilot(request)?).await {
        Err(error) if matches!(error.code(), Some(400 | 422)) => {
            Err(format!("its pilots would be refused: {error}"))
        }
        _ => Ok(()),
    }
}

/// Checks a JobKind against its CRD. A missing CRD is allowed: the JobKind's status says that it waits for the CRD.
pub async fn job_kind(request: &Request, client: &Client) -> Result<(), String> {
    let Stored::<_> { meta, spec, .. } = request.objects()?.0.into_stored()?;
    let Ok(Some(definition)) = client.get(&meta.key.of(Kind::CRD)).await else { return Ok(()) };
    check_against_crd(&spec, &definition.read()?).map_err(|errors| errors.to_string())
}

/// If the API server pruned one of the JobKind's paths, jobs of that kind would silently never be suspended.
fn check_against_crd(spec: &JobKindSpec, definition: &Value) -> Result<(), FieldErrors> {
    let (mut errors, crd) = (FieldErrors::default(), &definition["spec"]);
    if crd["scope"] != "Namespaced" {
        errors.add("metadata.name", "must be the name of a namespaced CRD");
    }
    if crd["names"]["kind"] != spec.kind {
        errors.add("spec.kind", format!("must be {}, as in the CRD", crd["names"]["kind"]));
    }
    match served_versions(definition).find(|version| version["name"] == spec.version) {
        Some(version) => check_paths(spec, version, &mut errors),
        None => {
            let names = Value::from_iter(served_versions(definition).map(|version| version["name"].clone()));
            errors.add("spec.version", format!("must be one that the CRD serves: {names}"));
        }
    }
    errors.into_result()
}

fn check_paths(spec: &JobKindSpec, version: &Value, errors: &mut FieldErrors) {
    let managed_by = spec.managed_by.iter().map(|field| ("managedBy.path".into(), &field.path));
    let pod_sets = spec.pod_sets.iter().enumerate().map(|(index, rule)| match &rule.for_each {
        Some(path) => (format!("podSets[{index}].forEach"), path),
        None => (format!("podSets[{index}].template"), &rule.template),
    });
    let suspend = ("suspend.path".into(), &spec.suspend.path);
    for (field, path) in [suspend].into_iter().chain(managed_by).chain(pod_sets) {
        if !stores_field(version, &path.0) {
            let problem = format!("the CRD has no field {}: name one that it has", path.0);
            errors.add(format!("spec.{field}"), problem);
        }
    }
    if spec.managed_by.is_some() && version["subresources"].get("status").is_none() {
        errors.add("spec.managedBy", "needs a CRD with a status subresource: add that, or remove this");
    }
}
