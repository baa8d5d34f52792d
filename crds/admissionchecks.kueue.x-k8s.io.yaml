# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: admissionchecks.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: AdmissionCheck
    plural: admissionchecks
    shortNames:
    - ac
    singular: admissioncheck
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Active
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: A step that a workload must pass between reserving quota and starting.
        properties:
          spec:
            description: The controller that performs the check, and its settings.
            properties:
              controllerName:
                description: |-
                  The controller that performs this check. `kueue.x-k8s.io/multikueue` sends workloads to worker clusters, and
                  `kueue.x-k8s.io/provisioning-request` asks an autoscaler for nodes. This field cannot be changed.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: "cannot be changed: delete the object and create it again"
                  rule: self == oldSelf
              parameters:
                description: |-
                  The object with the controller's settings: a MultiKueueConfig or a ProvisioningRequestConfig, for those built
                  in.
                properties:
                  apiGroup:
                    description: The object's API group.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kind:
                    description: The object's kind.
                    maxLength: 63
                    minLength: 1
                    type: string
                  name:
                    description: The name of the object, which is cluster-scoped.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - apiGroup
                - kind
                - name
                type: object
            required:
            - controllerName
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
        required:
        - spec
        title: AdmissionCheck
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Active
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    deprecated: true
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A step that a workload must pass between reserving quota and starting.
        properties:
          spec:
            description: The controller that performs the check, and its settings.
            properties:
              controllerName:
                description: |-
                  The controller that performs this check. `kueue.x-k8s.io/multikueue` sends workloads to worker clusters, and
                  `kueue.x-k8s.io/provisioning-request` asks an autoscaler for nodes. This field cannot be changed.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: "cannot be changed: delete the object and create it again"
                  rule: self == oldSelf
              parameters:
                description: |-
                  The object with the controller's settings: a MultiKueueConfig or a ProvisioningRequestConfig, for those built
                  in.
                properties:
                  apiGroup:
                    description: The object's API group.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kind:
                    description: The object's kind.
                    maxLength: 63
                    minLength: 1
                    type: string
                  name:
                    description: The name of the object, which is cluster-scoped.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - apiGroup
                - kind
                - name
                type: object
              retryDelayMinutes:
                description: This field is no longer used.
                type: integer
            required:
            - controllerName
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
        required:
        - spec
        title: AdmissionCheck
        type: object
    served: true
    storage: false
    subresources:
      status: {}
