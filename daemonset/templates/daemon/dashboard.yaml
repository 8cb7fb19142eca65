{{- if dig "metrics" "dashboard" "enabled" false .Values.AsMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "nodeplugin.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $own := .Values.metrics.dashboard.labels | default (dict "grafana_dashboard" "1") }}
    {{- include "nodeplugin.labelsWith" (list . "dashboard" $own) | nindent 4 }}
data:
  nodeplugin.json: {{ .Files.Get "dashboard.json" | toJson }}
{{- end }}
