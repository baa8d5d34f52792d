{{/*
The values of Kueue's chart that have a meaning here, by their paths, each with the path of the value that it sets.
Those with no such path are read where they are used.
*/}}
{{- define "roadstead.kueueValues" -}}
controllerManager.affinity: affinity
controllerManager.featureGates: ""
controllerManager.hostNetwork: hostNetwork
controllerManager.imagePullSecrets: imagePullSecrets
controllerManager.manager.podAnnotations: podAnnotations
controllerManager.manager.podSecurityContext: podSecurityContext
controllerManager.manager.priorityClassName: priorityClassName
controllerManager.manager.resources: resources
controllerManager.nodeSelector: nodeSelector
controllerManager.replicas: replicas
controllerManager.tolerations: tolerations
enableCertManager: certManager.enabled
enablePrometheus: serviceMonitor.enabled
enableVisibilityAuthReaderRoleBinding: ""
managerConfig.controllerManagerConfigYaml: ""
{{- end }}

{{/* Sets our values from Kueue's, in place. Each template that reads one of them begins with this. */}}
{{- define "roadstead.takeKueueValues" }}
{{- range $from, $to := include "roadstead.kueueValues" . | fromYaml }}
{{- $value := $.Values }}
{{- range splitList "." $from }}{{ $value = get ($value | default dict) . }}{{ end }}
{{- /* Kueue's defaults are empty or false, and must not replace a value of ours. */}}
{{- if and $to (or $value (eq (toString $value) "0")) }}
{{- $parent := $.Values }}
{{- range splitList "." $to | initial }}{{ $parent = get $parent . }}{{ end }}
{{- $_ := set $parent (splitList "." $to | last) $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* The Configuration that Kueue's values give, as YAML. */}}
{{- define "roadstead.kueueConfig" }}
{{- $config := (.Values.managerConfig).controllerManagerConfigYaml | default "" | fromYaml }}
{{- with $config.Error }}{{ fail (print "managerConfig.controllerManagerConfigYaml is not YAML: " .) }}{{ end }}
{{- range (.Values.controllerManager).featureGates }}
{{- $config = mergeOverwrite $config (dict "featureGates" (dict .name .enabled)) }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{/* The paths under `path` in `values` that set nothing here, each followed by a space. */}}
{{- define "roadstead.ignoredKueueValues" }}
{{- range $key, $value := .values }}
{{- $path := print $.path $key }}
{{- if or (hasKey $.taken $path) (empty $value) }}
{{- else if has $path (list "controllerManager" "controllerManager.manager" "managerConfig") }}
{{- include "roadstead.ignoredKueueValues" (dict "values" $value "path" (print $path ".") "taken" $.taken) }}
{{- else }}{{ print $path " " }}
{{- end }}
{{- end }}
{{- end }}
