# A queue and a Job for one cluster, with no workers.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: standard
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: research
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [cpu, memory]
    flavors:
    - name: standard
      resources:
      - {name: cpu, nominalQuota: 8}
      - {name: memory, nominalQuota: 32Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  namespace: default
  name: research
spec:
  clusterQueue: research
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: default
  name: hello
  labels:
    kueue.x-k8s.io/queue-name: research
spec:
  template:
    metadata:
      annotations:
        roadstead.dev/run-seconds: "5"
    spec:
      restartPolicy: Never
      containers:
      - name: hello
        image: busybox
        command: [echo, hello]
        resources:
          requests: {cpu: 2, memory: 1Gi}
