{{- $classes := list }}
{{- range $part := list (merge (pick .Values "priorityClassName") .Values.daemon) .Values.webhook }}
{{- if and $part.enabled (hasPrefix "system-" ($part.priorityClassName | default "")) }}
{{- $classes = append $classes $part.priorityClassName }}
{{- end }}
{{- end }}
{{- if and $classes (dig "priorityQuota" true .Values.AsMap) }}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "nodeplugin.daemonMetadata" . | nindent 2 }}
spec:
  # It is there to exist, and limits nothing.
  hard: {pods: "1M"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ uniq $classes | toJson }}}
{{- end }}
