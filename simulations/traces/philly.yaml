# It needs code/data/exp/trace_job_Philly_SLO.csv from github.com/S-Lab-System-Group/ChronusArtifact: put that
# beside this file, or name it with --trace. The manual's page on policies has the credits.
apiVersion: roadstead.dev/v1alpha1
kind: Scenario
metadata: {name: philly}
spec:
  description: >-
    Two weeks of GPU jobs derived from Philly, from 11 tenants with equal quotas. They need 1,097 GPUs on
    average, which is 89% of four workers with 308 each.
  estimateEvery: 1h
  workers:
  - {name: north, capacity: {nvidia.com/gpu: 308}}
  - {name: east, capacity: {nvidia.com/gpu: 308}}
  - {name: south, capacity: {nvidia.com/gpu: 308}}
  - {name: west, capacity: {nvidia.com/gpu: 308}}
  jobs:
  - requests: {nvidia.com/gpu: 1}
    trace: {file: trace_job_Philly_SLO.csv, unit: 1m}
  variants:
  - name: static
  - name: borrowing
    apply:
    - &cohort {kind: ClusterQueue, metadata: {name: "*"}, spec: {cohortName: all}}
  - name: strict
    apply:
    - *cohort
    - {kind: ClusterQueue, metadata: {name: "*"}, spec: {queueingStrategy: StrictFIFO}}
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
  metadata: {name: vc-0e4a51}
  spec:
    namespaceSelector: {}
    admissionChecksStrategy:
      admissionChecks: [{name: fleet}]
    resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
      - name: gpu
        resources: [{name: nvidia.com/gpu, nominalQuota: 112}]
- {<<: *queue, metadata: {name: vc-103959}}
- {<<: *queue, metadata: {name: vc-11cb48}}
- {<<: *queue, metadata: {name: vc-2869ce}}
- {<<: *queue, metadata: {name: vc-6214e9}}
- {<<: *queue, metadata: {name: vc-6c71a0}}
- {<<: *queue, metadata: {name: vc-7f04ca}}
- {<<: *queue, metadata: {name: vc-b436b2}}
- {<<: *queue, metadata: {name: vc-e13805}}
- {<<: *queue, metadata: {name: vc-ed69ec}}
- {<<: *queue, metadata: {name: vc-ee9e8c}}
- &local
  apiVersion: kueue.x-k8s.io/v1beta2
  kind: LocalQueue
  metadata: {name: vc-0e4a51}
  spec: {clusterQueue: vc-0e4a51}
- {<<: *local, metadata: {name: vc-103959}, spec: {clusterQueue: vc-103959}}
- {<<: *local, metadata: {name: vc-11cb48}, spec: {clusterQueue: vc-11cb48}}
- {<<: *local, metadata: {name: vc-2869ce}, spec: {clusterQueue: vc-2869ce}}
- {<<: *local, metadata: {name: vc-6214e9}, spec: {clusterQueue: vc-6214e9}}
- {<<: *local, metadata: {name: vc-6c71a0}, spec: {clusterQueue: vc-6c71a0}}
- {<<: *local, metadata: {name: vc-7f04ca}, spec: {clusterQueue: vc-7f04ca}}
- {<<: *local, metadata: {name: vc-b436b2}, spec: {clusterQueue: vc-b436b2}}
- {<<: *local, metadata: {name: vc-e13805}, spec: {clusterQueue: vc-e13805}}
- {<<: *local, metadata: {name: vc-ed69ec}, spec: {clusterQueue: vc-ed69ec}}
- {<<: *local, metadata: {name: vc-ee9e8c}, spec: {clusterQueue: vc-ee9e8c}}
