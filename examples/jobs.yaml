# Seven Jobs of 4 GPUs each, for a fleet of 16. Vision borrows what speech leaves idle, and of the jobs that
# have to wait, the urgent one goes first. The annotation tells the sandbox how long its simulated pods run.
apiVersion: batch/v1
kind: Job
metadata:
  name: speech-1
  labels:
    kueue.x-k8s.io/queue-name: speech
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        roadstead.dev/run-seconds: "8"
    spec:
      restartPolicy: Never
      containers:
      - name: train
        image: example.org/train:1
        resources:
          limits: {cpu: 4, nvidia.com/gpu: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: vision-1
  labels:
    kueue.x-k8s.io/queue-name: vision
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        roadstead.dev/run-seconds: "5"
    spec:
      restartPolicy: Never
      containers:
      - name: train
        image: example.org/train:1
        resources:
          limits: {cpu: 4, nvidia.com/gpu: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: vision-2
  labels:
    kueue.x-k8s.io/queue-name: vision
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        roadstead.dev/run-seconds: "7"
    spec:
      restartPolicy: Never
      containers:
      - name: train
        image: example.org/train:1
        resources:
          limits: {cpu: 4, nvidia.com/gpu: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: vision-3
  labels:
    kueue.x-k8s.io/queue-name: vision
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        roadstead.dev/run-seconds: "9"
    spec:
      restartPolicy: Never
      containers:
      - name: train
        image: example.org/train:1
        resources:
          limits: {cpu: 4, nvidia.com/gpu: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: vision-4
  labels:
    kueue.x-k8s.io/queue-name: vision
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
          limits: {cpu: 4, nvidia.com/gpu: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: vision-5
  labels:
    kueue.x-k8s.io/queue-name: vision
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
          limits: {cpu: 4, nvidia.com/gpu: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: vision-rush
  labels:
    kueue.x-k8s.io/queue-name: vision
    kueue.x-k8s.io/priority-class: urgent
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
          limits: {cpu: 4, nvidia.com/gpu: 2}
