apiVersion: roadstead.dev/v1alpha1
kind: Scenario
metadata: {name: heavy-user}
spec:
  description: >-
    A department has 32 GPUs. One user submits a sweep of 600 jobs, and four others submit a job now and then. With no
    rule, they all wait behind the sweep. A limit on each user ends their waits, and leaves some GPUs idle. Fair share
    among users keeps every GPU busy, and the others wait only for a job to end.
  window: {from: 0h, to: 24h}
  jobs:
  - queue: department
    users: [sweeper]
    requests: {nvidia.com/gpu: 1}
    generate: {count: 600, duration: 1h-3h}
  - queue: department
    from: 10m
    users: [user-1, user-2, user-3, user-4]
    requests: {nvidia.com/gpu: 1}
    generate: {count: 96, every: 15m, duration: 30m-2h}
  variants:
  - name: no-rule
  - name: limit
    apply:
    - kind: QueuePolicy
      metadata: {name: department}
      spec:
        limits: [{per: User, resources: {nvidia.com/gpu: 22}}]
  - name: fair-share
    apply:
    - {kind: QueuePolicy, metadata: {name: department}, spec: {fairShareAmong: Users}}
  expect:
  - {says: The others wait for most of a day., variant: no-rule, user: user-1, figure: medianWait, atLeast: 16h}
  - {says: With a limit they start at once., variant: limit, user: user-1, figure: medianWait, atMost: 0}
  - {says: The limit leaves GPUs idle., variant: limit, figure: utilisation, atMost: 90%}
  - {says: With fair share they wait for minutes., variant: fair-share, user: user-1, figure: medianWait, atMost: 15m}
  - {says: Fair share leaves no GPU idle., variant: fair-share, figure: utilisation, atLeast: 99%}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: gpu}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: department}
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
metadata: {name: department}
spec: {clusterQueue: department}
