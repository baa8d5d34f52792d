//! The controller's `Configuration` file, `config.kueue.x-k8s.io/v1beta2`.
//!
//! Every setting that Kueue knows has a field here, so that a misspelling is an error wherever it is.
//! Which of them take effect is for the controller to say.

mod custom_labels;
mod tls;
mod values;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroUsize;

use jiff::SignedDuration;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub use self::custom_labels::*;
pub use self::tls::*;
pub use self::values::*;
use crate::meta::LabelSelector;
use crate::policy::Dispatcher;
use crate::quantity::ResourceList;
use crate::time::Duration;

/// The feature gate that turns `waitForPodsReady` off.
pub const DISABLE_WAIT_FOR_PODS_READY: &str = "DisableWaitForPodsReady";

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
        feature_gates: BTreeMap<String, bool>,
        integrations: Integrations,
        manage_jobs_without_queue_name: bool,
        managed_jobs_namespace_selector: Option<LabelSelector>,
        wait_for_pods_ready: WaitForPodsReady,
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
        bind_address: Option<BindAddress>,
        enable_cluster_queue_resources: Option<bool>,
        custom_labels: CustomLabels,
        local_queue_metrics: LocalQueueMetrics,
    }
    /// Which LocalQueues have metrics.
    LocalQueueMetrics { enable: Option<bool>, local_queue_selector: Option<LabelSelector> }
    /// Where the webhooks listen.
    Webhook { host: Option<IpAddr>, port: Option<u16>, cert_dir: Option<String> }
    /// Where the visibility API listens.
    VisibilityServer { bind_address: Option<IpAddr>, bind_port: Option<u16> }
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
    Tls { min_version: TlsVersion, cipher_suites: CipherSuites, curve_preferences: Curves }
    /// Limits on the rate of requests.
    ClientConnection { qps: Option<f64>, burst: Option<i32> }
    /// Tuning of reconcilers.
    Controller { group_kind_concurrency: BTreeMap<String, i32>, cache_sync_timeout: Option<Value> }
    /// Which kinds of job are queued.
    Integrations {
        frameworks: Option<Vec<Framework>>,
        external_frameworks: Vec<ExternalKind>,
        label_keys_to_copy: Vec<String>,
    }
    /// Eviction of jobs whose pods do not become ready.
    WaitForPodsReady {
        timeout: Option<Duration>,
        recovery_timeout: Option<Duration>,
        unscheduled_timeout: Option<Duration>,
        block_admission: bool,
        requeuing_strategy: RequeuingStrategy,
    }
    /// How such jobs queue again.
    RequeuingStrategy {
        timestamp: RequeuingTimestamp,
        backoff_limit_count: Option<u32>,
        backoff_base_seconds: Option<u32>,
        backoff_max_seconds: Option<u32>,
    }
    /// When old objects are deleted.
    RetentionPolicies { workloads: WorkloadRetention }
    /// When old Workloads are deleted.
    WorkloadRetention { after_finished: Option<Duration>, after_deactivated_by_kueue: Option<Duration> }
    /// Fair sharing between ClusterQueues.
    FairSharing { preemption_strategies: PreemptionStrategies }
    /// Fair sharing between LocalQueues.
    AdmissionFairSharing {
        usage_half_life_time: Option<Duration>,
        usage_sampling_interval: Option<Duration>,
        resource_weights: BTreeMap<String, ResourceWeight>,
    }
    /// How pods' requests become charges.
    Resources {
        quota_check_strategy: QuotaCheckStrategy,
        exclude_resource_prefixes: Vec<String>,
        transformations: Transformations,
        device_class_mappings: Vec<Value>,
    }
    /// Charges one resource as others.
    Transformation {
        input: String,
        strategy: TransformationStrategy,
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
        external_frameworks: Vec<ExternalFramework>,
        cluster_profile: Option<Value>,
    }
    /// A kind that another controller queues, and that is copied to workers.
    ExternalFramework { name: Option<ExternalKind> }
    /// Tuning of the incremental dispatcher.
    IncrementalDispatcher { step_size: Option<NonZeroUsize> }
}

fn null_is_unset<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Choices among the nodes of a topology that are off unless one of Kueue's gates turns them on.
#[derive(Clone, Copy, Debug, Default)]
pub struct TopologyOptions {
    /// Whether pods that prefer a level are spread evenly over the domains that they get.
    pub balances: bool,
    /// Whether pods' preferred node affinity counts.
    pub respects_preferred_nodes: bool,
}

impl Configuration {
    /// The namespace that holds the workers' Secrets.
    pub fn namespace(&self) -> &str {
        self.namespace.as_ref().map_or("kueue-system", |name| &name.0)
    }

    /// Whether the visibility API is registered, which Kueue's gate can turn off.
    pub fn serves_visibility(&self) -> bool {
        self.gate("VisibilityOnDemand") != Some(false)
    }

    /// How to treat jobs whose pods are not ready, unless Kueue's gate turns that off.
    pub fn pods_ready(&self) -> Option<&WaitForPodsReady> {
        (self.gate(DISABLE_WAIT_FOR_PODS_READY) != Some(true)).then_some(&self.wait_for_pods_ready)
    }

    /// How nodes are chosen in a topology.
    pub fn topology_options(&self) -> TopologyOptions {
        TopologyOptions {
            balances: self.gate("TASBalancedPlacement") == Some(true),
            respects_preferred_nodes: self.gate("TASRespectNodeAffinityPreferred") == Some(true),
        }
    }

    fn gate(&self, name: &str) -> Option<bool> {
        self.feature_gates.get(name).copied()
    }

    /// The Service through which the API server calls the controller.
    pub fn service_name(&self) -> &str {
        self.internal_cert_management.webhook_service_name.as_ref().map_or("roadstead", |name| &name.0)
    }

    /// Whether jobs of this framework are queued. All are, unless some are listed.
    pub fn enables(&self, framework: &str) -> bool {
        self.integrations
            .frameworks
            .as_ref()
            .is_none_or(|listed| listed.iter().any(|each| each.0 == framework))
    }
}

impl WaitForPodsReady {
    /// How long after its admission a job's pods may take to become ready.
    pub fn timeout(&self) -> SignedDuration {
        self.timeout
            .map(|timeout| timeout.0)
            .filter(|timeout| !timeout.is_zero())
            .unwrap_or(SignedDuration::from_mins(30))
    }

    /// How long they may take to become ready again, if there is a limit.
    pub fn recovery_timeout(&self) -> Option<SignedDuration> {
        Some(self.recovery_timeout.map_or(self.timeout(), |timeout| timeout.0))
            .filter(|timeout| !timeout.is_zero())
    }
}

impl RequeuingStrategy {
    /// The pause after a job's `count`th timeout.
    pub fn backoff(&self, count: u32) -> SignedDuration {
        let doubled = self
            .backoff_base_seconds
            .unwrap_or(60)
            .saturating_mul(2_u32.saturating_pow(count.saturating_sub(1)));
        SignedDuration::from_secs(doubled.min(self.backoff_max_seconds.unwrap_or(3600)).into())
    }
}

impl AdmissionFairSharing {
    /// How often the usage of idle LocalQueues is sampled. It is at least a second, since each is a write.
    pub fn sampling_interval(&self) -> SignedDuration {
        let set =
            self.usage_sampling_interval.map(|interval| interval.0).filter(|interval| !interval.is_zero());
        set.unwrap_or(SignedDuration::from_mins(5)).max(SignedDuration::from_secs(1))
    }
}

impl MultiKueue {
    /// The value of the origin label on this manager's copies.
    pub fn origin(&self) -> &str {
        self.origin.as_ref().map_or("multikueue", |origin| &origin.0)
    }

    /// Who says which workers a job is offered to, in a fleet whose policy does not.
    pub fn dispatcher(&self) -> Dispatcher {
        match self.dispatcher_name.as_deref() {
            None | Some("") => Dispatcher::Best,
            Some("kueue.x-k8s.io/multikueue-dispatcher-all-at-once") => Dispatcher::AllAtOnce,
            Some("kueue.x-k8s.io/multikueue-dispatcher-incremental") => Dispatcher::Incremental,
            Some(_) => Dispatcher::External,
        }
    }

    /// How many more workers the incremental dispatcher nominates in each round.
    pub fn step_size(&self) -> usize {
        self.incremental_dispatcher_config.step_size.map_or(3, NonZeroUsize::get)
    }

    /// How long a worker may be unreachable before the jobs that may be are run elsewhere.
    pub fn worker_lost_timeout(&self) -> SignedDuration {
        self.worker_lost_timeout.map_or(SignedDuration::from_mins(15), |timeout| timeout.0)
    }
}
