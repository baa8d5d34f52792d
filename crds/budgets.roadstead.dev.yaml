# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: budgets.roadstead.dev
spec:
  group: roadstead.dev
  names:
    kind: Budget
    plural: budgets
    singular: budget
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.period
      name: Period
      type: string
    - jsonPath: .spec.hours
      name: Hours
      type: string
    - jsonPath: .status.conditions[?(@.type=='Spent')].status
      name: Spent
      type: string
    - jsonPath: .status.conditions[?(@.type=='Active')].reason
      name: State
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The hours for which a queue, a cohort or a user may use resources in a period.
        properties:
          spec:
            description: Whose jobs are charged, for which period, and how many hours they have.
            properties:
              flavorWeights:
                additionalProperties:
                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                  x-kubernetes-int-or-string: true
                description: >-
                  What an hour in a flavor costs, from 0 to 1000. A flavor that is not listed
                  costs 1.
                type: object
              from:
                description: >-
                  The start of a grant, which is a budget that is never renewed. Set `from` and
                  `until` instead of `period`.
                format: date-time
                type: string
              hours:
                additionalProperties:
                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                  x-kubernetes-int-or-string: true
                description: The hours of each resource. Two GPUs for three hours cost 6.
                type: object
              period:
                description: >-
                  The budget is renewed each `Day`, `Week`, `Month`, `Quarter` or `Year`. A week
                  begins on Monday.
                enum:
                - Day
                - Week
                - Month
                - Quarter
                - Year
                type: string
              subject:
                description: Whose jobs are charged. Set exactly one field.
                properties:
                  clusterQueue:
                    description: The name of a ClusterQueue.
                    type: string
                  cohort:
                    description: The name of a cohort. All the ClusterQueues under it share the budget.
                    type: string
                  localQueue:
                    description: A LocalQueue, written `namespace/name`.
                    type: string
                  user:
                    description: |-
                      The name of a user, in all queues. With `"*"`, each user has the whole budget, unless a budget for that user
                      lists one of the same resources.
                    type: string
                type: object
              timeZone:
                description: >-
                  The time zone in which a period begins at midnight, such as `Europe/Zurich`.
                  The default is UTC.
                type: string
              until:
                description: >-
                  The end of a grant. Afterwards it counts as spent, unless the same subject has
                  another budget.
                format: date-time
                type: string
              whenSpent:
                default: Hold
                description: |-
                  What happens to a job that the budget does not cover. With `Hold`, the default, it waits. With `Opportunistic`
                  it runs on idle capacity only. `Drain` is as `Hold`, and also stops running jobs once nothing is left.
                enum:
                - Hold
                - Opportunistic
                - Drain
                type: string
            required:
            - hours
            - subject
            type: object
          status:
            description: What has been spent in the present period.
            properties:
              conditions:
                description: "`Active` says whether the budget applies, and `Spent` whether it has run out."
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
                description: The figures include all usage up to this time.
                format: date-time
                type: string
              left:
                additionalProperties:
                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                  x-kubernetes-int-or-string: true
                description: The hours that are left. This is not set if each user has the whole budget.
                type: object
              periodEnd:
                description: When the present period ends.
                format: date-time
                type: string
              periodStart:
                description: When the present period began.
                format: date-time
                type: string
              runsOutAt:
                description: >-
                  When the first resource will run out at the present rate, if that is within the
                  period.
                format: date-time
                type: string
              spent:
                additionalProperties:
                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                  x-kubernetes-int-or-string: true
                description: >-
                  The hours that have been spent. If each user has the whole budget, this is the
                  sum of all users.
                type: object
              spentByUser:
                additionalProperties:
                  additionalProperties:
                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                    x-kubernetes-int-or-string: true
                  type: object
                description: >-
                  If each user has the whole budget, the hours that each has spent, by resource
                  and then by user.
                type: object
                x-kubernetes-map-type: atomic
            type: object
        required:
        - spec
        title: Budget
        type: object
    served: true
    storage: true
    subresources:
      status: {}
