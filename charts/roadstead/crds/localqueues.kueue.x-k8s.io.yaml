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
          A namespace's way into a ClusterQueue. Jobs name it in the label
          kueue.x-k8s.io/queue-name.
        properties:
          spec:
            default: {}
            description: Where the queue's jobs go.
            properties:
              clusterQueue:
                description: The ClusterQueue whose quota this queue's jobs use. It cannot be changed.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                x-kubernetes-validations:
                - message: "cannot be changed: delete the object and create it again"
                  rule: self == oldSelf
              fairSharing:
                description: This queue's standing among the LocalQueues of its ClusterQueue.
                properties:
                  weight:
                    default: 1
                    description: The size of this claim on spare quota, relative to its siblings'. Unset is 1.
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
            description: What waits in the queue, and what quota its workloads hold.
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
              fairSharing:
                description: The queue's standing, when LocalQueues take turns by usage.
                properties:
                  admissionFairSharingStatus:
                    description: Its recent usage.
                    properties:
                      consumedResources:
                        additionalProperties:
                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                          x-kubernetes-int-or-string: true
                        description: A moving average of what the queue's workloads have held.
                        type: object
                      lastUpdate:
                        description: When that average was last taken.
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
                description: The quota held by reserving workloads.
                items:
                  description: The quota held in one flavor.
                  properties:
                    name:
                      description: The ResourceFlavor.
                      type: string
                    resources:
                      description: What is held of each resource.
                      items:
                        description: The quota held of one resource.
                        properties:
                          borrowed:
                            description: How much of that is borrowed from the cohort. Only a ClusterQueue reports it.
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                          name:
                            description: The resource.
                            type: string
                          total:
                            default: "0"
                            description: How much is held, with what is borrowed.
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
                description: The quota held by admitted workloads.
                items:
                  description: The quota held in one flavor.
                  properties:
                    name:
                      description: The ResourceFlavor.
                      type: string
                    resources:
                      description: What is held of each resource.
                      items:
                        description: The quota held of one resource.
                        properties:
                          borrowed:
                            description: How much of that is borrowed from the cohort. Only a ClusterQueue reports it.
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                          name:
                            description: The resource.
                            type: string
                          total:
                            default: "0"
                            description: How much is held, with what is borrowed.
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
                description: How many workloads hold quota, admitted or still being checked.
                format: int32
                type: integer
              summary:
                description: How it stands, for people.
                properties:
                  fairShare:
                    description: What its share of its cohort means, when fair sharing is on.
                    type: string
                  quota:
                    description: >-
                      For each resource and flavor, what is in use of the quota, and what is borrowed
                      or lent.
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
          A namespace's way into a ClusterQueue. Jobs name it in the label
          kueue.x-k8s.io/queue-name.
        properties:
          spec:
            default: {}
            description: Where the queue's jobs go.
            properties:
              clusterQueue:
                description: The ClusterQueue whose quota this queue's jobs use. It cannot be changed.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                x-kubernetes-validations:
                - message: "cannot be changed: delete the object and create it again"
                  rule: self == oldSelf
              fairSharing:
                description: This queue's standing among the LocalQueues of its ClusterQueue.
                properties:
                  weight:
                    default: 1
                    description: The size of this claim on spare quota, relative to its siblings'. Unset is 1.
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
            description: What waits in the queue, and what quota its workloads hold.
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
              fairSharing:
                description: The queue's standing, when LocalQueues take turns by usage.
                properties:
                  admissionFairSharingStatus:
                    description: Its recent usage.
                    properties:
                      consumedResources:
                        additionalProperties:
                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                          x-kubernetes-int-or-string: true
                        description: A moving average of what the queue's workloads have held.
                        type: object
                      lastUpdate:
                        description: When that average was last taken.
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
                description: The quota held by admitted workloads.
                items:
                  description: The quota held in one flavor.
                  properties:
                    name:
                      description: The ResourceFlavor.
                      type: string
                    resources:
                      description: What is held of each resource.
                      items:
                        description: The quota held of one resource.
                        properties:
                          borrowed:
                            description: How much of that is borrowed from the cohort. Only a ClusterQueue reports it.
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                          name:
                            description: The resource.
                            type: string
                          total:
                            default: "0"
                            description: How much is held, with what is borrowed.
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
                description: The quota held by reserving workloads.
                items:
                  description: The quota held in one flavor.
                  properties:
                    name:
                      description: The ResourceFlavor.
                      type: string
                    resources:
                      description: What is held of each resource.
                      items:
                        description: The quota held of one resource.
                        properties:
                          borrowed:
                            description: How much of that is borrowed from the cohort. Only a ClusterQueue reports it.
                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                            x-kubernetes-int-or-string: true
                          name:
                            description: The resource.
                            type: string
                          total:
                            default: "0"
                            description: How much is held, with what is borrowed.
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
                description: How many workloads hold quota, admitted or still being checked.
                format: int32
                type: integer
              summary:
                description: How it stands, for people.
                properties:
                  fairShare:
                    description: What its share of its cohort means, when fair sharing is on.
                    type: string
                  quota:
                    description: >-
                      For each resource and flavor, what is in use of the quota, and what is borrowed
                      or lent.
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
