{{- if .Values.daemon.enabled }}
# Bound to no role, and its token is not mounted: the daemon never calls the API server.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "nodeplugin.daemonMetadata" . | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
