# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: multikueueconfigs.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: MultiKueueConfig
    plural: multikueueconfigs
    shortNames:
    - mkconf
    singular: multikueueconfig
  scope: Cluster
  versions:
  - name: v1beta2
    schema:
      openAPIV3Schema:
        description: "A fleet: the worker clusters to which an AdmissionCheck sends workloads."
        properties:
          spec:
            description: The members of the fleet.
            properties:
              clusters:
                description: >-
                  The names of the MultiKueueClusters. Of two workers with the same score, the
                  earlier is tried first.
                items:
                  maxLength: 256
                  minLength: 1
                  type: string
                maxItems: 20
                minItems: 1
                type: array
              quotaManagement:
                description: |-
                  `Automated` keeps the nominal quotas of the fleet's ClusterQueues at the sum of their workers'.
                  `Manual`, or unset, leaves them as written.
                enum:
                - Manual
                - Automated
                type: string
            required:
            - clusters
            type: object
        required:
        - spec
        title: MultiKueueConfig
        type: object
    served: true
    storage: true
  - deprecated: true
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: "A fleet: the worker clusters to which an AdmissionCheck sends workloads."
        properties:
          spec:
            description: The members of the fleet.
            properties:
              clusters:
                description: >-
                  The names of the MultiKueueClusters. Of two workers with the same score, the
                  earlier is tried first.
                items:
                  maxLength: 256
                  minLength: 1
                  type: string
                maxItems: 20
                minItems: 1
                type: array
              quotaManagement:
                description: |-
                  `Automated` keeps the nominal quotas of the fleet's ClusterQueues at the sum of their workers'.
                  `Manual`, or unset, leaves them as written.
                enum:
                - Manual
                - Automated
                type: string
            required:
            - clusters
            type: object
        required:
        - spec
        title: MultiKueueConfig
        type: object
    served: true
    storage: false
