# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloadpriorityclasses.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: WorkloadPriorityClass
    plural: workloadpriorityclasses
    shortNames:
    - wpc
    singular: workloadpriorityclass
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .value
      name: Value
      type: integer
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          A priority in the queue that leaves pod priority alone. Jobs name it in the
          label kueue.x-k8s.io/priority-class; those that name none get the class called
          default, if it exists.
        properties:
          description:
            description: A note for users on when to choose this class.
            maxLength: 2048
            type: string
          value:
            description: The priority. A workload with a higher value goes first.
            format: int32
            type: integer
        required:
        - value
        title: WorkloadPriorityClass
        type: object
    served: true
    storage: true
  - additionalPrinterColumns:
    - jsonPath: .value
      name: Value
      type: integer
    deprecated: true
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          A priority in the queue that leaves pod priority alone. Jobs name it in the
          label kueue.x-k8s.io/priority-class; those that name none get the class called
          default, if it exists.
        properties:
          description:
            description: A note for users on when to choose this class.
            maxLength: 2048
            type: string
          value:
            description: The priority. A workload with a higher value goes first.
            format: int32
            type: integer
        required:
        - value
        title: WorkloadPriorityClass
        type: object
    served: true
    storage: false
