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
          Has Roadstead queue the objects of the CustomResourceDefinition of the same
          name.
        properties:
          spec:
            description: Where such a job keeps what the queue has to read and write.
            properties:
              active:
                description: |-
                  It has pods if any of these holds. With none, an evicted job's quota is freed as soon as it is
                  suspended.
                items:
                  description: "A test of a job: either of a `condition`, or of a `field`."
                  properties:
                    condition:
                      description: A type in `status.conditions`, whose status has to be `True`.
                      type: string
                    every:
                      description: >-
                        Whether every item that `*` stands for has to pass, and at least one be there.
                        By default any will do.
                      type: boolean
                    field:
                      description: >-
                        The path of a field. Without `in` or `notIn`, it has to be there, and not
                        false, 0 or empty.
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
                description: The job has failed for good if any of these holds.
                items:
                  description: "A test of a job: either of a `condition`, or of a `field`."
                  properties:
                    condition:
                      description: A type in `status.conditions`, whose status has to be `True`.
                      type: string
                    every:
                      description: >-
                        Whether every item that `*` stands for has to pass, and at least one be there.
                        By default any will do.
                      type: boolean
                    field:
                      description: >-
                        The path of a field. Without `in` or `notIn`, it has to be there, and not
                        false, 0 or empty.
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
                  The status that a job is given on the manager once it has left its worker. It
                  is empty by default.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              kind:
                description: The kind, as the CRD spells it in `spec.names.kind`.
                maxLength: 63
                minLength: 1
                type: string
              managedBy:
                description: >-
                  The field that keeps the kind's operator away from a job. Without it, jobs
                  cannot be sent to workers.
                properties:
                  operator:
                    description: >-
                      The value that means the kind's own operator, if there is one besides leaving
                      it out.
                    type: string
                  path:
                    description: Its path, such as `spec.managedBy`.
                    maxLength: 256
                    minLength: 1
                    type: string
                required:
                - path
                type: object
              message:
                description: The path of a message about how the job ended, if its conditions have none.
                maxLength: 256
                minLength: 1
                type: string
              notCopied:
                description: |-
                  The paths of fields that are left out of a job's copy on a worker, such as one that would make it
                  delete itself before its result is seen.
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
                  description: Where one pod set is described, or one for each item of a list or map.
                  properties:
                    count:
                      description: The numbers whose product is the count of pods. With none, there is one pod.
                      items:
                        description: A number in a job.
                        properties:
                          default:
                            description: >-
                              What the operator takes it for if it is left out. Without this, a job that
                              leaves it out stays held.
                            format: int32
                            minimum: 0.0
                            type: integer
                          path:
                            description: Its path.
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
                        The path of a list or map with an item for each pod set. The other paths here
                        then start at the item.
                      maxLength: 256
                      minLength: 1
                      type: string
                    indexLabel:
                      description: The label in which the operator gives each pod its rank.
                      type: string
                    name:
                      description: The name of the pod set, without `forEach`. It is `main` by default.
                      type: string
                    nameFrom:
                      description: >-
                        The path of each item's name. By default it is the key in a map, and the field
                        `name` in a list.
                      maxLength: 256
                      minLength: 1
                      type: string
                    order:
                      description: The names, in lower case, of the items that come first.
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
                  The path of a field that may name a PriorityClass, which then counts instead of
                  the pods' own.
                maxLength: 256
                minLength: 1
                type: string
              ready:
                description: >-
                  All its pods are ready if any of these holds. With none, a job is ready as soon
                  as it is started.
                items:
                  description: "A test of a job: either of a `condition`, or of a `field`."
                  properties:
                    condition:
                      description: A type in `status.conditions`, whose status has to be `True`.
                      type: string
                    every:
                      description: >-
                        Whether every item that `*` stands for has to pass, and at least one be there.
                        By default any will do.
                      type: boolean
                    field:
                      description: >-
                        The path of a field. Without `in` or `notIn`, it has to be there, and not
                        false, 0 or empty.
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
                description: Settings with which a job cannot be queued safely.
                items:
                  description: A setting that the webhook refuses.
                  properties:
                    field:
                      description: >-
                        The path of the field. Without `in` or `notIn`, it is refused unless it is
                        missing, false, 0 or empty.
                      maxLength: 256
                      minLength: 1
                      type: string
                    in:
                      description: It is refused if, as text, it is one of these. A field that is missing is `""`.
                      items:
                        type: string
                      maxItems: 32
                      type: array
                    message:
                      description: What the job's owner is told, after the path of that field.
                      maxLength: 512
                      minLength: 1
                      type: string
                    notIn:
                      description: It is refused if, as text, it is none of these.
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
                description: The job has ended well if any of these holds.
                items:
                  description: "A test of a job: either of a `condition`, or of a `field`."
                  properties:
                    condition:
                      description: A type in `status.conditions`, whose status has to be `True`.
                      type: string
                    every:
                      description: >-
                        Whether every item that `*` stands for has to pass, and at least one be there.
                        By default any will do.
                      type: boolean
                    field:
                      description: >-
                        The path of a field. Without `in` or `notIn`, it has to be there, and not
                        false, 0 or empty.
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
                description: The field that keeps the job from having pods.
                properties:
                  path:
                    description: >-
                      The path of a boolean, such as `spec.suspend`, which is true while the job is
                      held.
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
            description: Whether it can be used.
            properties:
              conditions:
                description: "`Active` says whether it can be used, and if not, why."
                items:
                  description: One fact about the state of an object.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: Why, in a sentence for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the spec on which this was judged.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word for programs.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which fact this is about.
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
