# A queue with quota for six CPUs, and an elastic Job that starts with two pods of one CPU.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: elastic}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: elastic}
spec:
  namespaceSelector: {}
  preemption: {withinClusterQueue: LowerPriority}
  resourceGroups:
  - coveredResources: [cpu]
    flavors:
    - name: elastic
      resources: [{name: cpu, nominalQuota: 6}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: elastic}
spec: {clusterQueue: elastic}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  labels: {kueue.x-k8s.io/queue-name: elastic}
  annotations: {kueue.x-k8s.io/elastic-job: "true"}
spec:
  parallelism: 2
  completions: 100
  template:
    metadata:
      annotations:
        roadstead.dev/min-pods: "1"
        roadstead.dev/run-seconds: "600"
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.org/train:1
        resources:
          requests: {cpu: 1}
