apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rayjobs.ray.io
spec:
  group: ray.io
  names: {kind: RayJob, plural: rayjobs, singular: rayjob}
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Job Status, type: string, jsonPath: .status.jobStatus}
    - {name: Deployment Status, type: string, jsonPath: .status.jobDeploymentStatus}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: The sandbox's stand-in for a RayJob. It takes any fields, and no Ray runs.
        type: object
        x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rayclusters.ray.io
spec:
  group: ray.io
  names: {kind: RayCluster, plural: rayclusters, singular: raycluster}
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Desired Workers, type: integer, jsonPath: .status.desiredWorkerReplicas}
    - {name: Ready Workers, type: integer, jsonPath: .status.readyWorkerReplicas}
    - {name: Status, type: string, jsonPath: .status.state}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: The sandbox's stand-in for a RayCluster. It takes any fields, and no Ray runs.
        type: object
        x-kubernetes-preserve-unknown-fields: true
