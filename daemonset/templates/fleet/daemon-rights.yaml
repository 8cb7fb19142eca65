{{- if and (include "nodeplugin.hasDaemons" .) (include "nodeplugin.reports" .) }}
{{- $name := print (include "nodeplugin.name" .) "-fleet." .Release.Namespace }}
{{- $labels := include "nodeplugin.labels" (list . "daemon") }}
{{- $policy := include "nodeplugin.policy" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  # The policy below holds each of the writes to its own node.
  - {apiGroups: [nodeplugin.io], resources: [sharedcpunodes], verbs: [list, watch, create]}
  - {apiGroups: [nodeplugin.io], resources: [sharedcpunodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Its node's UID, so that its objects go when the node does.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- if $policy }}
  # Which policy selects its node.
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [nodeplugin.io], resources: [sharedcpupolicies], verbs: [list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  # Its heartbeat{{ if $policy }}, and its turn to move{{ end }}.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch{{ if $policy }}, list, watch, delete{{ end }}]}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
{{ include "nodeplugin.daemonSubjects" $ }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [nodeplugin.io], apiVersions: ["*"], resources: [sharedcpunodes, sharedcpunodes/status], operations: [CREATE, UPDATE]}
      - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], resources: [leases], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [""], apiVersions: ["*"], resources: [events], operations: [CREATE]}
  {{- include "nodeplugin.daemonIdentity" . | nindent 2 }}
    - name: versions
      expression: "[dyn(object), dyn(oldObject)].filter(each, each != null)"
  validations:
    - message: a nodeplugin daemon may write only its own node's SharedCpuNode
      expression: >-
        request.resource.resource != "sharedcpunodes" ||
        variables.node != "" && variables.versions.all(each, each.metadata.name == variables.node)
    - message: a nodeplugin daemon may write only its own node's heartbeat and turn
      expression: >-
        request.resource.resource != "leases" ||
        variables.node != "" && variables.versions.all(lease,
        lease.spec.?holderIdentity.orValue("") == variables.node &&
        (lease.metadata.name == "nodeplugin-heartbeat." + variables.node || lease.metadata.name.startsWith("nodeplugin-turn-")))
    - message: a nodeplugin daemon may write only its own Events on pods
      expression: >-
        request.resource.resource != "events" ||
        variables.node != "" && variables.versions.all(event,
        event.involvedObject.?kind.orValue("") == "Pod" && event.?reason.orValue("").startsWith("SharedCpus") &&
        event.?source.?host.orValue("") == variables.node)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
