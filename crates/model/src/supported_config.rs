//! The settings of the `Configuration` that take effect. Any other that Kueue knows is reported as ignored.

macro_rules! honoured {
    ($($path:literal $default:literal $meaning:literal;)*) => {
        pub const PATHS: &[&str] = &["apiVersion", "kind", $($path),*];
        /// For the manual.
        pub const DESCRIBED: &[[&str; 3]] = &[$([$path, $default, $meaning]),*];
    };
}

honoured! {
    "namespace" "`kueue-system`"
        "Where the Lease, the Service, the certificate and the workers' Secrets are";
    "health.healthProbeBindAddress" "`:8081`"
        "Where [probes and metrics](../monitoring.md) are served; `0` turns them off. With `--local`, an empty host is loopback";
    "metrics.bindAddress" "None" "Moves the metrics to HTTPS, behind a token";
    "metrics.enableClusterQueueResources" "`true`" "Whether ClusterQueues' quota and usage are among them";
    "metrics.localQueueMetrics" "All" "Which LocalQueues have series, by `enable` and `localQueueSelector`";
    "metrics.customLabels" "None" "Labels of objects that [their metrics get too](../monitoring.md#labels-of-your-own)";
    "leaderElection.leaderElect" "`true`, but not with `--local`"
        "Whether [replicas](../controller.md#replicas) elect a leader";
    "leaderElection.leaseDuration" "`15s`" "How long a standby waits for a silent leader";
    "leaderElection.renewDeadline" "`10s`" "How long after its last renewal a leader still writes";
    "leaderElection.retryPeriod" "`2s`" "How often the Lease is renewed, or tried for";
    "leaderElection.resourceName" "Kueue's" "The name of the Lease";
    "visibilityServer.bindAddress" "All addresses" "Where the visibility API listens, without `--local`";
    "visibilityServer.bindPort" "8082" "Its port";
    "webhook.host" "All addresses" "Where the webhooks listen, without `--local`";
    "webhook.port" "9443" "Their port";
    "internalCertManagement.webhookServiceName" "`roadstead`"
        "The Service through which the API server calls both";
    "internalCertManagement.enable" "`true`" "Whether the controller makes its own certificate";
    "webhook.certDir" "`/tmp/k8s-webhook-server/serving-certs`"
        "Where `tls.crt`, `tls.key` and any `ca.crt` are otherwise";
    "tls.minVersion" "`VersionTLS12`" "Or `VersionTLS13`, for the webhooks, the visibility API, the metrics and the tunnels";
    "tls.cipherSuites" "All with ECDHE and GCM or ChaCha20" "Which of them TLS 1.2 may use. Weaker ones are never offered. The controller's own certificate needs one with ECDSA: without that, only TLS 1.3 is spoken";
    "tls.curvePreferences" "23, 24 and 29" "Which of P-256, P-384 and X25519 may be used, by number";
    "integrations.frameworks" "All" "The built-in [kinds of job](../submitting.md) that are queued";
    "integrations.externalFrameworks" "None"
        "Kinds that [another controller queues](../custom-kinds.md#kinds-that-another-controller-queues), as `Kind.version.group`";
    "integrations.labelKeysToCopy" "None" "Labels that a Workload takes from its job";
    "manageJobsWithoutQueueName" "`false`" "Holds [jobs without a label](../submitting.md#without-a-label)";
    "managedJobsNamespaceSelector" "All" "In which namespaces";
    "fairSharing" "Off" "[Fair sharing](../fair-sharing.md) between ClusterQueues";
    "admissionFairSharing" "Off"
        "[Fair sharing](../fair-sharing.md#between-localqueues) between LocalQueues";
    "resources.excludeResourcePrefixes" "None"
        "[Resources](../controller.md#resources) that pods are not charged";
    "resources.quotaCheckStrategy" "`BlockUndeclared`"
        "With `IgnoreUndeclared`, a job is not charged the resources that its ClusterQueue does not cover, and does not wait for them";
    "resources.transformations" "None" "Resources that are charged as others";
    "waitForPodsReady.timeout" "`30m`" "How long after its admission a job's pods may take to become ready";
    "waitForPodsReady.recoveryTimeout" "The same"
        "How long they may take to become ready again; `0s` is for ever";
    "waitForPodsReady.blockAdmission" "`false`"
        "Gives out no quota while any job that has some is not ready";
    "waitForPodsReady.requeuingStrategy.backoffBaseSeconds" "60"
        "The pause after a timeout, which doubles each time";
    "waitForPodsReady.requeuingStrategy.backoffMaxSeconds" "3600" "The longest pause";
    "waitForPodsReady.requeuingStrategy.backoffLimitCount" "None"
        "How often a job may queue again before it is deactivated";
    "waitForPodsReady.requeuingStrategy.timestamp" "`Eviction`"
        "With `Creation`, a job that timed out keeps its age";
    "featureGates.DisableWaitForPodsReady" "`false`" "Turns all of `waitForPodsReady` off";
    "featureGates.TASBalancedPlacement" "`false`" "Spreads pods that prefer a level [evenly](../topology.md#asking) over their domains";
    "featureGates.TASRespectNodeAffinityPreferred" "`false`" "Lets pods' preferred node affinity count [in a topology](../topology.md#asking)";
    "featureGates.VisibilityOnDemand" "`true`" "Registers the [visibility API](../visibility.md), which most commands use";
    "objectRetentionPolicies.workloads.afterFinished" "For ever"
        "When a finished Workload is deleted. Its job stays";
    "objectRetentionPolicies.workloads.afterDeactivatedByKueue" "For ever"
        "When a job that the controller deactivated is deleted, with its Workload";
    "multiKueue.origin" "`multikueue`" "The label value that marks this manager's copies";
    "multiKueue.workerLostTimeout" "`15m`"
        "How long a worker may be [out of reach](../faults.md#a-worker-out-of-reach), for the jobs that may run elsewhere then";
    "multiKueue.externalFrameworks" "None" "Such kinds that are copied to workers, each as `{name: Kind.version.group}`";
    "multiKueue.dispatcherName" "None"
        "One of [Kueue's dispatchers](../placement.md#dispatchers), in place of the best worker";
    "multiKueue.incrementalDispatcherConfig.stepSize" "3"
        "How many more workers the incremental one asks in each round";
}
