# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: multikueueclusters.kueue.x-k8s.io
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
    kind: MultiKueueCluster
    plural: multikueueclusters
    shortNames:
    - mkc
    singular: multikueuecluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Connected
      type: string
    - jsonPath: .status.conditions[?(@.type=='Cordoned')].reason
      name: Cordon
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: A worker cluster, to which this cluster can send jobs.
        properties:
          spec:
            description: How to reach the worker.
            properties:
              clusterSource:
                description: >-
                  Where the worker's address and credentials come from. Set exactly one of the
                  fields.
                properties:
                  clusterProfileRef:
                    description: A ClusterProfile of the cluster inventory API.
                    properties:
                      name:
                        description: The name of the ClusterProfile, which is in the controller's namespace.
                        maxLength: 256
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  kubeConfig:
                    description: >-
                      A kubeconfig. It may run a program or refer to a file only if the controller's
                      flags allow that.
                    properties:
                      location:
                        description: The name of the Secret, or the path of the file.
                        maxLength: 256
                        minLength: 1
                        type: string
                      locationType:
                        default: Secret
                        description: |-
                          `Secret` is a Secret in the controller's namespace, with the key `kubeconfig`. `Path` is a file under
                          /etc/multikueue/kubeconfigs, where the controller runs.
                        enum:
                        - Secret
                        - Path
                        type: string
                    required:
                    - location
                    type: object
                type: object
            required:
            - clusterSource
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
        title: MultiKueueCluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Connected
      type: string
    - jsonPath: .status.conditions[?(@.type=='Cordoned')].reason
      name: Cordon
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    deprecated: true
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A worker cluster, to which this cluster can send jobs.
        properties:
          spec:
            description: How to reach the worker.
            properties:
              clusterProfileRef:
                description: A ClusterProfile of the cluster inventory API.
                properties:
                  name:
                    description: The name of the ClusterProfile, which is in the controller's namespace.
                    maxLength: 256
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              kubeConfig:
                description: >-
                  A kubeconfig. It may run a program or refer to a file only if the controller's
                  flags allow that.
                properties:
                  location:
                    description: The name of the Secret, or the path of the file.
                    maxLength: 256
                    minLength: 1
                    type: string
                  locationType:
                    default: Secret
                    description: |-
                      `Secret` is a Secret in the controller's namespace, with the key `kubeconfig`. `Path` is a file under
                      /etc/multikueue/kubeconfigs, where the controller runs.
                    enum:
                    - Secret
                    - Path
                    type: string
                required:
                - location
                type: object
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
        title: MultiKueueCluster
        type: object
    served: true
    storage: false
    subresources:
      status: {}
