# The built-in kinds, each as the spec of a JobKind. The kind's module has what a JobKind cannot express.

- framework: batch/job
  name: jobs.batch
  spec:
    kind: Job
    version: v1
    suspend: {path: spec.suspend}
    managedBy: {path: spec.managedBy, operator: kubernetes.io/job-controller}
    podSets: [{template: spec.template, indexLabel: batch.kubernetes.io/job-completion-index}]
    succeeded: [{condition: Complete}]
    failed: [{condition: Failed}]
    active: [{field: status.active}]
    notCopied: [spec.ttlSecondsAfterFinished]

- framework: ray.io/rayjob
  name: rayjobs.ray.io
  spec:
    kind: RayJob
    version: v1
    suspend: {path: spec.suspend}
    managedBy: {path: spec.managedBy, operator: ray.io/kuberay-operator}
    podSets:
    - {name: head, template: spec.rayClusterSpec.headGroupSpec.template}
    - {forEach: spec.rayClusterSpec.workerGroupSpecs, nameFrom: groupName, template: template}
    succeeded: [{field: status.jobDeploymentStatus, in: [Complete]}]
    failed: [{field: status.jobDeploymentStatus, in: [Failed, ValidationFailed]}]
    # An interactive job is Waiting once its cluster is ready, and does not copy the cluster's state until it runs.
    ready: [{field: status.rayClusterStatus.state, in: [ready]}, {field: status.jobDeploymentStatus, in: [Waiting]}]
    active: [{field: status.jobDeploymentStatus, notIn: ["", Suspended]}]
    message: status.message
    notCopied: [spec.deletionStrategy]
    idleStatus: {jobDeploymentStatus: Suspended}
    refuse:
    - field: spec.shutdownAfterJobFinishes
      notIn: ["true"]
      message: "must be true, or KubeRay cannot suspend the job: set it, or use spec.deletionStrategy.deletionRules"
    - field: spec.clusterSelector
      message: "a queued RayJob brings its own cluster: remove either this or spec.rayClusterSpec"
    - field: spec.rayClusterSpec.workerGroupSpecs.*.groupName
      in: [head]
      message: &head "\"head\" is the name of the head's pod set: choose another"

- framework: ray.io/raycluster
  name: rayclusters.ray.io
  spec:
    kind: RayCluster
    version: v1
    suspend: {path: spec.suspend}
    managedBy: {path: spec.managedBy, operator: ray.io/kuberay-operator}
    podSets:
    - {name: head, template: spec.headGroupSpec.template}
    - {forEach: spec.workerGroupSpecs, nameFrom: groupName, template: template}
    ready: [{field: status.state, in: [ready]}]
    active: [{field: status.state, in: [ready]}, {condition: RayClusterSuspending}]
    idleStatus: {state: suspended}
    refuse:
    - {field: spec.workerGroupSpecs.*.groupName, in: [head], message: *head}

- framework: ray.io/rayservice
  name: rayservices.ray.io
  spec:
    kind: RayService
    version: v1
    suspend: {path: spec.rayClusterConfig.suspend}
    managedBy: {path: spec.managedBy, operator: ray.io/kuberay-operator}
    podSets:
    - {name: head, template: spec.rayClusterConfig.headGroupSpec.template}
    - {forEach: spec.rayClusterConfig.workerGroupSpecs, nameFrom: groupName, template: template}
    ready: [{condition: Ready}]
    active: [{condition: Ready}, {condition: Suspending}]
    # A worker that runs Kueue would never clear it.
    notCopied: [spec.suspend]
    idleStatus: {conditions: []}
    refuse:
    - {field: spec.rayClusterConfig.workerGroupSpecs.*.groupName, in: [head], message: *head}

- framework: jobset.x-k8s.io/jobset
  name: jobsets.jobset.x-k8s.io
  spec:
    kind: JobSet
    version: v1alpha2
    suspend: {path: spec.suspend}
    managedBy: {path: spec.managedBy, operator: jobset.sigs.k8s.io/jobset-controller}
    podSets: [{forEach: spec.replicatedJobs, template: template.spec.template}]
    succeeded: [{condition: Completed}]
    failed: [{condition: Failed}]
    active: [{field: status.replicatedJobsStatus.*.active}]
    notCopied: [spec.ttlSecondsAfterFinished]

- framework: trainer.kubeflow.org/trainjob
  name: trainjobs.trainer.kubeflow.org
  spec:
    kind: TrainJob
    version: v1alpha1
    suspend: {path: spec.suspend}
    managedBy: {path: spec.managedBy, operator: trainer.kubeflow.org/trainjob-controller}
    # These paths are in the JobSet that the operator builds from the job's runtime.
    podSets: [{forEach: spec.replicatedJobs, template: template.spec.template}]
    succeeded: [{condition: Complete}]
    failed: [{condition: Failed}]
    active: [{field: status.jobsStatus.*.active}]
    idleStatus: {jobsStatus: []}

- framework: kubeflow.org/pytorchjob
  name: pytorchjobs.kubeflow.org
  spec:
    <<: &kubeflow
      version: v1
      suspend: {path: spec.runPolicy.suspend}
      managedBy: {path: spec.runPolicy.managedBy, operator: kubeflow.org/training-operator}
      priorityClass: spec.runPolicy.schedulingPolicy.priorityClass
      succeeded: [{condition: Succeeded}]
      failed: [{condition: Failed}]
      ready: [{condition: Running}]
      active: [{field: status.replicaStatuses.*.active}]
      notCopied: [spec.runPolicy.ttlSecondsAfterFinished]
      idleStatus: {conditions: [], replicaStatuses: {}}
    kind: PyTorchJob
    podSets:
    - <<: &replicas
        template: template
        count: [{path: replicas, default: 1}]
        indexLabel: training.kubeflow.org/replica-index
      forEach: spec.pytorchReplicaSpecs
    refuse:
    - field: spec.elasticPolicy.metrics
      message: "would let an autoscaler grow it past its quota: remove them"

- framework: kubeflow.org/tfjob
  name: tfjobs.kubeflow.org
  spec:
    <<: *kubeflow
    kind: TFJob
    podSets: [{<<: *replicas, forEach: spec.tfReplicaSpecs, order: [chief, master, ps, worker]}]

- framework: kubeflow.org/xgboostjob
  name: xgboostjobs.kubeflow.org
  spec: {<<: *kubeflow, kind: XGBoostJob, podSets: [{<<: *replicas, forEach: spec.xgbReplicaSpecs}]}

- framework: kubeflow.org/paddlejob
  name: paddlejobs.kubeflow.org
  spec: {<<: *kubeflow, kind: PaddleJob, podSets: [{<<: *replicas, forEach: spec.paddleReplicaSpecs}]}

- framework: kubeflow.org/jaxjob
  name: jaxjobs.kubeflow.org
  spec: {<<: *kubeflow, kind: JAXJob, podSets: [{<<: *replicas, forEach: spec.jaxReplicaSpecs}]}

- framework: kubeflow.org/mpijob
  name: mpijobs.kubeflow.org
  spec:
    <<: *kubeflow
    kind: MPIJob
    version: v2beta1
    managedBy: {path: spec.runPolicy.managedBy, operator: kubeflow.org/mpi-operator}
    podSets: [{<<: *replicas, forEach: spec.mpiReplicaSpecs}]

- framework: workload.codeflare.dev/appwrapper
  name: appwrappers.workload.codeflare.dev
  spec:
    kind: AppWrapper
    version: v1beta2
    suspend: {path: spec.suspend}
    managedBy: {path: spec.managedBy, operator: workload.codeflare.dev/appwrapper-controller}
    podSets: [{forEach: spec.components, template: template}]
    succeeded: [{field: status.phase, in: [Succeeded]}]
    failed: [{field: status.phase, in: [Failed]}]
    ready: [{condition: PodsReady}]
    active: [{condition: QuotaReserved}]
    idleStatus: {phase: Suspended}

- framework: sparkoperator.k8s.io/sparkapplication
  name: sparkapplications.sparkoperator.k8s.io
  spec:
    kind: SparkApplication
    version: v1beta2
    suspend: {path: spec.suspend}
    podSets: [{name: driver, template: spec.driver}, {name: executor, template: spec.executor}]
    succeeded: [{field: status.applicationState.state, in: [COMPLETED]}]
    # After SUBMISSION_FAILED the operator either submits the application again, or reports FAILED.
    failed: [{field: status.applicationState.state, in: [FAILED]}]
    active: [{field: status.applicationState.state, notIn: ["", SUSPENDED, COMPLETED, FAILED]}]
    message: status.applicationState.errorMessage
    notCopied: [spec.timeToLiveSeconds]
    refuse:
    - {field: spec.mode, notIn: ["", cluster], message: "must be cluster, so that the driver is a pod of the job"}
    - field: spec.dynamicAllocation.enabled
      message: "would let it grow past its quota: turn it off, and set spec.executor.instances"
