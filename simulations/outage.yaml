apiVersion: roadstead.dev/v1alpha1
kind: Scenario
metadata: {name: outage}
spec:
  description: >-
    One of two workers is down for six hours, and the jobs on it are lost. With onWorkerLost: Rerun they run again
    elsewhere after 15 minutes. By default, which never risks two copies, they wait for it to come back.
  workers:
  - {name: east, capacity: {nvidia.com/gpu: 48}}
  - {name: west, capacity: {nvidia.com/gpu: 48}}
  jobs:
  - queue: main
    requests: {nvidia.com/gpu: 1}
    generate: {count: 240, every: 6m, duration: 30m-4h, pods: [1, 2, 4]}
  events:
  - at: 8h
    outage: {worker: west, for: 6h}
  variants:
  - name: no-outage
    events: []
  - name: rerun
    apply:
    - {kind: FleetPolicy, metadata: {name: fleet}, spec: {onWorkerLost: Rerun}}
  - name: wait
  expect:
  - {says: Every job gets to its end., figure: unfinished, atMost: 0}
  - {says: The outage costs work., variant: rerun, figure: outageHours, atLeast: 5}
  - {says: Its jobs soon run on the other worker., variant: rerun, figure: worstWait, atMost: 3h}
  - {says: Or they sit it out., variant: wait, figure: worstWait, atLeast: 6h}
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
      resources: [{name: nvidia.com/gpu, nominalQuota: 96}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: main}
spec: {clusterQueue: main}
