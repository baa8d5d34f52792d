apiVersion: roadstead.dev/v1alpha1
kind: Scenario
metadata: {name: backfill}
spec:
  description: >-
    Small jobs keep 32 GPUs busy, and twice a day a job needs them all. BestEffortFIFO starves it. StrictFIFO
    holds up all others while it waits. A reservation starts it, and time limits let short jobs fill the gap.
    The price is that it waits about as long as the limits of those before it, not their true durations.
  timeLimits: 1x-2x
  jobs:
  - queue: main
    requests: {nvidia.com/gpu: 1}
    generate: {count: 2400, every: 4m, duration: 10m-5h}
  - queue: main
    from: 6h
    requests: {nvidia.com/gpu: 1}
    generate: {count: 13, every: 12h, regular: true, duration: 1h, pods: 32}
  variants:
  - name: best-effort
  - name: strict
    apply:
    - {kind: ClusterQueue, metadata: {name: main}, spec: {queueingStrategy: StrictFIFO}}
  - name: no-limits
    timeLimits: None
    apply: &backfill
    - {kind: QueuePolicy, metadata: {name: main}, spec: {backfill: {reserveAfter: 30m}}}
  - name: backfill
    apply: *backfill
  expect:
  - {says: BestEffortFIFO starves large jobs., variant: best-effort, size: 32, figure: worstWait, atLeast: 5d}
  - {says: StrictFIFO holds up small ones., variant: strict, size: 1, figure: medianWait, atLeast: 2h}
  - {says: A reservation needs no time limits., variant: no-limits, size: 32, figure: worstWait, atMost: 10h}
  - {says: Backfill starts large jobs., variant: backfill, size: 32, figure: worstWait, atMost: 10h}
  - {says: And most small ones need not wait for them., variant: backfill, size: 1, figure: medianWait, atMost: 30m}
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
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: gpu
      resources: [{name: nvidia.com/gpu, nominalQuota: 32}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: main}
spec: {clusterQueue: main}
