{{- if .Values.daemon.enabled }}
# Without dra.enabled or fleet.enabled it is bound to no role, and its token is not mounted.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "nodeplugin.daemonMetadata" . | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
