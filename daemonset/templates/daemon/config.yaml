{{- if and .Values.daemon.enabled .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "nodeplugin.daemonMetadata" . | nindent 2 }}
data:
  {{- if kindIs "string" .Values.config }}
  config.yaml: {{ toJson .Values.config }}
  {{- else }}
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
  {{- end }}
{{- end }}
