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
          The settings of an AdmissionCheck that asks an autoscaler for a job's nodes
          before it starts.
        properties:
          spec:
            description: What the autoscaler is asked for.
            properties:
              managedResources:
                description: >-
                  Nodes are requested only for the pod sets that use one of these resources. If
                  none is listed, they are for all.
                items:
                  type: string
                maxItems: 100
                type: array
                x-kubernetes-list-type: set
              parameters:
                additionalProperties:
                  type: string
                description: |-
                  Parameters of the provisioning class. A job's annotations that start with `provreq.kueue.x-k8s.io/` override
                  them.
                maxProperties: 100
                type: object
              podSetMergePolicy:
                description: >-
                  What pod sets must have in common to be merged into one in a request. If this
                  is unset, none are merged.
                enum:
                - IdenticalPodTemplates
                - IdenticalWorkloadSchedulingRequirements
                type: string
              podSetUpdates:
                description: What is added to the pods from the autoscaler's answer.
                properties:
                  nodeSelector:
                    description: Entries that are added to the pods' node selector.
                    items:
                      description: A label of the provisioned nodes.
                      properties:
                        key:
                          description: The key of the label.
                          type: string
                        valueFromProvisioningClassDetail:
                          description: |-
                            The entry of the request's `status.provisioningClassDetails` that has the label's value. If the request has no
                            such entry, the label is not added.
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
                description: |-
                  What happens when a request fails, or its booking expires: the job releases its quota, and queues again after a
                  pause that doubles each time.
                properties:
                  backoffBaseSeconds:
                    default: 60
                    description: The first pause, in seconds.
                    format: int32
                    minimum: 0.0
                    type: integer
                  backoffLimitCount:
                    default: 3
                    description: How many times a request is retried before the job is deactivated.
                    format: int32
                    minimum: 0.0
                    type: integer
                  backoffMaxSeconds:
                    default: 1800
                    description: The longest pause, in seconds.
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
          The settings of an AdmissionCheck that asks an autoscaler for a job's nodes
          before it starts.
        properties:
          spec:
            description: What the autoscaler is asked for.
            properties:
              managedResources:
                description: >-
                  Nodes are requested only for the pod sets that use one of these resources. If
                  none is listed, they are for all.
                items:
                  type: string
                maxItems: 100
                type: array
                x-kubernetes-list-type: set
              parameters:
                additionalProperties:
                  type: string
                description: |-
                  Parameters of the provisioning class. A job's annotations that start with `provreq.kueue.x-k8s.io/` override
                  them.
                maxProperties: 100
                type: object
              podSetMergePolicy:
                description: >-
                  What pod sets must have in common to be merged into one in a request. If this
                  is unset, none are merged.
                enum:
                - IdenticalPodTemplates
                - IdenticalWorkloadSchedulingRequirements
                type: string
              podSetUpdates:
                description: What is added to the pods from the autoscaler's answer.
                properties:
                  nodeSelector:
                    description: Entries that are added to the pods' node selector.
                    items:
                      description: A label of the provisioned nodes.
                      properties:
                        key:
                          description: The key of the label.
                          type: string
                        valueFromProvisioningClassDetail:
                          description: |-
                            The entry of the request's `status.provisioningClassDetails` that has the label's value. If the request has no
                            such entry, the label is not added.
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
                description: |-
                  What happens when a request fails, or its booking expires: the job releases its quota, and queues again after a
                  pause that doubles each time.
                properties:
                  backoffBaseSeconds:
                    default: 60
                    description: The first pause, in seconds.
                    format: int32
                    minimum: 0.0
                    type: integer
                  backoffLimitCount:
                    default: 3
                    description: How many times a request is retried before the job is deactivated.
                    format: int32
                    minimum: 0.0
                    type: integer
                  backoffMaxSeconds:
                    default: 1800
                    description: The longest pause, in seconds.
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
