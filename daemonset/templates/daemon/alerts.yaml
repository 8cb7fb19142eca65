{{- if and .Values.daemon.enabled .Values.metrics.alerts.enabled }}
{{- $job := printf "job=\"%s/%s\"" .Release.Namespace (include "nodeplugin.name" .) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "nodeplugin.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodeplugin.labelsWith" (list . "daemon" .Values.metrics.alerts.labels) | nindent 4 }}
spec:
  {{- .Files.Get "alerts.yaml" | replace "job=\"nodeplugin\"" $job | fromYaml | toYaml | nindent 2 }}
{{- end }}
