# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterqueues.kueue.x-k8s.io
spec:
  conversion:
    strategy: Webhook
    webhook:
      clientConfig:
        service:
          name: roadstead-conversion
          namespace: kueue-system
          path: /conversion
      conversionReviewVersions:
      - v1
  group: kueue.x-k8s.io
  names:
    kind: ClusterQueue
    plural: clusterqueues
    shortNames:
    - cq
    singular: clusterqueue
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cohortName
      name: Cohort
      type: string
    - jsonPath: .spec.queueingStrategy
      name: Strategy
      priority: 1
      type: string
    - jsonPath: .status.pendingWorkloads
      name: Pending Workloads
      type: integer
    - jsonPath: .status.admittedWorkloads
      name: Admitted Workloads
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Active
      priority: 1
      type: string
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: A pool of quota, and the queue of workloads that wait for it.
        properties:
          spec:
            default: {}
            description: The queue's quota, and the rules by which workloads get it.
            properties:
              admissionChecksStrategy:
                description: Checks that a workload must pass between reserving quota and starting.
                properties:
                  admissionChecks:
                    description: The checks. The queue admits nothing while any of them is missing or inactive.
                    items:
                      description: One check, and when it applies.
                      properties:
                        name:
                          description: The name of the AdmissionCheck.
                          maxLength: 316
                          minLength: 1
                          type: string
                        onFlavors:
                          description: Limits the check to workloads that were given one of these flavors.
                          items:
                            type: string
                          maxItems: 64
                          type: array
                          x-kubernetes-list-type: set
                      required:
                      - name
                      type: object
                    maxItems: 64
                    minItems: 1
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                required:
                - admissionChecks
                type: object
              admissionScope:
                description: |-
                  How workloads from different LocalQueues are ordered in this queue. It needs `admissionFairSharing` in the
                  controller's Configuration.
                properties:
                  admissionMode:
                    description: "`UsageBasedAdmissionFairSharing` serves first the LocalQueue with the least recent usage."
                    enum:
                    - UsageBasedAdmissionFairSharing
                    - NoAdmissionFairSharing
                    type: string
                required:
                - admissionMode
                type: object
              cohortName:
                description: >-
                  The queue's cohort, whose members lend each other idle quota. No Cohort object
                  has to exist.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              concurrentAdmissionPolicy:
                description: >-
                  Lets a workload try several flavors at the same time. This version of Roadstead
                  accepts and ignores the field.
                properties:
                  migration:
                    description: Whether a running workload moves when a better flavor becomes free.
                    properties:
                      constraints:
                        description: Limits on where a workload may move.
                        properties:
                          lastAcceptableFlavorName:
                            description: The last flavor in the queue's order that is worth moving to.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        type: object
                      mode:
                        description: "`TryPreferredFlavors` moves the workload. `RetainFirstAdmission` leaves it where it started."
                        enum:
                        - TryPreferredFlavors
                        - RetainFirstAdmission
                        type: string
                    required:
                    - mode
                    type: object
                required:
                - migration
                type: object
              fairSharing:
                description: |-
                  This queue's weight when its cohort's idle quota is shared out. It needs `fairSharing` in the controller's
                  Configuration.
                properties:
                  weight:
                    default: 1
                    description: >-
                      The weight by which idle quota is shared, relative to the weights of its
                      siblings. The default is 1.
                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                    x-kubernetes-int-or-string: true
                type: object
              flavorFungibility:
                default:
                  whenCanBorrow: MayStopSearch
                  whenCanPreempt: TryNextFlavor
                description: >-
                  Whether a workload takes a flavor in which it has to borrow or preempt, or
                  tries the next flavor first.
                properties:
                  preference:
                    description: >-
                      Whether borrowing or preempting is preferred. It applies only if both other
                      fields are `TryNextFlavor`.
                    enum:
                    - BorrowingOverPreemption
                    - PreemptionOverBorrowing
                    type: string
                  whenCanBorrow:
                    default: MayStopSearch
                    description: What to do at a flavor in which the workload fits only by borrowing.
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    type: string
                  whenCanPreempt:
                    default: TryNextFlavor
                    description: What to do at a flavor in which the workload fits only by preempting.
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    type: string
                type: object
              namespaceSelector:
                description: >-
                  The namespaces whose workloads may use this queue. `{}` allows all; leaving it
                  out allows none.
                properties:
                  matchExpressions:
                    description: Further tests on labels.
                    items:
                      description: A test on one label.
                      properties:
                        key:
                          description: The label to test.
                          type: string
                        operator:
                          description: How the label is tested.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: What `In` and `NotIn` compare the label with. The other operators take none.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must be present with exactly these values.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              preemption:
                default:
                  borrowWithinCohort:
                    policy: Never
                  reclaimWithinCohort: Never
                  withinClusterQueue: Never
                description: Which admitted workloads may be preempted for this queue's pending workloads.
                properties:
                  borrowWithinCohort:
                    default:
                      policy: Never
                    description: >-
                      Whether a workload that has to borrow may preempt the workloads of other queues
                      that borrow.
                    properties:
                      maxPriorityThreshold:
                        description: >-
                          Workloads with a priority above this are not preempted by a workload that
                          borrows.
                        format: int32
                        type: integer
                      policy:
                        default: Never
                        description: Which workloads may be preempted by a workload that borrows.
                        enum:
                        - Never
                        - LowerPriority
                        type: string
                    type: object
                  reclaimWithinCohort:
                    default: Never
                    description: >-
                      Which workloads of other queues may be preempted, to reclaim quota that those
                      queues have borrowed.
                    enum:
                    - Never
                    - LowerPriority
                    - Any
                    type: string
                  withinClusterQueue:
                    default: Never
                    description: Which workloads of this same queue may be preempted.
                    enum:
                    - Never
                    - LowerPriority
                    - LowerOrNewerEqualPriority
                    type: string
                type: object
              queueingStrategy:
                default: BestEffortFIFO
                description: |-
                  Workloads are ordered by priority, then by age. With `StrictFIFO`, a workload that does not fit blocks those
                  behind it. With `BestEffortFIFO`, they may pass it.
                enum:
                - StrictFIFO
                - BestEffortFIFO
                type: string
              resourceGroups:
                description: >-
                  The quota, by resource and flavor. A workload that asks for a resource not
                  listed here waits.
                items:
                  description: >-
                    Resources that a pod set must take from the same flavor, and the flavors that
                    provide them.
                  properties:
                    coveredResources:
                      description: >-
                        The resources in this group, such as `cpu`, `memory` or `nvidia.com/gpu`.
                        `pods` counts pods.
                      items:
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    flavors:
                      description: The flavors that provide these resources, in the order in which they are tried.
                      items:
                        description: The quota in one flavor.
                        properties:
                          name:
                            description: The name of the ResourceFlavor.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          resources:
                            description: One quota for each of `coveredResources`, in the same order.
                            items:
                              description: The quota for one resource in one flavor.
                              properties:
                                borrowingLimit:
                                  description: >-
                                    The most that may be borrowed from the cohort, on top of `nominalQuota`. Unset
                                    means no limit.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                                  x-kubernetes-int-or-string: true
                                lendingLimit:
                                  description: >-
                                    The most that other members of the cohort may borrow. Unset means that all idle
                                    quota is lent.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                                  x-kubernetes-int-or-string: true
                                name:
                                  description: The name of the resource.
                                  type: string
                                nominalQuota:
                                  description: >-
                                    How much this queue or cohort owns. Other members of its cohort may borrow what
                                    is not in use.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                                  x-kubernetes-int-or-string: true
                              required:
                              - name
                              - nominalQuota
                              type: object
                            maxItems: 64
                            minItems: 1
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                        required:
                        - name
                        - resources
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - coveredResources
                  - flavors
                  type: object
                maxItems: 16
                type: array
              stopPolicy:
                default: None
                description: "`Hold` admits nothing more and lets admitted workloads finish. `HoldAndDrain` evicts them too."
                enum:
                - None
                - Hold
                - HoldAndDrain
                type: string
            type: object
          status:
            description: The queue's pending workloads, and the use of its quota.
            properties:
              admittedWorkloads:
                default: 0
                description: How many workloads are admitted and not finished.
                format: int32
                type: integer
              conditions:
                description: "`Active` says whether the queue admits workloads, and if not, why."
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
              fairSharing:
                description: The queue's present share of its cohort, when fair sharing is on.
                properties:
                  weightedShare:
                    description: |-
                      The largest fraction of the cohort's lendable quota that is borrowed of any resource, in thousandths, divided by
                      the weight.
                    format: int64
                    type: integer
                required:
                - weightedShare
                type: object
              flavorsReservation:
                description: The quota of the workloads that have reserved quota, admitted or not.
                items:
                  description: The quota that is in use in one flavor.
                  properties:
                    name:
                      description: The name of the ResourceFlavor.
                      type: string
                    resources:
                      description: How much of each resource is in use.
                      items:
                        description: The quota of one resource that is in use.
                        properties:
                          borrowed:
                            description: >-
                              How much of the total is borrowed from the cohort. Only a ClusterQueue reports
                              this.
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                          name:
                            description: The name of the resource.
                            type: string
                          total:
                            default: "0"
                            description: How much is in use, including what is borrowed.
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                        required:
                        - name
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - resources
                  type: object
                  x-kubernetes-map-type: atomic
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              flavorsUsage:
                description: The quota of the admitted workloads.
                items:
                  description: The quota that is in use in one flavor.
                  properties:
                    name:
                      description: The name of the ResourceFlavor.
                      type: string
                    resources:
                      description: How much of each resource is in use.
                      items:
                        description: The quota of one resource that is in use.
                        properties:
                          borrowed:
                            description: >-
                              How much of the total is borrowed from the cohort. Only a ClusterQueue reports
                              this.
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                          name:
                            description: The name of the resource.
                            type: string
                          total:
                            default: "0"
                            description: How much is in use, including what is borrowed.
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                        required:
                        - name
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - resources
                  type: object
                  x-kubernetes-map-type: atomic
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              pendingWorkloads:
                default: 0
                description: How many workloads wait for quota.
                format: int32
                type: integer
              reservingWorkloads:
                default: 0
                description: >-
                  How many workloads have reserved quota, whether they are admitted or still
                  being checked.
                format: int32
                type: integer
              summary:
                description: >-
                  The state of the queue, in words for `kubectl describe`. Programs should use
                  the visibility API.
                properties:
                  fairShare:
                    description: What the ClusterQueue's share of its cohort means, when fair sharing is on.
                    type: string
                  quota:
                    description: >-
                      For each resource and flavor, how much of the quota is in use, and how much is
                      borrowed or lent.
                    items:
                      type: string
                    type: array
                  waiting:
                    description: >-
                      The first jobs that wait, in order, each with its reason and its estimated
                      start.
                    items:
                      type: string
                    type: array
                type: object
            type: object
        title: ClusterQueue
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.cohortName
      name: Cohort
      type: string
    - jsonPath: .spec.queueingStrategy
      name: Strategy
      priority: 1
      type: string
    - jsonPath: .status.pendingWorkloads
      name: Pending Workloads
      type: integer
    - jsonPath: .status.admittedWorkloads
      name: Admitted Workloads
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Active
      priority: 1
      type: string
    deprecated: true
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A pool of quota, and the queue of workloads that wait for it.
        properties:
          spec:
            default: {}
            description: The queue's quota, and the rules by which workloads get it.
            properties:
              admissionChecks:
                description: Checks for every flavor. They take the place of `admissionChecksStrategy`.
                items:
                  type: string
                type: array
              admissionChecksStrategy:
                description: Checks that a workload must pass between reserving quota and starting.
                properties:
                  admissionChecks:
                    description: The checks. The queue admits nothing while any of them is missing or inactive.
                    items:
                      description: One check, and when it applies.
                      properties:
                        name:
                          description: The name of the AdmissionCheck.
                          maxLength: 316
                          minLength: 1
                          type: string
                        onFlavors:
                          description: Limits the check to workloads that were given one of these flavors.
                          items:
                            type: string
                          maxItems: 64
                          type: array
                          x-kubernetes-list-type: set
                      required:
                      - name
                      type: object
                    maxItems: 64
                    minItems: 1
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                required:
                - admissionChecks
                type: object
              admissionScope:
                description: |-
                  How workloads from different LocalQueues are ordered in this queue. It needs `admissionFairSharing` in the
                  controller's Configuration.
                properties:
                  admissionMode:
                    description: "`UsageBasedAdmissionFairSharing` serves first the LocalQueue with the least recent usage."
                    enum:
                    - UsageBasedAdmissionFairSharing
                    - NoAdmissionFairSharing
                    type: string
                required:
                - admissionMode
                type: object
              cohort:
                description: >-
                  The queue's cohort, whose members lend each other idle quota. No Cohort object
                  has to exist.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              concurrentAdmissionPolicy:
                description: >-
                  Lets a workload try several flavors at the same time. This version of Roadstead
                  accepts and ignores the field.
                properties:
                  migration:
                    description: Whether a running workload moves when a better flavor becomes free.
                    properties:
                      constraints:
                        description: Limits on where a workload may move.
                        properties:
                          lastAcceptableFlavorName:
                            description: The last flavor in the queue's order that is worth moving to.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        type: object
                      mode:
                        description: "`TryPreferredFlavors` moves the workload. `RetainFirstAdmission` leaves it where it started."
                        enum:
                        - TryPreferredFlavors
                        - RetainFirstAdmission
                        type: string
                    required:
                    - mode
                    type: object
                required:
                - migration
                type: object
              fairSharing:
                description: |-
                  This queue's weight when its cohort's idle quota is shared out. It needs `fairSharing` in the controller's
                  Configuration.
                properties:
                  weight:
                    default: 1
                    description: >-
                      The weight by which idle quota is shared, relative to the weights of its
                      siblings. The default is 1.
                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                    x-kubernetes-int-or-string: true
                type: object
              flavorFungibility:
                default:
                  whenCanBorrow: MayStopSearch
                  whenCanPreempt: TryNextFlavor
                description: >-
                  Whether a workload takes a flavor in which it has to borrow or preempt, or
                  tries the next flavor first.
                properties:
                  preference:
                    description: >-
                      Whether borrowing or preempting is preferred. It applies only if both other
                      fields are `TryNextFlavor`.
                    enum:
                    - BorrowingOverPreemption
                    - PreemptionOverBorrowing
                    type: string
                  whenCanBorrow:
                    default: MayStopSearch
                    description: What to do at a flavor in which the workload fits only by borrowing.
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    - Borrow
                    type: string
                  whenCanPreempt:
                    default: TryNextFlavor
                    description: What to do at a flavor in which the workload fits only by preempting.
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    - Preempt
                    type: string
                type: object
              namespaceSelector:
                description: >-
                  The namespaces whose workloads may use this queue. `{}` allows all; leaving it
                  out allows none.
                properties:
                  matchExpressions:
                    description: Further tests on labels.
                    items:
                      description: A test on one label.
                      properties:
                        key:
                          description: The label to test.
                          type: string
                        operator:
                          description: How the label is tested.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: What `In` and `NotIn` compare the label with. The other operators take none.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must be present with exactly these values.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              preemption:
                default:
                  borrowWithinCohort:
                    policy: Never
                  reclaimWithinCohort: Never
                  withinClusterQueue: Never
                description: Which admitted workloads may be preempted for this queue's pending workloads.
                properties:
                  borrowWithinCohort:
                    default:
                      policy: Never
                    description: >-
                      Whether a workload that has to borrow may preempt the workloads of other queues
                      that borrow.
                    properties:
                      maxPriorityThreshold:
                        description: >-
                          Workloads with a priority above this are not preempted by a workload that
                          borrows.
                        format: int32
                        type: integer
                      policy:
                        default: Never
                        description: Which workloads may be preempted by a workload that borrows.
                        enum:
                        - Never
                        - LowerPriority
                        type: string
                    type: object
                  reclaimWithinCohort:
                    default: Never
                    description: >-
                      Which workloads of other queues may be preempted, to reclaim quota that those
                      queues have borrowed.
                    enum:
                    - Never
                    - LowerPriority
                    - Any
                    type: string
                  withinClusterQueue:
                    default: Never
                    description: Which workloads of this same queue may be preempted.
                    enum:
                    - Never
                    - LowerPriority
                    - LowerOrNewerEqualPriority
                    type: string
                type: object
              queueingStrategy:
                default: BestEffortFIFO
                description: |-
                  Workloads are ordered by priority, then by age. With `StrictFIFO`, a workload that does not fit blocks those
                  behind it. With `BestEffortFIFO`, they may pass it.
                enum:
                - StrictFIFO
                - BestEffortFIFO
                type: string
              resourceGroups:
                description: >-
                  The quota, by resource and flavor. A workload that asks for a resource not
                  listed here waits.
                items:
                  description: >-
                    Resources that a pod set must take from the same flavor, and the flavors that
                    provide them.
                  properties:
                    coveredResources:
                      description: >-
                        The resources in this group, such as `cpu`, `memory` or `nvidia.com/gpu`.
                        `pods` counts pods.
                      items:
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    flavors:
                      description: The flavors that provide these resources, in the order in which they are tried.
                      items:
                        description: The quota in one flavor.
                        properties:
                          name:
                            description: The name of the ResourceFlavor.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          resources:
                            description: One quota for each of `coveredResources`, in the same order.
                            items:
                              description: The quota for one resource in one flavor.
                              properties:
                                borrowingLimit:
                                  description: >-
                                    The most that may be borrowed from the cohort, on top of `nominalQuota`. Unset
                                    means no limit.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                                  x-kubernetes-int-or-string: true
                                lendingLimit:
                                  description: >-
                                    The most that other members of the cohort may borrow. Unset means that all idle
                                    quota is lent.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                                  x-kubernetes-int-or-string: true
                                name:
                                  description: The name of the resource.
                                  type: string
                                nominalQuota:
                                  description: >-
                                    How much this queue or cohort owns. Other members of its cohort may borrow what
                                    is not in use.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                                  x-kubernetes-int-or-string: true
                              required:
                              - name
                              - nominalQuota
                              type: object
                            maxItems: 64
                            minItems: 1
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                        required:
                        - name
                        - resources
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - coveredResources
                  - flavors
                  type: object
                maxItems: 16
                type: array
              stopPolicy:
                default: None
                description: "`Hold` admits nothing more and lets admitted workloads finish. `HoldAndDrain` evicts them too."
                enum:
                - None
                - Hold
                - HoldAndDrain
                type: string
            type: object
          status:
            description: The queue's pending workloads, and the use of its quota.
            properties:
              admittedWorkloads:
                default: 0
                description: How many workloads are admitted and not finished.
                format: int32
                type: integer
              conditions:
                description: "`Active` says whether the queue admits workloads, and if not, why."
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
              fairSharing:
                description: The queue's present share of its cohort, when fair sharing is on.
                properties:
                  weightedShare:
                    description: |-
                      The largest fraction of the cohort's lendable quota that is borrowed of any resource, in thousandths, divided by
                      the weight.
                    format: int64
                    type: integer
                required:
                - weightedShare
                type: object
              flavorsReservation:
                description: The quota of the workloads that have reserved quota, admitted or not.
                items:
                  description: The quota that is in use in one flavor.
                  properties:
                    name:
                      description: The name of the ResourceFlavor.
                      type: string
                    resources:
                      description: How much of each resource is in use.
                      items:
                        description: The quota of one resource that is in use.
                        properties:
                          borrowed:
                            description: >-
                              How much of the total is borrowed from the cohort. Only a ClusterQueue reports
                              this.
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                          name:
                            description: The name of the resource.
                            type: string
                          total:
                            default: "0"
                            description: How much is in use, including what is borrowed.
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                        required:
                        - name
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - resources
                  type: object
                  x-kubernetes-map-type: atomic
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              flavorsUsage:
                description: The quota of the admitted workloads.
                items:
                  description: The quota that is in use in one flavor.
                  properties:
                    name:
                      description: The name of the ResourceFlavor.
                      type: string
                    resources:
                      description: How much of each resource is in use.
                      items:
                        description: The quota of one resource that is in use.
                        properties:
                          borrowed:
                            description: >-
                              How much of the total is borrowed from the cohort. Only a ClusterQueue reports
                              this.
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                          name:
                            description: The name of the resource.
                            type: string
                          total:
                            default: "0"
                            description: How much is in use, including what is borrowed.
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                        required:
                        - name
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - resources
                  type: object
                  x-kubernetes-map-type: atomic
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              pendingWorkloads:
                default: 0
                description: How many workloads wait for quota.
                format: int32
                type: integer
              reservingWorkloads:
                default: 0
                description: >-
                  How many workloads have reserved quota, whether they are admitted or still
                  being checked.
                format: int32
                type: integer
              summary:
                description: >-
                  The state of the queue, in words for `kubectl describe`. Programs should use
                  the visibility API.
                properties:
                  fairShare:
                    description: What the ClusterQueue's share of its cohort means, when fair sharing is on.
                    type: string
                  quota:
                    description: >-
                      For each resource and flavor, how much of the quota is in use, and how much is
                      borrowed or lent.
                    items:
                      type: string
                    type: array
                  waiting:
                    description: >-
                      The first jobs that wait, in order, each with its reason and its estimated
                      start.
                    items:
                      type: string
                    type: array
                type: object
            type: object
        title: ClusterQueue
        type: object
    served: true
    storage: false
    subresources:
      status: {}
