# Generated from api/. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobkinds.roadstead.dev
spec:
  group: roadstead.dev
  names:
    kind: JobKind
    plural: jobkinds
    singular: jobkind
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.kind
      name: Kind
      type: string
    - jsonPath: .status.conditions[?(@.type=='Active')].status
      name: Active
      type: string
    - jsonPath: .status.conditions[?(@.type=='Active')].reason
      name: Reason
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Tells Roadstead how to queue the objects of the CustomResourceDefinition of the
          same name.
        properties:
          spec:
            description: Where a job of this kind has the fields that Roadstead reads and writes.
            properties:
              active:
                description: |-
                  The job has pods if any of these tests passes. With no tests, an evicted job's quota is freed as soon as the job
                  is suspended.
                items:
                  description: "A test of a job: either of a `condition`, or of a `field`."
                  properties:
                    condition:
                      description: A type in `status.conditions`, whose status has to be `True`.
                      type: string
                    every:
                      description: >-
                        If true, `*` has to match at least one item, and every item has to pass. By
                        default, any one item is enough.
                      type: boolean
                    field:
                      description: >-
                        The path of a field. Without `in` or `notIn`, the field has to exist, and not
                        be false, 0 or empty.
                      maxLength: 256
                      minLength: 1
                      type: string
                    in:
                      description: The field, as text, has to be one of these. A field that is missing is `""`.
                      items:
                        type: string
                      maxItems: 32
                      type: array
                    notIn:
                      description: The field, as text, has to be none of these. A field that is missing is `""`.
                      items:
                        type: string
                      maxItems: 32
                      type: array
                  type: object
                maxItems: 16
                type: array
              failed:
                description: The job has failed for good if any of these tests passes.
                items:
                  description: "A test of a job: either of a `condition`, or of a `field`."
                  properties:
                    condition:
                      description: A type in `status.conditions`, whose status has to be `True`.
                      type: string
                    every:
                      description: >-
                        If true, `*` has to match at least one item, and every item has to pass. By
                        default, any one item is enough.
                      type: boolean
                    field:
                      description: >-
                        The path of a field. Without `in` or `notIn`, the field has to exist, and not
                        be false, 0 or empty.
                      maxLength: 256
                      minLength: 1
                      type: string
                    in:
                      description: The field, as text, has to be one of these. A field that is missing is `""`.
                      items:
                        type: string
                      maxItems: 32
                      type: array
                    notIn:
                      description: The field, as text, has to be none of these. A field that is missing is `""`.
                      items:
                        type: string
                      maxItems: 32
                      type: array
                  type: object
                maxItems: 16
                type: array
              idleStatus:
                description: >-
                  The status that a job gets on the manager after it has left its worker. The
                  default is an empty status.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              kind:
                description: The kind, as the CRD spells it in `spec.names.kind`.
                maxLength: 63
                minLength: 1
                type: string
              managedBy:
                description: |-
                  The field that tells the kind's operator to leave a job alone. Without this field, jobs cannot be sent to worker
                  clusters.
                properties:
                  operator:
                    description: >-
                      The value that names the kind's own operator, if there is one. A missing field
                      always means that operator.
                    type: string
                  path:
                    description: The path of the field, such as `spec.managedBy`.
                    maxLength: 256
                    minLength: 1
                    type: string
                required:
                - path
                type: object
              message:
                description: >-
                  The path of a message about how the job ended, for a kind whose conditions have
                  no such message.
                maxLength: 256
                minLength: 1
                type: string
              notCopied:
                description: |-
                  The paths of fields that are left out of a job's copy on a worker, such as a field that would make the copy
                  delete itself before the manager has seen its result.
                items:
                  description: >-
                    Field names joined by dots. In a test, `*` stands for every item of a list or
                    map.
                  maxLength: 256
                  minLength: 1
                  type: string
                maxItems: 16
                type: array
              podSets:
                description: The groups of identical pods that a job has.
                items:
                  description: >-
                    Describes one pod set or, with `forEach`, one pod set for each item of a list
                    or map.
                  properties:
                    count:
                      description: >-
                        The numbers whose product is the count of pods. With no numbers, there is one
                        pod.
                      items:
                        description: A number in a job.
                        properties:
                          default:
                            description: >-
                              The value that the operator assumes if the job omits the number. Without a
                              default, such a job stays suspended.
                            format: int32
                            minimum: 0.0
                            type: integer
                          path:
                            description: The path of the number.
                            maxLength: 256
                            minLength: 1
                            type: string
                        required:
                        - path
                        type: object
                      maxItems: 4
                      type: array
                    forEach:
                      description: >-
                        The path of a list or map with an item for each pod set. The rule's other paths
                        then start at the item.
                      maxLength: 256
                      minLength: 1
                      type: string
                    indexLabel:
                      description: The label in which the operator gives each pod its rank.
                      type: string
                    name:
                      description: The name of the pod set, if `forEach` is not set. The default is `main`.
                      type: string
                    nameFrom:
                      description: >-
                        The path of each item's name. The default is the key in a map, and the field
                        `name` in a list.
                      maxLength: 256
                      minLength: 1
                      type: string
                    order:
                      description: The names, in lower case, of the items whose pod sets come first.
                      items:
                        type: string
                      maxItems: 18
                      type: array
                    template:
                      description: The path of the pod template.
                      maxLength: 256
                      minLength: 1
                      type: string
                  required:
                  - template
                  type: object
                maxItems: 18
                minItems: 1
                type: array
              priorityClass:
                description: >-
                  The path of a field that may name a PriorityClass. That class then counts
                  instead of the pods' own.
                maxLength: 256
                minLength: 1
                type: string
              ready:
                description: >-
                  All the job's pods are ready if any of these tests passes. With no tests, a job
                  is ready as soon as it starts.
                items:
                  description: "A test of a job: either of a `condition`, or of a `field`."
                  properties:
                    condition:
                      description: A type in `status.conditions`, whose status has to be `True`.
                      type: string
                    every:
                      description: >-
                        If true, `*` has to match at least one item, and every item has to pass. By
                        default, any one item is enough.
                      type: boolean
                    field:
                      description: >-
                        The path of a field. Without `in` or `notIn`, the field has to exist, and not
                        be false, 0 or empty.
                      maxLength: 256
                      minLength: 1
                      type: string
                    in:
                      description: The field, as text, has to be one of these. A field that is missing is `""`.
                      items:
                        type: string
                      maxItems: 32
                      type: array
                    notIn:
                      description: The field, as text, has to be none of these. A field that is missing is `""`.
                      items:
                        type: string
                      maxItems: 32
                      type: array
                  type: object
                maxItems: 16
                type: array
              refuse:
                description: >-
                  Settings with which a job cannot be queued safely. The webhook refuses a job
                  that has any of them.
                items:
                  description: A setting that the webhook refuses.
                  properties:
                    field:
                      description: |-
                        The path of the field. Without `in` or `notIn`, the job is refused unless the field is missing, false, 0 or
                        empty.
                      maxLength: 256
                      minLength: 1
                      type: string
                    in:
                      description: >-
                        The job is refused if the field, as text, is one of these. A field that is
                        missing is `""`.
                      items:
                        type: string
                      maxItems: 32
                      type: array
                    message:
                      description: The message that the job's owner sees, after the path of the field.
                      maxLength: 512
                      minLength: 1
                      type: string
                    notIn:
                      description: The job is refused if the field, as text, is none of these.
                      items:
                        type: string
                      maxItems: 32
                      type: array
                  required:
                  - field
                  - message
                  type: object
                maxItems: 16
                type: array
              succeeded:
                description: The job has succeeded if any of these tests passes.
                items:
                  description: "A test of a job: either of a `condition`, or of a `field`."
                  properties:
                    condition:
                      description: A type in `status.conditions`, whose status has to be `True`.
                      type: string
                    every:
                      description: >-
                        If true, `*` has to match at least one item, and every item has to pass. By
                        default, any one item is enough.
                      type: boolean
                    field:
                      description: >-
                        The path of a field. Without `in` or `notIn`, the field has to exist, and not
                        be false, 0 or empty.
                      maxLength: 256
                      minLength: 1
                      type: string
                    in:
                      description: The field, as text, has to be one of these. A field that is missing is `""`.
                      items:
                        type: string
                      maxItems: 32
                      type: array
                    notIn:
                      description: The field, as text, has to be none of these. A field that is missing is `""`.
                      items:
                        type: string
                      maxItems: 32
                      type: array
                  type: object
                maxItems: 16
                type: array
              suspend:
                description: The field that suspends a job, so that it has no pods.
                properties:
                  path:
                    description: >-
                      The path of a boolean, such as `spec.suspend`, which is true while the job is
                      suspended.
                    maxLength: 256
                    minLength: 1
                    type: string
                required:
                - path
                type: object
              version:
                description: The version of the CRD that the paths refer to, such as `v1`.
                maxLength: 63
                minLength: 1
                type: string
            required:
            - kind
            - podSets
            - suspend
            - version
            type: object
          status:
            description: Whether the object can be used.
            properties:
              conditions:
                description: The condition `Active` says whether the object can be used, and if not, why.
                items:
                  description: One fact about the state of an object.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: The reason for the status, in a sentence for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that the condition is based on.
                      format: int64
                      type: integer
                    reason:
                      description: The reason for the status, in one word for programs.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: Whether the condition is true.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The name of the condition.
                      maxLength: 316
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        title: JobKind
        type: object
    served: true
    storage: true
    subresources:
      status: {}
