{{- $ports := include "roadstead.ports" . | fromYaml | values }}
{{- if ne (len $ports) (len (uniq $ports)) }}
{{- fail "Give the webhooks, the visibility API, the probes, the metrics and the tunnels a port each" }}
{{- end }}
{{- range $name := list "roadstead" "roadstead-conversion" }}
apiVersion: v1
kind: Service
{{ include "roadstead.metadata" (list $ $name $.Release.Namespace) }}
spec:
  type: {{ $.Values.service.type }}
  {{- if eq $.Values.service.type "ExternalName" }}
  externalName: {{ required "Set service.externalName for the type ExternalName" $.Values.service.externalName | quote }}
  {{- else }}
  selector: {{- include "roadstead.selector" $ | nindent 4 }}
  {{- /* The controller looks these up by name. */}}
  ports:
  - {name: webhook, port: 443, targetPort: webhook}
  {{- if eq $name "roadstead" }}
  - {name: visibility, port: 8443, targetPort: visibility}
  {{- else }}
  {{- /* A pod is ready once it has loaded the queues, which may have to be converted for that. */}}
  publishNotReadyAddresses: true
  {{- end }}
  {{- end }}
---
{{- end }}
{{- $ports := include "roadstead.ports" . | fromYaml }}
{{- $labels := dict "labels" (dict "app.kubernetes.io/component" "metrics") }}
apiVersion: v1
kind: Service
{{ include "roadstead.metadata" (list . "roadstead-metrics" .Release.Namespace $labels) }}
spec:
  selector: {{- include "roadstead.selector" . | nindent 4 }}
  ports:
  - name: metrics
    port: {{ $ports.metrics | default $ports.probes }}
    targetPort: {{ hasKey $ports "metrics" | ternary "metrics" "probes" }}
{{- if .Values.tunnels.enabled }}
---
{{- $annotations := dict "annotations" .Values.tunnels.serviceAnnotations }}
apiVersion: v1
kind: Service
{{ include "roadstead.metadata" (list . "roadstead-tunnels" .Release.Namespace $annotations) }}
spec:
  type: {{ .Values.tunnels.serviceType }}
  selector: {{- include "roadstead.selector" . | nindent 4 }}
  ports:
  - {name: tunnels, port: {{ .Values.tunnels.port }}, targetPort: tunnels}
{{- end }}
