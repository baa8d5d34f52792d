apiVersion: roadstead.dev/v1alpha1
kind: Scenario
metadata: {name: fair-share}
spec:
  description: >-
    A cohort owns 60 GPUs. Vision submits a large sweep, and speech an hour later. First come, first served
    gives vision everything until its sweep is through. Fair sharing splits the GPUs by weight, here 1 to 2.
  window: {from: 1h, to: 12h}
  jobs:
  - queue: vision
    requests: {nvidia.com/gpu: 1}
    generate: {count: 600, duration: 1h-3h}
  - queue: speech
    from: 1h
    requests: {nvidia.com/gpu: 1}
    generate: {count: 400, duration: 1h-3h}
  variants:
  - name: first-come
  - name: fair
    apply:
    - &fair-sharing
      kind: Configuration
      fairSharing: {preemptionStrategies: [LessThanOrEqualToFinalShare, LessThanInitialShare]}
  - name: fair-at-once
    apply:
    - *fair-sharing
    - {kind: ClusterQueue, metadata: {name: "*"}, spec: {preemption: {reclaimWithinCohort: Any}}}
  expect:
  - {says: The later team gets nothing., variant: first-come, queue: speech, figure: share, atMost: 1%}
  - {says: It nears its two thirds as jobs end., variant: fair, queue: speech, figure: share, atLeast: 58%}
  - {says: That stops no job., variant: fair, figure: preemptions, atMost: 0}
  - says: With preemption it has them at once.
    variant: fair-at-once
    queue: speech
    figure: share
    atLeast: 66%
    atMost: 67%
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: gpu}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata: {name: lab}
spec:
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: gpu
      resources: [{name: nvidia.com/gpu, nominalQuota: 60}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: vision}
spec:
  cohortName: lab
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: gpu
      resources: [{name: nvidia.com/gpu, nominalQuota: 0}]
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
  fairSharing: {weight: 2}
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: gpu
      resources: [{name: nvidia.com/gpu, nominalQuota: 0}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: speech}
spec: {clusterQueue: speech}
