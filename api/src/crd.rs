//! The CustomResourceDefinitions, generated from the types, and the columns that `kubectl get` shows for each kind.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition as Column, CustomResourceDefinition, JSON, JSONSchemaProps,
    JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use kube::CustomResourceExt;
use serde_json::json;

use crate::job_kind::JobKind;
use crate::kueue::{
    AdmissionCheck, ClusterQueue, Cohort, LocalQueue, MultiKueueCluster, MultiKueueConfig,
    ProvisioningRequestConfig, ResourceFlavor, Topology, Workload, WorkloadPriorityClass,
};
use crate::pilots::PilotPool;
use crate::policy::{
    Budget, FleetPolicy, ManagerLease, QueuePolicy, Reservation, UsageRecord, UserUsageRecord,
};
use crate::{kueue, v1beta1};

pub const CONVERSION_PATH: &str = "/conversion";

pub fn all() -> Vec<CustomResourceDefinition> {
    let mut definitions = vec![
        AdmissionCheck::crd(),
        Budget::crd(),
        ClusterQueue::crd(),
        Cohort::crd(),
        FleetPolicy::crd(),
        JobKind::crd(),
        LocalQueue::crd(),
        ManagerLease::crd(),
        MultiKueueCluster::crd(),
        MultiKueueConfig::crd(),
        PilotPool::crd(),
        ProvisioningRequestConfig::crd(),
        QueuePolicy::crd(),
        Reservation::crd(),
        ResourceFlavor::crd(),
        Topology::crd(),
        UsageRecord::crd(),
        UserUsageRecord::crd(),
        Workload::crd(),
        WorkloadPriorityClass::crd(),
    ];
    for definition in &mut definitions {
        for version in &mut definition.spec.versions {
            let columns = columns(&definition.spec.names.kind);
            version.additional_printer_columns = (!columns.is_empty()).then_some(columns);
            if let Some(root) = version.schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut())
            {
                forbid_nulls(root);
                default_the_spec(root);
            }
        }
        if definition.spec.group == kueue::GROUP {
            v1beta1::schemas::add_version(definition);
        }
    }
    definitions
}

fn columns(kind: &str) -> Vec<Column> {
    let column = |name: &str, type_: &str, path: &str| Column {
        name: name.into(),
        type_: type_.into(),
        json_path: path.into(),
        ..Column::default()
    };
    let text = |name: &str, path: &str| column(name, "string", path);
    let count = |name: &str, path: &str| column(name, "integer", path);
    let condition = |name: &str, type_: &str, field: &str| {
        text(name, &format!(".status.conditions[?(@.type=='{type_}')].{field}"))
    };
    // kubectl shows such a column only with `-o wide`.
    let wide = |column: Column| Column { priority: Some(1), ..column };
    let active = condition("Active", "Active", "status");
    let age = column("Age", "date", ".metadata.creationTimestamp");
    let pending = count("Pending Workloads", ".status.pendingWorkloads");
    let admitted = count("Admitted Workloads", ".status.admittedWorkloads");
    let cluster_queue = text("ClusterQueue", ".spec.clusterQueue");
    match kind {
        "AdmissionCheck" => vec![wide(active), age],
        "Budget" => vec![
            text("Period", ".spec.period"),
            text("Hours", ".spec.hours"),
            condition("Spent", "Spent", "status"),
            condition("State", "Active", "reason"),
        ],
        "ClusterQueue" => vec![
            text("Cohort", ".spec.cohortName"),
            wide(text("Strategy", ".spec.queueingStrategy")),
            pending,
            wide(admitted),
            wide(active),
        ],
        "FleetPolicy" => vec![text("On Worker Lost", ".spec.onWorkerLost"), active],
        "JobKind" => vec![text("Kind", ".spec.kind"), active, condition("Reason", "Active", "reason")],
        "LocalQueue" => vec![cluster_queue, pending, admitted, wide(active)],
        "ManagerLease" => vec![column("Renewed", "date", ".spec.renewTime"), age],
        "MultiKueueCluster" => vec![
            condition("Connected", "Active", "status"),
            wide(condition("Cordon", "Cordoned", "reason")),
            age,
        ],
        "PilotPool" => vec![
            text("Mode", ".spec.mode"),
            count("Demand", ".status.demand.idleJobs"),
            count("Waiting", ".status.waiting"),
            count("Running", ".status.running"),
            count("Claimed", ".status.claimed"),
            column("CPU-Hours", "number", ".status.cpuHours"),
            column("GPU-Hours", "number", ".status.gpuHours"),
            condition("State", "Active", "reason"),
            age,
        ],
        "QueuePolicy" => vec![
            text("Min Runtime", ".spec.preemption.minRuntime"),
            text("Reserve After", ".spec.backfill.reserveAfter"),
            column("Opportunistic", "boolean", ".spec.opportunistic"),
            active,
        ],
        "Reservation" => vec![
            cluster_queue,
            text("Cluster", ".spec.cluster"),
            text("Start", ".status.start"),
            text("End", ".status.end"),
            condition("State", "Active", "reason"),
        ],
        "UserUsageRecord" => {
            vec![cluster_queue, text("User", ".spec.user"), column("Counted", "date", ".spec.countedUntil")]
        }
        "UsageRecord" => vec![cluster_queue, column("Counted", "date", ".spec.countedUntil")],
        "Workload" => vec![
            text("Queue", ".spec.queueName"),
            text("Reserved in", ".status.admission.clusterQueue"),
            condition("Admitted", "Admitted", "status"),
            condition("Finished", "Finished", "status"),
            age,
            wide(text("Cluster", ".status.clusterName")),
            wide(condition("Reason", "QuotaReserved", "reason")),
        ],
        "WorkloadPriorityClass" => vec![count("Value", ".value")],
        _ => Vec::new(),
    }
}

/// Removes `nullable`, so that the API server drops a field that is set to null, as it does for built-in kinds.
fn forbid_nulls(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    if let Some(values) = &mut schema.enum_ {
        values.retain(|value| !value.0.is_null());
    }
    schema.properties.iter_mut().flat_map(|fields| fields.values_mut()).for_each(forbid_nulls);
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        forbid_nulls(item);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        forbid_nulls(value);
    }
}

/// Lets a spec with no required fields be left out, as people do with a plain ResourceFlavor.
fn default_the_spec(root: &mut JSONSchemaProps) {
    let spec = root.properties.as_mut().and_then(|fields| fields.get_mut("spec"));
    if let Some(spec) = spec.filter(|spec| spec.required.is_none()) {
        spec.default = Some(JSON(json!({})));
        root.required = None;
    }
}
