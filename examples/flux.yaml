# Installs Roadstead with Flux, from a Git repository that has this project.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: roadstead
  namespace: flux-system
spec:
  interval: 10m
  url: https://git.example.org/roadstead.git
  ref: {branch: main}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: roadstead
  namespace: flux-system
spec:
  interval: 10m
  releaseName: roadstead
  targetNamespace: kueue-system
  storageNamespace: kueue-system
  chart:
    spec:
      chart: charts/roadstead
      sourceRef: {kind: GitRepository, name: roadstead}
  # The leader upgrades the CRDs, and points their conversion at itself.
  install: {createNamespace: true, crds: Create}
  upgrade: {crds: Skip}
  driftDetection: {mode: enabled}
  values:
    image: {repository: registry.example.org/roadstead}
