# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourceflavors.kueue.x-k8s.io
spec:
  group: kueue.x-k8s.io
  names:
    kind: ResourceFlavor
    plural: resourceflavors
    shortNames:
    - flavor
    - flavors
    - rf
    singular: resourceflavor
  scope: Cluster
  versions:
  - name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          A kind of node, such as a GPU model or spot capacity, in which queues have
          quota.
        properties:
          spec:
            default: {}
            description: Which nodes the flavor stands for. Leave the spec empty if all nodes are alike.
            properties:
              nodeLabels:
                additionalProperties:
                  type: string
                description: |-
                  The labels of this flavor's nodes. A pod set whose selector or affinity contradicts them cannot use the flavor.
                  They are added to the `nodeSelector` of each pod set that is assigned the flavor.
                maxProperties: 8
                type: object
                x-kubernetes-map-type: atomic
              nodeTaints:
                description: >-
                  The taints of this flavor's nodes. Only pod sets that tolerate them can use the
                  flavor.
                items:
                  description: A mark on nodes that keeps away the pods that do not tolerate it.
                  properties:
                    effect:
                      description: >-
                        What the taint does to pods that do not tolerate it. `PreferNoSchedule` plays
                        no part in admission.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: The name of the taint.
                      type: string
                    timeAdded:
                      description: When the taint was put on the nodes. This plays no part in admission.
                      format: date-time
                      type: string
                    value:
                      description: The value of the taint, if it has one.
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                maxItems: 8
                type: array
              tolerations:
                description: Tolerations that are added to each pod set that is given this flavor.
                items:
                  description: Lets a pod onto nodes with a matching taint.
                  properties:
                    effect:
                      description: "The taint's effect: `NoSchedule`, `PreferNoSchedule` or `NoExecute`. Leave it out to match all three."
                      type: string
                    key:
                      description: The taint's key. Leave it out, with operator `Exists`, to match every taint.
                      type: string
                    operator:
                      description: "`Equal`, the default, matches the given value. `Exists` matches any value."
                      type: string
                    tolerationSeconds:
                      description: >-
                        For `NoExecute`, how many seconds the pod may stay once the taint appears. By
                        default there is no limit.
                      format: int64
                      type: integer
                    value:
                      description: The taint's value, for operator `Equal`.
                      type: string
                  type: object
                maxItems: 8
                type: array
              topologyName:
                description: |-
                  The Topology that arranges this flavor's nodes into blocks and racks. With a Topology, a job is admitted only
                  when its pods fit on the nodes. You cannot change this field once it is set.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            type: object
            x-kubernetes-validations:
            - message: "topologyName cannot be changed once it is set: create another ResourceFlavor"
              rule: "!has(oldSelf.topologyName) || has(self.topologyName) && self.topologyName == oldSelf.topologyName"
        title: ResourceFlavor
        type: object
    served: true
    storage: true
  - deprecated: true
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          A kind of node, such as a GPU model or spot capacity, in which queues have
          quota.
        properties:
          spec:
            default: {}
            description: Which nodes the flavor stands for. Leave the spec empty if all nodes are alike.
            properties:
              nodeLabels:
                additionalProperties:
                  type: string
                description: |-
                  The labels of this flavor's nodes. A pod set whose selector or affinity contradicts them cannot use the flavor.
                  They are added to the `nodeSelector` of each pod set that is assigned the flavor.
                maxProperties: 8
                type: object
                x-kubernetes-map-type: atomic
              nodeTaints:
                description: >-
                  The taints of this flavor's nodes. Only pod sets that tolerate them can use the
                  flavor.
                items:
                  description: A mark on nodes that keeps away the pods that do not tolerate it.
                  properties:
                    effect:
                      description: >-
                        What the taint does to pods that do not tolerate it. `PreferNoSchedule` plays
                        no part in admission.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: The name of the taint.
                      type: string
                    timeAdded:
                      description: When the taint was put on the nodes. This plays no part in admission.
                      format: date-time
                      type: string
                    value:
                      description: The value of the taint, if it has one.
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                maxItems: 8
                type: array
              tolerations:
                description: Tolerations that are added to each pod set that is given this flavor.
                items:
                  description: Lets a pod onto nodes with a matching taint.
                  properties:
                    effect:
                      description: "The taint's effect: `NoSchedule`, `PreferNoSchedule` or `NoExecute`. Leave it out to match all three."
                      type: string
                    key:
                      description: The taint's key. Leave it out, with operator `Exists`, to match every taint.
                      type: string
                    operator:
                      description: "`Equal`, the default, matches the given value. `Exists` matches any value."
                      type: string
                    tolerationSeconds:
                      description: >-
                        For `NoExecute`, how many seconds the pod may stay once the taint appears. By
                        default there is no limit.
                      format: int64
                      type: integer
                    value:
                      description: The taint's value, for operator `Equal`.
                      type: string
                  type: object
                maxItems: 8
                type: array
              topologyName:
                description: |-
                  The Topology that arranges this flavor's nodes into blocks and racks. With a Topology, a job is admitted only
                  when its pods fit on the nodes. You cannot change this field once it is set.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            type: object
            x-kubernetes-validations:
            - message: "topologyName cannot be changed once it is set: create another ResourceFlavor"
              rule: "!has(oldSelf.topologyName) || has(self.topologyName) && self.topologyName == oldSelf.topologyName"
        title: ResourceFlavor
        type: object
    served: true
    storage: false
