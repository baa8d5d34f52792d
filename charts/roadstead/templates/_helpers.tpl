{{- define "roadstead.selector" -}}
app.kubernetes.io/name: roadstead
app.kubernetes.io/component: controller
{{- end }}

{{- define "roadstead.labels" -}}
app.kubernetes.io/name: roadstead
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* An object's metadata. Takes a list: the root, a name, a namespace or "", and perhaps more metadata. */}}
{{- define "roadstead.metadata" -}}
{{- $metadata := dict "name" (index . 1) "labels" (include "roadstead.labels" (first .) | fromYaml) }}
{{- with index . 2 }}{{ $_ := set $metadata "namespace" . }}{{ end }}
{{- range slice . 3 }}{{ $_ := merge $metadata (deepCopy .) }}{{ end -}}
metadata: {{- toYaml $metadata | nindent 2 }}
{{- end }}

{{/*
Binds a role to an account of the release's namespace: in `namespace`, or else everywhere.
With `rules` it makes the role too. Without, that is an existing ClusterRole.
*/}}
{{- define "roadstead.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $metadata := include "roadstead.metadata" (list .root .name .namespace (.metadata | default dict)) }}
{{- with .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules: {{- toYaml . | nindent 0 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ ternary "ClusterRole" $kind (empty .rules) }}
  name: {{ quote .name }}
subjects:
- {kind: ServiceAccount, name: {{ .account }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}

{{- define "roadstead.config" -}}
{{- include "roadstead.takeKueueValues" . }}
{{- $defaults := dict "apiVersion" "config.kueue.x-k8s.io/v1beta2" }}
{{- if not .Values.plainMetrics }}{{ $_ := set $defaults "metrics" (dict "bindAddress" ":8443") }}{{ end }}
{{- $kueues := include "roadstead.kueueConfig" . | fromYaml }}
{{- if and $kueues.apiVersion .Values.config (ne $kueues.apiVersion (.Values.config.apiVersion | default $defaults.apiVersion)) }}
{{- fail (print "config is merged into Kueue's Configuration, and the versions have other defaults: write it for " $kueues.apiVersion ", and set config.apiVersion to that") }}
{{- end }}
{{- $ours := dict "kind" "Configuration" "namespace" .Release.Namespace }}
{{- $_ := set $ours "leaderElection" (dict "leaderElect" true) }}
{{- $_ := set $ours "internalCertManagement" (dict "webhookServiceName" "roadstead") }}
{{- if .Values.certManager.enabled }}
{{- $_ := set $ours.internalCertManagement "enable" false }}
{{- $_ := set $ours "webhook" (dict "certDir" "/etc/roadstead/tls") }}
{{- end }}
{{- $config := mergeOverwrite $defaults $kueues (deepCopy .Values.config) $ours }}
{{- if and (eq (toString $config.internalCertManagement.enable) "false") (not .Values.certManager.enabled) (not .Values.extraVolumeMounts) }}
{{- fail "internalCertManagement.enable is false, and nothing else gives a certificate: remove it, set certManager.enabled, or mount one at webhook.certDir with extraVolumeMounts" }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{/* The ports on which the controller listens, by name. There is no `metrics` while they are with the probes. */}}
{{- define "roadstead.ports" -}}
{{- $config := include "roadstead.config" . | fromYaml -}}
webhook: {{ ($config.webhook).port | default 9443 }}
visibility: {{ ($config.visibilityServer).bindPort | default 8082 }}
probes: {{ ($config.health).healthProbeBindAddress | default ":8081" | splitList ":" | last }}
{{- with ($config.metrics).bindAddress | toString | regexFind ":[0-9]+$" }}
metrics: {{ trimPrefix ":" . }}
{{- end }}
{{- if .Values.tunnels.enabled }}
tunnels: {{ .Values.tunnels.port }}
{{- end }}
{{- end }}

{{/* What the controller's pods share with the one that uninstalls it. */}}
{{- define "roadstead.pod" -}}
{{- /* There is no user id, so that OpenShift can assign one. */}}
{{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") -}}
securityContext: {{- mergeOverwrite $restricted (.Values.podSecurityContext | default dict) | toYaml | nindent 2 }}
enableServiceLinks: false
{{- if .Values.hostNetwork }}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
{{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "roadstead.container" -}}
{{- $image := .Values.image }}
{{- $repository := required "Set image.repository to where you pushed the image" $image.repository }}
{{- if $image.digest -}}
image: "{{ $repository }}@{{ $image.digest }}"
{{- else -}}
image: "{{ $repository }}:{{ $image.tag | default .Chart.AppVersion }}"
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
env:
- name: POD_IP
  valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
