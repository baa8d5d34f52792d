# Jobs of 8 GPUs each, for the queues of manager-queues.yaml. First let those queues preempt:
#   kubectl patch clusterqueues vision speech --type=merge \
#     --patch='{"spec":{"preemption":{"reclaimWithinCohort":"Any","withinClusterQueue":"LowerPriority"}}}'
# Then apply one step at a time: -l step=borrow, then -l step=reclaim, then -l step=rush.
apiVersion: batch/v1
kind: Job
metadata:
  name: long-1
  labels:
    kueue.x-k8s.io/queue-name: vision
    step: borrow
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        roadstead.dev/run-seconds: "3600"
    spec:
      restartPolicy: Never
      containers:
      - name: train
        image: example.org/train:1
        resources:
          limits: {cpu: 4, nvidia.com/gpu: 4}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: long-2
  labels:
    kueue.x-k8s.io/queue-name: vision
    step: borrow
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        roadstead.dev/run-seconds: "3600"
    spec:
      restartPolicy: Never
      containers:
      - name: train
        image: example.org/train:1
        resources:
          limits: {cpu: 4, nvidia.com/gpu: 4}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: speech-own
  labels:
    kueue.x-k8s.io/queue-name: speech
    step: reclaim
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        roadstead.dev/run-seconds: "10"
    spec:
      restartPolicy: Never
      containers:
      - name: train
        image: example.org/train:1
        resources:
          limits: {cpu: 4, nvidia.com/gpu: 4}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: deadline
  labels:
    kueue.x-k8s.io/queue-name: vision
    kueue.x-k8s.io/priority-class: urgent
    step: rush
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        roadstead.dev/run-seconds: "4"
    spec:
      restartPolicy: Never
      containers:
      - name: train
        image: example.org/train:1
        resources:
          limits: {cpu: 4, nvidia.com/gpu: 4}
