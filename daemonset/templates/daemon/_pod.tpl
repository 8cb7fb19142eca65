{{/* The DaemonSets of the daemon and of the keeper share these. This takes (list $ COMPONENT). */}}
{{- define "nodeplugin.podHead" -}}
{{- $component := last . }}
{{- with first . -}}
updateStrategy:
  {{- with .Values.updateStrategy }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  type: RollingUpdate
  rollingUpdate:
    # The new pod is up before the old one leaves.
    maxSurge: {{ .Values.maxUnavailable }}
    maxUnavailable: 0
  {{- end }}
template:
  metadata:
    labels:
      {{- include "nodeplugin.selector" (list . $component) | nindent 6 }}
      {{- with merge (dict) (.Values.podLabels | default dict) (.Values.commonLabels | default dict) }}{{ toYaml . | nindent 6 }}{{ end }}
    {{- if or .Values.podAnnotations .Values.openshift.enabled }}
    annotations:
      {{- if .Values.openshift.enabled }}
      {{- include "nodeplugin.managementWorkload" . | nindent 6 }}
      {{- end }}
      {{- with .Values.podAnnotations }}{{ toYaml . | nindent 6 }}{{ end }}
    {{- end }}
{{- end }}
{{- end }}

{{- define "nodeplugin.podPlacement" -}}
serviceAccountName: {{ include "nodeplugin.name" . }}
enableServiceLinks: false
priorityClassName: {{ .Values.priorityClassName | quote }}
terminationGracePeriodSeconds: 10
nodeSelector:
  {{- merge (dict) (.Values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- range $key := list "affinity" "tolerations" "imagePullSecrets" }}
{{- with get $.Values $key }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
