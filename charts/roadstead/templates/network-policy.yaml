{{- /*
Only the API server has any business with the webhooks, and they cannot tell who calls. The other listeners ask for
credentials, or show nothing.
*/}}
{{- if (.Values.networkPolicy).enabled }}
{{- $metadata := include "roadstead.metadata" (list . "roadstead" .Release.Namespace) }}
{{- $ports := include "roadstead.ports" . | fromYaml -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ $metadata }}
spec:
  podSelector:
    matchLabels: {{- include "roadstead.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  - ports:
    {{- range omit $ports "webhook" }}
    - {protocol: TCP, port: {{ . }}}
    {{- end }}
  - ports:
    - {protocol: TCP, port: {{ $ports.webhook }}}
    from:
    {{- /* On GKE and AKS, the API server calls through agents there. */}}
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: kube-system}
    {{- /* OpenShift's name for callers on a node's own network. */}}
    - namespaceSelector:
        matchLabels: {policy-group.network.openshift.io/host-network: ""}
    {{- range .Values.networkPolicy.apiServerCIDRs }}
    - ipBlock: {cidr: {{ quote . }}}
    {{- end }}
{{- if or .Values.networkPolicy.cilium (.Capabilities.APIVersions.Has "cilium.io/v2/CiliumNetworkPolicy") }}
---
{{- /* Cilium matches no address of the cluster's own against an ipBlock: neither a pod's nor a node's. */}}
apiVersion: cilium.io/v2
kind: CiliumNetworkPolicy
{{ $metadata }}
spec:
  endpointSelector:
    matchLabels: {{- include "roadstead.selector" . | nindent 6 }}
  ingress:
  - fromEntities: [kube-apiserver, host, remote-node]
    toPorts:
    - ports:
      - {protocol: TCP, port: {{ quote $ports.webhook }}}
{{- end }}
{{- end }}
