{{- include "roadstead.takeKueueValues" . }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "roadstead.metadata" (list . "roadstead" .Release.Namespace (pick .Values.serviceMonitor "labels")) }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: roadstead, app.kubernetes.io/component: metrics}
  endpoints:
  - port: metrics
    interval: {{ .Values.serviceMonitor.interval }}
    {{- /* A series' `namespace` is that of its LocalQueue or PilotPool. */}}
    honorLabels: true
    {{- if (include "roadstead.ports" . | fromYaml).metrics }}
    scheme: https
    bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    {{- /* Each replica signs this certificate itself. */}}
    tlsConfig: {insecureSkipVerify: true}
    {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "roadstead.metadata" (list . "roadstead" .Release.Namespace (pick .Values.prometheusRule "labels")) }}
spec: {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "roadstead.metadata" (list . "roadstead-grafana" .Release.Namespace (pick .Values.grafanaDashboard "labels")) }}
data:
  roadstead.json: | {{- .Files.Get "files/grafana-dashboard.json" | trim | nindent 4 }}
{{- end }}
