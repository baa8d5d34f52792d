//! The labels, annotations, finalizers and well-known names of the wire contract.

/// Label on a job: the LocalQueue that it waits in.
pub const QUEUE_NAME: &str = "kueue.x-k8s.io/queue-name";
/// Label on a job: its WorkloadPriorityClass.
pub const PRIORITY_CLASS: &str = "kueue.x-k8s.io/priority-class";
/// Label on a job: how long it may run.
pub const MAX_EXEC_TIME: &str = "kueue.x-k8s.io/max-exec-time-seconds";
/// Annotation on a Job: the fewest pods that it can start with.
pub const MIN_PARALLELISM: &str = "kueue.x-k8s.io/job-min-parallelism";
/// Annotation on an Indexed Job: its `completions` shrink with its `parallelism`.
pub const COMPLETIONS_FOLLOW: &str = "kueue.x-k8s.io/job-completions-equal-parallelism";
/// Annotation on a job: controllers that must agree before it is queued.
pub const ADMISSION_GATED_BY: &str = "kueue.x-k8s.io/admission-gated-by";
/// Annotation or label on a job: the Workload that it adopts instead of getting its own.
pub const PREBUILT_WORKLOAD: &str = "kueue.x-k8s.io/prebuilt-workload-name";
/// Annotation on a Job that was admitted in part: its own `parallelism`, if that was above its `completions`.
pub const FULL_PARALLELISM: &str = "roadstead.dev/full-parallelism";
/// Annotation on a job: it is suspended, but its pod templates are not yet restored.
pub const STOPPING: &str = "kueue.x-k8s.io/stopping";

/// Annotation on a pod template: the topology level that must hold all its pods.
pub const REQUIRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-required-topology";
/// Annotation on a pod template: the topology level that should hold all its pods.
pub const PREFERRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-preferred-topology";
/// Label on the pods of a started job: their pod set.
pub const POD_SET: &str = "kueue.x-k8s.io/podset";
/// Label on the pods of a started job: their LocalQueue.
pub const LOCAL_QUEUE_NAME: &str = "kueue.x-k8s.io/local-queue-name";
/// Label on the pods of a started job: their ClusterQueue.
pub const CLUSTER_QUEUE_NAME: &str = "kueue.x-k8s.io/cluster-queue-name";
/// Label on the pods of a started job: a manager cluster sent it.
pub const WORKER_POD: &str = "kueue.x-k8s.io/multikueue-worker-workload-pod";
/// Annotation on the pods of a started job: their Workload.
pub const WORKLOAD: &str = "kueue.x-k8s.io/workload";

/// Label on a Workload: the UID of its job.
pub const JOB_UID: &str = "kueue.x-k8s.io/job-uid";
/// Annotation on a Workload: the value of its WorkloadPriorityClass that it last took up.
pub const CLASS_VALUE: &str = "roadstead.dev/class-value";
/// Finalizer on objects that hold quota, or that others depend on.
pub const IN_USE: &str = "kueue.x-k8s.io/resource-in-use";

/// Label on copies in a worker cluster: the manager's `multiKueue.origin`.
pub const ORIGIN: &str = "kueue.x-k8s.io/multikueue-origin";
/// Annotation on copies: the UID of the home cluster's `kube-system` namespace.
pub const HOME_CLUSTER: &str = "roadstead.dev/home-cluster";
/// Annotation on copies: the UID of the home Workload.
pub const HOME_WORKLOAD: &str = "roadstead.dev/home-workload";
/// Annotation on copies: the `status.placement.attempt` that made them.
pub const ATTEMPT: &str = "roadstead.dev/attempt";

/// The `controllerName` of an AdmissionCheck that dispatches to workers, and the `managedBy` of its jobs.
pub const MULTIKUEUE: &str = "kueue.x-k8s.io/multikueue";
/// The WorkloadPriorityClass of jobs that name none.
pub const DEFAULT_PRIORITY_CLASS: &str = "default";
