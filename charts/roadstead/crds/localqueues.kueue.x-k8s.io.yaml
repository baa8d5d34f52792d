# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: localqueues.kueue.x-k8s.io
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
    kind: LocalQueue
    plural: localqueues
    shortNames:
    - queue
    - queues
    - lq
    singular: localqueue
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterQueue
      name: ClusterQueue
      type: string
    - jsonPath: .status.pendingWorkloads
      name: Pending Workloads
      type: integer
    - jsonPath: .status.admittedWorkloads
      name: Admitted Workloads
      type: integer
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Active
      priority: 1
      type: string
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          A namespace's queue into a ClusterQueue. Jobs name it in the label
          kueue.x-k8s.io/queue-name.
        properties:
          spec:
            default: {}
            description: Where the queue's jobs go.
            properties:
              clusterQueue:
                description: >-
                  The ClusterQueue whose quota this queue's jobs use. This field cannot be
                  changed.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                x-kubernetes-validations:
                - message: "cannot be changed: delete the object and create it again"
                  rule: self == oldSelf
              fairSharing:
                description: >-
                  This queue's weight among the LocalQueues of its ClusterQueue, under admission
                  fair sharing.
                properties:
                  weight:
                    default: 1
                    description: >-
                      The weight by which idle quota is shared, relative to the weights of its
                      siblings. The default is 1.
                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                    x-kubernetes-int-or-string: true
                type: object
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
            description: The queue's pending workloads, and the quota that its other workloads use.
            properties:
              admittedWorkloads:
                default: 0
                description: How many workloads are admitted and not finished.
                format: int32
                type: integer
              conditions:
                description: "`Active` says whether the queue's workloads can be admitted, and if not, why."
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
                description: The queue's recent usage, under admission fair sharing.
                properties:
                  admissionFairSharingStatus:
                    description: The queue's recent usage, which decays with time.
                    properties:
                      consumedResources:
                        additionalProperties:
                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                          x-kubernetes-int-or-string: true
                        description: A moving average of the quota that the queue's workloads have used.
                        type: object
                      lastUpdate:
                        description: When the average was last updated.
                        format: date-time
                        type: string
                    required:
                    - consumedResources
                    - lastUpdate
                    type: object
                  weightedShare:
                    description: Always 0. The order of LocalQueues follows from `admissionFairSharingStatus`.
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
        title: LocalQueue
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterQueue
      name: ClusterQueue
      type: string
    - jsonPath: .status.pendingWorkloads
      name: Pending Workloads
      type: integer
    - jsonPath: .status.admittedWorkloads
      name: Admitted Workloads
      type: integer
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Active
      priority: 1
      type: string
    deprecated: true
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          A namespace's queue into a ClusterQueue. Jobs name it in the label
          kueue.x-k8s.io/queue-name.
        properties:
          spec:
            default: {}
            description: Where the queue's jobs go.
            properties:
              clusterQueue:
                description: >-
                  The ClusterQueue whose quota this queue's jobs use. This field cannot be
                  changed.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                x-kubernetes-validations:
                - message: "cannot be changed: delete the object and create it again"
                  rule: self == oldSelf
              fairSharing:
                description: >-
                  This queue's weight among the LocalQueues of its ClusterQueue, under admission
                  fair sharing.
                properties:
                  weight:
                    default: 1
                    description: >-
                      The weight by which idle quota is shared, relative to the weights of its
                      siblings. The default is 1.
                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                    x-kubernetes-int-or-string: true
                type: object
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
            description: The queue's pending workloads, and the quota that its other workloads use.
            properties:
              admittedWorkloads:
                default: 0
                description: How many workloads are admitted and not finished.
                format: int32
                type: integer
              conditions:
                description: "`Active` says whether the queue's workloads can be admitted, and if not, why."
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
                description: The queue's recent usage, under admission fair sharing.
                properties:
                  admissionFairSharingStatus:
                    description: The queue's recent usage, which decays with time.
                    properties:
                      consumedResources:
                        additionalProperties:
                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                          x-kubernetes-int-or-string: true
                        description: A moving average of the quota that the queue's workloads have used.
                        type: object
                      lastUpdate:
                        description: When the average was last updated.
                        format: date-time
                        type: string
                    required:
                    - consumedResources
                    - lastUpdate
                    type: object
                  weightedShare:
                    description: Always 0. The order of LocalQueues follows from `admissionFairSharingStatus`.
                    format: int64
                    type: integer
                required:
                - weightedShare
                type: object
              flavorUsage:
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
        title: LocalQueue
        type: object
    served: true
    storage: false
    subresources:
      status: {}
