{{- include "roadstead.takeKueueValues" . }}
{{- if .Values.certManager.enabled }}
{{- $own := dict "kind" "Issuer" "name" "roadstead-authority" -}}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "roadstead.metadata" (list . "roadstead" .Release.Namespace) }}
spec:
  secretName: roadstead-tls
  dnsNames: [roadstead.{{ .Release.Namespace }}.svc, roadstead-conversion.{{ .Release.Namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, encoding: PKCS8, rotationPolicy: Always}
  issuerRef: {{- .Values.certManager.issuerRef | default $own | toYaml | nindent 4 }}
{{- if not .Values.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "roadstead.metadata" (list . "roadstead-authority" .Release.Namespace) }}
spec:
  ca: {secretName: roadstead-authority}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "roadstead.metadata" (list . "roadstead-authority" .Release.Namespace) }}
spec:
  secretName: roadstead-authority
  isCA: true
  commonName: roadstead-authority
  duration: 87600h0m0s
  {{- /* With the same key, a renewed authority vouches for the certificate that is in use. */}}
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: roadstead-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "roadstead.metadata" (list . "roadstead-self-signed" .Release.Namespace) }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
