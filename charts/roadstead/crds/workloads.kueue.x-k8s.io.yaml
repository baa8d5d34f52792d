# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloads.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: Workload
    plural: workloads
    shortNames:
    - kwl
    - kueueworkload
    - kueueworkloads
    singular: workload
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.queueName
      name: Queue
      type: string
    - jsonPath: .status.admission.clusterQueue
      name: Reserved in
      type: string
    - jsonPath: .status.conditions[?(@.type=='Admitted')].status
      name: Admitted
      type: string
    - jsonPath: .status.conditions[?(@.type=='Finished')].status
      name: Finished
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.clusterName
      name: Cluster
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=='QuotaReserved')].reason
      name: Reason
      priority: 1
      type: string
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          A job's request for quota, and the record of its admission. Each queued job is
          given one.
        properties:
          spec:
            description: What the workload asks for, and from which queue.
            properties:
              active:
                default: true
                description: >-
                  Set this to false to stop the job and take it out of the queue, and to true to
                  put it back.
                type: boolean
              maximumExecutionTimeSeconds:
                description: How many seconds the workload may spend admitted before it is deactivated.
                format: int32
                minimum: 1.0
                type: integer
              podSets:
                description: >-
                  The groups of identical pods, which all start together. They cannot change
                  while quota is reserved.
                items:
                  description: A group of identical pods.
                  properties:
                    count:
                      default: 1
                      description: How many pods run at once.
                      format: int32
                      minimum: 0.0
                      type: integer
                    minCount:
                      description: >-
                        The fewest pods with which the workload may start, when not all fit. Only one
                        pod set may set this field.
                      format: int32
                      minimum: 1.0
                      type: integer
                    name:
                      default: main
                      description: The name of the pod set, which is unique in the workload.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    template:
                      description: The pod template, as the job's owner wrote it.
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                    topologyRequest:
                      description: How close together the pods have to be. A level is named by its node label.
                      properties:
                        podIndexLabel:
                          description: The pod label that gives each pod's rank.
                          type: string
                        podSetGroupName:
                          description: Pod sets with the same group name are placed together.
                          type: string
                        podSetSliceRequiredTopology:
                          description: The pods of each slice must be in one domain of this level.
                          type: string
                        podSetSliceSize:
                          description: How many pods are in a slice.
                          format: int32
                          type: integer
                        podsetSliceRequiredTopologyConstraints:
                          description: Slices within slices, from the widest level to the narrowest.
                          items:
                            description: One layer of slices.
                            properties:
                              size:
                                description: How many pods are in a slice.
                                format: int32
                                type: integer
                              topology:
                                description: The pods of each slice must be in one domain of this level.
                                type: string
                            required:
                            - size
                            - topology
                            type: object
                          maxItems: 3
                          type: array
                        preferred:
                          description: All the pods should be in one domain of this level, if any domain can take them.
                          type: string
                        required:
                          description: All the pods must be in one domain of this level.
                          type: string
                        subGroupCount:
                          description: How many subgroups there are.
                          format: int32
                          type: integer
                        subGroupIndexLabel:
                          description: The pod label that gives the rank of each pod's subgroup.
                          type: string
                        unconstrained:
                          description: The pods need capacity on nodes, but may be in any domains.
                          type: boolean
                      type: object
                  required:
                  - template
                  type: object
                maxItems: 18
                minItems: 1
                type: array
              preemptionGates:
                description: Gates that must all be open before the workload may preempt others.
                items:
                  description: A gate on preemption.
                  properties:
                    name:
                      description: >-
                        The name of the gate in `status.preemptionGates`, which says whether the gate
                        is open.
                      maxLength: 63
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              priority:
                description: The priority in the queue. A higher priority goes first. The default is 0.
                format: int32
                type: integer
              priorityClassName:
                description: Only for `v1beta1`, where it is turned into `priorityClassRef`.
                type: string
              priorityClassRef:
                description: The class from which the priority was taken.
                properties:
                  group:
                    description: "`kueue.x-k8s.io` for a WorkloadPriorityClass, or `scheduling.k8s.io` for a PriorityClass."
                    type: string
                  kind:
                    description: "`WorkloadPriorityClass` or `PriorityClass`."
                    type: string
                  name:
                    description: The name of the class.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - group
                - kind
                - name
                type: object
              priorityClassSource:
                description: Only for `v1beta1`, where it is turned into `priorityClassRef`.
                type: string
              queueName:
                description: >-
                  The workload's LocalQueue, in the same namespace. It cannot change while quota
                  is reserved.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            required:
            - podSets
            type: object
          status:
            description: The state of the workload.
            properties:
              accumulatedPastExecutionTimeSeconds:
                description: How many seconds the workload had spent admitted, up to its latest eviction.
                format: int32
                type: integer
              admission:
                description: >-
                  The quota that the workload was given. It counts only while `QuotaReserved` is
                  true and `Finished` is not.
                properties:
                  clusterQueue:
                    description: The ClusterQueue that is charged.
                    type: string
                  podSetAssignments:
                    description: What each pod set was given.
                    items:
                      description: The quota that one pod set was given.
                      properties:
                        count:
                          description: How many pods were admitted.
                          format: int32
                          minimum: 0.0
                          type: integer
                        delayedTopologyRequest:
                          description: "`Pending` while the topology assignment waits for nodes to be provisioned, and then `Ready`."
                          enum:
                          - Pending
                          - Ready
                          type: string
                        flavors:
                          additionalProperties:
                            type: string
                          description: The flavor from which each resource comes.
                          type: object
                        name:
                          default: main
                          description: The name of the pod set.
                          type: string
                        resourceUsage:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                          description: What is charged for all the pod set's pods together.
                          type: object
                        reusedUsage:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                          description: |-
                            What the pods use beyond `resourceUsage`. It is charged to the pod sets that complete before this one starts. Only
                            Roadstead writes it.
                          type: object
                        sharedUsage:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                          description: |-
                            The part of `resourceUsage` that is for ResourceClaims which the pods share. It stays charged while any pod is
                            needed. Only Roadstead writes it.
                          type: object
                        topologyAssignment:
                          description: How many of the pods go to each domain of the flavor's topology.
                          properties:
                            levels:
                              description: >-
                                The node labels whose values name a domain. `kubernetes.io/hostname` is enough
                                by itself.
                              items:
                                type: string
                              maxItems: 16
                              minItems: 1
                              type: array
                            slices:
                              description: The domains, in runs.
                              items:
                                description: A run of domains, with what their names have in common written once.
                                properties:
                                  domainCount:
                                    description: How many domains are in the run.
                                    format: int32
                                    minimum: 1.0
                                    type: integer
                                  podCounts:
                                    description: How many pods go to each domain. Exactly one of the fields is set.
                                    properties:
                                      individual:
                                        description: The number of pods in each domain.
                                        items:
                                          format: int32
                                          type: integer
                                        type: array
                                      universal:
                                        description: The number of pods, if it is the same in every domain.
                                        format: int32
                                        type: integer
                                    type: object
                                  valuesPerLevel:
                                    description: The domains' label values, with one entry for each of the `levels`.
                                    items:
                                      description: >-
                                        The values that a run's domains have at one level. Exactly one of the fields is
                                        set.
                                      properties:
                                        individual:
                                          description: The value of each domain, which is the prefix, the domain's root and the suffix.
                                          properties:
                                            prefix:
                                              description: What all the values start with.
                                              type: string
                                            roots:
                                              description: The rest of the value, for each domain.
                                              items:
                                                type: string
                                              type: array
                                            suffix:
                                              description: What all the values end with.
                                              type: string
                                          required:
                                          - roots
                                          type: object
                                        universal:
                                          description: The value that all the domains share.
                                          type: string
                                      type: object
                                    maxItems: 16
                                    minItems: 1
                                    type: array
                                required:
                                - domainCount
                                - podCounts
                                - valuesPerLevel
                                type: object
                              maxItems: 1000
                              type: array
                          required:
                          - levels
                          - slices
                          type: object
                      type: object
                    maxItems: 18
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
                x-kubernetes-map-type: atomic
              admissionChecks:
                description: The state of each admission check of the workload's ClusterQueue.
                items:
                  description: The state of one admission check.
                  properties:
                    lastTransitionTime:
                      description: When the state last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: The reason for the state, for people.
                      maxLength: 32768
                      type: string
                    name:
                      description: The name of the AdmissionCheck.
                      maxLength: 316
                      minLength: 1
                      type: string
                    podSetUpdates:
                      description: With `Ready`, what to add to the pods when the job starts.
                      items:
                        description: Additions to the pods of one pod set.
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            description: Annotations to add.
                            type: object
                          labels:
                            additionalProperties:
                              type: string
                            description: Labels to add.
                            type: object
                          name:
                            description: The name of the pod set.
                            type: string
                          nodeSelector:
                            additionalProperties:
                              type: string
                            description: Entries to add to the node selector.
                            type: object
                          tolerations:
                            description: Tolerations to add.
                            items:
                              description: Lets a pod onto nodes with a matching taint.
                              properties:
                                effect:
                                  description: "The taint's effect: `NoSchedule`, `PreferNoSchedule` or `NoExecute`. Leave it out to match all three."
                                  type: string
                                key:
                                  description: The taint's key. Leave it out, with operator `Exists`, to match every taint.
                                  type: string
                                operator:
                                  description: "`Equal`, the default, matches the given value. `Exists` matches any value."
                                  type: string
                                tolerationSeconds:
                                  description: >-
                                    For `NoExecute`, how many seconds the pod may stay once the taint appears. By
                                    default there is no limit.
                                  format: int64
                                  type: integer
                                value:
                                  description: The taint's value, for operator `Equal`.
                                  type: string
                              type: object
                            maxItems: 8
                            type: array
                        required:
                        - name
                        type: object
                      maxItems: 18
                      type: array
                    requeueAfterSeconds:
                      description: With `Retry`, how many seconds the workload stays out of the queue.
                      format: int32
                      minimum: 0.0
                      type: integer
                    retryCount:
                      description: How often this check has answered `Retry`.
                      format: int32
                      minimum: 0.0
                      type: integer
                    state:
                      description: "`Ready` lets the workload start. `Retry` sends the workload back to the queue. `Rejected` deactivates it."
                      enum:
                      - Pending
                      - Ready
                      - Retry
                      - Rejected
                      type: string
                  required:
                  - lastTransitionTime
                  - name
                  - state
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              clusterName:
                description: The worker cluster that admitted the workload. An eviction clears this field.
                maxLength: 256
                type: string
              conditions:
                description: |-
                  `QuotaReserved` says whether the workload has quota, or why it waits. `Admitted` lets its job run. `Evicted` and
                  `Finished` say why the job stopped.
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
              dependencies:
                description: What is recorded of the jobs that this workload's job waits for.
                properties:
                  met:
                    description: The dependencies have been met once, and are not looked at again.
                    type: boolean
                  records:
                    description: What could not be found out again from the jobs themselves.
                    items:
                      properties:
                        deletedJob:
                          description: >-
                            A job that has been deleted. Of a selector's jobs, one that has failed is
                            recorded before one that has succeeded.
                          type: string
                        dependency:
                          default: ""
                          description: The name or the selector, as the job's annotation has it.
                          type: string
                        failed:
                          description: Whether that job has failed, or was deleted before its end.
                          type: boolean
                        selectedUntil:
                          description: A selector stands for the matching jobs that were created up to this time.
                          format: date-time
                          type: string
                      type: object
                    type: array
                type: object
                x-kubernetes-map-type: atomic
              nominatedClusterNames:
                description: The worker clusters to which the workload is offered.
                items:
                  type: string
                maxItems: 20
                type: array
              observedRequests:
                description: |-
                  What the workload's pods really request, if a webhook or an operator makes them larger than their templates. The
                  workload is charged for that amount. Roadstead adds this field to Kueue's.
                properties:
                  observedGeneration:
                    description: >-
                      The `metadata.generation` at which the pods were seen. The requests apply until
                      the spec changes.
                    format: int64
                    type: integer
                  podSets:
                    additionalProperties:
                      additionalProperties:
                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                        x-kubernetes-int-or-string: true
                      type: object
                    description: By pod set, the most that one pod requests of each resource.
                    type: object
                required:
                - observedGeneration
                - podSets
                type: object
                x-kubernetes-map-type: atomic
              placement:
                description: >-
                  The only worker cluster where a copy of the job may exist. Roadstead adds this
                  field to Kueue's.
                properties:
                  adopted:
                    description: |-
                      The Workload that the copy was created for, if that is another: an earlier slice of an elastic job, or a Workload
                      from before this cluster was restored or rebuilt.
                    properties:
                      attempt:
                        description: The number of that Workload's attempt.
                        format: int64
                        type: integer
                      uid:
                        description: The UID of that Workload.
                        maxLength: 64
                        type: string
                      workload:
                        description: The name of that Workload.
                        maxLength: 253
                        type: string
                    required:
                    - attempt
                    - uid
                    - workload
                    type: object
                  attempt:
                    description: >-
                      How many times the job has been offered. Copies carry this number, which tells
                      the current copy from older ones.
                    format: int64
                    type: integer
                  avoid:
                    description: The workers on which the job's pods could not be scheduled.
                    items:
                      description: A worker to which a job does not go back for a while.
                      properties:
                        name:
                          description: The name of the MultiKueueCluster.
                          maxLength: 256
                          type: string
                        until:
                          description: When the job may be offered to that worker again.
                          format: date-time
                          type: string
                      required:
                      - name
                      - until
                      type: object
                    maxItems: 20
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  cluster:
                    description: |-
                      The worker cluster. It is set before the job is copied there. After an eviction it stays set, until the copy is
                      seen to be deleted or the worker is given up as lost.
                    maxLength: 256
                    type: string
                  leaseSeconds:
                    description: |-
                      How many seconds the worker lets the job run without hearing from the manager. Set only if the attempt is
                      fenced.
                    format: int64
                    type: integer
                  setback:
                    description: >-
                      Why the job had to leave its worker, if it did. Such a job keeps its place in
                      the queue.
                    enum:
                    - WorkerLost
                    - WorkerDrained
                    - Fenced
                    - Unschedulable
                    - EvictedOnWorker
                    - FailedOnWorker
                    type: string
                required:
                - attempt
                type: object
                x-kubernetes-map-type: atomic
              preemptedBy:
                description: |-
                  The UID of the Workload that last preempted this workload. It is cleared when this workload has quota again.
                  Roadstead adds this field to Kueue's.
                maxLength: 64
                type: string
              preemptionGates:
                description: Whether each gate in `spec.preemptionGates` is open.
                items:
                  description: The position of a gate on preemption.
                  properties:
                    lastTransitionTime:
                      description: When the position last changed.
                      format: date-time
                      type: string
                    name:
                      description: The name of the gate.
                      type: string
                    position:
                      description: "`Open` lets the workload preempt, and `Closed` does not."
                      enum:
                      - Closed
                      - Open
                      type: string
                  required:
                  - lastTransitionTime
                  - name
                  - position
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              reclaimablePods:
                description: Pods that are no longer needed, whose quota can be freed early.
                items:
                  description: The pods of one pod set that are no longer needed.
                  properties:
                    count:
                      description: How many of the pod set's pods are no longer needed.
                      format: int32
                      minimum: 0.0
                      type: integer
                    name:
                      description: The name of the pod set.
                      type: string
                  required:
                  - count
                  - name
                  type: object
                maxItems: 18
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              requeueState:
                description: The pause before an evicted workload queues again.
                properties:
                  count:
                    description: How often the workload has had to pause.
                    format: int32
                    minimum: 0.0
                    type: integer
                  requeueAt:
                    description: When the pause ends.
                    format: date-time
                    type: string
                type: object
              resourceRequests:
                description: The total request of each pod set, shown while the workload waits.
                items:
                  description: What one pod set needs.
                  properties:
                    name:
                      description: The name of the pod set.
                      type: string
                    resources:
                      additionalProperties:
                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                        x-kubernetes-int-or-string: true
                      description: What all the pod set's pods need together.
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 18
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              schedulingStats:
                description: Counts of the workload's evictions.
                properties:
                  evictions:
                    description: The workload's evictions, by reason.
                    items:
                      description: The evictions for one reason.
                      properties:
                        count:
                          description: How many such evictions there were.
                          format: int32
                          minimum: 0.0
                          type: integer
                        reason:
                          description: The reason of the `Evicted` condition.
                          type: string
                        underlyingCause:
                          description: The more specific cause behind that reason, or empty.
                          type: string
                      required:
                      - count
                      - reason
                      - underlyingCause
                      type: object
                    maxItems: 256
                    type: array
                    x-kubernetes-list-map-keys:
                    - reason
                    - underlyingCause
                    x-kubernetes-list-type: map
                type: object
              terms:
                description: >-
                  The terms on which the workload last got quota, where a QueuePolicy, a Budget
                  or a Reservation has set any.
                properties:
                  defaultTimeLimitSeconds:
                    description: >-
                      The time limit that the QueuePolicy has given to a workload with none of its
                      own. It is for all attempts together.
                    format: int32
                    type: integer
                  opportunistic:
                    description: >-
                      A Budget was spent, so the workload runs on idle capacity only, and is not
                      charged.
                    type: boolean
                  reservation:
                    description: The Reservation in which the workload runs.
                    type: string
                  warned:
                    description: The job has been warned that its time limit is near.
                    type: boolean
                type: object
                x-kubernetes-map-type: atomic
              unhealthyNodes:
                description: >-
                  Kueue lists failed nodes here until it has replaced them. Roadstead replaces
                  failed nodes in one step.
                items:
                  description: A failed node.
                  properties:
                    name:
                      description: The name of the node.
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        title: Workload
        type: object
    selectableFields:
    - jsonPath: .status.admission.clusterQueue
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.queueName
      name: Queue
      type: string
    - jsonPath: .status.admission.clusterQueue
      name: Reserved in
      type: string
    - jsonPath: .status.conditions[?(@.type=='Admitted')].status
      name: Admitted
      type: string
    - jsonPath: .status.conditions[?(@.type=='Finished')].status
      name: Finished
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.clusterName
      name: Cluster
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=='QuotaReserved')].reason
      name: Reason
      priority: 1
      type: string
    deprecated: true
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          A job's request for quota, and the record of its admission. Each queued job is
          given one.
        properties:
          spec:
            description: What the workload asks for, and from which queue.
            properties:
              active:
                default: true
                description: >-
                  Set this to false to stop the job and take it out of the queue, and to true to
                  put it back.
                type: boolean
              maximumExecutionTimeSeconds:
                description: How many seconds the workload may spend admitted before it is deactivated.
                format: int32
                minimum: 1.0
                type: integer
              podSets:
                description: >-
                  The groups of identical pods, which all start together. They cannot change
                  while quota is reserved.
                items:
                  description: A group of identical pods.
                  properties:
                    count:
                      default: 1
                      description: How many pods run at once.
                      format: int32
                      minimum: 0.0
                      type: integer
                    minCount:
                      description: >-
                        The fewest pods with which the workload may start, when not all fit. Only one
                        pod set may set this field.
                      format: int32
                      minimum: 1.0
                      type: integer
                    name:
                      default: main
                      description: The name of the pod set, which is unique in the workload.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    template:
                      description: The pod template, as the job's owner wrote it.
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                    topologyRequest:
                      description: How close together the pods have to be. A level is named by its node label.
                      properties:
                        podIndexLabel:
                          description: The pod label that gives each pod's rank.
                          type: string
                        podSetGroupName:
                          description: Pod sets with the same group name are placed together.
                          type: string
                        podSetSliceRequiredTopology:
                          description: The pods of each slice must be in one domain of this level.
                          type: string
                        podSetSliceSize:
                          description: How many pods are in a slice.
                          format: int32
                          type: integer
                        podsetSliceRequiredTopologyConstraints:
                          description: Slices within slices, from the widest level to the narrowest.
                          items:
                            description: One layer of slices.
                            properties:
                              size:
                                description: How many pods are in a slice.
                                format: int32
                                type: integer
                              topology:
                                description: The pods of each slice must be in one domain of this level.
                                type: string
                            required:
                            - size
                            - topology
                            type: object
                          maxItems: 3
                          type: array
                        preferred:
                          description: All the pods should be in one domain of this level, if any domain can take them.
                          type: string
                        required:
                          description: All the pods must be in one domain of this level.
                          type: string
                        subGroupCount:
                          description: How many subgroups there are.
                          format: int32
                          type: integer
                        subGroupIndexLabel:
                          description: The pod label that gives the rank of each pod's subgroup.
                          type: string
                        unconstrained:
                          description: The pods need capacity on nodes, but may be in any domains.
                          type: boolean
                      type: object
                  required:
                  - template
                  type: object
                maxItems: 18
                minItems: 1
                type: array
              preemptionGates:
                description: Gates that must all be open before the workload may preempt others.
                items:
                  description: A gate on preemption.
                  properties:
                    name:
                      description: >-
                        The name of the gate in `status.preemptionGates`, which says whether the gate
                        is open.
                      maxLength: 63
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              priority:
                description: The priority in the queue. A higher priority goes first. The default is 0.
                format: int32
                type: integer
              priorityClassName:
                description: Only for `v1beta1`, where it is turned into `priorityClassRef`.
                type: string
              priorityClassRef:
                description: The class from which the priority was taken.
                properties:
                  group:
                    description: "`kueue.x-k8s.io` for a WorkloadPriorityClass, or `scheduling.k8s.io` for a PriorityClass."
                    type: string
                  kind:
                    description: "`WorkloadPriorityClass` or `PriorityClass`."
                    type: string
                  name:
                    description: The name of the class.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - group
                - kind
                - name
                type: object
              priorityClassSource:
                description: Only for `v1beta1`, where it is turned into `priorityClassRef`.
                type: string
              queueName:
                description: >-
                  The workload's LocalQueue, in the same namespace. It cannot change while quota
                  is reserved.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            required:
            - podSets
            type: object
          status:
            description: The state of the workload.
            properties:
              accumulatedPastExecutionTimeSeconds:
                description: How many seconds the workload had spent admitted, up to its latest eviction.
                format: int32
                type: integer
              accumulatedPastExexcutionTimeSeconds:
                description: How many seconds the workload ran before its last eviction.
                type: integer
              admission:
                description: >-
                  The quota that the workload was given. It counts only while `QuotaReserved` is
                  true and `Finished` is not.
                properties:
                  clusterQueue:
                    description: The ClusterQueue that is charged.
                    type: string
                  podSetAssignments:
                    description: What each pod set was given.
                    items:
                      description: The quota that one pod set was given.
                      properties:
                        count:
                          description: How many pods were admitted.
                          format: int32
                          minimum: 0.0
                          type: integer
                        delayedTopologyRequest:
                          description: "`Pending` while the topology assignment waits for nodes to be provisioned, and then `Ready`."
                          enum:
                          - Pending
                          - Ready
                          type: string
                        flavors:
                          additionalProperties:
                            type: string
                          description: The flavor from which each resource comes.
                          type: object
                        name:
                          default: main
                          description: The name of the pod set.
                          type: string
                        resourceUsage:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                          description: What is charged for all the pod set's pods together.
                          type: object
                        reusedUsage:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                          description: |-
                            What the pods use beyond `resourceUsage`. It is charged to the pod sets that complete before this one starts. Only
                            Roadstead writes it.
                          type: object
                        sharedUsage:
                          additionalProperties:
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                          description: |-
                            The part of `resourceUsage` that is for ResourceClaims which the pods share. It stays charged while any pod is
                            needed. Only Roadstead writes it.
                          type: object
                        topologyAssignment:
                          description: How many of the pods go to each domain of the flavor's topology.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                    maxItems: 18
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
                x-kubernetes-map-type: atomic
              admissionChecks:
                description: The state of each admission check of the workload's ClusterQueue.
                items:
                  description: The state of one admission check.
                  properties:
                    lastTransitionTime:
                      description: When the state last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: The reason for the state, for people.
                      maxLength: 32768
                      type: string
                    name:
                      description: The name of the AdmissionCheck.
                      maxLength: 316
                      minLength: 1
                      type: string
                    podSetUpdates:
                      description: With `Ready`, what to add to the pods when the job starts.
                      items:
                        description: Additions to the pods of one pod set.
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            description: Annotations to add.
                            type: object
                          labels:
                            additionalProperties:
                              type: string
                            description: Labels to add.
                            type: object
                          name:
                            description: The name of the pod set.
                            type: string
                          nodeSelector:
                            additionalProperties:
                              type: string
                            description: Entries to add to the node selector.
                            type: object
                          tolerations:
                            description: Tolerations to add.
                            items:
                              description: Lets a pod onto nodes with a matching taint.
                              properties:
                                effect:
                                  description: "The taint's effect: `NoSchedule`, `PreferNoSchedule` or `NoExecute`. Leave it out to match all three."
                                  type: string
                                key:
                                  description: The taint's key. Leave it out, with operator `Exists`, to match every taint.
                                  type: string
                                operator:
                                  description: "`Equal`, the default, matches the given value. `Exists` matches any value."
                                  type: string
                                tolerationSeconds:
                                  description: >-
                                    For `NoExecute`, how many seconds the pod may stay once the taint appears. By
                                    default there is no limit.
                                  format: int64
                                  type: integer
                                value:
                                  description: The taint's value, for operator `Equal`.
                                  type: string
                              type: object
                            maxItems: 8
                            type: array
                        required:
                        - name
                        type: object
                      maxItems: 18
                      type: array
                    requeueAfterSeconds:
                      description: With `Retry`, how many seconds the workload stays out of the queue.
                      format: int32
                      minimum: 0.0
                      type: integer
                    retryCount:
                      description: How often this check has answered `Retry`.
                      format: int32
                      minimum: 0.0
                      type: integer
                    state:
                      description: "`Ready` lets the workload start. `Retry` sends the workload back to the queue. `Rejected` deactivates it."
                      enum:
                      - Pending
                      - Ready
                      - Retry
                      - Rejected
                      type: string
                  required:
                  - lastTransitionTime
                  - name
                  - state
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              clusterName:
                description: The worker cluster that admitted the workload. An eviction clears this field.
                maxLength: 256
                type: string
              conditions:
                description: |-
                  `QuotaReserved` says whether the workload has quota, or why it waits. `Admitted` lets its job run. `Evicted` and
                  `Finished` say why the job stopped.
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
              dependencies:
                description: What is recorded of the jobs that this workload's job waits for.
                properties:
                  met:
                    description: The dependencies have been met once, and are not looked at again.
                    type: boolean
                  records:
                    description: What could not be found out again from the jobs themselves.
                    items:
                      properties:
                        deletedJob:
                          description: >-
                            A job that has been deleted. Of a selector's jobs, one that has failed is
                            recorded before one that has succeeded.
                          type: string
                        dependency:
                          default: ""
                          description: The name or the selector, as the job's annotation has it.
                          type: string
                        failed:
                          description: Whether that job has failed, or was deleted before its end.
                          type: boolean
                        selectedUntil:
                          description: A selector stands for the matching jobs that were created up to this time.
                          format: date-time
                          type: string
                      type: object
                    type: array
                type: object
                x-kubernetes-map-type: atomic
              nominatedClusterNames:
                description: The worker clusters to which the workload is offered.
                items:
                  type: string
                maxItems: 20
                type: array
              observedRequests:
                description: |-
                  What the workload's pods really request, if a webhook or an operator makes them larger than their templates. The
                  workload is charged for that amount. Roadstead adds this field to Kueue's.
                properties:
                  observedGeneration:
                    description: >-
                      The `metadata.generation` at which the pods were seen. The requests apply until
                      the spec changes.
                    format: int64
                    type: integer
                  podSets:
                    additionalProperties:
                      additionalProperties:
                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                        x-kubernetes-int-or-string: true
                      type: object
                    description: By pod set, the most that one pod requests of each resource.
                    type: object
                required:
                - observedGeneration
                - podSets
                type: object
                x-kubernetes-map-type: atomic
              placement:
                description: >-
                  The only worker cluster where a copy of the job may exist. Roadstead adds this
                  field to Kueue's.
                properties:
                  adopted:
                    description: |-
                      The Workload that the copy was created for, if that is another: an earlier slice of an elastic job, or a Workload
                      from before this cluster was restored or rebuilt.
                    properties:
                      attempt:
                        description: The number of that Workload's attempt.
                        format: int64
                        type: integer
                      uid:
                        description: The UID of that Workload.
                        maxLength: 64
                        type: string
                      workload:
                        description: The name of that Workload.
                        maxLength: 253
                        type: string
                    required:
                    - attempt
                    - uid
                    - workload
                    type: object
                  attempt:
                    description: >-
                      How many times the job has been offered. Copies carry this number, which tells
                      the current copy from older ones.
                    format: int64
                    type: integer
                  avoid:
                    description: The workers on which the job's pods could not be scheduled.
                    items:
                      description: A worker to which a job does not go back for a while.
                      properties:
                        name:
                          description: The name of the MultiKueueCluster.
                          maxLength: 256
                          type: string
                        until:
                          description: When the job may be offered to that worker again.
                          format: date-time
                          type: string
                      required:
                      - name
                      - until
                      type: object
                    maxItems: 20
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  cluster:
                    description: |-
                      The worker cluster. It is set before the job is copied there. After an eviction it stays set, until the copy is
                      seen to be deleted or the worker is given up as lost.
                    maxLength: 256
                    type: string
                  leaseSeconds:
                    description: |-
                      How many seconds the worker lets the job run without hearing from the manager. Set only if the attempt is
                      fenced.
                    format: int64
                    type: integer
                  setback:
                    description: >-
                      Why the job had to leave its worker, if it did. Such a job keeps its place in
                      the queue.
                    enum:
                    - WorkerLost
                    - WorkerDrained
                    - Fenced
                    - Unschedulable
                    - EvictedOnWorker
                    - FailedOnWorker
                    type: string
                required:
                - attempt
                type: object
                x-kubernetes-map-type: atomic
              preemptedBy:
                description: |-
                  The UID of the Workload that last preempted this workload. It is cleared when this workload has quota again.
                  Roadstead adds this field to Kueue's.
                maxLength: 64
                type: string
              preemptionGates:
                description: Whether each gate in `spec.preemptionGates` is open.
                items:
                  description: The position of a gate on preemption.
                  properties:
                    lastTransitionTime:
                      description: When the position last changed.
                      format: date-time
                      type: string
                    name:
                      description: The name of the gate.
                      type: string
                    position:
                      description: "`Open` lets the workload preempt, and `Closed` does not."
                      enum:
                      - Closed
                      - Open
                      type: string
                  required:
                  - lastTransitionTime
                  - name
                  - position
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              reclaimablePods:
                description: Pods that are no longer needed, whose quota can be freed early.
                items:
                  description: The pods of one pod set that are no longer needed.
                  properties:
                    count:
                      description: How many of the pod set's pods are no longer needed.
                      format: int32
                      minimum: 0.0
                      type: integer
                    name:
                      description: The name of the pod set.
                      type: string
                  required:
                  - count
                  - name
                  type: object
                maxItems: 18
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              requeueState:
                description: The pause before an evicted workload queues again.
                properties:
                  count:
                    description: How often the workload has had to pause.
                    format: int32
                    minimum: 0.0
                    type: integer
                  requeueAt:
                    description: When the pause ends.
                    format: date-time
                    type: string
                type: object
              resourceRequests:
                description: The total request of each pod set, shown while the workload waits.
                items:
                  description: What one pod set needs.
                  properties:
                    name:
                      description: The name of the pod set.
                      type: string
                    resources:
                      additionalProperties:
                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                        x-kubernetes-int-or-string: true
                      description: What all the pod set's pods need together.
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 18
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              schedulingStats:
                description: Counts of the workload's evictions.
                properties:
                  evictions:
                    description: The workload's evictions, by reason.
                    items:
                      description: The evictions for one reason.
                      properties:
                        count:
                          description: How many such evictions there were.
                          format: int32
                          minimum: 0.0
                          type: integer
                        reason:
                          description: The reason of the `Evicted` condition.
                          type: string
                        underlyingCause:
                          description: The more specific cause behind that reason, or empty.
                          type: string
                      required:
                      - count
                      - reason
                      - underlyingCause
                      type: object
                    maxItems: 256
                    type: array
                    x-kubernetes-list-map-keys:
                    - reason
                    - underlyingCause
                    x-kubernetes-list-type: map
                type: object
              terms:
                description: >-
                  The terms on which the workload last got quota, where a QueuePolicy, a Budget
                  or a Reservation has set any.
                properties:
                  defaultTimeLimitSeconds:
                    description: >-
                      The time limit that the QueuePolicy has given to a workload with none of its
                      own. It is for all attempts together.
                    format: int32
                    type: integer
                  opportunistic:
                    description: >-
                      A Budget was spent, so the workload runs on idle capacity only, and is not
                      charged.
                    type: boolean
                  reservation:
                    description: The Reservation in which the workload runs.
                    type: string
                  warned:
                    description: The job has been warned that its time limit is near.
                    type: boolean
                type: object
                x-kubernetes-map-type: atomic
              unhealthyNodes:
                description: >-
                  Kueue lists failed nodes here until it has replaced them. Roadstead replaces
                  failed nodes in one step.
                items:
                  description: A failed node.
                  properties:
                    name:
                      description: The name of the node.
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        title: Workload
        type: object
    served: true
    storage: false
    subresources:
      status: {}
