# What `roadstead ce` needs. Bind it to its account with a RoleBinding in each VO's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: roadstead-ce
rules:
- {apiGroups: [batch], resources: [jobs], verbs: [create, get, delete]}
- {apiGroups: [""], resources: [configmaps, secrets], verbs: [create]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
- {apiGroups: [kueue.x-k8s.io], resources: [localqueues], verbs: [get]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, patch]}
- {apiGroups: [visibility.roadstead.dev], resources: [queuedjobs, queuedjobs/pods, queuedjobs/log], verbs: [get]}
---
# Bind this too, with a ClusterRoleBinding, to have the size of a whole node found for jobs with WholeNodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: roadstead-ce-nodes
rules:
- {apiGroups: [""], resources: [nodes, pods], verbs: [list]}
- {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues, resourceflavors, admissionchecks], verbs: [get]}
