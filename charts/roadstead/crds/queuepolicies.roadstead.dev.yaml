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
              reuseQuotaBetweenStages:
                description: |-
                  If true, a JobSet or a TrainJob whose stages run one after another is charged for the most that can run at once,
                  and not for the sum of its stages.
                type: boolean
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
