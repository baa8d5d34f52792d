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
                      description: The labels of the MultiKueueClusters that it favours.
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
                                description: The test.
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
                      description: How much it counts beside the others. A job's own preference counts 100.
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
                description: >-
                  Only the MultiKueueClusters with these labels get new jobs. Unset is all of
                  them.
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
                          description: The test.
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
                description: Settings for single workers.
                items:
                  description: Settings for one worker.
                  properties:
                    ignoreNodes:
                      default: false
                      description: >-
                        Do not match pods against its present nodes, as for a cluster that scales up
                        from none.
                      type: boolean
                    localQueues:
                      additionalProperties:
                        type: string
                      description: |-
                        For each LocalQueue here, the one that its jobs enter there. `*` is any other. By default it is the
                        one of the same name.
                      type: object
                    name:
                      description: The MultiKueueCluster.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    renameCopies:
                      default: false
                      description: >-
                        Add a suffix to the names of copies there, so that no other job of the same
                        name is in their way.
                      type: boolean
                    taints:
                      description: |-
                        `NoSchedule` keeps away the jobs whose annotation `roadstead.dev/cluster-tolerations` does not name
                        the taint. `PreferNoSchedule` lowers the worker's `affinity` score for them.
                      items:
                        description: A mark on nodes that keeps away the pods that do not tolerate it.
                        properties:
                          effect:
                            description: >-
                              What it does to pods that do not tolerate it. `PreferNoSchedule` plays no part
                              in admission.
                            enum:
                            - NoSchedule
                            - PreferNoSchedule
                            - NoExecute
                            type: string
                          key:
                            description: The name of the taint.
                            type: string
                          timeAdded:
                            description: When it was put on the nodes. It plays no part in admission.
                            format: date-time
                            type: string
                          value:
                            description: Its value, if it has one.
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
                  `Best` offers a job to one worker at a time. `AllAtOnce`, `Incremental` and `External` are Kueue's
                  dispatchers. Unset follows the Configuration's `multiKueue.dispatcherName`, and without that is
                  `Best`.
                enum:
                - Best
                - AllAtOnce
                - Incremental
                - External
                type: string
              fenceMargin:
                description: >-
                  With `Fence`, how long a worker may take to tell all its jobs to stop. Unset is
                  `30s`.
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
                    description: Whether ConfigMaps are. Unset is true.
                    type: boolean
                  secretNamespaces:
                    description: "The namespaces whose Secrets are, if they have the annotation `roadstead.dev/follow: \"true\"`."
                    items:
                      type: string
                    maxItems: 1000
                    type: array
                type: object
              keepCopies:
                description: How long a job that has ended stays on its worker, so that its logs can be read.
                properties:
                  failed:
                    description: For one that failed. Unset is `24h`.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                      rule: >-
                        self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
                  succeeded:
                    description: For one that succeeded. Unset is `24h`.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                      rule: >-
                        self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
                type: object
              migrateAfter:
                description: |-
                  How long a job's pods may be unschedulable before it moves to another worker. Unset is `10m`, and `0s`
                  is for ever.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                  rule: >-
                    self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
              onWorkerLost:
                description: |-
                  What becomes of the jobs on a worker that is out of reach. `Wait` leaves them there. `Rerun` runs them
                  elsewhere, though they may be running still. `Fence` has the worker stop them first. Unset is `Wait`.
                enum:
                - Rerun
                - Fence
                - Wait
                type: string
              overrides:
                description: Changes to the jobs that go to some workers. All that match are made, in order.
                items:
                  description: Changes to the pods of the jobs that go to some workers.
                  properties:
                    clusterSelector:
                      description: The labels of the MultiKueueClusters that it is for. Unset is all of them.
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
                                description: The test.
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
                      description: Environment variables for every container. They replace any of the same name.
                      type: object
                    podSpec:
                      description: >-
                        A JSON merge patch on each pod's spec. It may not name containers, resources or
                        priorities.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    registries:
                      additionalProperties:
                        type: string
                      description: >-
                        For each registry, or path within one, what takes its place in the names of
                        images.
                      type: object
                    storageClasses:
                      additionalProperties:
                        type: string
                      description: >-
                        For each storage class of an ephemeral volume, what takes its place. `*` is any
                        other, or none.
                      type: object
                  type: object
                maxItems: 64
                type: array
              plugins:
                description: Programs that filter and score workers too.
                items:
                  description: A plug-in. Set one of `extender` and `wasm`.
                  properties:
                    extender:
                      description: An HTTP server that speaks kube-scheduler's extender protocol.
                      properties:
                        caBundle:
                          description: The authorities that vouch for it, as PEM. Unset is the system's.
                          type: string
                        filterVerb:
                          description: What follows that for a filter. Unset is no filter.
                          type: string
                        httpTimeout:
                          description: How long each call may take. Unset is `5s`.
                          maxLength: 64
                          type: string
                          x-kubernetes-validations:
                          - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                            rule: >-
                              self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
                        nodeCacheCapable:
                          default: false
                          description: Send only the workers' names, and not a Node for each.
                          type: boolean
                        prioritizeVerb:
                          description: What follows that for scores. Unset is no scores.
                          type: string
                        urlPrefix:
                          description: Where it is, such as `http://extender.example:8888/scheduler`.
                          type: string
                      required:
                      - urlPrefix
                      type: object
                    ignorable:
                      default: false
                      description: Whether jobs go on without it when its filter fails. Otherwise they wait.
                      type: boolean
                    name:
                      description: What messages call it.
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
                          description: About how many instructions it may run. Unset is 1,000,000.
                          format: uint32
                          maximum: 100000000.0
                          minimum: 1.0
                          type: integer
                        memoryMiB:
                          description: How much memory it may have. Unset is 16.
                          format: uint32
                          maximum: 64.0
                          minimum: 1.0
                          type: integer
                      required:
                      - configMap
                      type: object
                    weight:
                      description: The weight of its score, beside those of `spec.scoring`. Unset is 1.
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
                      With `OneCluster`, a job preempts only on the worker where it will run. With `AnyCluster`, it may also
                      take quota from jobs on other workers, if those on no single one would free enough.
                    enum:
                    - OneCluster
                    - AnyCluster
                    type: string
                type: object
              replicas:
                description: How Deployments are spread. The first that matches counts.
                items:
                  description: The spread of some Deployments.
                  properties:
                    clusters:
                      description: >-
                        The workers that get any. With no weights, each pod goes to the one that scores
                        best.
                      items:
                        description: One worker's part of each Deployment.
                        properties:
                          max:
                            description: It never gets more. Unset is no limit.
                            format: uint32
                            minimum: 0.0
                            type: integer
                          min:
                            default: 0
                            description: >-
                              It gets this many before any worker gets more than its own minimum, if it has
                              room.
                            format: uint32
                            minimum: 0.0
                            type: integer
                          name:
                            description: The MultiKueueCluster.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          weight:
                            description: >-
                              Its part beside the others'. With 0, it gets only its minimum and what no other
                              can take.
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
                      description: The labels of the pods that it is for. Unset is those of every Deployment.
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
                                description: The test.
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
                description: How the best is chosen among the workers that can take a job.
                properties:
                  affinity:
                    description: >-
                      Favours the workers that `spec.affinity` and the job itself prefer. Unset is
                      100.
                    format: uint32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  mostFree:
                    description: |-
                      Favours the worker that would have most of its quota left. Unset is 1, or 0 if `packTightly` or
                      `preferredOrder` is set.
                    format: uint32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  packTightly:
                    description: >-
                      Favours the worker that would have least left, which keeps others free for
                      large jobs. Unset is 0.
                    format: uint32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  preferredOrder:
                    description: Favours the workers that come early in the MultiKueueConfig. Unset is 0.
                    format: uint32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                type: object
              workerLostTimeout:
                description: |-
                  How long a worker may be out of reach before `Rerun` or `Fence` applies. Unset is the Configuration's
                  `multiKueue.workerLostTimeout`.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                  rule: >-
                    self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
            type: object
          status:
            description: Whether it can be used.
            properties:
              conditions:
                description: "`Active` says whether it can be used, and if not, why."
                items:
                  description: One fact about the state of an object.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: Why, in a sentence for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the spec on which this was judged.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word for programs.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which fact this is about.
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
