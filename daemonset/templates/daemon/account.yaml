{{- if .Values.daemon.enabled }}
# With dra.enabled and fleet.enabled both false, it has no role and its token is not mounted.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "nodeplugin.daemonMetadata" . | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
