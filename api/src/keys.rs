//! The labels, annotations, finalizers and well-known names that Roadstead reads and writes.
//!
//! In a fleet, *home* means the manager's cluster. An *offer* is a Workload's copy on a worker.

/// Label on a job: the LocalQueue that the job is submitted to.
pub const QUEUE_NAME: &str = "kueue.x-k8s.io/queue-name";
/// Label on a job: its WorkloadPriorityClass.
pub const PRIORITY_CLASS: &str = "kueue.x-k8s.io/priority-class";
/// Label on a job: how long it may run.
pub const MAX_EXEC_TIME: &str = "kueue.x-k8s.io/max-exec-time-seconds";
/// Annotation on a job and its Workload: who has submitted the job. Only the webhook sets it.
pub const USER: &str = "roadstead.dev/user";
/// Annotation on a job: with `true`, its owner holds it. The Workload has it too while that hold is in force.
pub const HOLD: &str = "roadstead.dev/hold";
/// Annotation on a job: each new value queues the job again, if the controller has deactivated it.
pub const RELEASE: &str = "roadstead.dev/release";
/// Label on a job: the Reservation that it asks for.
pub const RESERVATION: &str = "roadstead.dev/reservation";
/// Annotation on a job: the jobs that must all have succeeded before it starts.
pub const AFTER: &str = "roadstead.dev/after";
/// Annotation on a job: the jobs that must all have ended before it starts, and of which one must have failed.
pub const AFTER_FAILURE: &str = "roadstead.dev/after-failure";
/// Annotation on a job: the jobs that must all have ended before it starts.
pub const AFTER_ANY: &str = "roadstead.dev/after-any";
/// Finalizer on a job: another job waits for it, and has yet to record how it has ended.
pub const AWAITED: &str = "roadstead.dev/awaited";
/// Annotation on a Job: the fewest pods that it can start with.
pub const MIN_PARALLELISM: &str = "kueue.x-k8s.io/job-min-parallelism";
/// Annotation on an Indexed Job: its `completions` shrink with its `parallelism`.
pub const COMPLETIONS_EQUAL_PARALLELISM: &str = "kueue.x-k8s.io/job-completions-equal-parallelism";
/// Annotation on a job: controllers that must agree before it is queued.
pub const ADMISSION_GATED_BY: &str = "kueue.x-k8s.io/admission-gated-by";
/// Annotation or label on a job: the Workload that it adopts instead of getting its own.
pub const PREBUILT_WORKLOAD: &str = "kueue.x-k8s.io/prebuilt-workload-name";
/// Annotation on a partially admitted Job: its original `parallelism`, if that was above its `completions`.
pub const FULL_PARALLELISM: &str = "roadstead.dev/full-parallelism";
/// Annotation on a job and its Workloads: the job may change size while it runs. Also the scheduling gate of its pods.
pub const ELASTIC_JOB: &str = "kueue.x-k8s.io/elastic-job";
/// Annotation on the Workloads and pods of an elastic job: the name of the job's first Workload.
pub const SLICE_NAME: &str = "kueue.x-k8s.io/workload-slice-name";
/// Annotation on a Workload: the smaller Workload of the same job that it is to replace, as `namespace/name`.
pub const REPLACEMENT_FOR: &str = "kueue.x-k8s.io/workload-slice-replacement-for";
/// Annotation on a pod template of an elastic job: the fewest pods to which preemptors may shrink the pod set.
pub const MIN_PODS: &str = "roadstead.dev/min-pods";
/// Annotation on a Workload of an elastic job: a preemptor has shrunk it.
pub const SHRUNK: &str = "roadstead.dev/shrunk";
/// Annotation on a Workload that only gets quota for more pods of a StatefulSet: the Workload that is to have that quota.
pub const GROWTH_OF: &str = "roadstead.dev/growth-of";
/// Annotation on the offer of a job that scales itself: the pods that the job wants, as in `head=1,workers=4`.
pub const WANTED_PODS: &str = "roadstead.dev/wanted-pods";
/// Annotation on an elastic Job that a preemptor has shrunk: the parallelism to which it grows back.
pub const WANTED_PARALLELISM: &str = "roadstead.dev/wanted-parallelism";
/// Annotation on a job: it is suspended, but its pod templates are not yet restored.
pub const STOPPING: &str = "kueue.x-k8s.io/stopping";

/// Annotation on a job: why it waits, or on which worker it runs. It is for people.
pub const EXPLANATION: &str = "roadstead.dev/explanation";

/// Annotation on a TrainJob: how its TrainingRuntime described its pods when the job was created.
pub const RUNTIME: &str = "roadstead.dev/runtime";

/// Annotation on a suspended RayJob: its `deletionStrategy`, as JSON, if that has `deletionRules`.
pub const DELETION_STRATEGY: &str = "roadstead.dev/deletion-strategy";

/// Label on a job that is suspended whether or not it names a queue. Also a label and a finalizer on a queued pod.
pub const MANAGED: &str = "kueue.x-k8s.io/managed";
/// The scheduling gate that a pod has until it is admitted.
pub const ADMISSION_GATE: &str = "kueue.x-k8s.io/admission";
/// The scheduling gate that a pod has until it is assigned its topology domain.
pub const TOPOLOGY_GATE: &str = "kueue.x-k8s.io/topology";
/// Annotation on a queued pod: the name of its pod set, if it is in a group.
pub const ROLE: &str = "kueue.x-k8s.io/role-hash";
/// Annotation on the pods of a Deployment or StatefulSet: the framework through which they are queued.
pub const SUSPENDING_PARENT: &str = "kueue.x-k8s.io/pod-suspending-parent";
/// Label or annotation on a pod: its group, which is also the name of the group's Workload.
pub const GROUP_NAME: &str = "kueue.x-k8s.io/pod-group-name";
/// Annotation on a pod: how many pods its group has.
pub const GROUP_SIZE: &str = "kueue.x-k8s.io/pod-group-total-count";
/// Annotation on a pod, and on its group's Workload: the group never ends by itself.
pub const GROUP_SERVING: &str = "kueue.x-k8s.io/pod-group-serving";
/// Annotation on a pod: the rest of its group will be like it, and need not be waited for.
pub const GROUP_FAST: &str = "kueue.x-k8s.io/pod-group-fast-admission";
/// Annotation on a pod: with `false`, no more replacements will come for its group.
pub const RETRIABLE: &str = "kueue.x-k8s.io/retriable-in-group";
/// Label on a pod: its rank in its group.
pub const GROUP_INDEX: &str = "kueue.x-k8s.io/pod-group-pod-index";

/// Annotation on a pod template: the topology level that must hold all its pods.
pub const REQUIRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-required-topology";
/// Annotation on a pod template: the topology level that should hold all its pods.
pub const PREFERRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-preferred-topology";
/// Annotation on a pod template: its pods need capacity on nodes, but may be in any domains.
pub const UNCONSTRAINED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-unconstrained-topology";
/// Annotation on two pod templates: their pods share a domain.
pub const POD_SET_GROUP: &str = "kueue.x-k8s.io/podset-group-name";
/// Annotation on a pod template: the topology level that must hold each slice of its pods.
pub const SLICE_TOPOLOGY: &str = "kueue.x-k8s.io/podset-slice-required-topology";
/// Annotation on a pod template: how many pods are in a slice.
pub const SLICE_SIZE: &str = "kueue.x-k8s.io/podset-slice-size";
/// Annotation on a pod template: slices within slices, as JSON.
pub const SLICE_LAYERS: &str = "kueue.x-k8s.io/podset-slice-required-topology-constraints";
/// Annotation on a pod: the index that the first rank of its pod set has.
pub const INDEX_OFFSET: &str = "kueue.x-k8s.io/pod-index-offset";
/// The prefix of annotations on a job and its Workload that are parameters for its ProvisioningRequests.
pub const PROVISIONING_PARAMETER: &str = "provreq.kueue.x-k8s.io/";
/// Annotation on a ProvisioningRequest and its PodTemplates: how often their Workload had been evicted.
pub const EVICTIONS: &str = "roadstead.dev/evictions";
/// Label on the pods of a started job: their pod set.
pub const POD_SET: &str = "kueue.x-k8s.io/podset";
/// Label on the pods of a started job: their LocalQueue.
pub const LOCAL_QUEUE_NAME: &str = "kueue.x-k8s.io/local-queue-name";
/// Label on the pods of a started job: their ClusterQueue.
pub const CLUSTER_QUEUE_NAME: &str = "kueue.x-k8s.io/cluster-queue-name";
/// Label on the pods of a started job: a manager cluster sent the job.
pub const WORKER_POD: &str = "kueue.x-k8s.io/multikueue-worker-workload-pod";
/// Annotation on the pods of a started job: their Workload.
pub const WORKLOAD: &str = "kueue.x-k8s.io/workload";

/// Annotation on the pods of a started job: what each was admitted to request, as in `cpu=1,memory=1Gi`.
pub const ADMITTED_REQUESTS: &str = "roadstead.dev/admitted-requests";
/// Annotation on the pods of a started JobSet: what starting the job added to their template, as JSON.
pub const ADDED_AT_START: &str = "roadstead.dev/added-at-start";
/// Annotation on a pod of a started job: the ID of the request in which the webhook counted it.
pub const COUNTED_AS: &str = "roadstead.dev/counted-as";
/// The scheduling gate that a pod of a started job has while the job's admission does not cover the pod.
pub const QUOTA_GATE: &str = "roadstead.dev/quota";
/// Label on an object that an operator has created for a queued job, such as a RayJob's RayCluster.
pub const CHILD: &str = "roadstead.dev/child";

/// Label on a Workload: the UID of its job.
pub const JOB_UID: &str = "kueue.x-k8s.io/job-uid";
/// Annotation on a Workload: the Workload belongs to a pod group.
pub const IS_GROUP: &str = "kueue.x-k8s.io/is-group-workload";
/// Annotation on the Workload of a LeaderWorkerSet's replica: the set's API version and kind.
pub const JOB_OWNER_KIND: &str = "kueue.x-k8s.io/job-owner-gvk";
/// Annotation on the Workload of a LeaderWorkerSet's replica: the set's name.
pub const JOB_OWNER_NAME: &str = "kueue.x-k8s.io/job-owner-name";
/// Annotation on the Workload of a LeaderWorkerSet's replica: the replica's index.
pub const COMPONENT_INDEX: &str = "kueue.x-k8s.io/component-workload-index";
/// Annotation on a group's Workload: pods have been added as its owners at some time.
pub const ADOPTED: &str = "roadstead.dev/adopted";
/// Annotation on a group's Workload: the pods that succeeded and were then deleted. Each is written as the index of its
/// pod set, `=`, and the start of its UID.
pub const SUCCEEDED_PODS: &str = "roadstead.dev/succeeded-pods";
/// Annotation on a Workload: a whole number that is added to its priority.
pub const PRIORITY_BOOST: &str = "kueue.x-k8s.io/priority-boost";
/// Annotation on a Workload: the value that its WorkloadPriorityClass had when the priority was last copied from it.
pub const CLASS_VALUE: &str = "roadstead.dev/class-value";
/// Finalizer on objects that have reserved quota, or that other objects depend on.
pub const IN_USE: &str = "kueue.x-k8s.io/resource-in-use";

/// Label on copies in a worker cluster: the manager's `multiKueue.origin`.
pub const ORIGIN: &str = "kueue.x-k8s.io/multikueue-origin";
/// Annotation on a Kueue manager's copy of a LeaderWorkerSet: the UID of the original.
pub const ORIGIN_UID: &str = "kueue.x-k8s.io/multikueue-origin-uid";
/// Annotation on copies: the ID of their manager. The ID is the UID of the manager's `kube-system` namespace, unless
/// that namespace has this annotation too.
pub const HOME_CLUSTER: &str = "roadstead.dev/home-cluster";
/// Annotation on a manager's `kube-system` namespace: when the manager's etcd was last restored from a backup.
pub const RESTORED_AT: &str = "roadstead.dev/restored-at";
/// Annotation on copies: the UID of the home Workload.
pub const HOME_WORKLOAD: &str = "roadstead.dev/home-workload";
/// Annotation on the copy of a job: the UID of the home job.
pub const HOME_JOB: &str = "roadstead.dev/home-job";
/// Annotation on the copy of a job: a fingerprint of the home job's spec.
pub const HOME_SPEC: &str = "roadstead.dev/home-spec";
/// Annotation on an offer: the priority that its manager last gave it.
pub const HOME_PRIORITY: &str = "roadstead.dev/home-priority";
/// Annotation on the copy of a job: the progress of earlier attempts, as part of a status in JSON.
pub const RESUME_FROM: &str = "roadstead.dev/resume-from";
/// Annotation on an offer: another manager asks if the offer's manager is alive. That manager answers by removing it.
pub const LIVENESS_PROBE: &str = "roadstead.dev/liveness-probe";
/// Annotation on copies: the `status.placement.attempt` that created them.
pub const ATTEMPT: &str = "roadstead.dev/attempt";
/// Annotation on copies: the manager's name for the worker.
pub const WORKER: &str = "roadstead.dev/worker";
/// Annotation on a renamed copy or offer: the name of the original.
pub const HOME_NAME: &str = "roadstead.dev/home-name";
/// Annotation on a renamed copy: the name of the home Workload.
pub const HOME_WORKLOAD_NAME: &str = "roadstead.dev/home-workload-name";
/// Annotation on an offer: its home Workload is in the same cluster.
pub const AT_HOME: &str = "roadstead.dev/at-home";
/// Annotation on a ConfigMap or a Secret: whether it is copied to the workers of the jobs that refer to it.
pub const FOLLOW: &str = "roadstead.dev/follow";
/// Annotation on the copy of a ConfigMap or a Secret: a fingerprint of the data that the manager wrote.
pub const CONTENT: &str = "roadstead.dev/content";
/// Annotation on a job: once it has ended, its copy stays on its worker until the job is deleted.
pub const KEEP_COPY: &str = "roadstead.dev/keep-copy";
/// Label on the pilots and probes of a PilotPool, and on their pods: the PilotPool's name.
pub const PILOT_POOL: &str = "roadstead.dev/pilot-pool";
/// Label on pilots, probes and their pods: `pilot` or `probe`.
pub const PILOT_ROLE: &str = "roadstead.dev/pilot-role";
/// Annotation on pilots and probes: identifies the spec that they were created from, and so shows when they are stale.
pub const PILOT_EDITION: &str = "roadstead.dev/pilot-edition";
/// Annotation on an offer: the ManagerLease under which its job runs.
pub const LEASE: &str = "roadstead.dev/lease";
/// Annotation on an offer with a lease: how many seconds after the lease's latest renewal its job is stopped.
pub const LEASE_SECONDS: &str = "roadstead.dev/lease-seconds";
/// Annotation on the offer of a StatefulSet: how many replicas it has been scaled to at home.
pub const REPLICAS: &str = "roadstead.dev/replicas";
/// Annotation on an offer: its manager is preempting for it, so the worker must not preempt for it too.
pub const AWAITS_VICTIMS: &str = "roadstead.dev/awaits-victims";

/// Annotation on a job: a label selector that its worker cluster must match.
pub const CLUSTER_SELECTOR: &str = "roadstead.dev/cluster-selector";
/// Annotation on a job: a label selector for the worker clusters that it prefers.
pub const CLUSTER_PREFERENCE: &str = "roadstead.dev/cluster-preference";
/// Annotation on a job: the taints of worker clusters that it tolerates, each as `key` or `key=value`.
pub const CLUSTER_TOLERATIONS: &str = "roadstead.dev/cluster-tolerations";
/// Annotation on a job: with the value [`RERUN`], the job runs elsewhere once its worker has long been unreachable.
pub const ON_WORKER_LOST: &str = "roadstead.dev/on-worker-lost";
pub const RERUN: &str = "Rerun";
/// The label that every worker cluster is taken to have, with the name of its MultiKueueCluster.
pub const CLUSTER_NAME: &str = "roadstead.dev/cluster";
/// Annotation on a MultiKueueCluster: the worker gets no new jobs. With the value [`DRAIN`], its jobs are evicted too.
/// With [`LOST`], they are evicted even if the worker cannot be reached.
pub const CORDON: &str = "roadstead.dev/cordon";
pub const DRAIN: &str = "drain";
pub const LOST: &str = "lost";
/// Annotation on a MultiKueueCluster: the IDs of the stray jobs that are to be deleted there, with commas between.
pub const DELETE_STRAYS: &str = "roadstead.dev/delete-strays";
/// Annotation on a MultiKueueCluster: the only namespaces that are used there, with commas between them.
pub const NAMESPACES: &str = "roadstead.dev/namespaces";
/// Annotation on a MultiKueueCluster: the manager authenticates to the worker with tokens of its own [`TOKEN_ACCOUNT`].
pub const OWN_TOKENS: &str = "roadstead.dev/own-tokens";
/// Annotation on a MultiKueueCluster: the manager renews its kubeconfig's token, each time for this long.
pub const TOKEN_LIFETIME: &str = "roadstead.dev/token-lifetime";
/// Annotation on a ClusterQueue: its nominal quotas track its workers' quotas until someone edits them. The value is
/// `true` at first, and then a fingerprint of the quotas that were last written.
pub const QUOTA_FROM_WORKERS: &str = "roadstead.dev/quota-from-workers";
/// A service account in the controller's namespace.
pub const TOKEN_ACCOUNT: &str = "roadstead-manager";
/// Annotation on a MultiKueueCluster: the Secret of the tunnel through which its worker is reached.
pub const TUNNEL: &str = "roadstead.dev/tunnel";
/// Label on a Secret in the controller's namespace: it is the `manager`'s or the `worker`'s end of a tunnel.
pub const TUNNEL_END: &str = "roadstead.dev/tunnel-end";
/// Label on the objects that `roadstead join` has created: which pair of manager and worker they belong to.
pub const JOINED: &str = "roadstead.dev/joined";

/// The `controllerName` of an AdmissionCheck that dispatches to workers, and the `managedBy` of its jobs.
pub const MULTIKUEUE: &str = "kueue.x-k8s.io/multikueue";
/// The `controllerName` of an AdmissionCheck that asks an autoscaler for nodes.
pub const PROVISIONING: &str = "kueue.x-k8s.io/provisioning-request";
/// The WorkloadPriorityClass of jobs that name none.
pub const DEFAULT_PRIORITY_CLASS: &str = "default";
/// The LocalQueue of the jobs in its namespace that name no queue.
pub const DEFAULT_QUEUE: &str = "default";
