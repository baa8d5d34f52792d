# The roles for people. The chart and `run --local` both create them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: roadstead:viewer
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
- apiGroups: [visibility.roadstead.dev]
  resources: [queuedjobs, queuesummaries, clustersummaries, usagesummaries, budgetsummaries, reservationsummaries]
  verbs: [get, list]
- apiGroups: [visibility.kueue.x-k8s.io]
  resources: [clusterqueues/pendingworkloads, localqueues/pendingworkloads]
  verbs: [get, list]
- {apiGroups: [kueue.x-k8s.io], resources: [localqueues, workloads], verbs: [get, list, watch]}
- {apiGroups: [roadstead.dev], resources: [pilotpools], verbs: [get, list, watch]}
---
# For everyone, since the server itself then asks for the right to pods' logs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "roadstead:logs"}
rules:
- {apiGroups: [visibility.roadstead.dev], resources: [queuedjobs/pods, queuedjobs/log], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "roadstead:logs"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "roadstead:logs"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
# To be bound in a namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "roadstead:batch-user"}
rules:
- apiGroups: [batch, ray.io, jobset.x-k8s.io, kubeflow.org, trainer.kubeflow.org, workload.codeflare.dev, sparkoperator.k8s.io,
              leaderworkerset.x-k8s.io]
  resources: [jobs, rayjobs, rayclusters, jobsets, pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs, trainjobs,
              appwrappers, sparkapplications, rayservices, leaderworkersets, leaderworkersets/scale]
  verbs: [get, list, watch, create, update, patch, delete]
- {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates, resourceclaims], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [""], resources: [pods, pods/log, events], verbs: [get, list, watch]}
- {apiGroups: [kueue.x-k8s.io], resources: [localqueues, workloads], verbs: [get, list, watch]}
- apiGroups: [visibility.roadstead.dev, visibility.kueue.x-k8s.io]
  resources: [queuedjobs, queuesummaries, clustersummaries, usagesummaries, budgetsummaries, reservationsummaries,
              localqueues/pendingworkloads]
  verbs: [get, list]
---
# To be bound for the whole cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "roadstead:batch-admin"}
rules:
- apiGroups: [kueue.x-k8s.io, roadstead.dev]
  resources: [admissionchecks, clusterqueues, cohorts, localqueues, multikueueclusters, multikueueconfigs,
              provisioningrequestconfigs, resourceflavors, topologies, workloadpriorityclasses, workloads,
              budgets, fleetpolicies, jobkinds, pilotpools, queuepolicies, reservations]
  verbs: [get, list, watch, create, update, patch, delete]
- {apiGroups: [roadstead.dev], resources: [managerleases, usagerecords, userusagerecords], verbs: [get, list, watch]}
- {apiGroups: [visibility.roadstead.dev, visibility.kueue.x-k8s.io], resources: ["*"], verbs: [get, list]}
- apiGroups: [batch, ray.io, jobset.x-k8s.io, kubeflow.org, trainer.kubeflow.org, workload.codeflare.dev, sparkoperator.k8s.io,
              leaderworkerset.x-k8s.io]
  resources: [jobs, rayjobs, rayclusters, jobsets, pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs, trainjobs,
              appwrappers, sparkapplications, rayservices, leaderworkersets]
  verbs: [get, list, watch]
---
# To be bound to a service that submits jobs for people, in the namespaces where it does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "roadstead:delegate"}
rules:
- {apiGroups: [roadstead.dev], resources: [users], verbs: [act-as]}
---
# To be bound to whatever scrapes the metrics.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "roadstead:metrics-reader"}
rules:
- {nonResourceURLs: [/metrics], verbs: [get]}
---
# To be bound to the controller, in the namespaces whose Secrets may follow their jobs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "roadstead:secret-reader"}
rules:
- {apiGroups: [""], resources: [secrets], verbs: [get]}
