{{- $values := .Values.networkPolicy | default dict }}
{{- range $component := list "daemon" "webhook" }}
{{- if and $values.enabled (get $.Values $component).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include (print "nodeplugin." $component "Metadata") $ | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "nodeplugin.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- if eq $component "daemon" }}
    - ports: [{port: metrics}]
      {{- with $values.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- else }}
    # No selector can name the API server.
    - ports: [{port: https}]
    {{- end }}
  {{- if or (eq $component "webhook") (include "nodeplugin.dra" $) (include "nodeplugin.reports" $) }}
  egress:
    - ports:
        {{- range $values.apiServerPorts | default (list 443 6443) }}
        - {port: {{ . }}}
        {{- end }}
  {{- end }}
{{- end }}
{{- end }}
{{- if and $values.enabled (include "nodeplugin.keeper" .) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "nodeplugin.keeperMetadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "nodeplugin.selector" (list . "keeper") | nindent 6 }}
  # The keeper needs no network.
  policyTypes: [Ingress, Egress]
{{- end }}
