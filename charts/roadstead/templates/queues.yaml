{{- $workers := list }}
{{- $names := list }}
{{- range .Values.workers }}
{{- $source := dict "kubeConfig" (dict "locationType" "Secret" "location" .secret) }}
{{- $workers = append $workers (merge (dict "spec" (dict "clusterSource" $source)) .) }}
{{- $names = append $names .name }}
{{- end }}

{{- $kinds := dict
  "ResourceFlavor" .Values.flavors
  "Cohort" .Values.cohorts
  "ClusterQueue" .Values.clusterQueues
  "LocalQueue" .Values.localQueues
  "MultiKueueCluster" $workers }}

{{- if $workers }}
{{- $fleet := .Values.fleet }}
{{- $config := dict "clusters" $names }}
{{- with $fleet.quotaManagement }}{{ $_ := set $config "quotaManagement" . }}{{ end }}
{{- $parameters := dict "apiGroup" "kueue.x-k8s.io" "kind" "MultiKueueConfig" "name" $fleet.name }}
{{- $check := dict "controllerName" "kueue.x-k8s.io/multikueue" "parameters" $parameters }}
{{- range $kind, $spec := dict "MultiKueueConfig" $config "AdmissionCheck" $check "FleetPolicy" $fleet.policy }}
{{- if $spec }}{{ $_ := set $kinds $kind (list (dict "name" $fleet.name "spec" $spec)) }}{{ end }}
{{- end }}
{{- end }}

{{- /*
These outlive the release. Argo CD and `helm uninstall --wait` run the hook that removes finalizers only once all
that they delete is gone, so they would wait for ever for a queue in use.

The capital K matters: `helm uninstall` reads the policy in any case, and `helm upgrade` only in lower case. So an
upgrade still deletes what has been taken out of the values.
*/}}
{{- $kept := dict "annotations" (dict "helm.sh/resource-policy" "Keep" "argocd.argoproj.io/sync-options" "Delete=false") }}
{{- range $kind, $objects := $kinds }}
{{- range $objects }}
---
apiVersion: {{ eq $kind "FleetPolicy" | ternary "roadstead.dev/v1alpha1" "kueue.x-k8s.io/v1beta2" }}
kind: {{ $kind }}
{{ include "roadstead.metadata" (list $ .name .namespace $kept (pick . "labels" "annotations")) }}
{{- with .spec }}
spec: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
