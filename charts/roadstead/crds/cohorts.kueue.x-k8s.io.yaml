# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cohorts.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: Cohort
    plural: cohorts
    shortNames:
    - co
    singular: cohort
  scope: Cluster
  versions:
  - name: v1beta2
    schema:
      openAPIV3Schema:
        description: A group of ClusterQueues and cohorts that lend each other idle quota.
        properties:
          spec:
            default: {}
            description: The cohort's place in the tree, and the quota that it adds.
            properties:
              fairSharing:
                description: This cohort's standing when its parent's spare quota is shared out.
                properties:
                  weight:
                    default: 1
                    description: The size of this claim on spare quota, relative to its siblings'. Unset is 1.
                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                    x-kubernetes-int-or-string: true
                type: object
              parentName:
                description: >-
                  The cohort that this one belongs to. If cohorts form a cycle, the queues under
                  it admit nothing.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              resourceGroups:
                description: >-
                  Quota that all members share, on top of their own, and limits on trade with the
                  parent.
                items:
                  description: >-
                    Resources that a pod set must take from one flavor together, and the flavors on
                    offer for them.
                  properties:
                    coveredResources:
                      description: >-
                        The resources in this group, such as `cpu`, `memory` or `nvidia.com/gpu`.
                        `pods` counts pods.
                      items:
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    flavors:
                      description: The flavors on offer, in the order in which they are tried.
                      items:
                        description: The quota in one flavor.
                        properties:
                          name:
                            description: The ResourceFlavor.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          resources:
                            description: One quota for each of `coveredResources`, in the same order.
                            items:
                              description: The quota for one resource in one flavor.
                              properties:
                                borrowingLimit:
                                  description: >-
                                    The most that may be borrowed from the cohort, on top of what is owned. Unset
                                    is no limit.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                                  x-kubernetes-int-or-string: true
                                lendingLimit:
                                  description: >-
                                    The most that others in the cohort may borrow from here. Unset lends everything
                                    that is idle.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                                  x-kubernetes-int-or-string: true
                                name:
                                  description: The resource.
                                  type: string
                                nominalQuota:
                                  description: How much is owned here. Others in the cohort may borrow what is not in use.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                                  x-kubernetes-int-or-string: true
                              required:
                              - name
                              - nominalQuota
                              type: object
                            maxItems: 64
                            minItems: 1
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                        required:
                        - name
                        - resources
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - coveredResources
                  - flavors
                  type: object
                maxItems: 16
                type: array
            type: object
          status:
            description: The cohort's present state.
            properties:
              fairSharing:
                description: The cohort's present share of its parent, when fair sharing is on.
                properties:
                  weightedShare:
                    description: >-
                      The largest fraction that it borrows of any resource, in thousandths, divided
                      by its weight.
                    format: int64
                    type: integer
                required:
                - weightedShare
                type: object
            type: object
        title: Cohort
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - deprecated: true
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A group of ClusterQueues and cohorts that lend each other idle quota.
        properties:
          spec:
            default: {}
            description: The cohort's place in the tree, and the quota that it adds.
            properties:
              fairSharing:
                description: This cohort's standing when its parent's spare quota is shared out.
                properties:
                  weight:
                    default: 1
                    description: The size of this claim on spare quota, relative to its siblings'. Unset is 1.
                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                    x-kubernetes-int-or-string: true
                type: object
              parentName:
                description: >-
                  The cohort that this one belongs to. If cohorts form a cycle, the queues under
                  it admit nothing.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              resourceGroups:
                description: >-
                  Quota that all members share, on top of their own, and limits on trade with the
                  parent.
                items:
                  description: >-
                    Resources that a pod set must take from one flavor together, and the flavors on
                    offer for them.
                  properties:
                    coveredResources:
                      description: >-
                        The resources in this group, such as `cpu`, `memory` or `nvidia.com/gpu`.
                        `pods` counts pods.
                      items:
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    flavors:
                      description: The flavors on offer, in the order in which they are tried.
                      items:
                        description: The quota in one flavor.
                        properties:
                          name:
                            description: The ResourceFlavor.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          resources:
                            description: One quota for each of `coveredResources`, in the same order.
                            items:
                              description: The quota for one resource in one flavor.
                              properties:
                                borrowingLimit:
                                  description: >-
                                    The most that may be borrowed from the cohort, on top of what is owned. Unset
                                    is no limit.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                                  x-kubernetes-int-or-string: true
                                lendingLimit:
                                  description: >-
                                    The most that others in the cohort may borrow from here. Unset lends everything
                                    that is idle.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                                  x-kubernetes-int-or-string: true
                                name:
                                  description: The resource.
                                  type: string
                                nominalQuota:
                                  description: How much is owned here. Others in the cohort may borrow what is not in use.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                                  x-kubernetes-int-or-string: true
                              required:
                              - name
                              - nominalQuota
                              type: object
                            maxItems: 64
                            minItems: 1
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                        required:
                        - name
                        - resources
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - coveredResources
                  - flavors
                  type: object
                maxItems: 16
                type: array
            type: object
          status:
            description: The cohort's present state.
            properties:
              fairSharing:
                description: The cohort's present share of its parent, when fair sharing is on.
                properties:
                  weightedShare:
                    description: >-
                      The largest fraction that it borrows of any resource, in thousandths, divided
                      by its weight.
                    format: int64
                    type: integer
                required:
                - weightedShare
                type: object
            type: object
        title: Cohort
        type: object
    served: true
    storage: false
    subresources:
      status: {}
