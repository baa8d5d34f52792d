# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pilotpools.roadstead.dev
spec:
  group: roadstead.dev
  names:
    kind: PilotPool
    plural: pilotpools
    shortNames:
    - pp
    singular: pilotpool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.demand.idleJobs
      name: Demand
      type: integer
    - jsonPath: .status.waiting
      name: Waiting
      type: integer
    - jsonPath: .status.running
      name: Running
      type: integer
    - jsonPath: .status.claimed
      name: Claimed
      type: integer
    - jsonPath: .status.cpuHours
      name: CPU-Hours
      type: number
    - jsonPath: .status.gpuHours
      name: GPU-Hours
      type: number
    - jsonPath: .status.conditions[?(@.type=='Active')].reason
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Runs pilots that join an HTCondor pool, as Jobs in a LocalQueue.
        properties:
          spec:
            description: The pilots to run, and the pool that they join.
            properties:
              demand:
                default: {}
                description: >-
                  How the pool's idle jobs are counted, and how pilots are sized for them in the
                  mode `Demand`.
                properties:
                  constraint:
                    description: A ClassAd expression. Only the idle jobs for which it is true are counted.
                    maxLength: 4096
                    type: string
                  gpuResource:
                    description: The resource that stands for a GPU. The default is `nvidia.com/gpu`.
                    type: string
                  interval:
                    description: >-
                      The time between two queries of the pool. The default is `1m`, or `10m` with
                      `Backfill`.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                      rule: >-
                        self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
                  largest:
                    additionalProperties:
                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                      x-kubernetes-int-or-string: true
                    description: >-
                      The most that one pilot may request. The defaults are 64 `cpu`, `512Gi` of
                      `memory` and 8 GPUs.
                    type: object
                  startupTime:
                    description: >-
                      How long a running pilot may take to get a job. Until then it counts as meeting
                      demand. The default is `3m`.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                      rule: >-
                        self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
                type: object
              limits:
                default: {}
                description: How many pilots there may be, and for how long.
                properties:
                  idleTimeout:
                    description: A pilot exits after this long without a job. The default is `10m`.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                      rule: >-
                        self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
                  pilots:
                    description: >-
                      The most pilots in total. With 0, running pilots go on and no others start. The
                      default is 100.
                    format: uint32
                    maximum: 10000.0
                    minimum: 0.0
                    type: integer
                  waiting:
                    description: The most pilots of each size that wait in the queue at once. The default is 5.
                    format: uint32
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                type: object
              mode:
                default: Backfill
                description: When pilots are started.
                enum:
                - Backfill
                - Demand
                type: string
              pool:
                description: The pool that the pilots join.
                properties:
                  address:
                    description: >-
                      The pool's collector, as `HOST` or `HOST:PORT`, or several with commas between
                      them.
                    maxLength: 1024
                    minLength: 1
                    type: string
                  ccb:
                    description: |-
                      The connection broker through which schedds reach a pilot, written like `address`. The default is the collector,
                      and `""` means no broker. A pool that OSG's image knows has brokers of its own.
                    maxLength: 1024
                    type: string
                  tokenPath:
                    description: >-
                      The path at which the image expects the token. By default, the token is put
                      where HTCondor itself looks.
                    maxLength: 1024
                    type: string
                  tokenSecret:
                    description: The Secret with the pool's IDTOKEN, in the PilotPool's namespace.
                    properties:
                      key:
                        description: The key of the token in the Secret. The default is `token`.
                        maxLength: 253
                        minLength: 1
                        type: string
                      name:
                        description: The name of the Secret.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - address
                - tokenSecret
                type: object
              queueName:
                description: The LocalQueue of the pilots. Its ClusterQueue should be opportunistic.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              template:
                description: >-
                  A pilot's pod. Its first container runs HTCondor, and must request `cpu` and
                  `memory`.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
            required:
            - pool
            - queueName
            - template
            type: object
          status:
            description: How the pilots are doing.
            properties:
              claimed:
                default: 0
                description: How many running pilots had a job when the pool was last queried.
                format: uint32
                minimum: 0.0
                type: integer
              conditions:
                description: "`Active` says whether pilots are being started. `PoolReachable` says whether demand can be read."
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
              countedUntil:
                description: The time up to which `cpuHours` and `gpuHours` are counted.
                format: date-time
                type: string
              cpuHours:
                default: 0.0
                description: The CPU-hours for which the pool's jobs have claimed the pilots.
                format: double
                type: number
              demand:
                description: The pool's idle jobs, when the pool was last queried.
                properties:
                  idleJobs:
                    default: 0
                    description: How many jobs were idle.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  readAt:
                    default: "1970-01-01T00:00:00Z"
                    description: When the pool was queried.
                    format: date-time
                    type: string
                  shapes:
                    description: The sizes of pilot that most of the other idle jobs need.
                    items:
                      description: The idle jobs that need one size of pilot.
                      properties:
                        cpus:
                          default: 0
                          description: The pilot's CPUs.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        gpus:
                          default: 0
                          description: The pilot's GPUs.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        idleJobs:
                          default: 0
                          description: How many idle jobs need this size.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        memoryMiB:
                          default: 0
                          description: The pilot's memory, in MiB.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        pilots:
                          default: 0
                          description: How many such pilots would run all those jobs at once.
                          format: uint32
                          minimum: 0.0
                          type: integer
                      type: object
                    type: array
                  tooLarge:
                    default: 0
                    description: How many idle jobs request more than `spec.demand.largest`.
                    format: uint32
                    minimum: 0.0
                    type: integer
                type: object
              failures:
                description: The pilots that have failed since the last healthy pilot, if any have.
                properties:
                  count:
                    default: 0
                    description: How many pilots have failed in a row.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  lastAt:
                    default: "1970-01-01T00:00:00Z"
                    description: When the latest failure was counted.
                    format: date-time
                    type: string
                  message:
                    default: ""
                    description: How the latest pilot failed.
                    type: string
                type: object
              gpuHours:
                default: 0.0
                description: The GPU-hours for which the pool's jobs have claimed the pilots.
                format: double
                type: number
              running:
                default: 0
                description: How many pilots have a running pod.
                format: uint32
                minimum: 0.0
                type: integer
              waiting:
                default: 0
                description: How many pilots wait in the queue, or for their pod to start.
                format: uint32
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: PilotPool
        type: object
    served: true
    storage: true
    subresources:
      status: {}
