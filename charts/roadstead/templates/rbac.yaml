{{- $rules := .Files.Get "files/controller-rules.yaml" | fromYaml }}
{{- $cluster := concat $rules.cluster .Values.rbac.extraRules }}
{{- if (((include "roadstead.config" . | fromYaml).objectRetentionPolicies).workloads).afterDeactivatedByKueue }}
{{- $cluster = concat $cluster $rules.deleting }}
{{- end }}
{{- $controller := dict "root" . "account" "roadstead" "name" "roadstead:controller" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "roadstead.metadata" (list . "roadstead" .Release.Namespace) }}
{{- $grants := list
  (dict "rules" $cluster)
  (dict "rules" $rules.namespace "namespace" .Release.Namespace) }}
{{- if ne (toString .Values.enableVisibilityAuthReaderRoleBinding) "false" }}
{{- $grants = append $grants (dict "rules" $rules.frontProxy "namespace" "kube-system" "name" "roadstead:front-proxy") }}
{{- end }}
{{- range .Values.rbac.secretNamespaces }}
{{- $grants = append $grants (dict "namespace" . "name" "roadstead:secret-reader") }}
{{- end }}
{{- range $grants }}
{{- include "roadstead.grant" (merge . $controller) }}
{{- end }}
---
{{ .Files.Get "files/roles.yaml" }}
