# A RayJob, and a group of two plain pods that start together or not at all. In the sandbox, the annotations
# of a RayJob's head say how long the job runs.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tune
  labels:
    kueue.x-k8s.io/queue-name: vision
spec:
  entrypoint: python tune.py
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      template:
        metadata:
          annotations:
            roadstead.dev/run-seconds: "5"
        spec:
          containers:
          - name: head
            image: example.org/ray:1
            resources:
              limits: {cpu: 2}
    workerGroupSpecs:
    - groupName: gpus
      replicas: 2
      template:
        spec:
          containers:
          - name: worker
            image: example.org/ray:1
            resources:
              limits: {cpu: 4, nvidia.com/gpu: 2}
---
apiVersion: v1
kind: Pod
metadata:
  name: duet-driver
  labels:
    kueue.x-k8s.io/queue-name: speech
    kueue.x-k8s.io/pod-group-name: duet
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
    roadstead.dev/run-seconds: "4"
spec:
  restartPolicy: Never
  containers:
  - name: driver
    image: example.org/train:1
    resources:
      limits: {cpu: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: duet-worker
  labels:
    kueue.x-k8s.io/queue-name: speech
    kueue.x-k8s.io/pod-group-name: duet
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
    roadstead.dev/run-seconds: "4"
spec:
  restartPolicy: Never
  containers:
  - name: worker
    image: example.org/train:1
    resources:
      limits: {cpu: 4, nvidia.com/gpu: 4}
