# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: provisioningrequestconfigs.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: ProvisioningRequestConfig
    plural: provisioningrequestconfigs
    shortNames:
    - prc
    singular: provisioningrequestconfig
  scope: Cluster
  versions:
  - name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          The settings of an AdmissionCheck that has an autoscaler make a job's nodes
          before it starts.
        properties:
          spec:
            description: What the autoscaler is asked for.
            properties:
              managedResources:
                description: >-
                  Only the pod sets that ask for one of these need nodes made. With none listed,
                  all do.
                items:
                  type: string
                maxItems: 100
                type: array
                x-kubernetes-list-type: set
              parameters:
                additionalProperties:
                  type: string
                description: >-
                  Settings of that class. A job's annotations that start with
                  `provreq.kueue.x-k8s.io/` go over them.
                maxProperties: 100
                type: object
              podSetMergePolicy:
                description: Which pod sets are asked for as one. Unset is none.
                enum:
                - IdenticalPodTemplates
                - IdenticalWorkloadSchedulingRequirements
                type: string
              podSetUpdates:
                description: What is added to the pods from the autoscaler's answer.
                properties:
                  nodeSelector:
                    description: Entries for their node selector.
                    items:
                      description: A label of the nodes that were made.
                      properties:
                        key:
                          description: The label.
                          type: string
                        valueFromProvisioningClassDetail:
                          description: |-
                            The entry of the request's `status.provisioningClassDetails` that has its value. Without that entry,
                            nothing is added.
                          minLength: 1
                          type: string
                      required:
                      - key
                      - valueFromProvisioningClassDetail
                      type: object
                    maxItems: 8
                    type: array
                type: object
              provisioningClassName:
                description: >-
                  How the autoscaler is to provide the nodes, such as
                  `best-effort-atomic-scale-up.autoscaling.x-k8s.io`.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              retryStrategy:
                default:
                  backoffBaseSeconds: 60
                  backoffLimitCount: 3
                  backoffMaxSeconds: 1800
                description: What happens when a request fails, or its booking expires.
                properties:
                  backoffBaseSeconds:
                    default: 60
                    description: The first pause.
                    format: int32
                    minimum: 0.0
                    type: integer
                  backoffLimitCount:
                    default: 3
                    description: How many more requests are made before the job is deactivated.
                    format: int32
                    minimum: 0.0
                    type: integer
                  backoffMaxSeconds:
                    default: 1800
                    description: The longest pause.
                    format: int32
                    minimum: 0.0
                    type: integer
                type: object
            required:
            - provisioningClassName
            type: object
        required:
        - spec
        title: ProvisioningRequestConfig
        type: object
    served: true
    storage: true
  - deprecated: true
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          The settings of an AdmissionCheck that has an autoscaler make a job's nodes
          before it starts.
        properties:
          spec:
            description: What the autoscaler is asked for.
            properties:
              managedResources:
                description: >-
                  Only the pod sets that ask for one of these need nodes made. With none listed,
                  all do.
                items:
                  type: string
                maxItems: 100
                type: array
                x-kubernetes-list-type: set
              parameters:
                additionalProperties:
                  type: string
                description: >-
                  Settings of that class. A job's annotations that start with
                  `provreq.kueue.x-k8s.io/` go over them.
                maxProperties: 100
                type: object
              podSetMergePolicy:
                description: Which pod sets are asked for as one. Unset is none.
                enum:
                - IdenticalPodTemplates
                - IdenticalWorkloadSchedulingRequirements
                type: string
              podSetUpdates:
                description: What is added to the pods from the autoscaler's answer.
                properties:
                  nodeSelector:
                    description: Entries for their node selector.
                    items:
                      description: A label of the nodes that were made.
                      properties:
                        key:
                          description: The label.
                          type: string
                        valueFromProvisioningClassDetail:
                          description: |-
                            The entry of the request's `status.provisioningClassDetails` that has its value. Without that entry,
                            nothing is added.
                          minLength: 1
                          type: string
                      required:
                      - key
                      - valueFromProvisioningClassDetail
                      type: object
                    maxItems: 8
                    type: array
                type: object
              provisioningClassName:
                description: >-
                  How the autoscaler is to provide the nodes, such as
                  `best-effort-atomic-scale-up.autoscaling.x-k8s.io`.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              retryStrategy:
                default:
                  backoffBaseSeconds: 60
                  backoffLimitCount: 3
                  backoffMaxSeconds: 1800
                description: What happens when a request fails, or its booking expires.
                properties:
                  backoffBaseSeconds:
                    default: 60
                    description: The first pause.
                    format: int32
                    minimum: 0.0
                    type: integer
                  backoffLimitCount:
                    default: 3
                    description: How many more requests are made before the job is deactivated.
                    format: int32
                    minimum: 0.0
                    type: integer
                  backoffMaxSeconds:
                    default: 1800
                    description: The longest pause.
                    format: int32
                    minimum: 0.0
                    type: integer
                type: object
            required:
            - provisioningClassName
            type: object
        required:
        - spec
        title: ProvisioningRequestConfig
        type: object
    served: true
    storage: false
