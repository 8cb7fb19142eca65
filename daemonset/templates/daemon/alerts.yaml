{{- if and .Values.daemon.enabled .Values.metrics.alerts.enabled }}
{{- $job := printf "job=\"%s/%s\"" .Release.Namespace (include "nodeplugin.name" .) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "nodeplugin.daemonMetadata" . | nindent 2 }}
    {{- with .Values.metrics.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "alerts.yaml" | replace "job=\"nodeplugin\"" $job | fromYaml | toYaml | nindent 2 }}
{{- end }}
