//! The settings of the `Configuration` that take effect. Any other setting that Kueue knows is reported as ignored.

macro_rules! supported {
    ($($path:literal $default:literal $meaning:literal;)*) => {
        pub const PATHS: &[&str] = &["apiVersion", "kind", $($path),*];
        /// The path, default and meaning of each setting, for the manual's reference.
        pub const DESCRIBED: &[[&str; 3]] = &[$([$path, $default, $meaning]),*];
    };
}

supported! {
    "namespace" "`kueue-system`"
        "The namespace of the controller's Lease, Service and certificate, and of the workers' Secrets";
    "health.healthProbeBindAddress" "`:8081`"
        "Where [probes and metrics](../monitoring.md) are served; `0` turns them off. With `--local`, an empty host is loopback";
    "metrics.bindAddress" "None" "Serves the metrics at this address instead, over HTTPS and only to callers with a token";
    "metrics.enableClusterQueueResources" "`true`" "Whether ClusterQueues' quota and usage are among the metrics";
    "metrics.localQueueMetrics" "All" "Which LocalQueues have series, by `enable` and `localQueueSelector`";
    "metrics.customLabels" "None" "Labels and annotations of objects that are [added to their metrics](../monitoring.md#labels-of-your-own)";
    "leaderElection.leaderElect" "`true`, but not with `--local`"
        "Whether [replicas](../controller.md#replicas) elect a leader";
    "leaderElection.leaseDuration" "`15s`" "How long a standby waits before it replaces a leader that has stopped renewing the Lease";
    "leaderElection.renewDeadline" "`10s`" "How long after its last renewal a leader still writes";
    "leaderElection.retryPeriod" "`2s`" "How often the leader renews the Lease, and a standby tries to acquire it";
    "leaderElection.resourceName" "Kueue's" "The name of the Lease";
    "visibilityServer.bindAddress" "All addresses" "Where the visibility API listens, without `--local`";
    "visibilityServer.bindPort" "8082" "The port of the visibility API";
    "webhook.host" "All addresses" "Where the webhooks listen, without `--local`";
    "webhook.port" "9443" "The port of the webhooks";
    "internalCertManagement.webhookServiceName" "`roadstead`"
        "The Service through which the API server calls the webhooks and the visibility API";
    "internalCertManagement.enable" "`true`" "Whether the controller creates its own certificate";
    "webhook.certDir" "`/tmp/k8s-webhook-server/serving-certs`"
        "The folder with `tls.crt`, `tls.key` and any `ca.crt`, if the controller does not create its certificate";
    "tls.minVersion" "`VersionTLS12`" "The oldest version allowed, `VersionTLS12` or `VersionTLS13`, for the webhooks, the visibility API, the metrics and the tunnels";
    "tls.cipherSuites" "All with ECDHE and GCM or ChaCha20" "The cipher suites that TLS 1.2 may use. Weaker suites are never offered. The controller's own certificate needs a suite with ECDSA: if none is listed, only TLS 1.3 works";
    "tls.curvePreferences" "23, 24 and 29" "Which of P-256, P-384 and X25519 may be used, by number";
    "integrations.frameworks" "All" "The built-in [kinds of job](../submitting.md) that are queued";
    "integrations.externalFrameworks" "None"
        "Kinds that [another controller queues](../custom-kinds.md#kinds-that-another-controller-queues), as `Kind.version.group`";
    "integrations.labelKeysToCopy" "None" "Labels that are copied from a job to its Workload";
    "manageJobsWithoutQueueName" "`false`" "Also suspends [jobs that name no queue](../submitting.md#without-a-label)";
    "managedJobsNamespaceSelector" "All" "The namespaces in which jobs that name no queue may be queued";
    "fairSharing" "Off" "[Fair sharing](../fair-sharing.md) between ClusterQueues";
    "admissionFairSharing" "Off"
        "[Fair sharing](../fair-sharing.md#between-localqueues) between LocalQueues";
    "resources.excludeResourcePrefixes" "None"
        "[Resources](../controller.md#resources) that are not charged to quota, by prefix";
    "resources.quotaCheckStrategy" "`BlockUndeclared`"
        "With `IgnoreUndeclared`, a job is not charged the resources that its ClusterQueue does not cover, and does not wait for them";
    "resources.transformations" "None" "Rules that charge a resource to the quota of other resources";
    "resources.deviceClassMappings" "None" "The resources under which the [devices that pods claim](../devices.md) are charged";
    "waitForPodsReady.timeout" "`30m`" "How long after its admission a job's pods may take to become ready";
    "waitForPodsReady.recoveryTimeout" "`timeout`"
        "How long a running job's pods may take to become ready again; `0s` means no limit";
    "waitForPodsReady.blockAdmission" "`false`"
        "Reserves no more quota while any job with reserved quota has pods that are not ready";
    "waitForPodsReady.requeuingStrategy.backoffBaseSeconds" "60"
        "How many seconds a job that timed out waits before it queues again. The wait doubles each time";
    "waitForPodsReady.requeuingStrategy.backoffMaxSeconds" "3600" "The longest such wait, in seconds";
    "waitForPodsReady.requeuingStrategy.backoffLimitCount" "None"
        "How often a job may queue again before it is deactivated";
    "waitForPodsReady.requeuingStrategy.timestamp" "`Eviction`"
        "With `Creation`, a job that timed out is ordered by when it was created, and not by when it was evicted";
    "featureGates.DisableWaitForPodsReady" "`false`" "Turns all of `waitForPodsReady` off";
    "featureGates.TASBalancedPlacement" "`false`" "Spreads pods that prefer a level [evenly](../topology.md#asking) over their domains";
    "featureGates.TASRespectNodeAffinityPreferred" "`false`" "Lets pods' preferred node affinity count [in topology-aware scheduling](../topology.md#asking)";
    "featureGates.VisibilityOnDemand" "`true`" "Registers the [visibility API](../visibility.md), which most commands use";
    "objectRetentionPolicies.workloads.afterFinished" "For ever"
        "How long a finished Workload is kept. Its job is not deleted";
    "objectRetentionPolicies.workloads.afterDeactivatedByKueue" "For ever"
        "How long a job that the controller deactivated is kept, before it is deleted with its Workload";
    "multiKueue.origin" "`multikueue`" "The label value that marks this manager's copies";
    "multiKueue.workerLostTimeout" "`15m`"
        "How long a worker may be [unreachable](../faults.md#an-unreachable-worker) before its jobs are run elsewhere, if their policy or annotation allows that";
    "multiKueue.externalFrameworks" "None" "Kinds that another controller queues and that are copied to workers, each as `{name: Kind.version.group}`";
    "multiKueue.clusterProfile" "None"
        "The `accessProviders`, whose programs get credentials for the workers that [ClusterProfiles](../fleet.md#clusterprofiles) describe";
    "multiKueue.dispatcherName" "None"
        "One of [Kueue's dispatchers](../placement.md#dispatchers), to use instead of offering each job to the best worker";
    "multiKueue.incrementalDispatcherConfig.stepSize" "3"
        "How many more workers the incremental dispatcher nominates in each round";
}
