# All that the controller may do. The chart grants it to its service account, and `run --local` to its user.
cluster:
- {apiGroups: [kueue.x-k8s.io, roadstead.dev], resources: ["*"], verbs: [get, list, watch, patch]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [create, delete]}
- {apiGroups: [roadstead.dev], resources: [usagerecords, userusagerecords], verbs: [create, delete]}
# For the dry runs that try the webhooks.
- {apiGroups: [kueue.x-k8s.io], resources: [cohorts, multikueueclusters], verbs: [create]}

# What bears on admission.
- {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [limitranges, nodes], verbs: [list, watch]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates, resourceclaims], verbs: [get, list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, watch]}
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get]}
- {apiGroups: [apps], resources: [statefulsets], verbs: [list, watch]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, list, watch]}
- {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes, clustertrainingruntimes], verbs: [get]}

# Jobs. It creates Jobs only as the pilots of a PilotPool, and stops a pod by deleting it.
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, patch, create, delete]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
- apiGroups: &operators [ray.io, jobset.x-k8s.io, kubeflow.org, trainer.kubeflow.org, workload.codeflare.dev, sparkoperator.k8s.io]
  resources: &theirs [rayjobs, rayclusters, rayservices, jobsets, pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs,
              trainjobs, appwrappers, sparkapplications]
  verbs: [get, list, watch, patch]
- apiGroups: &all ["", batch, ray.io, jobset.x-k8s.io, kubeflow.org, trainer.kubeflow.org, workload.codeflare.dev, sparkoperator.k8s.io]
  resources: [pods/status, jobs/status, rayjobs/status, rayclusters/status, jobsets/status, pytorchjobs/status, tfjobs/status,
              xgboostjobs/status, paddlejobs/status, jaxjobs/status, mpijobs/status, trainjobs/status,
              rayservices/status, appwrappers/status, sparkapplications/status]
  verbs: [patch]
- apiGroups: *all
  resources: [pods/finalizers, jobs/finalizers, rayjobs/finalizers, rayclusters/finalizers, jobsets/finalizers,
              pytorchjobs/finalizers, tfjobs/finalizers, xgboostjobs/finalizers, paddlejobs/finalizers, jaxjobs/finalizers,
              mpijobs/finalizers, trainjobs/finalizers, appwrappers/finalizers,
              rayservices/finalizers, sparkapplications/finalizers]
  verbs: [update]
- {apiGroups: [""], resources: [events], verbs: [create, list]}
# The ConfigMaps and Services that follow a job to its worker, and the answers of a PilotPool's probes.
- {apiGroups: [""], resources: [configmaps, services, pods/log], verbs: [get]}

# Asking an autoscaler for nodes.
- {apiGroups: [""], resources: [podtemplates], verbs: [create, delete, list, watch]}
- {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [create, delete, list, watch]}

# Knowing who calls it.
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}

# What it registers for itself, and what it takes over from Kueue.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [roadstead, roadstead-jobs, zzzzzzzzzzzz-roadstead-jobs]
  verbs: [get, create, patch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [kueue-mutating-webhook-configuration, kueue-validating-webhook-configuration, roadstead-jobs]
  verbs: [delete]
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  resourceNames: [v1alpha1.visibility.roadstead.dev, v1beta1.visibility.kueue.x-k8s.io, v1beta2.visibility.kueue.x-k8s.io]
  verbs: [create, patch, delete]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions, customresourcedefinitions/status]
  resourceNames:
  - admissionchecks.kueue.x-k8s.io
  - clusterqueues.kueue.x-k8s.io
  - cohorts.kueue.x-k8s.io
  - localqueues.kueue.x-k8s.io
  - multikueueclusters.kueue.x-k8s.io
  - multikueueconfigs.kueue.x-k8s.io
  - provisioningrequestconfigs.kueue.x-k8s.io
  - resourceflavors.kueue.x-k8s.io
  - topologies.kueue.x-k8s.io
  - workloadpriorityclasses.kueue.x-k8s.io
  - workloads.kueue.x-k8s.io
  - budgets.roadstead.dev
  - fleetpolicies.roadstead.dev
  - jobkinds.roadstead.dev
  - managerleases.roadstead.dev
  - pilotpools.roadstead.dev
  - queuepolicies.roadstead.dev
  - reservations.roadstead.dev
  - usagerecords.roadstead.dev
  - userusagerecords.roadstead.dev
  verbs: [create, patch]

# Only with objectRetentionPolicies.workloads.afterDeactivatedByKueue.
deleting:
- {apiGroups: *operators, resources: *theirs, verbs: [delete]}

# In its own namespace: workers' kubeconfigs, renewed tokens and ClusterProfiles, its Lease and its certificate.
namespace:
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [secrets], resourceNames: [roadstead-certificate], verbs: [create]}
- {apiGroups: [multicluster.x-k8s.io], resources: [clusterprofiles], verbs: [list, watch]}
- {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [roadstead-manager], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, patch]}

# In kube-system: how the API server's front proxy is known.
frontProxy:
- {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get]}
