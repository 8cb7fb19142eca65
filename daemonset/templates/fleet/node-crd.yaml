{{- define "nodeplugin.containerFields" -}}
namespace: {type: string, description: Its pod's namespace.}
pod: {type: string, description: Its pod.}
container: {type: string, description: Its name.}
reason: {type: string, description: Why.}
{{- end }}
{{- if and (include "nodeplugin.crds" .) (include "nodeplugin.isOurs" (list . "apiextensions.k8s.io/v1" "CustomResourceDefinition" "sharedcpunodes.nodeplugin.io")) }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sharedcpunodes.nodeplugin.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: nodeplugin.io
  scope: Cluster
  names: {kind: SharedCpuNode, plural: sharedcpunodes, singular: sharedcpunode, categories: [nodeplugin]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Config, type: string, jsonPath: '.status.conditions[?(@.type=="ConfigApplied")].reason'}
        - {name: Healthy, type: string, jsonPath: '.status.conditions[?(@.type=="Healthy")].status'}
        - {name: Source, type: string, jsonPath: .status.config.name}
        - {name: Containers, type: integer, jsonPath: .status.containerCount}
        - {name: Version, type: string, jsonPath: .status.version}
        - {name: Hash, type: string, jsonPath: .status.config.hash, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: One node's shared CPU pools. Its daemon makes it, and it goes with the Node.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              description: Orders for the daemon.
              default: {}
              properties:
                {{- range $key, $meaning := dict "cordon" "Pools that take no new containers." "drain" "Pools that are cordoned, and whose containers move to others." }}
                {{ $key }}:
                  type: array
                  description: {{ $meaning }}
                  default: []
                  maxItems: 1000
                  x-kubernetes-list-type: set
                  items: {type: string, pattern: '{{ include "nodeplugin.poolName" $ }}'}
                {{- end }}
                rebalance:
                  type: object
                  description: Moves containers to a better pool that has room again, once for each id.
                  required: [id]
                  x-kubernetes-validations:
                    - rule: (self.pod == '') == (self.__namespace__ == '')
                      message: give namespace and pod together
                  properties:
                    id: {type: string, minLength: 1, maxLength: 64, description: Any text that differs from the last.}
                    namespace: {type: string, default: "", maxLength: 63, description: The pod's.}
                    pod: {type: string, default: "", maxLength: 253, description: Only this pod. Empty is all.}
                    dryRun: {type: boolean, description: Only says what would move.}
                measure:
                  type: object
                  description: Orders to measure, by their ids. kubectl nodeplugin top, threads and advise write and remove them.
                  maxProperties: 32
                  additionalProperties:
                    type: object
                    required: [command, seconds]
                    properties:
                      command: {type: string, maxLength: 32, description: "top, threads or advise."}
                      seconds: {type: number, minimum: 0, description: How long to watch for.}
                      daemon: {type: string, maxLength: 64, description: As in status.measuring. No other daemon carries it out.}
                      pod: {type: string, maxLength: 317, description: "NAMESPACE/POD, for threads."}
            status:
              type: object
              description: What the daemon last reported. Only its heartbeat Lease tells whether that is current, which kubectl nodeplugin status checks.
              properties:
                version: {type: string, description: The daemon's.}
                observedGeneration: {type: integer, description: That of the spec whose cordons are in force.}
                leaseNamespace: {type: string, description: Where its heartbeat and its turns are.}
                runtime: {type: string, description: containerd or cri-o.}
                cpuMultiple: {type: integer, description: "The kubelet admits only CPU requests that are a multiple of it, under full-pcpus-only."}
                conditions:
                  type: array
                  description: Ready, ConfigApplied and Healthy.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string, description: Which.}
                      status: {type: string, enum: ["True", "False", Unknown], description: Whether it holds.}
                      reason: {type: string, description: One of a few fixed words.}
                      message: {type: string, description: The details.}
                      lastTransitionTime: {type: string, format: date-time, description: When the status last changed.}
                config:
                  type: object
                  description: The config in force.
                  properties:
                    source: {type: string, description: "policy, file, flag or none."}
                    name: {type: string, description: "The policy's name, the file's path or the flag's value."}
                    generation: {type: integer, description: The policy's.}
                    hash: {type: string, description: Alike for configs that say the same.}
                    followsPolicies: {type: boolean, description: Whether the daemon runs with --policy.}
                    offered: {type: string, description: NAME/GENERATION of the last policy that it tried.}
                    offeredRevision: {type: string, description: That policy's UID and a checksum of its spec.}
                    allowExclusivePools: {type: boolean, description: As in the config.}
                knobs:
                  type: array
                  description: What the config lets a pod have tuned.
                  items:
                    type: object
                    properties:
                      name: {type: string, description: "interrupts, wake-latency or governor:NAME."}
                      missing: {type: string, description: Why the node cannot serve it; empty if it can.}
                pools:
                  type: array
                  description: The pools and their fill.
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string, description: Its name.}
                      cpus: {type: string, description: Its usable CPUs.}
                      containers: {type: integer, description: How many it has.}
                      maxContainers: {type: integer, description: How many it takes.}
                      budgetUsed: {type: integer, description: "The sum of their budgets, in percent of a CPU."}
                      budgetTotal: {type: integer, description: 100 for each CPU.}
                      cordonedBy: {type: array, items: {type: string}, description: "node for a command there, api for this object's spec."}
                      namespaces: {type: array, items: {type: string}, description: Those that it is kept for.}
                      borrowed: {type: string, description: "Where its borrowed CPUs are: home, short, far or reserved."}
                containerCount: {type: integer, description: How many containers have a pool.}
                containers:
                  type: array
                  description: The first 1,000 of them.
                  items:
                    type: object
                    properties:
                      {{- include "nodeplugin.containerFields" . | nindent 22 }}
                      state: {type: string, description: "assumed until it starts, then bound or moving."}
                      pool: {type: string, description: Its pool.}
                      exclusive: {type: string, description: Its own CPUs.}
                      shared: {type: string, description: Its pool's CPUs.}
                      budget: {type: integer, description: In percent of a CPU. 0 is no cap.}
                waiting:
                  type: array
                  description: The first 100 containers that were refused, and that the kubelet will try again.
                  items:
                    type: object
                    properties:
                      {{- include "nodeplugin.containerFields" . | nindent 22 }}
                      code: {type: string, description: One of a few fixed words.}
                problems:
                  type: array
                  description: The first 50 open problems, the node's own first.
                  items:
                    type: object
                    properties:
                      kind: {type: string, description: One of a few fixed words.}
                      message: {type: string, description: What is wrong.}
                findings:
                  type: array
                  description: The first 50 that doctor and verify last found, errors first.
                  items:
                    type: object
                    properties:
                      code: {type: string, description: The check's word for it.}
                      severity: {type: string, description: error or warning.}
                      message: {type: string, description: What is wrong.}
                      fix: {type: string, description: What to do.}
                      since: {type: string, format: date-time, description: "When it was first found, by the node's clock."}
                measuring:
                  type: object
                  description: What has come of spec.measure.
                  properties:
                    daemon: {type: string, description: Differs at each start of the daemon.}
                    answers:
                      type: array
                      description: One for each order to this daemon. It goes when its order does.
                      items:
                        type: object
                        properties:
                          id: {type: string, description: That of its order.}
                          state: {type: string, description: "running, done, failed, or after five minutes expired."}
                          report: {type: string, description: "The command's JSON, of up to 256 KiB."}
                          error: {type: string, description: Why it failed.}
                          cut:
                            type: array
                            description: What was left out of the report, so that it fits.
                            items:
                              type: object
                              properties:
                                list: {type: string, description: The key of the lists that were cut.}
                                entries: {type: integer, description: How many they lack.}
                unlisted:
                  type: object
                  description: How many entries were cut from each list.
                  properties:
                    {{- range $key := list "pools" "knobs" "waiting" "problems" "findings" }}
                    {{ $key }}: {type: integer, description: Cut from {{ $key }}.}
                    {{- end }}
                rebalance:
                  type: object
                  description: The outcome of the last one, with up to 250 containers.
                  properties:
                    id: {type: string, description: That of its order.}
                    error: {type: string, description: Why it was not tried.}
                    unlisted: {type: integer, description: How many more containers it was about.}
                    {{- range $key, $meaning := dict "moved" "Those that moved or would." "stuck" "Those that could not." }}
                    {{ $key }}:
                      type: array
                      description: {{ $meaning }}
                      items:
                        type: object
                        properties:
                          {{- include "nodeplugin.containerFields" $ | nindent 26 }}
                          fromPool: {type: string, description: Where it was.}
                          toPool: {type: string, description: Where it went.}
                    {{- end }}
{{- end }}
