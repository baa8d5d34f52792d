{{- include "roadstead.takeKueueValues" . }}
{{- /* Removes what the controller registered at run time. Its own account is gone by then. */}}
{{- $name := "roadstead-uninstall" }}
{{- $hook := dict "annotations" (dict
  "helm.sh/hook" "post-delete"
  "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded") }}
{{- $last := dict "annotations" (dict "helm.sh/hook-weight" "1") }}
{{- $rules := include "roadstead.uninstallRules" . | fromYaml }}
{{- $grant := dict "root" . "account" $name "name" "roadstead:uninstall" "metadata" $hook -}}
apiVersion: v1
kind: ServiceAccount
{{ include "roadstead.metadata" (list . $name .Release.Namespace $hook) }}
{{- include "roadstead.grant" (merge (dict "rules" $rules.cluster) $grant) }}
{{- include "roadstead.grant" (merge (dict "rules" $rules.namespace "namespace" .Release.Namespace) $grant) }}
---
apiVersion: batch/v1
kind: Job
{{ include "roadstead.metadata" (list . $name .Release.Namespace $hook $last) }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- merge (include "roadstead.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "roadstead.pod" . | nindent 6 }}
      containers:
      - name: uninstall
        {{- include "roadstead.container" . | nindent 8 }}
        args:
        - uninstall
        - --namespace={{ .Release.Namespace }}
        {{- if .Values.uninstall.keepFinalizers }}
        - --keep-finalizers
        {{- end }}

{{- define "roadstead.uninstallRules" }}
{{- $registered := dict }}
{{- range (.Files.Get "files/controller-rules.yaml" | fromYaml).cluster }}
{{- if .resourceNames }}{{ $_ := set $registered (first .resources) .resourceNames }}{{ end }}
{{- end }}
namespace:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
- {apiGroups: [""], resources: [secrets], resourceNames: [roadstead-certificate], verbs: [delete]}
cluster:
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [roadstead, roadstead-jobs, zzzzzzzzzzzz-roadstead-jobs]
  verbs: [delete]
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  resourceNames: {{ required "controller-rules.yaml names no APIServices" $registered.apiservices | toJson }}
  verbs: [get, delete]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: {{ required "controller-rules.yaml names no CRDs" $registered.customresourcedefinitions | toJson }}
  verbs: [get, patch]
- {apiGroups: [""], resources: [pods], verbs: [list, patch]}
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads, clusterqueues, resourceflavors, admissionchecks, topologies]
  verbs: [list, patch]
{{- end }}
