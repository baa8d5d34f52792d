# A job that runs within one rack. Try it on: roadstead sandbox --workers 0 --nodes 6,gpus=4,racks=2
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata:
  name: racks
spec:
  levels:
  - nodeLabel: roadstead.dev/rack
  - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: racked
spec:
  nodeLabels:
    kubernetes.io/os: linux
  topologyName: racks
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: racked
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: racked
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 24}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: racked
spec:
  clusterQueue: racked
---
apiVersion: batch/v1
kind: Job
metadata:
  name: close-knit
  labels:
    kueue.x-k8s.io/queue-name: racked
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: roadstead.dev/rack
        roadstead.dev/run-seconds: "300"
    spec:
      restartPolicy: Never
      containers:
      - name: train
        image: registry.example.org/train:1
        resources:
          limits: {nvidia.com/gpu: 2}
