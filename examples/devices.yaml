# A queue with quota for GPUs that pods claim through DRA, and a Job whose two pods claim two each.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: claimed}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: claimed}
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [cpu, example.org/gpu]
    flavors:
    - name: claimed
      resources: [{name: cpu, nominalQuota: 16}, {name: example.org/gpu, nominalQuota: 6}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: claimed}
spec: {clusterQueue: claimed}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: two-gpus}
spec:
  spec:
    devices:
      requests:
      - {name: gpus, exactly: {deviceClassName: gpu.example.org, count: 2}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: claiming
  labels: {kueue.x-k8s.io/queue-name: claimed}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations: {roadstead.dev/run-seconds: "120"}
    spec:
      restartPolicy: Never
      resourceClaims: [{name: gpus, resourceClaimTemplateName: two-gpus}]
      containers:
      - name: main
        image: example.org/train:1
        resources:
          requests: {cpu: 1}
          claims: [{name: gpus}]
