# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: userusagerecords.roadstead.dev
spec:
  group: roadstead.dev
  names:
    kind: UserUsageRecord
    plural: userusagerecords
    singular: userusagerecord
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterQueue
      name: ClusterQueue
      type: string
    - jsonPath: .spec.user
      name: User
      type: string
    - jsonPath: .spec.countedUntil
      name: Counted
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One user's part of a UsageRecord. The controller writes and expires it.
        properties:
          spec:
            default: {}
            description: The totals of one user in one ClusterQueue for one month.
            properties:
              clusterQueue:
                default: ""
                description: The name of the ClusterQueue, which may have been deleted since.
                type: string
              countedUntil:
                default: "1970-01-01T00:00:00Z"
                description: The totals include all usage up to this time.
                format: date-time
                type: string
              days:
                default: []
                description: One entry for each day and cluster on which anything was used.
                items:
                  description: What was used on one cluster in one day.
                  properties:
                    cluster:
                      description: The worker cluster. It is unset for jobs that ran in this cluster.
                      type: string
                    date:
                      description: The day in UTC.
                      format: date
                      type: string
                    resourceSeconds:
                      additionalProperties:
                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                        x-kubernetes-int-or-string: true
                      description: >-
                        For `cpu` and each extended resource, the amount that admitted jobs were
                        charged, times the seconds they had it.
                      type: object
                  required:
                  - date
                  - resourceSeconds
                  type: object
                type: array
              user:
                description: The name of the user.
                type: string
            type: object
        title: UserUsageRecord
        type: object
    served: true
    storage: true
