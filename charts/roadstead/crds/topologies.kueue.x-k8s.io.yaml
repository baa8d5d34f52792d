# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: topologies.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: Topology
    plural: topologies
    shortNames:
    - topo
    singular: topology
  scope: Cluster
  versions:
  - name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          The levels, such as blocks and racks, in which the nodes of a flavor are
          arranged.
        properties:
          spec:
            description: How nodes are arranged.
            properties:
              levels:
                description: |-
                  The levels, from the widest to the narrowest. If `kubernetes.io/hostname` is last, each pod is assigned a node.
                  The levels can be changed only if that label is last both before and after the change.
                items:
                  description: One level.
                  properties:
                    nodeLabel:
                      description: The node label whose value names the node's domain at this level.
                      maxLength: 316
                      minLength: 1
                      type: string
                  required:
                  - nodeLabel
                  type: object
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: "can be changed only if kubernetes.io/hostname is and stays last: create another Topology"
                  rule: >-
                    self == oldSelf || self[size(self) - 1].nodeLabel == 'kubernetes.io/hostname'
                    && oldSelf[size(oldSelf) - 1].nodeLabel == 'kubernetes.io/hostname'
            required:
            - levels
            type: object
        required:
        - spec
        title: Topology
        type: object
    served: true
    storage: true
  - deprecated: true
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          The levels, such as blocks and racks, in which the nodes of a flavor are
          arranged.
        properties:
          spec:
            description: How nodes are arranged.
            properties:
              levels:
                description: |-
                  The levels, from the widest to the narrowest. If `kubernetes.io/hostname` is last, each pod is assigned a node.
                  The levels can be changed only if that label is last both before and after the change.
                items:
                  description: One level.
                  properties:
                    nodeLabel:
                      description: The node label whose value names the node's domain at this level.
                      maxLength: 316
                      minLength: 1
                      type: string
                  required:
                  - nodeLabel
                  type: object
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: "can be changed only if kubernetes.io/hostname is and stays last: create another Topology"
                  rule: >-
                    self == oldSelf || self[size(self) - 1].nodeLabel == 'kubernetes.io/hostname'
                    && oldSelf[size(oldSelf) - 1].nodeLabel == 'kubernetes.io/hostname'
            required:
            - levels
            type: object
        required:
        - spec
        title: Topology
        type: object
    served: true
    storage: false
