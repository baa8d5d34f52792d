//! The controller's `Configuration` file, `config.kueue.x-k8s.io/v1beta2`.
//!
//! Every setting that Kueue knows has a field here, so that a misspelling is an error wherever it is. The model's
//! `supported_config` lists the settings that take effect.

mod cluster_profile;
mod custom_labels;
mod device_mappings;
mod values;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroUsize;

use jiff::SignedDuration;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub use self::cluster_profile::*;
pub use self::custom_labels::*;
pub use self::device_mappings::*;
pub use self::values::*;
use crate::meta::LabelSelector;
use crate::policy::Dispatcher;
use crate::quantity::ResourceList;
use crate::time::Duration;

pub const DISABLE_WAIT_FOR_PODS_READY: &str = "DisableWaitForPodsReady";

/// Declares blocks of settings. Every field may be left out or null, and no other field is allowed.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields, default)]
        pub struct $name { $(#[serde(deserialize_with = "null_is_unset")] pub $field: $type),* }
    )*};
}

settings! {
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
    Health {
        health_probe_bind_address: Option<BindAddress>,
        readiness_endpoint_name: Option<String>,
        liveness_endpoint_name: Option<String>,
    }
    Metrics {
        bind_address: Option<BindAddress>,
        enable_cluster_queue_resources: Option<bool>,
        custom_labels: CustomLabels,
        local_queue_metrics: LocalQueueMetrics,
    }
    LocalQueueMetrics { enable: Option<bool>, local_queue_selector: Option<LabelSelector> }
    Webhook { host: Option<IpAddr>, port: Option<u16>, cert_dir: Option<String> }
    VisibilityServer { bind_address: Option<IpAddr>, bind_port: Option<u16> }
    LeaderElection {
        leader_elect: Option<bool>,
        lease_duration: Option<Duration>,
        renew_deadline: Option<Duration>,
        retry_period: Option<Duration>,
        resource_lock: Option<String>,
        resource_name: Option<String>,
        resource_namespace: Option<String>,
    }
    /// The certificate that the controller creates for its webhooks.
    InternalCertManagement {
        enable: Option<bool>,
        webhook_service_name: Option<DnsLabel>,
        webhook_secret_name: Option<String>,
    }
    Tls { min_version: TlsVersion, cipher_suites: CipherSuites, curve_preferences: Curves }
    ClientConnection { qps: Option<f64>, burst: Option<i32> }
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
    /// How a job queues again after its pods did not become ready.
    RequeuingStrategy {
        timestamp: RequeuingTimestamp,
        backoff_limit_count: Option<u32>,
        backoff_base_seconds: Option<u32>,
        backoff_max_seconds: Option<u32>,
    }
    RetentionPolicies { workloads: WorkloadRetention }
    WorkloadRetention { after_finished: Option<Duration>, after_deactivated_by_kueue: Option<Duration> }
    /// Fair sharing between ClusterQueues.
    FairSharing { preemption_strategies: PreemptionStrategies }
    /// Fair sharing between LocalQueues.
    AdmissionFairSharing {
        usage_half_life_time: Option<Duration>,
        usage_sampling_interval: Option<Duration>,
        resource_weights: BTreeMap<String, ResourceWeight>,
    }
    /// How pods' requests are mapped to the resources that quota counts.
    Resources {
        quota_check_strategy: QuotaCheckStrategy,
        exclude_resource_prefixes: Vec<String>,
        transformations: Transformations,
        device_class_mappings: DeviceClassMappings,
    }
    /// Charges one resource as others.
    Transformation {
        input: String,
        strategy: TransformationStrategy,
        multiply_by: Option<String>,
        outputs: ResourceList,
    }
    MultiKueue {
        origin: Option<LabelValue>,
        worker_lost_timeout: Option<Duration>,
        gc_interval: Option<Duration>,
        dispatcher_name: Option<String>,
        incremental_dispatcher_config: IncrementalDispatcher,
        external_frameworks: Vec<ExternalFramework>,
        cluster_profile: AccessProviders,
    }
    /// A kind that another controller queues, and that is copied to workers.
    ExternalFramework { name: Option<ExternalKind> }
    IncrementalDispatcher { step_size: Option<NonZeroUsize> }
}

fn null_is_unset<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// The options of topology-aware scheduling that are off unless one of Kueue's feature gates turns them on.
#[derive(Clone, Copy, Debug, Default)]
pub struct TopologyOptions {
    /// True if pods that prefer a level are spread evenly over the domains that they get.
    pub balances: bool,
    /// True if pods' preferred node affinity counts.
    pub respects_preferred_nodes: bool,
}

impl Configuration {
    /// Returns the controller's namespace, which has the workers' Secrets.
    pub fn namespace(&self) -> &str {
        self.namespace.as_ref().map_or("kueue-system", |name| &name.0)
    }

    /// True unless Kueue's feature gate turns the visibility API off.
    pub fn serves_visibility(&self) -> bool {
        self.feature_gates.get("VisibilityOnDemand") != Some(&false)
    }

    /// Returns the settings of `waitForPodsReady`, unless Kueue's feature gate turns it off.
    pub fn pods_ready(&self) -> Option<&WaitForPodsReady> {
        (self.feature_gates.get(DISABLE_WAIT_FOR_PODS_READY) != Some(&true))
            .then_some(&self.wait_for_pods_ready)
    }

    pub fn topology_options(&self) -> TopologyOptions {
        TopologyOptions {
            balances: self.feature_gates.get("TASBalancedPlacement") == Some(&true),
            respects_preferred_nodes: self.feature_gates.get("TASRespectNodeAffinityPreferred")
                == Some(&true),
        }
    }

    /// Returns the name of the Service through which the API server calls the controller.
    pub fn service_name(&self) -> &str {
        self.internal_cert_management.webhook_service_name.as_ref().map_or("roadstead", |name| &name.0)
    }

    /// True if jobs of this framework are queued. If no frameworks are listed, all are queued.
    pub fn enables(&self, framework: &str) -> bool {
        let listed = self.integrations.frameworks.as_ref();
        listed.is_none_or(|listed| listed.iter().any(|name| name.0 == framework))
    }
}

fn non_zero(setting: Option<Duration>) -> Option<SignedDuration> {
    Some(setting?.0).filter(|duration| !duration.is_zero())
}

impl WaitForPodsReady {
    /// Returns how long after its admission a job's pods may take to become ready.
    pub fn timeout(&self) -> SignedDuration {
        non_zero(self.timeout).unwrap_or(SignedDuration::from_mins(30))
    }

    /// Returns how long a running job's pods may take to become ready again, if there is a limit.
    pub fn recovery_timeout(&self) -> Option<SignedDuration> {
        non_zero(self.recovery_timeout.or(Some(Duration(self.timeout()))))
    }
}

impl RequeuingStrategy {
    /// Returns how long a job waits to queue again after its `count`th timeout.
    pub fn backoff(&self, count: u32) -> SignedDuration {
        let factor = 2_u32.saturating_pow(count.saturating_sub(1));
        let doubled = self.backoff_base_seconds.unwrap_or(60).saturating_mul(factor);
        SignedDuration::from_secs(doubled.min(self.backoff_max_seconds.unwrap_or(3600)).into())
    }
}

impl AdmissionFairSharing {
    /// Returns how often idle LocalQueues' usage is sampled. Each sample is a write, so the minimum is a second.
    pub fn sampling_interval(&self) -> SignedDuration {
        let interval = non_zero(self.usage_sampling_interval).unwrap_or(SignedDuration::from_mins(5));
        interval.max(SignedDuration::from_secs(1))
    }
}

impl MultiKueue {
    /// Returns the value of the origin label on this manager's copies.
    pub fn origin(&self) -> &str {
        self.origin.as_ref().map_or("multikueue", |origin| &origin.0)
    }

    /// Returns the dispatcher of the fleets whose policy names none.
    pub fn dispatcher(&self) -> Dispatcher {
        match self.dispatcher_name.as_deref() {
            None | Some("") => Dispatcher::Best,
            Some("kueue.x-k8s.io/multikueue-dispatcher-all-at-once") => Dispatcher::AllAtOnce,
            Some("kueue.x-k8s.io/multikueue-dispatcher-incremental") => Dispatcher::Incremental,
            Some(_) => Dispatcher::External,
        }
    }

    /// Returns how many more workers the incremental dispatcher nominates in each round.
    pub fn step_size(&self) -> usize {
        self.incremental_dispatcher_config.step_size.map_or(3, NonZeroUsize::get)
    }

    /// Returns how long a worker may be unreachable before its jobs run elsewhere, if they are allowed to.
    pub fn worker_lost_timeout(&self) -> SignedDuration {
        self.worker_lost_timeout.map_or(SignedDuration::from_mins(15), |timeout| timeout.0)
    }
}
