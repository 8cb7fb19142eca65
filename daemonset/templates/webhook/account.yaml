{{- if .Values.webhook.enabled }}
{{- $name := include "nodeplugin.webhookClusterName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "nodeplugin.webhookMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "nodeplugin.labels" (list . "webhook") | nindent 4 }}
rules:
  {{- if .Values.webhook.requireNamespaceAnnotation }}
  # Whether the pod's namespace allows shared CPUs.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  {{- end }}
  # What the node in spec.nodeName offers, and whether a group's node is cordoned.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # Where a group's members run.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  {{- if include "nodeplugin.fleet" . }}
  # Which nodes have an open pool, and a daemon that is alive.
  - {apiGroups: [nodeplugin.io], resources: [sharedcpunodes], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
  {{- end }}
  {{- if include "nodeplugin.dra" . }}
  # Whether a pod's claim is for shared CPUs.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "nodeplugin.labels" (list . "webhook") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "nodeplugin.webhookName" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
