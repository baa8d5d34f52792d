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
                description: This cohort's weight when its parent's idle quota is shared out.
                properties:
                  weight:
                    default: 1
                    description: >-
                      The weight by which idle quota is shared, relative to the weights of its
                      siblings. The default is 1.
                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                    x-kubernetes-int-or-string: true
                type: object
              parentName:
                description: >-
                  The cohort's parent. If cohorts form a cycle, the queues under the cycle admit
                  nothing.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              resourceGroups:
                description: >-
                  Quota that all members share, on top of their own, and limits on borrowing from
                  and lending to the parent.
                items:
                  description: >-
                    Resources that a pod set must take from the same flavor, and the flavors that
                    provide them.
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
                      description: The flavors that provide these resources, in the order in which they are tried.
                      items:
                        description: The quota in one flavor.
                        properties:
                          name:
                            description: The name of the ResourceFlavor.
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
                                    The most that may be borrowed from the cohort, on top of `nominalQuota`. Unset
                                    means no limit.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                                  x-kubernetes-int-or-string: true
                                lendingLimit:
                                  description: >-
                                    The most that other members of the cohort may borrow. Unset means that all idle
                                    quota is lent.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                                  x-kubernetes-int-or-string: true
                                name:
                                  description: The name of the resource.
                                  type: string
                                nominalQuota:
                                  description: >-
                                    How much this queue or cohort owns. Other members of its cohort may borrow what
                                    is not in use.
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
                    description: |-
                      The largest fraction of the cohort's lendable quota that is borrowed of any resource, in thousandths, divided by
                      the weight.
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
                description: This cohort's weight when its parent's idle quota is shared out.
                properties:
                  weight:
                    default: 1
                    description: >-
                      The weight by which idle quota is shared, relative to the weights of its
                      siblings. The default is 1.
                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                    x-kubernetes-int-or-string: true
                type: object
              parentName:
                description: >-
                  The cohort's parent. If cohorts form a cycle, the queues under the cycle admit
                  nothing.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              resourceGroups:
                description: >-
                  Quota that all members share, on top of their own, and limits on borrowing from
                  and lending to the parent.
                items:
                  description: >-
                    Resources that a pod set must take from the same flavor, and the flavors that
                    provide them.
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
                      description: The flavors that provide these resources, in the order in which they are tried.
                      items:
                        description: The quota in one flavor.
                        properties:
                          name:
                            description: The name of the ResourceFlavor.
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
                                    The most that may be borrowed from the cohort, on top of `nominalQuota`. Unset
                                    means no limit.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                                  x-kubernetes-int-or-string: true
                                lendingLimit:
                                  description: >-
                                    The most that other members of the cohort may borrow. Unset means that all idle
                                    quota is lent.
                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                                  x-kubernetes-int-or-string: true
                                name:
                                  description: The name of the resource.
                                  type: string
                                nominalQuota:
                                  description: >-
                                    How much this queue or cohort owns. Other members of its cohort may borrow what
                                    is not in use.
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
                    description: |-
                      The largest fraction of the cohort's lendable quota that is borrowed of any resource, in thousandths, divided by
                      the weight.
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
