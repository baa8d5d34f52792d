# It needs data/sample_eagle_data.csv from github.com/NREL/eagle-jobs: put that beside this file, or name it
# with --trace. The manual's page on policies has the credits.
apiVersion: roadstead.dev/v1alpha1
kind: Scenario
metadata: {name: eagle}
spec:
  description: >-
    1,000 jobs from 8 accounts of the Eagle cluster. They need 468 nodes on average, which is 90% of one
    cluster with 520. Quotas roughly follow each account's work.
  estimateEvery: 10m
  timeLimits: None
  jobs:
  - requests: {example.com/node: 1}
    trace: {file: sample_eagle_data.csv}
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
  - name: backfill-own
    timeLimits: Declared
    apply: *backfill
---
apiVersion: v1
kind: List
items:
- {apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: node}}
- &queue
  apiVersion: kueue.x-k8s.io/v1beta2
  kind: ClusterQueue
  metadata: {name: account0001}
  spec:
    namespaceSelector: {}
    resourceGroups:
    - coveredResources: [example.com/node]
      flavors: [{name: node, resources: [{name: example.com/node, nominalQuota: 40}]}]
- <<: *queue
  metadata: {name: account0003}
  spec:
    namespaceSelector: {}
    resourceGroups:
    - coveredResources: [example.com/node]
      flavors: [{name: node, resources: [{name: example.com/node, nominalQuota: 270}]}]
- <<: *queue
  metadata: {name: account0008}
  spec:
    namespaceSelector: {}
    resourceGroups:
    - coveredResources: [example.com/node]
      flavors: [{name: node, resources: [{name: example.com/node, nominalQuota: 50}]}]
- <<: *queue
  metadata: {name: account0009}
  spec:
    namespaceSelector: {}
    resourceGroups:
    - coveredResources: [example.com/node]
      flavors: [{name: node, resources: [{name: example.com/node, nominalQuota: 40}]}]
- <<: *queue
  metadata: {name: account0012}
  spec:
    namespaceSelector: {}
    resourceGroups:
    - coveredResources: [example.com/node]
      flavors: [{name: node, resources: [{name: example.com/node, nominalQuota: 3}]}]
- <<: *queue
  metadata: {name: account0013}
  spec:
    namespaceSelector: {}
    resourceGroups:
    - coveredResources: [example.com/node]
      flavors: [{name: node, resources: [{name: example.com/node, nominalQuota: 20}]}]
- <<: *queue
  metadata: {name: account0014}
  spec:
    namespaceSelector: {}
    resourceGroups:
    - coveredResources: [example.com/node]
      flavors: [{name: node, resources: [{name: example.com/node, nominalQuota: 1}]}]
- <<: *queue
  metadata: {name: account0015}
  spec:
    namespaceSelector: {}
    resourceGroups:
    - coveredResources: [example.com/node]
      flavors: [{name: node, resources: [{name: example.com/node, nominalQuota: 96}]}]
- &local
  apiVersion: kueue.x-k8s.io/v1beta2
  kind: LocalQueue
  metadata: {name: account0001}
  spec: {clusterQueue: account0001}
- {<<: *local, metadata: {name: account0003}, spec: {clusterQueue: account0003}}
- {<<: *local, metadata: {name: account0008}, spec: {clusterQueue: account0008}}
- {<<: *local, metadata: {name: account0009}, spec: {clusterQueue: account0009}}
- {<<: *local, metadata: {name: account0012}, spec: {clusterQueue: account0012}}
- {<<: *local, metadata: {name: account0013}, spec: {clusterQueue: account0013}}
- {<<: *local, metadata: {name: account0014}, spec: {clusterQueue: account0014}}
- {<<: *local, metadata: {name: account0015}, spec: {clusterQueue: account0015}}
