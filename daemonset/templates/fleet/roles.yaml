{{- if include "nodeplugin.crds" . }}
{{- /* For people. Bind them with a ClusterRoleBinding. */}}
{{- range $role := list "viewer" "operator" }}
{{- if include "nodeplugin.isOurs" (list $ "rbac.authorization.k8s.io/v1" "ClusterRole" (print "nodeplugin-" $role)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeplugin-{{ $role }}
  labels:
    {{- include "nodeplugin.labels" (list $ "fleet") | nindent 4 }}
rules:
  - {apiGroups: [nodeplugin.io], resources: [sharedcpunodes, sharedcpupolicies], verbs: [get, list, watch]}
  # Which nodes a selector means.
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  # Whose daemon is alive, and whose turn it is.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  {{- if eq $role "operator" }}
  - {apiGroups: [nodeplugin.io], resources: [sharedcpupolicies], verbs: [create, update, patch, delete]}
  - {apiGroups: [nodeplugin.io], resources: [sharedcpunodes], verbs: [update, patch]}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
