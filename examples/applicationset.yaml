# Installs Roadstead on each of Argo CD's clusters that has the label roadstead.dev/fleet.
# A repository of yours has the values: common.yaml for all, and clusters/NAME.yaml for each one's queues and workers.
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata:
  name: roadstead
  namespace: argocd
spec:
  goTemplate: true
  goTemplateOptions: [missingkey=error]
  generators:
  - clusters:
      selector:
        matchExpressions:
        - {key: roadstead.dev/fleet, operator: Exists}
  template:
    metadata:
      name: roadstead-{{ .nameNormalized }}
    spec:
      project: default
      destination:
        server: "{{ .server }}"
        namespace: kueue-system
      sources:
      - repoURL: https://git.example.org/roadstead.git
        targetRevision: main
        path: charts/roadstead
        helm:
          releaseName: roadstead
          valueFiles:
          - $values/common.yaml
          - $values/clusters/{{ .nameNormalized }}.yaml
          ignoreMissingValueFiles: true
      - repoURL: https://git.example.org/fleet.git
        targetRevision: main
        ref: values
      syncPolicy:
        automated: {prune: true, selfHeal: true}
        syncOptions:
        - CreateNamespace=true
        - ServerSideApply=true
        - RespectIgnoreDifferences=true
      # The leader points the CRDs' conversion at itself, with its certificate.
      ignoreDifferences:
      - group: apiextensions.k8s.io
        kind: CustomResourceDefinition
        jsonPointers: [/spec/conversion]
