{{- if and .Values.daemon.enabled .Values.metrics.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "nodeplugin.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodeplugin.labelsWith" (list . "daemon" .Values.metrics.podMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "nodeplugin.selector" (list . "daemon") | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.metrics.podMonitor.interval }}
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
{{- end }}
