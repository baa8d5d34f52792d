//! The controller's `Configuration` file, `config.kueue.x-k8s.io/v1beta2`.
//!
//! Every setting that Kueue knows has a field here, so that a misspelling is an error wherever it is.
//! Which of them take effect is for the controller to say.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use jiff::SignedDuration;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::meta::LabelSelector;
use crate::quantity::ResourceList;
use crate::time::Duration;
use crate::validation::{is_dns_label, is_label_value};

/// Declares blocks of settings: every field may be left out or left empty, and no other field is allowed.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields, default)]
        pub struct $name { $(#[serde(deserialize_with = "null_is_unset")] pub $field: $type),* }
    )*};
}

settings! {
    /// The whole file.
    Configuration {
        api_version: Option<ApiVersion>,
        kind: Option<ConfigurationKind>,
        namespace: Option<DnsLabel>,
        health: Health,
        metrics: Metrics,
        webhook: Webhook,
        visibility_server: VisibilityServer,
        leader_election: LeaderElection,
        internal_cert_management: InternalCertManagement,
        tls: Tls,
        pprof_bind_address: Option<String>,
        client_connection: ClientConnection,
        controller: Controller,
        feature_gates: BTreeMap<FeatureGate, bool>,
        integrations: Integrations,
        manage_jobs_without_queue_name: bool,
        managed_jobs_namespace_selector: Option<LabelSelector>,
        wait_for_pods_ready: Option<WaitForPodsReady>,
        object_retention_policies: RetentionPolicies,
        fair_sharing: Option<FairSharing>,
        admission_fair_sharing: Option<AdmissionFairSharing>,
        resources: Resources,
        multi_kueue: MultiKueue,
    }
    /// Where probes are answered.
    Health {
        health_probe_bind_address: Option<BindAddress>,
        readiness_endpoint_name: Option<String>,
        liveness_endpoint_name: Option<String>,
    }
    /// Which metrics are served, and where.
    Metrics {
        bind_address: Option<String>,
        enable_cluster_queue_resources: bool,
        custom_labels: Vec<CustomLabel>,
        local_queue_metrics: LocalQueueMetrics,
    }
    /// A label of objects that is copied to their metrics.
    CustomLabel {
        name: String,
        source_label_key: Option<String>,
        source_annotation_key: Option<String>,
        source_kind: Option<String>,
        tracked_values: Vec<String>,
    }
    /// Which LocalQueues have metrics.
    LocalQueueMetrics { enable: Option<bool>, local_queue_selector: Option<LabelSelector> }
    /// Where the webhooks listen.
    Webhook { host: Option<IpAddr>, port: Option<u16>, cert_dir: Option<String> }
    /// Where the visibility API listens.
    VisibilityServer { bind_address: Option<String>, bind_port: Option<u16> }
    /// How replicas choose their leader.
    LeaderElection {
        leader_elect: Option<bool>,
        lease_duration: Option<Duration>,
        renew_deadline: Option<Duration>,
        retry_period: Option<Duration>,
        resource_lock: Option<String>,
        resource_name: Option<String>,
        resource_namespace: Option<String>,
    }
    /// The certificate that the controller makes for its webhooks.
    InternalCertManagement {
        enable: Option<bool>,
        webhook_service_name: Option<DnsLabel>,
        webhook_secret_name: Option<String>,
    }
    /// Limits on the TLS that servers speak.
    Tls { min_version: Option<String>, cipher_suites: Vec<String>, curve_preferences: Vec<i32> }
    /// Limits on the rate of requests.
    ClientConnection { qps: Option<f64>, burst: Option<i32> }
    /// Tuning of reconcilers.
    Controller { group_kind_concurrency: BTreeMap<String, i32>, cache_sync_timeout: Option<Value> }
    /// Which kinds of job are queued.
    Integrations {
        frameworks: Option<Vec<Framework>>,
        external_frameworks: Vec<String>,
        label_keys_to_copy: Vec<String>,
    }
    /// Eviction of jobs whose pods do not become ready.
    WaitForPodsReady {
        timeout: Option<Duration>,
        recovery_timeout: Option<Duration>,
        block_admission: bool,
        requeuing_strategy: RequeuingStrategy,
    }
    /// How such jobs queue again.
    RequeuingStrategy {
        timestamp: Option<String>,
        backoff_limit_count: Option<i32>,
        backoff_base_seconds: Option<i32>,
        backoff_max_seconds: Option<i32>,
    }
    /// When old objects are deleted.
    RetentionPolicies { workloads: WorkloadRetention }
    /// When old Workloads are deleted.
    WorkloadRetention { after_finished: Option<Duration>, after_deactivated_by_kueue: Option<Duration> }
    /// Fair sharing between ClusterQueues.
    FairSharing { preemption_strategies: Vec<String> }
    /// Fair sharing between LocalQueues.
    AdmissionFairSharing {
        usage_half_life_time: Option<Duration>,
        usage_sampling_interval: Option<Duration>,
        resource_weights: BTreeMap<String, f64>,
    }
    /// How pods' requests become charges.
    Resources {
        quota_check_strategy: Option<String>,
        exclude_resource_prefixes: Vec<String>,
        transformations: Vec<Transformation>,
        device_class_mappings: Vec<Value>,
    }
    /// Charges one resource as others.
    Transformation {
        input: String,
        strategy: Option<String>,
        multiply_by: Option<String>,
        outputs: ResourceList,
    }
    /// Dispatch to worker clusters.
    MultiKueue {
        origin: Option<LabelValue>,
        worker_lost_timeout: Option<Duration>,
        gc_interval: Option<Duration>,
        dispatcher_name: Option<String>,
        incremental_dispatcher_config: IncrementalDispatcher,
        external_frameworks: Vec<Value>,
        cluster_profile: Option<Value>,
    }
    /// Tuning of the incremental dispatcher.
    IncrementalDispatcher { step_size: Option<i32> }
}

fn null_is_unset<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

impl Configuration {
    /// The namespace that holds the workers' Secrets.
    pub fn namespace(&self) -> &str {
        self.namespace.as_ref().map_or("kueue-system", |name| &name.0)
    }

    /// Whether jobs of this framework are queued.
    pub fn enables(&self, framework: &str) -> bool {
        match &self.integrations.frameworks {
            Some(listed) => listed.iter().any(|each| each.0 == framework),
            None => framework == "batch/job",
        }
    }
}

impl MultiKueue {
    /// The value of the origin label on this manager's copies.
    pub fn origin(&self) -> &str {
        self.origin.as_ref().map_or("multikueue", |origin| &origin.0)
    }

    /// How long a worker may be unreachable before its jobs are run elsewhere.
    pub fn worker_lost_timeout(&self) -> SignedDuration {
        self.worker_lost_timeout.map_or(SignedDuration::from_mins(15), |timeout| timeout.0)
    }
}

/// The one version of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum ApiVersion {
    #[serde(rename = "config.kueue.x-k8s.io/v1beta2")]
    V1Beta2,
}

/// The one kind of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum ConfigurationKind {
    Configuration,
}

/// An address to listen on, such as `:8081` or `127.0.0.1:8081`. `0` turns the listener off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum BindAddress {
    Off,
    On { host: Option<IpAddr>, port: u16 },
}

impl TryFrom<String> for BindAddress {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = || {
            let (host, port) = text.rsplit_once(':')?;
            let host = match host.trim_matches(['[', ']']) {
                "" => None,
                "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
                address => Some(address.parse().ok()?),
            };
            Some(Self::On { host, port: port.parse().ok()? })
        };
        let address = if text == "0" { Some(Self::Off) } else { parse() };
        address.ok_or_else(|| format!("{text:?} is not an address: write it as :8081 or 127.0.0.1:8081"))
    }
}

/// Declares text that is checked as it is read, so that an error has its position in the file.
macro_rules! checked_text {
    ($($(#[$doc:meta])* $name:ident => $check:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(pub String);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                let check: fn(&str) -> Result<(), String> = $check;
                check(&text).map_err(|problem| format!("{text:?} is not {problem}")).map(|()| Self(text))
            }
        }
    )*};
}

checked_text! {
    /// The name of a kind of job that Kueue can queue, such as `batch/job`.
    Framework => |name| known(name, "framework", FRAMEWORKS);
    /// The name of one of Kueue's feature gates.
    FeatureGate => |name| known(name, "feature gate", include_str!("feature_gates.txt"));
    /// The name of a namespace or a Service.
    DnsLabel => |name| allowed(is_dns_label(name), "lower-case letters, digits or '-'");
    /// The value of a label, not empty.
    LabelValue => |value| {
        allowed(!value.is_empty() && is_label_value(value), "letters, digits, '-', '_' or '.'")
    };
}

const FRAMEWORKS: &str = "batch/job pod deployment statefulset jobset.x-k8s.io/jobset \
    ray.io/rayjob ray.io/raycluster ray.io/rayservice kubeflow.org/mpijob kubeflow.org/pytorchjob \
    kubeflow.org/tfjob kubeflow.org/xgboostjob kubeflow.org/paddlejob kubeflow.org/jaxjob \
    trainer.kubeflow.org/trainjob workload.codeflare.dev/appwrapper \
    leaderworkerset.x-k8s.io/leaderworkerset sparkoperator.k8s.io/sparkapplication";

fn known(name: &str, what: &str, names: &str) -> Result<(), String> {
    if names.split_whitespace().any(|each| each == name) {
        return Ok(());
    }
    let near = names
        .split_whitespace()
        .find(|each| strsim::levenshtein(&each.to_lowercase(), &name.to_lowercase()) <= 2);
    Err(format!(
        "a known {what}: {}",
        near.map_or_else(|| "remove it".into(), |near| format!("did you mean {near:?}?"))
    ))
}

fn allowed(valid: bool, characters: &str) -> Result<(), String> {
    valid.then_some(()).ok_or_else(|| format!("allowed here: use 1 to 63 {characters}"))
}
