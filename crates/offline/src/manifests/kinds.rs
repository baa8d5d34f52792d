//! The kinds that affect admission, and the checks that an API server would make of each.

use k8s_openapi::api::{batch, core, node, resource, scheduling};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use roadstead_api::job_kind::JobKindSpec;
use roadstead_api::kueue::ActiveStatus;
use roadstead_api::pod_defaults::{LimitRangeSpec, Overhead};
use roadstead_api::policy::{self, FleetPolicySpec, QueuePolicySpec};
use roadstead_api::quantity::ResourceList;
use roadstead_api::validation::{FieldError, FieldErrors, Validate};
use roadstead_api::{keys, kueue as api, v1beta1};
use roadstead_model::cluster::Kind;
use roadstead_model::devices::Devices;
use roadstead_model::ignored::{self, Ignored};
use roadstead_model::messages::excerpt;
use roadstead_model::spelling::{nearest, suggestion};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::findings::Findings;

pub enum Document {
    Configuration,
    Scenario,
    Object { kind: Kind, namespaced: bool },
}

type Check = fn(&mut Value, &mut Findings);

const CONFIGURATION: Kind =
    Kind { name: "Configuration", api_version: "config.kueue.x-k8s.io/v1beta2", plural: "" };
const SCENARIO: Kind = Kind { name: "Scenario", ..Kind::QUEUE_POLICY };
const NAMESPACED: [Kind; 7] = [
    Kind::CLAIM_TEMPLATE,
    Kind::RESOURCE_CLAIM,
    Kind::JOB,
    Kind::LIMIT_RANGE,
    Kind::LOCAL_QUEUE,
    Kind::POD_ON_NODE,
    Kind::WORKLOAD,
];
/// The kinds in our API groups that do not affect a plan.
const IGNORED_KINDS: [&str; 4] = ["ManagerLease", "PilotPool", "UsageRecord", "UserUsageRecord"];

const CHECKS: [(Kind, Check); 28] = [
    (Kind::BUDGET, validated::<policy::BudgetSpec, policy::BudgetStatus>),
    (Kind::RESERVATION, validated::<policy::ReservationSpec, policy::ReservationStatus>),
    (Kind::ADMISSION_CHECK, unvalidated::<api::AdmissionCheckSpec, ActiveStatus>),
    (Kind::CLUSTER_QUEUE, validated::<api::ClusterQueueSpec, api::ClusterQueueStatus>),
    (Kind::COHORT, validated::<api::CohortSpec, api::CohortStatus>),
    (Kind::FLAVOR, validated::<api::ResourceFlavorSpec, IgnoredAny>),
    (Kind::MULTIKUEUE_CONFIG, validated::<api::MultiKueueConfigSpec, IgnoredAny>),
    (Kind::FLEET_POLICY, validated::<FleetPolicySpec, ActiveStatus>),
    (Kind::JOB_KIND, validated::<JobKindSpec, ActiveStatus>),
    (Kind::LOCAL_QUEUE, validated::<api::LocalQueueSpec, api::LocalQueueStatus>),
    (Kind::PROVISIONING_CONFIG, validated::<api::ProvisioningRequestConfigSpec, IgnoredAny>),
    (Kind::TOPOLOGY, validated::<api::TopologySpec, IgnoredAny>),
    (Kind::QUEUE_POLICY, validated::<QueuePolicySpec, ActiveStatus>),
    (Kind::MULTIKUEUE_CLUSTER, unvalidated::<api::MultiKueueClusterSpec, ActiveStatus>),
    (Kind::WORKLOAD, workload),
    (Kind::WORKLOAD_PRIORITY, built_in::<WorkloadPriorityClass>),
    (Kind::JOB, job),
    (Kind::LIMIT_RANGE, limit_range),
    (Kind::NAMESPACE, built_in::<core::v1::Namespace>),
    (Kind::NODE, node),
    (Kind::POD_PRIORITY, built_in::<scheduling::v1::PriorityClass>),
    (Kind::RUNTIME_CLASS, runtime_class),
    (Kind::CLAIM_TEMPLATE, built_in::<resource::v1::ResourceClaimTemplate>),
    (Kind::DEVICE_CLASS, built_in::<resource::v1::DeviceClass>),
    (Kind::RESOURCE_CLAIM, built_in::<resource::v1::ResourceClaim>),
    (Kind::RESOURCE_SLICE, built_in::<resource::v1::ResourceSlice>),
    (CONFIGURATION, |_, _| ()),
    (SCENARIO, |manifest, findings| _ = findings.parse_strict::<Envelope>(manifest, "")),
];

/// Converts a manifest to the version that we read, and checks it. Returns `None` if it is unusable or irrelevant.
pub(super) fn check(manifest: &mut Value, findings: &mut Findings) -> Option<Document> {
    let (kind, check) = identify(manifest, findings).map_err(|error| findings.errors.push(error)).ok()??;
    if kind == CONFIGURATION {
        return Some(Document::Configuration);
    } else if manifest["apiVersion"] != kind.api_version {
        v1beta1::convert(kind.name, manifest);
    }
    check(manifest, findings);
    if kind == SCENARIO {
        return Some(Document::Scenario);
    }
    Some(Document::Object { kind, namespaced: NAMESPACED.contains(&kind) || is_generic_job(kind) })
}

/// Returns the kind with this name. The error suggests the nearest name.
pub(super) fn named(name: &str) -> Result<Kind, String> {
    let known = || CHECKS.iter().map(|(kind, _)| *kind).filter(|kind| *kind != SCENARIO);
    known().find(|kind| kind.name == name).ok_or_else(|| {
        let advice = suggestion(name, known().map(|kind| kind.name)).unwrap_or_default();
        format!("this kind does not affect admission: {advice}")
    })
}

/// Whether this kind has no entry in `CHECKS`, and was read only because its objects have the queue label.
pub fn is_generic_job(kind: Kind) -> bool {
    kind.plural.is_empty()
}

fn identify(manifest: &Value, findings: &mut Findings) -> Result<Option<(Kind, Check)>, FieldError> {
    let (Some(version), Some(name)) = (manifest["apiVersion"].as_str(), manifest["kind"].as_str()) else {
        return Err(FieldError::new(
            "",
            "this is not a Kubernetes object: it needs an apiVersion and a kind",
        ));
    };
    if Kind::POD.is(version, name) && manifest["spec"]["nodeName"].is_string() {
        return Ok(Some((Kind::POD_ON_NODE, |_, _| ())));
    }
    let group = version.split_once('/').map_or("", |(group, _)| group);
    let is_kueue_group = group.ends_with(api::GROUP);
    let of_group = CHECKS.iter().filter(|(kind, _)| kind.group() == group);
    let wrong_version =
        |kind: Kind| FieldError::new("apiVersion", format!("unknown version: use {}", kind.api_version));
    let has_queue_label = |part: &Value| part["metadata"]["labels"].get(keys::QUEUE_NAME).is_some();
    let is_queued = has_queue_label(manifest) || has_queue_label(&manifest["spec"]["jobTemplate"]);
    match of_group.clone().find(|(kind, _)| kind.name == name) {
        Some(&(kind, _)) if kind == Kind::JOB && !is_queued => {
            let warning = format!("skipped, since it has no {}", keys::QUEUE_NAME);
            findings
                .warnings
                .extend((!findings.is_exported).then(|| FieldError::new("metadata.labels", warning)));
            Ok(None)
        }
        Some(&(kind, check)) if version == kind.api_version => Ok(Some((kind, check))),
        Some(&found) if is_kueue_group && v1beta1::is_earlier(version, name) => Ok(Some(found)),
        // Clusters before Kubernetes 1.34 have only earlier versions of the kinds of devices.
        Some(&(kind, _)) if Devices::KINDS.contains(&kind) => {
            let warning = format!("skipped, since only {} is read", kind.api_version);
            findings.warnings.push(FieldError::new("apiVersion", warning));
            Ok(None)
        }
        Some(&(kind, _)) => Err(wrong_version(kind)),
        None if name == Kind::JOB.name && group.is_empty() => Err(wrong_version(Kind::JOB)),
        None if [api::GROUP, policy::GROUP, CONFIGURATION.group()].contains(&group)
            && !IGNORED_KINDS.contains(&name) =>
        {
            let suggestion = nearest(name, of_group.map(|(kind, _)| kind.name));
            let advice =
                suggestion.map(|suggestion| format!(": did you mean {suggestion:?}?")).unwrap_or_default();
            Err(FieldError::new("kind", format!("{group} has no such kind{advice}")))
        }
        None if let Some(suggestion) = misspelt(group, name) => {
            let field = if suggestion.name == name { "apiVersion" } else { "kind" };
            let advice =
                format!("skipped: did you mean a {} of {}?", suggestion.name, suggestion.api_version);
            findings.warnings.push(FieldError::new(field, advice));
            Ok(None)
        }
        None if group.contains("kueue") && !group.starts_with("visibility.") => {
            let warning = format!("skipped, since {} is not read", excerpt(version));
            findings.warnings.push(FieldError::new("", warning));
            Ok(None)
        }
        None if is_queued => Ok(Some((Kind::dynamic(version, name, ""), |_, _| ()))),
        None => Ok(None),
    }
}

/// Returns the known kind of which this is probably a misspelling. Other projects also have kinds named `Job` or
/// `Node`, so for Kubernetes' own kinds the group must be close too.
fn misspelt(group: &str, name: &str) -> Option<Kind> {
    let is_near = |written: &str, known: &str| nearest(written, [known]).is_some();
    let is_candidate = |kind: &Kind| {
        let is_group_near = group.is_empty() || strsim::osa_distance(group, kind.group()) <= 2;
        let is_ours = !kind.is_built_in() || kind.group().ends_with(api::GROUP);
        is_near(name, kind.name)
            && (is_group_near || is_ours && *kind != CONFIGURATION || group.contains("kueue"))
    };
    let candidates = CHECKS.iter().map(|(kind, _)| *kind).filter(is_candidate);
    candidates.min_by_key(|kind| kind.name != name).filter(|_| name != Kind::POD.name)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "it is read only to be checked")]
struct Envelope {
    api_version: IgnoredAny,
    kind: IgnoredAny,
    metadata: Option<ObjectMeta>,
    spec: Option<IgnoredAny>,
    status: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "it is read only to be checked")]
struct WorkloadPriorityClass {
    api_version: IgnoredAny,
    kind: IgnoredAny,
    metadata: Option<ObjectMeta>,
    value: i32,
    description: Option<String>,
}

fn built_in<T: DeserializeOwned>(manifest: &mut Value, findings: &mut Findings) {
    findings.parse_tolerant::<T>(manifest, "");
}

/// Reads the spec. People edit the specs that they export, so an unknown field there is always an error.
fn spec<S: DeserializeOwned, T: DeserializeOwned>(
    manifest: &mut Value,
    findings: &mut Findings,
) -> Option<S> {
    findings.parse_tolerant::<Envelope>(manifest, "")?;
    findings.parse_tolerant::<T>(manifest, "status");
    findings.parse_strict(manifest, "spec")
}

fn unvalidated<S: DeserializeOwned, T: DeserializeOwned>(manifest: &mut Value, findings: &mut Findings) {
    spec::<S, T>(manifest, findings);
}

fn validated<S: DeserializeOwned + Validate + Ignored, T: DeserializeOwned>(
    manifest: &mut Value,
    findings: &mut Findings,
) {
    let Some(spec) = spec::<S, T>(manifest, findings) else { return };
    for error in spec.validate().err().iter().flat_map(FieldErrors::iter) {
        findings.add_invalid(FieldError::new(&error.field, &error.problem));
    }
    findings.warnings.extend(ignored::warning(&spec.ignored()).map(|sentence| FieldError::new("", sentence)));
}

fn workload(manifest: &mut Value, findings: &mut Findings) {
    for index in 0..manifest["spec"]["podSets"].as_array().map_or(0, Vec::len) {
        findings.check_template(manifest, &format!("spec.podSets[{index}].template"));
    }
    if findings.errors.is_empty() {
        validated::<api::WorkloadSpec, api::WorkloadStatus>(manifest, findings);
    }
}

fn job(manifest: &mut Value, findings: &mut Findings) {
    let Some(job) = findings.parse_tolerant::<batch::v1::Job>(manifest, "") else { return };
    let spec = job.spec.unwrap_or_default();
    for (field, count) in [("spec.parallelism", spec.parallelism), ("spec.completions", spec.completions)] {
        if count.is_some_and(|count| count < 0) {
            findings.add_invalid(FieldError::new(field, "must be 0 or more"));
        }
    }
    if spec.template.spec.is_none_or(|pod| pod.containers.is_empty()) {
        findings.add_invalid(FieldError::new("spec.template.spec.containers", "list at least one container"));
    }
    findings.check_quantities(manifest, "spec.template");
}

fn node(manifest: &mut Value, findings: &mut Findings) {
    with_quantities::<core::v1::Node, ResourceList>(manifest, "status.allocatable", findings);
    let status = &manifest["status"];
    let required = [
        ("status.conditions", &status["conditions"], "add [{type: Ready, status: \"True\"}]"),
        ("status.allocatable", &status["allocatable"]["pods"], "add pods: 110"),
    ];
    for (field, _, fix) in
        required.into_iter().filter(|(_, value, _)| value.is_null() && !findings.is_exported)
    {
        findings.warnings.push(FieldError::new(field, format!("as it is, the node takes no pods: {fix}")));
    }
}

fn limit_range(manifest: &mut Value, findings: &mut Findings) {
    with_quantities::<core::v1::LimitRange, LimitRangeSpec>(manifest, "spec", findings);
}

fn runtime_class(manifest: &mut Value, findings: &mut Findings) {
    with_quantities::<node::v1::RuntimeClass, Overhead>(manifest, "overhead", findings);
}

/// Kubernetes' own types accept any text as a quantity, so the part at `path` is read again with our type.
fn with_quantities<T: DeserializeOwned, Part: DeserializeOwned>(
    manifest: &mut Value,
    path: &str,
    findings: &mut Findings,
) {
    if findings.parse_tolerant::<T>(manifest, "").is_some() {
        findings.errors.extend(Findings::read::<Part>(manifest, path, false).err());
    }
}
