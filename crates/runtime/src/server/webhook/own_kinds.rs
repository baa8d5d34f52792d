//! The webhooks for the kinds that Roadstead serves, in Kueue's API group and in its own. Nothing here does I/O.

use roadstead_api::job_kind::JobKindSpec;
use roadstead_api::kueue::condition::QUOTA_RESERVED;
use roadstead_api::kueue::{
    ClusterQueueSpec, CohortSpec, LocalQueueSpec, MultiKueueClusterSpec, MultiKueueConfigSpec,
    ProvisioningRequestConfigSpec, ResourceFlavorSpec, TopologySpec,
};
use roadstead_api::policy::{self, BudgetSpec, FleetPolicySpec, QueuePolicySpec, ReservationSpec};
use roadstead_api::validation::{FieldErrors, Validate};
use roadstead_api::{admission_gates, keys, v1beta1};
use roadstead_controller::jobs;
use roadstead_controller::pilots::PilotJobBuilder;
use roadstead_controller::workloads::Workload;
use roadstead_engine::Runs;
use roadstead_model::cluster::{Kind, Stored};
use roadstead_model::ignored;
use roadstead_model::ignored::Ignored;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Allowed, Denial, Request, Verdict};

type Validator = fn(&Request) -> Verdict;

/// The kinds that have rules beyond their schema.
pub const VALIDATORS: [(Kind, Validator); 15] = [
    (Kind::BUDGET, spec::<BudgetSpec>),
    (Kind::RESERVATION, spec::<ReservationSpec>),
    (Kind::CLUSTER_QUEUE, spec::<ClusterQueueSpec>),
    (Kind::COHORT, spec::<CohortSpec>),
    (Kind::FLAVOR, spec::<ResourceFlavorSpec>),
    (Kind::MULTIKUEUE_CONFIG, spec::<MultiKueueConfigSpec>),
    (Kind::FLEET_POLICY, spec::<FleetPolicySpec>),
    (Kind::JOB_KIND, job_kind),
    (Kind::LOCAL_QUEUE, spec::<LocalQueueSpec>),
    (Kind::PILOT_POOL, |request| sample_pilot(request).map(|_| Allowed::default()).map_err(Denial::Invalid)),
    (Kind::PROVISIONING_CONFIG, spec::<ProvisioningRequestConfigSpec>),
    (Kind::TOPOLOGY, spec::<TopologySpec>),
    (Kind::QUEUE_POLICY, spec::<QueuePolicySpec>),
    (Kind::MULTIKUEUE_CLUSTER, spec::<MultiKueueClusterSpec>),
    (Kind::WORKLOAD, workload),
];

/// The kinds that have quantities, or that are created with a finalizer.
pub const MUTATED_KINDS: [Kind; 8] = [
    Kind::BUDGET,
    Kind::QUEUE_POLICY,
    Kind::RESERVATION,
    Kind::CLUSTER_QUEUE,
    Kind::COHORT,
    Kind::LOCAL_QUEUE,
    Kind::FLAVOR,
    Kind::TOPOLOGY,
];
/// If the controller added the finalizer a moment later, the user's first update would conflict.
const CREATED_WITH_FINALIZER: [Kind; 3] = [Kind::CLUSTER_QUEUE, Kind::FLAVOR, Kind::TOPOLOGY];

/// Quotes fractional quantities, adds the finalizer, and denies invalid values. This runs before schema validation,
/// because a CRD's schema cannot allow an unquoted `1.5`, and would answer `10GB` with a regular expression.
pub fn mutate(validate: Validator, request: &Request) -> Verdict {
    if let Err(denial @ Denial::Invalid(_)) = validate(request) {
        return Err(denial);
    }
    let before = request.json()?;
    let (new, old) = request.objects()?;
    let mut after = before.clone();
    after.get_mut("spec").into_iter().for_each(quote_fractions);
    let needs_finalizer =
        old.is_none() && CREATED_WITH_FINALIZER.into_iter().any(|kind| request.is_for(kind));
    if needs_finalizer && !new.meta.has_finalizer(keys::IN_USE) {
        let finalizers = Vec::from_iter(new.meta.finalizers.iter().map(String::as_str).chain([keys::IN_USE]));
        json_patch::merge(&mut after, &json!({"metadata": {"finalizers": finalizers}}));
    }
    Ok(Allowed { patch: json_patch::diff(&before, &after), warning: None })
}

/// Replaces the `v1beta1` fields of a Workload with those of the current version.
pub fn convert_v1beta1_workload(request: &Request) -> Verdict {
    let before = request.json()?;
    let mut after = before.clone();
    let stored = request.old_object.as_ref().and_then(|old| serde_json::from_str(old.get()).ok());
    if let Some(stored) = stored {
        v1beta1::restore_omitted_fields(&mut after, stored);
    }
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

/// Returns the validator of the request's kind, or `None` if that is not one of these kinds.
pub fn validator_for(request: &Request) -> Option<Validator> {
    VALIDATORS.iter().find(|(kind, _)| request.is_for(*kind)).map(|(_, validator)| *validator)
}

/// Returns one of the Jobs that a PilotPool would create.
pub fn sample_pilot(request: &Request) -> Result<Value, String> {
    let Stored::<_> { meta, spec, .. } = request.objects()?.0.into_stored()?;
    PilotJobBuilder { meta: &meta, spec: &spec, runs: Runs::Here }.check()
}

fn job_kind(request: &Request) -> Verdict {
    jobs::validate_job_kind_name(request.objects()?.0.meta.key.name())
        .map_err(|problem| Denial::Invalid(format!("metadata.name: {problem}")))?;
    spec::<JobKindSpec>(request)
}

fn spec<S: DeserializeOwned + Validate + Ignored>(request: &Request) -> Verdict {
    let Stored::<S> { spec, .. } = request.objects()?.0.into_stored().map_err(Denial::Invalid)?;
    match spec.validate() {
        Ok(()) => Ok(Allowed { warning: ignored::warning(&spec.ignored()), ..Allowed::default() }),
        Err(errors) if request.resource.group == policy::GROUP => Err(Denial::Invalid(errors.to_string())),
        Err(errors) => Err(errors.into()),
    }
}

fn workload(request: &Request) -> Verdict {
    let (new, old) = request.objects()?;
    let new: Workload = new.into_stored().map_err(Denial::Invalid)?;
    let old: Option<Workload> = old.and_then(|old| old.into_stored().ok());
    let json = request.json()?;
    let mut errors = FieldErrors::default();
    // The mutating webhook has already converted these fields in a `v1beta1` request.
    for field in v1beta1::OLD_CLASS_FIELDS.into_iter().filter(|field| !json["spec"][field].is_null()) {
        errors.add(format!("spec.{field}"), "is only for v1beta1: use spec.priorityClassRef");
    }
    // A Workload that was stored with an invalid spec can still be deactivated or finished.
    if old.as_ref().is_none_or(|old| {
        old.spec.pod_sets != new.spec.pod_sets || old.spec.priority_class_ref != new.spec.priority_class_ref
    }) {
        new.spec.check(&mut errors);
    }
    let mut other_errors = errors_outside_spec(&new);
    if let Some(old) = &old {
        other_errors.ignore_existing(&errors_outside_spec(old));
        admission_gates::check_update(gates(&new), gates(old), &mut errors);
        new.status.check_update(
            &old.status,
            old.meta.annotation(keys::REPLACEMENT_FOR).is_some(),
            &mut errors,
        );
        if old.status.conditions.is_true(QUOTA_RESERVED) {
            new.spec.check_unchanged(&old.spec, old.meta.annotation_is_true(keys::ELASTIC_JOB), &mut errors);
        }
    }
    errors.append(other_errors);
    errors.into_result()?;
    Ok(Allowed::default())
}

fn gates(workload: &Workload) -> Option<&str> {
    workload.meta.annotation(keys::ADMISSION_GATED_BY)
}

/// Returns the errors in a Workload's annotations and status.
fn errors_outside_spec(workload: &Workload) -> FieldErrors {
    let mut errors = FieldErrors::default();
    admission_gates::check(gates(workload), &mut errors);
    if workload.meta.annotation(keys::PRIORITY_BOOST).is_some_and(|boost| boost.parse::<i32>().is_err()) {
        let field = format!("metadata.annotations[{}]", keys::PRIORITY_BOOST);
        errors.add(field, "must be a whole number within 2 billion of 0, such as \"-100\"");
    }
    workload.status.check(&workload.spec, &mut errors);
    errors
}
