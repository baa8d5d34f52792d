# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: managerleases.roadstead.dev
spec:
  group: roadstead.dev
  names:
    kind: ManagerLease
    plural: managerleases
    singular: managerlease
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.renewTime
      name: Renewed
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Kept on a worker by a manager whose jobs are fenced. If it lapses, the worker
          stops those jobs.
        properties:
          spec:
            default: {}
            description: The manager's latest renewal. All times are by the worker's clock.
            properties:
              renewTime:
                description: >-
                  The latest `status.time` that the manager has seen. Each fenced job may run for
                  its own timeout from this time.
                format: date-time
                type: string
              renewals:
                default: 0
                description: How often the manager has renewed the lease.
                format: int64
                type: integer
            type: object
          status:
            description: The worker's answer.
            properties:
              renewals:
                description: The `spec.renewals` of that renewal.
                format: int64
                type: integer
              time:
                description: When the worker's controller saw the latest renewal.
                format: date-time
                type: string
            type: object
        title: ManagerLease
        type: object
    served: true
    storage: true
    subresources:
      status: {}
