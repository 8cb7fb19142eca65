{{- if and (include "nodeplugin.crds" .) (include "nodeplugin.isOurs" (list . "apiextensions.k8s.io/v1" "CustomResourceDefinition" "sharedcpupolicies.nodeplugin.io")) }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sharedcpupolicies.nodeplugin.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: nodeplugin.io
  scope: Cluster
  names: {kind: SharedCpuPolicy, plural: sharedcpupolicies, singular: sharedcpupolicy, categories: [nodeplugin]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Priority, type: integer, jsonPath: .spec.priority}
        - {name: Shared CPUs, type: string, jsonPath: .spec.config.sharedCpus}
        - {name: On change, type: string, jsonPath: .spec.config.onChange}
        - {name: Max unavailable, type: integer, jsonPath: .spec.maxUnavailable}
        - {name: Generation, type: integer, jsonPath: .metadata.generation}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: The shared CPU pools of the nodes that it selects.
          required: [spec]
          x-kubernetes-validations:
            - rule: size(self.metadata.name) <= 63
              message: the name becomes a label's value, so keep it to 63 characters
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              description: Which nodes, with which config, and how fast.
              required: [config]
              properties:
                nodeSelector:
                  type: object
                  description: A label selector. Empty selects every node.
                  properties:
                    matchLabels:
                      type: object
                      description: Labels that a node must have.
                      additionalProperties: {type: string}
                    matchExpressions:
                      type: array
                      description: Conditions that a node's labels must all meet.
                      maxItems: 64
                      items:
                        type: object
                        required: [key, operator]
                        x-kubernetes-validations:
                          - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            message: In and NotIn need values, and Exists and DoesNotExist take none
                        properties:
                          key: {type: string, minLength: 1, description: The label.}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist], description: How it is compared.}
                          values: {type: array, items: {type: string}, description: For In and NotIn.}
                priority:
                  type: integer
                  format: int32
                  default: 0
                  description: Of the policies that select a node, the highest wins. In a tie, none does.
                maxUnavailable:
                  type: integer
                  minimum: 1
                  maximum: 10000
                  default: 1
                  description: How many nodes move their containers at a time, under onChange move.
                config:
                  type: object
                  description: The keys of the daemon's config file.
                  x-kubernetes-validations:
                    - rule: has(self.sharedCpus) != has(self.pools)
                      message: give either sharedCpus or pools
                    - rule: "!has(self.pools) || !has(self.splitBy) || self.splitBy == 'none'"
                      message: splitBy goes with sharedCpus, and not with pools
                    - rule: "!has(self.systemCores) || has(self.sharedCpus) && self.sharedCpus == 'auto' && !has(self.reservedCpus)"
                      message: systemCores goes with sharedCpus auto, in place of reservedCpus
                    - rule: "!has(self.coresPerPool) || has(self.sharedCpus) && self.sharedCpus == 'unallocated'"
                      message: coresPerPool goes with sharedCpus unallocated
                    - rule: "!has(self.allowExclusivePools) || !self.allowExclusivePools || !has(self.sharedCpus) || self.sharedCpus != 'unallocated'"
                      message: allowExclusivePools needs reserved pools
                    - rule: "!has(self.defaultBudget) || !has(self.maxBudget) || self.defaultBudget <= self.maxBudget"
                      message: defaultBudget is over maxBudget
                  properties:
                    sharedCpus:
                      x-kubernetes-int-or-string: true
                      pattern: ^(auto|unallocated|{{ include "nodeplugin.cpuList" . }})$
                      minimum: 0
                      description: A CPU list such as 2-3,34-35, auto for the kubelet's reserved CPUs less the system's, or unallocated to borrow free cores.
                    coresPerPool: {type: integer, minimum: 1, maximum: 8192, description: How many cores each pool borrows.}
                    splitBy: {type: string, enum: [none, l3, numa, socket], description: Makes a pool of the shared CPUs in each.}
                    pools:
                      type: array
                      description: Named pools, in place of sharedCpus and splitBy.
                      minItems: 1
                      maxItems: 1000
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [name]
                      items:
                        type: object
                        required: [name, cpus]
                        properties:
                          name: {type: string, pattern: '{{ include "nodeplugin.poolName" . }}', description: Its name.}
                          cpus:
                            x-kubernetes-int-or-string: true
                            pattern: ^{{ include "nodeplugin.cpuList" . }}$
                            minimum: 0
                            description: Its CPU list.
                          maxContainers: {type: integer, minimum: 1, maximum: 10000, description: How many containers it takes.}
                          namespaces:
                            type: array
                            description: Keeps it for these namespaces.
                            minItems: 1
                            items: {type: string, pattern: '^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$'}
                    reservedCpus:
                      x-kubernetes-int-or-string: true
                      pattern: ^({{ include "nodeplugin.cpuList" . }})?$
                      minimum: 0
                      description: The system's own CPUs.
                    systemCores: {type: integer, minimum: 1, maximum: 8192, description: How many of the kubelet's reserved cores are the system's.}
                    resources:
                      type: array
                      description: The names under which a pod can ask.
                      minItems: 1
                      items: {type: string, pattern: '^[a-z0-9.-]+/[A-Za-z0-9_.-]+$'}
                    maxContainers: {type: integer, minimum: 1, maximum: 10000, description: How many containers a node takes.}
                    onChange: {type: string, enum: [keep, move], description: Whether running containers follow a change.}
                    threads: {type: string, enum: [auto, manual], description: Whether the daemon places the threads of a pod that does not say.}
                    fairness: {type: boolean, description: Whether a container that crowds its pool is held to its share.}
                    allowExclusivePools: {type: boolean, description: Lets a pod keep a pool to itself.}
                    allowTuning:
                      type: array
                      description: What a pod may have tuned for its exclusive CPUs.
                      items: {type: string, enum: [interrupts, wake-latency]}
                    allowGovernors:
                      type: array
                      description: The governors that a pod may name.
                      items: {type: string, pattern: '^[a-z][a-z0-9_-]{0,14}$'}
                    defaultBudget: {type: integer, minimum: 1, maximum: 819200, description: The percent of a CPU for a container that names none.}
                    maxBudget: {type: integer, minimum: 1, maximum: 819200, description: The largest budget that a container may name.}
{{- end }}
{{- if and (include "nodeplugin.crds" .) (include "nodeplugin.isOurs" (list . "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" "sharedcpupolicies.nodeplugin.io")) }}
---
# A schema's own rules may not take a list apart, as their cost could not be bounded beforehand.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sharedcpupolicies.nodeplugin.io
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [nodeplugin.io], apiVersions: ["*"], resources: [sharedcpupolicies], operations: [CREATE, UPDATE]}
  variables:
    - name: reversed
      expression: >-
        ([string(dyn(object).spec.config.?sharedCpus.orValue("")), string(dyn(object).spec.config.?reservedCpus.orValue(""))] +
        dyn(object).spec.config.?pools.orValue([]).map(pool, string(pool.cpus)))
        .join(",").replace(" ", "").findAll("[0-9]+-[0-9]+")
        .filter(range, int(range.split("-")[0]) > int(range.split("-")[1]))
  validations:
    - expression: size(variables.reversed) == 0
      messageExpression: '"bad CPU range " + variables.reversed[0] + "; use LOW-HIGH"'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sharedcpupolicies.nodeplugin.io
spec:
  policyName: sharedcpupolicies.nodeplugin.io
  validationActions: [Deny]
{{- end }}
