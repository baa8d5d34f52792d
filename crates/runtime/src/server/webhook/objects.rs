//! The webhooks for our own kinds.

use roadstead_api::job_kind::JobKindSpec;
use roadstead_api::kueue::condition::QUOTA_RESERVED;
use roadstead_api::kueue::{
    ClusterQueueSpec, CohortSpec, LocalQueueSpec, MultiKueueClusterSpec, MultiKueueConfigSpec,
    ProvisioningRequestConfigSpec, ResourceFlavorSpec, TopologySpec,
};
use roadstead_api::policy::{self, FleetPolicySpec, QueuePolicySpec};
use roadstead_api::validation::{FieldErrors, Validate};
use roadstead_api::{admission_gates, crd, keys};
use roadstead_controller::jobs;
use roadstead_controller::pilots::Maker;
use roadstead_controller::workloads::Workload;
use roadstead_engine::Runs;
use roadstead_model::cluster::{Kind, Stored};
use roadstead_model::ignored::Ignored;
use roadstead_model::{ignored, v1beta1};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Allowed, Answer, Refusal, Request};

type Check = fn(&Request) -> Answer;

/// The kinds that have rules beyond their schema.
pub const CHECKS: [(Kind, Check); 13] = [
    (Kind::CLUSTER_QUEUE, spec::<ClusterQueueSpec>),
    (Kind::COHORT, spec::<CohortSpec>),
    (Kind::FLAVOR, spec::<ResourceFlavorSpec>),
    (Kind::MULTIKUEUE_CONFIG, spec::<MultiKueueConfigSpec>),
    (Kind::FLEET_POLICY, spec::<FleetPolicySpec>),
    (Kind::JOB_KIND, job_kind),
    (Kind::LOCAL_QUEUE, spec::<LocalQueueSpec>),
    (Kind::PILOT_POOL, |request| pilot(request).map(|_| Allowed::default()).map_err(Refusal::Invalid)),
    (Kind::PROVISIONING_CONFIG, spec::<ProvisioningRequestConfigSpec>),
    (Kind::TOPOLOGY, spec::<TopologySpec>),
    (Kind::QUEUE_POLICY, spec::<QueuePolicySpec>),
    (Kind::MULTIKUEUE_CLUSTER, spec::<MultiKueueClusterSpec>),
    (Kind::WORKLOAD, workload),
];

/// The kinds in which people write quantities, or that start with a finalizer.
pub const MUTATED: [Kind; 5] =
    [Kind::CLUSTER_QUEUE, Kind::COHORT, Kind::LOCAL_QUEUE, Kind::FLAVOR, Kind::TOPOLOGY];
/// If the controller added theirs a moment later, their author's first update would conflict.
const CREATED_WITH_FINALIZER: [Kind; 3] = [Kind::CLUSTER_QUEUE, Kind::FLAVOR, Kind::TOPOLOGY];

/// This runs before the schema is checked. A schema cannot allow an unquoted `1.5`, as built-in kinds do, and
/// would answer `10GB` with a regular expression.
pub fn mutate(check: Check, request: &Request) -> Answer {
    if let Err(refusal @ Refusal::Invalid(_)) = check(request) {
        return Err(refusal);
    }
    let (before, (new, old)) = (request.json()?, request.objects()?);
    let mut after = before.clone();
    after.get_mut("spec").into_iter().for_each(quote_fractions);
    let needs_finalizer = old.is_none() && CREATED_WITH_FINALIZER.into_iter().any(|it| request.is_for(it));
    if needs_finalizer && !new.meta.has_finalizer(keys::IN_USE) {
        let finalizers = Vec::from_iter(new.meta.finalizers.iter().map(String::as_str).chain([keys::IN_USE]));
        json_patch::merge(&mut after, &json!({"metadata": {"finalizers": finalizers}}));
    }
    Ok(Allowed { patch: json_patch::diff(&before, &after), warning: None })
}

/// Gives a Workload of `v1beta1` the fields of the present version in place of its own.
pub fn modernise(request: &Request) -> Answer {
    let before = request.json()?;
    let mut after = before.clone();
    let stored = request.old_object.as_ref().and_then(|old| serde_json::from_str(old.get()).ok());
    stored.into_iter().for_each(|stored| v1beta1::keep_unsaid(&mut after, stored));
    v1beta1::convert(Kind::WORKLOAD.name, &mut after);
    let names_a_class = before["spec"]["priorityClassName"].as_str().is_some_and(|name| !name.is_empty());
    let warning = (names_a_class && after["spec"]["priorityClassRef"].is_null()).then(|| {
        "spec.priorityClassName is dropped: set spec.priorityClassSource to scheduling.k8s.io/priorityclass \
         or kueue.x-k8s.io/workloadpriorityclass"
            .into()
    });
    Ok(Allowed { patch: json_patch::diff(&before, &after), warning })
}

fn quote_fractions(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => *value = number.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(quote_fractions),
        Value::Object(fields) => fields.values_mut().for_each(quote_fractions),
        _ => {}
    }
}

/// `None` if the request is not about one of our own kinds.
pub fn check_of(request: &Request) -> Option<Check> {
    CHECKS.iter().find(|(kind, _)| request.is_for(*kind)).map(|(_, check)| *check)
}

/// One of the Jobs that a PilotPool would make.
pub fn pilot(request: &Request) -> Result<Value, String> {
    let Stored::<_> { meta, spec, .. } = request.objects()?.0.into_stored()?;
    Maker { meta: &meta, spec: &spec, runs: Runs::Here }.check()
}

fn job_kind(request: &Request) -> Answer {
    jobs::check_name(request.objects()?.0.meta.key.name())
        .map_err(|problem| Refusal::Invalid(format!("metadata.name: {problem}")))?;
    spec::<JobKindSpec>(request)
}

fn spec<S: DeserializeOwned + Validate + Ignored>(request: &Request) -> Answer {
    let Stored::<S> { spec, .. } = request.objects()?.0.into_stored().map_err(Refusal::Invalid)?;
    match spec.validate() {
        Err(errors) if request.resource.group == policy::GROUP => Err(Refusal::Invalid(errors.to_string())),
        verdict => answer(verdict, &spec.ignored()),
    }
}

fn workload(request: &Request) -> Answer {
    let (new, old) = request.objects()?;
    let new: Workload = new.into_stored().map_err(Refusal::Invalid)?;
    let old: Option<Workload> = old.and_then(|old| old.into_stored().ok());
    let (mut errors, json) = (FieldErrors::default(), request.json()?);
    // Those of a request in `v1beta1` have been converted by now.
    for field in crd::OLD_CLASS_FIELDS.into_iter().filter(|field| !json["spec"][field].is_null()) {
        errors.add(format!("spec.{field}"), "is only for v1beta1: use spec.priorityClassRef");
    }
    // One that was stored with a fault must still be able to be deactivated, or finished.
    if old.as_ref().is_none_or(|old| {
        old.spec.pod_sets != new.spec.pod_sets || old.spec.priority_class_ref != new.spec.priority_class_ref
    }) {
        new.spec.check(&mut errors);
    }
    let mut faults = other_faults(&new);
    if let Some(old) = &old {
        faults.forgive(&other_faults(old));
        admission_gates::check_update(gates(&new), gates(old), &mut errors);
        new.status.check_update(&old.status, &mut errors);
        if old.status.conditions.holds(QUOTA_RESERVED) {
            new.spec.check_unchanged(&old.spec, &mut errors);
        }
    }
    errors.append(faults);
    answer(errors.into_result(), &[])
}

fn gates(workload: &Workload) -> Option<&str> {
    workload.meta.annotation(keys::ADMISSION_GATED_BY)
}

/// What is wrong outside a Workload's spec.
fn other_faults(workload: &Workload) -> FieldErrors {
    let mut faults = FieldErrors::default();
    admission_gates::check(gates(workload), &mut faults);
    if workload.meta.annotation(keys::PRIORITY_BOOST).is_some_and(|it| it.parse::<i32>().is_err()) {
        let field = format!("metadata.annotations[{}]", keys::PRIORITY_BOOST);
        faults.add(field, "must be a whole number within 2 billion of 0, such as \"-100\"");
    }
    workload.status.check(&workload.spec, &mut faults);
    faults
}

fn answer(verdict: Result<(), FieldErrors>, ignored: &[&str]) -> Answer {
    verdict?;
    Ok(Allowed { warning: ignored::sentence(ignored), ..Allowed::default() })
}
