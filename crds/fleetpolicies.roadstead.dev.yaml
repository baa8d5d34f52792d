# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetpolicies.roadstead.dev
spec:
  group: roadstead.dev
  names:
    kind: FleetPolicy
    plural: fleetpolicies
    shortNames:
    - fp
    singular: fleetpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.onWorkerLost
      name: On Worker Lost
      type: string
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Active
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Further settings for the MultiKueueConfig of the same name.
        properties:
          spec:
            default: {}
            description: How the fleet places jobs, and what it does when a worker fails.
            properties:
              affinity:
                description: The workers that the `affinity` score favours.
                items:
                  description: A preference for some workers.
                  properties:
                    clusterSelector:
                      description: The labels of the preferred MultiKueueClusters.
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
                    weight:
                      description: >-
                        The weight of this preference, relative to the others. A job's own preference
                        has a weight of 100.
                      format: uint32
                      maximum: 100.0
                      minimum: 1.0
                      type: integer
                  required:
                  - clusterSelector
                  - weight
                  type: object
                maxItems: 32
                type: array
              clusterSelector:
                description: Only the MultiKueueClusters with these labels get new jobs. By default, all do.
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
              clusters:
                description: Settings for individual workers.
                items:
                  description: Settings for one worker.
                  properties:
                    ignoreNodes:
                      default: false
                      description: >-
                        If true, pods are not matched against the worker's current nodes. Set this for
                        a cluster that scales from zero.
                      type: boolean
                    localQueues:
                      additionalProperties:
                        type: string
                      description: |-
                        Maps a LocalQueue of the manager to the worker's LocalQueue that its jobs are submitted to. The key `*` matches
                        any other queue. The default is the LocalQueue of the same name.
                      type: object
                    name:
                      description: The name of the MultiKueueCluster.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    renameCopies:
                      default: false
                      description: >-
                        If true, the names of copies on the worker get a suffix, so that they do not
                        clash with the worker's other jobs.
                      type: boolean
                    taints:
                      description: |-
                        The worker's taints. `NoSchedule` keeps away the jobs whose annotation `roadstead.dev/cluster-tolerations` does
                        not name the taint. `PreferNoSchedule` lowers the worker's `affinity` score for those jobs.
                      items:
                        description: A mark on nodes that keeps away the pods that do not tolerate it.
                        properties:
                          effect:
                            description: >-
                              What the taint does to pods that do not tolerate it. `PreferNoSchedule` plays
                              no part in admission.
                            enum:
                            - NoSchedule
                            - PreferNoSchedule
                            - NoExecute
                            type: string
                          key:
                            description: The name of the taint.
                            type: string
                          timeAdded:
                            description: When the taint was put on the nodes. This plays no part in admission.
                            format: date-time
                            type: string
                          value:
                            description: The value of the taint, if it has one.
                            type: string
                        required:
                        - effect
                        - key
                        type: object
                      maxItems: 16
                      type: array
                  required:
                  - name
                  type: object
                maxItems: 20
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              dispatcher:
                description: |-
                  How workers are chosen. `Best` offers a job to one worker at a time. `AllAtOnce`, `Incremental` and `External`
                  are Kueue's dispatchers. The default follows the Configuration's `multiKueue.dispatcherName`, or else is `Best`.
                enum:
                - Best
                - AllAtOnce
                - Incremental
                - External
                type: string
              fenceMargin:
                description: >-
                  With `Fence`, how long a worker may take to tell all its jobs to stop. The
                  default is `30s`.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                  rule: >-
                    self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
              followers:
                description: Which of the objects that a job's pods refer to are copied to its worker.
                properties:
                  configMaps:
                    description: Whether ConfigMaps are copied. The default is true.
                    type: boolean
                  secretNamespaces:
                    description: "The namespaces whose Secrets are copied. Each Secret also needs the annotation `roadstead.dev/follow: \"true\"`."
                    items:
                      type: string
                    maxItems: 1000
                    type: array
                type: object
              keepCopies:
                description: How long a job that has ended stays on its worker, so that its logs can be read.
                properties:
                  failed:
                    description: How long a failed job stays. The default is `24h`.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                      rule: >-
                        self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
                  succeeded:
                    description: How long a job that succeeded stays. The default is `24h`.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                      rule: >-
                        self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
                type: object
              migrateAfter:
                description: |-
                  How long a job's pods may be unschedulable before the job moves to another worker. The default is `10m`. With
                  `0s`, the job never moves.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                  rule: >-
                    self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
              onWorkerLost:
                description: |-
                  What happens to the jobs on an unreachable worker. `Wait`, the default, leaves them there. `Rerun` runs them
                  elsewhere, though they may still be running. `Fence` runs them elsewhere after the worker has stopped them.
                enum:
                - Rerun
                - Fence
                - Wait
                type: string
              overrides:
                description: >-
                  Changes to the pods of the jobs that go to some workers. All that match are
                  applied, in order.
                items:
                  description: Changes to the pods of the jobs that go to some workers.
                  properties:
                    clusterSelector:
                      description: >-
                        The labels of the MultiKueueClusters that the override applies to. By default,
                        it applies to all.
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
                    env:
                      additionalProperties:
                        type: string
                      description: >-
                        Environment variables for every container. They replace the container's
                        variables of the same name.
                      type: object
                    podSpec:
                      description: >-
                        A JSON merge patch on each pod's spec. The patch may not change containers,
                        resources or priorities.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    registries:
                      additionalProperties:
                        type: string
                      description: >-
                        Maps a registry, or a path within a registry, to its replacement in the names
                        of images.
                      type: object
                    storageClasses:
                      additionalProperties:
                        type: string
                      description: >-
                        Maps the storage class of an ephemeral volume to its replacement. The key `*`
                        matches any other class, or none.
                      type: object
                  type: object
                maxItems: 64
                type: array
              plugins:
                description: Plug-ins that filter and score workers, in addition to the built-in rules.
                items:
                  description: A plug-in. Set one of `extender` and `wasm`.
                  properties:
                    extender:
                      description: >-
                        An HTTP server that speaks kube-scheduler's extender protocol. The fields are
                        kube-scheduler's too.
                      properties:
                        caBundle:
                          description: >-
                            The certificate authorities that the extender is verified with, as PEM. The
                            default is the system's.
                          type: string
                        filterVerb:
                          description: >-
                            The path after `urlPrefix` for filter calls. If this is unset, the extender
                            does not filter.
                          type: string
                        httpTimeout:
                          description: How long each call may take. The default is `5s`.
                          maxLength: 64
                          type: string
                          x-kubernetes-validations:
                          - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                            rule: >-
                              self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
                        nodeCacheCapable:
                          default: false
                          description: >-
                            If true, the extender is sent only the workers' names, and not a Node for each
                            worker.
                          type: boolean
                        prioritizeVerb:
                          description: >-
                            The path after `urlPrefix` for scoring calls. If this is unset, the extender
                            does not score.
                          type: string
                        urlPrefix:
                          description: The extender's base URL, such as `http://extender.example:8888/scheduler`.
                          type: string
                      required:
                      - urlPrefix
                      type: object
                    ignorable:
                      default: false
                      description: >-
                        If true, jobs are placed without the plug-in when its filter fails. Otherwise
                        they wait.
                      type: boolean
                    name:
                      description: The name of the plug-in in messages.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    wasm:
                      description: A WebAssembly module.
                      properties:
                        configMap:
                          description: >-
                            A ConfigMap in the controller's namespace, whose only entry is the module, as
                            binary or as text.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        fuel:
                          description: >-
                            About how many instructions the module may run in each call. The default is
                            1,000,000.
                          format: uint32
                          maximum: 100000000.0
                          minimum: 1.0
                          type: integer
                        memoryMiB:
                          description: How many MiB of memory the module may use in each call. The default is 16.
                          format: uint32
                          maximum: 64.0
                          minimum: 1.0
                          type: integer
                      required:
                      - configMap
                      type: object
                    weight:
                      description: >-
                        The weight of the plug-in's score, relative to the weights in `spec.scoring`.
                        The default is 1.
                      format: uint32
                      maximum: 100.0
                      minimum: 0.0
                      type: integer
                  required:
                  - name
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              preemption:
                description: Limits on preempting across workers.
                properties:
                  victims:
                    default: OneCluster
                    description: |-
                      With `OneCluster`, a job preempts only on the worker where it will run. With `AnyCluster`, it may also preempt
                      jobs on other workers, if no single worker would free enough quota.
                    enum:
                    - OneCluster
                    - AnyCluster
                    type: string
                type: object
              replicas:
                description: >-
                  How the pods of Deployments are spread over workers. The first rule that
                  matches applies.
                items:
                  description: How the pods of some Deployments are spread over workers.
                  properties:
                    clusters:
                      description: >-
                        The workers that may get pods. If they have no weights, each pod goes to the
                        worker with the best score.
                      items:
                        description: One worker's share of each Deployment.
                        properties:
                          max:
                            description: The most pods that the worker gets. By default there is no limit.
                            format: uint32
                            minimum: 0.0
                            type: integer
                          min:
                            default: 0
                            description: >-
                              The worker gets this many pods, if it has capacity, before any worker gets more
                              than its own `min`.
                            format: uint32
                            minimum: 0.0
                            type: integer
                          name:
                            description: The name of the MultiKueueCluster.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          weight:
                            description: >-
                              The worker's share, relative to the others'. With 0, it gets only its `min` and
                              the pods that no other can take.
                            format: uint32
                            maximum: 1000.0
                            minimum: 0.0
                            type: integer
                        required:
                        - name
                        type: object
                      maxItems: 20
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                    podSelector:
                      description: >-
                        The labels of the pods that the rule applies to. By default, it applies to the
                        pods of every Deployment.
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
                  required:
                  - clusters
                  type: object
                maxItems: 64
                type: array
              scoring:
                description: >-
                  The weight of each score. Of the workers that can take a job, the one with the
                  highest sum is chosen.
                properties:
                  affinity:
                    description: >-
                      Favours the workers that `spec.affinity` and the job itself prefer. The default
                      is 100.
                    format: uint32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  mostFree:
                    description: |-
                      Favours the worker that would have most of its quota left. The default is 1, or 0 if `packTightly` or
                      `preferredOrder` is set.
                    format: uint32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  packTightly:
                    description: >-
                      Favours the worker that would have least quota left, which keeps others free
                      for large jobs. The default is 0.
                    format: uint32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  preferredOrder:
                    description: Favours the workers that come early in the MultiKueueConfig. The default is 0.
                    format: uint32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                type: object
              workerLostTimeout:
                description: |-
                  How long a worker may be unreachable before `Rerun` or `Fence` applies. The default is the Configuration's
                  `multiKueue.workerLostTimeout`.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                  rule: >-
                    self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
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
        title: FleetPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
