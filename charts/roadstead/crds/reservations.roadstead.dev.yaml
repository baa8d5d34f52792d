# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.roadstead.dev
spec:
  group: roadstead.dev
  names:
    kind: Reservation
    plural: reservations
    singular: reservation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterQueue
      name: ClusterQueue
      type: string
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .status.start
      name: Start
      type: string
    - jsonPath: .status.end
      name: End
      type: string
    - jsonPath: .status.conditions[?(@.type=='Active')].reason
      name: State
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Quota that is kept for some jobs during a window of time, or a worker's
          maintenance window.
        properties:
          spec:
            description: What is kept, when, and for whom.
            properties:
              cluster:
                description: >-
                  The worker cluster on which capacity is kept too, and on which the
                  reservation's jobs run.
                type: string
              clusterQueue:
                description: The ClusterQueue whose quota is kept. Set this or `cohort`.
                type: string
              cohort:
                description: >-
                  The cohort whose quota is kept. The jobs of any ClusterQueue under it can use
                  the reservation.
                type: string
              duration:
                description: How long each window lasts, such as `2h`.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write it in hours, minutes and seconds, such as 90s, 15m or 1h30m
                  rule: >-
                    self.matches(r'^(0|[0-9]{1,6}(\.[0-9]{1,6})?h|([0-9]{1,6}h)?[0-9]{1,6}(\.[0-9]{1,6})?m|([0-9]{1,6}h)?([0-9]{1,6}m)?[0-9]{1,6}(\.[0-9]{1,6})?s)$')
              flavor:
                description: >-
                  The flavor in which the quota is kept. By default it is the first that has
                  enough.
                type: string
              maintenance:
                description: If true, all of `cluster` is kept empty, and no job may use the reservation.
                type: boolean
              namespaces:
                description: >-
                  The namespaces whose jobs may use the reservation. With neither `namespaces`
                  nor `users`, every job may.
                items:
                  type: string
                maxItems: 1000
                type: array
              repeat:
                description: Repeats the window `Daily`, `Weekly` or `Monthly`, at the same local time.
                enum:
                - Daily
                - Weekly
                - Monthly
                type: string
              resources:
                additionalProperties:
                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                  x-kubernetes-int-or-string: true
                description: What is kept. The reservation's jobs together get no more than this.
                type: object
              start:
                description: When the first window begins, such as `2027-01-14T13:00:00Z`.
                format: date-time
                type: string
              timeZone:
                description: The time zone of that local time, such as `Europe/Zurich`. The default is UTC.
                type: string
              until:
                description: No window begins after this time.
                format: date-time
                type: string
              users:
                description: The users who may use the reservation, in any namespace.
                items:
                  type: string
                maxItems: 10000
                type: array
            required:
            - duration
            - start
            type: object
          status:
            description: The present or the next window.
            properties:
              conditions:
                description: |-
                  `Active` says whether the reservation has a window, `Overlaps` names other reservations at the same time, and
                  `Free` says during a window whether other jobs are out of the way.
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
              end:
                description: When that window ends.
                format: date-time
                type: string
              quota:
                description: The quota that is kept.
                items:
                  properties:
                    amount:
                      description: How much is kept.
                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                      x-kubernetes-int-or-string: true
                    flavor:
                      description: The name of the ResourceFlavor.
                      type: string
                    resource:
                      description: The name of the resource.
                      type: string
                  required:
                  - amount
                  - flavor
                  - resource
                  type: object
                type: array
              start:
                description: When the present or the next window begins.
                format: date-time
                type: string
              used:
                additionalProperties:
                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                  x-kubernetes-int-or-string: true
                description: What the reservation's jobs use now.
                type: object
            type: object
        required:
        - spec
        title: Reservation
        type: object
    served: true
    storage: true
    subresources:
      status: {}
