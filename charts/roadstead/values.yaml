# A file of values for Kueue's chart can be given too. The notes after an install name those that have no effect.
image:
  # Required: where you pushed the image, such as registry.example.org/roadstead.
  repository: ""
  # By default the chart's appVersion. A digest takes its place.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Kueue's Configuration. The chart sets `namespace`, and what concerns the webhooks' Service and certificate.
config: {}
# text or json.
logFormat: text
# Serves the metrics to anyone, over HTTP on the probes' port. They name namespaces and queues.
plainMetrics: false

replicas: 2
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 2Gi}
# Added to the pods' own, such as runAsUser. Without that, they run as the image's user, 65532, or as OpenShift chooses.
podSecurityContext: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# By default, replicas prefer different nodes.
affinity: {}
podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# For an API server that cannot reach the pod network.
hostNetwork: false
service:
  # ClusterIP, or ExternalName with the name of the host on which the controller listens.
  type: ClusterIP
  externalName: ""

# Limits who may call the webhooks.
networkPolicy:
  enabled: true
  # Where the API server's calls come from. Most network plug-ins but Cilium keep pods out only once this is narrowed.
  apiServerCIDRs: [0.0.0.0/0, "::/0"]
  # Cilium needs a policy of its own. Helm finds that out by itself, but `helm template` has to be told.
  cilium: false

# Listens for the tunnels of workers that cannot be called, behind the Service roadstead-tunnels.
tunnels:
  enabled: false
  port: 9444
  serviceType: LoadBalancer
  serviceAnnotations: {}

rbac:
  # More rules for the controller's ClusterRole, such as those for a JobKind.
  extraRules: []
  # The namespaces whose Secrets the controller may read, so that they can follow their jobs.
  secretNamespaces: []

# Takes the serving certificate from cert-manager. Otherwise the controller makes and rotates its own.
certManager:
  enabled: false
  # An issuer of yours that fills in ca.crt. By default the chart makes a self-signed authority.
  issuerRef: {}

# The labels are those by which Prometheus or Grafana selects each object.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# Each entry has a name, and may have labels, annotations and a spec. A LocalQueue has a namespace too.
flavors: []
cohorts: []
clusterQueues: []
localQueues: []

# Each entry has a name and a secret, and may have labels and annotations. The Secret is yours to make, in the
# release's namespace, with the key `kubeconfig`.
workers: []
# Made if there are workers: a MultiKueueConfig of them all, and the AdmissionCheck that leads to it.
fleet:
  name: fleet
  # With Automated, the quotas of the fleet's queues follow its workers'.
  quotaManagement: ""
  # The spec of its FleetPolicy.
  policy: {}

uninstall:
  # For going back to Kueue, which goes on with the same finalizers.
  keepFinalizers: false
