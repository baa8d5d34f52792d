# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queuepolicies.roadstead.dev
spec:
  group: roadstead.dev
  names:
    kind: QueuePolicy
    plural: queuepolicies
    shortNames:
    - qp
    singular: queuepolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.preemption.minRuntime
      name: Min Runtime
      type: string
    - jsonPath: .spec.backfill.reserveAfter
      name: Reserve After
      type: string
    - jsonPath: .spec.opportunistic
      name: Opportunistic
      type: boolean
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Active
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Further settings for the ClusterQueue of the same name.
        properties:
          spec:
            default: {}
            description: The settings that the policy adds to its ClusterQueue.
            properties:
              backfill:
                description: Keeps large workloads from starving, without leaving the quota idle meanwhile.
                properties:
                  reserveAfter:
                    description: |-
                      The first workload that has waited this long, such as `30m`, gets a backfill reservation of quota and capacity.
                      A later workload starts only if its `kueue.x-k8s.io/max-exec-time-seconds` ends it in time, or if it takes
                      nothing that the reservation needs.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                      rule: >-
                        self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
                required:
                - reserveAfter
                type: object
              fairShareAmong:
                description: >-
                  With `Users`, the jobs of the user who has lately used least go first, whatever
                  their priority.
                enum:
                - Users
                type: string
              fairShareHalfLife:
                description: The time after which a user's past usage counts half. The default is `24h`.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                  rule: >-
                    self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
              limits:
                description: >-
                  The most that each user or each LocalQueue may have at once. Lowering a limit
                  stops nothing that runs.
                items:
                  description: The most that each user, or each LocalQueue, may have in the ClusterQueue.
                  properties:
                    names:
                      description: |-
                        If set, the limit is only for these users, or for these LocalQueues, written `name` or `namespace/name`. For them
                        it replaces the whole limit that has no names.
                      items:
                        type: string
                      maxItems: 10000
                      type: array
                    per:
                      description: Whether each `User` or each `LocalQueue` has this limit.
                      enum:
                      - User
                      - LocalQueue
                      type: string
                    queuedJobs:
                      description: The most jobs that may wait at once. One more is refused when it is created.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    resources:
                      additionalProperties:
                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                        x-kubernetes-int-or-string: true
                      description: The most of each resource that may be in use at once, in all flavors together.
                      type: object
                    runningJobs:
                      description: The most jobs that may have quota at once.
                      format: uint32
                      minimum: 0.0
                      type: integer
                  required:
                  - per
                  type: object
                maxItems: 1000
                type: array
              opportunistic:
                description: |-
                  If true, the queue's workloads use only the quota that all other queues leave idle. They are admitted last, and
                  are preempted for any workload that would fit without them.
                type: boolean
              preemption:
                description: Limits on preempting this queue's workloads.
                properties:
                  minRuntime:
                    description: |-
                      How long after its admission a workload of this queue cannot be preempted, such as `10m`. This applies to every
                      preemptor, even the owner of quota that the workload has borrowed.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                      rule: >-
                        self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
                type: object
              priority:
                description: The priority classes that jobs may name, and how a job gains by waiting.
                properties:
                  aging:
                    description: >-
                      Moves a job up the queue as it waits. This never changes whom the job may
                      preempt.
                    properties:
                      add:
                        description: What each step adds to the priority.
                        format: int32
                        minimum: 1.0
                        type: integer
                      every:
                        description: How long a job waits for each step, such as `1h`.
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                          rule: >-
                            self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
                      max:
                        description: The most that all the steps add together.
                        format: int32
                        minimum: 1.0
                        type: integer
                    required:
                    - add
                    - every
                    - max
                    type: object
                  allowedClasses:
                    description: |-
                      The WorkloadPriorityClasses and PriorityClasses that a job or its pods may name. An empty list allows none. A
                      job that names no class is always allowed.
                    items:
                      type: string
                    maxItems: 256
                    type: array
                type: object
              protectJobs:
                description: >-
                  If true, only a job's own user may change or delete it, or whoever may `act-as`
                  that user.
                type: boolean
              reuseQuotaBetweenStages:
                description: |-
                  If true, a JobSet or a TrainJob whose stages run one after another is charged for the most that can run at once,
                  and not for the sum of its stages.
                type: boolean
              runTime:
                description: >-
                  The default and the longest time limit, and what happens to a job that reaches
                  its limit.
                properties:
                  default:
                    description: |-
                      The time limit of a job that has no label `kueue.x-k8s.io/max-exec-time-seconds`, such as `4h`. If this is not
                      set, such a job gets `max`.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                      rule: >-
                        self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
                  max:
                    description: The longest time limit that a job may ask for.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                      rule: >-
                        self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
                  whenExceeded:
                    default: Fail
                    description: |-
                      What happens to a job that has run for its limit. With `Fail`, the default, it ends as failed. With `Requeue` it
                      goes to the end of the queue, and with `Deactivate` it is held.
                    enum:
                    - Fail
                    - Requeue
                    - Deactivate
                    type: string
                type: object
            type: object
          status:
            description: Whether the object can be used.
            properties:
              conditions:
                description: The condition `Active` says whether the object can be used, and if not, why.
                items:
                  description: One fact about the state of an object.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: The reason for the status, in a sentence for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that the condition is based on.
                      format: int64
                      type: integer
                    reason:
                      description: The reason for the status, in one word for programs.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: Whether the condition is true.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The name of the condition.
                      maxLength: 316
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        title: QueuePolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
