apiVersion: roadstead.dev/v1alpha1
kind: Scenario
metadata: {name: cloud-burst}
spec:
  description: >-
    A deadline brings far more work than the lab's 32 GPUs can do. A cloud cluster takes the excess. Left to
    itself, placement goes where most is free, and so rents GPUs while the lab's are idle.
  workers:
  - {name: lab, capacity: {nvidia.com/gpu: 32}}
  - {name: cloud, capacity: {nvidia.com/gpu: 128}}
  jobs:
  - queue: main
    requests: {nvidia.com/gpu: 1}
    generate: {count: 300, every: 15m, duration: 30m-4h, pods: [1, 2, 4]}
  - queue: main
    from: 1d
    requests: {nvidia.com/gpu: 1}
    generate: {count: 120, every: 2m, duration: 1h-3h, pods: [2, 4]}
  variants:
  - name: lab-only
    workers:
    - {name: lab, capacity: {nvidia.com/gpu: 32}}
  - name: most-free
  - name: lab-first
    apply:
    - {kind: FleetPolicy, metadata: {name: fleet}, spec: {scoring: {preferredOrder: 1}}}
  expect:
  - {says: The lab alone is swamped., variant: lab-only, figure: p95Wait, atLeast: 12h}
  - {says: Spreading jobs rents much., variant: most-free, cluster: cloud, figure: hours, atLeast: 1300}
  - {says: Preferring the lab rents less than half of that., variant: lab-first, cluster: cloud, figure: hours, atMost: 650}
  - {says: And few jobs wait., variant: lab-first, figure: p95Wait, atMost: 30m}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: gpu}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: main}
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks: [{name: fleet}]
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: gpu
      resources: [{name: nvidia.com/gpu, nominalQuota: 160}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: main}
spec: {clusterQueue: main}
