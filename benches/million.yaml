apiVersion: roadstead.dev/v1alpha1
kind: Scenario
metadata: {name: million}
spec:
  description: A million jobs of 1 to 16 GPUs, from 11 teams, which keep 1,232 GPUs about 90% busy.
  workers:
  - {name: north, capacity: {nvidia.com/gpu: 308}}
  - {name: east, capacity: {nvidia.com/gpu: 308}}
  - {name: south, capacity: {nvidia.com/gpu: 308}}
  - {name: west, capacity: {nvidia.com/gpu: 308}}
  jobs:
  - &team
    queue: team-1
    requests: {nvidia.com/gpu: 1}
    generate: {count: 90910, every: 5m, duration: 20m-9h, pods: [1, 1, 1, 1, 1, 1, 1, 1, 2, 4, 8, 16]}
  - {<<: *team, queue: team-2}
  - {<<: *team, queue: team-3}
  - {<<: *team, queue: team-4}
  - {<<: *team, queue: team-5}
  - {<<: *team, queue: team-6}
  - {<<: *team, queue: team-7}
  - {<<: *team, queue: team-8}
  - {<<: *team, queue: team-9}
  - {<<: *team, queue: team-10}
  - {<<: *team, queue: team-11}
  variants:
  - name: static
  - name: borrowing
    apply:
    - &cohort {kind: ClusterQueue, metadata: {name: "*"}, spec: {cohortName: all}}
  - name: fair-share
    apply:
    - *cohort
    - kind: Configuration
      fairSharing: {preemptionStrategies: [LessThanOrEqualToFinalShare, LessThanInitialShare]}
    - {kind: ClusterQueue, metadata: {name: "*"}, spec: {preemption: {reclaimWithinCohort: Any}}}
  - name: backfill
    apply: &backfill
    - *cohort
    - {kind: QueuePolicy, metadata: {name: "*"}, spec: {backfill: {reserveAfter: 1h}}}
  - name: backfill-1x-3x
    timeLimits: 1x-3x
    apply: *backfill
---
apiVersion: v1
kind: List
items:
- {apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: gpu}}
- &queue
  apiVersion: kueue.x-k8s.io/v1beta2
  kind: ClusterQueue
  metadata: {name: team-1}
  spec:
    namespaceSelector: {}
    admissionChecksStrategy:
      admissionChecks: [{name: fleet}]
    resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
      - name: gpu
        resources: [{name: nvidia.com/gpu, nominalQuota: 112}]
- {<<: *queue, metadata: {name: team-2}}
- {<<: *queue, metadata: {name: team-3}}
- {<<: *queue, metadata: {name: team-4}}
- {<<: *queue, metadata: {name: team-5}}
- {<<: *queue, metadata: {name: team-6}}
- {<<: *queue, metadata: {name: team-7}}
- {<<: *queue, metadata: {name: team-8}}
- {<<: *queue, metadata: {name: team-9}}
- {<<: *queue, metadata: {name: team-10}}
- {<<: *queue, metadata: {name: team-11}}
- &local
  apiVersion: kueue.x-k8s.io/v1beta2
  kind: LocalQueue
  metadata: {name: team-1}
  spec: {clusterQueue: team-1}
- {<<: *local, metadata: {name: team-2}, spec: {clusterQueue: team-2}}
- {<<: *local, metadata: {name: team-3}, spec: {clusterQueue: team-3}}
- {<<: *local, metadata: {name: team-4}, spec: {clusterQueue: team-4}}
- {<<: *local, metadata: {name: team-5}, spec: {clusterQueue: team-5}}
- {<<: *local, metadata: {name: team-6}, spec: {clusterQueue: team-6}}
- {<<: *local, metadata: {name: team-7}, spec: {clusterQueue: team-7}}
- {<<: *local, metadata: {name: team-8}, spec: {clusterQueue: team-8}}
- {<<: *local, metadata: {name: team-9}, spec: {clusterQueue: team-9}}
- {<<: *local, metadata: {name: team-10}, spec: {clusterQueue: team-10}}
- {<<: *local, metadata: {name: team-11}, spec: {clusterQueue: team-11}}
