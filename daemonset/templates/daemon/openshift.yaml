{{- if and .Values.daemon.enabled .Values.openshift.enabled }}
# Allows what the DaemonSet asks for, to its service account alone.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ include "nodeplugin.name" . }}.{{ .Release.Namespace }}
  labels:
    {{- include "nodeplugin.labels" (list . "daemon") | nindent 4 }}
users:
  - system:serviceaccount:{{ .Release.Namespace }}:{{ include "nodeplugin.name" . }}
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPID: true
allowHostPorts: false
allowPrivilegeEscalation: false
allowPrivilegedContainer: false
allowedCapabilities:
  {{- include "nodeplugin.capabilities" . | nindent 2 }}
requiredDropCapabilities: [ALL]
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: [runtime/default]
volumes: [configMap, hostPath{{ if or (include "nodeplugin.dra" .) (include "nodeplugin.reports" .) }}, projected{{ end }}]
{{- end }}
