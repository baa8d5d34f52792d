apiVersion: v2
name: roadstead
description: One queue for batch jobs across many Kubernetes clusters
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [batch, queue, kueue, multicluster]
