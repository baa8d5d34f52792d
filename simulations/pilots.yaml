apiVersion: roadstead.dev/v1alpha1
kind: Scenario
metadata: {name: pilots}
spec:
  description: >-
    Two teams leave about half of their 128 GPUs idle, in gaps that nobody can foresee. Pilots in an opportunistic
    queue fill the gaps, and leave within 30 seconds of an owner's job arriving.
  workers:
  - {name: east, capacity: {nvidia.com/gpu: 64}}
  - {name: west, capacity: {nvidia.com/gpu: 64}}
  window: {from: 6h, to: 7d}
  jobs:
  - &vision
    queue: vision
    requests: {nvidia.com/gpu: 1}
    generate: {count: 1300, every: 8m, duration: 10m-4h, pods: [1, 1, 2, 4, 8]}
  - &speech
    queue: speech
    requests: {nvidia.com/gpu: 1}
    generate: {count: 170, every: 1h, duration: 1h-8h, pods: [4, 8, 16]}
  variants:
  - name: owners
  - name: with-pilots
    jobs:
    - *vision
    - *speech
    # A line that never runs out stands for a PilotPool that keeps a few waiting.
    - queue: pilots
      requests: {nvidia.com/gpu: 1}
      gracePeriod: 30s
      generate: {count: 9000, duration: 1h-4h}
  expect:
  - {says: The owners leave much idle., variant: owners, figure: utilisation, atMost: 60%}
  - {says: Pilots take it up., variant: with-pilots, figure: utilisation, atLeast: 95%}
  - {says: Most owners' jobs start at once without pilots., variant: owners, queue: vision, figure: p95Wait, atMost: 0s}
  - {says: With them they wait for the grace period., variant: with-pilots, queue: vision, figure: p95Wait, atMost: 30s}
  - {says: So do the large ones., variant: with-pilots, queue: speech, figure: p95Wait, atMost: 30s}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: gpu}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: vision}
spec:
  cohortName: lab
  namespaceSelector: {}
  admissionChecksStrategy: {admissionChecks: [{name: fleet}]}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: gpu
      resources: [{name: nvidia.com/gpu, nominalQuota: 64}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: vision}
spec: {clusterQueue: vision}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: speech}
spec:
  cohortName: lab
  namespaceSelector: {}
  admissionChecksStrategy: {admissionChecks: [{name: fleet}]}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: gpu
      resources: [{name: nvidia.com/gpu, nominalQuota: 64}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: speech}
spec: {clusterQueue: speech}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: pilots}
spec:
  cohortName: lab
  namespaceSelector: {}
  admissionChecksStrategy: {admissionChecks: [{name: fleet}]}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: gpu
      resources: [{name: nvidia.com/gpu, nominalQuota: 0}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: pilots}
spec: {clusterQueue: pilots}
---
apiVersion: roadstead.dev/v1alpha1
kind: QueuePolicy
metadata: {name: pilots}
spec: {opportunistic: true}
