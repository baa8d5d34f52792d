# Values for the chart on a manager: one team's queue, whose jobs run on the worker "east".
# The worker's kubeconfig is in a Secret of yours:
#   kubectl create secret generic east --namespace kueue-system --from-file kubeconfig=east.kubeconfig
image:
  repository: registry.example.org/roadstead
logFormat: json
config:
  waitForPodsReady: {timeout: 10m}

flavors:
- name: gpu
cohorts:
- name: lab
clusterQueues:
- name: vision
  spec:
    cohortName: lab
    namespaceSelector: {}
    admissionChecksStrategy:
      admissionChecks:
      - name: fleet
    resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
      - name: gpu
        resources:
        - {name: cpu, nominalQuota: 64}
        - {name: memory, nominalQuota: 512Gi}
        - {name: nvidia.com/gpu, nominalQuota: 8}
localQueues:
- name: vision
  namespace: default
  spec: {clusterQueue: vision}

workers:
- name: east
  secret: east
fleet:
  name: fleet
  policy: {migrateAfter: 2m}
