{{- include "roadstead.takeKueueValues" . }}
{{- $metadata := include "roadstead.metadata" (list . "roadstead" .Release.Namespace) }}
{{- $config := include "roadstead.config" . -}}
apiVersion: v1
kind: ConfigMap
{{ $metadata }}
data:
  config.yaml: | {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
{{ $metadata }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "roadstead.selector" . | nindent 6 }}
  strategy:
    {{- if .Values.hostNetwork }}
    {{- /* A new pod may need the ports of the one that it replaces. */}}
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      {{- $labels := merge (include "roadstead.selector" . | fromYaml) (include "roadstead.labels" . | fromYaml) }}
      labels: {{- merge $labels .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/config" (sha256sum $config)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: roadstead
      {{- include "roadstead.pod" . | nindent 6 }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "roadstead.selector" . | nindent 18 }}
      {{- end }}
      containers:
      - name: controller
        {{- include "roadstead.container" . | nindent 8 }}
        args:
        - run
        - --config=/etc/roadstead/config/config.yaml
        - --log-format={{ .Values.logFormat }}
        {{- if .Values.tunnels.enabled }}
        - --tunnel-address=0.0.0.0:{{ .Values.tunnels.port }}
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        ports:
        {{- range $name, $port := include "roadstead.ports" . | fromYaml }}
        - {name: {{ $name }}, containerPort: {{ $port }}}
        {{- end }}
        livenessProbe:
          httpGet: {path: /healthz, port: probes}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: probes}
          periodSeconds: 5
          timeoutSeconds: 3
        lifecycle:
          {{- /* The webhooks fail closed, so it answers until it has left the Service's endpoints. */}}
          preStop: {sleep: {seconds: 5}}
        volumeMounts:
        - {name: config, mountPath: /etc/roadstead/config, readOnly: true}
        {{- if .Values.certManager.enabled }}
        - {name: tls, mountPath: /etc/roadstead/tls, readOnly: true}
        {{- end }}
        {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
      volumes:
      - {name: config, configMap: {name: roadstead}}
      {{- if .Values.certManager.enabled }}
      - {name: tls, secret: {secretName: roadstead-tls}}
      {{- end }}
      {{- with .Values.extraVolumes }}{{ toYaml . | nindent 6 }}{{ end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ $metadata }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "roadstead.selector" . | nindent 6 }}
