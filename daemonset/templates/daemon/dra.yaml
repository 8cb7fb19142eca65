{{- if and (include "nodeplugin.hasDaemons" .) (include "nodeplugin.dra" .) }}
{{- $name := print (include "nodeplugin.name" .) "." .Release.Namespace }}
{{- $labels := include "nodeplugin.labels" (list . "daemon") }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  # Its node's seats. The policy below keeps it from any other's.
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, update, delete]}
  # The seat of a claim that the kubelet has it prepare.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  # Its node's UID, so that the slices go when the node does, and its kubelet's version.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- if include "nodeplugin.draResource" . }}
  # Whether the cluster has kept the class's resource name.
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], resourceNames: [shared-cpus-by-resource], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
{{ include "nodeplugin.daemonSubjects" . }}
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
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceslices], operations: [CREATE, UPDATE, DELETE]}
  {{- include "nodeplugin.daemonIdentity" . | nindent 2 }}
  validations:
    - message: a nodeplugin daemon may write only its own driver's slices of its own node
      expression: >-
        variables.node != "" && [object, oldObject].all(slice, slice == null ||
        slice.spec.driver == "shared-cpus.nodeplugin.io" &&
        slice.spec.?nodeName.orValue("") == variables.node &&
        slice.spec.pool.name.startsWith(variables.node + "/"))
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
