apiVersion: roadstead.dev/v1alpha1
kind: Scenario
metadata: {name: borrowing}
spec:
  description: >-
    Two teams own 16 GPUs each. Vision has more work than that, and speech has less. In a cohort, vision uses
    what speech leaves idle. Speech then waits for its own GPUs, unless it may take them back.
  jobs:
  - queue: vision
    requests: {nvidia.com/gpu: 1}
    generate: {count: 600, every: 8m, duration: 30m-4h, pods: [1, 1, 2, 4]}
  - queue: speech
    requests: {nvidia.com/gpu: 1}
    generate: {count: 80, every: 1h, duration: 30m-2h, pods: [2, 4]}
  variants:
  - name: static
  - name: borrowing
    apply:
    - {kind: ClusterQueue, metadata: {name: "*"}, spec: {cohortName: lab}}
  - name: reclaiming
    apply:
    - kind: ClusterQueue
      metadata: {name: "*"}
      spec: {cohortName: lab, preemption: {reclaimWithinCohort: Any}}
  expect:
  - {says: Static quotas leave GPUs idle., variant: static, figure: utilisation, atMost: 62%}
  - {says: Borrowing puts them to work., variant: borrowing, figure: utilisation, atLeast: 80%}
  - {says: The lender then has to wait., variant: borrowing, queue: speech, figure: p95Wait, atLeast: 15m}
  - {says: With reclaiming it does not., variant: reclaiming, queue: speech, figure: p95Wait, atMost: 1m}
  - {says: The borrower pays in lost work., variant: reclaiming, queue: vision, figure: preemptions, atLeast: 1}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: gpu}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: vision}
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: gpu
      resources: [{name: nvidia.com/gpu, nominalQuota: 16}]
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
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: gpu
      resources: [{name: nvidia.com/gpu, nominalQuota: 16}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: speech}
spec: {clusterQueue: speech}
